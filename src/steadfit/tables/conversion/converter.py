"""Converting a grid of text cells to DataFrames, with the file's conventions decided once."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.arrow import TEXT, contains, matches
from steadfit.core.data.dates import ParsedDates, find_date_order
from steadfit.core.data.origin import Locator, Origin, deferred_error
from steadfit.core.errors import Cell, SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, quoted
from steadfit.tables.conversion.checks import marker_findings, numeric_columns, totals_finding
from steadfit.tables.conversion.columns import (
    CleanColumn,
    Conventions,
    DateColumn,
    EmptyColumn,
    InferredColumn,
    NumberColumn,
    TextColumn,
)
from steadfit.tables.conversion.numbers import DecimalMark, Numerals, find_decimal_mark
from steadfit.tables.conversion.type_inference import infer_column
from steadfit.tables.layout.header import Layout
from steadfit.tables.layout.rows import (
    Cells,
    concatenate_cells,
    drop_footer,
    drop_non_data_rows,
    line_runs,
)
from steadfit.tables.options import ReadOptions
from steadfit.tables.writing.writer import is_text_output

# How many plain floats are sampled to find the decimal mark. If it stays in doubt, all are used.
_VOTING_CELLS = 1000
# A short table is copied into one block, as pandas warns of many loose columns when one is added.
_COPIED_ROWS = 5000


class CellGrid(ABC):
    """The base `TableFile` for text files and worksheets. A subclass yields the cells as text."""

    name: str
    description: str
    line_word: str
    separator: str
    options: ReadOptions
    layout: Layout
    #: The decimal mark, if it is known before the cells are read.
    decimal: DecimalMark | None
    #: The line, column and text of each error cell, which the blocks give as empty.
    errors: Sequence[tuple[int, int, str]] = ()
    is_large = False

    @abstractmethod
    def blocks(self) -> Iterator[Cells]: ...

    def frame(self) -> pd.DataFrame:
        return self._whole().frame

    def parts(self) -> Iterator[pd.DataFrame]:
        return (block.frame for block in self._converted_blocks())

    def cells(self, out: PathLike) -> pd.DataFrame:
        return self._whole().original(out)

    def parts_with_cells(self, out: PathLike) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        return ((block.frame, block.original(out)) for block in self._converted_blocks())

    def readers(self) -> list[Callable[[], pd.DataFrame]]:
        return []

    def _whole(self) -> "Block":
        return Converter(self, is_whole=True).convert(concatenate_cells(list(self._data())))

    def _converted_blocks(self) -> Iterator["Block"]:
        return map(Converter(self, is_whole=False).convert, self._data())

    def _data(self) -> Iterator[Cells]:
        """Yield the blocks of data rows, reading one ahead to drop the last block's footer."""
        held = None
        for block in self.blocks():
            cells = drop_non_data_rows(block, self.layout.headings)
            if held is not None and len(held) and 2 * len(cells) > len(held):
                yield held
                held = None
            held = cells if held is None else concatenate_cells([held, cells])
        if held is None or not len(held):
            raise SteadfitError(f"{self.name} is empty: it has a header, but no rows of data.")
        yield held if self.options.last_line else drop_footer(held)


@dataclass(frozen=True)
class Block:
    """A run of a file's rows, both as a parsed DataFrame and as the raw text of its cells."""

    frame: pd.DataFrame
    cells: dict[str, pa.ChunkedArray]
    conventions: Conventions

    def original(self, out: PathLike) -> pd.DataFrame:
        """Return the user's cells to copy to the file `out`: raw for a text file, else parsed."""
        return self._as_text() if is_text_output(out) else self._as_typed()

    def _as_typed(self) -> pd.DataFrame:
        """Return the typed cells, but keep missing-value markers and leading zeros as written."""
        frame = self.frame.copy(deep=False)
        frame.attrs = {}
        unmarked = replace(self.conventions, markers=())
        for name, cells in self.cells.items():
            if self.conventions.markers:
                kind = TextColumn if frame[name].dtype == TEXT else None
                column = infer_column(cells, (), kind)
                frame[name] = column.read(name, unmarked, Locator(frame.index)).values
            is_integer = frame[name].dtype.kind in "if" and not contains(cells, b".,")
            if is_integer and matches(cells, r"0\d+").any():
                frame[name] = pd.array(cells, dtype=TEXT)
        return frame

    def _as_text(self) -> pd.DataFrame:
        """Return the cells as text, with any decimal commas changed to points."""
        columns = {}
        for name, cells in self.cells.items():
            if self.conventions.decimal.mark == "," and self.frame[name].dtype != TEXT:
                plain = Numerals(pc.ascii_trim_whitespace(cells)).plain(",")
                cells = pc.coalesce(plain, cells)
            columns[name] = pd.array(cells, dtype=TEXT)
        return pd.DataFrame(columns, index=self.frame.index)


class Converter:
    """Converts a grid's blocks in order. The first block's types and conventions hold for all."""

    def __init__(self, grid: CellGrid, is_whole: bool) -> None:
        self._grid, self._is_whole = grid, is_whole
        self._markers = grid.options.markers
        self._decimal = grid.decimal
        self._date_order = grid.options.date_order
        self._names = _column_names(grid.layout.headings)
        self._headings = dict(zip(self._names, grid.layout.headings, strict=True))
        self._kinds: dict[str, type[InferredColumn]] = {}
        self._kept: list[str] | None = None
        self._rows_done = 0

    def convert(self, cells: Cells) -> Block:
        texts = dict(zip(self._names, cells.columns, strict=True))
        columns = [
            infer_column(texts[name], self._markers, self._kinds.get(name)) for name in texts
        ]
        frame, conventions = self.assemble(columns, cells)
        return Block(frame, {name: texts[name] for name in frame.columns}, conventions)

    def assemble(
        self, inferred: list[InferredColumn], cells: Cells
    ) -> tuple[pd.DataFrame, Conventions]:
        """Parse the inferred columns into a DataFrame, and attach its `Origin`."""
        index = pd.RangeIndex(self._rows_done, self._rows_done + len(cells))
        runs = line_runs(cells.lines, self._rows_done)
        origin = Origin(self._grid.name, line_runs=runs, line_word=self._grid.line_word)
        locator = Locator(index, origin)
        columns = self._kept_columns(dict(zip(self._names, inferred, strict=True)))
        dates = {name: one.dates for name, one in columns.items() if isinstance(one, DateColumn)}
        if self._decimal is None or (self._decimal.ambiguous and self._grid.decimal is None):
            self._decimal = vote_decimal_mark(list(columns.values()), self._grid.separator)
        self._date_order = self._date_order or find_date_order(dates.values())
        conventions = Conventions(self._decimal, self._date_order, self._markers)
        parsed = {name: column.read(name, conventions, locator) for name, column in columns.items()}
        values = {name: one.values for name, one in parsed.items()}
        frame = pd.DataFrame(values, index=index, copy=len(cells) < _COPIED_ROWS)
        numeric = numeric_columns(values)
        uses = Counter(self._headings.values())
        replace(
            origin,
            account=self._describe_reading(cells, len(columns), dates.values()),
            findings=[
                *((name, finding) for name, one in parsed.items() for finding in one.findings),
                *self._layout_findings(cells),
                *self._error_findings(),
                *marker_findings(numeric, locator),
                *totals_finding(numeric, locator),
            ],
            refusals={n: deferred_error(one.refusal) for n, one in parsed.items() if one.refusal},
            in_utc=[name for name, one in dates.items() if one.zoned],
            replicates={n: text for n, text in self._headings.items() if text and uses[text] > 1},
            date_order=conventions.date_order,
        ).attach(frame)
        self._rows_done += len(cells)
        return frame, conventions

    def _kept_columns(self, columns: dict[str, InferredColumn]) -> dict[str, InferredColumn]:
        """Record each column's type, and return the columns that have a name or a value."""
        filled = {name for name, column in columns.items() if not isinstance(column, EmptyColumn)}
        if self._kept is None:
            self._kept = [name for name, text in self._headings.items() if text or name in filled]
        if late := filled.difference(self._kept):
            raise SteadfitError(
                f"Column {listed(sorted(late))} of {self._grid.name} has no name, and no values "
                f"in its first {self._rows_done:,} rows. Give it a name in the header.",
                columns=sorted(late),
            )
        for name in filled:
            self._kinds.setdefault(name, _column_type(columns[name]))
        return {name: columns[name] for name in self._kept}

    def _layout_findings(self, cells: Cells) -> Iterator[tuple[str | None, Finding]]:
        word = self._grid.line_word
        for line, label in sorted(cells.totals.items()):
            message = (
                f"{word.title()} {line} ({quoted(label)}) is a row of totals, and was left out."
            )
            yield None, note("totals_row", message, cell=Cell(line=line))
        if cells.short_lines:
            message = (
                f"The table has more columns than {_describe_lines(cells.short_lines, word)}. The "
                "cells that are lacking were taken to be the last ones, and empty."
            )
            yield None, note("short_rows", message, cell=Cell(line=cells.short_lines[0]))
        for name, heading in self._headings.items():
            if heading and name != heading:
                message = f"A further column called {quoted(heading)} is read as {quoted(name)}."
                yield name, note("repeated_name", message, columns=[name])

    def _error_findings(self) -> Iterator[tuple[str, Finding]]:
        for position, name in enumerate(self._names):
            if found := [error for error in self._grid.errors if error[1] == position]:
                line, _, text = found[0]
                message = (
                    f"Column {quoted(name)} has {counted(len(found), 'error cell')}, read as "
                    f"empty. The first is {quoted(text)} at {self._grid.line_word} {line}. Correct "
                    "the sheet, or name the error with "
                )
                message += setting("missing") + " if it marks an empty cell."
                cell = Cell(None, name, line)
                yield name, note("error_cells", message, columns=[name], cell=cell)

    def _describe_reading(self, cells: Cells, n_columns: int, dates: Iterable[ParsedDates]) -> str:
        """Return the line that tells the user how the file was read."""
        layout, word = self._grid.layout, self._grid.line_word
        facts = [self._grid.description]
        if self._decimal and self._decimal.mark == ",":
            facts.append("decimal commas")
        if layout.header_line is None:
            facts.append(f"no header, data from {word} {layout.data_line}")
        else:
            facts.append(f"header on {word} {layout.header_line}")
        if layout.units_line:
            facts.append(f"units on {word} {layout.units_line}")
        if self._date_order and any(column.either_order.any() for column in dates):
            facts.append("day before month" if self._date_order == "dmy" else "month before day")
        if self._markers:
            facts.append(f"{listed(self._markers)} as empty")
        if cells.comment_lines:
            facts.append(f"remarks on {_describe_lines(sorted(cells.comment_lines), word)} skipped")
        if self._is_whole:
            facts.append(f"{counted(len(cells), 'row')} of {counted(n_columns, 'column')}")
        return ", ".join(facts)


def _column_type(column: InferredColumn) -> type[InferredColumn]:
    if isinstance(column, CleanColumn):
        return NumberColumn if column.is_numeric else DateColumn
    return type(column)


def vote_decimal_mark(columns: list[InferredColumn], separator: str) -> DecimalMark:
    """Return the file's decimal mark, from a sample of its numbers or, if in doubt, from all."""
    irregular = [column.numerals for column in columns if isinstance(column, NumberColumn)]
    floats = [c.cells for c in columns if isinstance(c, CleanColumn) and c.values.dtype.kind == "f"]

    def vote(rows: int | None) -> DecimalMark:
        chunks = [chunk for cells in floats for chunk in cells[:rows].cast("string").chunks]
        clean = Numerals(pa.chunked_array(chunks, pa.string()).combine_chunks())
        return find_decimal_mark([*irregular, clean], separator)

    early = vote(_VOTING_CELLS // (len(floats) + 1) + 1)
    in_doubt = early.ambiguous and (irregular or "." in early.ambiguous)
    return vote(None) if in_doubt or early.mark == "," else early


def _column_names(headings: tuple[str, ...]) -> list[str]:
    """Return unique names: c3 for a third column without a heading, and x_2 for a second x."""
    taken, unclaimed, names = set(headings), set(headings), []
    suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for position, heading in enumerate(headings, 1):
        name = stem = heading or f"c{position}"
        if heading and heading in unclaimed:
            unclaimed.remove(heading)
        else:
            while name in taken:
                name = f"{stem}_{next(suffixes[stem])}"
            taken.add(name)
        names.append(name)
    return names


def _describe_lines(lines: Sequence[int], word: str) -> str:
    if len(lines) > 3:
        return f"{counted(len(lines), word)} from {word} {lines[0]} on"
    return f"{word}{'s' * (len(lines) > 1)} {listed(lines, quote=False)}"
