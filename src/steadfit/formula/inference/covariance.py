"""The covariance of the parameters at each group's minimum, and the standard errors from it.

A well-conditioned group needs only JᵀJ. Any other is finished by the streamed solver, which works
from the QR factor of the Jacobian and so can tell what the data does not determine.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots, t_quantiles
from steadfit.formula.solvers.records import replace_groups
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.solvers.streamed_lm import Point, SummedLoss, levenberg_marquardt, start_of

_LEAST_EIGENVALUE = 1e-13  # A smaller eigenvalue of a scaled JᵀJ is rounding error.
_MOST_INFLATION = 1e7  # Beyond this variance inflation factor, JᵀJ loses digits that matter.
_MOST_IF_LINEAR = 1e4  # The limit is lower for one linear model, which needs only one QR step.
_CLOSE_ENOUGH = 0.01  # A predicted gain of this many variances is a step of 0.1 standard errors.
_TINY = np.finfo(float).tiny
_LEAST_LOADING = 1e-5  # A smaller part in an unidentifiable direction is rounding error.


@dataclass(frozen=True)
class Uncertainty:
    """Each group's covariance matrix of the parameters, with the standard errors that follow.

    It is stored as a square root, root·rootᵀ. Combinations of parameters that the data does not
    determine are left out of it, and kept in `null_space`.
    """

    root: Array  # (groups, p, p), with a column of zeros for each other direction
    #: The null space: combinations of parameters, in units of 1 / `scale`, that change no value.
    null_space: Array  # (groups, p, p), likewise
    scale: Array  # (groups, p)
    #: Parameters that have no error of their own, such as those at a bound or without effect.
    held: Array  # (groups, p)
    #: The variance of a weighted residual, and its degrees of freedom, or inf if it is known.
    variance: Array  # (groups,)
    dof: Array
    #: The root from the cost's curvature and `variance` alone. It is `root`, but for a sandwich.
    textbook_root: Array

    @classmethod
    def of_unit_noise(cls, root: Array, null_space: Array, scale: Array, held: Array) -> Self:
        variance, dof = np.ones(len(root)), np.full(len(root), np.inf)
        return cls(root, null_space, scale, held, variance, dof, root)

    def estimated(self, variance: Array, dof: Array) -> Self:
        """Return the covariance scaled by a variance that was estimated from the residuals."""
        root = self.root * np.sqrt(variance)[:, None, None]
        return type(self)(root, self.null_space, self.scale, self.held, variance, dof, root)

    @cached_property
    def confounded(self) -> Array:
        if not np.count_nonzero(self.null_space):
            return np.zeros(self.held.shape, bool)
        return lengths(self.null_space) > _LEAST_LOADING

    @cached_property
    def stderr(self) -> Array:
        return np.where(self.held | self.confounded, np.nan, lengths(self.root))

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
        """Return each group's two-sided Student's t quantile for this confidence level."""
        return t_quantiles(self.dof, level)


def lengths(vectors: Array) -> Array:
    """Return the Euclidean norms along the last axis, even where squares overflow or vanish."""
    found = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))
    if np.count_nonzero(extreme := (found < 1e-150) | (found > 1e150)):
        with np.errstate(all="ignore"):
            found[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0.0)
    return found


class Optimum(NamedTuple):
    """The point where each group's solver ended, with the covariance there."""

    params: Array  # (groups, p)
    #: The covariance if the weighted residuals have variance 1.
    uncertainty: Uncertainty
    rank: Array  # (groups,)
    #: The parameters that have no effect on the curve.
    inert: Array  # (groups, p)
    #: Whether one more step promises a gain that matters.
    is_unconverged: Array  # (groups,)

    @classmethod
    def of_point(
        cls, point: Point, sample: LeastSquares, n_rows: int, inert: Array | None = None
    ) -> Self:
        """Return one group's optimum, with the covariance from a singular value decomposition.

        The Jacobian's negligible singular values show what the data does not determine. `inert`
        marks the parameters with no effect. If it is None, they are found on the `sample`.
        """
        inert = _find_inert(point, sample) if inert is None else inert
        held, size = inert | point.at_bound, len(inert)
        _, values, directions = np.linalg.svd((point.factor / point.scale)[:, ~held])
        identified = values > point.rank_tolerance * values.max(initial=0)
        root, null_space = np.zeros((2, 1, size, size))
        root[0, ~held, : len(identified)] = directions.T * np.where(identified, 1 / values, 0)
        null_space[0, ~held, : len(identified)] = directions.T * ~identified
        root /= point.scale[:, None]
        uncertainty = Uncertainty.of_unit_noise(root, null_space, point.scale[None], held[None])
        unconverged = _can_gain(point.gain, point.cost, n_rows - identified.sum(), point.rounding)
        rest = identified.sum(), inert, unconverged
        return cls(point.params[None], uncertainty, *(np.array([value]) for value in rest))


def optimum_at(residuals: Residuals, steps: Array, prior: Array | None = None) -> Optimum:
    """Return each group's optimum, with the covariance from JᵀJ or, if ill-conditioned, from QR.

    `steps` (groups,) is how many more steps the solver may take in each group. `prior` (groups, p,
    p) is added to JᵀJ: in a joint fit, it is the information from the other groups.
    """
    working, params, curve = residuals.working, residuals.params, residuals.problem.curve
    found = residuals.normal_equations
    curvature = found.curvature if prior is None else found.curvature + prior
    diagonal = curvature.diagonal(0, 1, 2)
    inert, at_bound = ~(diagonal > _TINY), (params <= curve.lower) | (params >= curve.upper)
    held = inert | at_bound
    root, inflation = covariance_roots(curvature, ~held)
    scale, rank = np.sqrt(np.where(inert, 1, diagonal)), (~held).sum(axis=1)
    step = np.einsum("gp,gpk->gk", found.gradient, root)
    gain = np.einsum("gk,gk->g", step, step)
    unconverged = _can_gain(gain, found.cost, working.batch.sizes - rank, working.rounding_cost)
    uncertainty = Uncertainty.of_unit_noise(root, np.zeros(root.shape), scale, held)
    optimum = Optimum(params, uncertainty, rank, inert, unconverged)
    negligible = ~curve.linear & ~inert & (diagonal * params**2 < working.rounding_cost[:, None])
    most = _MOST_IF_LINEAR if curve.is_linear and len(params) == 1 else _MOST_INFLATION
    needs_qr = (inflation > most) | (unconverged & (steps > 0))
    if np.count_nonzero(unsure := negligible | ~np.isfinite(diagonal)):
        needs_qr |= unsure.any(axis=1)
    (needs_qr,) = (needs_qr & np.isfinite(found.cost)).nonzero()
    if len(needs_qr) == 0:
        return optimum
    exact = (_optimum_by_qr(residuals, group, steps, prior) for group in needs_qr)
    return replace_groups(needs_qr, optimum, *exact)


def _can_gain(gain: Any, cost: Any, dof: Any, rounding: Any) -> Any:
    return gain > _CLOSE_ENOUGH * cost / np.maximum(dof, 1) + 1e4 * rounding


def _optimum_by_qr(residuals: Residuals, group: int, steps: Array, priors: Array | None) -> Optimum:
    """Return one group's optimum from the QR factor of its Jacobian, after any last steps."""
    alone, prior = residuals.take(np.array([group])), None if priors is None else priors[group]
    problem, start = alone.problem, start_of(alone) if steps[group] else alone.params[0]
    objective = SummedLoss(problem.batch, problem.curve, alone.loss)
    point, _ = levenberg_marquardt(objective, start, steps[group])
    inert = _find_inert(point, problem)
    if prior is not None and (has_prior := np.diag(prior) > 0).any():
        scale = np.sqrt(np.where(has_prior, np.diag(prior), 1))
        values, vectors = np.linalg.eigh(prior / scale / scale[:, None])
        roots = np.sqrt(np.where(values > _LEAST_EIGENVALUE, values, 0))
        factor = np.vstack([point.factor, roots[:, None] * vectors.T * scale * has_prior])
        point = replace(point, factor=factor, residual=np.zeros(len(factor)))
        inert &= ~has_prior
    return Optimum.of_point(point, problem, problem.batch.n_rows, inert)


def _find_inert(point: Point, sample: LeastSquares) -> Array:
    """Return the parameters whose column of the Jacobian is zero, or only rounding error."""
    inert = np.abs(point.factor).max(axis=0, initial=0) <= _TINY
    negligible = (point.scale * point.params) ** 2 < 100 * point.rounding
    for index in np.flatnonzero(negligible & ~inert & ~point.curve.linear):
        # A parameter that is nearly zero also looks negligible, so try a real change.
        step = np.eye(len(inert))[index] * max(abs(point.params[index]), 1.0) / 2
        moved = point.moved(step if point.params[index] < point.curve.upper[index] else -step)
        before, after = (sample.trial(params[None]).fitted for params in (point.params, moved))
        inert[index] = np.allclose(after, before, 1e-13, 0)
    return inert
