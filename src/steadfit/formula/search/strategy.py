"""Finds each group's best minimum, from the user's start, the search, or both.

The search runs on a small sample, and its best fits are compared on a larger one. If the table is
larger still, the best is then refined on all its rows.
"""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.equivalents import Equivalents
from steadfit.formula.search.fast_search import fast_search
from steadfit.formula.search.jumps import place_jumps, rows_near_jumps
from steadfit.formula.search.peak_order import count_inversions
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.selection import (
    best_of,
    has_contender,
    prefer_nearest_start,
    put_peaks_in_order,
    search_minima,
    should_replace,
    step_past_corners,
    thorough_budget,
)
from steadfit.formula.search.structure import CORNERS, structure_of
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.descent import Descent
from steadfit.formula.solvers.irls import Minima, compare_costs, from_start, nearest_minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.solvers.streamed_lm import Point, SummedLoss, levenberg_marquardt, start_of
from steadfit.formula.specification import Specification

#: Up to a plate's worth of groups, each gets the thorough search and full accuracy.
THOROUGH_GROUPS = 128
# The thorough search is tried on so many doubtful groups. If it helps none, the others skip it.
_TRIAL_GROUPS = 32
_FULL_ACCURACY = 1e-19  # A step that promises this share of the cost leaves nine digits right.
_FINAL_STEPS = 100
_CLOSE = 1.03  # A minimum that costs at most this times the best on the sample may be the best.
_MOST_CONTENDERS = 2
_JUMP_SWEEPS = 2
_SURE_HALF = 0.4  # At least this share of all rows is above a sample's median, by nine sigmas.


class SearchResult(NamedTuple):
    """Each group's parameters, and how they were reached."""

    fits: Minima
    #: Whether the search found a better fit than the given start led to.
    start_failed: Array
    descent: Descent | None = None
    #: The residuals at these or at earlier parameters, if they are at hand.
    residuals: Residuals | None = None

    @classmethod
    def of(cls, fits: Minima) -> "SearchResult":
        return cls(fits, np.zeros(len(fits.status), bool))

    def residuals_of(self, problem: LeastSquares, loss: Loss) -> Residuals:
        if self.residuals is None or self.residuals.problem is not problem:
            return Residuals.at(problem, loss, self.fits.params)
        return self.residuals.updated(self.fits.params)

    def take(self, groups: Array) -> "SearchResult":
        if len(groups) == len(self.start_failed):
            return self
        return SearchResult(self.fits.take(groups), self.start_failed[groups])


def find_minima(
    spec: Specification, small: LeastSquares, large: LeastSquares, seed: int, thorough: bool
) -> SearchResult:
    """Return each group's best minimum, with its jumps placed and its parameters canonical.

    Without `thorough`, only a group that looks wrong after the fast search gets the thorough one.
    """
    curve, loss, count = spec.curve, spec.loss, len(large.batch)
    if curve.is_linear and loss.is_plain:
        origin = np.zeros((count, len(spec.start)))
        return SearchResult.of(nearest_minima(large, loss, origin, _FINAL_STEPS, _FULL_ACCURACY))
    if not spec.settings.search:
        result = SearchResult.of(from_start(large, loss, spec.start, spec.max_steps))
    else:
        result = (_search_thoroughly if thorough else _search_fast)(spec, small, large, seed)
    if curve.ordered_peaks:
        result = result._replace(fits=put_peaks_in_order(spec, large, result.fits, seed))
    if spec.settings.search and curve.inside(CORNERS).any():
        fit = result.residuals_of(large, loss)
        result = result._replace(fits=step_past_corners(fit, result.fits))
    if jumps := structure_of(curve).jumps and (spec.settings.search or small is not large):
        placed = place_jumps(result.residuals_of(large, loss).working, result.fits.params)
        result = result._replace(fits=result.fits._replace(params=placed))
    is_polished = thorough or jumps
    result = _polish(spec, large, result) if is_polished else result
    fit = result.residuals_of(large, loss)
    result = result._replace(fits=canonicalise(spec, fit, result.fits), residuals=fit)
    # Few fits are rearranged, so polishing first lets one pass over the rows serve all the rest.
    is_moved = is_polished and np.count_nonzero(result.fits.params != fit.params)
    return _polish(spec, large, result) if is_moved else result


def canonicalise(spec: Specification, fit: Residuals, fits: Minima) -> Minima:
    """Return the minima in canonical form, as `Equivalents` defines it.

    If another of a group's minima has the same cost and is more canonical, it becomes the best.
    """
    start = fit.problem.batch.starting_from(spec.start)
    equivalents, cost = Equivalents(fit.working, start), fit.squares.cost
    params, others = equivalents.canonicalise(fits.params, cost, downhill=True), fits.others.copy()
    for rank, groups in fits.ranks():
        costs = np.full(len(params), np.inf)
        costs[groups] = fit.working.solve(others[groups, rank], groups, max_steps=0).cost
        if not (equal := fit.working.same_cost(costs, cost)).any():
            continue
        other = equivalents.canonicalise(others[:, rank], np.where(equal, cost, np.inf))
        groups = np.flatnonzero(equal)
        ours, theirs = (equivalents.sort_key(one[groups], groups) for one in (params, other))
        swapped = groups[theirs < ours]
        others[swapped, rank], params[swapped] = params[swapped], other[swapped]
    return Minima(params, fits.status, others)


def _search_thoroughly(
    spec: Specification, small: LeastSquares, large: LeastSquares, seed: int
) -> SearchResult:
    """Search with the full budget. The minimum from a user's start stays unless clearly worse."""
    loss = spec.loss

    def search_from(hint: Array) -> Minima:
        fits = search_minima(small, loss, seed, thorough_budget(spec), hint)
        if small is not large:
            fits = nearest_minima(large, loss, fits.params, _FINAL_STEPS).with_others_of(fits)
        fits = best_of(large, loss, fits)
        if large.curve.has_history and (fits.status == Status.STEP_LIMIT).any():
            # The best fit of a sloppy model may still be on its way down a long valley.
            fits = nearest_minima(large, loss, fits.params).with_others_of(fits)
        return fits

    if not spec.has_start:
        found = search_from(spec.start)
        return SearchResult.of(prefer_nearest_start(large, loss, found, spec.start))
    own = from_start(large, loss, spec.start, spec.max_steps)
    found = search_from(np.where((own.status == Status.CONVERGED)[:, None], own.params, spec.start))
    after, before = compare_costs(large, loss, found.params, own.params)
    failed = should_replace(large, loss, found, own, (after, before))
    return SearchResult(found.choose(failed, own, tied=after == before), failed)


def _search_fast(
    spec: Specification, small: LeastSquares, large: LeastSquares, seed: int
) -> SearchResult:
    """Run the fast search on all groups, and then the thorough one on the doubtful ones."""
    fits, failed, residuals, anomalous, doubtful = fast_search(spec, small, seed)
    if small is not large:
        fits = nearest_minima(large, spec.loss, fits.params, spec.max_steps).with_others_of(fits)
    # A doubt that many groups share is usually the fault of the formula, or of the noise.
    usual = np.flatnonzero(doubtful & ~anomalous)
    tried = np.zeros(len(anomalous), bool)
    tried[usual[:: len(usual) // _TRIAL_GROUPS + 1]] = True
    for chosen in (anomalous | tried, doubtful & ~anomalous & ~tried):
        if len(groups := np.flatnonzero(chosen)) == 0:
            break
        part, before = large.take(groups), fits.take(groups)
        alone = _search_thoroughly(spec, part if small is large else small.take(groups), part, seed)
        after, earlier = compare_costs(part, spec.loss, alone.fits.params, before.params)
        protected = np.isfinite(spec.start).any() & ~alone.start_failed
        displaced = should_replace(part, spec.loss, before, alone.fits)
        missed = np.where(protected, displaced, earlier < after)
        fits = fits.with_groups(groups, before.choose(missed, alone.fits, after == earlier))
        failed[groups] = alone.start_failed | (missed & spec.has_start)
        helped = (after != earlier) | has_contender(part, spec.loss, alone.fits)
        if not helped[tried[groups]].any():
            break
    return SearchResult(fits, failed, residuals=residuals)


def _polish(spec: Specification, problem: LeastSquares, result: SearchResult) -> SearchResult:
    """Converge each fit to full accuracy, unless it has already used up the user's `max_steps`."""
    fits, ended = result.fits, Status.STEP_LIMIT if spec.settings.max_steps else Status.INVALID
    (groups,) = (fits.status < ended.value).nonzero()
    if spec.loss.is_plain and len(groups) == len(fits.status):
        found = problem.solve(
            fits.params, max_steps=_FINAL_STEPS, tolerance=_FULL_ACCURACY, curvature=True
        )
        fits = Minima(found.params, found.status, fits.others)
        return result._replace(fits=fits, residuals=Residuals.solved(problem, found))
    if len(groups) == 0:
        return result
    part, own = problem.take(groups), fits.take(groups)
    exact = nearest_minima(part, spec.loss, own.params, _FINAL_STEPS, _FULL_ACCURACY)
    return result._replace(fits=fits.with_groups(groups, exact.with_others_of(own)))


def refine_on_all_rows(
    spec: Specification, samples: Samples, fit: Residuals, result: SearchResult, steps: int
) -> tuple[Point, SearchResult]:
    """Refine a sample's fit on all the table's rows, and return the best minimum found there.

    Close rivals on the sample, or a user's start that fits better, are refined too. Any jumps are
    then placed again, among all the rows near them.
    """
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
    """Return whether the user's start might cost less than `cost` on all rows.

    Nearly half the rows cost at least the sample's median, which bounds the total from below.
    """
    if not np.isfinite(spec.start).all():
        return False
    if not (fit.loss.is_plain and samples.stream):
        return True
    residuals = Evaluation(spec.curve, samples.small, spec.start[None]).residuals
    return not _SURE_HALF * samples.stream.n_rows * np.median(residuals**2) > cost


def _contenders(fit: Residuals, others: Array) -> Array:
    """Return the few other minima that fit the sample almost as well as the best does."""
    others = others[~np.isnan(others).any(axis=1)]
    others = others[count_inversions(fit.problem.curve, others) == 0]
    first, best = np.zeros(len(others), np.intp), fit.squares.cost
    solved = fit.working.solve(others, first)
    close = (solved.cost < _CLOSE * best) & ~fit.working.same_cost(solved.cost, best, first)
    return solved.params[close][solved.cost[close].argsort()[:_MOST_CONTENDERS]]
