"""Choosing the columns that a model sees, and stacking a wide table's samples."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any

from steadfit import tables
from steadfit.core.data.columns import find_column, unused_name
from steadfit.core.data.sources import FrameTable, Table
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import DROP, setting
from steadfit.core.settings.fields import SettingTexts, as_list, needed_columns, parse_settings
from steadfit.core.settings.kinds import split_names
from steadfit.core.text import listed, quoted
from steadfit.workflow.read import Data
from steadfit.workflow.settings import ColumnChoice, WideLayout
from steadfit.workflow.tasks import FORMULA

_SAMPLE, _VALUE = "sample", "value"
_WIDE = setting("wide")


def select_columns(table: Table, texts: SettingTexts, keep: Iterable[str | None] = ()) -> Table:
    """Return the columns that the user chose, and those to `keep`, such as the target."""
    choice = ColumnChoice.parse(texts, table.head)
    needed = [name for name in keep if name is not None]
    if clash := [name for name in needed if name in choice.drop]:
        raise SteadfitError(
            DROP + f" names {quoted(clash[0])}, which this fit needs.", columns=clash
        )
    if not choice.columns and not choice.drop:
        return table
    offered = dict.fromkeys([*(choice.columns or table.head.columns), *needed])
    if not (names := [name for name in offered if name not in choice.drop]):
        raise SteadfitError(DROP + " leaves no column to fit.")
    return table.map_parts(itemgetter(names))


def keep_history(data: Data, formulas: Iterable[str | None], settings: Mapping[str, Any]) -> Data:
    """Return the data with the doses and inputs that these formulas need, though `where` fails."""
    for text in formulas if data.where else ():
        from steadfit.formula.model import FormulaModel

        own = None
        with suppress(SteadfitError):  # The fit reports what is wrong with the formula.
            own = FormulaModel(text).row_dependence_in(data.table.head, settings.get("y"))
        sigmas = needed_columns(FORMULA, {name: settings[name] for name in {"sigma"} & {*settings}})
        data = data.for_model(own and own.for_fit(sigmas, settings.get("by", ())))
    return data


def arrange_groups(
    data: Data, formula: str | None, texts: SettingTexts
) -> tuple[Data, SettingTexts]:
    """Return the data in long form, and the settings with `by` set to the column of groups.

    Each of several joined tables is a group, and so is each sample of a wide table.
    """
    if data.source_column and "by" not in texts:
        texts = {**texts, "by": [data.source_column]}
    layout = WideLayout.parse(texts)
    return _stack_samples(data, formula, texts, layout.pool) if layout.wide else (data, texts)


def _stack_samples(
    data: Data, formula: str | None, texts: SettingTexts, pool: bool
) -> tuple[Data, SettingTexts]:
    """Reshape a wide table to one row a reading, and return it with the settings that fit it."""
    from steadfit.formula.language.equation import names_on_each_side
    from steadfit.formula.model import FormulaModel

    if formula is None or "y" in texts:
        raise SteadfitError(
            _WIDE + ' takes a formula, such as "value = hill(dose)", not ' + setting("y") + "."
        )
    head = data.table.head
    left, right = names_on_each_side(formula, head)
    keys = split_names(as_list(texts.get("by", [])), list(head.columns))
    by = [find_column(key, head, setting("by")) for key in keys if key != _SAMPLE or key in head]
    # The groups and the rows' numbers belong to the stacked table, and cannot be parsed yet.
    others = {name: text for name, text in texts.items() if name not in ("by", "leave_out")}
    named = needed_columns(FORMULA, parse_settings(FORMULA, others, head))
    kept = [name for name in dict.fromkeys([*right, *by, *named]) if name in head]
    _require_one_variable(formula, [name for name in right if name in head], list(head))
    value = next((name for name in left if name not in kept), None)
    sample = unused_name(_SAMPLE, [*kept, *left])
    wide = select_columns(data.table, texts, keep=kept).collect()
    long = tables.to_long(wide, kept, sample, value or _VALUE)
    if data.where and (own := FormulaModel(formula).row_dependence_in(long, value or _VALUE)):
        samples = [name for name in wide if name not in long]
        data = data.for_model(replace(own, readings=samples, by=by))
        wide = select_columns(data.table, texts, keep=kept).collect()
        long = tables.to_long(wide, kept, sample, value or _VALUE)
    spent = {*ColumnChoice.declared(), *WideLayout.declared(), "by"}
    implied = {"by": by + [sample] * (not pool), "y": "" if value else _VALUE}
    rest = {name: text for name, text in texts.items() if name not in spent}
    return Data(FrameTable(long)), rest | {name: text for name, text in implied.items() if text}


def _require_one_variable(formula: str, variables: list[str], columns: list[str]) -> None:
    """Refuse a wide table's formula unless it is clear which column is x, and which are samples.

    It must name a column, and only one without backticks, as a parameter A could be sample A.
    """
    from steadfit.formula.language.statements import parse_statements

    if not variables:
        raise SteadfitError(
            _WIDE + " needs a formula that names the column of doses or times. The columns are "
            f"{listed(columns, most=20)}."
        )
    backticked = {name for one in parse_statements(formula, columns) for name in one.backticked}
    plain = [name for name in variables if name not in backticked]
    if len(plain) > 1:
        raise SteadfitError(
            f"The formula names the columns {listed(plain)}, so " + _WIDE + " cannot tell which "
            "are samples. Rename any that is meant as a parameter, and put a second variable in "
            "backticks.",
            columns=plain,
        )
