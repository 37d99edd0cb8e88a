"""Printing a form as formula text in the table's units, and reading an expression as a form."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

import numpy as np

from steadfit.formula.discovery.expressions.fitting import Variables
from steadfit.formula.discovery.expressions.forms import (
    BRACKET,
    FUNCTIONS,
    WAVES,
    Factor,
    Free,
    Term,
    Terms,
    add_powers,
    common_powers,
    exponent_key,
    form_key,
    is_integer,
    safe_power,
)
from steadfit.formula.language.expression import Node, evaluate
from steadfit.formula.language.statements import quote_name


def format_form(
    terms: Terms, variables: Variables, columns: Sequence[str], taken: Collection[str]
) -> tuple[str, dict[str, float]]:
    """Return the text of a form, and its parameters, whose names are none of those `taken`.

    It raises an `ArithmeticError` if a parameter is too large to hold in the table's units.
    """
    printer = _FormPrinter(columns)
    text = printer.sum(_in_table_units(terms, variables.scales.tolist()), None)
    totals, names = Counter(letter for letter, _ in printer.parameters), list[str]()
    lowered = {name.casefold() for name in taken}
    order = [int(place) for place in re.findall(r"\0(\d+)\0", text)]
    for letter, value in map(printer.parameters.__getitem__, order):
        if not math.isfinite(value):
            raise OverflowError
        options = [letter] * (totals[letter] == 1) + [f"{letter}{i}" for i in range(1, 1000)]
        names.append(next(n for n in options if n not in names and n not in lowered))
    values, waiting = [printer.parameters[i][1] for i in order], iter(names)
    text = re.sub(r"\0\d+\0", lambda _: next(waiting), text)
    return text, dict(zip(names, values, strict=True))


def _in_table_units(terms: Terms, scales: list[float]) -> Terms:
    """Return the form for unscaled columns, with each bracket's first weight scaled to ±1."""
    found = []
    for weight, powers, factors in terms:
        weight *= math.prod(scale**-power for scale, power in zip(scales, powers, strict=True))
        parts = []
        for function, unitless, power in factors:
            inner = _in_table_units(unitless, scales)
            if function == BRACKET:
                inner = tuple(sorted(inner, key=lambda term: form_key((term,))))
                below = _denominator(inner, power)
                if any(below):  # As x/(1 + b*x), and not 1/(1 + b/x).
                    inner = tuple(term.divide(below) for term in reversed(inner))
                    powers = add_powers(powers, below, power)
                size = inner[0].weight if is_integer(power) else abs(inner[0].weight)
                inner = tuple(term.scale(1 / size) for term in inner)
                weight *= safe_power(size, power)
            parts.append(Factor(function, inner, power))
        found.append(Term(weight, powers, tuple(parts)))
    return tuple(found)


def _denominator(inner: Terms, power: float) -> tuple[float, ...]:
    """Return m's exponents if (`inner`)^`power` divides by a + c·m, where m is like 1/x, or ()."""
    powers = inner[-1].powers
    plain = len(inner) == 2 and inner[0].is_constant and not inner[1].factors
    whole = all(is_integer(p) and p <= 0 for p in (*powers, power))
    return powers if plain and whole else ()


class _FormPrinter:
    """Prints a form with numbered placeholders for parameters, and signs in the text."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = [quote_name(name) for name in columns]
        self.parameters: list[tuple[str, float]] = []

    def sum(self, terms: Terms, function: str | None) -> str:
        common = common_powers(terms) if len(terms) > 1 and function != BRACKET else ()
        if any(common):
            terms = tuple(term.divide(common) for term in terms)
        order = sorted(
            range(len(terms)),
            key=lambda i: (function in WAVES and terms[i].is_constant, terms[i].weight < 0),
        )
        text = ""
        for i in order:
            is_signed = terms[i].is_constant and len(terms) == 1
            letter = None if function == BRACKET and i == 0 else _letter(function, terms[i])
            sign = " - " if terms[i].weight < 0 and not is_signed else " + "
            text += sign + self._term(terms[i].scale(-1 if sign == " - " else 1), letter)
        text = text[3:] if text.startswith(" + ") else f"-{text[3:]}"
        if not any(common):
            return text
        numerator, below = self._monomial(common)
        return _fraction([*numerator, f"({text})"], below)

    def _term(self, term: Term, letter: str | None) -> str:
        weight = [self._parameter(letter, term.weight)] if letter else []
        numerator, below = self._monomial(term.powers)
        for function, inner, power in term.factors:
            if function == "rise":
                text = f"(1 - exp({self.sum(tuple(t.scale(-1) for t in inner), function)}))"
            else:
                templates = {"expm1": "(exp(%s) - 1)", "exp1p": "(1 + exp(%s))"}
                templates |= {"log1p": "log(1 + %s)"}
                text = templates.get(function, f"{function}(%s)") % self.sum(inner, function)
            (below if power < 0 else numerator).append(self._power(text, power))
        return _fraction([*weight, *numerator], below)

    def _monomial(self, powers: Sequence[float]) -> tuple[list[str], list[str]]:
        sides: dict[bool, list[str]] = {False: [], True: []}
        roots: dict[bool, list[str]] = {False: [], True: []}
        for name, power, mark in zip(self.columns, powers, exponent_key(powers), strict=True):
            if abs(mark) == 0.5:
                roots[power < 0].append(name)
            elif mark:
                sides[power < 0].append(self._power(name, power))
        for is_below, names in roots.items():
            sides[is_below] += [f"sqrt({'*'.join(names)})"] if names else []
        return sides[False], sides[True]

    def _power(self, base: str, power: float) -> str:
        """Return the text of a power, without the exponent's sign."""
        if type(power) is Free:
            return f"{base}^{self._parameter('n', abs(power))}"
        if abs(power) == 0.5:
            return f"sqrt{base}" if base.startswith("(") else f"sqrt({base})"
        if abs(power) % 0.25:
            return f"{base}^({Fraction(abs(power)).limit_denominator(12)})"
        return base if abs(power) == 1 else f"{base}^{abs(power):g}"

    def _parameter(self, letter: str, value: float) -> str:
        self.parameters.append((letter, value))
        return f"\0{len(self.parameters) - 1}\0"


def _letter(function: str | None, term: Term) -> str:
    if function in WAVES:
        return "phase" if term.is_constant else "w"
    return "a" if function is None else "b" if function == BRACKET else "k"


def _fraction(numerator: list[str], below: list[str]) -> str:
    top, bottom = "*".join(numerator) or "1", "*".join(below)
    return top if not below else f"{top}/{bottom}" if len(below) == 1 else f"{top}/({bottom})"


def to_form(node: Node, values: Mapping[str, float], variables: Variables, position: int) -> Terms:
    """Return a fitted expression of one column as a form, or no terms if it cannot be one.

    A parameter that appears twice in the expression becomes two independent parameters.
    """
    no_powers = variables.no_powers

    def read(node: Node) -> Terms:
        if not node.varies:
            return (Term(float(evaluate(node, values, {})), no_powers),)
        if node.op == "column":
            return (Term(float(variables.scales[position]), variables.column_powers(position)),)
        parts = [read(arg) for arg in node.args]
        if node.op in ("add", "sub", "neg"):
            last = tuple(term.scale(1 if node.op == "add" else -1) for term in parts.pop())
            return (*parts[0], *last) if parts else last
        if node.op in ("mul", "div"):
            power = 1.0 if node.op == "mul" else -1.0
            factors = [Factor(BRACKET, parts[0]), Factor(BRACKET, parts[1], power)]
        elif node.op == "sqrt":
            factors = [Factor(BRACKET, parts[0], 0.5)]
        elif node.op == "pow" and not node.args[1].varies:
            power = parts[1][0].weight
            factors = [Factor(BRACKET, parts[0], Free(power) if node.args[1].parameters else power)]
        elif node.op in FUNCTIONS:
            factors = [Factor(node.op, parts[0])]
        else:
            raise LookupError
        return (Term(1.0, no_powers, tuple(factors)),)

    try:
        with np.errstate(all="ignore"):
            return variables.canonicalise(read(node))
    except LookupError:
        return ()
