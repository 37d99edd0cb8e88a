"""Seeding: the choice of initial centres for EM, and the k-means steps that refine them.

A seeding takes points (n, d) in which distance is Euclidean, their weights, k and a generator, and
returns the indices of the rows that become centres.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.random import Generator

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments, StandardisedRows
from steadfit.mixture.families.covariance_forms import DIAGONAL, CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.search.sample import SearchSample
from steadfit.mixture.settings import GaussianSettings

Seeding = Callable[[Array, Array, int, Generator], Array]


def k_means_plus_plus(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Choose k well-spread rows as centres by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    The first centre is drawn by weight. For each further centre, a few rows are drawn with
    probability proportional to weight times squared distance from the nearest centre so far. The
    draw that most reduces the weighted sum of those squared distances is kept.
    """
    norms = np.einsum("ij,ij->i", points, points)
    nearest = np.full(len(points), np.inf)
    chosen: list[int] = []
    for _ in range(k):
        odds = np.cumsum(weights * nearest if chosen else weights)
        draws = rng.random(2 + int(math.log(k)) if chosen else 1)
        candidates = np.searchsorted(odds, draws * odds[-1])
        distances = norms[candidates, None] - 2 * points[candidates] @ points.T + norms
        distances = distances.clip(0, nearest)
        best = (distances @ weights).argmin()
        nearest = distances[best]
        chosen.append(candidates[best])
    return np.array(chosen)


def _farthest_first(points: Array, first: int) -> Iterator[tuple[int, float]]:
    """Yield row `first`, and then always the row farthest from all rows yielded so far.

    Each comes with its distance to the nearest earlier row, which is infinite for the first.
    """
    nearest, row = np.full(len(points), np.inf), first
    while True:
        yield row, math.sqrt(nearest[row])
        nearest = np.minimum(nearest, ((points - points[row]) ** 2).sum(axis=1))
        row = int(nearest.argmax())


def _central_row(points: Array, weights: Array) -> int:
    return int(((points - np.average(points, axis=0, weights=weights)) ** 2).sum(axis=1).argmin())


def max_min(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Choose k rows as centres by max-min seeding (farthest-first traversal), with no randomness.

    The first centre is the row nearest the mean. Each further centre is the row whose distance to
    its nearest centre is greatest. That reaches small, distant clusters, but outliers too.
    """
    rows = _farthest_first(points, _central_row(points, weights))
    return np.array([row for row, _ in islice(rows, k)])


def random_max_min(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Choose k rows as centres by max-min seeding, with a random row as the first centre.

    Each further centre is the row whose distance to its nearest centre is greatest.
    """
    rows = _farthest_first(points, int(random_rows(points, weights, 1, rng)[0]))
    return np.array([row for row, _ in islice(rows, k)])


def random_rows(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    return rng.choice(len(points), k, replace=k > len(points), p=weights / weights.sum())


def evenly_spaced(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Seed with rows at even steps through the sample, which is sorted by its columns."""
    return ((np.arange(k) + 0.5) * len(points) / k).astype(int)


#: By `init_params`, with the k-means steps that follow unless `kmeans_steps` says otherwise.
#: "random" draws responsibilities and no centres.
SEEDINGS: dict[str, tuple[Seeding | None, int]] = {
    "kmeans": (k_means_plus_plus, 10),
    "k-means++": (k_means_plus_plus, 0),
    "random": (None, 0),
    "random_from_data": (random_rows, 0),
    "maxmin": (max_min, 10),
    "random_maxmin": (random_max_min, 10),
    "evenly_spaced": (evenly_spaced, 10),
}


def k_means(
    data: StandardisedRows, centres: Gaussians, steps: int, form: CovarianceForm
) -> Moments:
    """Run k-means (Lloyd's algorithm), and return the clusters' moments in the shape of `form`.

    Each step assigns every row to its nearest centre, and moves each centre to the mean of its
    rows. `centres` comes from `Gaussians.around`. With no steps, the means are the given centres.
    """
    for _ in range(steps):
        before = centres.means
        centres = replace(centres, means=data.moments(centres, partition=DIAGONAL).means)
        if np.abs(centres.means - before).max() <= 100 * data.epsilon:
            break
    cells = data.moments(centres, partition=form)
    return Moments(cells.counts, centres.means, cells.scatter)


def initial_partition(
    data: StandardisedRows,
    sample: SearchSample,
    settings: GaussianSettings,
    k: int,
    form: CovarianceForm,
    rng: Generator,
    means: Array | None = None,
) -> Moments:
    """Return the moments from which EM starts: seed k centres, and refine them by k-means.

    Given `means` replace the seeding. The "random" seeding draws responsibilities instead.
    """
    seeding, usual_steps = SEEDINGS[settings.init_params]
    lengths = _unit_lengths(sample, settings)
    if means is not None:
        centres, usual_steps = sample.scaler.standardise(means), 0
    elif seeding is None:
        resp = rng.random((k, len(sample.points)))
        return Moments.of(sample.points, resp * (sample.weights / resp.sum(axis=0)), form)
    else:
        centres = sample.points[seeding(sample.points / lengths, sample.weights, k, rng)]
    metric = (lengths / lengths.min()) ** 2
    steps = usual_steps if settings.kmeans_steps is None else settings.kmeans_steps
    return k_means(data, Gaussians.around(centres, DIAGONAL, metric), steps, form)


def _unit_lengths(sample: SearchSample, settings: GaussianSettings) -> Array:
    """Return the divisors of the standardised columns that give the chosen `kmeans_distance`."""
    euclidean = settings.kmeans_distance == "euclidean"
    return sample.scaler.scale if euclidean else np.ones(len(sample.resolutions))


def count_from_threshold(sample: SearchSample, settings: GaussianSettings) -> int:
    """Choose k by max-min seeding with a distance threshold, `maxmin_threshold`.

    The row farthest from any centre becomes a centre, until every row is within the threshold.
    """
    points = sample.points / _unit_lengths(sample, settings)
    threshold, most = settings.maxmin_threshold or math.inf, settings.max_components
    rows = islice(_farthest_first(points, _central_row(points, sample.weights)), most + 1)
    if (k := next((k for k, (_, gap) in enumerate(rows) if gap <= threshold), None)) is None:
        cause = f" of {threshold:g} proposes more than {most} clusters. Raise it, or "
        raise SteadfitError(setting("maxmin_threshold") + cause + setting("max_components") + ".")
    return k
