"""What a column holds, and its cells as numbers, dates or labels. Nothing is retyped in silence."""

import datetime
import re
from collections.abc import Sequence
from numbers import Number
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike
from pandas.api import types

from steadfit.core.data.arrow import TEXT, without_arrow_dtype
from steadfit.core.data.dates import ParsedDates, compact_dates, elapsed_seconds, is_date_name
from steadfit.core.data.distinct import Distinct, are_measurements, which_is_not
from steadfit.core.data.origin import Locator, origin_of
from steadfit.core.errors import CellTypeError, SteadfitError
from steadfit.core.text import counted, quoted

Kind = Literal["number", "boolean", "date", "text", "empty"]

# In fewer rows, values that are all different are no sign of an identifier.
_ROWS_TO_TELL_AN_ID = 20
# Cells that are tried as dates or times before a whole column of text is.
_TRIAL_CELLS = 200
# With more values than this, a word among whole numbers is more likely a slip than an answer.
MOST_CODES = 12
_ID_NAME = re.compile(r"(?i:(^|[\s_.-])(id|no|nr|index|key|row)$|^id[\s_.-]|^unnamed)|[a-z]I[dD]$")
_ROW_NAME = re.compile(r"(?i)^row[\s_.-]?(name|num|number|id)s?$")
# If chance predicts `_REPEATS` repeated values, only one measured column in a thousand has none.
_REPEATS, _GAPS_BEFORE_FIRST = 7, 7


def kind_of(column: pd.Series) -> Kind:
    """Return whether a column holds numbers, booleans, dates or text, or is empty.

    Text that parses as dates is "date". Numbers or dates with a stray word keep their kind, so that
    `numbers` or `as_dates` raises an error that names the word.
    """
    column = without_arrow_dtype(column)
    if not column.notna().any():
        return "empty"
    if types.is_bool_dtype(column.dtype):
        return "boolean"
    if types.is_numeric_dtype(column.dtype) or types.is_timedelta64_dtype(column.dtype):
        is_date = is_date_name(column.name) and _compact_dates(column) is not None
        return "date" if is_date else "number"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "text"
    inferred = types.infer_dtype(column, skipna=True)
    if inferred in ("datetime64", "datetime", "date", "period"):
        return "date"
    if inferred == "boolean":
        return "boolean"
    if inferred == "timedelta" or _mostly_numbers(column) or is_elapsed(column):
        return "number"
    may_be_dates = ParsedDates(_sample_with_digits(column)).has_date_form.any()
    return "date" if may_be_dates and ParsedDates(_distinct(column)).is_plausible() else "text"


def is_coded(column: pd.Series) -> bool:
    """Return whether a column is categories coded as integers and words, as in 0, 1, 'more'."""
    if column.dtype.kind != "O" or kind_of(column) != "number":
        return False
    if column.nunique() > min(MOST_CODES, column.count() // 2):
        return False
    cells = pd.Series(column.dropna().unique()).astype(str).str.strip()
    values = pd.to_numeric(cells[cells != ""], errors="coerce")
    return values.count() > 0 and values.hasnans and bool((values.dropna() % 1 == 0).all())


def _distinct(column: pd.Series) -> Distinct:
    texts = pa.table({"": column.astype(TEXT).fillna("")})[0]
    return Distinct.of(texts, ()).drop_na_words()


def _sample_with_digits(column: pd.Series) -> Distinct:
    """Return the texts that have a digit, among a sample of cells from all along the column."""
    filled = column.dropna()
    sample = filled.iloc[:: len(filled) // _TRIAL_CELLS + 1].astype(str)
    return _distinct(sample[sample.str.contains(r"\d")])


def is_elapsed(column: pd.Series) -> bool:
    """Return whether most of a column is elapsed times written as text, such as 1:30:00."""
    if column.dtype.kind != "O":
        return False
    if np.isnan(elapsed_seconds(_sample_with_digits(column).texts)).all():
        return False
    distinct = _distinct(column)
    return distinct.share(~np.isnan(elapsed_seconds(distinct.texts))) > 0.5


def _compact_dates(column: pd.Series) -> np.ndarray | None:
    if column.dtype.kind not in "iuf" or column.empty:
        return None
    return compact_dates(column.to_numpy(float, na_value=np.nan))


def _mostly_numbers(column: pd.Series) -> bool:
    _refuse_unsupported_cells(column)
    counts = column.value_counts()
    cells = pd.Series(counts.index.astype(str))
    numeric = pd.to_numeric(cells, errors="coerce").notna().to_numpy()
    if cells.str.match(r"0\d+$").any():  # 007 is a code
        return False
    return bool(are_measurements(numeric) or 2 * counts.to_numpy()[numeric].sum() > counts.sum())


def _refuse_unsupported_cells(column: pd.Series) -> None:
    if column.dtype != object:
        return
    known = (str, Number, np.generic, datetime.date, datetime.time, datetime.timedelta)
    for found in set(map(type, column.dropna())):
        if not issubclass(found, known):
            raise CellTypeError(
                f"Column {quoted(column.name)} holds a {found.__name__}, but each cell of the "
                "argument must be a string or a number.",
                columns=[str(column.name)],
            )


def refuse_if_ambiguous(column: pd.Series) -> None:
    """Raise the error that the file's reader stored for this column, if it could not parse it."""
    origin = origin_of(column)
    if origin and (reason := origin.refusals.get(str(column.name))):
        raise SteadfitError(reason.message, cell=reason.cell)


def numbers(column: pd.Series, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return a column as floats, with NaN for empty cells. It may be a read-only view.

    A word or an infinite value is refused, with its line. A duration, or text such as 1:30:00, is
    in seconds.
    """
    refuse_if_ambiguous(column)
    column = without_arrow_dtype(column)
    if (kind := column.dtype.kind) == "c":
        raise SteadfitError(
            f"Complex data not supported, as in column {quoted(column.name)}.",
            columns=[str(column.name)],
        )
    if kind == "m":
        column = column.dt.total_seconds()
    is_numeric = kind == "f" or types.is_numeric_dtype(column.dtype)
    parsed = column if is_numeric else _parse_numbers(column)
    values: np.ndarray = parsed.to_numpy(dtype=dtype, na_value=np.nan)
    if np.count_nonzero(infinite := np.isinf(values)):
        row, advice = int(infinite.argmax()), ". Correct it, or empty the cell."
        raise Locator.of(column).error(row, column.name, "an infinite value", advice)
    return values


def _parse_numbers(column: pd.Series) -> pd.Series:
    if types.infer_dtype(column, skipna=True) == "string":  # Plain numbers need no other test.
        codes, texts = pd.factorize(column)
        if not np.isnan(values := pd.to_numeric(texts, errors="coerce").to_numpy(float)).any():
            return pd.Series(np.append(values, np.nan)[codes])
    if kind_of(column) == "date":
        raise SteadfitError(
            f"Column {quoted(column.name)} holds dates, but numbers are needed here. Give a column "
            "of elapsed time in its place.",
            columns=[str(column.name)],
        )
    if types.infer_dtype(column, skipna=True) == "timedelta":
        return pd.to_timedelta(column).dt.total_seconds()
    if is_elapsed(column):
        distinct = _distinct(column)
        parsed = pd.Series(distinct.decode(elapsed_seconds(distinct.texts), np.nan))
    else:
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
    stray = column[parsed.isna().to_numpy() & column.notna().to_numpy()]
    # NONMEM, SAS and Stata write an empty cell as a full stop.
    stray = stray[~stray.astype(str).str.strip().isin(["", "."]).to_numpy()]
    if stray.empty:
        return parsed
    others = f" The same goes for {counted(len(stray) - 1, 'more cell')}." if len(stray) > 1 else ""
    rest = which_is_not("a number", others)
    raise Locator.of(stray).error(0, column.name, quoted(stray.iloc[0]), rest)


def as_dates(column: pd.Series, order: str | None = None) -> pd.Series:
    """Return a column as pandas' times, with NaT for empty cells. Any other cell is refused.

    Times keep their zone, and text that names a zone is in UTC. `order` is 'dmy' or 'mdy', for
    text such as 03/04/2020. By default it is the one that the column itself shows.
    """
    if order is None:
        refuse_if_ambiguous(column)
    column, origin = without_arrow_dtype(column), origin_of(column)
    in_utc = origin is not None and column.name in origin.in_utc
    if isinstance(column.dtype, pd.PeriodDtype):
        times = column.dt.to_timestamp()
    elif column.dtype.kind == "M":
        times = column
    elif (days := _compact_dates(column)) is not None:
        times = pd.Series(days, column.index, name=column.name)
    else:
        dates = ParsedDates(_distinct(column))
        values = dates.read(str(column.name), order, Locator.of(column))
        times, in_utc = pd.Series(values, column.index, name=column.name), dates.zoned
    return times.dt.tz_localize("UTC") if in_utc and times.dt.tz is None else times


def date_order(column: pd.Series) -> str | None:
    """Return 'dmy' or 'mdy' if the column's own dates or its file show the order, or else None."""
    is_text = without_arrow_dtype(column).dtype.kind == "O"
    own = ParsedDates(_distinct(column)).own_order() if is_text else None
    origin = origin_of(column)
    return own or (origin.date_order if origin else None)


def matrix(frame: pd.DataFrame, names: Sequence[str], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return the named columns as a C-ordered float matrix (n, d), which may be read-only."""
    is_whole = len(frame.columns) == len(names) and frame.columns.tolist() == list(names)
    if is_whole and (frame.dtypes == np.dtype(dtype)).all():
        whole = frame.to_numpy()
        # A sum is finite only if every value is, and needs no array of flags.
        with np.errstate(all="ignore"):
            if origin_of(frame) is None and whole.flags.c_contiguous and np.isfinite(whole.sum()):
                return whole
        del whole
    if len(names) == 1:
        return np.ascontiguousarray(numbers(frame[names[0]], dtype))[:, None]
    values = np.empty((len(frame), len(names)), dtype=dtype)
    for position, name in enumerate(names):
        values[:, position] = numbers(frame[name], dtype)
    return values


def labels(column: pd.Series) -> pd.Series:
    """Return a column as text, with empty cells kept empty. 3, 3.0 and "3" are one label."""
    codes, distinct = distinct_labels(column)
    texts = pd.array(distinct, dtype=TEXT)
    return pd.Series(texts.take(codes, allow_fill=True), index=column.index, name=column.name)


def is_empty(column: pd.Series) -> np.ndarray:
    """Return which cells are missing, blank or a lone full stop."""
    blank = column.dtype.kind == "O" and column.astype(str).str.strip().isin(["", "."])
    return (column.isna() | blank).to_numpy()


def distinct_labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Factorise a column: return each cell's integer code (−1 if empty) and each code's label."""
    _refuse_unsupported_cells(column)
    codes, distinct = pd.factorize(column)
    return codes, [label(value) for value in distinct]


def label(value: Any) -> str:
    """Return one cell as text, with a whole float written as an integer."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def to_arrow(column: pd.Series) -> pa.Array:
    """Return a column as an Arrow array, with NaN as null. Numbers mixed with words become text."""
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        values = pa.array(labels(column))
    if values.null_count == len(values) and column.dtype == float:
        return pa.nulls(len(values))  # an empty part says nothing of the column's type
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def is_identifier(column: pd.Series) -> bool:
    """Return whether a column is an ID or a row number, which is of no use as a predictor."""
    column = without_arrow_dtype(column)
    kind = kind_of(column)
    if kind not in ("number", "text") or column.isna().any() or not column.is_unique:
        return False
    if _ROW_NAME.search(str(column.name)):
        return True
    named_so = _ID_NAME.search(str(column.name)) is not None
    if not named_so and len(column) < _ROWS_TO_TELL_AN_ID:
        return False
    if kind == "text":
        return True
    if not types.is_numeric_dtype(column.dtype) or (column % 1 != 0).any():
        return False
    return named_so or bool((column.diff().iloc[1:] == 1).all()) or _is_shuffled_counter(column)


def is_named_identifier(column: pd.Series) -> bool:
    """Return whether both name and values mark a column as an ID. A bare 1, 2, 3 may be a time."""
    name = str(column.name)
    return bool(_ROW_NAME.search(name) or _ID_NAME.search(name)) and is_identifier(column)


def _is_shuffled_counter(column: pd.Series) -> bool:
    """Return whether distinct integers are row numbers that were shuffled or thinned out.

    A measurement in whole numbers would repeat some values, as in the birthday problem.
    """
    values = np.sort(column.to_numpy(float))
    gaps = np.diff(values)
    # Even steps of 5 or 10 suggest a designed experiment, and row numbers start near zero.
    if gaps.min() != 1 or not 0 <= values[0] <= _GAPS_BEFORE_FIRST * gaps.mean():
        return False
    return bool(len(values) ** 2 / (2 * np.ptp(values)) > _REPEATS)
