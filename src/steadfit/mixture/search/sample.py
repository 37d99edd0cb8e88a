"""The sample that a search works on: distinct, standardised, complete and free of far outliers.

Repeated rows become one row with a weight, in sorted order. So weighting rows and repeating them
give the same sample, and so does any order of a small table's rows. Far outliers are taken out,
empty cells are imputed, and the weights become counts of independent observations.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import MemoryRows, Rows, read_only
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import WHERE
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture.data.intake import FloatType, column_resolutions
from steadfit.mixture.data.neighbours import impute_from_neighbours, neighbour_distances
from steadfit.mixture.em.e_step import Moments, RowScores, StandardisedRows
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.family import NO_INDEPENDENT, IndependentColumns
from steadfit.mixture.families.gaussians import Gaussians, Standardiser
from steadfit.mixture.settings import CommonSettings

# A sample has this many rows for each component, within these bounds.
_ROWS_A_COMPONENT, _SAMPLE_BOUNDS = 150, (8192, 65_536)
# Where most rows have no weight, up to this many times as many are drawn.
_MOST_OVERDRAWN = 200
# The neighbour whose distance measures the density around a row.
DENSITY_NEIGHBOUR = 8
#: Responsibilities below this cannot sway a search, and dropping them makes a t's pass sparse.
SEARCH_PRECISION = 1e-4
_BY_ROW = ("points", "weights", "spacing", "complete", "drawn")
#: A standardised value is held within this, which is safe to square.
FARTHEST = 1e100
# A clump of this many rows or fewer, far from the rest, is outliers and not a cluster.
_LARGEST_CLUMP = 4
# A row is isolated when its neighbours are farther than this many radii of the sample's bulk.
_ISOLATION = 2.5
# An isolated row that is repeated to this share of the table is a cluster of its own.
_HEAVY_SHARE = 0.05
# With fewer distinct rows than this, repeats can only be separate observations.
_FEW_DISTINCT = 30
# A histogram's shares stand for at most this many readings, however small the least of them.
_MOST_READINGS = 5000


@dataclass(frozen=True, eq=False)
class SearchSample:
    """The standardised, weighted sample `points` (n, d) to which candidate mixtures are fitted."""

    scaler: Standardiser
    points: Array
    #: How many observations each point counts for, and the weight in the table of one of those.
    weights: Array
    unit: float
    #: Whether the table has one row for each cell of a grid, weighted by its share.
    histogram: bool
    #: Each column's resolution (d,): the step to which it seems to be rounded, or 0.
    resolutions: Array
    #: Each point's distance to its `DENSITY_NEIGHBOUR`.
    spacing: Array
    #: Whether each point had no empty cell.
    complete: Array
    #: Whether each point was drawn at random, and not added for being unusual.
    drawn: Array
    #: Whether the table has rows that were not drawn.
    partial: bool = False
    #: The table's float type.
    dtype: FloatType = np.float64
    #: The families of any independent columns, and each point's statistics (n, width) under them.
    independent: IndependentColumns = NO_INDEPENDENT
    statistics: Array | None = None

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    @property
    def n_columns(self) -> int:
        return len(self.resolutions) + len(self.independent.families)

    @cached_property
    def features(self) -> Array:
        """The points, followed by the sufficient statistics of any independent columns."""
        if self.statistics is None:
            return self.points
        return read_only(np.hstack([self.points, self.statistics]))

    def scores(self, mixture: Gaussians, by_component: bool = False) -> RowScores:
        return self.data.scorer(mixture).scores(self.features, by_component)

    def responsibilities(self, mixture: Gaussians) -> Array:
        """Return the probability (k, n) that each point belongs to each component."""
        return self.scores(mixture, by_component=True).by_component.T

    def moments_of(
        self, resp: Array, form: CovarianceForm, rows: Array | slice = slice(None)
    ) -> Moments:
        """Return each group's count, mean and scatter, given responsibilities (groups, `rows`)."""
        resp = resp * self.weights[rows]
        moments = Moments.of(self.points[rows], resp, form)
        moments = moments.add_quantisation_variance(form, self.quantisation)
        if self.statistics is None:
            return moments
        return replace(moments, stat_sums=resp @ self.statistics[rows])

    @cached_property
    def quantisation(self) -> Array:
        """The quantisation variance (d,), which is the spread that rounding hides.

        It is step² / 6, twice the variance of a uniform rounding error. With only step² / 12,
        splitting a cluster by a 0/1 column would gain as much likelihood as it costs.
        """
        return self.resolutions**2 / 6

    @cached_property
    def data(self) -> StandardisedRows:
        rows = MemoryRows((self.features, self.weights), chunk_rows=len(self.points))
        scaler = Standardiser.identity(self.points.shape[1])
        return StandardisedRows(rows, scaler, smallest=SEARCH_PRECISION)

    def select_columns(self, positions: Array) -> "SearchSample":
        return replace(
            self,
            scaler=self.scaler.take(positions),
            points=read_only(self.points[:, positions]),
            resolutions=self.resolutions[positions],
        )

    def select_rows(self, rows: Array) -> "SearchSample":
        kept: dict[str, Any] = {name: read_only(getattr(self, name)[rows]) for name in _BY_ROW}
        return replace(self, **kept)

    def with_points(self, points: Array, spacing: Array) -> "SearchSample":
        """Return the sample with `points` added, marked as complete and not drawn at random."""
        yes = np.ones(len(points), bool)
        joined: dict[str, Any] = {
            name: read_only(np.concatenate([getattr(self, name), more]))
            for name, more in zip(_BY_ROW, (points, yes, spacing, yes, ~yes), strict=True)
        }
        return replace(self, **joined)


def sample_size(k: int) -> int:
    return int(np.clip(_ROWS_A_COMPONENT * k, *_SAMPLE_BOUNDS))


def neighbour_spacing(points: Array) -> Array:
    """Return each point's distance to its `DENSITY_NEIGHBOUR`-th nearest neighbour."""
    return neighbour_distances(points, points, DENSITY_NEIGHBOUR + 1)[:, -1]


def draw_sample(
    rows: Rows, n_weighted: int, size: int, k: int, screen: bool, seed: int
) -> SearchSample:
    """Draw the search's sample of about `size` rows, and standardise, impute and count them.

    `n_weighted` is how many of the table's rows have a positive weight. With `screen`, isolated
    outliers are taken out, as long as k rows remain.
    """
    size = int(size * min(rows.n_rows / n_weighted, _MOST_OVERDRAWN))
    x, *weighted = rows.sample(size, seed)
    dtype = x.dtype.type
    x, weights = distinct_rows(x.astype(float), weighted[0] if weighted else np.ones(len(x)))
    if len(x) == 0:
        cause = "Too few rows have both a value and a weight."
        raise SteadfitError(cause + " Keep those (" + WHERE + ").")
    one_each, robust, heavy = len(x) == n_weighted, robust_standardiser(x), np.zeros(len(x), bool)
    points, filled = impute_nearest(x, robust)
    if screen:
        isolated, heavy = find_isolated(points, weights)
        if (kept := ~isolated).sum() >= k:
            x, weights, filled, heavy = x[kept], weights[kept], filled[kept], heavy[kept]
    scaler = _moment_standardiser(filled, robust).rounded_to(dtype)
    points = read_only(scaler.standardise(filled))
    resolutions = column_resolutions(x) * scaler.scale
    return SearchSample(
        scaler,
        points,
        *count_observations(points, resolutions, weights, one_each, heavy),
        resolutions,
        spacing=neighbour_spacing(points) if screen else np.ones(len(x)),
        complete=np.isnan(x).sum(axis=1) == 0,
        drawn=np.ones(len(x), bool),
        partial=size < rows.n_rows,
        dtype=dtype,
    )


def _moment_standardiser(x: Array, robust: Standardiser) -> Standardiser:
    """Return the standardiser by mean and standard deviation. `robust` prevents overflow."""
    points = robust.standardise(x).clip(-FARTHEST, FARTHEST)
    spread = points.std(axis=0)
    shift = robust.shift + points.mean(axis=0) / robust.scale
    return Standardiser(robust.columns, shift, robust.scale / np.where(spread > 0, spread, 1))


def distinct_rows(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return the sorted distinct rows and their summed weights, less empty or weightless rows."""
    useful = (weights > 0) & ~np.isnan(x).all(axis=1)
    x, weights = np.nan_to_num(x[useful], nan=np.inf), weights[useful]
    order = np.lexsort(x.T[::-1])
    x, weights = x[order], weights[order]
    firsts = np.flatnonzero(np.r_[len(x) > 0, (x[1:] != x[:-1]).any(axis=1)])
    return np.where(np.isinf(x[firsts]), np.nan, x[firsts]), np.add.reduceat(weights, firsts)


def check_distinct_rows(count: int, settings: CommonSettings, partial: bool = False) -> None:
    """Refuse a sample that has fewer distinct rows than the clusters that were asked for."""
    if count < (settings.k or 1):
        where = "A sample of the table" if partial else "The table"
        cause = f"{where} has only {counted(count, 'distinct row')}, too few for {settings.k}"
        raise SteadfitError(
            f"{cause} clusters. Ask for " + settings.mention_k(count) + " or fewer."
        )


def robust_standardiser(x: Array) -> Standardiser:
    """Return a standardiser that outliers cannot sway.

    It centres on each column's median, and scales by the 85th percentile of absolute deviations.
    """
    shift, spread = np.zeros(x.shape[1]), np.ones(x.shape[1])
    for j, column in enumerate(x.T):
        if len(values := column[~np.isnan(column)]):
            shift[j] = np.quantile(values, 0.5, method="lower")
            offsets = np.abs(values - shift[j])
            usual = np.quantile(offsets, 0.85, method="lower")
            rare = np.median(offsets[offsets > 0]) if offsets.any() else abs(shift[j]) or 1.0
            spread[j] = usual or rare
    return Standardiser(np.arange(x.shape[1]), shift, 1 / spread)


def impute_nearest(x: Array, scaler: Standardiser, *hints: Array) -> tuple[Array, Array]:
    """Fill empty cells from the nearest row. Return the rows standardised, and in their own units.

    The `hints` are further complete columns that help to find the nearest row.
    """
    points = scaler.standardise(x).clip(-FARTHEST, FARTHEST)
    if not (empty := np.isnan(x)).any():
        return points, x
    points = impute_from_neighbours(np.hstack([points, *hints]))[:, : x.shape[1]]
    return points, np.where(empty, points / scaler.scale + scaler.shift, x)


def find_isolated(points: Array, weights: Array) -> tuple[Array, Array]:
    """Screen for outliers by nearest-neighbour distance, and return two masks of isolated rows.

    The first marks outliers. The second marks rows with enough weight to be clusters themselves.
    """
    radii = np.linalg.norm(points, axis=1)
    reach = _ISOLATION * np.quantile(radii, 0.85, method="higher")
    rank = int(np.clip(len(points) // 10, 1, _LARGEST_CLUMP))
    isolated = radii > reach / 2  # A nearer row has the bulk within reach.
    if isolated.any():
        isolated[isolated] = neighbour_distances(points[isolated], points, rank + 1)[:, -1] > reach
    heavy = isolated & (weights >= max(_HEAVY_SHARE * weights.sum(), 2 * np.median(weights)))
    return isolated & ~heavy, heavy


def screen_measurements(
    values: Array, weights: Array, measured: list[int], k: int
) -> tuple[Array, Array]:
    """Return the distinct rows and their weights, without outliers in the `measured` columns.

    The outliers stay if fewer than k rows, or no varying column, would be left.
    """
    values, weights = distinct_rows(values, weights)
    if measured and len(values) > 1:
        x = values[:, measured]
        points = np.nan_to_num(robust_standardiser(x).standardise(x)).clip(-FARTHEST, FARTHEST)
        rest = values[kept := ~find_isolated(points, weights)[0]]
        # A column that varies only in such rows would be left with nothing to fit.
        varies = np.fmax.reduce(rest, initial=np.nan) > np.fmin.reduce(rest, initial=np.nan)
        if len(rest) >= k and varies.any():
            return rest, weights[kept]
    return values, weights


def count_observations(
    points: Array, resolutions: Array, weights: Array, one_each: bool, heavy: Array | bool = False
) -> tuple[Array, float, bool]:
    """Turn the rows' weights into counts of independent observations.

    Return the counts, the weight of one observation, and whether the table is a histogram. A copy
    of a row is no new evidence, and a component would collapse onto a row that counted many times.
    So no row counts more than once, unless rounding explains the repeats or it is one of the
    `heavy` rows. `one_each` is whether no row of the table repeats another.
    """
    if one_each and weights.min() < 1 and len(resolutions) and _fills_a_grid(points, resolutions):
        # Each row of a histogram was seen at least once, whatever its shares add up to.
        unit = min(max(weights.min(), weights.sum() / _MOST_READINGS), weights.mean(), 1.0)
        return read_only(weights / unit), float(unit), True
    natural = (weights == 1).all() or len(points) < _FEW_DISTINCT or not len(resolutions)
    if natural or _fills_a_grid(points, resolutions):
        unit = min(float(weights.mean()), 1.0)
        return read_only(weights / unit), unit, False
    unit = float(np.quantile(weights, 0.9, method="lower"))
    return read_only(np.where(heavy, weights / unit, np.minimum(weights / unit, 1.0))), unit, False


def _fills_a_grid(points: Array, resolutions: Array) -> bool:
    """Return whether rows fill a coarse grid, so that equal ones are chance and not copies."""
    varying = np.ptp(points, axis=0) > 0
    if not (varying.any() and resolutions[varying].all()):
        return False
    cells = points[:, varying] / resolutions[varying]
    return bool(np.median(neighbour_distances(cells[::8], cells, 2)[:, 1]) < 1.5)
