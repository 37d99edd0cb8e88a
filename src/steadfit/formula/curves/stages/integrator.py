"""The compiled ODE integrator, for states and their forward sensitivities.

It takes explicit Dormand–Prince steps along a schedule of events. Where the system is stiff, it
takes steps of the extrapolated linearly implicit Euler method (Hairer and Wanner 1996, IV.9). The
sensitivities take the same steps as the states, and do not affect the step size, so a value never
depends on whether derivatives were asked for.

A work vector holds the n states, and then their derivatives by each parameter in turn.
"""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inner, optimise_for_size, spliced
from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.formula.curves.passes import pass_function
from steadfit.formula.curves.stages.stage import job_layout, run_row, set_parameters


class Event(IntEnum):
    """The kinds of event. A kind k ≥ 0 adds the k-th initial value or dose to a state."""

    READING = -1
    KNOT = -2  # A linearly interpolated input changes slope.
    NUDGE = -3  # A state is moved towards its reading.


LAYOUT = job_layout(
    # Programs: the rates and their derivatives, the Jacobian alone, and the amounts.
    "rates jacobian amounts "
    # (state, other state) of each entry of the Jacobian, and the place of each other derivative.
    "nonzeros n_nonzeros forcings n_forcings "
    # The schedule.
    "time kind row state stop inputs edges row_groups readings "
    # The times at which a rate may jump, and where they begin among the outputs of `amounts`.
    "switches n_switches first_switch "
    # Sizes, and room to work in.
    "n length n_columns clock has_inputs max_steps order "
    "point vectors peaks ceilings matrices pivots "
    # What changes during the integration.
    "event is_stiff is_restart steps_unchecked",
    "origin tolerance nudge t h earliest latest spectral_radius floor last_switch next_switch",
)

# The work vectors: the current state, the state after the step, and a temporary. From `_TABLE` on
# they hold the rates at the Runge–Kutta stages, or the table of extrapolations.
_NOW, _NEXT, _TRIAL, _TABLE = 0, 1, 2, 3
MAX_ORDER = 7
VECTORS = _TABLE + 1 + MAX_ORDER + 1

_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array([
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
])  # fmt: skip
_ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_DENSE_WEIGHTS = np.array([
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
])  # fmt: skip

_ERROR_FLOOR = 1e-3  # Below this share of a state's own peak, its tolerance is absolute.
# A state that starts at zero may rise as a high power of the time, as far down a chain, and no step
# can follow that to a relative accuracy. Below this share of the largest state, it need not.
_ABSOLUTE_FLOOR = 1e-12
_MOST_PASSES = 6  # Each one can lower a floor by nine orders or more.
_FIRST_STEP = 0.05  # As a share of the quickest time scale.
_STIFFNESS_INTERVAL = 12  # Steps between tests of whether the other method would do better.
_PROGRESS_INTERVAL, _LEAST_PROGRESS = 2000, 1e-5  # So many steps must add this share of time.
_MOST_FORCED = 20  # The most steps accepted despite their error. A blow-up would need endless ones.


@inner
def _vector(job: Any, number: int) -> Any:
    return doubles_at(job.vectors + 8 * number * job.length)


@inner
def _set_point(job: Any, t: float, y: Any) -> None:
    """Fill `job.point` with the arguments of the ODE's right-hand side at time t and states y.

    Input columns, such as a measured temperature, are found by linear interpolation. The time is
    held just inside the step, so that a rate that jumps at the step's end is not seen.
    """
    optimise_for_size()
    point = doubles_at(job.point)
    if job.has_inputs:
        time, inputs, after = doubles_at(job.time), doubles_at(job.inputs), job.event
        share = (t - time[after - 1]) / (time[after] - time[after - 1])
        for c in range(job.n_columns):
            before = inputs[(after - 1) * job.n_columns + c]
            point[c] = before + share * (inputs[after * job.n_columns + c] - before)
    point[job.clock] = job.origin + min(max(t, job.earliest), job.latest)
    for i in range(job.n):
        point[job.n_columns + i] = y[i]


@inner
def _right_hand_side(job: Any, t: float, y: Any, out: Any) -> None:
    """Write the rates of the states, and of their forward sensitivities J·S + ∂f/∂p, to `out`."""
    optimise_for_size()
    _set_point(job, t, y)
    values, places = run_row(job.rates, job.point)
    n, size = job.n, job.length
    nonzeros, forcings = integers_at(job.nonzeros), integers_at(job.forcings)
    for i in range(size):
        out[i] = values[places[i]] if i < n else 0.0
    if size == n:
        return
    for k in range(job.n_forcings):
        out[forcings[k]] = values[places[n + job.n_nonzeros + k]]
    for k in range(job.n_nonzeros):
        entry, i, j, at = values[places[n + k]], nonzeros[2 * k], nonzeros[2 * k + 1], n
        while at < size:
            out[at + i] += entry * y[at + j]
            at += n


@inner
def _update_jacobian(job: Any) -> None:
    """Evaluate the Jacobian J of the rates, and estimate its spectral radius.

    The estimate is the largest √|J[i, j]·J[j, i]|, which does not depend on the states' units.
    """
    optimise_for_size()
    _set_point(job, job.t, _vector(job, _NOW))
    values, places = run_row(job.jacobian, job.point)
    n, nonzeros, jacobian = job.n, integers_at(job.nonzeros), doubles_at(job.matrices)
    for k in range(job.n_nonzeros):
        jacobian[nonzeros[2 * k] * n + nonzeros[2 * k + 1]] = values[places[job.n + k]]
    square = 0.0
    for k in range(job.n_nonzeros):
        i, j = nonzeros[2 * k], nonzeros[2 * k + 1]
        square = max(square, abs(jacobian[i * n + j] * jacobian[j * n + i]))
    job.spectral_radius = math.sqrt(square)


@inner
def _error_norm(job: Any, errors: Any) -> float:
    """Return the root mean square error of a step, as a multiple of the tolerance.

    A state that has never moved may rise as a high power of the time, which no step follows to a
    relative accuracy. So it is left out of the first step, which is short.
    """
    optimise_for_size()
    now, end, peaks = _vector(job, _NOW), _vector(job, _NEXT), doubles_at(job.peaks)
    ceilings, total = doubles_at(job.ceilings), 0.0
    for i in range(job.n):
        is_new = job.is_restart and peaks[i] == 0 and _vector(job, _TABLE)[i] == 0
        floor = _ERROR_FLOOR * peaks[i] + min(job.floor, ceilings[i])
        scale = max(abs(now[i]), abs(end[i])) + floor + 1e-290
        ratio = errors[i] / scale
        total += end[i] * 0.0 if is_new else ratio * ratio
    return math.sqrt(total / job.n) / job.tolerance


@inner
def _dormand_prince_step(job: Any, h: float) -> float:
    """Try an explicit Dormand–Prince 5(4) Runge–Kutta step of size h, and return its error norm.

    The rates are evaluated at seven stages across the step. One weighted sum of them gives the
    fifth-order solution, which is written to `_NEXT`. Its difference from an embedded fourth-order
    solution estimates the error. The caller must put the first stage, the rates at the step's
    start, in `_TABLE`. The last stage is at the step's end, so it serves as the next step's first.
    """
    now, end, table = _vector(job, _NOW), _vector(job, _NEXT), _vector(job, _TABLE)
    size = job.length
    for stage in range(1, 7):
        for i in range(size):
            total = 0.0
            for earlier in range(6):
                if earlier < stage:
                    total += _WEIGHTS[stage, earlier] * table[earlier * size + i]
            end[i] = now[i] + h * total
        _right_hand_side(job, job.t + _NODES[stage] * h, end, _vector(job, _TABLE + stage))
    errors = _vector(job, _TRIAL)
    for i in range(job.n):
        total = 0.0
        for stage in range(7):
            total += _ERRORS[stage] * table[stage * size + i]
        errors[i] = h * total
    return _error_norm(job, errors)


@inner
def _dense_output(job: Any, h: float, share: float) -> None:
    """Write to `_TRIAL` the solution a `share` of the way through the last Dormand–Prince step.

    A quartic is built from the step's own stages, so a reading inside a step costs no more rates.
    """
    now, end, table = _vector(job, _NOW), _vector(job, _NEXT), _vector(job, _TABLE)
    size = job.length
    out, rest = _vector(job, _TRIAL), 1 - share
    for i in range(size):
        change, total = end[i] - now[i], 0.0
        for stage in range(7):
            total += _DENSE_WEIGHTS[stage] * table[stage * size + i]
        bend = h * table[i] - change
        twist = change - h * table[6 * size + i] - bend
        out[i] = now[i] + share * (change + rest * (bend + share * (twist + rest * h * total)))


@inner
def _lu_factorise(job: Any, h: float) -> None:
    """Write the LU factors of I − hJ, with partial pivoting, after J in `job.matrices`."""
    n, jacobian, pivots = job.n, doubles_at(job.matrices), integers_at(job.pivots)
    lu = doubles_at(job.matrices + 8 * n * n)
    for i in range(n):
        for j in range(n):
            lu[i * n + j] = (i == j) - h * jacobian[i * n + j]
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
            for j in range(k + 1, n):
                lu[i * n + j] -= lu[i * n + k] * lu[k * n + j]


@inner
def _lu_solve(job: Any, x: Any) -> None:
    """Solve (I − hJ)·z = x in place, for the states and for each parameter's sensitivities."""
    n, pivots, lu = job.n, integers_at(job.pivots), doubles_at(job.matrices + 8 * job.n * job.n)
    at = 0
    while at < job.length:
        for k in range(n):
            x[at + k], x[at + pivots[k]] = x[at + pivots[k]], x[at + k]
            for i in range(k + 1, n):
                x[at + i] -= lu[i * n + k] * x[at + k]
        for k in range(n - 1, -1, -1):
            total = x[at + k]
            for j in range(k + 1, n):
                total -= lu[k * n + j] * x[at + j]
            x[at + k] = total * lu[k * n + k]
        at += n


@inner
def _extrapolated_euler_step(job: Any, h: float) -> float:
    """Try a step of size h for a stiff system, by extrapolation, and return its error norm.

    The step is crossed in 2, then 3, then more substeps of the linearly implicit Euler method,
    which stays stable by solving with I − hJ. Richardson extrapolation to substeps of zero length
    gives the solution, in `_NEXT`. The difference between the last two extrapolations estimates the
    error.
    """
    now, end, trial = _vector(job, _NOW), _vector(job, _NEXT), _vector(job, _TRIAL)
    size = job.length
    for level in range(job.order):
        parts, y = level + 2, _vector(job, _TABLE + 1 + level)
        _lu_factorise(job, h / parts)
        for i in range(size):
            y[i] = now[i]
        for done in range(parts):
            _right_hand_side(job, job.t + h * (done + 1) / parts, y, trial)
            _lu_solve(job, trial)
            for i in range(size):
                y[i] += h / parts * trial[i]
        for lower in range(level - 1, -1, -1):
            coarse, fine = _vector(job, _TABLE + 1 + lower), _vector(job, _TABLE + 2 + lower)
            gain = (lower + 2) / (level - lower)
            for i in range(size):
                coarse[i] = fine[i] + (fine[i] - coarse[i]) * gain
    for i in range(size):
        end[i] = _vector(job, _TABLE + 1)[i]
        trial[i] = end[i] - _vector(job, _TABLE + 2)[i]
    return _error_norm(job, trial)


@inner
def _write_reading(job: Any, y: Any, out: Any, stride: int) -> None:
    optimise_for_size()
    row = integers_at(job.row)[job.event]
    for i in range(job.length):
        out[i * stride + row] = y[i]


@spliced
def _apply_event(job: Any, out: Any, stride: int) -> bool:
    """Handle the next scheduled event: output a reading, add a dose, or move a state to its data.

    Return whether the rates last computed are still valid.
    """
    kind, state = integers_at(job.kind)[job.event], integers_at(job.state)[job.event]
    now, n = _vector(job, _NOW), job.n
    if kind == Event.READING:
        _write_reading(job, now, out, stride)
    elif kind == Event.NUDGE:
        for at in range(state, job.length, n):
            now[at] *= 1 - job.nudge
        now[state] += job.nudge * doubles_at(job.readings)[integers_at(job.row)[job.event]]
    elif kind >= 0:
        values, places = run_row(job.amounts, job.inputs + 8 * job.event * job.n_columns)
        width = job.length // n
        for k in range(width):
            now[k * n + state] += values[places[kind * width + k]]
        if now[state] != 0 and doubles_at(job.peaks)[state] == 0:
            doubles_at(job.ceilings)[state] = 0.0  # However small, it may be a seed of growth.
        job.is_restart = True
    return kind == Event.READING or kind == Event.KNOT


@spliced
def _pass_switch(job: Any) -> None:
    """Restart the steps at a time where a rate may jump, and find the next such time."""
    job.last_switch, job.next_switch, job.is_restart, job.h = job.t, math.inf, True, math.inf
    for k in range(job.n_switches):
        if job.t < doubles_at(job.switches)[k] < job.next_switch:
            job.next_switch = doubles_at(job.switches)[k]


@spliced
def _detect_stiffness(job: Any, ahead: float) -> None:
    """Set `job.is_stiff`, which chooses implicit steps, if stability limits the explicit ones.

    Every few steps, the step size is compared with the fastest time scale, 1 / spectral radius. An
    implicit step costs more and must stop at each event, so the next event must also be far
    `ahead`.
    """
    job.steps_unchecked += 1
    if job.is_stiff or job.steps_unchecked >= _STIFFNESS_INTERVAL:
        _update_jacobian(job)
    if job.steps_unchecked >= _STIFFNESS_INTERVAL:
        job.steps_unchecked = 0
        radius = job.spectral_radius
        job.is_stiff = job.h * radius > (5 if job.is_stiff else 1) and ahead * radius > 20


@spliced
def _adaptive_step(job: Any, out: Any, stride: int, least: float) -> float:
    """Try one step with adaptive step-size control, and return its error norm.

    The step is accepted if its error is within tolerance, or if it is already as short as `least`.
    The error also sets the next step's size. An accepted step advances the state, and writes the
    readings that it passed by dense output.
    """
    time, t = doubles_at(job.time), job.t
    stop = time[job.event if job.is_stiff else integers_at(job.stop)[job.event]]
    stop = min(stop, job.next_switch)
    margin = 2e-15 * (abs(job.origin) + stop)
    job.earliest, job.latest = max(time[job.event - 1], job.last_switch) + margin, stop - margin
    arrives = t + 1.01 * job.h >= stop
    h = stop - t if arrives else job.h
    error = _extrapolated_euler_step(job, h) if job.is_stiff else _dormand_prince_step(job, h)
    wanted = h * min(max(0.9 * error ** (-1 / (job.order if job.is_stiff else 5)), 0.2), 6.0)
    if not (error <= 1 or (h <= least and error < math.inf)):
        job.h = max(wanted if error < math.inf else 0.1 * h, least)
        return error
    job.h = max(wanted, job.h if arrives and wanted > h else least)
    job.t, job.is_restart = stop if arrives else t + h, False
    while time[job.event] < job.t:
        if time[job.event] != time[job.event - 1]:
            _dense_output(job, h, (time[job.event] - t) / h)
        _write_reading(job, _vector(job, _TRIAL), out, stride)
        job.event += 1
    now, end, table = _vector(job, _NOW), _vector(job, _NEXT), _vector(job, _TABLE)
    for i in range(job.length):
        now[i], table[i] = end[i], table[6 * job.length + i]
    return error


@spliced
def _begin(job: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Go to the first event of the rows' group, with every state zero and every result NaN."""
    job.event = integers_at(job.edges)[integers_at(job.row_groups)[first]]
    for i in range(job.length):
        _vector(job, _NOW)[i] = 0.0
        for row in range(first, end):
            out[i * stride + row] = math.nan
    for i in range(job.n):
        doubles_at(job.peaks)[i] = 0.0
    for c in range(job.n_columns):
        doubles_at(job.point)[c] = doubles_at(job.inputs)[job.event * job.n_columns + c]
    if job.n_switches:
        values, places = run_row(job.amounts, job.point)
        for k in range(job.n_switches):
            doubles_at(job.switches)[k] = values[places[job.first_switch + k]] - job.origin
    job.t, job.is_stiff, job.steps_unchecked, job.floor, job.next_switch = 0.0, False, 0, 0.0, 0.0


@spliced
def _follow_schedule(job: Any, last: int, out: Any, stride: int) -> None:
    """Integrate up to the event `last`, or until the steps run out."""
    time, now, peaks = doubles_at(job.time), _vector(job, _NOW), doubles_at(job.peaks)
    steps, forced, has_slopes = job.max_steps + 4 * (last - job.event), 0, False
    before = 0.0
    while job.event < last and steps > 0 and forced < _MOST_FORCED:
        if time[job.event] <= job.t:
            has_slopes &= _apply_event(job, out, stride)
            job.h = math.inf if job.is_restart else job.h
            job.event += 1
            continue
        if job.next_switch <= job.t:
            _pass_switch(job)
            has_slopes = False
        for i in range(job.n):
            peaks[i] = max(peaks[i], abs(now[i]))
            job.floor = max(job.floor, _ABSOLUTE_FLOOR * peaks[i])
        ahead = time[job.event] - job.t
        job.earliest, job.latest = job.t + 2e-15 * (abs(job.origin) + job.t + ahead), math.inf
        if job.h == math.inf:
            _update_jacobian(job)
            job.h, job.is_stiff = _FIRST_STEP * min(ahead, 1 / job.spectral_radius), False
        _detect_stiffness(job, ahead)
        if not (has_slopes or job.is_stiff):
            _right_hand_side(job, job.t, now, _vector(job, _TABLE))
        least = 1e-14 * job.t + 1e-16 * ahead
        is_unconverged = job.h <= least
        error = _adaptive_step(job, out, stride, least)
        steps, has_slopes = steps - 1, not job.is_stiff
        forced += is_unconverged and not error <= 1
        # Steps that creep towards a singularity would use up the whole limit, and never arrive.
        if steps % _PROGRESS_INTERVAL == 0:
            steps, before = steps * (job.t > before * (1 + _LEAST_PROGRESS)), job.t


@spliced
def _lower_floors(job: Any) -> bool:
    """Put a ceiling on the floor of each state that stayed too near it. Return whether any did.

    The floor comes from the largest state, which may be in other units. This test after the fact
    makes the accuracy the same in all units.
    """
    peaks, ceilings, is_lowered = doubles_at(job.peaks), doubles_at(job.ceilings), False
    for i in range(job.n):
        peak = max(peaks[i], abs(_vector(job, _NOW)[i]))
        if 0 < _ERROR_FLOOR * peak < min(job.floor, ceilings[i]):
            is_lowered = True
        if peak > 0:
            ceilings[i] = min(ceilings[i], _ABSOLUTE_FLOOR * peak)
    return is_lowered


@pass_function
def integrate(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Integrate one group's trajectory. Rows that it does not reach within its steps get NaN."""
    optimise_for_size()
    job = record_at(context, LAYOUT)
    for program in (job.rates, job.jacobian, job.amounts):
        set_parameters(program, params)
    for i in range(job.n):
        doubles_at(job.ceilings)[i] = math.inf
    last = integers_at(job.edges)[integers_at(job.row_groups)[first] + 1]
    for _ in range(_MOST_PASSES):
        _begin(job, first, end, out, stride)
        _follow_schedule(job, last, out, stride)
        if job.event < last or not _lower_floors(job):
            break
