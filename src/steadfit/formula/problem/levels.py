"""Reading a formula's treatments from all the rows of a table: their levels, and their layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from steadfit.core.data.cells import matrix, numbers
from steadfit.core.data.sources import Table
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.processes import OdeSystem
from steadfit.formula.language.treatments import Treatment

# Two experiments at random times take turns at every second row. A switch lasts far longer.
_TAKING_TURNS = 1 / 3
_USABLE = "\0usable"  # No column of a table has a null character in its name.


def read_levels(
    table: Table, equation: Equation, readings: Sequence[str], by: Sequence[str]
) -> tuple[Treatment, ...]:
    """Return the treatments with the levels of the usable rows. `by` names the groups' keys."""
    names = list(dict.fromkeys([*by, *(one.column for one in equation.treatments)]))
    needed = [] if equation.processes or equation.responses else list(equation.columns)

    def distinct(part: pd.DataFrame) -> pd.DataFrame:
        is_usable = part[list(readings)].notna().any(axis=1) & part[needed].notna().all(axis=1)
        return part[names].assign(**{_USABLE: is_usable}).drop_duplicates()

    every = pd.concat(map(distinct, table.parts()))
    cells, found = every[every[_USABLE]], []
    for name in (one.column for one in equation.treatments):
        one = Treatment.of(name, cells[name])
        one = replace(
            one, unfitted=Treatment.of(name, every[name][one.positions(every[name]) < 0]).levels
        )
        own = cells[list(dict.fromkeys([*by, name]))].dropna().drop_duplicates()
        if by and not own.duplicated(list(by)).any():
            one = replace(one, between_groups=True)
        elif equation.rates:
            one = replace(one, has_own_runs=_has_own_runs(one, table.collect(), equation.rates, by))
        found.append(one)
    return tuple(found)


def _has_own_runs(one: Treatment, frame: pd.DataFrame, rates: OdeSystem, by: Sequence[str]) -> bool:
    """Return whether the levels are experiments that run side by side, and not phases of one."""
    levels = one.positions(frame[one.column])
    doses = {name for dose in rates.doses if dose.by_row for name in rates.amount_columns(dose)}
    is_dosed = (abs(matrix(frame, list(doses - {one.column}))) > 0).any(axis=1)
    # Levels that only scale the readings, as two detectors do, may share one dose.
    is_shared = one.column not in rates.inputs and len(set(levels[is_dosed])) < len(one.levels)
    if is_dosed.any() and (is_shared or frame[one.column][is_dosed].hasnans):
        return False
    groups = frame.groupby(list(by), dropna=False).ngroup().to_numpy() if by else 0
    rows = pd.DataFrame({"group": groups, "time": numbers(frame[rates.along]), "level": levels})
    rows = rows[levels >= 0].dropna().drop_duplicates().sort_values(["group", "time"])
    turns = (rows["level"].diff() != 0) & (rows["group"].diff() == 0)
    takes_turns = turns.groupby(rows["level"]).mean().max() > _TAKING_TURNS
    return bool(takes_turns or rows.duplicated(["group", "time"]).any())


def switch_findings(equation: Equation) -> Iterator[Finding]:
    """Yield a note on each treatment that changes within one run of the rate equations."""
    for one in equation.treatments:
        is_input = equation.rates and one.column in equation.rates.inputs
        if is_input and len(one.levels) > 1 and not (one.between_groups or one.has_own_runs):
            message = (
                f"The levels of {quoted(one.column)} follow each other in time, so they switch "
                "within one run. If each is an experiment of its own, name the column in "
            )
            yield note("level_switches", message + setting("by") + ".", columns=[one.column])
