"""Columns that restate the target, and so could not be known before it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from steadfit.cascade.data.features import by_relevance
from steadfit.core.findings import Finding, warning
from steadfit.core.text import listed, quoted

# Shares of the target's variance. No measurement is as good as the first, which leaves room only
# for rounding. The second is enough for a plain sum or mean of columns, in the target's units.
_EXACT, _NEAR_COPY = 1e-6, 2e-3
_UNIT_TOLERANCE = 0.02
_MOST_TERMS, _MOST_PLAIN_TERMS, _MOST_COLUMNS = 4, 12, 100
_LEAST_ROWS = 20
# A target with fewer values may follow a column's order by chance or by design.
_LEAST_VALUES = 20


def leak_findings(
    columns: Mapping[str, np.ndarray], y: np.ndarray, target: str, has_law: bool
) -> list[Finding]:
    """`columns` are numeric, in their own units. With `has_law`, only a copy is suspect."""
    if not columns or len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return []
    names, X = np.array(list(columns), dtype=object), np.column_stack(list(columns.values()))
    found = _sum_of_columns(X, y, exact=not has_law)
    if not (found or has_law):
        found = _monotone_copy(X, y) or _product_of_columns(X, y)
    return [leak_warning(names[sorted(found)].tolist(), target)] if found else []


def leak_warning(names: Sequence[str], target: str) -> Finding:
    one = len(names) == 1
    return warning(
        "leak",
        f"{listed(names)} {'gives' if one else 'together give'} {quoted(target)} almost exactly, "
        f"so the score says nothing of rows where {'it is' if one else 'they are'} not yet known. "
        f"If so, leave {'it' if one else 'them'} out (`DataFrame.drop`).",
    )


def _sum_of_columns(X: np.ndarray, y: np.ndarray, exact: bool = True) -> list[int]:
    """A few columns of which the target is a weighted sum."""
    usable = np.flatnonzero((~np.isnan(X)).sum(axis=0) >= max(len(y) // 2, _LEAST_ROWS))
    X, x_sizes = _standardise(X[:, usable])
    y, y_size = _standardise(y)
    relevant = by_relevance(X, y)[: min(_MOST_COLUMNS, len(y) // 3)]
    # A difference of two columns is like neither of them, and shows only when all are fitted.
    joint = np.linalg.lstsq(np.nan_to_num(X[:, relevant]), y)[0]
    for order in (relevant[:1], relevant[np.argsort(-np.abs(joint))]):
        for count in range(1, min(len(order), _MOST_PLAIN_TERMS) + 1):
            chosen = order[:count]
            slopes, unexplained = _least_squares(X[:, chosen], y)
            in_units = np.abs(slopes) * y_size / x_sizes[chosen]
            plain = any(np.allclose(in_units * k, 1, atol=_UNIT_TOLERANCE) for k in (1, count))
            if (plain and unexplained < _NEAR_COPY) or (
                exact and count <= _MOST_TERMS and unexplained < _EXACT
            ):
                return usable[chosen].tolist()
    return []


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = values - np.nanmean(values, axis=0)
    size = np.nanmean(np.abs(centred), axis=0)
    size = np.where(size > 0, size, 1)
    return centred / size, size


def _least_squares(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The slopes, and the share of the variance that they leave, over the complete rows."""
    complete = ~np.isnan(X).any(axis=1)
    X, y = X[complete], y[complete]
    if len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return np.zeros(X.shape[1]), 1.0
    X, y = X - X.mean(axis=0), y - y.mean()
    slopes = np.linalg.lstsq(X, y)[0]
    return slopes, float(np.var(y - X @ slopes) / np.var(y))


def _product_of_columns(X: np.ndarray, y: np.ndarray) -> list[int]:
    positive = np.flatnonzero(~(X <= 0).any(axis=0))
    if y.min() <= 0 or len(positive) == 0:
        return []
    return positive[_sum_of_columns(np.log(X[:, positive]), np.log(y))].tolist()


def _monotone_copy(X: np.ndarray, y: np.ndarray) -> list[int]:
    """A column that ranks the rows as the target does, such as its logarithm."""
    if len(np.unique(y)) < _LEAST_VALUES:
        return []
    ranks, own = pd.DataFrame(X).rank().to_numpy(), pd.Series(y).rank().to_numpy()
    best = int(by_relevance(ranks, own - own.mean())[0])
    return [best] if _least_squares(ranks[:, [best]], own)[1] < _EXACT else []
