"""A fit as one self-contained HTML page, and its plots as Matplotlib figures or files."""

from steadfit.report.publishing import figures, page, save_plots, write_page

__all__ = ["figures", "page", "save_plots", "write_page"]
