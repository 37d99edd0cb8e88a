"""The stage that solves differential equations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.interpreter.instructions import VECTOR
from steadfit.formula.curves.passes import CompiledPass, call, pass_function
from steadfit.formula.curves.stages.integrator import integrate
from steadfit.formula.curves.stages.ode_job import LAYOUT, VECTORS
from steadfit.formula.curves.stages.schedule import Events, Schedule
from steadfit.formula.curves.stages.stage import Stage, bind_job, job_layout
from steadfit.formula.curves.tape import Tape, record
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import (
    ONE,
    ZERO,
    Node,
    apply,
    column,
    parameter,
    substitute,
    walk,
)
from steadfit.formula.language.intervals import enclose
from steadfit.formula.language.processes import JUMPS, OdeSystem, columns_in, is_internal

#: The relative error that a step may make, and the most steps in addition to four for each event.
TOLERANCE, MAX_STEPS = 1e-8, 50_000
# A search need only rank its trials, and a trial that needs more steps than this is a wild one.
_SEARCH_TOLERANCE, _SEARCH_STEPS = 1e-5, 1000
_TIGHTENING = 100
_SPAN, _STEP = column("\0span"), column("\0step")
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

    def _events(self, batch: Batch) -> tuple[Events, Array]:
        """Return the events of all runs, and the edges (groups + 1,) of each group's runs."""
        if not self.process.runs:
            return self.schedule.events(batch, self.nudged), np.arange(len(batch) + 1)
        runs, order = batch.split([*map(self.columns.index, self.process.runs)])
        events = self.schedule.events(runs, self.nudged)
        is_reading = (events.kind < 0) & (events.row >= 0)
        events.row[is_reading] = order[events.row[is_reading]]
        return events, runs.edges.searchsorted(batch.edges)

    def _job(self, batch: Batch, by: tuple[str, ...], tolerance: float) -> CompiledPass:
        schedule, n = self.schedule, len(self.process.outputs)
        events, runs = batch.cached((schedule, self.nudged), partial(self._events, batch))
        tapes_by = partial(_tapes, self.process, self.parameters, self.columns, events.steady)
        tapes, jacobian = tapes_by(by), tapes_by(()).jacobian
        head, width = _padded(n), _padded(len(by))
        plans = {"rates": tapes.rates, "jacobian": jacobian, "jacobian_slopes": tapes.jacobian}
        programs = {name: plan.tape.for_one_row() for name, plan in plans.items()}
        return bind_job(
            integrate,
            LAYOUT,
            **{name: np.append(programs[name].ctypes.data, plans[name].indices) for name in plans},
            amounts=tapes.amounts.for_one_row(),
            crossings=tapes.crossings.for_one_row() if tapes.crossings else 0,
            state_crossings=tapes.state_crossings.for_one_row() if tapes.state_crossings else 0,
            nonzeros=tapes.nonzeros,
            n_nonzeros=len(tapes.nonzeros),
            switches=np.zeros(tapes.n_switches),
            n_switches=tapes.n_switches,
            first_switch=(n + len(self.process.doses)) * (1 + len(by)),
            **events._asdict(),
            row_groups=batch.row_groups,
            runs=runs,
            readings=batch.y,
            n=n,
            count=len(by),
            head=head,
            width=width,
            length=head + n * width,
            n_parameters=len(self.parameters),
            n_columns=len(self.columns),
            clock=schedule.clock,
            has_inputs=tapes.has_inputs,
            max_steps=self.max_steps,
            zeros=np.zeros(VECTOR),
            parameters=np.zeros(len(self.parameters) + len(self.columns)),
            point=np.zeros(2 * len(self.columns) + 4 * n + 2),
            vectors=np.zeros(VECTORS * (head + n * width)),
            entries=np.zeros(VECTOR + len(tapes.nonzeros) * (1 + width)),
            peaks=np.zeros(n),
            ceilings=np.zeros(n),
            unchecked=np.zeros(n),
            matrices=np.zeros(2 * n * n),
            pivots=np.zeros(n, np.intp),
            origin=schedule.origin,
            tolerance=tolerance,
            nudge=self.nudge,
            tapes=(tapes, plans, programs),
        )


class _Plan(NamedTuple):
    """How the integrator evaluates some expressions g, with their derivatives by the parameters.

    The tape gives g, each *coupling* (a nonzero entry of ∂g/∂y) and each *forcing* (one of ∂g/∂p).
    After the header, `indices` says for each coupling where in the work vectors it adds and where
    it reads, and then for each forcing where it adds.
    """

    tape: Tape
    indices: Array


class _Tapes(NamedTuple):
    #: The rates f, and the nonzero entries of ∂f/∂y and of ∂f/∂t.
    rates: _Plan
    jacobian: _Plan
    #: Each initial value and dose, followed by its derivatives, and then the times of the switches.
    amounts: Tape
    #: What `_sign_changes` gives, for the nonlinear tests and for the states' tests.
    crossings: Tape | None
    state_crossings: Tape | None
    nonzeros: Array
    n_switches: int
    #: Whether the rates read an input that changes.
    has_inputs: bool


_schedule = lru_cache(maxsize=128)(Schedule)


@lru_cache(maxsize=128)
def _tapes(
    rates: OdeSystem,
    parameters: tuple[str, ...],
    columns: tuple[str, ...],
    steady: tuple[str, ...],
    by: tuple[str, ...],
) -> _Tapes:
    # A steady input is loaded as a parameter is, so what follows from it is computed once a solve.
    held = {column(name): parameter(f"\0{name}") for name in steady}
    rates = replace(rates, rates=tuple(substitute(rate, held) for rate in rates.rates))
    parameters = (*parameters, *(f"\0{name}" for name in columns))
    states, slopes = rates.outputs, {name: column(f"\0slope of {name}") for name in columns}
    taylor = {y: [column(f"{y.name} term {order}") for order in (1, 2, 3)] for y in states}
    row = [*map(column, columns), *states, *slopes.values(), _SPAN, _STEP, *chain(*taylor.values())]
    slopes[rates.along] = ONE
    moved = {column(name): column(name) + slope * _SPAN for name, slope in slopes.items()}
    share = _SPAN / _STEP
    moved |= {y: y + share * (a + share * (b + share * c)) for y, (a, b, c) in taylor.items()}

    def crossings(tests: Sequence[Node]) -> Tape | None:
        return record(_sign_changes(tests, moved), parameters, row) if tests else None

    def plan(nodes: Sequence[Node]) -> _Plan:
        n, head, width = len(states), _padded(len(nodes)), _padded(len(by))
        couplings, forcings = dict[tuple[int, ...], Node](), dict[tuple[int, ...], Node]()
        for i, node in enumerate(nodes if by else ()):
            for j, entry in enumerate(gradient(node, [*states, *by])):
                if entry is not ZERO and j < n:
                    couplings[head + i * width, _padded(n) + j * width] = entry
                elif entry is not ZERO:
                    forcings[head + i * width + j - n,] = entry
        header = len(nodes), head * bool(by), len(couplings), len(forcings)
        tape = record(
            [*nodes, *couplings.values(), *forcings.values()], parameters, row, by_depth=True
        )
        return _Plan(tape, np.array([*chain(header, *couplings, *forcings)], np.intp))

    entries = _jacobian_entries(rates, slopes)
    amounts = (*rates.initial, *(dose.amount for dose in rates.doses))
    given = [node for one in amounts for node in (one, *gradient(one, by))]
    return _Tapes(
        plan(rates.rates),
        plan([*entries.values()] or [ZERO]),
        record([*given, *rates.switches], parameters, row),
        crossings(rates.nonlinear_tests),
        crossings(rates.state_tests),
        np.array([*entries], np.intp),
        len(rates.switches),
        bool(set(columns_in(*rates.rates)) - {rates.along}),
    )


def _sign_changes(tests: Sequence[Node], moved: Mapping[Node, Node]) -> list[Node]:
    """Return how many tests may change sign within the time `_SPAN`, and a checksum of their signs.

    `moved` has the value of each column and state at the end of that time.
    """
    count = checksum = ZERO
    for number, test in enumerate(tests, 1):
        low, high = enclose(later := substitute(test, moved), _SPAN, (ZERO, _SPAN))
        keeps_sign = apply("lt", 0, low) + apply("le", high, 0)
        # Bounds never narrow on a test that stays zero or NaN, as u − v does for equal inputs.
        is_nonzero = apply("lt", 0, apply("abs", test)) + apply("lt", 0, apply("abs", later))
        count += apply("lt", 0, is_nonzero) * apply("le", keeps_sign, 0)
        checksum += number * apply("lt", 0, test)
    return [count, checksum]


def _jacobian_entries(rates: OdeSystem, slopes: Mapping[str, Node]) -> dict[tuple[int, int], Node]:
    """Return the nonzero entries of the rates' Jacobian, in which the time is one more state.

    `slopes` has each column's derivative by the time.
    """
    entries: dict[tuple[int, int], Node] = {}
    for i, rate in enumerate(rates.rates):
        names = columns_in(rate)
        links = zip(gradient(rate, [*map(column, names)]), names, strict=True)
        by_time = sum((link * slopes[name] for link, name in links if link is not ZERO), ZERO)
        own = enumerate([*gradient(rate, rates.outputs), by_time])
        entries |= {(i, j): entry for j, entry in own if entry is not ZERO}
    return entries


def _padded(count: int) -> int:
    """Return the least whole number of SIMD vectors that holds so many numbers, in numbers."""
    return -(-count // VECTOR) * VECTOR


@lru_cache(maxsize=128)
def _has_moving_jump(rates: OdeSystem) -> bool:
    """Return whether a parameter or a state decides a comparison in a rate."""
    tests = (n.args[0] if n.op == "where" else n for n in walk(rates.rates) if n.op in JUMPS)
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
