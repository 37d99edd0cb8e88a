"""Fitting a nonlinear mixed-effects model by maximum likelihood, with no starting values."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.threads import threads
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.types import Array
from steadfit.formula.fitting.batch import BatchMinima, examine
from steadfit.formula.groups.laplace import (
    ACCEPTABLE_GAIN,
    CONVERGED_GAIN,
    MarginalLikelihood,
    MixedEffectsFit,
    Modes,
    Quadratics,
)
from steadfit.formula.groups.population import Population, population_coupling, spread_findings
from steadfit.formula.groups.separate import Solution
from steadfit.formula.groups.shared import fit_pooled_curve, search_sample
from steadfit.formula.inference.goodness import Totals, noise_variance
from steadfit.formula.noise.losses import Loss
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.search.equivalents import Equivalents
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import SearchResult, find_minima
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import Minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells, weight_by_noise
from steadfit.formula.solvers.records import replace_groups, select_groups
from steadfit.formula.solvers.residuals import Residuals, lower_median
from steadfit.formula.specification import Specification

_PILOTS, _STEPS = 16, 300
_POOR = 4  # A group with this many times the pilots' variance may be in another minimum.
_WELL_DETERMINED = 3  # With more rows for each parameter, the pilots' own fits can be trusted.
_TRIAL_STEPS = 4  # Starts with like terms exchanged are compared after this many steps.
_TIE, _DEVIANCE = 0.1, attrgetter("deviance")
_SETTLED_NOISE = 1e-4  # The noise has converged when its values change by less than this share.
_NOISE_LEVEL_REFITS = 2  # The number of refits, each with new noise levels for the responses.


class _Start(NamedTuple):
    marginal: MarginalLikelihood
    modes: Modes

    @property
    def deviance(self) -> float:
        """Return minus twice the marginal log-likelihood, by which the starts are ranked.

        Each start scales the per-group parameters by its own `units`, so that term is removed.
        """
        units = self.marginal.units[self.marginal.roles.own]
        in_units = 2 * len(self.modes.penalty) * np.log(units).sum()
        return float(self.marginal.deviance(self.modes) - in_units)

    def after_trial_steps(self) -> "_Start":
        modes = self.modes
        for _ in range(_TRIAL_STEPS):
            modes = self.marginal.scoring_update(modes)[0]
        return self._replace(modes=modes)


def fit_mixed_effects(
    spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int
) -> Solution:
    """Fit a nonlinear mixed-effects model, in which parameters vary at random between groups.

    The population's means and variances maximise the marginal likelihood. Each group then gets its
    standard errors and findings at its likeliest parameter values (its conditional mode).
    """
    if len(batch := rows.batch) < 2:
        cause = "A spread between groups needs at least two."
        raise SteadfitError(cause + " Leave out " + setting("random") + ".")
    spec.check_sizes(batch)
    with threads(spec.n_jobs) as pool, task("Fitting the population"):
        problem = LeastSquares(spec.curve, batch, pool, spec.settings.deadline)
        fit = _maximise_likelihood(spec, problem, roles, seed)
        for _ in range(_NOISE_LEVEL_REFITS * spec.has_own_levels):
            cells = ResponseCells(batch, len(spec.responses), True)
            batch = weight_by_noise(fit.residuals, cells, population_coupling(fit, roles).prior)
            problem = problem.on(batch)
            fit = _maximise_likelihood(spec, problem, roles, seed)
        status = np.full(len(batch), Status.CONVERGED if fit.converged else Status.STEP_LIMIT)
        result = SearchResult.of(Minima.of(fit.residuals.params, status))
        result, coupling = result._replace(residuals=fit.residuals), population_coupling(fit, roles)
        found = examine(BatchMinima(spec, Samples(batch, batch), problem, result, 0, coupling))
        population = Population.of(spec, fit, roles)
    assert found is not None
    findings = spread_findings(spec.curve, fit, roles)
    return Solution([found.among(rows.groups)], findings, population=population)


def _maximise_likelihood(
    spec: Specification, problem: LeastSquares, roles: ParameterRoles, seed: int
) -> MixedEffectsFit:
    """Maximise the Laplace approximation of the marginal likelihood by Fisher scoring.

    A loss other than least squares is iteratively reweighted at each group's own curve.
    """
    marginal, modes = _choose_start(spec, problem, roles, seed)
    loss, curve, gain = spec.loss, problem.curve, np.inf
    for _ in range(_STEPS):
        held = loss.values
        if not loss.is_plain:
            loss, marginal, modes = _reweight(spec, problem, marginal, modes)
        before, promised = modes, gain
        modes, gain = marginal.scoring_update(modes)
        is_steady = max(gain, promised) < CONVERGED_GAIN or abs(gain - promised) < 0.1 * gain
        is_steady &= np.allclose(loss.values.table(1), held.table(1), _SETTLED_NOISE, 0, True)
        if modes is before and (loss.is_plain or is_steady):
            break
    params = np.clip(roles.params(modes.quadratics.values), curve.lower, curve.upper)
    residuals = Residuals(problem, loss, problem.trial(params))
    return MixedEffectsFit(modes, marginal.variance(modes), residuals, gain < ACCEPTABLE_GAIN)


def _reweight(
    spec: Specification, problem: LeastSquares, marginal: MarginalLikelihood, modes: Modes
) -> tuple[Loss, MarginalLikelihood, Modes]:
    """Estimate the noise at the current curves, reweight the rows, and find the modes again.

    Each group's values have absorbed some of its noise, so the estimate allows for how uncertain
    they are. Gaussian noise leaves its variance to the marginal likelihood.
    """
    roles, variance, batch = marginal.roles, marginal.variance(modes), problem.batch
    trial = problem.trial(roles.params(modes.quadratics.values))
    root = (roles.slopes(trial.params) * modes.scale)[..., None] * modes.root[..., ~roles.shared]
    spread = np.einsum("pn,npq->qn", trial.derivatives[1:], batch.per_row(root)) * variance**0.5
    at_fit = Residuals(problem, spec.loss.adapt(trial, np.nan_to_num(spread)), trial)
    marginal, ratios = replace(marginal, problem=at_fit.working), modes.variance_ratios
    if spec.loss.independent_counts:  # Their weights follow the curve, and so does the integral.
        marginal = replace(marginal, problem=problem, loss=at_fit.loss)
    if not spec.loss.is_gaussian and (spec.loss.counts or not spec.variance_known):
        totals, dof = Totals.of(spec, at_fit), batch.sizes - modes.used_dof
        given = noise_variance(at_fit.loss, totals, dof, 0 * dof, pooled=True)[0][0]
        given = given if given > 0 else variance
        marginal, ratios = replace(marginal, n_rows=None, given=given), ratios * variance / given
        variance = given
    quadratics = marginal.quadratics(modes.quadratics.values)
    return at_fit.loss, marginal, marginal.modes(modes.mean, ratios, quadratics, variance)


def _choose_start(
    spec: Specification, problem: LeastSquares, roles: ParameterRoles, seed: int
) -> _Start:
    """Return the start for the population that has the least deviance.

    The candidates are the median of separate fits to a few pilot groups and, if groups have few
    rows, one curve through all rows. Like terms, such as two exponentials, are also tried
    exchanged, since their order matters when only one of them has random effects.
    """
    batch, size = problem.batch, len(spec.start)
    n_rows = None if spec.variance_known else batch.n_rows - roles.own.sum() * len(batch)
    working = problem.on(spec.loss.initial_working(batch))
    marginal = MarginalLikelihood(working, roles, np.ones(size), n_rows)
    pilot_fits, exchanged, poor = np.empty((0, size)), list[Array](), 0.0
    if len(large := np.flatnonzero(batch.sizes > size)):
        chosen = large[:: len(large) // _PILOTS + 1]
        own, pilots = problem.take(chosen), working.take(chosen)
        # One group says little of the noise's drift, and to estimate it there is slow.
        alone = replace(spec, loss=replace(spec.loss, correlation=None))
        pilot_fits = find_minima(alone, search_sample(own, seed), own, seed, True).fits.params
        poor = _POOR * lower_median(pilots.measure(pilot_fits).cost / (pilots.batch.sizes - size))
        exchanged = [] if spec.has_start else [*_permuted_fits(pilots, pilot_fits)]
    means = [_median_fit(pilot_fits)] if len(pilot_fits) else []
    if np.median(batch.sizes) <= _WELL_DETERMINED * size or poor == np.inf or not means:
        means += fit_pooled_curve(spec, problem, seed)
    tries = [
        _start_at(marginal, mean, pilot_fits, poor)
        for mean in means or [np.nan_to_num(spec.start, nan=1.0)]
    ]
    best = min(tries, key=_DEVIANCE)
    if best.deviance == np.inf:
        cause = "No population was found for which the formula is finite in every group."
        advice = " Set " + setting("start") + ", or fit without " + setting("random") + "."
        raise SteadfitError(cause + advice)
    rivals = [best]
    for others in exchanged:
        other = _start_at(marginal, _median_fit(others), others, poor)
        # An exchange between parameters that vary alike changes only the names.
        if all(_TIE < abs(other.deviance - one.deviance) < np.inf for one in rivals):
            rivals.append(other)
    if len(rivals) == 1:
        return best
    best, *rivals = (one.after_trial_steps() for one in rivals)
    better = [one for one in rivals if one.deviance < best.deviance - _TIE]
    return min(better, key=_DEVIANCE, default=best)


def _permuted_fits(pilots: LeastSquares, pilot_fits: Array) -> Iterator[Array]:
    """Yield the pilot groups' fits with like terms, such as two exponentials, exchanged.

    An exchange is yielded only if it is possible in at least half of those groups.
    """
    solved = pilots.solve(pilot_fits)
    for _, groups, moved in Equivalents(pilots).alternatives(solved.params, solved.cost):
        if 2 * len(groups) >= len(pilot_fits):
            yield moved


def _median_fit(pilot_fits: Array) -> Array:
    return np.quantile(pilot_fits, 0.5, axis=0, method="lower")


def _start_at(
    marginal: MarginalLikelihood, params: Array, pilot_fits: Array, poor: float
) -> _Start:
    """Return a start whose population means are `params`, with wide variances between groups.

    A group whose mean squared residual stays above `poor` also tries the fit of each pilot group.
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
        variance_ratios = np.maximum(100 / hessian_diagonal, reach) * roles.random
        return marginal.modes(mean, variance_ratios, quadratics, variance)

    modes = near(quadratics)
    quadratics, diverged = modes.quadratics, np.flatnonzero(~(modes.quadratics.cost < poor * sizes))
    others = np.where(roles.shared, mean, roles.values(pilot_fits))
    for values in others[np.isfinite(others).all(axis=1)] if len(diverged) else ():
        proposed = marginal.quadratics(np.tile(values, (len(diverged), 1)), diverged)
        # A pilot's values must do clearly better, as they may be poorly determined.
        if len(better := np.flatnonzero(proposed.cost < quadratics.cost[diverged] / 2)):
            proposed = select_groups(proposed, better)
            quadratics = replace_groups(diverged[better], quadratics, proposed)
    return _Start(marginal, modes if quadratics is modes.quadratics else near(quadratics))
