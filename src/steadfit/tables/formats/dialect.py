"""Dialect sniffing: detecting the delimiter, or the fixed-width columns, of a text file."""

import csv
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from steadfit.core.data.distinct import PADDING
from steadfit.tables.layout.cell_types import CellType, cell_type, is_comment, is_rule
from steadfit.tables.layout.header import Record

# Two or more blanks, between which a name or a label may have single spaces.
WIDE_GAP = "  "
# In order of preference: a tab is seldom anything but a separator, and a comma or space often is.
_CANDIDATES = {
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    " ": "spaces",
    WIDE_GAP: "spaces",
}
# A separator that no line contains, so that splitting at it gives one column.
_ONE_COLUMN = "\x1f"
# Lines on which the candidates are compared.
_TRIAL_LINES = 100
_LAST_LINES = 7


@dataclass(frozen=True)
class Dialect:
    """How lines split: at a delimiter (' ' is any run of blanks), or at fixed-width `starts`."""

    separator: str
    starts: tuple[int, ...] = ()

    def __str__(self) -> str:
        if self.starts:
            return "in aligned columns"
        if self.separator == _ONE_COLUMN:
            return "in one column"
        return f"separated by {_CANDIDATES.get(self.separator, repr(self.separator))}"

    def records(self, lines: list[str], first_line: int) -> Iterator[tuple[Record, int]]:
        """Yield each row in `lines`, with the number of lines that it takes."""
        if self.starts:
            for line, text in enumerate(lines, first_line):
                yield Record(line, self._split_fixed_width(text)), 1
            return
        done = 0
        # A line can be a comment only where a row starts, and not inside a quoted cell.
        prepared = (self._prepare_line(text, index == done) for index, text in enumerate(lines))
        reader = csv.reader(prepared, delimiter=self._delimiter, skipinitialspace=True)
        for cells in reader:
            stripped = [cell.strip(PADDING) for cell in cells]
            yield Record(first_line + done, stripped), reader.line_num - done
            done = reader.line_num

    def is_well_quoted(self, lines: list[str]) -> bool:
        prepared = (self._prepare_line(text, starts_row=False) for text in lines)
        reader = csv.reader(prepared, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            list(reader)
        except csv.Error:
            return False
        return True

    @property
    def _delimiter(self) -> str:
        return "\t" if self.separator == WIDE_GAP else self.separator

    def _prepare_line(self, line: str, starts_row: bool) -> str:
        if self.separator == WIDE_GAP:
            line = re.sub(r"[ \t]{2,}", "\t", line.strip())
        if self.separator == " ":
            line = line.replace("\t", " ").strip()
        if starts_row and line.startswith(("# ", "##")):
            # Keep a comment's # in one cell with its first word, and drop its quotation marks.
            first, separator, rest = line.lstrip("# ").replace('"', "").partition(self._delimiter)
            line = f'"# {first}"{separator}{rest}'
        return line + "\n"

    def _split_fixed_width(self, text: str) -> list[str]:
        if text.startswith("#"):
            return [text, ""]
        return [text[a:b].strip(PADDING) for a, b in pairwise((*self.starts, None))]


@dataclass(frozen=True, order=True)
class _DialectScore:
    """How well a dialect explains the lines. Scores compare field by field, in this order."""

    has_header: bool
    regularity: float
    only_values: bool


def sniff_dialect(lines: list[str], separator: str | None) -> Dialect:
    """Return the dialect under which `lines` look most like a table with a header.

    Unless a separator is given or declared, each candidate splits some trial lines and gets a
    `_DialectScore`. Space-separated text is also tested for fixed-width columns.
    """
    if separator is None and (declared := re.match(r'"?sep=(.)', lines[0] if lines else "")):
        separator = declared[1]
    trial = _trial_lines(lines)
    if separator is not None:
        dialect = Dialect(separator)
    else:
        spaced = [*trial, " "]  # tabs count as blanks too
        present = [mark for mark in _CANDIDATES if any(mark in line for line in spaced)]
        candidates = [Dialect(mark) for mark in (*present, _ONE_COLUMN)]
        scores = {each: score for each in candidates if (score := _score_dialect(each, trial))}
        dialect = max(scores, key=scores.__getitem__, default=_most_frequent(trial))
        if dialect.separator == WIDE_GAP and scores[dialect].regularity == 1:
            return dialect
    if dialect.separator in (" ", WIDE_GAP, _ONE_COLUMN):
        return _detect_fixed_width(dialect, lines) or dialect
    return dialect


def _trial_lines(lines: list[str]) -> list[str]:
    """Return a sample of the first and last lines, as the last lie beyond any long preamble."""
    filled = [line for line in lines if line.strip(PADDING) and not line.startswith("# ")]
    if len(filled) <= _TRIAL_LINES:
        return filled
    return filled[: _TRIAL_LINES // 4] + filled[-3 * _TRIAL_LINES // 4 :]


def _most_frequent(lines: list[str]) -> Dialect:
    counts = {mark: sum(mark in line for line in lines) for mark in _CANDIDATES if mark.strip(" ")}
    mark = max(counts, key=counts.__getitem__)
    return Dialect(mark if 2 * counts[mark] > len(lines) else _ONE_COLUMN)


def _score_dialect(dialect: Dialect, lines: list[str]) -> _DialectScore | None:
    """Score how well a dialect splits the lines into a table, or return None if it gives none."""
    records = [record.cells for record, _ in dialect.records(lines, 1)]
    rows = [cells for cells in records if any(cells) and not (is_comment(cells) or is_rule(cells))]
    # The table fills the lower half, or comes last after a preamble that is longer than it is.
    places = (rows[len(rows) // 2 :], rows[-_LAST_LINES:])
    widths = {max(statistics.multimode(map(len, place))) for place in places if place}
    scores = (_score_at_width(width, dialect, rows) for width in widths)
    return max(filter(None, scores), default=None)


def _score_at_width(width: int, dialect: Dialect, rows: list[list[str]]) -> _DialectScore | None:
    top = next(i for i, cells in enumerate(rows) if _has_width(cells, width))
    body = [cells for cells in rows[top:] if _has_width(cells, width)]
    data = [cell for cells in body[len(body) // 2 :] for cell in cells]
    words = [cell for cell in data if cell_type(cell) is CellType.LABEL]
    if dialect.separator == _ONE_COLUMN:
        viable = 2 * len(words) < len(data)
        body = [cells for cells in body if not re.search(r"[^\W\d],\S", cells[0])] or body
    elif dialect.separator in (" ", WIDE_GAP):
        unsplit = sum(bool(re.search(r"[,;|]", word)) for word in words)
        viable = width > 1 and len(words) < len(data) and 4 * unsplit < len(body)
    else:
        viable = width > 1 and (len(body) > 1 or len(rows) <= 2)
    if not viable:
        return None
    has_header = len(words) < len(data) and any(map(_could_be_header, body[: len(body) // 2 + 1]))
    return _DialectScore(has_header, len(body) / len(rows[top:]), not words)


def _has_width(cells: list[str], width: int) -> bool:
    """Return whether a row has the table's width, allowing for a separator at its end."""
    return len(cells) == width or (len(cells) == width + 1 and not cells[-1])


def _could_be_header(cells: list[str]) -> bool:
    """Return whether a row is all words, and is not metadata such as 'User: Ann'."""
    is_metadata = cells[0].endswith(":") and not cells[-1].endswith(":")
    return not is_metadata and not any(cell_type(cell).is_value for cell in cells)


def _detect_fixed_width(dialect: Dialect, lines: list[str]) -> Dialect | None:
    """Return a fixed-width dialect, if the columns align and splitting at blanks would fail."""
    table = [line for line in lines if line.strip() and not line.startswith("#")]
    table = [line for line in table if not is_rule(line.split())]
    if len(table) < 3 or any("\t" in line or '"' in line for line in table):
        return None
    starts = _column_starts(table[len(table) // 2 :])
    if len(starts) < 2 or not any("  " in line.strip() for line in table):
        return None
    # Extend the table upwards over the lines that keep the blank gaps between its columns.
    top = len(table) // 2
    for candidate in (0, *range(min(top, _TRIAL_LINES // 4))):
        if len(grown := _column_starts(table[candidate:])) >= len(starts):
            top, starts = candidate, grown
            break
    widths = {len(line.split()) for line in table[top:]}
    if dialect.separator == " " and len(widths) == 1 and widths.pop() <= len(starts):
        return None
    return Dialect(" ", starts)


def _column_starts(lines: list[str]) -> tuple[int, ...]:
    """Return the offsets at which a column begins, after a gap that every line leaves blank."""
    width = max(map(len, lines))
    grid = np.array([line.ljust(width) for line in lines]).view("U1").reshape(len(lines), width)
    non_blank = grid != " "
    edges = np.flatnonzero(np.diff(non_blank.any(axis=0), prepend=False, append=False))
    starts = [0]
    for (previous, end), (start, stop) in pairwise(edges.reshape(-1, 2)):
        # Across a single space, a part that is often blank continues a name or a label.
        both = non_blank[:, previous:end].any(axis=1) & non_blank[:, start:stop].any(axis=1)
        if start - end > 1 or both.all():
            starts.append(int(start))
    return tuple(starts)
