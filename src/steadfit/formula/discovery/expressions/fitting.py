"""Fitting many forms in few compiled calls.

Making a tape takes far longer than solving with it, so forms that differ only in their exponents
share one *outline*. Each fixed monomial is handed to the solver as a column, each fixed power as a
parameter that is held, and each form as a group of rows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import count
from operator import add
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import OBSERVED, WEIGHT, TapeCurve
from steadfit.formula.curves.passes import Pass
from steadfit.formula.curves.tape import record
from steadfit.formula.discovery.description_length import Target
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FUNCTIONS,
    WAVES,
    Factor,
    Free,
    Size,
    Term,
    Terms,
    form_size,
    walk_sums,
)
from steadfit.formula.discovery.expressions.variables import Variables
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import Node, apply, column, parameter
from steadfit.formula.solvers.least_squares import LeastSquares

_STEPS, _TOLERANCE = 30, 1e-6  # Enough to rank forms. The leaders are solved again at the end.
_FORMS_A_TASK = 16
_ONE_GRAPH_AT_A_TIME = Lock()  # Two threads could each make a node that must be one object.

Skeleton = tuple[Any, ...]
Role = Literal["weight", "phase", "exponent", "power"]


class FittedForm(NamedTuple):
    terms: Terms
    size: Size
    cost: float
    penalty: float
    score: float
    params: Array
    curvature: Array

    @property
    def n_parameters(self) -> int:
        return self.size.weights + self.size.exponents


def fit_forms(
    forms: Sequence[Terms],
    variables: Variables,
    target: Target,
    threads: Threads,
    out_of_time: Callable[[], bool],
) -> list[FittedForm]:
    """Fit standard forms from their own values. Those that are not finite are left out."""
    alike: dict[tuple[Skeleton, tuple[bool, ...]], list[_Layout]] = defaultdict(list)
    for terms in forms:
        layout = _Layout(terms, variables)
        alike[layout.skeleton, tuple(layout.held)].append(layout)

    @np.errstate(all="ignore")
    def solve(members: list[_Layout]) -> list[FittedForm]:
        if out_of_time():
            return []
        first, count = members[0], len(members)
        x, held = np.stack([layout.inputs for layout in members], axis=1), np.array(first.held)
        y, weight = np.tile(target.y, count), np.tile(target.weight, count)
        batch = Batch(x.reshape(len(x), -1), y, weight, np.arange(count + 1) * len(target.y))
        with _ONE_GRAPH_AT_A_TIME:
            curve = _curve(first.skeleton)
        solved = LeastSquares(curve, batch).solve(
            np.array([layout.params for layout in members]),
            held=held,
            max_steps=_STEPS,
            tolerance=_TOLERANCE,
            curvature=True,
        )
        params, curvature = solved.params[:, ~held], solved.curvature[:, ~held][:, :, ~held]
        found = []
        for i in np.flatnonzero((solved.cost < np.inf) & np.isfinite(params).all(axis=1)):
            terms, cost = with_parameters(members[i].terms, params[i]), float(solved.cost[i])
            size = form_size(terms)
            penalty = target.penalty(size.weights + size.exponents, size.complexity)
            score = target.deviance(cost) + penalty
            found.append(FittedForm(terms, size, cost, penalty, score, params[i], curvature[i]))
        return found

    tasks = [
        members[first : first + _FORMS_A_TASK]
        for members in alike.values()
        for first in range(0, len(members), _FORMS_A_TASK)
    ]
    return [fit for found in threads.map(solve, tasks) for fit in found]


# `_Layout`, `_graph`, `with_parameters` and `parameter_roles` list parameters in the same order.


class _Layout:
    """A form as its outline, and the values that the outline's graph needs."""

    def __init__(self, terms: Terms, variables: Variables) -> None:
        self.terms, self._variables = terms, variables
        every_term = (term for _, inner, _ in walk_sums(terms) for term in inner)
        #: The exponents that each term has room for: all, if any is free.
        self.width = len(variables) * any(Free in map(type, term.powers) for term in every_term)
        self.params: list[float] = []
        self.held: list[bool] = []
        self.inputs: list[Array] = list(variables.logs[: self.width])
        self.skeleton = self.width, self._add(terms, False)

    def _add(self, terms: Terms, is_normalised: bool) -> Skeleton:
        skeleton = []
        for weight, powers, factors in terms:
            self.params.append(weight)
            self.held.append(is_normalised)
            if self.width:
                self.params += [p if type(p) is Free else 0.0 for p in powers]
                self.held += [type(p) is not Free for p in powers]
                powers = tuple([0.0 if type(p) is Free else p for p in powers])
            self.inputs.append(self._variables.monomial(powers))
            parts = []
            for function, inner, power in factors:
                if function != "exp":
                    self.params.append(power)
                    self.held.append(type(power) is not Free)
                parts.append((function, self._add(inner, function == BRACKET)))
            skeleton.append(tuple(parts))
            is_normalised = False
        return tuple(skeleton)


def _graph(
    skeleton: Skeleton, logs: list[Node], params: Iterator[int], inputs: Iterator[int]
) -> Node:
    terms = []
    for factors in skeleton:
        weight, term = parameter(str(next(params))), column(str(next(inputs)))
        if logs:
            term = term * apply(
                "exp", reduce(add, [parameter(str(next(params))) * x for x in logs])
            )
        for function, inside in factors:
            power = 1.0 if function == "exp" else parameter(str(next(params)))
            term = term * FUNCTIONS[function].build(_graph(inside, logs, params, inputs)) ** power
        terms.append(weight * term)
    return reduce(add, terms)


def with_parameters(terms: Terms, params: Array, fixed: Collection[int] = ()) -> Terms:
    """The form with these values. The exponents at the positions `fixed` become part of it."""
    values = enumerate(params.tolist())

    def exponent(old: float) -> float:
        if type(old) is not Free:
            return old
        position, value = next(values)
        return float(value) if position in fixed else Free(value)

    def fill(terms: Terms, is_normalised: bool) -> Terms:
        found = []
        for weight, powers, factors in terms:
            weight = weight if is_normalised else next(values)[1]
            powers = tuple(map(exponent, powers)) if Free in map(type, powers) else powers
            parts = []
            for function, inner, old in factors:
                power = exponent(old)
                parts.append(Factor(function, fill(inner, function == BRACKET), power))
            found.append(Term(weight, powers, tuple(parts)))
            is_normalised = False
        return tuple(found)

    return fill(terms, False)


def parameter_roles(terms: Terms, function: str | None = None) -> Iterator[Role]:
    """What each parameter is."""
    for i, term in enumerate(terms):
        if i or function != BRACKET:
            yield "phase" if function in WAVES and term.is_constant else "weight"
        for power in term.powers:
            if type(power) is Free:
                yield "exponent"
        for factor in term.factors:
            if type(factor.power) is Free:
                yield "power"
            yield from parameter_roles(factor.inner, factor.function)


class _SkeletonCurve(TapeCurve):
    """Keeps its own two tapes, as a search meets far more outlines than the shared cache holds."""

    def __init__(self, skeleton: Skeleton) -> None:
        params, inputs = count(), count()
        width, sums = skeleton
        root = _graph(sums, [column(str(next(inputs))) for _ in range(width)], params, inputs)
        names, columns = ([*map(str, range(next(used)))] for used in (params, inputs))
        super().__init__(root, names, columns, np.tile([-np.inf, np.inf], (len(names), 1)))
        slopes = gradient(root, [names[i] for i in self.order], WEIGHT)
        outputs = [(OBSERVED - root) * WEIGHT, *slopes]
        sources = [*map(column, columns), OBSERVED, WEIGHT]
        ends = len(outputs), 1 + self.linear.sum()
        self._tapes = [record(outputs[:end], names, sources) for end in ends]

    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        assert batch.weight is not None
        return self._tapes[linear_only].bind([*batch.x, batch.y, batch.weight], summed=True)


_curve = lru_cache(maxsize=2048)(_SkeletonCurve)
