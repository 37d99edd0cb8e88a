"""The events that an integrator meets: initial values, doses, changes of inputs, and readings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import number, quoted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.stages.integrator import Event
from steadfit.formula.curves.stages.stage import whole_table
from steadfit.formula.language.processes import Dose, OdeSystem, columns_in

MAX_DOSES = 10_000
#: An input may begin this share of the time span late, as sampling times vary.
LATE_SHARE = 0.05


class Events(NamedTuple):
    """Holds the events of all groups, each group's in the order of their times since the origin."""

    time: Array
    kind: Array
    #: The batch's row, for a reading or a nudge, and the state that an event changes.
    row: Array
    state: Array
    #: The first event from this one on that a step may not pass.
    stop: Array
    inputs: Array  # (events, columns)
    edges: Array  # (groups + 1,)
    #: The inputs that are constant within each group.
    steady: tuple[str, ...]


@dataclass(frozen=True)
class Schedule:
    """Works out the events of a system of rate equations from a table with these columns."""

    rates: OdeSystem
    columns: tuple[str, ...]

    @cached_property
    def clock(self) -> int:
        return self.columns.index(self.rates.along)

    @cached_property
    def origin(self) -> float:
        return self.rates.anchor or 0.0

    @cached_property
    def inputs(self) -> list[int]:
        """Return the positions of the input columns, which are interpolated in time."""
        return list(map(self.columns.index, self.rates.inputs))

    @cached_property
    def _methods(self) -> dict[int, str]:
        """Return each input's interpolation, by the position of its column."""
        return {i: self.rates.interpolation(self.columns[i]) for i in self.inputs}

    @cached_property
    def _markers(self) -> dict[Dose, list[list[int]]]:
        """Return the `dose_markers` of each dose that is given by rows, as positions of columns."""
        return {
            dose: [list(map(self.columns.index, own)) for own in self.rates.dose_markers(dose)]
            for dose in self.rates.doses
            if dose.by_row
        }

    def _gives(self, dose: Dose, x: Array) -> Array:
        """Return which rows of `x` (columns, rows) give a dose."""
        return np.any([(np.abs(x[own]) > 0).all(axis=0) for own in self._markers[dose]], axis=0)

    def repeats_doses(self, batch: Batch) -> Array:
        """Return which groups have a dose's row twice, alike in its time and all other columns."""
        table, _ = whole_table(batch)
        gives = [np.zeros(table.n_rows, bool), *(self._gives(d, table.x) for d in self._markers)]
        rows = np.vstack([table.row_groups, table.x])[:, np.any(gives, axis=0)]
        distinct, counts = np.unique(rows, axis=1, return_counts=True)
        return np.isin(np.arange(len(batch)), distinct[0, counts > 1])

    def fill_inputs(self, x: Array, groups: Array) -> Array:
        """Return `x` with each input's empty cells interpolated, and each empty dose as zero."""
        x, time = x.copy(), x[:, self.clock]
        timed = np.flatnonzero(~np.isnan(time))
        for position, method in self._methods.items():
            if np.isnan(values := x[timed, position]).any():
                self._require_early_value(position, values, time[timed], groups[timed])
                x[timed, position] = _interpolate_gaps(values, time[timed], groups[timed], method)
        read = {
            dose: list(map(self.columns.index, self.rates.amount_columns(dose)))
            for dose in self._markers
        }
        for dose, markers in self._markers.items():
            given = x[self._gives(dose, x.T) & (groups >= 0)]
            for position in sorted({self.clock, *read[dose]}.difference(*markers)):
                if np.isnan(given[:, position]).any():
                    names = [self.columns[markers[0][0]], self.columns[position]]
                    raise SteadfitError(
                        f"A row has a dose in {quoted(names[0])}, but no value in "
                        f"{quoted(names[1])}. Fill that cell, or empty the dose.",
                        columns=names,
                    )
        for own in read.values():
            x[:, own] = np.nan_to_num(x[:, own])
        return x

    def _require_early_value(
        self, position: int, values: Array, time: Array, groups: Array
    ) -> None:
        """Refuse an input that changes, but has no value until long after it begins to act.

        To hold it for one of its own sampling intervals is about as good as to interpolate it.
        """
        rows = pd.DataFrame({"time": time, "known": np.where(np.isnan(values), np.nan, time)})
        rows["later"] = rows["known"].where(time > rows.groupby(groups)["known"].transform("min"))
        own = rows.assign(value=values)[groups >= 0].groupby(groups[groups >= 0])
        (begin, first, second, low), (end, *_, high) = own.min().values.T, own.max().values.T
        begin = np.clip(begin, self.origin, self.origin if self.rates.needs_early_inputs else None)
        allowed, name = second - first + LATE_SHARE * (end - begin), self.columns[position]
        if (is_late := (first - begin > allowed) & (low < high)).any():
            raise SteadfitError(
                f"{quoted(name)} has no value until {quoted(self.rates.along)} is "
                f"{number(first[is_late][0])}, but the curve depends on it from "
                f"{number(begin[is_late][0])}. Give it a value there, in a new row if need be. To "
                "hold it constant until then, repeat its first value.",
                columns=[name],
            )

    def events(self, batch: Batch, nudged: tuple[int, ...]) -> Events:
        """Return the events of all the batch's groups.

        `nudged` is empty except in multiple shooting, where it has the state that each response
        measures, or −1.
        """
        table, _ = whole_table(batch)
        changing = [i for i in self.inputs if np.ptp(table.ranges[:, i], axis=1).any()]
        for i in changing:
            self._require_early_value(i, table.x[i], table.x[self.clock], table.row_groups)
        which = np.zeros(batch.n_rows, int) if batch.responses is None else batch.responses
        states = np.take(nudged or [-1], which.astype(int), mode="clip")
        each = [
            self._events_of(table.x[:, slice(*seen)], batch.x[self.clock], np.arange(*own), states)
            for seen, own in zip(table.spans, batch.spans, strict=True)
        ]
        time, kind, row, state, inputs = (np.concatenate(part) for part in zip(*each, strict=True))
        edges = np.cumsum([0, *(len(own[0]) for own in each)])
        # A step that passed readings could also pass a short pulse between them.
        is_stop = (kind != Event.READING) | (self.rates.along in columns_in(*self.rates.rates))
        is_stop[edges[1:] - 1] = True
        stops = np.flatnonzero(is_stop)
        stop = stops[stops.searchsorted(np.arange(len(time)))]
        steady = tuple(self.columns[i] for i in self.inputs if i not in changing)
        return Events(time, kind, row, state, stop, inputs, edges, steady)

    def _events_of(self, x: Array, clock: Array, rows: Array, states: Array) -> tuple[Array, ...]:
        """Return one group's events in time order, from its columns `x`. Ties keep their order."""
        outputs, origin, times = self.rates.outputs, self.origin, x[self.clock]
        count, last = len(outputs), max(clock[rows].max(), origin)
        parts: list[tuple[Array, ...]] = []

        def add(time: Array, kind: Array | int, row: Array | int, state: Array | int) -> None:
            parts.append(tuple(np.broadcast_arrays(time, kind, row, state)))

        knots = self._knots(x)
        if self.inputs and np.ptp(knots[self.inputs], axis=1).any():
            add(knots[self.clock], Event.KNOT, -1, 0)
        add(np.full(count, origin), np.arange(count), -1, np.arange(count))
        for amount, dose in enumerate(self.rates.doses, count):
            if dose.by_row:
                given = np.flatnonzero(self._gives(dose, x))
                add(times[given], amount, given, outputs.index(dose.state))
            else:
                add(self._dose_times(dose, last), amount, -1, outputs.index(dose.state))
            if (parts[-1][0] < origin).any():
                raise SteadfitError(
                    f"A dose at {number(parts[-1][0].min())} comes before the initial values, at "
                    f"{number(origin)}. Give them at an earlier time."
                )
        add(clock[rows], Event.READING, rows, 0)
        if len(nudges := rows[states[rows] >= 0]):
            add(clock[nudges], Event.NUDGE, nudges, states[nudges])
        for position, method in self._methods.items():
            if method != "linear":
                before = np.flatnonzero(np.diff(knots[position]))
                add(knots[self.clock, before + (method == "previous")], Event.JUMP, -1, 0)
        time, *rest = (np.concatenate(values) for values in zip(*parts, strict=True))
        order = np.flatnonzero((origin <= time) & (time <= last))
        order = order[time[order].argsort(kind="stable")]
        time, (kind, row, state) = time[order], (values[order].astype(np.intp) for values in rest)
        inputs = np.zeros((len(time), len(x)))
        for position, method in self._methods.items():
            inputs[:, position] = _input_at(time, kind, knots[self.clock], knots[position], method)
        inputs[:, self.clock], from_row = time, (kind >= 0) & (row >= 0)
        inputs[from_row] = x.T[row[from_row]]
        return time - origin, kind, row, state, inputs

    def _dose_times(self, dose: Dose, last: float) -> Array:
        times = np.array(dose.times or [self.origin])
        if not dose.every:
            return times
        repeats = max((min(last, dose.until) - times.min()) / dose.every, 0) + 1e-9
        if repeats * len(times) > MAX_DOSES:
            raise SteadfitError(
                f"A dose every {number(dose.every)} up to {number(last)} is more than the limit of "
                f"{MAX_DOSES:,} doses. End it with 'until', or write it as a rate."
            )
        times = np.add.outer(dose.every * np.arange(int(repeats) + 1), times).ravel()
        return times[times <= dose.until + 1e-9 * dose.every]

    def _knots(self, x: Array) -> Array:
        """Return the inputs' interpolation knots, one per time. Refuse two values at one time."""
        if not self.inputs:
            return x
        _, first, which = np.unique(x[self.clock], return_index=True, return_inverse=True)
        for position in self.inputs:
            if (differs := x[position] != x[position, first][which]).any():
                raise SteadfitError(
                    f"{quoted(self.columns[position])} has two values where "
                    f"{quoted(self.rates.along)} is {number(x[self.clock, differs.argmax()])}, but "
                    "one trajectory can follow only one. If the rows are of several experiments, "
                    "take one at a time (" + WHERE + "). A model tells them apart only if it is "
                    "fitted with their column in " + setting("by") + ".",
                    columns=[self.columns[position], self.rates.along],
                )
        return x[:, first]


def _input_at(time: Array, kind: Array, knots: Array, values: Array, method: str) -> Array:
    """Return an input's value at each event.

    The integrator draws a line from the last event at one time to the first at the next. So at a
    step, the knot comes first with the old value, and the jump comes last with the new one.
    """
    if method == "linear":
        return np.asarray(np.interp(time, knots, values))
    is_after = kind != Event.KNOT if method == "previous" else kind == Event.JUMP
    following = np.where(is_after, knots.searchsorted(time, "right"), knots.searchsorted(time))
    return values.take(following - (method == "previous"), mode="clip")


def _interpolate_gaps(values: Array, time: Array, groups: Array, method: str) -> Array:
    """Return the values with each NaN interpolated within its group, and constant past the ends."""
    is_empty = np.isnan(values)
    # At one time the known cells come first, so that an empty one gets exactly their value.
    order, last = np.lexsort([is_empty, time, groups]), len(values) - 1
    values, time, groups, is_empty = values[order], time[order], groups[order], is_empty[order]
    places = np.arange(last + 1)
    before = np.maximum.accumulate(np.where(is_empty, 0, places))
    after = np.minimum.accumulate(np.where(is_empty, last, places)[::-1])[::-1]
    low, high = (np.where(groups[end] == groups, values[end], np.nan) for end in (before, after))
    with np.errstate(all="ignore"):
        between = low + (high - low) * ((time - time[before]) / (time[after] - time[before]))
    if method != "linear":
        between = np.where((method == "previous") | (time == time[before]), low, high)
    filled = np.empty(last + 1)
    filled[order] = np.where(np.isnan(between), np.fmax(low, high), between)
    return filled
