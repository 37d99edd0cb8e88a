"""A Python function as the model.

The function is first traced, by calling it with symbols in place of numbers. If it is made of
arithmetic and NumPy's elementary functions, that yields an expression, with exact derivatives and
readable roles. Any other function is called on the data, and differentiated by finite differences.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple, NoReturn

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.curves.passes import Pass, callback_pass
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.expression import OPERATIONS, Node, apply, column, parameter

_UFUNCS: dict[Any, Callable[..., Node]] = {
    **{function: partial(apply, op) for op, function in OPERATIONS.items()},
    np.square: lambda a: a**2,
    np.positive: lambda a: a,
    np.fabs: partial(apply, "abs"),
    np.exp2: lambda a: 2**a,
    np.less: partial(apply, "lt"),
    np.less_equal: partial(apply, "le"),
    np.greater: lambda a, b: apply("lt", b, a),
    np.greater_equal: lambda a, b: apply("le", b, a),
    np.where: partial(apply, "where"),
}
# A central difference is most exact when it moves the curve by about this share of itself.
_CHANGE = 1e-5
_STEP_TRIES = 8
_LONGEST_STEP = 10.0  # A difference's step is at most this multiple of the start.
_CLEAR_CHANGE = 1e-3  # Any function looks linear if it changes by less than this share.


class _Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A tracer that records NumPy's operations as an expression, and fails on any other use."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or options.keys() - {"out"}:
            return NotImplemented
        result = self.__array_function__(ufunc, (), args, {})
        for target in options.get("out", ()):  # As in `total += term`.
            target.node = result.node
            return target
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        nodes = [arg.node if isinstance(arg, _Symbol) else float(arg) for arg in args]
        return _Symbol(_UFUNCS[function](*nodes, **options))

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("A symbol has no values.")

    __bool__ = __array__


@dataclass(frozen=True)
class Signature:
    """How to call the user's function. Arguments that do not take columns are parameters."""

    function: Callable[..., Any]
    arguments: tuple[inspect.Parameter, ...]
    #: For each argument that takes data, its columns.
    inputs: Mapping[str, tuple[str, ...]]
    #: Whether several columns come as a tuple of arrays, as in `curve_fit`, or as rows (n, d).
    as_tuple: bool = False

    @classmethod
    def of(
        cls, function: Callable[..., Any], columns: Sequence[str], as_tuple: bool = False
    ) -> "Signature":
        """Match arguments to columns by name. With no match, the first argument gets them all."""
        arguments = tuple(inspect.signature(function).parameters.values())
        if not arguments or any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in arguments):
            raise SteadfitError("The function must name each argument, as in def f(x, a, b).")
        inputs = {a.name: (a.name,) for a in arguments if a.name in columns}
        return cls(function, arguments, inputs or {arguments[0].name: tuple(columns)}, as_tuple)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(a.name for a in self.arguments if a.name not in self.inputs)

    @property
    def defaults(self) -> dict[str, float]:
        """Return the parameters' default values, which serve as starts."""
        numbers = (a for a in self.arguments if isinstance(a.default, int | float))
        return {a.name: a.default for a in numbers if a.name not in self.inputs}

    def call(self, values: Mapping[str, Any]) -> Any:
        in_order = [values[a.name] for a in self.arguments if a.kind != a.KEYWORD_ONLY]
        by_name = {a.name: values[a.name] for a in self.arguments if a.kind == a.KEYWORD_ONLY}
        return self.function(*in_order, **by_name)

    def equation(self, target: str) -> Equation:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        text = f"{target} = {name}({', '.join(a.name for a in self.arguments)})"
        columns = tuple(name for names in self.inputs.values() for name in names)
        y = column(target)
        return Equation(text, target, y, y, self._trace(), columns, self.parameters)

    def _trace(self) -> Node | None:
        """Return the function's expression, by tracing it with symbols, or None if that fails."""
        if not self.as_tuple and any(len(names) > 1 for names in self.inputs.values()):
            return None
        symbols: dict[str, Any] = {name: _Symbol(parameter(name)) for name in self.parameters}
        for argument, names in self.inputs.items():
            columns = tuple(_Symbol(column(name)) for name in names)
            symbols[argument] = columns if self.as_tuple else columns[0]
        try:
            return self.call(symbols).node
        except Exception:  # The function needs real numbers. A true fault shows when it gets them.
            return None


class _Series(NamedTuple):
    """The inputs that the function is called with, and which of its results are fitted."""

    x: Array  # (columns, n)
    fitted: Array | slice

    @classmethod
    def of(cls, batch: Batch, group: int) -> "_Series":
        rows = slice(*batch.spans[group])
        if batch.context is None or batch.context_rows is None:
            return cls(batch.x[:, rows], slice(None))
        return cls(batch.context.x[:, slice(*batch.context.spans[group])], batch.context_rows[rows])


class FunctionCurve(Curve):
    """The curve of a function that cannot be traced. It may read neighbouring rows."""

    precision = 1e-10
    thread_safe = False
    pointwise = False
    search_rows = None

    def __init__(
        self,
        signature: Signature,
        fixed: Mapping[str, float],
        bounds: Array,
        start: Array,
        linear: Sequence[str] = (),
    ) -> None:
        free = [name for name in signature.parameters if name not in fixed]
        columns = [name for names in signature.inputs.values() for name in names]
        super().__init__(free, columns, bounds, linear)
        self._signature, self._fixed, self._start = signature, fixed, start

    def values(self, params: Array, batch: Batch) -> Array:
        return self._by_group(params, batch, [])[0]

    def derivatives(self, params: Array, batch: Batch) -> Array:
        return self._by_group(params, batch, range(len(self.parameters)))

    def sums(self, batch: Batch, linear_only: bool) -> Pass:
        by = self.active_parameters(linear_only)

        def rows(params: Array, group: int) -> Array:
            return self._rows(params, _Series.of(batch, group), by)

        return callback_pass(rows, batch, len(self.parameters))

    def detect_linear_parameters(self, batch: Batch, start: Array) -> "FunctionCurve":
        """Return the curve with its linear parameters detected, by calls on the first group."""
        series, columns = _Series.of(batch, 0), np.abs(batch.x).mean(axis=1)
        sizes = [1.0, *columns, *(1 / np.fmax(columns, 1e-300))]
        spread = np.linspace(0.7, 1.3, len(start))
        guesses = [np.where(np.isnan(start), size * spread, start) for size in sizes]
        distinct = np.unique(np.clip(guesses, self.lower, self.upper), axis=0)
        bases = [base for base in distinct if np.isfinite(self._call(base, series)).all()]
        linear: list[int] = []
        for index in range(len(start)):
            # Beside a linear parameter, one with little effect would pass for linear too.
            tests = product(bases, {(index,), (*linear, index)})
            if bases and all(self._is_linear(base, series, [*indices]) for base, indices in tests):
                linear.append(index)
        bounds, names = np.c_[self.lower, self.upper], [self.parameters[i] for i in linear]
        return FunctionCurve(self._signature, self._fixed, bounds, self._start, names)

    def acts_pointwise(self, params: Array, batch: Batch) -> bool:
        whole = self._call(params[0], _Series(batch.x, slice(None)))
        try:
            some = self._call(params[0], _Series(batch.x[:, 1::2], slice(None)))
        except Exception:  # It was written for these rows and no others.
            return False
        return np.allclose(some, whole[1::2], 1e-4, 1e-6 * np.nanmax(np.abs(whole)), equal_nan=True)

    def _is_linear(self, base: Array, series: _Series, indices: list[int]) -> bool:
        """Return whether the curve changes in proportion when these parameters move together.

        A parameter that has a start stays near it, since a function may be slow or fail far from
        there. Any other must be tried at every size, as nothing tells its units.
        """
        start, lower, upper = (ends[indices] for ends in (self._start, self.lower, self.upper))
        near = np.isfinite(start).any() or np.isfinite([lower, upper]).any()
        origin, direction = np.zeros(len(indices)), np.linspace(1, 1.7, len(indices))
        sizes: tuple[float, ...] = (1e30, -1e15, -1, 1e-15, 1)
        if near:
            origin, sizes = base[indices], (1, 0.5, 0.03)
            reach = direction * np.where(origin == 0, 1, np.abs(origin))
            up, down = np.minimum(reach, upper - origin), np.minimum(reach, origin - lower)
            direction = np.where(up >= down, up, -down)

        def at(size: float) -> Array:
            params = base.copy()
            params[indices] = origin + size * direction
            return self._call(params, series)

        with np.errstate(all="ignore"):
            level = at(0)
            slope = (at(sizes[0]) - level) / sizes[0]
            height, rise = np.abs(level).max(), np.abs(slope).max()
            if near and not rise > _CLEAR_CHANGE * height:
                return False
            return all(
                np.abs(at(size) - level - size * slope).max() <= 1e-9 * (height + abs(size) * rise)
                for size in sizes[1:]
            )

    def _by_group(self, params: Array, batch: Batch, by: Sequence[int]) -> Array:
        each = enumerate(np.atleast_2d(params))
        return np.hstack([self._rows(own, _Series.of(batch, group), by) for group, own in each])

    def _rows(self, params: Array, series: _Series, by: Sequence[int] | Array) -> Array:
        f = self._call(params, series)
        if not np.isfinite(f).all():
            return np.array([f, *np.zeros((len(by), len(f)))])
        with np.errstate(all="ignore"):
            slopes = [self._central_difference(params, series, index, f) for index in by]
        rows = np.array([f, *slopes])
        return np.where(np.isfinite(rows), rows, 0.0)

    def _central_difference(self, params: Array, series: _Series, index: int, f: Array) -> Array:
        """Differentiate numerically by one parameter, with a central finite difference.

        The step is rescaled until it changes the curve by a set share, so that it suits any units.
        """

        def shifted(step: float) -> tuple[float, Array]:
            moved = params.copy()
            moved[index] = np.clip(moved[index] + step, self.lower[index], self.upper[index])
            values = self._call(moved, series)
            return (moved[index], values) if np.isfinite(values).all() else (params[index], f)

        size, linear = np.abs(f).max(initial=0.0), self.linear[index]
        wanted = size if linear else np.sqrt(size * np.ptp(f)) * _CHANGE or size * _CHANGE
        step = (abs(params[index]) or 1.0) * (1.0 if linear else _CHANGE)
        # The start limits the step, as the function may fail far from it.
        longest = _LONGEST_STEP * max(abs(self._start[index]) or 1.0, abs(params[index]))
        for _ in range(_STEP_TRIES):
            (high, above), (low, below) = shifted(step), shifted(-step)
            change = np.abs(above - below).max(initial=0.0)
            if not wanted or 0.01 * wanted < change < (np.inf if linear else 30 * wanted):
                break
            if step == longest and change < wanted:
                break
            step = np.fmin(step * (min(wanted / change, 1e4) if change else 1e4), longest)
        else:
            if not linear:
                return np.zeros_like(f)  # It has no effect, or only by a jump.
        return (above - below) / (high - low)

    def _call(self, params: Array, series: _Series) -> Array:
        values: dict[str, Any] = dict(zip(self.parameters, params, strict=True)) | dict(self._fixed)
        columns, n_rows = dict(zip(self.columns, series.x, strict=True)), series.x.shape[1]
        for argument, names in self._signature.inputs.items():
            if self._signature.as_tuple:
                values[argument] = tuple(series.x.copy())
            else:
                values[argument] = (columns[names[0]] if len(names) == 1 else series.x.T).copy()
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(self._signature.call(values))
        except (ArithmeticError, ValueError):  # As math.log raises outside its domain.
            result = np.array(np.nan)
        if result.shape not in ((), (n_rows,), (n_rows, 1)) or result.dtype.kind not in "fiub":
            raise SteadfitError(
                f"The function must return one real number for each of the {n_rows} rows, but "
                f"it returned {result.dtype} of shape {result.shape}."
            )
        return np.broadcast_to(result.ravel(), n_rows).astype(float)[series.fitted]
