"""The size of the noise that scales each group's errors, and its degrees of freedom."""

from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.noise.correlated import effective_dof
from steadfit.formula.noise.counts import Binomial
from steadfit.formula.noise.losses import Loss
from steadfit.formula.noise.robust import HeavyTailed
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import count_choices
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_ROWS_SPENT = 8  # The rows that a chosen kind of noise costs. With 2, some intervals covered 92%.
_DISPERSION_LEVEL = 0.05  # Finney's level for taking a heterogeneity factor into the errors.
_SPARSE = 0.1  # One stray count in a row of less variance would swamp Pearson's statistic.
_LEAST_DRIFT_DOF = 1.0  # With fewer, t's quantiles explode, and intervals open but cover no better.


class _InfluenceSums(NamedTuple):
    """The sums of ψ², ψ/r and dψ/dr, where ψ(r) is half the slope of a residual's cost."""

    squares: Array
    weight: Array
    curvature: Array
    n_censored: Array


class _PearsonSums(NamedTuple):
    """Pearson's statistic, and the number and the excess kurtosis of the counts that are in it."""

    statistic: Array
    n_rows: Array
    kurtosis: Array


def noise_sums(spec: Specification, fit: Residuals) -> Array:
    """Return the sums (k, groups) that `residual_variance` needs, beside the sum of squares."""
    loss, batch = fit.loss, fit.problem.batch
    if loss.is_gaussian:
        return np.empty((0, len(batch)))
    if counts := loss.counts:
        variances = counts.count_variance(batch, fit.trial.fitted)
        told = (variances > _SPARSE) & loss.is_exact(batch)
        if isinstance(counts, Binomial):  # A single trial cannot scatter more than it does.
            has_shares = batch.per_row(batch.group_max((batch.y > 0) & (batch.y < 1)))
            told &= (batch.weighted(1.0) > 1) & (has_shares | (spec.noise.trials is not None))
        return batch.group_sum(
            np.where(told, _PearsonSums(fit.weighted**2, 1.0 * told, 1 / variances), 0)
        )
    found = loss.standardise(fit.trial)
    score, weight, curvature = loss.influence(found)
    censored = 1.0 * loss.is_uninformative(batch)
    terms = _InfluenceSums((score * found.values.scale) ** 2, weight, curvature, censored)
    return batch.group_sum(np.array(terms))


def residual_variance(
    loss: Loss, squares: Array, sums: Array, n_rows: Array, residual_dof: Array
) -> tuple[Array, Array]:
    """Return the variance that multiplies (JᵀWJ)⁻¹, and its degrees of freedom."""
    dof = residual_dof
    if loss.is_gaussian:
        variance = squares / dof
    elif loss.counts:
        dispersion, p_values = pearson_dispersion(sums, n_rows - dof)
        is_clear = (p_values < _DISPERSION_LEVEL) & loss.counts.has_dispersion
        variance = np.where(is_clear, dispersion, 1.0)
        is_known = loss.counts.has_dispersion and not loss.correlation
        dof = np.where(is_known & (variance == 1), np.inf, dof)
    else:
        influence = _InfluenceSums(*sums)
        variance, dof = loss.values.scale**2 * np.ones(len(dof)), dof - influence.n_censored
        if isinstance(loss.distribution, HeavyTailed):
            variance = _huber_variance(influence, n_rows, residual_dof)
        if loss.is_chosen:
            variance = variance * (1 + _ROWS_SPENT * count_choices(loss.values) / residual_dof)
    if loss.correlation:
        effective = effective_dof(loss.values.correlation, dof, n_rows - residual_dof)
        dof = np.maximum(effective, np.minimum(dof, _LEAST_DRIFT_DOF))
    return variance, dof


def pearson_dispersion(sums: Array, n_parameters: Array) -> tuple[Array, Array]:
    """Return Pearson's statistic over its degrees of freedom, and the chance of a larger one.

    `sums` are the `noise_sums` of counts. Small counts make the statistic vary more than χ², which
    Satterthwaite's scaling allows for. The chance is NaN if there are no degrees of freedom.
    """
    statistic, n_rows, kurtosis = sums
    dof = np.where(n_rows > n_parameters, n_rows - n_parameters, np.nan)
    dispersion, effective = statistic / dof, dof / (1 + kurtosis / n_rows / 2)
    return dispersion, special.chdtrc(effective, dispersion * effective)


def shows_scatter(loss: Loss, sums: Array) -> Array | bool:
    """Return whether each group's cost tests its fit, which that of single trials does not."""
    return _PearsonSums(*sums).n_rows > 0 if isinstance(loss.counts, Binomial) else True


def _huber_variance(sums: _InfluenceSums, n_rows: Array, residual_dof: Array) -> Array:
    """Return the variance that multiplies (JᵀWJ)⁻¹ to give an M-estimate's covariance.

    This is Huber's (1981) asymptotic variance E[ψ²] / E[ψ']² with his small-sample correction,
    times the mean IRLS weight to offset the weights in W.
    """
    influence, irls_weight, curvature, _ = np.array(sums) / n_rows
    correction = 1 + (1 - residual_dof / n_rows) * (1 - curvature) / curvature
    return correction**2 * influence * n_rows / residual_dof * irls_weight / curvature**2


def robust_squares(spec: Specification, fit: Residuals) -> float:
    """Return what stands for the residual sum of squares in an F-test of nested robust fits."""
    sums = _InfluenceSums(*noise_sums(spec, fit).sum(axis=1))
    return float(sums.squares / sums.curvature * fit.problem.batch.n_rows)


def noise_sd(loss: Loss, variance: Array) -> Array:
    """Return the scale of a new reading of weight 1, where the variance function is 1."""
    if not isinstance(loss.distribution, HeavyTailed):
        return np.sqrt(variance)
    is_heavy = loss.is_robust | (loss.values.tails < np.inf)
    return np.where(is_heavy & ~np.isnan(variance), loss.values.scale, np.sqrt(variance))


def count_noise_parameters(loss: Loss, nuisance: Array) -> float:
    """Return how many parameters these noise values (groups, k) add to an AIC, beside its size."""
    shapes = np.floor(count_choices(NoiseValues.of(nuisance))).sum() if loss.is_chosen else 0
    has_theta = loss.counts is not None and not loss.counts.has_dispersion
    return float(shapes + len(nuisance) * (has_theta + (loss.correlation is not None)))
