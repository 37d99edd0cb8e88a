"""The smallest extreme value distribution, which is that of the logarithm of a Weibull life."""

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.noise.distributions import Distribution, Influence

# Newton's step for a very early failure is far too long. This floor adds at most 0.1% to the
# information, and leaves the minimum where it is.
_LEAST_WEIGHT = 1e-3


class ExtremeValue(Distribution):
    """Noise that exceeds z with probability exp(−exp(z)). Its scale is 1 over Weibull's shape."""

    def cost(self, z: Array) -> Array:
        return 2 * (np.expm1(z) - z)

    def influence(self, z: Array) -> Influence:
        hazard = np.exp(z)
        return Influence(hazard - 1, np.maximum(hazard, _LEAST_WEIGHT), hazard)

    def row_costs(self, z: Array, sides: Array | None) -> Array:
        if sides is None:
            return self.cost(z)
        hazard = np.exp(z)
        costs = 2 * (hazard - (1 + z) * (sides == 0))
        # The logarithm of 1 − exp(−hazard), in a form that holds where the hazard underflows.
        below = np.flatnonzero(sides < 0)
        early = z[..., below] + np.log(special.exprel(-hazard[..., below]))
        costs[..., below] = -2 * np.where(np.isinf(hazard[..., below]), 0, early)
        return costs

    def deviance(self, z: Array, sides: Array | None) -> Array:
        return self.row_costs(z, sides) + 2 * (sides is None or sides == 0)

    def quantile(self, normal: Array) -> Array:
        return np.log(-special.log_ndtr(-normal))
