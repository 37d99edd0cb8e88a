"""The columns divided by their geometric means, and the evaluation of a form on them."""

import math

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FUNCTIONS,
    WAVES,
    Factor,
    Free,
    Term,
    Terms,
    canonical_form,
    exponent_key,
    walk_sums,
)
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import column, evaluate

_LOG_OF_ZERO = -1e4  # Any exponent that matters makes zero of it, and no product is NaN.
_FIXED_INSIDE = (*WAVES, "log")
_VALUES = {name: function.build(column("u")) for name, function in FUNCTIONS.items()}
_DERIVATIVES = {name: gradient(node, [column("u")])[0] for name, node in _VALUES.items()}


class Variables:
    def __init__(self, x: Array) -> None:
        """Scale the columns `x` (columns, n), of which none may be all zeros."""
        self.scales = np.array([np.exp(np.log(np.abs(row[row != 0])).mean()) for row in x])
        self.values: Array = x / self.scales[:, None]
        self.positive = tuple(bool(row.min() > 0) for row in x)
        self.non_negative = tuple(bool(row.min() >= 0) for row in x)
        with np.errstate(all="ignore"):
            self.logs: Array = np.maximum(np.log(np.abs(self.values)), _LOG_OF_ZERO)
        self.no_powers = (0.0,) * len(x)
        self._monomials: dict[tuple[float, ...], Array] = {}

    def __len__(self) -> int:
        return len(self.values)

    def column_powers(self, position: int, power: float = 1.0) -> tuple[float, ...]:
        """Return the exponents of a monomial in one column."""
        return tuple(power if i == position else 0.0 for i in range(len(self)))

    def canonicalise(self, terms: Terms) -> Terms:
        """Return the canonical form, or no terms if one of its values is not finite."""
        try:
            terms = canonical_form(terms, self.positive)
        except (ArithmeticError, ValueError):
            return ()
        values = (t.weight + sum(t.powers) for _, inner, _ in walk_sums(terms) for t in inner)
        return terms if math.isfinite(sum(values)) else ()

    def monomial(self, powers: tuple[float, ...]) -> Array:
        """Return a monomial's values, for fixed exponents. They are cached: do not alter them."""
        if (found := self._monomials.get(powers)) is None:
            found = self._monomials[powers] = self._product(powers)
        return found

    def value(self, terms: Terms) -> Array:
        return np.add.reduce([self.term_value(term) for term in terms])

    def term_value(self, term: Term) -> Array:
        is_fixed = exponent_key(term.powers) == term.powers
        found = term.weight * (self.monomial if is_fixed else self._product)(term.powers)
        for function, inner, power in term.factors:
            found = found * function_value(function, self.value(inner)) ** float(power)
        return found

    def fittable_columns(self, term: Term) -> list[int]:
        """Return the columns whose exponents in this term can be fitted."""
        powers = enumerate(term.powers)
        return [i for i, p in powers if self.positive[i] or (self.non_negative[i] and p > 0)]

    def free_powers(self, term: Term) -> tuple[float, ...]:
        """Return the term's exponents, with those that can be fitted set free."""
        fittable = self.fittable_columns(term)
        return tuple([Free(p) if i in fittable else p for i, p in enumerate(term.powers)])

    def free_exponents(self, terms: Terms, function: str | None = None) -> Terms:
        """Return the form with its columns' exponents set free.

        Those in a wave or a logarithm stay as they are. So do those of one term in each bracket,
        which the exponents outside the bracket stand for.
        """
        kept = -1
        if function == BRACKET:
            kept = min(range(len(terms)), key=lambda i: Free in map(type, terms[i].powers))
        found = []
        for i, term in enumerate(terms):
            powers = term.powers if i == kept else self.free_powers(term)
            factors = [
                Factor(
                    name,
                    inner if name in _FIXED_INSIDE else self.free_exponents(inner, name),
                    power,
                )
                for name, inner, power in term.factors
            ]
            found.append(Term(term.weight, powers, tuple(factors)))
        return tuple(found)

    def _product(self, powers: tuple[float, ...]) -> Array:
        found = np.ones(self.values.shape[1])
        for values, power in zip(self.values, powers, strict=True):
            if power:
                found = found * values ** float(power)
        return found


def function_value(function: str, inside: Array) -> Array:
    return evaluate(_VALUES[function], {}, {"u": inside}) if function else inside


def function_derivative(function: str, inside: Array) -> Array:
    return evaluate(_DERIVATIVES[function], {}, {"u": inside})
