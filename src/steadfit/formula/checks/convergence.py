"""Findings about where the solver stopped: short of a minimum, or at the edge of the domain."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.budget import UNLIMITED, Budget
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import counted, number
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, flag_groups
from steadfit.formula.curves.curve import Curve, cached_per_curve
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.language.expression import Node
from steadfit.formula.solvers.descent import Descent
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_CORNER_DISTANCE = 0.02  # A corner within this share of a standard error can stop the solver.
_CORNER_BEND = 0.1  # A curve has a corner if its slope changes by this share over so short a move.
_RAISE_STEPS, _OR_LM = "Raise " + setting("max_steps"), ", or use " + setting("solver", "lm") + "."
_SET_START = "Set " + setting("start") + " or " + setting("bounds")
_SEARCH_TOOK_OVER = note(
    "search_took_over",
    "The given start did not lead straight to the best fit, so the search took over. To keep to "
    "the start's own minimum, set " + setting("search", False) + ".",
)
_RESTRICTED = ("sqrt", "log", "log10", "log2", "log1p", "asin", "acos", "acosh", "atanh")


def check_convergence(context: CheckContext) -> Iterator[Flag]:
    """Flag the groups that did not converge, or whose given start did not lead to the best fit."""
    search_result, settings = context.search_result, context.spec.settings
    short = context.optimum.is_unconverged
    yield from flag_groups(search_result.start_failed, _SEARCH_TOOK_OVER)
    if search_result.descent:
        findings = _descent_findings(search_result.descent, bool(short[0]))
        yield from (Flag(finding, np.zeros(1, np.intp)) for finding in findings)
    elif np.count_nonzero(short):
        advice = _SET_START + ", or simplify the formula"
        if settings.max_steps or not settings.search:
            advice = _RAISE_STEPS + ", give another start, or allow the search"
        message = "The fit stopped short of a minimum. " + advice + "."
        explained = ~context.stopped_early & (_at_corner(context) | context.at_edge.any(axis=1))
        explained |= context.runaway.any(axis=1) | context.sloppiness.is_settled
        yield from flag_groups(short & ~explained, warning("not_converged", message))


def fit_budget(spec: Specification) -> Budget:
    """Return the time that a fit has. A linear model is solved at once, and never cut short."""
    settings = spec.settings
    is_searched = settings.descends or not spec.curve.is_linear
    return Budget(settings.deadline) if settings.time_limit and is_searched else UNLIMITED


def check_time_limit(spec: Specification, n_groups: int, after_search: bool = False) -> list[Flag]:
    """Flag all the groups if the time has run out, as the search ends or in what follows it."""
    if not (spec.settings.time_limit and fit_budget(spec).expired()):
        return []
    effect = (
        "ran out after the search. The intervals are linear, and a check or a refit that could "
        "improve the fit may have been left out"
        if after_search
        else "cut the search short. This is the best fit so far, with linear intervals, and a "
        "better one may exist"
    )
    cause = f"The limit of {number(spec.settings.time_limit)} s {effect}."
    message = f"{cause} Raise " + setting("time_limit") + "."
    return [Flag(warning("time_limit", message), np.arange(n_groups), is_general=True)]


def _at_corner(context: CheckContext) -> Array:
    """Return which groups lie at a kink of the curve, where the gradient need not vanish."""
    at_fit, uncertainty = context.residuals, context.fits.uncertainty
    curve, batch = at_fit.problem.curve, at_fit.problem.batch
    noise = np.sqrt(at_fit.squares.cost / batch.sizes)
    steps = _CORNER_DISTANCE * noise[:, None] / uncertainty.scale
    found = np.zeros(len(batch), bool)
    for move in np.eye(len(curve.parameters))[~curve.linear]:
        tries = (
            np.clip(at_fit.params + side * move * steps, curve.lower, curve.upper)
            for side in (1, -1)
        )
        above, below = (at_fit.moved(params).trial.fitted for params in tries)
        bend = batch.group_max(np.abs(above + below - 2 * at_fit.trial.fitted))
        free = ~uncertainty.held[:, move.argmax()]
        found |= free & (bend > _CORNER_BEND * batch.group_max(np.abs(above - below)))
    return found


def _descent_findings(descent: Descent, is_unconverged: bool) -> Iterator[Finding]:
    steps = counted(len(descent.history) - 1, "step")
    if descent.stop == "diverged":
        yield warning(
            "diverged",
            f"The cost rose from {number(descent.history[0])} to {number(descent.history[-1])}, so "
            "these are only the best parameters seen. Lower " + setting("learning_rate") + _OR_LM,
        )
    elif descent.stop == "target":
        cause = "Descent stopped at " + setting("target_mape") + f" after {steps}."
        yield note("target_reached", cause + " Without it, it goes on.")
    elif is_unconverged and descent.stop != "time":
        advice = _RAISE_STEPS + ", change the learning rate" + _OR_LM
        short = f"Descent was still short of a minimum after {steps}. "
        yield warning("not_converged", short + advice)


def parameters_at_domain_edge(residuals: Residuals, uncertainty: Uncertainty) -> Array:
    """Return a mask (groups, p) of the parameters at the edge of the formula's domain.

    Moving such a parameter by one standard error makes the curve undefined in a few rows. Where the
    argument of a root or a logarithm is nearly zero, the slope is all but infinite, so one row
    alone sets the parameter, and its error comes out absurdly small.
    """
    curve, batch, params = residuals.problem.curve, residuals.problem.batch, residuals.params
    found = np.zeros(params.shape, bool)
    if residuals.loss.is_life:  # A life's own logarithm keeps the fit away from its edge.
        return found
    for index in _may_reach_an_edge(curve).nonzero()[0]:
        for side in (-1, 1):
            moved = params.copy()
            moved[:, index] += side * np.nan_to_num(uncertainty.stderr[:, index], posinf=0)
            moved = np.clip(moved, curve.lower, curve.upper)
            undefined = batch.group_sum(np.isnan(residuals.moved(moved).trial.fitted))
            found[:, index] |= (undefined > 0) & (undefined <= batch.sizes // 4 + 1)
    return found


@cached_per_curve
def _may_reach_an_edge(curve: Curve) -> Array:
    """Return the parameters (p,) that occur inside a function of restricted domain."""
    if curve.has_history:
        return curve.among(())  # A solution that ends does so for all later rows, not for a few.
    if not curve.nodes:
        return ~curve.linear
    inner = [node.args[0] for node in curve.nodes if node.op in _RESTRICTED or _is_root(node)]
    return curve.among([name for node in inner if node.varies for name in node.parameters])


def _is_root(node: Node) -> bool:
    return node.op == "pow" and not (node.args[1].op == "constant" and node.args[1].value % 1 == 0)


def check_domain_edge(context: CheckContext) -> Iterator[Flag]:
    """Flag the parameters that are stuck where a root or logarithm is about to be undefined."""
    if np.count_nonzero(context.at_edge):
        names = context.list_parameters(context.at_edge)
        message = (
            f"A row holds {names} at the edge of the formula's domain: a little further, a root or "
            "logarithm is not defined there. That row, not the data, sets the value, and its error "
            "is unknown. If the curve is zero beyond the edge, write max(..., 0) under the root. "
            "Otherwise leave the row out (" + WHERE + ")."
        )
        yield from flag_groups(np.any(context.at_edge, axis=1), warning("domain_edge", message))
