"""Compiled code calls a curve through a *pass*, which is a C function over a range of rows.

A pass takes (context, parameters, first row, end row, output, the output's row length). It writes
either its outputs for each row, or the sums of their products as a lower triangle. Calling it by
its address keeps the callers' compiled caches independent of it, and lets a Python function stand
in its place.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
from llvmlite import ir
from numba import config, types

from steadfit.core.compute.compiling import CallSite, c_function, kernel, primitive
from steadfit.core.compute.pointers import doubles_at, integers_at
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch

_DOUBLES = types.CPointer(types.float64)
_SIGNATURE = types.void(
    types.CPointer(types.intp), _DOUBLES, types.intp, types.intp, _DOUBLES, types.intp
)
_C_PASS = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 6)
# Under NUMBA_DISABLE_JIT=1 a pass stays a Python function, whose id serves as its address.
_python_passes: dict[int, Callable[..., None]] = {}

#: Gives the addresses of a pass and of its context. They hold inside the `with`, for one thread.
Pass = AbstractContextManager[tuple[int, int]]


class CompiledPass(NamedTuple):
    """The address of a compiled function over rows and of its context, with their buffers alive."""

    addresses: tuple[int, int]
    kept: Any

    def __enter__(self) -> tuple[int, int]:
        return self.addresses

    def __exit__(self, *error: object) -> None:
        pass

    def __reduce__(self) -> NoReturn:
        raise TypeError("A pass's addresses do not hold for a copy.")


def pass_function(function: Callable[..., None]) -> Callable[[], int]:
    """Make a function a C callback. Calling the result compiles it once, and gives its address."""
    if not config.DISABLE_JIT:
        return c_function(function, _SIGNATURE)
    _python_passes[id(function)] = function
    return lambda: id(function)


def _python_call(address: int, *arguments: Any) -> None:
    context, params, first, end, out, stride = numbers = list(map(int, arguments))
    if function := _python_passes.get(address):
        function(integers_at(context), doubles_at(params), first, end, doubles_at(out), stride)
    else:
        _C_PASS(int(address))(*numbers)


@primitive(types.void, _python_call)
def call(site: CallSite, address: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> None:
    """Call the C function at `address` from compiled code, with six pointers or integers."""
    arguments = [a, b, c, d, e, f]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    site.builder.call(site.builder.inttoptr(address, kind.as_pointer()), arguments)


@kernel
def run_each(addresses: tuple[int, int], rows: Array, params: Array, out: Array) -> None:
    """Run the callback at `addresses` on rows[i, 0] to rows[i, 1] with params[i], for each i."""
    address, context = addresses
    for i in range(len(params)):
        own = params[i].ctypes.data
        call(address, context, own, rows[i, 0], rows[i, 1], out.ctypes.data, out.shape[1])


@contextmanager
def callback_pass(
    rows_of: Callable[[Array, int], Array], batch: Batch, n_parameters: int
) -> Iterator[tuple[int, int]]:
    """Wrap a Python model as a C callback that gives the compiled solver its normal equations.

    `rows_of(params, group)` returns a group's values, and then each derivative that is wanted.
    """
    errors: list[BaseException] = []

    def run(_: int, params: int, first: int, end: int, out: int, stride: int) -> None:
        sums = doubles_at(out).view(0, stride**2).reshape(stride, stride)
        sums[:] = np.nan
        if errors:
            return
        try:
            with np.errstate(all="ignore"):
                rows = rows_of(doubles_at(params).view(0, n_parameters), batch.row_groups[first])
                rows[0] = batch.y[first:end] - rows[0]
                rows *= 1 if batch.weight is None else batch.weight[first:end]
                sums[: len(rows), : len(rows)] = rows @ rows.T
        except BaseException as error:  # It cannot pass through the compiled solver.
            errors.append(error)

    callback = _C_PASS(run)
    yield ctypes.cast(callback, ctypes.c_void_p).value or 0, 0
    if errors:
        raise errors[0]
