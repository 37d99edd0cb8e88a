"""The intake of the user's table: its columns' roles, ranges and rounding, and checks on them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from steadfit.core.data.cells import is_coded, is_identifier, kind_of
from steadfit.core.data.chunks import Rows, read_only
from steadfit.core.data.columns import find_column
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.sources import Table
from steadfit.core.data.targets import require_weight
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import MIXTURE, setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array

# A chunk of about this many cells makes Python's share of a pass small, and still fits in cache.
_CHUNK_CELLS, _CHUNK_ROWS = 2**18, (2048, 32_768)
# The square of a column's range must be a number, with room for a narrow cluster within it.
_NARROWEST, _WIDEST = 1e-130, 1e150
_ROWS_TO_TELL_AN_ID = 10_000
FloatType = type[np.floating[Any]]
NO_WEIGHTS = read_only(np.empty(0))
# A value is a point mass if it holds this share of the rows, and this many times any other value.
_MASS_SHARE, _MASS_RATIO = 0.25, 5
_FINEST_GRID = 1e-5  # As a share of the usual gap between values. Any less is float error.


class Intake(NamedTuple):
    """The user's table, with the names of its weight column and of the columns to cluster on."""

    table: Table
    #: The column of row weights, if there is one, and all the other columns.
    weights: str | None
    given: list[str]
    #: The columns that the setting `columns` names, in its order.
    chosen: list[str]


def take_in(
    X: Any, sample_weight: Any, columns: Sequence[str] | None, optional: Sequence[str] = ()
) -> Intake:
    """Open the table and find its weights and `columns`. Absent `optional` columns are skipped."""
    table, weights = with_role(open_table(X), sample_weight, "sample_weight")
    names = [columns] if isinstance(columns, str) else [] if columns is None else columns
    if columns is not None and not (isinstance(names, Collection) and len(names)):
        raise SteadfitError(setting("columns") + " must be a list of at least one column's name.")
    names = [name for name in names if name in table.head or name not in optional]
    chosen = dict.fromkeys(find_column(str(name), table.head, setting("columns")) for name in names)
    given = [name for name in table.head.columns if name != weights]
    return Intake(table, weights, given, [name for name in chosen if name != weights])


def select_measurements(
    intake: Intake, resumed: Sequence[str] | None, width: int | None
) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the columns to fit, the kind of each column left out, and the fitted ID columns.

    An ID is left out unless the user named it, gave no other column, or gave starting values whose
    number of columns, `width`, includes it. A warm start keeps its `resumed` columns.
    """
    head, offered = intake.table.head, intake.chosen or intake.given
    others = (name for name, dtype in head.dtypes.items() if not is_numeric_dtype(dtype))
    kinds = {n: "text" if is_coded(head[n]) else kind_of(head[n]) for n in others if n in offered}
    left_out: dict[str, str] = {n: kind for n, kind in kinds.items() if kind in ("text", "date")}
    first = head.head(_ROWS_TO_TELL_AN_ID)
    ids = [name for name in offered if intake.table.named and is_identifier(first[name])]
    if not intake.chosen:
        wanted = len(offered) == 1 or width == len(offered) - len(left_out)
        left_out |= {name: "ID" for name in ids if name in left_out or not wanted}
    used = [name for name in offered if name not in left_out]
    if resumed and intake.table.named:
        used = [find_column(name, head, "the model to continue from") for name in resumed]
        left_out = {name: kind for name, kind in left_out.items() if name not in used}
    if not used:
        cause = f"Gaussians need columns of numbers, but {listed(offered)} hold text, dates or IDs."
        advice = " To cluster categories, use " + MIXTURE + " instead. Otherwise name the columns"
        advice += " to use with " + setting("columns") + ", or check how the file was read."
        raise SteadfitError(cause + advice, columns=offered)
    return used, left_out, [name for name in ids if name in used]


def check_row_count(n_rows: int, k: int, weight: float = 0) -> None:
    """Refuse a table that has neither the rows nor the total `weight` for k clusters."""
    if max(n_rows, weight) < max(k, 2):
        raise SteadfitError(
            f"Too few rows: the table has {counted(n_rows, 'sample')} (rows), but "
            f"{counted(k, 'cluster')} cannot be fitted to fewer than {max(k, 2)}."
        )


def check_magnitudes(names: Sequence[str], lows: Array, highs: Array) -> None:
    """Refuse a column whose variance would overflow or underflow."""
    for name, low, high in zip(names, lows, highs, strict=True):
        size = max(abs(low), abs(high))
        if size > _WIDEST or 0 < size < _NARROWEST:
            raise SteadfitError(
                f"Column {quoted(name)} has values of size {size:.0e}, whose variance no float can "
                "hold. Change its units, or name a marker with " + setting("missing") + ".",
                columns=[name],
            )


def float_type(table: pd.DataFrame) -> FloatType:
    """Return the type to compute in: float32 if every column has it, and otherwise float64."""
    return np.float32 if (table.dtypes == np.float32).all() else np.float64


def chunk_rows(d: int) -> int:
    """Return the number of rows in a chunk of d columns."""
    return int(np.clip(_CHUNK_CELLS >> (d - 1).bit_length(), *_CHUNK_ROWS))


class ColumnSurvey(NamedTuple):
    """A table's row counts and each column's range, over the rows of positive weight."""

    n_rows: int
    weight: float
    #: The number of rows that have an empty cell.
    incomplete: int
    #: Each column's least and greatest value, which are NaN for an empty column.
    low: Array
    high: Array


def survey_columns(rows: Rows, names: list[str], k: int) -> ColumnSurvey:
    """Return the columns' ranges, and refuse a table that k components cannot be fitted to."""
    ranges = rows.sum(_survey_chunk, _join_surveys)
    require_weight(ranges.weight)
    check_row_count(ranges.n_rows, k, ranges.weight)
    if np.isnan(ranges.low).all():
        raise SteadfitError(f"Every cell of {listed(names)} is empty.", columns=names)
    check_magnitudes(names, ranges.low, ranges.high)
    return ranges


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


def resolution(column: Array) -> float:
    """Return a column's resolution, below which differences say nothing about clusters.

    It is the step to which the values are rounded. If one value is very common (a point mass), it
    is at least the interquartile range of the other values.
    """
    values = column[~np.isnan(column)]
    return max(_rounding_step(values), _point_mass_width(values))


def column_resolutions(x: Array) -> Array:
    return np.array([resolution(column) for column in x.T])


def _point_mass_width(values: Array) -> float:
    """Return the interquartile range of the other values if one value is very common, or else 0.

    Without this width a component would collapse onto the common value, such as 0 or a detection
    limit, whatever the other columns of those rows say.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return 0.0
    second, first = np.sort(counts)[-2:]
    if first < max(_MASS_SHARE * len(values), _MASS_RATIO * second):
        return 0.0
    rest = values[values != distinct[counts.argmax()]]
    return float(np.subtract(*np.quantile(rest, [0.75, 0.25])))


def _rounding_step(values: Array) -> float:
    """Return the spacing of values that lie on a grid or are often tied, and 0 for others."""
    gaps = np.diff(np.unique(values))
    if len(gaps) == 0:
        return 0.0
    if 2 * len(gaps) < len(values):
        return float(np.quantile(gaps, 0.25, method="lower"))
    # On a fine grid no two values need be neighbours, but some two gaps differ by one step.
    lengths = np.r_[gaps, np.diff(np.sort(gaps))]
    step = lengths[lengths >= _FINEST_GRID * np.median(gaps)].min()
    return float(step) if np.abs(gaps / step - np.round(gaps / step)).max() < 1e-2 else 0.0


def local_spread(rows: Array) -> Array:
    """Estimate each column's spread within a cluster, from the gaps between its sorted values."""
    ordered, window = np.sort(rows, axis=0), max(len(rows) // 50, 1)
    return np.median(ordered[window:] - ordered[:-window], axis=0) * len(rows) / window / 3
