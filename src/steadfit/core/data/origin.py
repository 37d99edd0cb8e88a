"""Where a table's rows came from, so that a message can name a line of the user's file."""

import json
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import pandas as pd

from steadfit.core.errors import Cell, SteadfitError, row_labels
from steadfit.core.findings import Finding, note
from steadfit.core.text import folded, matched_names, quoted

_ATTRIBUTE = "steadfit"
_REFUSED = "column_refused"


@dataclass(frozen=True)
class Origin:
    """A table's provenance, kept in `attrs`: its file, line numbers and problems in reading."""

    source: str
    #: One line on how the file was read.
    account: str = ""
    #: Sorted pairs (row label, line), each of which starts a run of rows on consecutive lines.
    line_runs: Sequence[Sequence[int]] = ()
    #: What the file calls a line: a workbook has rows.
    line_word: str = "line"
    #: Pairs (column, finding). A column of None means the whole table.
    findings: Sequence[tuple[str | None, Finding]] = ()
    #: By column, the error that a fit raises if it uses the column. `deferred_error` makes one.
    refusals: Mapping[str, Finding] = field(default_factory=dict)
    #: The columns of times that named their zones in the file, and are now in UTC.
    in_utc: Sequence[str] = ()
    #: By column name, the original heading of each column whose heading occurs more than once.
    replicates: Mapping[str, str] = field(default_factory=dict)
    #: 'dmy' or 'mdy', if the user or the file's own dates said which of day and month comes first.
    date_order: str | None = None

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Record this origin on the frame, and return the frame."""
        # pandas deep-copies attrs at every step and writes them to Parquet. Text suits both.
        frame.attrs[_ATTRIBUTE] = json.dumps(vars(self), default=Finding.to_state)
        return frame

    def rename_columns(self, names: Mapping[str, str]) -> "Origin":
        """Return this origin for a table in which some columns have new names."""
        return replace(
            self,
            refusals={names.get(name, name): why for name, why in self.refusals.items()},
            in_utc=[names.get(name, name) for name in self.in_utc],
        )

    def line_of(self, label: int) -> int | None:
        """Return the line on which the row with this index label stands."""
        run = bisect_right(self.line_runs, label, key=lambda pair: pair[0]) - 1
        if run < 0:
            return None
        first_label, first_line = self.line_runs[run]
        return first_line + label - first_label


def origin_of(table: pd.DataFrame | pd.Series) -> Origin | None:
    """Return the origin of a table, or of one of its columns, if it was read from a file."""
    text = table.attrs.get(_ATTRIBUTE)
    return _parse_origin(text) if isinstance(text, str) else None


@lru_cache(maxsize=8)
def _parse_origin(text: str) -> Origin:
    fields = json.loads(text)
    fields["findings"] = [
        (name, Finding.from_state(finding)) for name, finding in fields["findings"]
    ]
    # A table that version 0.1 read may have been stored with its `attrs`, which held only text.
    fields["refusals"] = {
        name: Finding.from_state(why) if isinstance(why, dict) else note(_REFUSED, why)
        for name, why in fields["refusals"].items()
    }
    return Origin(**fields)


def deferred_error(error: SteadfitError) -> Finding:
    """Wrap a column's reading error as a Finding, to be raised only if a fit uses that column."""
    return Finding(_REFUSED, "warning", error.message, error.columns, error.rows, error.cell)


@dataclass(frozen=True)
class Locator:
    """Turns a row's position into its place in the user's file, as words or as a `Cell`."""

    labels: Sequence[Hashable] | pd.Index
    origin: Origin | None = None
    #: What each row is called in place of its line, such as "well A1".
    places: Sequence[str] = ()

    @classmethod
    def of(cls, table: pd.DataFrame | pd.Series) -> Self:
        return cls(table.index, origin_of(table))

    def cell(self, position: int, column: Hashable = None) -> Cell:
        (row,) = row_labels([self.labels[position]])
        line = self.origin.line_of(row) if self.origin and isinstance(row, int) else None
        return Cell(row, None if column is None else str(column), line or None)

    def place(self, position: int) -> str:
        """Return `line 12` for a row that came from a file, or else `row 10` by its index label."""
        if self.places:
            return self.places[position]
        row, _, line = self.cell(position)
        return f"{self.origin.line_word} {line}" if self.origin and line else f"row {row}"

    def error(self, position: int, column: Hashable, content: str, rest: str) -> SteadfitError:
        """Return an error that reads "Column 'x' has `content` at line 12", followed by `rest`."""
        opening = f"Column {quoted(column)} has {content} at {self.place(position)}"
        return SteadfitError(opening + rest, cell=self.cell(position, column))


def place(table: pd.DataFrame | pd.Series, label: object) -> str:
    """Return where the row with this index label stands, as in `line 12` or `row 10`."""
    return Locator([label], origin_of(table)).place(0)


def cell_at(table: pd.DataFrame | pd.Series, label: object, column: str | None = None) -> Cell:
    """Return the cell in the row with this index label, for a finding or an error to point to."""
    return Locator([label], origin_of(table)).cell(0, column)


def reading_findings(table: pd.DataFrame, used: Iterable[str]) -> list[Finding]:
    """Return the reader's findings about the whole table and about the `used` columns."""
    origin, used = origin_of(table), list(used)
    if origin is None:
        return []
    found = matched_names(used, table.columns)
    wanted = {None, *used, *found.values()}
    return [finding for name, finding in origin.findings if name in wanted] + [
        note(
            "name_matched",
            f"Column {quoted(theirs)} was taken for the model's {quoted(ours)}, as they differ "
            "only in letter case. Rename it if it is something else.",
            columns=[theirs],
        )
        for ours, theirs in found.items()
        if folded(ours) != folded(theirs)
    ]


def gather_findings(head: pd.DataFrame, part: pd.DataFrame) -> None:
    """Add the reading notes and warnings of a streamed table's `part` to its first part, `head`."""
    first, later = origin_of(head), origin_of(part)
    if first is None or later is None:
        return
    known = {(name, finding.code) for name, finding in first.findings}
    if new := [pair for pair in later.findings if (pair[0], pair[1].code) not in known]:
        replace(first, findings=[*first.findings, *new]).attach(head)
