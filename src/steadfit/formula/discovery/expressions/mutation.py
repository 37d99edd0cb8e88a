"""Mutation: forms of about the same size, with an offset or another function or grouping."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from steadfit.formula.discovery.expressions.fitting import Variables
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    WAVES,
    Factor,
    Free,
    Term,
    Terms,
    add_powers,
    exponent_key,
    form_key,
    is_integer,
    replace_sum,
    replace_term,
    splice,
    walk_sums,
)

_POWERS = (1.0, -1.0, 2.0, -2.0, 0.5, -0.5)
# Families of functions of similar shape, with the scale of argument at which they match best.
_FAMILIES = (
    {"rise": 1.3, "tanh": 1.0, "atan": 1.5, "erf": 0.9, "log1p": 4.0, "sin": 0.8},
    {"expm1": 1.0, "sinh": 1.6, "tan": 0.7, "asin": 0.5},
)
_WRAPPERS = ("asin", "atan", "tanh", "log1p", "rise", "expm1", "sin")
_SMALL = 3  # Only a form with at most this many weights is wrapped in a function.


def mutate(form: Terms, variables: Variables, n_weights: int) -> Iterator[Terms]:
    """Yield every mutation of a form that has `n_weights` weights.

    A mutation frees exponents, adds a constant, regroups terms, changes a function or a power, or
    wraps a small form in a function. It tries structures that adding a term cannot reach.
    """
    yield variables.free_exponents(form)
    if not any(term.is_constant for term in form):
        yield (*variables.free_exponents(form), Term(form[0].weight, variables.no_powers))
    for path, terms, function in walk_sums(form):
        for new in _regroup(terms, variables):
            yield replace_sum(form, path, new)
        for i, term in enumerate(terms):
            for other in _mutate_term(term, variables, function):
                yield replace_term(form, path, i, other)
    if n_weights <= _SMALL and (len(form) > 1 or form[0].factors):
        largest = float(np.abs(variables.value(form)).max())
        inner = tuple(term.scale(0.9 / largest) for term in form) if largest else ()
        for function in _WRAPPERS:
            yield (Term(largest, variables.no_powers, (Factor(function, inner),)),)


def _mutate_term(term: Term, variables: Variables, function: str | None) -> Iterator[Term]:
    if not (function in WAVES and term.is_constant):
        yield term._replace(powers=variables.free_powers(term))
    for j, factor in enumerate(term.factors):
        for other in _mutate_factor(factor, variables):
            yield term._replace(factors=splice(term.factors, j, other))


def _mutate_factor(factor: Factor, variables: Variables) -> Iterator[Factor]:
    """Yield the factor with another function or power, scaled to keep about its shape."""
    function, inner, power = factor
    one = Term(1.0, variables.no_powers)
    if function == "exp":
        reach = max(float(np.abs(variables.value(inner)).max()), 1.0)
        for new in (-1.0, -2.0, -0.5, 2.0):
            rate = 1 / new if inner[0].weight * new > 0 else 0.8 / new / reach
            yield Factor(BRACKET, (one, *(t.scale(rate) for t in inner)), new)
        yield Factor("expm1", tuple(t.scale(-1) for t in inner), -1.0)
        return
    yield factor._replace(power=Free(power))
    if function == BRACKET and power:
        for new in _POWERS:
            if new != power:
                yield from _change_power(factor, new, variables)
        return
    for new in (1.0, 2.0, 0.5):
        yield factor._replace(power=new if power > 0 else -new)
    for family in _FAMILIES:
        for other in family if function in family else ():
            rate = family[other] / family[function]
            yield Factor(other, tuple(t.scale(rate) for t in inner), power)
    if function in WAVES and not inner[0].is_constant:
        yield factor._replace(inner=(one.scale(0.01), *inner))
    if function in ("rise", "expm1"):  # The 1 in 1 − exp(−u) or exp(u) − 1 becomes a parameter.
        sign = -1 if function == "rise" else 1
        growth = one.scale(sign).times(Factor("exp", tuple(t.scale(sign) for t in inner)))
        yield Factor(BRACKET, (one.scale(-sign), growth), power)


def _change_power(factor: Factor, new: float, variables: Variables) -> Iterator[Factor]:
    """Yield (a + b)^p with p changed to `new`, and b rescaled to keep about the same curve."""
    first, *rest = factor.inner
    ratios = variables.value(tuple(rest)) / variables.term_value(first)
    wanted = np.abs(1 + ratios) ** (factor.power / new) - 1
    rate = float(ratios @ wanted / (ratios @ ratios))
    if not is_integer(new) or new < 0:
        rate /= max(-float((rate * ratios).min()) / 0.95, 1.0)
    # The first term's monomial is factored out, so that it keeps the bracket's old power.
    if np.isfinite(rate) and not first.factors:
        inner = [term.scale(rate).divide(first.powers) for term in rest]
        bent = Factor(BRACKET, (Term(first.weight, variables.no_powers), *inner), new)
        powers = add_powers(variables.no_powers, first.powers, factor.power)
        yield Factor(BRACKET, (Term(1.0, powers, (bent,)),))


def _regroup(terms: Terms, variables: Variables) -> Iterator[Terms]:
    for i, j in combinations(range(len(terms)), 2):
        for a, b in (i, j), (j, i):
            yield from _complete_square(terms, a, b, variables)
    for i, term in enumerate(terms):
        for j, factor in enumerate(term.factors):
            others = splice(term.factors, j)
            if len(terms) > 1:
                yield _factor_out(terms, factor, variables)
            if others and exponent_key([factor.power]) == (1,) and factor.function == BRACKET:
                # The other factors may belong to only one of the bracket's terms.
                for k, part in enumerate(factor.inner):
                    bracket = Factor(BRACKET, splice(factor.inner, k, part.times(*others)))
                    yield splice(terms, i, term._replace(factors=(bracket,)))


def _factor_out(terms: Terms, factor: Factor, variables: Variables) -> Terms:
    """Return the sum with `factor` moved outside it, so that a·f + b becomes (a + b)·f."""

    def kind(one: Factor) -> object:
        return one.function, form_key(one.inner)

    bare = [
        t._replace(factors=tuple(f for f in t.factors if kind(f) != kind(factor))) for t in terms
    ]
    return (Term(1.0, variables.no_powers, (Factor(BRACKET, tuple(bare)), factor)),)


def _complete_square(terms: Terms, a: int, b: int, variables: Variables) -> Iterator[Terms]:
    """Complete the square: A + B + B²/4A is A(1 + B/2A)². It is tried where that saves a term."""
    first, second = terms[a], terms[b]
    if first.factors or second.factors or not first.weight:
        return
    ratio = Term(second.weight / first.weight / 2, add_powers(second.powers, first.powers, -1.0))
    last = add_powers(second.powers, ratio.powers)
    rest = [t for i, t in enumerate(terms) if i not in (a, b) and (t.factors or t.powers != last)]
    if len(rest) < len(terms) - 2 or (len(terms) == 2 and set(map(abs, ratio.powers)) <= {0, 1}):
        square = Factor(BRACKET, (Term(1.0, variables.no_powers), ratio), 2.0)
        yield (first.times(square), *rest)
