"""The training rows' held-out predictions, for writing beside those rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.serving.prediction import EncodedRows
from steadfit.core.errors import SteadfitError


@dataclass(frozen=True)
class HeldOutRows:
    """Holds each training row's label, standardised held-out prediction or NaN, and case number."""

    index: pd.Index
    predicted: np.ndarray
    case: np.ndarray

    @classmethod
    def of(cls, cases: Sequence[OutOfFold], main: int) -> Self:
        """Take each row from the `main` case, or if that never held it out, from the first."""
        index, shape = cases[0].data.frame.index, cases[0].problem.y.shape
        predicted, case = np.full(shape, np.nan), np.zeros(len(index), dtype=int)
        for number in (0, main):
            rows = cases[number].problem.held_out
            predicted[rows], case[rows] = cases[number].predicted, number
        return cls(index, predicted, case)

    def written_into(
        self,
        table: pd.DataFrame,
        rows: EncodedRows,
        columns_for: Callable[[EncodedRows], dict[str, np.ndarray]],
    ) -> pd.DataFrame:
        """Return a table of results for the `rows`, with those of the training rows replaced."""
        if not self.index.is_unique:
            raise SteadfitError(
                "Training rows are found by their index, and that of the table has repeats. Fit "
                "again after `reset_index()`."
            )
        positions = self.index.get_indexer(table.index)
        trained, given = positions >= 0, self.predicted[positions]
        never_held_out = trained & np.isnan(given).any(axis=tuple(range(1, given.ndim)))
        own = columns_for(rows._replace(given=np.nan_to_num(given), case=self.case[positions]))
        for name, values in own.items():
            table[name] = pd.Series(values, table.index).where(trained, table[name].array)
            table[name] = table[name].mask(never_held_out)
        return table
