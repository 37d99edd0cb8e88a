"""Losses for a target that is a number."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import xlogy

from steadfit.cascade.data.encoding import Standardiser
from steadfit.cascade.objectives.base import IDENTITY, Link, LogLink, Objective
from steadfit.core.metrics import root_mean_square, scores

# The standardised target is rounded to so many steps a unit. Otherwise a change of units would
# move its last digits, and so break ties between splits differently.
_GRID = 2**12
#: Standardising rounds the target by less than this.
ROUNDING = 1 / _GRID
# A standardised error below these is treated as if its loss were smooth.
_SMOOTH_ERROR, _HUBER_ERROR = 0.02, 0.2
# No rate is predicted to be below this share of the mean, as a count would then be impossible.
_LEAST_RATE = 1e-4
# A base's prediction that is not positive has no logarithm, and gets this standardised value.
_LOWEST_LOG = -6.0


@dataclass(frozen=True)
class SquaredObjective(Objective):
    """Minimises the squared error, and so predicts the mean."""

    name = "squared"
    key = "rmse"
    additive = True
    link: ClassVar[Link | None] = None
    #: What each value of the target must be, in words and as a test.
    domain: ClassVar[tuple[str, Callable[[np.ndarray], np.ndarray]]] = ("a number", np.isfinite)

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        mean = float(y[0] + np.average(y - y[0], weights=weights))
        return cls(Standardiser(mean, root_mean_square(y - mean, weights) or 1.0))

    def standardise(self, y: np.ndarray, exactly: bool) -> np.ndarray:
        values = self.target.apply(y)
        return values if exactly else np.round(values * _GRID) / _GRID

    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (y - predicted) ** 2

    def to_measure(self, loss: float) -> float:
        return self.target.scale * math.sqrt(loss)

    def scores(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, float]:
        return scores(actual, predicted, weights)


SQUARED = SquaredObjective(IDENTITY)


@dataclass(frozen=True)
class LogStandardiser(Standardiser):
    """Standardises a positive value's logarithm."""

    def apply(self, values: np.ndarray) -> np.ndarray:
        positive = values > 0
        return np.where(positive, super().apply(np.log(np.where(positive, values, 1))), _LOWEST_LOG)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(super().undo(values), np.log(np.finfo(float).max) - 1))


@dataclass(frozen=True)
class RelativeObjective(SquaredObjective):
    """Minimises the squared error of logarithms, so that 10% off counts alike at every size."""

    name = "relative"
    key = "log_rmse"
    domain = ("above zero", lambda y: y > 0)

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        plain = SquaredObjective.of(np.log(y), weights).target
        return cls(LogStandardiser(plain.centre, plain.scale))

    def scores(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, float]:
        own = root_mean_square(np.log(actual) - np.log(predicted), weights)
        return {self.key: own, **scores(actual, predicted, weights)}


@dataclass(frozen=True)
class AbsoluteObjective(SquaredObjective):
    """Minimises the absolute error, and so predicts the median."""

    name = "absolute"
    key = "mae"
    predicts_mean = False
    link = IDENTITY

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        median = _median(y, weights)
        # An outlier would inflate a mean deviation, and `_GRID` would then round other rows away.
        deviations = np.abs(y - median)
        scale = float(np.median(deviations[deviations > 0])) if deviations.any() else 1.0
        return cls(Standardiser(median, scale))

    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.abs(y - predicted)

    def to_measure(self, loss: float) -> float:
        return self.target.scale * loss

    def best_constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array(_median(y, weights))

    def derivatives(self, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curvature = self.irls_weights(y, predicted)
        return (predicted - y) * curvature, curvature

    def irls_weights(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return 1 / np.maximum(np.abs(y - predicted), _SMOOTH_ERROR)

    def for_booster(self, y: np.ndarray, monotone: bool) -> tuple[np.ndarray, dict[str, Any]]:
        # LightGBM's own absolute error sets each leaf afresh, which would break a constraint.
        return y, {"objective": "huber", "alpha": _HUBER_ERROR} if monotone else {"objective": "l1"}


def _median(y: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(y, 0.5, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True)
class TweedieObjective(SquaredObjective):
    """Minimises the Tweedie deviance, under which the variance is a `power` of the mean."""

    name = "tweedie"
    key = "deviance"
    additive = False
    link = LogLink()
    domain = ("zero or more", lambda y: y >= 0)
    power: ClassVar[float] = 1.5

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        mean = float(np.average(y, weights=weights))
        return cls(Standardiser(mean, mean or 1.0))

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        return self.target.centre * _rates(predicted)

    def bounds_in_units(self, predicted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Convert predictions and bounds to the target's units. A negligible bound becomes 0."""
        rates = np.where(bounds + 1 > _LEAST_RATE, bounds + 1, 0)
        return np.column_stack([self.in_units(predicted), self.target.centre * rates])

    def deviances(self, actual: np.ndarray, mean: np.ndarray) -> np.ndarray:
        one, two = 1 - self.power, 2 - self.power
        return 2 * (actual**two / (one * two) - actual * mean**one / one + mean**two / two)

    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return self.deviances(np.maximum(y + 1, 0), _rates(predicted))

    def to_measure(self, loss: float) -> float:
        return float(self.target.scale ** (2 - self.power) * loss)

    def scores(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, float]:
        deviances = self.deviances(actual, np.maximum(predicted, np.finfo(float).tiny))
        own = float(np.average(deviances, weights=weights))
        return {self.key: own, **scores(actual, predicted, weights)}

    def derivatives(self, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates = _rates(predicted)
        return (predicted - y) * rates ** (1 - self.power), rates ** (2 - self.power)

    def irls_weights(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return _rates(predicted) ** -self.power

    def for_booster(self, y: np.ndarray, monotone: bool) -> tuple[np.ndarray, dict[str, Any]]:
        return np.maximum(y + 1, 0), {"objective": self.name, "tweedie_variance_power": self.power}


def _rates(predicted: np.ndarray) -> np.ndarray:
    return np.maximum(predicted + 1, _LEAST_RATE)


@dataclass(frozen=True)
class PoissonObjective(TweedieObjective):
    """Minimises the Poisson deviance, and so predicts the mean of a count."""

    name = "poisson"
    power = 1.0

    def deviances(self, actual: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (xlogy(actual, actual) - xlogy(actual, mean) - actual + mean)


REGRESSION_OBJECTIVES = {
    "squared": SquaredObjective,
    "absolute": AbsoluteObjective,
    "relative": RelativeObjective,
    "poisson": PoissonObjective,
    "tweedie": TweedieObjective,
}
