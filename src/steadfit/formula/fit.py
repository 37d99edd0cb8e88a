"""The one driver of a formula's fit, from its table to its findings.

A single fit is a batch of one group. The steps are: read the rows, probe the curve, fit the groups
separately or jointly, gather their findings, and look for a remedy for a pattern in the residuals.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.settings import seed_of
from steadfit.core.types import Array
from steadfit.formula.checks.context import Flag
from steadfit.formula.checks.misspelling import check_names
from steadfit.formula.checks.outliers import outlier_findings
from steadfit.formula.fitting.batch import BatchFit, probe_curve
from steadfit.formula.fitting.remedies import add_remedy
from steadfit.formula.fitting.separate import fit_separately
from steadfit.formula.groups.findings import (
    check_noisy_groups,
    check_unfitted_groups,
    merge_flags,
    name_groups,
    warned_groups,
)
from steadfit.formula.groups.joint import fit_jointly, solver_threads
from steadfit.formula.groups.population import assign_roles
from steadfit.formula.inference.goodness import MOST_OUTLIERS
from steadfit.formula.inputs import FitInputs
from steadfit.formula.problem.rows import FitRows, read_rows
from steadfit.formula.result import FormulaFit, GroupedFit, percentile_errors
from steadfit.formula.solvers.balancing import ResponseCells, evened
from steadfit.formula.solvers.records import placed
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
    roles, needed = None, 1
    if inputs.by:
        if not spec.curve.parameters:
            raise SteadfitError("Every parameter is fixed, so the groups have nothing to fit.")
        roles = assign_roles(spec)
        needed = max(int(roles.own.sum() - spec.curve.given.sum()), 1)

    with read_rows(inputs, needed, seed) as rows:
        is_joint, joint = roles is not None and not roles.own.all(), None
        if is_joint and spec.has_own_levels:
            cells = ResponseCells(rows.batch, len(spec.responses), True)
            rows = replace(rows, batch=evened(cells, spec.loss))
        spec = own_spec = probe_curve(spec, rows.largest_group)
        with inputs.table.workers(solver_threads(spec)) if roles else nullcontext() as workers:
            if is_joint and roles and workers:
                spec = replace(spec, loss=spec.loss.pooled())
                joint = fit_jointly(spec, rows, roles, seed, workers)
                parts, history = [joint.batch], np.empty(0)
            else:
                parts, history = fit_separately(spec, rows, seed, workers)

    found = _gather_groups(parts, rows, needed) if rows.keys else parts[0]
    fits, flags = found.fits, found.flags
    flags = [_with_remedy(flag, own_spec, rows, fits.params, seed, is_joint) for flag in flags]
    outliers = rows.index_labels(found.outliers if rows.keys else found.outliers[:MOST_OUTLIERS])
    head, others = inputs.table.head, [name for name in inputs.given if name not in inputs.by]
    findings = [
        *reading_findings(head, [*inputs.by, *spec.needed_columns, *spec.noise.columns]),
        *inputs.findings,
        *rows.findings,
        *check_names(spec, fits, others),
        *(joint.findings if joint else ()),
        *(name_groups(flag, rows.keys) if rows.keys else flag.finding for flag in flags),
        *outlier_findings(outliers, int(fits.quality.n_outliers[fits.fitted].sum()), head),
    ]

    (profiled,) = fits.has_profile[rows.groups].nonzero()
    kept = rows.batch.take(profiled) if len(profiled) else None
    common = spec, fits, outliers, found.nonnegative, kept
    if rows.keys and roles:
        fit: FormulaFit = GroupedFit(
            *common,
            keys=rows.keys,
            roles=roles,
            population=joint.population if joint else None,
            warnings=warned_groups(flags, len(fits)),
            test=joint.test if joint else None,
        )
    else:
        errors = None if kept else percentile_errors(spec, rows.batch, fits.params)
        fit = FormulaFit(*common, history=history, saved_percentiles=errors)
    return FitOutput(
        fit, findings, (rows.batch.context or rows.batch).x[: len(spec.curve.columns)].T
    )


def _gather_groups(parts: list[BatchFit], rows: FitRows, needed: int) -> BatchFit:
    """Return the fits of all groups as one, with NaN for the unfitted, and each finding once."""
    count = len(rows.sizes)
    fits = placed(count, [(part.groups, part.fits) for part in parts])
    fits = replace(fits, quality=replace(fits.quality, n_rows=rows.sizes.astype(float)))
    leftover = placed(count, [(part.groups, part.leftover) for part in parts])
    nonnegative = placed(count, [(part.groups, part.nonnegative) for part in parts])
    flags = [
        *check_unfitted_groups(rows.sizes, fits.fitted, needed),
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
