"""Choosing among parameter values that give the same curve.

Terms can change places, signs can cancel, a phase can turn, and on a regular grid a frequency has
aliases. Each such *move* is only a guess from the formula's structure. It is applied, the other
parameters are solved for again, and it is kept if the cost is the same and the order is better.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import ZERO, Node, evaluate, walk
from steadfit.formula.search.aliases import Wave, waves_of
from steadfit.formula.search.roles import PERIODIC, PLACES, Structure
from steadfit.formula.search.rounds import read_structure
from steadfit.formula.solvers.least_squares import Problem

# What each fault counts for. A move may mend one at the price of several lesser ones.
_ALIASED, _BACKWARD_RANGE, _WRONG_SIGN, _WRONG_ORDER = 1000, 100, 30, 10
_WRONG_LINEAR_SIGN, _TURNED, _FAR_FROM_START, _UNSORTED = 1, 0.3, 0.1, 1e-4
_PASSES = 20
_STEPS = 20  # After a true symmetry little is left to solve.

#: Changes parameters of shape (m, p) in place, for m groups, and says which it set.
Move = Callable[[Array, Array], list[int]]


def arrange(problem: Problem, params: Array, cost: Array, start: Array | None = None) -> Array:
    """Each group's parameters (groups, p), in the order nearest `start` (p,), which may hold NaN.

    Where the start is silent, frequencies are the lowest possible, `top` exceeds `bottom`, signs
    are positive, phases lie within half a turn of zero, and like terms rise in their first
    frequency, position or other nonlinear parameter.
    """
    params = params.copy()
    order = _Order(problem, np.full(params.shape[1], np.nan) if start is None else start)
    groups = np.flatnonzero(np.isfinite(cost))
    with np.errstate(all="ignore"):
        for _ in range(_PASSES):
            faults = order.faults(params[groups], groups)
            groups, before = groups[faults > 0], faults[faults > 0]
            faults = before.copy()
            for move in order.moves if len(groups) else []:
                rows, moved = _equivalents(problem, move, params[groups], cost[groups], groups)
                after = order.faults(moved, groups[rows])
                better = after < faults[rows] - _UNSORTED / 2
                params[groups[rows[better]]], faults[rows[better]] = moved[better], after[better]
            groups = groups[faults < before]
            if len(groups) == 0:
                break
    return params


def exchangeable(problem: Problem, params: Array, cost: float) -> list[str]:
    """The leading parameters of the terms that can change places in the first group's fit."""
    order = _Order(problem, np.full(len(params), np.nan))
    fit = params[None], np.array([cost]), np.zeros(1, np.intp)
    pairs = [
        pair for pair in order.twins if len(_equivalents(problem, partial(_swap, *pair), *fit)[0])
    ]
    leading = {block[0] for pair in pairs for block in pair}
    return [problem.curve.parameters[i] for i in sorted(leading)]


def _equivalents(
    problem: Problem, move: Move, params: Array, cost: Array, groups: Array
) -> tuple[Array, Array]:
    """The rows of `params` that the move changes at no cost, and what it makes of them."""
    moved = params.copy()
    held = np.zeros(params.shape[1], bool)
    held[move(moved, groups)] = True
    rows = np.flatnonzero((moved != params).any(axis=1) & np.isfinite(moved).all(axis=1))
    if len(rows) == 0:
        return rows, moved[rows]
    solved = problem.solve(moved[rows], groups[rows], held=held, max_steps=_STEPS)
    same = problem.same_cost(solved.cost, cost[rows], groups[rows])
    same &= (solved.params == moved[rows])[:, held].all(axis=1)  # A bound may have undone it.
    return rows[same], solved.params[same]


def _swap(first: list[int], second: list[int], params: Array, groups: Array) -> list[int]:
    params[:, first + second] = params[:, second + first]
    return first + second


def _negate(index: int, params: Array, groups: Array) -> list[int]:
    params[:, index] *= -1
    return [index]


@lru_cache(maxsize=128)
def _periods(root: Node) -> dict[str, Node]:
    """The period of each parameter that only shifts the argument of a sine, cosine or tangent."""
    periods = {}
    for node in walk([root]):
        if node.op in PERIODIC:
            names = node.args[0].names("parameter")
            for name, slope in zip(names, gradient(node.args[0], names), strict=True):
                if not slope.varies and slope is not ZERO:
                    periods[name] = 2 * np.pi / slope
    return periods


@dataclass(frozen=True)
class _Order:
    """The moves that a formula may allow, and the faults that they may mend."""

    problem: Problem
    start: Array

    @cached_property
    def structure(self) -> Structure:
        return read_structure(self.problem.curve)

    def index(self, name: str) -> int:
        return self.problem.curve.parameters.index(name)

    def value(self, node: Node, params: Array) -> Any:
        named = dict(zip(self.problem.curve.parameters, params.T, strict=True))
        return evaluate(node, named, {})

    @cached_property
    def twins(self) -> list[tuple[list[int], list[int]]]:
        return [([*map(self.index, a)], [*map(self.index, b)]) for a, b in self.structure.twins]

    @cached_property
    def phases(self) -> dict[int, Node]:
        """A shift along x, whose period is another parameter's, is moved only towards a start."""
        root = self.problem.curve.expression
        periods = {self.index(name): node for name, node in _periods(root).items()} if root else {}
        return {i: p for i, p in periods.items() if not p.parameters or np.isfinite(self.start[i])}

    @cached_property
    def signed(self) -> list[int]:
        """The nonlinear parameters whose sign may be free."""
        roles = self.structure.roles
        free = [r for r in roles if r.kind not in PLACES or r.factor.op in ("pow", "abs")]
        return [i for i in (self.index(role.name) for role in free) if i not in self.phases]

    @cached_property
    def ranges(self) -> list[Node]:
        """Differences of linear parameters, such as top − bottom."""
        curve = self.problem.curve
        linear = {name for name, flag in zip(curve.parameters, curve.linear, strict=True) if flag}
        nodes = walk([curve.expression] if curve.expression else [])
        return [n for n in nodes if n.op == "sub" and all(arg.name in linear for arg in n.args)]

    @cached_property
    def waves(self) -> list[Wave]:
        return waves_of(self.problem, self.structure, self.start)

    @cached_property
    def moves(self) -> list[Move]:
        return [
            # A square, such as sin², repeats itself every half turn.
            *(partial(wave.fold, period) for wave in self.waves for period in (1, 0.5)),
            *(partial(_negate, index) for index in self.signed),
            *(partial(_swap, *pair) for pair in self.twins),
            *(partial(self._turn, index, turn) for index in self.phases for turn in (0, 0.5)),
        ]

    def _turn(self, index: int, turn: float, params: Array, groups: Array) -> list[int]:
        period = self.value(self.phases[index], params)
        turns = turn - np.rint(self._turns(index, params) + turn)
        params[:, index] += turns * period
        return [index]

    def _turns(self, index: int, params: Array) -> Array:
        centre = np.nan_to_num(self.start[index])
        return (params[:, index] - centre) / self.value(self.phases[index], params)

    def faults(self, params: Array, groups: Array) -> Array:
        """How far each row of parameters is from the wanted order. Zero needs no move."""
        start, linear = self.start, self.problem.curve.linear
        wrong_sign = (params < 0) != (start < 0)
        total = _WRONG_SIGN * wrong_sign[:, self.signed].sum(axis=1, dtype=float)
        total += _WRONG_LINEAR_SIGN * wrong_sign[:, linear].sum(axis=1) * bool(self.phases)
        for wave in self.waves:
            turns = wave.turns(params, groups)
            total += _ALIASED * (turns > 0.5) + _ALIASED * (turns > 0.25)
        # A start for a nonlinear sign outranks the guess that a range rises.
        for node in self.ranges if np.isnan(start[self.signed]).all() else []:
            total += _BACKWARD_RANGE * (
                (self.value(node, params) < 0) != (self.value(node, start) < 0)
            )
        for index in self.phases:
            total += _TURNED * (np.abs(self._turns(index, params)) > 0.5)
        for first, second in self.twins:
            told = [
                (i, j) for i, j in zip(first, second, strict=True) if abs(start[i] - start[j]) > 0
            ]
            i, j = told[0] if told else (first[0], second[0])
            backward = (params[:, i] > params[:, j]) != (start[i] > start[j])
            total += (_WRONG_ORDER if told else _UNSORTED) * backward
        if self.twins:
            distances = np.abs(params - start) / (np.abs(params) + np.abs(start))
            total += _FAR_FROM_START * np.nan_to_num(distances).mean(axis=1)
        return total
