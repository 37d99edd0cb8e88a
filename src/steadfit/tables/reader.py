"""Open a table file, and give it whole or a part at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.messages import WHERE, setting
from steadfit.tables.formats.source import PathOrFile, Source, as_source
from steadfit.tables.formats.text import TextGrid
from steadfit.tables.formats.workbook import SheetGrid
from steadfit.tables.options import ROWS_OR_HEADER, Markers, ReadOptions

# Beyond these sizes, loading a table and fitting it would take most of a gigabyte.
LARGE_TEXT = 128 << 20
LARGE_CELLS = 16_000_000


class TableFile(Protocol):
    """A table that can be read any number of times. Row labels count its rows from 0."""

    #: Whether the table is better streamed than loaded.
    is_large: bool

    def frame(self) -> pd.DataFrame:
        """Return the whole table."""

    def parts(self) -> Iterator[pd.DataFrame]:
        """Yield the table in parts of bounded size."""

    def cells(self, out: PathLike) -> pd.DataFrame:
        """Return the user's cells to copy to the file `out`: raw for a text file, else parsed."""

    def parts_with_cells(self, out: PathLike) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield each part twice over: parsed for the model, and as `cells` to copy to `out`."""

    def readers(self) -> list[Callable[[], pd.DataFrame]]:
        """Return functions with which other machines can each read a part, if the format allows."""


def open_file(source: PathOrFile | Source, options: ReadOptions | None = None) -> TableFile:
    """Detect the format and layout of a path, "-" or binary file, and return it ready to read."""
    options = options or ReadOptions()
    opened = as_source(source)
    is_folder = isinstance(opened.content, Path) and opened.content.is_dir()
    kind = "parquet" if is_folder else opened.kind
    if options.sheet is not None and kind != "workbook":
        raise SteadfitError(setting("sheet") + f" was given, but {opened.name} is not a workbook.")
    if kind == "parquet":
        if options.rows or options.header is not None:
            cause = f"{opened.name} is Parquet, which has no lines for " + ROWS_OR_HEADER
            raise SteadfitError(cause + " to name. Choose rows with " + WHERE + ".")
        from steadfit.tables.formats.parquet import ParquetFiles  # slow to import

        return ParquetFiles(opened, options.markers, LARGE_CELLS)
    if kind == "workbook":
        return SheetGrid(opened, options)
    return TextGrid(opened, options, LARGE_TEXT)


def read_table(
    source: PathOrFile,
    *,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    separator: str | None = None,
    decimal: str | None = None,
    header: int | bool | None = None,
    date_order: str | None = None,
    missing: Markers = (),
    rows: str | None = None,
) -> pd.DataFrame:
    """Read a table from CSV or other text, gzip, a workbook, or Parquet.

    Everything but the encoding is found from the file. Where a column could be read in two ways,
    it is left as text, and a fit that uses it names the keyword that settles it.

    Parameters
    ----------
    source : str, path-like or binary file
        A file, a folder of Parquet files, "-" for standard input, or a file opened with "rb".
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1. By default, the first that holds a table.
    encoding : str, default "utf-8-sig"
        The encoding of a text file. It is never guessed.
    separator : str, optional
        One character, "tab", or "space" for any run of blanks.
    decimal : {".", ","}, optional
        The decimal mark.
    header : int or False, optional
        The line that holds the columns' names, counted from 1. With False there is none, and the
        columns are called c1, c2 and so on.
    date_order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first in a date such as 03/04/2020.
    missing : str, float or a list of them, optional
        Further markers of an empty cell, such as -200 or "n.d.".
    rows : str, optional
        The first and the last line of the block to read, as in "12:340".

    Returns
    -------
    DataFrame
        The rows, labelled from 0. It remembers how the file was read, so that a fit can name the
        line of a bad cell and pass on what the reader found.

    Raises
    ------
    SteadfitError
        If the file is missing, damaged or empty, or its lines do not form a table.
    """
    options = ReadOptions(sheet, encoding, separator, decimal, header, date_order, missing, rows)
    return open_file(source, options).frame()
