"""The training rows' held-out predictions, for writing beside those rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from steadfit.cascade.data.words import TextColumn
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.serving.prediction import EncodedRows

# Beside the index, so many columns tell a training row from a row of another table.
_KEY_COLUMNS = 16


@dataclass(frozen=True)
class HeldOutRows:
    """Holds each training row's key, standardised held-out prediction or NaN, and case number.

    A key is a hash of the row's index label and of its encoded `features`.
    """

    features: list[int]
    keys: pd.Index
    predicted: np.ndarray
    case: np.ndarray
    #: For a table of series, the forecaster's account of each row, which is used instead.
    forecasts: np.ndarray | None

    @classmethod
    def of(cls, cases: Sequence[OutOfFold], main: int, forecasts: np.ndarray | None) -> Self:
        """Take each row from the `main` case, or if that never held it out, from the first."""
        index, shape = cases[0].data.frame.index, cases[0].problem.y.shape
        predicted, case = np.full(shape, np.nan), np.zeros(len(index), dtype=int)
        for number in (0, main):
            rows = cases[number].problem.held_out
            predicted[rows], case[rows] = cases[number].predicted, number
        # The scores of free text are cross-fitted in training, and so differ in prediction.
        encoding = cases[0].encoding
        names = [own.name for own in encoding.columns if not isinstance(own, TextColumn)]
        features = [int(encoding.places[name][0]) for name in names[:_KEY_COLUMNS]]
        keys = _row_keys(index, cases[0].problem.X[:, features])
        first = ~keys.duplicated()
        if forecasts is not None:
            predicted, forecasts = forecasts[:, 0], forecasts[first]
        return cls(features, keys[first], predicted[first], case[first], forecasts)

    def written_into(
        self,
        table: pd.DataFrame,
        rows: EncodedRows,
        columns_for: Callable[[EncodedRows], dict[str, np.ndarray]],
    ) -> pd.DataFrame:
        """Return a table of results for the `rows`, with those of the training rows replaced."""
        positions = self.keys.get_indexer(_row_keys(table.index, rows.X[:, self.features]))
        trained, given = positions >= 0, self.predicted[positions]
        never_held_out = trained & np.isnan(given).any(axis=tuple(range(1, given.ndim)))
        if self.forecasts is not None:
            rows = rows._replace(forecasts=self.forecasts[positions])
        own = columns_for(rows._replace(given=np.nan_to_num(given), case=self.case[positions]))
        for name, values in own.items():
            column = pd.Series(values).where(trained, table[name].array)
            table[name] = column.mask(never_held_out).array
        return table


def _row_keys(index: pd.Index, X: np.ndarray) -> pd.Index:
    return pd.Index(pd.util.hash_pandas_object(pd.DataFrame(np.nan_to_num(X), index)))
