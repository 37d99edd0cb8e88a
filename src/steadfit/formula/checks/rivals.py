"""Findings about other solutions: those that give the same curve, and those nearly as good."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.checks.evidence import LEVEL, Evidence, Flag, flagged
from steadfit.formula.search.equivalents import Equivalents, symmetries_of
from steadfit.formula.search.roles import PLACES
from steadfit.formula.search.structure import structure_of
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.residuals import total_cost

_DISTANT = 2  # A rival lies this many half-widths of an interval away, in some parameter.
_STEPS = 20  # The search has already solved each rival, on the same rows or a sample of them.
_SAME_VALUE = 1e-3, 0.05  # Of a value and of its half-width: less is a solver's imprecision.


def rival_flags(evidence: Evidence) -> Iterator[Flag]:
    curve, here, others = evidence.spec.curve, evidence.residuals, evidence.route.fits.others
    if curve.is_linear or evidence.route.descent:
        return
    allowed = symmetries_of(curve)
    if not (others.size or allowed.twins or allowed.exchanges or allowed.shifts):
        return
    params, cost, working = here.params, here.squares.cost, here.working
    if evidence.samples.stream and (others.size or allowed.twins):
        params, cost, *_ = working.solve(params, project=False)
    determined = ~np.any(evidence.fits.uncertainty.confounded, axis=1)
    rivals = _Rivals(evidence, params, cost)
    leading, swapping = set[int](), np.zeros(len(params), bool)
    if not (evidence.shared | evidence.random).any():
        for lead, groups, moved in Equivalents.of(working).alternatives(params, cost):
            swapping[groups] |= bool(lead)
            leading.update(lead if len(groups) else ())
            rivals.meet_equal(groups, moved)
    for rank, groups in evidence.route.fits.ranks():
        rivals.meet(groups[determined[groups]], others[:, rank])
    changed = determined & rivals.has("equal")
    if (swapping & ~changed).any():
        order = "nearest the start" if np.isfinite(evidence.spec.start).any() else "of those values"
        message = (
            f"The terms with {listed(curve.parameters[i] for i in sorted(leading))} can change "
            f"places without changing the curve. They are given in the order {order}."
        )
        yield from flagged(swapping & ~changed, note("equivalent_solutions", message))
    if rivals.found:
        yield from flagged(changed, rivals.equal_fit)
        yield from flagged(rivals.has("rival"), rivals.rival_fit)
        yield from flagged(rivals.has("mirror") & ~rivals.has("rival"), rivals.mirror_fit)


class _Other(NamedTuple):
    """Another solution of each group, or NaN."""

    params: Array
    differs: Array  # (groups, p)
    excess: Array  # Of its cost over the fit's, as a share.


@dataclass(frozen=True)
class _Rivals:
    """Keeps one other solution of each kind for each group: "equal", "mirror" or "rival"."""

    evidence: Evidence
    params: Array
    cost: Array
    found: dict[str, _Other] = field(default_factory=dict)

    def has(self, kind: str) -> Array:
        return np.any(self.found[kind].differs, axis=1) if kind in self.found else self.cost < 0

    def meet(self, groups: Array, others: Array) -> None:
        """Look at one more minimum of these groups. `others` has a row for every group."""
        if len(groups) == 0:
            return
        evidence, working = self.evidence, self.evidence.residuals.working
        solved = working.solve(others[groups], groups, project=False, max_steps=_STEPS)
        close = (solved.cost <= (self.cost + self._allowed)[groups]) & (
            solved.status != Status.STEP_LIMIT
        )
        # Most often it is the fit itself, as the search found it again.
        moved = np.abs(solved.params - self.params[groups])
        close &= ~(moved <= _SAME_VALUE[1] * evidence.half_widths[groups]).all(axis=1)
        if not close.any():
            return
        groups, others, costs = groups[close], self.params.copy(), np.full(len(self.cost), np.inf)
        others[groups], costs[groups] = solved.params[close], solved.cost[close]
        others = Equivalents.of(working, self.params).arranged(others, costs)
        same = working.same_cost(costs, self.cost)
        self.meet_equal(np.flatnonzero(same), others[same])
        distant = np.abs(others - self.params) > _DISTANT * evidence.half_widths
        distant &= (~same & self._is_fair(others))[:, None]
        # People mean a rate or an exponent to be positive, unless their start says otherwise.
        curve, start = evidence.spec.curve, evidence.spec.start
        sizes = ~curve.linear & ~curve.among(structure_of(curve).having(*PLACES))
        meant = sizes & ((self.params < 0) == (start < 0))
        mirrored = (meant & distant & (others * self.params < 0)).any(axis=1, keepdims=True)
        for kind, chosen in [("mirror", mirrored), ("rival", ~mirrored)]:
            self._keep(kind, _Other(others, distant & chosen, costs / self.cost - 1))

    def meet_equal(self, groups: Array, moved: Array) -> None:
        """Keep an equal fit if it has a value that the fit does not, whatever its name or sign."""
        curve, others = self.evidence.spec.curve, self.params.copy()
        others[groups] = moved
        ours = np.abs(self.params[groups])
        relative, of_error = _SAME_VALUE
        slack = relative * ours + of_error * np.nan_to_num(
            self.evidence.half_widths[groups], nan=np.inf
        )
        matched = (np.abs(np.abs(moved)[:, :, None] - ours[:, None]) <= slack[:, None]).any(axis=2)
        new = groups[(~matched & ~curve.among(structure_of(curve).periods)).any(axis=1)]
        differs = np.zeros(others.shape, bool)
        differs[new] = ~np.isclose(others[new], self.params[new], relative, 0)
        self._keep("equal", _Other(others, differs, np.zeros(len(others))))

    def _keep(self, kind: str, other: _Other) -> None:
        if len(new := np.flatnonzero(other.differs.any(axis=1) & ~self.has(kind))):
            for kept, values in zip(
                self.found.setdefault(kind, _Other(*map(np.copy, other))), other, strict=True
            ):
                kept[new] = values[new]

    @cached_property
    def _allowed(self) -> Array:
        """The rise in cost that the data cannot reject. A sample sees its own share of it."""
        fits, sizes = self.evidence.fits, self.evidence.residuals.problem.batch.sizes
        uncertainty = fits.uncertainty
        return uncertainty.quantile(LEVEL) ** 2 * uncertainty.variance * sizes / fits.quality.n_rows

    def _is_fair(self, others: Array) -> Array:
        """Whether a rival is as good by the loss's judge, and not only by the fit's own weights."""
        here = self.evidence.residuals
        judge = here.loss.judge(here.trial)
        if judge is here.loss:
            return np.ones(len(others), bool)
        ours, theirs = (total_cost(judge, here.problem.trial(p)) for p in (self.params, others))
        return theirs <= ours + self._allowed

    def _values(self, kind: str, group: int, params: Array | None = None) -> str:
        other, names = self.found[kind], self.evidence.spec.curve.parameters
        values = (other.params if params is None else params)[group]
        chosen = np.flatnonzero(other.differs[group])
        return listed((f"{names[i]} = {number(values[i])}" for i in chosen), quote=False)

    def _described(self, kind: str, group: int) -> str:
        excess = self.found[kind].excess[group]
        remark = f" (its cost is {excess:.2%} higher)" if excess > 0 else ""
        if excess < 0 and np.isfinite(self.evidence.spec.start).any():
            remark = " (this one was kept because the start leads to it)"
        return f"A different fit, with {self._values(kind, group)}, is about as good{remark}"

    def equal_fit(self, group: int) -> Finding:
        return note(
            "equivalent_solutions",
            f"Two sets of values give the same curve, so the data cannot choose between them: "
            f"{self._values('equal', group, self.params)}, as given here, or "
            f"{self._values('equal', group)}. If the second is meant, give it in `start=`.",
        )

    def mirror_fit(self, group: int) -> Finding:
        return note(
            "mirror_fit",
            f"{self._described('mirror', group)}. It needs the opposite sign, so it was set aside. "
            "If that sign is possible, give it in `start=`.",
        )

    def rival_fit(self, group: int) -> Finding:
        return warning(
            "rival_fit",
            f"{self._described('rival', group)}, and the errors do not cover it. Rule one out with "
            "`bounds=`, or with more data.",
        )
