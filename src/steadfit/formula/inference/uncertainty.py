"""Standard errors of parameters and of anything computed from them, to first order."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.solvers.streamed_lm import Point

_LEAST_LOADING = 1e-5  # A smaller part in a direction that the data cannot see is rounding error.


class Quantity(NamedTuple):
    """An estimate with its standard error and its interval."""

    value: float
    stderr: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of the parameters is root·rootᵀ, in the directions that the data can see."""

    root: Array  # (p, rank)
    #: Combinations of parameters, each in units of 1 / `scale`, that leave the curve unchanged.
    blind: Array  # (p, k)
    scale: Array  # (p,)
    #: Parameters that were held to find the others' errors: those at a bound or without effect.
    held: Array  # (p,)
    #: Of a weighted residual.
    variance: float
    #: The degrees of freedom behind `variance`, which are infinite if it was given.
    dof: float

    @classmethod
    def at(cls, point: Point, held: Array) -> "Uncertainty":
        """For residuals that are known to have a variance of 1."""
        _, values, directions = np.linalg.svd((point.factor / point.scale)[:, ~held])
        seen = values > point.rank_tolerance * values.max(initial=0)
        basis = np.zeros((len(held), len(values)))
        basis[~held] = directions.T
        with np.errstate(over="ignore"):
            root = basis[:, seen] / values[seen] / point.scale[:, None]
        return cls(root, basis[:, ~seen], point.scale, held, 1.0, np.inf)

    def estimated(self, variance: float, dof: float) -> "Uncertainty":
        """The same, for a variance that was estimated from the residuals."""
        with np.errstate(all="ignore"):
            root = self.root * np.sqrt(variance)
        return Uncertainty(root, self.blind, self.scale, self.held, variance, dof)

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    @property
    def confounded(self) -> Array:
        return np.linalg.norm(self.blind, axis=1) > _LEAST_LOADING

    @property
    def stderr(self) -> Array:
        return self.error_of(np.eye(len(self.held)))

    @property
    def covariance(self) -> Array:
        unknown = np.isnan(self.stderr)
        with np.errstate(all="ignore"):
            return np.where(unknown | unknown[:, None], np.nan, self.root @ self.root.T)

    @property
    def correlation(self) -> Array:
        with np.errstate(all="ignore"):
            unit = self.root / self.stderr[:, None]
        return np.clip(unit @ unit.T, -1, 1)

    def spread(self, gradients: Array) -> Array:
        """The standard error that each column of `gradients` (p, m) gets from what is seen."""
        with np.errstate(all="ignore"):
            errors = np.hypot.reduce(self.root.T @ gradients, axis=0, initial=0.0)
        return errors * np.nan if self.rank == 0 < len(self.held) else errors

    def error_of(self, gradients: Array) -> Array:
        """As `spread`, but NaN for a quantity that depends on what the data cannot see."""
        with np.errstate(all="ignore"):
            scaled = gradients / self.scale[:, None]
            loading = np.linalg.norm(
                self.blind.T @ (scaled / np.abs(scaled).max(0, initial=0)), axis=0
            )
        unknown = (loading > _LEAST_LOADING) | gradients[self.held].any(axis=0)
        return np.where(unknown, np.nan, self.spread(gradients))

    def quantile(self, level: float) -> float:
        """How many standard errors reach to each end of an interval."""
        return float(special.stdtrit(self.dof, (1 + level) / 2))

    def quantity(self, value: Any, gradient: Array, level: float) -> Quantity:
        error = float(self.error_of(gradient[:, None])[0]) if gradient.any() else 0.0
        reach = self.quantile(level) * error
        return Quantity(float(value), error, float(value - reach), float(value + reach))
