"""Findings about a model's integration, its roots and its constraints."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, number, quoted
from steadfit.formula.checks.evidence import Evidence, Flag, flagged
from steadfit.formula.curves.batch import Batch
from steadfit.formula.solvers.least_squares import LeastSquares

_MOVED = 0.1  # Of a standard error.
_VISIBLY = 1e6  # Times the cost of the integrator's tolerance. Less matters only to exact readings.
_AGAINST = 0.05  # In its own standard errors: a margin this small is the wall's doing.


def system_flags(evidence: Evidence) -> Iterator[Flag]:
    spec = evidence.spec
    if spec.equation.rates:
        yield from _inexact(evidence)
        with suppress(SteadfitError):  # Its doses may not go on so long.
            yield from _blow_ups(evidence)
    if spec.equation.processes:
        yield from _other_roots(evidence)
    for name, margin in spec.walls.items():
        value, error, _ = evidence.fits.estimates(spec.curve, margin)
        message = (
            f"The fit is held at {name}, and may not be the best one along it. Its errors do not "
            "allow for that. Loosen `constraints=` or `bounds=`, or hold the value with `fixed=`."
        )
        yield from flagged(value <= _AGAINST * error, warning("at_constraint", message))


def _inexact(evidence: Evidence) -> Iterator[Flag]:
    """Integrate again, a hundred times as exactly. Only a curve that changes is fitted again."""
    here, uncertainty = evidence.residuals, evidence.fits.uncertainty
    finer = LeastSquares(here.problem.curve.finer(), here.working.batch)
    change = finer.batch.per_group((finer.trial(here.params).misses - here.weighted) ** 2)
    least = np.fmax(_MOVED**2 * uncertainty.variance, _VISIBLY * here.working.rounding_cost)
    if not (changed := ~(change <= least)).any():
        return
    solved = finer.solve(here.params, project=False, held=evidence.shared, max_steps=3)
    moved = (np.abs(solved.params - here.params) > _MOVED * uncertainty.stderr).any(axis=1)
    moved |= ~(solved.cost <= here.squares.cost + uncertainty.variance)
    message = (
        "The fit moves when the equations are integrated more exactly, so the solution is very "
        "sensitive, as a chaotic one is, and the errors are too small. Fit a shorter span "
        "(`fit_range=`)."
    )
    yield from flagged(changed & moved, warning("inexact_integration", message))


def _blow_ups(evidence: Evidence) -> Iterator[Flag]:
    """Follow each solution for as long again as it was measured."""
    curve, rates = evidence.spec.curve, evidence.spec.equation.rates
    assert rates is not None
    batch, clock = evidence.residuals.problem.batch, curve.columns.index(rates.along)
    x = batch.x[:, batch.edges[:-1]]
    x[clock] = 2 * batch.ranges[:, clock, 1] - (rates.anchor or 0.0)
    later = Batch.at(x, np.arange(len(batch) + 1))
    later = replace(later, context=batch.context, places=np.zeros(len(batch), np.intp))

    def worded(group: int) -> Finding:
        return note(
            "blows_up",
            f"The solution blows up, or stops being defined, after the last row and before "
            f"{quoted(rates.along)} is {number(x[clock, group])}. It predicts nothing beyond that. "
            "If the real system goes on, add the term that limits it.",
        )

    yield from flagged(~np.isfinite(curve.values(evidence.fits.params, later)), worded)


def _other_roots(evidence: Evidence) -> Iterator[Flag]:
    batch = evidence.residuals.problem.batch
    counts = batch.per_group(evidence.spec.curve.ambiguous(evidence.fits.params, batch) * 1)

    def worded(group: int) -> Finding:
        return warning(
            "several_roots",
            f"The equation has more than one root in {counted(int(counts[group]), 'row')}. The fit "
            "took the one next to each reading, but a prediction takes the one next to the usual "
            "reading, which may be another. Write the formula for the root that is meant, or "
            "leave out those rows (`DataFrame.query`).",
        )

    yield from flagged(counts > 0, worded)
