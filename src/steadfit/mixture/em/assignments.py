"""The passes that count a table's assignments to a fitted mixture, and find its outliers."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtri

from steadfit.core.types import Array
from steadfit.mixture.data.survey import NO_WEIGHTS
from steadfit.mixture.em.e_step import RowScorer, StandardisedRows
from steadfit.mixture.families.gaussians import Gaussians

# The probability that a table drawn from the mixture has any outlying row.
_FALSE_ALARM = 1e-3
LISTED_OUTLIERS = 100


def outlying_limit(d: int, n_rows: int, dof: float = math.inf) -> float:
    """Return the squared Mahalanobis distance beyond which a row is reported as an outlier."""
    p_value = _FALSE_ALARM / n_rows
    return float(chdtri(d, p_value) if dof == math.inf else d * fdtri(d, dof, 1 - p_value))


def far_limit(d: int) -> float:
    """Return the squared Mahalanobis distance beyond which a row is left out of the fit.

    It is twice as far as one Gaussian row in a billion strays, so that mere heavy tails stay in.
    """
    return 4 * float(chdtri(d, 1e-9))


class OutlyingRows(NamedTuple):
    """Holds how many of `n_rows` are outliers, and the farthest ones' numbers and distances."""

    n_rows: int
    found: int
    rows: Array
    distances: Array


def select_outliers(nearest: Array, weights: Array, limit: float, most: int) -> OutlyingRows:
    """Return the rows of positive weight whose distance `nearest` passes `limit`, `most` listed."""
    rows = np.flatnonzero(nearest > limit)
    if len(weights):
        rows = rows[weights[rows] > 0]
    return _farthest(OutlyingRows(len(nearest), len(rows), rows, nearest[rows]), most)


def _farthest(outliers: OutlyingRows, most: int) -> OutlyingRows:
    order = np.argsort(-outliers.distances, kind="stable")[:most]
    return outliers._replace(rows=outliers.rows[order], distances=outliers.distances[order])


def join_outliers(most: int, a: OutlyingRows, b: OutlyingRows) -> OutlyingRows:
    """Return the outliers of two chunks, of which `b` follows `a`."""
    rows, distances = np.r_[a.rows, b.rows + a.n_rows], np.r_[a.distances, b.distances]
    return _farthest(OutlyingRows(a.n_rows + b.n_rows, a.found + b.found, rows, distances), most)


def find_outliers(data: StandardisedRows, mixture: Gaussians, most: int) -> OutlyingRows:
    limit = outlying_limit(mixture.d, data.rows.n_rows)
    statistic = partial(_outliers_in_chunk, data.scorer(mixture), limit, most)
    return data.rows.sum(statistic, partial(join_outliers, most))


def _outliers_in_chunk(
    scorer: RowScorer, limit: float, most: int, x: Array, weights: Array = NO_WEIGHTS
) -> OutlyingRows:
    return select_outliers(scorer.scores(x).nearest, weights, limit, most)


@dataclass(frozen=True, eq=False)
class AssignmentStatistics:
    """Holds the statistics of the rows' assignments to the components of a fitted mixture."""

    #: The weight of the rows assigned to each component (k,).
    sizes: Array
    #: At [a, b], the weighted sum over the rows of the product of their two probabilities.
    shared: Array
    log_likelihood: float
    outliers: OutlyingRows
    #: How many of the outliers are beyond the `far_limit`.
    n_far: int


def count_assignments(data: StandardisedRows, mixture: Gaussians) -> AssignmentStatistics:
    limit = outlying_limit(mixture.d, data.rows.n_rows)
    statistic = partial(_chunk_statistics, data.scorer(mixture), limit)
    return data.rows.sum(statistic, _join_statistics)


def _chunk_statistics(
    scorer: RowScorer, limit: float, x: Array, weights: Array = NO_WEIGHTS
) -> AssignmentStatistics:
    log_density, labels, nearest, resp = scorer.scores(x, by_component=True)
    if len(weights):
        resp *= np.sqrt(weights)[:, None]
    weights = weights if len(weights) else np.ones(len(x))
    counted = weights > 0
    return AssignmentStatistics(
        np.bincount(labels, weights, scorer.mixture.k),
        (resp.T @ resp).astype(float),
        float(weights[counted] @ log_density[counted])
        + float(weights.sum()) * scorer.scaler.log_jacobian,
        select_outliers(nearest, weights, limit, LISTED_OUTLIERS),
        int((nearest[counted] >= far_limit(scorer.mixture.d)).sum()),
    )


def _join_statistics(a: AssignmentStatistics, b: AssignmentStatistics) -> AssignmentStatistics:
    return AssignmentStatistics(
        a.sizes + b.sizes,
        a.shared + b.shared,
        a.log_likelihood + b.log_likelihood,
        join_outliers(LISTED_OUTLIERS, a.outliers, b.outliers),
        a.n_far + b.n_far,
    )
