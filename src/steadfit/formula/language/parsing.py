"""From the text of a formula to expressions. Only listed kinds of syntax are accepted."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from steadfit.core.errors import SteadfitError
from steadfit.core.syntax import parse
from steadfit.core.text import counted, listed, nearest, quoted
from steadfit.formula.language.expression import Node, apply, constant, parameter
from steadfit.formula.language.shapes import SHAPES, Use, name_parameters

#: Gives the node for a name, and is told whether the name stood in backticks.
Resolver = Callable[[str, bool], Node]


@dataclass(frozen=True)
class Function:
    """What a formula may call. `build` makes its expression from the arguments' expressions."""

    build: Callable[..., Node]
    least: int = 1
    most: float = 1


def _folding(op: str) -> Function:
    return Function(lambda *args: reduce(partial(apply, op), args), 2, math.inf)


_UNARY = (
    "abs sign sqrt exp expm1 log log10 log2 log1p sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh erf erfc"
)
FUNCTIONS: dict[str, Function] = {
    **{op: Function(partial(apply, op)) for op in _UNARY.split()},
    "min": _folding("min"),
    "max": _folding("max"),
    "pow": Function(partial(apply, "pow"), 2, 2),
    "atan2": Function(partial(apply, "atan2"), 2, 2),
    "where": Function(partial(apply, "where"), 3, 3),
    "exp2": Function(lambda a: 2**a),
    "sec": Function(lambda a: 1 / apply("cos", a)),
    "csc": Function(lambda a: 1 / apply("sin", a)),
    "cot": Function(lambda a: 1 / apply("tan", a)),
    "sech": Function(lambda a: 1 / apply("cosh", a)),
    "csch": Function(lambda a: 1 / apply("sinh", a)),
    "coth": Function(lambda a: 1 / apply("tanh", a)),
}
_SYNONYMS = {"ln": "log", "minimum": "min", "maximum": "max", "power": "pow"} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
FUNCTIONS |= {synonym: FUNCTIONS[name] for synonym, name in _SYNONYMS.items()}

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_COMPARISONS: Mapping[type, Callable[[Node, Node], Node]] = {
    ast.Lt: lambda a, b: apply("lt", a, b),
    ast.LtE: lambda a, b: apply("le", a, b),
    ast.Gt: lambda a, b: apply("lt", b, a),
    ast.GtE: lambda a, b: apply("le", b, a),
    ast.Eq: lambda a, b: apply("le", a, b) * apply("le", b, a),
    ast.NotEq: lambda a, b: apply("lt", a, b) + apply("lt", b, a),
}


def read_equation(
    text: str, left: Resolver, right: Resolver
) -> tuple[Node | None, Node, list[Use]]:
    """A formula's left side (None if there is no `=`), its right side, and the shapes in that."""
    parsed = parse(text, "formula")
    builder = partial(_Builder, "formula", text, parsed.backticked)
    new = name_parameters(parsed.tree)
    on_right = builder(lambda name, ticks: parameter(name) if name in new else right(name, ticks))
    match parsed.tree:
        case ast.Compare(first, [ast.Eq()], [second]):
            return builder(left).build(first), on_right.build(second), on_right.shapes
        case ast.Compare():
            raise SteadfitError(
                f"The formula {quoted(text)} must have a single = between its two sides. A "
                "comparison belongs inside where(x < x0, a, b)."
            )
    return None, on_right.build(parsed.tree), on_right.shapes


def read_expression(text: str, what: str, resolve: Resolver) -> Node:
    """An expression with no `=`, such as a derived quantity."""
    parsed = parse(text, what)
    return _Builder(what, text, parsed.backticked, resolve).build(parsed.tree)


@dataclass(frozen=True)
class _Builder:
    what: str
    text: str
    backticked: frozenset[str]
    resolve: Resolver
    shapes: list[Use] = field(default_factory=list)

    def build(self, tree: ast.expr) -> Node:
        node = self._translate(tree)
        if node.op == "constant" and not math.isfinite(node.value):
            raise self._refusal(f"{quoted(ast.unparse(tree))} is too large, or is not a number")
        return node

    def _translate(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(float(value)):
                return constant(value)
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
            case ast.Compare(first, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                values = [self.build(operand) for operand in (first, *rest)]
                tests = [_COMPARISONS[type(op)](*values[i : i + 2]) for i, op in enumerate(ops)]
                return reduce(partial(apply, "mul"), tests)
            case ast.Call(ast.Name(name), args, []):
                return self._call(name, args)
            case ast.Call():
                raise self._refusal("an operator such as * is missing before a bracket")
        raise self._refusal(
            "it may hold only numbers, names, + - * / ^, comparisons and calls of functions"
        )

    def _call(self, name: str, args: Sequence[ast.expr]) -> Node:
        if name in SHAPES and self.what == "formula":
            variable, *arguments = map(self.build, args)
            self.shapes.append(Use(name, variable, tuple(arguments)))
            return self.shapes[-1].node
        function = FUNCTIONS.get(name)
        if function is None:
            close = nearest(name, [*FUNCTIONS, *SHAPES.keys() - {name}])
            known = listed(sorted(FUNCTIONS.keys() - _SYNONYMS.keys()), len(FUNCTIONS), quote=False)
            advice = f"Did you mean {quoted(close)}?" if close else f"The functions are {known}."
            raise self._refusal(
                f"there is no function {quoted(name)}. {advice} To multiply, write * before the "
                "bracket, and put a column's name that has brackets in backticks"
            )
        if not function.least <= len(args) <= function.most:
            more = " or more" if function.most > function.least else ""
            wanted = counted(function.least, "argument") + more
            raise self._refusal(f"{quoted(name)} takes {wanted}, not {len(args)}")
        return function.build(*(self.build(arg) for arg in args))

    def _refusal(self, reason: str) -> SteadfitError:
        return SteadfitError(f"Cannot read the {self.what} {quoted(self.text)}: {reason}.")
