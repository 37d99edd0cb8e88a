"""A block of rows as text, and the removal of the rows in it that are not data."""

import re
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.distinct import PADDING
from steadfit.core.errors import Cell, SteadfitError
from steadfit.core.messages import setting
from steadfit.tables.layout.cell_types import CellType, cell_type, is_banner, is_comment, is_rule
from steadfit.tables.layout.header import Record
from steadfit.tables.options import ROWS_OR_HEADER

_TOTAL = re.compile(
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|sums?|summe|gesamt|totale|somme|mean|average|avg|median"
    r"|std\.? ?dev\.?|合计|总计|合計|平均|итого)\s*(?:\(.*\))?[:.]?",
    re.IGNORECASE,
)
# Rows at the end of a file that may be notes or totals.
_FOOTER_ROWS = 20


@dataclass(frozen=True)
class Cells:
    """A block of rows as columns of text, with line numbers and a record of irregular lines."""

    columns: list[pa.ChunkedArray]
    lines: np.ndarray | pd.Index
    short_lines: tuple[int, ...] = ()
    comment_lines: tuple[int, ...] = ()
    totals: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, index: int) -> list[str]:
        return [column[index].as_py().strip(PADDING) for column in self.columns]

    def without(self, rows: list[int] | np.ndarray) -> "Cells":
        if not len(rows):
            return self
        keep = np.ones(len(self), dtype=bool)
        keep[rows] = False
        mask = pa.array(keep)
        columns = [column.filter(mask) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[keep])


def from_records(records: list[Record], width: int) -> Cells:
    """Transpose rows to `width` text columns, padding short rows, dropping blanks and comments."""
    comments = tuple(line for line, cells in records if _is_comment_or_banner(cells, width))
    skipped = set(comments)
    rows = [record for record in records if any(record.cells) and record.line not in skipped]
    for line, cells in rows:
        if any(cells[width:]):
            places = setting("separator") + ", " + ROWS_OR_HEADER + "."
            raise SteadfitError(
                f"Line {line} has {len(cells)} cells, but the table has {width} columns. Put "
                "quotes around a cell that holds the separator, or say where the table is with "
                + places,
                cell=Cell(line=line),
            )
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))[:width]
    columns += [("",) * len(rows)] * (width - len(columns))
    return Cells(
        [pa.chunked_array([pa.array(column, pa.string())]) for column in columns],
        np.array([line for line, _ in rows], dtype=np.int64),
        tuple(line for line, cells in rows if len(cells) < width),
        comments,
    )


def _is_comment_or_banner(cells: list[str], width: int) -> bool:
    return is_comment(cells + [""] * (width - len(cells))) or (width > 1 and is_banner(cells))


def concatenate_cells(blocks: list[Cells]) -> Cells:
    columns = zip(*(block.columns for block in blocks), strict=True)
    return Cells(
        [pa.chunked_array([c for part in parts for c in part.chunks]) for parts in columns],
        np.concatenate([block.lines for block in blocks]),
        tuple(line for block in blocks for line in block.short_lines),
        tuple(line for block in blocks for line in block.comment_lines),
        {line: label for block in blocks for line, label in block.totals.items()},
    )


def line_runs(lines: np.ndarray | pd.Index, first_label: int) -> list[list[int]]:
    """Run-length encode the rows' line numbers, as (row label, line) where each run starts."""
    if isinstance(lines, pd.RangeIndex) and lines.step == 1:
        return [[first_label, lines.start]]
    starts = np.flatnonzero(np.diff(lines, prepend=-1) != 1)
    runs: list[list[int]] = np.column_stack([starts + first_label, lines[starts]]).tolist()
    return runs


def drop_non_data_rows(cells: Cells, headings: tuple[str, ...]) -> Cells:
    """Drop blank rows, comments, and the header where joined files repeat it."""
    if not len(cells):
        return cells
    cells = cells.without(_blank_rows(cells))
    first = cells.columns[0]
    suspect = pc.starts_with(first, "#")
    if headings[0]:
        suspect = pc.or_(suspect, pc.equal(first, headings[0]))
    rows = np.flatnonzero(suspect.to_numpy())
    texts = zip(*(column.take(rows).to_pylist() for column in cells.columns), strict=True)
    stripped = ([cell.strip(PADDING) for cell in text] for text in texts)
    is_skipped = [is_comment(row) or (len(row) > 1 and tuple(row) == headings) for row in stripped]
    skipped = rows[np.array(is_skipped, dtype=bool)]
    comments = cells.comment_lines + tuple(cells.lines[skipped].tolist())
    return replace(cells.without(skipped), comment_lines=comments)


def _blank_rows(cells: Cells) -> np.ndarray:
    rows = None
    for column in cells.columns:
        candidates = column if rows is None else column.take(rows)
        blank = np.flatnonzero(pc.equal(pc.ascii_trim(candidates, " \t\0\x1a"), "").to_numpy())
        rows = blank if rows is None else rows[blank]
        if not len(rows):
            break
    return np.asarray(rows)


def drop_footer(cells: Cells) -> Cells:
    """Return the cells without the footnotes and labelled totals below the data."""
    notes, totals = [], {}
    end = len(cells)
    for index in range(len(cells) - 1, max(0, len(cells) - 1 - _FOOTER_ROWS), -1):
        row, line = cells.row(index), int(cells.lines[index])
        if label := _total_label(row, cells):
            totals[line] = label
        elif _is_footnote(row, index, cells):
            notes.append(line)
        else:
            break
        end = index
    return replace(
        cells.without(np.arange(end, len(cells))),
        short_lines=tuple(n for n in cells.short_lines if n not in notes and n not in totals),
        comment_lines=cells.comment_lines + tuple(reversed(notes)),
        totals=totals,
    )


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))


def _total_label(row: list[str], cells: Cells) -> str | None:
    """Return the word that opens a row of totals, unless other rows use it as a label."""
    position, label = next(((i, cell) for i, cell in enumerate(row) if cell), (0, ""))
    if is_total(label) and pc.sum(pc.equal(cells.columns[position], label)).as_py() <= 1:
        return label
    return None


def _is_footnote(row: list[str], index: int, cells: Cells) -> bool:
    """Return whether a row at the table's end is a footnote, and not data with empty cells."""
    filled = [position for position, cell in enumerate(row) if cell]
    if is_rule(row) and all(len(row[position]) > 2 for position in filled):
        return True
    if len(row) == 1 or not filled or any(cell_type(row[i]) is not CellType.LABEL for i in filled):
        return False
    line, first_row, text = cells.lines[index], cells.row(0), row[filled[0]]
    set_apart = line > cells.lines[index - 1] + 1
    under_values = cell_type(first_row[filled[0]]).is_value
    if len(filled) > 1:
        return under_values and " " in text and (set_apart or ":" in text)
    leads = not any(first_row[: filled[0]])
    return leads and (set_apart or line in cells.short_lines or under_values or " " in text)
