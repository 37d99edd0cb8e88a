"""Target leakage: columns that restate the target, and so could not be known before it."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from sklearn.metrics.cluster import contingency_matrix
from sklearn.tree import DecisionTreeClassifier

from steadfit.cascade.data.features import rank_by_correlation, sample_positions
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.nodes.forest import fill_missing
from steadfit.core.data.cells import numbers
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import DROP
from steadfit.core.text import listed, quoted

# These are unexplained shares of the target's variance. The first leaves room only for rounding.
# The second is enough for a plain sum or mean of columns, in the target's units.
_EXACT, _NEAR_COPY = 1e-6, 2e-3
_UNIT_TOLERANCE = 0.02
_MOST_TERMS, _MOST_PLAIN_TERMS, _MOST_COLUMNS = 4, 12, 100
_LEAST_ROWS = 20
# A target with fewer values may follow a column's order by chance or by design.
_LEAST_VALUES = 20
_NUMERIC_ROWS, _CLASS_ROWS, _SUSPECTS = 3_000, 20_000, 3
# A category column that leaves this little of the variance, and holds this much of the
# importance, is the target under another name.
_RELABELLED, _ALL_IMPORTANCE = 1e-4, 0.99
# A leak explains nearly all rows outside the commonest class, which are too many for luck.
_LEFT_OVER, _LEAST_OTHERS, _ROWS_A_LABEL = 0.01, 15, 5


def leak_findings(oof: OutOfFold, importance: Mapping[str, float]) -> Iterator[Finding]:
    """Warn of columns from which the target follows almost exactly."""
    if oof.data.classes is None:
        names = _numeric_leak(oof) or _relabelled_target(oof, importance)
    else:
        names = _class_leak(oof, importance)
    if names:
        gives, are, them = ("gives", "it is", "it")
        if len(names) > 1:
            gives, are, them = ("together give", "they are", "them")
        message = (
            f"{listed(names)} {gives} {quoted(oof.data.target)} almost exactly, so the score says "
            f"nothing of rows where {are} not yet known. If so, leave {them} out (" + DROP + ")."
        )
        yield warning("leak", message, columns=names)


def _numeric_leak(oof: OutOfFold) -> list[str]:
    """Return the columns of which the target is a sum, a product or a monotone function.

    Under a base an exact law is to be expected, so only a plain sum or mean is suspect.
    """
    data, names = oof.data, [column.name for column in oof.encoding.measures(oof.data.time)]
    rows = sample_positions(len(data.y), _NUMERIC_ROWS)
    y, has_law = data.y[rows], oof.offsets.base is not None
    if not names or len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return []
    X = np.column_stack([numbers(data.frame[name].iloc[rows]) for name in names])
    found = _sum_of_columns(X, y, exact=not has_law)
    if not (found or has_law):
        found = _monotone_copy(X, y) or _product_of_columns(X, y)
    return [names[column] for column in sorted(found)]


def _relabelled_target(oof: OutOfFold, importance: Mapping[str, float]) -> list[str]:
    """Return the category column whose labels are other names for the target's values, if any."""
    exact = np.mean((oof.y - oof.predicted) ** 2) <= _RELABELLED
    return [c for c in oof.encoding.categories if exact and importance[c] > _ALL_IMPORTANCE]


def _class_leak(oof: OutOfFold, importance: Mapping[str, float]) -> list[str]:
    """Return an important column whose labels, or whose ranges of values, each hold one class."""
    rows = sample_positions(len(oof.data.y), _CLASS_ROWS)
    y = oof.data.y[rows].astype(int)
    others = len(y) - np.bincount(y).max()
    if others < _LEAST_OTHERS:
        return []
    for name in list(importance)[:_SUSPECTS]:
        place = oof.encoding.places[name][0]
        cells = fill_missing(oof.problem.X[rows, place][:, None])[0]
        if not oof.problem.levels[place]:  # Allow one range a class, and one for empty cells.
            tree = DecisionTreeClassifier(max_leaf_nodes=y.max() + 2, random_state=0)
            cells = tree.fit(cells, y).apply(cells)
        table = contingency_matrix(cells.ravel(), y, sparse=True)
        wrong = len(y) - table.max(axis=1).sum()
        if wrong <= _LEFT_OVER * others and _ROWS_A_LABEL * table.shape[0] <= len(y):
            return [name]
    return []


def _sum_of_columns(X: np.ndarray, y: np.ndarray, exact: bool = True) -> list[int]:
    """Return a few columns of which the target is a weighted sum, if there are any."""
    usable = np.flatnonzero((~np.isnan(X)).sum(axis=0) >= max(len(y) // 2, _LEAST_ROWS))
    X, x_sizes = _standardise(X[:, usable])
    y, y_size = _standardise(y)
    relevant = rank_by_correlation(X, y)[: min(_MOST_COLUMNS, len(y) // 3)]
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
    """Return the slopes on the complete rows, and the share of the variance that they leave."""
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
    """Return a column that ranks the rows as the target does, such as its logarithm."""
    if len(np.unique(y)) < _LEAST_VALUES:
        return []
    ranks, own = pd.DataFrame(X).rank().to_numpy(), pd.Series(y).rank().to_numpy()
    best = int(rank_by_correlation(ranks, own - own.mean())[0])
    return [best] if _least_squares(ranks[:, [best]], own)[1] < _EXACT else []
