"""Standard errors of parameters and of anything computed from them, to first order."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.solvers.least_squares import t_quantiles

_LEAST_LOADING = 1e-5  # A smaller part in an unidentifiable direction is rounding error.


@dataclass(frozen=True)
class Uncertainty:
    """Each group's covariance, as root·rootᵀ, in the directions that its data determines."""

    root: Array  # (groups, p, p), with a column of zeros for each other direction
    #: The null space: combinations of parameters, in units of 1 / `scale`, that change no value.
    null_space: Array  # (groups, p, p), likewise
    scale: Array  # (groups, p)
    #: Parameters that have no error of their own, such as those at a bound or without effect.
    held: Array  # (groups, p)
    #: The variance of a weighted residual, and its degrees of freedom, or inf if it is known.
    variance: Array  # (groups,)
    dof: Array

    @classmethod
    def of_unit_noise(cls, root: Array, null_space: Array, scale: Array, held: Array) -> Self:
        return cls(root, null_space, scale, held, np.ones(len(root)), np.full(len(root), np.inf))

    def estimated(self, variance: Array, dof: Array) -> Self:
        """Return the covariance scaled by a variance that was estimated from the residuals."""
        root = self.root * np.sqrt(variance)[:, None, None]
        return type(self)(root, self.null_space, self.scale, self.held, variance, dof)

    @cached_property
    def confounded(self) -> Array:
        if not np.count_nonzero(self.null_space):
            return np.zeros(self.held.shape, bool)
        return lengths(self.null_space) > _LEAST_LOADING

    @cached_property
    def stderr(self) -> Array:
        return np.where(self.held | self.confounded, np.nan, lengths(self.root))

    @property
    @np.errstate(all="ignore")
    def covariance(self) -> Array:
        known = self.root + 0 * self.stderr[..., None]
        return known @ known.mT

    @cached_property
    @np.errstate(all="ignore")
    def correlation(self) -> Array:
        unit = self.root / self.stderr[..., None]
        return np.clip(unit @ unit.mT, -1, 1)

    @np.errstate(all="ignore")
    def delta_method(self, slopes: Array) -> Array:
        """Return a quantity's standard error by the delta method, √(gᵀ·covariance·g).

        g is `slopes` (groups, p), its gradient in the parameters. The error is NaN where the
        quantity depends on what the data does not determine.
        """
        unknown = ((slopes != 0) & self.held).any(axis=1)
        if self.null_space.any():
            scaled = slopes / self.scale
            scaled /= np.abs(scaled).max(axis=1, keepdims=True)
            unknown |= lengths(np.einsum("gp,gpk->gk", scaled, self.null_space)) > _LEAST_LOADING
        return np.where(unknown, np.nan, lengths(np.einsum("gp,gpk->gk", slopes, self.root)))

    def quantile(self, level: float) -> Array:
        """Return how many standard errors reach to each end of a group's intervals."""
        return t_quantiles(self.dof, level)


def lengths(vectors: Array) -> Array:
    """Return the Euclidean norms along the last axis, even where squares overflow or vanish."""
    found = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))
    if np.count_nonzero(extreme := (found < 1e-150) | (found > 1e150)):
        with np.errstate(all="ignore"):
            found[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0.0)
    return found
