"""Reading the column that says which units failed, in whichever way it was coded."""

import re
from functools import partial

import pandas as pd

from steadfit.core.data.columns import find_column
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.formula.noise.censored import FAILED, SURVIVED, event_codes, failures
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
# In a column of such a name, a 1 may well mark a survivor.
_EITHER_WAY = re.compile(
    r"cens|cnsr|susp|surviv|alive|running|run.?out|working|intact|pass|succe|unfail|unbrok"
    r"|(?<![a-z])(no[nt]?|ok)(?![a-z])|no[nt]?fail"
)
_BARE = {"0", "1", "2", "true", "false", "yes", "no", "y", "n", "t"}
_LIKE_EVENT = re.compile("fail|event|stat[eu]|dead|died|cens|susp|surviv|alive", re.IGNORECASE)
_KNOWN = FAILED | SURVIVED | {"2", ""}


def resolve_event(settings: FormulaSettings, table: Table) -> tuple[FormulaSettings, list[Finding]]:
    """Return the settings with `event` checked against the table, and notes on how it was read."""
    if settings.event is None:
        is_life = settings.loss in ("weibull", "lognormal") and settings.censored is None
        return settings, _unused_events(table.head) if is_life else []
    name, relation, value = split_event(settings.event, table.head.columns)
    name, findings = find_column(name, table.head, _EVENT), []
    seen = {*table.map_parts(partial(_distinct_codes, name)).collect()[name]}
    codes = sorted(seen - {""})
    holds = f"Column {quoted(name)} holds {listed(codes) if codes else 'nothing'}"
    if relation and value not in seen:
        raise SteadfitError(_EVENT + f" names {quoted(value)}. {holds}.", columns=[name])
    is_either = _EITHER_WAY.search(name.casefold()) and seen & _BARE
    if not relation and codes == ["1", "2"] and not is_either:
        relation, value = "==", "2"
        message = (
            f"In {quoted(name)}, 2 was read as a failure and 1 as a survivor, as R reads them. "
        )
        advice = "If it is the other way round, give " + setting("event", f"{name} == 1") + "."
        findings.append(note("event_coding", message + advice, columns=[name]))
    if not relation and ({*codes} - FAILED - SURVIVED or is_either):
        raise SteadfitError(
            f"{holds}, which does not say which units failed. Name the value that marks a "
            "failure, as in "
            + setting("event", f"{name} == {codes[-1]}")
            + ", or with != the one that marks a survivor.",
            columns=[name],
        )
    if "" in seen:
        relation, value = _with_empty_cells(codes, relation, value)
    is_failure = failures(pd.Series(sorted(seen)), relation, value)
    if seen and not (is_failure == 1).any():
        advice = " If an empty cell marks one, give " + setting("event", f"{name} == ''") + "."
        raise SteadfitError(
            f"Column {quoted(name)} marks no failure, and survivors alone give no life."
            + (advice if "" in seen else ""),
            columns=[name],
        )
    if "" in seen and is_failure[0] == 0:
        message = f"An empty cell in {quoted(name)} was read as a unit that did not fail."
        findings.append(note("event_coding", message, columns=[name]))
    if settings.loss is None:
        findings.append(ASSUMED_WEIBULL)
    event = f"{name} {relation} {value or repr(value)}" if relation else name
    return settings.resolved(event=event, loss=settings.loss or "weibull"), findings


def _unused_events(head: pd.DataFrame) -> list[Finding]:
    """Return a warning if a column seems to say that some units did not fail."""
    for name in filter(_LIKE_EVENT.search, head.columns):
        if len(codes := {*event_codes(head[name])}) == 2 and codes <= _KNOWN:
            message = (
                f"Every unit was taken to have failed. If {quoted(name)} says which did, give "
            )
            return [warning("unused_event", message + setting("event", name) + ".", columns=[name])]
    return []


def _with_empty_cells(codes: list[str], relation: str, value: str) -> tuple[str, str]:
    """Return a test by which empty cells are the survivors, unless those have a code of their own.

    Many tables mark only the failures, and leaving the others out would shorten every life.
    """
    others = [code for code in codes if code != value]
    if not relation and not SURVIVED & {*codes}:
        return "!=", ""
    if value and relation == "==" and len(others) == 1 and others[0] in SURVIVED | _BARE:
        return "!=", others[0]
    return relation, value


def _distinct_codes(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: event_codes(frame[name]).unique()})
