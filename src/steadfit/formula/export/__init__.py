"""A fitted formula as source code that needs no Steadfit."""

from steadfit.formula.export.programs import WRITERS, Program, excel_cells

__all__ = ["WRITERS", "Program", "excel_cells"]
