"""Parsing the text of a formula into expressions. Only the listed kinds of syntax are accepted."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Protocol

from steadfit.core.errors import SteadfitError
from steadfit.core.syntax import parse
from steadfit.core.text import counted, listed, nearest, quoted
from steadfit.formula.language.complex_pairs import PARTS, UNIT, complex_part, lower_complex
from steadfit.formula.language.expression import NUMPY, SPECIAL, Node, apply, constant, deferred
from steadfit.formula.language.treatments import backtick_levels, level_test

#: A resolver returns the node for a name, and is told whether the name stood in backticks.
Resolver = Callable[[str, bool], Node]


class Levels(Protocol):
    """Gives the nodes for a formula's treatments."""

    def indexed(self, name: str, treatment: str) -> Node:
        """Return the parameter `name[treatment]`."""

    def is_level(self, treatment: str, level: str) -> Node:
        """Return 1 in the rows that have this level, and 0 in the others."""


@dataclass(frozen=True)
class Function:
    """A function that a formula may call, with from `least` to `most` arguments."""

    build: Callable[..., Node]
    least: int = 1
    most: float = 1


def _variadic(op: str) -> Function:
    return Function(lambda *args: reduce(partial(apply, op), args), 2, math.inf)


def _sinc(a: Node) -> Node:
    """Return sin(a)/a, by its series near zero, where the quotient's derivative is inexact."""
    near = apply("lt", apply("abs", a), 1e-3)
    return apply("where", near, 1 - a**2 / 6 + a**4 / 120, apply("sin", a) / a)


def _bessel(kind: str, order: Node, a: Node) -> Node:
    if order.op != "constant" or order.value not in (0, 1):
        raise SteadfitError(f"The order of bessel{kind}(order, x) must be 0 or 1.")
    return apply(f"{kind}{order.value:.0f}", a)


_UNARY = [*NUMPY, *(op for op in SPECIAL if op != "digamma"), "erf", "erfc", "lambertw"]
FUNCTIONS: dict[str, Function] = {
    **{op: Function(partial(apply, op)) for op in _UNARY},
    "min": _variadic("min"),
    "max": _variadic("max"),
    "pow": Function(partial(apply, "pow"), 2, 2),
    "atan2": Function(partial(apply, "atan2"), 2, 2),
    "where": Function(partial(apply, "where"), 3, 3),
    **{op: Function(partial(complex_part, op)) for op in PARTS},
    **{f"bessel{kind}": Function(partial(_bessel, kind), 2, 2) for kind in "jik"},
    "convolve": Function(partial(deferred, "convolve"), 3, 3),
    "sinc": Function(_sinc),
    "normcdf": Function(lambda a: 0.5 * apply("erfc", a * -math.sqrt(0.5))),
    "exp2": Function(lambda a: 2**a),
    "sec": Function(lambda a: 1 / apply("cos", a)),
    "csc": Function(lambda a: 1 / apply("sin", a)),
    "cot": Function(lambda a: 1 / apply("tan", a)),
    "sech": Function(lambda a: 1 / apply("cosh", a)),
    "csch": Function(lambda a: 1 / apply("sinh", a)),
    "coth": Function(lambda a: 1 / apply("tanh", a)),
}
_SYNONYMS = {"ln": "log", "minimum": "min", "maximum": "max", "power": "pow", "arctan2": "atan2"}
_SYNONYMS |= {name: op for op, name in NUMPY.items() if name != op}
_SYNONYMS |= {"gammaln": "lgamma", "angle": "arg", "ndtr": "normcdf", "pnorm": "normcdf"}
_SYNONYMS |= {f"bessel{kind}{order}": f"{kind}{order}" for kind in "jik" for order in "01"}
FUNCTIONS |= {synonym: FUNCTIONS[name] for synonym, name in _SYNONYMS.items()}

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_RELATIONS: Mapping[type, str] = {ast.Lt: "<", ast.LtE: "<", ast.Gt: ">", ast.GtE: ">", ast.Eq: "="}
_COMPARISONS: Mapping[type, Callable[[Node, Node], Node]] = {
    ast.Lt: lambda a, b: apply("lt", a, b),
    ast.LtE: lambda a, b: apply("le", a, b),
    ast.Gt: lambda a, b: apply("lt", b, a),
    ast.GtE: lambda a, b: apply("le", b, a),
    ast.Eq: lambda a, b: apply("le", a, b) * apply("le", b, a),
    ast.NotEq: lambda a, b: apply("lt", a, b) + apply("lt", b, a),
}


def parse_expression(
    text: str, what: str, resolve: Resolver, shapes: Mapping[str, Function] | None = None
) -> Node:
    """Parse an expression that has no `=`. `what` is its noun in errors, such as "quantity"."""
    parsed = parse(backtick_levels(text), what)
    return Translator(what, text, parsed.backticked, resolve, shapes or {}).real(parsed.tree)


def parse_constraint(text: str, resolve: Resolver) -> list[tuple[Node, str, Node]]:
    """Parse a text such as "0 < a < b" into (left, relation, right) for each "<", ">" or "="."""
    parsed = parse(backtick_levels(text), "constraint")
    translator = Translator("constraint", text, parsed.backticked, resolve)
    match parsed.tree:
        case ast.Compare(first, ops, rest) if all(type(op) in _RELATIONS for op in ops):
            sides = [translator.real(side) for side in (first, *rest)]
            return [(sides[i], _RELATIONS[type(op)], sides[i + 1]) for i, op in enumerate(ops)]
    raise SteadfitError(
        f"The constraint {quoted(text)} must compare two sides by <, > or =, as in 'ka > CL/V'."
    )


@dataclass(frozen=True)
class Translator:
    """Turns a syntax tree into an expression graph. `what` is the noun for `text` in errors."""

    what: str
    text: str
    backticked: frozenset[str]
    resolve: Resolver
    #: The named shapes, which only a formula may call.
    shapes: Mapping[str, Function] = field(default_factory=dict)
    levels: Levels | None = None

    def build(self, tree: ast.expr) -> Node:
        node = self._translate(tree)
        if node.op == "constant" and not math.isfinite(node.value):
            raise self._error(f"{quoted(ast.unparse(tree))} is too large, or is not a number")
        return node

    def real(self, tree: ast.expr) -> Node:
        if (node := lower_complex(self.build(tree))) is None:
            raise self._error("its value is complex")
        return node

    def _translate(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(float(value)):
                return constant(value)
            case ast.Constant(complex() as value):
                return self.build(ast.Constant(value.imag)) * UNIT
            case ast.Name("pi") if "pi" not in self.backticked:
                return constant(math.pi)
            case ast.Name(name):
                return self.resolve(name, name in self.backticked)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.build(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.build(operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return apply(_ARITHMETIC[type(op)], self.build(left), self.build(right))
            case ast.Subscript(ast.Name(name), ast.Name(treatment)) if self.levels:
                return self.levels.indexed(name, treatment)
            case ast.Compare(ops=[op]) if self.levels and (test := level_test(tree)):
                holds = self.levels.is_level(*test)
                return holds if isinstance(op, ast.Eq) else 1 - holds
            case ast.Compare(first, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                values = [self.build(operand) for operand in (first, *rest)]
                tests = [_COMPARISONS[type(op)](*values[i : i + 2]) for i, op in enumerate(ops)]
                return reduce(partial(apply, "mul"), tests)
            case ast.Call(ast.Name(name), args, []):
                return self._call(name, args)
            case ast.Call():
                raise self._error("an operator such as * is missing before a bracket")
        raise self._error(
            "it may hold only numbers, names, + - * / ^, comparisons and calls of functions"
            + ', and treatments as in Vm[state] or (drug == "B")' * bool(self.levels)
        )

    def _call(self, name: str, args: Sequence[ast.expr]) -> Node:
        if name == "convolve" and self.what != "formula":
            raise self._error("'convolve' can be used only in the formula")
        if (function := FUNCTIONS.get(name) or self.shapes.get(name)) is None:
            close = nearest(name, [*FUNCTIONS, *self.shapes])
            known = listed(sorted(FUNCTIONS.keys() - _SYNONYMS.keys()), len(FUNCTIONS), quote=False)
            advice = f"Did you mean {quoted(close)}?" if close else f"The functions are {known}."
            raise self._error(
                f"there is no function {quoted(name)}. {advice} To multiply, write * before the "
                "bracket, and put a column's name that has brackets in backticks"
            )
        if not function.least <= len(args) <= function.most:
            more = " or more" if function.most > function.least else ""
            wanted = counted(function.least, "argument") + more
            raise self._error(f"{quoted(name)} takes {wanted}, not {len(args)}")
        return function.build(*(self.build(arg) for arg in args))

    def _error(self, reason: str) -> SteadfitError:
        return SteadfitError(f"Cannot read the {self.what} {quoted(self.text)}: {reason}.")
