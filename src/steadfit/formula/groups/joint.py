"""Global fits, in which shared or random parameters couple the groups."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from steadfit.core.compute.threads import threads
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.fitting.batch import BatchMinima, examine
from steadfit.formula.fitting.rate_constants import (
    bound_at_zero,
    boundable_rates,
    is_as_good,
    mark_bounded,
)
from steadfit.formula.groups.comparisons import extra_sum_of_squares_test, sharing_findings
from steadfit.formula.groups.findings import excess_noise
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.mixed_effects import fit_mixed_effects
from steadfit.formula.groups.population import Population, population_coupling, spread_findings
from steadfit.formula.groups.separate import Solution, map_slabs, no_finite_group
from steadfit.formula.groups.shared import (
    fit_shared,
    minimise_jointly,
    search_sample,
    shared_coupling,
)
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import THOROUGH_GROUPS, SearchResult, find_minima
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import Minima, nearest_minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import (
    ResponseCells,
    fit_noise_levels,
    weight_by_noise,
    weight_by_spread,
)
from steadfit.formula.solvers.residuals import Residuals, ResidualSums
from steadfit.formula.specification import Specification

_NOISE_LEVEL_REFITS = 2  # A mixed fit is repeated so often, with each response's noise level.


def fit_jointly(spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int) -> Solution:
    """Fit all groups at once, and again with a bound if a rate constant comes out negative.

    A random parameter is never bounded, as that would change its distribution.
    """
    if spec.has_own_levels:
        cells = ResponseCells(rows.batch, len(spec.responses), True)
        rows = replace(rows, batch=weight_by_spread(cells, spec.loss))
    spec = replace(spec, loss=spec.loss.with_pooled_noise())
    fit = _fit_random if roles.random.any() else _fit_shared
    free = fit(spec, rows, roles, seed)
    (before,) = free.parts
    if (boundable := boundable_rates(spec, before.fits)) is None:
        return free
    rates, params = boundable.all(axis=0) & ~roles.random, before.fits.params
    if (params[:, rates] < 0).any():
        with suppress(SteadfitError):  # The formula may not be finite within the bounds.
            bounded = fit(bound_at_zero(spec, rates), rows, roles, seed)
            (after,), rise = bounded.parts, _deviance(bounded) - _deviance(free)
            if np.array_equal(after.groups, before.groups) and is_as_good(rise, before.fits).all():
                return bounded._replace(parts=[mark_bounded(after, spec, rates, params)])
    return free


def _deviance(solution: Solution) -> float:
    if solution.population:
        return solution.population.deviance
    return solution.parts[0].fits.quality.deviance.sum()


def _fit_shared(spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int) -> Solution:
    """Fit shared parameters from the groups' separate fits, and test them against those.

    A group with excess noise is downweighted by it, so that it cannot spoil the others.
    """
    shared, thorough = roles.shared, len(rows.groups) <= THOROUGH_GROUPS
    slabs = map_slabs(_separate_minima, spec, rows, seed)
    separate = np.concatenate([params for _, params in slabs])
    with threads(spec.n_jobs) as pool, task("Fitting shared parameters"):
        at_fit = Residuals.at(LeastSquares(spec.curve, rows.batch, pool), spec.loss, separate)
        if len(valid := np.flatnonzero(at_fit.cost < np.inf)) == 0:
            raise no_finite_group(spec)
        at_fit = at_fit.take(valid)
        leftover, batch, separate = ResidualSums.of(at_fit), at_fit.problem.batch, at_fit.params
        if (excess := excess_noise(leftover)).max() > 1:
            batch = batch.reweighted(batch.weighted(batch.per_row(excess**-0.5)))
        problem = at_fit.problem.on(batch)
        fits = fit_shared(spec, problem, shared, separate, seed, thorough)
        if spec.has_own_levels:
            problem, fits = fit_noise_levels(
                Residuals.at(problem, spec.loss, fits.params),
                fits,
                len(spec.responses),
                lambda weighted, params: minimise_jointly(weighted, spec.loss, shared, params),
                lambda there: shared_coupling(there, shared).prior,
            )
            batch, separate = problem.batch, nearest_minima(problem, spec.loss, separate).params
        test = extra_sum_of_squares_test(spec, problem, separate, fits.params, int(shared.sum()))
        coupling = shared_coupling(Residuals.at(problem, spec.loss, fits.params), shared)
        samples = Samples(batch, batch)
        found = examine(
            BatchMinima(spec, samples, problem, SearchResult.of(fits), coupling=coupling)
        )
    assert found is not None
    found = found._replace(groups=rows.groups[valid], leftover=leftover)
    return Solution([found], sharing_findings(test, spec.curve.named(shared)), test=test)


def _separate_minima(spec: Specification, seed: int, thorough: bool, batch: Batch) -> Array:
    spec.check_sizes(batch)
    large = LeastSquares(spec.curve, batch)
    return find_minima(spec, search_sample(large, seed), large, seed, thorough).fits.params


def _fit_random(spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int) -> Solution:
    """Fit a nonlinear mixed-effects model, and examine each group at its conditional mode."""
    if len(batch := rows.batch) < 2:
        cause = "A spread between groups needs at least two."
        raise SteadfitError(cause + " Leave out " + setting("random") + ".")
    spec.check_sizes(batch)
    with threads(spec.n_jobs) as pool, task("Fitting the population"):
        problem = LeastSquares(spec.curve, batch, pool)
        fit = fit_mixed_effects(spec, problem, roles, seed)
        for _ in range(_NOISE_LEVEL_REFITS * spec.has_own_levels):
            cells = ResponseCells(batch, len(spec.responses), True)
            batch = weight_by_noise(fit.residuals, cells, population_coupling(fit, roles).prior)
            problem = problem.on(batch)
            fit = fit_mixed_effects(spec, problem, roles, seed)
        status = np.full(len(batch), Status.CONVERGED if fit.converged else Status.STEP_LIMIT)
        search_result = SearchResult.of(Minima.of(fit.residuals.params, status))._replace(
            residuals=fit.residuals
        )
        coupling = population_coupling(fit, roles)
        found = examine(
            BatchMinima(spec, Samples(batch, batch), problem, search_result, 0, coupling)
        )
        population = Population.of(spec, fit, roles)
    assert found is not None
    findings = spread_findings(spec.curve, fit, roles)
    return Solution([found.among(rows.groups)], findings, population=population)
