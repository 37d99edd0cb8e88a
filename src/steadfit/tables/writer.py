"""Write a table a part at a time, as text, a workbook or Parquet."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write, check_writable
from steadfit.core.text import quoted
from steadfit.tables.parquet_writer import ParquetWriter
from steadfit.tables.sheet_writer import SheetWriter
from steadfit.tables.text_writer import TextWriter

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_FORMATS = (*_SEPARATORS, *(f"{text}.gz" for text in _SEPARATORS), ".xlsx", ".parquet", ".pq")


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
            writer = TextWriter(draft, _SEPARATORS[form.removesuffix(".gz")], form.endswith(".gz"))
        else:
            writer = SheetWriter(draft) if form == ".xlsx" else ParquetWriter(draft)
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
