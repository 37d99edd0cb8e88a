"""EM's steps on the search's sample, one at a time."""

import math
from dataclasses import replace

import numpy as np

from steadfit.core.compute.compiling import kernel, optimise_for_size
from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments, empty_sums, padded_zeros
from steadfit.mixture.em.kernels import fused_e_step
from steadfit.mixture.em.loop import Regularisation, m_step
from steadfit.mixture.em.packed import ENTROPY, LOG_LIKELIHOOD, MAX_DISTANCE_FRACTION, Packed
from steadfit.mixture.em.prior import LEAST_POOLED_VARIANCE, Prior
from steadfit.mixture.em.summing import ROUNDINGS, centre_moments
from steadfit.mixture.families.covariance_forms import (
    FEW_COLUMNS,
    CovarianceForm,
    whitening_factors,
)
from steadfit.mixture.families.gaussians import Gaussians, log_norm
from steadfit.mixture.search.sample import SEARCH_PRECISION, SearchSample

_LEAST_VARIANCE = 1e-20
_NO_EXTRA_LOGS, _LARGEST = np.empty((0, 0)), MAX_DISTANCE_FRACTION * float(np.finfo(float).max)
_ROUNDING = ROUNDINGS * float(np.finfo(float).eps)


class GeneralSteps:
    """Iterates EM on the sample through `m_step`, for any covariance form and column family."""

    mixture: Gaussians

    def __init__(
        self, sample: SearchSample, form: CovarianceForm, moments: Moments, dof: float
    ) -> None:
        self._sample, self._form, self.moments, self._dof = sample, form, moments, dof

    def step(self, prior: Prior) -> float:
        """Take an M-step and an E-step, and return the log-likelihood."""
        sample = self._sample
        regulariser = Regularisation(prior, 0.0, _LEAST_VARIANCE, independent=sample.independent)
        self.mixture = m_step(self._form, self.moments, regulariser, self._dof)
        self.moments = sample.data.moments(replace(self.mixture, quantisation=sample.quantisation))
        return self.moments.log_likelihood


def make_steps(
    sample: SearchSample, form: CovarianceForm, moments: Moments, dof: float
) -> "GeneralSteps | CompiledSteps":
    """Return the object that takes EM's steps: `CompiledSteps` if it applies, or `GeneralSteps`."""
    if not (form.is_free and sample.statistics is None and len(sample.quantisation) <= FEW_COLUMNS):
        return GeneralSteps(sample, form, moments, dof)
    return CompiledSteps(sample, form, moments, dof)


class CompiledSteps:
    """Iterates EM on the sample in compiled kernels: a fast path for few Gaussian columns.

    There, the NumPy code of `m_step` and `pack` takes many times as long as the E-step. This does
    the same work in place, for plain full or diagonal covariances.
    """

    def __init__(
        self, sample: SearchSample, form: CovarianceForm, moments: Moments, dof: float
    ) -> None:
        (k, d), self._sample, self._form = moments.means.shape, sample, form
        scatter, self._log_norm = moments.scatter.reshape(k, -1, d), float(log_norm(dof, d))
        self._moments = moments.counts.copy(), moments.means.copy(), scatter.copy()
        self._weights, self._covariances = np.empty(k), np.empty(scatter.shape)
        scaler = np.arange(d), np.zeros(d), np.ones(d)
        own = padded_zeros(k, d, np.float64), np.empty(scatter.shape), np.empty((k, d))
        limits = float(dof), _LARGEST, math.log(SEARCH_PRECISION)
        self._model = Packed(*scaler, *own, np.empty(k), np.empty(k), *limits)
        self._sums = empty_sums(self._model, form.dense)

    def step(self, prior: Prior) -> float:
        """Run an M-step and an E-step, and return the log-likelihood."""
        model, (totals, counts, masses, first, second) = self._model, self._sums
        sample, strengths = self._sample, (prior.pooled_strength, prior.diagonal_strength)
        rows, quantisation = (sample.points, sample.weights), sample.quantisation
        _m_step(self._moments, *strengths, self._weights, self._covariances)
        if model.factors.shape[1] == 1:
            np.power(self._covariances, -0.5, model.factors)
        elif not whitening_factors(self._covariances, model.factors):
            raise np.linalg.LinAlgError("A covariance is not positive definite.")
        _pack_in_place(self._weights, self._moments[1], self._log_norm, quantisation, model[3:8])
        for sums in self._sums:
            sums.fill(0)
        fused_e_step(*rows, tuple(model), _NO_EXTRA_LOGS, math.inf, False, self._sums)
        counts = masses if model.dof == math.inf else counts
        centre_moments((counts, masses, first, second), _ROUNDING, quantisation, self._moments)
        return float(totals[LOG_LIKELIHOOD])

    @property
    def moments(self) -> Moments:
        """Return the moments of the last E-step, which the next one overwrites."""
        (counts, means, scatter), totals = self._moments, self._sums[0].tolist()
        scatter = self._in_form(scatter)
        return Moments(counts, means, scatter, totals[LOG_LIKELIHOOD], totals[ENTROPY])

    @property
    def mixture(self) -> Gaussians:
        """Return the mixture of the last M-step."""
        means = self._model.means[:, : len(self._model.columns)].copy()
        covariances = self._in_form(self._covariances)
        return Gaussians(self._form, self._weights, means, covariances, self._model.dof)

    def _in_form(self, values: Array) -> Array:
        return values if self._form.dense else values[:, 0]


@kernel
def _m_step(
    moments: tuple[Array, ...],
    pooled_strength: Array,
    diagonal_strength: float,
    weights: Array,
    covariances: Array,
) -> None:
    """Run the compiled M-step: write the weights and the shrunk covariances (k, 1 or d, d)."""
    optimise_for_size()
    counts, _, scatter = moments
    (k, height, d), rows = scatter.shape, 0.0
    for c in range(k):
        rows += counts[c]
    for i in range(height):
        for j in range(d):
            whole, is_variance = 0.0, height == 1 or i == j
            for c in range(k):
                whole += scatter[c, i, j]
            uncorrelated = whole / rows + LEAST_POOLED_VARIANCE if is_variance else 0.0
            pooled = (whole + diagonal_strength * uncorrelated) / (rows + diagonal_strength)
            for c in range(k):
                strength = pooled_strength[c]
                shrunk = (scatter[c, i, j] + strength * pooled) / (counts[c] + strength)
                is_raised = is_variance and shrunk < _LEAST_VARIANCE
                covariances[c, i, j] = _LEAST_VARIANCE if is_raised else shrunk
    for c in range(k):
        weights[c] = counts[c] / rows


@kernel
def _pack_in_place(
    weights: Array, means: Array, log_norm: float, quantisation: Array, model: tuple[Array, ...]
) -> None:
    """Update a `Packed` mixture's means, offsets and constants in place, as `pack` sets them."""
    optimise_for_size()
    own_means, factors, offsets, constants, quantisation_terms = model
    k, height, d = factors.shape
    for c in range(k):
        constants[c], quantisation_terms[c] = math.log(weights[c]) + log_norm, 0.0
        for i in range(d):
            row = i if height > 1 else 0
            own_means[c, i], offsets[c, i] = means[c, i], 0.0
            constants[c] += math.log(factors[c, row, i])
            for j in range(i - row, i + 1):
                offsets[c, i] -= factors[c, row, j] * means[c, j]
                quantisation_terms[c] += factors[c, row, j] * factors[c, row, j] * quantisation[j]
