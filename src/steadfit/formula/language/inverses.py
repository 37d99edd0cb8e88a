"""Undoing one operation: what an argument must be for a node to take a given value."""

from collections.abc import Callable

from steadfit.formula.language.expression import Node, apply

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
