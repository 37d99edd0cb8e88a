"""Fitting the user's own formula."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from steadfit.formula.estimators import FormulaRegressor, GroupFits, fit_groups
    from steadfit.formula.solvers.descent import add_noise

__all__ = ["FormulaRegressor", "GroupFits", "add_noise", "fit_groups"]


def __getattr__(name: str) -> object:
    """Fetched on first use, so that the command can fit without importing scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "solvers.descent" if name == "add_noise" else "estimators"
    return getattr(import_module(f"{__name__}.{home}"), name)
