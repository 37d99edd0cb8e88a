"""Reasons to doubt the predictions for a whole table of new rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.cascade.data.dates import zone_of
from steadfit.cascade.data.encoding import (
    SELDOM_EMPTY,
    CategoryColumn,
    Column,
    DateColumn,
    Encoding,
    NumberColumn,
)
from steadfit.core.data.cells import labels, numbers
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import DROP, setting
from steadfit.core.novelty import match_labels, outside
from steadfit.core.text import counted, number, quoted

# A column with less of the importance cannot put the predictions far out.
_MAIN_SHARE = 0.1
# If this share of the cells that used to be filled is empty, 90% intervals cover about 80%.
_EMPTIER = 0.25
# Smaller by this factor in three values of four is another unit, even for a very skewed column.
_OTHER_UNIT, _SMALL_SHARE, _VALUES_TO_TELL = 30, 0.75, 5


def column_warnings(
    encoding: Encoding, importance: Mapping[str, float], frame: pd.DataFrame
) -> Iterator[Finding]:
    """Warn of important columns that have become empty, or are in another unit.

    The messages hold no counts, so that the parts of one file give equal findings.
    """
    for column in encoding.columns:
        if (importance[column.name] or 0) >= _MAIN_SHARE:
            yield from _emptied_warning(column, cells := frame[column.name])
            enough = len(cells) >= _VALUES_TO_TELL
            if enough and isinstance(column, NumberColumn) and not column.time_of_day:
                yield from _rescaled_warning(column, numbers(cells))


def _emptied_warning(column: Column, cells: pd.Series) -> Iterator[Finding]:
    """Warn if far more cells are empty than in training, by a binomial test."""
    empty = np.count_nonzero(cells.array.isna())
    many = empty > (column.empty + _EMPTIER * (1 - column.empty)) * len(cells)
    if many and stats.binom.sf(empty - 1, len(cells), column.empty) <= SELDOM_EMPTY:
        message = (
            f"{quoted(column.name)} is empty far more often than in training, and the model relies "
            "on it, so those rows' predictions are poor and their intervals too narrow. Fill it, "
            "or fit again without it (" + DROP + ")."
        )
        yield warning("column_emptied", message, columns=[column.name])


def _rescaled_warning(column: NumberColumn, values: np.ndarray) -> Iterator[Finding]:
    """Warn if most values are far too small, which may leave them inside the range seen."""
    usual = abs(column.standard.centre) if column.size is None else column.size
    sizes = np.abs(values[np.abs(values) > 0])
    if len(sizes) >= _VALUES_TO_TELL and np.mean(sizes < usual / _OTHER_UNIT) >= _SMALL_SHARE:
        message = (
            f"Most values of {quoted(column.name)} are over {_OTHER_UNIT} times smaller than in "
            f"training, where {number(usual, 3)} was typical. If they are in another unit, such "
            "as thousands, convert them."
        )
        yield warning("column_rescaled", message, columns=[column.name])


def column_notes(encoding: Encoding, frame: pd.DataFrame) -> Iterator[Finding]:
    """Yield notes on what was assumed of cells that are not written as those in training were."""
    for column in encoding.columns:
        if isinstance(column, CategoryColumn):
            yield from _respelt_note(column, frame[column.name])
        elif isinstance(column, DateColumn) and "hour" in column.parts:
            yield from _zone_note(column, frame[column.name])


def _respelt_note(column: CategoryColumn, cells: pd.Series) -> Iterator[Finding]:
    distinct = cells.dropna().drop_duplicates()
    if not (labels(distinct) == match_labels(distinct, column.seen)).all():
        message = (
            f"Some labels of {quoted(column.name)} differ from those in training only in letter "
            "case, spacing or the spelling of a date, and were taken to be the same."
        )
        yield note("labels_matched", message, columns=[column.name])


def _zone_note(column: DateColumn, cells: pd.Series) -> Iterator[Finding]:
    first = cells.dropna().iloc[:1]
    if first.empty or (zone_of(first, column.order or "dmy") is None) == (column.zone is None):
        return
    name = quoted(column.name)
    message = (
        f"{name} names no time zone, so it was taken to be in {column.zone}, as in training. If it "
        "is not, add its zone."
        if column.zone
        else f"{name} names a time zone, but the model knows none, so the zone was ignored. Give "
        "times without one, by the clock of the training rows."
    )
    yield note("zone_assumed", message, columns=[column.name])


def extrapolation_warnings(measures: Sequence[NumberColumn], frame: pd.DataFrame) -> list[Finding]:
    """Warn of the first column in which most new rows lie outside the training range."""
    for column in measures:
        low, high = column.span
        beyond = outside(numbers(frame[column.name]), low, high)
        if 2 * beyond.sum() > len(frame):
            message = (
                f"{quoted(column.name)} is outside the range seen ({number(low)} to "
                f"{number(high)}) in {beyond.sum():,} of {counted(len(frame), 'row')}, and a "
                "cascade is flat out there. To carry a trend on, fit with "
            )
            message += setting("time") + " or " + setting("base") + "."
            rows = frame.index[beyond]
            return [warning("flat_beyond_data", message, columns=[column.name], rows=rows)]
    return []
