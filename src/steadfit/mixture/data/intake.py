"""The user's table as a fit receives it, and the refusals of one that no mixture can fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from steadfit.core.data.cells import is_coded, is_identifier, kind_of
from steadfit.core.data.columns import find_column
from steadfit.core.data.inputs import open_table, with_role
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import MIXTURE, setting
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.mixture.data.survey import FloatType

# A chunk of about this many cells makes Python's share of a pass small, and still fits in cache.
_CHUNK_CELLS, _CHUNK_ROWS = 2**18, (2048, 32_768)
# The square of a column's range must be a number, with room for a narrow cluster within it.
_NARROWEST, _WIDEST = 1e-130, 1e150
_ROWS_TO_TELL_AN_ID = 10_000


class Intake(NamedTuple):
    """A table, and the roles of its columns."""

    table: Table
    #: The column of row weights, if there is one, and all the other columns.
    weights: str | None
    given: list[str]
    #: The columns that the setting `columns` names, in its order.
    chosen: list[str]


def take_in(
    X: Any, sample_weight: Any, columns: Sequence[str] | None, optional: Sequence[str] = ()
) -> Intake:
    """Open the table and find the `columns` in it. It may lack those that are `optional`."""
    table, weights = with_role(open_table(X), sample_weight, "sample_weight")
    names = [columns] if isinstance(columns, str) else [] if columns is None else columns
    names = [name for name in names if name in table.head or name not in optional]
    chosen = dict.fromkeys(find_column(str(name), table.head, setting("columns")) for name in names)
    given = [name for name in table.head.columns if name != weights]
    return Intake(table, weights, given, [name for name in chosen if name != weights])


def select_measurements(
    intake: Intake, resumed: Sequence[str] | None, width: int | None
) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the columns to fit Gaussians to, what each of the others holds, and any IDs in use.

    An ID is left out unless the user asked for it: by naming it, by giving no other column, or by
    starting values whose `width` has a place for it. A warm start keeps its `resumed` columns.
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
