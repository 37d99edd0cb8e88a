"""Write a table a part at a time, as text, a workbook or Parquet."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Protocol

import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write, check_writable
from steadfit.core.text import quoted
from steadfit.tables.writing.text import TextWriter

STANDARD_OUTPUT = "-"
# Higher levels take several times as long, and save a few percent.
_GZIP_LEVEL = 3
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_FORMATS = (*_SEPARATORS, *(f"{text}.gz" for text in _SEPARATORS), ".xlsx", ".parquet", ".pq")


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
    """Write a table in the format that the extension names. The file appears when complete.

    "-" is CSV on standard output.
    """
    form = _format_of(path)
    writer: Writer
    with ExitStack() as stack:
        if str(path) == STANDARD_OUTPUT:
            sys.stdout.flush()
            writer = TextWriter(sys.stdout.buffer, ",")
        else:
            draft = stack.enter_context(atomic_write(path))
            if is_text_output(path):
                file: Any = stack.enter_context(draft.open("wb"))
                if form.endswith(".gz"):
                    file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file))
                writer = TextWriter(file, _SEPARATORS[form.removesuffix(".gz")])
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
