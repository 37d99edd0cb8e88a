"""A whole fit of many groups: in batches, or jointly, with the findings gathered."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from steadfit.core.compute.threads import Threads, Workers, threads
from steadfit.core.data.chunks import MemoryRows
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import rows_left_out
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.core.progress import task
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.outliers import outlier_findings
from steadfit.formula.curves.batch import Batch
from steadfit.formula.fitting.batch import BatchFit, chunk_rows, examine, fit_batch, probe_curve
from steadfit.formula.groups.comparisons import extra_sum_of_squares_test, sharing_findings
from steadfit.formula.groups.findings import (
    excess_noise,
    merge_flags,
    name_groups,
    noisy_flags,
    unfitted_flags,
)
from steadfit.formula.groups.keys import Keys
from steadfit.formula.groups.laplace import ParameterRoles
from steadfit.formula.groups.mixed_effects import fit_mixed_effects
from steadfit.formula.groups.population import Population, population_coupling, spread_findings
from steadfit.formula.groups.result import GroupedFit
from steadfit.formula.groups.shared import fit_shared, minimise_jointly, shared_coupling
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.problem.rows import GroupedRows
from steadfit.formula.search.samples import SAMPLE_ROWS, Samples
from steadfit.formula.search.strategy import THOROUGH_GROUPS, Route, find_minima
from steadfit.formula.single import unfitted_rows
from steadfit.formula.solvers.balancing import ResponseCells, balanced, evened, leveled
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.records import placed
from steadfit.formula.solvers.residuals import Leftover, Residuals
from steadfit.formula.solvers.reweighting import Minima, nearest_minima
from steadfit.formula.specification import Specification

# The rows of one task. Large tasks spend least on Python, and a thorough search repays small ones.
# They do not depend on the workers, so neither does the result.
_LEAST_ROWS, _MOST_ROWS, _FEWEST_TASKS = 2048, 200_000, 4

_MIXED_LEVELS = 2  # Times that a mixed fit is made again, with each response's noise level.

Result = TypeVar("Result")


class Grouped(NamedTuple):
    """A table to be fitted by groups."""

    table: Table
    frame: pd.DataFrame  # The columns that the fit uses.
    keys: Keys
    codes: Array  # Each row's group, or −1.


@np.errstate(all="ignore")
def fit_each_group(
    spec: Specification, data: Grouped, roles: ParameterRoles, seed: int, n_jobs: int | None
) -> tuple[GroupedFit, list[Finding]]:
    frame, keys, needed = data.frame, data.keys, max(int(roles.own.sum()), 1)
    frame, needed = spec.completed(frame, data.codes), max(needed - int(spec.curve.given.sum()), 1)
    rows = GroupedRows.of(spec, frame, data.codes, len(keys), needed)
    if spec.is_system or spec.fit_range:
        findings = rows_left_out(len(frame), int((data.codes >= 0).sum()), keys.by)
        findings += unfitted_rows(spec, frame, spec.prepare(frame, by_position=True).label)
    else:
        columns = [*dict.fromkeys([*keys.by, *frame.columns])]
        findings = rows_left_out(len(frame), int(rows.sizes.sum()), columns)
    _require_a_group(rows, keys, needed)
    if spec.by_group:
        rows = rows._replace(batch=replace(rows.batch, starts=_own_values(spec, keys)[rows.groups]))
    if spec.has_own_levels and not roles.own.all():
        rows = rows._replace(
            batch=evened(ResponseCells(rows.batch, len(spec.responses), True), spec.loss)
        )
    spec = probe_curve(spec, rows.batch.take(rows.batch.sizes.argmax(axis=0, keepdims=True)))
    shared, is_joint = roles.shared, not roles.own.all()
    spec = replace(spec, loss=spec.loss.pooled()) if is_joint else spec
    plan = _Plan(spec, rows, seed, thorough=len(rows.groups) <= THOROUGH_GROUPS)
    n_jobs, test, population = n_jobs if spec.curve.thread_safe else 1, None, None
    with data.table.workers(n_jobs) as workers:
        if roles.random.any():
            parts, population, found = plan.mixed(roles, n_jobs)
            findings += found
        elif shared.any():
            parts, test = plan.jointly(workers, shared, n_jobs)
            findings += sharing_findings(test, spec.curve.named(shared))
        else:
            parts = plan.apart(workers)
    fits, leftover = placed(
        len(keys), [(one.groups, _Kept(one.fits, one.leftover)) for one in parts]
    )
    fits = replace(fits, quality=replace(fits.quality, n_rows=rows.sizes.astype(float)))
    too_few = rows.sizes < needed
    flags = [
        *unfitted_flags(too_few, ~too_few & ~fits.fitted, needed),
        *(flag._replace(groups=one.groups[flag.groups]) for one in parts for flag in one.flags),
        *noisy_flags(excess_noise(leftover)),
    ]
    flags = merge_flags(flags, leftover.worse_than_usual())
    outliers = frame.index[np.sort(np.concatenate([one.outliers for one in parts]))].tolist()
    findings += [name_groups(flag, keys) for flag in flags]
    findings += outlier_findings(outliers, int(np.nansum(fits.quality.n_outliers)), frame)
    warnings: dict[str, Array] = {}
    for finding, groups, *_ in flags:
        if finding.severity == "warning":
            warnings.setdefault(finding.code, np.zeros(len(keys), bool))[groups] = True
    profiled = np.flatnonzero(fits.has_profile[rows.groups])
    kept = rows.batch.take(profiled) if len(profiled) else None
    fit = GroupedFit(
        spec,
        fits,
        outliers,
        kept,
        keys=keys,
        roles=roles,
        population=population,
        warnings=warnings,
        test=test,
    )
    return fit, findings


def _own_values(spec: Specification, keys: Keys) -> Array:
    """Each group's starting and fixed values (groups, p). A fixed one must be given for all."""
    values = np.full((len(keys), len(spec.start)), np.nan)
    for name, own in spec.by_group.items():
        index = spec.curve.parameters.index(name)
        source = "`fixed=`" if spec.curve.given[index] else "`start=`"
        values[[keys.position(key, source) for key in own], index] = list(own.values())
        if spec.curve.given[index] and len(lacking := np.flatnonzero(np.isnan(values[:, index]))):
            raise SteadfitError(
                f"`fixed=` gives {quoted(name)} no value for {listed(keys.names(lacking))}. Give "
                "one for every group."
            )
    return values


class _Kept(NamedTuple):
    fits: Fits
    leftover: Leftover


@dataclass(frozen=True)
class _Plan:
    """Each `BatchFit` that it gives numbers its groups among all of the table's."""

    spec: Specification
    rows: GroupedRows
    seed: int
    thorough: bool

    def apart(self, workers: Workers) -> list[BatchFit]:
        slabs, found = self._by_slab(workers, _examined)
        parts = [
            one._replace(groups=self.rows.groups[slab[one.groups]])
            for slab, one in zip(slabs, found, strict=True)
            if one
        ]
        if not parts:
            raise self._refusal()
        return parts

    def jointly(
        self, workers: Workers, shared: Array, n_jobs: int | None
    ) -> tuple[list[BatchFit], FTest]:
        """A group with excess noise is weighted by it, so that it cannot spoil the others."""
        spec, apart = self.spec, np.concatenate(self._by_slab(workers, _minima)[1])
        with threads(n_jobs) as pool, task("Fitting shared parameters"):
            at_fit = Residuals.at(LeastSquares(spec.curve, self.rows.batch, pool), spec.loss, apart)
            if len(valid := np.flatnonzero(at_fit.cost < np.inf)) == 0:
                raise self._refusal()
            at_fit, groups = at_fit.take(valid), self.rows.groups[valid]
            leftover, batch = Leftover.of(at_fit), at_fit.problem.batch
            if (excess := excess_noise(leftover)).max() > 1:
                batch = batch.reweighted(batch.weighted(batch.per_row(excess**-0.5)))
            problem = at_fit.problem.on(batch)
            fits = fit_shared(spec, problem, shared, at_fit.params, self.seed, self.thorough)
            apart = at_fit.params
            if spec.has_own_levels:
                problem, fits = balanced(
                    Residuals.at(problem, spec.loss, fits.params),
                    fits,
                    len(spec.responses),
                    lambda rows, params: minimise_jointly(rows, spec.loss, shared, params),
                    lambda there: shared_coupling(there, shared).prior,
                )
                batch, apart = problem.batch, nearest_minima(problem, spec.loss, apart).params
            test = extra_sum_of_squares_test(spec, problem, apart, fits.params, int(shared.sum()))
            joint = shared_coupling(Residuals.at(problem, spec.loss, fits.params), shared)
            found = examine(spec, Samples(batch, batch), problem, Route.to(fits), joint=joint)
        assert found is not None
        return [found._replace(groups=groups, leftover=leftover)], test

    def mixed(
        self, roles: ParameterRoles, n_jobs: int | None
    ) -> tuple[list[BatchFit], Population, list[Finding]]:
        spec, batch = self.spec, self.rows.batch
        if len(batch) < 2:
            raise SteadfitError("A spread between groups needs at least two. Leave out `random=`.")
        spec.check_sizes(batch)
        with threads(n_jobs) as pool, task("Fitting the population"):
            problem = LeastSquares(spec.curve, batch, pool)
            fit = fit_mixed_effects(spec, problem, roles, self.seed)
            for _ in range(_MIXED_LEVELS * spec.has_own_levels):
                prior = population_coupling(fit, roles).prior
                batch = leveled(
                    fit.residuals, ResponseCells(batch, len(spec.responses), True), prior
                )
                problem = problem.on(batch)
                fit = fit_mixed_effects(spec, problem, roles, self.seed)
            status = np.full(len(batch), Status.CONVERGED if fit.converged else Status.STEP_LIMIT)
            route = Route.to(Minima.of(fit.residuals.params, status))._replace(
                residuals=fit.residuals
            )
            found = examine(
                spec, Samples(batch, batch), problem, route, joint=population_coupling(fit, roles)
            )
            population = Population.of(spec, fit, roles)
        assert found is not None
        found = found._replace(groups=self.rows.groups[found.groups])
        return [found], population, spread_findings(spec.curve, fit, roles)

    def _by_slab(
        self, workers: Workers, step: Callable[..., Result]
    ) -> tuple[list[Array], list[Result]]:
        batch = self.rows.batch
        length = np.clip(batch.n_rows // _FEWEST_TASKS + 1, _LEAST_ROWS, _MOST_ROWS)
        slabs = self.rows.slabs(_LEAST_ROWS if self.thorough else int(length))
        with task("Fitting groups", batch.n_rows) as advance:
            # A progress bar cannot travel to a cluster.
            done = advance if isinstance(workers, Threads) else None
            run = partial(_counted, partial(step, self.spec, self.seed, self.thorough), done)
            return slabs, workers.map(run, [batch.take(slab) for slab in slabs])

    def _refusal(self) -> SteadfitError:
        tried = "for any parameters tried" if self.spec.solver.search else "at the start"
        return SteadfitError(
            f"In no group is the formula finite on every row {tried}. Check it for a logarithm, "
            "root or division that the data does not allow, or leave out such rows "
            "(`DataFrame.query`)."
        )


@np.errstate(all="ignore")
def _counted(
    step: Callable[[Batch], Result], advance: Callable[[float], None] | None, batch: Batch
) -> Result:
    found = step(batch)
    if advance:
        advance(batch.n_rows)
    return found


def _examined(spec: Specification, seed: int, thorough: bool, batch: Batch) -> BatchFit | None:
    if (
        len(batch) > 1
        or batch.n_rows <= SAMPLE_ROWS
        or not (spec.curve.pointwise and spec.loss.streams)
    ):
        return fit_batch(spec, Samples.of_batch(batch, spec.curve, seed), seed, None, thorough)[1]
    rows = MemoryRows(batch.observations(), chunk_rows=chunk_rows(spec))
    return fit_batch(spec, Samples.of_rows(rows, spec.curve, seed), seed)[1]


def _minima(spec: Specification, seed: int, thorough: bool, batch: Batch) -> Array:
    spec.check_sizes(batch)
    large, small = LeastSquares(spec.curve, batch), Samples.of_batch(batch, spec.curve, seed).small
    return find_minima(spec, large.on(small), large, seed, thorough).fits.params


def _require_a_group(rows: GroupedRows, keys: Keys, needed: int) -> None:
    if len(rows.groups) == 0:
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit in each group, but no group of "
            f"{listed(keys.by)} has more than {counted(rows.sizes.max(), 'usable row')}. Check "
            "`by=`, or leave fewer parameters with `shared=` or `fixed=`."
        )
