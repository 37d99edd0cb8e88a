"""The best fit of each group under any loss: from a start, or by a search."""

from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.noise.losses import SQUARED, Cauchy, Loss, Robust
from steadfit.formula.search.rounds import THOROUGH, Effort, search
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import Problem

_REWEIGHTINGS = 100
_SETTLED = 1e-12  # Reweighting stops when the curve's squared change is this share of the cost.
_HALVINGS = 5
STEP_LIMIT = 2000  # Far more than all but a long, curved valley needs.


class Fits(NamedTuple):
    """One fit for each group."""

    params: Array  # (groups, p)
    status: Array  # (groups,): a `levenberg.Status`
    #: Other minima that the search met, shape (groups, k, p). Places not filled hold NaN.
    others: Array


def from_start(problem: Problem, loss: Loss, start: Array, max_steps: int = STEP_LIMIT) -> Fits:
    """Solve from `start`, (p,) or (groups, p), both with and without projection.

    Each way rescues starts from which the other fails. A NaN starts at 1.
    """
    groups = np.arange(len(problem.batch.sizes))
    starts = np.broadcast_to(np.nan_to_num(start, nan=1.0), (len(groups), start.shape[-1]))
    working = problem if loss == SQUARED else problem.reweighted(loss.first_weights(problem.batch))
    plain = working.solve(starts, groups, project=False, max_steps=max_steps)
    params, status = plain.params, plain.status
    if problem.curve.linear.any():
        unset = np.where(np.isnan(start) & problem.curve.linear, 0.0, starts)
        projected = working.solve(unset, groups, max_steps=max_steps)
        same = working.same_cost(projected.cost, plain.cost, groups)
        better = np.where(same, status == Status.STEP_LIMIT, projected.cost < plain.cost)
        params[better], status[better] = projected.params[better], projected.status[better]
    return reweight(
        problem, loss, Fits(params, status, np.empty((len(groups), 0, params.shape[1])))
    )


def from_search(
    problem: Problem, loss: Loss, seed: int, effort: Effort = THOROUGH, hint: Array | None = None
) -> Fits:
    """Search by least squares. Another loss searches again, with the weights of the first fit."""

    def searched(working: Problem, hint: Array | None) -> Fits:
        found = search(working, seed, effort, hint)
        others = np.where(np.isfinite(found.cost)[:, 1:, None], found.params[:, 1:], np.nan)
        return reweight(problem, loss, Fits(found.params[:, 0], found.status[:, 0], others))

    if loss == SQUARED:
        return searched(problem, hint)
    first = searched(problem.reweighted(loss.first_weights(problem.batch)), hint)
    if problem.curve.linear.all():
        return first
    second = searched(working_problem(problem, loss, first.params), first.params)
    return choose(improves(problem, loss, first.params, second.params), first, second)


def choose(keep_first: Array, first: Fits, second: Fits) -> Fits:
    """For each group one of two fits, with the other among its `others`."""
    kept = np.where(keep_first[:, None], first.params, second.params)
    dropped = np.where(keep_first[:, None], second.params, first.params)
    others = np.hstack([first.others, second.others, dropped[:, None]])
    return Fits(kept, np.where(keep_first, first.status, second.status), others)


def improves(problem: Problem, loss: Loss, new: Array, old: Array) -> Array:
    """For each group, whether `new` parameters fit better than `old` by more than rounding."""
    batch, curves = problem.batch, [problem.fitted(new), problem.fitted(old)]
    with np.errstate(all="ignore"):
        if isinstance(loss, Robust):
            # Judged by Huber's loss, a curve could gain most by fitting one wild outlier.
            scales = [loss.rescaled(batch, f, new.shape[1]).scale for f in curves]
            loss = Cauchy(np.minimum(*scales))
        after, before = (total_cost(problem, loss, f) for f in curves)
    return (after < before) & ~problem.same_cost(after, before, np.arange(len(after)))


def total_cost(problem: Problem, loss: Loss, fitted: Array) -> Array:
    """Each group's cost, which is inf where the curve is not defined."""
    batch = problem.batch
    with np.errstate(all="ignore"):
        cost = batch.per_group(loss.cost(batch.y, fitted, batch.weighted(1.0)))
    defined = np.logical_and.reduceat(np.isfinite(fitted), batch.edges[:-1])
    return np.where(defined & ~np.isnan(cost), cost, np.inf)


def working_problem(problem: Problem, loss: Loss, params: Array) -> Problem:
    """The least-squares problem that stands in for the loss near these parameters."""
    if loss == SQUARED:
        return problem
    batch, fitted = problem.batch, problem.fitted(params)
    with np.errstate(all="ignore"):
        loss = loss.rescaled(batch, fitted, params.shape[1])
        return problem.reweighted(loss.weights(batch.y, fitted, batch.weighted(1.0)))


def reweight(problem: Problem, loss: Loss, fits: Fits, held: Array | None = None) -> Fits:
    """Iteratively reweighted least squares, from each group's fit to the loss's own minimum."""
    if loss == SQUARED:
        return fits
    params, status = fits.params.copy(), fits.status.copy()
    active = np.flatnonzero(status != Status.INVALID)
    with np.errstate(all="ignore"):
        for _ in range(_REWEIGHTINGS):
            if len(active) == 0:
                break
            params[active], settled = _reweighted_step(
                problem.take(active), loss, params[active], held
            )
            status[active] = np.where(settled, Status.CONVERGED, Status.STEP_LIMIT)
            active = active[~settled]
    return Fits(params, status, fits.others)


def _reweighted_step(
    problem: Problem, loss: Loss, params: Array, held: Array | None
) -> tuple[Array, Array]:
    """The next parameters, and for each group whether they have settled."""
    batch, fitted = problem.batch, problem.fitted(params)
    loss = loss.rescaled(batch, fitted, params.shape[1])
    working = problem.reweighted(loss.weights(batch.y, fitted, batch.weighted(1.0)))
    solved = working.solve(params, np.arange(len(params)), project=False, held=held, max_steps=10)
    before, moved = total_cost(problem, loss, fitted), solved.params
    for _ in range(_HALVINGS):
        refitted = problem.fitted(moved)
        worse = total_cost(problem, loss, refitted) > before
        if not worse.any():
            break
        moved[worse] = (moved[worse] + params[worse]) / 2
    change = batch.per_group(working.batch.weighted(refitted - fitted) ** 2)
    return moved, ~(change > _SETTLED * solved.cost + working.rounding_cost)
