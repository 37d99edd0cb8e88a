"""The scikit-learn estimators that fit a formula. Stored pickles name them by this package."""

from steadfit.formula.estimators.grouped import GroupFits, fit_groups
from steadfit.formula.estimators.single import FormulaRegressor

__all__ = ["FormulaRegressor", "GroupFits", "fit_groups"]
