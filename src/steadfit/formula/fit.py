"""The one driver of a formula's fit, from its table to its findings.

A single fit is a batch of one group. The driver makes an attempt (`attempt.py`), fits again where
that cures a fault (`cures.py`), and gathers the findings.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from steadfit.core.budget import OutOfTime
from steadfit.core.data.origin import cell_at, place, reading_findings
from steadfit.core.errors import SteadfitError, row_labels
from steadfit.core.findings import Finding
from steadfit.core.settings import seed_of
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.attempt import with_settings
from steadfit.formula.checks.context import Flag
from steadfit.formula.checks.convergence import check_time_limit, fit_budget
from steadfit.formula.checks.goodness_of_fit import outlier_findings
from steadfit.formula.checks.misspelling import EULERS_NUMBER, check_names, is_eulers_number
from steadfit.formula.cures import solve_with_layouts, with_faults_cured
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.groups.findings import locate_finding, warned_groups
from steadfit.formula.groups.separate import Solution
from steadfit.formula.inference.goodness import MOST_OUTLIERS
from steadfit.formula.level_tests import level_tests
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.roles import assign_roles
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.result import FormulaFit, percentile_errors


@np.errstate(all="ignore")
def fit_formula(inputs: FitInputs) -> tuple[FormulaFit, list[Finding], Array]:
    """Fit the formula to a table, or to each of its groups.

    Return the fit, its findings, and the formula's columns (n, d) in the fitted rows or, for a
    streamed table, in a sample of them.
    """
    seed = seed_of(inputs.spec.settings.random_state)
    roles = assign_roles(inputs.spec) if inputs.by else None
    try:
        attempt = solve_with_layouts(inputs, roles, seed)
    except SteadfitError as error:
        # Only a stream's first rows were searched for limits, and a later reading may be one.
        is_reading = error.cell is not None and error.cell.column == inputs.spec.observed
        if inputs.table.in_memory or inputs.spec.loss.censoring or not is_reading:
            raise
        return fit_formula(with_settings(inputs, censored={}))
    if is_eulers_number(attempt.spec, attempt.found.fits):
        fixed = {**(attempt.spec.settings.fixed or {}), "e": np.e}
        return fit_formula(with_settings(inputs, EULERS_NUMBER, fixed=fixed))
    inputs, spec, rows, solution, found = attempt = with_faults_cured(attempt, roles, seed)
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
            shared_tests=solution.shared_tests,
        )
    else:
        errors = None if kept else percentile_errors(spec, rows.batch, fits.params)
        fit = FormulaFit(*common, history=solution.history, saved_percentiles=errors)
    fit = replace(fit, fitted_rows=rows.batch.take(np.flatnonzero(fits.fitted[rows.groups])))
    fit, late = _within_time_limit(replace(fit, level_tests=level_tests(attempt, seed)))
    if not any(finding.code == "time_limit" for finding in findings):
        findings += late
    findings += fit.undefined_findings(spec.derived)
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
