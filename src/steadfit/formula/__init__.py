"""Fitting the user's own formula."""

from steadfit.formula.groups import GroupFits, fit_groups
from steadfit.formula.single_model import FormulaRegressor
from steadfit.formula.solvers.descent import add_noise

__all__ = ["FormulaRegressor", "GroupFits", "add_noise", "fit_groups"]
