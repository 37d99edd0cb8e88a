"""The base class of the losses that estimate parameters of the noise along with the curve."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.losses import SQUARED, Loss

_ROOT_STEPS, _ROOT_ACCURACY = 60, 1e-13


@dataclass(frozen=True)
class AdaptiveLoss(Loss, ABC):
    """A loss that estimates noise parameters from all of a group's rows, held in memory.

    The `base` loss says how the noise grows with the curve. Its weights are computed at the curve
    parameters last given to `adapt`, and stay fixed so that costs before and after a step compare.
    """

    is_plain = False
    streams = False
    keeps_scatter = False
    allows_random_effects = False

    base: Loss = SQUARED
    #: Whether all groups have one estimate, as they do in a joint fit.
    is_pooled: bool = False
    #: The curve parameters (groups, p) given to `adapt`, and the noise parameters (groups, k).
    adapted_at: Array | None = None
    nuisance: Array = field(default_factory=lambda: np.empty((1, 0)))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.base.name

    @abstractmethod
    def estimate_noise(self, trial: Evaluation, weighted: Batch) -> Array:
        """Estimate each group's noise parameters (groups, k) from the residuals of `trial`.

        `weighted` is the trial's rows, with the weights that the `base` loss gives them.
        """

    def adapt(self, trial: Evaluation) -> Self:
        nuisance = self.estimate_noise(trial, self.base.working(trial))
        return replace(self, adapted_at=trial.params, nuisance=nuisance)

    def noise_estimates(self, count: int) -> Array:
        return self.nuisance

    def with_estimates(self, nuisance: Array) -> Self:
        return replace(self, nuisance=nuisance)

    def take(self, groups: Array) -> Self:
        adapted_at = None if self.adapted_at is None else self.adapted_at[groups]
        return replace(self, adapted_at=adapted_at, nuisance=self.nuisance[groups])

    def with_pooled_noise(self) -> Self:
        return replace(self, is_pooled=True)

    def common_loss(self, *trials: Evaluation) -> Loss:
        """Return the loss with each group's noise estimated from the trial that fits it best."""
        costs = np.nan_to_num([one.batch.group_sum(one.residuals**2) for one in trials], nan=np.inf)
        params = np.choose(costs.argmin(axis=0)[:, None], [one.params for one in trials])
        return self.adapt(replace(trials[0], params=params))

    def conflict(self, has_sigma: bool, transformed: bool, descends: bool) -> str:
        reason = "is estimated with the curve, which only " + setting("solver", "lm") + " does"
        return reason if descends else ""

    def initial_working(self, batch: Batch) -> Batch:
        return self.base.initial_working(batch)

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        return self.base.invalid_readings(y)

    def relative_sd(self, fitted: Array) -> Any:
        return self.base.relative_sd(fitted)

    def scale_residuals(self, residuals: Array, fitted: Array) -> tuple[Array, str, str]:
        return self.base.scale_residuals(residuals, fitted)

    def adapted_trial(self, trial: Evaluation) -> Evaluation:
        """Return the curve on this trial's rows, at the parameters last given to `adapt`."""
        if self.adapted_at is None or self.adapted_at is trial.params:
            return trial
        return replace(trial, params=self.adapted_at)

    def base_rows(self, trial: Evaluation) -> Batch:
        """Return the rows weighted by the `base` loss, at the parameters last given to `adapt`."""
        return self.base.working(self.adapted_trial(trial))

    def total(self, batch: Batch, values: Array) -> Array:
        """Return each group's sum of `values`, or for pooled noise the sum over all groups."""
        sums = batch.group_sum(values)
        return sums.sum(axis=-1, keepdims=True) + 0 * sums if self.is_pooled else sums


def regula_falsi(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Return the root of each element of a rising function, or the bracket's end nearest to it.

    Regula falsi (false position) narrows the bracket at the zero of the secant through its ends.
    The Illinois rule halves the value at an end that is kept twice running, so both ends move.
    """
    below, above = function(low), function(high)
    low, high = np.where(above <= 0, high, low), np.where(below >= 0, low, high)
    guess, moved = (low + high) / 2, np.zeros(len(low))
    for _ in range(_ROOT_STEPS):
        value = function(guess)
        side = np.where(value > 0, 1, -1)
        stale = np.where(side == moved, 0.5, 1)
        low, below = np.where(side < 0, guess, low), np.where(side < 0, value, below * stale)
        high, above = np.where(side > 0, guess, high), np.where(side > 0, value, above * stale)
        share = np.clip(np.nan_to_num(below / (below - above), nan=0.5), 0, 1)
        # A very lopsided function is bisected until its bracket is narrow.
        share = np.where(high - low > 1, 0.5, share)
        previous, guess, moved = guess, low + share * (high - low), side
        if not (np.abs(guess - previous) > _ROOT_ACCURACY).any():
            break
    return guess
