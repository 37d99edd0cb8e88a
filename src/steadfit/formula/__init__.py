"""Fitting the user's own formula."""

from steadfit.formula.descent import add_noise
from steadfit.formula.estimator import FormulaRegressor
from steadfit.formula.groups import GroupFits, fit_groups

__all__ = ["FormulaRegressor", "GroupFits", "add_noise", "fit_groups"]
