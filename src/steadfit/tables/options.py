"""What a user may say about a file, where the file itself leaves room for doubt."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass

from steadfit.core.errors import SteadfitError
from steadfit.core.settings import Settings, declare
from steadfit.core.settings.kinds import Integer, Text, Texts

Markers = Iterable[str | float] | str | float

_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
    "spaces": " ",
    "whitespace": " ",
}
_DECIMAL_NAMES = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}


SECTION = "Reading the file"


@dataclass(frozen=True)
class ReadOptions(Settings):
    """The keywords of `read_table`, checked and put in one spelling."""

    sheet: str | int | None = declare(
        None,
        Text(metavar="NAME"),
        "Sheet",
        "A workbook's sheet, by name or number.",
        section=SECTION,
    )
    encoding: str = declare(
        "utf-8-sig", Text(metavar="NAME"), "Encoding", "The text's encoding.", section=SECTION
    )
    separator: str | None = declare(
        None,
        Text(metavar="CHAR"),
        "Separator",
        'What parts the cells, or "tab" or "space".',
        section=SECTION,
    )
    decimal: str | None = declare(
        None, Text(metavar="CHAR"), "Decimal mark", 'The decimal mark: "." or ",".', section=SECTION
    )
    header: int | bool | None = declare(
        None,
        Integer(metavar="LINE"),
        "Header row",
        "The line that names the columns.",
        none_flag=("--no-header", "No line does: call the columns c1, c2..."),
        section=SECTION,
    )
    date_order: str | None = declare(
        None,
        Text(metavar="dmy|mdy"),
        "Order of dates",
        "Whether the day or month is first.",
        section=SECTION,
    )
    missing: Markers = declare(
        (),
        Texts(metavar="MARK"),
        "Marks for an empty cell",
        "A mark for an empty cell, such as -200.",
        section=SECTION,
    )
    rows: str | None = declare(
        None,
        Text(metavar="FIRST:LAST"),
        "Lines to read",
        "Read only these lines of the file.",
        section=SECTION,
    )

    def __post_init__(self) -> None:
        _check_encoding(self.encoding)
        _check_header(self.header)
        object.__setattr__(self, "separator", _separator(self.separator))
        object.__setattr__(self, "decimal", _decimal(self.decimal))
        object.__setattr__(self, "date_order", _date_order(self.date_order))
        object.__setattr__(self, "missing", self.markers)
        _line_range(self.rows)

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


def _check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    except (LookupError, TypeError):
        raise SteadfitError(
            f"`encoding=` is {encoding!r}, which is not a known text encoding. "
            "Common ones are utf-8, utf-16, cp1252 and gb18030."
        ) from None


def _check_header(header: object) -> None:
    if header is None or header is False or (type(header) is int and header >= 1):
        return
    raise SteadfitError(
        f"`header=` is {header!r}. Give the number of the line that holds the column "
        "names, counting from 1, or `header=False` if there is none."
    )


def _separator(given: str | None) -> str | None:
    if given is None:
        return None
    separator = _SEPARATOR_NAMES.get(str(given).lower(), str(given))
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise SteadfitError(
            f"`separator=` is {given!r}. Give one ASCII character, 'tab' or 'space'."
        )
    return separator


def _decimal(given: str | None) -> str | None:
    if given is not None and given not in _DECIMAL_NAMES:
        raise SteadfitError(f"`decimal=` is {given!r}. It must be '.' or ','.")
    return None if given is None else _DECIMAL_NAMES[given]


def _date_order(given: str | None) -> str | None:
    if given is not None and str(given).lower() not in ("dmy", "mdy"):
        raise SteadfitError(
            f"`date_order=` is {given!r}. It must be 'dmy' (day first) or 'mdy' (month first)."
        )
    return None if given is None else given.lower()


def _line_range(rows: str | None) -> tuple[int, int | None]:
    if rows is None:
        return 1, None
    if match := re.fullmatch(r"\s*(\d{0,18})\s*[:-]\s*(\d{0,18})\s*", str(rows)):
        first, last = int(match[1] or 1), int(match[2]) if match[2] else None
        if first >= 1 and (last is None or last >= first):
            return first, last
    raise SteadfitError(
        f"`rows=` is {rows!r}. Give the first and the last line of the block, "
        "counting from 1, as in '12:340' or '12:'."
    )
