"""A whole fit of many groups: sorting the rows, fitting batches of groups, gathering the findings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.origin import place
from steadfit.core.parallel import Threads, Workers, threads
from steadfit.core.progress import task
from steadfit.core.sources import Table
from steadfit.core.targets import rows_left_out
from steadfit.core.text import counted, listed
from steadfit.formula.curve import Batch
from steadfit.formula.expression import Array
from steadfit.formula.groups.apart import Solved, fit_apart
from steadfit.formula.groups.checks import Flags, check, excess_noise, unfitted, worded
from steadfit.formula.groups.comparing import sharing_findings, sharing_test
from steadfit.formula.groups.evidence import Evidence, examine
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.results import Results
from steadfit.formula.groups.shared import fit_shared
from steadfit.formula.levenberg import Status
from steadfit.formula.problem import Problem
from steadfit.formula.quality import OUTLIER_SCALES
from steadfit.formula.replicates import FTest
from steadfit.formula.specification import Specification

_THOROUGH_GROUPS = 128  # Up to a plate's worth, every group gets a single fit's search.
# The rows of one task. They do not depend on the workers, so neither does the result.
_THOROUGH_ROWS, _QUICK_ROWS = 2048, 65_536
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


class _Sorted(NamedTuple):
    """The usable rows of the groups that have enough of them."""

    batch: Batch
    groups: Array  # The numbers of the batch's groups among all.
    positions: Array  # Of the batch's rows in the table.
    sizes: Array  # Of all groups.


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
    keys, codes = grouping
    needed = max(int((~shared).sum()), 1)
    rows = _sorted(spec, frame, codes, len(keys), needed)
    columns = [*keys.by, *spec.needed_columns, *filter(None, [spec.noise.weight])]
    findings = rows_left_out(len(frame), int(rows.sizes.sum()), list(dict.fromkeys(columns)))
    if len(rows.groups) == 0:
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit in each group, but no group of "
            f"{listed(keys.by)} has more than {counted(rows.sizes.max(), 'usable row')}. Check by= "
            "(--by), or leave fewer parameters with shared= (--shared) or fixed= (--fixed)."
        )
    spec = replace(spec, curve=spec.curve.informed_by(rows.batch.x[:, :_THOROUGH_ROWS], spec.start))
    thorough, test = len(rows.groups) <= _THOROUGH_GROUPS, None
    # The user's own function is not known to be safe on several threads.
    n_jobs = n_jobs if spec.curve.expression else 1
    with table.workers(n_jobs) as workers:
        evidence = _each_group(spec, rows.batch, seed, thorough, workers)
    failed = np.zeros(len(keys), bool)
    failed[rows.groups] = evidence.status == Status.INVALID
    rows, evidence = _without_failed(spec, rows, evidence)
    with np.errstate(all="ignore"):
        noisy = excess_noise(evidence) > 1
        if shared.any():
            with threads(n_jobs) as pool, task("Fitting shared parameters"):
                evidence, test = _jointly(spec, rows.batch, evidence, shared, seed, thorough, pool)
            findings += sharing_findings(test, np.array(spec.curve.parameters)[shared].tolist())
        flags = unfitted(rows.sizes < needed, failed, needed)
        for finding, hit in check(spec, evidence, noisy).items():
            flags[finding] = np.zeros(len(keys), bool)
            flags[finding][rows.groups] = hit
    flags = {finding: hit for finding, hit in flags.items() if hit.any()}
    outliers = frame.index[np.sort(rows.positions[evidence.outlying])].tolist()
    findings += [*worded(flags, keys), *_outlier_findings(outliers, frame)]
    results = Results.of(evidence, rows.groups, rows.sizes)
    return Analysis(results, flags, findings, test, outliers, evidence.confounded.all(axis=0))


def _sorted(
    spec: Specification, frame: pd.DataFrame, codes: Array, count: int, needed: int
) -> _Sorted:
    positions = np.arange(len(frame))
    if (codes < 0).any():
        positions, frame, codes = positions[codes >= 0], frame[codes >= 0], codes[codes >= 0]
    numbered = frame.index.dtype.kind == "i" and frame.index.is_unique
    x, y, weight, labels = spec.prepare(frame if numbered else frame.set_axis(range(len(frame))))
    if len(y) < len(frame):
        kept = frame.index.get_indexer(labels) if numbered else labels
        positions, codes = positions[kept], codes[kept]
    sizes = np.bincount(codes, minlength=count)
    groups = np.flatnonzero(sizes >= needed)
    if (codes[1:] < codes[:-1]).any() or sizes[groups].sum() < len(codes):
        order = np.flatnonzero(sizes[codes] >= needed)
        # NumPy sorts integers of up to 16 bits in linear time.
        order = order[np.argsort(codes[order].astype(np.min_scalar_type(count)), kind="stable")]
        x, y, weight, positions = x[order], y[order], weight[order], positions[order]
    batch = Batch.of(x.T, y, weight, np.r_[0, np.cumsum(sizes[groups])])
    return _Sorted(batch, groups, positions, sizes)


def _each_group(
    spec: Specification, batch: Batch, seed: int, thorough: bool, workers: Workers
) -> Evidence:
    length = _THOROUGH_ROWS if thorough else _QUICK_ROWS
    cuts = np.flatnonzero(np.diff(batch.edges[:-1] // length, prepend=-1))
    parts = [_slab(batch, first, end) for first, end in pairwise([*cuts, len(batch.sizes)])]
    with task("Fitting groups", len(batch.y)) as advance:
        # A progress bar cannot travel to a cluster.
        done = advance if isinstance(workers, Threads) else None
        found = workers.map(partial(_fit_batch, spec, seed, thorough, done), parts)
    return Evidence(*map(np.concatenate, zip(*found, strict=True)))


def _slab(batch: Batch, first: int, end: int) -> Batch:
    rows = slice(batch.edges[first], batch.edges[end])
    weight = None if batch.weight is None else batch.weight[rows]
    return Batch.of(
        batch.x[:, rows], batch.y[rows], weight, batch.edges[first : end + 1] - rows.start
    )


def _fit_batch(
    spec: Specification,
    seed: int,
    thorough: bool,
    advance: Callable[[float], None] | None,
    batch: Batch,
) -> Evidence:
    problem = Problem(spec.curve, batch)
    with np.errstate(all="ignore"):
        solved = fit_apart(spec, problem, seed, thorough)
        evidence = examine(spec, problem, solved, np.zeros(len(spec.start), bool))
    if advance:
        advance(len(batch.y))
    return evidence


def _without_failed(
    spec: Specification, rows: _Sorted, evidence: Evidence
) -> tuple[_Sorted, Evidence]:
    valid = np.flatnonzero(evidence.status != Status.INVALID)
    if len(valid) == len(rows.groups):
        return rows, evidence
    if len(valid) == 0:
        tried = "for any parameters tried" if spec.solver.search else "at the start"
        raise SteadfitError(
            f"In no group is the formula finite on every row {tried}. Check it for a logarithm, "
            "root or division that the data does not allow, or leave out such rows (--where)."
        )
    kept = rows.batch.rows_of(valid)
    return (
        _Sorted(rows.batch.take(valid), rows.groups[valid], rows.positions[kept], rows.sizes),
        Evidence(*(field[valid] for field in evidence[:-1]), evidence.outlying[kept]),
    )


def _jointly(
    spec: Specification,
    batch: Batch,
    apart: Evidence,
    shared: Array,
    seed: int,
    thorough: bool,
    pool: Threads,
) -> tuple[Evidence, FTest]:
    # A wildly noisy group is weighted by its own noise, so that it cannot spoil the others.
    trust = batch.per_row(excess_noise(apart) ** -0.5)
    problem = Problem(spec.curve, batch, pool).reweighted(batch.weighted(trust))
    separate = Solved(apart.params, apart.status, apart.rescued)
    joint = fit_shared(spec, problem, shared, separate, seed, thorough)
    test = sharing_test(spec, problem, apart.params, joint.params, int(shared.sum()))
    return examine(spec, problem, joint, shared), test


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
