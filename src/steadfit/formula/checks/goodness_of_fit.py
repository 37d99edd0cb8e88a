"""Findings about how well a curve fits: no signal above the noise, and outliers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.origin import place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import counted, listed
from steadfit.core.types import Array
from steadfit.formula.checks.context import ENOUGH_DOF, CheckContext, Flag, flag_groups
from steadfit.formula.curves.curve import Curve, Evaluation, TapeCurve, cached_per_curve
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.replicates import f_test
from steadfit.formula.language.expression import operands, parameter
from steadfit.formula.noise.robust import OUTLIER_SCALES
from steadfit.formula.search.structure import structure_of
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots
from steadfit.formula.solvers.residuals import Residuals, total_cost

# A curve that leaves this share of the variance is doubted, unless its F-test is significant at
# this level. One whose place or frequency was searched for is doubted sooner.
_WEAK, _SIGNIFICANCE = 0.5, 0.001
_WEAK_AFTER_SEARCH, _SIGNIFICANCE_AFTER_SEARCH = 0.05, 0.02
# The different curves that a search can try for each row, by the role of a parameter.
_COMPARISONS_PER_ROW = {"position": 3, "frequency": 20, "modulation": 20}
# A parameter of unknown role counts for √n curves, up to as many as a wave's frequency would give.
_MOST_UNKNOWN = 4
_AS_STATED = 2  # Known noise is believed if the residuals have less than this times its variance.
_CLEAR_LEVEL = 20  # A constant whose sum of squares is this many variances is itself a signal.
_REGULAR = 3  # Errors that grow by this factor as the curve flattens mean undetermined parameters.
_NAMED_ROWS = 8


def check_signal(context: CheckContext) -> Iterator[Flag]:
    """Flag a nonlinear curve that fits no better than a constant, by an F-test.

    The p-value is multiplied by the number of distinct curves that the search could try, since a
    peak or a wave can be found somewhere in any noise.
    """
    curve, at_fit = context.spec.curve, context.residuals
    if curve.is_linear or not curve.columns or context.random.any() or at_fit.loss.is_life:
        return
    n_rows, (cost, _, constant_cost, _) = at_fit.problem.batch.sizes, at_fit.downweighted_squares
    dof = n_rows - (context.fits.quality.n_rows - context.fits.quality.residual_dof)
    unexplained = cost / dof / (constant_cost / (n_rows - 1))
    is_flat = constant_cost <= at_fit.working.rounding_cost
    weak = ((unexplained > _WEAK_AFTER_SEARCH) & (dof > 0)) | is_flat
    if not np.count_nonzero(weak):
        return
    constant_cost = np.fmax(constant_cost, _constant_rate_cost(context))
    unexplained, extra = (
        cost / dof / (constant_cost / (n_rows - 1)),
        np.maximum(n_rows - dof - 1, 1),
    )
    weak &= (n_rows > 2) & ~context.stopped_early
    p_value = f_test(constant_cost - cost, extra, cost, dof).p
    if context.shared.any():  # Groups that are too short to show a curve alone do so together.
        gain, added = np.sum(constant_cost - cost), np.maximum(np.sum(n_rows - dof - 1), 1)
        together = f_test(gain, added, cost.sum(), dof.sum()).p
        is_short = (dof < ENOUGH_DOF) & (cost < constant_cost)
        p_value = np.where(is_short, np.fmin(p_value, together), p_value)
    if context.spec.variance_known:  # Known noise lets a few rows show a signal.
        known = special.chdtrc(extra, (constant_cost - cost) / np.maximum(cost / dof, 1))
        p_value = np.where(cost < _AS_STATED * dof, np.fmin(known, p_value), p_value)
    comparisons = _effective_comparisons(curve, n_rows)
    significance = np.where(comparisons > 1, _SIGNIFICANCE_AFTER_SEARCH, np.inf)
    significance = np.where(unexplained > _WEAK, _SIGNIFICANCE, significance)
    weak &= ~(p_value * comparisons < significance) | is_flat
    if len(groups := np.flatnonzero(weak)):
        weak[groups] = ~_is_identifiable_constant(at_fit.take(groups))
    if context.shared.all() and not weak.all():  # Other groups determine a flat one's curve.
        return
    message = (
        "The curve fits hardly better than a constant, so its parameters may describe only noise. "
        "Look at the readings (" + REPORT + "), and measure more rows or with less noise."
    )
    yield from flag_groups(weak, warning("no_signal", message))


def check_side_bands(context: CheckContext) -> Iterator[Flag]:
    """Flag a modulated wave that leaves much of the variance, as one with wrong side bands does."""
    if structure_of(context.spec.curve).having("modulation"):
        cost, _, constant_cost, _ = context.residuals.downweighted_squares
        limit = np.where(context.fits.noise.autocorrelation > 0, _WEAK / 2, _WEAK)
        message = (
            "The modulated wave leaves much of the scatter unexplained, so it may match only some "
            "of the true wave's side bands. Give the frequencies that you expect in "
            + setting("start")
            + ", or measure more rows."
        )
        is_unsure = (cost > limit * constant_cost) & (not context.spec.has_start)
        yield from flag_groups(is_unsure, warning("partial_wave", message))


def _constant_rate_cost(context: CheckContext) -> Array | float:
    """Return the cost of a constant times the exposure, as n in n·exp(a + b·x), or 0 with none."""
    at_fit, curve = context.residuals, _constant_rate(context.spec.curve)
    if curve is None:
        return 0.0
    batch, rows = at_fit.problem.batch, at_fit.downweighted
    null = LeastSquares(curve, rows).solve(np.zeros((len(batch), 1)), max_steps=0)
    if at_fit.loss.is_plain or not context.spec.variance_known:
        return null.cost
    # The fitted curve's weights would flatter a constant rate of counts, so compare deviances.
    rise = total_cost(at_fit.loss, Evaluation(curve, batch, null.params)) - at_fit.cost
    return at_fit.downweighted_squares.cost + rise


@cached_per_curve
def _constant_rate(curve: Curve) -> Curve | None:
    """Return a parameter times the formula's factors whose columns meet no parameter, if any."""
    factors = operands(curve.expression, ("mul",)) if curve.expression else []
    fitted = {name for node in factors if node.parameters for name in node.names("column")}
    known = [node for node in factors if node.varies and fitted.isdisjoint(node.names("column"))]
    return (
        TapeCurve(reduce(mul, known, parameter("rate")), ["rate"], curve.columns) if known else None
    )


def _effective_comparisons(curve: Curve, n_rows: Array) -> Array:
    """Return about how many distinct curves the search tried, for the look-elsewhere effect."""
    structure = structure_of(curve)
    kinds = {role.name: role.kind for role in (*structure.roles, *structure.frequencies)}
    comparisons = np.ones(len(n_rows))
    for name, kind in kinds.items():
        if kind in _COMPARISONS_PER_ROW and name not in structure.periods:
            comparisons *= _COMPARISONS_PER_ROW[kind] * n_rows
    return comparisons * np.sqrt(n_rows) ** min([*kinds.values()].count("unknown"), _MOST_UNKNOWN)


def _is_identifiable_constant(at_fit: Residuals) -> Array:
    """Return whether the formula fits a nonzero constant with every parameter still determined.

    For example, a·exp(k·x) does at k = 0. A flat curve is then a valid answer, and its errors hold.
    """
    working, (cost, mean, _, _) = at_fit.working, at_fit.squares
    batch, everything = working.batch, np.ones(at_fit.params.shape, bool)
    flat = working.on(replace(batch, y=batch.per_row(mean))).solve(at_fit.params, curvature=True)
    (fit, _), (level, inflation) = (
        covariance_roots(curvature, everything)
        for curvature in (at_fit.normal_equations.curvature, flat.curvature)
    )
    regular = (lengths(level) < _REGULAR * lengths(fit)).all(axis=1) & (inflation < np.inf)
    height = batch.group_sum(batch.weighted(batch.per_row(mean)) ** 2)
    reached = flat.cost <= 1e-6 * cost + working.rounding_cost
    return regular & reached & (height > _CLEAR_LEVEL * cost / batch.sizes)


def outlier_findings(labels: Sequence[Any], fits: Fits, frame: pd.DataFrame) -> list[Finding]:
    """Return a note on the outlying rows, the first of which have these index `labels`."""
    if not labels:
        return []
    count = int(np.nansum(fits.quality.n_outliers))
    shown = [place(frame, label) for label in labels[:_NAMED_ROWS]]
    more = [f"{count - len(shown):,} more"] * (count > len(shown))
    message = (
        f"{counted(count, 'row lies', 'rows lie')} more than {OUTLIER_SCALES:g} times the noise "
        f"from the curve, and had little say in the fit: "
        f"{listed([*shown, *more], _NAMED_ROWS + 1, quote=False)}. Check those readings."
    )
    return [note("outliers", message, rows=labels)]
