"""From the user's table to the rows of numbers that a fit works on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from steadfit.core.data.cells import is_coded, is_identifier, kind_of, matrix
from steadfit.core.data.chunks import Arrays, Rows
from steadfit.core.data.columns import find_column
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.origin import place
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import require_weight, weights_of
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import MIXTURE, setting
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


def named_columns(columns: Sequence[str] | None, head: pd.DataFrame) -> list[str]:
    """Return the table's columns that the setting `columns` names, in the setting's order."""
    names = [columns] if isinstance(columns, str) else [] if columns is None else columns
    return list(dict.fromkeys(find_column(str(name), head, setting("columns")) for name in names))


def take_in(
    X: Any,
    sample_weight: Any,
    columns: Sequence[str] | None,
    resumed: Sequence[str],
    width: int | None,
) -> MixtureIntake:
    """Choose the columns to fit. IDs are left out, unless the user has asked for them.

    That is so if `columns` names them, if the model to continue from has them among its `resumed`
    columns, or if starting values of this `width` have a place for them.
    """
    table, weights = with_role(open_table(X), sample_weight, "sample_weight")
    head = table.head
    given = [name for name in head.columns if name != weights]
    named = named_columns(columns, head)
    offered = [name for name in named or given if name != weights]
    left_out = non_numeric(head if offered == list(head.columns) else head[offered])
    if table.named and not named and len(given) > 1:
        ids = identifiers(head, given)
        if width == len(given) - len(left_out):
            ids = [name for name in ids if name in left_out]
        left_out |= dict.fromkeys(ids, "ID")
    used = [name for name in offered if name not in left_out]
    if resumed and table.named:
        used = [find_column(name, head, "the model to continue from") for name in resumed]
        left_out = {name: kind for name, kind in left_out.items() if name not in used}
    if not used:
        raise SteadfitError(
            f"Gaussians need columns of numbers, but the table has only text, dates and IDs "
            f"({listed(offered)}). To cluster categories, use " + MIXTURE + ". Otherwise name the "
            "columns to use with " + setting("columns") + ", or check how the file was read.",
            columns=offered,
        )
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
