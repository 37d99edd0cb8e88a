"""Encodes a single row without pandas, as the fast path for serving one row at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import MixedColumn, NumberColumn
from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade

_FAR_BEYOND = 1e300


class OneRow(NamedTuple):
    """Holds an encoded row, and those of its cells that may deserve a warning."""

    encoded: EncodedRows
    #: Each is a column's name and a stand-in for its cell: None if that is empty, and one huge
    #: number for any beyond the training range. So their warnings can be remembered.
    unusual: list[tuple[str, float | None]]


def is_one_row(X: Any) -> bool:
    """Return whether X is a dict of single cells, or a Series whose index names them."""
    if isinstance(X, pd.Series):
        return all(isinstance(name, str) for name in X.index)
    return type(X) is dict and not any(map(pd.api.types.is_list_like, X.values()))


def encode_one_row(fit: FittedCascade, X: Any, given: Sequence[str]) -> OneRow | None:
    """Encode X if it is one row that needs none of a table's parsing, or else return None."""
    if fit.base or fit.forecaster or (cells := _cells(X, given)) is None:
        return None
    exposure = cells.get(fit.exposure) if fit.exposure else 0
    if not (isinstance(exposure, int | float) and 0 <= exposure < np.inf):
        return None
    values: list[float] = []
    unusual: list[tuple[str, float | None]] = []
    for column in fit.encoding.columns:
        if column.name not in cells:
            return None
        cell = cells[column.name]
        number = column.number if isinstance(column, MixedColumn) else column
        is_empty = _is_empty(cell)
        own = fit.encoding.empty_row[column.name] if is_empty else column.encode_one(cell)
        if own is None:
            return None
        if is_empty or (isinstance(number, NumberColumn) and number.is_beyond(own[0])):
            unusual.append((column.name, None if is_empty else _FAR_BEYOND))
        values += own
    exposures = np.array([exposure], dtype=float) if fit.exposure else None
    return OneRow(EncodedRows(np.array([values], dtype=np.float32), None, exposures), unusual)


def _is_empty(cell: Any) -> bool:
    return cell != cell if isinstance(cell, float) else cell is None or cell is pd.NaT


def _cells(X: Any, given: Sequence[str]) -> Mapping[str, Any] | None:
    if isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        # One common type would round a long ID, and turn a duration into nanoseconds.
        return dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))
    if isinstance(X, np.ndarray) and X.shape == (1, len(given)) and X.dtype.kind not in "mM":
        return dict(zip(given, X.tolist()[0], strict=True))
    return dict(X.items()) if is_one_row(X) else None
