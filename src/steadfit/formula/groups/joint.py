"""Global fits, in which shared or random parameters couple the groups."""

from functools import partial
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.threads import Workers, threads
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.fitting.batch import BatchFit, BatchMinima, examine
from steadfit.formula.fitting.rate_constants import (
    bound_at_zero,
    boundable_rates,
    is_as_good,
    mark_bounded,
)
from steadfit.formula.fitting.separate import map_slabs, no_finite_group
from steadfit.formula.groups.comparisons import extra_sum_of_squares_test, sharing_findings
from steadfit.formula.groups.findings import excess_noise
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.mixed_effects import fit_mixed_effects
from steadfit.formula.groups.population import Population, population_coupling, spread_findings
from steadfit.formula.groups.shared import (
    fit_shared,
    minimise_jointly,
    search_sample,
    shared_coupling,
)
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import THOROUGH_GROUPS, Route, find_minima
from steadfit.formula.solvers.balancing import ResponseCells, balanced, leveled
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Leftover, Residuals
from steadfit.formula.solvers.reweighting import Minima, nearest_minima
from steadfit.formula.specification import Specification

_NOISE_LEVEL_REFITS = 2  # Times that a mixed fit is made again, with each response's noise level.


class JointFit(NamedTuple):
    """A global fit: the groups' fits, and what it finds about them all."""

    batch: BatchFit
    findings: list[Finding]
    test: FTest | None = None
    population: Population | None = None

    @property
    def deviance(self) -> float:
        return (
            self.population.deviance if self.population else self.batch.fits.quality.deviance.sum()
        )


def fit_jointly(
    spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int, workers: Workers
) -> JointFit:
    """Fit all groups at once, and again with a bound if a rate constant comes out negative.

    A random parameter is never bounded, as that would change its distribution.
    """
    fit = _fit_random if roles.random.any() else _fit_shared
    free = fit(spec, rows, roles, seed, workers)
    if (boundable := boundable_rates(spec, free.batch.fits)) is None:
        return free
    rates, params = boundable.all(axis=0) & ~roles.random, free.batch.fits.params
    if not (params[:, rates] < 0).any():
        return free
    try:
        bounded = fit(bound_at_zero(spec, rates), rows, roles, seed, workers)
    except SteadfitError:  # The formula is not finite within the bounds.
        return free
    has_same_groups = np.array_equal(bounded.batch.groups, free.batch.groups)
    if has_same_groups and is_as_good(bounded.deviance - free.deviance, free.batch.fits).all():
        return bounded._replace(batch=mark_bounded(bounded.batch, spec, rates, params))
    return free


def _fit_shared(
    spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int, workers: Workers
) -> JointFit:
    """Fit shared parameters from the groups' separate fits, and test them against those.

    A group with excess noise is downweighted by it, so that it cannot spoil the others.
    """
    shared, thorough = roles.shared, len(rows.groups) <= THOROUGH_GROUPS
    slabs = map_slabs(partial(_separate_minima, spec, seed), rows, workers)
    separate = np.concatenate([params for _, params in slabs])
    with threads(solver_threads(spec)) as pool, task("Fitting shared parameters"):
        at_fit = Residuals.at(LeastSquares(spec.curve, rows.batch, pool), spec.loss, separate)
        if len(valid := np.flatnonzero(at_fit.cost < np.inf)) == 0:
            raise no_finite_group(spec)
        at_fit = at_fit.take(valid)
        leftover, batch, separate = Leftover.of(at_fit), at_fit.problem.batch, at_fit.params
        if (excess := excess_noise(leftover)).max() > 1:
            batch = batch.reweighted(batch.weighted(batch.per_row(excess**-0.5)))
        problem = at_fit.problem.on(batch)
        fits = fit_shared(spec, problem, shared, separate, seed, thorough)
        if spec.has_own_levels:
            problem, fits = balanced(
                Residuals.at(problem, spec.loss, fits.params),
                fits,
                len(spec.responses),
                lambda weighted, params: minimise_jointly(weighted, spec.loss, shared, params),
                lambda there: shared_coupling(there, shared).prior,
            )
            batch, separate = problem.batch, nearest_minima(problem, spec.loss, separate).params
        test = extra_sum_of_squares_test(spec, problem, separate, fits.params, int(shared.sum()))
        coupling = shared_coupling(Residuals.at(problem, spec.loss, fits.params), shared)
        found = examine(
            BatchMinima(spec, Samples(batch, batch), problem, Route.to(fits), 0, coupling)
        )
    assert found is not None
    found = found._replace(groups=rows.groups[valid], leftover=leftover)
    return JointFit(found, sharing_findings(test, spec.curve.named(shared)), test=test)


def _separate_minima(spec: Specification, seed: int, thorough: bool, batch: Batch) -> Array:
    spec.check_sizes(batch)
    large = LeastSquares(spec.curve, batch)
    return find_minima(spec, search_sample(large, seed), large, seed, thorough).fits.params


def _fit_random(
    spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int, workers: Workers
) -> JointFit:
    """Fit a nonlinear mixed-effects model, and examine each group at its conditional mode."""
    if len(batch := rows.batch) < 2:
        cause = "A spread between groups needs at least two."
        raise SteadfitError(cause + " Leave out " + setting("random") + ".")
    spec.check_sizes(batch)
    with threads(solver_threads(spec)) as pool, task("Fitting the population"):
        problem = LeastSquares(spec.curve, batch, pool)
        fit = fit_mixed_effects(spec, problem, roles, seed)
        for _ in range(_NOISE_LEVEL_REFITS * spec.has_own_levels):
            cells = ResponseCells(batch, len(spec.responses), True)
            batch = leveled(fit.residuals, cells, population_coupling(fit, roles).prior)
            problem = problem.on(batch)
            fit = fit_mixed_effects(spec, problem, roles, seed)
        status = np.full(len(batch), Status.CONVERGED if fit.converged else Status.STEP_LIMIT)
        route = Route.to(Minima.of(fit.residuals.params, status))._replace(residuals=fit.residuals)
        coupling = population_coupling(fit, roles)
        found = examine(BatchMinima(spec, Samples(batch, batch), problem, route, 0, coupling))
        population = Population.of(spec, fit, roles)
    assert found is not None
    findings = spread_findings(spec.curve, fit, roles)
    return JointFit(found.among(rows.groups), findings, population=population)


def solver_threads(spec: Specification) -> int | None:
    """Return `n_jobs`, or 1 for a Python function that cannot run in several threads at once."""
    return spec.settings.n_jobs if spec.curve.thread_safe else 1
