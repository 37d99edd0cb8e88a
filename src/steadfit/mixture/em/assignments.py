"""The passes that count a table's assignments to a fitted mixture, and find its outliers."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, fdtri

from steadfit.core.types import Array
from steadfit.mixture.data.intake import NO_WEIGHTS
from steadfit.mixture.em.e_step import RowScorer, RowScores, StandardisedRows
from steadfit.mixture.families.gaussians import Gaussians

# The probability that a table drawn from the mixture has any outlying row.
_FALSE_ALARM = 1e-3
_LISTED_OUTLIERS = 100


def outlying_limit(d: int, n_rows: int, dof: float = math.inf) -> float:
    """Return the squared Mahalanobis distance beyond which a row is reported as an outlier."""
    p_value = _FALSE_ALARM / n_rows
    return float(chdtri(d, p_value) if dof == math.inf else d * fdtri(d, dof, 1 - p_value))


def far_limit(d: int) -> float:
    """Return the squared Mahalanobis distance beyond which a row is left out of the fit.

    It is twice as far as one Gaussian row in a billion strays, so that mere heavy tails stay in.
    """
    return 4 * float(chdtri(d, 1e-9))


@dataclass(frozen=True, eq=False)
class OutlyingRows:
    """Holds the number of outliers `found` in `n_rows` rows, and lists the `most` farthest.

    Distances are squared Mahalanobis distances. `+` joins the outliers of consecutive chunks.
    """

    n_rows: int
    found: int
    most: int
    rows: Array
    distances: Array

    @classmethod
    def among(cls, nearest: Array, weights: Array, limit: float, most: int) -> Self:
        """Return the rows of positive weight whose least squared distance exceeds `limit`."""
        rows = np.flatnonzero(nearest > limit)
        if len(weights):
            rows = rows[weights[rows] > 0]
        return cls(len(nearest), len(rows), most, *_farthest(rows, nearest[rows], most))

    def __add__(self, later: Self) -> Self:
        rows = np.r_[self.rows, later.rows + self.n_rows]
        listed = _farthest(rows, np.r_[self.distances, later.distances], self.most)
        return type(self)(self.n_rows + later.n_rows, self.found + later.found, self.most, *listed)


def _farthest(rows: Array, distances: Array, most: int) -> tuple[Array, Array]:
    order = np.argsort(-distances, kind="stable")[:most]
    return rows[order], distances[order]


def find_outliers(data: StandardisedRows, mixture: Gaussians, most: int) -> OutlyingRows:
    limit = outlying_limit(mixture.d, data.rows.n_rows)
    return data.rows.sum(partial(_outliers_in_chunk, data.scorer(mixture), limit, most))


def _outliers_in_chunk(
    scorer: RowScorer, limit: float, most: int, x: Array, weights: Array = NO_WEIGHTS
) -> OutlyingRows:
    return OutlyingRows.among(scorer.scores(x).nearest, weights, limit, most)


class Assignments(NamedTuple):
    """The clusters' sizes, overlaps and outliers, with each row in its likeliest cluster."""

    #: The weight of the rows in each cluster (k,).
    sizes: Array
    #: At [a, b], the sum over the rows of weight × P(cluster a) × P(cluster b).
    shared: Array
    log_likelihood: float
    outliers: OutlyingRows
    #: How many of the outliers are beyond the `far_limit`.
    n_far: int

    @classmethod
    def of(cls, scores: RowScores, weights: Array, d: int, limit: float) -> Self:
        """Tally scored rows of d columns. An outlier has a squared distance over `limit`."""
        log_density, labels, nearest, resp = scores
        if len(weights):
            resp *= np.sqrt(weights)[:, None]
        weights = weights if len(weights) else np.ones(len(labels))
        counted = weights > 0
        return cls(
            np.bincount(labels, weights, resp.shape[1]),
            (resp.T @ resp).astype(float),
            float(weights[counted] @ log_density[counted]),
            OutlyingRows.among(nearest, weights, limit, _LISTED_OUTLIERS),
            int((nearest[counted] >= far_limit(d)).sum()),
        )


def count_assignments(data: StandardisedRows, mixture: Gaussians) -> Assignments:
    """Assign every row to its likeliest component, and return the sums over the table.

    The log-likelihood is in the user's units.
    """
    limit = outlying_limit(mixture.d, data.rows.n_rows)
    return data.rows.sum(partial(_assign_chunk, data.scorer(mixture), limit))


def _assign_chunk(
    scorer: RowScorer, limit: float, x: Array, weights: Array = NO_WEIGHTS
) -> Assignments:
    sums = Assignments.of(scorer.scores(x, by_component=True), weights, scorer.mixture.d, limit)
    log_jacobian = float(weights.sum() if len(weights) else len(x)) * scorer.scaler.log_jacobian
    return sums._replace(log_likelihood=sums.log_likelihood + log_jacobian)
