"""A whole fit of one table: reading its rows, fitting them, and gathering the findings."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import matrix
from steadfit.core.data.chunks import Rows
from steadfit.core.data.origin import reading_findings
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import require_weight, rows_left_out
from steadfit.core.findings import Finding
from steadfit.core.progress import task
from steadfit.core.types import Array
from steadfit.formula.arguments import Inputs
from steadfit.formula.checks.identifiability import diagnose
from steadfit.formula.checks.lack_of_fit import FTest, lack_of_fit, misfit_flags
from steadfit.formula.checks.misspelling import naming_findings, refuse_misspelling
from steadfit.formula.checks.sigmoids import sigmoid_flags
from steadfit.formula.fitting import Fit, Outcome, fit_rows, require_enough_rows
from steadfit.formula.inference.derived import estimate
from steadfit.formula.inference.goodness import outlier_labels
from steadfit.formula.inference.profiles import Profile
from steadfit.formula.inference.shape_measures import peak_flags
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.search.samples import SAMPLE_ROWS
from steadfit.formula.solvers.reweighting import working_problem
from steadfit.formula.specification import Specification

# A chunk is long, so that threads seldom wait for Python, but its Jacobian has a bounded size.
_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 2**21


@dataclass(frozen=True)
class Analysis:
    fit: Fit
    findings: list[Finding]
    profile: Profile | None
    outliers: list[Any]
    history: Array
    #: The lack-of-fit test, which is empty without replicates.
    lack_of_fit: dict[str, float]


def analyse(spec: Specification, inputs: Inputs, seed: int, n_jobs: int | None) -> Analysis:
    table, head = inputs.table, inputs.table.head
    called = spec.curve.expression is None
    chunk_rows = min(_CHUNK_ROWS, _CHUNK_CELLS // (len(spec.start) + 1))
    chunk_rows = len(head) if called and table.in_memory else chunk_rows
    with table.rows(spec.prepare, n_jobs, chunk_rows) as rows, threads(n_jobs) as pool:
        left_out = _left_out(spec, table, rows)
        if not inputs.implied:
            require_enough_rows(spec, rows.n_rows)
        with task("Fitting") if spec.solver.name == "lm" else nullcontext():
            outcome = fit_rows(spec, rows, head, seed, pool)
            named = naming(outcome.spec, outcome.fit.uncertainty.confounded, inputs)
            profile = _profile(outcome)
            findings = diagnose(outcome, profile, head)
            test = _lack_of_fit(outcome)
    flags = sigmoid_flags(spec.curve, outcome.fit.params[None], outcome.fit.ranges[None])
    flags |= peak_flags(spec, partial(estimate, spec=spec, fit=outcome.fit, level=0.95))
    findings += [finding for finding, hit in (flags | misfit_flags(test.p)).items() if hit[0]]
    read = reading_findings(head, [*spec.needed_columns, *spec.noise.columns])
    descent = outcome.route.descent
    return Analysis(
        outcome.fit,
        [*read, *inputs.findings, *left_out, *named, *findings],
        profile,
        outlier_labels(outcome.fit.quality, head),
        descent.history if descent else np.empty(0),
        {name: float(value[0]) for name, value in test._asdict().items() if test.p[0] >= 0},
    )


def _left_out(spec: Specification, table: Table, rows: Rows) -> list[Finding]:
    """Count the rows that had an empty cell. A weight of zero is the user's own doing."""
    if rows.n_rows == rows.n_read:
        return []
    columns, complete = spec.needed_columns, rows.n_rows
    if table.in_memory:
        empty = np.isnan(matrix(table.head, columns))
        columns = [name for name, cells in zip(columns, empty.T, strict=True) if cells.any()]
        if complete := int((~empty.any(axis=1)).sum()):
            require_weight(rows.n_rows)
    elif spec.noise.weight:
        columns = [*columns, spec.noise.weight]
    return rows_left_out(rows.n_read, complete, columns)


def _lack_of_fit(outcome: Outcome) -> FTest:
    params = outcome.fit.params[None]
    working = working_problem(outcome.sample, outcome.loss, params)
    rank = outcome.fit.uncertainty.rank
    return lack_of_fit(working.batch, working.residuals(params), rank, outcome.loss)


def _profile(outcome: Outcome) -> Profile | None:
    """None where the linear intervals are exact, or the rows are so many that they nearly are."""
    fit, loss, curve = outcome.fit, outcome.loss, outcome.spec.curve
    bounded = np.isfinite([curve.lower, curve.upper]).any()
    exact = curve.linear.all() and not (loss.sets_variance or bounded)
    if exact or fit.quality.n_rows > SAMPLE_ROWS or not outcome.route.finished:
        return None
    problem = replace(outcome.sample, threads=None)
    if not loss.sets_variance:  # Only counts have a likelihood beyond their weights.
        problem, loss = working_problem(problem, loss, fit.params[None]), SQUARED
    return Profile(problem, loss, fit.params, fit.uncertainty)


def naming(spec: Specification, confounded: Array, inputs: Inputs) -> list[Finding]:
    """Catch a column's name that was misspelt, and so became a parameter."""
    if inputs.implied or inputs.signature:
        return []
    names, curve = np.array(spec.curve.parameters), spec.curve
    undeclared = np.isnan(spec.start) & np.isinf(curve.lower) & np.isinf(curve.upper)
    columns = [name for name in inputs.given if name != spec.equation.target]
    refuse_misspelling(names[undeclared & confounded].tolist(), columns)
    return list(naming_findings(spec.equation, names[undeclared].tolist(), columns))
