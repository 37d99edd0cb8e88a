"""Settings as the command spells them, for its messages, its reports and a copied command."""

import shlex
from collections.abc import Mapping
from typing import Any

from steadfit.core.findings import Finding
from steadfit.core.messages import Mention
from steadfit.core.settings import Setting
from steadfit.core.settings.fields import SettingTexts
from steadfit.mixture.settings import GaussianSettings
from steadfit.tables.options import ReadOptions
from steadfit.workflow import tasks
from steadfit.workflow.export import Exporting
from steadfit.workflow.settings import ColumnChoice, Outputs, Reading, WideLayout

_CLASSES = (
    GaussianSettings,
    Exporting,
    ReadOptions,
    Reading,
    ColumnChoice,
    WideLayout,
    Outputs,
    tasks.Applying,
    tasks.Forecasting,
)
#: Every setting that has a flag. One name has the same flag wherever it is declared.
FLAGGED: dict[str, Setting] = {
    **tasks.FORMULA,
    **tasks.DISCOVERY,
    **tasks.CASCADE,
    **tasks.COMPARISON,
    **tasks.CLUSTER,
    **{name: one for settings in _CLASSES for name, one in settings.declared().items()},
}


def command_words(texts: SettingTexts) -> list[str]:
    """Return the words of a command line that gives these settings."""
    return [word for name, given in texts.items() for word in FLAGGED[name].words(given)]


def spell_as_flags(finding: Finding) -> Finding:
    return finding.respell(flag_for)


def flag_for(mention: Mention) -> str:
    """Return a message's setting as a flag and value, such as --loss poisson, if it has a flag."""
    if mention.name not in FLAGGED:
        return mention.text
    if mention.value is None:
        return FLAGGED[mention.name].flags[0]
    words = command_words({mention.name: as_texts(mention.value)})
    return shlex.join(words) or "no " + FLAGGED[mention.name].flags[0]


def as_texts(value: Any) -> list[str] | bool:
    """Return the texts that a user would type to give a setting this Python value."""
    if isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return [f"{key}={_as_text(one)}" for key, one in value.items()]
    return [*map(_as_text, value if isinstance(value, list) else [value])]


def _as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ":".join("" if end is None else str(end) for end in value)
    return str(value)
