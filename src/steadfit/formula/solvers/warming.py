"""Shares a first command's compiling between two processes.

Each kernel is called on no problems at all, with the types that a fit gives it.
"""

import gc
import os
from contextlib import AbstractContextManager

import numpy as np

from steadfit.core.compute.compiling import compiled_aside
from steadfit.core.data.chunks import read_only
from steadfit.formula.curves.passes import run_each
from steadfit.formula.solvers.batched_lm import Orders, solve_each
from steadfit.formula.solvers.kernels import inverse_roots, order_sums, square_sums

_VALUES, _MATRIX, _MATRICES = np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0))
_ROWS = np.empty((0, 2), np.intp)


def solver_compiled_aside() -> AbstractContextManager[None]:
    return compiled_aside(solve_each, __name__, meanwhile=warm_checks)


def warm_solver() -> None:
    flags, order, status = (np.empty(0, kind) for kind in (bool, np.intp, np.int8))
    orders = Orders((0, 0), (0, 0), order, _VALUES, _VALUES, flags, flags, 0, 0, 0.0)
    solve_each(orders, _VALUES, _ROWS, _MATRIX, _VALUES, status, _MATRICES, _MATRIX)


def warm_checks() -> None:
    values, edges = read_only(_VALUES), read_only(np.zeros(1, np.intp))
    run_each((0, 0), _ROWS, _MATRIX, _MATRIX)
    square_sums(values, values, values, edges, _MATRIX)
    order_sums(values, values, edges, _VALUES, _MATRIX)
    inverse_roots(_MATRICES, np.empty((0, 0), bool), _MATRICES, _VALUES)


if __name__ == "__main__":
    gc.disable()
    warm_solver()
    os._exit(0)  # The command is waiting, and nothing here needs putting away.
