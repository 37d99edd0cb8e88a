"""The features that a node is given. They are all learned from the training rows of a fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Annotated

import numpy as np
from numba import types

from steadfit.cascade.data.repeats import Repeats
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.compiling import kernel
from steadfit.core.data.disclosure import LEAST_COUNT, coarse_range

# The commonest categories get a one-hot column each, so that they can interact. Rarer categories
# are told apart by their mean target alone.
_INDICATORS = 12
# With more categories than this, a row's target leaks into its category's mean unless cross-fitted.
FEW_CATEGORIES = 16
_INNER_FOLDS = 5
# A category is target-encoded once for each class, for at most this many classes.
_MOST_MEANS = 8
# A category's mean is shrunk toward zero as if by this many more rows, at the least and the most.
_SHRINKAGE = (0.5, 1_000.0)
# Counts and mean targets have a correlation of up to 0.3 for towns or artists, and of 0.9 for those
# who drop out. It must also be this many standard errors.
_SIZE_CORRELATION, _SIZE_Z = 0.4, 3.0
# Learners that are not trees slow down with the square of the columns or worse.
_MOST_SMOOTH_COLUMNS = 256
_KNOTS = 127
_ROWS_FOR_KNOTS = 20_000
# A value's effect on a distance levels off at this many standard deviations.
_FAR = 6.0
_BLOCK_ROWS = 64  # Rows that stay in cache while each column in turn is warped.


@dataclass(frozen=True)
class NodeRows:
    """Holds a node's rows: X of shape (n, d) in single precision, y, and weights that average 1.

    `families` gives one number to the one-hot columns of a category column, and another to its
    target means. Columns with the same number enter a subspace together, and share a kernel's
    length scale. `directions` has each column's monotone constraint: 1 for increasing, −1 for
    decreasing and 0 for none.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    families: np.ndarray
    directions: np.ndarray | None = None
    repeats: Repeats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "NodeRows":
        X, repeats = self.X[rows], self.repeats and self.repeats.take(rows)
        return replace(self, X=X, y=self.y[rows], weights=self.weights[rows], repeats=repeats)

    def at_most(self, limit: int, seed: int) -> "NodeRows":
        return self if len(self) <= limit else self.take(sample_positions(len(self), limit, seed))


def append_columns(X: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Return X with the given columns appended on its right, as float32."""
    return np.column_stack([X, *(column.astype(np.float32) for column in columns)])


def read_only(dtype: object, ndim: int) -> object:
    """Return the Numba type of a read-only array, for a kernel's signature."""
    return types.Array(dtype, ndim, "C", readonly=True)


def sample_positions(n_rows: int, limit: int, seed: int = 0) -> np.ndarray:
    """Return at most `limit` row positions, drawn at random, in order."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, limit, replace=False))


@dataclass(frozen=True)
class TargetEncoding:
    """Applies target encoding: replaces each category by its mean target in the training rows.

    It also appends one-hot columns for common categories. With several classes, `means` holds the
    means for one class. Those for further classes, `more_means`, become extra columns at the end.
    """

    columns: list[int]
    means: list[np.ndarray]
    indicators: np.ndarray  # (k, 2): a column and a code
    more_columns: Sequence[int] = ()
    more_means: Sequence[np.ndarray] = ()
    #: The classes whose means these are: that of `means`, and then those of each column's others.
    outputs: Sequence[int] = (0,)

    def apply(self, X: np.ndarray) -> np.ndarray:
        if not self.columns:
            return X
        marks = X[:, self.indicators[:, 0]] == self.indicators[:, 1]
        more = zip(self.more_columns, self.more_means, strict=True)
        expanded = append_columns(X, marks, *(means[X[:, at].astype(int)] for at, means in more))
        for column, means in zip(self.columns, self.means, strict=True):
            expanded[:, column] = means[X[:, column].astype(int)]
        return expanded


def fit_target_encoding(
    train: NodeRows, levels: np.ndarray, seed: int, indicators: bool
) -> tuple[TargetEncoding, NodeRows]:
    """Return a target encoding for new rows, and the encoded training rows.

    Each category's mean target is shrunk toward zero. A column with many categories is
    cross-fitted: a training row gets its mean from other inner folds, so that its target does not
    leak into its features. A category's count of rows is no feature: it may follow from the target,
    as when those who last have more rows, and a new label's count is not known.
    """
    rng = np.random.default_rng(seed)
    targets = train.y.reshape(len(train), -1).T
    outputs = np.argsort(-targets.var(axis=1), kind="stable")[:_MOST_MEANS].tolist()
    targets = targets[outputs]
    columns = np.flatnonzero(levels).tolist()
    n_labels = {column: levels[column] - 2 for column in columns}
    shown = [c for c in columns if indicators and n_labels[c] > 2]
    marked = [(c, code) for c in shown for code in range(min(n_labels[c], _INDICATORS))]
    # Indicators that tell all of a column's categories apart leave nothing for further means.
    unmarked = [c for c in columns if n_labels[c] > (_INDICATORS if indicators else 2)]
    more = [(column, y) for column in unmarked for y in targets[1:]]
    places = [*columns, *(len(levels) + len(marked) + np.arange(len(more)))]
    tables, own = [], {}
    wanted = [*((column, targets[0]) for column in columns), *more]
    for place, (column, y) in zip(places, wanted, strict=True):
        codes = train.X[:, column].astype(int)
        table, unseen_by_own = _category_means(codes, y, train.weights, levels[column], rng)
        tables.append(table)
        if n_labels[column] > FEW_CATEGORIES:
            own[place] = unseen_by_own
    pairs, sources = np.array(marked, dtype=int).reshape(-1, 2), [column for column, _ in more]
    families = [*range(len(levels)), *(len(levels) + pairs[:, 0]), *sources]
    first, others = tables[: len(columns)], tables[len(columns) :]
    encoding = TargetEncoding(columns, first, pairs, sources, others, outputs)
    X = encoding.apply(train.X)
    for place, values in own.items():
        X[:, place] = values
    directions = train.directions
    if directions is not None:
        directions = np.pad(directions, (0, X.shape[1] - len(directions)))
    return encoding, replace(train, X=X, families=np.array(families, int), directions=directions)


def average_category_means(encodings: Sequence[TargetEncoding]) -> list[TargetEncoding]:
    """Return the folds' encodings, with each cross-fitted column's means averaged over the folds.

    The difference between two folds' means of a small category would give away a row's target.
    """
    tables, pooled = [_means_by_source(encoding) for encoding in encodings], []
    for encoding, own in zip(encodings, tables, strict=True):
        means = [
            np.mean([other[source] for other in tables if source in other], axis=0)
            if len(table) - 2 > FEW_CATEGORIES
            else table
            for source, table in own.items()
        ]
        count = len(encoding.columns)
        pooled.append(replace(encoding, means=means[:count], more_means=means[count:]))
    return pooled


def _means_by_source(encoding: TargetEncoding) -> dict[tuple[int, int], np.ndarray]:
    """Return an encoding's tables in order, keyed by column and class."""
    first, *others = encoding.outputs
    sources = [(column, first) for column in encoding.columns]
    sources += zip(encoding.more_columns, cycle(others))
    return dict(zip(sources, [*encoding.means, *encoding.more_means], strict=True))


def _category_means(
    codes: np.ndarray, y: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each category's shrunken mean target, and each row's out-of-fold estimate of it.

    The last code stays at zero, as the rare labels that it pools say nothing of a new one. So does
    a category of one row, whose mean would be that row's target.

    A node still learns from that zero that new labels are like rare ones, as they usually are. But
    where labels are rare because of their target, their rows get an empty cell in its place.
    """
    weights = weights * ((codes < size - 1) & (np.bincount(codes)[codes] > 1))
    cells = rng.integers(_INNER_FOLDS, size=len(codes)) * size + codes
    mass, total = (
        np.bincount(cells, values, _INNER_FOLDS * size).reshape(_INNER_FOLDS, size)
        for values in (weights, weights * y)
    )
    all_mass, all_total = mass.sum(axis=0), total.sum(axis=0)
    prior = _shrinkage(all_mass, all_total, float(weights @ y**2))
    others = (all_total - total) / (all_mass - mass + prior)
    own = others.ravel()[cells]
    if _count_tells_mean(all_mass[:-2], all_total[:-2], np.bincount(codes, minlength=size)[:-2]):
        own[codes == size - 1] = np.nan
    return (all_total / (all_mass + prior)).astype(np.float32), own


def _count_tells_mean(mass: np.ndarray, total: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether categories' mean targets go closely with their counts of rows, as when those
    who last longer have more rows. This is known as informative cluster size."""
    present = mass > 0
    means, sizes = total[present] / mass[present], np.log(counts[present])
    if len(means) <= FEW_CATEGORIES or np.ptp(means) == 0 or np.ptp(sizes) == 0:
        return False
    correlation = abs(np.corrcoef(means, sizes)[0, 1])
    return bool(correlation > max(_SIZE_CORRELATION, _SIZE_Z / np.sqrt(len(means))))


def _shrinkage(mass: np.ndarray, total: np.ndarray, squares: float) -> float:
    """Return the empirical Bayes smoothing of category means, as a number of prior rows. It is the
    ratio of within- to between-category variance, by one-way ANOVA."""
    if not (present := mass > 0).any():
        return _SHRINKAGE[1]
    n, k = mass.sum(), present.sum()
    explained = (total[present] ** 2 / mass[present]).sum()
    within = (squares - explained) / max(n - k, 1)
    between = (explained - (k - 1) * within) / max(n - (mass**2).sum() / n, 1)
    return float(np.clip(within / between, *_SHRINKAGE)) if between > 0 else _SHRINKAGE[1]


@dataclass(frozen=True)
class Warp:
    """Scales and clips columns, and imputes empty cells as 0, for learners that are not trees.

    Each column is mapped piecewise-linearly, and is constant beyond its training range. Columns are
    ordered by their correlation with the target, and missing-value indicators for the `gappy`
    columns come last.
    """

    columns: np.ndarray
    knots: list[np.ndarray]  # each (2, k): values, and what they become
    gappy: np.ndarray

    @cached_property
    def _lines(self) -> tuple[np.ndarray, np.ndarray]:
        """Pack each column's knots, values and slopes (d, 3, k) and knot count into arrays."""
        counts = np.array([knots.shape[1] for knots in self.knots], dtype=np.int64)
        lines = np.zeros((len(self.columns), 3, counts.max()))
        for line, (at, scores) in zip(lines, self.knots, strict=True):
            line[:2, : len(at)] = at, scores
            line[2, : len(at) - 1] = np.diff(scores) / np.diff(at)
        return lines, counts

    def apply(self, X: np.ndarray) -> np.ndarray:
        warped = np.ascontiguousarray(X.take(self.columns, axis=1), dtype=np.float32)
        _interpolate(warped, *self._lines)
        if not len(self.gappy):
            return warped
        return np.concatenate([warped, np.isnan(X[:, self.gappy])], axis=1, dtype=np.float32)


@kernel(eager=True)
def _interpolate(
    X: Annotated[np.ndarray, types.float32[:, ::1]],
    lines: Annotated[np.ndarray, read_only(types.float64, 3)],
    counts: Annotated[np.ndarray, read_only(types.int64, 1)],
) -> None:
    """Apply `np.interp` to every column in place. NaN becomes 0.

    A block of rows takes each step of the binary search together, so that their loads overlap.
    """
    index = np.uint64  # Numba then leaves out its test for a negative index.
    cells, lows = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS, np.int64)
    for block in range(0, len(X), _BLOCK_ROWS):
        n = min(_BLOCK_ROWS, len(X) - block)
        for column in range(X.shape[1]):
            for row in range(n):
                cells[row], lows[row] = X[index(block + row), column], 0
            size = counts[column]
            while size > 1:
                half = size // 2
                for row in range(n):
                    lows[row] += half * (lines[column, 0, index(lows[row] + half)] <= cells[row])
                size -= half
            for row in range(n):
                low = index(lows[row])
                beyond = max(cells[row] - lines[column, 0, low], 0)
                value = lines[column, 1, low] + lines[column, 2, low] * beyond
                X[index(block + row), column] = 0 if np.isnan(cells[row]) else value


def warp_columns(train: NodeRows, ranked: bool) -> tuple[Warp, NodeRows]:
    """Fit the feature selection and scaling for a learner that is not a tree, and apply them.

    The 256 columns most correlated with the target become z-scores. With `ranked`, each z-score is
    averaged with the value's scaled rank, which damps outliers.
    """
    some = train.at_most(_ROWS_FOR_KNOTS, seed=0)
    columns = rank_by_correlation(some.X, some.y)[:_MOST_SMOOTH_COLUMNS]
    shared = (np.bincount(train.families)[train.families] > 1) & np.isin(some.X, (0, 1)).all(axis=0)
    knots = [_knots(some.X[:, column], ranked, shared[column]) for column in columns]
    gappy = columns[np.isnan(some.X[:, columns]).any(axis=0)]
    warp = Warp(columns, knots, gappy)
    families = np.concatenate([train.families[columns], -1 - np.arange(len(gappy))])
    families = np.unique(families, return_inverse=True)[1]
    directions = train.directions
    if directions is not None:
        directions = np.pad(directions[columns], (0, len(gappy)))
    return warp, replace(train, X=warp.apply(train.X), families=families, directions=directions)


def rank_by_correlation(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the columns' positions, by falling correlation with the target."""
    centred = np.nan_to_num(X).astype(float)
    centred -= centred.mean(axis=0)
    size = np.linalg.norm(centred, axis=0)
    along = np.linalg.norm(y.reshape(len(y), -1).T @ centred, axis=0)
    return np.argsort(-along / np.where(size > 0, size, 1), kind="stable")


def _knots(column: np.ndarray, ranked: bool, indicator: bool) -> np.ndarray:
    """Return the knots (2, k) of a column's scaling: some values, and what they become.

    Ranks need knots at quantiles. Each is the mean of a few neighbouring values, and no row's own.
    """
    values = np.sort(column[~np.isnan(column)]).astype(float)
    if len(values) == 0 or values[0] == values[-1]:
        return np.zeros((2, 1))
    if indicator:  # Standardising would put a rare category far from all others.
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    count = min(_KNOTS, len(values) // LEAST_COUNT) if ranked else 0
    starts = np.linspace(0, len(values) - LEAST_COUNT, count).astype(int)
    quantiles = values[starts[:, None] + np.arange(LEAST_COUNT)].mean(axis=1)
    at = np.unique([*coarse_range(values), *quantiles])
    scores = (at - values.mean()) / values.std()
    if ranked:
        below, up_to = (np.searchsorted(values, at, side) for side in ("left", "right"))
        ranks = ((below + up_to) / len(values) - 1) * np.sqrt(3)
        scores = (scores + ranks) / 2
        scores /= np.hypot(1, scores / _FAR)
    return np.array([at, scores])
