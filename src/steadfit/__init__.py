"""Fit a model to a table. The fit is right, or it says what is wrong."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from steadfit.cascade import CascadeClassifier, CascadeRegressor
    from steadfit.combine.comparing import compare
    from steadfit.combine.unfamiliar import remember_inputs
    from steadfit.core.errors import FitWarning, SteadfitError
    from steadfit.core.findings import Finding
    from steadfit.core.metrics import mape, percentile_error
    from steadfit.core.progress import show_progress
    from steadfit.formula import FormulaRegressor, GroupFits, add_noise, fit_groups
    from steadfit.formula.discovery import discover
    from steadfit.loading import load
    from steadfit.mixture import GaussianMixture, Mixture
    from steadfit.tables import read_plate, read_table

__version__ = "0.1.0"

__all__ = [
    "CascadeClassifier",
    "CascadeRegressor",
    "Finding",
    "FitWarning",
    "FormulaRegressor",
    "GaussianMixture",
    "GroupFits",
    "Mixture",
    "SteadfitError",
    "add_noise",
    "compare",
    "discover",
    "fit_groups",
    "load",
    "mape",
    "percentile_error",
    "read_plate",
    "read_table",
    "remember_inputs",
    "show_progress",
]

# The numeric libraries take seconds to import, so a name is fetched when it is first used.
_HOMES = {
    "CascadeClassifier": "cascade",
    "CascadeRegressor": "cascade",
    "Finding": "core.findings",
    "FitWarning": "core.errors",
    "FormulaRegressor": "formula",
    "GaussianMixture": "mixture",
    "Mixture": "mixture",
    "GroupFits": "formula",
    "SteadfitError": "core.errors",
    "add_noise": "formula",
    "discover": "formula.discovery",
    "compare": "combine.comparing",
    "fit_groups": "formula",
    "load": "loading",
    "mape": "core.metrics",
    "percentile_error": "core.metrics",
    "read_plate": "tables",
    "read_table": "tables",
    "remember_inputs": "combine.unfamiliar",
    "show_progress": "core.progress",
}


def __getattr__(name: str) -> object:
    if name == "report":
        return import_module("steadfit.report")
    if name not in _HOMES:
        raise AttributeError(f"module 'steadfit' has no attribute {name!r}")
    return getattr(import_module(f"steadfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "report"]
