"""The settings for reading a file, which are needed only where the file is ambiguous."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import Settings, declare
from steadfit.core.settings.kinds import Integer, Text, Texts

Markers = Iterable[str | float] | str | float

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|"}
#: For each setting with several spellings: a map of its aliases, a pattern that the resolved
#: value must match, and the advice to give if it does not.
_SPELLINGS = {
    "separator": (
        _SEPARATOR_NAMES | dict.fromkeys(["space", "spaces", "whitespace"], " "),
        r'(?!["\r\n])[\x01-\x7f]',
        "Give one ASCII character, 'tab' or 'space'.",
    ),
    "decimal": ({"point": ".", "dot": ".", "comma": ","}, "[.,]", "It must be '.' or ','."),
    "date_order": (
        {"dmy": "dmy", "mdy": "mdy"},
        "dmy|mdy",
        "It must be 'dmy' (day first) or 'mdy' (month first).",
    ),
}
SECTION = "Reading the file"
_declare = partial(declare, section=SECTION)
ROWS_OR_HEADER = setting("rows") + " or " + setting("header")


@dataclass(frozen=True)
class ReadOptions(Settings):
    """The keywords of `read_table`, checked, and with aliases such as "tab" resolved."""

    sheet: str | int | None = _declare(
        None, Text(metavar="NAME"), "Sheet", "A workbook's sheet, by name or number."
    )
    encoding: str = _declare("utf-8-sig", Text(metavar="NAME"), "Encoding", "The text's encoding.")
    separator: str | None = _declare(
        None, Text(metavar="CHAR"), "Separator", 'The character between cells, or "tab" or "space".'
    )
    decimal: str | None = _declare(
        None, Text(metavar="CHAR"), "Decimal mark", 'The decimal mark: "." or ",".'
    )
    header: int | bool | None = _declare(
        None,
        Integer(metavar="LINE"),
        "Header row",
        "The line that names the columns.",
        none_flag=("--no-header", "No line does: call the columns c1, c2..."),
    )
    date_order: str | None = _declare(
        None, Text(metavar="dmy|mdy"), "Order of dates", "Whether the day or month is first."
    )
    missing: Markers = _declare(  # noqa: RUF009
        (),
        Texts(metavar="MARK"),
        "Marks for an empty cell",
        "A mark for an empty cell, such as -200.",
    )
    rows: str | None = _declare(
        None, Text(metavar="FIRST:LAST"), "Lines to read", "Read only these lines of the file."
    )

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding)
        except (LookupError, TypeError):
            advice = "It is not a known text encoding, such as utf-8, utf-16, cp1252 or gb18030."
            raise _invalid("encoding", self.encoding, advice) from None
        header = self.header
        if not (header is None or header is False or (type(header) is int and header >= 1)):
            advice = "Give the number of the line that holds the column names, counting from 1, or "
            advice += setting("header", False) + " if there is none."
            raise _invalid("header", header, advice)
        _line_range(self.rows)
        for name, (spellings, allowed, advice) in _SPELLINGS.items():
            if (given := getattr(self, name)) is not None:
                value = spellings.get(str(given).lower(), str(given))
                if not re.fullmatch(allowed, value):
                    raise _invalid(name, given, advice)
                object.__setattr__(self, name, value)
        object.__setattr__(self, "missing", self.markers)

    @property
    def markers(self) -> tuple[str, ...]:
        """The texts that stand for an empty cell, besides the usual ones."""
        given = self.missing if self.missing is not None else ()
        several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        return tuple(str(marker).strip() for marker in several)

    @property
    def first_line(self) -> int:
        return _line_range(self.rows)[0]

    @property
    def last_line(self) -> int | None:
        return _line_range(self.rows)[1]

    @property
    def header_line(self) -> int | None:
        return None if isinstance(self.header, bool) else self.header


def _invalid(name: str, value: object, advice: str) -> SteadfitError:
    return SteadfitError(setting(name) + f" is {value!r}. " + advice)


def _line_range(rows: str | None) -> tuple[int, int | None]:
    if rows is None:
        return 1, None
    if match := re.fullmatch(r"\s*(\d{0,18})\s*[:-]\s*(\d{0,18})\s*", str(rows)):
        first, last = int(match[1] or 1), int(match[2]) if match[2] else None
        if first >= 1 and (last is None or last >= first):
            return first, last
    advice = "Give the first and the last line to read, counting from 1, as in '12:340' or '12:'."
    raise _invalid("rows", rows, advice)
