"""The sample that the search works on: distinct, standardised, complete and free of far outliers.

Repeated rows become one row with a weight, in sorted order. So weighting rows and repeating them
give the same sample, and so does any order of a small table's rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import MemoryRows, Rows, read_only
from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.mixture.data.neighbours import fill_gaps, neighbour_distances
from steadfit.mixture.data.resolution import resolution
from steadfit.mixture.data.survey import FloatType
from steadfit.mixture.em.e_step import FramedRows, Moments, RowScores
from steadfit.mixture.em.seeding import weighted_moments
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.family import NOT_TALLIED, TalliedColumns
from steadfit.mixture.families.gaussians import Frame, Gaussians

# A sample has this many rows for each component, within these bounds.
_ROWS_A_COMPONENT, _SAMPLE_BOUNDS = 150, (8192, 65_536)
# Where most rows have no weight, up to this many times as many are drawn.
_MOST_OVERDRAWN = 200
# A clump of this many rows or fewer, far from the rest, is outliers and not a cluster.
_LARGEST_CLUMP = 4
# The neighbour whose distance measures the density around a row.
DENSITY_NEIGHBOUR = 8
# A row is isolated when its neighbours are farther than this many radii of the sample's bulk.
_ISOLATION = 2.5
# An isolated row that is repeated to this share of the table is a cluster of its own.
_HEAVY_SHARE = 0.05
# With fewer distinct rows than this, repeats can only be separate observations.
_FEW_DISTINCT = 30
# A histogram's shares stand for at most this many readings, however small the least of them.
_MOST_READINGS = 5000
#: Memberships below this cannot sway a search, and dropping them makes a t's pass sparse.
SEARCH_PRECISION = 1e-4


@dataclass(frozen=True, eq=False)
class SearchSample:
    """Points (n, d) in `frame`. Their `weights` count observations, each of which has the weight
    `unit` in the table."""

    frame: Frame
    points: Array
    weights: Array
    unit: float
    #: Each column's resolution (d,): the step to which it seems to be rounded, or 0.
    resolutions: Array
    #: Each point's distance to its `DENSITY_NEIGHBOUR`.
    spacing: Array
    #: Whether each point had no empty cell.
    complete: Array
    #: Whether each point was drawn at random, and not added for being unusual.
    drawn: Array
    #: Whether the table has rows that were not drawn.
    partial: bool
    #: Whether the table has one row for each cell of a grid, weighted by its share.
    histogram: bool
    #: The table's float type.
    dtype: FloatType
    #: The families of any tallied columns, and each point's statistics (n, width) under them.
    tallied: TalliedColumns = NOT_TALLIED
    statistics: Array | None = None

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    @property
    def n_columns(self) -> int:
        return len(self.resolutions) + len(self.tallied.families)

    @cached_property
    def features(self) -> Array:
        """The points, and then the statistics."""
        if self.statistics is None:
            return self.points
        return read_only(np.hstack([self.points, self.statistics]))

    def scores(self, mixture: Gaussians, by_component: bool = False) -> RowScores:
        return self.data.evaluator(mixture).scores(self.features, by_component)

    def moments_of(
        self, resp: Array, form: CovarianceForm, rows: Array | slice = slice(None)
    ) -> Moments:
        """Of groups to which these rows belong by `resp` (groups, rows), with their blur."""
        resp = resp * self.weights[rows]
        moments = weighted_moments(self.points[rows], resp, form).blurred(form, self.blur)
        if self.statistics is None:
            return moments
        return replace(moments, tallies=resp @ self.statistics[rows])

    @cached_property
    def blur(self) -> Array:
        """The variance that rounding hides. It is twice that of an even spread over one step, at
        which splitting a cluster by a 0/1 column would gain as much as it costs."""
        return self.resolutions**2 / 6

    @cached_property
    def data(self) -> FramedRows:
        rows = MemoryRows((self.features, self.weights), chunk_rows=len(self.points))
        return FramedRows(rows, Frame.identity(self.points.shape[1]), smallest=SEARCH_PRECISION)

    def of_columns(self, positions: Array) -> "SearchSample":
        return replace(
            self,
            frame=self.frame.take(positions),
            points=read_only(self.points[:, positions]),
            resolutions=self.resolutions[positions],
        )

    def of_rows(self, rows: Array) -> "SearchSample":
        return self._with_rows(getattr(self, name)[rows] for name in _BY_ROW)

    def with_points(self, points: Array, spacing: Array) -> "SearchSample":
        """With more complete points, each one observation, that were not drawn at random."""
        yes = np.ones(len(points), bool)
        added = zip(_BY_ROW, (points, yes, spacing, yes, ~yes), strict=True)
        return self._with_rows(np.concatenate([getattr(self, name), more]) for name, more in added)

    def _with_rows(self, arrays: Iterable[Array]) -> "SearchSample":
        points, weights, spacing, complete, drawn = map(read_only, arrays)
        return replace(
            self, points=points, weights=weights, spacing=spacing, complete=complete, drawn=drawn
        )


_BY_ROW = ("points", "weights", "spacing", "complete", "drawn")


def sample_size(k: int) -> int:
    return int(np.clip(_ROWS_A_COMPONENT * k, *_SAMPLE_BOUNDS))


def draw_sample(
    rows: Rows, n_weighted: int, size: int, k: int, screen: bool, seed: int
) -> SearchSample:
    """About `size` of the `n_weighted` rows that have weight. Screening leaves at least k."""
    size = int(size * min(rows.n_rows / n_weighted, _MOST_OVERDRAWN))
    x, *weighted = rows.sample(size, seed)
    dtype = x.dtype.type
    x, weights = distinct_rows(x.astype(float), weighted[0] if weighted else np.ones(len(x)))
    one_each = len(x) == n_weighted
    if len(x) == 0:
        raise SteadfitError(
            "Too few rows have both a value and a weight. Keep those (`DataFrame.query`)."
        )
    frame = robust_standardiser(x)
    points = fill_gaps(frame.standardise(x).clip(-1e100, 1e100))
    heavy = np.zeros(len(x), bool)
    if screen:
        isolated, heavy = find_isolated(points, weights)
        if (kept := ~isolated).sum() >= k:
            x, weights, points, heavy = x[kept], weights[kept], points[kept], heavy[kept]
    filled = np.where(np.isnan(x), points / frame.scale + frame.shift, x)
    frame = _moment_standardiser(filled, frame).rounded_to(dtype)
    points = read_only(frame.standardise(filled))
    resolutions = np.array([resolution(column) for column in x.T]) * frame.scale
    neighbours = np.ones((len(points), 2))
    if screen:
        neighbours = neighbour_distances(points, points, DENSITY_NEIGHBOUR + 1)
    counted, unit, histogram = count_observations(points, resolutions, weights, heavy, one_each)
    complete = np.isnan(x).sum(axis=1) == 0
    drawn, spacing = np.ones(len(x), bool), neighbours[:, -1]
    counted, partial = read_only(counted), size < rows.n_rows
    return SearchSample(
        frame,
        points,
        counted,
        unit,
        resolutions,
        spacing,
        complete,
        drawn,
        partial,
        histogram,
        dtype,
    )


def distinct_rows(x: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct rows that have weight and a value, sorted, and the total weight of each."""
    useful = (weights > 0) & ~np.isnan(x).all(axis=1)
    x, weights = np.nan_to_num(x[useful], nan=np.inf), weights[useful]
    order = np.lexsort(x.T[::-1])
    x, weights = x[order], weights[order]
    firsts = np.flatnonzero(np.r_[len(x) > 0, (x[1:] != x[:-1]).any(axis=1)])
    return np.where(np.isinf(x[firsts]), np.nan, x[firsts]), np.add.reduceat(weights, firsts)


def robust_standardiser(x: Array) -> Frame:
    """Centres and spreads that a tenth of the rows, however wild, cannot move far."""
    shift, spread = np.zeros(x.shape[1]), np.ones(x.shape[1])
    for j, column in enumerate(x.T):
        if len(values := column[~np.isnan(column)]):
            shift[j] = np.quantile(values, 0.5, method="lower")
            offsets = np.abs(values - shift[j])
            usual = np.quantile(offsets, 0.85, method="lower")
            rare = np.median(offsets[offsets > 0]) if offsets.any() else abs(shift[j]) or 1.0
            spread[j] = usual or rare
    return Frame(np.arange(x.shape[1]), shift, 1 / spread)


def _moment_standardiser(x: Array, robust: Frame) -> Frame:
    points = robust.standardise(x).clip(-1e100, 1e100)
    spread = points.std(axis=0)
    shift = robust.shift + points.mean(axis=0) / robust.scale
    return Frame(robust.columns, shift, robust.scale / np.where(spread > 0, spread, 1))


def find_isolated(points: Array, weights: Array) -> tuple[Array, Array]:
    """The rows that lie far from all others: the outliers, and those with a cluster's weight."""
    radii = np.linalg.norm(points, axis=1)
    reach = _ISOLATION * np.quantile(radii, 0.85, method="higher")
    rank = int(np.clip(len(points) // 10, 1, _LARGEST_CLUMP))
    isolated = radii > reach / 2  # a nearer row has the bulk within reach
    if isolated.any():
        isolated[isolated] = neighbour_distances(points[isolated], points, rank + 1)[:, -1] > reach
    heavy = isolated & (weights >= max(_HEAVY_SHARE * weights.sum(), 2 * np.median(weights)))
    return isolated & ~heavy, heavy


def _fills_a_grid(points: Array, resolutions: Array) -> bool:
    """Whether rows fill a coarse grid, so that equal ones are a coincidence and not copies."""
    varying = np.ptp(points, axis=0) > 0
    if not (varying.any() and resolutions[varying].all()):
        return False
    cells = points[:, varying] / resolutions[varying]
    return bool(np.median(neighbour_distances(cells[::8], cells, 2)[:, 1]) < 1.5)


def count_observations(
    points: Array, resolutions: Array, weights: Array, heavy: Array, one_each: bool
) -> tuple[Array, float, bool]:
    """Weights as counts of independent observations, the weight of one, and whether the rows are a
    histogram's shares. `one_each` is whether no row of the table repeats another.

    A copy of a row is no new evidence, and a component would collapse onto a row that counted
    many times. So no row counts more than once, unless rounding explains the repeats.
    """
    if one_each and weights.min() < 1 and len(resolutions) and _fills_a_grid(points, resolutions):
        # Each row of a histogram was seen at least once, whatever its shares add up to.
        unit = min(max(weights.min(), weights.sum() / _MOST_READINGS), weights.mean(), 1.0)
        return weights / unit, float(unit), True
    natural = (weights == 1).all() or len(points) < _FEW_DISTINCT or not len(resolutions)
    if natural or _fills_a_grid(points, resolutions):
        unit = min(float(weights.mean()), 1.0)
        return weights / unit, unit, False
    unit = float(np.quantile(weights, 0.9, method="lower"))
    return np.where(heavy, weights / unit, np.minimum(weights / unit, 1.0)), unit, False
