"""A figure for a paper: the curve over its residuals, under the user's own labels."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.messages import WHERE, setting
from steadfit.core.text import quoted
from steadfit.report.chart import MAX_SERIES, Chart
from steadfit.report.contents import ReportContents
from steadfit.report.drawing import Plot
from steadfit.report.renderers.matplotlib import draw_fit, draw_residuals, legend_keys
from steadfit.report.rendering import render_plot
from steadfit.report.style import LONGEST_AXIS_LABEL, label, plot_style

# In inches. Its letters stay legible when it shrinks to one column of a journal.
_SIZE = (4.6, 4.0)


def paper_figure(
    model: Any,
    table: Any,
    path: PathLike | None = None,
    *,
    y: Any = None,
    response: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    left_out: Any = None,
) -> Figure:
    """Draw a formula's readings, curve and 95% confidence band, over its residuals.

    Parameters
    ----------
    model : FormulaRegressor or GroupFits
        A fitted formula, of up to 10 curves. One of several columns is drawn against its fits.
    table : DataFrame or array-like
        The rows that it was fitted to.
    path : str or path-like, optional
        A file to write, ending in .png, .svg or .pdf.
    y : array-like, optional
        The target, if it is not a column of `table`.
    response : str, optional
        The one response to draw, of a model that has several. By default, all of them.
    x_label, y_label : str, optional
        The axes' labels, as plain text. By default, the columns' names.
    log_x, log_y : bool, optional
        Whether each axis is logarithmic. By default, it is if the values span decades.
    left_out : DataFrame, optional
        Rows that were not fitted, to be drawn as crosses.

    Returns
    -------
    Figure
        A Matplotlib figure, of which pyplot does not know.
    """
    format = None if path is None else figure_format(path)
    contents = ReportContents.of(model, table, y)
    if contents.kind not in ("formula", "groups"):
        raise SteadfitError("A figure for a paper needs a fitted formula.")
    options = {"response": response, "left_out": left_out, "log_x": log_x, "log_y": log_y}
    chart = Chart.of(model, contents.table, contents.y, **options)
    _check_drawable(chart, log_x, log_y)
    with plot_style({"axes.grid": False}):
        figure = _draw_figure(chart, x_label or chart.x_name, y_label or chart.y_name)
        plot = Plot(Path(path or "").stem, "", "", figure)
    if path is not None and format:
        with atomic_write(path) as draft:
            draft.write_bytes(render_plot(plot, format))
    return figure


def figure_format(path: PathLike) -> str:
    """Return "png", "svg" or "pdf", as a file's name asks for."""
    if (format := Path(path).suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise SteadfitError(
            f"Cannot tell what kind of figure to write to {quoted(path)}. End its name with .png, "
            ".svg or .pdf."
        )
    return format


def _check_drawable(chart: Chart, log_x: bool | None, log_y: bool | None) -> None:
    if chart.n_series > MAX_SERIES:
        raise SteadfitError(
            f"A figure holds up to {MAX_SERIES} curves, but there are {chart.n_series:,}. Choose "
            "some groups with " + WHERE + ", or one response with " + setting("response") + "."
        )
    for name, log, scale in (
        (chart.x_name, log_x, chart.x_scale),
        (chart.y_name, log_y, chart.y_scale),
    ):
        if log and not scale.is_log:
            raise SteadfitError(
                f"The axis of {quoted(name)} cannot be logarithmic, as its values go "
                f"down to {scale.low:.4g}. Leave it linear.",
                columns=[name] if name in chart.series[0].readings.inputs else [],
            )


def _draw_figure(chart: Chart, x_label: str, y_label: str) -> Figure:
    figure = Figure(_SIZE, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    draw_fit(above, chart, max_ticks=7, prediction_band=False)
    draw_residuals(below, chart, max_ticks=7, markersize=2.5)
    above.set(xlabel="", ylabel=label(y_label, LONGEST_AXIS_LABEL))
    below.set_xlabel(label(x_label, LONGEST_AXIS_LABEL))
    below.set_ylabel(label(chart.residual_name.removesuffix(" of the curve"), 20))
    below.locator_params("y", nbins=4)
    handles, names = legend_keys(chart)
    if handles:
        above.legend(handles, names, ncols=1 + (len(handles) > 5))
    figure.align_ylabels()
    return figure
