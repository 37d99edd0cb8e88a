"""How formulas are compared: by the length of a message that gives the formula and its misses.

The score is the BIC, plus a charge for naming the formula among all that could have been tried.
"""

import math
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array

#: For being anything but a constant. It keeps the best of thousands from winning on noise.
_NON_CONSTANT_PENALTY = 6.0
_POSITION_PENALTY = (
    3.0  # For saying where a parameter stands, on top of the BIC's charge for its value.
)
_ROUNDING = (
    1e-10  # Misses below this share of the readings are rounding, and tell no two fits apart.
)
_N_FLOORS, _SMALLEST_FLOOR = 16, 1e-30
#: What another kind of noise must gain to be believed.
_NOISE_MODEL_PENALTY = 12.0


@dataclass(frozen=True)
class Target:
    """The readings. Their noise is in proportion to √(curve² + floor²), so even if that is inf."""

    y: Array
    weight: Array  # Its geometric mean is 1, so that scores under any two floors compare.
    floor: float = math.inf

    @classmethod
    def homoscedastic(cls, y: Array) -> "Target":
        return cls(y, np.ones(len(y)))

    def with_noise_floor(self, floor: float, curve: Array) -> "Target":
        if floor == math.inf:
            return Target.homoscedastic(self.y)
        logs = np.log(np.hypot(curve, floor))
        return Target(self.y, np.exp(logs.mean() - logs), floor)

    def proportional(self, curve: Array) -> "Target":
        return self.with_noise_floor(_SMALLEST_FLOOR * np.abs(curve).max(), curve)

    def select_noise_model(self, curve: Array) -> "Target":
        """With the noise that this curve's misses show: `self`, unless that is clearly wrong."""
        sizes = np.abs(curve)
        if not 0 < sizes.max() < math.inf or self.is_exact(self.cost(curve)):
            return self
        floors = np.geomspace(
            sizes.max(), max(sizes.min(), _SMALLEST_FLOOR * sizes.max()) / 4, _N_FLOORS
        )

        def description_length(target: Target) -> float:
            return target.deviance(target.cost(curve)) + _NOISE_MODEL_PENALTY * (
                target.floor < math.inf
            )

        best = min(
            (self.with_noise_floor(floor, curve) for floor in [math.inf, *floors]),
            key=description_length,
        )
        margin = _NOISE_MODEL_PENALTY if max(best.floor, self.floor) < math.inf else 0
        return best if description_length(best) + margin < description_length(self) else self

    def cost(self, curve: Array) -> float:
        return float(np.sum((self.weight * (self.y - curve)) ** 2))

    def is_exact(self, cost: float) -> bool:
        return cost <= self._rounding_cost

    def deviance(self, cost: float) -> float:
        return len(self.y) * math.log(max(cost, self._rounding_cost) / len(self.y))

    def variance(self, cost: float, n_parameters: int) -> float:
        return max(cost, self._rounding_cost) / max(len(self.y) - n_parameters, 1)

    @cached_property
    def parameter_penalty(self) -> float:
        return math.log(len(self.y)) + _POSITION_PENALTY

    def penalty(self, n_parameters: int, complexity: float) -> float:
        """For a formula. The last part is Hurvich and Tsai's correction for few rows."""
        spare = len(self.y) - n_parameters - 1
        if spare <= 0:
            return math.inf
        small_sample = 2 * n_parameters * (n_parameters + 1) / spare
        structure = complexity + _NON_CONSTANT_PENALTY if complexity else 0
        return n_parameters * self.parameter_penalty + structure + small_sample

    @cached_property
    def _rounding_cost(self) -> float:
        return max(float(np.sum((_ROUNDING * self.weight * self.y) ** 2)), 1e-300)


class RidgeSmoother:
    """A flexible model of what a formula leaves over: ridge regression on bumps of a few widths."""

    _CENTRES, _WIDTHS, _RIDGES = 96, (0.04, 0.12, 0.4, 1.2), (1e-5, 1e-3, 1e-1)

    def __init__(self, x: Array) -> None:
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in x]).T / x.shape[1]
        order = np.lexsort(x)
        centres = ranks[order[np.unique(np.linspace(0, len(order) - 1, self._CENTRES, dtype=int))]]
        distances = ((ranks[:, None] - centres) ** 2).sum(axis=2)
        self._bases = []
        for width in self._WIDTHS:
            basis, singular_values, _ = np.linalg.svd(
                np.exp(-distances / width**2), full_matrices=False
            )
            shares = (singular_values[:, None] / singular_values[0]) ** 2
            shrinkage = shares / (shares + np.square(self._RIDGES))
            spare = 1 - basis**2 @ shrinkage
            usable = spare.min(axis=0) > 1e-6  # A fit through every row leaves only rounding.
            self._bases.append((basis, shrinkage[:, usable], spare[:, usable]))

    def unexplained_share(self, residuals: Array) -> float:
        """The share of the squared misses that remains when each is predicted from the others."""
        total = float(residuals @ residuals)
        least = total
        for basis, shrinkage, spare in self._bases:
            errors = (
                residuals[:, None] - basis @ (shrinkage * (residuals @ basis)[:, None])
            ) / spare
            least = min(least, float((errors**2).sum(axis=0).min(initial=total)))
        return least / total if total > 0 else 1.0
