"""What a caller that splits or filters a table must know of a model whose rows are not independent.

A rate equation's value in one row depends on the doses and inputs in earlier rows. Such a model
must see the whole table, so a row is left out by emptying its reading, and never by dropping it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.types import Array


@dataclass(frozen=True)
class RowDependence:
    """The columns through which a model's rows depend on each other.

    All are empty if a filter need keep no row for the others' sake, but a split must: as for a
    Python function, or a fit that takes its initial time from the rows.
    """

    time: str | None = None
    readings: Sequence[str] = ()
    #: A row gives a dose if all the columns in one of these sets are nonzero.
    doses: Sequence[Sequence[str]] = ()
    #: The columns that the model follows through time, such as a measured temperature.
    inputs: Sequence[str] = ()
    #: The columns that tell the groups apart. Rows depend on each other only within a group.
    by: Sequence[str] = ()

    @property
    def filter_keywords(self) -> dict[str, list[str]]:
        """Return the keywords of `filter_readings`."""
        doses = [name for own in self.doses for name in own]
        return {"doses": doses, "inputs": [*self.inputs], "by": [*self.by]}

    def for_fit(self, sigmas: Sequence[str], by: Sequence[str]) -> Self:
        """Return this with a fit's groups, and with its columns of σ as part of the readings."""
        return replace(self, readings=[*self.readings, *sigmas], by=by)

    def gives_dose(self, columns: Mapping[str, Array]) -> Array:
        """Return which rows give a dose, from the numbers in the columns of `doses`."""
        each = [np.all([np.abs(columns[name]) > 0 for name in own], axis=0) for own in self.doses]
        return np.asarray(np.any(each, axis=0))


class WholeTable(NamedTuple):
    """Every row that a model must see, and the positions among them of the training rows."""

    frame: pd.DataFrame
    positions: Array

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """Return a table in which every row is a training row."""
        return cls(frame, np.arange(len(frame)))

    def spread(self, values: Array, rows: Array | slice, fill: float = np.nan) -> Array:
        """Return a column that has the `values` of these training `rows`, and `fill` elsewhere."""
        column = np.full(len(self.frame), fill)
        column[self.positions[rows]] = values[rows]
        return column
