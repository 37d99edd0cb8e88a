"""Fitting many forms in few compiled calls.

Forms that differ only in their fixed monomials share an *outline*. Each monomial is handed to the
solver as a column, and each form as a group of rows, so one tape and one call serve them all.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import count
from operator import add
from typing import Any, Literal, NamedTuple

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import OBSERVED, WEIGHT, TapeCurve
from steadfit.formula.curves.passes import Pass
from steadfit.formula.curves.tape import record
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FREE,
    FUNCTIONS,
    WAVES,
    Factor,
    Free,
    Size,
    Term,
    Terms,
    size_of,
)
from steadfit.formula.discovery.expressions.variables import Variables
from steadfit.formula.discovery.scoring import Target
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import Node, apply, column, parameter
from steadfit.formula.solvers.least_squares import LeastSquares

_STEPS, _TOLERANCE = 30, 1e-6  # Enough to rank forms. The leaders are solved again at the end.
_FORMS_A_TASK = 16

Outline = tuple[Any, ...]
Part = Literal["weight", "phase", "exponent", "power"]


class FittedForm(NamedTuple):
    terms: Terms
    size: Size
    cost: float
    charge: float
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
    is_late: Callable[[], bool],
) -> list[FittedForm]:
    """Fit standard forms from their own values. Those that are not finite are left out."""
    alike: dict[Outline, list[tuple[Terms, list[float], list[Array]]]] = defaultdict(list)
    for terms in forms:
        params: list[float] = []
        inputs: list[Array] = []
        alike[_lay_out(terms, False, variables, params, inputs)].append((terms, params, inputs))

    @np.errstate(all="ignore")
    def solve(task: tuple[Outline, list[Any]]) -> list[FittedForm]:
        if is_late():
            return []
        outline, members = task
        shapes, starts, columns = zip(*members, strict=True)
        n_rows, x = len(target.y), np.stack(columns, axis=1)
        y, weight = (np.tile(values, len(members)) for values in (target.y, target.weight))
        batch = Batch(x.reshape(len(x), -1), y, weight, np.arange(len(members) + 1) * n_rows)
        solved = LeastSquares(_curve(outline), batch).solve(
            np.array(starts), max_steps=_STEPS, tolerance=_TOLERANCE, curvature=True
        )
        found = []
        for i in np.flatnonzero((solved.cost < np.inf) & np.isfinite(solved.params).all(axis=1)):
            terms, cost = refilled(shapes[i], solved.params[i]), float(solved.cost[i])
            size = size_of(terms)
            charge = target.charge(size.weights + size.exponents, size.charge)
            score = target.deviance(cost) + charge
            found.append(
                FittedForm(terms, size, cost, charge, score, solved.params[i], solved.curvature[i])
            )
        return found

    tasks = [
        (outline, members[first : first + _FORMS_A_TASK])
        for outline, members in alike.items()
        for first in range(0, len(members), _FORMS_A_TASK)
    ]
    return [fit for found in threads.map(solve, tasks) for fit in found]


# The next four functions meet a form's parameters in the same order.


def _lay_out(
    terms: Terms, anchored: bool, variables: Variables, params: list[float], inputs: list[Array]
) -> Outline:
    """Add to `params` and `inputs`. The first weight of an `anchored` sum is not fitted."""
    outline = []
    for weight, powers, factors in terms:
        free = [i for i, power in enumerate(powers) if type(power) is Free]
        fixed = tuple([0.0 if type(p) is Free else p for p in powers]) if free else powers
        monomial = variables.monomial(fixed)
        inputs.append(weight * monomial if anchored else monomial)
        if not anchored:
            params.append(weight)
        for i in free:
            params.append(powers[i])
            inputs.append(variables.logs[i])
        parts = []
        for function, inner, power in factors:
            if type(power) is Free:
                params.append(power)
            inside = _lay_out(inner, function == BRACKET, variables, params, inputs)
            parts.append((function, FREE if type(power) is Free else power, inside))
        outline.append((len(free), tuple(parts)))
        anchored = False
    return tuple(outline)


def _graph(outline: Outline, anchored: bool, params: Iterator[int], inputs: Iterator[int]) -> Node:
    terms = []
    for n_free, factors in outline:
        term = column(str(next(inputs)))
        weight = None if anchored else parameter(str(next(params)))
        logs = [parameter(str(next(params))) * column(str(next(inputs))) for _ in range(n_free)]
        if logs:
            term = term * apply("exp", reduce(add, logs))
        for function, power, inside in factors:
            exponent = parameter(str(next(params))) if power == FREE else power
            inner = _graph(inside, function == BRACKET, params, inputs)
            term = term * FUNCTIONS[function].build(inner) ** exponent
        terms.append(weight * term if weight else term)
        anchored = False
    return reduce(add, terms)


def refilled(terms: Terms, params: Array, fixed: Collection[int] = ()) -> Terms:
    """The form with these values. The exponents at the positions `fixed` become part of it."""
    values = enumerate(params.tolist())

    def exponent(old: float) -> float:
        if type(old) is not Free:
            return old
        position, value = next(values)
        return float(value) if position in fixed else Free(value)

    def fill(terms: Terms, anchored: bool) -> Terms:
        found = []
        for weight, powers, factors in terms:
            weight = weight if anchored else next(values)[1]
            powers = tuple(map(exponent, powers)) if Free in map(type, powers) else powers
            parts = []
            for function, inner, old in factors:
                power = exponent(old)
                parts.append(Factor(function, fill(inner, function == BRACKET), power))
            found.append(Term(weight, powers, tuple(parts)))
            anchored = False
        return tuple(found)

    return fill(terms, False)


def parts_of(terms: Terms, function: str | None = None) -> Iterator[Part]:
    """What each parameter is."""
    for i, term in enumerate(terms):
        if i or function != BRACKET:
            yield "phase" if function in WAVES and term.is_constant else "weight"
        yield from ("exponent" for power in term.powers if type(power) is Free)
        for factor in term.factors:
            if type(factor.power) is Free:
                yield "power"
            yield from parts_of(factor.inner, factor.function)


class _OutlineCurve(TapeCurve):
    """Keeps its own two tapes, as a search meets far more outlines than the shared cache holds."""

    def __init__(self, outline: Outline) -> None:
        params, inputs = count(), count()
        root = _graph(outline, False, params, inputs)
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


_curve = lru_cache(maxsize=2048)(_OutlineCurve)
