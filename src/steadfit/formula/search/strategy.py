"""Choosing between where the user's start leads and what the search finds, on the samples."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.noise.losses import SQUARED, Loss
from steadfit.formula.search.rounds import THOROUGH, Effort
from steadfit.formula.search.symmetry import arrange
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.descent import Descent
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.reweighting import (
    STEP_LIMIT,
    Fits,
    choose,
    from_search,
    from_start,
    improves,
    reweight,
    total_cost,
    working_problem,
)
from steadfit.formula.specification import Specification

#: After a start that converged. The search still goes on while the residuals show a pattern.
_SECOND_OPINION = replace(THOROUGH, patience=0.4)
_CONTENDER = 1.5  # A fit that costs more than this times the best on the small sample is dropped.
_PROMOTION_STEPS = 100
_SOUND_CONDITION = 1e6  # Of scaled JᵀJ. A worse minimum is a valley, and no answer to keep.


class Route(NamedTuple):
    """Parameters, and how they were reached."""

    params: Array
    #: Other minima, shape (k, p).
    others: Array
    ran_out: bool = False
    start_failed: bool = False
    descent: Descent | None = None

    @property
    def finished(self) -> bool:
        """Whether the solver stopped of its own accord, so that the fit can be judged."""
        return not self.ran_out and (self.descent is None or self.descent.stop == "converged")


def find_route(spec: Specification, small: Problem, large: Problem, seed: int) -> Route:
    """Try the user's start, search, and keep the start's fit unless it is clearly worse."""
    curve, loss, start, solver = spec.curve, spec.loss, spec.start, spec.solver
    if curve.linear.all() and loss == SQUARED:
        return Route(np.clip(0.0, curve.lower, curve.upper), np.empty((0, len(start))))

    def searched(effort: Effort, hint: Array) -> Fits:
        return _promoted(from_search(small, loss, seed, effort, hint), small, large, loss)

    start_failed = False
    if solver.search and (np.isnan(start).all() or np.isnan(start[~curve.linear]).any()):
        fits = searched(THOROUGH, start)
    else:
        fits = own = from_start(large, loss, start, solver.max_steps or STEP_LIMIT)
        if solver.search:
            settled = own.status[0] == Status.CONVERGED
            found = (
                searched(_SECOND_OPINION, own.params[0]) if settled else searched(THOROUGH, start)
            )
            start_failed = _has_failed(large, loss, own, found)
            fits = choose(np.array([start_failed]), found, own)
    working = working_problem(large, loss, fits.params)
    cost = total_cost(working, SQUARED, working.fitted(fits.params))
    others = fits.others[0][np.isfinite(fits.others[0]).all(axis=1)]
    ran_out = solver.max_steps is not None and fits.status[0] == Status.STEP_LIMIT
    return Route(arrange(working, fits.params, cost, start)[0], others, ran_out, start_failed)


def _has_failed(problem: Problem, loss: Loss, own: Fits, searched: Fits) -> bool:
    """A start says which minimum is meant, so a sound one gives way only to a significant gain."""
    if not improves(problem, loss, searched.params, own.params)[0]:
        return False
    dof = len(problem.batch.y) - own.params.shape[1]
    if own.status[0] != Status.CONVERGED or loss != SQUARED or dof < 1:
        return True
    both = problem.solve(np.vstack([own.params, searched.params]), project=False, curvature=True)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.diag(both.curvature[0]))
        scaled = np.nan_to_num(both.curvature[0] / lengths / lengths[:, None])
        significant = both.cost[0] > both.cost[1] * (1 + special.fdtri(1, dof, 0.95) / dof)
    return bool(significant or np.linalg.cond(scaled) > _SOUND_CONDITION)


def _promoted(fits: Fits, small: Problem, large: Problem, loss: Loss) -> Fits:
    """The best of the small sample's fits, as the large sample judges them."""
    if small is large or fits.status[0] == Status.INVALID:
        return fits
    starts = np.vstack([fits.params, fits.others[0]])
    scored = working_problem(small, loss, fits.params).solve(starts, project=False, max_steps=0)
    contenders = starts[scored.cost <= _CONTENDER * scored.cost[0]]
    solved = working_problem(large, loss, fits.params).solve(contenders, max_steps=_PROMOTION_STEPS)
    order = solved.cost.argsort()
    best = Fits(solved.params[order[:1]], solved.status[order[:1]], solved.params[None, order[1:]])
    return reweight(large, loss, best)
