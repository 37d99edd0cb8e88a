"""CSV and other text files, as blocks of cells.

Arrow splits a regular block quickly. A block with ragged rows or with line breaks inside cells
goes to Python's reader, which keeps count of the lines.
"""

import csv
import io
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from steadfit.core.errors import Cell, SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import counted
from steadfit.tables.conversion.converter import CellGrid
from steadfit.tables.conversion.numbers import DecimalMark
from steadfit.tables.formats.dialect import WIDE_GAP, Dialect, sniff_dialect
from steadfit.tables.formats.fast_csv import read_clean_csv
from steadfit.tables.formats.source import Source
from steadfit.tables.layout.cell_types import cell_type
from steadfit.tables.layout.header import HEAD_ROWS, Layout, Record, find_layout
from steadfit.tables.layout.rows import Cells, from_records, is_total
from steadfit.tables.options import ROWS_OR_HEADER, ReadOptions

# Characters in a block: enough to amortise the overhead of each column, yet little memory.
BLOCK_SIZE = 1 << 23
MAX_LINE = 1 << 22
# Characters studied to find the layout, so that a very wide file is not parsed twice.
_HEAD_SIZE = 1 << 16
# Lines by which a block may grow to close a quotation.
_QUOTED_LINES = 1000
# How much a table of numbers grows when it is unpacked.
_GZIP_RATIO = 4
# Only a file larger than this is tried on the fast path, as a smaller one is quick anyway.
FAST_PATH_BYTES = 1 << 22


class TextGrid(CellGrid):
    """A text file whose dialect and layout have been found."""

    line_word = "line"

    def __init__(self, source: Source, options: ReadOptions, large_bytes: int) -> None:
        self.name, self.options, self._source = source.name, options, source
        self._is_gzipped = source.kind == "gzip"
        self.is_large = source.size * (_GZIP_RATIO if self._is_gzipped else 1) > large_bytes
        with _open_text(source, options.encoding) as stream:
            runs = _head(stream, options)
            block_start, block = runs[-1]
            below_header = block[max(0, (options.header_line or 0) - block_start) :]
            self._dialect = sniff_dialect(below_header, options.separator)
            records = [r for start, lines in runs for r, _ in self._dialect.records(lines, start)]
        layout = find_layout(records, options)
        if layout is None:
            if options.rows or options.header_line:
                raise SteadfitError(f"{self.name} has no rows where " + ROWS_OR_HEADER + " points.")
            raise SteadfitError(f"{self.name} is empty: it has no rows of data.")
        self.layout = _with_unnamed_columns(layout, records, self._dialect)
        self.separator = self._dialect.separator
        self.description = ("gzipped " if self._is_gzipped else "") + f"text {self._dialect}"
        self.decimal = DecimalMark(options.decimal) if options.decimal else None

    def blocks(self) -> Iterator[Cells]:
        line, last = self.layout.data_line, self.options.last_line
        with _open_text(self._source, self.options.encoding) as stream:
            deque(islice(_lines(stream), line - 1), maxlen=0)
            while (last is None or line <= last) and (text := _next_block(stream, BLOCK_SIZE)):
                count = text.count("\n")
                if last is not None and line + count - 1 > last:
                    count = last - line + 1
                    text = "\n".join(text.split("\n", count)[:count]) + "\n"
                yield self._split(text, line, count)
                line += count

    def frame(self) -> pd.DataFrame:
        path = self._source.content
        if isinstance(path, Path) and self._source.size > FAST_PATH_BYTES:
            head = self.regular_head()
            if head and (frame := read_clean_csv(path, self, head)) is not None:
                return frame
        return super().frame()

    def regular_head(self) -> list[pa.ChunkedArray] | None:
        """Return the first data rows as text columns for the fast path; None if not plain CSV."""
        if self._is_gzipped or self.options.rows or self.separator in (" ", WIDE_GAP):
            return None
        with _open_text(self._source, self.options.encoding) as stream:
            preamble = list(islice(_lines(stream), self.layout.data_line - 1))
            text = _next_block(stream, _HEAD_SIZE)
        if any(line.count('"') % 2 for line in preamble):
            return None
        return _split_regular(text, self._dialect, len(self.layout.headings))

    def _split(self, text: str, first_line: int, count: int) -> Cells:
        width = len(self.layout.headings)
        columns = _split_regular(text, self._dialect, width)
        if columns and len(columns[0]) == count:
            return Cells(columns, np.arange(first_line, first_line + count))
        records = list(_checked_records(text.split("\n")[:-1], first_line, self._dialect))
        cells = from_records(records, width)
        if self._dialect in (Dialect(" "), Dialect(WIDE_GAP)):
            _refuse_short_rows(records, cells)
        return cells


def text_records(source: Source, options: ReadOptions, most: int) -> tuple[list[Record], str]:
    """Split the first `most` lines into cells, seeking no header. Also return the delimiter."""
    with _open_text(source, options.encoding) as stream:
        lines = list(islice(_lines(stream), most))
        dialect = sniff_dialect(lines, options.separator)
        return [record for record, _ in dialect.records(lines, 1)], dialect.separator


@contextmanager
def _open_text(source: Source, encoding: str) -> Iterator[TextIO]:
    """Open the file as text, and turn any decoding or CSV error into a `SteadfitError`."""
    try:
        with source.open(unpack=source.kind == "gzip") as stream:
            yield io.TextIOWrapper(stream, encoding=encoding)
    except UnicodeError:
        raise SteadfitError(
            f"{source.name} is not {encoding.removesuffix('-sig')} text. Name its "
            "encoding with " + setting("encoding") + ", such as cp1252, utf-16 or gb18030, "
            "or save it as UTF-8."
        ) from None
    except csv.Error as error:
        raise SteadfitError(
            f"{source.name} cannot be divided into cells ({error}). Look for a quotation mark "
            "that is never closed."
        ) from None


def _read_line(stream: TextIO) -> str:
    line = stream.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise SteadfitError(f"A line is longer than the limit of {MAX_LINE:,} characters.")
    return line


def _lines(stream: TextIO) -> Iterator[str]:
    while line := _read_line(stream):
        yield line.removesuffix("\n")


def _head(stream: TextIO, options: ReadOptions) -> list[tuple[int, list[str]]]:
    """Read the lines for header detection, as three pairs of (first line's number, lines).

    They are the top of the file, the lines just above the `rows=` range, and that range's start.
    """
    lines = _lines(stream)
    first = max(options.first_line, options.header_line or 1)
    top = max(1, (options.header_line or 1) - 1)
    deque(islice(lines, top - 1), maxlen=0)
    opening = list(islice(lines, min(first - top, HEAD_ROWS)))
    nearest = list(deque(islice(lines, first - top - len(opening)), maxlen=HEAD_ROWS))
    wanted = HEAD_ROWS if options.last_line is None else options.last_line - first + 1
    block, size = [], 0
    for line in islice(lines, max(0, min(wanted, HEAD_ROWS))):
        block.append(line)
        size += len(line)
        if size > _HEAD_SIZE and len(block) >= 10:
            break
    if 4 * sum(line.count("\0") for line in block) > size:
        raise UnicodeError("UTF-16 and binary files can pass as UTF-8 that is full of NULs")
    return [(top, opening), (first - len(nearest), nearest), (first, block)]


def _with_unnamed_columns(layout: Layout, records: list[Record], dialect: Dialect) -> Layout:
    """Return the layout with empty headings for columns that the data has and the header lacks."""
    rows = [r.cells for r in records if r.line >= layout.data_line and r.filled > 1]
    named = len(layout.headings)
    if not rows or (width := min(map(len, rows))) <= named:
        return layout
    if not any(any(cells[named:]) for cells in rows):
        return replace(layout, headings=layout.headings + ("",) * (width - named))
    # R and pandas print row names under no heading. With commas, the extra cell is more likely
    # the second half of a decimal number.
    row_names = [cells[0] for cells in rows]
    numbered = all(map(str.isdigit, row_names)) and dialect.separator != ","
    labelled = not any(cell_type(name).is_value for name in row_names) and dialect.separator != ","
    if width == named + 1 and len(set(row_names)) == len(rows) and (numbered or labelled):
        return replace(layout, headings=("", *layout.headings))
    return layout


def _next_block(stream: TextIO, size: int) -> str:
    """Read about `size` characters of whole rows, and return them with a final line break."""
    pieces = [stream.read(size), _read_line(stream)]
    quotes = sum(piece.count('"') for piece in pieces if '"' in piece)
    while quotes % 2 and len(pieces) < _QUOTED_LINES and (line := _read_line(stream)):
        pieces.append(line)
        quotes += line.count('"')
    text = "".join(pieces)
    return text if not text or text.endswith("\n") else text + "\n"


def _split_regular(text: str, dialect: Dialect, width: int) -> list[pa.ChunkedArray] | None:
    """Split a block into columns with Arrow, or return None unless all rows have `width` cells."""
    separator = dialect.separator
    if dialect.starts or separator == WIDE_GAP:
        return None
    if '"' in text and not _has_plain_quotes(text, separator):
        return None
    content = pa.py_buffer(text.encode())
    if separator == " ":
        content = _collapse_spaces(content)
    names = [str(position) for position in range(width)]
    reading = pyarrow.csv.ReadOptions(
        column_names=names, use_threads=False, block_size=content.size + 1
    )
    parsing = pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    types = dict.fromkeys(names, pa.string())
    converting = pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False)
    try:
        return list(pyarrow.csv.read_csv(content, reading, parsing, converting).columns)
    except pa.ArrowInvalid:
        return None


def _has_plain_quotes(text: str, separator: str) -> bool:
    last_line = text[text.rfind("\n", 0, -1) + 1 :]
    return separator != " " and f'{separator} "' not in text and last_line.count('"') % 2 == 0


def _collapse_spaces(content: pa.Buffer) -> pa.Buffer:
    """Return the text with one space between cells and none at the ends of a line."""
    codes = np.frombuffer(content, dtype=np.uint8)
    blank = (codes == ord(" ")) | (codes == ord("\t"))
    after_text = np.append(False, ~blank[:-1] & (codes[:-1] != ord("\n")))
    codes = np.where(blank, np.uint8(ord(" ")), codes)[~blank | after_text]
    before_end = np.append(codes[1:] == ord("\n"), True)
    return pa.py_buffer(codes[~(before_end & (codes == ord(" ")))])


def _refuse_short_rows(records: list[Record], cells: Cells) -> None:
    """Refuse a short row in space-separated text, where there is no telling which cell is empty."""
    short = set(cells.short_lines)
    for line, row in records:
        if line in short and cell_type(row[-1]).is_value and not is_total(row[0]):
            raise SteadfitError(
                f"Line {line} has {counted(len(row), 'cell')}, but the table has "
                f"{len(cells.columns)} columns. Write NA in its empty cells, or leave it out "
                "with " + setting("rows") + ".",
                cell=Cell(line=line),
            )


def _checked_records(lines: list[str], first_line: int, dialect: Dialect) -> Iterator[Record]:
    """Yield a block's rows, and refuse a stray quotation mark that would swallow other rows."""
    for record, span in dialect.records(lines, first_line):
        start = record.line - first_line
        if span > 1 and not dialect.is_well_quoted(lines[start : start + span]):
            raise SteadfitError(
                f"Line {record.line} has a quotation mark that is never closed. Remove it, or "
                'write it twice ("") inside a quoted cell.',
                cell=Cell(line=record.line),
            )
        yield record
