"""Compiled Levenberg–Marquardt for a batch of problems, each a range of rows and a start.

One kernel serves many starts on one table and one start on each of many groups. It sees the model
only through passes that give `sums`, the Gram matrix of the residual r and the columns of the
Jacobian J. Its column 0 holds the cost rᵀr and then Jᵀr, here called the gradient, and the rest is
the Gauss–Newton Hessian JᵀJ. Parameters are numbered with the linear ones first.

With `projected` linear parameters this is variable projection in Kaufman's form: they are solved
for exactly at every trial point, and only the others are damped.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

from steadfit.core.compute.compiling import inlined, inner, kernel, optimise_for_size, spliced
from steadfit.core.compute.pointers import doubles_at, flags_at, integers_at
from steadfit.core.types import Array
from steadfit.formula.curves.passes import call

_FIRST_DAMPING = 1e-3
_LEAST_DAMPING = 1e-14
_MOST_DAMPING = 1e20
_LEAST_SHRINK = 0.05  # The damping's factor after a step whose gain was predicted well.
_SCALE_MEMORY = 0.5  # A parameter whose effect fades stays damped for a few steps, or it runs off.
_LEAST_SCALE = 1e-10  # Damps a parameter whose effect the projected ones can wholly replace.
_LONGEST_LOG_STEP = 2.0  # The longest step of a log-scaled parameter, in its logarithm.
# Isotropic damping makes a step of 1 in any logarithm cost this many times the cost, times λ.
_ISOTROPIC_SCALE = 1e3
_LAP = 8  # The steps over which progress is judged.
_LAPS_AHEAD = 4  # A fit is abandoned if so many laps like its last would not reach its target.
_SMALLEST_PIVOT = 1e-15  # Relative to its diagonal entry, a smaller pivot is rounding error.
# As shares of the cost: a gain that rounding can hide, and the rise that rounding can then show.
_COST_RESOLUTION, _ROUNDING_RISE = 1e-12, 1e-10


class Status(IntEnum):
    """The reasons for which the solver stops."""

    CONVERGED = 0
    STALLED = 1  # No step helps: an exact fit, a kink or the edge of the formula's domain.
    STEP_LIMIT = 2
    INVALID = 3  # The formula is not finite at the start.


class SolverOptions(NamedTuple):
    """The options that the problems of a batch share. Each array runs along the parameters."""

    full: tuple[int, int]  # The addresses of the pass over the whole Jacobian, and its context.
    linear: tuple[int, int]  # The pass and context for only the linear parameters' columns.
    order: Array  # Where each of the solver's parameters lies in a row of parameters.
    lower: Array
    upper: Array
    fixed: Array  # The parameters that keep their starting values.
    log_scaled: Array  # These move by factors, as if the solver saw their logarithms.
    projected: int  # How many leading parameters are solved for by variable projection.
    max_steps: int
    tolerance: float  # Stop when a step is expected to gain less than this share of the cost.
    least_gain: float  # Stop when a whole lap of steps has gained less than this share of the cost.
    isotropic: bool  # Whether log-scaled parameters are all damped alike, whatever their effects.


class _Scratch(NamedTuple):
    """Holds pointers to one thread's working memory. A matrix's rows lie `stride` apart."""

    stride: int
    sums: Any  # At the current point.
    trial_sums: Any
    #: L of LDLᵀ, with D's inverse on its diagonal, and the right side carried along in column 0.
    factor: Any
    unscaled: Any  # One row of L·D.
    trial: Any
    step: Any
    scale: Any
    isotropic_scale: Any  # Where it is above zero, it takes the place of `scale`.
    active: Any


def scratch_size(size: int) -> int:
    """Return how many numbers one thread needs, to solve problems of `size` parameters."""
    return (3 * (size + 1) + 6) * (size + 1)


@inlined
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@spliced
def _right_side(sums: Any, i: int, size: int, work: _Scratch) -> float:
    """Return entry i of Jᵀr, adjusted for the steps of the parameters that are held at bounds."""
    n = work.stride
    right = sums[i * n]
    for k in range(1, size + 1):
        if work.active[k - 1] and work.step[k - 1] != 0:
            right -= sums[i * n + k if k < i else k * n + i] * work.step[k - 1]
    return right


@spliced
def _ldl_factorise(
    sums: Any, size: int, damping: float, projected: int, any_moved: bool, work: _Scratch
) -> None:
    """Factorise the damped normal equations as LDLᵀ, and forward-substitute their right side.

    Projected parameters are not damped. Each other parameter is damped in proportion to its
    diagonal entry of JᵀJ after the projected ones are eliminated. A parameter in the active set, or
    collinear with earlier ones, gets an inverse pivot of zero, which leaves it out of the solution.
    """
    factor, unscaled, n = work.factor, work.unscaled, work.stride
    for i in range(1, size + 1):
        diagonal = pivot = effect = sums[i * n + i]
        right = _right_side(sums, i, size, work) if any_moved else sums[i * n]
        for j in range(1, i):
            entry = sums[i * n + j]
            for k in range(1, j):
                entry -= unscaled[k] * factor[j * n + k]
            multiple = entry * factor[j * n + j]
            unscaled[j], factor[i * n + j] = entry, multiple
            pivot, right = pivot - multiple * entry, right - multiple * factor[j * n]
            effect = pivot if j <= projected else effect
        if i > projected and work.isotropic_scale[i - 1] > 0:
            pivot += damping * work.isotropic_scale[i - 1]
        elif i > projected:
            scale = _clip(work.scale[i - 1], effect, math.inf)
            work.scale[i - 1] = scale = _clip(scale, _LEAST_SCALE * diagonal, math.inf)
            pivot += damping * scale
        usable = pivot > _SMALLEST_PIVOT * diagonal and not work.active[i - 1]
        factor[i * n], factor[i * n + i] = right, 1 / pivot if usable else 0.0


@inlined
def _log_distance(value: float, bound: float) -> float:
    """Return the longest step in the logarithm towards a bound. It is rounded up, to reach it."""
    distance = abs(math.log(bound / value)) + 1e-14 if bound / value > 0 else math.inf
    return _clip(distance, 0.0, _LONGEST_LOG_STEP)


@inner
def _bounded_step(
    sums: Any, size: int, damping: float, params: Any, options: Any, work: _Scratch
) -> float:
    """Find a damped Gauss–Newton step in the first `size` parameters, and return its expected gain.

    This is an active-set method: a parameter that would cross a bound is held on it, and the others
    are solved for again.
    """
    optimise_for_size()
    step, active, factor, n = work.step, work.active, work.factor, work.stride
    for k in range(size):
        at, gradient = options.order[k], sums[(k + 1) * n]
        low, high = options.lower[at], options.upper[at]
        blocked = params[at] <= low if gradient < 0 else params[at] >= high
        step[k], active[k] = 0.0, options.fixed[at] | blocked
    blocking = -1
    while True:
        _ldl_factorise(sums, size, damping, options.projected, blocking >= 0, work)
        blocking, fraction, shortened = -1, 1.0, 0.0
        for k in range(size - 1, -1, -1):
            if active[k]:
                continue
            total, at = factor[(k + 1) * n] * factor[(k + 1) * (n + 1)], options.order[k]
            for i in range(k + 1, size):
                total -= 0.0 if active[i] else factor[(i + 1) * n + k + 1] * step[i]
            step[k] = total
            bound = options.lower[at] if total < 0 else options.upper[at]
            room = bound - params[at]
            if options.log_scaled[at] and params[at] != 0:
                room = math.copysign(_log_distance(params[at], bound) * params[at], total)
            if abs(room) < fraction * abs(total):
                blocking, fraction, shortened = k, abs(room / total), room
        if blocking < 0:
            break
        active[blocking], step[blocking] = True, shortened
    gain = 0.0
    for k in range(size):
        row = (k + 1) * n
        total = sums[row] - 0.5 * sums[row + k + 1] * step[k]
        for j in range(k):
            total -= sums[row + j + 1] * step[j]
        gain += 2 * total * step[k]
    return gain


@inlined
def _apply_step(params: Any, size: int, options: Any, step: Any) -> None:
    optimise_for_size()
    for k in range(size):
        at = options.order[k]
        moved = params[at] + step[k]
        if options.log_scaled[at] and params[at] != 0:
            moved = params[at] * math.exp(step[k] / params[at])
        params[at] = _clip(moved, options.lower[at], options.upper[at])


@spliced
def _variable_projection(params: Any, first: int, end: int, options: Any, work: _Scratch) -> float:
    """Solve for the linear parameters with the nonlinear ones fixed, and return the new cost.

    This is the inner step of variable projection (separable least squares). The cost is quadratic
    in the linear parameters, so one undamped step finds them, and only the others need a search.
    """
    call(options.linear[0], options.linear[1], params, first, end, work.trial_sums, work.stride)
    gain = _bounded_step(work.trial_sums, options.projected, 0.0, params, options, work)
    if not (math.isfinite(gain) and math.isfinite(work.trial_sums[0])):
        return math.inf
    _apply_step(params, options.projected, options, work.step)
    return abs(work.trial_sums[0] - gain)


@spliced
def _try_step(
    params: Any, first: int, end: int, options: Any, work: _Scratch, cost: float
) -> float:
    """Take `work.step` if it brings the cost below `cost`. Return the reduction, or 0 if not."""
    size = work.stride - 1
    for k in range(size):
        work.trial[k] = params[k]
    _apply_step(work.trial, size, options, work.step)
    if options.projected and _variable_projection(work.trial, first, end, options, work) > 2 * cost:
        return 0.0
    call(options.full[0], options.full[1], work.trial, first, end, work.trial_sums, work.stride)
    if not work.trial_sums[0] < cost:
        return 0.0
    for k in range(size):
        at = options.order[k]
        if options.log_scaled[at] and work.trial[at] != 0:
            shrunk = params[at] / work.trial[at]
            work.scale[k] *= shrunk * shrunk
        params[at] = work.trial[at]
        work.scale[k] *= _SCALE_MEMORY
    for i in range(work.stride * work.stride):
        work.sums[i] = work.trial_sums[i]
    return cost - work.sums[0]


@spliced
def _scale_isotropically(params: Any, options: Any, work: _Scratch) -> None:
    """Damp a step by its length in the logarithms, as Levenberg did, and not by its effect.

    A parameter with little effect then stays where it is, and does not run off to where it has
    none. Transtrum, Machta and Sethna (2011) call that parameter evaporation.
    """
    for k in range(work.stride - 1 if options.isotropic else 0):
        at = options.order[k]
        square = params[at] * params[at] if options.log_scaled[at] else 0.0
        work.isotropic_scale[k] = _ISOTROPIC_SCALE * work.sums[0] / square if square > 0 else 0.0


@spliced
def _first_cost(params: Any, first: int, end: int, options: Any, work: _Scratch) -> float:
    """Return the cost at the start, or inf, and get ready for any steps from there."""
    if options.projected:
        cost = _variable_projection(params, first, end, options, work)
        if cost == math.inf or options.max_steps == 0:
            return cost
    address, context = options.full if options.max_steps else options.linear
    call(address, context, params, first, end, work.sums, work.stride)
    for k in range(work.stride - 1):
        work.scale[k] = 0.0
    return work.sums[0] if math.isfinite(work.sums[0]) else math.inf


@spliced
def _judge_lap(cost: float, gain: float, least_gain: float, target: float) -> int:
    """Return the status with which a lap's gain ends a fit, or 0 if the fit should go on."""
    if least_gain and gain < least_gain * cost:
        return Status.STALLED.value
    return Status.STEP_LIMIT.value if cost - _LAPS_AHEAD * gain > target else 0


@spliced
def _levenberg_marquardt(
    params: Any, first: int, end: int, options: Any, work: _Scratch, target: float
) -> tuple[float, int]:
    """Run Levenberg–Marquardt on one problem, updating `params`, and return the cost and status.

    Each iteration solves (JᵀJ + λD)·step = Jᵀr within the bounds, where D is a diagonal scaling. A
    step that lowers the cost is taken, and the damping λ is updated by Nielsen's rule, from the
    ratio of the actual to the predicted gain. A step that fails raises λ, which shortens the next
    step and turns it towards steepest descent. The fit has converged when an undamped step predicts
    a negligible gain. It also ends when it creeps, or gains too slowly to reach the cost `target`.
    """
    cost = _first_cost(params, first, end, options, work)
    if cost == math.inf or options.max_steps == 0:
        return cost, Status.INVALID.value if cost == math.inf else Status.STEP_LIMIT.value
    size, resolved = work.stride - 1, _clip(options.tolerance, _COST_RESOLUTION, math.inf)
    damping, growth, last_expected = _FIRST_DAMPING, 2.0, math.inf
    lap_cost = math.inf
    for number in range(options.max_steps):
        cost = work.sums[0]
        if number % _LAP == 0:
            status = _judge_lap(cost, lap_cost - cost, options.least_gain, target)
            if status:
                return cost, status
            lap_cost = cost
        _scale_isotropically(params, options, work)
        expected = _bounded_step(work.sums, size, damping, params, options, work)
        if 0 <= expected <= resolved * cost or damping > _MOST_DAMPING:
            if growth > 2:
                return cost, Status.STALLED.value
            # The step may be small only because it is damped.
            damping = _LEAST_DAMPING
            expected = _bounded_step(work.sums, size, damping, params, options, work)
            if 0 <= expected <= 2 * options.tolerance * cost:
                return cost, Status.CONVERGED.value
        # Once rounding hides the gain, steps are taken for as long as the predicted gain shrinks.
        is_unresolved = 0 < expected <= 2 * _COST_RESOLUTION * cost
        gain = 0.0
        if 0 < expected < (last_expected if is_unresolved else math.inf):
            ceiling = cost * (1 + _ROUNDING_RISE * is_unresolved)
            gain = _try_step(params, first, end, options, work, ceiling)
        if is_unresolved:
            if gain == 0:
                return cost, Status.CONVERGED.value
            last_expected = expected
        elif gain > 0:  # Nielsen's rule.
            agreement = 2 * gain / expected - 1
            shrink = _clip(1 - agreement * agreement * agreement, _LEAST_SHRINK, math.inf)
            damping, growth = _clip(damping * shrink, _LEAST_DAMPING, math.inf), 2.0
        else:
            damping, growth = damping * growth, growth * 2
    return work.sums[0], Status.STEP_LIMIT.value


@spliced
def _divide_scratch(address: int, stride: int) -> _Scratch:
    row = 8 * stride
    matrix = row * stride
    rows = address + 3 * matrix
    return _Scratch(
        stride,
        doubles_at(address),
        doubles_at(address + matrix),
        doubles_at(address + 2 * matrix),
        doubles_at(rows),
        doubles_at(rows + row),
        doubles_at(rows + 2 * row),
        doubles_at(rows + 3 * row),
        doubles_at(rows + 4 * row),
        integers_at(rows + 5 * row),
    )


@kernel
def levenberg_marquardt_batch(
    given: SolverOptions,
    scratch: Array,
    rows: Array,
    params: Array,
    cost: Array,
    status: Array,
    hessian: Array,
    gradient: Array,
) -> None:
    """Solve many nonlinear least squares problems, with box constraints, by Levenberg–Marquardt.

    Each problem takes damped Gauss–Newton steps until it converges, stalls or runs out of steps;
    see `_levenberg_marquardt`. The whole loop is compiled, so many small fits cost one call.

    Problem i fits the rows from rows[i, 0] to rows[i, 1]. It starts at params[i], which is
    overwritten by the solution, and sets status[i] and cost[i], which comes in as its target.
    `hessian` and `gradient` get its last JᵀJ and Jᵀr, unless they are empty. `scratch` must hold
    `scratch_size` zeros.
    """
    optimise_for_size()
    size, order = params.shape[1], integers_at(given.order.ctypes.data)
    options = SolverOptions(
        given.full,
        given.linear,
        order,
        doubles_at(given.lower.ctypes.data),
        doubles_at(given.upper.ctypes.data),
        flags_at(given.fixed.ctypes.data),
        flags_at(given.log_scaled.ctypes.data),
        given.projected,
        given.max_steps,
        given.tolerance,
        given.least_gain,
        given.isotropic,
    )
    work = _divide_scratch(scratch.ctypes.data, size + 1)
    for i in range(len(params)):
        point = doubles_at(params[i].ctypes.data)
        first, end = rows[i, 0], rows[i, 1]
        cost[i], status[i] = _levenberg_marquardt(point, first, end, options, work, cost[i])
        for j in range(size if len(gradient) else 0):
            row = (j + 1) * work.stride
            gradient[i, order[j]] = work.sums[row]
            for k in range(j + 1):
                product = work.sums[row + k + 1]
                hessian[i, order[j], order[k]] = hessian[i, order[k], order[j]] = product
