"""Fitting each group by itself: cheaply first, and harder for those that then look wrong."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch, Curve
from steadfit.formula.noise.losses import SQUARED, Loss
from steadfit.formula.search.rounds import QUICK, THOROUGH, Effort
from steadfit.formula.search.symmetry import arrange
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.residuals import Residuals, worse_than_usual
from steadfit.formula.solvers.reweighting import (
    STEP_LIMIT,
    Fits,
    from_search,
    from_start,
    improves,
    reweight,
    working_problem,
)
from steadfit.formula.specification import Specification

_SEARCH_ROWS = 2048  # Of a much larger group, the search sees about this many.
_FIRST_STEPS = 16  # A start that needs more is far off, and the search is quicker.
_TOLERANCE = 1e-10  # Of the cost. It leaves a parameter within about 1e-4 of its standard error.
# Neighbouring residuals show a pattern if they are this correlated, or have this serial score.
_CORRELATED, _PATTERNED = 0.6, 4.0
_BRISK = Effort(starts=4, draws=12, steps=30, patience=0.3, stubbornness=1.5)
_LONE_MISS = 40.0  # In variances. One residual this large may be a corner that the curve has cut.
# A pattern in this share of the groups is the formula's fault, and such a residual the data's.
_USUAL_PATTERN, _USUAL_SPIKE = 0.9, 0.05
_POOR = 0.2  # A start that leaves this share of the data unexplained has probably failed.


class Solved(NamedTuple):
    params: Array  # (groups, p)
    status: Array  # (groups,): a `levenberg.Status`
    #: Whether the search found a better fit than the given start led to.
    rescued: Array

    @classmethod
    def of(cls, params: Array, status: Array) -> "Solved":
        return cls(params, status, np.zeros(len(status), bool))


def fit_apart(
    spec: Specification, problem: Problem, seed: int, thorough: bool
) -> tuple[Solved, Residuals]:
    """With `thorough`, every group gets the search that a single fit does."""
    small = thinned(problem, seed)
    solved, efforts = _first_try(spec, small, seed, thorough)
    residuals = Residuals.at(small, spec.loss, solved.params)
    for effort in efforts:
        doubtful = thorough | _doubtful(solved, residuals, searched=effort is THOROUGH)
        if _search_again(spec, small, solved, np.flatnonzero(doubtful), effort, seed + 1):
            residuals = Residuals.at(small, spec.loss, solved.params)
    if small is not problem:
        fits = descend(problem, spec.loss, solved.params, spec.solver.max_steps or STEP_LIMIT)
        solved = Solved(fits.params, fits.status, solved.rescued)
        residuals = Residuals.at(problem, spec.loss, solved.params)
    params = arrange(residuals.working, solved.params, residuals.cost, spec.start)
    return solved._replace(params=params), residuals


def quick_effort(curve: Curve) -> Effort:
    """The search for each of many groups. One round is enough only for a small formula."""
    return QUICK if len(curve.parameters) <= 4 and (~curve.linear).sum() <= 2 else _BRISK


def descend(problem: Problem, loss: Loss, starts: Array, max_steps: int = STEP_LIMIT) -> Fits:
    """The minimum nearest each group's start."""
    working = working_problem(problem, loss, starts)
    solved = working.solve(starts, np.arange(len(starts)), max_steps=max_steps)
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


def _has_start(spec: Specification) -> bool:
    return bool(np.isfinite(spec.start).any() and np.isfinite(spec.start[~spec.curve.linear]).all())


def _first_try(
    spec: Specification, problem: Problem, seed: int, thorough: bool
) -> tuple[Solved, list[Effort]]:
    """The first fits, and the searches that stand behind them."""
    loss, start, count = spec.loss, spec.start, len(problem.batch.sizes)
    efforts = [THOROUGH] if thorough else [quick_effort(spec.curve), THOROUGH]
    max_steps = spec.solver.max_steps or STEP_LIMIT
    if spec.curve.linear.all() and loss == SQUARED:
        return Solved.of(*descend(problem, loss, np.zeros((count, len(start))))[:2]), []
    if not spec.solver.search:
        return Solved.of(*from_start(problem, loss, start, max_steps)[:2]), []
    if not _has_start(spec):
        fits = from_search(problem, loss, seed, efforts[0], start)
        return Solved.of(fits.params, fits.status), [] if thorough else efforts
    if thorough or loss != SQUARED:
        return Solved.of(*from_start(problem, loss, start, max_steps)[:2]), efforts
    found = problem.solve(
        np.tile(np.nan_to_num(start), (count, 1)),
        np.arange(count),
        project=bool(np.isnan(start).any()),
        max_steps=min(max_steps, _FIRST_STEPS),
        tolerance=_TOLERANCE,
    )
    return Solved.of(found.params, found.status), efforts


def _doubtful(solved: Solved, residuals: Residuals, searched: bool) -> Array:
    """The groups that may have a better fit.

    A fit is doubted if it is worse than the other groups', or if its residuals show a pattern or a
    spike. Once the quick searches have been made, those two count only if they are not usual.
    """
    sizes, cost = residuals.problem.batch.sizes, residuals.cost
    dof = np.maximum(sizes - solved.params.shape[1], 1)
    doubtful = worse_than_usual(cost, residuals.constant_cost, dof)
    doubtful |= solved.status == Status.INVALID
    patterned = residuals.serial > np.minimum(_PATTERNED, _CORRELATED * np.sqrt(sizes))
    spiked = residuals.largest > _LONE_MISS * (cost - residuals.largest) / dof
    for sign, usual in [(patterned, _USUAL_PATTERN), (spiked, _USUAL_SPIKE)]:
        doubtful |= sign & (not searched or sign.mean() < usual)
    if not searched:
        doubtful |= (solved.status == Status.STEP_LIMIT) | (cost > _POOR * residuals.constant_cost)
    return doubtful & ~(cost <= residuals.working.rounding_cost)


def _search_again(
    spec: Specification, problem: Problem, solved: Solved, groups: Array, effort: Effort, seed: int
) -> bool:
    """Improve these groups of `solved` in place, and say whether any has changed."""
    if len(groups) == 0:
        return False
    part, loss, before = problem.take(groups), spec.loss, solved.params[groups]
    # A whole start has been tried, and has failed these groups.
    found = from_search(part, loss, seed, effort, None if _has_start(spec) else spec.start)
    better = improves(part, loss, found.params, before)
    unfinished = solved.status[groups] == Status.STEP_LIMIT
    solved.rescued[groups[better]] = _has_start(spec)
    solved.params[groups[better]] = found.params[better]
    solved.status[groups[better]] = found.status[better]
    if (groups := groups[unfinished & ~better]).size:
        solved.params[groups], solved.status[groups], _ = descend(
            problem.take(groups), loss, solved.params[groups], spec.solver.max_steps or STEP_LIMIT
        )
    return bool(better.any() or unfinished.any())
