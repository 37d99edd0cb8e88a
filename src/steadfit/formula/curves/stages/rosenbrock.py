"""The Rosenbrock step for stiff systems: Rodas5P (Steinebach 2023), of order five and L-stable.

Its eight stages each solve one linear system in the exact Jacobian, and need no iteration. The
sensitivities are the exact derivatives of the step, so they need the Jacobian's derivatives too.
"""

import math
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inner, optimise_for_size
from steadfit.core.compute.pointers import doubles_at, integers_at
from steadfit.core.compute.simd import store, vector
from steadfit.formula.curves.interpreter.instructions import VECTOR
from steadfit.formula.curves.stages.ode_job import (
    NEXT,
    NOW,
    TABLE,
    add_row,
    add_stages,
    error_norm,
    evaluate,
    work_vector,
)


def _lower_triangle(*rows: list[float]) -> Any:
    return np.array([np.pad(row, (0, len(rows) - len(row))) for row in ([], *rows)])


_STAGES, _GAMMA = 8, 0.21193756319429014
_NODES = np.array([
    0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1,
])  # fmt: skip
_TIME_WEIGHTS = np.array([
    _GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069,
    0, 0, 0,
])  # fmt: skip
_LAST_WEIGHTS = [
    -7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
    0.030198172008377946,
]  # fmt: skip
# The last row gives the solution.
_WEIGHTS = _lower_triangle(
    [3.0],
    [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    *(_LAST_WEIGHTS + [1.0] * ones for ones in range(4)),
)
_COUPLINGS = _lower_triangle(
    [-14.155112264123755],
    [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627],
)  # fmt: skip


@inner
def update_jacobian(job: Any, plan: int) -> None:
    """Evaluate the Jacobian J of the rates by a plan, and estimate its spectral radius.

    The estimate is the largest √|J[i, j]·J[j, i]|, which does not depend on the states' units.
    """
    optimise_for_size()
    n, nonzeros, entries = job.n, integers_at(job.nonzeros), doubles_at(job.entries)
    evaluate(job, plan, job.t, work_vector(job, NOW), entries)
    jacobian, square = doubles_at(job.matrices), 0.0
    for k in range(job.n_nonzeros):
        i, j = nonzeros[2 * k], nonzeros[2 * k + 1]
        if j < n:
            jacobian[i * n + j] = entries[k]
        if j <= i:  # The entries come row by row, so the mirror image is already there.
            square = max(square, abs(entries[k] * jacobian[j * n + i]))
    job.spectral_radius = math.sqrt(square)


@inner
def _lu_factorise(job: Any, diagonal: float) -> None:
    """Write the LU factors of diagonal·I − J, with partial pivoting, after J in `job.matrices`."""
    optimise_for_size()
    n, jacobian, pivots = job.n, doubles_at(job.matrices), integers_at(job.pivots)
    lu = doubles_at(job.matrices + 8 * n * n)
    for i in range(n):
        for j in range(n):
            lu[i * n + j] = diagonal * (i == j) - jacobian[i * n + j]
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = i if abs(lu[i * n + k]) > abs(lu[best * n + k]) else best
        pivots[k] = best
        for j in range(k, n):
            lu[k * n + j], lu[best * n + j] = lu[best * n + j], lu[k * n + j]
        lu[k * n + k] = 1 / lu[k * n + k]
        for i in range(k + 1, n):
            lu[i * n + k] *= lu[k * n + k]
            for j in range(k + 1, n if lu[i * n + k] != 0 else 0):
                lu[i * n + j] -= lu[i * n + k] * lu[k * n + j]


@inner
def _solve_states(job: Any, x: Any) -> None:
    """Solve the factorised system in place, for the values of a work vector."""
    optimise_for_size()
    n, pivots, lu = job.n, integers_at(job.pivots), doubles_at(job.matrices + 8 * job.n * job.n)
    for k in range(n):
        x[k], x[pivots[k]] = x[pivots[k]], x[k]
        for i in range(k + 1, n):
            x[i] -= lu[i * n + k] * x[k]
    for k in range(n - 1, -1, -1):
        x[k] *= lu[k * n + k]
        for i in range(k):
            x[i] -= lu[i * n + k] * x[k]


@inner
def _solve_sensitivities(job: Any, x: Any) -> None:
    """Solve the factorised system in place, for the derivatives in a work vector."""
    optimise_for_size()
    n, pivots, lu = job.n, integers_at(job.pivots), doubles_at(job.matrices + 8 * job.n * job.n)
    head, width = job.head, job.width
    for k in range(n):
        own, pivot = head + k * width, head + pivots[k] * width
        for at in range(0, width if pivot != own else 0, VECTOR):
            first, second = vector(x, own, at), vector(x, pivot, at)
            store(x, own, at, second)
            store(x, pivot, at, first)
        for i in range(k + 1, n):
            if lu[i * n + k] != 0:
                add_row(job, x, head + i * width, -lu[i * n + k], x, own)
    for k in range(n - 1, -1, -1):
        own = head + k * width
        for at in range(0, width, VECTOR):
            store(x, own, at, lu[k * n + k] * vector(x, own, at))
        for i in range(k):
            if lu[i * n + k] != 0:
                add_row(job, x, head + i * width, -lu[i * n + k], x, own)


@inner
def rosenbrock_step(job: Any, h: float) -> float:
    """Try a step of size h, write its solution to `NEXT`, and return its error norm.

    The caller must have updated the Jacobian, with its derivatives. The last stage is the
    difference from an embedded solution of order four.
    """
    optimise_for_size()
    now, end, n = work_vector(job, NOW), work_vector(job, NEXT), job.n
    nonzeros, entries = integers_at(job.nonzeros), doubles_at(job.entries)
    slopes = integers_at(job.jacobian_slopes)[2]
    _lu_factorise(job, 1 / (_GAMMA * h))
    for stage in range(_STAGES):
        change, elapsed = work_vector(job, TABLE + stage), _TIME_WEIGHTS[stage] * h
        add_stages(job, now, 1.0, _WEIGHTS, stage, end)
        evaluate(job, job.rates, job.t + _NODES[stage] * h, end, change)
        add_stages(job, change, 1 / h, _COUPLINGS, stage, change)
        for k in range(job.n_nonzeros):
            if nonzeros[2 * k + 1] == n:
                change[nonzeros[2 * k]] += elapsed * entries[k]
        _solve_states(job, change)
        if job.count:
            for k in range(job.n_nonzeros):
                i, j = nonzeros[2 * k], nonzeros[2 * k + 1]
                factor, to = change[j] if j < n else elapsed, job.head + i * job.width
                add_row(job, change, to, factor, entries, slopes + k * job.width)
            _solve_sensitivities(job, change)
    add_stages(job, now, 1.0, _WEIGHTS, _STAGES, end)
    return error_norm(job, work_vector(job, TABLE + _STAGES - 1))
