"""Symmetries in a formula: periodic and exchangeable parameters, which give the same curve."""

import math
from collections.abc import Iterable
from itertools import permutations, product
from typing import NamedTuple

from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import ZERO, Node, apply, parameter, walk
from steadfit.formula.language.inverses import solve_for
from steadfit.formula.language.processes import OdeSystem

PERIODIC = ("sin", "cos", "tan")


class Period(NamedTuple):
    """The period `length` of a parameter that only shifts the `argument` of a wave."""

    argument: Node
    length: Node

    @property
    def is_shift(self) -> bool:
        """Return whether the parameter is a location, as t0 in sin(w·(t − t0)), not a phase."""
        return bool(self.length.parameters)


def periods(root: Node) -> dict[str, Period]:
    """Return the period of each parameter that shifts a sine, cosine or tangent."""
    found = {}
    for node in walk([root]):
        if node.op in PERIODIC:
            names = node.args[0].names("parameter")
            for name, slope in zip(names, gradient(node.args[0], names), strict=True):
                if not slope.varies and slope is not ZERO:
                    found[name] = Period(node.args[0], 2 * math.pi / slope)
    return found


def differences(nodes: Iterable[Node]) -> list[Node]:
    """Return the subtractions with parameters on both sides and no column, such as ka − CL/V."""
    uniform = (node for node in nodes if node.op == "sub" and not node.varies)
    return [node for node in uniform if all(arg.parameters for arg in node.args)]


def rate_differences(system: OdeSystem, read: Node) -> list[Node]:
    """Return the rate at which each unseen state empties, less that of each state that it feeds.

    The solution of linear equations holds these differences, as one of an oral dose holds
    ka − CL/V, and their sides can change places (a flip-flop). `read` is what the rows measure.
    """
    states, seen = system.outputs, set(walk([read]))
    slopes = [gradient(rate, states) for rate in system.rates]
    if not set(states).isdisjoint(walk([slope for row in slopes for slope in row])):
        return []
    return [
        apply("sub", -slopes[source][source], -slopes[fed][fed])
        for source, fed in permutations(range(len(states)), 2)
        if states[source] not in seen
        if slopes[fed][source] is not ZERO and slopes[source][fed] is ZERO
    ]


def swap_sides(difference: Node) -> list[dict[str, Node]]:
    """Return each way to exchange the sides of a difference, as ka − CL/V, by two new values.

    There is none unless each side can be solved for a parameter that the other side lacks.
    """
    solutions = [
        [
            (name, solved)
            for name in side.names("parameter")
            if name not in other.parameters and (solved := solve_for(side, parameter(name), other))
        ]
        for side, other in (difference.args, difference.args[::-1])
    ]
    return [dict(pair) for pair in product(*solutions)]
