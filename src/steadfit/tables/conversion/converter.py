"""Converting blocks of text cells to DataFrames, with the file's conventions decided once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.arrow import TEXT
from steadfit.core.data.dates import find_date_order
from steadfit.core.data.origin import Locator, Origin, deferred_error
from steadfit.core.errors import Cell, SteadfitError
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
from steadfit.tables.layout.cell_types import contains, matches
from steadfit.tables.layout.header import Layout
from steadfit.tables.layout.rows import Cells, line_runs
from steadfit.tables.options import ReadOptions

# Cells of clean columns that vote on the decimal mark, unless they leave it in doubt.
_VOTING_CELLS = 1000
# A short table is copied into one block, as pandas warns of many loose columns when one is added.
_COPIED_ROWS = 5000


class CellGrid(Protocol):
    """A text file or a worksheet, seen as rows and columns of text."""

    name: str
    description: str
    line_word: str
    separator: str
    layout: Layout
    #: The decimal mark, if it is known before the cells are read.
    decimal: DecimalMark | None

    @property
    def errors(self) -> Sequence[tuple[int, int, str]]:
        """The line, column and text of each error cell, which the blocks give as empty."""

    def blocks(self) -> Iterator[Cells]: ...


@dataclass(frozen=True)
class Block:
    """A typed part of a table, and the cells that it was read from."""

    frame: pd.DataFrame
    cells: dict[str, pa.ChunkedArray]
    conventions: Conventions

    def original(self, as_text: bool) -> pd.DataFrame:
        """Return the cells as the user wrote them, for a text file or for a file with types."""
        return self._as_text() if as_text else self._as_typed()

    def _as_typed(self) -> pd.DataFrame:
        """Return the cells with their types, except that markers and leading zeros stay."""
        frame = self.frame.copy(deep=False)
        frame.attrs = {}
        unmarked = replace(self.conventions, markers=())
        for name, cells in self.cells.items():
            if self.conventions.markers:
                kind = TextColumn if frame[name].dtype == TEXT else None
                frame[name] = (
                    infer_column(cells, (), kind).read(name, unmarked, Locator(frame.index)).values
                )
            if frame[name].dtype.kind in "if" and _has_leading_zeros(cells):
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


def _has_leading_zeros(cells: pa.ChunkedArray) -> bool:
    return not contains(cells, b".,") and bool(matches(cells, r"0\d+").any())


class Converter:
    """Converts a grid's blocks in order. The first block's types and conventions hold for all."""

    def __init__(self, grid: CellGrid, options: ReadOptions, is_whole: bool) -> None:
        self._grid, self._is_whole = grid, is_whole
        self._markers = options.markers
        self._decimal = grid.decimal
        self._date_order = options.date_order
        self._names = _column_names(grid.layout.headings)
        self._headings = dict(zip(self._names, grid.layout.headings, strict=True))
        self._kinds: dict[str, type[InferredColumn]] = {}
        self._kept: list[str] | None = None
        self._rows_done = 0

    def convert(self, cells: Cells) -> Block:
        kinds = (self._kinds.get(name) for name in self._names)
        columns = [
            infer_column(c, self._markers, k) for c, k in zip(cells.columns, kinds, strict=True)
        ]
        frame, conventions = self.assemble(columns, cells)
        texts = dict(zip(self._names, cells.columns, strict=True))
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
        conventions = self._decide_conventions(list(columns.values()))
        parsed = {name: column.read(name, conventions, locator) for name, column in columns.items()}
        values = {name: one.values for name, one in parsed.items()}
        frame = pd.DataFrame(values, index=index, copy=len(cells) < _COPIED_ROWS)
        numeric = numeric_columns(values)
        uses = Counter(self._headings.values())
        replace(
            origin,
            account=self._describe_reading(cells, columns, conventions),
            findings=[
                *((name, finding) for name, one in parsed.items() for finding in one.findings),
                *self._layout_findings(cells),
                *self._error_findings(),
                *marker_findings(numeric, locator),
                *totals_finding(numeric, locator),
            ],
            refusals={n: deferred_error(one.refusal) for n, one in parsed.items() if one.refusal},
            in_utc=[
                name for name, c in columns.items() if isinstance(c, DateColumn) and c.dates.zoned
            ],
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

    def _decide_conventions(self, columns: list[InferredColumn]) -> Conventions:
        if self._decimal is None or (self._decimal.ambiguous and self._grid.decimal is None):
            self._decimal = vote_decimal_mark(columns, self._grid.separator)
        if self._date_order is None:
            self._date_order = find_date_order(
                c.dates for c in columns if isinstance(c, DateColumn)
            )
        return Conventions(self._decimal, self._date_order, self._markers)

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
            if found := [cell for cell in self._grid.errors if cell[1] == position]:
                line, _, text = found[0]
                message = (
                    f"Column {quoted(name)} has {counted(len(found), 'error cell')}, read as "
                    f"empty. The first is {quoted(text)} at {self._grid.line_word} {line}. Correct "
                    "the sheet, or name the error with "
                    + setting("missing")
                    + " if it marks an empty cell."
                )
                yield (
                    name,
                    note("error_cells", message, columns=[name], cell=Cell(None, name, line)),
                )

    def _describe_reading(
        self, cells: Cells, columns: dict[str, InferredColumn], conventions: Conventions
    ) -> str:
        layout, word = self._grid.layout, self._grid.line_word
        facts = [self._grid.description]
        if conventions.decimal.mark == ",":
            facts.append("decimal commas")
        if layout.header_line is None:
            facts.append(f"no header, data from {word} {layout.data_line}")
        else:
            facts.append(f"header on {word} {layout.header_line}")
        if layout.units_line:
            facts.append(f"units on {word} {layout.units_line}")
        in_doubt = (
            c.dates.either_order.any() for c in columns.values() if isinstance(c, DateColumn)
        )
        if conventions.date_order and any(in_doubt):
            facts.append(
                "day before month" if conventions.date_order == "dmy" else "month before day"
            )
        if self._markers:
            facts.append(f"{listed(self._markers)} as empty")
        if cells.comment_lines:
            facts.append(f"remarks on {_describe_lines(sorted(cells.comment_lines), word)} skipped")
        if self._is_whole:
            facts.append(f"{counted(len(cells), 'row')} of {counted(len(columns), 'column')}")
        return ", ".join(facts)


def _column_type(column: InferredColumn) -> type[InferredColumn]:
    if isinstance(column, CleanColumn):
        return NumberColumn if column.is_numeric else DateColumn
    return type(column)


def vote_decimal_mark(columns: list[InferredColumn], separator: str) -> DecimalMark:
    """Return the file's decimal mark, from a sample of its numbers if that leaves no doubt."""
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
    reserved, names = set(headings), []
    uses: Counter[str] = Counter()
    for position, heading in enumerate(headings, 1):
        name = stem = heading or f"c{position}"
        uses[stem] += 1
        if uses[stem] > 1 or not heading:
            while name in reserved:
                uses[stem] = max(uses[stem], 2) + (name != stem)
                name = f"{stem}_{uses[stem]}"
            reserved.add(name)
        names.append(name)
    return names


def _describe_lines(lines: tuple[int, ...] | list[int], word: str) -> str:
    if len(lines) > 3:
        return f"{counted(len(lines), word)} from {word} {lines[0]} on"
    return f"{word}{'s' * (len(lines) > 1)} {listed(lines, quote=False)}"
