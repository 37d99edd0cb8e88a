"""The normal distribution of the noise, which is the base class of the others.

A distribution's methods take z, a residual in units of the noise's scale. A row's *side* is −1 if
the truth is below its reading, 1 if it is above, and 0 if the reading is exact.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.values import NoiseValues

LOG_TWO_PI = math.log(2 * math.pi)
_DIFFERENCE = 1e-4  # This step balances rounding against truncation in a second difference.
_LEAST_WEIGHT = 1e-30  # A limit that the curve satisfies by far keeps a weight that is not zero.
_OVERSHOOT = 2.0  # A step goes at most so many scales past a limit. A normal tail's never does.


class Influence(NamedTuple):
    """How each row pulls on the curve, in units of the noise's scale."""

    #: The influence function ψ: minus half the slope of the row's cost in the curve's value.
    score: Array
    #: The weight in iteratively reweighted least squares, and ψ's own slope.
    weight: Array
    curvature: Array

    @classmethod
    def of_limits(cls, cost: Callable[[Any], Array], distance: Array, sides: Array) -> Self:
        """Differentiate the cost of censored rows, which lie at this `distance` from the curve.

        `cost` is a function of how far the curve moves towards the side that the reading states.
        """
        step = _DIFFERENCE * np.maximum(distance, 1)
        behind, here, ahead = cost(-step), cost(0.0), cost(step)
        slope, curvature = (behind - ahead) / (4 * step), (behind - 2 * here + ahead) / step**2 / 2
        # A heavy tail is not convex, and Newton's step would go the wrong way there.
        weight = np.maximum(np.maximum(curvature, slope / (distance + _OVERSHOOT)), _LEAST_WEIGHT)
        return cls(sides * slope, weight, curvature)


class Distribution:
    """Normal noise, whose cost is the square of the residual."""

    def at(self, values: NoiseValues) -> Self:
        """Return the distribution with its shape set by these values."""
        return self

    def of_rows(self, rows: Array) -> Self:
        """Return the distribution of only these rows."""
        return self

    def cost(self, z: Array) -> Array:
        """Return the cost of exact readings. Near zero it is z²."""
        return z**2

    def influence(self, z: Array) -> Influence:
        """Return the derivatives of the cost of exact readings."""
        return Influence(z, *np.ones((2, *z.shape)))

    def limit_cost(self, margin: Array) -> Array:
        """Return the cost of censored readings, whose limits the curve passes by this `margin`."""
        return -2 * special.log_ndtr(margin)

    def row_costs(self, z: Array, sides: Array | None) -> Array:
        """Return the cost of each reading, exact or censored."""
        costs = self.cost(z)
        if sides is not None:
            rows = np.flatnonzero(sides)
            costs[..., rows] = self.of_rows(rows).limit_cost(-sides[rows] * z[..., rows])
        return costs

    def deviance(self, z: Array, sides: Array | None) -> Array:
        """Return minus twice the log of each exact z's density, or of each limit's probability."""
        return self.row_costs(z, sides) + LOG_TWO_PI * (sides is None or sides == 0)

    def initial_working(self, batch: Batch) -> Batch:
        """Return the rows weighted by their readings alone, for a search that has no curve yet."""
        return batch

    def confidence_band(self, fitted: Array, reach: Array) -> Array:
        """Return the ends (n, 2) of the curve's interval, which to first order is ± `reach`."""
        return np.column_stack([fitted - reach, fitted + reach])

    def quantile(self, normal: Array) -> Array:
        """Return the quantile at the level at which the normal distribution has this one."""
        return normal


NORMAL = Distribution()
