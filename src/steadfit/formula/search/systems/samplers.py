"""How starts are drawn for each kind of curve."""

from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.curve import StandIn
from steadfit.formula.curves.systems import SystemCurve
from steadfit.formula.language.expression import Node, column
from steadfit.formula.search.dice import Dice
from steadfit.formula.search.starts import Sampler
from steadfit.formula.search.structure import Structure, structure_of
from steadfit.formula.search.systems.dimensions import size_laws
from steadfit.formula.solvers.least_squares import LeastSquares

_SCATTER = (0.4, 2.5)  # The least and the most that draws scatter by, in the logarithm.
_NEGATIVE, _NEGATIVE_IN_DOUBT = 0.02, 0.12  # The share of rate constants that are drawn negative.
_FROM_READING = 0.7  # The share of a measured state's initial values that are its first reading.


def sampler_for(
    problem: LeastSquares, structure: Structure, residuals: Array, second_guess: bool
) -> Sampler:
    """For a curve that has no sketch."""
    if not isinstance(curve := problem.curve, SystemCurve):
        return Sampler(problem, structure, residuals, second_guess)
    return _SystemSampler(problem, structure, residuals, second_guess, curve)


@dataclass(frozen=True)
class _SystemSampler(Sampler):
    """Draws by dimensional analysis. An implicit equation also has its explicit form's roles."""

    curve: SystemCurve

    def redraw(self, params: Array, groups: Array, chosen: Array, dice: Dice) -> Array:
        drawn = np.where(chosen, self._sized(groups, dice.part(0)), params)
        if self._explicit is not None:
            rows = np.flatnonzero(dice.uniform() < 0.75)
            easier = LeastSquares(*self._explicit, self.problem.threads)
            inner = Sampler(easier, structure_of(easier.curve), self.residuals, self.second_guess)
            blank = np.where(easier.curve.linear, 0.0, params[rows])
            found = inner.redraw(blank, groups[rows], chosen[rows], dice.part(1, rows))
            drawn[rows] = easier.solve(found, groups[rows], max_steps=0).params
        return drawn

    @cached_property
    def _explicit(self) -> StandIn | None:
        return self.curve.explicit(self.problem.batch)

    def _sized(self, groups: Array, dice: Dice) -> Array:
        curve, batch, size = self.curve, self.problem.batch, len(self.curve.parameters)
        responses = tuple(column(f"\0reading {k}") for k in range(len(curve.rights)))
        pairs = (*curve.balances, *zip(curve.rights, responses, strict=True))
        laws = size_laws(pairs, curve.parameters, (*map(column, curve.columns), *responses))
        laws, known = laws[dice.below(len(laws))], self._known[groups, None].repeat(size, axis=1)
        if stage := curve.trajectories:
            known[..., stage.schedule.clock] = self._paces(groups, dice)
        low, high = _SCATTER
        scatter = low * (high / low) ** dice.uniform()
        sizes = np.exp((laws * known).sum(axis=2) + scatter[:, None] * dice.normal(size))
        has_both_signs = batch.largest(batch.y) < 3 * batch.largest(-batch.y)
        chance = np.where(
            curve.geometric,
            _NEGATIVE_IN_DOUBT if self.second_guess else _NEGATIVE,
            np.where(has_both_signs[groups, None], 0.5, _NEGATIVE_IN_DOUBT),
        )
        values = np.where(_uniforms(dice, size) < chance, -sizes, sizes)
        for index, first in self._first_readings.items():
            taken = (dice.uniform() < _FROM_READING) & np.isfinite(first[groups])
            values[taken, index] = first[groups[taken]]
        return _inside(values, curve.lower, curve.upper, _uniforms(dice, size))

    def _paces(self, groups: Array, dice: Dice) -> Array:
        """The log of a time for each parameter to act in: one for all, or each its own."""
        assert self.curve.trajectories is not None
        batch, schedule = self.problem.batch, self.curve.trajectories.schedule
        times = batch.x[schedule.clock] - schedule.origin
        gaps = np.diff(times[batch.order_by(times)], prepend=0.0)
        span = batch.largest(times)
        gap = -batch.largest(np.where(gaps > 0, -gaps, -batch.per_row(span)))
        # Rows at random times leave gaps far shorter than anything that they can show.
        gap = np.fmax(
            gap, np.fmin(span / batch.sizes, -batch.largest(np.where(times > 0, -times, -np.inf)))
        )
        own = _uniforms(dice, len(self.curve.parameters))
        shares = np.where((dice.uniform() < 0.4)[:, None], own[:, :1], own)
        return np.nan_to_num(np.log(span[groups, None] * (gap / span)[groups, None] ** shares))

    @cached_property
    def _known(self) -> Array:
        """The log size of each column and response, and a one, shape (groups, k)."""
        batch = self.problem.batch
        which = np.zeros(batch.n_rows) if batch.responses is None else batch.responses
        values = np.abs(
            [*batch.x, *(batch.y * (which == k) for k in range(len(self.curve.rights)))]
        )
        sizes = batch.per_group(values) / batch.per_group(values > 0)
        return np.vstack([np.log(np.where(sizes > 0, sizes, 1)), np.ones(len(batch))]).T

    @cached_property
    def _first_readings(self) -> dict[int, Array]:
        """For a parameter that is a measured state's initial value, each group's first reading."""
        curve, batch, found = self.curve, self.problem.batch, {}
        if (stage := curve.trajectories) is None:
            return {}
        initial: dict[Node, Node] = dict(
            zip(stage.process.outputs, stage.process.initial, strict=True)
        )
        which = np.zeros(batch.n_rows) if batch.responses is None else batch.responses
        for number, right in enumerate(curve.rights):
            if right in initial and initial[right].op == "parameter":
                times = np.where(which == number, batch.x[stage.schedule.clock], np.inf)
                rows = batch.order_by(times)[batch.edges[:-1]]
                index = curve.parameters.index(initial[right].name)
                found[index] = np.where(times[rows] < np.inf, batch.y[rows], np.nan)
        return found


def _uniforms(dice: Dice, count: int) -> Array:
    return np.column_stack([dice.uniform() for _ in range(count)])


def _inside(values: Array, lower: Array, upper: Array, shares: Array) -> Array:
    """What lies outside the bounds is mirrored or, failing that, drawn inside them."""
    bound = np.where(np.isfinite(lower), lower, upper)
    away = np.where(np.isfinite(lower), 1, -1) * np.abs(values - bound) * shares
    other = np.where(np.isfinite(upper - lower), lower + (upper - lower) * shares, bound + away)
    for candidate in (-values, values):
        other = np.where((lower <= candidate) & (candidate <= upper), candidate, other)
    return other
