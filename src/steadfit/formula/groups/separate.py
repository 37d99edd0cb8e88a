"""Fitting each group by itself. A slab is a run of groups that is one task for a worker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import numpy as np

from steadfit.core.compute.threads import Threads, threads
from steadfit.core.data.chunks import MemoryRows
from steadfit.core.data.origin import cell_at, place
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.messages import WHERE, setting
from steadfit.core.progress import task
from steadfit.core.text import number
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.fitting.batch import BatchFit, BatchMinima, examine, minimise
from steadfit.formula.fitting.rate_constants import keep_rates_positive
from steadfit.formula.groups.population import Population
from steadfit.formula.inference.nested_tests import NestedTest
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.problem.rows import FitRows, chunk_rows, is_streamed
from steadfit.formula.search.samples import SAMPLE_ROWS, Samples
from steadfit.formula.search.strategy import THOROUGH_GROUPS, SearchResult
from steadfit.formula.specification import Specification

# The rows of one task. Large tasks spend least on Python, and a thorough search repays small ones.
# They do not depend on the workers, so neither does the result.
_LEAST_ROWS, _MOST_ROWS, _FEWEST_TASKS = 2048, 200_000, 4
_DOMAIN_ADVICE = "Look for a logarithm, root or division that the data does not allow"

Result = TypeVar("Result")


class Solution(NamedTuple):
    """The result of fitting all groups: each batch's fits, and the findings about the whole."""

    parts: list[BatchFit]
    findings: Sequence[Finding] = ()
    #: The cost at each step of a gradient descent.
    history: Array = np.empty(0)
    #: The F-test of shared parameters, or the population of a mixed model.
    test: FTest | None = None
    population: Population | None = None
    shared_tests: Mapping[str, NestedTest] = {}

    @property
    def is_joint(self) -> bool:
        return bool(self.test or self.population)


def fit_separately(spec: Specification, rows: FitRows, seed: int) -> Solution:
    """Fit each group by itself. Workers share out the groups, or the rows of a single fit."""
    if rows.samples is None:
        slabs = map_slabs(_fit_slab, spec, rows, seed)
        if not (parts := [part.among(groups) for groups, found in slabs for part in found]):
            raise no_finite_group(spec)
        return Solution(parts)
    progress = nullcontext() if spec.settings.descends else task("Fitting")
    with threads(spec.settings.n_jobs) as pool, progress:
        parts, search_result = fit_batch(spec, rows.samples, seed, pool)
    if not parts:
        raise _not_finite(spec, Evaluation(spec.curve, rows.batch, search_result.fits.params), rows)
    descent = search_result.descent
    return Solution(parts, history=descent.history) if descent else Solution(parts)


def fit_batch(
    spec: Specification, samples: Samples, seed: int, pool: Threads | None, thorough: bool = True
) -> tuple[list[BatchFit], SearchResult]:
    """Fit each group of a batch, and compute its standard errors and findings.

    A group whose fit has a negative rate constant is tried again with a bound at zero.
    """

    def refit(bounded: Specification, groups: Array) -> BatchMinima:
        own = Samples(samples.small.take(groups), samples.large.take(groups))
        return minimise(bounded, samples if len(samples.large) == 1 else own, seed, pool, thorough)

    minima = minimise(spec, samples, seed, pool, thorough)
    found = examine(minima)
    return keep_rates_positive(minima, found, refit) if found else [], minima.search_result


def _fit_slab(spec: Specification, seed: int, thorough: bool, batch: Batch) -> list[BatchFit]:
    """Fit each group of one worker's task (a slab). A very large group is streamed in chunks."""
    if len(batch) == 1 and is_streamed(spec, batch.n_rows):
        rows = MemoryRows(batch.observations(), chunk_rows=chunk_rows(spec))
        return fit_batch(spec, Samples.of_rows(rows, spec.curve, seed), seed, None)[0]
    return fit_batch(spec, Samples.of_batch(batch, spec.curve, seed), seed, None, thorough)[0]


def map_slabs(
    step: Callable[..., Result], spec: Specification, rows: FitRows, seed: int
) -> list[tuple[Array, Result]]:
    """Split the groups into slabs, and run `step(spec, seed, thorough, slab)` on each in parallel.

    Return the numbers of each slab's groups, with its result.
    """
    batch, thorough = rows.batch, len(rows.groups) <= THOROUGH_GROUPS
    length = np.clip(batch.n_rows // _FEWEST_TASKS + 1, _LEAST_ROWS, _MOST_ROWS)
    slabs = _split_into_slabs(batch, _LEAST_ROWS if thorough else int(length))
    with rows.workers(spec.n_jobs) as workers, task("Fitting groups", batch.n_rows) as advance:
        # A progress bar cannot travel to a cluster.
        done = advance if isinstance(workers, Threads) else None

        def run(slab: Batch) -> Result:
            with np.errstate(all="ignore"):
                found = step(spec, seed, thorough, slab)
            if done:
                done(slab.n_rows)
            return found

        results = workers.map(run, [batch.take(slab) for slab in slabs])
    return [(rows.groups[slab], result) for slab, result in zip(slabs, results, strict=True)]


def _split_into_slabs(batch: Batch, length: int) -> list[Array]:
    """Split the batch's groups into runs, or slabs, of about `length` rows at most.

    The rows are divided by a power of two, so that most numbers of workers finish together. The
    first and last slabs are half as long, so that one thread is in the solver while another is in
    Python. A group of more than `SAMPLE_ROWS` rows gets a slab to itself.
    """
    count = 1 << ((batch.n_rows - 1) // length).bit_length()
    begins = np.diff((batch.edges[:-1] * count / batch.n_rows + 0.5 * (count > 2)) // 1) > 0
    begins |= (batch.sizes[1:] > SAMPLE_ROWS) | (batch.sizes[:-1] > SAMPLE_ROWS)
    return np.split(np.arange(len(batch)), np.flatnonzero(begins) + 1)


def no_finite_group(spec: Specification) -> SteadfitError:
    """Return the error for a formula that could be fitted in no group."""
    when = "for any parameters tried" if spec.settings.search else "at the start"
    cause = f"In no group is the formula finite on every row {when}."
    return SteadfitError(f"{cause} {_DOMAIN_ADVICE}, or leave out such rows (" + WHERE + ").")


def _not_finite(spec: Specification, trial: Evaluation, rows: FitRows) -> SteadfitError:
    """Return the error for a single fit whose formula is not finite, naming such a row."""
    batch, defined, head = trial.batch, np.isfinite(trial.fitted), rows.table.head
    bad = np.flatnonzero(~(defined & np.isfinite(spec.loss.adapt(trial).cost(trial))))
    fault, when, advice, cell = "is not finite", "for any parameters tried", _DOMAIN_ADVICE, None
    if spec.settings.descends or not spec.settings.search:
        when, advice = "at the start", "Change " + setting("start") + ", or let the search run"
    if spec.equation.rates:
        from steadfit.formula.curves.stages.trajectories import MAX_STEPS

        fault = f"blows up, is undefined or needs over {MAX_STEPS:,} steps, and so is not finite"
    elif spec.curve.proxy is None and spec.is_system:
        fault = "does not have a root"
    if len(bad) and batch.labels is not None:
        cells = zip(spec.curve.columns, batch.x[:, bad[0]], strict=True)
        values = "".join(f", {name} = {number(value)}" for name, value in cells)
        (label,) = rows.index_labels(batch.labels[bad[:1]])
        when, cell = f"{when} (first at {place(head, label)}{values})", cell_at(head, label)
        if defined[bad[0]]:
            fault = "does not give a finite cost under " + setting("loss", spec.loss.name)
            advice = spec.loss.variance.remedy
    cause = "The formula " + fault + f" on every row {when}. "
    message = cause + advice + ", or leave out such rows (" + WHERE + ")."
    return SteadfitError(message, columns=spec.curve.columns, cell=cell)
