"""One formula, fitted to many groups at once."""

from steadfit.formula.groups.model import GroupFits, fit_groups

__all__ = ["GroupFits", "fit_groups"]
