"""Fitting each group by itself: cheaply first, and harder for those that then look wrong."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadfit.formula.curve import Batch
from steadfit.formula.expression import Array
from steadfit.formula.levenberg import Status
from steadfit.formula.losses import SQUARED, Loss
from steadfit.formula.patterns import serial_scores
from steadfit.formula.problem import Problem
from steadfit.formula.search import QUICK, THOROUGH, Effort
from steadfit.formula.solving import (
    STEP_LIMIT,
    Fits,
    from_search,
    from_start,
    improves,
    reweight,
    working_problem,
)
from steadfit.formula.specification import Specification
from steadfit.formula.symmetry import arrange

_SEARCH_ROWS = 2048  # Of a larger group, the search sees about this many.
_FIRST_STEPS = 20  # A start that needs more is far off, and the search is quicker.
_PATTERNED = 3.0  # A serial score that noise passes once in a thousand groups.
_UNUSUAL = 4.0  # In standard deviations of a variance, how far above the other groups' is odd.
_POOR = 0.2  # A start that leaves this share of the data unexplained has probably failed.


class Solved(NamedTuple):
    params: Array  # (groups, p)
    status: Array  # (groups,): a `levenberg.Status`
    #: Whether the search found a better fit than the given start led to.
    rescued: Array


def fit_apart(spec: Specification, problem: Problem, seed: int, thorough: bool) -> Solved:
    """With `thorough`, every group gets the search that a single fit does."""
    small = thinned(problem, seed)
    solved = _climb(spec, small, seed, thorough)
    if small is not problem:
        fits = descend(problem, spec.loss, solved.params, spec.solver.max_steps or STEP_LIMIT)
        solved = Solved(fits.params, fits.status, solved.rescued)
    working = working_problem(problem, spec.loss, solved.params)
    groups = np.arange(len(solved.params))
    cost = working.solve(solved.params, groups, project=False, max_steps=0).cost
    return solved._replace(params=arrange(working, solved.params, cost, spec.start))


def descend(
    problem: Problem, loss: Loss, starts: Array, max_steps: int = STEP_LIMIT, project: bool = True
) -> Fits:
    """The minimum nearest each group's start."""
    solved = working_problem(problem, loss, starts).solve(
        starts, np.arange(len(starts)), project=project, max_steps=max_steps
    )
    others = np.empty((len(starts), 0, starts.shape[1]))
    return reweight(problem, loss, Fits(solved.params, solved.status, others))


def thinned(problem: Problem, seed: int) -> Problem:
    """The problem with a sample of each large group, in which its extreme rows are kept."""
    batch = problem.batch
    if batch.sizes.max() <= 2 * _SEARCH_ROWS or problem.curve.expression is None:
        return problem
    draws = np.random.default_rng(seed).random(len(batch.y))
    kept = draws < batch.per_row(_SEARCH_ROWS / batch.sizes)
    for position in range(len(batch.x)):
        kept[batch.sorting(position)[0][np.r_[batch.edges[:-1], batch.edges[1:] - 1]]] = True
    weight = None if batch.weight is None else batch.weight[kept]
    edges = np.r_[0, np.cumsum(kept)][batch.edges]
    return replace(problem, batch=Batch.of(batch.x[:, kept], batch.y[kept], weight, edges))


def _climb(spec: Specification, problem: Problem, seed: int, thorough: bool) -> Solved:
    curve, loss, start, count = spec.curve, spec.loss, spec.start, len(problem.batch.sizes)
    efforts: list[Effort] = [THOROUGH] if thorough else [QUICK, THOROUGH]
    started = np.isfinite(start).any() and np.isfinite(start[~curve.linear]).all()
    max_steps = spec.solver.max_steps or STEP_LIMIT
    if curve.linear.all() and loss == SQUARED:
        fits, efforts = descend(problem, loss, np.zeros((count, len(start)))), []
    elif not spec.solver.search:
        fits, efforts = from_start(problem, loss, start, max_steps), []
    elif not started:
        fits = from_search(problem, loss, seed, efforts.pop(0), start)
    elif loss == SQUARED and not thorough:
        starts, project = np.tile(np.nan_to_num(start), (count, 1)), bool(np.isnan(start).any())
        fits = descend(problem, loss, starts, min(max_steps, _FIRST_STEPS), project)
    else:
        fits = from_start(problem, loss, start, max_steps)
    params, status, rescued = fits.params, fits.status, np.zeros(count, bool)
    groups = np.arange(count)
    for effort in efforts:
        if not thorough:
            groups = np.flatnonzero(_doubtful(problem, loss, fits, effort is QUICK))
        if len(groups) == 0:
            break
        part = problem.take(groups)
        found = from_search(part, loss, seed + 1, effort, start)
        better = improves(part, loss, found.params, params[groups])
        rescued[groups[better]] = started
        taken = better | (
            (status[groups] == Status.STEP_LIMIT)
            & ~improves(part, loss, params[groups], found.params)
        )
        params[groups[taken]], status[groups[taken]] = found.params[taken], found.status[taken]
    return Solved(params, status, rescued)


def _doubtful(problem: Problem, loss: Loss, fits: Fits, unsearched: bool) -> Array:
    """The groups that may have a better fit.

    Once a search has been made, a pattern alone is put down to the formula. What counts then is
    a fit that is worse than the other groups', both in size and as a share of its own data.
    """
    working = working_problem(problem, loss, fits.params)
    batch, residuals = working.batch, working.residuals(fits.params)
    cost, dof = batch.per_group(residuals**2), np.maximum(batch.sizes - fits.params.shape[1], 1)
    inexact = ~(cost <= working.rounding_cost)
    failed = fits.status >= Status.STEP_LIMIT
    variance, unexplained = cost / dof, cost / spread_about_mean(batch)
    limit = 1 + _UNUSUAL * np.sqrt(2 / dof)
    worse = (variance > limit * typical(variance)) & (unexplained > limit * typical(unexplained))
    if not unsearched:
        return inexact & (worse | (fits.status == Status.INVALID))
    patterned = serial_scores(batch, residuals) > _PATTERNED
    return inexact & (failed | worse | patterned | (unexplained > _POOR))


def spread_about_mean(batch: Batch) -> Array:
    """What each group would cost if it were fitted by a constant."""
    if batch.weight is None:
        mean = batch.per_group(batch.y) / batch.sizes
    else:
        mean = batch.per_group(batch.y * batch.weight**2) / batch.per_group(batch.weight**2)
    return batch.per_group(batch.weighted(batch.y - batch.per_row(mean)) ** 2)


def typical(values: Array) -> float:
    """The lower median of the finite values, so that of two groups it is the better one's."""
    finite = np.sort(values[np.isfinite(values)])
    return float(finite[(len(finite) - 1) // 2]) if len(finite) else np.nan
