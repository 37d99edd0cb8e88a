"""The one driver of a formula's fit, from its table to its findings.

A single fit is a batch of one group. The steps are: read the rows, probe the curve, fit the groups
separately or jointly, gather their findings, and look for a remedy for a pattern in the residuals.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steadfit.core.budget import OutOfTime
from steadfit.core.data.origin import cell_at, place, reading_findings
from steadfit.core.errors import SteadfitError, row_labels
from steadfit.core.findings import Finding, note
from steadfit.core.settings import seed_of
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.checks.context import Flag
from steadfit.formula.checks.convergence import check_time_limit, fit_budget
from steadfit.formula.checks.goodness_of_fit import outlier_findings
from steadfit.formula.checks.misspelling import EULERS_NUMBER, check_names, is_eulers_number
from steadfit.formula.checks.scatter import SIGMA_TOO_SMALL
from steadfit.formula.checks.sigmoids import refuse_negative_doses
from steadfit.formula.fitting.batch import BatchFit, probe_curve
from steadfit.formula.fitting.interpolation import (
    interpolations_by_shape,
    is_clear_gain,
    promising_methods,
    with_interpolations,
)
from steadfit.formula.fitting.rate_constants import (
    boundable_rates,
    is_as_good,
    mark_bounded,
)
from steadfit.formula.fitting.remedies import find_remedy
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.groups.findings import gather_groups, locate_finding, warned_groups
from steadfit.formula.groups.mixed_effects import fit_mixed_effects
from steadfit.formula.groups.separate import Solution, fit_separately
from steadfit.formula.groups.shared import fit_shared
from steadfit.formula.inference.goodness import MOST_OUTLIERS
from steadfit.formula.inference.noise_covariance import PRICE
from steadfit.formula.inference.rate_bounds import bound_at_zero
from steadfit.formula.inference.sandwich import exceeds_sigma
from steadfit.formula.inference.screening import FEW_ROWS
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.roles import ParameterRoles, assign_roles
from steadfit.formula.problem.rows import FitRows, read_rows
from steadfit.formula.problem.specify import specify
from steadfit.formula.result import FormulaFit, percentile_errors
from steadfit.formula.solvers.noise_levels import ResponseCells, weight_by_spread
from steadfit.formula.specification import Specification


class _Attempt(NamedTuple):
    """A fit under one set of settings. `found` is the solution with its batches put together."""

    inputs: FitInputs
    spec: Specification
    rows: FitRows
    solution: Solution
    found: BatchFit

    def flags(self, *codes: str) -> list[Flag]:
        return [flag for flag in self.found.flags if flag.finding.code in codes]

    def with_flags(self, flags: Iterable[Flag]) -> "_Attempt":
        return self._replace(found=self.found._replace(flags=list(flags)))

    def without(self, code: str) -> "_Attempt":
        return self.with_flags(flag for flag in self.found.flags if flag.finding.code != code)

    @property
    def n_noises(self) -> int:
        """Return how many estimates of the noise there are: one for each group, unless pooled."""
        return 1 if self.solution.is_joint else int(self.found.fits.fitted.sum())


@np.errstate(all="ignore")
def fit_formula(inputs: FitInputs) -> tuple[FormulaFit, list[Finding], Array]:
    """Fit the formula to a table, or to each of its groups.

    Return the fit, its findings, and the formula's columns (n, d) in the fitted rows or, for a
    streamed table, in a sample of them.
    """
    seed = seed_of(inputs.spec.settings.random_state)
    roles = assign_roles(inputs.spec) if inputs.by else None
    try:
        attempt = _solve_with_interpolations(inputs, roles, seed)
    except SteadfitError as error:
        # Only a stream's first rows were searched for limits, and a later reading may be one.
        is_reading = error.cell is not None and error.cell.column == inputs.spec.observed
        if inputs.table.in_memory or inputs.spec.loss.censoring or not is_reading:
            raise
        return fit_formula(_with_settings(inputs, censored={}))
    if is_eulers_number(attempt.spec, attempt.found.fits):
        fixed = {**(attempt.spec.settings.fixed or {}), "e": np.e}
        return fit_formula(_with_settings(inputs, EULERS_NUMBER, fixed=fixed))
    inputs, spec, rows, solution, found = _with_faults_cured(attempt, roles, seed)
    fits, flags = found.fits, [_with_rows(flag, solution, rows) for flag in found.flags]
    outliers = rows.index_labels(found.outliers if rows.keys else found.outliers[:MOST_OUTLIERS])
    head, others = inputs.table.head, [name for name in inputs.given if name not in inputs.by]
    findings = [
        *reading_findings(head, [*inputs.by, *spec.needed_columns, *spec.noise.columns]),
        *inputs.findings,
        *rows.findings,
        *check_names(spec, fits, others),
        *solution.findings,
        *(locate_finding(flag, spec.loss, rows) for flag in flags),
        *outlier_findings(outliers, fits, head),
    ]

    (profiled,) = fits.has_profile[rows.groups].nonzero()
    kept = rows.batch.take(profiled) if len(profiled) else None
    common = spec, fits, outliers, found.nonnegative, kept
    if rows.keys and roles:
        fit: FormulaFit = GroupedFit(
            *common,
            keys=rows.keys,
            roles=roles,
            population=solution.population,
            warnings=warned_groups(flags, len(fits)),
            test=solution.test,
        )
    else:
        errors = None if kept else percentile_errors(spec, rows.batch, fits.params)
        fit = FormulaFit(*common, history=solution.history, saved_percentiles=errors)
    fit, late = _within_time_limit(fit)
    if not any(finding.code == "time_limit" for finding in findings):
        findings += late
    seen = rows.batch.context or rows.batch
    return fit, findings, seen.x[: len(spec.curve.columns)].T


def _within_time_limit(fit: FormulaFit) -> tuple[FormulaFit, list[Finding]]:
    """Return the fit with its profiles found or, if its time runs out, with none and a warning.

    Without a limit they are found when first asked for, which can take longer than the fit did.
    """
    if (budget := fit_budget(fit.spec)).limited:
        with suppress(OutOfTime):
            fit.profile_within(budget)
    if not (flags := check_time_limit(fit.spec, len(fit.fits), after_search=True)):
        return fit, []
    fits = replace(fit.fits, has_profile=np.zeros(len(fit.fits), bool))
    return replace(fit, fits=fits, _intervals={}), [flag.finding for flag in flags]


def _solve(inputs: FitInputs, roles: ParameterRoles | None, seed: int) -> _Attempt:
    spec = inputs.spec
    with read_rows(inputs, roles.count_own(spec.curve) if roles else 1, seed) as rows:
        refuse_negative_doses(spec, rows.batch)
        spec = probe_curve(spec, rows.largest_group)
        if roles and not roles.own.all():
            solution = _fit_jointly(spec, rows, roles, seed)
        else:
            solution = fit_separately(spec, rows, seed)
    found = gather_groups(solution.parts, rows) if rows.keys else solution.parts[0]
    return _Attempt(inputs, spec, rows, solution, found)


def _solve_with_interpolations(
    inputs: FitInputs, roles: ParameterRoles | None, seed: int
) -> _Attempt:
    """Fit with each input read as its shape suggests, unless another way fits clearly better."""
    methods = interpolations_by_shape(inputs)
    best = _solve(with_interpolations(inputs, methods), roles, seed)
    for name in list(methods):
        usual = best
        for trial in promising_methods(inputs, methods, name, usual.spec, usual.rows, usual.found):
            other = _refit(roles, seed, usual._replace(inputs=with_interpolations(inputs, trial)))
            if other and _deviance(other.solution) < _deviance(best.solution):
                gain = _deviance(usual.solution) - _deviance(other.solution)
                if is_clear_gain(gain, other.found):
                    best, methods = other, trial
    return best


def _with_faults_cured(attempt: _Attempt, roles: ParameterRoles | None, seed: int) -> _Attempt:
    """Fit again with the noise that the residuals call for, and suggest a term that they lack.

    For least squares, the sandwich's errors are enough. But with limits, errors in x, drift or
    random effects, a wrong model of the noise biases the values too, so only a new fit will do.
    """
    refit, may_refit = partial(_refit, roles, seed), attempt.spec.refits_noise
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
            gain = _deviance(attempt.solution) - _deviance(drifting.solution)
            if gain > PRICE * attempt.n_noises:
                return _with_weights(drifting, refit)  # Drift can hide that the noise is uneven.
    return _with_term_for_uneven_noise(attempt, seed)


def _with_weights(attempt: _Attempt, refit: Callable[..., _Attempt | None]) -> _Attempt:
    """Return the fit with a variance function if its residuals call for one, or else as it is."""
    is_uneven = attempt.spec.refits_noise and attempt.flags("uneven_noise")
    if not (is_uneven and (weighted := refit(attempt, loss="auto"))):
        return attempt
    # The likelihood may find even noise, or only heavy tails. Those would weigh readings down, and
    # whether to do that is the user's to say.
    has_weights = (NoiseValues.of(weighted.found.fits.quality.nuisance).power > 0).any()
    return weighted if has_weights else attempt.without("uneven_noise")


def _refit(
    roles: ParameterRoles | None, seed: int, attempt: _Attempt, *findings: Finding, **changes: Any
) -> _Attempt | None:
    """Return the fit under changed settings, or None if it fails, is cut short or loses a group."""
    with suppress(SteadfitError, OutOfTime):
        fit_budget(attempt.spec).check()
        other = _solve(_with_settings(attempt.inputs, *findings, **changes), roles, seed)
        is_whole = np.array_equal(other.found.fits.fitted, attempt.found.fits.fitted)
        if is_whole and not other.flags("time_limit"):
            # A fit that no longer keeps to sigma must still say why.
            misfits = [] if other.spec.variance_known else attempt.flags("misfit")
            return other.with_flags([*misfits, *other.found.flags])
    return None


def _sigma_is_too_small(attempt: _Attempt) -> bool:
    """Return whether the rows of all groups together scatter more than their given sigma."""
    fits = attempt.found.fits
    chi2, dof = fits.quality.chi2[fits.fitted], fits.quality.residual_dof[fits.fitted]
    return bool(exceeds_sigma(chi2.sum(), dof.sum()))


def _with_settings(inputs: FitInputs, *findings: Finding, **changes: Any) -> FitInputs:
    spec = inputs.spec
    settings = spec.settings.resolved(**changes)
    spec = specify(spec.equation, spec.observed, settings, spec.noise.weight, spec.signature)
    return inputs._replace(spec=spec, findings=[*inputs.findings, *findings])


def _fit_jointly(spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int) -> Solution:
    """Fit all groups at once, and again with a bound if a rate constant comes out negative.

    A random parameter is never bounded, as that would change its distribution.
    """
    if spec.has_own_levels:
        cells = ResponseCells(rows.batch, len(spec.responses), True)
        rows = rows._replace(batch=weight_by_spread(cells, spec.loss))
    spec = replace(spec, loss=replace(spec.loss, is_pooled=True))
    fit = fit_mixed_effects if roles.random.any() else fit_shared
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
    """Return minus twice the log-likelihood. A mixed fit without one takes its curves as given."""
    if solution.population and not np.isnan(solution.population.deviance):
        return solution.population.deviance
    return sum(part.fits.quality.deviance.sum() for part in solution.parts)


def _with_rows(flag: Flag, solution: Solution, rows: FitRows) -> Flag:
    """Name the rows that a flag is about: the first group's in its message, and all as data."""
    if flag.labels is None:
        return flag
    finding, groups = flag.finding, set(flag.groups.tolist())
    labels = [
        one.labels
        for part in solution.parts
        for one in part.flags
        if one.labels is not None and part.groups[one.groups[0]] in groups
    ]
    head, own = rows.table.head, rows.index_labels(flag.labels)
    places = listed((place(head, label) for label in own), quote=False)
    message = f"The {'readings' if len(own) > 1 else 'reading'} at {places} " + finding.message
    every = row_labels(rows.index_labels(np.unique(np.concatenate(labels))))
    cell = cell_at(head, own[0])
    return flag._replace(finding=replace(finding, message=message, rows=every, cell=cell))


def _with_remedies(attempt: _Attempt, seed: int) -> _Attempt | None:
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
            if remedy := find_remedy(flag.finding, spec, samples, own, seed, solution.is_joint):
                flags[position], is_remedied = flag._replace(finding=remedy), True
    return attempt.with_flags(flags) if is_remedied else None


def _with_term_for_uneven_noise(attempt: _Attempt, seed: int) -> _Attempt:
    """Warn of a missing term if that is why a short table's noise seems to grow with the curve.

    In a longer table, the tests for a pattern tell the two apart.
    """
    _, spec, rows, _, found = attempt
    is_doubtful = not rows.keys and rows.sizes[0] < FEW_ROWS and found.fits.noise.power[0] > 0
    if not is_doubtful or attempt.flags("residual_pattern") or fit_budget(spec).expired():
        return attempt
    seen = note("uneven_noise", "The residuals grow with the curve.", columns=spec.curve.columns)
    remedy = find_remedy(seen, spec, rows.samples_of(spec, 0, seed), found.fits.params, seed, False)
    return attempt.with_flags([Flag(remedy, rows.groups), *found.flags]) if remedy else attempt
