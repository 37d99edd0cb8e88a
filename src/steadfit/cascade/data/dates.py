"""Dates as elapsed days and calendar columns, and times of day as hours."""

import datetime
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.core.data.cells import as_dates, kind_of
from steadfit.core.data.distinct import which_is_not
from steadfit.core.data.origin import Locator
from steadfit.core.text import quoted

YEAR = 365.25
_EPOCH = pd.Timestamp(0, unit="s")
_DAY_SECONDS = 86_400
_TIME_OF_DAY = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_UTC_OFFSET = r"(:\d\d(?:\.\d+)?) ?(Z|[+-]\d\d:?\d\d)$"
_CELLS_TO_TELL = 200
# A special day is this many mean deviations (four σ of normal noise) from the days around it.
_STANDS_OUT, _NEIGHBOURS, _MOST_SPECIAL = 5, 15, 20


# Each calendar feature has the days that the table must span, as a cycle seen only once would just
# restate the time, and a function that gives its value between −1 and 1.
_PARTS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    "hour": (1.5, lambda at: (at.hour + at.minute / 60) / 12 - 1),
    "weekday": (10, lambda at: at.day_of_week / 3 - 1),
    "day": (90, lambda at: at.day / 16 - 1),
    "month": (1.25 * YEAR, lambda at: at.month / 6 - 1),
    "season": (1.25 * YEAR, lambda at: np.cos(2 * np.pi * at.day_of_year / YEAR)),
    # By month and day, so that a date keeps its value in a leap year.
    "date in year": (1.25 * YEAR, lambda at: (31 * at.month + at.day) / 202 - 1),
    # No new fit uses this feature, but saved models still ask for it.
    "day of year": (np.inf, lambda at: at.day_of_year / 183 - 1),
}


def is_date(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(column.cat.categories)
    return kind_of(column) == "date"


def is_time_of_day(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return False
    first = column.dropna().iloc[:_CELLS_TO_TELL].astype(str)
    return len(first) > 0 and bool(first.str.fullmatch(_TIME_OF_DAY).all())


def zone_of(column: pd.Series, order: str | None = None) -> str | None:
    """Return the name of a date column's time zone. Text with several offsets is in UTC."""
    times = as_dates(column, order)
    if times.dt.tz is None:
        return None
    if column.dtype.kind == "O":
        offsets = column.astype(str).str.extract(_UTC_OFFSET)[1].dropna().unique()
        if len(offsets) == 1 and offsets[0] != "Z":
            return f"{offsets[0][:3]}:{offsets[0][-2:]}"
    return str(pa.array(times.iloc[:0]).type.tz)


def days(column: pd.Series, zone: str | None = None, order: str | None = None) -> np.ndarray:
    """Return days since 1970 in the local time of `zone`, with NaN for an empty cell.

    If `zone` is None, or the cells have no time zone, each time is taken as it is written.
    """
    if zone is None and column.dtype.kind == "O" and not isinstance(column.dtype, pd.PeriodDtype):
        column = column.astype(str).str.replace(_UTC_OFFSET, r"\1", regex=True)
    times = as_dates(column, order)
    if zone and times.dt.tz:
        times = times.dt.tz_convert(zone)
    elapsed = times.dt.tz_localize(None) - _EPOCH
    return elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan) / _DAY_SECONDS


def hours(column: pd.Series) -> np.ndarray:
    """Return hours since midnight, with NaN for an empty cell."""
    text = column.astype(str)
    elapsed = pd.to_timedelta(text.mask(text.str.count(":") == 1, text + ":00"), errors="coerce")
    stray = column[(elapsed.isna() & column.notna() & (text.str.strip() != "")).to_numpy()]
    if len(stray):
        fault = which_is_not("a time of day such as 18:30")
        raise Locator.of(stray).error(0, column.name, quoted(stray.iloc[0]), fault)
    return elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan) / 3600


def encode_one_date(
    cell: datetime.datetime, parts: Sequence[str], special: Sequence[int]
) -> tuple[float, list[float]]:
    """Encode one time-zone-naive datetime as days since 1970 and a list of calendar features."""
    seconds = (pd.Timestamp(cell) - _EPOCH).total_seconds()
    at = pd.Timestamp(round(seconds), unit="s")
    return seconds / _DAY_SECONDS, calendar_parts(at, parts, special)


def calendar_parts(at: Any, parts: Sequence[str], special: Sequence[int]) -> list[Any]:
    """Return calendar features: the `parts`, such as weekday, then a 0/1 for each special day.

    `at` is a pandas timestamp or index of timestamps, or anything that has the same fields.
    """
    values = [_PARTS[part][1](at) for part in parts]
    return values + [_month_and_day(at) == day for day in special]


def timestamps(elapsed: Any) -> pd.DatetimeIndex:
    """Return days since 1970 as times, to the nearest second."""
    return pd.to_datetime(np.round(elapsed * _DAY_SECONDS), unit="s")


def _month_and_day(stamps: pd.DatetimeIndex) -> pd.Index:
    return 100 * stamps.month + stamps.day


def special_days(elapsed: np.ndarray, y: np.ndarray) -> list[int]:
    """Detect holidays: dates, such as 1225 for 25 December, when the target stands out yearly.

    Each gets an indicator column, as one row a year is too few for a tree to split off.
    """
    daily = pd.Series(y).groupby(np.floor(elapsed)).mean()
    if len(daily) <= YEAR or np.median(np.diff(daily.index)) > 1:
        return []
    stamps = timestamps(daily.index)
    excess = daily - daily.rolling(_NEIGHBOURS, center=True, min_periods=1).median()
    excess -= excess.groupby(stamps.day_of_week).transform("median")
    far = np.sign(excess) * (excess.abs() > _STANDS_OUT * excess.abs().mean())
    votes = far.groupby(_month_and_day(stamps)).agg(["sum", "mean"]).abs()
    chosen = votes.loc[(votes["sum"] >= 2) & (votes["mean"] > 0.6), "sum"]
    return sorted(chosen.nlargest(_MOST_SPECIAL).index.tolist())


def recurring_parts(elapsed: np.ndarray) -> list[str]:
    """Return the calendar features, such as the weekday, that vary and recur among these dates."""
    distinct = np.unique(elapsed[~np.isnan(elapsed)])
    repeated = [name for name, (least_span, _) in _PARTS.items() if np.ptp(distinct) >= least_span]
    columns = map(np.asarray, calendar_parts(timestamps(distinct), repeated, ()))
    return [name for name, values in zip(repeated, columns, strict=True) if np.ptp(values) > 0]
