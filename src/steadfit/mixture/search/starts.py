"""A start as the user's settings describe it: seeds or given values, then k-means steps."""

import math

import numpy as np
from numpy.random import Generator

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments, StandardisedRows
from steadfit.mixture.em.seeding import (
    SEEDINGS,
    count_by_threshold,
    k_means,
    nearest_centre,
    random_memberships,
)
from steadfit.mixture.families.covariance_forms import DIAGONAL, CovarianceForm
from steadfit.mixture.search.sample import SearchSample
from steadfit.mixture.settings import GaussianSettings


def initial_partition(
    data: StandardisedRows,
    sample: SearchSample,
    settings: GaussianSettings,
    k: int,
    form: CovarianceForm,
    rng: Generator,
    means: Array | None = None,
) -> Moments:
    """Return the moments of the rows of `data` about `means` or seeded centres, after k-means."""
    seeding, usual_steps = SEEDINGS[settings.init_params]
    lengths = _unit_lengths(sample, settings)
    if means is not None:
        centres, usual_steps = sample.scaler.standardise(means), 0
    elif seeding is None:
        return random_memberships(sample.points, sample.weights, k, form, rng)
    else:
        centres = sample.points[seeding(sample.points / lengths, sample.weights, k, rng)]
    metric = (lengths / lengths.min()) ** 2
    steps = usual_steps if settings.kmeans_steps is None else settings.kmeans_steps
    return k_means(data, nearest_centre(centres, DIAGONAL, metric), steps, form)


def _unit_lengths(sample: SearchSample, settings: GaussianSettings) -> Array:
    """Return the standardised length along each column that k-means counts as a distance of 1."""
    euclidean = settings.kmeans_distance == "euclidean"
    return sample.scaler.scale if euclidean else np.ones(len(sample.resolutions))


def count_from_threshold(sample: SearchSample, settings: GaussianSettings) -> int:
    """Return how many max-min centres bring every row within `maxmin_threshold` of one."""
    points = sample.points / _unit_lengths(sample, settings)
    threshold, most = settings.maxmin_threshold or math.inf, settings.max_components
    if (k := count_by_threshold(points, sample.weights, threshold, most)) > most:
        cause = (
            setting("maxmin_threshold") + f" of {threshold:g} proposes more than {most} clusters."
        )
        raise SteadfitError(cause + " Raise it, or " + setting("max_components") + ".")
    return k
