"""The regular grid on which a table's times lie: each time's step, and each step's time."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.cascade.data.dates import YEAR, days, is_date, is_time_of_day, zone_of
from steadfit.core.data.cells import as_dates, date_order, numbers

_HOUR, _DAY, _WEEK = 3_600, 86_400, 604_800
# A time is on the grid within this share of a step, as a week's date that a holiday moved is.
_SLACK = 0.2
# Times have a grid if this share of them lie on it, and this share of their gaps are one step.
_LEAST_ON_GRID, _LEAST_SINGLE_STEPS = 0.95, 0.25
# A weekday or an hour is closed if it has under this share of the rows of the fullest one.
_CLOSED_SHARE = 0.1
# So many weeks or days must be seen before a missing weekday or hour counts as closed.
_LEAST_CYCLES = 3
_NAMES: dict[str, dict[float, str]] = {
    "second": {1: "second", 60: "minute", _HOUR: "hour", _DAY: "day", _WEEK: "week"},
    "month": {1: "month", 3: "quarter", 12: "year"},
    "year": {1 / 12: "month", 1 / 4: "quarter", 1: "year"},
}


@dataclass(frozen=True)
class Calendar:
    """Numbers the times of a regular grid. Step 0 is at or just before the table's first time."""

    #: What `origin` and `stride` count: "second" or "month" since 1970, "year" or "number".
    unit: str
    origin: float
    stride: float
    #: Of every `cycle` strides only those at `phases` are steps, as five of seven days may be.
    cycle: int = 1
    phases: tuple[int, ...] = (0,)
    #: A month's day, where 31 is its last, and which way that moves from a weekend, if it does.
    day: int = 1
    roll: str | None = None
    zone: str | None = None
    #: Whether seconds are counted in UTC, which daylight saving neither skips nor repeats.
    in_utc: bool = False
    #: 'dmy' or 'mdy', for text such as 03/04/2020.
    order: str | None = None

    @property
    def has_dates(self) -> bool:
        return self.unit in ("second", "month")

    @property
    def step_name(self) -> str:
        """What one step is called, such as "month". It is "step" if there is no word for it."""
        return _NAMES.get(self.unit, {}).get(self.stride, "step")

    @property
    def seasons(self) -> tuple[float, ...]:
        """The lengths in steps of the day, week and year, where a step is shorter than they are.

        The shortest is first. They need not be whole, and the table may span none of them. Plain
        counts have none, and numbers that step by a fraction have the one that 1 spans.
        """
        lengths = [(12 if self.unit == "month" else 1) / self.stride]
        if self.unit == "second":
            share = len(self.phases) / self.cycle
            lengths = [share * span / self.stride for span in (_DAY, _WEEK, YEAR * _DAY)]
            if self.cycle > 1:  # A closed day shortens the week, and not the other days.
                open_days = np.unique(self._positions_at(np.arange(len(self.phases))) // _DAY)
                lengths[0] = len(self.phases) / len(open_days)
        return tuple(round(length, 6) for length in lengths if length >= 2)

    def steps(self, column: pd.Series) -> np.ndarray:
        """Return the step nearest to each time, as a whole float, with NaN for an empty cell."""
        return self._steps_at(self._positions(column))

    def times(self, steps: np.ndarray) -> pd.Series:
        """Return the time of each step, as a date in the table's zone, or as a number."""
        positions = self._positions_at(steps)
        if not self.has_dates:
            whole = self.stride % 1 == 0 and self.origin % 1 == 0
            return pd.Series(positions.astype(int) if whole else positions.round(10))
        if self.unit == "month":
            months = positions.astype(int).astype("M8[M]")
            dates = np.minimum(months.astype("M8[D]") + self.day, (months + 1).astype("M8[D]")) - 1
            if self.roll:
                dates = np.busday_offset(dates, 0, self.roll)  # type: ignore[call-overload]
        else:
            dates = np.rint(positions * 1e6).astype(int).astype("M8[us]")
        times = pd.Series(dates.astype("M8[us]"))
        if self.in_utc:
            return times.dt.tz_localize("UTC").dt.tz_convert(self.zone)
        summer = np.ones(len(times), dtype=bool)
        return times.dt.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")

    def year_at(self, step: int) -> float:
        """Return about the year of a step among dates, even one that no date can hold."""
        a_year = 12 if self.unit == "month" else YEAR * _DAY
        return 1970 + float(self._positions_at(np.array(step))) / a_year

    def _positions(self, column: pd.Series) -> np.ndarray:
        """Return each cell in the calendar's unit."""
        if not self.has_dates:
            return numbers(column)
        if self.in_utc:
            times = as_dates(column, self.order)
            if times.dt.tz is None:
                summer = np.ones(len(times), dtype=bool)
                times = times.dt.tz_localize(self.zone, summer, "shift_forward")
            return np.round(days(times, "UTC") * _DAY, 3)
        seconds = np.round(days(column, self.zone, self.order) * _DAY, 3)
        return seconds if self.unit == "second" else _months(seconds)

    def _steps_at(self, positions: np.ndarray) -> np.ndarray:
        cycles, phases = np.divmod(np.rint((positions - self.origin) / self.stride), self.cycle)
        return cycles * len(self.phases) + np.searchsorted(self.phases, phases, "right") - 1

    def _positions_at(self, steps: np.ndarray) -> np.ndarray:
        cycles, places = np.divmod(np.asarray(steps).astype(int), len(self.phases))
        return self.origin + self.stride * (cycles * self.cycle + np.array(self.phases)[places])

    def _deviations(self, positions: np.ndarray) -> np.ndarray:
        """Return how many strides each position lies from its step."""
        nearest = self._positions_at(np.nan_to_num(self._steps_at(positions)))
        return np.abs(positions - nearest) / self.stride


def find_calendar(column: pd.Series) -> Calendar | None:
    """Return the grid of a column of times, or None if they lie on none.

    The times may repeat, have gaps and come in any order. A few may lie off the grid.
    """
    if is_time_of_day(column):
        return None
    if not is_date(column):
        return _number_grid(_distinct(numbers(column)))
    order = date_order(column)
    local = Calendar("second", 0, 1, zone=zone_of(column, order), order=order)
    seconds = _distinct(local._positions(column))
    grids = [_month_grid(local, seconds), _clock_grid(local, seconds)]
    if local.zone:
        utc = replace(local, in_utc=True)
        found = _clock_grid(utc, _distinct(utc._positions(column)))
        # Days and opening hours follow the local clock, and unbroken hours follow UTC.
        unbroken = all(grid.cycle == 1 for grid in filter(None, [grids[1], found]))
        grids.insert(0 if found and found.stride <= _HOUR and unbroken else 2, found)
    times = as_dates(column.dropna().drop_duplicates(), order)
    return max(filter(None, grids), key=lambda grid: _exact_share(grid, times), default=None)


def _exact_share(grid: Calendar, times: pd.Series) -> float:
    """Return the share of the times that the grid gives back to the second."""
    back = grid.times(grid.steps(times))
    return float(np.mean(np.abs(days(back, grid.zone) - days(times, grid.zone)) * _DAY < 1))


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _months(seconds: np.ndarray) -> np.ndarray:
    """Return the number of whole months since 1970, with NaN where the seconds are."""
    months = np.floor(np.nan_to_num(seconds)).astype(int).astype("M8[s]").astype("M8[M]")
    return np.where(np.isnan(seconds), np.nan, months.astype(int))


def _usual_gap(positions: np.ndarray) -> float:
    """Return the length of one step, where times may be rounded or slightly off, and have gaps."""
    gaps = np.diff(positions)
    short = np.quantile(gaps, _LEAST_SINGLE_STEPS, method="lower")
    counts = np.rint(gaps / gaps[np.rint(gaps / short) == 1].mean())
    return float(np.ptp(positions) / counts.sum())


def _if_fitting(grid: Calendar, positions: np.ndarray) -> Calendar | None:
    """Return the grid, moved to where most of the positions are, unless too many then miss it."""
    offsets = (positions - positions[0] + grid.stride / 2) % grid.stride - grid.stride / 2
    grid = replace(grid, origin=float(positions[0] + np.quantile(offsets, 0.5, method="lower")))
    single = np.mean(np.diff(grid._steps_at(positions)) == 1) >= _LEAST_SINGLE_STEPS
    on_grid = np.mean(grid._deviations(positions) <= _SLACK) >= _LEAST_ON_GRID
    return grid if single and on_grid else None


def _number_grid(values: np.ndarray) -> Calendar | None:
    if len(values) < 2:
        return None
    stride, unit = _usual_gap(values), "year" if 1500 <= values[0] < values[-1] < 2200 else "number"
    # Decimals are rounded, so a stride near a whole number or a whole fraction is taken for that.
    simple = round(stride) if stride > 0.75 else 1 / round(1 / stride)
    if abs(simple / stride - 1) * np.ptp(values) > _SLACK * stride / 2:
        return _if_fitting(Calendar(unit, 0, stride), values)
    grid = _if_fitting(Calendar(unit, 0, simple), values)
    if grid and simple < 1 and abs((place := grid.origin / simple) - round(place)) < _SLACK / 2:
        return replace(grid, origin=round(place) * simple)
    return grid


def _month_grid(local: Calendar, seconds: np.ndarray) -> Calendar | None:
    months = _distinct(_months(seconds))
    if len(months) < max(2, _LEAST_ON_GRID * len(seconds)):
        return None
    grid = _if_fitting(replace(local, unit="month", stride=_commonest(np.diff(months))), months)
    if grid is None:
        return None
    dates = pd.Series((seconds // _DAY).astype(int).astype("M8[D]"))
    rules = [(31, None), (int(_commonest(dates.dt.day)), None), (31, "backward"), (1, "forward")]
    grids = [replace(grid, day=day, roll=roll) for day, roll in rules]
    return max(grids, key=lambda own: _exact_share(own, dates))


def _clock_grid(local: Calendar, seconds: np.ndarray) -> Calendar | None:
    if len(seconds) < 2:
        return None
    gap = _usual_gap(seconds)
    whole = next((span for span in (_DAY, _HOUR, 60, 1) if gap > (1 - _SLACK) * span), 0.001)
    strides = _commonest(np.diff(seconds).round(3)), round(gap / whole) * whole
    grids = (_if_fitting(replace(local, stride=own), seconds) for own in strides if own)
    grid = next(filter(None, grids), None)
    return grid and _without_closed_times(grid, seconds)


def _without_closed_times(grid: Calendar, seconds: np.ndarray) -> Calendar:
    """Return the grid without the weekdays or hours that the table always skips."""
    span = next((own for own in (_WEEK, _DAY) if np.ptp(seconds) >= _LEAST_CYCLES * own), 0)
    if span <= grid.stride or span % grid.stride or span / grid.stride > _WEEK / 60:
        return grid
    cycle = int(span / grid.stride)
    counts = np.bincount(grid._steps_at(seconds).astype(int) % cycle, minlength=cycle)
    is_open = counts > _CLOSED_SHARE * counts.max()
    # In a thin table, a time of the week can be missing by chance.
    if is_open.all() or np.median(counts[is_open]) < 0.75 * np.ptp(seconds) / span:
        return grid
    phases = np.flatnonzero(is_open)
    origin = grid.origin - grid.stride * float(-phases[0] % cycle)
    return replace(grid, origin=origin, cycle=cycle, phases=tuple((phases - phases[0]).tolist()))
