"""Partial dependence (Friedman, 2001): the mean prediction as one column is set to each value."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.cascade.data.dates import hours, is_date, is_time_of_day
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.core.data.cells import as_dates, kind_of, numbers
from steadfit.core.data.chunks import sample_indices

_MOST_COLUMNS, _MOST_CATEGORIES = 6, 10
# Each mean is taken over this many rows, at each of this many values of the column.
_ROWS, _VALUES = 120, 16
# A column with a smaller share of the importance has no effect worth showing.
_LEAST_SHARE = 0.002


class PartialDependence(NamedTuple):
    """Holds the mean prediction at some `values` of one column, `discrete` if unordered."""

    name: str
    values: pd.Series
    discrete: bool
    #: The means of the whole model, and then those of its base alone if that is a formula.
    means: list[np.ndarray]


def partial_dependence(
    fit: FittedCascade, importance: Mapping[str, float], frame: pd.DataFrame, output: int
) -> list[PartialDependence]:
    """Return one `output`'s dependence on a formula's columns, and then on the most important."""
    formula = fit.base.regressor if fit.base else None
    formula = formula if getattr(formula, "archive_kind", None) == "formula" else None
    important = [name for name, share in importance.items() if (share or 0) >= _LEAST_SHARE]
    wanted = dict.fromkeys([*(formula.used_columns if formula else ()), *important])
    names = [name for name in wanted if name in frame.columns and frame[name].notna().any()]
    if fit.exposure:  # A row without one has no prediction.
        frame = frame[numbers(frame[fit.exposure]) > 0]
    rows, found = frame.take(sample_indices(len(frame), _ROWS, 0)), []
    for name in names[:_MOST_COLUMNS]:
        is_category = name in fit.encoding.categories
        values = _grid_values(frame[name], is_category)
        trials = rows.take(np.tile(np.arange(len(rows)), len(values))).reset_index(drop=True)
        trials[name] = values.repeat(len(rows)).array
        predicted = [fit.predict_chunk(fit.encode(trials)).reshape(len(trials), -1)[:, output]]
        predicted += [formula.predict(trials)] if formula else []
        means = [pd.DataFrame(own.reshape(len(values), -1)).mean(axis=1) for own in predicted]
        discrete = is_category or kind_of(values) == "boolean"
        found.append(PartialDependence(name, values, discrete, list(np.array(means))))
    return found


def _grid_values(column: pd.Series, is_category: bool) -> pd.Series:
    filled = column.dropna()
    if is_category:
        return pd.Series(filled.value_counts().index[:_MOST_CATEGORIES])
    if is_date(filled):
        first, last = as_dates(filled).agg(["min", "max"])
        weeks = (last - first).days // (7 * _VALUES)
        # Whole weeks apart, so that the day of the week does not hide the trend.
        spacing = {"freq": f"{7 * (weeks + 1)}D"} if weeks else {"periods": _VALUES}
        return pd.Series(pd.date_range(first, last, **spacing))
    if is_time_of_day(filled):
        distinct = filled.drop_duplicates().sort_values(key=hours)
        return distinct.iloc[:: len(distinct) // _VALUES + 1]
    if filled.nunique() <= 2 * _VALUES:
        return filled.drop_duplicates().sort_values(key=numbers)
    return pd.Series(np.unique(np.quantile(numbers(filled), np.linspace(0.01, 0.99, _VALUES))))
