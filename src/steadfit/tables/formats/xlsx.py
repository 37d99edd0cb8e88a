"""What the workbook library does not tell of an .xlsx file: its size, and its error cells."""

import re
import zipfile
from typing import BinaryIO
from xml.etree import ElementTree

from steadfit.core.errors import SteadfitError
from steadfit.tables.formats.source import Source

MAX_UNPACKED = 2 << 30
# A sheet is held as a full rectangle, so one cell in a far corner can exhaust the memory.
MAX_CELLS = 100_000_000
_CELL = rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,7})"'
_FILLED_CELL = re.compile(_CELL + rb"[^>]*(?<!/)>")
_ERROR_CELL = re.compile(_CELL + rb'[^>]* t="e"[^>]*(?<!/)>.*?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')


def error_cells(source: Source, sheet: str) -> list[tuple[int, int, str]]:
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
    """Return the zip member that holds this sheet, or none in a workbook of another format."""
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


def check_size(stream: BinaryIO, name: str) -> None:
    """Refuse a workbook that would exhaust the memory, before it is unpacked."""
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
    """Return the number of cells that a sheet declares or, if that is too many, that it spans."""

    def rectangle(corners: list[tuple[bytes, bytes]]) -> int:
        letters = max((len(column), column) for column, _ in corners)[1]
        return _column_number(letters) * max(int(row) for _, row in corners)

    with archive.open(part) as sheet:
        declared = _DIMENSION.findall(sheet.read(4096))
    if declared and rectangle(declared) <= MAX_CELLS:
        return rectangle(declared)
    return rectangle(_FILLED_CELL.findall(archive.read(part)) or [(b"A", b"1")])
