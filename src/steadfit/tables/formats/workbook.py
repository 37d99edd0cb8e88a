"""A sheet of a workbook as cells of text, so that it is read by the same rules as a CSV file.

Calamine reports neither an .xlsx file's unpacked size nor its error cells, such as #DIV/0!, so this
module reads both from the zip file itself.
"""

import datetime
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any, BinaryIO
from xml.etree import ElementTree

import pandas as pd
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from steadfit.core.data.dates import elapsed_text
from steadfit.core.data.distinct import PADDING
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.tables.conversion.columns import NumberColumn
from steadfit.tables.conversion.converter import CellGrid
from steadfit.tables.conversion.numbers import DecimalMark, find_decimal_mark
from steadfit.tables.conversion.type_inference import infer_column
from steadfit.tables.formats.source import Source
from steadfit.tables.layout.cell_types import cell_type
from steadfit.tables.layout.header import HEAD_ROWS, Layout, Record, find_layout
from steadfit.tables.layout.rows import Cells, from_records
from steadfit.tables.options import ReadOptions

# Rows of each sheet that are searched for a table.
_TRIAL_ROWS = 200
MAX_UNPACKED = 2 << 30
# A sheet is held as a full rectangle, so one cell in a far corner can exhaust the memory.
MAX_CELLS = 100_000_000
_CELL = rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,7})"'
_FILLED_CELL = re.compile(_CELL + rb"[^>]*(?<!/)>")
_ERROR_CELL = re.compile(_CELL + rb'[^>]* t="e"[^>]*(?<!/)>.*?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')


class SheetGrid(CellGrid):
    """One worksheet as a grid of cells: the sheet asked for, or else the first with a table."""

    line_word = "row"
    separator = "\t"

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.name, self.options = source.name, options
        with _open_workbook(source) as (book, names):
            wanted = options.sheet
            sheet = _first_table(book) if wanted is None else _named_sheet(book, names, wanted)
        among = f" ({names.index(sheet.name) + 1} of {len(names)})" if len(names) > 1 else ""
        self.description = f"sheet {quoted(sheet.name)}{among}"
        rows = sheet.to_python(skip_empty_area=False, nrows=options.last_line)
        _join_clock_times(rows)
        self.decimal = DecimalMark(options.decimal) if options.decimal else _decimal_mark(rows)
        margin = sheet.start[1] if sheet.start else 0
        self._records = _records(rows, margin, self.decimal.mark)
        head = max(options.first_line, options.header_line or 0) + HEAD_ROWS
        layout = find_layout(self._records[:head], options)
        if layout is None:
            raise SteadfitError(f"{source.name} has no rows of data in {self.description}.")
        self.layout = _with_merged_headings(layout, sheet, margin)
        self.errors = [
            (line, position - margin, text)
            for line, position, text in _error_cells(source, sheet.name)
            if layout.data_line <= line <= (options.last_line or line)
            and text not in options.markers
        ]

    def blocks(self) -> Iterator[Cells]:
        yield from_records(self._records[self.layout.data_line - 1 :], len(self.layout.headings))


def sheet_names(source: Source) -> list[str]:
    """Return the names of a workbook's visible worksheets, in order."""
    with _open_workbook(source) as (book, _):
        return _visible_sheets(book)


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    wanted = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == wanted]


def sheet_records(source: Source, wanted: str | int | None, most: int) -> list[list[Record]]:
    """Return up to `most` rows, as text, of the wanted sheet or else of every sheet."""
    with _open_workbook(source) as (book, names):
        sheets = [_named_sheet(book, names, one) for one in (names if wanted is None else [wanted])]
    return [_records(one.to_python(skip_empty_area=False, nrows=most), 0, ".") for one in sheets]


def _records(rows: list[list[Any]], margin: int, mark: str) -> list[Record]:
    """Convert sheet rows to text with decimal `mark`, skipping `margin` empty columns at left."""
    texts = ([_text(cell, mark) for cell in row[margin:]] for row in rows)
    return [Record(line, cells) for line, cells in enumerate(texts, 1)]


@contextmanager
def _open_workbook(source: Source) -> Iterator[tuple[CalamineWorkbook, list[str]]]:
    try:
        with source.open() as stream:
            _check_size(stream, source.name)
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
        yield book, [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    except (CalamineError, zipfile.BadZipFile, IndexError) as error:
        raise SteadfitError(
            f"{source.name} is damaged, locked with a password, or not a workbook ({error})."
        ) from None


def _load_sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    """Return a sheet, with its merged cells if the library can read those of this format."""
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except TypeError:  # Before version 0.12, it has no such keyword and always loads them.
        return book.get_sheet_by_name(name)
    except CalamineError:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _named_sheet(book: CalamineWorkbook, names: list[str], wanted: str | int) -> CalamineSheet:
    text = str(wanted)
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    by_name = {name.strip().casefold(): name for name in names}
    found = None if isinstance(wanted, int) else by_name.get(text.strip().casefold())
    if name := found or numbered.get(text):
        return _load_sheet(book, name)
    choices = f" one of {listed(names, most=20)}, or its number, counting from 1."
    raise SteadfitError(f"There is no sheet {quoted(text)}. Give " + setting("sheet") + choices)


def _first_table(book: CalamineWorkbook) -> CalamineSheet:
    """Return the first visible sheet with a column of values, or else the fullest."""
    seen = []
    for name in _visible_sheets(book):
        sheet = _load_sheet(book, name)
        columns = zip(*sheet.to_python(nrows=_TRIAL_ROWS), strict=True)
        counts = [sum(cell_type(_text(cell, ".")).is_value for cell in cells) for cells in columns]
        if max(counts, default=0) >= 3:
            return sheet
        seen.append(((sum(counts), sheet.height * sheet.width), sheet))
    return (
        max(seen, key=lambda pair: pair[0])[1] if seen else _load_sheet(book, book.sheet_names[0])
    )


def _join_clock_times(rows: list[list[Any]]) -> None:
    """Rewrite as h:mm:ss, in place, the times over 24 hours that a sheet gives as dates in 1900."""
    clocks = {i for row in rows for i, cell in enumerate(row) if type(cell) is datetime.time}
    for row, position in product(rows, clocks):
        cell = row[position]
        if isinstance(cell, datetime.date) and cell.year == 1900:
            # Spreadsheets count a 29 February 1900, which never was.
            cell = pd.Timestamp(cell) - pd.Timestamp(1899, 12, 31 if cell.month < 3 else 30)
        if isinstance(cell, datetime.timedelta):
            row[position] = elapsed_text(cell)


def _decimal_mark(rows: list[list[Any]]) -> DecimalMark:
    """Return the decimal mark of the numbers that the sheet stores as text."""
    texts = ([cell for cell in cells if isinstance(cell, str)] for cells in zip(*rows, strict=True))
    columns = (
        infer_column(pa.chunked_array([t[1:]], pa.string()), (), None) for t in texts if t[1:]
    )
    found = find_decimal_mark((c.numerals for c in columns if isinstance(c, NumberColumn)), "\t")
    return replace(found, ambiguous=found.ambiguous.replace(found.mark, ""))


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").strip(PADDING)
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    return str(cell)


def _with_merged_headings(layout: Layout, sheet: CalamineSheet, margin: int) -> Layout:
    """Return the layout with each merged heading repeated over the columns that it spans."""
    try:
        merged = sheet.merged_cell_ranges or []
    except CalamineError:  # It is an .ods file.
        return layout
    headings = list(layout.headings)
    for (row, left), (_, right) in merged:
        if row + 1 == layout.header_line and margin <= left < margin + len(headings):
            for position in range(left - margin, min(right - margin + 1, len(headings))):
                headings[position] = headings[left - margin]
    return replace(layout, headings=tuple(headings))


def _error_cells(source: Source, sheet: str) -> list[tuple[int, int, str]]:
    """Return the row (from 1), the column (from 0) and the text of each cell such as #DIV/0!.

    #N/A is left out, as it stands for an empty cell in any file.
    """
    with source.open() as stream:
        if not zipfile.is_zipfile(stream):
            return []
        with zipfile.ZipFile(stream) as archive:
            content = b"".join(map(archive.read, _sheet_members(archive, sheet)))
    found = _ERROR_CELL.findall(content) if b't="e"' in content else []
    return [
        (int(row), _column_number(letters) - 1, text.decode(errors="replace"))
        for letters, row, text in found
        if text != b"#N/A"
    ]


def _sheet_members(archive: zipfile.ZipFile, sheet: str) -> list[str]:
    """Return the path of a sheet's XML inside an .xlsx zip, as a list; empty for other formats."""
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except (KeyError, ElementTree.ParseError):
        return []
    entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    ids = [value for entry in entries for key, value in entry.items() if key.endswith("}id")]
    targets = tuple(link.get("Target", "").lstrip("/") for link in links if link.get("Id") in ids)
    return [name for name in archive.namelist() if name.endswith(targets)]


def _column_number(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(reversed(letters)))


def _check_size(stream: BinaryIO, name: str) -> None:
    """Refuse, before loading it, a zip bomb or a sheet so large that it would exhaust memory."""
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
            raise SteadfitError(
                f"{name} unpacks to more than the limit of {MAX_UNPACKED >> 30} GiB. "
                "Save the table as CSV or Parquet."
            )
        for part in archive.namelist():
            is_sheet = re.search(r"worksheets/[^/]*\.xml$", part)
            if is_sheet and _sheet_area(archive, part) > MAX_CELLS:
                raise SteadfitError(
                    f"A sheet of {name} spans more than the limit of {MAX_CELLS:,} cells. Delete "
                    "stray cells far from the table, or save it as CSV or Parquet."
                )


def _sheet_area(archive: zipfile.ZipFile, part: str) -> int:
    """Return a sheet's rows × columns as declared or, if too many, as its filled cells span."""

    def rectangle(corners: list[tuple[bytes, bytes]]) -> int:
        letters = max((len(column), column) for column, _ in corners)[1]
        return _column_number(letters) * max(int(row) for _, row in corners)

    with archive.open(part) as sheet:
        declared = _DIMENSION.findall(sheet.read(4096))
    if declared and rectangle(declared) <= MAX_CELLS:
        return rectangle(declared)
    return rectangle(_FILLED_CELL.findall(archive.read(part)) or [(b"A", b"1")])
