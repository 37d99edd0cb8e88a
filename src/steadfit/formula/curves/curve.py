"""The right side of a formula as something that the solvers can run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.tape import Pass, Tape, record
from steadfit.formula.language.derivatives import gradient
from steadfit.formula.language.expression import ONE, Node, column, linear_parameters
from steadfit.formula.solvers.batched_lm import run_each

# The null character keeps these apart from the user's columns.
OBSERVED, WEIGHT = column("\0y"), column("\0weight")


@dataclass(frozen=True)
class Batch:
    """Rows in groups. Group g holds the rows from edges[g] to edges[g + 1], and none is empty."""

    x: Array  # (columns, n)
    y: Array  # (n,), on the scale of the formula's left side
    weight: Array | None  # (n,): what multiplies each residual, such as 1/σ
    edges: Array  # (groups + 1,)
    _sortings: dict[int, tuple[Array, Array]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, x: Array, y: Array, weight: Array | None, edges: Array | None = None) -> "Batch":
        """A batch with the memory layout that the kernels need. By default it is one group."""
        x, y = np.ascontiguousarray(x, float), np.ascontiguousarray(y, float)
        if weight is not None:
            weight = None if (weight == 1).all() else np.ascontiguousarray(weight, float)
        return cls(x, y, weight, np.asarray([0, len(y)] if edges is None else edges, np.intp))

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.edges)

    def per_group(self, values: Array) -> Array:
        """The sum of a value over each group's rows."""
        return np.add.reduceat(values, self.edges[:-1], axis=-1)

    def per_row(self, values: Array) -> Array:
        """Each group's value, repeated for each of its rows."""
        return np.repeat(values, self.sizes, axis=0)

    def weighted(self, values: Any) -> Any:
        return values if self.weight is None else values * self.weight

    def rows_of(self, groups: Array) -> Array:
        """The numbers of these groups' rows."""
        sizes = self.sizes[groups]
        return np.repeat(self.edges[groups] - np.cumsum(sizes) + sizes, sizes) + np.arange(
            sizes.sum()
        )

    def take(self, groups: Array) -> "Batch":
        """A batch of only these groups, which must be in rising order."""
        if len(groups) == len(self.sizes):
            return self
        rows, edges = self.rows_of(groups), np.r_[0, np.cumsum(self.sizes[groups])]
        weight = None if self.weight is None else self.weight[rows]
        return Batch.of(self.x[:, rows], self.y[rows], weight, edges)

    def sorting(self, position: int) -> tuple[Array, Array]:
        """The row numbers that sort each group along a column, and each row's place in them."""
        if position not in self._sortings:
            order = ranks = np.arange(len(self.y))
            values = self.x[position] if len(self.x) else order
            falls = np.diff(values) < 0
            falls[self.edges[1:-1] - 1] = False
            if falls.any():
                order = np.lexsort([values, self.per_row(np.arange(len(self.sizes)))])
                ranks[order] = ranks.copy()
            self._sortings[position] = order, ranks
        return self._sortings[position]


class Curve(ABC):
    """A function of `columns` and of the free `parameters`, which lie within bounds.

    Its methods take x of shape (columns, n), and either one row of parameters, or one for each
    group of rows between `edges`.
    """

    #: The relative accuracy of the derivatives.
    precision: float
    expression: Node | None = None

    def __init__(
        self,
        parameters: Sequence[str],
        columns: Sequence[str],
        bounds: Array,
        linear: Sequence[str],
    ) -> None:
        self.parameters, self.columns = tuple(parameters), tuple(columns)
        self.lower, self.upper = np.asarray(bounds, float).reshape(-1, 2).T
        #: Which parameters the curve is linear in, all at once.
        self.linear: Array = np.array([name in linear for name in parameters], bool)
        #: The parameters' positions in the solver's order, linear ones first.
        self.order: Array = np.argsort(~self.linear, kind="stable")

    @abstractmethod
    def values(self, params: Array, x: Array, edges: Array | None = None) -> Array:
        """Shape (n,)."""

    @abstractmethod
    def derivatives(self, params: Array, x: Array, edges: Array | None = None) -> Array:
        """Shape (1 + p, n): the values, then the derivative by each parameter."""

    @abstractmethod
    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        """A pass for the compiled solver: see levenberg.py."""

    def products(self, params: Array, batch: Batch) -> Array:
        """The sums of products of the weighted [J | r] over all rows, shape (p + 1, p + 1)."""
        lower = np.zeros((len(params) + 1,) * 2)
        with self.sums(batch, False) as addresses:
            run_each(addresses, row_ranges(None, len(batch.y)), np.array([params], float), lower)
        back = np.r_[1 + np.argsort(self.order), 0]
        return lower[np.maximum.outer(back, back), np.minimum.outer(back, back)]

    def informed_by(self, x: Array, start: Array) -> "Curve":
        """The same curve, with what can only be learned of it by trials on the data."""
        return self


class TapeCurve(Curve):
    """An expression, run by the compiled interpreter with exact derivatives."""

    precision = float(np.finfo(float).eps)
    expression: Node

    def __init__(
        self, expression: Node, parameters: Sequence[str], columns: Sequence[str], bounds: Array
    ) -> None:
        super().__init__(parameters, columns, bounds, linear_parameters(expression))
        self.expression = expression

    def values(self, params: Array, x: Array, edges: Array | None = None) -> Array:
        return self._rows((), params, x, edges)[0]

    def derivatives(self, params: Array, x: Array, edges: Array | None = None) -> Array:
        return self._rows(self.parameters, params, x, edges)

    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        order = self.order[: self.linear.sum()] if linear_only else self.order
        by = tuple(self.parameters[i] for i in order)
        weights = [] if batch.weight is None else [batch.weight]
        output: _Output = "weighted" if weights else "residual"
        tape = _tape(self.expression, self.parameters, self.columns, by, output)
        return tape.bind([*batch.x, batch.y, *weights], summed=True)

    def _rows(self, by: tuple[str, ...], params: Array, x: Array, edges: Array | None) -> Array:
        tape = _tape(self.expression, self.parameters, self.columns, by, "value")
        rows, params = row_ranges(edges, x.shape[1]), np.array(params, float, ndmin=2, order="C")
        if params.shape != (len(rows), len(self.parameters)) or len(x) != len(self.columns):
            raise ValueError("The parameters or the columns do not match the curve.")
        out = np.empty((1 + len(by), x.shape[1]))
        with tape.bind(list(np.ascontiguousarray(x, float)), summed=False) as addresses:
            run_each(addresses, rows, params, out)
        return out


def row_ranges(edges: Array | None, n_rows: int) -> Array:
    """Each group's first row and end, shape (groups, 2)."""
    ranges = [[0, n_rows]] if edges is None else np.column_stack([edges[:-1], edges[1:]])
    return np.asarray(ranges, np.intp)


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
