"""Compiles the solver, for a first command that meanwhile compiles the interpreter."""

from contextlib import AbstractContextManager

import numpy as np

from steadfit.core.compute.compiling import compiled_aside
from steadfit.formula.curves.passes import run_each
from steadfit.formula.solvers.batched_lm import Orders, solve_each
from steadfit.formula.solvers.kernels import inverse_roots


def solver_compiled_aside() -> AbstractContextManager[None]:
    return compiled_aside([solve_each, run_each, inverse_roots], __name__)


def warm() -> None:
    """Call each kernel on no problems at all, with the types that a fit gives it."""
    values, flags, rows = np.empty(0), np.empty(0, bool), np.empty((0, 2), np.intp)
    params, sums, order = np.empty((0, 0)), np.empty((0, 0, 0)), np.empty(0, np.intp)
    orders = Orders((0, 0), (0, 0), order, values, values, flags, flags, 0, 0, 0.0)
    solve_each(orders, values, rows, params, values, np.empty(0, np.int8), sums, params)
    run_each((0, 0), rows, params, params)
    inverse_roots(sums, np.empty((0, 0), bool), sums, values)


if __name__ == "__main__":
    warm()
