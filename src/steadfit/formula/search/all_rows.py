"""`refine_on_all_rows` is in `strategy`."""

from steadfit.formula.search.strategy import refine_on_all_rows

__all__ = ["refine_on_all_rows"]
