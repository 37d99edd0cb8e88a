"""Tables of doses and readings, as NONMEM lays them out, whose readings may be placeholders."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.sources import FrameTable, Table
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.text import counted, listed, quoted
from steadfit.core.types import Array
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.processes import row_dependence

# The codes that each of these columns may hold. A row is a reading if they are 0.
_FLAGS = {"evid": (0, 1, 2, 3, 4), "mdv": (0, 1)}
# The values above which a column asks for an event that would be missed, and how to write it.
_UNREAD = {
    "evid": (2, "resets the system. Fit each occasion as a group of its own"),
    "addl": (0, "repeats a dose. Give each dose a row of its own"),
    "ss": (0, "puts a dose at steady state. Give the earlier doses rows of their own"),
    "rate": (0, "makes a dose an infusion. Write that as a rate, such as where(t < 2, R, 0)"),
}


def without_placeholders(
    table: Table, equation: Equation, readings: Sequence[str], by: list[str]
) -> tuple[Table, Array, list[Finding]]:
    """Return the table with its placeholders emptied, the positions of their rows, and a note.

    Columns named EVID and MDV say which rows hold no reading. Without them, the zeros in the rows
    that give a dose may be placeholders.
    """
    used = [*equation.mentioned, *equation.columns, *readings]
    spare = {str(name).lower(): name for name in table.head if name not in used}
    flags = [
        spare[key]
        for key, codes in _FLAGS.items()
        if key in spare and _numbers(table.head[spare[key]]).fillna(0).isin(codes).all()
    ]
    dependence = row_dependence(equation.processes, readings)
    if not (flags or (dependence and dependence.doses)):
        return table, np.empty(0, int), []
    frame = table.collect()
    if dependence and dependence.doses:
        amounts = {name: numbers(frame[name]) for own in dependence.doses for name in own}
        is_event = dependence.gives_dose(amounts)
        _refuse_unread_events(frame, spare, is_event)
    if flags:
        is_event = np.any([_numbers(frame[name]) > 0 for name in flags], axis=0)
    emptied = np.zeros(len(frame), bool)
    for name in readings:
        filled = is_event & ~frame[name].isna() & ~frame[name].isin(["", "."])
        if not flags:
            filled &= _placeholder_zeros(_numbers(frame[name]) == 0, filled, frame[by])
        frame, emptied = frame.assign(**{name: frame[name].mask(filled)}), emptied | filled
    count = counted(int(emptied.sum()), "row")
    message = (
        f"{listed(flags)} marks {count} as holding no reading, so what stands there is not fitted."
        if flags
        else f"The 0 in {count} with a dose is taken for a placeholder, and is not fitted. If "
        "those are readings, add a column 'MDV' that is 0 in every row."
    )
    notes = [note("placeholder_readings", message, rows=frame.index[emptied])] * int(emptied.any())
    return FrameTable(frame, table.named), np.flatnonzero(is_event if flags else emptied), notes


def _placeholder_zeros(is_zero: pd.Series, is_dosed: pd.Series, keys: pd.DataFrame) -> pd.Series:
    """Return the zeros if all readings beside a dose are 0, or most are and a group has several.

    One 0 in each group may well be a true reading, taken before the first dose.
    """
    share, owners = is_zero[is_dosed].mean(), keys[is_zero & is_dosed].assign(_=0)
    return is_zero & (share == 1 or (share > 0.5 and owners.duplicated().any()))


def _refuse_unread_events(frame: pd.DataFrame, spare: dict[str, str], is_dose: Array) -> None:
    """Refuse the events of NONMEM's layout that the formula would pass over in silence."""
    for key in filter(spare.__contains__, _UNREAD):
        most, meaning = _UNREAD[key]
        rows = _numbers(frame[spare[key]]) > most
        # A column such as a heart's rate also fills the rows without a dose.
        is_other = key in ("ss", "rate") and (is_dose.all() or rows[~is_dose].any())
        if rows.any() and not is_other:
            raise SteadfitError(
                f"In {counted(int(rows.sum()), 'row')}, {quoted(spare[key])} {meaning}, and drop "
                "that column.",
                columns=[spare[key]],
                rows=frame.index[rows],
            )


def _numbers(column: pd.Series) -> pd.Series:
    """Return a column as floats, with NaN for any word, such as a limit."""
    return pd.to_numeric(column, errors="coerce").astype(float)
