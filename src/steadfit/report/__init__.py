"""A fit as one self-contained HTML page, and its plots as Matplotlib figures or files."""

from steadfit.report.paper.figure import paper_figure
from steadfit.report.paper.table import paper_table
from steadfit.report.publishing import figures, page, save_plots, write_page

__all__ = ["figures", "page", "paper_figure", "paper_table", "save_plots", "write_page"]
