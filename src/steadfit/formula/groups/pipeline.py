"""A whole fit of many groups: in batches, then jointly, with the findings gathered."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.threads import Threads, Workers, threads
from steadfit.core.data.origin import place
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.progress import task
from steadfit.core.text import counted, listed
from steadfit.core.types import Array
from steadfit.formula.checks.lack_of_fit import FTest
from steadfit.formula.curves.curve import Batch
from steadfit.formula.groups.apart import fit_apart
from steadfit.formula.groups.checks import Flags, check, excess_noise, unfitted, worded
from steadfit.formula.groups.comparisons import sharing_findings, sharing_test
from steadfit.formula.groups.evidence import Evidence, examine
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.results import Results
from steadfit.formula.groups.rows import GroupedRows
from steadfit.formula.groups.shared import fit_shared
from steadfit.formula.inference.goodness import OUTLIER_SCALES
from steadfit.formula.inference.shape_measures import peak_flags
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_THOROUGH_GROUPS = 128  # Up to a plate's worth, every group gets a single fit's search.
# The rows of one task. Large tasks spend least on Python, and a thorough search repays small ones.
# They do not depend on the workers, so neither does the result.
_LEAST_ROWS, _MOST_ROWS, _FEWEST_TASKS = 2048, 200_000, 4
_NAMED_ROWS = 8


@dataclass(frozen=True)
class Analysis:
    results: Results
    flags: Flags
    findings: list[Finding]
    test: FTest | None
    outliers: list[Any]
    #: The parameters that no group determines.
    confounded: Array


def analyse(
    spec: Specification,
    table: Table,
    frame: pd.DataFrame,
    grouping: tuple[Keys, Array],
    shared: Array,
    seed: int,
    n_jobs: int | None,
) -> Analysis:
    """`frame` holds the columns of `table` that the fit uses, and `grouping` each row's group."""
    (keys, codes), needed = grouping, max(int((~shared).sum()), 1)
    rows = GroupedRows.of(spec, frame, codes, len(keys), needed)
    columns = list(dict.fromkeys([*keys.by, *frame.columns]))
    findings = rows_left_out(len(frame), int(rows.sizes.sum()), columns)
    _require_a_group(rows, keys, needed)
    spec = replace(spec, curve=spec.curve.informed_by(rows.batch.x[:, :_LEAST_ROWS], spec.start))
    plan = _Plan(spec, seed, thorough=len(rows.groups) <= _THOROUGH_GROUPS)
    # The user's own function is not known to be safe on several threads.
    n_jobs = n_jobs if spec.curve.expression else 1
    with table.workers(n_jobs) as workers:
        evidence = plan.fit_each(rows, workers)
    flags = unfitted(rows.sizes < needed, rows.among_all(evidence.status == Status.INVALID), needed)
    rows, evidence = _without_failed(spec, rows, evidence)
    with np.errstate(all="ignore"):
        excess, test = excess_noise(evidence), None
        if shared.any():
            with threads(n_jobs) as pool, task("Fitting shared parameters"):
                evidence, test = plan.fit_jointly(rows.batch, evidence, excess, shared, pool)
            findings += sharing_findings(test, np.array(spec.curve.parameters)[shared].tolist())
        checked = check(spec, evidence, noisy=excess > 1)
    results = Results.of(evidence, rows.groups, rows.sizes)
    flags |= {finding: rows.among_all(hit) for finding, hit in checked.items()}
    flags |= peak_flags(spec, partial(results.estimates, spec))
    flags = {finding: hit for finding, hit in flags.items() if hit.any()}
    outliers = frame.index[np.sort(rows.positions[evidence.outlying])].tolist()
    findings += [*worded(flags, keys), *_outlier_findings(outliers, frame)]
    return Analysis(results, flags, findings, test, outliers, evidence.confounded.min(axis=0))


@dataclass(frozen=True)
class _Plan:
    spec: Specification
    seed: int
    thorough: bool

    def fit_each(self, rows: GroupedRows, workers: Workers) -> Evidence:
        length = np.clip(len(rows.positions) // _FEWEST_TASKS + 1, _LEAST_ROWS, _MOST_ROWS)
        slabs = rows.slabs(_LEAST_ROWS if self.thorough else int(length))
        with task("Fitting groups", len(rows.positions)) as advance:
            # A progress bar cannot travel to a cluster.
            done = advance if isinstance(workers, Threads) else None
            found = workers.map(partial(self._fit_slab, done), slabs)
        return Evidence(*map(np.concatenate, zip(*found, strict=True)))

    def _fit_slab(self, advance: Callable[[float], None] | None, batch: Batch) -> Evidence:
        spec = self.spec
        with np.errstate(all="ignore"):
            solved = fit_apart(spec, Problem(spec.curve, batch), self.seed, self.thorough)
            evidence = examine(spec, *solved, np.zeros(len(spec.start), bool))
        if advance:
            advance(len(batch.y))
        return evidence

    def fit_jointly(
        self, batch: Batch, apart: Evidence, excess: Array, shared: Array, pool: Threads
    ) -> tuple[Evidence, FTest]:
        """A group with `excess` noise is weighted by it, so that it cannot spoil the others."""
        spec, trust = self.spec, batch.per_row(excess**-0.5)
        problem = Problem(spec.curve, batch, pool).reweighted(batch.weighted(trust))
        joint = fit_shared(spec, problem, shared, apart.params, self.seed, self.thorough)
        test = sharing_test(spec, problem, apart.params, joint.params, int(shared.sum()))
        return examine(spec, joint, Residuals.at(problem, spec.loss, joint.params), shared), test


def _require_a_group(rows: GroupedRows, keys: Keys, needed: int) -> None:
    if len(rows.groups) == 0:
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit in each group, but no group of "
            f"{listed(keys.by)} has more than {counted(rows.sizes.max(), 'usable row')}. Check by= "
            "(--by), or leave fewer parameters with `shared=` or `fixed=`."
        )


def _without_failed(
    spec: Specification, rows: GroupedRows, evidence: Evidence
) -> tuple[GroupedRows, Evidence]:
    valid = np.flatnonzero(evidence.status != Status.INVALID)
    if len(valid) == len(rows.groups):
        return rows, evidence
    if len(valid) == 0:
        tried = "for any parameters tried" if spec.solver.search else "at the start"
        raise SteadfitError(
            f"In no group is the formula finite on every row {tried}. Check it for a logarithm, "
            "root or division that the data does not allow, or leave out such rows (`DataFrame.query`)."
        )
    kept = Evidence(*(field[valid] for field in evidence))
    return rows.take(valid), kept._replace(outlying=evidence.outlying[rows.batch.rows_of(valid)])


def _outlier_findings(outliers: list[Any], frame: pd.DataFrame) -> list[Finding]:
    if not outliers:
        return []
    places = [*(place(frame, label) for label in outliers[:_NAMED_ROWS]), *outliers[_NAMED_ROWS:]]
    message = (
        f"{counted(len(outliers), 'row lies', 'rows lie')} more than {OUTLIER_SCALES:g} times the "
        f"noise from the group's curve, and had little say in the fit: "
        f"{listed(places, _NAMED_ROWS, quote=False)}. Check those readings."
    )
    return [note("outliers", message)]
