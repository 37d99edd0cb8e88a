"""Compiled Levenberg–Marquardt for a batch of problems, each a range of rows and a start.

One kernel serves many starts on one table and one start on each of many groups. It sees the model
only through passes that give the sums of products of the residual and the columns of the Jacobian.
The first row and column of that matrix are the residual's.
Parameters are numbered with the linear ones first.

With `projected` linear parameters this is variable projection in Kaufman's form: they are solved
for exactly at every trial point, and only the others are damped.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import njit

from steadfit.core.types import Array
from steadfit.formula.curves.passes import call_pass, kernel

inner = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

_FIRST_DAMPING = 1e-3
_LEAST_DAMPING = 1e-14
_MOST_DAMPING = 1e20
_FASTEST_RELIEF = 0.05  # What a step that the model predicted well multiplies the damping by.
_SCALE_MEMORY = 0.5  # A parameter whose effect fades stays damped for a few steps, or it runs off.
_LEAST_SCALE = 1e-10  # Damps a parameter whose effect the projected ones can wholly replace.
_LEAP = 2.0  # The longest step of a geometric parameter, in its logarithm.
_SMALLEST_PIVOT = 1e-15  # Relative to its diagonal entry, a smaller pivot is rounding error.
# Of the cost: a gain that rounding can hide, and the rise that such a step may then seem to bring.
_UNRESOLVED, _BLUR = 1e-12, 1e-10


class Status(IntEnum):
    CONVERGED = 0
    STALLED = 1  # No step helps: an exact fit, a kink or the edge of the formula's domain.
    STEP_LIMIT = 2
    INVALID = 3  # The formula is not finite at the start.


class Orders(NamedTuple):
    """What the problems of a batch have in common."""

    full: tuple[int, int]  # The addresses of the pass with all columns, and of its context.
    linear: tuple[int, int]  # The same for the pass with only the linear parameters' columns.
    order: Array  # (p,): where each of the solver's parameters lies in a row of parameters.
    lower: Array  # (p,), in the solver's order
    upper: Array
    held: Array  # (p,): parameters that keep their starting values.
    geometric: Array  # (p,): those that move by factors, as if the solver saw their logarithms.
    projected: int
    max_steps: int
    tolerance: float  # Stop when a step is expected to gain less than this share of the cost.


class _Scratch(NamedTuple):
    sums: Array  # (p + 1, p + 1) at the current point
    trial_sums: Array
    factor: Array
    trial: Array  # (p,)
    step: Array
    scale: Array
    pinned: Array


@inner
def _factorise(sums: Array, size: int, damping: float, orders: Orders, work: _Scratch) -> None:
    """LDLᵀ of the damped normal equations, with the right side carried along in column 0.

    The damping is in proportion to each parameter's effect once the projected ones have adapted.
    A pinned parameter, or one that repeats earlier ones, gets a zero for its inverse pivot.
    """
    factor = work.factor
    for i in range(1, size + 1):
        for j in range(i + 1):
            factor[i, j] = sums[i, j]
    for k in range(1, size + 1):
        if work.pinned[k - 1] and work.step[k - 1] != 0:
            for i in range(1, size + 1):
                factor[i, 0] -= sums[max(i, k), min(i, k)] * work.step[k - 1]
    for k in range(1, size + 1):
        if k == orders.projected + 1:
            for i in range(k, size + 1):
                work.scale[i - 1] = max(work.scale[i - 1], factor[i, i], _LEAST_SCALE * sums[i, i])
                factor[i, i] += damping * work.scale[i - 1]
        usable = not work.pinned[k - 1] and factor[k, k] > _SMALLEST_PIVOT * sums[k, k]
        factor[k, k] = inverse = 1 / factor[k, k] if usable else 0.0
        for i in range(k + 1, size + 1):
            multiple = factor[i, k] * inverse
            factor[i, 0] -= multiple * factor[k, 0]
            for j in range(k + 1, i + 1):
                factor[i, j] -= multiple * factor[j, k]


@inner
def _step(
    sums: Array, size: int, damping: float, at: Array, orders: Orders, work: _Scratch
) -> float:
    """Find a step from `at` in the first `size` parameters, and return its expected gain.

    A parameter that would cross a bound is pinned to it, and the others are solved for again.
    """
    step, pinned, factor = work.step, work.pinned, work.factor
    for k in range(size):
        value, pull = at[orders.order[k]], sums[k + 1, 0]
        blocked = value <= orders.lower[k] if pull < 0 else value >= orders.upper[k]
        step[k], pinned[k] = 0.0, orders.held[k] or blocked
    while True:
        _factorise(sums, size, damping, orders, work)
        worst, share, shortened = -1, 1.0, 0.0
        for k in range(size - 1, -1, -1):
            if pinned[k]:
                continue
            total = factor[k + 1, 0]
            for i in range(k + 1, size):
                total -= 0.0 if pinned[i] else factor[i + 1, k + 1] * step[i]
            step[k] = total * factor[k + 1, k + 1]
            room = (orders.lower[k] if step[k] < 0 else orders.upper[k]) - at[orders.order[k]]
            if abs(room) < share * abs(step[k]):
                worst, share, shortened = k, abs(room / step[k]), room
        if worst < 0:
            break
        pinned[worst], step[worst] = True, shortened
    gain = 0.0
    for k in range(size):
        total = sums[k + 1, 0] - 0.5 * sums[k + 1, k + 1] * step[k]
        for j in range(k):
            total -= sums[k + 1, j + 1] * step[j]
        gain += 2 * total * step[k]
    return gain


@inner
def _move(params: Array, size: int, orders: Orders, step: Array) -> None:
    for k in range(size):
        at = orders.order[k]
        moved = params[at] + step[k]
        if orders.geometric[k] and params[at] != 0:
            moved = params[at] * np.exp(min(max(step[k] / params[at], -_LEAP), _LEAP))
        params[at] = min(max(moved, orders.lower[k]), orders.upper[k])


@inner
def _project(params: Array, first: int, end: int, orders: Orders, work: _Scratch) -> float:
    """Set the linear parameters to their best values, and return the cost there."""
    call_pass(orders.linear, params, first, end, work.trial_sums)
    gain = _step(work.trial_sums, orders.projected, 0.0, params, orders, work)
    if not (np.isfinite(gain) and np.isfinite(work.trial_sums[0, 0])):
        return np.inf
    _move(params, orders.projected, orders, work.step)
    return abs(work.trial_sums[0, 0] - gain)


@inner
def _try_step(
    params: Array, first: int, end: int, orders: Orders, work: _Scratch, cost: float
) -> float:
    """Take the step if it ends below `cost`, and return by how much it does."""
    size = len(params)
    for k in range(size):
        work.trial[k] = params[k]
    _move(work.trial, size, orders, work.step)
    if orders.projected and _project(work.trial, first, end, orders, work) > 2 * cost:
        return 0.0
    call_pass(orders.full, work.trial, first, end, work.trial_sums)
    if not work.trial_sums[0, 0] < cost:
        return 0.0
    for k in range(size):
        at = orders.order[k]
        if orders.geometric[k] and work.trial[at] != 0:
            work.scale[k] *= (params[at] / work.trial[at]) ** 2
        params[at] = work.trial[at]
        work.scale[k] *= _SCALE_MEMORY
    for i in range(size + 1):
        for j in range(i + 1):
            work.sums[i, j] = work.trial_sums[i, j]
    return cost - work.sums[0, 0]


@inner
def _descend(
    params: Array, first: int, end: int, orders: Orders, work: _Scratch
) -> tuple[float, int]:
    """Improve `params` in place, and return the cost and the status."""
    if orders.projected:
        cost = _project(params, first, end, orders, work)
        if cost == np.inf:
            return cost, Status.INVALID.value
        if orders.max_steps == 0:
            return cost, Status.STEP_LIMIT.value
    call_pass(orders.full if orders.max_steps else orders.linear, params, first, end, work.sums)
    if not np.isfinite(work.sums[0, 0]):
        return np.inf, Status.INVALID.value
    for k in range(len(params)):
        work.scale[k] = 0.0
    damping, growth, trusted = _FIRST_DAMPING, 2.0, np.inf
    for _ in range(orders.max_steps):
        cost = work.sums[0, 0]
        expected = _step(work.sums, len(params), damping, params, orders, work)
        if 0 <= expected <= max(orders.tolerance, _UNRESOLVED) * cost or damping > _MOST_DAMPING:
            if growth > 2:
                return cost, Status.STALLED.value
            # The step may be small only because it is damped.
            damping = _LEAST_DAMPING
            expected = _step(work.sums, len(params), damping, params, orders, work)
            if 0 <= expected <= 2 * orders.tolerance * cost:
                return cost, Status.CONVERGED.value
        # The last digits are found by the slopes alone, for as long as the steps shrink.
        on_trust = 0 < expected <= 2 * _UNRESOLVED * cost
        gain = 0.0
        if 0 < expected < (trusted if on_trust else np.inf):
            gain = _try_step(params, first, end, orders, work, cost * (1 + _BLUR * on_trust))
        if on_trust:
            if gain == 0:
                return cost, Status.CONVERGED.value
            trusted = expected
        elif gain > 0:  # Nielsen's rule.
            relief = max(_FASTEST_RELIEF, 1 - (2 * gain / expected - 1) ** 3)
            damping, growth = max(damping * relief, _LEAST_DAMPING), 2.0
        else:
            damping, growth = damping * growth, growth * 2
    return work.sums[0, 0], Status.STEP_LIMIT.value


@kernel
def solve_each(
    orders: Orders,
    work: _Scratch,
    rows: Array,
    params: Array,
    cost: Array,
    status: Array,
    sums: Array,
) -> None:
    """Solve problem i on the rows from rows[i, 0] to rows[i, 1], from and into params[i].

    `sums` gets each problem's last sums of products, unless it is empty.
    """
    for i in range(len(params)):
        cost[i], status[i] = _descend(params[i], rows[i, 0], rows[i, 1], orders, work)
        if len(sums):
            for j in range(len(work.sums)):
                for k in range(j + 1):
                    sums[i, j, k] = sums[i, k, j] = work.sums[j, k]


def scratch(size: int) -> _Scratch:
    """Room for one thread to solve problems of `size` parameters."""
    sums, trial_sums, factor = np.zeros((3, size + 1, size + 1))
    trial, step, scale = np.zeros((3, size))
    return _Scratch(sums, trial_sums, factor, trial, step, scale, np.zeros(size, bool))
