"""What the ODE integrator and its two kinds of step share: their job, and the work on its vectors.

A work vector holds some values, and then each value's derivatives by the parameters as one row of
`job.width` numbers. The values and each row are padded to whole SIMD vectors.
"""

import math
from typing import Any

from steadfit.core.compute.compiling import inner, optimise_for_size
from steadfit.core.compute.pointers import doubles_at, integers_at
from steadfit.core.compute.simd import add_into, store, vector
from steadfit.formula.curves.interpreter.instructions import VECTOR
from steadfit.formula.curves.stages.stage import job_layout, run_row

LAYOUT = job_layout(
    # Plans for `evaluate`: the rates, and the Jacobian's entries without and with derivatives.
    "rates jacobian jacobian_slopes "
    # The program of the amounts, and (state, other state) of each entry. State n is the time.
    "amounts nonzeros n_nonzeros "
    # The schedule.
    "time kind row state stop inputs edges row_groups runs readings "
    # The times at which a rate may jump, and where they begin among the outputs of `amounts`.
    "switches n_switches first_switch "
    # The programs that bound the nonlinear tests and the states' tests, or 0 where there are none.
    "crossings state_crossings "
    # Sizes: the states, the parameters, both as padded, and a whole vector of states.
    "n count head width length n_parameters n_columns clock has_inputs max_steps "
    # Room to work in.
    "zeros parameters point vectors entries peaks ceilings unchecked matrices pivots "
    # What changes during the integration.
    "event is_stiff is_restart steps_unchecked",
    "origin tolerance nudge t h ideal_h earliest latest spectral_radius floor "
    "last_switch next_switch",
)

#: The work vectors: the current state, the state after the step, and a temporary. From `TABLE` on
#: they hold a step's stages.
NOW, NEXT, TRIAL, TABLE = 0, 1, 2, 3
VECTORS = TABLE + 8
#: A plan begins with a program's address, its number of values, where their derivatives begin, and
#: its numbers of couplings and of forcings. `trajectories._Plan` describes the rest.
PLAN_HEADER = 5

ERROR_FLOOR = 1e-3  # Below this share of a state's own peak, its tolerance is absolute.
# A state that starts at zero may rise as a high power of the time, as far down a chain, and no step
# can follow that to a relative accuracy. Below this share of the largest state, it need not.
ABSOLUTE_FLOOR = 1e-12
INSTANT = 1e-9  # In a smaller share of a time, rounding may decide on which side of a test it is.


@inner
def work_vector(job: Any, number: int) -> Any:
    return doubles_at(job.vectors + 8 * number * job.length)


@inner
def set_point(job: Any, t: float, y: Any) -> None:
    """Fill `job.point` with the columns at time t, the states y, and the inputs' slopes.

    Input columns, such as a measured temperature, are found by linear interpolation. The time is
    held just inside the step, so that a rate that jumps at the step's end is not seen.
    """
    optimise_for_size()
    point, t = doubles_at(job.point), min(max(t, job.earliest), job.latest)
    if job.has_inputs:
        time, inputs, after = doubles_at(job.time), doubles_at(job.inputs), job.event
        per_time = 1 / (time[after] - time[after - 1])
        for c in range(job.n_columns):
            before = inputs[(after - 1) * job.n_columns + c]
            slope = (inputs[after * job.n_columns + c] - before) * per_time
            point[c] = before + slope * (t - time[after - 1])
            point[job.n_columns + job.n + c] = slope
    point[job.clock] = job.origin + t
    for i in range(job.n):
        point[job.n_columns + i] = y[i]


@inner
def add_row(job: Any, out: Any, to: int, factor: float, source: Any, at: int) -> None:
    """Add a multiple of the derivatives that begin at source[at] to those at out[to]."""
    optimise_for_size()
    k = 0
    while k < job.width:
        add_into(out, to, k, factor * vector(source, at, k))
        k += VECTOR


@inner
def evaluate(job: Any, address: int, t: float, y: Any, out: Any) -> None:
    """Write a plan's values g at time t and states y, and their derivatives ∂g/∂y·S + ∂g/∂p."""
    optimise_for_size()
    set_point(job, t, y)
    plan = integers_at(address)
    values, places = run_row(plan[0], job.point)
    count, head, n_couplings, n_forcings = plan[1], plan[2], plan[3], plan[4]
    for i in range(count):
        out[i] = values[places[i]]
    if not head:
        return
    for at in range(head, head + count * job.width, VECTOR):
        store(out, 0, at, vector(doubles_at(job.zeros), 0, 0))
    for k in range(n_couplings):
        at = PLAN_HEADER + 2 * k
        add_row(job, out, plan[at], values[places[count + k]], y, plan[at + 1])
    for k in range(n_forcings):
        out[plan[PLAN_HEADER + 2 * n_couplings + k]] += values[places[count + n_couplings + k]]


@inner
def add_stages(job: Any, start: Any, scale: float, weights: Any, stage: int, out: Any) -> None:
    """Write `start` plus `scale` times the stages before `stage`, each times its weight."""
    optimise_for_size()
    table = work_vector(job, TABLE)
    for at in range(0, job.length, VECTOR):
        total = vector(start, 0, at)
        for earlier in range(stage):
            total += scale * weights[stage, earlier] * vector(table, earlier * job.length, at)
        store(out, 0, at, total)


@inner
def error_norm(job: Any, errors: Any) -> float:
    """Return the root mean square error of a step, as a multiple of the tolerance.

    A state that has never moved may rise as a high power of the time, or begin at a jump, which no
    step follows to a relative accuracy. So in a first step, or one of an instant, its error is
    measured against its peak in an earlier pass. With none, it is kept in `job.unchecked`.
    """
    optimise_for_size()
    now, end, peaks = work_vector(job, NOW), work_vector(job, NEXT), doubles_at(job.peaks)
    ceilings, total = doubles_at(job.ceilings), 0.0
    is_short = job.is_restart or job.h < INSTANT * job.t
    for i in range(job.n):
        floor = ERROR_FLOOR * peaks[i] + min(job.floor, ceilings[i])
        if is_short and peaks[i] == 0 and work_vector(job, TABLE)[i] == 0:
            floor = ceilings[i] / ABSOLUTE_FLOOR
            doubles_at(job.unchecked)[i] = abs(errors[i]) if floor == math.inf else 0.0
        ratio = errors[i] / (max(abs(now[i]), abs(end[i])) + floor + 1e-290)
        total += ratio * ratio + end[i] * 0.0  # The last term is NaN if the state is not finite.
    return math.sqrt(total / job.n) / job.tolerance
