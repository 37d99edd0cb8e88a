"""The page's controls: describing them from the declared settings, and reading their values."""

from collections.abc import Mapping
from typing import Any

from steadfit.core.settings import Setting
from steadfit.core.settings.kinds import Switch
from steadfit.tables.options import ReadOptions
from steadfit.workflow import tasks
from steadfit.workflow.settings import ColumnChoice, Reading, WideLayout

#: The settings that each of the page's tabs has a control for.
TABS: dict[str, dict[str, Setting]] = {
    tab: {name: one for name, one in declared.items() if one.in_app}
    for tab, declared in {
        "reading": ReadOptions.declared() | Reading.only("where"),
        "formula": tasks.FORMULA | WideLayout.only("wide"),
        "predict": tasks.CASCADE | tasks.Forecasting.declared() | ColumnChoice.declared(),
        "cluster": tasks.MIXTURE | ColumnChoice.declared(),
    }.items()
}


def describe_controls() -> dict[str, dict[str, Any]]:
    """Return what the page needs to build each tab's controls, as plain data."""
    return {tab: {name: _describe(one) for name, one in own.items()} for tab, own in TABS.items()}


def _describe(setting: Setting) -> dict[str, Any]:
    return {
        "label": setting.label,
        "help": setting.help,
        "section": setting.section,
        "default": setting.default,
        "is_switch": isinstance(setting.kind, Switch),
        "repeatable": setting.kind.repeatable,
        "menu": list(setting.kind.menu().items()),
        "pattern": setting.kind.metavar,
        "example": setting.example,
    }


def control_texts(tab: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a tab's controls hold, as a flag would give it. An empty control gives nothing.

    A box for a setting that can be repeated holds its texts with semicolons between them.
    """
    texts = {}
    for name, setting in TABS[tab].items():
        given = state.get(name)
        if isinstance(given, str):
            pieces = [piece.strip() for piece in given.split(";") if piece.strip()]
            given = pieces if setting.kind.repeatable else given
        if given not in (None, "", []) and given != setting.default:
            texts[name] = given
    return texts
