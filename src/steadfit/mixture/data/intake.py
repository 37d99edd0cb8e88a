"""From the user's table to the rows of numbers that a fit works on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from steadfit.core.data.cells import is_coded, is_identifier, is_row_names, kind_of, matrix
from steadfit.core.data.chunks import Arrays, Rows
from steadfit.core.data.columns import find_column
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.origin import place
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import require_weight, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.data.survey import ColumnSurvey, FloatType

# A chunk of about this many cells makes Python's share of a pass small, and still fits in cache.
_CHUNK_CELLS, _CHUNK_ROWS = 2**18, (2048, 32_768)
# The square of a column's range must be a number, with room for a narrow cluster within it.
_NARROWEST, _WIDEST = 1e-130, 1e150
_ROWS_TO_TELL_AN_ID = 10_000


@dataclass(frozen=True)
class MixtureIntake:
    table: Table
    #: The user's columns apart from the weights, those that are fitted, and what the others hold.
    given: list[str]
    used: list[str]
    left_out: dict[str, str]
    weights: str | None

    @contextmanager
    def rows(self, n_jobs: int | None) -> Iterator[Rows]:
        """Chunks (x,) or (x, weights)."""
        dtype = float_type(self.table.head[self.used])
        prepare = partial(_arrays, self.used, self.weights, dtype)
        with self.table.rows(prepare, n_jobs, chunk_rows(len(self.used))) as rows:
            yield rows

    def restricted_to(self, names: list[str]) -> "MixtureIntake":
        """With the columns of an earlier fit, in its order."""
        used = [find_column(name, self.table.head, "the model to continue from") for name in names]
        return replace(self, used=used)

    def without_row_names(self) -> "MixtureIntake":
        head = self.table.head.head(_ROWS_TO_TELL_AN_ID)
        names = dict.fromkeys((name for name in self.used if is_row_names(head[name])), "ID")
        used = [name for name in self.used if name not in names]
        return replace(self, used=used, left_out=self.left_out | names) if used else self

    def check(self, columns: ColumnSurvey, k: int) -> None:
        """Refuse a table that no mixture of k components can be fitted to."""
        require_weight(columns.weight)
        if max(columns.n_rows, columns.weight) < max(k, 2):
            raise SteadfitError(
                f"Too few rows: the table has {counted(columns.n_rows, 'sample')} (rows), but "
                f"{counted(k, 'cluster')} cannot be fitted to fewer than {max(k, 2)}."
            )
        if np.isnan(columns.low).all():
            raise SteadfitError(f"Every cell of {listed(self.used)} is empty.")
        check_sizes(self.used, columns.low, columns.high)


def check_sizes(names: Sequence[str], lows: Array, highs: Array) -> None:
    for name, low, high in zip(names, lows, highs, strict=True):
        size = max(abs(low), abs(high))
        if size > _WIDEST or 0 < size < _NARROWEST:
            raise SteadfitError(
                f"Column {quoted(name)} has values of size {size:.0e}, whose variance no "
                "float can hold. Change its units, or name a marker with `missing=`."
            )


def place_of(table: Table, position: int) -> str:
    """How a message names the row at this position."""
    return place(table.head, table.head.index[position]) if table.in_memory else f"row {position}"


def take_in(X: Any, sample_weight: Any) -> MixtureIntake:
    """`sample_weight` is one number a row, or the name of a column."""
    table, weights = with_role(open_table(X), sample_weight, "sample_weight")
    given = [name for name in table.head.columns if name != weights]
    left_out = non_numeric(table.head if weights is None else table.head[given])
    used = [name for name in given if name not in left_out]
    if not used:
        raise SteadfitError(f"Clusters need columns of numbers, but {listed(given)} hold none.")
    return MixtureIntake(table, given, used, left_out, weights)


def non_numeric(frame: pd.DataFrame) -> dict[str, str]:
    """The columns of text or dates, with which of those each holds."""
    others = (name for name, dtype in frame.dtypes.items() if not is_numeric_dtype(dtype))
    kinds = {name: "text" if is_coded(frame[name]) else kind_of(frame[name]) for name in others}
    return {name: kind for name, kind in kinds.items() if kind in ("text", "date")}


def identifiers(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of the columns that name or number the rows."""
    head = frame.head(_ROWS_TO_TELL_AN_ID)
    return [name for name in names if is_identifier(head[name])]


def float_type(frame: pd.DataFrame) -> FloatType:
    return np.float32 if (frame.dtypes == np.float32).all() else np.float64


def chunk_rows(d: int) -> int:
    return int(np.clip(_CHUNK_CELLS >> (d - 1).bit_length(), *_CHUNK_ROWS))


def _arrays(names: list[str], weights: str | None, dtype: FloatType, frame: pd.DataFrame) -> Arrays:
    x = matrix(frame if frame.shape[1] == len(names) else frame[names], names, dtype)
    return (x,) if weights is None else (x, weights_of(frame[weights]))
