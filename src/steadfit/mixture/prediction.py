"""Scoring rows under fitted Gaussians, and drawing rows from them."""

import math
from typing import Literal

import numpy as np
from numpy.random import Generator

from steadfit.core.compute.threads import threads
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.data.intake import chunk_rows
from steadfit.mixture.em.e_step import RowScorer, RowScores
from steadfit.mixture.families.covariance_forms import DIAGONAL
from steadfit.mixture.families.gaussians import Gaussians, Standardiser

ByComponent = Literal["nothing", "probabilities", "log joints"]


def score_rows(mixture: Gaussians, x: Array, wanted: ByComponent, n_jobs: int | None) -> RowScores:
    """Score the rows (n, d) in chunks on threads. Densities are in the user's units."""
    scaler = Standardiser.for_mixture(mixture, x.dtype.type)
    # Small probabilities are kept down to the smallest number that the floats can hold.
    smallest = float(np.finfo(x.dtype).tiny) * math.e * mixture.k
    scorer = RowScorer(scaler.transform(mixture), scaler, x.dtype.type, smallest)
    scores = scorer.room_for(len(x), wanted != "nothing")
    x, step = read_only(x), chunk_rows(mixture.d)

    def score_chunk(start: int) -> None:
        part = RowScores(*(array[start : start + step] for array in scores))
        scorer.fill(x[start : start + step], part, normalise=wanted != "log joints")
        part.log_density[:] += scaler.log_jacobian
        if wanted == "log joints":
            part.by_component[:] += scaler.log_jacobian

    with threads(n_jobs) as workers:
        workers.map(score_chunk, range(0, len(x), step))
    return scores


def component_log_densities(mixture: Gaussians, x: Array, n_jobs: int | None) -> Array:
    """Return each component's own log density (n, k), without its weight."""
    even = Gaussians(mixture.form, np.ones(mixture.k), mixture.means, mixture.covariances)
    return score_rows(even, x, "log joints", n_jobs).by_component


def nearest_means(mixture: Gaussians, x: Array, n_jobs: int | None) -> Array:
    """Return the component whose mean is nearest to each row, by Euclidean distance."""
    variance = np.full(mixture.d, mixture.variances.max())
    centres = Gaussians.around(mixture.means, DIAGONAL, variance)
    return score_rows(centres, x, "nothing", n_jobs).labels


def draw_rows(mixture: Gaussians, n: int, rng: Generator) -> tuple[Array, Array]:
    """Draw rows (n, d) and their components, grouped by component as scikit-learn gives them."""
    sizes = rng.multinomial(n, mixture.weights / mixture.weights.sum())
    form, groups = mixture.form, []
    roots = np.linalg.cholesky(mixture.covariances) if form.dense else np.sqrt(mixture.covariances)
    for size, mean, root in zip(sizes, mixture.means, roots, strict=True):
        groups.append(mean + form.whiten(root, rng.standard_normal((size, mixture.d))))
    return np.concatenate(groups), np.repeat(np.arange(mixture.k), sizes)
