"""The page, the figures and the files that a user asks for."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from rich.cells import cell_len

from steadfit import __version__
from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.messages import setting
from steadfit.core.settings import check_choice
from steadfit.core.summary import Grid, Section, Summary, cell_text, section_html
from steadfit.core.text import printable, quoted
from steadfit.report import rendering
from steadfit.report.contents import ReportContents

# A longer table goes below the plots, so that they are not pushed out of sight.
_LEADING_ROWS = 12
# The characters that fit across a printed page, and the gap between columns.
_PAGE_WIDTH, _GAP = 112, 3
# A table shows fewer rows if it would have more cells than this, which keeps the page small.
_MAX_CELLS = 20_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("steadfit.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters.update(printable=printable, section=section_html, svg=rendering.inline_svg)


def figures(model: Any, table: Any = None, *, y: Any = None) -> dict[str, Figure]:
    """Return the report's plots as Matplotlib figures.

    Parameters
    ----------
    model : fitted model or Comparison
        A Steadfit model, or the result of `compare`.
    table : DataFrame or array-like, optional
        The rows that it was fitted to. Without them, the plots show the model alone.
    y : array-like, optional
        The target, if it is not a column of `table`.

    Returns
    -------
    dict of str to Figure
        The figures by name, such as "fit" and "residuals". They are not registered with pyplot.
    """
    return {plot.name: plot.figure for plot in ReportContents.of(model, table, y).plots()}


def page(model: Any, table: Any = None, summary: Summary | None = None, *, y: Any = None) -> str:
    """Return the report as one HTML page that needs no other file.

    Parameters
    ----------
    model : fitted model or Comparison
        A Steadfit model, or the result of `compare`.
    table : DataFrame or array-like, optional
        The rows that it was fitted to. Without them, the plots show the model alone.
    summary : Summary, optional
        Results to show in place of the model's own `summary()`.
    y : array-like, optional
        The target, if it is not a column of `table`.

    Returns
    -------
    str
        The page, with the answer and the findings first, then the results and the plots.
    """
    contents = ReportContents.of(model, table, y, summary)
    results, details, workings = _split_sections(contents)
    origin = None if contents.table is None else origin_of(contents.table)
    return _TEMPLATES.get_template("page.html").render(
        summary=contents.summary,
        kind=contents.heading,
        source=origin and Path(origin.source).name,
        account=origin and origin.account,
        results=results,
        plots=contents.plots(),
        details=details,
        workings=workings,
        version=__version__,
    )


def write_page(
    path: PathLike, model: Any, table: Any = None, summary: Summary | None = None, *, y: Any = None
) -> None:
    """Write the report as one HTML page that needs no other file.

    Parameters
    ----------
    path : str or path-like
        The file to write. It appears only when it is complete.
    model : fitted model or Comparison
        A Steadfit model, or the result of `compare`.
    table : DataFrame or array-like, optional
        The rows that it was fitted to. Without them, the plots show the model alone.
    summary : Summary, optional
        Results to show in place of the model's own `summary()`.
    y : array-like, optional
        The target, if it is not a column of `table`.
    """
    with atomic_write(path) as draft:
        draft.write_text(page(model, table, summary, y=y), encoding="utf-8")


def save_plots(
    folder: PathLike, model: Any, table: Any = None, format: str = "svg", *, y: Any = None
) -> list[Path]:
    """Save each of the report's plots as a file.

    Parameters
    ----------
    folder : str or path-like
        Where to put the files. It is made if it does not exist.
    model : fitted model or Comparison
        A Steadfit model, or the result of `compare`.
    table : DataFrame or array-like, optional
        The rows that it was fitted to. Without them, the plots show the model alone.
    format : {"svg", "pdf"}, default "svg"
        The kind of file.
    y : array-like, optional
        The target, if it is not a column of `table`.

    Returns
    -------
    list of Path
        The files, each named as its plot is in `figures`.
    """
    check_choice(setting("format"), format, ("svg", "pdf"))
    plots = ReportContents.of(model, table, y).plots()
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SteadfitError(f"Cannot make the folder {quoted(folder)}: {error.strerror}.") from None
    paths = [Path(folder, f"{plot.name}.{format}") for plot in plots]
    for path, plot in zip(paths, plots, strict=True):
        with atomic_write(path) as draft:
            draft.write_bytes(rendering.render_plot(plot, format))
    return paths


def _split_sections(contents: ReportContents) -> tuple[list[Section], list[Section], list[Section]]:
    """Return the results above the plots, the details below them, and the workings at the end.

    Long tables, and tables that are not in the model's summary, count as details, not results.
    """
    results: list[Section] = []
    details: list[Section] = []
    workings: list[Section] = []
    for section in contents.sections():
        (workings if section.workings else details).extend(_page_blocks(section))
    for section in contents.summary.sections:
        blocks = _page_blocks(section)
        lines = (len(section.rows) + 1) * len(blocks) if isinstance(section, Grid) else 0
        place = details if lines > _LEADING_ROWS + 1 else results
        (workings if section.workings else place).extend(blocks)
    return results, details, workings


def _page_blocks(section: Section) -> list[Section]:
    """Return what the page shows of a section: nothing if it is empty or a plot repeats it."""
    if isinstance(section, Grid):
        return [*_split_grid(section)] if section.rows else []
    return [section] if section.items and not section.plotted else []


def _split_grid(grid: Grid) -> list[Grid]:
    """Split a table into tables that each fit the page's width, and repeat the first column."""
    shown = min(grid.page_rows, max(1, _MAX_CELLS // len(grid.columns)))
    widths = [
        _GAP + max(cell_len(cell_text(cell)) for cell in column)
        for column in zip(grid.columns, *grid.rows[:shown], strict=False)
    ]
    blocks = [[0]]
    for position in range(1, len(widths)):
        if blocks[-1][1:] and sum(widths[i] for i in [*blocks[-1], position]) > _PAGE_WIDTH:
            blocks.append([0])
        blocks[-1].append(position)
    return [
        replace(
            grid,
            title="" if number else grid.title,
            columns=[grid.columns[i] for i in block],
            rows=[[row[i] for i in block] for row in grid.rows],
            page_rows=shown,
        )
        for number, block in enumerate(blocks)
    ]
