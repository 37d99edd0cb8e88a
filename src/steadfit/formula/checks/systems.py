"""Findings about a model's integration, its roots and its constraints."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import counted, number, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.context import ENOUGH_DOF, CheckContext, Flag, flag_groups
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.stages.stage import whole_table
from steadfit.formula.inference.history import dependence_of
from steadfit.formula.solvers.least_squares import LeastSquares

_MATERIAL_SHIFT = 0.1  # A parameter that moves by this share of its standard error has moved.
_VISIBLE_CHANGE = 1e6  # Less than this multiple of the rounding cost matters only to exact data.
_ACTIVE_MARGIN = 0.05  # A constraint is active if its margin is within this many standard errors.
_CLEAR_GAIN = 10.0  # A fall in the cost of so many residual variances is no chance.
_INSTANT = 1e-6  # A change within this share of the time between two rows is a jump.
_LOOSEN = "Loosen " + setting("constraints") + " or " + setting("bounds")


def check_system(context: CheckContext) -> Iterator[Flag]:
    """Flag inexact integration, stepped inputs, a blow-up, several roots and active constraints."""
    spec = context.spec
    if spec.equation.rates:
        yield from _check_integration_error(context)
        yield from _check_stepped_inputs(context)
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


def _check_stepped_inputs(context: CheckContext) -> Iterator[Flag]:
    """Flag an input, such as an infusion rate, that fits clearly better held than interpolated."""
    at_fit, rates = context.residuals, context.spec.equation.rates
    if not (rates and (dependence := dependence_of(context.spec))):
        return
    curve, batch = at_fit.problem.curve, at_fit.working.batch
    markers = np.isin(curve.columns, [name for own in dependence.doses for name in own])
    table, clock = whole_table(batch)[0], curve.columns.index(rates.along)
    for name in rates.inputs:
        position = curve.columns.index(name)
        if markers[position] or not (steps := _with_steps(table, clock, position, markers)):
            continue
        held = replace(
            batch, context=steps, context_rows=np.zeros(batch.n_rows, np.intp), _cache={}
        )
        # Both are refitted, so that freeing a shared parameter is not credited to the input.
        ramped, stepped = (
            problem.solve(at_fit.params, max_steps=20).cost
            for problem in (at_fit.working, at_fit.working.on(held))
        )
        gain = ramped - stepped - at_fit.working.rounding_cost
        dof = batch.sizes - len(curve.parameters)
        message = (
            f"{quoted(name)} is interpolated between rows, but the fit is clearly better if each "
            "value holds until the next row, so the parameters may be far off. If it changes in "
            "steps, add a row just before each change, with the old value and no reading."
        )
        is_better = (gain * dof > _CLEAR_GAIN * stepped) & (dof >= ENOUGH_DOF)
        yield from flag_groups(is_better, warning("stepped_input", message, columns=[name]))


def _with_steps(table: Batch, clock: int, position: int, markers: Array) -> Batch | None:
    """Return the table with a row before each change of an input, or None if it is no staircase.

    A new row has the input's old value, and zero in the columns that `markers` says give doses.
    """
    x = table.x[:, np.lexsort([table.x[clock], table.row_groups])]
    is_later = (np.diff(table.row_groups) == 0) & (np.diff(x[clock]) > 0)
    (before,) = np.nonzero(is_later & (np.diff(x[position]) != 0))
    if not 0 < 2 * len(before) <= is_later.sum():
        return None
    new = np.where(markers[:, None], 0, x[:, before + 1])
    new[clock] -= _INSTANT * (new[clock] - x[clock, before])
    new[position] = x[position, before]
    edges = table.edges + before.searchsorted(table.edges)
    return Batch.at(np.insert(x, before + 1, new, axis=1), edges)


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
