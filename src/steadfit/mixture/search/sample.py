"""The sample that a search works on: distinct, standardised, complete and free of far outliers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import MemoryRows, Rows, read_only
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import WHERE
from steadfit.core.types import Array
from steadfit.mixture.data.neighbours import neighbour_distances
from steadfit.mixture.data.resolution import column_resolutions
from steadfit.mixture.data.survey import FloatType
from steadfit.mixture.em.e_step import Moments, RowScores, StandardisedRows
from steadfit.mixture.em.seeding import weighted_moments
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.family import NO_INDEPENDENT, IndependentColumns
from steadfit.mixture.families.gaussians import Gaussians, Standardiser
from steadfit.mixture.search.screening import (
    FARTHEST,
    count_observations,
    distinct_rows,
    find_isolated,
    impute_nearest,
    robust_standardiser,
)

# A sample has this many rows for each component, within these bounds.
_ROWS_A_COMPONENT, _SAMPLE_BOUNDS = 150, (8192, 65_536)
# Where most rows have no weight, up to this many times as many are drawn.
_MOST_OVERDRAWN = 200
# The neighbour whose distance measures the density around a row.
DENSITY_NEIGHBOUR = 8
#: Responsibilities below this cannot sway a search, and dropping them makes a t's pass sparse.
SEARCH_PRECISION = 1e-4


@dataclass(frozen=True, eq=False)
class SearchSample:
    """Points (n, d) in standardised coordinates, and what the search needs to know of them."""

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
        """The points, with the statistics of any independent columns to their right."""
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
        """Return the moments of groups with responsibilities `resp` (groups, rows) for the rows."""
        resp = resp * self.weights[rows]
        moments = weighted_moments(self.points[rows], resp, form).add_quantisation_variance(
            form, self.quantisation
        )
        if self.statistics is None:
            return moments
        return replace(moments, stat_sums=resp @ self.statistics[rows])

    @cached_property
    def quantisation(self) -> Array:
        """The quantisation variance (d,), which is the spread that rounding hides.

        It is twice that of an even spread over one step, at which splitting a cluster by a 0/1
        column would gain as much as it costs.
        """
        return self.resolutions**2 / 6

    @cached_property
    def data(self) -> StandardisedRows:
        rows = MemoryRows((self.features, self.weights), chunk_rows=len(self.points))
        return StandardisedRows(
            rows, Standardiser.identity(self.points.shape[1]), smallest=SEARCH_PRECISION
        )

    def select_columns(self, positions: Array) -> "SearchSample":
        return replace(
            self,
            scaler=self.scaler.take(positions),
            points=read_only(self.points[:, positions]),
            resolutions=self.resolutions[positions],
        )

    def select_rows(self, rows: Array) -> "SearchSample":
        return self._with_rows(getattr(self, name)[rows] for name in _BY_ROW)

    def with_points(self, points: Array, spacing: Array) -> "SearchSample":
        """Return the sample with more complete points, which were not drawn at random."""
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


def neighbour_spacing(points: Array) -> Array:
    """Return each point's distance to its `DENSITY_NEIGHBOUR`-th nearest neighbour."""
    return neighbour_distances(points, points, DENSITY_NEIGHBOUR + 1)[:, -1]


def draw_sample(
    rows: Rows, n_weighted: int, size: int, k: int, screen: bool, seed: int
) -> SearchSample:
    """Draw about `size` of the `n_weighted` rows that have weight, from a table of numbers.

    With `screen`, isolated rows are taken out, as long as k rows remain.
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
    """Return the columns' means and standard deviations, by way of `robust` to avoid overflow."""
    points = robust.standardise(x).clip(-FARTHEST, FARTHEST)
    spread = points.std(axis=0)
    shift = robust.shift + points.mean(axis=0) / robust.scale
    return Standardiser(robust.columns, shift, robust.scale / np.where(spread > 0, spread, 1))
