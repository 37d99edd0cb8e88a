"""What is wrong with a fit, or worth knowing about it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from steadfit.core.data.origin import place
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, listed, number, quoted
from steadfit.core.types import Array
from steadfit.formula.checks.residual_patterns import residual_findings
from steadfit.formula.checks.rivals import rival_findings
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting import Outcome
from steadfit.formula.inference.goodness import OUTLIER_SCALES, outlier_labels
from steadfit.formula.inference.profiles import Profile
from steadfit.formula.language.expression import walk
from steadfit.formula.search.roles import PLACES
from steadfit.formula.search.rounds import read_structure
from steadfit.formula.solvers.streamed_lm import CLOSE_ENOUGH

_LEVEL = 0.95
_MISFIT = 0.005  # The chance below which χ² is not put down to luck.
_NAMED_ROWS = 8
_HIGH_CORRELATION = 0.995
_LOOSE = 0.5  # An interval whose half-width is this share of the value may have an open end.
SWITCHES = ("lt", "le", "sign")
_KINKS = (*SWITCHES, "min", "max", "abs", "faddeeva_re")


def diagnose(outcome: Outcome, profile: Profile | None, head: pd.DataFrame) -> list[Finding]:
    with np.errstate(all="ignore"):
        unbounded = list(_unbounded(outcome, profile))
        return [
            *_identifiability(outcome),
            *unbounded,
            *(() if unbounded else _correlations(outcome)),
            *_convergence(outcome),
            *rival_findings(outcome),
            *_goodness(outcome),
            *(residual_findings(outcome) if outcome.route.finished else ()),
            *_outliers(outcome, head),
        ]


def _named(outcome: Outcome, mask: Array) -> list[str]:
    return [outcome.spec.curve.parameters[i] for i in np.flatnonzero(mask)]


def parameters_inside(curve: Curve, ops: tuple[str, ...]) -> Array:
    """Which parameters stand inside one of these operations, where that varies by row."""
    nodes = walk([curve.expression] if curve.expression else [])
    names = {name for n in nodes if n.op in ops and n.varies for name in n.parameters}
    return np.array([name in names for name in curve.parameters], bool)


def _identifiability(outcome: Outcome) -> Iterator[Finding]:
    fit, point = outcome.fit, outcome.point
    if names := _named(outcome, fit.uncertainty.confounded):
        yield warning(
            "confounded_parameters",
            f"The parameters {listed(names)} cannot be told apart: a change in one can be undone "
            "by the others, so their values are arbitrary and their errors unknown. Merge them, "
            "or fix one with `fixed=`.",
        )
    thresholds = (
        outcome.inert & parameters_inside(outcome.spec.curve, SWITCHES) & ~_changes_nothing(outcome)
    )
    if names := _named(outcome, thresholds):
        yield note(
            "threshold",
            f"The curve jumps at {listed(names)}, so any value between the same two rows fits as "
            "well, and there is no standard error. Add rows near the jump to place it better.",
        )
    if names := _named(outcome, outcome.inert & ~thresholds):
        yield warning(
            "no_effect",
            f"The fit does not depend on {listed(names)}, so the value is arbitrary and its error "
            "unknown. Take it out of the formula, or add rows where it matters.",
        )
    for index in np.flatnonzero(point.at_bound & ~outcome.inert):
        side = "lower" if point.params[index] == point.curve.lower[index] else "upper"
        yield warning(
            "at_bound",
            f"{quoted(outcome.spec.curve.parameters[index])} is at its {side} bound of "
            f"{number(point.params[index])}, so the bound and not the data sets it. Its error is "
            "unknown, and the others' take it as fixed. Widen `bounds=`, or fix it.",
        )
    if fit.quality.dof == 0:
        yield warning(
            "no_degrees_of_freedom",
            f"With only {counted(fit.quality.n_rows, 'row')} the curve passes through every point, "
            "so nothing shows whether the formula is right. Add rows, or use fewer parameters.",
        )


def _changes_nothing(outcome: Outcome) -> Array:
    """The inert parameters that leave the curve alone when moved far in one direction."""
    params, sample = outcome.fit.params, outcome.sample
    fitted, idle = sample.fitted(params), np.zeros(len(params), bool)
    for index in np.flatnonzero(outcome.inert):
        far = [np.where(np.arange(len(params)) == index, end, params) for end in (-1e300, 1e300)]
        idle[index] = any(np.array_equal(sample.fitted(moved), fitted) for moved in far)
    return idle


def _unbounded(outcome: Outcome, profile: Profile | None) -> Iterator[Finding]:
    fit, curve = outcome.fit, outcome.spec.curve
    if curve.linear.all() or not outcome.route.finished:
        return
    half_widths = fit.uncertainty.quantile(_LEVEL) * fit.uncertainty.stderr
    sizes = np.abs(fit.params)
    # A place is judged against the extent of the data, as its own size is only an offset.
    places = [role.name for role in read_structure(curve).roles if role.kind in PLACES]
    extent = np.ptp(fit.ranges, axis=1).min(initial=np.inf)
    sizes = np.where(np.isin(curve.parameters, places), np.minimum(sizes, extent / 2), sizes)
    doubtful = np.flatnonzero(~curve.linear & (half_widths > _LOOSE * sizes))
    if profile is None:
        names = [curve.parameters[i] for i in doubtful if fit.uncertainty.stderr[i] > 10 * sizes[i]]
    else:
        ends = {curve.parameters[i]: profile.interval(int(i), _LEVEL) for i in doubtful}
        names = [name for name, interval in ends.items() if np.isinf(interval).any()]
    if names:
        yield warning(
            "poorly_determined",
            f"The data sets no limit to {listed(names)}: values far from the fitted one do about "
            "as well. Measure over a wider range, simplify the formula, or use `fixed=`.",
        )


def _correlations(outcome: Outcome) -> Iterator[Finding]:
    correlation = np.nan_to_num(np.triu(outcome.fit.uncertainty.correlation, 1))
    if (np.abs(correlation) > _HIGH_CORRELATION).any():
        pair = np.unravel_index(np.abs(correlation).argmax(), correlation.shape)
        names = [outcome.spec.curve.parameters[i] for i in pair]
        yield note(
            "correlated_parameters",
            f"{listed(names)} are highly correlated ({correlation[pair]:.4f}). Their errors allow "
            "for it, but use `derived=` for the error of anything that combines them.",
        )


def _convergence(outcome: Outcome) -> Iterator[Finding]:
    point, route, solver = outcome.point, outcome.route, outcome.spec.solver
    if route.start_failed:
        yield note(
            "search_took_over",
            "The given start did not lead to the best fit, so the search took over. To keep to "
            "the start's own minimum, set `search=False`.",
        )
    variance = point.cost / max(outcome.fit.quality.dof, 1)
    unfinished = point.gain > CLOSE_ENOUGH * variance + 1e4 * point.rounding
    if route.descent is None:
        # At a kink the slope does not vanish, though no step helps.
        if unfinished and (
            route.ran_out or not parameters_inside(outcome.spec.curve, _KINKS).any()
        ):
            advice = "Give a `start=` or `bounds=`, or simplify the formula"
            if solver.max_steps or not solver.search:
                advice = "Raise `max_steps=`, give another start, or allow the search"
            yield warning("not_converged", f"The fit stopped short of a minimum. {advice}.")
    elif route.descent.stop == "diverged":
        yield warning(
            "diverged",
            f"The cost rose from {number(route.descent.history[0])} to "
            f"{number(route.descent.history[-1])}, so these are only the best parameters seen. "
            "Lower `learning_rate=`, or use solver='lm'.",
        )
    elif route.descent.stop == "target":
        yield note(
            "target_reached",
            f"Descent stopped at `target_mape=` after "
            f"{counted(len(route.descent.history) - 1, 'step')}. Without it, it goes on.",
        )
    elif unfinished:
        yield warning(
            "not_converged",
            f"Descent was still short of a minimum after {len(route.descent.history) - 1:,} steps. "
            "Raise `max_steps=`, change the learning rate, or use solver='lm'.",
        )


def _goodness(outcome: Outcome) -> Iterator[Finding]:
    quality, counts = outcome.fit.quality, outcome.loss.sets_variance
    if np.isnan(quality.p_value):
        return
    measure = (
        f"{'The deviance' if counts else 'χ²'} is {number(quality.goodness)} on "
        f"{counted(quality.dof, 'degree')} of freedom (p = {quality.p_value:.2g})"
    )
    if quality.p_value < _MISFIT:
        cause = "the counts vary more than counts do" if counts else "sigma is too small"
        advice = "Use a squared or relative loss" if counts else "Set `absolute_sigma=False`"
        yield warning(
            "misfit",
            f"{measure}: the formula misses something, or {cause}, and the errors are too small. "
            f"{advice} to take the noise from the residuals.",
        )
    elif quality.p_value > 1 - _MISFIT and not counts:
        yield note(
            "sigma_too_large",
            f"{measure}: the rows lie closer to the curve than sigma says, so the errors are too "
            "large. Set `absolute_sigma=False` to take them from the residuals.",
        )


def _outliers(outcome: Outcome, head: pd.DataFrame) -> Iterator[Finding]:
    quality = outcome.fit.quality
    if quality.n_outliers:
        shown = [place(head, label) for label in outlier_labels(quality, head)[:_NAMED_ROWS]]
        more = [f"{quality.n_outliers - len(shown):,} more"] * (quality.n_outliers > len(shown))
        yield note(
            "outliers",
            f"{counted(quality.n_outliers, 'row lies', 'rows lie')} more than {OUTLIER_SCALES:g} "
            f"times the noise from the curve, and had little say in the fit: "
            f"{listed([*shown, *more], _NAMED_ROWS + 1, quote=False)}. Check those readings.",
        )
