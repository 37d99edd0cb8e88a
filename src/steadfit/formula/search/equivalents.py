"""The canonical choice among parameter values that give the same curve.

Terms can change places (label switching), signs can cancel, a phase can wrap, and on a regular grid
a frequency has aliases. Each such *move* is only a guess from the formula's structure. It is
applied, the other parameters are solved for again, and it is kept if the cost is the same and the
values are nearer to canonical.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve, cached_per_curve
from steadfit.formula.language.expression import Node, evaluate
from steadfit.formula.language.symmetry import differences, swap_sides
from steadfit.formula.search.peak_order import count_inversions
from steadfit.formula.search.roles import FACTOR, PLACES, Role
from steadfit.formula.search.structure import distinguishing_parameters, structure_of
from steadfit.formula.solvers.least_squares import LeastSquares

# The penalty for each departure from canonical. A move may trade one for several lesser ones.
_ALIASED, _BACKWARD_RANGE, _WRONG_SIGN, _WRONG_ORDER, _BACKWARD_DIFFERENCE = 1000, 100, 30, 10, 5
_WRONG_LINEAR_SIGN, _UNWRAPPED, _FAR_FROM_START, _UNSORTED = 1, 0.3, 0.1, 1e-4
_PEAKS_OUT_OF_ORDER = 500
_PASSES = 20
_GRID_TOLERANCE = 0.02  # Times this near to a grid, in steps, alias as if they were on it.
_ROUNDED_PHASE = 1e-4  # The rounding of a huge phase can change the cost by this share.
_STEPS = 50  # After a true symmetry little is left to solve.

#: A move changes parameters (m, p) in place, for m groups, and returns those that must be held.
Move = Callable[[Array, Array], list[int]]


@dataclass(frozen=True)
class Wave:
    """Handles the aliasing of one frequency parameter, when the rows lie on a regular grid.

    Its methods take parameters (m, p), and the m `groups` that those parameters belong to.
    """

    role: Role
    names: tuple[str, ...]
    #: For each group, the angular frequency of its sampling. NaN where that sets no limit.
    sampling: Array

    def turns(self, params: Array, groups: Array) -> Array:
        """Return the cycles from one row to the next. More than a half is above Nyquist's limit."""
        factor = evaluate(self.role.factor, dict(zip(self.names, params.T, strict=True)), {})
        return np.abs(factor) ** self.role.degree / self.sampling[groups]

    def fold(self, period: float, params: Array, groups: Array) -> list[int]:
        """Replace the frequency by its lowest alias, in place, and return its index, to be held.

        Aliases lie `period` cycles per row apart.
        """
        turns = self.turns(params, groups)
        lowest = np.abs(turns - np.rint(turns / period) * period) * self.sampling[groups]
        values = dict(zip(self.names, params.T, strict=True))
        values[FACTOR.name] = np.where(turns > period / 2, lowest, np.nan) ** (1 / self.role.degree)
        index = self.names.index(self.role.name)
        params[:, index] = evaluate(self.role.solved, values, {})
        return [index]


def waves_of(problem: LeastSquares, start: Array) -> list[Wave]:
    """Return a `Wave` for each frequency parameter, with each group's sampling rate.

    A group whose `start` is above the Nyquist frequency is exempt from the check for aliases.
    """
    batch, curve, waves = problem.batch, problem.curve, []
    for role in structure_of(curve).frequencies:
        origin = dict.fromkeys(role.carrier.parameters, 0.0)
        times = evaluate(role.carrier, origin, dict(zip(curve.columns, batch.x, strict=True)))
        wave = Wave(role, curve.parameters, 2 * np.pi / _grid_steps(batch, times))
        wave.sampling[wave.turns(start, np.arange(len(batch))) > 0.5] = np.nan
        waves.append(wave)
    return waves


def _grid_steps(batch: Batch, times: Array) -> Array:
    """Return the step of the regular grid that a group's times lie on, or NaN if there is none."""
    times, (first, end) = times[batch.order_by(times)], batch.spans.T
    times = times - batch.per_row(times[first])
    gaps = np.diff(times, prepend=0.0)
    gaps[first] = 0
    least = -batch.group_max(np.where(gaps > 0, -gaps, -np.inf))
    step = times[end - 1] / batch.group_sum(np.rint(gaps / batch.per_row(least)))
    steps = times / batch.per_row(step)
    on_grid = batch.group_max(np.abs(steps - np.rint(steps))) < _GRID_TOLERANCE
    return np.where(on_grid & (batch.group_sum(gaps > 0) > 1), step, np.nan)


class Symmetries:
    """Lists, by index, the parameters that might swap, change sign or wrap and keep the curve."""

    def __init__(self, curve: Curve) -> None:
        structure, index = structure_of(curve), curve.parameters.index
        self.twins = [([*map(index, one)], [*map(index, other)]) for one, other in structure.twins]
        self.periods = {index(name): period for name, period in structure.periods.items()}
        #: The periodic parameters that shift a wave along its column.
        self.shifts = [at for at, period in self.periods.items() if period.is_shift]
        #: The nonlinear parameters whose sign may be free.
        self.signed = [
            index(role.name)
            for role in structure.roles
            if role.kind not in (*PLACES, "shift") or role.factor.op in ("pow", "abs")
            if role.name not in structure.periods
        ]
        #: The frequencies of each wave that has several.
        self.plane_waves = [[index(role.name) for role in wave] for wave in structure.plane_waves]
        self.differences = differences(curve.differences)
        exchanges = (new for node in self.differences for new in swap_sides(node))
        #: Each parameter's new value, for each difference whose sides can change places.
        self.exchanges = [new for new in exchanges if not curve.linear[curve.among(new)].any()]


@cached_per_curve
def symmetries_of(curve: Curve) -> Symmetries:
    return Symmetries(curve)


class Equivalents:
    """Finds parameter values that give the same curve, and chooses the canonical ones.

    The canonical values are those nearest `start` (groups, p). Where that holds NaN, frequencies
    are the lowest possible, signs and differences such as top − bottom are positive, phases lie
    within half a turn of zero and shifts within half a turn of the first row, and like terms rise
    in their first frequency, position or other nonlinear parameter.
    """

    def __init__(self, problem: LeastSquares, start: Array | float = np.nan) -> None:
        self.problem, self.curve = problem, problem.curve
        self.start = np.full((len(problem.batch), len(self.curve.parameters)), start)
        self._symmetries = symmetries_of(self.curve)

    def canonicalise(self, params: Array, cost: Array, downhill: bool = False) -> Array:
        """Return each group's parameters in canonical form, except where its cost is inf.

        Moves that keep the cost and lower `penalties` are applied until none is left. With
        `downhill`, a move may also lower the cost, as happens when a fit had stopped early in a
        long valley.
        """
        params, (groups,) = params.copy(), np.isfinite(cost).nonzero()
        for _ in range(_PASSES):
            penalties = self.penalties(params[groups], groups)
            if not np.count_nonzero(penalties):
                break
            groups, before = groups[penalties > 0], penalties[penalties > 0]
            penalties = before.copy()
            for move in self._moves():
                rows, moved = self._try_move(move, params[groups], cost[groups], groups, downhill)
                after = self.penalties(moved, groups[rows])
                better = after < penalties[rows] - _UNSORTED / 2
                params[groups[rows[better]]], penalties[rows[better]] = moved[better], after[better]
            groups = groups[penalties < before]
            if len(groups) == 0:
                break
        return params

    def wrap_phases(self, params: Array) -> Array:
        """Return the parameters with whole turns taken off each phase, if the cost is unchanged."""
        moved, groups = params.copy(), np.arange(len(params))
        for index in self._symmetries.periods:
            if index not in self._symmetries.shifts:
                self._wrap(index, 0, moved, groups)
        if np.array_equal(moved, params):
            return params
        before, after = (self.problem.measure(values).cost for values in (params, moved))
        inside = (self.curve.lower <= moved) & (moved <= self.curve.upper)
        same = inside.all(axis=1) & (after <= before * (1 + _ROUNDED_PHASE))
        return np.where(same[:, None], moved, params)

    def alternatives(self, params: Array, cost: Array) -> Iterator[tuple[list[int], Array, Array]]:
        """Yield other parameter sets that fit as well, from swapping terms or shifting by a period.

        Each item holds the index of the first parameter of each swapped term (empty for other
        changes), the groups whose cost is unchanged, and those groups' new parameters.
        """
        symmetries = self._symmetries
        moves: list[tuple[list[int], Move]] = [
            *(([pair[0][0], pair[1][0]], partial(_swap, *pair)) for pair in symmetries.twins),
            *(([], partial(self._assign, new)) for new in symmetries.exchanges),
            *(([], partial(self._shift, index)) for index in symmetries.shifts),
        ]
        groups = np.flatnonzero(np.isfinite(cost))
        for leading, move in moves:
            rows, moved = self._try_move(move, params[groups], cost[groups], groups)
            yield leading, groups[rows], moved

    def _try_move(
        self, move: Move, params: Array, cost: Array, groups: Array, downhill: bool = False
    ) -> tuple[Array, Array]:
        """Apply a candidate symmetry, such as a swap of two terms, and refit the other parameters.

        Return the indices of the parameter sets that changed but kept their cost, and their values.
        """
        moved, held = params.copy(), np.zeros(params.shape[1], bool)
        held[move(moved, groups)] = True
        rows = np.flatnonzero((moved != params).any(axis=1) & np.isfinite(moved).all(axis=1))
        if len(rows) == 0:
            return rows, moved[rows]
        solved = self.problem.solve(moved[rows], groups[rows], held=held, max_steps=_STEPS)
        same = self.problem.same_cost(solved.cost, cost[rows], groups[rows])
        same |= downhill & (solved.cost < cost[rows])
        same &= (solved.params == moved[rows])[:, held].all(axis=1)  # A bound may have undone it.
        return rows[same], solved.params[same]

    def penalties(self, params: Array, groups: Array) -> Array:
        """Score each parameter set by the conventions that it breaks, such as a negative width.

        An aliased frequency counts most, and like terms out of order least. Zero is canonical.
        """
        start, linear = self.start[groups], self.curve.linear
        wrong_sign = (params < 0) != (start < 0)
        total = _PEAKS_OUT_OF_ORDER * count_inversions(self.curve, params)
        for index in self._symmetries.signed:
            total[wrong_sign[:, index]] += _WRONG_SIGN
        if self._symmetries.periods:
            total += _WRONG_LINEAR_SIGN * wrong_sign[:, linear].sum(axis=1)
        for leading, *_ in self._symmetries.plane_waves:
            total += _BACKWARD_DIFFERENCE * wrong_sign[:, leading]
        for wave in self._waves:
            turns = wave.turns(params, groups)
            total += _ALIASED * (turns > 0.5) + _ALIASED * (turns > 0.25)
        for node in self._symmetries.differences:
            backward = (self._value(node, params) < 0) != (self._value(node, start) < 0)
            if linear[self.curve.among(node.parameters)].all():
                # A start for a nonlinear sign outranks the guess that a range rises.
                unsigned = np.isnan(start[:, self._symmetries.signed]).all(axis=1)
                total += _BACKWARD_RANGE * backward * unsigned
            else:
                total += _BACKWARD_DIFFERENCE * backward
        for index in self._symmetries.periods:
            total += _UNWRAPPED * (np.abs(self._periods_away(index, params, groups)) > 0.5)
        for first, second in self._symmetries.twins:
            given = np.abs(start[:, first] - start[:, second]) > 0
            rows, lead = np.arange(len(groups)), given.argmax(axis=1)
            i, j = np.take(first, lead), np.take(second, lead)
            backward = (params[rows, i] > params[rows, j]) != (start[rows, i] > start[rows, j])
            total += np.where(given.any(axis=1), _WRONG_ORDER, _UNSORTED) * backward
        if self._symmetries.twins or self._symmetries.exchanges:
            total += _FAR_FROM_START * distances(params, start)
        return total

    def sort_key(self, params: Array, groups: Array) -> Array:
        """Rank parameter sets that give the same curve, with the lowest key for the best.

        The most conventional comes first, then the nearest to the start, then the smallest.
        """
        logs = np.log(np.abs(params[:, distinguishing_parameters(self.curve)])).sum(axis=1)
        distance = distances(params, self.start[groups])
        return self.penalties(params, groups) + 1e-5 * distance + 1e-12 * logs

    def _value(self, node: Node, params: Array) -> Any:
        return evaluate(node, self.curve.by_name(params), {})

    @cached_property
    def _waves(self) -> list[Wave]:
        return waves_of(self.problem, self.start)

    def _moves(self) -> list[Move]:
        # Cached, these bound methods would form a cycle that kept the rows alive after the fit.
        symmetries = self._symmetries
        return [
            # A square, such as sin², repeats itself every half turn.
            *(partial(wave.fold, period) for wave in self._waves for period in (1, 0.5)),
            *(partial(self._negate, [index]) for index in symmetries.signed),
            *(partial(self._negate, wave) for wave in symmetries.plane_waves),
            *(partial(_swap, *pair) for pair in symmetries.twins),
            *(partial(self._assign, new) for new in symmetries.exchanges),
            *(partial(self._wrap, at, turn) for at in symmetries.periods for turn in (0, 0.5)),
        ]

    def _negate(self, indices: list[int], params: Array, groups: Array) -> list[int]:
        """Flip the signs of these parameters, and of any phase in the same sine, in place."""
        for index, period in self._symmetries.periods.items():
            beside = self.curve.among(period.argument.parameters)[indices].any()
            params[:, index] *= -1 if beside and not period.is_shift else 1
        params[:, indices] *= -1
        return indices

    def _assign(self, new: Mapping[str, Node], params: Array, groups: Array) -> list[int]:
        values = [self._value(node, params) for node in new.values()]
        params[:, [*map(self.curve.parameters.index, new)]] = np.column_stack(values)
        return []

    def _shift(self, index: int, params: Array, groups: Array) -> list[int]:
        params[:, index] += np.abs(self._value(self._symmetries.periods[index].length, params))
        return [index]

    def _wrap(self, index: int, turn: float, params: Array, groups: Array) -> list[int]:
        turns = turn - np.rint(self._periods_away(index, params, groups) + turn)
        params[:, index] += turns * self._value(self._symmetries.periods[index].length, params)
        return [index]

    def _periods_away(self, index: int, params: Array, groups: Array) -> Array:
        """Return how many periods a parameter lies from its start, or from its canonical place."""
        period, start = self._symmetries.periods[index], self.start[groups, index]
        turns = (params[:, index] - np.nan_to_num(start)) / self._value(period.length, params)
        if not period.is_shift:
            return turns
        first = zip(self.curve.columns, self.problem.batch.ranges[groups, :, 0].T, strict=True)
        angle = evaluate(period.argument, self.curve.by_name(params), dict(first))
        return np.where(np.isnan(start), angle / (2 * np.pi), turns)


def distances(params: Array, start: Array) -> Array:
    """Return each parameter set's mean relative distance from its start, between 0 and 1."""
    apart = np.abs(params - start) / (np.abs(params) + np.abs(start))
    return np.where(apart > 0, apart, 0).mean(axis=1)


def _swap(first: list[int], second: list[int], params: Array, groups: Array) -> list[int]:
    params[:, first + second] = params[:, second + first]
    return first + second
