"""The name by which the cascade's plots ask for a formula's rows."""

from steadfit.formula.plotting.fit import FitView

Readings = FitView
