"""A formula's fit under one set of settings. The driver may make several, and keeps one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from steadfit.core.budget import OutOfTime
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding
from steadfit.formula.checks.context import Flag
from steadfit.formula.checks.convergence import fit_budget
from steadfit.formula.checks.sigmoids import refuse_negative_doses
from steadfit.formula.fitting.batch import BatchFit, probe_curve
from steadfit.formula.fitting.rate_constants import (
    boundable_rates,
    is_as_good,
    mark_bounded,
)
from steadfit.formula.groups.findings import gather_groups
from steadfit.formula.groups.mixed_effects import fit_mixed_effects
from steadfit.formula.groups.pooled_outliers import with_pooled_outliers
from steadfit.formula.groups.separate import Solution, fit_separately
from steadfit.formula.groups.shared import fit_shared
from steadfit.formula.inference.rate_bounds import bound_at_zero
from steadfit.formula.problem.inputs import FitInputs
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.problem.rows import FitRows, read_rows
from steadfit.formula.problem.specify import specify
from steadfit.formula.solvers.noise_levels import ResponseCells, weight_by_spread
from steadfit.formula.specification import Specification


class Attempt(NamedTuple):
    """A fit under one set of settings. `found` is the solution with its batches put together."""

    inputs: FitInputs
    spec: Specification
    rows: FitRows
    solution: Solution
    found: BatchFit

    def flags(self, *codes: str) -> list[Flag]:
        return [flag for flag in self.found.flags if flag.finding.code in codes]

    def with_flags(self, flags: Iterable[Flag]) -> "Attempt":
        return self._replace(found=self.found._replace(flags=list(flags)))

    def without(self, code: str) -> "Attempt":
        return self.with_flags(flag for flag in self.found.flags if flag.finding.code != code)

    @property
    def n_noises(self) -> int:
        """Return how many estimates of the noise there are: one for each group, unless pooled."""
        return 1 if self.solution.is_joint else int(self.found.fits.fitted.sum())


def solve(inputs: FitInputs, roles: ParameterRoles | None, seed: int) -> Attempt:
    """Read the rows, probe the curve, and fit the groups separately or jointly."""
    spec = inputs.spec
    with read_rows(inputs, roles.count_own(spec.curve) if roles else 1, seed) as rows:
        refuse_negative_doses(spec, rows.batch)
        spec = probe_curve(spec, rows.largest_group)
        if roles and not roles.own.all():
            solution = _fit_jointly(spec, rows, roles, seed)
            solution = with_pooled_outliers(solution, spec, rows, roles.shared)
        else:
            solution = fit_separately(spec, rows, seed)
    found = gather_groups(solution.parts, rows) if rows.keys else solution.parts[0]
    return Attempt(inputs, spec, rows, solution, found)


def solve_again(
    roles: ParameterRoles | None, seed: int, attempt: Attempt, *findings: Finding, **changes: Any
) -> Attempt | None:
    """Return the fit under changed settings, or None if it fails, is cut short or loses a group."""
    with suppress(SteadfitError, OutOfTime):
        fit_budget(attempt.spec).check()
        other = solve(with_settings(attempt.inputs, *findings, **changes), roles, seed)
        is_whole = np.array_equal(other.found.fits.fitted, attempt.found.fits.fitted)
        is_stuck = other.solution.population and other.flags("not_converged")
        if is_whole and not (other.flags("time_limit") or is_stuck):
            # A fit that no longer keeps to sigma must still say why.
            misfits = [] if other.spec.variance_known else attempt.flags("misfit")
            return other.with_flags([*misfits, *other.found.flags])
    return None


def with_settings(inputs: FitInputs, *findings: Finding, **changes: Any) -> FitInputs:
    """Return the inputs with some settings changed, and with the `findings` that say why."""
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
            (after,), rise = bounded.parts, deviance_of(bounded) - deviance_of(free)
            if np.array_equal(after.groups, before.groups) and is_as_good(rise, before.fits).all():
                return bounded._replace(parts=[mark_bounded(after, spec, rates, params)])
    return free


def deviance_of(solution: Solution) -> float:
    """Return minus twice the log-likelihood. A mixed fit without one takes its curves as given."""
    if solution.population and not np.isnan(solution.population.deviance):
        return solution.population.deviance
    return sum(part.fits.quality.deviance.sum() for part in solution.parts)
