"""The steps that make either mixture's sample fit to search.

Repeated rows become one row with a weight, in sorted order. So weighting rows and repeating them
give the same sample, and so does any order of a small table's rows. Far outliers are taken out,
empty cells are imputed, and the weights become counts of independent observations.
"""

import numpy as np

from steadfit.core.data.chunks import read_only
from steadfit.core.errors import SteadfitError
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.mixture.data.neighbours import impute_from_neighbours, neighbour_distances
from steadfit.mixture.families.gaussians import Standardiser
from steadfit.mixture.settings import CommonSettings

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


def distinct_rows(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return the distinct rows that have weight and a value, sorted, and each one's weight."""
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
    """Return centres and spreads that a tenth of the rows, however wild, cannot move far."""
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
    """Fill empty cells by nearest-neighbour imputation. Return the rows standardised, and as x.

    The `hints` are further complete columns that help to find the nearest row.
    """
    points = scaler.standardise(x).clip(-FARTHEST, FARTHEST)
    if not (empty := np.isnan(x)).any():
        return points, x
    points = impute_from_neighbours(np.hstack([points, *hints]))[:, : x.shape[1]]
    return points, np.where(empty, points / scaler.scale + scaler.shift, x)


def find_isolated(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return two masks of the rows far from all others: outliers, and heavy ones that stay."""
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
    """Return distinct rows and their weights, less outliers in `measured` columns if k remain."""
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
    """Return each row's effective count, the weight of one count, and whether it is a histogram.

    A copy of a row is no new evidence, and a component would collapse onto a row that counted
    many times. So no row counts more than once, unless rounding explains the repeats or it is one
    of the `heavy` rows. `one_each` is whether no row of the table repeats another.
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
