"""Reasons to doubt the predictions for a whole table of new rows."""

from collections.abc import Mapping, Sequence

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
from steadfit.core.familiar import labels_as_seen, outside
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, number, quoted

# A column with less of the importance cannot put the predictions far out.
_MAIN_SHARE = 0.1
# If this share of the cells that used to be filled is empty, 90% intervals cover about 80%.
_EMPTIER = 0.25
# Smaller by this factor in three values of four is another unit, even for a very skewed column.
_OTHER_UNIT, _SMALL_SHARE, _VALUES_TO_TELL = 30, 0.75, 5


def column_warnings(
    encoding: Encoding, importance: Mapping[str, float], frame: pd.DataFrame
) -> list[Finding]:
    """Main columns that have changed. The messages hold no counts, so a file's parts share them."""
    findings = []
    for column in encoding.columns:
        if (importance[column.name] or 0) >= _MAIN_SHARE:
            findings += _emptied_warning(column, cells := frame[column.name])
            if isinstance(column, NumberColumn) and len(cells) >= _VALUES_TO_TELL:
                findings += [] if column.time_of_day else _rescaled_warning(column, numbers(cells))
    return findings


def column_notes(encoding: Encoding, frame: pd.DataFrame) -> list[Finding]:
    """What was assumed of cells that are not written as those in training were."""
    findings = []
    for column in encoding.columns:
        if isinstance(column, CategoryColumn):
            findings += _respelt_note(column, frame[column.name])
        elif isinstance(column, DateColumn) and "hour" in column.parts:
            findings += _zone_note(column, frame[column.name])
    return findings


def _emptied_warning(column: Column, cells: pd.Series) -> list[Finding]:
    empty = np.count_nonzero(cells.array.isna())
    if empty <= (column.empty + _EMPTIER * (1 - column.empty)) * len(cells):
        return []
    if stats.binom.sf(empty - 1, len(cells), column.empty) > SELDOM_EMPTY:
        return []
    return [
        warning(
            "column_emptied",
            f"{quoted(column.name)} is empty far more often than in training, and the model relies "
            "on it, so those rows' predictions are poor and their intervals too narrow. Fill it, "
            "or fit again without it (`DataFrame.drop`).",
        )
    ]


def _rescaled_warning(column: NumberColumn, values: np.ndarray) -> list[Finding]:
    """Values that are too large leave the range seen. Those that are too small may stay in it."""
    usual = abs(column.standard.centre) if column.size is None else column.size
    sizes = np.abs(values[np.abs(values) > 0])
    if len(sizes) < _VALUES_TO_TELL or np.mean(sizes < usual / _OTHER_UNIT) < _SMALL_SHARE:
        return []
    return [
        warning(
            "column_rescaled",
            f"Most values of {quoted(column.name)} are over {_OTHER_UNIT} times smaller than in "
            f"training, where {number(usual, 3)} was typical. If they are in another unit, such "
            "as thousands, convert them.",
        )
    ]


def _respelt_note(column: CategoryColumn, cells: pd.Series) -> list[Finding]:
    distinct = cells.dropna().drop_duplicates()
    if (labels(distinct) == labels_as_seen(distinct, column.seen)).all():
        return []
    message = (
        f"Some labels of {quoted(column.name)} differ from those in training only in letter case, "
        "spacing or the spelling of a date, and were taken to be the same."
    )
    return [note("labels_matched", message)]


def _zone_note(column: DateColumn, cells: pd.Series) -> list[Finding]:
    first = cells.dropna().iloc[:1]
    if first.empty or (zone_of(first, column.order or "dmy") is None) == (column.zone is None):
        return []
    name = quoted(column.name)
    message = (
        f"{name} names no time zone, so it was taken to be in {column.zone}, as in training. If it "
        "is not, add its zone."
        if column.zone
        else f"{name} names a time zone, but the model knows none, so the zone was ignored. Give "
        "times without one, by the clock of the training rows."
    )
    return [note("zone_assumed", message)]


def extrapolation_warnings(measures: Sequence[NumberColumn], frame: pd.DataFrame) -> list[Finding]:
    """Warn of a column in which most new rows lie outside the range that was learned from."""
    for column in measures:
        (low, high), values = column.span, numbers(frame[column.name])
        if 2 * (beyond := int(outside(values, low, high).sum())) > len(frame):
            return [
                warning(
                    "flat_beyond_data",
                    f"{quoted(column.name)} is outside the range seen ({number(low)} to "
                    f"{number(high)}) in {beyond:,} of {counted(len(frame), 'row')}, and a "
                    "cascade is flat out there. To carry a trend on, fit with `time=` or "
                    "`base=`.",
                )
            ]
    return []
