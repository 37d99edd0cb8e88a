"""The expressions that symbolic regression tries, and their canonical form.

A form is a sum of terms. A term is a weight, times a power of each column, times factors, and a
factor is a power of a function of another form. Every term has its own weight, so a change of units
changes the weights and never the form.
"""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from steadfit.formula.language.expression import Node, apply

#: The exponents of a monomial, one for each column.
Powers = tuple[float, ...]


class Free(float):
    """An exponent that is fitted as a parameter. An exponent that is a plain float is fixed."""


class Factor(NamedTuple):
    function: str  # A key of FUNCTIONS.
    inner: "Terms"
    power: float = 1.0

    @property
    def period(self) -> float | None:
        """Return the period in the function's argument, or None if it is not periodic."""
        if self.function in WAVES:
            return 2 * math.pi if self.power % 2 else math.pi
        return math.pi if self.function == "tan" else None


class Term(NamedTuple):
    weight: float
    powers: Powers
    factors: tuple[Factor, ...] = ()

    @property
    def is_constant(self) -> bool:
        return not self.factors and not any(exponent_key(self.powers))

    def scale(self, by: float) -> "Term":
        return Term(self.weight * by, self.powers, self.factors)

    def divide(self, monomial: Powers) -> "Term":
        return Term(self.weight, add_powers(self.powers, monomial, -1.0), self.factors)

    def times(self, *factors: Factor) -> "Term":
        return Term(self.weight, self.powers, (*self.factors, *factors))


Terms = tuple[Term, ...]
#: The path to an inner sum: a term's position, then a factor's, and so on.
Path = tuple[int, ...]


class Unary(NamedTuple):
    build: Callable[[Node], Node]
    complexity: float
    #: The sign s and the function g for which f(−u) = s·g(u), if there are any.
    reflection: tuple[float, str] | None = None


# A complexity is a description length: twice the logarithm of the prior odds against a choice.
BRACKET = ""
FUNCTIONS = {
    BRACKET: Unary(lambda u: u, 1.5),
    "exp": Unary(partial(apply, "exp"), 2.5),
    "log": Unary(partial(apply, "log"), 3.5),
    "sin": Unary(partial(apply, "sin"), 3.5, (-1, "sin")),
    "cos": Unary(partial(apply, "cos"), 3.5, (1, "cos")),
    "rise": Unary(lambda u: -apply("expm1", -u), 3.5, (-1, "expm1")),
    "expm1": Unary(partial(apply, "expm1"), 4, (-1, "rise")),
    "exp1p": Unary(lambda u: 1 + apply("exp", u), 5),
    "tanh": Unary(partial(apply, "tanh"), 5.5, (-1, "tanh")),
    "log1p": Unary(partial(apply, "log1p"), 6),
    "atan": Unary(partial(apply, "atan"), 6, (-1, "atan")),
    "asin": Unary(partial(apply, "asin"), 6, (-1, "asin")),
    "tan": Unary(partial(apply, "tan"), 7, (-1, "tan")),
    "sinh": Unary(partial(apply, "sinh"), 7, (-1, "sinh")),
    "cosh": Unary(partial(apply, "cosh"), 7, (1, "cosh")),
    "erf": Unary(partial(apply, "erf"), 8, (-1, "erf")),
}
WAVES = ("sin", "cos")
#: The functions that are nearly u where u is small.
NEARLY_LINEAR = ("rise", "expm1", "tanh", "log1p", "atan", "asin", "tan", "sinh", "erf", "sin")

FREE = 99.0  # Stands for a `Free` exponent in a key.
#: The exponents that are usual in scientific laws, and the complexity of each.
EXPONENTS: dict[float, float] = {
    0.0: 0, 1.0: 1.5, -1.0: 1.75, 2.0: 2.5, -2.0: 3, 0.5: 4, -0.5: 4.25, 3.0: 4.5, -3.0: 5,
    4.0: 6, -4.0: 7, 1.5: 7, -1.5: 7, 5.0: 8, -5.0: 8, 6.0: 8.5, -6.0: 8.5,
    1 / 3: 8.5, -1 / 3: 9, 2 / 3: 9, -2 / 3: 9.5, 2.5: 9, -2.5: 9.5, 0.25: 9.5, -0.25: 10,
}  # fmt: skip
FREE_COMPLEXITY, _ODD_COMPLEXITY = 4.0, 12.0
_CHOICE = 0.7  # A monomial's complexity grows by this for each column beyond the first.
_FINEST = 12  # A fixed exponent is a whole number of twelfths.


def exponent_key(powers: Iterable[float]) -> Powers:
    return tuple([FREE if type(power) is Free else power for power in powers])


def form_key(terms: Terms) -> tuple[Any, ...]:
    """Return a key that two forms share if they differ only in their parameters' values."""
    return tuple(sorted(map(_term_key, terms)))


def _term_key(term: Term) -> tuple[Any, ...]:
    powers = exponent_key(term.powers)
    factors = sorted(map(_factor_key, term.factors)) if term.factors else ()
    return tuple(factors), monomial_complexity(powers), powers


def _factor_key(factor: Factor) -> tuple[Any, ...]:
    function, inner, power = factor
    return function, FREE if type(power) is Free else power, form_key(inner)


def exponent_complexity(power: float) -> float:
    return FREE_COMPLEXITY if power == FREE else EXPONENTS.get(power, _ODD_COMPLEXITY)


def power_complexity(power: float) -> float:
    """Return the score's penalty for raising a factor to `power`: 0 for 1, 2 for a square root."""
    usual = 0 if power == FREE else EXPONENTS[1.0]
    return 2.0 if abs(power) == 0.5 else exponent_complexity(power) - usual


@lru_cache(maxsize=2**14)
def monomial_complexity(powers: Powers) -> float:
    return sum(map(exponent_complexity, powers))


def wave_complexity(rate: Any) -> Any:
    """Return the complexity of a frequency. High ones cost more, as more of them are tried."""
    return 2 * np.log1p(abs(rate))


class Size(NamedTuple):
    """A trial formula's size: its counts of coefficients and fitted exponents, and complexity."""

    weights: int
    exponents: int
    complexity: float

    @property
    def n_parameters(self) -> int:
        return self.weights + self.exponents


def form_size(terms: Terms) -> Size:
    weights, exponents, complexity = len(terms), 0, 0.0
    rows = [exponent_key(term.powers) for term in terms]
    for term, powers in zip(terms, rows, strict=True):
        exponents += powers.count(FREE)
        complexity += monomial_complexity(powers) + _CHOICE * (len(powers) - 1) * any(powers)
        for function, inner, power in term.factors:
            inside, is_free = form_size(inner), type(power) is Free
            weights += inside.weights - (function == BRACKET)
            exponents += inside.exponents + is_free
            complexity += inside.complexity + FUNCTIONS[function].complexity
            complexity += power_complexity(FREE if is_free else power)
            if function in WAVES:
                rates = (part.weight for part in inner if not part.is_constant)
                complexity += float(sum(map(wave_complexity, rates)))
    if len(terms) > 1:
        complexity -= (len(terms) - 1) * monomial_complexity(common_powers(terms))
    return Size(weights, exponents, complexity)


def _exponents_by_column(terms: Terms) -> Iterable[Powers]:
    return zip(*(exponent_key(term.powers) for term in terms), strict=True)


def common_powers(terms: Terms) -> Powers:
    """Return the fixed exponents that all the terms share, with zero for the other columns."""
    columns = _exponents_by_column(terms)
    return tuple([c[0] if c[0] != FREE and c.count(c[0]) == len(c) else 0.0 for c in columns])


def walk_sums(terms: Terms, path: Path = (), function: str | None = None) -> Iterable[Any]:
    """Yield (path, terms, enclosing function) for a trial formula and each sum nested in it."""
    yield path, terms, function
    for i, term in enumerate(terms):
        for j, factor in enumerate(term.factors):
            yield from walk_sums(factor.inner, (*path, i, j), factor.function)


def all_terms(terms: Terms) -> Iterable[Term]:
    return (term for _, inner, _ in walk_sums(terms) for term in inner)


def columns_in(terms: Terms) -> set[int]:
    return {i for term in all_terms(terms) for i, power in enumerate(term.powers) if power}


def splice(items: tuple[Any, ...], position: int, *new: Any) -> tuple[Any, ...]:
    """Return the items with the `new` ones, or none, in place of the one at `position`."""
    return (*items[:position], *new, *items[position + 1 :])


def replace_sum(terms: Terms, path: Path, new: Terms) -> Terms:
    if not path:
        return new
    i, j = path[:2]
    term, factor = terms[i], terms[i].factors[j]
    factor = Factor(factor.function, replace_sum(factor.inner, path[2:], new), factor.power)
    return splice(terms, i, Term(term.weight, term.powers, splice(term.factors, j, factor)))


def replace_term(form: Terms, path: Path, position: int, *new: Term) -> Terms:
    """Return the form with the `new` terms, or none, in place of one term of the sum at `path`."""
    return replace_sum(form, path, splice(sum_at(form, path), position, *new))


def sum_at(terms: Terms, path: Path) -> Terms:
    return sum_at(terms[path[0]].factors[path[1]].inner, path[2:]) if path else terms


def add_powers(powers: Powers, by: Powers, times: float = 1.0) -> Powers:
    """Return the exponents of a product of monomials, `powers` × `by` to the power `times`."""
    pairs = zip(powers, by, strict=True)
    return tuple([_plus(p, _times(q, times)) if q or type(q) is Free else p for p, q in pairs])


def _plus(p: float, q: float) -> float:
    return _exponent(p + q, type(p) is Free or type(q) is Free)


def _times(p: float, q: float) -> float:
    return _exponent(p * q, type(p) is Free or type(q) is Free)


def _exponent(value: float, is_free: bool) -> float:
    parts = round(value * _FINEST)
    return Free(value) if is_free or abs(value * _FINEST - parts) > 1e-9 else parts / _FINEST


def primitive_powers(powers: Powers) -> Powers:
    """Return the smallest whole exponents in proportion to these, as x/z for x²/z²."""
    twelfths = np.rint(np.multiply(powers, _FINEST)).astype(int)
    if not twelfths.any():
        return powers
    unit = np.gcd.reduce(twelfths) * np.sign(twelfths[twelfths != 0][0])
    return tuple((twelfths / unit + 0.0).tolist())


def is_integer(power: float) -> bool:
    return type(power) is not Free and power % 1 == 0


def safe_power(value: float, power: float) -> float:
    """Return the power of a value, or of its magnitude unless the exponent is an integer."""
    return float(value**power if is_integer(power) else abs(value) ** power)


def canonical_form(terms: Terms, positive: tuple[bool, ...]) -> Terms:
    """Return the canonical form, so that forms equal by simple algebra are fitted only once.

    Like terms are merged, needless brackets are multiplied out, and terms and factors are sorted.
    `positive` says which columns may take any exponent. An overflow raises `ArithmeticError`.
    """
    found: dict[tuple[Any, ...], Term] = {}
    for given in terms:
        if given.weight == 0:
            continue
        for term in _canonical_term(given, positive) if given.factors else (given,):
            key = _term_key(term)
            if key in found and not term.factors and FREE not in key[-1]:
                found[key] = Term(found[key].weight + term.weight, term.powers)
            else:
                found[(*key, len(found)) if key in found else key] = term
    return tuple([found[key] for key in sorted(found) if found[key].weight])


def _canonical_term(term: Term, positive: tuple[bool, ...]) -> Terms:
    weight, powers, pending = term.weight, term.powers, list(term.factors)
    factors, growth = [], []
    while pending:
        function, inner, power = pending.pop()
        inner = canonical_form(inner, positive)
        if function == "exp":
            weight *= math.exp(sum(t.weight * power for t in inner if t.is_constant))
            growth += [t.scale(power) for t in inner if not t.is_constant]
        elif function == BRACKET and len(inner) == 1 and not _shares_exponent(inner[0], power):
            weight *= safe_power(inner[0].weight, power)
            powers = add_powers(powers, inner[0].powers, power)
            pending += [f._replace(power=_times(f.power, power)) for f in inner[0].factors]
        elif (power or type(power) is Free) and not all(t.is_constant for t in inner):
            size, factor = _canonical_factor(function, inner, power)
            weight *= safe_power(size, power)
            factors.append(factor)
    if exponent := canonical_form(tuple(growth), positive):
        factors.append(Factor("exp", exponent))
    if len(factors) == 1 and _factor_key(factors[0])[:2] == (BRACKET, 1):
        shared = FREE in exponent_key(powers)  # Multiplying out would duplicate a free exponent.
        if not shared:
            parts = factors[0].inner
            return tuple(Term(weight * w, add_powers(powers, p), f) for w, p, f in parts)
    if any(factor.function == BRACKET for factor in factors):
        powers, factors = _factor_out_powers(powers, factors, positive)
    return (Term(weight, powers, tuple(sorted(factors, key=_factor_key))),)


def _shares_exponent(term: Term, power: float) -> bool:
    """Return whether one free exponent serves several columns, as in (x/z)^n."""
    plain = not term.factors and FREE not in exponent_key(term.powers)
    return type(power) is Free and plain and sum(map(bool, term.powers)) > 1


def _canonical_factor(function: str, inner: Terms, power: float) -> tuple[float, Factor]:
    """Return a factor as a number times its canonical form. A bracket's largest weight is 1."""
    if function == BRACKET:
        first = max(range(len(inner)), key=lambda i: abs(inner[i].weight))
        size = inner[first].weight if is_integer(power) else abs(inner[first].weight)
        inner = (inner[first], *splice(inner, first))
        inner = tuple([Term(w / size, p, f) for w, p, f in inner])
        return size, Factor(function, inner, power)
    sign, reflection = 1.0, FUNCTIONS[function].reflection
    leading = next(term for term in inner if not term.is_constant)
    if reflection and leading.weight < 0 and is_integer(power):
        (sign, function), inner = reflection, tuple([term.scale(-1) for term in inner])
    if function in WAVES and inner[0].is_constant and is_integer(power):
        quarters = inner[0].weight / (math.pi / 2) + (function == "cos")
        if abs(quarters - round(quarters)) < 1e-12:
            halves, odd = divmod(round(quarters), 2)
            return sign * (-1.0) ** halves, Factor(WAVES[odd], inner[1:], power)
        phase = math.remainder(quarters, 4) * math.pi / 2
        function, inner = "sin", (inner[0]._replace(weight=phase), *inner[1:])
    return sign, Factor(function, inner, power)


def _factor_out_powers(
    powers: Powers, factors: list[Factor], positive: tuple[bool, ...]
) -> tuple[Powers, list[Factor]]:
    """Move powers of the columns into or out of the brackets, so that the term is simplest."""
    places = [i for i, f in enumerate(factors) if not f.function and type(f.power) is not Free]
    if not places:
        return powers, factors
    by_bracket = [_exponents_by_column(factors[i].inner) for i in places]
    by_column = zip(exponent_key(powers), zip(*by_bracket, strict=True), positive, strict=True)
    outer = tuple(factors[i].power for i in places)
    moves = [
        _simplest_factoring(power, outer, inner) if movable else (0.0,) * len(places)
        for power, inner, movable in by_column
    ]
    for i, by in zip(places, zip(*moves, strict=True), strict=True):
        if any(by):
            inner = tuple([term.divide(by) for term in factors[i].inner])
            powers = add_powers(powers, by, factors[i].power)
            factors[i] = factors[i]._replace(inner=inner)
    return powers, factors


@lru_cache(maxsize=2**14)
def _simplest_factoring(own: float, outer: Powers, inner: tuple[Powers, ...]) -> Powers:
    """Return the power of one column to factor out of each bracket, for the least complexity.

    The column has the exponent `own` outside the brackets, and the exponents `inner` in each
    bracket's terms. `outer` holds the power to which each bracket is raised.
    """

    def length(moves: Powers) -> tuple[float, float]:
        left = own + sum(p * move for p, move in zip(outer, moves, strict=True))
        rest = [
            p if p == FREE else _plus(p, -move)
            for powers, move in zip(inner, moves, strict=True)
            for p in powers
        ]
        left = FREE if own == FREE else _exponent(left, False)
        mixed = min(rest) < 0 < max(rest)  # 1 + x² reads better than 1/x + x.
        return monomial_complexity((left, *rest)) + 2 * mixed, left

    return min(product(*(sorted({0.0, *powers} - {FREE}) for powers in inner)), key=length)
