"""Fitting a nonlinear mixed-effects model by maximum likelihood, with no starting values."""

from dataclasses import replace
from itertools import compress
from math import comb

import numpy as np
from scipy import special

from steadfit.core.compute.threads import threads
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.text import listed
from steadfit.formula.fitting.batch import BatchMinima, examine
from steadfit.formula.groups.laplace import (
    ACCEPTABLE_GAIN,
    CONVERGED_GAIN,
    MarginalLikelihood,
    MixedEffectsFit,
    Modes,
)
from steadfit.formula.groups.population import (
    UNDETERMINED,
    Population,
    branch_findings,
    marginal_deviance,
    noise_findings,
    population_coupling,
    prior_findings,
    spread_findings,
)
from steadfit.formula.groups.population_starts import TIE, Start, count_reversals, population_starts
from steadfit.formula.groups.separate import Solution
from steadfit.formula.inference.goodness import Totals, noise_variance
from steadfit.formula.noise.losses import Loss
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import SearchResult
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import Minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells, weight_by_noise
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_STEPS = 300
_GAIN_PER_GROUP = 1e-6  # With 1,000 groups, this leaves a thirtieth of a standard error.
_PATIENCE = 12  # Weights and variances that have not come closer in so many steps go in circles.
_TRIAL_STEPS = 4  # Another branch that is still far behind after this many steps is given up.
# A branch must be likelier by this deviance, which is odds of twenty to one, to overturn the usual.
_CLEAR_GAIN = 6
_SIGNIFICANCE = 0.05
# A scoring step underrates what correlations gain, by up to half with so many groups.
_FEW_GROUPS = 200
_SETTLED_NOISE = 1e-4  # The noise has converged when its values change by less than this share.
_NOISE_LEVEL_REFITS = 2  # The number of refits, each with new noise levels for the responses.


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
    if own := [name for name in spec.curve.named(roles.own) if name in spec.priors]:
        cause = f"In a population a prior is about a typical value, which {listed(own)} lacks."
        raise SteadfitError(
            cause + " Add it to " + setting("random") + ", or to " + setting("shared") + "."
        )
    if not batch.y.any():
        raise SteadfitError("Every reading is 0, so there is no spread between groups to find.")
    spec.check_sizes(batch)
    with threads(spec.n_jobs) as pool, task("Fitting the population"):
        problem = LeastSquares(spec.curve, batch, pool, spec.settings.deadline)
        fit, findings = _fit_branches(spec, problem, roles, seed)
        for _ in range(_NOISE_LEVEL_REFITS * spec.has_own_levels):
            cells = ResponseCells(batch, len(spec.responses), True)
            batch = weight_by_noise(fit.residuals, cells, population_coupling(fit, roles).prior)
            problem = problem.on(batch)
            fit, findings = _fit_branches(spec, problem, roles, seed)
        status = np.full(len(batch), Status.CONVERGED if fit.converged else Status.STEP_LIMIT)
        result = SearchResult.of(Minima.of(fit.residuals.params, status))
        result, coupling = result._replace(residuals=fit.residuals), population_coupling(fit, roles)
        found = examine(BatchMinima(spec, Samples(batch, batch), problem, result, 0, coupling))
        population = Population.of(spec, fit, roles)
    assert found is not None
    findings += spread_findings(spec.curve, fit, roles) + noise_findings(fit)
    findings += prior_findings(spec, fit)
    # If the groups have no errors either, their own findings say why.
    if np.isnan(population.root).all() and np.isfinite(found.fits.uncertainty.stderr).all():
        findings.append(UNDETERMINED)
    return Solution([found.among(rows.groups)], findings, population=population)


def _fit_branches(
    spec: Specification, problem: LeastSquares, roles: ParameterRoles, seed: int
) -> tuple[MixedEffectsFit, list[Finding]]:
    """Return the fit on the likeliest branch, and a note of another that the data cannot reject.

    A flip-flop, in which ka and CL/V change places, is taken only if it is clearly likelier. The
    note then names the usual branch.
    """
    first, *others = population_starts(spec, problem, roles, seed)
    fits = [_choose_correlations(spec, _maximise_likelihood(spec, problem, first))]
    for marginal, modes in others:
        for _ in range(_TRIAL_STEPS):
            modes, gain = marginal.scoring_update(modes)
        lag = marginal.deviance(modes) - fits[0].marginal.deviance(fits[0].modes)
        # The lag says little if that fit has correlations, or weights that follow its curves.
        is_alike = spec.loss.is_plain and not fits[0].marginal.is_correlated
        if not is_alike or lag < 2 * (_CLEAR_GAIN + gain):
            fit = _maximise_likelihood(spec, problem, Start(marginal, modes))
            fits.append(_choose_correlations(spec, fit))
    if len(fits) == 1:
        return fits[0], []
    deviances = np.array([marginal_deviance(spec, fit) for fit in fits])
    prices = np.array([_price(fit.marginal) for fit in fits])
    reversals = np.array([count_reversals(Start(fit.marginal, fit.modes)) for fit in fits])
    # The exchange itself changes the correlations, so to need none is no evidence for it.
    handicaps = np.where(reversals > reversals.min(), _CLEAR_GAIN + prices.max(), prices)
    best = np.nan_to_num(deviances + handicaps + TIE * np.arange(len(fits)), nan=np.inf).argmin()
    is_named = (reversals < reversals[best]) | (deviances < deviances[best] + _CLEAR_GAIN)
    return fits[best], branch_findings(spec, fits[best], compress(fits, is_named))


def _choose_correlations(spec: Specification, fit: MixedEffectsFit) -> MixedEffectsFit:
    """Return the fit with correlated effects if they are asked for or earn their price."""
    marginal, asked = replace(fit.marginal, is_correlated=True), spec.settings.effects
    if asked == "independent" or not (price := _price(marginal)):
        return fit
    count = len(marginal.problem.batch)
    if not asked and marginal.scoring_step(fit.modes).gain < price * count / (count + _FEW_GROUPS):
        return fit
    full = _maximise_likelihood(spec, fit.residuals.problem, Start(marginal, fit.modes))
    gain = marginal_deviance(spec, fit) - marginal_deviance(spec, full)
    return full if asked or gain > price else fit


def _price(marginal: MarginalLikelihood) -> float:
    """Return the deviance that the correlations must gain: to be significant, and to lower BIC."""
    if not (count := comb(marginal.design.shape[1], 2) * marginal.is_correlated):
        return 0.0
    by_bic = count * np.log(len(marginal.problem.batch))
    return float(max(special.chdtri(count, _SIGNIFICANCE), by_bic))


def _maximise_likelihood(
    spec: Specification, problem: LeastSquares, start: Start
) -> MixedEffectsFit:
    """Maximise the Laplace approximation of the marginal likelihood by Fisher scoring.

    A loss other than least squares is iteratively reweighted at each group's own curve.
    """
    (marginal, modes), roles = start, start.marginal.roles
    loss, curve, gains = spec.loss, problem.curve, [np.inf]
    tolerance = _GAIN_PER_GROUP * len(problem.batch)
    while len(gains) <= _STEPS and len(gains) - np.argmin(gains) <= _PATIENCE:
        held, before, promised = loss.values, modes, gains[-1]
        if not loss.is_plain:
            loss, marginal, before = _reweight(spec, problem, marginal, modes)
        modes, gain = marginal.scoring_update(before)
        gains.append(gain)
        if loss.is_plain:
            # Near the end each gain is a steady share of the last, which foretells the next.
            coming = gain * max(gain / promised, 0.01) if 0 < promised < np.inf else gain
            is_done = modes is before or coming < tolerance
        else:
            is_done = max(gain, promised) < CONVERGED_GAIN or abs(gain - promised) < 0.1 * gain
            is_done &= modes is before
            for now, then in zip(loss.values, held, strict=True):
                is_done &= np.allclose(now, then, _SETTLED_NOISE, 0, True)
        if is_done:
            break
    converged = gain < ACCEPTABLE_GAIN or (is_done and modes is not before)
    params = np.clip(roles.params(modes.quadratics.values), curve.lower, curve.upper)
    residuals = Residuals(problem, loss, problem.trial(params))
    return MixedEffectsFit(marginal, modes, residuals, converged)


def _reweight(
    spec: Specification, problem: LeastSquares, marginal: MarginalLikelihood, modes: Modes
) -> tuple[Loss, MarginalLikelihood, Modes]:
    """Estimate the noise at the current curves, reweight the rows, and find the modes again.

    Each group's values have absorbed some of its noise, so the estimate allows for how uncertain
    they are. Gaussian noise leaves its variance to the marginal likelihood.
    """
    roles, variance, batch = marginal.roles, marginal.variance(modes), problem.batch
    trial = problem.trial(roles.params(modes.quadratics.values))
    root = roles.slopes(trial.params)[..., None] * (modes.scale @ modes.root)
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
