"""Undoing one operation: what an argument must be for a node to take a given value."""

from collections.abc import Callable

from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted
from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    apply,
    column,
    linear_parameters,
    parameter,
    substitute,
    walk,
)
from steadfit.formula.language.statements import spelt

# Each takes the wanted value and the other argument, for an unknown on the left and on the right.
_BINARY: dict[str, tuple[Callable[[Node, Node], Node], ...]] = {
    "add": (lambda value, b: value - b, lambda value, a: value - a),
    "sub": (lambda value, b: value + b, lambda value, a: a - value),
    "mul": (lambda value, b: value / b, lambda value, a: value / a),
    "div": (lambda value, b: value * b, lambda value, a: a / value),
    "pow": (
        lambda value, b: apply("sign", value) * apply("abs", value) ** (1 / b),
        lambda value, a: apply("log", value) / apply("log", a),
    ),
}
_UNARY: dict[str, Callable[[Node], Node]] = {
    "neg": lambda value: -value,
    "sqrt": lambda value: apply("max", value, 0) ** 2,
    "log10": lambda value: 10**value,
    "log2": lambda value: 2**value,
}
_INVERSE_FUNCTIONS = {
    "log": "exp", "exp": "log", "log1p": "expm1", "expm1": "log1p",
    "asin": "sin", "acos": "cos", "atan": "tan",
    "sinh": "asinh", "asinh": "sinh", "tanh": "atanh", "atanh": "tanh", "acosh": "cosh",
}  # fmt: skip


def undo(op: str, index: int, value: Node, other: Node) -> Node | None:
    """The argument number `index` that makes `op` give `value`, or None if there is no rule.

    `other` is the second argument of a binary operation. An even power gives the root of the
    value's own sign.
    """
    if op in _BINARY:
        return _BINARY[op][index](value, other)
    if op in _INVERSE_FUNCTIONS:
        return apply(_INVERSE_FUNCTIONS[op], value)
    return _UNARY[op](value) if op in _UNARY else None


def solve_for(node: Node, leaf: Node, value: Node) -> Node | None:
    """The `leaf` that gives `node` this value, if it appears once and each step can be undone."""
    while node is not leaf:
        inside = [index for index, arg in enumerate(node.args) if leaf in walk([arg])]
        solved = undo(node.op, inside[0], value, node.args[-1 - inside[0]])
        if len(inside) > 1 or solved is None:
            return None
        node, value = node.args[inside[0]], solved
    return value


def invert_left_side(text: str, left: Node, target: str) -> Node:
    """The target, given its left side's value in its own column. Operations are peeled in turn."""
    y = column(target)
    node, value = left, y
    while node is not y:
        inside = [i for i, arg in enumerate(node.args) if y in walk([arg])]
        if len(inside) > 1:
            solved = _solve_ratio(node, y, value)
            node = y
        else:
            (index,) = inside
            other = node.args[-1 - index]
            folds = node.op == "pow" and index == 0 and other.value % 2 == 0
            solved = None if folds or other is ZERO else undo(node.op, index, value, other)
            node = node.args[index]
        if solved is None:
            raise SteadfitError(
                f"The left side of {quoted(text)} cannot be inverted, so {quoted(target)} could "
                f"not be predicted. Write the formula as {spelt(target)} = ..., or use a left side "
                f"that only rises or only falls, such as log({spelt(target)})."
            )
        value = solved
    return value


def _solve_ratio(node: Node, y: Node, value: Node) -> Node | None:
    """Solve (a·y + b) / (c·y + d) = value, which the odds y / (1 − y) need."""
    if node.op != "div":
        return None
    if not all(linear_parameters(substitute(arg, {y: parameter("y")})) for arg in node.args):
        return None
    b, d = (substitute(arg, {y: ZERO}) for arg in node.args)
    top, bottom = (substitute(arg, {y: ONE}) for arg in node.args)
    if (top - b) * d - (bottom - d) * b is ZERO:
        return None
    return (value * d - b) / (top - b - value * (bottom - d))
