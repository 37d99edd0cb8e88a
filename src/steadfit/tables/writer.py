"""Write a table a part at a time, as text, a workbook or Parquet."""

import datetime
import gzip
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xlsxwriter

from steadfit.core.cells import labels
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write, check_writable
from steadfit.core.text import quoted

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_FORMATS = (*_SEPARATORS, *(f"{text}.gz" for text in _SEPARATORS), ".xlsx", ".parquet", ".pq")
# What a spreadsheet runs: text that starts with one of these signs and is not a number or a dash.
_FORMULA_START = r"^\s*[-=+@]|^[\t\r]"
_HARMLESS = (
    r"^\s*(?:[-+][$€£¥]?[\d.,' ]*\d\.?(?:[eE][-+]?\d+)?\s?%?|(?i:[-+](?:inf|nan))|-+|\+)\s*$"
)
# Rows turned into text at a time, which bounds the memory that it takes.
_TEXT_ROWS = 1 << 16
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_TEXT = 1_048_576, 16_384, 32_767
# A spreadsheet keeps 15 digits.
_SHEET_INTEGER = 10**15


class Writer(Protocol):
    def write(self, frame: pd.DataFrame) -> None:
        """Append rows, without their index. Every part has the same columns."""

    def close(self) -> None: ...


def check_output(path: PathLike) -> None:
    """Refuse a path that no table can be written to, before the work that would fill it."""
    _format_of(path)
    check_writable(path)


def is_text_output(path: PathLike) -> bool:
    return _format_of(path).removesuffix(".gz") in _SEPARATORS


@contextmanager
def open_writer(path: PathLike) -> Iterator[Writer]:
    """Write a table in the format that the extension names. The file appears when complete."""
    form = _format_of(path)
    with atomic_write(path) as draft:
        writer: Writer
        if is_text_output(path):
            writer = _TextWriter(draft, form)
        else:
            writer = _SheetWriter(draft) if form == ".xlsx" else _ParquetWriter(draft)
        with closing(writer):
            yield writer


def _format_of(path: PathLike) -> str:
    for form in _FORMATS:
        if str(path).lower().endswith(form):
            return form
    raise SteadfitError(
        f"Cannot tell what kind of table to write to {quoted(path)}. End its name with .csv, "
        ".tsv, .csv.gz, .xlsx or .parquet."
    )


def _to_arrow(column: pd.Series) -> pa.Array:
    """A column with NaN as null. Numbers mixed with words become text."""
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        values = pa.array(labels(column))
    if values.null_count == len(values) and column.dtype == float:
        return pa.nulls(len(values))  # an empty part says nothing of the column's type
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


class _TextWriter:
    def __init__(self, path: Path, form: str) -> None:
        self._separator = _SEPARATORS[form.removesuffix(".gz")]
        packed = form.endswith(".gz")
        self._file = cast(BinaryIO, gzip.GzipFile(path, "wb", 3) if packed else path.open("wb"))
        self._has_header = False

    def write(self, frame: pd.DataFrame) -> None:
        if not self._has_header:
            self._write_lines([pa.array([str(name)]) for name in frame.columns])
            self._has_header = True
        columns = [_to_arrow(column) for _, column in frame.items()]
        for start in range(0, len(frame), _TEXT_ROWS):
            self._write_lines([column.slice(start, _TEXT_ROWS) for column in columns])

    def close(self) -> None:
        self._file.close()

    def _write_lines(self, columns: list[pa.Array]) -> None:
        cells = [self._cells(column).fill_null("") for column in columns]
        if len(cells) == 1:  # an empty line would not count as a row
            cells = [pc.if_else(pc.equal(cells[0], ""), "NA", cells[0])]
        cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "")
        self._file.write(_bytes_of(pc.binary_join_element_wise(*cells, self._separator)))

    def _cells(self, column: pa.Array) -> pa.Array:
        kind = column.type
        if pa.types.is_timestamp(kind):
            return _time_texts(column)
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return column.cast(pa.string())
        try:
            texts = column.cast(pa.string())
        except pa.ArrowException:
            texts = pa.array([None if v is None else str(v) for v in column.to_pylist()], "string")
        content = _bytes_of(texts).to_pybytes()
        if any(sign in content for sign in (b"-", b"=", b"+", b"@", b"\t", b"\r")):
            texts = _defused(texts)
        if any(sign in content for sign in (b'"', b"\n", b"\r", b";", self._separator.encode())):
            texts = _quoted(texts, self._separator)
        return texts


def _bytes_of(texts: pa.Array) -> pa.Buffer:
    """The characters of an array of text, end to end."""
    _, offsets, content = texts.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return content.slice(first, last - first) if content else pa.py_buffer(b"")


def _time_texts(times: pa.Array) -> pa.Array:
    """ISO dates, without the parts of the clock that are zero throughout."""
    for coarser in (pa.date32(), pa.timestamp("s", times.type.tz)):
        rounded = times.cast(coarser, safe=False)
        if rounded.cast(times.type).equals(times):
            return rounded.cast(pa.string())
    return times.cast(pa.string())


def _defused(texts: pa.Array) -> pa.Array:
    """An apostrophe before each text that a spreadsheet would take for a formula."""
    signed = pc.match_substring_regex(texts, _FORMULA_START)
    runs = pc.and_not(signed, pc.match_substring_regex(texts, _HARMLESS))
    if not pc.any(runs).as_py():
        return texts
    return pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)


def _quoted(texts: pa.Array, separator: str) -> pa.Array:
    # Semicolons too, as some spreadsheets split a CSV file at them.
    needs_quotes = pc.match_substring_regex(texts, f'["\n\r;{separator}]')
    enclosed = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, enclosed, texts)


class _SheetWriter:
    def __init__(self, path: Path) -> None:
        self._book = xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True})
        self._sheet = self._book.add_worksheet()
        self._day = self._book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = self._book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._rows = 0

    def write(self, frame: pd.DataFrame) -> None:
        if max(self._rows, 1) + len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
            raise SteadfitError(
                f"A workbook holds at most {_SHEET_ROWS - 1:,} rows and {_SHEET_COLUMNS:,} "
                "columns. Write .csv or .parquet instead."
            )
        if not self._rows:
            self._write_header(frame)
        for row in frame.itertuples(index=False, name=None):
            for position, cell in enumerate(row):
                self._write_cell(position, cell.item() if isinstance(cell, np.generic) else cell)
            self._rows += 1

    def close(self) -> None:
        try:
            self._book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None

    def _write_header(self, frame: pd.DataFrame) -> None:
        bold = self._book.add_format({"bold": True})
        self._sheet.freeze_panes(1, 0)
        for position, (name, column) in enumerate(frame.items()):
            # A date in too narrow a column shows as ####.
            width = max(len(str(name)) + 2, 19 if column.dtype.kind == "M" else 11)
            self._sheet.set_column(position, position, min(width, 40))
            self._sheet.write_string(0, position, str(name), bold)
        self._rows = 1

    def _write_cell(self, position: int, cell: Any) -> None:
        sheet, row = self._sheet, self._rows
        if pd.isna(cell) is True:
            return
        if isinstance(cell, bool):
            sheet.write_boolean(row, position, cell)
        elif _is_sheet_number(cell):
            sheet.write_number(row, position, cell)
        elif isinstance(cell, datetime.date) and cell.year >= 1900:
            moment = pd.Timestamp(cell).tz_localize(None)
            style = self._day if moment == moment.normalize() else self._moment
            sheet.write_datetime(row, position, moment, style)
        elif len(text := str(cell)) <= _SHEET_TEXT:
            sheet.write_string(row, position, text)
        else:
            raise SteadfitError(
                f"Row {row} has a text longer than the {_SHEET_TEXT:,} characters that a "
                "workbook's cell holds. Write .csv or .parquet instead."
            )


def _is_sheet_number(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < _SHEET_INTEGER
    return isinstance(cell, float | Decimal) and math.isfinite(cell)


class _ParquetWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: pq.ParquetWriter | None = None

    def write(self, frame: pd.DataFrame) -> None:
        table = pa.table({str(name): _to_arrow(column) for name, column in frame.items()})
        if self._writer is None:
            self._writer = self._start(table.schema)
        elif table.schema != self._writer.schema:
            pairs = zip(self._writer.schema, table.columns, strict=True)
            schema = pa.schema([_wide_enough(field, column) for field, column in pairs])
            if schema != self._writer.schema:
                self._writer = self._rewritten(schema)
            table = table.cast(schema, safe=False)
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _start(self, schema: pa.Schema) -> pq.ParquetWriter:
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        return pq.ParquetWriter(self._path, schema, use_dictionary=repeating)

    def _rewritten(self, schema: pa.Schema) -> pq.ParquetWriter:
        """Copy what is written to wider types, as when a column's first fraction comes late."""
        self.close()
        earlier = self._path.replace(self._path.with_suffix(".earlier"))
        try:
            writer = self._start(schema)
            with pq.ParquetFile(earlier) as reader:
                for group in range(reader.num_row_groups):
                    writer.write_table(reader.read_row_group(group).cast(schema, safe=False))
        finally:
            earlier.unlink()
        return writer


def _wide_enough(field: pa.Field, column: pa.ChunkedArray) -> pa.Field:
    both = [pa.schema([field]), pa.schema([field.with_type(column.type)])]
    try:
        return pa.unify_schemas(both, promote_options="permissive").field(0)
    except pa.ArrowException:
        return field.with_type(pa.large_string())
