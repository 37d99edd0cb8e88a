"""The pass over a table's columns that comes before a fit."""

from typing import Any, NamedTuple

import numpy as np

from steadfit.core.data.chunks import Rows, read_only
from steadfit.core.types import Array

FloatType = type[np.floating[Any]]
NO_WEIGHTS = read_only(np.empty(0))


class ColumnSurvey(NamedTuple):
    """Counts and ranges over the rows that have weight."""

    n_rows: int
    weight: float
    #: The number of rows that have an empty cell.
    incomplete: int
    #: Each column's least and greatest value, which are NaN for an empty column.
    low: Array
    high: Array


def survey(rows: Rows) -> ColumnSurvey:
    return rows.sum(_survey_chunk, _join_surveys)


def _survey_chunk(x: Array, weights: Array = NO_WEIGHTS) -> ColumnSurvey:
    if len(weights):
        x = x[weights > 0]
    by_column = np.ascontiguousarray(x.T)
    low = np.fmin.reduce(by_column, axis=1, initial=np.nan).astype(float)
    high = np.fmax.reduce(by_column, axis=1, initial=np.nan).astype(float)
    incomplete = int(np.isnan(by_column).any(axis=0).sum())
    weight = float(weights.sum() if len(weights) else len(x))
    return ColumnSurvey(len(x), weight, incomplete, low, high)


def _join_surveys(a: ColumnSurvey, b: ColumnSurvey) -> ColumnSurvey:
    return ColumnSurvey(
        a.n_rows + b.n_rows,
        a.weight + b.weight,
        a.incomplete + b.incomplete,
        np.fmin(a.low, b.low),
        np.fmax(a.high, b.high),
    )
