"""Refines the best fit of a sample on all the rows of a table that is too large to search."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.search.jumps import place_jumps, rows_near_jumps
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import SearchResult
from steadfit.formula.search.structure import structure_of
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.solvers.streamed_lm import Point, SummedLoss, levenberg_marquardt, start_of
from steadfit.formula.specification import Specification

_CLOSE = 1.03  # A minimum that costs at most this times the best on the sample may be the best.
_MOST_CONTENDERS = 2
_JUMP_SWEEPS = 2
_SURE_HALF = 0.4  # At least this share of all rows is above a sample's median, by nine sigmas.


def refine_on_all_rows(
    spec: Specification, samples: Samples, fit: Residuals, result: SearchResult, steps: int
) -> tuple[Point, SearchResult]:
    """Return the best minimum on all rows, from the sample's fit, its rivals or the start."""
    objective, params = SummedLoss(samples.every_row, spec.curve, fit.loss), fit.params[0]
    if steps == 0:
        return objective.at(params), result

    def solve(start: Array) -> Point:
        return levenberg_marquardt(objective, start, steps)[0]

    is_stable = replace(objective, rows=samples.small).at(params).well_conditioned
    quick = replace(objective, by_products=is_stable)
    first = params if is_stable else start_of(fit)
    point, _ = levenberg_marquardt(quick, first, steps, is_stable and fit.loss.is_plain)
    for other in _contenders(fit, result.fits.others[0]) if not spec.has_start else ():
        point = min(point, solve(other), key=attrgetter("cost"))
        beaten = np.concatenate([result.fits.others, fit.params[None]], axis=1)
        result = result._replace(fits=result.fits._replace(others=beaten))
    # The start may know of a feature that is too narrow for any sample to show.
    if _may_beat(spec, samples, fit, point.cost) and quick.at(spec.start).cost < point.cost:
        point, result = solve(spec.start), SearchResult.of(result.fits)
    if samples.stream and structure_of(spec.curve).jumps:
        for _ in range(_JUMP_SWEEPS):
            at = point.params[None]
            near = fit.problem.on(rows_near_jumps(spec.curve, at, samples.large, samples.stream))
            working = Residuals(near, fit.loss, near.trial(at)).working
            moved = place_jumps(working, at, held=np.ones(len(params), bool))
            point = min(solve(moved[0]), point, key=attrgetter("cost"))
    return point, result


def _may_beat(spec: Specification, samples: Samples, fit: Residuals, cost: float) -> bool:
    """Return whether the start can beat this cost, given that half the rows cost the median."""
    if not np.isfinite(spec.start).all():
        return False
    if not (fit.loss.is_plain and samples.stream):
        return True
    residuals = Evaluation(spec.curve, samples.small, spec.start[None]).residuals
    return not _SURE_HALF * samples.stream.n_rows * np.median(residuals**2) > cost


def _contenders(fit: Residuals, others: Array) -> Array:
    """Return the few other minima that fit the sample almost as well as the best does."""
    others = others[~np.isnan(others).any(axis=1)]
    first, best = np.zeros(len(others), np.intp), fit.squares.cost
    solved = fit.working.solve(others, first)
    close = (solved.cost < _CLOSE * best) & ~fit.working.same_cost(solved.cost, best, first)
    return solved.params[close][solved.cost[close].argsort()[:_MOST_CONTENDERS]]
