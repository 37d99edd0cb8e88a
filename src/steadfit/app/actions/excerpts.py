"""Some of a table's rows, or of a file's lines, for the page to show."""

import io
from contextlib import suppress
from itertools import islice
from typing import Any

import pandas as pd

from steadfit.app.actions.sources import Upload
from steadfit.core.data.origin import origin_of
from steadfit.core.errors import Cell, SteadfitError
from steadfit.core.text import printable

MOST_COLUMNS = 100
_LONGEST_CELL, _LONGEST_LINE = 80, 200
_NEIGHBOURS = 2


def rows_view(rows: pd.DataFrame, origin_from: pd.DataFrame | None = None) -> dict[str, Any]:
    """Return the column names, each row's line in the file, and the cells as text, for the page."""
    origin = origin_of(rows if origin_from is None else origin_from)
    shown = rows.iloc[:, :MOST_COLUMNS]
    return {
        "columns": [printable(str(name)) for name in shown.columns],
        "lines": [(origin and origin.line_of(label)) or label + 1 for label in shown.index],
        "rows": [[*map(_cell, row)] for row in shown.itertuples(index=False)],
    }


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return _cut(str(value), _LONGEST_CELL)


def _cut(text: str, most: int) -> str:
    return printable(text if len(text) <= most else text[:most] + "…")


def lines_view(upload: Upload, first: int, count: int) -> dict[str, Any] | None:
    """Return lines of a text file as they stand, even if they form no table."""
    source = upload.source
    if source.kind not in ("text", "gzip"):
        return None
    with suppress(SteadfitError, LookupError, UnicodeError):
        with source.open(unpack=source.kind == "gzip") as stream:
            text = io.TextIOWrapper(stream, upload.options.get("encoding", "utf-8-sig"), "replace")
            # Bounded, as one line of a packed file could fill the memory.
            pieces = iter(lambda: text.readline(1 << 20), "")
            lines = list(islice(pieces, first - 1, first - 1 + count))
        rows = [[_cut(line.rstrip("\n").replace("\t", " ⇥ "), _LONGEST_LINE)] for line in lines]
        return {"columns": ["in the file"], "lines": [*range(first, first + count)], "rows": rows}
    return None


def excerpt(upload: Upload, cell: Cell) -> dict[str, Any] | None:
    """Return the rows around a cell, with the `line` and the `column` to mark."""
    frame = None
    with suppress(SteadfitError):
        frame = upload.whole()[1]
    if frame is None or not isinstance(row := cell.row, int):
        if cell.line is None:
            return None
        view = lines_view(upload, max(cell.line - _NEIGHBOURS, 1), 2 * _NEIGHBOURS + 1)
        return view and view | {"line": cell.line, "column": 0}
    column = frame.columns.get_loc(cell.column) if cell.column in frame else None
    left = max((column or 0) - _NEIGHBOURS, 0)
    near = frame.iloc[max(row - _NEIGHBOURS, 0) : row + _NEIGHBOURS + 1, left : left + 5]
    return rows_view(near) | {"line": cell.line or row + 1, "column": column and column - left}
