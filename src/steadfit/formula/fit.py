"""The one driver of a formula's fit, from its table to its findings.

A single fit is a batch of one group. The steps are: read the rows, probe the curve, fit the groups
separately or jointly, gather their findings, and look for a remedy for a pattern in the residuals.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadfit.core.data.origin import reading_findings
from steadfit.core.findings import Finding
from steadfit.core.settings import seed_of
from steadfit.core.types import Array
from steadfit.formula.checks.context import Flag
from steadfit.formula.checks.misspelling import check_names
from steadfit.formula.checks.outliers import outlier_findings
from steadfit.formula.fitting.batch import BatchFit, probe_curve
from steadfit.formula.fitting.remedies import add_remedy
from steadfit.formula.groups.findings import (
    check_noisy_groups,
    check_unfitted_groups,
    merge_flags,
    name_groups,
    warned_groups,
)
from steadfit.formula.groups.joint import fit_jointly
from steadfit.formula.groups.population import assign_roles
from steadfit.formula.groups.separate import fit_separately
from steadfit.formula.inference.goodness import MOST_OUTLIERS
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.rows import FitRows, read_rows
from steadfit.formula.result import FormulaFit, GroupedFit, percentile_errors
from steadfit.formula.solvers.records import assemble_groups
from steadfit.formula.specification import Specification


class FitOutput(NamedTuple):
    fit: FormulaFit
    findings: list[Finding]
    #: The formula's columns (n, d) in the fitted rows, or in the sample of a streamed table.
    inputs: Array


@np.errstate(all="ignore")
def fit_formula(inputs: FitInputs) -> FitOutput:
    """Fit the formula to a table, or to each of its groups."""
    spec, seed = inputs.spec, seed_of(inputs.spec.settings.random_state)
    roles = assign_roles(spec) if inputs.by else None
    with read_rows(inputs, roles.count_own(spec.curve) if roles else 1, seed) as rows:
        spec = probe_curve(spec, rows.largest_group)
        if roles and not roles.own.all():
            solution = fit_jointly(spec, rows, roles, seed)
        else:
            solution = fit_separately(spec, rows, seed)
    found = _gather_groups(solution.parts, rows) if rows.keys else solution.parts[0]
    fits, is_joint = found.fits, bool(solution.test or solution.population)
    flags = [_with_remedy(flag, spec, rows, fits.params, seed, is_joint) for flag in found.flags]
    outliers = rows.index_labels(found.outliers if rows.keys else found.outliers[:MOST_OUTLIERS])
    head, others = inputs.table.head, [name for name in inputs.given if name not in inputs.by]
    findings = [
        *reading_findings(head, [*inputs.by, *spec.needed_columns, *spec.noise.columns]),
        *inputs.findings,
        *rows.findings,
        *check_names(spec, fits, others),
        *solution.findings,
        *(name_groups(flag, rows.keys) if rows.keys else flag.finding for flag in flags),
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
    seen = rows.batch.context or rows.batch
    return FitOutput(fit, findings, seen.x[: len(spec.curve.columns)].T)


def _gather_groups(parts: list[BatchFit], rows: FitRows) -> BatchFit:
    """Return the fits of all groups as one, with NaN for the unfitted, and each finding once."""
    count = len(rows.sizes)
    fits = assemble_groups(count, [(part.groups, part.fits) for part in parts])
    fits = replace(fits, quality=replace(fits.quality, n_rows=rows.sizes.astype(float)))
    leftover = assemble_groups(count, [(part.groups, part.leftover) for part in parts])
    nonnegative = assemble_groups(count, [(part.groups, part.nonnegative) for part in parts])
    flags = [
        *check_unfitted_groups(rows.sizes, fits.fitted, rows.needed),
        *(flag._replace(groups=part.groups[flag.groups]) for part in parts for flag in part.flags),
        *check_noisy_groups(leftover),
    ]
    flags = merge_flags(flags, leftover.worse_than_usual())
    outliers = np.sort(np.concatenate([part.outliers for part in parts]))
    return BatchFit(np.arange(count), fits, leftover, nonnegative, flags, outliers)


def _with_remedy(
    flag: Flag, spec: Specification, rows: FitRows, params: Array, seed: int, is_joint: bool
) -> Flag:
    """Add a remedy to a pattern in the residuals. It is sought only in the first group with one."""
    if flag.finding.code != "residual_pattern":
        return flag
    samples, own = rows.samples_of(spec, flag.groups[0], seed), params[flag.groups[:1]]
    return flag._replace(finding=add_remedy(flag.finding, spec, samples, own, seed, is_joint))
