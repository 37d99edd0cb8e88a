"""Finding a formula for a table: named laws, a search over expressions, and counts of peaks."""

from steadfit.formula.discovery.discovering import discover
from steadfit.formula.discovery.result import Discovery

__all__ = ["Discovery", "discover"]
