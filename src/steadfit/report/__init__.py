"""A fit as one self-contained HTML page, and its plots as Matplotlib figures or files."""

from typing import TYPE_CHECKING

from steadfit.report.paper.table import paper_table
from steadfit.report.publishing import figures, page, save_plots, write_page

if TYPE_CHECKING:
    from steadfit.report.paper.figure import paper_figure

__all__ = ["figures", "page", "paper_figure", "paper_table", "save_plots", "write_page"]


def __getattr__(name: str) -> object:
    """A paper's figure needs the formula package, which another model's report must not load."""
    if name != "paper_figure":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from steadfit.report.paper.figure import paper_figure

    return paper_figure
