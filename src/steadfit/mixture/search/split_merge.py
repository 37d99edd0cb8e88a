"""Split and merge moves, which change the number of components by one, best first.

A move edits the fit's moments. EM then decides whether it was a good one.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import xlogy

from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.search.sample import DENSITY_NEIGHBOUR, SearchSample

# A cut is judged on at most this many of a component's rows, and leaves each side a few.
_CUT_ROWS, _FEWEST_ROWS = 600, 3
# Pairs for which a merge is costed, for each component: its nearest neighbours.
_MERGE_PARTNERS = 2
# What a row loses when a Gaussian is cut in half: log 2 for the label, less the narrower variance.
_GAUSSIAN_LOSS = math.log(2) + 0.5 * math.log(1 - 2 / math.pi)


def splits(
    sample: SearchSample, mixture: Gaussians, moments: Moments, count: int
) -> Iterator[Moments]:
    """Yield the moments after each of the most promising splits of one component into two.

    The first `count` cut a component's rows by a hyperplane. One more splits off the spot where the
    rows are densest compared with the mixture, which may be a small cluster inside a large one.
    """
    scores = sample.scores(mixture)
    cuts = []
    for c in range(mixture.k):
        rows = np.flatnonzero(scores.labels == c)
        if len(rows) >= 2:
            found = _best_cuts(sample, rows, mixture, c, math.ceil(count / mixture.k))
            cuts += [(gain, c, rows, side) for gain, side in found]
    for _, c, rows, side in sorted(cuts, key=lambda cut: -cut[0])[:count]:
        yield _split_component(sample, mixture, moments, c, rows, side)
    if len(sample.points) > 4 * DENSITY_NEIGHBOUR:
        centre = _densest_excess(sample, scores.log_density, scores.nearest)
        c = int(scores.labels[centre])
        rows = np.flatnonzero(scores.labels == c)
        distances = np.linalg.norm(sample.points[rows] - sample.points[centre], axis=1)
        if not (side := distances <= 2 * sample.spacing[centre]).all():
            yield _split_component(sample, mixture, moments, c, rows, side)


def scale_splits(sample: SearchSample, mixture: Gaussians, moments: Moments) -> Iterator[Moments]:
    """Yield a split of each component into a narrow one and a wide one about the same centre."""
    scores = sample.scores(mixture)
    for c in range(mixture.k):
        rows = np.flatnonzero(scores.labels == c)
        if len(rows) >= 4 * _FEWEST_ROWS:
            inner = scores.log_density[rows] > np.quantile(scores.log_density[rows], 0.25)
            if inner.any():
                yield _split_component(sample, mixture, moments, c, rows, inner)


def best_axis_split(sample: SearchSample) -> Array:
    """Find the best split by a threshold on one column, and return which points lie above it."""
    gains, thresholds = _best_thresholds(sample.points, sample.quantisation)
    return sample.points[:, gains.argmax()] > thresholds[gains.argmax()]


def _densest_excess(sample: SearchSample, log_density: Array, nearest: Array) -> int:
    """Return the row whose nearest-neighbour density most exceeds that of the mixture."""
    d = sample.points.shape[1]
    excess = -d * np.log(sample.spacing + 1e-300) - log_density
    # In the far tails, neighbours overstate the density.
    return int(np.where(nearest <= np.quantile(nearest, 0.95), excess, -np.inf).argmax())


def _best_cuts(
    sample: SearchSample, rows: Array, mixture: Gaussians, c: int, count: int
) -> list[tuple[float, Array]]:
    """Return the best hyperplane cuts of component c's rows, each as a gain and a row mask."""
    deviations = sample.points[rows] - mixture.means[c]
    stride = 1 + len(rows) // _CUT_ROWS
    directions = _projection_directions(deviations[::stride], mixture, c)
    quantisation = sample.quantisation
    if sample.statistics is not None:  # Also cut along the principal axis that includes categories.
        width = sample.statistics.shape[1]
        deviations = sample.features[rows] - sample.features[rows].mean(axis=0)
        axis = _principal_axis(deviations[::stride])
        directions = np.c_[np.pad(directions, ((0, width), (0, 0))), axis]
        quantisation = np.r_[quantisation, np.full(width, 1 / 6)]
    projections = deviations[::stride] @ directions
    gains, thresholds = _best_thresholds(projections, quantisation @ directions**2)
    weight = sample.weights[rows].sum()
    found = []
    for best in np.argsort(-gains)[:count]:
        side = deviations @ directions[:, best] > thresholds[best]
        if side.any() and not side.all():
            found.append((weight * gains[best], side))
    return found


def _projection_directions(deviations: Array, mixture: Gaussians, c: int) -> Array:
    """Return projection-pursuit directions (d, m) along which the rows may fall into two groups.

    These are the table's own columns and the principal axis, and for a dense form also the
    directions of least kurtosis (two equal groups) and of most skew (a small group to one side).
    """
    directions = [*np.eye(mixture.d), _principal_axis(deviations)]
    if mixture.form.dense:
        factor = mixture.factors[c]
        white = deviations @ factor.T
        weighted = white * (white**2).sum(axis=1, keepdims=True)
        flattest = np.linalg.eigh(weighted.T @ white)[1][:, 0]
        directions += [flattest @ factor, weighted.sum(axis=0) @ factor]
    return np.array(directions).T


def _principal_axis(deviations: Array) -> Array:
    """Return the first principal component, by power iteration."""
    widest = deviations[np.argmax((deviations**2).sum(axis=1))]
    for _ in range(8):
        widest = deviations.T @ (deviations @ widest)
        widest /= math.sqrt(widest @ widest) or 1.0
    return widest


def _best_thresholds(projections: Array, quantisation: Array) -> tuple[Array, Array]:
    """Return each column's gain in log-likelihood per row from its best split, and the threshold.

    As in Otsu's method, every threshold is scored by the variance between the two groups that it
    makes. The score also allows for the groups' sizes.
    """
    n = len(projections)
    ordered = np.sort(projections, axis=0)
    centred = ordered - ordered.mean(axis=0)
    share = np.arange(1, n)[:, None] / n
    between = (np.cumsum(centred, axis=0)[:-1] / n) ** 2 / (share * (1 - share))
    explained = between / ((centred**2).mean(axis=0) + quantisation + 1e-300)
    gains = -0.5 * np.log1p(-explained.clip(max=1 - 1e-12))
    gains += xlogy(share, share) + xlogy(1 - share, 1 - share)
    # Shaving off a Gaussian's tail costs almost nothing, but leads nowhere either.
    gains += _GAUSSIAN_LOSS * 4 * share * (1 - share)
    if n >= 2 * _FEWEST_ROWS:
        gains[: _FEWEST_ROWS - 1] = gains[n - _FEWEST_ROWS :] = -np.inf
    best, columns = gains.argmax(axis=0), np.arange(projections.shape[1])
    return gains[best, columns], (ordered[best, columns] + ordered[best + 1, columns]) / 2


def _split_component(
    sample: SearchSample, mixture: Gaussians, moments: Moments, c: int, rows: Array, side: Array
) -> Moments:
    halves = sample.moments_of(np.array([side, ~side]), mixture.form, rows)
    return _replace_components(moments, [c], halves)


def merges(mixture: Gaussians, moments: Moments, count: int) -> Iterator[Moments]:
    """Yield the moments after each of the `count` merges that should lose the least likelihood.

    A merge pools two components' moments. Only components that are near neighbours are paired.
    """
    form, counts = mixture.form, moments.counts
    partners = np.argsort(mixture.separations.T, axis=1)[:, : min(_MERGE_PARTNERS, mixture.k - 1)]
    pairs = {(min(a, b), max(a, b)) for a, row in enumerate(partners) for b in row}
    a, b = np.array(sorted(pairs)).T
    total = counts[a] + counts[b]
    offsets = moments.means[a] - moments.means[b]
    between = form.by_component(counts[a] * counts[b] / total) * form.outer(offsets)
    within = form.by_component(counts) * mixture.covariances
    joined = (within[a] + within[b] + between) / form.by_component(total)
    joined += form.of_variances(1e-12 * form.variances(joined))
    volumes = counts * (0.5 * form.log_determinants(mixture.factors) - np.log(counts))
    costs = total * (0.5 * form.log_determinants(form.factors(joined)) - np.log(total))
    costs -= volumes[a] + volumes[b]
    if moments.stat_sums is not None and mixture.natural_params is not None:
        # Add the likelihood lost under the partner's parameters, halved as a blend loses less.
        fits = moments.stat_sums @ mixture.natural_params.T
        costs += np.minimum(fits[a, a] - fits[a, b], fits[b, b] - fits[b, a]) / 2
    for pair in np.argsort(costs, kind="stable")[:count]:
        both = [a[pair], b[pair]]
        mean = counts[both] @ moments.means[both] / total[pair]
        scatter = moments.scatter[both].sum(axis=0) + between[pair]
        stat_sums = None if moments.stat_sums is None else moments.stat_sums[both].sum(axis=0)[None]
        one = Moments(total[pair, None], mean[None], scatter[None], stat_sums=stat_sums)
        yield _replace_components(moments, both, one)


def _replace_components(moments: Moments, removed: list[int], new: Moments) -> Moments:
    kept = [c for c in range(len(moments.counts)) if c not in removed]
    edited: dict[str, Any] = {
        name: np.concatenate([old[kept], getattr(new, name)])
        for name in ("counts", "means", "scatter", "stat_sums")
        if (old := getattr(moments, name)) is not None
    }
    return replace(moments, **edited)
