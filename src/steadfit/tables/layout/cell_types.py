"""A rough type for a single cell: empty, a number, a date, a unit or a label.

These tests serve to find a file's separator and header. `conversion` parses a column exactly.
"""

import re
from enum import Enum
from functools import lru_cache

from steadfit.core.data.dates import MONTH_NAME
from steadfit.core.data.distinct import MISSING_AMONG_VALUES, MISSING_ANYWHERE

_NUMBER = re.compile(
    r"[-+−–(]?[$€£¥]?\s?-?(?:(?:\d{1,3}(?:[,.'\u2019 \u00a0\u202f]\d{3}|[,.]\d\d)+|\d+)"
    r"(?:[.,]\d*)?"
    r"|[.,]\d+)(?:[ed][-+−]?\d+)?\s?[%$€£¥]?[-)]?|[-+]?inf(?:inity)?",
    re.IGNORECASE,
)
_CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+][\d:]+))?"
_DATE = re.compile(
    rf"(?:\d{{1,4}}[-/.年]\d{{1,2}}[-/.月]\d{{1,4}}日?|\d{{4}}-\d\d"
    rf"|(?:[a-z]{{3,9}}, )?(?:\d{{1,2}}\w{{0,2}}[-. ]+)?(?:{MONTH_NAME})[-. ]+(?:\w{{1,4}},? )?"
    rf"\d{{2,4}})(?:[t, ]+{_CLOCK})?|{_CLOCK}",
    re.IGNORECASE,
)
UNIT = (
    r"[kMGcdmµμunpf]?(?:m|g|s|l|L|M|mol|V|A|W|Wh|J|N|Pa|Hz|eV|Da|bar|Ω|S|T|F)[23²³]?|h?Pa|K|°?[CF]"
    r"|h|hrs?|min|secs?|d|yrs?|ppm|ppb|psi|rpm|atm|dB|deg[CF]?|rad|mph|ft|in|lbs?|oz|ha|Å|cps|pcs"
    r"|AU|a\.u\.|OD|R[FL]U|USD|EUR|GBP|(?:second|minute|hour|day|week|month|year|count|unit"
    r"|degree|volt|gram|meter|metre|dollar)s?|Volts?|Seconds?|percent|kelvin|celsius|Abs"
    r"|(?:milli|micro|nano)?molar"
)
_UNIT_CELL = re.compile(
    rf"[(\[].*[)\]]|\S{{0,3}}[°%‰℃$€£¥] ?\S{{0,4}}"
    rf"|(?:1|{UNIT})(?:[/·* ](?:{UNIT})|\^?-\d|\^\d)*|\w+/\w+"
)
_FENCES = tuple(3 * sign for sign in "<>*=~-")
_BANNER = re.compile(r"[<>*=~-]{3,} ?[^\W\d][\w :.]*[<>*=~-]{3,}")
# No number or date is longer, and the patterns need not be tried on a paragraph.
_LONGEST_VALUE = 60


class CellType(Enum):
    EMPTY = "empty"
    NUMBER = "number"
    DATE = "date"
    LABEL = "label"

    @property
    def is_value(self) -> bool:
        return self in (CellType.NUMBER, CellType.DATE)


def cell_type(cell: str) -> CellType:
    return CellType.LABEL if len(cell) > _LONGEST_VALUE else _short_cell_type(cell)


@lru_cache(maxsize=1 << 14)
def _short_cell_type(cell: str) -> CellType:
    if cell in MISSING_ANYWHERE or cell.lower() in MISSING_AMONG_VALUES:
        return CellType.EMPTY
    if _NUMBER.fullmatch(cell):
        return CellType.NUMBER
    return CellType.DATE if _DATE.fullmatch(cell) else CellType.LABEL


def is_unit(cell: str) -> bool:
    return len(cell) <= _LONGEST_VALUE and bool(_UNIT_CELL.fullmatch(cell))


def is_rule(cells: list[str]) -> bool:
    """Return whether a row is a horizontal rule, such as '-----', or a banner."""
    drawn = "".join(cells)
    only_strokes = bool(drawn) and not drawn.strip("-=_+:| ")
    return (only_strokes and all(len(cell) != 1 for cell in cells)) or is_banner(cells)


def is_banner(cells: list[str]) -> bool:
    """Return whether a row marks the start or end of the data, as in '>>>>>Begin Data<<<<<'."""
    opens = bool(cells) and cells[0].startswith(_FENCES)
    return opens and _BANNER.fullmatch(" ".join(cells).rstrip()) is not None


def is_comment(cells: list[str]) -> bool:
    """Return whether a row is a comment. '#N/A' or '#12' beside other cells is data."""
    if not cells or not cells[0].startswith(("#", "//")) or cells[0] in MISSING_ANYWHERE:
        return False
    if cells[0].startswith("# of ") and any(cells[1:]):  # a heading such as "# of cells"
        return False
    alone = len(cells) > 1 and not any(cells[1:])
    return alone or cells[0].startswith(("# ", "##", "// "))
