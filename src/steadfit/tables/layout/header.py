"""Header detection: the column names, units and first row of data at the top of a table."""

import re
import statistics
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from steadfit.core.errors import Cell, SteadfitError
from steadfit.core.messages import setting
from steadfit.tables.layout.cell_types import CellType, cell_type, is_comment, is_rule, is_unit
from steadfit.tables.options import ReadOptions

# Rows studied to find the layout: more than any instrument writes above its data.
HEAD_ROWS = 600
# Rows that are sampled to find each column's usual type.
_PROFILE_ROWS = 50
MAX_COLUMNS = 20_000
_DATE_OVER_NUMBERS = (CellType.DATE, CellType.NUMBER)


class Record(NamedTuple):
    """One row of cells, without their padding, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


@dataclass(frozen=True)
class Layout:
    """Where the header, units and data start. A column without a name has "" in `headings`."""

    headings: tuple[str, ...]
    header_line: int | None
    units_line: int | None
    data_line: int


@dataclass(frozen=True)
class _DataProfile:
    """What a row of data looks like: how full it is, and which columns hold numbers or dates."""

    width: int
    filled: int
    #: The number of columns up to the last that any row fills.
    extent: int
    values: dict[int, CellType]
    markers: tuple[str, ...]

    @property
    def majority(self) -> int:
        """How many of the numeric and date columns make a strict majority of them."""
        return len(self.values) // 2 + 1

    def types(self, record: Record) -> list[CellType]:
        cells = map(record.cell, self.values)
        return [CellType.EMPTY if cell in self.markers else cell_type(cell) for cell in cells]

    def labels(self, record: Record) -> int:
        """Count a row's header-like cells: words in numeric or date columns, dates in numeric."""
        pairs = zip(self.types(record), self.values.values(), strict=True)
        return sum(pair[0] is CellType.LABEL or pair == _DATE_OVER_NUMBERS for pair in pairs)

    def is_typical(self, record: Record) -> bool:
        """Return whether a row is as full as the data rows, and has their types of value."""
        types = self.types(record)
        pairs = zip(types, self.values.values(), strict=True)
        return (
            record.filled >= self.filled
            and not record.cell(0).endswith((":", "="))
            and all(kind in (usual, CellType.EMPTY) for kind, usual in pairs)
            and (not self.values or any(kind.is_value for kind in types))
        )

    def is_wide(self, record: Record) -> bool:
        """Return whether a row spans the table's width, unlike a title or a 'key, value' line."""
        extent = record.extent
        if not record.cell(0) and record.filled == self.filled - 1:  # over a column of row names
            return True
        spans = record.filled >= min(2, self.filled) and extent > max(self.values, default=0) / 2
        return spans and (2 * record.filled > self.filled or extent > 2)

    def is_metadata(self, record: Record) -> bool:
        """Return whether a row is like 'Points: 40', above a table that starts with values."""
        named = record.filled == 2 and record.cell(0).endswith(":")
        return named and 0 in self.values and cell_type(record.cell(1)).is_value

    def may_be_header(self, record: Record) -> bool:
        return self.is_wide(record) and self.labels(record) > 0 and not self.is_metadata(record)


def find_layout(records: list[Record], options: ReadOptions) -> Layout | None:
    """Detect the header, units and first data row, or return None if all is blank or comments.

    The lower records show what a row of data looks like, and the header is a row of words above the
    first such row. Records above `options.first_line` can supply the header but no data.
    """
    rows = [r for r in records if r.filled and not is_comment(r.cells) and not is_rule(r.cells)]
    start = max(options.first_line, (options.header_line or 0) + 1)
    block = [row for row in rows if row.line >= start]
    if not block:
        return None
    profile = _profile_data_rows(_skip_metadata(block), options.markers)
    if options.header_line:
        header: Record | None = _given_header(records, options.header_line)
        units = block[0] if _is_units(block[0], profile) else None
    elif options.header is False:
        header = units = None
    else:
        header, units = _find_header(rows, block, profile)
        header = header or _commented_header(records, block[0], profile)
    if header is None:
        first = next(row for row in block if _may_be_data(row, profile))
        return Layout(("",) * _checked_width(profile.width), None, None, first.line)
    headings = _headings(header, rows)
    if units and (settings := _instrument_settings(units, profile)):
        headings = (*headings[: settings[0]], *[""] * (profile.width - settings[0]))
    below = [row.line for row in block if row.line > (units or header).line]
    data_line = below[0] if below else max(start, (units or header).line + 1)
    return Layout(headings, header.line, units.line if units else None, data_line)


def _skip_metadata(block: list[Record]) -> list[Record]:
    """Return the rows without leading metadata like 'Gain, 50', which may outnumber the data."""

    def is_metadata(row: Record) -> bool:
        return row.filled <= 2 and cell_type(row.cell(0)) is CellType.LABEL

    first = next((index for index, row in enumerate(block) if not is_metadata(row)), 0)
    rest = block[first:]
    headed = any(
        row.filled > 1 and not any(cell_type(cell).is_value for cell in row.cells)
        for row in block[max(first - 1, 0) : first + 1]
    )
    return rest if headed and len(rest) > max(2, 2 * sum(map(is_metadata, rest))) else block


def _profile_data_rows(block: list[Record], markers: tuple[str, ...]) -> _DataProfile:
    """Return what a data row looks like, judged from the lower half, below any preamble."""
    lower = block[len(block) // 2 :] if len(block) > 4 else block[1:] or block
    fullest = max(row.filled for row in lower)
    sample = [row for row in lower if row.filled >= min(2, fullest)][-_PROFILE_ROWS:]
    if sum(row.filled == 1 for row in lower) > 2 * len(sample):
        sample = lower[-_PROFILE_ROWS:]
    width = _checked_width(max(statistics.multimode(len(row.cells) for row in sample)))
    values = {}
    for position in range(width):
        cells = (row.cell(position) for row in sample)
        types = Counter(cell_type(cell) for cell in cells if cell not in markers)
        usual = max(CellType.NUMBER, CellType.DATE, key=types.__getitem__)
        if types[usual] and 2 * types[usual] >= types[CellType.LABEL]:
            values[position] = usual
    filled = statistics.median_low(row.filled for row in sample)
    first = min(values, default=0)
    data = (row for row in block if cell_type(row.cell(first)) is not CellType.LABEL)
    extent = max((row.extent for row in data), default=width)
    return _DataProfile(width, filled, extent, values, markers)


def _checked_width(width: int) -> int:
    if width > MAX_COLUMNS:
        raise SteadfitError(f"The table has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return width


def _given_header(records: list[Record], line: int) -> Record:
    for record in records:
        if record.line == line and record.filled:
            return _strip_comment_mark(record) if is_comment(record.cells) else record
    raise SteadfitError(
        setting("header") + f" names line {line}, which holds no column names.",
        cell=Cell(line=line),
    )


def _find_header(
    rows: list[Record], block: list[Record], profile: _DataProfile
) -> tuple[Record | None, Record | None]:
    """Return the header and the units: the nearest rows of words above the first row of data."""
    if not profile.values:
        return next((row for row in block if row.filled >= profile.filled), block[0]), None
    typical = _first_typical(block, profile)
    above = [row for row in rows if row.line < typical.line and profile.may_be_header(row)]
    if not above:
        return (typical if _is_numbered_header(typical, block, profile) else None), None
    # A row with a stray word has labels too, but fewer than the header.
    lower = max(reversed(above), key=lambda row: min(profile.labels(row), profile.majority))
    upper = next((row for row in reversed(above) if row.line < lower.line), None)
    while upper and _is_dirty_data(lower, upper, rows, profile):
        lower = upper
        upper = next((row for row in reversed(above) if row.line < lower.line), None)
    if upper and _is_next_row(lower, upper, rows) and _gives_units_of(lower, upper, profile):
        return upper, lower
    following = next((row for row in rows if row.line > lower.line), None)
    if following and following in above and _is_subheader(following, lower, profile):
        return following, None
    return lower, following if following and _is_units(following, profile) else None


def _first_typical(block: list[Record], profile: _DataProfile) -> Record:
    """Return the first row of data, passing over metadata like 'Points, 500' above a header."""
    start = 0
    if profile.filled == 2 and len(profile.values) == 1:
        pairs = pairwise(block[: len(block) // 2 + 1])
        set_apart = (row for before, row in pairs if row.line > before.line + 1)
        start = next((row.line for row in set_apart if profile.may_be_header(row)), 0)
    return next((r for r in block if r.line > start and profile.is_typical(r)), block[-1])


def _is_next_row(lower: Record, upper: Record, rows: list[Record]) -> bool:
    return not any(upper.line < row.line < lower.line for row in rows)


def _is_names(record: Record, profile: _DataProfile) -> bool:
    """Return whether a row could be a header: distinct names over the numeric and date columns."""
    names = [cell for cell in record.cells if cell]
    complete = all(record.cell(position) for position in profile.values if position)
    return complete and len(set(names)) == len(names) and not names[0].endswith((":", "="))


def _is_dirty_data(lower: Record, upper: Record, rows: list[Record], profile: _DataProfile) -> bool:
    """Return whether `lower` is a first row of data with stray words, and so not the header."""
    if _is_units(lower, profile):
        return False
    words = [lower.cell(position) for position in profile.values]
    if all(re.match(r"[<>≤≥#~]|n\.?d\.?$", word, re.IGNORECASE) for word in words):
        return True
    before = [row for row in rows if row.line < upper.line]
    opens_block = not before or before[-1].line < upper.line - 1 or not profile.is_wide(before[-1])
    repeats = len(set(words)) == 1
    return repeats and opens_block and upper.line == lower.line - 1 and _is_names(upper, profile)


def _is_units(record: Record, profile: _DataProfile) -> bool:
    cells = [cell for cell in map(record.cell, profile.values) if cell not in profile.markers]
    if any(cell_type(cell).is_value and cell != "1" for cell in cells):
        return False
    words = [cell for cell in cells if cell_type(cell) is CellType.LABEL]
    if not words:
        return set(record.cells) - {""} == {"-"}
    # "s" and "count" may well be names, but "mg" and "m/s" are not.
    units = [word for word in words if is_unit(word)]
    certain = [unit for unit in units if len(unit) == 2 or not unit.isalpha()]
    return 2 * len(units) > len(words) or 2 * len(certain) >= len(words)


def _is_subheader(lower: Record, upper: Record, profile: _DataProfile) -> bool:
    """Return whether `lower` is the real header, under a row `upper` that only names groups."""
    types = zip(profile.values, profile.types(lower), strict=True)
    named = [position for position, kind in types if kind is CellType.LABEL]
    return bool(named) and not any(map(upper.cell, named))


def _gives_units_of(lower: Record, upper: Record, profile: _DataProfile) -> bool:
    """Return whether `lower` gives the units of the names in `upper`, and is not the header."""
    if _instrument_settings(lower, profile) and upper.filled == lower.filled:
        return not any(cell_type(cell).is_value for cell in upper.cells)
    if not lower.filled - 1 <= upper.filled <= profile.width or upper.cell(0).endswith((":", "=")):
        return False
    return _is_units(lower, profile) and profile.labels(upper) >= profile.majority


def _instrument_settings(record: Record, profile: _DataProfile) -> list[int]:
    """Return where a row has values right of the data columns, like an oscilloscope's time step."""
    beyond = [(i, cell) for i, cell in enumerate(record.cells) if cell and i >= profile.extent]
    return [i for i, _ in beyond] if all(cell_type(cell).is_value for _, cell in beyond) else []


def _may_be_data(record: Record, profile: _DataProfile) -> bool:
    types = profile.types(record)
    has_value = any(kind.is_value for kind in types) and CellType.LABEL not in types
    is_full = record.filled >= profile.filled and not profile.is_metadata(record)
    return is_full or (has_value and not record.cell(0).endswith(":"))


def _is_numbered_header(first: Record, block: list[Record], profile: _DataProfile) -> bool:
    """Return whether a first row of evenly rising integers, such as years, names the columns."""

    def is_series(record: Record) -> bool:
        cells = [record.cell(position) for position in profile.values]
        cells = cells if cells[0] else cells[1:]
        if len(cells) < 3 or not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
            return False
        steps = {int(right) - int(left) for left, right in pairwise(cells)}
        return len(steps) == 1 and steps.pop() > 0

    others = [row for row in block if row.line > first.line][:_PROFILE_ROWS]
    labelled = 0 not in profile.values or not first.cell(0)
    measured = any(re.search(r"\d[.,]\d", cell) for row in others for cell in row.cells)
    plausible = labelled or (first.cell(0) == "0" and measured)
    return plausible and bool(others) and is_series(first) and not any(map(is_series, others))


def _commented_header(records: list[Record], first: Record, profile: _DataProfile) -> Record | None:
    """Return the names in a comment just above the data, as NumPy and gnuplot write them."""
    above = [r for r in records if r.line < first.line and r.filled]
    if not above or not is_comment(above[-1].cells):
        return None
    header = _strip_comment_mark(above[-1])
    fits = header.filled == profile.filled > 1 and profile.labels(header) == len(profile.values)
    return header if fits else None


def _strip_comment_mark(record: Record) -> Record:
    return Record(record.line, [record.cells[0].lstrip("#/ "), *record.cells[1:]])


def _headings(header: Record, rows: list[Record]) -> tuple[str, ...]:
    """Return the header's cells. Repeated names are prefixed by the group written above them."""
    cells = [unicodedata.normalize("NFC", re.sub(r"\s*\n\s*", " ", cell)) for cell in header.cells]
    _checked_width(len(cells))
    cells[0] = re.sub(r"^#(?=[^\W\d])", "", cells[0])
    repeated = {cell for cell, count in Counter(cells).items() if count > 1 and cell}
    groups = next((row for row in rows if row.line == header.line - 1), None)
    if groups is None or groups.filled < 2 or not repeated:
        return tuple(cells)
    headings, group = [], ""
    for position, cell in enumerate(cells):
        group = groups.cell(position) or group
        headings.append(f"{group} {cell}".strip() if cell in repeated else cell)
    return tuple(headings)
