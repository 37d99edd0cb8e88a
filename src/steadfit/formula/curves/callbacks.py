"""A pass that calls back into Python, for a curve that has no compiled one."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch

_PASS = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 6)


@contextmanager
def callback_pass(
    rows_of: Callable[[Array, int], Array], batch: Batch, n_parameters: int
) -> Iterator[tuple[int, int]]:
    """Yield the addresses of a pass that sums the normal equations in Python.

    `rows_of(params, group)` returns a group's values, and then each derivative that is wanted.
    """
    errors: list[BaseException] = []

    def run(_: int, params: int, first: int, end: int, out: int, stride: int) -> None:
        sums = _doubles(out, stride**2).reshape(stride, stride)
        sums[:] = np.nan
        if errors:
            return
        try:
            with np.errstate(all="ignore"):
                rows = rows_of(_doubles(params, n_parameters), batch.row_groups[first])
                rows[0] = batch.y[first:end] - rows[0]
                rows *= 1 if batch.weight is None else batch.weight[first:end]
                sums[: len(rows), : len(rows)] = rows @ rows.T
        except BaseException as error:  # It cannot pass through the compiled solver.
            errors.append(error)

    callback = _PASS(run)
    yield ctypes.cast(callback, ctypes.c_void_p).value or 0, 0
    if errors:
        raise errors[0]


def _doubles(address: int, count: int) -> Array:
    return np.ctypeslib.as_array((ctypes.c_double * count).from_address(address))
