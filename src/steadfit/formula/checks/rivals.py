"""Findings about other solutions: those that give the same curve, and those nearly as good."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed, number
from steadfit.core.types import Array
from steadfit.formula.checks.context import LEVEL, CheckContext, Flag, flag_groups
from steadfit.formula.search.equivalents import Equivalents, symmetries_of
from steadfit.formula.search.peak_order import count_inversions, has_placed_centres
from steadfit.formula.search.roles import PLACES
from steadfit.formula.search.structure import structure_of
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.residuals import total_cost

_DISTANT = 2  # A rival lies this many half-widths of an interval away, in some parameter.
_INFLATED = 10  # A rival that needs so many times the amplitude is seldom what is meant.
_STEPS = 20  # The search has already solved each rival, on the same rows or a sample of them.
_SAME_VALUE = 1e-3, 0.05  # Values within these shares of their size and half-width are equal.
_GIVE_START = "give it in " + setting("start") + "."
_GIVE_CENTRES = "give each peak's centre in " + setting("start") + "."
_OUT_OF_ORDER = warning(
    "peaks_out_of_order",
    "Like peaks are numbered from the left, or by their starts, but no fit in that order was found "
    "with their settings. So a setting may apply to the wrong peak. To say which is which, "
    + _GIVE_CENTRES,
)
_KEPT_IN_ORDER = note(
    "peaks_kept_in_order",
    "Like peaks are numbered from the left, or by their starts, and each setting was kept to the "
    "peak of its number. They fit better in another order. If that is meant, " + _GIVE_CENTRES,
)


def check_rival_minima(context: CheckContext) -> Iterator[Flag]:
    """Flag other local minima that fit about as well, and other values that give the same curve."""
    curve, at_fit, others = context.spec.curve, context.residuals, context.search_result.fits.others
    if curve.is_linear or context.search_result.descent:
        return
    if curve.ordered_peaks:
        yield from _check_peak_order(context)
    allowed = symmetries_of(curve)
    if not (others.size or allowed.twins or allowed.exchanges or allowed.shifts):
        return
    params, cost, working = at_fit.params, at_fit.squares.cost, at_fit.working
    if context.samples.stream and (others.size or allowed.twins):
        params, cost, *_ = working.solve(params, project=False)
    determined = ~np.any(context.fits.uncertainty.confounded, axis=1)
    rivals = _Rivals(context, params, cost)
    leading, swapping = set[int](), np.zeros(len(params), bool)
    if not (context.shared | context.random).any():
        for lead, groups, moved in Equivalents(working).alternatives(params, cost):
            swapping[groups] |= bool(lead)
            leading.update(lead if len(groups) else ())
            rivals.compare_equivalent(groups, moved)
    for rank, groups in context.search_result.fits.ranks():
        rivals.compare_minimum(groups[determined[groups]], others[:, rank])
    changed = determined & ~context.sloppiness.is_sloppy & rivals.has("equal")
    if (swapping & ~changed).any():
        from_left = curve.ordered_peaks and not has_placed_centres(context.spec)
        by_start = np.isfinite(context.spec.start).any() and not from_left
        order = "nearest the start" if by_start else "of those values"
        message = (
            f"The terms with {listed(curve.parameters[i] for i in sorted(leading))} can change "
            f"places without changing the curve. They are given in the order {order}."
        )
        yield from flag_groups(swapping & ~changed, note("equivalent_solutions", message))
    if rivals.found:
        yield from flag_groups(changed, rivals.equal_fit)
        yield from flag_groups(rivals.has("rival"), rivals.rival_fit)
        yield from flag_groups(rivals.has("mirror") & ~rivals.has("rival"), rivals.mirror_fit)


def _check_peak_order(context: CheckContext) -> Iterator[Flag]:
    """Flag peaks that are out of order, or that were kept in order at a cost."""
    curve, at_fit, fits = context.spec.curve, context.residuals, context.search_result.fits
    is_out = count_inversions(curve, at_fit.params) > 0
    yield from flag_groups(is_out, _OUT_OF_ORDER)
    for rank, groups in islice(fits.ranks(), 1):
        other, cost = fits.others[groups, rank], at_fit.squares.cost.copy()
        cost[groups] = at_fit.working.measure(other, groups).cost
        is_better = cost < at_fit.squares.cost - context.fits.uncertainty.variance
        yield from flag_groups(
            is_better & ~is_out & (count_inversions(curve, fits.others[:, rank]) > 0),
            _KEPT_IN_ORDER,
        )


def _matches(others: Array, params: Array, slack: Array) -> Array:
    """Return (m, p, p) which of `others` is within `slack` of which fitted value, but for sign."""
    return np.abs(np.abs(others)[:, :, None] - np.abs(params)[:, None]) <= slack[:, None]


class _Alternative(NamedTuple):
    """Other parameter values for each group, with a mask of those that differ from the fit's."""

    params: Array
    differs: Array  # (groups, p)
    excess: Array  # The share by which its cost is above the fit's.


@dataclass(frozen=True)
class _Rivals:
    """A collector of other solutions, which keeps the first of each kind for each group.

    An "equal" solution gives the same curve as the fit. A "rival" is a distant minimum that is
    about as good. A "mirror" is a rival that needs an unlikely sign, such as a negative rate, or
    an unlikely amplitude.
    """

    context: CheckContext
    params: Array
    cost: Array
    found: dict[str, _Alternative] = field(default_factory=dict)

    def has(self, kind: str) -> Array:
        return np.any(self.found[kind].differs, axis=1) if kind in self.found else self.cost < 0

    def compare_minimum(self, groups: Array, others: Array) -> None:
        """Keep another minimum of these groups if it is distant and about as good.

        `others` has a row for every group.
        """
        context, working = self.context, self.context.residuals.working
        # A sloppy fit has other minima all along its valleys, as its own finding says.
        determined = ~context.sloppiness.undetermined
        is_apart = determined & (np.abs(others - self.params) > _DISTANT * context.half_widths)
        groups = groups[(determined.all(axis=1) | is_apart.any(axis=1))[groups]]
        if len(groups) == 0:
            return
        solved = working.solve(others[groups], groups, project=False, max_steps=_STEPS)
        close = solved.cost <= (self.cost + self._tolerated_rise)[groups]
        close &= solved.status != Status.STEP_LIMIT
        close &= count_inversions(working.curve, solved.params) == 0
        # Most often it is the fit itself, as the search found it again.
        moved = np.abs(solved.params - self.params[groups])
        close &= ~(moved <= _SAME_VALUE[1] * context.half_widths[groups]).all(axis=1)
        if not close.any():
            return
        groups, others, costs = groups[close], self.params.copy(), np.full(len(self.cost), np.inf)
        others[groups], costs[groups] = solved.params[close], solved.cost[close]
        others = Equivalents(working, self.params).canonicalise(others, costs)
        same = working.same_cost(costs, self.cost)
        self.compare_equivalent(np.flatnonzero(same), others[same])
        distant = determined & (np.abs(others - self.params) > _DISTANT * context.half_widths)
        distant &= (~same & self._is_as_good_by_loss(others))[:, None]
        mirrored = self._is_mirror(others, distant)[:, None]
        for kind, chosen in [("mirror", mirrored), ("rival", ~mirrored)]:
            self._keep(kind, _Alternative(others, distant & chosen, costs / self.cost - 1))

    def _is_mirror(self, others: Array, distant: Array) -> Array:
        """Return which groups' rivals are unlikely to be meant, or only rename the fit's values."""
        curve, start, params = self.context.spec.curve, self.context.spec.start, self.params
        sizes = ~curve.linear & ~curve.among(structure_of(curve).having(*PLACES))
        flipped = sizes & distant & (others * params < 0)
        # People mean a rate or an exponent to be positive, unless their start says otherwise.
        has_odd_sign = (flipped & ((params < 0) == (start < 0))).any(axis=1)
        # Two values must take each other's places, as one alone may match by chance.
        matches = _matches(others, params, _DISTANT * self.context.half_widths)
        renamed = (matches & matches.mT & (curve.linear == curve.linear[:, None])).any(axis=2)
        reflected = np.where(curve.linear, renamed, matches.diagonal(0, 1, 2))
        is_reflection = flipped.any(axis=1) & reflected.all(axis=1)
        # A huge amplitude undoes an exchange of values, or cancels another as huge.
        # Amplitudes may differ in their units, so each is measured by its effect on the curve.
        curvature = self.context.residuals.normal_equations.curvature
        effects = np.sqrt(curvature.diagonal(0, 1, 2)) * curve.linear
        limit = _INFLATED * np.abs(params * effects).max(axis=1, keepdims=True)
        up, down = ((side * others * effects > limit).any(axis=1) for side in (1, -1))
        is_exchange = (up | down) & (renamed | curve.linear).all(axis=1)
        return has_odd_sign | is_reflection | is_exchange | (up & down)

    def compare_equivalent(self, groups: Array, moved: Array) -> None:
        """Record `moved`, other parameter values that give the same curve, to report them.

        They are skipped if they are only the fitted values exchanged, or with other signs.
        """
        curve, others = self.context.spec.curve, self.params.copy()
        others[groups] = moved
        ours = np.abs(self.params[groups])
        relative, of_error = _SAME_VALUE
        half_widths = np.nan_to_num(self.context.half_widths[groups], nan=np.inf)
        slack = relative * ours + of_error * half_widths
        matched = _matches(moved, ours, slack).any(axis=2)
        new = groups[(~matched & ~curve.among(structure_of(curve).periods)).any(axis=1)]
        differs = np.zeros(others.shape, bool)
        differs[new] = ~np.isclose(others[new], self.params[new], relative, 0)
        self._keep("equal", _Alternative(others, differs, np.zeros(len(others))))

    def _keep(self, kind: str, other: _Alternative) -> None:
        if len(new := np.flatnonzero(other.differs.any(axis=1) & ~self.has(kind))):
            before = self.found.setdefault(kind, _Alternative(*map(np.copy, other)))
            for kept, values in zip(before, other, strict=True):
                kept[new] = values[new]

    @cached_property
    def _tolerated_rise(self) -> Array:
        """Return the rise in cost that the data cannot reject, scaled to the size of the sample."""
        fits, sizes = self.context.fits, self.context.residuals.problem.batch.sizes
        uncertainty = fits.uncertainty
        return uncertainty.quantile(LEVEL) ** 2 * uncertainty.variance * sizes / fits.quality.n_rows

    def _is_as_good_by_loss(self, others: Array) -> Array:
        """Return whether each rival is also about as good under the loss itself.

        Rivals are first compared with the IRLS weights of the reported fit, which is not the same.
        """
        at_fit = self.context.residuals
        if at_fit.loss.is_plain:
            return np.ones(len(others), bool)
        common = at_fit.loss.common_loss(at_fit.trial)
        ours, theirs = (total_cost(common, at_fit.problem.trial(p)) for p in (self.params, others))
        return theirs <= ours + self._tolerated_rise

    def _list_values(self, kind: str, group: int, params: Array | None = None) -> str:
        other, names = self.found[kind], self.context.spec.curve.parameters
        values = (other.params if params is None else params)[group]
        chosen = np.flatnonzero(other.differs[group])
        return listed((f"{names[i]} = {number(values[i])}" for i in chosen), quote=False)

    def _describe(self, kind: str, group: int) -> str:
        excess = self.found[kind].excess[group]
        remark = f" (its cost is {excess:.2%} higher)" if excess > 0 else ""
        if excess < 0 and np.isfinite(self.context.spec.start).any():
            remark = " (this one was kept because the start leads to it)"
        return f"A different fit, with {self._list_values(kind, group)}, is about as good{remark}"

    def equal_fit(self, group: int) -> Finding:
        return note(
            "equivalent_solutions",
            f"Two sets of values give the same curve, so the data cannot choose between them: "
            f"{self._list_values('equal', group, self.params)}, as given here, or "
            f"{self._list_values('equal', group)}. If the second is meant, " + _GIVE_START,
        )

    def mirror_fit(self, group: int) -> Finding:
        return note(
            "mirror_fit",
            f"{self._describe('mirror', group)}. It needs another sign or a huge amplitude, so it "
            "was set aside. If it is the one that is meant, " + _GIVE_START,
        )

    def rival_fit(self, group: int) -> Finding:
        return warning(
            "rival_fit",
            f"{self._describe('rival', group)}, and the errors do not cover it. Rule one out "
            "with " + setting("bounds") + ", or with more data.",
        )
