"""The parts of a model that need a solver: differential equations, a root or a convolution.

Such a *process* computes its `outputs`, which the rest of the model reads as internal columns. Its
`anchor`, such as an initial time, is taken from the column `along` and is saved with the fit.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steadfit.core.data.dependence import RowDependence
from steadfit.core.types import Array
from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    apply,
    column,
    evaluate,
    substitute,
    walk,
)

# A formula cannot hold a null character, so these names never clash with the user's columns.
_INTERNAL = "\0:"
#: With several responses, this column numbers the response that each row belongs to.
RESPONSE = column("\0response")

# These operations jump or bend where two arguments are equal, or where the first one is zero.
_COMPARISONS, _SIGN_TESTS = ("lt", "le", "min", "max"), ("sign", "abs", "where")
_STEPS = ("lt", "le", "sign")
JUMPS = (*_STEPS, "where")

#: Between two rows, an input follows a line, keeps the earlier row's value, or has the later one's.
INTERPOLATIONS = ("linear", "previous", "next")

NodeMap = Callable[[Node], Node]


def internal_column(name: str) -> Node:
    return column(_INTERNAL + name)


def display_name(node: Node) -> str:
    """Return the user's name for a state or other solver output, without its internal prefix."""
    return node.name.removeprefix(_INTERNAL)


def is_internal(node: Node) -> bool:
    return node.op == "column" and node.name.startswith("\0")


def columns_in(*roots: Node) -> tuple[str, ...]:
    """Return the table's columns that these expressions read, without the internal ones."""
    return tuple(node.name for node in walk(roots) if node.op == "column" and not is_internal(node))


def select_response(rights: Sequence[Node]) -> Node:
    """Return an expression that selects, in each row, the right side of that row's response."""
    chosen = rights[-1]
    for number in reversed(range(len(rights) - 1)):
        chosen = apply("where", apply("le", RESPONSE, number), rights[number], chosen)
    return chosen


@dataclass(frozen=True)
class Dose:
    """A bolus that is added to a state at given times, or else at each row that has an amount."""

    state: Node
    amount: Node
    times: tuple[float, ...] = ()
    every: float = 0.0
    until: float = math.inf

    @property
    def by_row(self) -> bool:
        return not (self.times or self.every)


@dataclass(frozen=True)
class OdeSystem:
    """A system of first-order ordinary differential equations, whose time is column `along`."""

    along: str
    outputs: tuple[Node, ...]
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]
    doses: tuple[Dose, ...]
    #: The time of the initial values, which is None until it is taken from the table.
    anchor: float | None
    #: The inputs for which the text states one of the `INTERPOLATIONS`, each with that method.
    stated: tuple[tuple[str, str], ...] = ()
    #: The treatments whose levels are each integrated from the initial values.
    runs: tuple[str, ...] = ()

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (column(self.along), *self.rates, *self.initial, *(d.amount for d in self.doses))

    @property
    def inputs(self) -> tuple[str, ...]:
        """Return the input columns, which are interpolated in time."""
        amounts = (dose.amount for dose in self.doses if not dose.by_row)
        names = columns_in(*self.rates, *self.initial, *amounts)
        return tuple(name for name in names if name != self.along)

    def interpolation(self, name: str) -> str:
        return dict(self.stated).get(name, "linear")

    def amount_columns(self, dose: Dose) -> tuple[str, ...]:
        """Return the columns that a dose reads from its own row."""
        used, others = columns_in(dose.amount), (self.along, *self.inputs)
        return tuple(name for name in used if name not in others) or used

    def dose_markers(self, dose: Dose) -> list[tuple[str, ...]]:
        """Return sets of columns. A row gives this dose if all those in one set are nonzero.

        They are the amount's factors, as `amt` is and `sex` is not in amt*exp(b*sex). If it has
        none, as in oral + iv, any of its columns will do.
        """
        names = self.amount_columns(dose)
        factors = tuple(name for name in names if _is_factor(column(name), dose.amount))
        return [factors] if factors else [(name,) for name in names]

    @property
    def switches(self) -> tuple[Node, ...]:
        """Return the times at which a rate may jump, as expressions of parameters and inputs.

        They are the roots of those tests in the rates that are linear in the time, and hold no
        state. An integrator must stop at them, or it could step over a short pulse. For a smooth
        pulse, such as exp(−(t − c)²), it stops at the centre.
        """
        clock = column(self.along)
        times = (
            -substitute(test, {clock: ZERO}) / slope
            for test, slope in self._tests.items()
            if slope is not None and slope is not ZERO
        )
        return tuple(dict.fromkeys(times))

    @property
    def nonlinear_tests(self) -> tuple[Node, ...]:
        """Return the tests of no state that follow an input, or are nonlinear in the time.

        An example is sin(w·t) − 0.9. One that only joins other tests changes where they do.
        """
        steps = {node: ONE for node in walk(self.rates) if node.op in _STEPS}
        return tuple(
            test
            for test, slope in self._tests.items()
            if (read := columns_in(substitute(test, steps)))
            if (slope is None or read != (self.along,)) and not any(map(is_internal, walk([test])))
        )

    @property
    def state_tests(self) -> tuple[Node, ...]:
        """Return the tests that hold a state, but for those that only join other tests."""
        steps = {node: ONE for node in walk(self.rates) if node.op in _STEPS}
        return tuple(
            test
            for test in self._tests
            if any(map(is_internal, walk([test])))
            if substitute(test, steps).varies
        )

    @property
    def _tests(self) -> dict[Node, Node | None]:
        """Return each expression whose sign a rate tests, with its slope if linear in time."""
        nodes = walk(self.rates)
        tests = [node.args[0] for node in nodes if node.op in _SIGN_TESTS]
        tests += [node.args[0] - node.args[1] for node in nodes if node.op in _COMPARISONS]
        centres = [node.args[0] for node in nodes if _is_even(node)]
        slopes = _slopes_by(column(self.along), walk([*tests, *centres]))
        tests += [node for node in centres if slopes.get(node, ZERO) is not ZERO]
        return {test: slopes.get(test) for test in tests}

    @property
    def initial_parameters(self) -> tuple[str, ...]:
        """Return the parameters that are themselves initial values, and so refer to `anchor`."""
        return tuple(dict.fromkeys(node.name for node in self.initial if node.op == "parameter"))

    @property
    def needs_early_inputs(self) -> bool:
        """Return whether the inputs between the initial time and the first row decide the curve.

        They do not if every initial value is fitted, or if the system is at rest until that row.
        """
        if len(self.initial_parameters) == len(self.initial):
            return False
        at_start = dict(zip(self.outputs, self.initial, strict=True))
        rates = [substitute(rate, at_start) for rate in self.rates]
        # A rate that is zero at arbitrary values is zero by its form, as k·(u − y) is at y = u.
        values = {node.name: np.log(3 + i) for i, node in enumerate(walk(rates)) if node.name}
        is_at_rest = np.allclose([evaluate(rate, values, values) for rate in rates], 0, atol=1e-12)
        is_timed = self.along in columns_in(*self.rates) or any(not d.by_row for d in self.doses)
        return is_timed or not is_at_rest

    @property
    def scale_pairs(self) -> list[tuple[Node, Node]]:
        """Return pairs of expressions with equal units, from which dimensional analysis starts."""
        mean_rates = (state / column(self.along) for state in self.outputs)
        pairs = zip((*self.rates, *self.initial), (*mean_rates, *self.outputs), strict=True)
        return [*pairs, *((dose.amount, dose.state) for dose in self.doses)]

    def map_nodes(self, change: NodeMap) -> Self:
        rates, initial = (tuple(map(change, nodes)) for nodes in (self.rates, self.initial))
        doses = tuple(replace(dose, amount=change(dose.amount)) for dose in self.doses)
        return replace(self, rates=rates, initial=initial, doses=doses)

    def anchor_in(self, values: Array) -> float:
        """Return the initial time: 0, or the first time if it is negative or exceeds the span."""
        first, last = values.min(), values.max()
        return 0.0 if 0 <= first <= last - first else float(first)


def _is_factor(leaf: Node, root: Node) -> bool:
    """Return whether the form of an expression makes it zero wherever this leaf is zero."""
    if root.op in ("add", "sub", "mul"):
        return (any if root.op == "mul" else all)(_is_factor(leaf, arg) for arg in root.args)
    if root.op in ("div", "neg", "pow", "sqrt"):
        return _is_factor(leaf, root.args[0])
    return root is leaf


def _is_even(node: Node) -> bool:
    """Return whether an operation may turn where its first argument is zero, as a square does."""
    return node.op in ("pow", "cosh") or (node.op == "mul" and node.args[0] is node.args[1])


def _slopes_by(clock: Node, nodes: Iterable[Node]) -> dict[Node, Node]:
    """Return the slope of each node that is linear in `clock`, and holds no state."""
    slopes = {ZERO: ZERO, clock: ONE}
    for node in nodes:
        if node is clock or is_internal(node) or not all(arg in slopes for arg in node.args):
            continue
        own = [slopes[arg] for arg in node.args]
        if all(slope is ZERO for slope in own):
            slopes[node] = ZERO
        elif node.op in ("add", "sub", "neg"):
            slopes[node] = apply(node.op, *own)
        elif node.op in ("mul", "div") and own[1] is ZERO:
            slopes[node] = apply(node.op, own[0], node.args[1])
        elif node.op == "mul" and own[0] is ZERO:
            slopes[node] = node.args[0] * own[1]
    return slopes


@dataclass(frozen=True)
class ImplicitRoot:
    """An implicit equation `left = right`, to be solved in each row for the column `along`."""

    along: str
    left: Node
    right: Node
    #: A typical reading, which is the initial guess in a row that has no reading.
    anchor: float | None = None

    @property
    def outputs(self) -> tuple[Node, ...]:
        return (internal_column(self.along),)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.left, self.right

    @property
    def scale_pairs(self) -> list[tuple[Node, Node]]:
        return [(self.left, self.right)]

    def map_nodes(self, change: NodeMap) -> Self:
        return replace(self, left=change(self.left), right=change(self.right))

    def anchor_in(self, values: Array) -> float:
        return float(np.median(values) or np.abs(values).mean() or 1)


@dataclass(frozen=True)
class Convolution:
    """The convolution of `signal` with an instrument's `response`, delayed by `shift`."""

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
    def scale_pairs(self) -> list[tuple[Node, Node]]:
        return [(self.signal, self.outputs[0])]

    def map_nodes(self, change: NodeMap) -> Self:
        return replace(self, signal=change(self.signal), shift=change(self.shift))

    def anchor_in(self, values: Array) -> float:
        return 0.0


Process = OdeSystem | ImplicitRoot | Convolution


def row_dependence(processes: Iterable[Process], readings: Sequence[str]) -> RowDependence | None:
    """Return how these processes make a row depend on others, or None if they do not."""
    time, doses, inputs = None, list[tuple[str, ...]](), list[str]()
    for process in processes:
        if isinstance(process, Convolution):
            time, inputs = time or process.along, [*inputs, *columns_in(process.response)]
        elif (
            isinstance(process, OdeSystem)
            and len({*columns_in(*process.nodes)} - {*process.runs}) > 1
        ):
            time = process.along
            inputs += [name for name in process.inputs if name not in process.runs]
            doses = [
                own for one in process.doses if one.by_row for own in process.dose_markers(one)
            ]
    return RowDependence(time, readings, doses, inputs) if time else None


def process_nodes(processes: Iterable[Process]) -> list[Node]:
    """Return all the expressions inside these ODE systems, implicit equations and convolutions."""
    return [node for process in processes for node in process.nodes]
