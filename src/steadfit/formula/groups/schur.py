"""The solver for parameters that all groups share, whose cost is linear in the groups.

For given shared values each group's own parameters are solved for by themselves. What is left is
a small least-squares problem in the shared ones, whose Hessian is the sum of each group's Schur
complement.

Experiments on rate equations are solved as one problem instead, where no experiment could determine
the parameters alone.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import Coupling
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.strategy import (
    THOROUGH_GROUPS,
)
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import (
    REWEIGHTINGS,
    SETTLED,
    Minima,
    extrapolate,
)
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.solvers.streamed_lm import Point, factor_products, levenberg_marquardt

_STEPS = 200
_MOST_OWN = 40  # With more parameters of the groups' own, one problem is too large to search.
_ROWS_PER_PARAMETER = 3  # With fewer, an experiment's own fit says little about the joint one.
_FULL_ACCURACY = 1e-19
_CANCELLED = 1e-11  # A Schur complement below this share of the Hessian is rounding error.


def minimise_jointly(problem: LeastSquares, loss: Loss, shared: Array, params: Array) -> Minima:
    """Return the joint minimum nearest `params`, by Levenberg–Marquardt on the shared parameters.

    Under a loss other than least squares, this is repeated until the weights converge (IRLS).
    """
    steps = np.zeros(params.shape)
    for _ in range(REWEIGHTINGS):
        working = (current := Residuals.at(problem, loss, params)).working
        found, finished = _solve_jointly(working, shared, params)
        before, after = (working.trial(one).residuals for one in (params, found.params))
        params, least = found.params, SETTLED * (after @ after) + working.rounding_cost.sum()
        if not finished:
            break
        if loss.is_plain or not np.sum((after - before) ** 2) > least:
            return found
        params, steps = extrapolate(current, params, steps)
    return Minima.of(params, np.full(len(params), Status.STEP_LIMIT))


def _solve_jointly(problem: LeastSquares, shared: Array, params: Array) -> tuple[Minima, bool]:
    """Return the least-squares minimum nearest `params`, and whether the solver finished."""
    is_filtered = problem.batch.ar_coefficient is not None
    if is_filtered or not is_one_problem(problem.curve, problem.batch, shared):
        reduced = _ProfiledCost(problem, shared, params)
        _, finished = levenberg_marquardt(reduced, params[0, shared], _STEPS)
        return Minima.of(reduced.best.params, reduced.best.status), finished
    from steadfit.formula.search.joint import joint_problem

    curve, joint = joint_problem(problem, shared)
    found = joint.solve(curve.join(params[None]), max_steps=_STEPS, tolerance=_FULL_ACCURACY)
    fits = Minima.of(found.params[0, curve.places], found.status.repeat(len(params)))
    return fits, found.status[0] != Status.STEP_LIMIT


def is_one_problem(curve: Curve, batch: Batch, shared: Array) -> bool:
    """Return whether these are rate equations whose experiments are best solved all at once."""
    is_small = len(batch) <= THOROUGH_GROUPS and len(batch) * (~shared).sum() <= _MOST_OWN
    is_sparse = np.median(batch.sizes) < _ROWS_PER_PARAMETER * len(shared)
    return bool(curve.has_history and is_small and (shared.all() or is_sparse))


def shared_coupling(
    residuals: Residuals, shared: Array, precision: Array | None = None
) -> Coupling:
    """Return, for each group, the information that all other groups give on the shared parameters.

    Added to a group's own Hessian, it gives that group's covariance in the joint fit. `precision`
    is what priors add to each Hessian.
    """
    found = residuals.normal_equations
    found = found if precision is None else found._replace(curvature=found.curvature + precision)
    reduced, _ = schur_complements(found, residuals.problem.curve, shared)
    prior, positions = np.zeros((len(reduced), len(shared), len(shared))), np.flatnonzero(shared)
    prior[:, positions[:, None], positions] = reduced.sum(axis=0) - reduced
    return Coupling(shared, prior, np.zeros_like(shared))


def schur_complements(fits: Solutions, curve: Curve, shared: Array) -> tuple[Array, Array]:
    """Return each group's Hessian of the shared parameters, with its own ones eliminated.

    These Schur complements have shape (groups, s, s). The second array (groups, p, s) is the
    sensitivity of each parameter to the shared ones. A parameter at a bound does not adapt.
    """
    is_finite = np.isfinite(fits.curvature).all(axis=(1, 2), keepdims=True)
    curvature = np.where(is_finite, fits.curvature, 0)
    free = (fits.params > curve.lower) & (fits.params < curve.upper) & ~shared
    diagonal = np.diagonal(curvature, axis1=1, axis2=2)
    unit = np.where(free & (diagonal > np.finfo(float).tiny), diagonal**-0.5, 0)
    scaling = unit[:, :, None] * unit[:, None, :]
    own = np.nan_to_num(curvature * scaling, posinf=0, neginf=0)
    inverse = np.linalg.pinv(own, rcond=1e-14, hermitian=True) * scaling
    sensitivities = np.eye(len(shared))[:, shared] - inverse @ curvature[:, :, shared]
    reduced = sensitivities.mT @ curvature @ sensitivities
    seen = np.diagonal(reduced, axis1=1, axis2=2) > _CANCELLED * diagonal[:, shared]
    return np.where(seen[:, :, None] & seen[:, None, :], reduced, 0), sensitivities


@dataclass
class _SharedBounds:
    """The shared parameters' bounds, and which are linear, as the solver reads them off a curve."""

    lower: Array
    upper: Array
    linear: Array
    #: Sums of products keep only half the digits that the Jacobian has.
    precision: float = 1e-10


class _ProfiledCost:
    """The cost as a function of the shared parameters, with each group's own parameters optimal.

    It keeps the best fit so far, from which the next evaluation starts.
    """

    def __init__(self, problem: LeastSquares, shared: Array, params: Array) -> None:
        self.problem, self.shared, whole = problem, shared, problem.curve
        self.curve = _SharedBounds(whole.lower[shared], whole.upper[shared], whole.linear[shared])
        invalid = np.full(len(params), Status.INVALID)
        self.best = Solutions(params, np.full(len(params), np.inf), invalid, *np.empty((2, 0)))
        self.sensitivities = np.zeros((*params.shape, shared.sum()))

    def at(self, values: Array) -> Point:
        """Return the cost and its quadratic model at these shared values, refitting each group."""
        problem, shared = self.problem, self.shared
        solved, size = self._solve_groups(values), len(values)
        cost = solved.cost.sum()
        if not np.isfinite(cost):
            return Point(self.curve, values, np.zeros((size, size)), np.zeros(size), np.inf, 0)
        reduced, sensitivities = schur_complements(solved, problem.curve, shared)
        seen = np.diagonal(reduced, axis1=1, axis2=2) > 0
        products = np.full((size + 1, size + 1), cost)
        products[:-1, :-1] = reduced.sum(axis=0)
        gradient = np.nan_to_num(solved.gradient)
        products[-1, :-1] = np.einsum("gp,gps,gs->s", gradient, sensitivities, seen)
        if cost <= self.best.cost.sum():
            self.best, self.sensitivities = solved, sensitivities
        factor, residual = factor_products(products)
        return Point(self.curve, values, factor, residual, cost, problem.rounding_cost.sum())

    def _solve_groups(self, values: Array) -> Solutions:
        """Fit each group's own parameters, with the shared parameters held at `values`.

        The start is a first-order prediction from the best fit so far. A group whose cost more than
        doubles is tried again from its values in that best fit.
        """
        solve = partial(self.problem.solve, held=self.shared, curvature=True)
        starts = self.best.params.copy()
        moves = self.sensitivities @ (values - starts[0, self.shared])
        starts[:, self.shared], moves[:, self.shared] = values, 0
        solved = solve(starts + moves)
        diverged = np.flatnonzero(~(solved.cost <= 2 * self.best.cost))
        again = solve(starts[diverged], diverged)
        better = again.cost < solved.cost[diverged]
        for values, retried in zip(solved, again, strict=True):
            values[diverged[better]] = retried[better]
        return solved
