"""A microplate as an instrument exports it, with a second grid that says what each well holds."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.core.data.censoring import Bound, censored_numbers, parse_limits
from steadfit.core.data.distinct import Distinct
from steadfit.core.data.origin import Locator, Origin, deferred_error, origin_of
from steadfit.core.errors import Cell, SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import counted, listed, number
from steadfit.core.types import Array
from steadfit.tables.conversion.columns import Conventions, NumberColumn
from steadfit.tables.conversion.numbers import DecimalMark, find_decimal_mark
from steadfit.tables.formats.source import PathOrFile, as_source
from steadfit.tables.formats.text import text_records
from steadfit.tables.formats.workbook import sheet_records
from steadfit.tables.layout.header import Record
from steadfit.tables.options import Markers, ReadOptions

MAX_LINES = 5000
BLANK, STANDARD = "blank", "standard"
_ROWS_BY_COLUMNS = {24: 16, 12: 8}
_BLANKS = (BLANK, "blk")
_PADDING = re.compile(r"^0+|[.,]0+$")  # The zeros in a column number such as 01 or 1.0.
_SAMPLE_AND_DOSE = re.compile(
    r"(?:(?P<sample>.*?\S)\s*[:@]\s*)?(?P<dose>(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)"
)


class _PlateGrid(NamedTuple):
    """The cells of one grid of wells, row by row."""

    cells: list[str]
    width: int
    lines: list[int]
    separator: str

    @property
    def names(self) -> list[str]:
        letters = ascii_uppercase[: len(self.lines)]
        return [f"{letter}{n + 1}" for letter in letters for n in range(self.width)]

    @property
    def is_layout(self) -> bool:
        """Whether this is a plate map, not readings: it has a blank, or over 2 distinct words."""
        words = {cell.casefold() for cell in self.cells if cell[:1].isalpha()}
        return len(words) > 2 or not words.isdisjoint(_BLANKS)


def read_plate(
    source: PathOrFile,
    layout: PathOrFile,
    *,
    censored: Mapping[str, str] | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    missing: Markers = (),
    rows: str | None = None,
) -> pd.DataFrame:
    """Read a plate of 8 × 12 or 16 × 24 wells as a table, with the mean of its blanks subtracted.

    Parameters
    ----------
    source : str, path-like or binary file
        Text or a workbook that holds the grid of readings, under the column numbers and beside the
        row letters. Lines above and below it are passed over.
    layout : str, path-like or binary file
        A grid that says what each well holds: ``blank``; a number, for a standard of that dose; a
        name, for a sample; ``name: 0.5``, for a sample at a dose; or nothing, for a well that is
        not used. It may be in the same file as the readings.
    censored : dict of str, optional
        The limit that each word among the readings stands for, before the blank is subtracted, as
        in ``{"OVRFLW": ">3.5"}``.
    sheet, rows : optional
        Where the readings are, if the file has several grids. As in `read_table`.
    encoding, decimal, missing : optional
        As in `read_table`.

    Returns
    -------
    DataFrame
        The columns ``well``, ``sample``, ``dose`` and ``value``, with a row for each well in use
        other than the blanks. A standard's sample is ``standard``.
    """
    options = ReadOptions(
        sheet=sheet, encoding=encoding, decimal=decimal, missing=missing, rows=rows
    )
    return plate_table(source, layout, options, censored)


def plate_table(
    source: PathOrFile, layout: PathOrFile, options: ReadOptions, censored: Any
) -> pd.DataFrame:
    """Read a plate as `read_plate` does, with the reading settings given as a `ReadOptions`."""
    name, found = _grids(source, options)
    layout_name, offered = _grids(layout, ReadOptions(encoding=options.encoding))
    layouts = [grid for grid in offered if grid.is_layout] or offered[-1:]
    plan = _single_grid(layout_name, layouts, "layout")
    others = [grid for grid in found if grid.cells != plan.cells]
    readings = _single_grid(name, others, "grid of readings")
    if readings.width != plan.width:
        raise SteadfitError(
            f"{name} has {len(readings.cells)} wells, but the layout in {layout_name} has "
            f"{len(plan.cells)}."
        )
    contents = pd.DataFrame(map(_parse_layout_cell, plan.cells), columns=["sample", "dose"])
    used = contents["sample"].notna().to_numpy()
    column = _readings(name, readings, used, options)
    values, sides = censored_numbers(column, parse_limits(censored))
    is_blank = contents["sample"].eq(BLANK).to_numpy()
    if sides[is_blank].any():
        well = int((is_blank & (sides != 0)).argmax())
        raise SteadfitError(
            f"The blank in well {readings.names[well]} is only a limit, so it cannot be "
            "subtracted. Empty that well in the layout.",
            cell=Cell(line=readings.lines[well // readings.width]),
        )
    blanks = values[is_blank & ~np.isnan(values)]
    level = float(blanks.mean()) if len(blanks) else 0.0
    # Rounded, so that 0.658 less 0.062 is written out as 0.596.
    values = np.array([float(f"{value:.12g}") for value in values - level])
    net = [
        str(Bound(side, value)) if side else value
        for side, value in zip(sides.tolist(), values.tolist(), strict=True)
    ]
    table = contents.assign(value=net)
    table.insert(0, "well", readings.names)
    subtracted = f"the mean of {counted(len(blanks), 'blank')}, {number(level)}, subtracted"
    blank = subtracted if len(blanks) else "no blank"
    account = f"a plate of {len(table)} wells, {used.sum()} in use, with {blank}"
    origin = replace(origin_of(column) or Origin(name), account=account, refusals={})
    return origin.attach(table[used & ~is_blank].copy())


def _grids(file: PathOrFile, options: ReadOptions) -> tuple[str, list[_PlateGrid]]:
    source = as_source(file)
    if source.kind == "workbook":
        pages, separator = sheet_records(source, options.sheet, MAX_LINES), "\t"
    else:
        records, separator = text_records(source, options, MAX_LINES)
        pages = [records]
    last = options.last_line or MAX_LINES
    pages = [[one for one in page if options.first_line <= one.line <= last] for page in pages]
    return source.name, [grid for page in pages for grid in _grids_in(page, separator)]


def _grids_in(records: list[Record], separator: str) -> Iterator[_PlateGrid]:
    """Find each plate in the rows: a header of 1 to 12 (or 24), above rows lettered A, B..."""
    records = [one for one in records if any(cell.strip() for cell in one.cells)]
    for position, header in enumerate(records):
        numbers = [_PADDING.sub("", cell) for cell in header.cells]
        first = numbers.index("1") if "1" in numbers else 0
        # In space-separated text, the header has no empty cell above the row letters.
        left = max(first, 1)
        for width, height in _ROWS_BY_COLUMNS.items():
            if numbers[first : first + width] != [str(n + 1) for n in range(width)]:
                continue
            rows = records[position + 1 : position + 1 + height]
            if [row.cell(left - 1).upper() for row in rows] == [*ascii_uppercase[:height]]:
                cells = [row.cell(left + column) for row in rows for column in range(width)]
                yield _PlateGrid(cells, width, [row.line for row in rows], separator)
                break


def _single_grid(name: str, grids: list[_PlateGrid], what: str) -> _PlateGrid:
    if not grids:
        raise SteadfitError(
            f"{name} has no {what} in its first {MAX_LINES:,} lines. A grid has the numbers 1 to "
            "12 above it and the letters A to H before it, or 1 to 24 and A to P."
        )
    if len(grids) > 1:
        spans = listed((f"{grid.lines[0] - 1}:{grid.lines[-1]}" for grid in grids), quote=False)
        choose = "Choose one with " + setting("rows") + " or " + setting("sheet") + "."
        advice = "Keep it alone in a file." if what == "layout" else choose
        raise SteadfitError(f"{name} has more than one {what}, at the lines {spans}. " + advice)
    return grids[0]


def _parse_layout_cell(cell: str) -> tuple[str | None, float]:
    """Return a well's sample and dose, which are None and NaN if the cell gives none."""
    if cell.casefold() in _BLANKS:
        return BLANK, math.nan
    if match := _SAMPLE_AND_DOSE.fullmatch(cell):
        return match["sample"] or STANDARD, float(match["dose"].replace(",", "."))
    return cell or None, math.nan


def _readings(name: str, grid: _PlateGrid, used: Array, options: ReadOptions) -> pd.Series:
    """Return the wells in use as one column, parsed as any column of numbers is."""
    cells = pa.chunked_array([np.where(used, grid.cells, "").tolist()], pa.string())
    numbers = NumberColumn(Distinct.of(cells, options.markers).drop_na_words())
    voted = find_decimal_mark([numbers.numerals], grid.separator)
    mark = DecimalMark(options.decimal) if options.decimal else voted
    runs = [(position, grid.lines[position // grid.width]) for position in range(len(used))]
    origin = Origin(name.strip("'"), line_runs=runs)
    locator = Locator(range(len(used)), origin, [f"well {well}" for well in grid.names])
    parsed = numbers.read("value", Conventions(mark, None, options.markers), locator)
    if parsed.refusal:
        origin = replace(origin, refusals={"value": deferred_error(parsed.refusal)})
    return origin.attach(pd.DataFrame({"value": parsed.values}))["value"]
