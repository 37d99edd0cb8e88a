"""Equality and inequality constraints, imposed by reparameterisation.

A bounded quantity, such as ka − CL/V, replaces one of its own parameters, which is eliminated by
solving for it. So the solvers need only box bounds, and an equality leaves one parameter fewer. An
inequality that cannot be solved in this way becomes a barrier, beyond which the curve is NaN.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import (
    ZERO,
    Node,
    constant,
    evaluate,
    parameter,
    substitute,
    walk,
)
from steadfit.formula.language.inverses import solve_for
from steadfit.formula.language.treatments import contrast_name, stem

Limits = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
_HUGE = 1e40  # This stands for no bound, and a few such factors do not overflow.


class Constraint(NamedTuple):
    """A named quantity with its limits, which are equal for an equality, and a starting value."""

    name: str
    node: Node
    limits: Limits
    start: float = math.nan


@dataclass
class Reparameterisation:
    """The solver's free parameters, and how the formula's own parameters follow from them."""

    free: list[str]
    limits: dict[str, Limits]
    starts: dict[str, float]
    #: The fixed and the eliminated parameters, in terms of the free ones.
    values: dict[Node, Node]
    #: The inequality constraints that remain, as expressions that must not be negative.
    inequalities: dict[str, Node] = field(default_factory=dict)

    def impose(
        self,
        constraints: Sequence[Constraint],
        kept: Collection[str],
        untouched: Collection[str],
        random: Collection[str] = (),
    ) -> None:
        """Impose the constraints, equalities first, each by eliminating one parameter if it can.

        A parameter in `kept` is eliminated only as a last resort, and one in `untouched` never.
        A `random` one would lose its distribution, and a kept one cannot be tied to it.
        """
        known = {parameter(name): constant(value) for name, value in self.starts.items()}
        known |= self.values
        for constraint in sorted(constraints, key=lambda one: one.limits[0] != one.limits[1]):
            at_start = substitute(constraint.node, known)
            if math.isnan(constraint.start) and not at_start.parameters:
                constraint = constraint._replace(start=float(evaluate(at_start, {}, {})))
            node = substitute(constraint.node, self.values)
            is_equality = constraint.limits[0] == constraint.limits[1]
            # Levels that are tied to each other keep the one random effect that they have.
            is_tie = is_equality and len(set(map(stem, node.parameters))) == 1
            spared = {*untouched, *(kept if node.parameters & {*random} and not is_tie else ())}
            if is_equality and node.parameters & {*random}:
                _require_one_to_solve_for(constraint.name, node.parameters - spared)
            order = sorted(
                (name for name in node.names("parameter") if name not in spared),
                key=lambda name: (name in kept, name in self.limits, name in self.starts),
            )
            self._impose(constraint._replace(node=node), order)

    def relate(self, name: str, reference: str, by_ratio: bool) -> str:
        """Replace a parameter by its ratio to another or its difference, and return that name."""
        key = contrast_name(name, reference, by_ratio)
        if by_ratio and self.limits.get(name) == (0, math.inf):
            self.limits[key] = self.limits.pop(name)
        if {name, reference} <= self.starts.keys() and self.starts[reference]:
            own, other = self.starts[name], self.starts[reference]
            self.starts[key] = own / other if by_ratio else own - other
        base, contrast = parameter(reference), parameter(key)
        self._eliminate(name, base * contrast if by_ratio else base + contrast, [key])
        return key

    def keep_positive(self, widths: Sequence[Node]) -> None:
        """Keep these widths above zero, so that no bound or constraint is met by a change of sign.

        If none is restricted, they need no bounds: the search gives them their positive sign, and
        is quicker for being free to pass through zero.
        """
        self.starts |= {w.name: abs(self.starts[w.name]) for w in widths if w.name in self.starts}
        known = {key for key, node in self.values.items() if node.parameters}
        known |= {*map(parameter, self.limits), *walk(self.inequalities.values())}
        if not known & set(walk(widths)):
            return
        resolved = {width: substitute(width, self.values) for width in widths}
        for width, node in sorted(resolved.items(), key=lambda pair: len(pair[1].order)):
            if node.parameters and not self._is_positive(node):
                self._bound_below(", ".join(width.names("parameter")), node)

    def _is_positive(self, node: Node) -> bool:
        """Return whether an expression is positive just inside every corner of the bounds."""
        names = node.names("parameter")
        corners = np.array([*product(*(self.limits.get(name, UNBOUNDED) for name in names))])
        inside = np.clip(corners, -_HUGE, _HUGE)
        inside += (inside.mean(axis=0) - inside) / _HUGE**2
        return bool(np.all(evaluate(node, dict(zip(names, inside.T, strict=True)), {}) > 0))

    def _bound_below(self, name: str, node: Node) -> None:
        """Keep an expression above zero: by a bound if it is a line in one parameter."""
        own, *others = node.names("parameter")
        (slope,) = gradient(node, [own])
        if others or slope.parameters:
            self._add_inequalities(name, node, (0.0, math.inf))
            return
        zero = -float(evaluate(node, {own: 0.0}, {})) / slope.value + 0.0
        low, high = self.limits.get(own, UNBOUNDED)
        low, high = (max(low, zero), high) if slope.value > 0 else (low, min(high, zero))
        if low >= high:
            raise SteadfitError(
                f"A width is above zero, so {quoted(name)} is left no value. "
                "Widen " + setting("bounds") + ", or loosen " + setting("constraints") + "."
            )
        self.limits[own] = low, high

    def _impose(self, constraint: Constraint, order: Sequence[str]) -> None:
        """Impose one constraint by eliminating the first parameter in `order` that allows it."""
        name, node, (low, high), start = constraint
        if not node.parameters:
            if not low - 1e-12 * abs(low) <= node.value <= high + 1e-12 * abs(high):
                raise SteadfitError(
                    "With " + setting("fixed") + f" as it is, {quoted(name)} cannot hold."
                )
            return
        value = constant(low) if low == high else parameter(name)
        for own in order:
            if (solved := _isolate(node, parameter(own), value)) is not None:
                self._eliminate(own, solved, [name] * (low < high))
                self.limits[name] = low, high
                self.starts |= {} if math.isnan(start) else {name: min(max(start, low), high)}
                return
        if low == high:
            raise SteadfitError(
                f"{quoted(name)} cannot be held exactly, since it cannot be solved for any of its "
                "parameters. Give it narrow bounds, or fix or tie those parameters themselves."
            )
        self._add_inequalities(name, node, (low, high))

    def _eliminate(self, name: str, solved: Node, replacement: list[str]) -> None:
        change, at = {parameter(name): solved}, self.free.index(name)
        self.free[at : at + 1] = replacement
        self.values = {key: substitute(node, change) for key, node in self.values.items()} | change
        self.inequalities = {
            key: substitute(node, change) for key, node in self.inequalities.items()
        }
        self._add_inequalities(name, solved, self.limits.pop(name, UNBOUNDED))

    def _add_inequalities(self, name: str, node: Node, limits: Limits) -> None:
        for side, margin in [("lower", node - limits[0]), ("upper", limits[1] - node)]:
            if math.isfinite(limits[side == "upper"]):
                self.inequalities[f"the {side} limit of {quoted(name)}"] = margin


def _require_one_to_solve_for(name: str, free: Collection[str]) -> None:
    if not free:
        raise SteadfitError(
            f"{quoted(name)} cannot hold in every group while each of its parameters is random or "
            "shared. Leave the one that follows from the rest out of " + setting("random") + " "
            "and " + setting("shared") + "."
        )


def _isolate(node: Node, leaf: Node, value: Node) -> Node | None:
    """Solve `node = value` for `leaf`, or return None. A width |w| is taken to be positive."""
    signless = {one: leaf for one in walk([node]) if one.op == "abs" and one.args[0] is leaf}
    node = substitute(node, signless)
    if (solved := solve_for(node, leaf, value)) is not None:
        return solved
    (slope,) = gradient(node, [leaf])
    stepwise = any(one.op in ("where", "sign", "lt", "le") for one in walk([node]))
    if slope is ZERO or leaf.name in slope.parameters or stepwise:
        return None
    return (value - substitute(node, {leaf: ZERO})) / slope


def with_barrier(right: Node, inequalities: Mapping[str, Node]) -> Node:
    """Return the expression with a barrier, so that it is NaN where an inequality is violated."""
    for margin in inequalities.values():
        right = right + ZERO * margin**0.5
    return right
