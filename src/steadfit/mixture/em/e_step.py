"""The E-step of EM, which computes each row's probability of belonging to each component.

These membership probabilities are the *responsibilities*. By Bayes' rule, each is a component's
weight times its density at the row (the *joint* density), divided by the sum over all components. A
fit sums them into the moments that the M-step needs, and a prediction returns them row by row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.simd import VECTOR_BYTES
from steadfit.core.data.chunks import Arrays, Rows, read_only
from steadfit.core.types import Array
from steadfit.mixture.data.intake import NO_WEIGHTS, FloatType
from steadfit.mixture.em import kernels, missing_cells
from steadfit.mixture.em.packed import (
    BLOCK_ROWS,
    ENTROPY,
    INCOMPLETE,
    LOG_LIKELIHOOD,
    MAX_DISTANCE_FRACTION,
    SCATTER_TILE,
    Packed,
    Sums,
)
from steadfit.mixture.em.summing import ROUNDINGS, centre_moments
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians, Standardiser, log_norm

# Beyond this squared distance, float32 has too few digits left to compare components.
_FLOAT32_REACH = 1e4


@dataclass(frozen=True, eq=False)
class Moments:
    """Holds the sufficient statistics that the E-step gives to the M-step.

    They are each component's count (k,), mean (k, d) and scatter matrix about that mean (or only
    its diagonal), with the rows weighted by their responsibilities.
    """

    counts: Array
    means: Array
    scatter: Array
    log_likelihood: float = -math.inf
    #: The responsibilities' entropy, which is zero if every row clearly has one component.
    entropy: float = 0.0
    #: The summed statistics (k, width) of the non-Gaussian columns, if there are any.
    stat_sums: Array | None = None

    @classmethod
    def of(cls, points: Array, resp: Array, form: CovarianceForm) -> "Moments":
        """Return the moments of the points (n, d) under the responsibilities `resp` (k, n)."""
        counts = resp.sum(axis=1)
        means, scatter = resp @ points / counts[:, None], []
        for mean, share in zip(means, resp, strict=True):
            rows = (points - mean) * np.sqrt(share)[:, None]
            scatter.append(rows.T @ rows if form.dense else (rows * rows).sum(axis=0))
        return cls(counts, means, np.array(scatter))

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def add_quantisation_variance(self, form: CovarianceForm, quantisation: Array) -> "Moments":
        """Return the moments with each row's quantisation variances (d,) added to the scatter."""
        hidden = form.by_component(self.counts) * form.of_variances(quantisation)
        return replace(self, scatter=self.scatter + hidden)

    def take(self, components: Array) -> "Moments":
        parts = (self.counts[components], self.means[components], self.scatter[components])
        stat_sums = None if self.stat_sums is None else self.stat_sums[components]
        return Moments(*parts, self.log_likelihood, self.entropy, stat_sums)


class RowScores(NamedTuple):
    """Holds each row's log density, likeliest component and least squared Mahalanobis distance.

    `by_component` (n, k) holds the responsibilities or log joint densities, or is empty if unused.
    """

    log_density: Array
    labels: Array
    nearest: Array
    by_component: Array


def padded_zeros(k: int, d: int, dtype: FloatType) -> Array:
    """Return zeros for k rows of d numbers, with each row padded to whole vectors."""
    return np.zeros((k, d + -d % (VECTOR_BYTES // np.dtype(dtype).itemsize)), dtype)


def pack(mixture: Gaussians, scaler: Standardiser, dtype: FloatType, smallest: float) -> Packed:
    """Lay a mixture out as arrays for the compiled kernels.

    The kernels treat a responsibility below `smallest` times the row's largest as zero.
    """
    k, d = mixture.means.shape
    means = padded_zeros(k, d, dtype)
    means[:, :d] = mixture.means
    offsets = -mixture.form.whiten(mixture.factors, mixture.means[:, None, :])[:, 0]
    return Packed(
        np.array(scaler.columns, np.intp),
        np.array(scaler.shift, dtype),
        np.array(scaler.scale, dtype),
        means,
        np.array(mixture.factors.reshape(k, -1, d), dtype, order="C"),
        np.array(offsets, dtype, order="C"),
        np.array(mixture.log_peaks, dtype),
        np.array(mixture.quantisation_terms, dtype),
        float(mixture.dof),
        MAX_DISTANCE_FRACTION * float(np.finfo(dtype).max),
        math.log(smallest),
    )


def empty_sums(packed: Packed, dense: bool) -> Sums:
    (k, padded), d = packed.means.shape, len(packed.columns)
    second = np.zeros((k, d + -d % SCATTER_TILE if dense else 1, padded))
    return np.zeros(3), np.zeros(k), np.zeros(k), np.zeros((k, padded)), second


@dataclass(frozen=True, eq=False)
class RowScorer:
    """Runs the E-step on chunks of rows: computes each row's membership probabilities.

    The chance that a row came from a component is its weight times its density, scaled to sum to 1.
    `sums` adds them up into moments for the M-step, and `scores` returns them for each row.
    """

    mixture: Gaussians
    scaler: Standardiser
    dtype: FloatType
    #: A responsibility below this share of the row's largest counts as zero.
    smallest: float

    @cached_property
    def packed(self) -> Packed:
        return pack(self.mixture, self.scaler, self.dtype, self.smallest)

    @cached_property
    def _float64_parameters(self) -> tuple[tuple[Any, ...], Array]:
        """Return the packed mixture and its precisions, for the kernels that take empty cells."""
        packed = pack(replace(self.mixture, dof=math.inf), self.scaler, np.float64, self.smallest)
        precisions = self.mixture.form.precisions(self.mixture.factors)
        return tuple(packed), np.array(precisions.reshape(packed.factors.shape), order="C")

    def _statistics(self, x: Array) -> Array:
        """Return the non-Gaussian columns' sufficient statistics, which end each row of a chunk."""
        width = 0 if self.mixture.natural_params is None else self.mixture.natural_params.shape[1]
        return x[:, x.shape[1] - width :]

    def _extra_logs(self, x: Array) -> Array:
        """Return the log densities (k, n) of the non-Gaussian columns, padded for the kernels."""
        if self.mixture.natural_params is None:
            return np.empty((0, 0), self.dtype)
        extra_logs = np.zeros((self.mixture.k, len(x) + -len(x) % BLOCK_ROWS))
        extra_logs[:, : len(x)] = self.mixture.natural_params @ self._statistics(x).T
        return extra_logs

    def sums(
        self, dense: bool, limit: float, hard: bool, x: Array, weights: Array = NO_WEIGHTS
    ) -> tuple[Array, ...]:
        """Run the E-step on a chunk, and return the weighted sums from which the M-step refits.

        They are the arrays of `Sums`, and then the non-Gaussian columns' summed statistics.
        """
        sums, extra_logs, d = empty_sums(self.packed, dense), self._extra_logs(x), self.mixture.d
        kernels.fused_e_step(x, weights, tuple(self.packed), extra_logs, limit, hard, sums)
        if sums[0][INCOMPLETE]:
            rows = np.flatnonzero(np.isnan(x[:, self.scaler.columns]).any(axis=1))
            weights = weights[rows] if len(weights) else np.ones(len(rows))
            resp = self._add_incomplete(read_only(x[rows]), weights, limit, hard, sums)
            if len(extra_logs):
                extra_logs[:, rows] = resp.T
        stat_sums = extra_logs[:, : len(x)] @ self._statistics(x) if len(extra_logs) else extra_logs
        # The padding suits this machine's vectors, and another machine's may be wider.
        return *sums[:3], sums[3][:, :d], sums[4][:, :d, :d], stat_sums

    def _add_incomplete(
        self, x: Array, weights: Array, limit: float, hard: bool, sums: Sums
    ) -> Array:
        """Add rows that have empty cells to the sums, and return their responsibilities (n, k)."""
        joints, distances = self._log_joints(x)
        log_density = logsumexp(joints, axis=1)
        resp = np.exp(joints - log_density[:, None])
        if hard:
            resp = np.eye(self.mixture.k)[distances.argmin(axis=1)]
        weights = weights * (distances.min(axis=1) < limit)
        resp = np.where(resp > self.smallest, resp * weights[:, None], 0.0)
        sums[0][LOG_LIKELIHOOD] += weights @ (log_density - self._absent_jacobian(x))
        t_weights, dof = np.ones_like(resp), self.mixture.dof
        if dof < math.inf:
            t_weights = (dof + self._count_observed(x)) / (dof + distances)
            sums[1][:] += resp.sum(axis=0)
        missing_cells.add_moments(x, resp, t_weights, *self._float64_parameters, sums)
        return resp

    def _count_observed(self, x: Array) -> Array:
        """Return how many of the Gaussian columns' cells each row has (n, 1)."""
        return (~np.isnan(x[:, self.scaler.columns])).sum(axis=1, keepdims=True)

    def _log_joints(self, x: Array) -> tuple[Array, Array]:
        """Return the log joint densities and squared distances (n, k) of the observed cells."""
        mixture = self.mixture
        joints, distances = np.empty((2, len(x), mixture.k))
        missing_cells.log_joints(x, *self._float64_parameters, joints, distances)
        if mixture.quantisation is not None:
            quantisation_terms = mixture.quantisation_terms * self._count_observed(x) / mixture.d
            joints, distances = joints - quantisation_terms / 2, distances + quantisation_terms
        if mixture.dof < math.inf:
            observed = self._count_observed(x)
            gaussian = (distances + observed * math.log(2 * math.pi)) / 2
            joints += gaussian + log_norm(mixture.dof, observed)
            joints -= (mixture.dof + observed) / 2 * np.log1p(distances / mixture.dof)
        if mixture.natural_params is not None:
            joints += self._statistics(x) @ mixture.natural_params.T
        return joints, distances

    def _absent_jacobian(self, x: Array) -> Array:
        """Return the log Jacobian terms to subtract for each row's empty cells, which add none."""
        return np.isnan(x[:, self.scaler.columns]) @ np.log(self.scaler.scale)

    def room_for(self, n: int, by_component: bool) -> RowScores:
        return RowScores(
            np.empty(n, self.dtype),
            np.empty(n, np.intp),
            np.empty(n, self.dtype),
            np.empty((n * by_component, self.mixture.k), self.dtype),
        )

    def scores(self, x: Array, by_component: bool = False) -> RowScores:
        """Return a chunk's labels, distances and log densities, in standardised coordinates."""
        scores = self.room_for(len(x), by_component)
        self.fill(x, scores)
        return scores

    def fill(self, x: Array, scores: RowScores, normalise: bool = True) -> None:
        """Score the rows of x into `scores`: each row's log density, label and least distance.

        Any `by_component` gets responsibilities if `normalise`, and otherwise log joint densities.
        """
        kernels.score_rows(x, tuple(self.packed), self._extra_logs(x), normalise, tuple(scores))
        reach = _FLOAT32_REACH if self.dtype == np.float32 else math.inf
        if (rows := ~(scores.nearest < reach)).any():
            self._rescore(read_only(x[rows]), rows, normalise, scores)

    def _rescore(self, x: Array, rows: Array, normalise: bool, scores: RowScores) -> None:
        """Score again, in float64, the `rows` that have empty cells or lie very far out."""
        joints, distances = self._log_joints(x)
        joints -= self._absent_jacobian(x)[:, None]
        odds = np.exp(joints - joints.max(axis=1, keepdims=True))
        scores.labels[rows] = joints.argmax(axis=1)
        with np.errstate(over="ignore"):  # float32 holds a far row's distance as infinity
            scores.log_density[rows] = logsumexp(joints, axis=1)
            scores.nearest[rows] = distances.min(axis=1)
            if len(scores.by_component):
                resp = odds / odds.sum(axis=1, keepdims=True)
                scores.by_component[rows] = resp if normalise else joints


@dataclass(frozen=True, eq=False)
class StandardisedRows:
    """Holds rows, as chunks (x,) or (x, weights), with the standardisation that EM applies."""

    rows: Rows
    scaler: Standardiser
    dtype: FloatType = np.float64
    #: Smaller responsibilities are dropped from the moments. By default, those lost in rounding.
    smallest: float | None = None
    #: Turns a chunk as it is held into the arrays that the E-step takes.
    encode: Callable[..., Arrays] | None = None

    def scorer(self, mixture: Gaussians) -> RowScorer:
        return RowScorer(mixture, self.scaler, self.dtype, self.smallest or self.epsilon)

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def moments(
        self, mixture: Gaussians, limit: float = math.inf, partition: CovarianceForm | None = None
    ) -> Moments:
        """Run the E-step over all the rows, and return the moments that the M-step needs.

        It computes each row's probability of belonging to each component, and weights the row by
        that probability in the component's count, mean and scatter. Rows at a squared distance of
        `limit` or more from every component are skipped. If `partition` gives a covariance form,
        each row goes wholly to one component, as in k-means, and the scatter has that form.
        """
        scorer, form, hard = self.scorer(mixture), partition or mixture.form, partition is not None
        statistic = partial(scorer.sums, form.dense, limit, hard)
        if self.encode:
            statistic = partial(_of_encoded, statistic, self.encode)
        totals, counts, masses, first, second, stat_sums = self.rows.sum(statistic)
        counts, (k, d) = masses if mixture.dof == math.inf else counts, first.shape
        sums = counts, masses, np.ascontiguousarray(first), np.ascontiguousarray(second)
        sizes, means = np.empty(k), scorer.packed.means[:, :d].astype(float)
        scatter, quantisation = np.empty(second.shape), np.zeros(d)
        if mixture.quantisation is not None and not hard:
            quantisation += mixture.quantisation
        centre_moments(sums, ROUNDINGS * self.epsilon, quantisation, (sizes, means, scatter))
        scatter = scatter if form.dense else scatter[:, 0]
        scores = float(totals[LOG_LIKELIHOOD]), float(totals[ENTROPY])
        return Moments(sizes, means, scatter, *scores, stat_sums if len(stat_sums) else None)


def _of_encoded(statistic: Callable[..., Any], encode: Callable[..., Arrays], *chunk: Array) -> Any:
    return statistic(*encode(*chunk))
