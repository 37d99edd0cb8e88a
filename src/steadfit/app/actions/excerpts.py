"""Some of a table's rows, or of a file's lines, for the page to show."""

import io
import re
from contextlib import suppress
from itertools import islice
from typing import Any

import pandas as pd

from steadfit.app.actions.sources import Upload
from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError
from steadfit.core.text import printable, quoted

MOST_COLUMNS = 100
_LONGEST_CELL, _LONGEST_LINE = 80, 200
_NEIGHBOURS = 2
# As `origin.place` writes it.
_PLACE = re.compile(r"\b(?:[Ll]ine|at row) (\d+)")


def rows_view(rows: pd.DataFrame, origin_from: pd.DataFrame | None = None) -> dict[str, Any]:
    """Each row's cells as text, after the line of the file that it stands on."""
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
    """Lines of a text file as they stand, even if they form no table."""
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


def excerpt(upload: Upload, message: str) -> dict[str, Any] | None:
    """The rows around the place that a refusal names, with its `line` and `column` to mark."""
    if not (named := _PLACE.search(message)):
        return None
    line = int(named[1])
    try:
        frame = upload.whole()[1]
    except SteadfitError:
        view = lines_view(upload, max(line - _NEIGHBOURS, 1), 2 * _NEIGHBOURS + 1)
        return view and view | {"line": line, "column": 0}
    runs = origin.line_runs if (origin := origin_of(frame)) else ()
    # A file without lines, such as Parquet, has its rows named by their labels.
    row = next((label + line - at for label, at in reversed(runs) if at <= line), line)
    names = [name for name in frame.columns if f"olumn {quoted(name)}" in message]
    column = frame.columns.get_loc(names[0]) if names else 0
    left = max(column - _NEIGHBOURS, 0)
    near = frame.iloc[max(row - _NEIGHBOURS, 0) : row + _NEIGHBOURS + 1, left : left + 5]
    marked = {"line": line if runs else row + 1, "column": column - left if names else None}
    return rows_view(near) | marked
