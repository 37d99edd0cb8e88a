"""Reading a formula's treatments from all the rows of a table: their levels, and their layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.core.data.cells import matrix, numbers
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.formula.language.equation import Equation
from steadfit.formula.language.processes import OdeSystem, columns_in
from steadfit.formula.language.statements import interpolation_text, parse_statements
from steadfit.formula.language.treatments import Treatment

_USABLE = "\0usable"  # No column of a table has a null character in its name.


def read_levels(
    table: Table,
    equation: Equation,
    by: Sequence[str],
    is_usable: Callable[[pd.DataFrame], Array],
    left_out: Sequence[pd.DataFrame],
) -> list[tuple[Treatment, ...]]:
    """Return the treatments, with the levels on which the usable rows depend.

    `by` names the groups' keys. Where the times leave it open whether a treatment's levels are
    separate runs of the rate equations, the less likely reading follows in the list.
    """
    names = list(dict.fromkeys([*by, *(one.column for one in equation.treatments)]))
    parts = (p[names].assign(**{_USABLE: is_usable(p)}).drop_duplicates() for p in table.parts())
    rows = pd.concat([*parts, *(one[names].assign(**{_USABLE: False}) for one in left_out)])
    found, in_doubt, rates = [], [], equation.rates
    for name in (one.column for one in equation.treatments):
        whole, used = Treatment.of(name, rows[name]), rows[_USABLE].to_numpy()
        pairs = rows[list(dict.fromkeys([*by, name]))][whole.positions(rows[name]) >= 0].dropna()
        is_between = bool(by) and not pairs.drop_duplicates().duplicated(list(by)).any()
        has_own_runs = False
        if rates and not is_between:
            has_own_runs, is_certain = _layout(whole, table.collect(), equation, rates, by)
            in_doubt += [name] * (not is_certain)
        if rates and name in columns_in(*rates.nodes) and (name in in_doubt or not has_own_runs):
            # A phase or a dose with no reading of its own acts on its group's later readings.
            groups = _groups(rows, by)
            used = np.isin(groups, groups[used])
        one = Treatment.of(name, rows[name][used])
        unfitted = Treatment.of(name, rows[name][one.positions(rows[name]) < 0]).levels
        found.append(Treatment(name, one.levels, (), is_between, has_own_runs, unfitted))
    others = (
        tuple(replace(one, has_own_runs=one.has_own_runs ^ (one.column == name)) for one in found)
        for name in in_doubt
    )
    return [tuple(found), *others]


def _groups(frame: pd.DataFrame, by: Sequence[str]) -> Array:
    if not by:
        return np.zeros(len(frame))
    return frame.groupby(list(by), dropna=False).ngroup().to_numpy()


def _layout(
    one: Treatment, frame: pd.DataFrame, equation: Equation, rates: OdeSystem, by: Sequence[str]
) -> tuple[bool, bool]:
    """Return whether the levels seem runs of their own, not phases of one, and if that is sure."""
    statements = parse_statements(equation.text, frame.columns)
    if any(s.kind == "interpolation" and s.state == one.column for s in statements):
        return False, True
    levels, time = one.positions(frame[one.column]), numbers(frame[rates.along])
    rows = pd.DataFrame({"group": _groups(frame, by), "time": time, "level": levels})
    rows = rows[levels >= 0].dropna()
    # Two phases may both list the time of their switch, but not the first time, nor two in a row.
    is_shared = rows.groupby(["group", "time"])["level"].nunique() > 1
    side_by_side = (is_shared & is_shared.groupby("group").shift(fill_value=True)).any()
    doses = {name for dose in rates.doses if dose.by_row for name in rates.amount_columns(dose)}
    dosed = set(levels[(abs(matrix(frame, list(doses - {one.column}))) > 0).any(axis=1)])
    is_input = one.column in rates.inputs
    if -1 in dosed and is_input and side_by_side:
        raise SteadfitError(
            f"Each level of {quoted(one.column)} is a run of its own, but a dose has no level. "
            "Give each level its own row for that dose.",
            columns=[one.column],
        )
    if -1 in dosed or len(one.levels) < 2:
        return False, True
    if not is_input and (0 < len(dosed) < len(one.levels) or (levels[~np.isnan(time)] < 0).any()):
        return False, False  # Two detectors may share one dose or input, but a placebo gets none.
    is_idle = columns_in(*rates.nodes) == (rates.along,)
    if side_by_side or is_idle or one.column in columns_in(*rates.initial):
        return True, True
    # Experiments that are stacked in a table each go back in time, to before another's end.
    steps, spans = rows.groupby("group").diff(), rows.groupby(["group", "level"])["time"]
    spans = spans.agg(["min", "max"]).sort_values("min")
    overlap = (spans["min"] < spans["max"].groupby("group").shift()).any()
    return bool(overlap and ((steps["time"] < 0) & (steps["level"] != 0)).any()), False


def layout_findings(equation: Equation, others: Sequence[Equation]) -> Iterator[Finding]:
    """Yield a note on each treatment that was read otherwise in one of the `others` that lost."""
    read = {(one.column, one.has_own_runs) for other in others for one in other.treatments}
    for one in equation.treatments:
        if (one.column, not one.has_own_runs) not in read:
            continue
        start, columns = f"The levels of {quoted(one.column)} were taken ", [one.column]
        if not one.has_own_runs:
            cause = "to share one run. If each is an experiment of its own, name the column in "
            yield note("level_switches", start + cause + setting("by") + ".", columns=columns)
        elif equation.rates and one.column in equation.rates.inputs:
            cause = "for separate runs. If they are phases of one run, add the statement "
            statement = interpolation_text(one.column, "previous")
            yield note("level_runs", f"{start}{cause}{statement}.", columns=columns)
