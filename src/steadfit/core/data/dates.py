"""Dates and times in their usual spellings, for a file's cells and a DataFrame's alike."""

import datetime
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.distinct import Distinct, which_is_not
from steadfit.core.data.origin import Locator
from steadfit.core.messages import setting

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAMED = rf"(?P<month>{MONTH_NAME})"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:t|,? +|_)(?P<hour>\d{1,2})[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<side>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
# The one spelling in which day and month can change places. It is read day first until settled.
_EITHER_ORDER = rf"(?P<day>\d{{1,2}})[-/](?P<month>\d{{1,2}})[-/]{_YEAR}"
_FORMATS = (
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
_NO_TIME = np.datetime64("NaT", "us")
_CLOCK_FIELDS = ("hour", "minute", "second", "zone_hour", "zone_minute")
# A year of two digits from here on is in the 1900s, as POSIX has it.
_CENTURY_PIVOT = 69
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datum|fecha))|[a-z]Date|日期")
# With two fields only, 12:30 could be hours and minutes, or minutes and seconds.
_ELAPSED = r"^(?P<sign>-?)(?P<hour>\d{1,9}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d(?:[.,]\d+)?)$"
_AMBIGUOUS_ORDER = (
    ", which is ambiguous: the day or the month may come first. Say which with "
    + setting("date_order")
    + " when the table is read, as 'dmy' or 'mdy'."
)


class ParsedDates:
    """The distinct texts of one column, parsed as dates. A time with a zone becomes UTC."""

    def __init__(self, distinct: Distinct) -> None:
        self.distinct, count = distinct, len(distinct.texts)
        self._year, self._month, self._day = np.zeros((3, count), dtype=np.int64)
        self._time = np.zeros(count, dtype="timedelta64[us]")
        #: A mask of the texts, such as 03/04/2020, in which the day and month could change places.
        self.either_order = np.zeros(count, dtype=bool)
        #: Whether any text names its time zone.
        self.zoned = False
        left = np.arange(count)
        lowered = pc.ascii_lower(distinct.texts)
        for date_format in _FORMATS:
            if not len(left):
                break
            found = pc.extract_regex(lowered.take(left), f"^{_WEEKDAY}{date_format}{_TIME}$")
            hit = found.is_valid().to_numpy(False)
            if hit.any():
                rows, left = left[hit], left[~hit]
                parts = dict(zip(found.type.names, found.drop_null().flatten(), strict=True))
                self._year[rows], self._month[rows], self._day[rows] = _calendar(parts)
                self._time[rows] = _clock(parts)
                self.either_order[rows] = date_format == _EITHER_ORDER
                self.zoned |= any(pc.max(parts[mark]).as_py() for mark in ("utc", "side"))

    @property
    def has_date_form(self) -> np.ndarray:
        """A mask of the texts that match a date format, even if impossible, as 2020-02-31 is."""
        return np.asarray(self._year > 0)

    def is_plausible(self) -> bool:
        """Return whether the column holds dates, give or take a stray cell."""
        valid = self._valid("dmy") | self._valid("mdy")
        if not valid.any():
            return False
        # Times of day such as 10.00.00 match a date format, so nearly all matches must be valid.
        dated = self.distinct.share(valid | ~self.has_date_form)
        return self.distinct.share(valid) > 0.5 and (dated > 0.9 or (~valid).sum() == 1)

    def own_order(self) -> str | None:
        """Return 'dmy' or 'mdy', whichever makes more of the texts valid dates, or None if tied."""
        lead = int(self._valid("dmy").sum()) - int(self._valid("mdy").sum())
        return None if lead == 0 else "dmy" if lead > 0 else "mdy"

    def read(self, name: str, order: str | None, locator: Locator) -> np.ndarray:
        """Return each cell as a datetime64. Refuse a stray cell or an ambiguous day-month order."""
        order = order or self.own_order()
        if order is None:
            in_doubt = self._valid("dmy") & self.either_order & (self._day != self._month)
            if (in_doubt := in_doubt & self._valid("mdy")).any():
                raise self.distinct.error(in_doubt, name, locator, _AMBIGUOUS_ORDER)
            order = "dmy"
        values = self._values(order)
        if (stray := np.isnat(values)).any():
            swappable = self.either_order[stray].any()
            in_order = f"a date in the order {order} (" + setting("date_order") + ")"
            rest = which_is_not(in_order if swappable else "a date")
            raise self.distinct.error(stray, name, locator, rest)
        return self.distinct.decode(values, _NO_TIME)

    def _values(self, order: str) -> np.ndarray:
        """Return each text as a datetime64, read in `order` ('dmy' or 'mdy'); NaT if invalid."""
        swap = self.either_order & (order == "mdy")
        month, day = np.where(swap, [self._day, self._month], [self._month, self._day])
        months = ((self._year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        in_calendar = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
        return np.where(self.has_date_form & in_calendar, days + self._time, _NO_TIME)

    def _valid(self, order: str) -> np.ndarray:
        return ~np.isnat(self._values(order))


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


def find_date_order(columns: Iterable[ParsedDates]) -> str | None:
    """Return 'dmy' or 'mdy' if all columns that show an order agree on it, or else None."""
    orders = {order for column in columns if (order := column.own_order())}
    return orders.pop() if len(orders) == 1 else None


def is_date_name(name: object) -> bool:
    return _DATE_NAME.search(str(name)) is not None


def compact_dates(values: np.ndarray) -> np.ndarray | None:
    """Return numbers such as 20240131 as dates, or None unless every one of them is a date."""
    if not 19000101 <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= 21001231:
        return None
    texts = pa.array(values, from_pandas=True).cast("string").to_numpy(False)
    days = pd.to_datetime(texts, format="%Y%m%d", errors="coerce").as_unit("us").to_numpy()
    return days if (np.isnat(days) == np.isnan(values)).all() else None


def elapsed_seconds(texts: pa.Array) -> np.ndarray:
    """Return each h:mm:ss as seconds, with NaN for any other text. The hours may pass 24."""
    sign, *fields = pc.extract_regex(texts, _ELAPSED).flatten()
    hour, minute, second = (
        pc.replace_substring(field, ",", ".").cast("float64").to_numpy(False) for field in fields
    )
    return np.where(sign.to_numpy(False) == "-", -1, 1) * (3600 * hour + 60 * minute + second)


def elapsed_text(duration: datetime.timedelta) -> str:
    """Return a duration as h:mm:ss, which `elapsed_seconds` reads back."""
    size = abs(duration)
    minutes, second = divmod(86_400 * size.days + size.seconds, 60)
    nanoseconds = 1000 * size.microseconds + getattr(size, "nanoseconds", 0)
    fraction = f".{nanoseconds:09}".rstrip(".0")
    return f"{'-' * (duration.days < 0)}{minutes // 60}:{minutes % 60:02}:{second:02}{fraction}"
