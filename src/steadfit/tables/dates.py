"""Dates in their usual spellings, with or without a time of day."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.tables.spelling import MONTH_NAME, MONTHS

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAMED = rf"(?P<month>{MONTH_NAME})"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:t|,? +|_)(?P<hour>\d{1,2})[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<side>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
# The one spelling in which day and month can change places. It is read day first until settled.
_EITHER_ORDER = rf"(?P<day>\d{{1,2}})[-/](?P<month>\d{{1,2}})[-/]{_YEAR}"
_SPELLINGS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d{1,2})[-/.月](?P<day>\d{1,2})日?",
    _EITHER_ORDER,
    r"(?P<day>\d{1,2})\. ?(?P<month>\d{1,2})\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}[-./ ]*{_NAMED}[-.,/ ]*{_YEAR}",
    rf"{_NAMED}[-./ ]+{_DAY}[-,/ ]+{_YEAR}",
    rf"{_NAMED}[-./ ]+(?P<year>\d{{4}})",
    rf"(?P<year>\d{{4}})[-./ ]{_NAMED}[-./ ]{_DAY}",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
    r"(?P<month>\d\d)/(?P<year>(?:19|20)\d\d)",
)
_CLOCK_FIELDS = ("hour", "minute", "second", "zone_hour", "zone_minute")
# A year of two digits from here on is in the 1900s, as POSIX has it.
_CENTURY_PIVOT = 69


@dataclass(frozen=True)
class Dates:
    """The parts of each text as a date, and which texts have day and month in doubt."""

    year: np.ndarray
    month: np.ndarray
    day: np.ndarray
    time: np.ndarray
    either_order: np.ndarray

    def values(self, order: str) -> np.ndarray:
        """Times in microseconds, with NaT for a text that is no date in this order."""
        swap = self.either_order & (order == "mdy")
        month, day = np.where(swap, self.day, self.month), np.where(swap, self.month, self.day)
        months = ((self.year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        real = (
            (self.year > 0) & (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
        )
        return np.where(real, days + self.time, np.datetime64("NaT", "us"))

    def valid(self, order: str) -> np.ndarray:
        return ~np.isnat(self.values(order))

    @property
    def ambiguous(self) -> np.ndarray:
        return self.valid("dmy") & self.valid("mdy") & self.either_order & (self.day != self.month)


def dates(texts: pa.Array) -> Dates:
    """Take apart the distinct, trimmed texts of one column. A time with a zone becomes UTC."""
    year, month, day = np.zeros((3, len(texts)), dtype=np.int64)
    time = np.zeros(len(texts), dtype="timedelta64[us]")
    either_order = np.zeros(len(texts), dtype=bool)
    left = np.arange(len(texts))
    lowered = pc.ascii_lower(texts)
    for spelling in _SPELLINGS:
        if not len(left):
            break
        found = pc.extract_regex(lowered.take(left), f"^{_WEEKDAY}{spelling}{_TIME}$")
        hit = found.is_valid().to_numpy(False)
        if hit.any():
            rows, left = left[hit], left[~hit]
            parts = dict(zip(found.type.names, found.drop_null().flatten(), strict=True))
            year[rows], month[rows], day[rows] = _calendar(parts)
            time[rows] = _clock(parts)
            either_order[rows] = spelling == _EITHER_ORDER
    return Dates(year, month, day, time, either_order)


def _integers(texts: pa.Array) -> np.ndarray:
    values: np.ndarray = pc.ascii_lpad(texts, 1, "0").cast("int64").to_numpy()
    return values


def _calendar(parts: dict[str, pa.Array]) -> tuple[np.ndarray, np.ndarray, np.ndarray | int]:
    year = _integers(parts["year"])
    short = pc.binary_length(parts["year"]).to_numpy() == 2
    year = year + short * np.where(year >= _CENTURY_PIVOT, 1900, 2000)
    by_name = pc.index_in(pc.utf8_slice_codeunits(parts["month"], 0, 3), pa.array(MONTHS))
    month = _integers(parts["month"]) if by_name.null_count else by_name.to_numpy() + 1
    return year, month, _integers(parts["day"]) if "day" in parts else 1


def _clock(parts: dict[str, pa.Array]) -> np.ndarray:
    hour, minute, second, zone_hour, zone_minute = (_integers(parts[f]) for f in _CLOCK_FIELDS)
    real = (hour <= 24) & (minute < 60) & (second <= 60)
    half = parts["half"].to_numpy(False)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    east = np.where(parts["side"].to_numpy(False) == "-", -1, 1) * (60 * zone_hour + zone_minute)
    seconds = 60 * (60 * hour + minute - east) + second
    micros = 10**6 * seconds + _integers(pc.ascii_rpad(parts["fraction"], 6, "0"))
    return np.where(real, micros.astype("timedelta64[us]"), np.timedelta64("NaT", "us"))


def find_date_order(columns: Iterable[Dates]) -> str | None:
    """'dmy' or 'mdy' if the dates that only one order can explain all agree."""
    orders = {order for column in columns if (order := own_order(column))}
    return orders.pop() if len(orders) == 1 else None


def own_order(column: Dates) -> str | None:
    """The order that explains more of one column's dates."""
    lead = int(column.valid("dmy").sum()) - int(column.valid("mdy").sum())
    return None if lead == 0 else "dmy" if lead > 0 else "mdy"
