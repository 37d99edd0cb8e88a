"""Dates as elapsed days and calendar columns, and times of day as hours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.data.cells import kind_of, refuse_if_ambiguous
from steadfit.core.data.origin import place
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted

YEAR = 365.25
_EPOCH = pd.Timestamp(0, unit="s")
_DAY_SECONDS = 86_400
# Only the spellings that cannot be misread. A file's reader settles the others.
_ISO_DATE = r"\d{4}-(0\d|1[0-2])(-\d\d([T ]\d\d:\d\d.*)?)?"
_TIME_OF_DAY = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_UTC_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d:?\d\d)$"
_CELLS_TO_TELL = 200


class _Part(NamedTuple):
    #: The days that the table must span. A cycle seen only once would just restate the time.
    least_span: float
    value: Callable[[Any], Any]


# Each lies between −1 and 1.
_PARTS = {
    "hour": _Part(1.5, lambda at: (at.hour + at.minute / 60) / 12 - 1),
    "weekday": _Part(10, lambda at: at.day_of_week / 3 - 1),
    "day": _Part(90, lambda at: at.day / 16 - 1),
    "month": _Part(1.25 * YEAR, lambda at: at.month / 6 - 1),
    "season": _Part(1.25 * YEAR, lambda at: np.cos(2 * np.pi * at.day_of_year / YEAR)),
    "day of year": _Part(1.25 * YEAR, lambda at: at.day_of_year / 183 - 1),
}


def is_date(column: pd.Series) -> bool:
    periods = isinstance(column.dtype, pd.PeriodDtype)
    return periods or kind_of(column) == "date" or _is_spelt(column, _ISO_DATE)


def is_time_of_day(column: pd.Series) -> bool:
    return _is_spelt(column, _TIME_OF_DAY)


def _is_spelt(column: pd.Series, pattern: str) -> bool:
    if column.dtype.kind != "O":
        return False
    first = column.dropna().iloc[:_CELLS_TO_TELL].astype(str)
    return len(first) > 0 and bool(first.str.fullmatch(pattern).all())


def days(column: pd.Series) -> np.ndarray:
    """Days since 1970 by the local clock, with NaN for an empty cell."""
    refuse_if_ambiguous(column)
    stamps = column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
    if not pd.api.types.is_datetime64_any_dtype(stamps.dtype):
        text = column.astype(str).str.replace(_UTC_OFFSET, r"\1", regex=True)
        stamps = pd.to_datetime(text, format="ISO8601", errors="coerce")
        _refuse_unread(column, stamps, "a date such as 2024-03-31")
    elapsed = stamps.dt.tz_localize(None) - _EPOCH
    return elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan) / _DAY_SECONDS


def hours(column: pd.Series) -> np.ndarray:
    """Hours since midnight, with NaN for an empty cell."""
    text = column.astype(str)
    elapsed = pd.to_timedelta(text.mask(text.str.count(":") == 1, text + ":00"), errors="coerce")
    _refuse_unread(column, elapsed, "a time of day such as 18:30")
    return elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan) / 3600


def _refuse_unread(column: pd.Series, parsed: pd.Series, wanted: str) -> None:
    stray = column[parsed.isna().to_numpy() & column.notna().to_numpy()]
    if len(stray := stray[stray.astype(str).str.strip().to_numpy() != ""]):
        raise SteadfitError(
            f"Column {quoted(column.name)} has {quoted(stray.iloc[0])} at "
            f"{place(column, stray.index[0])}, which is not {wanted}. Correct or empty the cell."
        )


def calendar(elapsed: np.ndarray, parts: Sequence[str]) -> list[np.ndarray]:
    """The named parts of the calendar, for days since 1970."""
    stamps = pd.to_datetime(np.round(elapsed * _DAY_SECONDS), unit="s")
    return [np.asarray(_PARTS[part].value(stamps), dtype=float) for part in parts]


def parts_for(elapsed: np.ndarray) -> list[str]:
    """The parts of the calendar that vary among these dates, and come round again."""
    distinct = np.unique(elapsed[~np.isnan(elapsed)])
    repeated = [name for name, part in _PARTS.items() if np.ptp(distinct) >= part.least_span]
    columns = calendar(distinct, repeated)
    return [name for name, values in zip(repeated, columns, strict=True) if np.ptp(values) > 0]
