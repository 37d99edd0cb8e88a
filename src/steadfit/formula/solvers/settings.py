"""The solvers read the fit's own settings."""

from steadfit.formula.settings import FormulaSettings

Solver = FormulaSettings
