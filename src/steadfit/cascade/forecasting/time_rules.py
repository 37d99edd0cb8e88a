"""Columns that follow from the time, such as the year or a month's name, and so are known ahead."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cascade.forecasting.calendar import Calendar
from steadfit.cascade.forecasting.calendar_features import calendar_features

# A column may count with one of these, and repeat with one of the cycles.
_COUNTERS = (
    "none",
    "year",
    "ISO year",
    "step",
    "days since",
    "month",
    "day of year",
    "day",
    "week",
)
_CYCLES = ("none", "weekday", "hour", "month", "phase", "day", "week", "date in year")
# Decimals of a number that is computed from the time, such as 2010.083, differ by rounding.
_DECIMALS = 6


@dataclass(frozen=True)
class TimeRule:
    """Gives a column as a field of the time (`counter`) plus one of `values` for each `phase`.

    A fiscal year is the year plus 0 or 1 by month. A month's name has no counter.
    """

    name: str
    counter: str
    cycle: str
    phases: np.ndarray
    values: np.ndarray

    def apply(self, fields: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the column at these times, and a mask of those whose phase was seen."""
        places = pd.Index(self.phases).get_indexer(fields[self.cycle])
        values = self.values[places]
        return values if self.counter == "none" else values + fields[self.counter], places >= 0


def time_fields(calendar: Calendar, steps: np.ndarray) -> dict[str, np.ndarray]:
    """Return the counters and cycles that this calendar has, for each step."""
    fields = {"none": np.zeros(len(steps)), "step": steps, **calendar_features(calendar, steps)}
    if not calendar.has_dates:
        return fields | {"year": np.floor(calendar.times(steps).to_numpy() + 10.0**-_DECIMALS)}
    at = pd.DatetimeIndex(calendar.times(steps)).tz_localize(None)
    weeks, since = at.isocalendar(), (at - pd.Timestamp(0)).days
    more = {"year": at.year, "ISO year": weeks.year, "week": weeks.week, "days since": since}
    more["day of year"] = at.day_of_year
    return fields | {name: np.asarray(values, dtype=float) for name, values in more.items()}


def is_fixed_by(codes: np.ndarray, cells: Any) -> bool:
    """Return whether all rows with one of the codes 0, 1, 2... have the same cell."""
    own = pd.factorize(cells, use_na_sentinel=False)[0]
    return bool((own == own[np.unique(codes, return_index=True)[1]][codes]).all())


def find_rules(frame: pd.DataFrame, steps: np.ndarray, calendar: Calendar) -> list[TimeRule]:
    """Return the rules of those columns that follow from the rows' steps."""
    distinct, first, places = np.unique(steps, return_index=True, return_inverse=True)
    timed = [name for name in frame if is_fixed_by(places, frame[name])]
    fields = time_fields(calendar, distinct) if timed else {}
    rules = (_find_rule(name, frame[name].to_numpy()[first], fields) for name in timed)
    return list(filter(None, rules))


def _find_rule(name: str, cells: np.ndarray, fields: dict[str, np.ndarray]) -> TimeRule | None:
    """Return the simplest rule that gives every cell from its time, or None. No time repeats."""
    counters = _COUNTERS if cells.dtype.kind in "iuf" else ("none",)
    for cycle, counter in product(_CYCLES, counters):
        if cycle not in fields or counter not in fields:
            continue
        phases, first, places = np.unique(fields[cycle], return_index=True, return_inverse=True)
        rest = cells if counter == "none" else np.round(cells - fields[counter], _DECIMALS)
        # Any column follows a cycle that has not come round twice.
        if 2 * len(phases) <= len(cells) and is_fixed_by(places, rest):
            return TimeRule(name, counter, cycle, phases, rest[first])
    return None
