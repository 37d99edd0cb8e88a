"""Candidate selection: decides which of a group's local minima is the answer."""

from dataclasses import replace

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import SEARCH_ROWS, TapeCurve
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.equivalents import distances
from steadfit.formula.search.levels import level_starts
from steadfit.formula.search.multistart import THOROUGH, SearchBudget, Shortlist, search
from steadfit.formula.search.peak_order import (
    count_inversions,
    has_both_signs,
    has_placed_centres,
    like_peaks,
    ordered,
    sort_peaks,
)
from steadfit.formula.search.samples import subsample
from steadfit.formula.search.structure import CORNERS
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import (
    Minima,
    compare_costs,
    improves,
    nearest_minima,
    reweighted_least_squares,
)
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots, t_quantiles
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_MAX_INFLATION = 1e6  # A minimum with a larger variance inflation factor is a flat valley.
_STEPS, _CHECKING_STEPS = 500, 20
# The moves that are tried past a corner, in standard errors.
_CORNER_STEPS = -2.0, -0.7, 0.7, 2.0
_LEVEL = 0.95
# A fit that costs more than this times the best, beyond what few rows leave open, is no contender.
_CONTENDER = 1.5
# A search's rounds times `integrated_size`: about half a minute of one core, without a clock.
_SEARCH_WORK = 5000
_INTEGRATED_DRAWS = 10  # To score a wild draw of rate equations costs as much as several steps.
_MOST_DRAWN = 8  # Draws of more levels' parameters at once add nothing to a search of each level.
_PEAK_SEARCH = replace(THOROUGH, attempts=1)
# This keeps to a hint, and draws only what the hint lacks.
_ONE_START = replace(THOROUGH, starts=1, patience=0, doubt_patience=0, attempts=1)

#: Each group's cost with a new fit and with an old one.
Costs = tuple[Array, Array]


def integrated_size(spec: Specification) -> int:
    """Return how many states and sensitivities a solve integrates, which measures its work."""
    return (len(spec.equation.rates.rates) if spec.equation.rates else 1) * (1 + len(spec.start))


def thorough_budget(spec: Specification, n_experiments: int = 1) -> SearchBudget:
    """Return the full budget for a search of so many experiments at once."""
    if not spec.equation.rates:
        return THOROUGH
    rounds = _SEARCH_WORK / (n_experiments * integrated_size(spec))
    return replace(THOROUGH, draws=_INTEGRATED_DRAWS, rounds=rounds, shows_status=True)


def search_by_level(
    problem: LeastSquares, seed: int, budget: SearchBudget, hint: Array
) -> Shortlist:
    """Run the multistart, from the best fit that a search at each level of a treatment finds."""
    if problem.curve.plain:
        hint = level_starts(
            problem, lambda part, own: search(part, seed, budget, own).params[:, 0], hint
        )
        if np.isfinite(hint).all() and (~problem.curve.linear).sum() > _MOST_DRAWN:
            return Shortlist(hint[:, None], problem.measure(hint).cost[:, None])
    return search(problem, seed, budget, hint)


def search_minima(
    problem: LeastSquares, loss: Loss, seed: int, budget: SearchBudget, hint: Array
) -> Minima:
    """Return each group's minima: found by a least-squares multistart, then refined by IRLS.

    The first search has only weights guessed from the readings. If the loss's true weights could
    favour another minimum, a second search uses the weights from the first fit, and the better fit
    wins.
    """

    def search_on(rows: Batch, hint: Array) -> Minima:
        working = problem.on(rows)
        found = search_by_level(working, seed, budget, hint)
        best = working.solve(found.params[:, 0], max_steps=_STEPS)
        close = found.cost[:, 1:] <= (best.cost * contender_ratio(problem))[:, None]
        kept = close & (found.cost[:, 1:] < np.inf)
        others = np.where(kept[..., None], found.params[:, 1:], np.nan)[:, close.any(axis=0)]
        return reweighted_least_squares(problem, loss, Minima(best.params, best.status, others))

    first = search_on(loss.initial_working(problem.batch), hint)
    if loss.is_plain or not loss.needs_second_search or problem.curve.is_linear:
        return first
    second = search_on(Residuals.at(problem, loss, first.params).working.batch, first.params)
    return first.choose(improves(problem, loss, first.params, second.params), second)


def best_of(problem: LeastSquares, loss: Loss, fits: Minima) -> Minima:
    """Refit each group's runner-up minima on this problem, and promote one that beats the best."""
    groups, ranks = np.nonzero(~np.isnan(fits.others).any(axis=2))
    if len(groups) == 0:
        return fits
    fit, others = Residuals.at(problem, loss, fits.params), fits.others.copy()
    target = fit.squares.cost[groups] if problem.curve.has_history else np.inf
    solved = fit.working.solve(others[groups, ranks], groups, max_steps=_STEPS, target=target)
    costs = np.full(others.shape[:2], np.inf)
    solved.cost[count_inversions(problem.curve, solved.params) > 0] = np.inf
    others[groups, ranks], costs[groups, ranks] = solved.params, solved.cost
    # Other weights might favour a fit that these weights, made for the first, do not.
    limit = fit.squares.cost * (1 if loss.is_plain else contender_ratio(problem))
    groups = np.flatnonzero(costs.min(axis=1) < np.where(np.isnan(limit), np.inf, limit))
    fits = fits._replace(others=others)
    if len(groups) == 0:
        return fits
    part = problem.take(groups)
    rival = nearest_minima(part, loss, others[groups, costs[groups].argmin(axis=1)], _STEPS)
    better = improves(part, loss, rival.params, fits.params[groups])
    return fits.with_groups(groups, rival.choose(better, fits.take(groups)))


def has_contender(problem: LeastSquares, loss: Loss, fits: Minima, generous: bool = False) -> Array:
    """Return whether each group has another minimum that is not significantly worse.

    If `generous`, a minimum also counts if it might be the best in a similar group.
    """
    fit = Residuals.at(problem, loss, fits.params)
    groups, ranks = np.nonzero(~np.isnan(fits.others).any(axis=2))
    solved = fit.working.solve(fits.others[groups, ranks], groups, max_steps=_CHECKING_STEPS)
    cost = fit.squares.cost[groups]
    limit = contender_ratio(problem) if generous else 1 + _significant_share(problem)
    close = (solved.cost < cost * limit[groups]) & (solved.status != Status.STEP_LIMIT)
    close &= ~fit.working.same_cost(solved.cost, cost, groups)
    return np.bincount(groups[close], minlength=len(fits.params)) > 0


def prefer_nearest_start(problem: LeastSquares, loss: Loss, fits: Minima, start: Array) -> Minima:
    """Return the minimum nearest a partial start, among those that fit about equally well."""
    given = np.isfinite(start) & ~problem.curve.linear
    for rank, groups in fits.ranks() if given.any() else ():
        ours = distances(fits.params[groups][:, given], start[given])
        theirs = distances(fits.others[groups, rank][:, given], start[given])
        if len(groups := groups[theirs < ours / 2]):
            part, best = problem.take(groups), fits.take(groups)
            near = nearest_minima(part, loss, best.others[:, rank], _STEPS)
            keep = should_replace(part, loss, best, near)
            fits = fits.with_groups(groups, best.choose(keep, near))
    return fits


def put_peaks_in_order(
    spec: Specification, problem: LeastSquares, fits: Minima, seed: int
) -> Minima:
    """Refit the groups in which a setting has landed on another peak than the one that it names.

    The least cost can evade a setting in two ways. Peaks change places, and are then renumbered and
    fitted again. Or they cancel each other, with heights of both signs. The fit then starts from
    the peaks that the formula has with no settings, if those are all of one sign and no setting
    says where they are.
    """
    curve, equation = problem.curve, spec.equation
    # A fit that is out of order is kept as a rival, for a note. One that cancels is of no use.
    first = np.where(count_inversions(curve, fits.params)[:, None], fits.params, np.nan)

    def refit(groups: Array, starts: Array) -> Minima:
        """Return the fits with those from `starts`, where their peaks stay in order and in play."""
        found = nearest_minima(problem.take(groups), spec.loss, starts)
        effects = problem.measure(found.params, groups).curvature.diagonal(0, 1, 2)
        kept = (count_inversions(curve, found.params) == 0) & (found.status != Status.INVALID)
        kept &= (effects[:, ~curve.given] > 0).all(axis=1)
        found = found._replace(others=first[groups, None])
        return fits.with_groups(groups[kept], found.take(kept))

    if len(groups := np.flatnonzero(count_inversions(curve, fits.params))):
        fits = refit(groups, sort_peaks(curve, fits.params[groups]))
    groups = np.flatnonzero(
        has_both_signs(curve, fits.params) + count_inversions(curve, fits.params)
    )
    if len(groups) == 0 or has_placed_centres(spec):
        return fits
    if equation.right is None or equation.processes or equation.responses:
        return fits
    free = ordered(TapeCurve(equation.right, equation.parameters, curve.columns), like_peaks(spec))
    rows = subsample(problem.batch.take(groups), SEARCH_ROWS, seed)
    unknown = np.full(len(free.parameters), np.nan)
    peaks = search(
        LeastSquares(free, replace(rows, starts=None)), seed, _PEAK_SEARCH, unknown
    ).params[:, 0]
    peaks = sort_peaks(free, peaks)
    named, plain = free.by_name(peaks), ~has_both_signs(free, peaks)
    hints = np.transpose(
        [named.get(name, np.full(len(peaks), np.nan)) for name in curve.parameters]
    )
    starts = search(problem.on(rows), seed, _ONE_START, hints).params[:, 0]
    return refit(groups[plain], starts[plain]) if plain.any() else fits


def step_past_corners(fit: Residuals, fits: Minima) -> Minima:
    """Refit from starts around each minimum, and return the best minimum that they reach.

    A kink, as in abs(x − c), can give the cost a local minimum between each two rows. So each
    parameter of a kink is moved up to two standard errors either way.
    """
    root, _ = covariance_roots(fit.normal_equations.curvature)
    cornered = root[:, fit.problem.curve.inside(CORNERS) & ~fit.problem.curve.linear]
    # Each such parameter moves by one standard error, and the others follow it.
    moves = cornered / np.linalg.norm(cornered, axis=2, keepdims=True) @ root.mT
    moves *= np.sqrt(fit.squares.cost / fit.problem.batch.sizes)[:, None, None]
    tries = fits.params[:, None] + np.concatenate([hop * moves for hop in _CORNER_STEPS], axis=1)
    return best_of(fit.problem, fit.loss, fits._replace(others=tries)).with_others_of(fits)


def should_replace(
    problem: LeastSquares, loss: Loss, found: Minima, own: Minima, costs: Costs | None = None
) -> Array:
    """Decide by an F-test whether the search's fit, `found`, replaces the user's start's, `own`.

    A user's start says which minimum is meant. So if its fit has converged and is well determined,
    it is replaced only by a fit that is significantly better. Return a mask of the groups.
    """
    after, before = costs or compare_costs(problem, loss, found.params, own.params)
    better = after < before
    is_insignificant = before < after * (1 + _significant_share(problem))
    close = better & (own.status <= Status.STALLED) & is_insignificant
    if len(groups := np.flatnonzero(close)):
        working = Residuals.at(problem.take(groups), loss, own.params[groups]).working
        _, inflation = covariance_roots(working.measure(own.params[groups]).curvature)
        better[groups] = ~(inflation <= _MAX_INFLATION)
    return better


def _significant_share(problem: LeastSquares) -> Array:
    """Return the least relative difference in cost that a 95% F-test on one parameter detects."""
    dof = problem.batch.sizes - len(problem.curve.parameters) + 0.0
    return np.where(dof > 0, t_quantiles(dof, _LEVEL) ** 2 / dof, 0)


def contender_ratio(problem: LeastSquares) -> Array:
    """Return for each group the multiple of the least cost beyond which a minimum is dropped."""
    return _CONTENDER + 2 * _significant_share(problem)
