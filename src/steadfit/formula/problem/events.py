"""Reading the column that says which units failed, in whichever way it was coded."""

from functools import partial

import pandas as pd

from steadfit.core.data.columns import find_column
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import folded, listed, quoted
from steadfit.formula.noise.censored import FAILED, SURVIVED, event_codes
from steadfit.formula.settings import FormulaSettings, split_event

_EVENT = setting("event")
ASSUMED_WEIBULL = note(
    "life_data",
    "The lives were fitted as Weibull, and the formula is the life by which 63% fail. The other "
    "usual choice is " + setting("loss", "lognormal") + ".",
)
FOUND_LOGNORMAL = note(
    "life_data",
    "The lives are far likelier to be lognormal than Weibull, so they were fitted as such, and the "
    "formula is their median. To override that, give " + setting("loss", "weibull") + ".",
)
# In a column of such a name, some programs mark a failure by 1, and others a survivor.
_EITHER_WAY = ("cens", "susp", "surviv", "alive", "running", "runout")


def resolve_event(settings: FormulaSettings, table: Table) -> tuple[FormulaSettings, list[Finding]]:
    """Return the settings with `event` checked against the table, and notes on how it was read."""
    if settings.event is None:
        return settings, []
    name, relation, value = split_event(settings.event, table.head.columns)
    name, findings = find_column(name, table.head, _EVENT), []
    seen = sorted({*table.map_parts(partial(_distinct_codes, name)).collect()[name]})
    if relation and value not in seen:
        cause = f" names {quoted(value)}, but column {quoted(name)} holds {listed(seen)}."
        raise SteadfitError(_EVENT + cause, columns=[name])
    is_either = any(word in folded(name) for word in _EITHER_WAY)
    if not relation and seen == ["1", "2"] and not is_either:
        relation, value = "==", "2"
        message = (
            f"In {quoted(name)}, 2 was read as a failure and 1 as a survivor, as R reads them. "
        )
        advice = "If it is the other way round, give " + setting("event", f"{name} == 1") + "."
        findings.append(note("event_coding", message + advice, columns=[name]))
    is_bare = {*seen} & {"0", "1", "true", "false", "yes", "no", "y", "n", "t"}
    if not relation and ({*seen} - FAILED - SURVIVED or (is_either and is_bare)):
        raise SteadfitError(
            f"Column {quoted(name)} holds {listed(seen)}, which does not say which units failed. "
            "Name the value that marks a failure, as in "
            + setting("event", f"{name} == {seen[-1]}")
            + ", or with != the one that marks a survivor.",
            columns=[name],
        )
    if seen and not relation and not FAILED & {*seen}:
        raise SteadfitError(
            f"Column {quoted(name)} marks no failure, and survivors alone give no life.",
            columns=[name],
        )
    if settings.loss is None:
        findings.append(ASSUMED_WEIBULL)
    event = f"{name} {relation} {value}" if relation else name
    return settings.resolved(event=event, loss=settings.loss or "weibull"), findings


def _distinct_codes(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: event_codes(frame[name]).dropna().unique()})
