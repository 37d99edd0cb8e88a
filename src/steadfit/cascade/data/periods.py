"""Periods as people write them, such as 2010-Q1 or 202201: read as dates, and written back."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from steadfit.core.data.cells import as_dates, distinct_labels, kind_of
from steadfit.core.data.dates import MONTH_NAME, MONTHS
from steadfit.core.data.distinct import which_is_not
from steadfit.core.data.origin import Locator, origin_of
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted

# A label is a year and the number or name of a part of it, in either order.
_YEAR, _BETWEEN = r"(?P<year>\d{4}|\d\d)", r"[-./:,_' ]*"
_PART = rf"(?P<part>[qhsmw][- ]?\d\d?|\d[qh]|{MONTH_NAME})"
_LABELS = re.compile(_YEAR + _BETWEEN + _PART), re.compile(_PART + _BETWEEN + _YEAR)
_DIGITS = re.compile(r"(?P<year>(?:18|19|20)\d\d)(?P<part>\d\d)(?P<day>\d\d)?(?P<hour>\d\d)?")
_SHORT_DATE = re.compile(r"(?P<year>\d\d)(?P<part>\d\d)(?P<day>\d\d)(?P<hour>)")
_YYMMDD = "%y%m%d"
_MONTHS_IN = {"m": 1, "q": 3, "h": 6, "s": 6}
# These are the codes of `strftime`, with %q for the quarter, %o for the half, and - for no padding.
_CODES = "%Y %m %d %q %o %V %G %y %g %H %I %M %S %-m %-d %-V %-H %-I %b %B %a %A %p".split()  # noqa: SIM905
_CODES += ["%Y%m", "%G%V", "%Y%m%d", "%Y%m%d%H"]
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.")
_CELLS_TO_TELL = 60
# A series that ends in a year of two digits from here on is of the 1900s.
_CENTURY_PIVOT = 50


@dataclass(frozen=True)
class Spelling:
    """Says how a column writes its times, so that later times are read and written alike."""

    #: The codes of `strftime` that write a time, or None if times are given back as dates.
    pattern: str | None = None
    #: The dtype to write in, for numbers, durations and pandas' periods.
    dtype: str | None = None
    #: Whether the cells are labels of periods, which nothing but `read` takes for dates.
    has_labels: bool = False
    #: Whether the last digits of 202201 are a week, and the earliest year that two digits can mean.
    weekly: bool = False
    century: int = 1900 + _CENTURY_PIVOT
    in_capitals: bool = False
    #: 'dmy' or 'mdy', if the labels are months such as 01/02/2024, which alone are ambiguous.
    order: str | None = None

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """Return the spelling of a column of times."""
        if isinstance(column.dtype, pd.PeriodDtype):
            return cls(dtype=str(column.dtype))
        if column.dtype.kind not in "iufO":
            return cls(dtype=str(column.dtype) if column.dtype.kind == "m" else None)
        dtype = None if column.dtype.kind == "O" else "int64"
        if kind_of(column) == "date":
            is_text = dtype or isinstance(column.dropna().iloc[0], str)
            if not is_text:
                return cls()
            order = _order_of_months(column)
            spelling = cls(dtype=dtype, has_labels=bool(order), order=order)
            return spelling.matching(column, as_dates(column, order))
        texts = [text.strip() for text in distinct_labels(column)[1] if text.strip()]
        if days := _short_dates(texts):
            return cls(_YYMMDD, dtype, True, century=_century(days))
        found = [_parse(text) for text in texts]
        labels = [own for own in found if own]
        # Text with a stray word is still periods, so that `read` names the word.
        if 2 * len(labels) <= len(found) or _are_days_of_months(labels):
            return cls()
        weekly = any(own["part"].isdigit() and int(own["part"]) > 12 for own in labels)
        spelling = cls(None, dtype, True, weekly, _century(labels))
        is_number = all(own.re is _DIGITS for own in labels)
        if is_number and any(own is None or spelling._start(own) is None for own in found):
            return cls()
        return spelling.matching(column, spelling.read(column))

    def matching(self, cells: pd.Series, times: pd.Series) -> Self:
        """Return this spelling, with the pattern that writes the `times` as their `cells`."""
        codes, texts = distinct_labels(cells)
        rows = np.unique(codes, return_index=True)[1]
        rows = rows[times.notna().to_numpy()[rows]]
        # Of a column in mixed spellings, the latest are continued.
        rows = rows[np.argsort(times.iloc[rows].to_numpy())][-_CELLS_TO_TELL:]
        latest = [texts[code].strip() for code in codes[rows]]
        pattern = _pattern(latest, times.iloc[rows].tolist())
        in_capitals = all(text.isupper() for text in latest)
        dtype = self.dtype if pattern else None
        return replace(self, pattern=pattern, dtype=dtype, in_capitals=in_capitals)

    def with_dates(self, frame: pd.DataFrame, time: str | None) -> pd.DataFrame:
        """Return the table with any labels in its column `time` read as dates."""
        if not (self.has_labels and time and time in frame):
            return frame
        dated = frame.assign(**{time: self.read(frame[time])})
        if origin := origin_of(frame):  # The file's reader may have found the column ambiguous.
            others = {name: why for name, why in origin.refusals.items() if name != time}
            replace(origin, refusals=others).attach(dated)
        return dated

    def read(self, column: pd.Series) -> pd.Series:
        """Return labels as the dates on which their periods start, and other times as they are."""
        if not self.has_labels:
            return column
        if kind_of(column) == "date":
            return as_dates(column, self.order)
        codes, texts = distinct_labels(column)
        parsed = map(_parse_short if self.pattern == _YYMMDD else _parse, texts)
        starts = [found and self._start(found) for found in parsed]
        for code, text in enumerate(texts):
            if starts[code] is None and text.strip():
                fault = which_is_not("a period such as 2024-Q1, 2024-W07, Jan 2024 or 202401")
                row = int(np.argmax(codes == code))
                raise Locator.of(column).error(row, column.name, quoted(text), fault)
        dates = pd.Series(np.array([*starts, None], "M8[us]")[codes], column.index)
        return dates.rename(column.name)

    def write(self, times: pd.Series) -> pd.Series:
        """Return dates in this spelling."""
        if self.pattern:
            texts = {at: _written(self.pattern, at) for at in times.drop_duplicates()}
            times = times.map(texts).str.upper() if self.in_capitals else times.map(texts)
        elif self.dtype and self.dtype.startswith("timedelta"):
            times = pd.to_timedelta(times, unit="s")
        return times.astype(self.dtype) if self.dtype else times

    def _start(self, label: re.Match[str]) -> pd.Timestamp | None:
        """Return the start of a label's period, or None if there is no such period."""
        year, part = int(label["year"]), label["part"]
        if len(label["year"]) == 2:
            year = self.century + (year - self.century) % 100
        try:
            if part[:3] in MONTHS:
                return pd.Timestamp(year, MONTHS.index(part[:3]) + 1, 1)
            mark, count = part.strip("- 0123456789"), int(re.sub(r"\D", "", part))
            if mark == "w" or (not mark and self.weekly and not label["day"]):
                return pd.Timestamp.fromisocalendar(year, count, 1)
            if mark:
                return pd.Timestamp(year, (count - 1) * _MONTHS_IN[mark] + 1, 1)
            return pd.Timestamp(year, count, int(label["day"] or 1), int(label["hour"] or 0))
        except ValueError:
            return None


def _parse(text: str) -> re.Match[str] | None:
    text = text.strip().lower()
    return next(filter(None, (form.fullmatch(text) for form in (*_LABELS, _DIGITS))), None)


def _parse_short(text: str) -> re.Match[str] | None:
    """Parse a date such as 870521, of which a number has lost any zeros in front."""
    return _SHORT_DATE.fullmatch(text.strip().zfill(6))


def _short_dates(texts: list[str]) -> list[re.Match[str]]:
    """Return the labels if all are dates such as 870521, in several months, and none otherwise."""
    found = list(filter(None, map(_parse_short, texts)))
    if len(found) < len(texts) or max(map(len, texts), default=0) < 6:
        return []
    dates = pd.to_datetime([own[0] for own in found], format=_YYMMDD, errors="coerce")
    are_months = all(map(_DIGITS.fullmatch, texts)) and dates.day.max() <= 12
    return [] if dates.hasnans or are_months or dates.month.nunique() < 2 else found


def _order_of_months(column: pd.Series) -> str | None:
    """Return the order in which ambiguous dates are one day of each month, in several years."""
    column = column.drop_duplicates()
    with suppress(SteadfitError):
        as_dates(column)
        return None
    for order in ("dmy", "mdy"):
        at = as_dates(column, order).dt
        if at.day.nunique() == 1 < min(at.month.nunique(), at.year.nunique()):
            return order
    return None


def _are_days_of_months(labels: list[re.Match[str]]) -> bool:
    """Return whether labels such as Jan-05 are days, as the number changes more than the month."""
    if any(len(own["year"]) > 2 or own["part"][:3] not in MONTHS for own in labels):
        return False
    numbers, months = (np.array([own[name] for own in labels]) for name in ("year", "part"))
    changes = [np.count_nonzero(own[1:] != own[:-1]) for own in (numbers, months)]
    return bool(changes[0] > changes[1]) and max(map(int, numbers)) <= 31


def _century(labels: list[re.Match[str]]) -> int:
    """Return the start of the hundred years that keep the years of the labels together."""
    years = np.unique([int(own["year"]) % 100 for own in labels])
    gaps = np.diff(years, append=years[0] + 100)
    last = int(years[gaps.argmax()])
    return last + (1900 if last >= _CENTURY_PIVOT else 2000) + int(gaps.max()) * 3 // 4 - 99


def _pattern(texts: list[str], times: list[pd.Timestamp]) -> str | None:
    """Return the pattern in which each run of digits or letters is a field of the time or fixed."""
    split = [_TOKEN.findall(text) for text in texts]
    alike = [(own, at) for own, at in zip(split, times, strict=True) if len(own) == len(split[-1])]
    pattern = ""
    for place, last in enumerate(split[-1]):
        pairs = [(tokens[place].lower(), at) for tokens, at in alike]
        fitting = (c for c in _CODES if all(_written(c, at).lower() == own for own, at in pairs))
        code = next(fitting, None)
        if code is None and last.isalnum() and any(own != last.lower() for own, _ in pairs):
            return None
        pattern += code or last.replace("%", "%%")
    # The first days of a year can be in the last week of the year before.
    return pattern.replace("%Y", "%G").replace("%y", "%g") if "V" in pattern else pattern


def _written(pattern: str, at: pd.Timestamp) -> str:
    def field(code: re.Match[str]) -> str:
        own = {"q": at.quarter, "o": (at.month + 5) // 6}.get(code[2]) or at.strftime("%" + code[2])
        return str(int(own) if code[1] else own)

    return re.sub(r"%(-?)(.)", field, pattern)
