"""The seedings that choose first centres, and the k-means steps that follow them.

A seeding takes points (n, d) in which distance is Euclidean, their weights, k and a generator, and
returns the numbers of the rows that become centres.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from numpy.random import Generator

from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments, StandardisedRows
from steadfit.mixture.families.covariance_forms import DIAGONAL, CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians

Seeding = Callable[[Array, Array, int, Generator], Array]


def k_means_plus_plus(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Seed by greedy k-means++, the best of a few draws (Arthur and Vassilvitskii, 2007)."""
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
    """Yield each next row that is farthest from its nearest centre, with that distance."""
    nearest, row = np.full(len(points), np.inf), first
    while True:
        yield row, math.sqrt(nearest[row])
        nearest = np.minimum(nearest, ((points - points[row]) ** 2).sum(axis=1))
        row = int(nearest.argmax())


def _central_row(points: Array, weights: Array) -> int:
    return int(((points - np.average(points, axis=0, weights=weights)) ** 2).sum(axis=1).argmin())


def max_min(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Seed by farthest-first traversal from the row nearest the mean. Nothing in it is random."""
    rows = _farthest_first(points, _central_row(points, weights))
    return np.array([row for row, _ in islice(rows, k)])


def random_max_min(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Seed by farthest-first traversal from a random row."""
    rows = _farthest_first(points, int(random_rows(points, weights, 1, rng)[0]))
    return np.array([row for row, _ in islice(rows, k)])


def random_rows(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    return rng.choice(len(points), k, replace=k > len(points), p=weights / weights.sum())


def evenly_spaced(points: Array, weights: Array, k: int, rng: Generator) -> Array:
    """Seed with rows at even steps through the sample, which is sorted by its columns."""
    return ((np.arange(k) + 0.5) * len(points) / k).astype(int)


def count_by_threshold(points: Array, weights: Array, threshold: float, most: int) -> int:
    """Return how many max-min centres bring every row within `threshold`, up to `most` + 1."""
    rows = islice(_farthest_first(points, _central_row(points, weights)), most + 1)
    return next((k for k, (_, gap) in enumerate(rows) if gap <= threshold), most + 1)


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


def nearest_centre(centres: Array, form: CovarianceForm, metric: Array) -> Gaussians:
    """Return the mixture whose best component is the nearest centre under a covariance `metric`."""
    k = len(centres)
    return Gaussians(form, np.full(k, 1 / k), centres, np.repeat(metric[None], k, axis=0))


def k_means(
    data: StandardisedRows, centres: Gaussians, steps: int, form: CovarianceForm
) -> Moments:
    """Run Lloyd's algorithm from a `nearest_centre` mixture, and return its clusters' moments.

    They have the shape of `form`. With no steps, their means are the centres.
    """
    scorer = data.scorer(centres)
    for _ in range(steps):
        means = data.moments_by(scorer, DIAGONAL, hard=True).means
        before, scorer = scorer.mixture.means, scorer.moved(means)
        if np.abs(means - before).max() <= 100 * data.epsilon:
            break
    cells = data.moments_by(scorer, form, hard=True)
    return Moments(cells.counts, scorer.mixture.means, cells.scatter, -math.inf, 0.0)


def random_memberships(
    points: Array, weights: Array, k: int, form: CovarianceForm, rng: Generator
) -> Moments:
    """Return the moments under random responsibilities, which is scikit-learn's "random" start."""
    resp = rng.random((k, len(points)))
    resp *= weights / resp.sum(axis=0)
    return weighted_moments(points, resp, form)


def weighted_moments(points: Array, resp: Array, form: CovarianceForm) -> Moments:
    """Return the moments of the points (n, d) under the responsibilities `resp` (k, n)."""
    counts = resp.sum(axis=1)
    means = resp @ points / counts[:, None]
    deviations = (
        (points - mean) * np.sqrt(r)[:, None] for mean, r in zip(means, resp, strict=True)
    )
    scatter = [rows.T @ rows if form.dense else (rows * rows).sum(axis=0) for rows in deviations]
    return Moments(counts, means, np.array(scatter), -math.inf, 0.0)
