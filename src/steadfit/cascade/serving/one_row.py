"""Encodes a single row without pandas, as the fast path for serving one row at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.cascade.serving.prediction import FittedCascade


class OneRow(NamedTuple):
    """Holds an encoded row (1, features), and those of its cells that need a table's checks."""

    X: np.ndarray
    #: The unusual cells, and the columns that are read unencoded. None if there are neither.
    rest: pd.DataFrame | None


def is_one_row(X: Any) -> bool:
    """Return whether X is a dict of single cells, or a Series whose index names them."""
    if isinstance(X, pd.Series):
        return all(isinstance(name, str) for name in X.index)
    return type(X) is dict and not any(map(pd.api.types.is_list_like, X.values()))


def encode_one_row(fit: FittedCascade, X: Any, given: Sequence[str]) -> OneRow | None:
    """Encode X if it is one row whose columns are named as in training, or else return None."""
    cells, columns = _cells(X, given), fit.encoding.columns
    if cells is None or not cells.keys() >= {*fit.encoding.places, *fit.raw_columns}:
        return None
    encoded = {column.name: column.encode_one(cells[column.name]) for column in columns}
    unusual = [column for column in columns if encoded[column.name] is None]
    rest = None
    if names := dict.fromkeys([*(column.name for column in unusual), *fit.raw_columns]):
        rest = _table_of(X, {name: cells[name] for name in names})
        for column in unusual:
            encoded[column.name] = [values[0] for values in column.encode(rest[column.name])]
    values = [value for own in encoded.values() for value in own or ()]
    return OneRow(np.array([values], dtype=np.float32), rest)


def _cells(X: Any, given: Sequence[str]) -> Mapping[str, Any] | None:
    if isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy()[0].tolist(), strict=True))
    if isinstance(X, np.ndarray) and X.shape == (1, len(given)):
        return dict(zip(given, X.tolist()[0], strict=True))
    return dict(X.items()) if is_one_row(X) else None


def _table_of(X: Any, cells: Mapping[str, Any]) -> pd.DataFrame:
    """Return some cells of X as a table, which keeps the row's label and its place in any file."""
    if isinstance(X, pd.DataFrame):
        return X.take([X.columns.get_loc(name) for name in cells], axis=1)
    return pd.DataFrame([cells], [X.name or 0] if isinstance(X, pd.Series) else None)
