"""The fast path: a large, clean CSV file in one call to pandas, whose parser uses every core.

The first rows say which columns hold plain numbers. If anything else turns up further down (a stray
word, a comment, a ragged row), this gives up, and the general reader takes the file.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.compute.threads import thread_count
from steadfit.core.data.arrow import EXACT_INTEGERS, contains, matches
from steadfit.core.data.distinct import MISSING_ANYWHERE, PADDING
from steadfit.tables.conversion.columns import (
    CleanColumn,
    DateColumn,
    InferredColumn,
    NumberColumn,
    TextColumn,
)
from steadfit.tables.conversion.converter import CellGrid, Converter, vote_decimal_mark
from steadfit.tables.conversion.type_inference import infer_column
from steadfit.tables.layout.rows import Cells, is_total

# Before pandas 3.1, its parser used one core and could miss a float's last digit.
_PARSER_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_COUNTING_BLOCK = 1 << 20


def read_clean_csv(path: Path, grid: CellGrid, head: list[pa.ChunkedArray]) -> pd.DataFrame | None:
    """Read the file with pandas, or return None if it is not clean. `head` is its first rows."""
    markers = grid.options.markers
    trial = [infer_column(cells, markers, None) for cells in head]
    numeric = {i: c for i, c in enumerate(trial) if isinstance(c, CleanColumn) and c.is_numeric}
    if not (_PARSER_IS_EXACT and numeric) or len(trial) == 1 or _has_irregular_numbers(trial):
        return None
    decimal = grid.decimal or vote_decimal_mark(trial, grid.separator)
    if decimal.mark != "." or "." in decimal.ambiguous:
        return None
    if (table := _read_with_pandas(path, grid, trial)) is None:
        return None
    if not all(_matches_first_rows(column, numeric.get(i)) for i, column in table.items()):
        return None
    gaps = pd.isna(table[len(trial) - 1].array)
    if gaps.any() and len(blank := table.index[gaps][table[gaps].isna().all(axis=1)]):
        table = table.drop(index=blank)
    texts = {i: _cells(table[i]) for i in table.columns if i not in numeric}
    with ThreadPoolExecutor(thread_count(None)) as pool:
        inferred = {i: pool.submit(infer_column, texts[i], markers, None) for i in texts}
        if _has_non_data_rows(table, texts) or (
            gaps.any() and _is_ragged(path, grid, table, texts)
        ):
            return None
    columns = [
        inferred[i].result()
        if i in texts
        else CleanColumn(numeric[i].cells, np.asarray(column.array))
        for i, column in table.items()
    ]
    if _has_irregular_numbers(columns):
        return None
    lines = table.index + grid.layout.data_line
    return Converter(grid, is_whole=True).assemble(columns, Cells([], lines))[0]


def _has_irregular_numbers(columns: list[InferredColumn]) -> bool:
    return any(isinstance(column, NumberColumn) for column in columns)


def _read_with_pandas(
    path: Path, grid: CellGrid, trial: list[InferredColumn]
) -> pd.DataFrame | None:
    # Naming a type slows pandas down, so it is done only where pandas would choose another.
    as_text = {position: "str" for position, column in enumerate(trial) if _may_convert(column)}
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                path,
                sep=grid.separator,
                names=range(len(trial)),
                skiprows=grid.layout.data_line - 1,
                dtype=as_text or None,
                na_values=MISSING_ANYWHERE + grid.options.markers,
                keep_default_na=False,
                skip_blank_lines=False,
                encoding=grid.options.encoding,
                compression=None,
            )
    except (ValueError, OverflowError):
        return None


def _may_convert(column: InferredColumn) -> bool:
    if isinstance(column, TextColumn):
        return bool(matches(column.texts, r"[-+.\deE ]+").any())
    return not isinstance(column, CleanColumn | DateColumn)


def _matches_first_rows(column: pd.Series, first_rows: CleanColumn | None) -> bool:
    """Return whether a column has the type of its first rows, and has lost no digits."""
    if first_rows is None:
        return isinstance(column.dtype, pd.StringDtype)
    if column.dtype != np.float64:
        return bool(column.dtype == np.int64)
    values = column.to_numpy()
    return first_rows.values.dtype.kind == "f" or np.fmax.reduce(values) < EXACT_INTEGERS


def _cells(column: pd.Series) -> pa.ChunkedArray:
    cells = pa.chunked_array(pa.array(column))
    return cells.fill_null("") if cells.null_count else cells


def _has_non_data_rows(table: pd.DataFrame, texts: dict[int, pa.ChunkedArray]) -> bool:
    """Return whether the table has a multi-line cell, a comment, a footnote or a row of totals."""
    last = table.iloc[-1]
    return bool(
        any(contains(cells, b"\n\r") for cells in texts.values())
        or (0 in texts and pc.any(pc.starts_with(texts[0], "#")).as_py())
        or any(is_total(str(last[position]).strip(PADDING)) for position in texts)
        or last.drop(list(texts)).isna().all()
    )


def _is_ragged(
    path: Path, grid: CellGrid, table: pd.DataFrame, texts: dict[int, pa.ChunkedArray]
) -> bool:
    """Return whether some row is short, which pandas would have filled up silently."""
    separator, found = ord(grid.separator), 0
    with path.open("rb") as stream:
        for _ in range(grid.layout.data_line - 1):
            stream.readline()
        while block := stream.read(_COUNTING_BLOCK):
            found += int(np.count_nonzero(np.frombuffer(block, np.uint8) == separator))
    for cells in texts.values():
        found -= pc.sum(pc.count_substring(cells, grid.separator)).as_py()
    return found != len(table) * (table.shape[1] - 1)
