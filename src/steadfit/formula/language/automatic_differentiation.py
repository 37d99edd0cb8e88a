"""Reverse-mode automatic differentiation of an expression, which gives exact derivatives.

Where a formula has a finite value but a link of the chain is 0 × ∞, as at the zero dose of a Hill
curve, in the tail of a logistic or in the unused branch of `where`, the derivative along that path
is zero. The "chain" operation is a product that gives zero wherever it would not be finite.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from steadfit.formula.language.expression import ONE, ZERO, Node, apply, constant, parameter, walk

Partials = tuple[Node | float, ...]

_TWO_BY_ROOT_PI = 2 / math.sqrt(math.pi)


def _power(out: Node, base: Node, exponent: Node) -> Partials:
    if exponent.op == "constant" and exponent.value.is_integer():
        return exponent * base ** (exponent - 1), 0
    return exponent * out / base, out * apply("log", base)


def _where(out: Node, condition: Node, then: Node, otherwise: Node) -> Partials:
    holds = condition if condition.op in ("lt", "le") else apply("lt", 0, condition)
    return 0, holds, 1 - holds


def _faddeeva_partials(x: Node, y: Node) -> tuple[Partials, Partials]:
    """Return the partial derivatives of the Faddeeva function's real and imaginary parts.

    They are by x and y, and follow from w'(z) = 2i/√π − 2zw at z = x + i|y|.
    """
    u, v, height = apply("faddeeva_re", x, y), apply("faddeeva_im", x, y), apply("abs", y)
    real, imaginary = 2 * (height * v - x * u), _TWO_BY_ROOT_PI - 2 * (x * v + height * u)
    return (real, -imaginary * _abs_derivative(y)), (imaginary, real * _abs_derivative(y))


def _digamma(out: Node, a: Node) -> Partials:
    """Return digamma's derivative (trigamma), by a recurrence and then an asymptotic series."""
    near = sum((1 / (a + step) ** 2 for step in range(12)), ZERO)
    u = 1 / (a + 12)
    return (near + u + u**2 / 2 + u**3 / 6 - u**5 / 30 + u**7 / 42 - u**9 / 30,)


def _bessel_over_argument(bessel: Node, a: Node) -> Node:
    return apply("where", apply("abs", a), bessel / a, 0.5)


def _abs_derivative(a: Node) -> Node:
    """Return the derivative of |a|, which is 1 at zero so that a parameter there can move."""
    return apply("where", apply("lt", a, 0), -1, 1)


# Each rule takes the node and its arguments, and gives the partial derivative by each argument.
_RULES: dict[str, Callable[..., Partials]] = {
    "add": lambda out, a, b: (1, 1),
    "sub": lambda out, a, b: (1, -1),
    "mul": lambda out, a, b: (b, a),
    "chain": lambda out, a, b: (b, a),
    "div": lambda out, a, b: (1 / b, out * -(1 / b)),
    "pow": _power,
    "neg": lambda out, a: (-1,),
    "abs": lambda out, a: (_abs_derivative(a),),
    "sign": lambda out, a: (0,),
    "sqrt": lambda out, a: (0.5 / out,),
    "exp": lambda out, a: (out,),
    "expm1": lambda out, a: (apply("exp", a),),
    "log": lambda out, a: (1 / a,),
    "log10": lambda out, a: (1 / math.log(10) / a,),
    "log2": lambda out, a: (1 / math.log(2) / a,),
    "log1p": lambda out, a: (1 / (1 + a),),
    "sin": lambda out, a: (apply("cos", a),),
    "cos": lambda out, a: (-apply("sin", a),),
    "tan": lambda out, a: (1 + out * out,),
    "asin": lambda out, a: (1 / apply("sqrt", 1 - a * a),),
    "acos": lambda out, a: (-1 / apply("sqrt", 1 - a * a),),
    "atan": lambda out, a: (1 / (1 + a * a),),
    "atan2": lambda out, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda out, a: (apply("cosh", a),),
    "cosh": lambda out, a: (apply("sinh", a),),
    "tanh": lambda out, a: (1 - out * out,),
    "asinh": lambda out, a: (1 / apply("sqrt", a * a + 1),),
    "acosh": lambda out, a: (1 / apply("sqrt", a * a - 1),),
    "atanh": lambda out, a: (1 / (1 - a * a),),
    "erf": lambda out, a: (_TWO_BY_ROOT_PI * apply("exp", -(a * a)),),
    "erfc": lambda out, a: (-_TWO_BY_ROOT_PI * apply("exp", -(a * a)),),
    "erfcx": lambda out, a: (2 * a * out - _TWO_BY_ROOT_PI,),
    "gamma": lambda out, a: (out * apply("digamma", a),),
    "lgamma": lambda out, a: (apply("digamma", a),),
    "digamma": _digamma,
    "j0": lambda out, a: (-apply("j1", a),),
    "j1": lambda out, a: (apply("j0", a) - _bessel_over_argument(out, a),),
    "i0": lambda out, a: (apply("i1", a),),
    "i1": lambda out, a: (apply("i0", a) - _bessel_over_argument(out, a),),
    "k0": lambda out, a: (-apply("k1", a),),
    "k1": lambda out, a: (-apply("k0", a) - out / a,),
    "lambertw": lambda out, a: (apply("exp", -out) / (1 + out),),
    "min": lambda out, a, b: (apply("le", a, b), apply("lt", b, a)),
    "max": lambda out, a, b: (apply("le", b, a), apply("lt", a, b)),
    "lt": lambda out, a, b: (0, 0),
    "le": lambda out, a, b: (0, 0),
    "where": _where,
    "faddeeva_re": lambda out, x, y: _faddeeva_partials(x, y)[0],
    "faddeeva_im": lambda out, x, y: _faddeeva_partials(x, y)[1],
}


def gradient(root: Node, leaves: Sequence[str | Node], factor: Node = ONE) -> list[Node]:
    """Differentiate `root` symbolically by each leaf, which gives the columns of the Jacobian.

    This is reverse-mode automatic differentiation: one pass of the chain rule gives every exact
    derivative, as an expression, times `factor`. A leaf is a node, or a parameter's name.
    """
    adjoints = _reverse_mode_sweep(root, factor)
    nodes = [parameter(leaf) if isinstance(leaf, str) else leaf for leaf in leaves]
    return [_join(*adjoints[node]) if node in adjoints else ZERO for node in nodes]


@lru_cache(maxsize=32)  # A curve's tapes differentiate it by several sets of parameters.
def _reverse_mode_sweep(root: Node, factor: Node) -> dict[Node, tuple[Node, Node]]:
    """Return each node's adjoint: `factor` times the derivative of `root` by that node.

    This is reverse mode differentiation (backpropagation): the chain rule is applied from the root
    down to the leaves, so one sweep serves all parameters. An adjoint is held as two factors, one
    constant and one that varies by row, so that all the constants cost one pass over the rows.
    """
    adjoints: dict[Node, tuple[Node, Node]] = {root: (ONE, factor)}
    for node in reversed(walk([root])):
        if node not in adjoints or not node.args:
            continue
        for arg, partial in zip(node.args, _RULES[node.op](node, *node.args), strict=True):
            link = partial if isinstance(partial, Node) else constant(partial)
            if link is ZERO:
                continue
            share = _extend(*adjoints[node], link)
            if arg in adjoints:
                share = ONE, _join(*adjoints[arg]) + _join(*share)
            adjoints[arg] = share
    return adjoints


def _extend(uniform: Node, varying: Node, link: Node) -> tuple[Node, Node]:
    """Multiply an adjoint by the partial derivative `link`, keeping row-constant factors apart."""
    if not link.varies:
        return uniform * link, varying
    if link.op == "mul":
        return _extend(*_extend(uniform, varying, link.args[0]), link.args[1])
    return uniform, varying * link


def _join(uniform: Node, varying: Node) -> Node:
    if uniform is ONE and (not varying.args or varying.op == "exp"):
        return varying
    if uniform is ONE and varying.op == "mul":
        return apply("chain", *varying.args)
    return apply("chain", uniform, varying)
