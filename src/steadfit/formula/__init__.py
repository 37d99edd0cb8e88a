"""Fitting the user's own formula."""

from steadfit.formula.descent import add_noise
from steadfit.formula.estimator import FormulaRegressor

__all__ = ["FormulaRegressor", "add_noise"]
