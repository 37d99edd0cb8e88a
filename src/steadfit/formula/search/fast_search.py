"""The fast search, which spends little on each of thousands of groups and flags doubtful fits."""

from functools import partial
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.multistart import THOROUGH, SearchBudget
from steadfit.formula.search.selection import (
    contender_ratio,
    has_contender,
    search_minima,
    should_replace,
)
from steadfit.formula.search.structure import CORNERS, natural_sizes
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import (
    Minima,
    compare_costs,
    from_start,
    nearest_minima,
    reweighted_least_squares,
)
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots
from steadfit.formula.solvers.residuals import Residuals, ResidualSums
from steadfit.formula.specification import Specification

#: A simple formula gets one round, and more only for a group whose residuals show a pattern.
_SIMPLE_BUDGET = SearchBudget(starts=2, draws=8, steps=30, patience=0, doubt_patience=2.5)
_SHORT_BUDGET = SearchBudget(starts=4, draws=12, steps=30, patience=0.3, doubt_patience=1.5)
_PILOTS = 4
_FEW_DOUBTS = 4  # For so few groups, the thorough search is as quick as a short one.
_DISTINCT = 1e-5  # Fits whose costs are closer than this are taken for the same.
_FIRST_STEPS = 16  # A start that needs more is far off, and the search is quicker.
_TOLERANCE = 1e-10  # This share of the cost leaves a parameter within 1e-4 standard errors or so.
# Neighbouring residuals show a pattern if they are this correlated, or have this serial score.
_CORRELATED, _PATTERNED = 0.6, 4.0
_LONE_RESIDUAL = 40.0  # One squared residual of so many variances may be a corner that was cut.
_POOR = 0.2  # A fit that leaves this share of the data unexplained may have missed the signal.
_LOOSE = 0.2  # A parameter whose error is this share of its size may well have other minima.


class FastSearchResult(NamedTuple):
    fits: Minima
    start_failed: Array
    residuals: Residuals
    #: The groups that must have the thorough search, and those with any sign of a better fit.
    anomalous: Array
    doubtful: Array


def short_budget(curve: Curve) -> SearchBudget:
    return _SIMPLE_BUDGET if _is_simple(curve) else _SHORT_BUDGET


def _is_simple(curve: Curve) -> bool:
    """Return whether the curve has few parameters and no kink, so a good fit is likely the best."""
    small = len(curve.parameters) <= 4 and (~curve.linear).sum() <= 2
    return bool(small and not curve.inside(CORNERS).any())


def fast_search(spec: Specification, problem: LeastSquares, seed: int) -> FastSearchResult:
    """Fit each group from the start or from pilot fits, and search briefly if that looks wrong."""
    loss, simple = spec.loss, _is_simple(spec.curve)
    if not spec.has_start:
        fits = _fit_from_pilots(problem, loss, seed, spec.start)
        residuals = Residuals.at(problem, loss, fits.params)
    elif loss.is_plain and simple:
        found = problem.solve(
            np.nan_to_num(problem.batch.starting_from(spec.start)),
            project=bool(np.isnan(spec.start).any()),
            max_steps=min(spec.max_steps, _FIRST_STEPS),
            tolerance=_TOLERANCE,
            curvature=True,
        )
        fits, residuals = Minima.of(found.params, found.status), Residuals.solved(problem, found)
    else:
        fits = from_start(problem, loss, spec.start, spec.max_steps)
        residuals = Residuals.at(problem, loss, fits.params)
    anomalous, doubtful = _find_doubtful(residuals, fits.status)
    failed = np.zeros(len(fits.status), bool)
    if simple and np.count_nonzero(doubtful) <= _FEW_DOUBTS:
        anomalous = doubtful
    else:
        groups = np.flatnonzero(doubtful | (not simple))
        better, failed[groups] = _improve(spec, problem.take(groups), fits.take(groups), seed)
        fits = fits.with_groups(groups, better)
        residuals = residuals.updated(fits.params)
        anomalous, doubtful = _find_doubtful(residuals, fits.status)
    doubtful = doubtful | _is_poorly_determined(residuals)
    return FastSearchResult(fits, failed, residuals, anomalous, doubtful)


def _improve(
    spec: Specification, problem: LeastSquares, own: Minima, seed: int
) -> tuple[Minima, Array]:
    """Run a short search, and keep for each group the better of its result and the fit `own`.

    Also return a mask of the groups where the search beat the user's start.
    """
    # A whole start has been tried, and has failed these groups.
    loss, hint = spec.loss, spec.start * (np.nan if spec.has_start else 1)
    found = search_minima(problem, loss, seed, short_budget(spec.curve), hint)
    after, before = compare_costs(problem, loss, found.params, own.params)
    close = before <= after * contender_ratio(problem)
    unfinished = np.flatnonzero(close & (own.status == Status.STEP_LIMIT))
    if len(unfinished) and spec.settings.max_steps is None:
        further = nearest_minima(problem.take(unfinished), loss, own.params[unfinished])
        own = own.with_groups(unfinished, further._replace(others=own.others[unfinished]))
    better = ~close
    if len(groups := np.flatnonzero(close & (after < before))):
        candidates = problem.take(groups), loss, found.take(groups), own.take(groups)
        better[groups] = should_replace(*candidates) if spec.has_start else True
    fits = found.choose(better, own).without_last(~close | (after == before))
    return fits, better & spec.has_start


def _fit_from_pilots(problem: LeastSquares, loss: Loss, seed: int, start: Array) -> Minima:
    """Warm-start every group from the minima that a thorough search finds for a few pilot groups.

    Each group starts from the pilot fit with the lowest cost on its rows. If the pilots have
    several good minima, each group is first fitted briefly from all of them.
    """
    count = len(problem.batch)
    pilots = problem.take(np.unique(np.linspace(0, count - 1, _PILOTS).astype(np.intp)))
    found = search_minima(pilots, loss, seed, THOROUGH, start)
    working, starts = problem.on(loss.initial_working(problem.batch)), found.params
    if has_others := bool(has_contender(pilots, loss, found, generous=True).any()):
        more = found.others.transpose(1, 0, 2).reshape(-1, len(start))
        starts = np.vstack([starts, more[~np.isnan(more).any(axis=1)][:_PILOTS]])
    solve = partial(working.solve, max_steps=_FIRST_STEPS, tolerance=_TOLERANCE)
    groups = np.arange(count).repeat(len(starts))
    tried = solve(np.tile(starts, (count, 1)), groups, max_steps=2 * _FIRST_STEPS * has_others)
    best = tried.cost.reshape(count, -1).argmin(axis=1) + len(starts) * np.arange(count)
    solved = solve(tried.params[best])
    close = tried.cost <= (solved.cost * contender_ratio(problem))[groups]
    close &= has_others & ~(tried.cost <= (1 + _DISTINCT) * solved.cost[groups])
    others = np.where(close[:, None], tried.params, np.nan).reshape(count, len(starts), -1)
    fits = Minima(solved.params, solved.status, others[:, : len(starts) * has_others])
    return reweighted_least_squares(problem, loss, fits)


def _find_doubtful(residuals: Residuals, status: Array) -> tuple[Array, Array]:
    """Return masks of the groups that fit far worse than others, and that may be in a poor minimum.

    The second mask adds those with a step limit reached, a low R², autocorrelation or a spike.
    """
    sizes, (cost, _, constant_cost, _) = residuals.problem.batch.sizes, residuals.squares
    dof, signs = np.maximum(sizes - residuals.params.shape[1], 1), residuals.serial_stats
    anomalous = ResidualSums.of(residuals).worse_than_usual() | (status == Status.INVALID)
    doubtful = anomalous | (status == Status.STEP_LIMIT) | (cost > _POOR * constant_cost)
    doubtful |= signs.serial > np.minimum(_PATTERNED / np.sqrt(sizes), _CORRELATED)
    doubtful |= signs.largest > _LONE_RESIDUAL * (cost - signs.largest) / dof
    inexact = ~(cost <= residuals.working.rounding_cost)
    return anomalous & inexact, doubtful & inexact


def _is_poorly_determined(residuals: Residuals) -> Array:
    """Return which groups have a parameter so poorly determined that it may have other minima."""
    working, params = residuals.working, residuals.params
    root, inflation = covariance_roots(residuals.normal_equations.curvature)
    variance = residuals.squares.cost / np.maximum(working.batch.sizes - params.shape[1], 1)
    errors = np.sqrt(np.einsum("gij,gij->gi", root, root) * variance[:, None])
    sizes = natural_sizes(working.curve, params, working.batch.ranges)
    return (errors > _LOOSE * sizes).any(axis=1) | (inflation == np.inf)
