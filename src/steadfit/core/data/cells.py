"""What a column holds, and its cells as numbers or labels. Nothing is retyped in silence."""

import datetime
import re
from collections.abc import Sequence
from numbers import Number
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from pandas.api import types

from steadfit.core.data.origin import origin_of, place
from steadfit.core.errors import CellTypeError, SteadfitError
from steadfit.core.text import counted, quoted

Kind = Literal["number", "boolean", "date", "text", "empty"]

# Numbers this varied are measurements, even when most cells hold a word such as "n.d.".
_MEASURED_VALUES = 5
# In fewer rows, values that are all different are no sign of an identifier.
_ROWS_TO_TELL_AN_ID = 20
_ID_NAME = re.compile(r"(?i:(^|[\s_.-])(id|no|nr|index|key|row)$|^id[\s_.-]|^unnamed)|[a-z]I[dD]$")


def kind_of(column: pd.Series) -> Kind:
    """What a column holds. Numbers with a stray word are "number", so `numbers` refuses them."""
    if not column.notna().any():
        return "empty"
    if types.is_bool_dtype(column.dtype):
        return "boolean"
    if types.is_numeric_dtype(column.dtype) or types.is_timedelta64_dtype(column.dtype):
        return "number"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "text"
    inferred = types.infer_dtype(column, skipna=True)
    if inferred in ("datetime64", "datetime", "date"):
        return "date"
    if inferred == "boolean":
        return "boolean"
    return "number" if _mostly_numbers(column) else "text"


def _mostly_numbers(column: pd.Series) -> bool:
    _refuse_foreign_cells(column)
    counts = column.value_counts()
    cells = pd.Series(counts.index.astype(str))
    numeric = pd.to_numeric(cells, errors="coerce").notna().to_numpy()
    if cells.str.match(r"0\d+$").any():  # 007 is a code
        return False
    varied = numeric.sum() >= max(_MEASURED_VALUES, 2 * (~numeric).sum())
    return bool(varied or 2 * counts.to_numpy()[numeric].sum() > counts.sum())


def _refuse_foreign_cells(column: pd.Series) -> None:
    if column.dtype != object:
        return
    known = (str, Number, np.generic, datetime.date, datetime.time, datetime.timedelta)
    for found in set(map(type, column.dropna())):
        if not issubclass(found, known):
            raise CellTypeError(
                f"Column {quoted(column.name)} holds a {found.__name__}, but each cell of the "
                "argument must be a string or a number."
            )


def refuse_if_ambiguous(column: pd.Series) -> None:
    """Raise the reader's objection to a column that could be read in two ways."""
    origin = origin_of(column)
    if origin and (reason := origin.refusals.get(str(column.name))):
        raise SteadfitError(reason)


def numbers(column: pd.Series, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A column as floats, with NaN for empty cells. It may be a read-only view.

    A word or an infinite value is refused, with its line. A duration is in seconds.
    """
    refuse_if_ambiguous(column)
    if types.is_complex_dtype(column.dtype):
        raise SteadfitError(f"Complex data not supported, as in column {quoted(column.name)}.")
    if types.is_timedelta64_dtype(column.dtype):
        parsed = column.dt.total_seconds()
    else:
        parsed = column if types.is_numeric_dtype(column.dtype) else _parsed(column)
    values: np.ndarray = parsed.to_numpy(dtype=dtype, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise SteadfitError(
            f"Column {quoted(column.name)} has an infinite value at "
            f"{place(column, column.index[infinite.argmax()])}. Correct it, or empty the cell."
        )
    return values


def _parsed(column: pd.Series) -> pd.Series:
    if kind_of(column) == "date":
        raise SteadfitError(
            f"Column {quoted(column.name)} holds dates, but numbers are needed here. Give a column "
            "of elapsed time in its place."
        )
    parsed = pd.to_numeric(column.astype(object), errors="coerce")
    stray = column[parsed.isna().to_numpy() & column.notna().to_numpy()]
    stray = stray[stray.astype(str).str.strip().to_numpy() != ""]
    if stray.empty:
        return parsed
    others = f" The same goes for {counted(len(stray) - 1, 'more cell')}." if len(stray) > 1 else ""
    raise SteadfitError(
        f"Column {quoted(column.name)} has {quoted(stray.iloc[0])} at "
        f"{place(column, stray.index[0])}, which is not a number.{others} Correct it, or name it "
        "with `missing=` if it marks an empty cell."
    )


def matrix(frame: pd.DataFrame, names: Sequence[str], dtype: DTypeLike = np.float64) -> np.ndarray:
    """The named columns as `numbers`, shape (n, d), C-ordered. A plain array is not copied."""
    if list(frame.columns) == list(names) and (frame.dtypes == np.dtype(dtype)).all():
        whole = frame.to_numpy()
        # A sum is finite only if every value is, and needs no array of flags.
        with np.errstate(all="ignore"):
            if origin_of(frame) is None and whole.flags.c_contiguous and np.isfinite(whole.sum()):
                return whole
        del whole
    values = np.empty((len(frame), len(names)), dtype=dtype)
    for position, name in enumerate(names):
        values[:, position] = numbers(frame[name], dtype)
    return values


def labels(column: pd.Series) -> pd.Series:
    """A column as text, with empty cells kept empty. 3, 3.0 and "3" are one label."""
    _refuse_foreign_cells(column)
    codes, distinct = pd.factorize(column)
    texts = pd.array([_label(value) for value in distinct], dtype="str")
    return pd.Series(texts.take(codes, allow_fill=True), index=column.index, name=column.name)


def _label(value: Any) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def is_identifier(column: pd.Series) -> bool:
    """Whether a column names or numbers its rows, and so says nothing about them."""
    kind = kind_of(column)
    if kind not in ("number", "text") or column.isna().any() or not column.is_unique:
        return False
    named_so = _ID_NAME.search(str(column.name)) is not None
    if not named_so and len(column) < _ROWS_TO_TELL_AN_ID:
        return False
    if kind == "text":
        return True
    if not types.is_numeric_dtype(column.dtype) or (column % 1 != 0).any():
        return False
    return named_so or bool((column.diff().iloc[1:] == 1).all())
