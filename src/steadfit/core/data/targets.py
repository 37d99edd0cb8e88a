"""The target and the row weights of a fit, given as values or as the name of a column."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import Locator
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.text import counted, listed

NO_TARGET = "This fit requires y to be passed, but the target y is None."


def as_column(values: Any, n_rows: int | None, role: str) -> pd.Series:
    """Return per-row values, such as `y`, as a Series, named `role` unless they have a name."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        array = np.asarray(values)
        if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
            raise SteadfitError(role + f" should be a 1d array, but its shape is {array.shape}.")
        if array.ndim == 2:
            from sklearn.utils.validation import column_or_1d  # for its own class of warning

            array = column_or_1d(array, warn=True)
        values = pd.Series(array, copy=False)
    if n_rows is not None:
        require_length(len(values), n_rows, role)
    return values if isinstance(values.name, str) else values.rename(role)


def require_length(n_values: int, n_rows: int, role: str) -> None:
    if n_values != n_rows:
        raise SteadfitError(
            role + f" has {counted(n_values, 'value')}, but the table has {counted(n_rows, 'row')}."
        )


def weights_of(column: pd.Series) -> np.ndarray:
    """Return a column of row weights as floats. Each must be present and not negative."""
    weights = numbers(column)
    if (bad := ~(weights >= 0)).any():
        locator, row = Locator.of(column), int(bad.argmax())
        raise SteadfitError(
            f"The weight at {locator.place(row)} is empty or negative. "
            "Give each row a weight of zero or more.",
            cell=locator.cell(row, column.name),
        )
    return weights


def require_weight(total: float) -> None:
    if total <= 0:
        raise SteadfitError("Every row's weight is zero, so there is nothing to fit.")


def rows_left_out(n_read: int, n_kept: int, columns: list[str]) -> list[Finding]:
    """Return a note of how many rows were left out for an empty cell in one of `columns`."""
    if n_kept == 0:
        raise SteadfitError(
            f"No row has a value for {listed(columns)}, so nothing can be fitted.", columns=columns
        )
    if n_kept == n_read:
        return []
    return [
        note(
            "rows_left_out",
            f"Left out {n_read - n_kept:,} of {counted(n_read, 'row')} for an empty cell in "
            f"{listed(columns, last='or')}. Fill the cells to use those rows.",
            columns=columns,
        )
    ]
