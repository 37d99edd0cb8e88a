"""The right side of a formula as something that the solvers can run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache, wraps
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.callbacks import callback_pass
from steadfit.formula.curves.passes import Pass, run_each
from steadfit.formula.curves.tape import Tape, record
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import (
    ONE,
    Node,
    column,
    linear_parameters,
    parameter,
    substitute,
)

# The null character keeps these apart from the user's columns.
OBSERVED, WEIGHT = column("\0y"), column("\0weight")
_AR_COEFFICIENT = column("\0carry")
Method = TypeVar("Method", bound=Callable[..., Any])
SEARCH_ROWS = 2048  # Enough to show a curve's shape, and few enough to try thousands of starts.


class StandIn(NamedTuple):
    """An easier problem in the same parameters and groups, whose fit is near the real one."""

    curve: "Curve"
    batch: Batch


def once_a_curve(function: Method) -> Method:
    """Keep what follows from a curve and some plain arguments. Callers must not change it."""

    @wraps(function)
    def remembered(curve: "Curve", *arguments: Any) -> Any:
        known, key = curve.known, (function, *arguments)
        if key not in known:
            known[key] = function(curve, *arguments)
        return known[key]

    return cast(Method, remembered)


class Curve(ABC):
    """A function of `columns` and of the free `parameters`, which lie within bounds.

    Its methods take a batch, and one row of parameters for each of the batch's groups.
    """

    #: The relative accuracy of the derivatives.
    precision: float
    #: Whether several threads may run it at once.
    thread_safe = True
    #: Whether it is sure that a row's value depends on no other, so that rows can be sampled.
    pointwise = True
    #: The graph in which roles and symmetries are read, if the curve can be looked into.
    expression: Node | None = None
    #: The relative accuracy of the values: for a long formula, a few dozen roundings.
    accuracy = 64 * float(np.finfo(float).eps)
    #: What a row costs, in rows of a formula.
    effort = 1
    #: The rows of a group that are enough for a search, or None if it must see them all.
    search_rows: int | None = SEARCH_ROWS

    def __init__(
        self,
        parameters: Sequence[str],
        columns: Sequence[str],
        bounds: Array,
        linear: Sequence[str],
    ) -> None:
        self.parameters, self.columns = tuple(parameters), tuple(columns)
        self.lower, self.upper = np.asarray(bounds, float).reshape(-1, 2).T.copy()
        #: Which parameters the curve is linear in, all at once.
        self.linear: Array = self.among(linear)
        self.n_linear = int(np.count_nonzero(self.linear))
        self.is_linear = self.n_linear == len(self.parameters)
        #: The parameters' positions in the solver's order, linear ones first.
        self.order: Array = np.argsort(~self.linear, kind="stable")
        #: Those that a solver moves by factors, so that they keep their signs.
        self.geometric: Array = self.among(())
        #: Those that each group has a fixed value for, in `Batch.starts`. They have no slope.
        self.given: Array = self.among(())

    @cached_property
    def known(self) -> dict[Any, Any]:
        """What `once_a_curve` keeps. A copy, which is made to be altered, starts without it."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "known"}

    @abstractmethod
    def values(self, params: Array, batch: Batch) -> Array:
        """Shape (n,)."""

    @abstractmethod
    def derivatives(self, params: Array, batch: Batch) -> Array:
        """Shape (1 + p, n): the values, then the derivative by each parameter."""

    @abstractmethod
    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        """The pass that sums the products of the weighted residual and derivatives."""

    def filtered_sums(self, batch: Batch, linear_only: bool) -> Pass:
        """The same for a batch whose rows carry a part of their predecessors."""
        by = np.append(0, 1 + self.active_parameters(linear_only))

        def rows(params: Array, group: int) -> Array:
            return Trial(self, batch.take(np.array([group])), params[None]).derivatives[by]

        return callback_pass(rows, batch, len(self.parameters))

    def active_parameters(self, linear_only: bool) -> Array:
        """The parameters that a pass has derivatives by, in its order."""
        return self.order[: self.n_linear] if linear_only else self.order

    def informed_by(self, batch: Batch, start: Array) -> "Curve":
        """The same curve, with what can only be learned of it by trials on one group's rows."""
        return self

    def rough(self) -> "Curve":
        """A quicker form, which is exact enough for a search."""
        return self

    def finer(self) -> "Curve":
        """A form that is computed more exactly, if there is one."""
        return self

    def approaches(self, batch: Batch) -> list[list[StandIn]]:
        """The ways to bring a start to the real problem, each by way of some easier ones."""
        return [[]]

    def explicit(self, batch: Batch) -> StandIn | None:
        """A plain formula to draw starts for, where this curve shows no roles."""
        return None

    def completed(self, x: Array, groups: Array) -> Array:
        """A table's columns (n, columns), with the empty cells that it can do without filled."""
        return x

    @property
    def has_history(self) -> bool:
        """Whether a row's value follows from those before it, as a rate equation's does."""
        return False

    def ambiguous(self, params: Array, batch: Batch) -> Array:
        """The rows at which the model allows another value too."""
        return np.zeros(batch.n_rows, bool)

    @property
    def sketch(self) -> Node | None:
        """A graph that shows the parameters' roles, though it may not give the curve's values."""
        return self.expression

    def derivative_names(self, indices: Array) -> tuple[str, ...]:
        """The names to differentiate by. A given parameter gets one that no graph holds."""
        return tuple("" if self.given[i] else self.parameters[i] for i in indices)

    def acts_pointwise(self, params: Array, batch: Batch) -> bool:
        """Whether the curve means the same on any grid, as far as these rows can show."""
        return self.pointwise

    @property
    def nodes(self) -> list[Node]:
        """Every node of the expression, each after its arguments."""
        return [*self.expression.order, self.expression] if self.expression else []

    def among(self, names: Collection[str]) -> Array:
        """Which of the parameters have one of these names."""
        return np.array([name in names for name in self.parameters], bool)

    def named(self, mask: Array) -> list[str]:
        return list(compress(self.parameters, mask))

    @once_a_curve
    def inside(self, ops: tuple[str, ...]) -> Array:
        """Which parameters stand inside one of these operations, where that varies by row."""
        found = (node.parameters for node in self.nodes if node.op in ops and node.varies)
        return self.among(frozenset[str]().union(*found))

    def by_name(self, params: Array) -> dict[str, Array]:
        """Each parameter's values, from an array of shape (m, p)."""
        return dict(zip(self.parameters, params.T, strict=True))


class TapeCurve(Curve):
    """An expression, run by the compiled interpreter with exact derivatives."""

    precision = float(np.finfo(float).eps)
    expression: Node

    def __init__(
        self,
        expression: Node,
        parameters: Sequence[str],
        columns: Sequence[str],
        bounds: Array,
        given: Collection[str] = (),
    ) -> None:
        super().__init__(parameters, columns, bounds, free_linear_parameters(expression, given))
        self.expression, self.given = expression, self.among(given)

    def values(self, params: Array, batch: Batch) -> Array:
        return self._rows((), params, batch)[0]

    def derivatives(self, params: Array, batch: Batch) -> Array:
        return self._rows(self.derivative_names(np.arange(len(self.parameters))), params, batch)

    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        weights = [] if batch.weight is None else [batch.weight]
        tape = self._summing_tape(linear_only, "weighted" if weights else "residual")
        return tape.bind([*batch.x, batch.y, *weights], summed=True)

    @once_a_curve
    def _summing_tape(self, linear_only: bool, output: "_Output") -> Tape:
        by = self.derivative_names(self.active_parameters(linear_only))
        return _tape(self.expression, self.parameters, self.columns, by, output)

    def filtered_sums(self, batch: Batch, linear_only: bool) -> Pass:
        """That is an expression too, of each row's columns and its predecessor's."""
        assert batch.back is not None and batch.carry is not None
        names = [f"\0before {name}" for name in self.columns]
        before = substitute(
            self.expression, dict(zip(map(column, self.columns), map(column, names), strict=True))
        )
        differenced = copy(self)
        differenced.expression, differenced.columns = (
            self.expression - _AR_COEFFICIENT * before,
            (*self.columns, *names, _AR_COEFFICIENT.name),
        )
        x = np.vstack([batch.x, batch.x[:, np.arange(batch.n_rows) - batch.back], batch.carry])
        return differenced.sums(replace(batch, x=x), linear_only)

    def _rows(self, by: tuple[str, ...], params: Array, batch: Batch) -> Array:
        tape = _tape(self.expression, self.parameters, self.columns, by, "value")
        params = np.array(params, float, ndmin=2, order="C")
        if params.shape != (len(batch), len(self.parameters)) or len(batch.x) != len(self.columns):
            raise ValueError("The parameters or the columns do not match the curve.")
        out = np.empty((1 + len(by), batch.n_rows))
        with tape.bind(list(batch.x), summed=False) as addresses:
            run_each(addresses, batch.spans, params, out)
        return out


def free_linear_parameters(expression: Node, given: Collection[str]) -> tuple[str, ...]:
    """The linear parameters, where the `given` ones count as columns."""
    known = {parameter(name): column(name) for name in given}
    return linear_parameters(substitute(expression, known) if known else expression)


@dataclass(frozen=True)
class Trial:
    """A curve with one row of parameters for each group, beside the readings."""

    curve: Curve
    batch: Batch
    params: Array  # (groups, p)

    @cached_property
    def fitted(self) -> Array:
        return self.batch.filtered(self.curve.values(self.params, self.batch))

    @cached_property
    def derivatives(self) -> Array:
        """Shape (1 + p, n): the values, then the derivative by each parameter."""
        return self.batch.filtered(self.curve.derivatives(self.params, self.batch))

    @cached_property
    def misses(self) -> Array:
        """The residuals, each times its row's own weight."""
        return self.batch.weighted(self.batch.y - self.fitted)


_Output = Literal["value", "residual", "weighted"]


@lru_cache(maxsize=128)
def _tape(
    expression: Node,
    parameters: tuple[str, ...],
    columns: tuple[str, ...],
    by: tuple[str, ...],
    output: _Output,
) -> Tape:
    weight = WEIGHT if output == "weighted" else ONE
    first = expression if output == "value" else (OBSERVED - expression) * weight
    inputs = [*map(column, columns), OBSERVED, WEIGHT]
    return record([first, *gradient(expression, by, weight)], parameters, inputs)
