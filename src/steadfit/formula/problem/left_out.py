"""The setting `leave_out`: rows that are not fitted, but are still stated and drawn."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.origin import origin_of, place
from steadfit.core.data.sources import Table
from steadfit.core.data.where import filter_rows
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.processes import ImplicitRoot

_LEAVE_OUT = setting("leave_out")
_MOST_STATED = 50


@dataclass(frozen=True)
class LeftOut:
    """The rows that `leave_out` excludes from a fit, by index label or by a test like "x > 20"."""

    entries: Sequence[Any]
    frame: pd.DataFrame
    #: For each row of `frame`, the position of the entry that leaves it out, or −1.
    positions: Array
    #: The columns to empty, if the rows themselves must stay for their doses, inputs or times.
    emptied: Sequence[str]

    @classmethod
    def of(cls, entries: Any, table: Table, text: Any, target: str | None) -> Self:
        """Find the rows that the entries match.

        `text` is the formula. `target` is the column of readings if `y` was given, or else None.
        """
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            entries = [] if entries is None else [entries]
        entries, frame = list(entries), table.head
        if entries and not table.in_memory:
            raise SteadfitError(
                _LEAVE_OUT + " needs a table that is held in memory. Use " + WHERE + " instead."
            )
        positions = np.full(len(frame), -1)
        for position, entry in enumerate(entries):
            positions[_matching_rows(entry, frame)] = position
        if entries and positions.min() >= 0:
            raise SteadfitError("Every row is left out. Take some out of " + _LEAVE_OUT + ".")
        may_stay = isinstance(text, str) and positions.max() >= 0
        emptied = _readings_to_empty(text, frame, target) if may_stay else []
        return cls(entries, frame, positions, emptied)

    @property
    def rows(self) -> pd.DataFrame:
        return self.frame[self.positions >= 0]

    @property
    def causes(self) -> pd.Series:
        """Return the position of the entry that left each row out, by the row's label."""
        return pd.Series(self.positions, self.frame.index)[self.positions >= 0]

    def rest(self, table: Table) -> Table:
        """Return the table to fit: `table` with the left-out rows dropped, or their y emptied."""
        if not (left := self.positions >= 0).any():
            return table
        if not self.emptied:
            return table.map_parts(lambda part: part[~left])
        return table.map_parts(
            lambda part: part.assign(**{n: part[n].mask(left) for n in self.emptied})
        )

    def findings(self) -> list[Finding]:
        """Return the note that states which rows were left out, if any were."""
        if not len(causes := self.causes):
            return []
        stated = [
            f"{counted(count, 'row')} where {quoted(entry)}"
            if _is_test(entry := self.entries[position], self.frame)
            else self._row_name(entry)
            for position, count in causes.value_counts().sort_index().items()
        ]
        count, which = counted(len(causes), "row"), listed(stated, _MOST_STATED, quote=False)
        return [note("rows_excluded", f"You left out {count}: {which}.", rows=causes.index)]

    def _row_name(self, label: Any) -> str:
        if origin_of(self.frame) and isinstance(label, Integral):
            return f"number {int(label) + 1} ({place(self.frame, label)} of the file)"
        return f"the one with index {label}"


def _readings_to_empty(text: str, frame: pd.DataFrame, target: str | None) -> list[str]:
    """Return the response columns to blank in a left-out row, or [] if the row can be dropped.

    A row must stay if the curve in other rows depends on it, as in a differential equation.
    """
    equation = parse_equation(text, frame, target)
    if all(isinstance(process, ImplicitRoot) for process in equation.processes):
        return []
    return [target] if target else equation.targets


def _is_test(entry: Any, frame: pd.DataFrame) -> bool:
    return isinstance(entry, str) and entry not in frame.index


def _matching_rows(entry: Any, frame: pd.DataFrame) -> Any:
    """Return an indexer of the rows that one entry leaves out."""
    if _is_test(entry, frame):
        return filter_rows(frame, entry)
    may_be_label = isinstance(entry, Hashable) and not isinstance(entry, bool | np.bool_)
    if not may_be_label or entry not in frame.index:
        raise SteadfitError(
            _LEAVE_OUT + f" has {quoted(entry)}, which is neither a row's index label nor a test "
            "such as 'x > 20'."
        )
    return frame.index.get_loc(entry)
