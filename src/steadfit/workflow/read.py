"""Reading a job's table: from one file or several, in memory or a part at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit import tables
from steadfit.core.data.cells import numbers
from steadfit.core.data.columns import select, unused_name
from steadfit.core.data.dependence import RowDependence
from steadfit.core.data.origin import Origin, origin_of
from steadfit.core.data.sources import FrameTable, StreamedTable, Table
from steadfit.core.data.where import filter_readings
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, quietly, warning
from steadfit.core.messages import WHERE, setting
from steadfit.core.settings.fields import SettingTexts
from steadfit.core.text import counted, listed, quoted
from steadfit.tables import ReadOptions, TableFile, filter_rows, open_file
from steadfit.workflow.settings import Reading

# More rows than this change no plot that the eye could tell.
_ROWS_FOR_PLOTS = 100_000

Predict = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Data:
    """The rows that a job works on, with every column."""

    table: Table
    #: The file that has the cells as the user wrote them. None for a reshaped or joined table.
    file: TableFile | None = None
    where: str | None = None
    #: If several tables were joined, the column that tells them apart.
    source_column: str | None = None
    #: The table before `where`, until `for_model` has taken from it the rows that a model needs.
    unfiltered: Table | None = None
    #: The rows that pass `where`, if `table` has others too.
    passing: Table | None = None

    def filter(self, where: str | None) -> "Data":
        """Return the rows that pass the test `where`, if there is one."""
        if not where:
            return self
        if not any(filter_rows(part, where).any() for part in self.table.parts()):
            raise SteadfitError(f"No row passes the test {quoted(where)} (" + WHERE + ").")
        table = self.table.map_parts(partial(_passing_rows, where))
        return replace(self, table=table, where=where, unfiltered=self.table)

    def for_model(self, dependence: RowDependence | None) -> "Data":
        """Return the data with the doses and inputs that `where` took from the rows that it kept.

        Their rows come back with no readings, and are not written to an output.
        """
        if not (dependence and dependence.time and self.where and self.unfiltered):
            return self
        whole = self.unfiltered.collect()
        rows = filter_readings(
            whole, self.where, dependence.time, dependence.readings, **dependence.filter_keywords
        )
        if origin := origin_of(rows):
            said = [(None, one) for one in _history_findings(whole, rows, self.where, dependence)]
            replace(origin, findings=[*origin.findings, *said]).attach(rows)
        return replace(self, table=FrameTable(rows), unfiltered=None, passing=self.table)

    def for_parts(self, predict: Predict, dependence: RowDependence | None) -> Predict:
        """Return a function that gives any part the results that it has within the whole table."""
        if dependence is None:
            return predict
        with quietly():  # Its warnings would count rows that nobody asked for.
            results = predict(self.table.collect())
        return lambda part: results.loc[part.index]

    def rows_to_plot(self, dependence: RowDependence | None = None) -> pd.DataFrame:
        if self.table.in_memory or dependence:
            return self.table.collect()
        return self.table.sample(_ROWS_FOR_PLOTS)

    def parts_with_cells(self, out: Path) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield each chunk of rows twice: as parsed, and as the original cells to copy to `out`."""
        table = self.passing or self.table
        if self.file is None:
            yield from ((part, part) for part in table.parts())
        elif table.in_memory:
            yield table.head, self.file.cells(out).loc[table.head.index]
        else:
            for part, cells in self.file.parts_with_cells(out):
                if self.where:
                    part = _passing_rows(self.where, part)
                    cells = cells.loc[part.index]
                if len(part):
                    yield part, cells


@contextmanager
def read_data(sources: Sequence[str], texts: SettingTexts) -> Iterator[Data]:
    """Read one table, or join several. A Dask cluster is in use for the length of the block."""
    options, reading = ReadOptions.parse(texts), Reading.parse(texts)
    if len(sources) == 1 and not reading.all_sheets:
        with _read_one(sources[0], options, reading) as data:
            yield data.filter(reading.where)
        return
    if reading.all_sheets and options.sheet is not None:
        raise SteadfitError(
            "Give " + setting("sheet") + " or " + setting("all_sheets") + ", not both."
        )
    if len(set(sources)) < len(sources):
        raise SteadfitError("A file is named twice. Give each one once.")
    stems = [Path(source).stem for source in sources]
    names = stems if len(set(stems)) == len(stems) else sources
    frames = {}
    for source, name in zip(sources, names, strict=True):
        for sheet in _sheets(source) if reading.all_sheets else [options.sheet]:
            key = "/".join([name] * (len(sources) > 1) + [str(sheet)] * reading.all_sheets)
            with _read_one(source, replace(options, sheet=sheet), reading) as data:
                frames[key] = data.table.collect()
    taken = [column for frame in frames.values() for column in frame]
    column = unused_name("sheet" if reading.all_sheets else "file", taken)
    yield Data(FrameTable(_concatenate(frames, column)), source_column=column).filter(reading.where)


@contextmanager
def _read_one(source: str, options: ReadOptions, reading: Reading) -> Iterator[Data]:
    if reading.layout:
        plate = tables.plate_table(source, reading.layout, options, reading.censored or {})
        yield Data(FrameTable(plate))
        return
    file = open_file(source, options)
    table: Table = StreamedTable(file.parts) if file.is_large else FrameTable(file.frame())
    with ExitStack() as stack:
        if reading.scheduler:
            from steadfit.core.compute.cluster import connect
            from steadfit.core.data.dask_tables import DaskTable

            stack.enter_context(connect(reading.scheduler))
            readers = file.readers()
            table = DaskTable.from_readers(readers) if readers else DaskTable.scatter(table)
        yield Data(table, file)


def _passing_rows(where: str, part: pd.DataFrame) -> pd.DataFrame:
    return part[filter_rows(part, where)]


def _history_findings(
    whole: pd.DataFrame, kept: pd.DataFrame, where: str, dependence: RowDependence
) -> Iterator[Finding]:
    """Say what became of the doses that fail a filter, and of inputs at times that it left bare."""
    marks = dependence.filter_keywords["doses"]
    names = list(dict.fromkeys([str(dependence.time), *marks, *dependence.inputs]))
    rows, stays = select(whole, names), whole.index.isin(kept.index)
    # The filter may be there to drop a stray word.
    cells = {name: numbers(pd.to_numeric(rows[name], errors="coerce")) for name in names[1:]}
    doses, is_bare = dependence.gives_dose(cells), ~rows[names[0]].isin(rows[names[0]][stays])
    has_input = np.any([~np.isnan(cells[name]) for name in dependence.inputs], axis=0)
    for code, held, what, columns in (
        ("doses_dropped", doses, "dose", marks),
        ("inputs_dropped", has_input & is_bare.to_numpy(), "input value", dependence.inputs),
    ):
        if (lost := held & ~stays).any():
            message = (
                WHERE + f" dropped {counted(int(lost.sum()), what)} in {listed(columns)}, taken "
                "to be of other experiments. To keep one, empty the tested columns in its row."
            )
            finding = warning if what == "dose" and not (doses & stays).any() else note
            yield finding(code, message, columns=columns, rows=whole.index[lost])
    if (saved := doses & stays & ~filter_rows(whole, where)).any():
        message = (
            WHERE + f" chooses readings, so it keeps {counted(int(saved.sum()), 'dose')} of rows "
            "that fail it. If those are of another experiment, the model must be fitted with its "
            "column in " + setting("by")
        )
        yield note("doses_kept", message + ".", columns=marks, rows=whole.index[saved])


def _sheets(path: str) -> list[str]:
    from steadfit.tables.formats.source import as_source
    from steadfit.tables.formats.workbook import sheet_names

    if Path(path).is_dir() or (source := as_source(path)).kind != "workbook":
        raise SteadfitError(
            setting("all_sheets") + f" needs a workbook, and {quoted(path)} is not one."
        )
    return sheet_names(source)


def _concatenate(frames: dict[str, pd.DataFrame], column: str) -> pd.DataFrame:
    """Stack the tables, with their keys in `column`, and label each row as in "12 of plate1"."""
    origins = {key: origin_of(frame) or Origin(key) for key, frame in frames.items()}

    def label(key: str, row: int | str) -> str:
        return f"{(isinstance(row, int) and origins[key].line_of(row)) or row} of {key}"

    def locate(key: str, finding: Finding) -> Finding:
        message, rows = f"In {quoted(key)}: " + finding.message, finding.rows
        return replace(finding, message=message, rows=(*(label(key, r) for r in rows),), cell=None)

    whole = pd.concat(frames.values(), ignore_index=True)
    whole.insert(
        0, column, pd.array([key for key, one in frames.items() for _ in one.index], "str")
    )
    whole.index = pd.Index(label(key, row) for key, one in frames.items() for row in one.index)
    findings = [
        (name, locate(key, finding))
        for key, origin in origins.items()
        for name, finding in origin.findings
    ]
    refusals = {
        name: locate(key, why) for key, one in origins.items() for name, why in one.refusals.items()
    }
    account = f"{counted(len(whole), 'row')} from {listed(frames)}"
    origin = Origin(
        listed(frames),
        account,
        findings=findings,
        refusals=refusals,
        in_utc=sorted({name for one in origins.values() for name in one.in_utc}),
        replicates={name: of for one in origins.values() for name, of in one.replicates.items()},
    )
    return origin.attach(whole)
