"""Solving an equation symbolically for one unknown, by inverting its operations in turn."""

from collections.abc import Callable

from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    apply,
    linear_parameters,
    parameter,
    substitute,
    walk,
)

# Each pair solves `unknown op b = value` and `a op unknown = value` for the unknown.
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


def invert_operation(op: str, index: int, value: Node, other: Node) -> Node | None:
    """Return the argument number `index` that makes `op` give `value`, or None if no rule does.

    `other` is the known argument of a binary operation. The root of an even power is given the sign
    of `value`.
    """
    if op in _BINARY:
        return _BINARY[op][index](value, other)
    if op in _INVERSE_FUNCTIONS:
        return apply(_INVERSE_FUNCTIONS[op], value)
    return _UNARY[op](value) if op in _UNARY else None


def solve_for(node: Node, leaf: Node, value: Node, unique: bool = False) -> Node | None:
    """Solve `node = value` for `leaf` by inverting one operation at a time, or return None.

    The leaf must appear once. With `unique`, it may also appear on both sides of a linear fraction,
    and an operation that is not one-to-one, such as a square, gives None.
    """
    while node is not leaf:
        index, *repeats = (i for i, arg in enumerate(node.args) if leaf in walk([arg]))
        if repeats:
            return _solve_ratio(node, leaf, value) if unique else None
        other = node.args[-1 - index]
        is_even_power = node.op == "pow" and index == 0 and other.value % 2 == 0
        solved = invert_operation(node.op, index, value, other)
        if solved is None or (unique and (is_even_power or other is ZERO)):
            return None
        node, value = node.args[index], solved
    return value


def _solve_ratio(node: Node, y: Node, value: Node) -> Node | None:
    """Solve the linear fraction (a·y + b) / (c·y + d) = value, such as the odds y / (1 − y)."""
    if node.op != "div":
        return None
    if not all(linear_parameters(substitute(arg, {y: parameter("y")})) for arg in node.args):
        return None
    b, d = (substitute(arg, {y: ZERO}) for arg in node.args)
    top, bottom = (substitute(arg, {y: ONE}) for arg in node.args)
    if (top - b) * d - (bottom - d) * b is ZERO:
        return None
    return (value * d - b) / (top - b - value * (bottom - d))
