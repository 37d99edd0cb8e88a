"""Starting values for a mixed-effects model, from fits to a few groups or to all rows together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.fitting.prior_cost import PriorCost
from steadfit.formula.groups.inequalities import Inequalities
from steadfit.formula.groups.laplace import MarginalLikelihood, Modes, Quadratics
from steadfit.formula.groups.shared import search_sample
from steadfit.formula.inference.rate_bounds import bound_at_zero, unbounded_rates
from steadfit.formula.language.expression import column, constant, evaluate, substitute
from steadfit.formula.language.symmetry import differences
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.search.equivalents import Equivalents, distances
from steadfit.formula.search.selection import search_minima, thorough_budget
from steadfit.formula.search.strategy import THOROUGH_GROUPS, canonicalise, find_minima
from steadfit.formula.solvers.irls import Minima
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots
from steadfit.formula.solvers.records import replace_groups, select_groups
from steadfit.formula.solvers.residuals import Residuals, lower_median
from steadfit.formula.specification import Specification

# A closed form needs fewer pilots, since each group that they fail gets a search of its own.
_PILOTS, _SYSTEM_PILOTS, _POOLED_GROUPS = 8, 16, 32
_POOR = 4  # A group with this many times the pilots' variance may be in another minimum.
_WELL_DETERMINED = 3  # With more rows for each parameter, the pilots' own fits can be trusted.
_MOST_INFLATION = 1e10  # Beyond this variance inflation factor, one group determines no fit.
_DISTINCT = 0.01  # Two minima whose values differ by a smaller share are one.
TIE = 0.1  # Deviances that differ by less are equal.


class Start(NamedTuple):
    marginal: MarginalLikelihood
    modes: Modes

    @property
    def deviance(self) -> float:
        return self.marginal.deviance(self.modes)


def population_starts(
    spec: Specification, problem: LeastSquares, roles: ParameterRoles, seed: int
) -> list[Start]:
    """Return the start that has the least deviance, followed by those on other branches.

    The candidates are the median of separate fits to a few pilot groups and, if one group does not
    determine a fit, one curve through all rows. Another branch gives the same curves, as two
    exponentials do when exchanged. But it is another model, since other things vary in it.
    """
    batch, size = problem.batch, len(spec.start)
    n_rows = None if spec.variance_known else batch.n_rows - roles.own.sum() * len(batch)
    working = problem.on(spec.loss.initial_working(batch))
    inequalities, priors = Inequalities.of(spec, roles), PriorCost(spec)
    marginal = MarginalLikelihood(working, roles, inequalities, priors, np.ones(size), n_rows)
    positive = (roles.logs | unbounded_rates(spec)) & (spec.curve.lower < 0)
    pilot_fits, exchanged, poor, is_determined = _fit_pilots(spec, problem, marginal, seed)
    start_at = partial(_start_at, marginal, pilot_fits=pilot_fits, poor=poor)
    # Groups that differ much, as in a peak's place, may each need a search of their own.
    search = partial(_fit_alone, spec, problem, seed) if is_determined else None
    tries = [start_at(_median(pilot_fits), search=search)] if len(pilot_fits) else []
    others = [(_median(fits), fits) for fits in exchanged]
    if is_determined:
        is_determined = tries[0].deviance < np.inf and (_median(pilot_fits)[positive] >= 0).all()
    if not (is_determined or spec.curve.pointwise) and (spec.has_start or not spec.is_system):
        tries.append(start_at(np.nan_to_num(spec.start, nan=1.0)))
        is_determined = tries[-1].deviance < np.inf or not spec.is_system
    is_sparse = np.median(batch.sizes) <= _WELL_DETERMINED * size and spec.curve.pointwise
    if is_sparse or not is_determined:
        bounded = bound_at_zero(spec, positive) if positive.any() else spec
        pooled, *rivals = _pooled_minima(bounded, working, seed)
        tries.append(start_at(pooled))
        others += [] if is_determined else [(params, pilot_fits[:0]) for params in rivals]
    starts = [min(tries, key=attrgetter("deviance"))]
    if starts[0].deviance == np.inf:
        cause = "No population was found for which the formula is finite in every group."
        advice = " Set " + setting("start") + ", or fit without " + setting("random") + "."
        raise SteadfitError(cause + advice)
    if spec.has_start:
        return starts
    usual = [one for one in tries if count_reversals(one) < count_reversals(starts[0])]
    for other in (*usual, *(start_at(params, pilot_fits=fits) for params, fits in others)):
        if all(TIE < abs(other.deviance - one.deviance) < np.inf for one in starts):
            starts.append(other)
    return sorted(starts, key=count_reversals)


def _fit_pilots(
    spec: Specification, problem: LeastSquares, marginal: MarginalLikelihood, seed: int
) -> tuple[Array, list[Array], float, bool]:
    """Fit a few groups separately, and return their values (k, p) and those on other branches.

    Also return the mean squared residual of a poor fit, and whether one group determines a fit.
    """
    size = len(spec.start)
    if len(large := np.flatnonzero(problem.batch.sizes > size)) == 0:
        return np.empty((0, size)), [], 0.0, False
    chosen = large[:: len(large) // (_PILOTS if spec.curve.pointwise else _SYSTEM_PILOTS) + 1]
    pilots, minima = marginal.problem.take(chosen), _fit_alone(spec, problem, seed, chosen)
    found, free = pilots.measure(minima.params), np.tile(~spec.curve.given, (len(chosen), 1))
    poor = _POOR * lower_median(found.cost / (pilots.batch.sizes - size))
    inflation = np.median(covariance_roots(found.curvature, free)[1])
    is_determined = bool(poor < np.inf and inflation < _MOST_INFLATION)
    return minima.params, _other_branches(pilots, minima, marginal.roles), poor, is_determined


def _fit_alone(spec: Specification, problem: LeastSquares, seed: int, groups: Array) -> Minima:
    # One group says little of the noise's drift, and to estimate it there is slow.
    alone, own = replace(spec, loss=replace(spec.loss, correlation=None)), problem.take(groups)
    is_thorough = len(groups) <= THOROUGH_GROUPS
    return find_minima(alone, search_sample(own, seed), own, seed, is_thorough).fits


def count_reversals(start: Start) -> int:
    """Return how many differences such as ka − CL/V are negative in a typical group.

    By convention none is, so that a drug is absorbed faster than it is eliminated.
    """
    marginal, modes = start
    curve, (low, high) = marginal.problem.curve, marginal.problem.batch.ranges.T
    covariates = {
        column(name): constant(float(np.median(least)))
        for name, least, most in zip(curve.columns, low, high, strict=True)
        if np.array_equal(least, most)
    }
    named = curve.by_name(marginal.roles.params(np.median(modes.quadratics.values, axis=0)))
    gaps = differences(substitute(node, covariates) for node in curve.differences)
    return sum(bool(evaluate(node, named, {}) < 0) for node in gaps)


def _pooled_minima(spec: Specification, working: LeastSquares, seed: int) -> Array:
    """Return the best values (k, p) for one curve through all groups, and any about as good."""
    working = replace(working, curve=spec.curve)
    if spec.curve.pointwise:
        rows = working.batch
        pooled = search_sample(working.on(Batch.of(rows.x, rows.y, rows.weight)), seed)
        fits = search_minima(pooled, SQUARED, seed, thorough_budget(spec), spec.start)
        fits = canonicalise(spec, Residuals.at(pooled, SQUARED, fits.params), fits)
    else:
        from steadfit.formula.search.joint import joint_problem  # A plain formula never needs it.

        few = np.arange(0, len(working.batch), len(working.batch) // _POOLED_GROUPS + 1)
        sample = search_sample(working.take(few), seed)
        pooled = joint_problem(sample, np.ones(len(spec.start), bool))[1]
        fits = search_minima(pooled, SQUARED, seed, thorough_budget(spec, len(few)), spec.start)
    others = fits.others[0]
    moves = Equivalents(pooled).alternatives(fits.params, pooled.measure(fits.params).cost)
    exchanged = [moved for *_, moved in moves]
    return np.vstack([fits.params, *exchanged, others[np.isfinite(others).all(axis=1)]])


def _other_branches(pilots: LeastSquares, minima: Minima, roles: ParameterRoles) -> list[Array]:
    """Return other fits that give the same curves, for at least half of the pilot groups.

    They have like terms exchanged or, failing that, are minima that the search met. An exchange
    between parameters that vary alike changes only the names, and does not count.
    """
    solved, kinds = pilots.solve(minima.params), np.column_stack(roles) @ [1, 2, 4]

    def by_kind(params: Array) -> Array:
        return np.hstack([np.sort(params[:, kinds == kind]) for kind in np.unique(kinds)])

    def distinct(groups: Array, params: Array) -> list[Array]:
        is_apart = distances(by_kind(params), by_kind(solved.params[groups])) > _DISTINCT
        first = np.unique(groups[is_apart], return_index=True)[1]
        return [params[is_apart][first]] if 2 * len(first) >= len(solved.params) else []

    moves = Equivalents(pilots).alternatives(solved.params, solved.cost)
    if exchanged := [fits for _, groups, moved in moves for fits in distinct(groups, moved)]:
        return exchanged
    groups, ranks = np.nonzero(np.isfinite(minima.others).all(axis=2))
    others = pilots.solve(minima.others[groups, ranks], groups)
    is_equal = pilots.same_cost(others.cost, solved.cost[groups], groups)
    return distinct(groups[is_equal], others.params[is_equal])


def _median(pilot_fits: Array) -> Array:
    return np.quantile(pilot_fits, 0.5, axis=0, method="lower")


def _start_at(
    marginal: MarginalLikelihood,
    params: Array,
    pilot_fits: Array,
    poor: float,
    search: Callable[[Array], Minima] | None = None,
) -> Start:
    """Return a start whose population means are `params`, with wide variances between groups.

    A group whose mean squared residual stays above `poor` also tries the fit of each pilot group,
    and then what a `search` of its own rows finds.
    """
    roles, sizes = marginal.roles, marginal.problem.batch.sizes
    mean = roles.values(params)
    quadratics = marginal.quadratics(np.tile(mean, (len(sizes), 1)))
    hessian_diagonal = np.einsum("gii->i", quadratics.hessian) / len(sizes) + 1e-300
    variance = 1.0 if marginal.n_rows is None else lower_median(quadratics.cost / sizes)
    marginal = replace(marginal, units=hessian_diagonal**-0.5)

    def near(quadratics: Quadratics) -> Modes:
        """Return each group's conditional mode, with between-group variances set very wide."""
        reach = np.median((quadratics.values - mean) ** 2, axis=0) / variance
        ratios = np.maximum(100 / hessian_diagonal, reach)[roles.random]
        return marginal.modes(mean, np.diag(np.nan_to_num(ratios)), quadratics, variance, np.inf)

    def with_better(quadratics: Quadratics, groups: Array, fits: Array) -> Quadratics:
        values = np.where(roles.shared, mean, roles.values(fits))
        proposed = marginal.quadratics(values + np.zeros((len(groups), 1)), groups)
        # The new values must do clearly better, as they may be poorly determined.
        is_better = (proposed.cost < quadratics.cost[groups] / 2) & np.isfinite(values).all(axis=-1)
        if not len(better := np.flatnonzero(is_better)):
            return quadratics
        return replace_groups(groups[better], quadratics, select_groups(proposed, better))

    modes = near(quadratics)
    quadratics, diverged = modes.quadratics, np.flatnonzero(~(modes.quadratics.cost < poor * sizes))
    for fit in pilot_fits if len(diverged) else ():
        quadratics = with_better(quadratics, diverged, fit)
    is_lost = ~(quadratics.cost < poor * sizes) & (sizes > len(mean))
    if search and marginal.problem.curve.pointwise and len(lost := np.flatnonzero(is_lost)):
        quadratics = with_better(quadratics, lost, search(lost).params)
    modes = modes if quadratics is modes.quadratics else near(quadratics)
    return Start(marginal, marginal.em_update(modes) if modes.total < np.inf else modes)
