"""The right side of a formula as a curve that the solvers can evaluate and differentiate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache, wraps
from itertools import compress, product
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.passes import Pass, callback_pass, run_each
from steadfit.formula.curves.tape import Tape, record
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    apply,
    column,
    linear_parameters,
    parameter,
    substitute,
    walk,
)
from steadfit.formula.language.processes import RESPONSE
from steadfit.formula.language.shapes import ShapeCall
from steadfit.formula.language.treatments import Treatment, at_each_level

# The null character keeps these apart from the user's columns.
OBSERVED, WEIGHT = column("\0y"), column("\0weight")
_AR_COEFFICIENT = column("\0ar_coefficient")
#: A stage's outputs, and the parameters by which it gives their derivatives.
StageLayout = tuple[tuple[Node, ...], tuple[str, ...]]
Method = TypeVar("Method", bound=Callable[..., Any])
SEARCH_ROWS = 2048  # These show a curve's shape, yet are few enough for thousands of starts.


class Surrogate(NamedTuple):
    """An easier problem with the same parameters and groups, and a minimum near the real one."""

    curve: "Curve"
    batch: Batch


def cached_per_curve(function: Method) -> Method:
    """Cache a function of a curve and hashable arguments. Callers must not change its result."""

    @wraps(function)
    def cached(curve: "Curve", *arguments: Any) -> Any:
        cache, key = curve.cache, (function, *arguments)
        if key not in cache:
            cache[key] = function(curve, *arguments)
        return cache[key]

    return cast(Method, cached)


class Curve(ABC):
    """A function of `columns` and of the free `parameters`, which lie within bounds.

    Its methods take a batch, and one row of parameters for each of the batch's groups.
    """

    #: The relative accuracy of the derivatives.
    precision: float
    #: Whether several threads may run it at once.
    thread_safe = True
    #: Whether each row's value is known to depend on no other row, so that rows can be sampled.
    pointwise = True
    #: The expression graph, or None for a curve that is not a single expression.
    expression: Node | None = None
    #: The relative accuracy of the values: for a long formula, a few dozen roundings.
    accuracy = 64 * float(np.finfo(float).eps)
    #: The time that one row takes, relative to a row of a plain formula.
    row_cost = 1
    #: The rows of a group that are enough for a search, or None if it must see them all.
    search_rows: int | None = SEARCH_ROWS
    n_responses = 1
    #: The sets of like peaks that the search must keep in the order of their centres.
    ordered_peaks: tuple[tuple[ShapeCall, ...], ...] = ()
    #: The columns that hold the codes of levels.
    treatments: tuple[Treatment, ...] = ()
    #: For the search, the curve with one value for all levels, and that with its other parameters
    #: `given`. This is None if no nonlinear parameter has levels.
    plain: "tuple[Curve, Curve] | None" = None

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
        #: Which parameters the solver steps on a log scale, so that they keep their signs.
        self.log_scale: Array = self.among(())
        #: Which parameters are fixed by group, in `Batch.starts`. Their derivatives are zero.
        self.given: Array = self.among(())

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Return the curve's cache. A copy is made to be altered, so it starts empty."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    @abstractmethod
    def values(self, params: Array, batch: Batch) -> Array:
        """Return the curve at each row, shape (n,)."""

    @abstractmethod
    def derivatives(self, params: Array, batch: Batch) -> Array:
        """Return the values and then the Jacobian, with a row per parameter: shape (1 + p, n)."""

    @abstractmethod
    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        """Return the callback that gives the solver the weighted cost, JᵀJ and Jᵀr of some rows.

        With `linear_only`, the Jacobian J has only the linear parameters' columns.
        """

    def filtered_sums(self, batch: Batch, linear_only: bool) -> Pass:
        """Return the callback for the cost, JᵀJ and Jᵀr of rows prewhitened for AR(1) noise."""
        by = np.append(0, 1 + self.active_parameters(linear_only))

        def rows(params: Array, group: int) -> Array:
            return Evaluation(self, batch.group(group), params[None]).derivatives[by]

        return callback_pass(rows, batch, len(self.parameters))

    def active_parameters(self, linear_only: bool) -> Array:
        """Return the parameter index of each column of the solver's Jacobian, linear ones first."""
        return self.order[: self.n_linear] if linear_only else self.order

    def detect_linear_parameters(self, batch: Batch, start: Array) -> "Curve":
        """Return the curve with its linear parameters detected, if that needs trial calls."""
        return self

    def loosen_tolerance(self) -> "Curve":
        """Return the curve with loose tolerances, which is faster and enough for a search."""
        return self

    def tighten_tolerance(self) -> "Curve":
        """Return the curve with tighter tolerances, or itself if it has none."""
        return self

    def continuation_paths(self, batch: Batch) -> list[list[Surrogate]]:
        """Return sequences of easier problems, each to be fitted in turn to improve a start."""
        return [[]]

    def fill_inputs(self, x: Array, groups: Array) -> Array:
        """Return `x` (n, columns) as it is. An ODE overrides this to fill in empty inputs."""
        return x

    @property
    def has_history(self) -> bool:
        """Return whether a row's value depends on earlier rows, as in a rate equation."""
        return False

    def repeats_doses(self, batch: Batch) -> Array:
        """Return a mask of the groups that list one dose twice."""
        return np.zeros(len(batch), bool)

    def has_several_roots(self, params: Array, batch: Batch) -> Array:
        """Return a mask of the rows at which an implicit equation has another root too."""
        return np.zeros(batch.n_rows, bool)

    @property
    def proxy(self) -> Node | None:
        """Return an expression from which to infer the parameters' roles, but not to evaluate."""
        return self.expression

    def acts_pointwise(self, params: Array, batch: Batch) -> bool:
        """Return whether each row's value is independent of the other rows, tested on `batch`."""
        return self.pointwise

    @property
    def nodes(self) -> list[Node]:
        """Return every node of the expression, each after its arguments."""
        return [*self.expression.order, self.expression] if self.expression else []

    @property
    def differences(self) -> list[Node]:
        """Return the subtractions whose sides might change places and keep the curve."""
        roots = at_each_level(self.expression, self.treatments) if self.expression else []
        return [node for node in walk(roots) if node.op == "sub"]

    def among(self, names: Collection[str]) -> Array:
        """Return a mask of the parameters that have one of these names."""
        return np.array([name in names for name in self.parameters], bool)

    def named(self, mask: Array) -> list[str]:
        return list(compress(self.parameters, mask))

    @cached_per_curve
    def inside(self, ops: tuple[str, ...]) -> Array:
        """Return a mask of the parameters inside these `ops` of a column, as c in abs(x−c)."""
        found = (node.parameters for node in self.nodes if node.op in ops and node.varies)
        return self.among(frozenset[str]().union(*found))

    def by_name(self, params: Array) -> dict[str, Array]:
        """Return each parameter's values, from an array of shape (m, p)."""
        return dict(zip(self.parameters, params.T, strict=True))


class CompiledCurve(Curve):
    """A curve that the compiled interpreter runs, with derivatives by automatic differentiation."""

    @abstractmethod
    def _pass(self, batch: Batch, by: tuple[str, ...], summed: bool) -> Pass:
        """Return the callback that evaluates the curve and its derivatives `by` these parameters.

        If `summed`, it gives the normal equations in place of a result for each row.
        """

    def values(self, params: Array, batch: Batch) -> Array:
        return self._rows((), params, batch)[0]

    def derivatives(self, params: Array, batch: Batch) -> Array:
        return self._rows(self._derivative_names(None), params, batch)

    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        return self._pass(batch, self._derivative_names(linear_only), summed=True)

    @cached_per_curve
    def _derivative_names(self, linear_only: bool | None) -> tuple[str, ...]:
        """Return the parameter name of each column of the Jacobian.

        True gives only the linear parameters, and False gives all with the linear ones first, as
        the solver needs. None gives all in the formula's own order.
        """
        every = range(len(self.parameters))
        order = every if linear_only is None else self.active_parameters(linear_only)
        # No graph holds the empty name, so a parameter that is fixed by group gets a zero.
        return tuple("" if self.given[i] else self.parameters[i] for i in order)

    def _rows(self, by: tuple[str, ...], params: Array, batch: Batch) -> Array:
        params = np.array(params, float, ndmin=2, order="C")
        if params.shape != (len(batch), len(self.parameters)) or len(batch.x) != len(self.columns):
            raise ValueError("The parameters or the columns do not match the curve.")
        out = np.empty((1 + len(by), batch.n_rows))
        with self._pass(batch, by, summed=False) as addresses:
            run_each(addresses, batch.spans, params, out)
        return out


class TapeCurve(CompiledCurve):
    """The curve of one expression. Its parameters are unbounded unless `bounds` (p, 2) is given."""

    precision = float(np.finfo(float).eps)
    expression: Node

    def __init__(
        self,
        expression: Node,
        parameters: Sequence[str],
        columns: Sequence[str],
        bounds: Array | None = None,
        given: Collection[str] = (),
    ) -> None:
        bounds = np.tile([-np.inf, np.inf], (len(parameters), 1)) if bounds is None else bounds
        super().__init__(parameters, columns, bounds, free_linear_parameters(expression, given))
        self.expression, self.given = expression, self.among(given)

    def _pass(self, batch: Batch, by: tuple[str, ...], summed: bool) -> Pass:
        weights = [batch.weight] if summed and batch.weight is not None else []
        inputs = [*batch.x, batch.y, *weights] if summed else list(batch.x)
        return self._tape(by, summed, bool(weights)).bind(inputs, summed=summed)

    @cached_per_curve  # A symbolic regression meets far more curves than the shared cache holds.
    def _tape(self, by: tuple[str, ...], summed: bool, weighted: bool) -> Tape:
        return record_curve(self.expression, self.parameters, self.columns, by, summed, weighted)

    def filtered_sums(self, batch: Batch, linear_only: bool) -> Pass:
        """Return the `sums` callback for AR(1) noise, by compiling f(x) − φ·f(previous x)."""
        assert batch.lag is not None and batch.ar_coefficient is not None
        if batch.ma_coefficient is not None:  # A recursive filter reads every earlier row.
            return super().filtered_sums(batch, linear_only)
        names = [f"\0before {name}" for name in self.columns]
        lagged = dict(zip(map(column, self.columns), map(column, names), strict=True))
        filtered = copy(self)
        filtered.expression -= _AR_COEFFICIENT * substitute(self.expression, lagged)
        filtered.columns = (*self.columns, *names, _AR_COEFFICIENT.name)
        x = np.vstack(
            [batch.x, batch.x[:, np.arange(batch.n_rows) - batch.lag], batch.ar_coefficient]
        )
        return filtered.sums(replace(batch, x=x), linear_only)


def free_linear_parameters(expression: Node, given: Collection[str]) -> tuple[str, ...]:
    """Return the parameters that the expression is linear in, taking the `given` ones as known."""
    return linear_parameters(substitute(expression, {parameter(n): column(n) for n in given}))


@dataclass(frozen=True)
class Evaluation:
    """A curve evaluated on a batch, at one row of parameters for each group."""

    curve: Curve
    batch: Batch
    params: Array  # (groups, p)

    @cached_property
    def fitted(self) -> Array:
        return self.batch.filtered(self.curve.values(self.params, self.batch))

    @cached_property
    def derivatives(self) -> Array:
        """Return the values and then the Jacobian, with a row per parameter: shape (1 + p, n)."""
        return self.batch.filtered(self.curve.derivatives(self.params, self.batch))

    @cached_property
    def residuals(self) -> Array:
        """Return the weighted residuals, shape (n,)."""
        return self.batch.weighted(self.batch.y - self.fitted)


@lru_cache(maxsize=128)
def record_curve(
    right: Node,
    parameters: tuple[str, ...],
    columns: tuple[str, ...],
    by: tuple[str, ...],
    summed: bool,
    weighted: bool,
    stages: tuple[StageLayout, ...] = (),
) -> Tape:
    """Compile the curve `right`, and its derivatives `by` these parameters, to a bytecode tape.

    If `summed`, the residual replaces the curve, for the normal equations. The tape reads the
    columns, `OBSERVED`, `WEIGHT` and `RESPONSE`, and then each stage's outputs and their
    derivatives, through which it applies the chain rule.
    """
    weight = WEIGHT if weighted else ONE
    inputs = [*map(column, columns), OBSERVED, WEIGHT, RESPONSE]
    slopes = gradient(right, by, weight)
    for outputs, own in stages:
        links = gradient(right, outputs, weight)
        inputs += outputs
        for name, (output, link) in product(own, zip(outputs, links, strict=True)):
            inputs.append(column(f"{output.name}\0{name}"))
            if link is not ZERO:
                slopes[by.index(name)] += apply("chain", link, inputs[-1])
    return record([(OBSERVED - right) * weight if summed else right, *slopes], parameters, inputs)
