"""How formulas are compared: by the length of a message that gives the formula and its misses.

The score is the BIC, plus a charge for naming the formula among all that could have been tried.
"""

import math
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array

#: For being anything but a constant. It keeps the best of thousands from winning on noise.
ANY_FORMULA = 6.0
_PLACING = 3.0  # For saying where a parameter stands, on top of the BIC's charge for its value.
_EXACT = 1e-10  # Misses below this share of the readings are rounding, and tell no two fits apart.
_FLOORS, _WIDEST = 16, 1e-30
#: What another kind of noise must gain to be believed.
_CONVINCING = 12.0


@dataclass(frozen=True)
class Target:
    """The readings. Their noise is in proportion to √(curve² + floor²), so even if that is inf."""

    y: Array
    weight: Array  # Its geometric mean is 1, so that scores under any two floors compare.
    floor: float = math.inf

    @classmethod
    def even(cls, y: Array) -> "Target":
        return cls(y, np.ones(len(y)))

    def under(self, floor: float, curve: Array) -> "Target":
        if floor == math.inf:
            return Target.even(self.y)
        logs = np.log(np.hypot(curve, floor))
        return Target(self.y, np.exp(logs.mean() - logs), floor)

    def in_proportion(self, curve: Array) -> "Target":
        return self.under(_WIDEST * np.abs(curve).max(), curve)

    def likeliest(self, curve: Array) -> "Target":
        """With the noise that this curve's misses show: `self`, unless that is clearly wrong."""
        sizes = np.abs(curve)
        if not 0 < sizes.max() < math.inf or self.is_exact(self.cost(curve)):
            return self
        floors = np.geomspace(sizes.max(), max(sizes.min(), _WIDEST * sizes.max()) / 4, _FLOORS)

        def length(target: Target) -> float:
            return target.deviance(target.cost(curve)) + _CONVINCING * (target.floor < math.inf)

        best = min((self.under(floor, curve) for floor in [math.inf, *floors]), key=length)
        margin = _CONVINCING if max(best.floor, self.floor) < math.inf else 0
        return best if length(best) + margin < length(self) else self

    def cost(self, curve: Array) -> float:
        return float(np.sum((self.weight * (self.y - curve)) ** 2))

    def is_exact(self, cost: float) -> bool:
        return cost <= self._rounding

    def deviance(self, cost: float) -> float:
        return len(self.y) * math.log(max(cost, self._rounding) / len(self.y))

    def variance(self, cost: float, n_parameters: int) -> float:
        return max(cost, self._rounding) / max(len(self.y) - n_parameters, 1)

    @cached_property
    def parameter_charge(self) -> float:
        return math.log(len(self.y)) + _PLACING

    def charge(self, n_parameters: int, spelling: float) -> float:
        """For a formula. The last part is Hurvich and Tsai's correction for few rows."""
        spare = len(self.y) - n_parameters - 1
        if spare <= 0:
            return math.inf
        few_rows = 2 * n_parameters * (n_parameters + 1) / spare
        naming = spelling + ANY_FORMULA if spelling else 0
        return n_parameters * self.parameter_charge + naming + few_rows

    @cached_property
    def _rounding(self) -> float:
        return max(float(np.sum((_EXACT * self.weight * self.y) ** 2)), 1e-300)


class Smoother:
    """A flexible model of what a formula leaves over: ridge regression on bumps of a few widths."""

    _CENTRES, _WIDTHS, _RIDGES = 96, (0.04, 0.12, 0.4, 1.2), (1e-5, 1e-3, 1e-1)

    def __init__(self, x: Array) -> None:
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in x]).T / x.shape[1]
        order = np.lexsort(x)
        centres = ranks[order[np.unique(np.linspace(0, len(order) - 1, self._CENTRES, dtype=int))]]
        distances = ((ranks[:, None] - centres) ** 2).sum(axis=2)
        self._bases = []
        for width in self._WIDTHS:
            basis, strengths, _ = np.linalg.svd(np.exp(-distances / width**2), full_matrices=False)
            shares = (strengths[:, None] / strengths[0]) ** 2
            kept = shares / (shares + np.square(self._RIDGES))
            spare = 1 - basis**2 @ kept
            usable = spare.min(axis=0) > 1e-6  # A fit through every row leaves only rounding.
            self._bases.append((basis, kept[:, usable], spare[:, usable]))

    def share_left(self, misses: Array) -> float:
        """The share of the squared misses that remains when each is predicted from the others."""
        total = float(misses @ misses)
        least = total
        for basis, kept, spare in self._bases:
            left = (misses[:, None] - basis @ (kept * (misses @ basis)[:, None])) / spare
            least = min(least, float((left**2).sum(axis=0).min(initial=total)))
        return least / total if total > 0 else 1.0
