"""A start as the user's settings describe it: seeds or given values, then k-means steps."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.mixture.checked import CheckedSettings, StartingValues
from steadfit.mixture.em.e_step import FramedRows, Moments
from steadfit.mixture.em.seeding import (
    SEEDINGS,
    count_by_threshold,
    k_means,
    nearest_centre,
    random_memberships,
)
from steadfit.mixture.families.covariance_forms import DIAGONAL, CovarianceForm
from steadfit.mixture.families.gaussians import Frame, Gaussians
from steadfit.mixture.search.sample import SearchSample


def initial_partition(
    data: FramedRows,
    sample: SearchSample,
    settings: CheckedSettings,
    k: int,
    form: CovarianceForm,
    rng: Generator,
) -> Moments:
    """The moments of the rows of `data` around the first centres."""
    seeding = SEEDINGS[settings.seeding][0]
    lengths = _unit_lengths(sample, settings)
    if settings.given.means is not None:
        centres = sample.frame.standardise(settings.given.means)
    elif seeding is None:
        return random_memberships(sample.points, sample.weights, k, form, rng)
    else:
        centres = sample.points[seeding(sample.points / lengths, sample.weights, k, rng)]
    metric = (lengths / lengths.min()) ** 2
    return k_means(data, nearest_centre(centres, DIAGONAL, metric), settings.kmeans_steps, form)


def _unit_lengths(sample: SearchSample, settings: CheckedSettings) -> Array:
    """The length in the frame, along each column, that k-means counts as a distance of 1."""
    return sample.frame.scale if settings.euclidean else np.ones(len(sample.resolutions))


def count_from_threshold(sample: SearchSample, settings: CheckedSettings) -> int:
    points = sample.points / _unit_lengths(sample, settings)
    threshold, most = settings.maxmin_threshold or math.inf, settings.max_components
    if (k := count_by_threshold(points, sample.weights, threshold, most)) > most:
        raise SteadfitError(
            f"`maxmin_threshold=` of {threshold:g} proposes more than {most} "
            "clusters. Raise it, or `max_components=`."
        )
    return k


def apply_starting_values(mixture: Gaussians, given: StartingValues, frame: Frame) -> Gaussians:
    """The mixture, with the weights and covariances that the user gave in place of its own."""
    if given.weights is not None:
        mixture = replace(mixture, weights=given.weights)
    if given.covariances is not None:
        covariances = frame.transform_covariances(mixture.form, given.covariances)
        mixture = replace(mixture, covariances=covariances)
    return mixture
