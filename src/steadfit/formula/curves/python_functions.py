"""A Python function as the model.

The function is first called with symbols in place of numbers. If it is made of arithmetic and
NumPy's elementary functions, that yields an expression, with exact derivatives and readable roles.
Any other function is called on the data, and differentiated numerically.
"""

import ctypes
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch, Curve, row_ranges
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
_PASS = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 6)


class _Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Records what NumPy is asked to do with it. Anything else that is asked of it fails."""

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

    def __array__(self, *args: Any, **options: Any) -> Array:
        raise TypeError("A symbol has no values.")

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no values.")


@dataclass(frozen=True)
class Signature:
    """How to call the user's function. Arguments that do not take columns are parameters."""

    function: Callable[..., Any]
    arguments: tuple[inspect.Parameter, ...]
    #: For each argument that takes data, its columns.
    inputs: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(cls, function: Callable[..., Any], columns: Sequence[str]) -> "Signature":
        """Arguments are matched to columns by name. Failing that, the first takes them all."""
        arguments = tuple(inspect.signature(function).parameters.values())
        if not arguments or any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in arguments):
            raise SteadfitError("The function must name each argument, as in def f(x, a, b).")
        inputs = {a.name: (a.name,) for a in arguments if a.name in columns}
        return cls(function, arguments, inputs or {arguments[0].name: tuple(columns)})

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(a.name for a in self.arguments if a.name not in self.inputs)

    @property
    def defaults(self) -> dict[str, float]:
        """Default values, which serve as starts."""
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
        return Equation(text, target, y, y, self._traced(), columns, self.parameters)

    def _traced(self) -> Node | None:
        if any(len(names) > 1 for names in self.inputs.values()):
            return None
        symbols = {name: _Symbol(parameter(name)) for name in self.parameters}
        symbols |= {argument: _Symbol(column(name)) for argument, (name,) in self.inputs.items()}
        try:
            return self.call(symbols).node
        except Exception:  # The function needs real numbers. A true fault shows when it gets them.
            return None


class FunctionCurve(Curve):
    """A function that can only be called."""

    precision = 1e-10

    def __init__(
        self, signature: Signature, fixed: Mapping[str, float], bounds: Array, linear: Sequence[str]
    ) -> None:
        free = [name for name in signature.parameters if name not in fixed]
        columns = [name for names in signature.inputs.values() for name in names]
        super().__init__(free, columns, bounds, linear)
        self._signature, self._fixed = signature, fixed

    def values(self, params: Array, x: Array, edges: Array | None = None) -> Array:
        return self._by_group(params, x, edges, [])[0]

    def derivatives(self, params: Array, x: Array, edges: Array | None = None) -> Array:
        return self._by_group(params, x, edges, range(len(self.parameters)))

    @contextmanager
    def sums(self, batch: Batch, linear_only: bool) -> Iterator[tuple[int, int]]:
        by = self.order[: self.linear.sum()] if linear_only else self.order
        errors: list[BaseException] = []

        def run(_: int, params: int, first: int, end: int, out: int, stride: int) -> None:
            sums = _doubles(out, stride**2).reshape(stride, stride)[: len(by) + 1, : len(by) + 1]
            sums[:] = np.nan
            if errors:
                return
            try:
                rows = self._rows(_doubles(params, len(self.parameters)), batch.x[:, first:end], by)
                with np.errstate(all="ignore"):
                    rows[0] = batch.y[first:end] - rows[0]
                    rows *= 1 if batch.weight is None else batch.weight[first:end]
                    sums[:] = rows @ rows.T
            except BaseException as error:  # It cannot pass through the compiled solver.
                errors.append(error)

        callback = _PASS(run)
        yield ctypes.cast(callback, ctypes.c_void_p).value or 0, 0
        if errors:
            raise errors[0]

    def informed_by(self, x: Array, start: Array) -> "FunctionCurve":
        """Find the parameters that the function is linear in."""
        sizes = [1.0, *np.abs(x).mean(axis=1), *(1 / np.fmax(np.abs(x).mean(axis=1), 1e-300))]
        spread = np.linspace(0.7, 1.3, len(start))
        bases = [np.where(np.isnan(start), size * spread, start) for size in sizes]
        bases = [base for base in bases if np.isfinite(self._call(base, x)).all()]
        linear: list[int] = []
        for index in range(len(start)):
            if bases and all(self._is_linear(base, x, [*linear, index]) for base in bases):
                linear.append(index)
        bounds, names = np.c_[self.lower, self.upper], [self.parameters[i] for i in linear]
        return FunctionCurve(self._signature, self._fixed, bounds, names)

    def _is_linear(self, base: Array, x: Array, indices: list[int]) -> bool:
        def at(size: float) -> Array:
            params = base.copy()
            params[indices] = size * np.linspace(1, 1.7, len(indices))
            return self._call(params, x)

        with np.errstate(all="ignore"):
            origin = at(0)
            slope = (at(1e30) - origin) / 1e30
            misses = [
                np.abs(at(size) - origin - size * slope).max()
                / (np.abs(origin).max() + np.abs(size * slope).max() + 1e-300)
                for size in (-1e15, -1, 1e-15, 1)
            ]
        return all(miss < 1e-9 for miss in misses)

    def _by_group(self, params: Array, x: Array, edges: Array | None, by: Sequence[int]) -> Array:
        ranges = zip(np.atleast_2d(params), row_ranges(edges, x.shape[1]), strict=True)
        return np.hstack([self._rows(own, x[:, first:end], by) for own, (first, end) in ranges])

    def _rows(self, params: Array, x: Array, by: Sequence[int] | Array) -> Array:
        f = self._call(params, x)
        if not np.isfinite(f).all():
            return np.array([f, *np.zeros((len(by), len(f)))])
        with np.errstate(all="ignore"):
            rows = np.array([f, *(self._slope(params, x, index, f) for index in by)])
        return np.where(np.isfinite(rows), rows, 0.0)

    def _slope(self, params: Array, x: Array, index: int, f: Array) -> Array:
        """A central difference, whose step is set by its effect and so suits any units."""

        def shifted(step: float) -> tuple[float, Array]:
            moved = params.copy()
            moved[index] = np.clip(moved[index] + step, self.lower[index], self.upper[index])
            values = self._call(moved, x)
            return (moved[index], values) if np.isfinite(values).all() else (params[index], f)

        size = np.abs(f).max(initial=0.0)
        wanted = (
            size if self.linear[index] else np.sqrt(size * np.ptp(f)) * _CHANGE or size * _CHANGE
        )
        step = (abs(params[index]) or 1.0) * (1.0 if self.linear[index] else _CHANGE)
        for _ in range(_STEP_TRIES):
            (high, above), (low, below) = shifted(step), shifted(-step)
            change = np.abs(above - below).max(initial=0.0)
            if not wanted or 0.01 * wanted < change < (
                np.inf if self.linear[index] else 30 * wanted
            ):
                break
            step *= min(wanted / change, 1e4) if change else 1e4
        else:
            if not self.linear[index]:
                return np.zeros_like(f)  # It has no effect, or only by a jump.
        return (above - below) / (high - low)

    def _call(self, params: Array, x: Array) -> Array:
        values: dict[str, Any] = dict(zip(self.parameters, params, strict=True)) | dict(self._fixed)
        columns = dict(zip(self.columns, x, strict=True))
        for argument, names in self._signature.inputs.items():
            values[argument] = (columns[names[0]] if len(names) == 1 else x.T).copy()
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(self._signature.call(values))
        except (ArithmeticError, ValueError):  # As math.log raises outside its domain.
            return np.full(x.shape[1], np.nan)
        if (
            result.shape not in ((), (x.shape[1],), (x.shape[1], 1))
            or result.dtype.kind not in "fiub"
        ):
            raise SteadfitError(
                f"The function must return one real number for each of the {x.shape[1]} rows, but "
                f"it returned {result.dtype} of shape {result.shape}."
            )
        return np.broadcast_to(result.ravel(), x.shape[1]).astype(float)


def _doubles(address: int, count: int) -> Array:
    return np.ctypeslib.as_array((ctypes.c_double * count).from_address(address))
