"""`--leave-out`: rows that are not fitted, but are still stated and drawn."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cli.data import Data
from steadfit.core.data.origin import place
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.text import counted, listed, quoted
from steadfit.formula.language.equation import written_equation
from steadfit.formula.language.processes import ImplicitRoot
from steadfit.tables import filter_rows

_NUMBERS = re.compile(r"\s*[0-9]{1,18}(\s*,\s*[0-9]{1,18})*\s*")
_MOST_STATED = 50


def row_numbers(entry: str) -> list[int]:
    """The rows that an entry such as "4,9" names, counted from 1. A test names none."""
    return [int(number) for number in entry.split(",")] if _NUMBERS.fullmatch(entry) else []


@dataclass(frozen=True)
class LeftOut:
    """The rows that some entries, each a list of row numbers or a test, leave out."""

    entries: Sequence[str]
    rows: pd.DataFrame
    #: The position of the entry that left each of them out, by the row's label.
    causes: pd.Series
    #: The columns to empty, if the rows themselves must stay for their doses, inputs or times.
    emptied: Sequence[str]

    @classmethod
    def of(
        cls, entries: Sequence[str] | None, table: Table, text: str | None, target: str | None
    ) -> Self:
        if entries and not table.in_memory:
            raise SteadfitError(
                "--leave-out needs a table that is held in memory. Choose rows with --where."
            )
        frame = table.head
        causes = np.full(len(frame), -1)
        for position, entry in enumerate(entries or ()):
            causes[_chosen(entry, frame)] = position
        left = causes >= 0
        if entries and left.all():
            raise SteadfitError("Every row is left out. Put some back.")
        emptied = _readings_of_a_course(text, frame, target) if text and left.any() else []
        return cls(entries or (), frame[left], pd.Series(causes[left], frame.index[left]), emptied)

    def rest(self, table: Table) -> Table:
        return table.mapped(self._without) if len(self.rows) else table

    def _without(self, part: pd.DataFrame) -> pd.DataFrame:
        if not self.emptied:
            return part.drop(self.rows.index)
        left = part.index.isin(self.rows.index)
        return part.assign(**{name: part[name].mask(left) for name in self.emptied})

    def rest_of(self, data: Data) -> Data:
        return replace(data, table=self.rest(data.table))

    def findings(self) -> list[Finding]:
        if not len(self.rows):
            return []
        stated = []
        for position, labels in self.causes.groupby(self.causes).groups.items():
            if row_numbers(entry := self.entries[position]):
                stated += [self._named(label) for label in labels]
            else:
                stated.append(f"{counted(len(labels), 'row')} where {quoted(entry)}")
        count, which = counted(len(self.rows), "row"), listed(stated, _MOST_STATED, quote=False)
        return [note("rows_excluded", f"You left out {count}: {which}.")]

    def _named(self, label: int) -> str:
        where = place(self.rows, label)
        return f"number {label + 1} ({where} of the file)"


def _readings_of_a_course(text: str, frame: pd.DataFrame, target: str | None) -> list[str]:
    """The responses of a model in which one row's curve depends on other rows."""
    equation = written_equation(text, frame, target)
    if all(isinstance(process, ImplicitRoot) for process in equation.processes):
        return []
    return [target] if target else equation.targets


def _chosen(entry: str, frame: pd.DataFrame) -> np.ndarray:
    if not (numbers := row_numbers(entry)):
        return filter_rows(frame, entry)
    if frame.index.dtype.kind not in "iu":
        raise SteadfitError("The rows of several tables have no numbers. Give --leave-out a test.")
    if absent := [number for number in numbers if number - 1 not in frame.index]:
        raise SteadfitError(
            f"There is no row {absent[0]} to leave out. Rows are counted from 1, below the header."
        )
    return np.asarray(frame.index.isin([number - 1 for number in numbers]))
