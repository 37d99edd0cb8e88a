"""Findings about other solutions: those that give the same curve, and those nearly as good."""

from collections.abc import Iterator

import numpy as np

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.fitting import Outcome
from steadfit.formula.noise.losses import Cauchy, Robust
from steadfit.formula.search.roles import PLACES
from steadfit.formula.search.rounds import read_structure
from steadfit.formula.search.symmetry import arrange, exchangeable
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.reweighting import total_cost, working_problem

_LEVEL = 0.95
_DISTANT = 2  # A rival lies this many half-widths of an interval away, in some parameter.
_STEPS = 20  # The search has already solved each rival, on the same rows or a sample of them.


def rival_findings(outcome: Outcome) -> Iterator[Finding]:
    fit, curve = outcome.fit, outcome.spec.curve
    if curve.linear.all() or outcome.route.descent:
        return
    working = working_problem(outcome.sample, outcome.loss, fit.params[None])
    best = working.solve(fit.params, project=False)
    if swapping := exchangeable(working, best.params[0], best.cost[0]):
        order = "nearest the start" if np.isfinite(outcome.spec.start).any() else "of those values"
        yield note(
            "equivalent_solutions",
            f"The terms with {listed(swapping)} can change places without changing the curve. "
            f"They are given in the order {order}.",
        )
    if fit.uncertainty.blind.size == 0 and len(outcome.route.others):
        rivals = [_describe(outcome, *rival) for rival in _rivals(outcome, working, best.cost[0])]
        yield from sorted(rivals, key=lambda finding: finding.severity != "warning")[:1]


def _rivals(
    outcome: Outcome, working: Problem, cost: float
) -> Iterator[tuple[Array, Array, float]]:
    """Each minimum that the data cannot reject: its parameters, the distant ones, and its cost."""
    fit = outcome.fit
    quantile, stderr = fit.uncertainty.quantile(_LEVEL), fit.uncertainty.stderr
    # The sample's share of the rows sees the same share of a difference in cost.
    allowed = quantile**2 * fit.uncertainty.variance * len(working.batch.y) / fit.quality.n_rows
    others = working.solve(outcome.route.others, project=False, max_steps=_STEPS)
    close = (others.cost <= cost + allowed) & (others.status != Status.STEP_LIMIT)
    close &= ~working.same_cost(others.cost, np.array(cost), np.zeros(1, np.intp))
    for params, own_cost in zip(others.params[close], others.cost[close], strict=True):
        params = arrange(working, params[None], own_cost[None], fit.params)[0]
        distant = np.abs(params - fit.params) > _DISTANT * quantile * stderr
        if distant.any() and not _chases_outliers(outcome, params, allowed):
            yield params, distant, own_cost / cost - 1


def _chases_outliers(outcome: Outcome, params: Array, allowed: float) -> bool:
    """Whether a rival owes its cost to fitting outliers, which Huber's weights would reward."""
    if not isinstance(outcome.loss, Robust):
        return False
    sample, judge = outcome.sample, Cauchy(outcome.loss.scale)
    ours, theirs = (
        total_cost(sample, judge, sample.fitted(p)) for p in (outcome.fit.params, params)
    )
    return bool(theirs[0] > ours[0] + allowed)


def _describe(outcome: Outcome, params: Array, distant: Array, excess: float) -> Finding:
    curve, start = outcome.spec.curve, outcome.spec.start
    values = (f"{curve.parameters[i]} = {number(params[i])}" for i in np.flatnonzero(distant))
    rival = (
        f"A different fit, with {listed(values, quote=False)}, is about as good (its cost is "
        f"{abs(excess):.2%} {'higher' if excess > 0 else 'lower'})"
    )
    # People mean a rate or an exponent to be positive, unless their start says otherwise.
    sizes = [role.name for role in read_structure(curve).roles if role.kind not in PLACES]
    meant = np.isin(curve.parameters, sizes) & ((outcome.fit.params < 0) == (start < 0))
    if (meant & distant & (params * outcome.fit.params < 0)).any():
        return note(
            "mirror_fit",
            f"{rival}. It needs the opposite sign, so it was set aside. If that sign is possible, "
            "give it in `start=`.",
        )
    return warning(
        "rival_fit",
        f"{rival}, and the errors do not cover it. Rule one out with `bounds=`, or with more data.",
    )
