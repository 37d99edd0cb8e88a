"""The table that a command works on: read as the flags say, in memory or a part at a time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from steadfit.cli.options import ColumnChoice, Reading, split_names
from steadfit.core.data.columns import find_column
from steadfit.core.data.sources import FrameTable, StreamedTable, Table
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted
from steadfit.tables import ReadOptions, TableFile, filter_rows, open_file, plate_table


@dataclass(frozen=True)
class Data:
    """The rows that --where chose, with every column."""

    table: Table
    #: Where the user's own cells are found. None for a table that a command has reshaped.
    file: TableFile | None = None
    where: str | None = None

    def column(self, name: str, flag: str) -> str:
        """The column that a flag names."""
        return find_column(name, self.table.head, flag)

    def columns(self, values: Iterable[str] | None, flag: str) -> list[str]:
        """The columns that a flag lists."""
        names = split_names(values, list(self.table.head.columns))
        return list(dict.fromkeys(self.column(name, flag) for name in names))

    def chosen(self, choice: ColumnChoice, keep: Iterable[str | None] = ()) -> Table:
        """The columns that --columns and --drop leave, and those to `keep`, such as the target."""
        dropped = self.columns(choice.drop, "--drop")
        needed = [name for name in keep if name is not None]
        if clash := [name for name in needed if name in dropped]:
            raise SteadfitError(f"--drop names {quoted(clash[0])}, which this fit needs.")
        if not choice.columns and not dropped:
            return self.table
        offered = self.columns(choice.columns, "--columns") or self.table.head.columns
        names = [name for name in dict.fromkeys([*offered, *needed]) if name not in dropped]
        if not names:
            raise SteadfitError("--drop leaves no column to fit.")
        return self.table.mapped(partial(_only_columns, names))

    def parts_with_cells(self, out: Path) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each part, beside the same rows as the user wrote them, in the form that `out` takes."""
        if self.file is None:
            yield from ((part, part) for part in self.table.parts())
        elif self.table.in_memory:
            yield self.table.head, self.file.cells(out).loc[self.table.head.index]
        else:
            for part, cells in self.file.parts_with_cells(out):
                if self.where:
                    part = _only_rows(self.where, part)
                    cells = cells.loc[part.index]
                if len(part):
                    yield part, cells


@contextmanager
def open_data(source: str, reading: Reading) -> Iterator[Data]:
    """Read the table. With --scheduler, the cluster is in use for the length of the block."""
    if reading.layout:
        plate = plate_table(source, reading.layout, _read_options(reading), reading.limits())
        whole: Table = FrameTable(plate)
        yield Data(_filtered(whole, reading.where) if reading.where else whole)
        return
    file = open_file(source, _read_options(reading))
    table: Table = StreamedTable(file.parts) if file.is_large else FrameTable(file.frame())
    with ExitStack() as stack:
        if reading.scheduler:
            from steadfit.core.compute.cluster import connect
            from steadfit.core.data.dask_tables import DaskTable

            stack.enter_context(connect(reading.scheduler))
            readers = file.readers()
            table = DaskTable.read_by(readers) if readers else DaskTable.scattered(table)
        if reading.where:
            table = _filtered(table, reading.where)
        yield Data(table, file, reading.where)


def _read_options(reading: Reading) -> ReadOptions:
    if reading.no_header and reading.header is not None:
        raise SteadfitError("Give --header or --no-header, not both.")
    return ReadOptions(
        sheet=reading.sheet,
        encoding=reading.encoding,
        separator=reading.separator,
        decimal=reading.decimal,
        header=False if reading.no_header else reading.header,
        date_order=reading.date_order,
        missing=reading.missing or (),
        rows=reading.rows,
    )


def _filtered(table: Table, where: str) -> Table:
    if not any(filter_rows(part, where).any() for part in table.parts()):
        raise SteadfitError(f"No row passes the test {quoted(where)} (--where).")
    return table.mapped(partial(_only_rows, where))


def _only_rows(where: str, part: pd.DataFrame) -> pd.DataFrame:
    return part[filter_rows(part, where)]


def _only_columns(names: list[str], part: pd.DataFrame) -> pd.DataFrame:
    return part[names]
