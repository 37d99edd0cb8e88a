"""The fits of all groups."""

from steadfit.formula.result import GroupedFit as GroupedFit
