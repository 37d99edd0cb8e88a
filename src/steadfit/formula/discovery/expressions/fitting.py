"""Evaluating forms (trial formulas), and fitting the constants of many in few compiled calls.

Compiling an expression takes far longer than fitting it, so forms that differ only in their
exponents share one compiled curve, their *skeleton*. The solver gets each fixed monomial as a
column, each fixed power as a parameter that is held, and each form as a group of rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache, reduce
from itertools import count, islice
from operator import add
from typing import Any, Literal, NamedTuple

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import TapeCurve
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
    all_terms,
    canonical_form,
    exponent_key,
    form_size,
)
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, apply, column, evaluate, parameter
from steadfit.formula.solvers.least_squares import LeastSquares

_LOG_OF_ZERO = -1e4  # Stands for log 0: exp(p × it) is 0 for a usual p, and 0 × it is not NaN.
_FIXED_INSIDE = (*WAVES, "log")
_VALUES = {name: function.build(column("u")) for name, function in FUNCTIONS.items()}
_DERIVATIVES = {name: gradient(node, [column("u")])[0] for name, node in _VALUES.items()}
_STEPS, _TOLERANCE = 30, 1e-6  # Enough to rank the forms. The best are refitted at the end.
_FORMS_A_TASK = 16

Skeleton = tuple[Any, ...]
Role = Literal["weight", "phase", "exponent", "power"]


class Variables:
    """The input columns `x` (columns, n) of a formula search, scaled by their geometric means.

    It evaluates forms (trial formulas) on them. No column may be all zeros.
    """

    def __init__(self, x: Array) -> None:
        self.scales = np.array([np.exp(np.log(np.abs(row[row != 0])).mean()) for row in x])
        self.values: Array = x / self.scales[:, None]
        self.positive = tuple(bool(row.min() > 0) for row in x)
        self.non_negative = tuple(bool(row.min() >= 0) for row in x)
        with np.errstate(all="ignore"):
            self.logs: Array = np.maximum(np.log(np.abs(self.values)), _LOG_OF_ZERO)
        self.no_powers = (0.0,) * len(x)
        #: This returns a monomial's values for fixed exponents. They are shared: do not alter them.
        self.monomial = cache(self._product)

    def __len__(self) -> int:
        return len(self.values)

    def column_powers(self, position: int, power: float = 1.0) -> tuple[float, ...]:
        """Return an exponent for each column: `power` for the one at `position`, and else 0."""
        return tuple(power if i == position else 0.0 for i in range(len(self)))

    def canonicalise(self, terms: Terms) -> Terms:
        """Return a trial formula in canonical form, or () if a weight or exponent is not finite."""
        try:
            terms = canonical_form(terms, self.positive)
        except (ArithmeticError, ValueError):
            return ()
        values = (term.weight + sum(term.powers) for term in all_terms(terms))
        return terms if math.isfinite(sum(values)) else ()

    def value(self, terms: Terms) -> Array:
        return np.add.reduce([self.term_value(term) for term in terms])

    def term_value(self, term: Term) -> Array:
        is_fixed = exponent_key(term.powers) == term.powers
        found = term.weight * (self.monomial if is_fixed else self._product)(term.powers)
        for function, inner, power in term.factors:
            found = found * function_value(function, self.value(inner)) ** float(power)
        return found

    def resolves(self, terms: Terms) -> bool:
        """Return whether the rows sample each periodic function in a form finely enough."""
        return all(
            meets_nyquist(self.term_value(part), period)
            for term in all_terms(terms)
            for factor in term.factors
            if (period := factor.period)
            for part in factor.inner
        )

    def fittable_columns(self, term: Term) -> list[int]:
        """Return the columns whose exponents in this term can be fitted."""
        powers = enumerate(term.powers)
        return [i for i, p in powers if self.positive[i] or (self.non_negative[i] and p > 0)]

    def free_powers(self, term: Term) -> tuple[float, ...]:
        """Return the term's column exponents, with each that can be fitted marked as `Free`."""
        fittable = self.fittable_columns(term)
        return tuple([Free(p) if i in fittable else p for i, p in enumerate(term.powers)])

    def free_exponents(self, terms: Terms, function: str | None = None) -> Terms:
        """Return the form with the exponents of its columns marked as parameters to fit.

        Exponents inside a sine, cosine or logarithm stay as they are. So do the exponents of one
        term in each bracket, since fitting them would duplicate the exponents outside the bracket.
        """
        kept = -1
        if function == BRACKET:
            kept = min(range(len(terms)), key=lambda i: Free in map(type, terms[i].powers))
        found = []
        for i, term in enumerate(terms):
            powers = term.powers if i == kept else self.free_powers(term)
            factors = []
            for name, inner, power in term.factors:
                freed = inner if name in _FIXED_INSIDE else self.free_exponents(inner, name)
                factors.append(Factor(name, freed, power))
            found.append(Term(term.weight, powers, tuple(factors)))
        return tuple(found)

    def _product(self, powers: tuple[float, ...]) -> Array:
        found = np.ones(self.values.shape[1])
        for values, power in zip(self.values, powers, strict=True):
            if power:
                found = found * values ** float(power)
        return found


def meets_nyquist(angles: Array, period: float) -> bool:
    """Return whether a wave is free of aliasing, by Nyquist's condition of two angles a period.

    A faster wave can be tuned to pass near any few points, whatever lies between them. Uneven rows
    may have gaps, so the condition need hold only over half of the range, or over two periods: one
    to show the wave, and one to show that it repeats. An unbroken half period will do if its
    steps are four times as fine.
    """
    steps = np.diff(np.sort(angles))
    is_fine = steps < period / 8
    traced = steps[steps < period / 2].sum()
    finely = np.bincount(np.cumsum(~is_fine), steps * is_fine).max(initial=0)
    return bool(traced >= min(steps.sum() / 2, 2 * period) or finely >= period / 2)


def function_value(function: str, inside: Array) -> Array:
    return evaluate(_VALUES[function], {}, {"u": inside}) if function else inside


def function_derivative(function: str, inside: Array) -> Array:
    return evaluate(_DERIVATIVES[function], {}, {"u": inside})


class FittedForm(NamedTuple):
    terms: Terms
    size: Size
    cost: float
    penalty: float
    score: float
    params: Array
    hessian: Array  # (p, p), by Gauss–Newton
    roles: list[Role]

    @property
    def n_parameters(self) -> int:
        return self.size.n_parameters

    @property
    def complexity(self) -> float:
        return self.size.complexity


def fit_forms(
    forms: Sequence[Terms],
    variables: Variables,
    target: Target,
    threads: Threads,
    out_of_time: Callable[[], bool],
) -> list[FittedForm]:
    """Fit canonical forms by least squares, from their current values.

    A fit is dropped if it is not finite, or has a wave that is too fast for the rows to resolve.
    """
    alike: dict[tuple[Skeleton, tuple[bool, ...]], list[_Layout]] = defaultdict(list)
    for terms in forms:
        layout = _Layout(terms, variables)
        alike[layout.skeleton, layout.held].append(layout)

    @np.errstate(all="ignore")
    def solve(members: list[_Layout]) -> list[FittedForm]:
        if out_of_time():
            return []
        first, count = members[0], len(members)
        x = np.stack([layout.inputs for layout in members], axis=1)
        held = np.array(first.held)
        y, weight = np.tile(target.y, count), np.tile(target.weight, count)
        batch = Batch(x.reshape(len(x), -1), y, weight, np.arange(count + 1) * len(target.y))
        solved = LeastSquares(_skeleton_curve(first.skeleton), batch).solve(
            np.array([layout.params for layout in members]),
            held=held,
            max_steps=_STEPS,
            tolerance=_TOLERANCE,
            curvature=True,
        )
        params, hessian = solved.params[:, ~held], solved.curvature[:, ~held][:, :, ~held]
        found = []
        for i in np.flatnonzero((solved.cost < np.inf) & np.isfinite(params).all(axis=1)):
            terms, cost = with_parameters(members[i].terms, params[i]), float(solved.cost[i])
            if not variables.resolves(terms):
                continue
            size = form_size(terms)
            penalty = target.penalty(size.n_parameters, size.complexity)
            score = target.deviance(cost) + penalty
            estimate = params[i], hessian[i], [role for role in members[i].roles if role]
            found.append(FittedForm(terms, size, cost, penalty, score, *estimate))
        return found

    tasks = [
        members[first : first + _FORMS_A_TASK]
        for members in alike.values()
        for first in range(0, len(members), _FORMS_A_TASK)
    ]
    return [fit for found in threads.map(solve, tasks) for fit in found]


# `_Layout`, `_skeleton_curve` and `with_parameters` list parameters in the same order.


class _Layout:
    """A trial formula split for the solver into parameters, input columns and a skeleton.

    The skeleton is its structure without the numbers, which similar formulas compile only once.
    """

    def __init__(self, terms: Terms, variables: Variables) -> None:
        self.terms, self._variables = terms, variables
        #: The number of exponent parameters in each term: one a column if any is free, else none.
        self.width = len(variables) * any(Free in map(type, t.powers) for t in all_terms(terms))
        self.params: list[float] = []
        #: What each parameter is, or None for one that is held at its value.
        self.roles: list[Role | None] = []
        self.inputs: list[Array] = list(variables.logs[: self.width])
        self.skeleton = self.width, self._add(terms, None)
        self.held = tuple([role is None for role in self.roles])

    def _add(self, terms: Terms, outer: str | None) -> Skeleton:
        skeleton = []
        for position, term in enumerate(terms):
            weight, powers, factors = term
            role: Role = "phase" if outer in WAVES and term.is_constant else "weight"
            self.params.append(weight)
            # A bracket's first weight is held, as it is redundant with the weight outside.
            self.roles.append(None if outer == BRACKET and position == 0 else role)
            if self.width:
                self.params += [p if type(p) is Free else 0.0 for p in powers]
                self.roles += ["exponent" if type(p) is Free else None for p in powers]
                powers = tuple([0.0 if type(p) is Free else p for p in powers])
            self.inputs.append(self._variables.monomial(powers))
            parts = []
            for function, inner, power in factors:
                if function != "exp":
                    self.params.append(power)
                    self.roles.append("power" if type(power) is Free else None)
                parts.append((function, self._add(inner, function)))
            skeleton.append(tuple(parts))
        return tuple(skeleton)


@lru_cache(maxsize=2048)
def _skeleton_curve(skeleton: Skeleton) -> TapeCurve:
    """Return a skeleton's curve, whose parameters and columns are in the order of `_Layout`."""
    width, structure = skeleton
    params, inputs = (parameter(str(i)) for i in count()), (column(str(i)) for i in count())
    logs = list(islice(inputs, width))

    def build(structure: Skeleton) -> Node:
        terms = []
        for factors in structure:
            weight, term = next(params), next(inputs)
            if logs:
                term *= apply("exp", reduce(add, [next(params) * x for x in logs]))
            for function, inside in factors:
                power = 1.0 if function == "exp" else next(params)
                term *= FUNCTIONS[function].build(build(inside)) ** power
            terms.append(weight * term)
        return reduce(add, terms)

    root = build(structure)
    names, columns = (sorted(root.names(kind), key=int) for kind in ("parameter", "column"))
    return TapeCurve(root, names, columns)


def with_parameters(terms: Terms, params: Array, fixed: Collection[int] = ()) -> Terms:
    """Write `params` into a trial formula, and freeze the exponents at the positions `fixed`."""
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
