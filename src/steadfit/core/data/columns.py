"""Any input as a DataFrame, and its columns found by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError
from steadfit.core.text import listed, matched_names, nearest, quoted


def has_names(X: Any) -> bool:
    """Return whether the input names its own columns, so that they are matched by name."""
    if isinstance(X, pd.DataFrame):
        is_text = isinstance(X.columns.dtype, pd.StringDtype)
        return is_text or not all(isinstance(name, int | np.integer) for name in X.columns)
    return (isinstance(X, Mapping) and not _is_sparse(X)) or hasattr(X, "to_pandas")


def _is_sparse(X: Any) -> bool:
    """Return whether X is a sparse matrix, without importing SciPy's sparse package."""
    return hasattr(type(X), "toarray")


def as_frame(X: Any, n_rows: int | None = None, n_columns: int | None = None) -> pd.DataFrame:
    """Return the input as a DataFrame with unique text names, without copying its values.

    Columns that have no names are called x1, x2 and so on. The arrays in a tuple are rows, unless
    `n_rows` or `n_columns` shows that they are columns, as in SciPy's `curve_fit`.
    """
    frame = _to_pandas(X)
    if isinstance(X, tuple):
        count, length = frame.shape
        if count != length and (n_rows == length or n_columns == count):
            frame = pd.DataFrame(dict(enumerate(map(np.asarray, X))))
    if frame.shape[1] == 0:
        raise SteadfitError(
            f"The table has no columns: 0 feature(s) (shape={frame.shape}) while a minimum of 1 "
            "is required."
        )
    given = frame.columns.tolist()
    names = list(map(str, given)) if has_names(X) else default_names(frame.shape[1])
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(pd.Index(names)[pd.Index(names).duplicated()])
        raise SteadfitError(
            f"More than one column is called {listed(repeated)}. Rename them.", columns=repeated
        )
    if names != given:
        frame = frame.copy(deep=False)  # before pandas 3, set_axis would copy the values
        frame.columns = names
    return frame


def default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(1, count + 1)]


def _to_pandas(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if _is_sparse(X):
        raise SteadfitError("Sparse input is not supported. Convert it with X.toarray().")
    if hasattr(X, "to_pandas"):
        return pd.DataFrame(X.to_pandas())
    try:
        if isinstance(X, Mapping):
            return pd.DataFrame(X)
        values = np.asarray(X)
    except ValueError as error:
        raise SteadfitError(f"The input is not a rectangular table: {error}") from None
    if values.ndim != 2:
        raise SteadfitError(
            f"Expected a table of rows and columns, but the input has {values.ndim} dimension(s). "
            "Reshape your data with X.reshape(-1, 1) for one column or X.reshape(1, -1) for one "
            "row, or read a file with steadfit.read_table."
        )
    if values.dtype.kind == "c":
        raise SteadfitError("Complex data not supported.")
    if values.dtype.kind in "US" and isinstance(X, list | tuple):
        values = np.array(X, dtype=object)  # NumPy would turn the numbers beside a word into text
    return pd.DataFrame(values, copy=False)


def require_rows(frame: pd.DataFrame) -> None:
    if len(frame) == 0:
        raise SteadfitError("The table is empty: it has no rows.")


def find_column(name: str, columns: pd.DataFrame | Iterable[str], role: str = "") -> str:
    """Return the column that a setting names, in any letter case if only one matches.

    `role` says where the name came from, such as "the target".
    """
    known = list(columns)
    if name in known:
        return name
    if found := matched_names([str(name).strip()], known):
        return found.popitem()[1]
    raise SteadfitError(no_such_column(str(name), columns, role), columns=[str(name)])


def no_such_column(name: str, columns: pd.DataFrame | Iterable[str], role: str = "") -> str:
    """Return the message for a name that is not among the columns.

    Given the table itself, it also says how the file was read, which may be the cause.
    """
    known = list(columns)
    origin = origin_of(columns) if isinstance(columns, pd.DataFrame) else None
    account = f" The file was read as: {origin.account}." if origin and origin.account else ""
    close = nearest(name, known)
    named_by = " (" + role + ")" if role else ""
    suggestion = f" Did you mean {quoted(close)}?" if close else ""
    return (
        f"There is no column {quoted(name)}" + named_by + f".{suggestion} "
        f"The columns are {listed(known, most=20)}.{account}"
    )


def select(frame: pd.DataFrame, names: Sequence[str], others: Iterable[str] = ()) -> pd.DataFrame:
    """Return the columns `names` that a fitted model needs, in that order, or raise an error.

    Letter case may differ. `others` are further names that the model knows: a column that matches
    one of them is never taken for one of `names`.
    """
    if list(frame.columns) == list(names):
        return frame
    found = matched_names([*names, *others], frame.columns)
    if missing := [name for name in names if name not in found]:
        more = f" It also needs {listed(missing[1:])}." if missing[1:] else ""
        raise SteadfitError(
            no_such_column(missing[0], frame, "the model needs it") + more, columns=missing
        )
    chosen = frame[[found[name] for name in names]].set_axis(list(names), axis=1)
    renamed = {found[name]: name for name in names if found[name] != name}
    origin = origin_of(frame)
    return origin.rename_columns(renamed).attach(chosen) if origin and renamed else chosen


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """Return `wanted`, or else the first of `wanted_2`, `wanted_3`... that is not taken."""
    known = set(taken)
    name, suffix = wanted, 1
    while name in known:
        suffix += 1
        name = f"{wanted}_{suffix}"
    return name
