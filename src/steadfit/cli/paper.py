"""The flags of `steadfit formula` for a paper's figure and table."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from steadfit.cli.options import Showing, option
from steadfit.core.errors import SteadfitError

if TYPE_CHECKING:
    import pandas as pd

    from steadfit.core.data.sources import Table

#: The flags that `paper_figure` takes as they are.
LOOK = ("response", "x_label", "y_label", "log_x", "log_y")
_PAPER = "For a paper"
# More rows than this change no figure that the eye could tell.
_ROWS_FOR_FIGURE = 100_000


@dataclass(frozen=True)
class Paper:
    """What to write for a paper, and how to label it."""

    figure: Annotated[
        Path | None,
        option(
            _PAPER, metavar="FILE", help="Draw the curve over its residuals, as .png, .svg or .pdf."
        ),
    ] = None
    response: Annotated[
        str | None, option(_PAPER, metavar="COLUMN", help="Draw only this one of the responses.")
    ] = None
    x_label: Annotated[
        str | None, option(_PAPER, metavar="TEXT", help="The label of the figure's x axis.")
    ] = None
    y_label: Annotated[
        str | None, option(_PAPER, metavar="TEXT", help="The label of its y axis.")
    ] = None
    log_x: Annotated[
        bool | None, option(_PAPER, help="A logarithmic x axis. By default, if x spans decades.")
    ] = None
    log_y: Annotated[bool | None, option(_PAPER, help="The same for y.")] = None
    params_table: Annotated[
        Path | None,
        option(
            _PAPER,
            metavar="FILE",
            help="Write the rounded parameters as .tex, or as .html for a word processor.",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.figure:
            from steadfit.report.paper.figure import figure_format

            figure_format(self.figure)
        elif asked := [name for name, value in self._look.items() if value is not None]:
            raise SteadfitError(f"`{asked[0]}=` needs --figure.")
        if self.params_table:
            from steadfit.report.paper.table import table_format

            table_format(self.params_table)

    def checked_files(self, source: str) -> list[Path]:
        """The files to write. One that cannot be, or that is the table, is refused."""
        from steadfit.cli.results import check_outputs

        paths = [*filter(None, [self.figure, self.params_table])]
        for path in paths:
            check_outputs(Showing(report=path), [source])
        return paths

    @property
    def _look(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LOOK}

    def write(self, model: Any, table: "Table", left_out: "pd.DataFrame") -> None:
        if self.figure:
            from steadfit.report.paper.figure import paper_figure

            frame = table.head if table.in_memory else table.sample(_ROWS_FOR_FIGURE)
            paper_figure(model, frame, self.figure, left_out=left_out, **self._look)
        if self.params_table:
            from steadfit.report.paper.table import write_paper_table

            write_paper_table(self.params_table, model)
