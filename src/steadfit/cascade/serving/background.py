"""What a model keeps in place of its training rows: histograms, and synthetic typical rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.repeats import Repeats
from steadfit.cascade.data.ties import Ties
from steadfit.cascade.nodes.radial import similar_subjects
from steadfit.core.data.cells import labels
from steadfit.core.data.disclosure import LEAST_COUNT

_BINS, _PROFILED_COLUMNS = 10, 30
# So many typical rows are chosen from so many synthetic ones, to match so many real ones.
_TYPICAL_ROWS, _POOL_ROWS, MATCHED_ROWS = 128, 768, 3_000
# Swapping among this many neighbours keeps the columns' main dependence, and hides who had what.
_SWAPPED_ROWS = 30
# Each stored cell stands for this many rows, the usual least cell size of disclosure control.
_AGGREGATED_ROWS = 5
_MAIN_COLUMNS, _FAR = 5, 4.0


@dataclass(frozen=True)
class ColumnProfile:
    """Holds a histogram of one column's training values. The last bin counts empty cells."""

    name: str
    edges: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, name: str, cells: np.ndarray, n_codes: int) -> Self:
        if n_codes:  # The commonest labels, all others, and the codes for empty and unseen.
            edges = np.unique([*range(min(n_codes - 1, _BINS)), n_codes - 3, n_codes - 2])
        else:
            shares = np.linspace(0, 1, _BINS + 1)[1:-1]
            edges = np.unique(np.nanquantile(cells, shares, method="lower"))
        return cls(name, edges, cls(name, edges, edges).histogram(cells))

    def histogram(self, cells: np.ndarray) -> np.ndarray:
        bins = np.where(np.isnan(cells), len(self.edges) + 1, np.searchsorted(self.edges, cells))
        return np.bincount(bins, minlength=len(self.edges) + 2)

    def shift(self, counts: np.ndarray) -> float:
        """Return the drift of the histogram `counts`: its total variation distance from the
        training histogram, less the distance that sampling noise alone would give."""
        old, new = self.counts / self.counts.sum(), counts / counts.sum()
        variance = old * (1 - old) * (1 / self.counts.sum() + 1 / counts.sum())
        sampling_noise = np.sqrt(2 * variance / np.pi).sum() + 2 * np.sqrt(variance.sum())
        return float(np.sqrt(max(np.abs(new - old).sum() ** 2 - sampling_noise**2, 0)) / 2)


def profile_columns(
    X: np.ndarray, encoding: Encoding, importance: Mapping[str, float]
) -> list[ColumnProfile]:
    """Return the histograms of the most important columns, in order of importance."""
    places = {name: encoding.places[name][0] for name in list(importance)[:_PROFILED_COLUMNS]}
    return [ColumnProfile.of(name, X[:, at], encoding.levels[at]) for name, at in places.items()]


@dataclass(frozen=True)
class TypicalRows:
    """Holds the background rows for Shapley values, ordered so that any prefix is representative.

    `cells` has the unencoded columns that a base or an exposure reads.
    """

    X: np.ndarray
    cells: list[np.ndarray]


def typical_rows(
    X: np.ndarray,
    raw: pd.DataFrame,
    encoding: Encoding,
    ties: Ties,
    importance: Mapping[str, float],
    predict: Callable[[np.ndarray], np.ndarray],
    repeats: Repeats | None = None,
) -> TypicalRows:
    """Return synthetic rows that are spread as the rows of X are, but are none of them.

    Each takes every column, or group of tied columns, from a different one of some similar rows,
    which is data swapping. Each cell is then microaggregated with its nearest values. `raw` holds
    the rows' unencoded columns. The rows are chosen to have the real ones' mean of `predict`.
    """
    rows = sample_positions(len(X), MATCHED_ROWS)
    coded = [_as_numbers(storable_cells(raw[name].iloc[rows])) for name in raw]
    real, width = np.column_stack([X[rows], *(values for values, _ in coded)]), X.shape[1]
    is_code = np.array([*encoding.levels, *(len(names) for _, names in coded)]) > 0
    places = dict(encoding.places)
    for at, name in enumerate(raw, width):
        places[name] = np.append(places.get(name, []), at).astype(int)
    # A column that counts for little is still matched a little, as its share is reported too.
    shares = ties.reliance(importance)
    main = [*raw, *shares]
    sizes = {places[c][0]: np.sqrt(shares.get(c, 0) + 1 / _PROFILED_COLUMNS) for c in main}
    sizes = dict(list(sizes.items())[:_PROFILED_COLUMNS])
    if not sizes:
        return TypicalRows(X[:1], [])
    groups = [np.concatenate([places[name] for name in own]) for own in ties.partition(places)]
    repeats = (repeats or Repeats.of(X, None)).take(rows)
    if repeats.traits:  # They count only in the model of new subjects, so these rows are new ones.
        hidden = [*repeats.label, *repeats.aliases]
        real[:, hidden] = np.maximum(encoding.levels[hidden] - 1, 0)
    fixed = [at for own in places.values() if repeats.fixed[own[own < width]].any() for at in own]
    source = _pool_subjects(real, is_code, fixed, repeats.subjects)[repeats.distinct()]
    pool = _synthesise(
        source[sample_positions(len(source), _POOL_ROWS)], is_code, groups, ties, sizes
    )
    # Similar rows are often all one subject's, whose label would then tell whose values they hold.
    for name in encoding.names_at([*repeats.label, *repeats.aliases]):
        pool[:, places[name]] = np.random.default_rng(0).permutation(pool[:, places[name]])
    predicted = predict(np.vstack([pool, real])[:, :width].astype(np.float32))
    chosen = pool[_herd(pool, real, sizes, predicted.reshape(len(predicted), -1))]
    cells = [_as_cells(chosen[:, at], own) for at, (_, own) in enumerate(coded, width)]
    return TypicalRows(chosen[:, :width].astype(np.float32), cells)


def _as_numbers(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a column as numbers, and the labels that they stand for, if any.

    A label of only a few rows becomes the commonest one, or blank if that is rare too.
    """
    if cells.dtype.kind not in "Ob":
        return np.where(pd.isna(cells), np.nan, cells.astype(float)), cells[:0]
    codes, names = pd.factorize(cells, use_na_sentinel=False)
    counts = np.bincount(codes)
    if counts.max() < LEAST_COUNT:
        if not np.isnan(values := pd.to_numeric(cells, errors="coerce").astype(float)).all():
            return values, cells[:0]  # They are numbers that were given as text.
        names = np.full(len(names), "", dtype=object)
    return np.where(counts[codes] < _AGGREGATED_ROWS, counts.argmax(), codes), names


def _as_cells(values: np.ndarray, names: np.ndarray) -> np.ndarray:
    if len(names):
        return names[values.astype(int)]
    return values.astype(names.dtype) if names.dtype.kind in "Mm" else values


def _pool_subjects(
    real: np.ndarray, is_code: np.ndarray, fixed: Sequence[int], subjects: np.ndarray
) -> np.ndarray:
    """Return the rows with each of the `fixed` columns aggregated over a few similar subjects."""
    if not fixed:
        return real
    points = np.hstack([_coordinates(real[:, at], is_code[at]) for at in fixed])
    near, pooled = similar_subjects(points, np.ones(1), subjects), real.copy()
    for at in fixed:
        pooled[:, at] = _aggregate(real[near, at], is_code[at])
    return pooled


def _synthesise(
    real: np.ndarray,
    is_code: np.ndarray,
    groups: Sequence[np.ndarray],
    ties: Ties,
    sizes: Mapping[int, float],
) -> np.ndarray:
    """Return synthetic rows. Each of the `groups` of places is taken from one row's neighbours."""
    points = [_coordinates(real[:, at], is_code[at]) for at in range(real.shape[1])]
    similar = _nearest([size * points[at] for at, size in sizes.items()], _SWAPPED_ROWS)
    donors = np.random.default_rng(0).permuted(similar[np.arange(_POOL_ROWS) % len(real)], axis=1)
    pool, source = np.empty((_POOL_ROWS, real.shape[1])), np.empty((real.shape[1], _POOL_ROWS), int)
    for number, group in enumerate(groups):
        source[group] = own = donors[:, number % donors.shape[1]]
        near = _nearest([points[at] for at in group], _AGGREGATED_ROWS)[own]
        for at in group:
            pool[:, at] = _aggregate(real[near, at], is_code[at])
    for product in ties.products:
        product.rescale(pool, real[source[product.places[0]]])
    return pool


def _coordinates(cells: np.ndarray, is_code: bool) -> np.ndarray:
    """Return a column's coordinates (n, k) for distances: its ranks, or its labels' indicators."""
    if is_code:
        codes, counts = np.unique(cells, return_counts=True)
        marks = cells[:, None] == codes[np.argsort(-counts, kind="stable")[:_BINS]]
        return np.column_stack([marks, 1e-3 * cells]) / 2  # The code tells the rarer labels apart.
    return pd.Series(cells).rank(pct=True).fillna(-0.5).to_numpy()[:, None]


def _nearest(coordinates: list[np.ndarray], count: int) -> np.ndarray:
    points = np.hstack(coordinates)
    return KDTree(points).query(points, range(1, min(count, len(points)) + 1))[1]


def _aggregate(cells: np.ndarray, is_code: bool) -> np.ndarray:
    """Return each row's commonest cell if it is a label or a majority, and else the row's mean."""
    empty = np.isnan(cells)
    same = (cells[:, None] == cells[..., None]) | (empty[:, None] & empty[..., None])
    votes = same.sum(axis=2)
    commonest = cells[range(len(cells)), votes.argmax(axis=1)]
    means = np.nansum(cells, axis=1) / np.maximum((~empty).sum(axis=1), 1)
    return np.where(is_code | (2 * votes.max(axis=1) > cells.shape[1]), commonest, means)


def _herd(
    pool: np.ndarray, real: np.ndarray, sizes: Mapping[int, float], predicted: np.ndarray
) -> list[int]:
    """Return the positions of rows of the pool, chosen by herding (Welling, 2009).

    Herding greedily adds the row that best keeps the chosen rows' mean prediction, histograms and
    moments close to those of the real rows. It needs fewer rows than a random sample.
    """
    moments, main = [_standardise(predicted)], []
    for at, size in sizes.items():
        cells = np.append(pool[:, at], real[:, at])[:, None]
        filled = np.nan_to_num(cells)
        edges = np.unique(np.quantile(filled, np.linspace(0, 1, _BINS + 1)[1:-1], method="lower"))
        main.append(size * _standardise(filled))
        moments += [size * np.hstack([cells > edges, np.isnan(cells)]), main[-1]]
    moments += [a * b for a, b in combinations(main[:_MAIN_COLUMNS], 2)]
    deviations = np.hstack([own[: len(pool)] - own[len(pool) :].mean(axis=0) for own in moments])
    norms, total, chosen = (deviations**2).sum(axis=1), np.zeros(deviations.shape[1]), []
    for _ in range(_TYPICAL_ROWS):
        chosen.append(best := int(np.argmin(norms + 2 * (deviations @ total))))
        total, norms[best] = total + deviations[best], np.inf
    return chosen


def _standardise(values: np.ndarray) -> np.ndarray:
    values = values - values.mean(axis=0)
    return np.clip(values / (values.std() or 1.0), -_FAR, _FAR)


def storable_cells(column: pd.Series) -> np.ndarray:
    """Return a column in a form that a model file can hold."""
    values = np.asarray(column)
    return values if values.dtype != object else labels(column).to_numpy(object, na_value=None)
