"""One row at a time, as a service asks: its cells go straight to the matrix, around pandas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cascade.serving.prediction import EncodedRows, FittedCascade


def is_one_row(X: Any) -> bool:
    """Return whether X is a dict of single cells, or a Series whose index names them."""
    if isinstance(X, pd.Series):
        return all(isinstance(name, str) for name in X.index)
    return type(X) is dict and not any(map(pd.api.types.is_list_like, X.values()))


def encode_one_row(fit: FittedCascade, X: Any, given: Sequence[str]) -> EncodedRows | None:
    """Return X encoded if it is one row with nothing to convert or warn of, or else None."""
    if fit.raw_columns or (cells := _cells(X, given)) is None:
        return None
    values: list[float] = []
    for column in fit.encoding.columns:
        if column.name not in cells or (own := column.encode_one(cells[column.name])) is None:
            return None
        values += own
    return EncodedRows(np.array([values], dtype=np.float32))


def _cells(X: Any, given: Sequence[str]) -> Mapping[str, Any] | None:
    if isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy()[0].tolist(), strict=True))
    if isinstance(X, np.ndarray) and X.shape == (1, len(given)):
        return dict(zip(given, X.tolist()[0], strict=True))
    return dict(X.items()) if is_one_row(X) else None
