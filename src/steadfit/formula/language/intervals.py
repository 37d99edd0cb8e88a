"""Interval arithmetic: expressions for the least and the greatest value of an expression."""

import math
from functools import partial, reduce
from itertools import product

from steadfit.formula.language.expression import ZERO, Node, apply, walk

Interval = tuple[Node, Node]

_TURNING_AT_ZERO = ("abs", "pow", "cosh", "i0")
_least, _greatest = partial(apply, "min"), partial(apply, "max")


def enclose(root: Node, leaf: Node, span: Interval) -> Interval:
    """Return bounds on an expression while one leaf crosses a span. They may be too wide.

    Most operations are monotonic in each argument, and so have their extremes at the corners.
    """
    bounds = {leaf: span}
    for node in walk([root]):
        if any(arg in bounds for arg in node.args):
            spans = [bounds.get(arg, (arg, arg)) for arg in node.args]
            tried = [list(dict.fromkeys(own)) for own in spans]
            if node.op in _TURNING_AT_ZERO:
                tried[0].append(_least(_greatest(spans[0][0], ZERO), spans[0][1]))
            values = [apply(node.op, *corner) for corner in product(*tried)]
            slack = _slack(node.op, *spans[-1])
            bounds[node] = reduce(_least, values) - slack, reduce(_greatest, values) + slack
    return bounds.get(root, (root, root))


def _slack(op: str, low: Node, high: Node) -> Node:
    """Return how far a wave or a pole can pass the values at the ends of its last argument."""
    if op in ("sin", "cos", "j0", "j1"):  # Their curvature is at most 1.
        return (high - low) ** 2 / 8
    if op == "tan":
        has_pole = _greatest(high - low - math.pi, apply("tan", low) - apply("tan", high))
        return apply("where", has_pole, math.inf, 0)
    return apply("where", -low * high, math.inf, 0) if op == "div" else ZERO
