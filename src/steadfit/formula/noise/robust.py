"""Robust losses (M-estimators), which give outliers less weight."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.losses import Loss

OUTLIER_SCALES = 4.0  # Normal noise goes this far once in 16,000 rows.
_NORMAL_MAD = 0.6744897501960817
_LEAST_SCALE = 1e-12  # The least scale, as a share of y, for data that is exact but for outliers.
_CLIP_SCALES = 2.0  # In a test, an outlier counts as if it lay only so many scales from the curve.


@dataclass(frozen=True)
class Robust(Loss):
    """An M-estimator: a loss that grows more slowly than the square, so outliers count for less.

    Each group's `scale` is the median absolute deviation (MAD) of its readings from the curve,
    rescaled to estimate a standard deviation.
    """

    is_plain = False
    keeps_scatter = False
    allows_random_effects = False
    #: The tuning constant, in scales. Each value is 95% efficient on normal noise.
    tuning: ClassVar[float]

    scale: Array = field(default_factory=lambda: np.ones(1))

    def penalty(self, u: Array) -> Array:
        """Return the robust cost ρ(u), where u = |residual| / (tuning · scale). Near 0 it is u²."""
        raise NotImplementedError

    def irls_weight(self, u: Array) -> Array:
        """Return the IRLS weight ρ'(u) / 2u, which multiplies the squared residual."""
        raise NotImplementedError

    def curvature(self, u: Array) -> Array:
        """Return half the second derivative of the penalty."""
        raise NotImplementedError

    def _standardise(self, trial: Evaluation) -> Array:
        return np.abs(trial.residuals) / trial.batch.per_row(self.tuning * self.scale)

    def cost(self, trial: Evaluation) -> Array:
        unit = trial.batch.per_row((self.tuning * self.scale) ** 2)
        return self.penalty(self._standardise(trial)) * unit

    def working(self, trial: Evaluation) -> Batch:
        weight = np.sqrt(self.irls_weight(self._standardise(trial)))
        return trial.batch.reweighted(trial.batch.weighted(weight))

    def initial_working(self, batch: Batch) -> Batch:
        """Return the rows with likely outliers downweighted, before any curve has been fitted.

        A reading loses weight as it departs from the running median of seven rows along the first
        column.
        """
        order, ranks = batch.sorting(0)
        y, rows = batch.y[order], np.arange(batch.n_rows)
        first, end = batch.per_row(batch.spans).T
        # Seven neighbours, mirrored at each end of the row's own group.
        near = first + np.abs(rows + np.arange(-3, 4)[:, None] - first)
        near = np.maximum(end - 1 - np.abs(end - 1 - near), first)
        departure = np.abs(y - np.partition(y[near], 3, axis=0)[3])
        usual = _upper_medians(batch, np.abs(y[np.minimum(rows + 1, end - 1)] - y), 0)
        usual += _LEAST_SCALE * batch.group_max(np.abs(y)) + np.finfo(float).tiny
        weight = 1 / (1 + (departure / batch.per_row(5 * usual)) ** 2)
        return batch.reweighted(batch.weighted(weight[ranks]))

    def adapt(self, trial: Evaluation) -> Self:
        batch = trial.batch
        spread = _upper_medians(batch, np.abs(trial.residuals), trial.params.shape[1])
        size = batch.group_sum(np.abs(batch.weighted(batch.y))) / batch.sizes
        least = _LEAST_SCALE * size + np.finfo(float).tiny
        return replace(self, scale=np.fmax(spread / _NORMAL_MAD, least))

    def take(self, groups: Array) -> Self:
        return replace(self, scale=self.scale[groups])

    def common_loss(self, *trials: Evaluation) -> Loss:
        """Return Cauchy's loss at the trials' smallest scale, for comparing different minima.

        Huber's loss would favour a minimum whose curve passes through one wild outlier.
        """
        return Cauchy(np.min([self.adapt(trial).scale for trial in trials], axis=0))

    def knows_variance(self, sigma_is_given: bool) -> bool:
        return False

    def conflict(self, has_sigma: bool, transformed: bool, descends: bool) -> str:
        reason = "estimates its own scale, which only " + setting("solver", "lm") + " does"
        return reason if descends else ""

    def variance_sums(self, trial: Evaluation) -> Array:
        """Return each group's sums of ψ², ψ/r and dψ/dr, from which `huber_variance` is computed.

        r is a residual, and ψ(r) is the influence function: half the slope of the loss.
        """
        u = self._standardise(trial)
        irls_weight = self.irls_weight(u)
        terms = [(trial.residuals * irls_weight) ** 2, irls_weight, self.curvature(u)]
        return trial.batch.group_sum(np.array(terms))

    def variance(self, squares: Array, sums: Array, n_rows: Array, residual_dof: Array) -> Array:
        return huber_variance(sums, n_rows, residual_dof)

    def noise_squares(self, trial: Evaluation, cost: float) -> float:
        influence, _, curvature = self.variance_sums(trial).sum(axis=1)
        return float(influence / curvature * trial.batch.n_rows)

    def noise_sd(self, variance: Array) -> Array:
        return np.where(np.isnan(variance), np.nan, self.scale)

    def log_factors(self, trial: Evaluation, working: Batch) -> Array:
        return np.full(len(working), np.nan)

    def outlier_rows(self, trial: Evaluation) -> Array:
        return np.flatnonzero(self._standardise(trial) * self.tuning > OUTLIER_SCALES)

    def downweighted(self, trial: Evaluation, working: Batch) -> Batch:
        excess = np.maximum(self._standardise(trial) * self.tuning / _CLIP_SCALES, 1)
        weight = np.minimum(working.weighted(1.0), trial.batch.weighted(1 / excess))
        return trial.batch.reweighted(weight)

    def figures(self, noise: float) -> dict[str, float]:
        return {"scale": noise}


def huber_variance(sums: Array, n_rows: Array, residual_dof: Array) -> Array:
    """Return the variance that multiplies (JᵀWJ)⁻¹ to give an M-estimate's covariance.

    This is Huber's (1981) asymptotic variance E[ψ²] / E[ψ']² with his small-sample correction,
    times the mean IRLS weight to offset the weights in W. `sums` comes from `Robust.variance_sums`.
    """
    influence, irls_weight, curvature = sums / n_rows
    correction = 1 + (1 - residual_dof / n_rows) * (1 - curvature) / curvature
    return correction**2 * influence * n_rows / residual_dof * irls_weight / curvature**2


def _upper_medians(batch: Batch, values: Array, skipped: int) -> Array:
    """Return each group's median of `values`, less its `skipped` − 1 smallest ones.

    A fit of p parameters can make p residuals zero, which would bias a robust scale low.
    """
    ordered = values[batch.order_by(values)] if len(batch) > 1 else np.sort(values)
    middle = 2 * batch.edges[:-1] + np.minimum(max(skipped - 1, 0), batch.sizes - 1) + batch.sizes
    return (ordered[(middle - 1) // 2] + ordered[middle // 2]) / 2


class Huber(Robust):
    """Huber's loss is the square of a small residual, and grows in proportion to a large one."""

    name = "huber"
    tuning = 1.345

    def penalty(self, u: Array) -> Array:
        return np.where(u <= 1, u**2, 2 * u - 1)

    def irls_weight(self, u: Array) -> Array:
        return 1 / np.maximum(u, 1)

    def curvature(self, u: Array) -> Array:
        return 1.0 * (u <= 1)


class SoftL1(Robust):
    """The pseudo-Huber loss passes smoothly from the square to the absolute value."""

    name = "soft_l1"
    tuning = 1.287

    def penalty(self, u: Array) -> Array:
        return 2 * u**2 / (np.hypot(1, u) + 1)

    def irls_weight(self, u: Array) -> Array:
        return 1 / np.hypot(1, u)

    def curvature(self, u: Array) -> Array:
        return self.irls_weight(u) ** 3


class Cauchy(Robust):
    """Cauchy's loss grows as a logarithm, so that a far outlier has almost no influence."""

    name = "cauchy"
    tuning = 2.385

    def penalty(self, u: Array) -> Array:
        return np.log1p(u**2)

    def irls_weight(self, u: Array) -> Array:
        return 1 / (1 + u**2)

    def curvature(self, u: Array) -> Array:
        return (2 * self.irls_weight(u) - 1) * self.irls_weight(u)


class Bisquare(Robust):
    """Tukey's bisquare (biweight) gives no weight to a residual beyond its tuning constant."""

    name = "bisquare"
    tuning = 4.685

    def penalty(self, u: Array) -> Array:
        square = np.minimum(u, 1) ** 2
        return square * (1 - square + square**2 / 3)

    def irls_weight(self, u: Array) -> Array:
        return (1 - np.minimum(u, 1) ** 2) ** 2

    def curvature(self, u: Array) -> Array:
        square = np.minimum(u, 1) ** 2
        return (1 - square) * (1 - 5 * square)
