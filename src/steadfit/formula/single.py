"""A whole fit of one table: reading its rows, fitting them, and gathering the findings."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.threads import threads
from steadfit.core.data.chunks import Rows
from steadfit.core.data.origin import place, reading_findings
from steadfit.core.data.sources import FrameTable, Table
from steadfit.core.data.targets import require_weight, rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.progress import task
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.misspelling import name_findings, refuse_misspelling
from steadfit.formula.checks.outliers import outlier_findings
from steadfit.formula.curves.batch import Observations
from steadfit.formula.curves.curve import Curve, Trial, once_a_curve
from steadfit.formula.fitting.batch import chunk_rows, fit_batch, probe_curve
from steadfit.formula.fitting.rate_constants import is_as_good, kept_positive, sign_note
from steadfit.formula.fitting.remedies import with_remedy
from steadfit.formula.inference.goodness import MOST_OUTLIERS
from steadfit.formula.inputs import FitInputs
from steadfit.formula.result import FormulaFit, percentile_errors
from steadfit.formula.search.samples import Samples
from steadfit.formula.specification import Specification


def fit_table(
    spec: Specification, inputs: FitInputs, seed: int, n_jobs: int | None
) -> tuple[FormulaFit, list[Finding]]:
    table, head = inputs.table, inputs.table.head
    if spec.by_group:
        raise SteadfitError(f"{listed(spec.by_group)} has a value for each group, so give `by=`.")
    if spec.is_system:
        whole = table.collect()
        table = FrameTable(spec.completed(whole, np.zeros(len(whole), np.intp)), table.named)
    prepare = partial(spec.prepare, by_position=table.in_memory)
    with table.rows(prepare, n_jobs, chunk_rows(spec)) as rows, threads(n_jobs) as pool:
        noted = _left_out(spec, table, rows)
        if not inputs.implied:
            _require_enough_rows(spec, rows.n_rows)
        samples = _samples(spec, table, rows, seed)
        spec = probe_curve(spec, samples.small)
        with nullcontext() if spec.solver.descends else task("Fitting"):
            route, found = fit_batch(spec, samples, seed, pool)
            if found and (floored := kept_positive(spec, found.fits)):
                _, other = fit_batch(floored, samples, seed, pool)
                if other and is_as_good(other.fits, found.fits):
                    noted = [*noted, sign_note(floored, found.fits)]
                    spec, found = floored, other
    if found is None:
        raise _undefined(spec, Trial(spec.curve, samples.large, route.fits.params), table)
    fits, outliers = found.fits, _index_labels(table, found.outliers[:MOST_OUTLIERS])
    findings = [
        *reading_findings(head, [*spec.needed_columns, *spec.noise.columns]),
        *inputs.findings,
        *noted,
        *misspelling_findings(spec, fits.uncertainty.confounded[0], inputs),
        *(with_remedy(flag.finding, spec, samples, fits.params, seed) for flag in found.flags),
        *outlier_findings(outliers, int(fits.quality.n_outliers[0]), head),
    ]
    is_kept = fits.has_profile[0]
    fit = FormulaFit(
        spec,
        fits,
        outliers,
        rows=samples.large if is_kept else None,
        history=route.descent.history if route.descent else np.empty(0),
        saved_percentiles=None if is_kept else percentile_errors(spec, samples.large, fits.params),
    )
    return fit, findings


def misspelling_findings(
    spec: Specification, confounded: Array, inputs: FitInputs
) -> list[Finding]:
    """Catch a column's name that was misspelt, and so became a parameter."""
    if inputs.implied or inputs.signature:
        return []
    curve = spec.curve
    undeclared = np.isnan(spec.start) & _unbounded(curve, spec.equation.parameters)
    columns = [name for name in inputs.given if name not in spec.equation.targets]
    if np.count_nonzero(confounded):
        refuse_misspelling(curve.named(undeclared & confounded), columns)
    return list(name_findings(spec.equation, curve.named(undeclared), columns))


@once_a_curve
def _unbounded(curve: Curve, names: tuple[str, ...]) -> Array:
    return curve.among(names) & np.isinf(curve.lower) & np.isinf(curve.upper)


def _samples(spec: Specification, table: Table, rows: Rows, seed: int) -> Samples:
    if spec.curve.pointwise or not table.in_memory:
        if spec.loss.streams:
            return Samples.of_rows(rows, spec.curve, seed)
        return Samples.of_batch(Observations(*rows.sample(rows.n_rows)).batch(), spec.curve, seed)
    batch, x = (
        Observations(*rows.sample(rows.n_rows)).batch(),
        spec.grid(table.head),
    )
    return Samples.of_batch(batch.within(x, np.zeros(len(x), np.intp)), spec.curve, seed)


def _index_labels(table: Table, labels: Array) -> list[Any]:
    return (table.head.index[labels] if table.in_memory and len(labels) else labels).tolist()


def _left_out(spec: Specification, table: Table, rows: Rows) -> list[Finding]:
    """Count the rows that had an empty cell. A weight of zero is the user's own doing."""
    if table.in_memory and (spec.is_system or spec.fit_range):
        return unfitted_rows(spec, table.head, Observations(*rows.sample(rows.n_rows)).label)
    if rows.n_rows == rows.n_read:
        return []
    columns, complete = spec.needed_columns, rows.n_rows
    if table.in_memory:
        empty = np.column_stack([_is_empty(table.head[name]) for name in columns])
        columns = [name for name, cells in zip(columns, empty.T, strict=True) if cells.any()]
        if complete := int((~empty.any(axis=1)).sum()):
            require_weight(rows.n_rows)
    elif spec.noise.weight:
        columns = [*columns, spec.noise.weight]
    return rows_left_out(rows.n_read, complete, columns)


def unfitted_rows(spec: Specification, frame: pd.DataFrame, fitted: Array) -> list[Finding]:
    """The same, where a row may be there for one response, or only for the model to see.

    `fitted` holds the position of each reading that is used.
    """
    empty = {name: _is_empty(frame[name]) for name in spec.needed_columns}
    inside = spec.in_range(frame)
    if not inside.any():
        raise SteadfitError(f"No row lies within `fit_range=` for {listed(spec.fit_range)}.")
    readings = np.array([~empty[one.observed] & inside for one in spec.each])
    for one, own in zip(spec.each, readings, strict=True):
        rows_left_out(len(frame), int(own.sum()), [one.observed])
    lost = np.bincount(fitted, minlength=len(frame)) < readings.sum(axis=0)
    if len(spec.curve.columns) == 1 or not spec.equation.processes:
        lost |= inside & ~readings.any(axis=0)
    columns = [name for name, cells in empty.items() if (cells & lost).any()]
    if not columns and len(fitted):
        return []
    kept = len(frame) - int(lost.sum()) if len(fitted) else 0
    return rows_left_out(len(frame), kept, columns or spec.needed_columns)


def _is_empty(column: pd.Series) -> Array:
    blank = column.dtype.kind == "O" and column.astype(str).str.strip().eq("").to_numpy(bool)
    return column.isna().to_numpy() | blank


def _require_enough_rows(spec: Specification, n_rows: int) -> None:
    needed = len(spec.curve.parameters)
    if n_rows < needed:
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit, but the table has only "
            f"{counted(n_rows, 'usable row')}. Give more rows, or fix some with `fixed=`."
        )


@np.errstate(all="ignore")
def _undefined(spec: Specification, trial: Trial, table: Table) -> SteadfitError:
    """The refusal of a formula that is not finite, naming a row where it is not."""
    batch, defined = trial.batch, np.isfinite(trial.fitted)
    bad = np.flatnonzero(~(defined & np.isfinite(spec.loss.adapted(trial).cost(trial))))
    fault, when, advice = (
        "is not finite",
        "at the start",
        "Give another `start=`, or let the search run",
    )
    if spec.solver.search and not spec.solver.descends:
        when = "for any parameters tried"
        advice = "Look for a logarithm, root or division that the data does not allow"
    if spec.equation.rates:
        from steadfit.formula.curves.stages.trajectories import MAX_STEPS

        fault = f"blows up, is undefined or needs over {MAX_STEPS:,} steps, and so is not finite"
    elif spec.curve.sketch is None and spec.is_system:
        fault = "does not have a root"
    if len(bad) and batch.labels is not None:
        cells = zip(spec.curve.columns, batch.x[:, bad[0]], strict=True)
        values = "".join(f", {name} = {number(value)}" for name, value in cells)
        (label,) = _index_labels(table, batch.labels[bad[:1]])
        when += f" (first at {place(table.head, label)}{values})"
        if defined[bad[0]]:
            fault, advice = (
                f"does not give a finite cost under `loss={quoted(spec.loss.name)}`",
                spec.loss.remedy,
            )
    return SteadfitError(
        f"The formula {fault} on every row {when}. {advice}, or leave out such rows "
        "(`DataFrame.query`)."
    )
