"""What a node is shown of the matrix. All of it is learned from the training rows of a fold."""

from dataclasses import dataclass, replace

import numpy as np

# The commonest categories get a column each, so that they can interact. The rest are told apart
# by their mean alone.
_INDICATORS = 12
# In a column with more categories, each row would find too much of its own target in its mean.
FEW_CATEGORIES = 16
_INNER_FOLDS = 5
# A category's mean is pulled toward zero as if by this many more rows, at the least and the most.
_SHRINKAGE = (0.5, 1_000.0)
# Learners that are not trees slow down with the square of the columns or worse.
_MOST_SMOOTH_COLUMNS = 256
_KNOTS = 129
_ROWS_FOR_KNOTS = 20_000
# In standard deviations: where a value's pull on a distance levels off.
_FAR = 6.0


@dataclass(frozen=True)
class NodeRows:
    """Rows for a node: X of shape (n, d) in single precision, y and weights that average 1.

    Columns with one number in `families` are indicators of one category column.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    families: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "NodeRows":
        return replace(self, X=self.X[rows], y=self.y[rows], weights=self.weights[rows])

    def at_most(self, limit: int, seed: int) -> "NodeRows":
        return self if len(self) <= limit else self.take(some_rows(len(self), limit, seed))


def some_rows(n_rows: int, limit: int, seed: int = 0) -> np.ndarray:
    """At most `limit` positions, drawn at random, in order."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, limit, replace=False))


@dataclass(frozen=True)
class CategoryMeans:
    """Replaces each category's code by its mean target, and appends indicators of common ones."""

    columns: list[int]
    means: list[np.ndarray]
    indicators: np.ndarray  # (k, 2): a column and a code

    def apply(self, X: np.ndarray) -> np.ndarray:
        if not self.columns:
            return X
        marks = X[:, self.indicators[:, 0]] == self.indicators[:, 1]
        expanded = np.hstack([X, marks], dtype=np.float32)
        for column, means in zip(self.columns, self.means, strict=True):
            expanded[:, column] = means[X[:, column].astype(int)]
        return expanded


def encode_categories(
    train: NodeRows, levels: np.ndarray, seed: int, indicators: bool
) -> tuple[CategoryMeans, NodeRows]:
    """The encoding for new rows, and the training rows, none of which sees its own target."""
    rng = np.random.default_rng(seed)
    columns = np.flatnonzero(levels).tolist()
    means, marked, own = [], [], {}
    for column in columns:
        codes = train.X[:, column].astype(int)
        table, unseen_by_own = _category_means(codes, train, levels[column], rng)
        means.append(table)
        n_labels = levels[column] - 2
        if n_labels > FEW_CATEGORIES:
            own[column] = unseen_by_own
        if indicators and n_labels > 2:
            marked += [(column, code) for code in range(min(n_labels, _INDICATORS))]
    encoding = CategoryMeans(columns, means, np.array(marked, dtype=int).reshape(-1, 2))
    X = encoding.apply(train.X)
    for column, values in own.items():
        X[:, column] = values
    families = np.concatenate([np.arange(len(levels)), len(levels) + encoding.indicators[:, 0]])
    return encoding, replace(train, X=X, families=families)


def _category_means(
    codes: np.ndarray, train: NodeRows, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each category's shrunken mean, and each row's from the other inner folds."""
    cells = rng.integers(_INNER_FOLDS, size=len(codes)) * size + codes
    mass, total = (
        np.bincount(cells, values, _INNER_FOLDS * size).reshape(_INNER_FOLDS, size)
        for values in (train.weights, train.weights * train.y)
    )
    all_mass, all_total = mass.sum(axis=0), total.sum(axis=0)
    prior = _shrinkage(all_mass, all_total, float(train.weights @ train.y**2))
    others = (all_total - total) / (all_mass - mass + prior)
    return (all_total / (all_mass + prior)).astype(np.float32), others.ravel()[cells]


def _shrinkage(mass: np.ndarray, total: np.ndarray, squares: float) -> float:
    """The variance within categories over that between them, by one-way analysis of variance."""
    present = mass > 0
    n, k = mass.sum(), present.sum()
    explained = (total[present] ** 2 / mass[present]).sum()
    within = (squares - explained) / max(n - k, 1)
    between = (explained - (k - 1) * within) / max(n - (mass**2).sum() / n, 1)
    return float(np.clip(within / between, *_SHRINKAGE)) if between > 0 else _SHRINKAGE[1]


@dataclass(frozen=True)
class Warp:
    """Columns for learners that measure distances: complete, of one size, and never out of range.

    Like a tree, such a learner is then flat beyond its data. The column that says most about the
    target comes first, and markers of empty cells come last.
    """

    columns: np.ndarray
    knots: list[np.ndarray]  # each (2, k): values, and what they become
    gappy: np.ndarray

    def apply(self, X: np.ndarray) -> np.ndarray:
        warped = np.empty((len(X), len(self.columns)), dtype=np.float32)
        for place, (column, knots) in enumerate(zip(self.columns, self.knots, strict=True)):
            warped[:, place] = np.interp(X[:, column], *knots)
        warped[np.isnan(X[:, self.columns])] = 0
        return np.hstack([warped, np.isnan(X[:, self.gappy])], dtype=np.float32)


def warp_columns(train: NodeRows, ranked: bool) -> tuple[Warp, NodeRows]:
    """With `ranked`, each column is taken half-way to its ranks, which spreads a skewed one out."""
    some = train.at_most(_ROWS_FOR_KNOTS, seed=0)
    columns = by_relevance(some.X, some.y)[:_MOST_SMOOTH_COLUMNS]
    shared = np.bincount(train.families)[train.families] > 1
    knots = [_knots(some.X[:, column], ranked, shared[column]) for column in columns]
    gappy = columns[np.isnan(some.X[:, columns]).any(axis=0)]
    warp = Warp(columns, knots, gappy)
    families = np.concatenate([train.families[columns], -1 - np.arange(len(gappy))])
    families = np.unique(families, return_inverse=True)[1]
    return warp, replace(train, X=warp.apply(train.X), families=families)


def by_relevance(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns' positions, by falling correlation with the target."""
    centred = np.nan_to_num(X).astype(float)
    centred -= centred.mean(axis=0)
    size = np.linalg.norm(centred, axis=0)
    return np.argsort(-np.abs(y @ centred) / np.where(size > 0, size, 1), kind="stable")


def _knots(column: np.ndarray, ranked: bool, indicator: bool) -> np.ndarray:
    values = np.sort(column[~np.isnan(column)]).astype(float)
    if len(values) == 0 or values[0] == values[-1]:
        return np.zeros((2, 1))
    if indicator:  # Standardising would put a rare category far from all others.
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    at = np.unique(values[np.linspace(0, len(values) - 1, _KNOTS).astype(int)])
    scores = (at - values.mean()) / values.std()
    if ranked:
        below, up_to = (np.searchsorted(values, at, side) for side in ("left", "right"))
        ranks = ((below + up_to) / len(values) - 1) * np.sqrt(3)
        scores = (scores + ranks) / 2
        scores /= np.hypot(1, scores / _FAR)
    return np.array([at, scores])
