"""Complex arithmetic, rewritten as real and imaginary parts so that all other code is real."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from steadfit.core.errors import SteadfitError
from steadfit.formula.language.expression import ONE, ZERO, Node, apply, deferred, parameter, walk

UNIT = parameter("\0j")
PARTS = ("real", "imag", "arg", "conj")
_LARGEST_EXPANDED_POWER = 8


class _Pair(NamedTuple):
    real: Node
    imag: Node = ZERO


def complex_part(op: str, value: Node) -> Node:
    """Return the real part, imaginary part, argument or conjugate of a value."""
    if UNIT.name in value.parameters:
        return deferred(op, value)
    return _RULES[op](_Pair(value)).real


def lower_complex(root: Node) -> Node | None:
    """Return the expression in real arithmetic, or None if its value is complex."""
    if UNIT.name not in root.parameters:
        return root
    pairs = {UNIT: _Pair(ZERO, ONE)}
    for node in walk([root]):
        if UNIT.name not in node.parameters:
            pairs[node] = _Pair(node)
        elif node is not UNIT:
            pairs[node] = _lower(node.op, *(pairs[arg] for arg in node.args))
    return pairs[root].real if pairs[root].imag is ZERO else None


def real_proxy(root: Node) -> Node:
    """Return a real expression of the same structure and about the same magnitude as `root`.

    The imaginary unit becomes 1, and a convolution becomes its signal. The values are wrong, but
    the search for starting values can still tell which parameter is a rate, a location and so on.
    """
    made = {UNIT: ONE}
    for node in walk([root]):
        args = [made[arg] for arg in node.args]
        if node.op in (*PARTS, "convolve"):
            made[node] = apply("atan", args[0]) if node.op == "arg" else args[0]
        elif node is not UNIT:
            made[node] = apply(node.op, *args) if args else node
    return made[root]


def _lower(op: str, *args: _Pair) -> _Pair:
    if op not in PARTS and all(arg.imag is ZERO for arg in args):
        return _Pair((deferred if op == "convolve" else apply)(op, *(arg.real for arg in args)))
    if op not in _RULES or (op == "where" and args[0].imag is not ZERO):
        name = "A comparison" if op in ("lt", "le", "where") else f"'{op}'"
        raise SteadfitError(
            f"{name} cannot take a complex value. Give it real(...), imag(...) or abs(...)."
        )
    return _RULES[op](*args)


def _times(a: Node, b: Node) -> Node:
    return ZERO if ZERO in (a, b) else a * b


def _minus(a: Node, b: Node) -> Node:
    return a if b is ZERO else -b if a is ZERO else a - b


def _divide(a: Node, b: Node) -> Node:
    return a if a is ZERO else a / b


def _product(z: _Pair, w: _Pair) -> _Pair:
    real = _minus(_times(z.real, w.real), _times(z.imag, w.imag))
    return _Pair(real, _times(z.real, w.imag) + _times(z.imag, w.real))


def _norm(z: _Pair) -> Node:
    return _times(z.real, z.real) + _times(z.imag, z.imag)


def _conjugate(z: _Pair) -> _Pair:
    return _Pair(z.real, _minus(ZERO, z.imag))


def _quotient(z: _Pair, w: _Pair) -> _Pair:
    if w.imag is ZERO:
        return _Pair(_divide(z.real, w.real), _divide(z.imag, w.real))
    if w.real is ZERO:
        return _Pair(_divide(z.imag, w.imag), _minus(ZERO, _divide(z.real, w.imag)))
    return _quotient(_product(z, _conjugate(w)), _Pair(_norm(w)))


def _angle(z: _Pair) -> Node:
    return apply("atan2", z.imag, z.real)


def _polar(size: Node, angle: Node) -> _Pair:
    return _Pair(size * apply("cos", angle), size * apply("sin", angle))


def _exp(z: _Pair) -> _Pair:
    return _polar(apply("exp", z.real), z.imag)


def _log(z: _Pair) -> _Pair:
    return _Pair(0.5 * apply("log", _norm(z)), _angle(z))


def _power(z: _Pair, w: _Pair) -> _Pair:
    if w.imag is not ZERO:
        return _exp(_product(w, _log(z)))
    count = abs(w.real.value) if w.real.op == "constant" else 0.5
    if count.is_integer() and count <= _LARGEST_EXPANDED_POWER:
        whole = reduce(_product, [z] * int(count), _Pair(ONE))
        return whole if w.real.value >= 0 else _quotient(_Pair(ONE), whole)
    return _polar(_norm(z) ** (0.5 * w.real), w.real * _angle(z))


def _hyperbolic(own: str, other: str) -> Callable[[_Pair], _Pair]:
    return lambda z: _Pair(
        _times(apply(own, z.real), apply("cos", z.imag)),
        _times(apply(other, z.real), apply("sin", z.imag)),
    )


def _tanh(z: _Pair) -> _Pair:
    """Return tanh z in a form that does not overflow, as sinh/cosh would at high frequency."""
    sech = 1 / apply("cosh", 2 * z.real)
    below = 1 + apply("cos", 2 * z.imag) * sech
    return _Pair(apply("tanh", 2 * z.real) / below, apply("sin", 2 * z.imag) * sech / below)


def _times_i(z: _Pair, way: float = 1) -> _Pair:
    return _product(z, _Pair(ZERO, ONE * way))


_sinh, _cosh = _hyperbolic("sinh", "cosh"), _hyperbolic("cosh", "sinh")
_RULES: dict[str, Callable[..., _Pair]] = {
    "real": lambda z: _Pair(z.real),
    "imag": lambda z: _Pair(z.imag),
    "arg": lambda z: _Pair(_angle(z)),
    "abs": lambda z: _Pair(apply("sqrt", _norm(z))),
    "conj": _conjugate,
    "add": lambda z, w: _Pair(z.real + w.real, z.imag + w.imag),
    "sub": lambda z, w: _Pair(_minus(z.real, w.real), _minus(z.imag, w.imag)),
    "neg": lambda z: _Pair(_minus(ZERO, z.real), _minus(ZERO, z.imag)),
    "mul": _product,
    "div": _quotient,
    "pow": _power,
    "sqrt": lambda z: _power(z, _Pair(ONE / 2)),
    "exp": _exp,
    "log": _log,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _times_i(_sinh(_times_i(z)), -1),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: _times_i(_tanh(_times_i(z)), -1),
    "where": lambda test, z, w: _Pair(
        *(apply("where", test.real, a, b) for a, b in zip(z, w, strict=True))
    ),
}
