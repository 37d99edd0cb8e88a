"""How a setting is declared, checked, and read from the text of a flag or a control."""

from steadfit.core.settings.checks import (
    check_choice,
    check_count,
    check_level,
    check_number,
    seed_of,
)
from steadfit.core.settings.fields import FitColumns, ModelSettings, Setting, Settings, declare

__all__ = [
    "FitColumns",
    "ModelSettings",
    "Setting",
    "Settings",
    "check_choice",
    "check_count",
    "check_level",
    "check_number",
    "declare",
    "seed_of",
]
