"""Merging the components that form one hump.

Two groups of rows are looked at along the line that parts them best. They are two humps if they lie
far apart on it, or if the rows thin out between them by more than chance.
"""

import math
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.mixture.search.table_sample import TableView

# In standard deviations. The halves of an even spread are the first apart, so groups beyond it
# need only a dip, and not a significant one. Beyond the second they need none.
_APART, _FAR_APART = 3.5, 4.5
_LEAST_DIP = 0.1  # As a share of the lower peak.
_BANDWIDTH, _GRID = 0.35, 40  # In the groups' standard deviations, and in points.
# Added to the variance of each statistic, which may have none within a group.
_STATISTIC_BLUR = 0.02


class Gap(NamedTuple):
    """Between two groups: their distance in standard deviations, and the depth of the dip as a
    share of the lower peak and in standard errors."""

    distance: float
    depth: float
    significance: float

    def is_real(self, n_columns: int) -> bool:
        # The line was chosen to part the groups, and more columns give it more to choose from.
        if self.significance > math.sqrt(n_columns) - 0.5:
            return True
        return self.distance > (_APART if self.depth > _LEAST_DIP else _FAR_APART)


def gap_between(view: TableView, first: Array, second: Array) -> Gap:
    """For the groups to which the points belong by these shares (n,).

    Any category or rating parts rows perfectly, so the one that parts these best is left out.
    """
    sample, rows = view.sample, first + second > 0.05
    shares = np.array([first[rows], second[rows]]) * sample.weights[rows] + 1e-12
    if not rows.any():
        return Gap(0.0, 0.0, 0.0)
    features, d = sample.features[rows], len(sample.steps)
    means = shares @ features / shares.sum(axis=1, keepdims=True)
    within = sum(
        ((features - mean).T * share) @ (features - mean)
        for mean, share in zip(means, shares, strict=True)
    )
    blur = np.r_[sample.blur, np.full(features.shape[1] - d, _STATISTIC_BLUR)]
    within = (within + np.diag(np.diag(within)) / shares.sum()) / shares.sum() + np.diag(blur)
    every, offset = np.arange(len(blur)), means[1] - means[0]
    lines = []
    for kept in [np.delete(every, span) for span in view.discrete] or [every]:
        lines.append(np.zeros(len(every)))
        lines[-1][kept] = np.linalg.solve(within[np.ix_(kept, kept)], offset[kept])
    line = min(lines, key=lambda line: line @ offset)
    return _gap_along(features @ line, shares, float(sample.blur @ line[:d] ** 2))


def _gap_along(places: Array, shares: Array, blur: float) -> Gap:
    """`blur` smooths away the dips between the steps of rounded columns."""
    counts = shares.sum(axis=1)
    low, high = centres = shares @ places / counts
    spreads = np.sqrt((shares * (places - centres[:, None]) ** 2).sum(axis=1) / counts + blur)
    if not high > low:
        return Gap(0.0, 0.0, 0.0)
    spreads = spreads.clip(min=1e-3 * (high - low))
    bandwidth = math.sqrt(_BANDWIDTH**2 * spreads.prod() + blur)
    grid = np.linspace(low - spreads[0] / 2, high + spreads[1] / 2, _GRID)
    heights = np.exp(-0.5 * ((grid[:, None] - places) / bandwidth) ** 2) @ shares.sum(axis=0) + 1e-9
    rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    floor, rim = (values[np.argmin(heights / rims)] for values in (heights, rims))
    error = math.sqrt((rim + floor) / math.sqrt(2))  # of a difference of two Gaussian kernel sums
    return Gap((high - low) / spreads.mean(), 1 - floor / rim, (rim - floor) / error)


def merge_humps(view: TableView, shares: Array, fewest_rows: float = 0.0) -> Array:
    """The hump of each component, from the points' memberships (k, n).

    A hump with fewer than `fewest_rows` joins its nearest neighbour, whatever lies between them.
    """

    @cache
    def gap(a: tuple[int, ...], b: tuple[int, ...]) -> Gap:
        return gap_between(view, shares[list(a)].sum(axis=0), shares[list(b)].sum(axis=0))

    humps: list[tuple[int, ...]] = [(c,) for c in range(len(shares))]
    while True:
        labels = np.argmax([shares[list(hump)].sum(axis=0) for hump in humps], axis=0)
        sizes = np.bincount(labels, view.sample.weights, len(humps))
        small = {
            hump for hump, size in zip(humps, sizes, strict=True) if size < fewest_rows or not size
        }
        pairs = list(combinations(humps, 2))
        joinable = [pair for pair in pairs if not gap(*pair).is_real(view.sample.n_columns)]
        joinable = joinable or [pair for pair in pairs if small.intersection(pair)]
        if not joinable:
            break
        a, b = min(joinable, key=lambda pair: gap(*pair).distance)
        humps = [*(hump for hump in humps if hump not in (a, b)), a + b]
    return np.array([next(i for i, h in enumerate(humps) if c in h) for c in range(len(shares))])
