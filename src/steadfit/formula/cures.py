"""The faults that a new fit cures: a wrong reading of an input, or a wrong model of the noise.

A missing term is only suggested, as the formula is the user's own.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from steadfit.core.budget import OutOfTime
from steadfit.core.errors import SteadfitError
from steadfit.formula.attempt import Attempt, deviance_of, solve, solve_again
from steadfit.formula.checks.context import Flag
from steadfit.formula.checks.convergence import fit_budget
from steadfit.formula.checks.residual_patterns import SLIGHT
from steadfit.formula.checks.scatter import SIGMA_TOO_SMALL
from steadfit.formula.fitting.interpolation import (
    interpolations_by_shape,
    is_clear_gain,
    promising_methods,
    with_interpolations,
)
from steadfit.formula.fitting.remedies import find_remedy
from steadfit.formula.inference.noise_covariance import PRICE
from steadfit.formula.inference.sandwich import exceeds_sigma
from steadfit.formula.inference.screening import FEW_ROWS
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.problem.events import ASSUMED_WEIBULL, FOUND_LOGNORMAL
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.levels import layout_findings
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.problem.specify import specify


def solve_with_layouts(inputs: FitInputs, roles: ParameterRoles | None, seed: int) -> Attempt:
    """Fit with the levels as runs or as phases, as their times suggest or fit clearly better."""
    best, spec = _with_interpolations(inputs, roles, seed), inputs.spec
    for equation in inputs.other_layouts:
        with suppress(SteadfitError, OutOfTime):
            own = specify(equation, spec.observed, spec.settings, spec.noise.weight)
            other = _with_interpolations(inputs._replace(spec=own), roles, seed)
            gain = deviance_of(best.solution) - deviance_of(other.solution)
            if np.array_equal(other.rows.sizes, best.rows.sizes) and is_clear_gain(
                gain, other.found
            ):
                best = other
    notes = layout_findings(best.spec.equation, [spec.equation, *inputs.other_layouts])
    return best._replace(inputs=best.inputs._replace(findings=[*best.inputs.findings, *notes]))


def _with_interpolations(inputs: FitInputs, roles: ParameterRoles | None, seed: int) -> Attempt:
    """Fit with each input read as its shape suggests, unless another way fits clearly better."""
    methods = interpolations_by_shape(inputs)
    best = solve(with_interpolations(inputs, methods), roles, seed)
    for name in list(methods):
        usual = best
        for trial in promising_methods(inputs, methods, name, usual.spec, usual.rows, usual.found):
            other = solve_again(
                roles, seed, usual._replace(inputs=with_interpolations(inputs, trial))
            )
            if other and deviance_of(other.solution) < deviance_of(best.solution):
                gain = deviance_of(usual.solution) - deviance_of(other.solution)
                if is_clear_gain(gain, other.found):
                    best, methods = other, trial
    return best


def with_faults_cured(attempt: Attempt, roles: ParameterRoles | None, seed: int) -> Attempt:
    """Fit again with the noise that the residuals call for, and suggest a term that they lack.

    For least squares, the sandwich's errors are enough. But with limits, errors in x, drift or
    random effects, a wrong model of the noise biases the values too, so only a new fit will do.
    """
    refit, may_refit = partial(solve_again, roles, seed), attempt.spec.refits_noise
    if attempt.flags("other_distribution") and ASSUMED_WEIBULL in attempt.inputs.findings:
        attempt = _as_lognormal(attempt, refit)
    if may_refit and _sigma_is_too_small(attempt):
        # Groups may show together what none shows alone, and then none has a finding.
        why = [] if attempt.flags("misfit") else [SIGMA_TOO_SMALL]
        attempt = refit(attempt, *why, absolute_sigma=False) or attempt
    attempt = _with_weights(attempt, refit)
    if remedied := _with_remedies(attempt, seed):
        return remedied
    if may_refit and attempt.flags("residual_pattern") and not attempt.spec.loss.correlation:
        drifting = refit(attempt, correlation="ar1")
        if drifting and not drifting.flags("residual_pattern", "slow_drift"):
            gain = deviance_of(attempt.solution) - deviance_of(drifting.solution)
            if gain > PRICE * attempt.n_noises:
                return _with_weights(drifting, refit)  # Drift can hide that the noise is uneven.
    return _with_term_for_uneven_noise(attempt, seed)


def _as_lognormal(attempt: Attempt, refit: Callable[..., Attempt | None]) -> Attempt:
    """Return the fit with lognormal lives, if all groups together are likelier that way."""
    findings = [one for one in attempt.inputs.findings if one != ASSUMED_WEIBULL]
    bare = attempt._replace(inputs=attempt.inputs._replace(findings=findings))
    other = refit(bare, FOUND_LOGNORMAL, loss="lognormal")
    return (
        other if other and deviance_of(other.solution) < deviance_of(attempt.solution) else attempt
    )


def _with_weights(attempt: Attempt, refit: Callable[..., Attempt | None]) -> Attempt:
    """Return the fit with a variance function if its residuals call for one, or else as it is."""
    is_uneven = attempt.spec.refits_noise and attempt.flags("uneven_noise")
    if not (is_uneven and (weighted := refit(attempt, loss="auto"))):
        return attempt
    # The likelihood may find even noise, or only heavy tails. Those would weigh readings down, and
    # whether to do that is the user's to say.
    has_weights = (NoiseValues.of(weighted.found.fits.quality.nuisance).power > 0).any()
    return weighted if has_weights else attempt.without("uneven_noise")


def _sigma_is_too_small(attempt: Attempt) -> bool:
    """Return whether the rows of all groups together scatter more than their given sigma."""
    fits = attempt.found.fits
    chi2, dof = fits.quality.chi2[fits.fitted], fits.quality.residual_dof[fits.fitted]
    return bool(exceeds_sigma(chi2.sum(), dof.sum()))


def _with_remedies(attempt: Attempt, seed: int) -> Attempt | None:
    """Return the attempt with a longer formula for a pattern in its residuals, or else None.

    The formula is sought on the first group that shows the pattern.
    """
    _, spec, rows, solution, found = attempt
    codes = ["residual_pattern", *(["correlated_noise"] if spec.chooses_errors else [])]
    flags, is_remedied = list(found.flags), False
    for position, flag in enumerate(flags):
        if flag.finding.code in codes and not fit_budget(spec).expired():
            samples = rows.samples_of(spec, flag.groups[0], seed)
            own = found.fits.params[flag.groups[:1]]
            along = flag.finding.columns
            if remedy := find_remedy(along, spec, samples, own, seed, refit=solution.is_joint):
                flags[position], is_remedied = flag._replace(finding=remedy), True
    return attempt.with_flags(flags) if is_remedied else None


def _with_term_for_uneven_noise(attempt: Attempt, seed: int) -> Attempt:
    """Warn of a missing term if that is why a short table's noise seems to grow with the curve.

    In a longer table, the tests for a pattern tell the two apart. A slight misfit earns no warning.
    """
    _, spec, rows, _, found = attempt
    is_doubtful = not rows.keys and rows.sizes[0] < FEW_ROWS and found.fits.noise.power[0] > 0
    is_doubtful = is_doubtful and found.sums.cost[0] > SLIGHT**2 * found.sums.constant_cost[0]
    if not is_doubtful or attempt.flags("residual_pattern") or fit_budget(spec).expired():
        return attempt
    samples, params = rows.samples_of(spec, 0, seed), found.fits.params
    remedy = find_remedy(spec.curve.columns, spec, samples, params, seed, seems_uneven=True)
    return attempt.with_flags([Flag(remedy, rows.groups), *found.flags]) if remedy else attempt
