"""The parts of a model that no expression can hold: rates, a root and a convolution.

Each gives its `outputs`, which the rest of the model reads as hidden columns.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.language.expression import Node, apply, column, walk

# A formula cannot hold a null character, so these never meet the user's columns.
_INTERNAL = "\0:"
#: With several responses, the number of the one that a row is a reading of.
RESPONSE = column("\0response")

NodeMap = Callable[[Node], Node]


def internal_column(name: str) -> Node:
    return column(_INTERNAL + name)


def display_name(node: Node) -> str:
    """A hidden column's name, as the user wrote it."""
    return node.name.removeprefix(_INTERNAL)


def is_hidden(node: Node) -> bool:
    return node.op == "column" and node.name.startswith("\0")


def columns_in(*roots: Node) -> tuple[str, ...]:
    """The table's own columns in these expressions."""
    return tuple(node.name for node in walk(roots) if node.op == "column" and not is_hidden(node))


def stacked(rights: Sequence[Node]) -> Node:
    """In each row, the right side of the response that the row is a reading of."""
    chosen = rights[-1]
    for number in reversed(range(len(rights) - 1)):
        chosen = apply("where", apply("le", RESPONSE, number), rights[number], chosen)
    return chosen


@dataclass(frozen=True)
class Dose:
    """An amount that is added to a state. With no time, at each row where it is not empty."""

    state: Node
    amount: Node
    times: tuple[float, ...] = ()
    every: float = 0.0
    until: float = math.inf

    @property
    def by_row(self) -> bool:
        return not (self.times or self.every)


@dataclass(frozen=True)
class Rates:
    """Differential equations of the first order, in the column `along`."""

    along: str
    outputs: tuple[Node, ...]
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]
    doses: tuple[Dose, ...]
    #: The time of the initial values. None until the table has given it.
    anchor: float | None

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (column(self.along), *self.rates, *self.initial, *(d.amount for d in self.doses))

    @property
    def balances(self) -> list[tuple[Node, Node]]:
        """Pairs of expressions that are of about one size."""
        mean_rates = (state / column(self.along) for state in self.outputs)
        pairs = [
            *zip(self.rates, mean_rates, strict=True),
            *zip(self.initial, self.outputs, strict=True),
        ]
        return pairs + [(dose.amount, dose.state) for dose in self.doses]

    def changed(self, change: NodeMap) -> Self:
        rates, initial = (tuple(map(change, nodes)) for nodes in (self.rates, self.initial))
        doses = tuple(replace(dose, amount=change(dose.amount)) for dose in self.doses)
        return replace(self, rates=rates, initial=initial, doses=doses)

    def anchor_in(self, values: Array) -> float:
        """Zero, unless the times lie further from it than they span, as years do."""
        first, last = values.min(), values.max()
        return 0.0 if 0 <= first <= last - first else float(first)


@dataclass(frozen=True)
class ImplicitRoot:
    """The value of the response `along` for which `left` equals `right`."""

    along: str
    left: Node
    right: Node
    #: A usual reading, from which the root is sought in a row that has none.
    anchor: float | None = None

    @property
    def outputs(self) -> tuple[Node, ...]:
        return (internal_column(self.along),)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.left, self.right

    @property
    def balances(self) -> list[tuple[Node, Node]]:
        return [(self.left, self.right)]

    def changed(self, change: NodeMap) -> Self:
        return replace(self, left=change(self.left), right=change(self.right))

    def anchor_in(self, values: Array) -> float:
        return float(np.median(values) or np.abs(values).mean() or 1)


@dataclass(frozen=True)
class Convolution:
    """`signal`, a function of the delay, blurred by a measured response moved by `shift`."""

    along: str
    outputs: tuple[Node, ...]
    signal: Node
    response: Node
    shift: Node
    anchor: float | None = 0.0

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.signal, self.response, self.shift

    @property
    def balances(self) -> list[tuple[Node, Node]]:
        return [(self.signal, self.outputs[0])]

    def changed(self, change: NodeMap) -> Self:
        return replace(self, signal=change(self.signal), shift=change(self.shift))

    def anchor_in(self, values: Array) -> float:
        return 0.0


Process = Rates | ImplicitRoot | Convolution
