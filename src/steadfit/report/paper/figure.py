"""A figure for a paper: the curve over its residuals, under the user's own labels."""

import io
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.findings import quietly
from steadfit.core.text import quoted
from steadfit.report import rendering
from steadfit.report.chart import MOST_SERIES, Chart
from steadfit.report.contents import Subject
from steadfit.report.curves import draw_curve, draw_readings, mark_bounds
from steadfit.report.drawing import Plot, dots, shown_rows
from steadfit.report.style import BLUE, INK, MUTED, colour, label, styled

FIGURE_FORMATS = ("png", "svg", "pdf")
# In inches. Its letters stay legible when it shrinks to one column of a journal.
_SIZE = (4.6, 4.0)
_DPI = 300
_LONGEST_LABEL = 70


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
    """A formula's readings, curve and 95% confidence band, over its residuals.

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
    form = None if path is None else figure_format(path)
    with styled({"axes.grid": False}), quietly():
        chart = _chart(
            Subject.of(model, table, y), log_x, log_y, response=response, left_out=left_out
        )
        figure = Figure(_SIZE, layout="constrained")
        above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        _draw(chart, above, below)
        above.set_ylabel(label(y_label or chart.y_name, _LONGEST_LABEL))
        below.set_xlabel(label(x_label or chart.x_name, _LONGEST_LABEL))
        figure.align_ylabels()
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    if path is not None and form:
        with atomic_write(path) as draft:
            draft.write_bytes(rendered(Plot(Path(path).stem, "", "", figure), form))
    return figure


def figure_format(path: PathLike) -> str:
    if (form := Path(path).suffix.lower()[1:]) not in FIGURE_FORMATS:
        raise SteadfitError(
            f"Cannot tell what kind of figure to write to {quoted(path)}. End its name with .png, "
            ".svg or .pdf."
        )
    return form


def rendered(plot: Plot, form: str) -> bytes:
    """The content of a file in one of the `FIGURE_FORMATS`."""
    if form != "png":
        return rendering.svg(plot) if form == "svg" else rendering.pdf(plot)
    content = io.BytesIO()
    with styled():
        plot.figure.savefig(content, format="png", dpi=_DPI, metadata={"Software": None})
    return content.getvalue()


def _chart(subject: Subject, log_x: bool | None, log_y: bool | None, **shown: Any) -> Chart:
    if subject.kind not in ("formula", "groups"):
        raise SteadfitError("A figure for a paper needs a fitted formula.")
    chart = Chart.of(subject.model, subject.table, subject.y, log_x=log_x, log_y=log_y, **shown)
    if chart.count > MOST_SERIES:
        raise SteadfitError(
            f"A figure holds up to {MOST_SERIES} curves, but there are {chart.count:,}. Choose "
            "some groups with `DataFrame.query`, or one response with `response=`."
        )
    axes = [(chart.x_name, log_x, chart.x_scale), (chart.y_name, log_y, chart.y_scale)]
    for name, log, scale in axes:
        if log and not scale.is_log:
            raise SteadfitError(
                f"The axis of {quoted(name)} cannot be logarithmic, as its values go "
                f"down to {scale.low:.4g}. Leave it linear."
            )
    return chart


def _draw(chart: Chart, above: Axes, below: Axes) -> None:
    chart.x_scale.apply(below, "x", most_ticks=7)
    chart.y_scale.apply(above, "y", most_ticks=7)
    alone, crowd = len(chart.series) == 1, sum(len(one.x) for one in chart.series)
    keys = []
    for number, one in enumerate(chart.series):
        rows = shown_rows(one.readings.y, one.readings.residuals)
        x, shown, ink = one.x[rows], one.readings.take(rows), INK if alone else colour(number)
        draw_readings(above, x, shown, ink, crowd)
        exact = shown.sides == 0
        dots(below, x[exact], shown.residuals[exact], ink, crowd, markersize=2.5)
        mark_bounds(below, x, shown.residuals, shown.sides, ink)
        keys += [] if alone else [Line2D([], [], color=ink, marker="o", label=label(one.name, 20))]
    for number, aside in enumerate(chart.left_out):
        rows = shown_rows(aside.readings.y)
        look: dict[str, Any] = {"markersize": 4, "markeredgewidth": 0.8, "label": aside.name}
        crosses = above.plot(aside.x[rows], aside.readings.y[rows], "x", color=MUTED, **look)
        keys += [] if number else crosses
    for number, one in enumerate(chart.series):
        if one.trace:
            draw_curve(above, one.trace, BLUE if alone else colour(number), outer=False)
    if chart.column is None:
        above.plot(*[[chart.x_scale.low, chart.x_scale.high]] * 2, color=BLUE, linewidth=1.2)
    below.axhline(0, color=MUTED, linewidth=0.8)
    below.set_ylabel(
        label(chart.series[0].readings.residual_label.removesuffix(" of the curve"), 20)
    )
    below.locator_params("y", nbins=4)
    if keys:
        above.legend(keys, [str(key.get_label()) for key in keys], ncols=1 + (len(keys) > 5))
