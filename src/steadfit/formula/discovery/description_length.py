"""Ranking formulas by minimum description length (MDL).

A formula's score is its deviance, plus a BIC-like penalty for its parameters, plus its
*complexity*: the length of a code that names its structure among all that could be tried. Lower is
better. The complexity keeps an odd formula from winning just because so many were tried.
"""

import math
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array

#: The complexity of a named law. It is less than 2 log(number of laws), since many laws are alike.
LAW_COMPLEXITY = 6.0
#: Every formula but a constant pays this, so that the best of thousands does not win on noise.
_NON_CONSTANT_PENALTY = 6.0
_POSITION_PENALTY = 3.0  # Each parameter adds this to the BIC's log n, for its place in a formula.
_ROUNDING = 1e-10  # Residuals below this share of the readings tell no two fits apart.
_N_FLOORS, _SMALLEST_FLOOR = 16, 1e-30
#: Another noise model must lower the deviance by this much to be chosen.
_NOISE_MODEL_PENALTY = 12.0


@dataclass(frozen=True)
class Target:
    """The values y that a formula search fits, with row weights for heteroscedastic noise.

    The noise's standard deviation is in proportion to √(curve² + floor²). So an infinite `floor`
    means constant noise, and a tiny one means noise in proportion to the curve.
    """

    y: Array
    weight: Array  # The geometric mean is 1, so that scores are comparable across noise models.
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
        """Choose the variance function that best explains a curve's residuals, and reweight by it.

        Constant noise is compared, by penalised deviance, with noise that grows with the curve
        above each of a grid of floors. The result is `self` unless another choice is clearly
        better.
        """
        sizes = np.abs(curve)
        if not 0 < sizes.max() < math.inf or self.is_exact(self.cost(curve)):
            return self
        lowest = max(sizes.min(), _SMALLEST_FLOOR * sizes.max()) / 4
        floors = np.geomspace(sizes.max(), lowest, _N_FLOORS)

        def description_length(target: Target) -> float:
            penalty = _NOISE_MODEL_PENALTY if target.floor < math.inf else 0
            return target.deviance(target.cost(curve)) + penalty

        models = (self.with_noise_floor(floor, curve) for floor in [math.inf, *floors])
        best = min(models, key=description_length)
        margin = _NOISE_MODEL_PENALTY if max(best.floor, self.floor) < math.inf else 0
        return best if description_length(best) + margin < description_length(self) else self

    def cost(self, curve: Array) -> float:
        return float(np.sum((self.weight * (self.y - curve)) ** 2))

    def split_cost(self, curve: Array, levels: Array, shape: Array | float) -> Array:
        """Split the residual sum of squares into its between-level and within-level parts.

        `levels` numbers each row's level from 0. A level's effect is a fitted multiple of `shape`.
        """
        residuals, effect = self.weight * (self.y - curve), self.weight * shape
        slopes = np.bincount(levels, effect * residuals) / np.bincount(levels, effect**2)
        shared = np.nan_to_num(slopes)[levels] * effect
        parts = np.sum(shared**2), np.sum((residuals - shared) ** 2)
        return np.maximum(parts, self._rounding_cost)

    def is_exact(self, cost: float) -> bool:
        return cost <= self._rounding_cost

    def deviance(self, cost: float) -> float:
        return len(self.y) * math.log(max(cost, self._rounding_cost) / len(self.y))

    def variance(self, cost: float, n_parameters: int) -> float:
        return max(cost, self._rounding_cost) / max(len(self.y) - n_parameters, 1)

    @cached_property
    def parameter_penalty(self) -> float:
        return math.log(len(self.y)) + _POSITION_PENALTY

    def description_length(self, cost: float, n_parameters: int, complexity: float) -> float:
        """Return a formula's minimum description length (MDL) score, of which lower is better.

        It is the deviance n·log(`cost`/n), where `cost` is the weighted residual sum of squares,
        plus a penalty for the parameters and for the `complexity` of the formula's structure.
        """
        return self.deviance(cost) + self.penalty(n_parameters, complexity)

    def penalty(self, n_parameters: int, complexity: float) -> float:
        """Return the description length's penalty for k parameters and the formula's structure.

        Each parameter costs log n, as in the Bayesian information criterion (BIC), and 3 more. With
        few rows, luck gains more. So the small-sample correction of Akaike's criterion (AICc) is
        added, and its factor n/(n − k − 1) also multiplies any complexity beyond a named law's.
        """
        dof = len(self.y) - n_parameters - 1
        if dof <= 0:
            return math.inf
        searched = max(complexity - LAW_COMPLEXITY, 0)
        small_sample = (2 * n_parameters + searched) * (len(self.y) / dof - 1)
        structure = complexity + _NON_CONSTANT_PENALTY if complexity else 0
        return n_parameters * self.parameter_penalty + structure + small_sample

    @cached_property
    def _rounding_cost(self) -> float:
        return max(float(np.sum((_ROUNDING * self.weight * self.y) ** 2)), 1e-300)


class RidgeSmoother:
    """A nonparametric model of residuals: ridge regression on radial basis functions."""

    _CENTRES, _WIDTHS, _RIDGES = 96, (0.04, 0.12, 0.4, 1.2), (1e-5, 1e-3, 1e-1)

    def __init__(self, x: Array) -> None:
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in x]).T / x.shape[1]
        order = np.lexsort(x)
        centres = ranks[order[np.unique(np.linspace(0, len(order) - 1, self._CENTRES, dtype=int))]]
        distances = ((ranks[:, None] - centres) ** 2).sum(axis=2)
        self._bases = []
        for width in self._WIDTHS:
            design = np.exp(-distances / width**2)
            basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
            shares = (singular_values[:, None] / singular_values[0]) ** 2
            shrinkage = shares / (shares + np.square(self._RIDGES))
            complement = 1 - basis**2 @ shrinkage
            usable = complement.min(axis=0) > 1e-6  # A fit through every row leaves only rounding.
            self._bases.append((basis, shrinkage[:, usable], complement[:, usable]))

    def unexplained_share(self, residuals: Array) -> float:
        """Return the best smoother's leave-one-out error over the sum of squares: 1 for noise."""
        total = float(residuals @ residuals)
        least = total
        for basis, shrinkage, complement in self._bases:
            smoothed = basis @ (shrinkage * (residuals @ basis)[:, None])
            errors = (residuals[:, None] - smoothed) / complement
            least = min(least, float((errors**2).sum(axis=0).min(initial=total)))
        return least / total if total > 0 else 1.0
