"""Mode merging: components that together form one mode become one cluster.

Two groups of rows are projected onto Fisher's linear discriminant. They are two modes if they lie
far apart on it, or if a kernel density estimate has a significant dip between them.
"""

import math
from functools import cache
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.mixture.search.encoded_sample import EncodedSample
from steadfit.mixture.search.joint_search import JointSearchResult

# The two halves of a uniform spread are 3.5 standard deviations apart. Groups that are farther
# apart need only a dip, and not a significant one. Beyond 4.5 they need no dip.
_APART, _FAR_APART = 3.5, 4.5
_LEAST_DIP = 0.1  # As a share of the lower peak.
_BANDWIDTH, _GRID = 0.35, 40  # In the groups' standard deviations, and in points.
# Added to the variance of each statistic, which may have none within a group.
_STATISTIC_VARIANCE = 0.02


class Separation(NamedTuple):
    """How well two groups are separated along a line."""

    #: The distance between their means, in standard deviations.
    distance: float
    #: The depth of the dip between them, as a share of the lower peak and in standard errors.
    depth: float
    significance: float

    def is_bimodal(self, n_columns: int) -> bool:
        # The line was chosen to part the groups, and more columns give it more to choose from.
        if self.significance > math.sqrt(n_columns) - 0.5:
            return True
        return self.distance > (_APART if self.depth > _LEAST_DIP else _FAR_APART)


def measure_separation(encoded: EncodedSample, first: Array, second: Array) -> Separation:
    """Measure how far two groups are separated along Fisher's linear discriminant.

    `first` and `second` are their responsibilities (n,). Any one category or rating can split rows
    perfectly, so the one that separates these groups best is left out of the discriminant.
    """
    sample, rows = encoded.sample, first + second > 0.05
    resp = np.array([first[rows], second[rows]]) * sample.weights[rows] + 1e-12
    if not rows.any():
        return Separation(0.0, 0.0, 0.0)
    features, d = sample.features[rows], len(sample.resolutions)
    means = resp @ features / resp.sum(axis=1, keepdims=True)
    within = sum(
        ((features - mean).T * share) @ (features - mean)
        for mean, share in zip(means, resp, strict=True)
    )
    quantisation = np.r_[sample.quantisation, np.full(features.shape[1] - d, _STATISTIC_VARIANCE)]
    within = (within + np.diag(np.diag(within)) / resp.sum()) / resp.sum() + np.diag(quantisation)
    every, offset = np.arange(len(quantisation)), means[1] - means[0]
    lines = []
    for kept in [np.delete(every, span) for span in encoded.discrete] or [every]:
        lines.append(np.zeros(len(every)))
        lines[-1][kept] = np.linalg.solve(within[np.ix_(kept, kept)], offset[kept])
    line = min(lines, key=lambda line: line @ offset)
    return _separation_along(features @ line, resp, float(sample.quantisation @ line[:d] ** 2))


def _separation_along(projected: Array, resp: Array, quantisation: float) -> Separation:
    """Return the separation of two groups of projected points, by a kernel density estimate.

    The quantisation variance smooths away the dips between the steps of rounded columns.
    """
    counts = resp.sum(axis=1)
    low, high = centres = resp @ projected / counts
    variances = (resp * (projected - centres[:, None]) ** 2).sum(axis=1) / counts
    if not high > low:
        return Separation(0.0, 0.0, 0.0)
    spreads = np.sqrt(variances + quantisation).clip(min=1e-3 * (high - low))
    bandwidth = math.sqrt(_BANDWIDTH**2 * spreads.prod() + quantisation)
    grid = np.linspace(low - spreads[0] / 2, high + spreads[1] / 2, _GRID)
    kernels = np.exp(-0.5 * ((grid[:, None] - projected) / bandwidth) ** 2)
    heights = kernels @ resp.sum(axis=0) + 1e-9
    peaks = lower_peaks(heights)
    floor, peak = (values[np.argmin(heights / peaks)] for values in (heights, peaks))
    error = math.sqrt((peak + floor) / math.sqrt(2))  # of a difference of two Gaussian kernel sums
    return Separation((high - low) / spreads.mean(), 1 - floor / peak, (peak - floor) / error)


def lower_peaks(heights: Array) -> Array:
    """Return, at each point of a curve, the lower of the maxima to its left and to its right.

    The curve has a dip wherever it lies below this value.
    """
    return np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])


def rival_mode_counts(found: JointSearchResult, fewest_rows: float) -> set[int]:
    """Return the cluster counts that the search's runner-up fits give after mode merging."""
    rivals = (found.search.sample.responsibilities(one.mixture) for one in found.ranking.rivals())
    return {int(merge_modes(found.encoded, resp, fewest_rows).max()) + 1 for resp in rivals}


def merge_modes(encoded: EncodedSample, resp: Array, fewest_rows: float = 0.0) -> Array:
    """Merge components that form one mode, and return each component's cluster number.

    Groups are given by the responsibilities `resp` (k, n). The nearest pair that is not bimodal is
    merged, until there is none. A mode with fewer than `fewest_rows` then joins its nearest
    neighbour, even across a dip.
    """

    @cache
    def gap(a: tuple[int, ...], b: tuple[int, ...]) -> Separation:
        return measure_separation(encoded, resp[list(a)].sum(axis=0), resp[list(b)].sum(axis=0))

    modes: list[tuple[int, ...]] = [(c,) for c in range(len(resp))]
    while True:
        labels = np.argmax([resp[list(mode)].sum(axis=0) for mode in modes], axis=0)
        sizes = np.bincount(labels, encoded.sample.weights, len(modes))
        small = set(compress(modes, (sizes < fewest_rows) | (sizes == 0)))
        pairs = list(combinations(modes, 2))
        joinable = [pair for pair in pairs if not gap(*pair).is_bimodal(encoded.sample.n_columns)]
        joinable = joinable or [pair for pair in pairs if small.intersection(pair)]
        if not joinable:
            break
        a, b = min(joinable, key=lambda pair: gap(*pair).distance)
        modes = [*(mode for mode in modes if mode not in (a, b)), a + b]
    return np.array([next(i for i, h in enumerate(modes) if c in h) for c in range(len(resp))])
