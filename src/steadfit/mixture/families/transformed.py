"""The families of measurements, ratings and counts, whose scores may be correlated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import boxcox, ndtri

from steadfit.core.types import Array
from steadfit.mixture.families.family import TransformedFamily

# Powers of a positive value, and powers of the distance from an origin just beyond the values.
_POWERS, _SHIFTED_POWERS = (0.0, 0.5, 0.25, -0.5, -1.0, 2.0), (0.0, 1 / 3)
# How far beyond the values that origin lies, as a share of the way from their end to their median.
_MARGINS = (0.02, 0.2, 1.0)


@dataclass(frozen=True)
class GaussianFamily(TransformedFamily):
    name = "gaussian"

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        return [cls()]

    def scores(self, values: Array) -> Array:
        return values


class StudentFamily(GaussianFamily):
    """Student's t. The transformed columns of a mixture share their degrees of freedom."""

    name = "student"


@dataclass(frozen=True)
class SkewedFamily(TransformedFamily):
    """The Box-Cox transform of (value - origin) / unit. A negative unit suits a left tail.

    Nearer to the origin than `edge` units, the score goes on as a straight line, so that a new row
    may have any value.
    """

    name = "skewed"
    stored = "power", "origin", "unit", "edge"
    n_fitted = 1
    power: float
    origin: float
    unit: float
    edge: float

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        low, middle, high = np.quantile(values, [0, 0.5, 1])
        choices = [(power, 0.0, low) for power in _POWERS if low > 0]
        for end in (low, high):
            reach = middle - end or values.mean() - end
            choices += [(p, end - m * reach, end) for p in _SHIFTED_POWERS for m in _MARGINS]
        return [
            cls(power, origin, middle - origin, (end - origin) / (middle - origin))
            for power, origin, end in choices
            if end != origin
        ]

    def scores(self, values: Array) -> Array:
        ratios = (values - self.origin) / self.unit
        clipped = np.maximum(ratios, self.edge)
        curved = boxcox(clipped, self.power) + (ratios - clipped) * self.edge ** (self.power - 1)
        return np.sign(self.unit) * curved

    def log_jacobian(self, values: Array) -> Array:
        clipped = np.maximum((values - self.origin) / self.unit, self.edge)
        return (self.power - 1) * np.log(clipped) - np.log(abs(self.unit))


class CountFamily(SkewedFamily):
    """Whole numbers from 0, under a variance-stabilising power.

    That is a square root for Poisson counts, and nearer to a logarithm for those that vary more.
    """

    name = "count"

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        return [cls(power, -1.0, 1.0, 0.5) for power in (0.5, 0.0, 0.25, 1.0)]


@dataclass(frozen=True)
class BoundedFamily(TransformedFamily):
    """The probit of values that fill a range, as percentages and days of the month do.

    Within `edge` of either end, the score goes on as a straight line.
    """

    name = "bounded"
    stored = "low", "span", "edge"
    n_fitted = 2
    low: float
    span: float
    edge: float

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        edge = max(0.5 / len(np.unique(values)), 0.005)
        span = np.ptp(values) / (1 - 2 * edge)
        return [cls(values.min() - edge * span, span, edge)]

    def _parts(self, values: Array) -> tuple[Array, Array, Array]:
        places = (values - self.low) / self.span
        clipped = places.clip(self.edge, 1 - self.edge)
        quantiles = ndtri(clipped)
        return quantiles, places - clipped, np.sqrt(2 * np.pi) * np.exp(quantiles**2 / 2)

    def scores(self, values: Array) -> Array:
        quantiles, beyond, slopes = self._parts(values)
        return quantiles + beyond * slopes

    def log_jacobian(self, values: Array) -> Array:
        return np.log(self._parts(values)[2] / self.span)


@dataclass(frozen=True, eq=False)
class OrdinalFamily(TransformedFamily):
    """A few ordered levels, each of which covers one unit of a latent scale."""

    name = "ordinal"
    stored = ("levels",)
    levels: Array

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        return [cls(np.unique(values))]

    def scores(self, values: Array) -> Array:
        return np.interp(values, self.levels, np.arange(len(self.levels)))

    def resolution(self, distinct: Array, counts: Array, step: float) -> float:
        return 1.0
