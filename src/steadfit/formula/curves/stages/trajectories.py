"""The stage that solves differential equations."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.passes import CompiledPass, call, pass_function
from steadfit.formula.curves.stages.integrator import LAYOUT, MAX_ORDER, VECTORS, integrate
from steadfit.formula.curves.stages.schedule import Schedule
from steadfit.formula.curves.stages.stage import Stage, bind_job, job_layout
from steadfit.formula.curves.tape import Tape, record
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import ZERO, column, walk
from steadfit.formula.language.processes import OdeSystem, is_internal

#: The relative error that a step may make, and the most steps in addition to four for each event.
TOLERANCE, MAX_STEPS = 1e-8, 50_000
# A search need only rank its trials, and a trial that needs more steps than this is a wild one.
_SEARCH_TOLERANCE, _SEARCH_STEPS = 1e-5, 1000
_TIGHTENING = 100
_JUMPS = ("lt", "le", "sign", "where")
_DIFFERENCES = job_layout("stage context below moved by count outputs n_parameters")
_RELATIVE_STEP = 1e-4  # It is far above an integrator's error, and its square is negligible.


@dataclass(frozen=True)
class Trajectories(Stage[OdeSystem]):
    """Solves a system of ordinary differential equations (ODEs) at each row's time.

    The forward sensitivities, the states' derivatives by the parameters, are integrated with them.
    """

    tolerance: float = TOLERANCE
    max_steps: int = MAX_STEPS
    #: The share of the way that a state is nudged towards each of its readings, and the state
    #: that each response is a reading of, or −1.
    nudge: float = 0.0
    nudged: tuple[int, ...] = ()

    @cached_property
    def schedule(self) -> Schedule:
        return _schedule(self.process, self.columns)

    @property
    def accuracy(self) -> float:
        return self.tolerance

    def loosen_tolerance(self) -> Self:
        return replace(self, tolerance=_SEARCH_TOLERANCE, max_steps=_SEARCH_STEPS)

    def tighten_tolerance(self) -> Self:
        return replace(self, tolerance=self.tolerance / _TIGHTENING, max_steps=10 * self.max_steps)

    def job(self, batch: Batch, by: tuple[str, ...]) -> CompiledPass:
        if not _has_moving_jump(self.process):
            return self._job(batch, by, self.tolerance)
        # The moment of such a jump moves with the parameters, which no sensitivity equation sees.
        values, n = self._job(batch, (), self.tolerance / _TIGHTENING), len(self.process.outputs)
        return bind_job(
            _central_differences,
            _DIFFERENCES,
            stage=values.addresses[0],
            context=values.addresses[1],
            below=np.empty((n, batch.n_rows)),
            moved=np.empty(len(self.parameters)),
            by=np.array([self.parameters.index(name) for name in by], np.intp),
            count=len(by),
            outputs=n,
            n_parameters=len(self.parameters),
            values=values,
        )

    def _job(self, batch: Batch, by: tuple[str, ...], tolerance: float) -> CompiledPass:
        schedule, n = self.schedule, len(self.process.outputs)
        tapes = _tapes(self.process, self.parameters, self.columns, by)
        jacobian = _tapes(self.process, self.parameters, self.columns, ("",)).rates
        events = batch.cached((schedule, self.nudged), partial(schedule.events, batch, self.nudged))
        size = n * (1 + len(by))
        return bind_job(
            integrate,
            LAYOUT,
            rates=tapes.rates.for_one_row(),
            jacobian=jacobian.for_one_row(),
            amounts=tapes.amounts.for_one_row(),
            nonzeros=tapes.nonzeros,
            n_nonzeros=len(tapes.nonzeros),
            forcings=tapes.forcings,
            n_forcings=len(tapes.forcings),
            switches=np.zeros(tapes.n_switches),
            n_switches=tapes.n_switches,
            first_switch=(n + len(self.process.doses)) * (1 + len(by)),
            **events._asdict(),
            row_groups=batch.row_groups,
            readings=batch.y,
            n=n,
            length=size,
            n_columns=len(self.columns),
            clock=schedule.clock,
            has_inputs=schedule.has_inputs,
            max_steps=self.max_steps,
            order=min(round(1 - 0.6 * math.log10(tolerance)), MAX_ORDER),
            point=np.zeros(len(self.columns) + n),
            vectors=np.zeros(VECTORS * size),
            peaks=np.zeros(n),
            ceilings=np.zeros(n),
            matrices=np.zeros(2 * n * n),
            pivots=np.zeros(n, np.intp),
            origin=schedule.origin,
            tolerance=tolerance,
            nudge=self.nudge,
            tapes=(tapes, jacobian),
        )


class _Tapes(NamedTuple):
    #: The rates f and, if sensitivities are wanted, the nonzero entries of ∂f/∂y and of ∂f/∂p.
    rates: Tape
    #: Each initial value and dose, followed by its derivatives, and then the times of the switches.
    amounts: Tape
    nonzeros: Array
    forcings: Array
    n_switches: int


_schedule = lru_cache(maxsize=128)(Schedule)


@lru_cache(maxsize=128)
def _tapes(
    rates: OdeSystem, parameters: tuple[str, ...], columns: tuple[str, ...], by: tuple[str, ...]
) -> _Tapes:
    n, row = len(rates.outputs), [*map(column, columns), *rates.outputs]
    slopes = [gradient(rate, [*rates.outputs, *by]) for rate in rates.rates]
    nonzeros = [(i, j) for i in range(n) for j in range(n) if slopes[i][j] is not ZERO]
    forced = [(i, k) for i in range(n) for k in range(len(by)) if slopes[i][n + k] is not ZERO]
    entries = [*(slopes[i][j] for i, j in nonzeros), *(slopes[i][n + k] for i, k in forced)]
    amounts = (*rates.initial, *(dose.amount for dose in rates.doses))
    given = [node for one in amounts for node in (one, *gradient(one, by))]
    return _Tapes(
        record([*rates.rates, *(entries if by else ())], parameters, row),
        record([*given, *rates.switches], parameters, row),
        np.array(nonzeros, np.intp),
        np.array([(k + 1) * n + i for i, k in forced], np.intp),
        len(rates.switches),
    )


@lru_cache(maxsize=128)
def _has_moving_jump(rates: OdeSystem) -> bool:
    """Return whether a parameter or a state decides a comparison in a rate."""
    tests = (n.args[0] if n.op == "where" else n for n in walk(rates.rates) if n.op in _JUMPS)
    return any(test.parameters or any(map(is_internal, walk([test]))) for test in tests)


@pass_function
def _central_differences(
    context: Any, params: Any, first: int, end: int, out: Any, stride: int
) -> None:
    """Write a stage's outputs, and their derivatives by central differences in the parameters."""
    job = record_at(context, _DIFFERENCES)
    moved, below = doubles_at(job.moved), doubles_at(job.below)
    for k in range(job.count):
        index = integers_at(job.by)[k]
        step = _RELATIVE_STEP * (abs(params[index]) if params[index] != 0 else _RELATIVE_STEP)
        for i in range(job.n_parameters):
            moved[i] = params[i]
        moved[index] = params[index] + step
        call(job.stage, job.context, moved, first, end, out, stride)
        moved[index] = params[index] - step
        call(job.stage, job.context, moved, first, end, below, stride)
        for i in range(job.outputs):
            for at in range(i * stride + first, i * stride + end):
                out[(k + 1) * job.outputs * stride + at] = (out[at] - below[at]) / (2 * step)
    call(job.stage, job.context, params, first, end, out, stride)
