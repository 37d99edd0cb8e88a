"""The compiled ODE integrator, for states and their forward sensitivities.

It takes explicit Dormand–Prince steps along a schedule of events, and Rosenbrock steps where the
system is stiff. The sensitivities take the same steps as the states, and do not affect the step
size, so a value never depends on whether derivatives were asked for.
"""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inner, optimise_for_size, spliced
from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.formula.curves.passes import pass_function
from steadfit.formula.curves.stages.ode_job import (
    ABSOLUTE_FLOOR,
    ERROR_FLOOR,
    INSTANT,
    LAYOUT,
    NEXT,
    NOW,
    TABLE,
    TRIAL,
    add_stages,
    error_norm,
    evaluate,
    set_point,
    work_vector,
)
from steadfit.formula.curves.stages.rosenbrock import rosenbrock_step, update_jacobian
from steadfit.formula.curves.stages.stage import run_row, set_parameters


class Event(IntEnum):
    """The kinds of event. A kind k ≥ 0 adds the k-th initial value or dose to a state."""

    READING = -1
    KNOT = -2  # An input may change slope. It has the value that it had just before.
    NUDGE = -3  # A state is moved towards its reading.
    JUMP = -4  # An input that changes in steps has its new value from here on.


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

_MOST_PASSES = 6  # Each one can lower a floor by nine orders or more.
_FIRST_STEP = 0.05  # As a share of the quickest time scale.
# A longer explicit step, in quickest time scales, is unstable. The error would not show that in a
# state that is at rest, yet its sensitivities would explode.
_STABILITY_LIMIT = 3.0
_LEAST_TREND_ERROR = 0.01  # A smaller error norm says little of how the steps must change.
_STIFFNESS_INTERVAL = 12  # Steps between tests of whether the other method would do better.
_PROGRESS_INTERVAL, _LEAST_PROGRESS = 2000, 1e-5  # So many steps must add this share of time.
_MOST_FORCED = 20  # The most steps accepted despite their error. A blow-up would need endless ones.
_MOST_BISECTIONS = 2000  # A root takes about 100. Only bounds that never narrow need more.


@inner
def _dormand_prince_step(job: Any, h: float) -> float:
    """Try an explicit Dormand–Prince 5(4) Runge–Kutta step of size h, and return its error norm.

    The rates are evaluated at seven stages across the step. One weighted sum of them gives the
    fifth-order solution, which is written to `NEXT`. Its difference from an embedded fourth-order
    solution estimates the error. The caller must put the first stage, the rates at the step's
    start, in `TABLE`. The last stage is at the step's end, so it serves as the next step's first.
    """
    now, end, table = work_vector(job, NOW), work_vector(job, NEXT), work_vector(job, TABLE)
    size = job.length
    for stage in range(1, 7):
        add_stages(job, now, h, _WEIGHTS, stage, end)
        evaluate(job, job.rates, job.t + _NODES[stage] * h, end, work_vector(job, TABLE + stage))
    errors = work_vector(job, TRIAL)
    for i in range(job.n):
        total = 0.0
        for stage in range(7):
            total += _ERRORS[stage] * table[stage * size + i]
        errors[i] = h * total
    return error_norm(job, errors)


@inner
def _dense_output(job: Any, h: float, share: float) -> None:
    """Write to `TRIAL` the solution a `share` of the way through the last Dormand–Prince step.

    A quartic is built from the step's own stages, so a reading inside a step costs no more rates.
    """
    now, end, table = work_vector(job, NOW), work_vector(job, NEXT), work_vector(job, TABLE)
    size = job.length
    out, rest = work_vector(job, TRIAL), 1 - share
    for i in range(size):
        change, total = end[i] - now[i], 0.0
        for stage in range(7):
            total += _DENSE_WEIGHTS[stage] * table[stage * size + i]
        bend = h * table[i] - change
        twist = change - h * table[6 * size + i] - bend
        out[i] = now[i] + share * (change + rest * (bend + share * (twist + rest * h * total)))


@inner
def _write_reading(job: Any, y: Any, out: Any, stride: int) -> None:
    optimise_for_size()
    row = integers_at(job.row)[job.event]
    for i in range(job.n):
        out[i * stride + row] = y[i]
        for k in range(job.count):
            out[((k + 1) * job.n + i) * stride + row] = y[job.head + i * job.width + k]


@spliced
def _apply_event(job: Any, out: Any, stride: int) -> bool:
    """Handle the next scheduled event: output a reading, add a dose, or move a state to its data.

    Return whether the rates last computed are still valid.
    """
    kind, state = integers_at(job.kind)[job.event], integers_at(job.state)[job.event]
    now, slopes = work_vector(job, NOW), job.head + state * job.width
    if kind == Event.READING:
        _write_reading(job, now, out, stride)
    elif kind == Event.NUDGE:
        for k in range(job.count):
            now[slopes + k] *= 1 - job.nudge
        now[state] *= 1 - job.nudge
        now[state] += job.nudge * doubles_at(job.readings)[integers_at(job.row)[job.event]]
    elif kind >= 0:
        values, places = run_row(job.amounts, job.inputs + 8 * job.event * job.n_columns)
        at = kind * (1 + job.count)
        now[state] += values[places[at]]
        for k in range(job.count):
            now[slopes + k] += values[places[at + 1 + k]]
        if now[state] != 0 and doubles_at(job.peaks)[state] == 0:
            doubles_at(job.ceilings)[state] = 0.0  # However small, it may be a seed of growth.
        job.is_restart = True
    elif kind == Event.JUMP:
        job.is_restart = True
    return kind == Event.READING or kind == Event.KNOT


@spliced
def _pass_switch(job: Any) -> None:
    """Restart the steps at a time where a rate may jump, and find the next such time."""
    job.last_switch, job.next_switch, job.is_restart, job.h = job.t, math.inf, True, math.inf
    for k in range(job.n_switches):
        if job.t < doubles_at(job.switches)[k] < job.next_switch:
            job.next_switch = doubles_at(job.switches)[k]


@inner
def _expand_states(job: Any, h: float, share: float) -> None:
    """Put in `job.point` each state's Taylor coefficients, a `share` of the way through a step.

    They are those of the cubic Hermite interpolant. A stiff step gives its chord, since the rates
    at its ends magnify the states' errors. The unit of time is h, so that none overflows.
    """
    optimise_for_size()
    now, end, table = work_vector(job, NOW), work_vector(job, NEXT), work_vector(job, TABLE)
    point, n = doubles_at(job.point + 8 * job.n_columns), job.n
    point[job.n_columns + n + 1] = h
    for i in range(n):
        change, at = end[i] - now[i], job.n_columns + n + 2 + 3 * i
        first = change if job.is_stiff else h * table[i]
        last = change if job.is_stiff else h * table[6 * job.length + i]
        second, third = 3 * change - 2 * first - last, first + last - 2 * change
        point[i] = now[i] + share * (first + share * (second + share * third))
        point[at] = first + share * (2 * second + 3 * share * third)
        point[at + 1], point[at + 2] = second + 3 * share * third, third


@inner
def _first_crossing(job: Any, program: int, t: float, end: float, h: float) -> float:
    """Return the first time from t to `end` at which a test changes its sign, or infinity.

    A span is passed if interval arithmetic shows that it holds no root, and is otherwise halved.
    Tests of the states need the size `h` of the step that was just tried. For others it is zero.
    """
    optimise_for_size()
    span, signs = end - t, 0.0
    for count in range(_MOST_BISECTIONS if span > 0 else 0):
        set_point(job, t, work_vector(job, NOW))
        if h:
            _expand_states(job, h, (t - job.t) / h)
        doubles_at(job.point)[2 * job.n_columns + job.n] = span
        values, places = run_row(program, job.point)
        # Rounding can hide a root between two spans, so the signs are compared with the first ones.
        if count and values[places[1]] != signs:
            return t
        if not span > 0:
            break
        signs = values[places[1]]
        if values[places[0]] and span > 1e-15 * (abs(job.origin) + t):
            span /= 2
        else:
            t += span  # What is left is measured from the rounded time, or it might never vanish.
            span = min(2 * span, end - t)
    return math.inf


@spliced
def _step_short_of_pulse(job: Any, h: float) -> float:
    """Return a shorter step if the states' tests changed sign twice in this one, or else h.

    The error control finds a single crossing, but a pulse between two can miss every stage.
    """
    t, end = job.t, min(job.t + h, job.latest)
    first = _first_crossing(job, job.state_crossings, max(t, job.earliest), end, h)
    second = _first_crossing(job, job.state_crossings, first + INSTANT * h, end, h)
    return min(h, 0.9 * max(first - t, (second - t) / 2))


@spliced
def _detect_stiffness(job: Any, ahead: float) -> None:
    """Set `job.is_stiff`, which chooses implicit steps, if stability limits the explicit ones.

    Every few steps, the step size is compared with the fastest time scale, 1 / spectral radius. An
    implicit step costs more and must stop at each event, so the next event must also be far
    `ahead`.
    """
    job.steps_unchecked += 1
    is_unstable = not job.is_stiff and job.h * job.spectral_radius > _STABILITY_LIMIT
    if is_unstable or job.steps_unchecked >= _STIFFNESS_INTERVAL:
        job.steps_unchecked = 0
        update_jacobian(job, job.jacobian)
        radius = job.spectral_radius
        job.is_stiff = job.h * radius > (5 if job.is_stiff else 1) and ahead * radius > 20
    if job.is_stiff:
        update_jacobian(job, job.jacobian_slopes)
    elif _STABILITY_LIMIT < job.h * job.spectral_radius < math.inf:
        job.h = _STABILITY_LIMIT / job.spectral_radius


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
    if job.crossings:
        reach = min(t + 1.01 * job.h, job.latest)
        crossing = _first_crossing(job, job.crossings, max(t, job.earliest), reach, 0.0)
        if crossing < stop:
            job.next_switch = stop = crossing
            job.latest = stop - margin
    arrives = t + 1.01 * job.h >= stop
    h = stop - t if arrives else job.h
    error = rosenbrock_step(job, h) if job.is_stiff else _dormand_prince_step(job, h)
    wanted = h * min(max(0.9 * error ** (-1 / 5), 0.2), 6.0)
    if not (error <= 1 or (h <= least and error < math.inf)):
        job.h = max(wanted if error < math.inf else 0.1 * h, least)
        return error
    shorter = _step_short_of_pulse(job, h) if job.state_crossings else h
    if max(shorter, least) < h / 1.01:
        job.h = max(shorter, least)
        return error
    # Gustafsson's prediction: where the steps must keep shrinking, every other one would fail.
    ideal = h * max(error, _LEAST_TREND_ERROR) ** (-1 / 5)
    if error > _LEAST_TREND_ERROR and not (job.is_restart or arrives):
        wanted *= min(max(ideal / job.ideal_h, 0.2), 1.0)
    job.ideal_h, job.h = ideal, max(wanted, job.h if arrives and wanted > h else least)
    job.t, job.is_restart = stop if arrives else t + h, False
    while time[job.event] < job.t:
        if time[job.event] != time[job.event - 1]:
            _dense_output(job, h, (time[job.event] - t) / h)
        _write_reading(job, work_vector(job, TRIAL), out, stride)
        job.event += 1
    now, end, table = work_vector(job, NOW), work_vector(job, NEXT), work_vector(job, TABLE)
    for i in range(job.length):
        now[i], table[i] = end[i], table[6 * job.length + i]
    return error


@spliced
def _load_constants(job: Any, params: Any, event: int) -> None:
    """Compute all that depends only on the parameters, and on the columns at the first `event`."""
    constants, row = doubles_at(job.parameters), job.inputs + 8 * event * job.n_columns
    for i in range(job.n_parameters + job.n_columns):
        constants[i] = params[i] if i < job.n_parameters else doubles_at(row)[i - job.n_parameters]
    for plan in (job.rates, job.jacobian, job.jacobian_slopes):
        set_parameters(integers_at(plan)[0], constants)
    set_parameters(job.amounts, constants)
    for program in (job.crossings, job.state_crossings):
        if program:
            set_parameters(program, constants)
    values, places = run_row(job.amounts, row)
    for k in range(job.n_switches):
        doubles_at(job.switches)[k] = values[places[job.first_switch + k]] - job.origin


@spliced
def _begin(job: Any, run: int, out: Any, stride: int) -> None:
    """Go to the first event of a run, with every state zero and every result NaN."""
    job.event = integers_at(job.edges)[run]
    for i in range(job.length):
        work_vector(job, NOW)[i] = 0.0
    for event in range(job.event, integers_at(job.edges)[run + 1]):
        if integers_at(job.kind)[event] == Event.READING:
            for i in range(job.n * (1 + job.count)):
                out[i * stride + integers_at(job.row)[event]] = math.nan
    for i in range(job.n):
        doubles_at(job.peaks)[i] = doubles_at(job.unchecked)[i] = 0.0
    job.t, job.is_stiff, job.steps_unchecked, job.floor, job.next_switch = 0.0, False, 0, 0.0, 0.0


@spliced
def _follow_schedule(job: Any, last: int, out: Any, stride: int) -> None:
    """Integrate up to the event `last`, or until the steps run out."""
    time, now, peaks = doubles_at(job.time), work_vector(job, NOW), doubles_at(job.peaks)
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
            job.floor = max(job.floor, ABSOLUTE_FLOOR * peaks[i])
        ahead = time[job.event] - job.t
        job.earliest, job.latest = job.t + 2e-15 * (abs(job.origin) + job.t + ahead), math.inf
        if job.h == math.inf:
            update_jacobian(job, job.jacobian)
            job.h, job.is_stiff = _FIRST_STEP * min(ahead, 1 / job.spectral_radius), False
        _detect_stiffness(job, ahead)
        if not (has_slopes or job.is_stiff):
            evaluate(job, job.rates, job.t, now, work_vector(job, TABLE))
        least = 1e-14 * job.t + 1e-16 * ahead
        is_unconverged = job.h <= least
        error = _adaptive_step(job, out, stride, least)
        steps, has_slopes = steps - 1, not job.is_stiff
        forced += is_unconverged and not error <= 1
        # Steps that creep towards a singularity would use up the whole limit, and never arrive.
        if steps % _PROGRESS_INTERVAL == 0:
            steps, before = steps * (job.t > before * (1 + _LEAST_PROGRESS)), job.t


@spliced
def _needs_another_pass(job: Any) -> bool:
    """Put a ceiling on each state's floor, and return whether its peak shows too loose a control.

    The floor comes from the largest state, which may be in other units, and a state's first move
    went unchecked. This test after the fact makes the accuracy the same in all units.
    """
    peaks, ceilings, is_loose = doubles_at(job.peaks), doubles_at(job.ceilings), False
    for i in range(job.n):
        peak = max(peaks[i], abs(work_vector(job, NOW)[i]))
        if peak > 0:
            is_loose |= ERROR_FLOOR * peak < min(job.floor, ceilings[i])
            is_loose |= doubles_at(job.unchecked)[i] > job.tolerance * peak
            ceilings[i] = min(ceilings[i], ABSOLUTE_FLOOR * peak)
    return is_loose


@pass_function
def integrate(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Integrate one group's trajectories. A row that the steps do not reach gets NaN."""
    optimise_for_size()
    job = record_at(context, LAYOUT)
    group = integers_at(job.row_groups)[first]
    for i in range(job.n * (1 + job.count)):
        for row in range(first, end):
            out[i * stride + row] = math.nan
    for run in range(integers_at(job.runs)[group], integers_at(job.runs)[group + 1]):
        _load_constants(job, params, integers_at(job.edges)[run])
        for i in range(job.n):
            doubles_at(job.ceilings)[i] = math.inf
        last = integers_at(job.edges)[run + 1]
        for _ in range(_MOST_PASSES):
            _begin(job, run, out, stride)
            _follow_schedule(job, last, out, stride)
            if job.event < last or not _needs_another_pass(job):
                break
