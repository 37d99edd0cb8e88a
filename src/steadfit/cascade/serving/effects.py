"""How the prediction changes along one column: accumulated local effects, partial dependence."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.cascade.data.dates import hours, is_date, is_time_of_day
from steadfit.cascade.data.encoding import CategoryColumn, MixedColumn
from steadfit.cascade.data.words import TextColumn
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.core.data.cells import as_dates, kind_of, numbers
from steadfit.core.data.chunks import sample_indices
from steadfit.core.data.disclosure import LEAST_COUNT

_PLOTTED_COLUMNS, _PLOTTED_CATEGORIES = 6, 10
# Each mean is taken over this many rows, at each of this many values of the column.
_ROWS, _VALUES = 120, 16
# The means of a sample of this many rows are within a few percent of the target's spread.
_MOST_ROWS = 10_000
# A column with a smaller share of the importance has no effect worth showing.
_LEAST_SHARE = 0.002


class PartialDependence(NamedTuple):
    """Holds the mean prediction at some `values` of a column. A category is `discrete`."""

    name: str
    values: pd.Series
    discrete: bool
    #: The means of the whole model, and then those of its base alone if that is a formula.
    means: list[np.ndarray]


class Effect(NamedTuple):
    """Holds the prediction at some `values` of a column, where the data are."""

    name: str
    values: pd.Series
    discrete: bool
    #: The curve of the whole model, and then that of its base alone if that is a formula.
    means: list[np.ndarray]
    #: The mean target of the rows nearest each value, if it is known. It is NaN for too few rows.
    actual: np.ndarray | None
    #: The columns that are tied to this one, and so change with it.
    tied: list[str]


def column_effects(
    fit: FittedCascade,
    importance: Mapping[str, float],
    frame: pd.DataFrame,
    y: np.ndarray | None,
    output: int,
    traits: Collection[str] = (),
) -> Iterator[Effect]:
    """Yield the accumulated local effect of each main column on one `output` (Apley and Zhu, 2020).

    A tied column cannot change alone even a little, so its curve is the mean prediction of the
    rows at each value. The subjects' `traits` act only in the last case, that of new subjects.
    """
    rows = _usable_rows(fit, frame, _MOST_ROWS)
    frame = frame.take(rows).reset_index(drop=True)
    predicted = _predict(fit, output, frame)
    for name, values, discrete in _grids(fit, importance, frame):
        nearest = _nearest_values(_cells(fit, frame, name), values, _category(fit, name))
        used = np.unique(nearest[nearest >= 0])
        means = predicted.groupby(nearest).mean().loc[used]
        if discrete and len(used) > 2:  # Steps between labels that are alike stay near the data.
            used = used[np.argsort(means[0].to_numpy(), kind="stable")]
        if tied := [other for other in fit.ties.partition([name])[0] if other != name]:
            curves = means.loc[used].to_numpy()
        else:
            members = [np.flatnonzero(nearest == k) for k in used]
            spread = not discrete and is_date(values)
            predict = partial(_predict, fit.by_case[-1] if name in traits else fit, output)
            curves = _accumulate(predict, frame, name, values.iloc[used], members, spread)
            centre = np.average(curves, axis=0, weights=list(map(len, members)))
            curves += predicted[nearest >= 0].mean().to_numpy() - centre
        actual = None
        if y is not None:
            by_value = pd.Series(y[rows]).groupby(nearest)
            actual = by_value.mean().where(by_value.count() >= LEAST_COUNT)[used].to_numpy()
        yield Effect(name, values.iloc[used], discrete, list(curves.T), actual, tied)


def _accumulate(
    predict: Callable[[pd.DataFrame], pd.DataFrame],
    frame: pd.DataFrame,
    name: str,
    values: pd.Series,
    members: list[np.ndarray],
    spread: bool,
) -> np.ndarray:
    """Add up the mean changes from each value to the next, in the `members` of those two alone."""
    steps = []
    for k in range(len(values)):
        rows = np.concatenate(members[max(k - 1, 0) : k + 1])
        some = frame.take(rows[sample_indices(len(rows), _ROWS, 0)])
        trials = _with_values(some, name, values.iloc[[max(k - 1, 0), k]])
        if spread:
            trials[name] = _spread_dates(trials[name], values)
        ends = predict(trials)
        steps.append(ends.diff(len(some)).mean().fillna(0))
    return np.cumsum(steps, axis=0)


def _spread_dates(dates: pd.Series, grid: pd.Series) -> pd.Series:
    """Return dates of the grid spread over the days nearest them, so that no holiday stands for its
    season. The spread is in whole weeks, and within the grid's span."""
    weeks = (grid.max() - grid.min()).days // (7 * max(len(grid) - 1, 1))
    turns = dates.groupby(dates).cumcount() % max(weeks, 1) - weeks // 2
    shifts = pd.to_timedelta(7 * turns, unit="D")
    return (dates + shifts).where((dates + shifts).between(grid.min(), grid.max()), dates - shifts)


def partial_dependence(
    fit: FittedCascade,
    importance: Mapping[str, float],
    frame: pd.DataFrame,
    output: int,
    traits: Collection[str] = (),
) -> Iterator[PartialDependence]:
    """Yield the partial dependence of one `output` on each main column (Friedman, 2001)."""
    rows = frame.take(_usable_rows(fit, frame, _ROWS))
    for name, values, discrete in _grids(fit, importance, frame):
        own = fit.by_case[-1] if name in traits else fit
        predicted = _predict(own, output, _with_values(rows, name, values))
        means = predicted.groupby(predicted.index // len(rows)).mean()
        yield PartialDependence(name, values, discrete, list(means.to_numpy().T))


def _usable_rows(fit: FittedCascade, frame: pd.DataFrame, most: int) -> np.ndarray:
    rows = np.arange(len(frame))
    if fit.exposure:  # A row without one has no prediction.
        rows = rows[numbers(frame[fit.exposure]) > 0]
    return rows[sample_indices(len(rows), most, 0)]


def _formula(fit: FittedCascade) -> Any:
    base = fit.base.regressor if fit.base else None
    return base if getattr(base, "archive_kind", None) == "formula" else None


def _predict(fit: FittedCascade, output: int, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the model's predictions, and beside them those of a base formula alone."""
    whole = fit.predict_chunk(fit.encode(rows)).reshape(len(rows), -1)[:, output]
    alone = [formula.predict(rows)] if (formula := _formula(fit)) else []
    return pd.DataFrame(np.column_stack([whole, *alone]))


def _with_values(rows: pd.DataFrame, name: str, values: pd.Series) -> pd.DataFrame:
    """Return a copy of the rows for each of the values, with the column set to it."""
    trials = rows.take(np.tile(np.arange(len(rows)), len(values))).reset_index(drop=True)
    trials[name] = values.repeat(len(rows)).array
    return trials


def _grids(
    fit: FittedCascade, importance: Mapping[str, float], frame: pd.DataFrame
) -> Iterator[tuple[str, pd.Series, bool]]:
    """Yield the columns to show, each with some of its values and whether those are discrete.

    The columns of a base formula come first, and then the most important ones. A group of tied
    columns is shown by its first, and by the one with the most values.
    """
    texts = {column.name for column in fit.encoding.columns if isinstance(column, TextColumn)}
    important = [c for c, share in fit.ties.reliance(importance).items() if share >= _LEAST_SHARE]
    wanted = list(formula.used_columns if (formula := _formula(fit)) else ())
    for group in fit.ties.partition(important):
        wanted += [group[0], max(group, key=lambda name: frame[name].nunique())]
    names = [c for c in dict.fromkeys(wanted) if c not in texts and frame[c].notna().any()]
    for name in names[:_PLOTTED_COLUMNS]:
        values = _grid_values(_cells(fit, frame, name), category := _category(fit, name))
        if len(values):
            yield name, values, category is not None or kind_of(values) == "boolean"


def _cells(fit: FittedCascade, frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column without any words among its numbers, which have no place on an axis."""
    is_mixed = any(isinstance(own, MixedColumn) for own in fit.encoding.only([name]).columns)
    return pd.to_numeric(frame[name], errors="coerce") if is_mixed else frame[name]


def _category(fit: FittedCascade, name: str) -> CategoryColumn | None:
    found = fit.encoding.only([name]).columns
    return next((own for own in found if isinstance(own, CategoryColumn)), None)


def _nearest_values(
    column: pd.Series, values: pd.Series, category: CategoryColumn | None
) -> np.ndarray:
    """Return the position among the sorted `values` that is nearest each cell, or else −1."""
    if category:
        return pd.Index(category.encode(values)[0]).get_indexer(category.encode(column)[0])
    cells, grid = axis_positions(column), axis_positions(values)
    nearest = np.searchsorted(grid[:-1] + np.diff(grid) / 2, cells)
    return np.where(pd.isna(cells), -1, nearest)


def axis_positions(column: pd.Series) -> np.ndarray:
    """Return where a column's cells lie along an axis, as numbers or as dates without a zone."""
    if is_date(column):
        return np.asarray(as_dates(column).dt.tz_localize(None))
    return hours(column) if is_time_of_day(column) else numbers(column)


def _grid_values(column: pd.Series, category: CategoryColumn | None) -> pd.Series:
    filled = column.dropna()
    if category:  # One spelling of each label that the model knows.
        common = pd.Series(filled.value_counts().index)
        codes = pd.Series(category.encode(common)[0])
        return common[~codes.duplicated() & (codes < len(category.seen))][:_PLOTTED_CATEGORIES]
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
