"""Findings about a model's integration, its roots and its constraints."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import counted, number, quoted
from steadfit.formula.checks.context import CheckContext, Flag, flag_groups
from steadfit.formula.curves.batch import Batch
from steadfit.formula.language.expression import walk
from steadfit.formula.language.processes import JUMPS
from steadfit.formula.solvers.least_squares import LeastSquares

_MATERIAL_SHIFT = 0.1  # A parameter that moves by this share of its standard error has moved.
_VISIBLE_CHANGE = 1e6  # Less than this multiple of the rounding cost matters only to exact data.
_ACTIVE_MARGIN = 0.05  # A constraint is active if its margin is within this many standard errors.
_LOOSEN = "Loosen " + setting("constraints") + " or " + setting("bounds")
_REPEATED = warning(
    "repeated_doses",
    "Rows give the same dose at the same time, and their amounts were added. If they are separate "
    "occasions, add their column to " + setting("by") + ". If they are replicates of one dose, or "
    "were meant to be added, give the amount in one row.",
)


def check_system(context: CheckContext) -> Iterator[Flag]:
    """Flag repeated doses, faults of the integration, several roots and active inequalities."""
    spec = context.spec
    if spec.equation.rates:
        yield from flag_groups(spec.curve.repeats_doses(context.residuals.problem.batch), _REPEATED)
        yield from _check_integration_error(context)
        yield from _check_sliding(context)
        with suppress(SteadfitError):  # Its doses may not go on so long.
            yield from _check_blow_up(context)
    if spec.equation.processes:
        yield from _check_multiple_roots(context)
    for name, margin in spec.inequalities.items():
        value, error, _ = context.fits.estimates(spec.curve, margin)
        message = (
            f"The fit is held at {name}, and may not be the best one along it. Its errors do not "
            "allow for that. " + _LOOSEN + ", or hold the value with " + setting("fixed") + "."
        )
        yield from flag_groups(value <= _ACTIVE_MARGIN * error, warning("at_constraint", message))


def _check_integration_error(context: CheckContext) -> Iterator[Flag]:
    """Flag a fit that moves when the equations are integrated a hundred times as exactly."""
    at_fit, uncertainty = context.residuals, context.fits.uncertainty
    finer = LeastSquares(at_fit.problem.curve.tighten_tolerance(), at_fit.working.batch)
    change = finer.batch.group_sum((finer.trial(at_fit.params).residuals - at_fit.weighted) ** 2)
    least = np.fmax(
        _MATERIAL_SHIFT**2 * uncertainty.variance, _VISIBLE_CHANGE * at_fit.working.rounding_cost
    )
    if not (changed := ~(change <= least)).any():
        return
    solved = finer.solve(at_fit.params, project=False, held=context.shared, max_steps=3)
    shifts = np.abs(solved.params - at_fit.params)
    moved = (shifts > _MATERIAL_SHIFT * uncertainty.stderr).any(axis=1)
    moved |= ~(solved.cost <= at_fit.squares.cost + uncertainty.variance)
    message = (
        "The fit moves when the equations are integrated more exactly, so the solution is very "
        "sensitive, as a chaotic one is, and the errors are too small. Fit a shorter span "
        "(" + setting("fit_range") + ")."
    )
    yield from flag_groups(changed & moved, warning("inexact_integration", message))


def _check_sliding(context: CheckContext) -> Iterator[Flag]:
    """Flag a fit with a switch on a state, next to parameters for which there is no solution.

    No step follows a state that is pushed onto its threshold from both sides. The search cannot
    enter such values, and so ends at their edge, where some rate is zero or balances another.
    """
    at_fit, rates = context.residuals, context.spec.equation.rates
    if not (rates and rates.state_tests and any(node.op in JUMPS for node in walk(rates.rates))):
        return
    curve, batch, params = at_fit.problem.curve, at_fit.problem.batch, at_fit.params
    # The others follow each parameter to its interval's end. To move it alone would leave the data.
    reach = context.fits.uncertainty.correlation * context.half_widths[:, None, :]
    fails = np.zeros(len(batch), bool)
    for step in np.nan_to_num(reach, posinf=0, neginf=0).swapaxes(0, 1):
        for side in (-1, 1):
            moved = np.clip(params + side * step, curve.lower, curve.upper)
            fails |= batch.group_max(np.isnan(curve.values(moved, batch)))
    message = (
        "The equations cannot be solved for some values within the 95% intervals, as when a state "
        "slides along its own threshold. The search could not go there, so the fit may be wrong. "
        "Write a smooth switch, such as P/(1 + exp((x - c)/0.001)) for where(x < c, P, 0)."
    )
    yield from flag_groups(fails, warning("sliding_state", message))


def _check_blow_up(context: CheckContext) -> Iterator[Flag]:
    """Flag a differential equation whose solution is not finite at twice the measured time span."""
    curve, rates = context.spec.curve, context.spec.equation.rates
    assert rates is not None
    batch, clock = context.residuals.problem.batch, curve.columns.index(rates.along)
    x = batch.x[:, batch.edges[:-1]]
    x[clock] = 2 * batch.ranges[:, clock, 1] - (rates.anchor or 0.0)
    later = Batch.at(x, np.arange(len(batch) + 1))
    later = replace(later, context=batch.context, context_rows=np.zeros(len(batch), np.intp))

    def make_finding(group: int) -> Finding:
        return note(
            "blows_up",
            f"The solution blows up, or stops being defined, after the last row and before "
            f"{quoted(rates.along)} is {number(x[clock, group])}. It predicts nothing beyond that. "
            "If the real system goes on, add the term that limits it.",
            columns=[rates.along],
        )

    yield from flag_groups(~np.isfinite(curve.values(context.fits.params, later)), make_finding)


def _check_multiple_roots(context: CheckContext) -> Iterator[Flag]:
    """Flag an implicit equation that has more than one root in some rows."""
    batch = context.residuals.problem.batch
    counts = batch.group_sum(context.spec.curve.has_several_roots(context.fits.params, batch) * 1)

    def make_finding(group: int) -> Finding:
        return warning(
            "several_roots",
            f"The equation has more than one root in {counted(int(counts[group]), 'row')}. The fit "
            "took the one next to each reading, but a prediction takes the one next to the usual "
            "reading, which may be another. Write the formula for the root that is meant, or "
            "leave out those rows (" + WHERE + ").",
        )

    yield from flag_groups(counts > 0, make_finding)
