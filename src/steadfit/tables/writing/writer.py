"""Writing a table a part at a time, as CSV or TSV here, or else as a workbook or Parquet."""

import gzip
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, BinaryIO, Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.arrow import bytes_of, contains
from steadfit.core.data.cells import to_arrow
from steadfit.core.data.dates import elapsed_text
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write, check_writable
from steadfit.core.text import printable, quoted

STANDARD_OUTPUT = "-"
# Higher levels take several times as long, and save a few percent.
_GZIP_LEVEL = 3
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_FORMATS = (*_SEPARATORS, *(f"{text}.gz" for text in _SEPARATORS), ".xlsx", ".parquet", ".pq")
# What a spreadsheet runs: text that starts with one of these signs and is not a number or a dash.
_FORMULA_START = r"^\s*[-=+@]|^[\t\r]"
_HARMLESS = (
    r"^\s*(?:[-+][$€£¥]?[\d.,' ]*\d\.?(?:[eE][-+]?\d+)?\s?%?|(?i:[-+](?:inf|nan))|-+|\+)\s*$"
)
# Rows turned into text at a time, which bounds the memory that it takes.
_TEXT_ROWS = 1 << 16


class Writer(Protocol):
    def write(self, frame: pd.DataFrame) -> None:
        """Append rows, without their index. Every part has the same columns."""

    def close(self) -> None: ...


def check_output(path: PathLike) -> None:
    """Refuse a path that no table can be written to, before the work that would fill it."""
    _format_of(path)
    if str(path) != STANDARD_OUTPUT:
        check_writable(path)


def is_text_output(path: PathLike) -> bool:
    return _format_of(path).removesuffix(".gz") in _SEPARATORS


@contextmanager
def open_writer(path: PathLike) -> Iterator[Writer]:
    """Yield a writer for the format that the extension names. The file appears when complete.

    "-" is CSV on standard output.
    """
    form = _format_of(path)
    writer: Writer
    with ExitStack() as stack:
        if str(path) == STANDARD_OUTPUT:
            sys.stdout.flush()
            writer = _TextWriter(sys.stdout.buffer, ",")
        else:
            draft = stack.enter_context(atomic_write(path))
            if is_text_output(path):
                file: Any = stack.enter_context(draft.open("wb"))
                if form.endswith(".gz"):
                    file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file))
                writer = _TextWriter(file, _SEPARATORS[form.removesuffix(".gz")])
            else:  # Their libraries are slow to import.
                from steadfit.tables.writing import parquet, workbook

                writer = (workbook.SheetWriter if form == ".xlsx" else parquet.ParquetWriter)(draft)
        yield stack.enter_context(closing(writer))


def _format_of(path: PathLike) -> str:
    if str(path) == STANDARD_OUTPUT:
        return ".csv"
    for form in _FORMATS:
        if str(path).lower().endswith(form):
            return form
    raise SteadfitError(
        f"Cannot tell what kind of table to write to {quoted(path)}. End its name with .csv, "
        ".tsv, .csv.gz, .xlsx or .parquet."
    )


class _TextWriter:
    """Writes CSV or TSV, with a guard against formula injection in spreadsheets."""

    def __init__(self, file: BinaryIO, separator: str) -> None:
        self._file, self._separator = file, separator
        self._on_terminal = file.isatty()
        self._has_header = False

    def write(self, frame: pd.DataFrame) -> None:
        if not self._has_header:
            self._write_lines([pa.array([str(name)]) for name in frame.columns])
            self._has_header = True
        columns = [to_arrow(column) for _, column in frame.items()]
        for start in range(0, len(frame), _TEXT_ROWS):
            self._write_lines([column.slice(start, _TEXT_ROWS) for column in columns])

    def close(self) -> None:
        self._file.flush()

    def _write_lines(self, columns: list[pa.Array]) -> None:
        cells = [self._cells(column).fill_null("") for column in columns]
        if len(cells) == 1:  # an empty line would not count as a row
            cells = [pc.if_else(pc.equal(cells[0], ""), "NA", cells[0])]
        cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "")
        self._file.write(bytes_of(pc.binary_join_element_wise(*cells, self._separator)))

    def _cells(self, column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        kind = column.type
        if pa.types.is_duration(kind):
            return _format_each(elapsed_text, column.to_pandas())
        if pa.types.is_timestamp(kind):
            return _time_texts(column)
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return column.cast(pa.string())
        texts = _plain_texts(column)
        if contains(texts, b"-=+@\t\r"):
            texts = _escape_formulas(texts)
        if self._on_terminal:
            texts = pa.array([printable(text or "") for text in texts.to_pylist()], pa.string())
        if contains(texts, b'"\n\r;' + self._separator.encode()):
            texts = _quote_cells(texts, self._separator)
        return texts


def _plain_texts(column: pa.Array) -> pa.Array:
    if isinstance(column.type, pa.BaseExtensionType):  # a cast would show how a period is stored
        return _format_each(str, column.to_pandas())
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return _format_each(str, column.to_pylist())


def _format_each(text_of: Callable[[Any], str], cells: Iterable[Any]) -> pa.Array:
    return pa.array([None if pd.isna(c) is True else text_of(c) for c in cells], pa.string())


def _time_texts(times: pa.Array) -> pa.Array:
    """Return ISO dates, without the parts of the time that are zero throughout."""
    if times.type.tz:  # pandas knows more zones than Arrow does
        return _format_each(str, times.to_pandas())
    for coarser in (pa.date32(), pa.timestamp("s")):
        rounded = times.cast(coarser, safe=False)
        if rounded.cast(times.type).equals(times):
            return rounded.cast(pa.string())
    return times.cast(pa.string())


def _escape_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    signed = pc.is_in(pc.utf8_slice_codeunits(texts, 0, 1), pa.array(list("-=+@ \t\r\n")))
    with suppress(pa.ArrowInvalid):  # the usual case of negative numbers needs no pattern
        texts.filter(signed).cast(pa.float64())
        return texts
    runs = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA_START), pc.match_substring_regex(texts, _HARMLESS)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)


def _quote_cells(texts: pa.Array, separator: str) -> pa.Array:
    # Semicolons too, as some spreadsheets split a CSV file at them.
    needs_quotes = pc.match_substring_regex(texts, f'["\n\r;{separator}]')
    enclosed = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, enclosed, texts)
