"""One figure and one table of a formula's fit, for a paper."""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike, atomic_write
from steadfit.core.messages import WHERE, setting
from steadfit.core.settings import check_choice
from steadfit.core.summary import Cell, Facts, Grid, Section, cell_text
from steadfit.core.text import folded, quoted
from steadfit.formula.paper_table import paper_sections
from steadfit.formula.plotting import FitView
from steadfit.report.chart import MAX_PANELS, MAX_SERIES, Chart
from steadfit.report.contents import ReportContents
from steadfit.report.drawing import Plot, new_figure, new_panels
from steadfit.report.renderers.matplotlib import draw_fit, draw_residuals, legend_keys
from steadfit.report.rendering import render_plot
from steadfit.report.style import LONGEST_AXIS_LABEL, label, plot_style

# The figure's size in inches, at which its text stays legible in one column of a journal.
_SIZE = (4.6, 4.0)
# The width of both columns, which a figure of many panels takes, and the most in a row of it.
_PAGE_WIDTH, _MAX_ACROSS = 7.2, 7
# Panels share an axis if most of them reach this far along it.
_LEAST_REACH = 0.4
_FORMATS = {".tex": "latex", ".html": "html"}
_EXPONENT = re.compile(r"(?<=[\d)])e\+?(-?)0*(\d+)")
_MINUS = re.compile(r"(?<![\w)])-(?=\d)")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    # At the start of a row, LaTeX would read [ or * as an option of the \\ before it.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "−": "$-$",
    "²": "$^2$",
}
# The Greek letters that LaTeX has commands for. The others look like Latin ones.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# Rules are set inline on each cell, as a word processor keeps no other styles.
_RULE, _HEADING = "1px solid black", "font-style:italic;padding-top:7pt"
# A text that is longer than the first spans two columns, and than the second is wrapped.
_LONGEST_VALUE, _LONGEST_CELL = 24, 36


def paper_figure(
    model: Any,
    table: Any,
    path: PathLike | None = None,
    *,
    y: Any = None,
    x: str | None = None,
    response: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    left_out: Any = None,
) -> Figure:
    """Draw a formula's readings, curve and 95% confidence band, over its residuals.

    A population, or a fit of more than 10 curves, has a panel for each group. A complex response
    has a Nyquist plot, and life data a probability plot, unless `x` is given.

    Parameters
    ----------
    model : FormulaRegressor or GroupFits
        A fitted formula.
    table : DataFrame or array-like
        The rows that it was fitted to.
    path : str or path-like, optional
        A file to write, ending in .png, .svg or .pdf.
    y : array-like, optional
        The target, if it is not a column of `table`.
    x : str, optional
        The column along the horizontal axis. By default, the one that varies within each group or
        condition. If several vary freely, the default is the fitted values.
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
        A Matplotlib figure, which is not registered with pyplot.
    """
    if path is not None:
        figure_format(path)
    contents = ReportContents.of(model, table, y)
    if not contents.is_formula:
        raise SteadfitError("A figure for a paper needs a fitted formula.")
    options = {"response": response, "left_out": left_out, "log_x": log_x, "log_y": log_y}
    chart = Chart.of(model, contents.table, contents.y, x=x, for_panels=True, **options)
    _check_drawable(chart, log_x, log_y)
    with plot_style({"axes.grid": False}):
        x_label, y_label = x_label or chart.x_name, y_label or chart.y_name
        is_crowded = len(chart.series) > MAX_SERIES or any(one.population for one in chart.series)
        draw = _draw_panels if is_crowded else _draw_figure
        draw = _draw_probability if chart.kind == "probability" else draw
        figure = draw(chart, label(x_label, LONGEST_AXIS_LABEL), label(y_label, LONGEST_AXIS_LABEL))
    return finish_figure(figure, path)


def finish_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Keep a figure's names from being read as mathematics, and write it if there is a path."""
    plot = Plot("fit", "", "", figure)
    if path is not None:
        with atomic_write(path) as draft:
            draft.write_bytes(render_plot(plot, figure_format(path)))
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
    panels = chart.panels().values()
    if len(panels) > MAX_PANELS or any(len(one.series) > MAX_SERIES for one in panels):
        raise SteadfitError(
            f"A figure holds up to {MAX_PANELS} panels of {MAX_SERIES} curves. Choose some rows "
            "with " + WHERE + ", or one response with " + setting("response") + "."
        )
    if chart.kind != "curve":
        return
    axes = (chart.x_name, log_x, chart.x_scale), (chart.y_name, log_y, chart.y_scale)
    for name, log, scale in axes:
        if log and not scale.is_log:
            raise SteadfitError(
                f"The axis of {quoted(name)} cannot be logarithmic, as its values go "
                f"down to {scale.low:.4g}. Leave it linear.",
                columns=[name] if name in chart.series[0].readings.inputs else [],
            )


def _draw_figure(chart: Chart, x_label: str, y_label: str) -> Figure:
    figure, curves = Figure(_SIZE, layout="constrained"), chart.curves or chart
    height = 3.0
    if chart.kind == "nyquist":  # Its scales are equal, so a flat arc needs less room.
        spans = [scale.high - scale.low for scale in (chart.x_scale, chart.y_scale)]
        height = float(np.clip(5 * spans[1] / (spans[0] or 1), 1.8, 4.4))
        figure.set_figheight(1.7 + 0.75 * height)
    above, below = figure.subplots(2, sharex=curves is chart, height_ratios=[height, 1])
    draw_fit(above, chart, max_ticks=7, prediction_band=False)
    draw_residuals(below, curves, max_ticks=7, markersize=2.5)
    above.set(xlabel="", ylabel=y_label)
    (below if curves is chart else above).set_xlabel(x_label)
    below.set_ylabel(textwrap.fill(label(chart.series[0].readings.short_residual_name, 32), 16))
    below.locator_params("y", nbins=4)
    if keys := legend_keys(chart):
        above.legend(**keys, ncols=1 + (len(keys["labels"]) > 5))
    if curves is not chart:
        below.legend(**legend_keys(curves), loc="center left", bbox_to_anchor=(1, 0.5))
    figure.align_ylabels()
    return figure


def _draw_probability(chart: Chart, x_label: str, y_label: str) -> Figure:
    figure, axes = new_figure(*_SIZE)
    draw_fit(axes, chart, max_ticks=7, prediction_band=False, curve_width=1.2)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(True)  # Quantiles are read off this plot.
    if keys := legend_keys(chart):
        figure.legend(**keys, loc="outside upper center", ncols=2 + (len(chart.conditions) < 2))
    return figure


def _draw_panels(chart: Chart, x_label: str, y_label: str) -> Figure:
    """Draw a panel for each group, on the same axes unless that would flatten most of them."""
    panels = chart.panels()
    across = min(max(math.ceil(math.sqrt(len(panels))), min(len(panels), 3)), _MAX_ACROSS)
    height = min(0.85 * _PAGE_WIDTH / across, 2.2)
    share_x, share_y = _can_share_axes(panels.values())
    figure, grid = new_panels(len(panels), across, height, share_y, _PAGE_WIDTH, share_x)
    figure.set_figheight(figure.get_figheight() + 0.5)
    figure.set_layout_engine("constrained", w_pad=0.02, h_pad=0.02, wspace=0, hspace=0)
    look: dict[str, Any] = {"crowd": chart.n_readings, "curve_width": 1.1, "max_ticks": 4}
    for axes, (name, panel) in zip(grid, panels.items(), strict=True):
        axes.locator_params(nbins=3 if across > 5 else 5)
        draw_fit(axes, panel, prediction_band=False, **look)
        axes.set(xlabel="", ylabel="")
        is_bare = name.isdigit() and across < _MAX_ACROSS
        title = f"{(chart.by or chart.conditions)[0]} {name}" if is_bare else name
        axes.set_title(label(title, 100 // across), size=8, pad=2)
        axes.tick_params(labelsize=7, length=2, pad=1.5)
    figure.supxlabel(x_label, size=9)
    figure.supylabel(y_label, size=9)
    if chart.by and (keys := legend_keys(*panels.values())):
        figure.legend(**keys, loc="outside upper right", ncols=6)
    if len(panels) < chart.n_groups:
        note = f"{len(panels)} of {chart.n_groups:,} groups, evenly from the best fit to the worst"
        figure.suptitle(note, x=0.01, ha="left", size=8.5)
    return figure


def _can_share_axes(panels: Collection[Chart]) -> list[bool]:
    """Return for x and for y whether the panels' readings are alike enough to share that axis."""
    reaches = [
        [
            np.nanmax(scale.fractions(np.concatenate(values)), initial=0)
            for scale, values in [
                (panel.x_scale, [one.readings.x(panel.column) for one in panel.series]),
                (panel.y_scale, [one.readings.y for one in panel.series]),
            ]
        ]
        for panel in panels
    ]
    return list(map(bool, np.median(reaches, axis=0) > _LEAST_REACH))


def paper_table(
    model: Any, format: str = "latex", table: Any = None, more: Sequence[Grid] = ()
) -> str:
    """Return a formula's estimates, intervals and tests, rounded to their standard errors.

    A population has its spreads, correlations and noise, in place of each group's values.

    Parameters
    ----------
    model : FormulaRegressor or GroupFits
        A fitted formula. Unless it is a population, it may have up to 400 groups.
    format : {"latex", "html"}, default "latex"
        LaTeX, which needs the package booktabs, or a page that a word processor opens or pastes.
    table : DataFrame, optional
        The rows that it was fitted to. Life data then has B10 and B50 under each condition.
    more : list of Grid, optional
        Tables to add, as the command adds the quantiles of a posterior.

    Returns
    -------
    str
        One table of the estimates and tests, and one for each list of groups, peaks or ratios.
    """
    check_choice(setting("format"), format, tuple(_FORMATS.values()))
    contents = ReportContents.of(model, table, None)
    if not contents.is_formula:
        raise SteadfitError("A table of parameters needs a fitted formula.")
    response = FitView.of(model, contents.table, None).responses[0]
    tables = _tables([*paper_sections(model.fitted, contents.summary, response), *more])
    if format == "latex":
        return "\n".join(map(_latex_table, tables))
    return '<!DOCTYPE html>\n<meta charset="utf-8">\n' + "".join(map(_html_table, tables))


def table_format(path: PathLike) -> str:
    """Return "latex" or "html", as a file's name asks for."""
    if (format := _FORMATS.get(Path(path).suffix.lower())) is None:
        raise SteadfitError(
            f"Cannot tell what kind of table to write to {quoted(path)}. End its name with .tex, "
            "or with .html for a word processor."
        )
    return format


def write_paper_table(
    path: PathLike, model: Any, table: Any = None, more: Sequence[Grid] = ()
) -> None:
    with atomic_write(path) as draft:
        draft.write_text(paper_table(model, table_format(path), table, more), encoding="utf-8")


def _tables(sections: Sequence[Section]) -> list[Grid]:
    """Join the lists of estimates and the facts into one table, and follow it by any others.

    In that table, a row of one cell is a heading. The last cell of any short row spans the rest.
    """
    grids = [one for one in sections if isinstance(one, Grid) and one.rows]
    estimates = [one for one in grids if one.columns[-1] == "95% interval"]
    blocks = [(one.title, list(one.rows)) for one in estimates]
    blocks += [(one.title, [*one.items.items()]) for one in sections if isinstance(one, Facts)]
    rows = [row for title, own in blocks if own for row in [[title], *own]]
    columns = ["", *estimates[0].columns[1:]] if estimates else ["", "value"]
    for at, row in enumerate(rows):  # A short value stands under the other values.
        if len(row) == 2 < len(columns) and len(cell_text(row[1])) <= _LONGEST_VALUE:
            rows[at] = [*row, None]
    others = [one for one in grids if one not in estimates]
    if not estimates:
        return [*others, Grid("The fit", columns, rows)]
    return [Grid("Estimates", columns, rows), *others]


def _typeset(row: Sequence[Cell], escape: Callable[[str], str], power: str) -> list[str]:
    """Return a table row as escaped text, with true minus signs and 1e5 set as 1 × 10⁵."""
    name, *values = map(cell_text, row)
    cells = [escape(name)]
    for value in values:
        pieces = _EXPONENT.split(_MINUS.sub("−", value))
        text = escape(pieces[0])
        for sign, digits, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            text += power.format(sign + digits) + escape(rest)
        cells.append(text)
    return cells


def _latex_table(grid: Grid) -> str:
    width, body = len(grid.columns), list[str]()
    for row in grid.rows:
        *cells, last = _typeset(row, _escape_latex, r"$\times 10^{{{}}}$")
        if not cells:
            last = (
                r"\addlinespace" * bool(body)
                + rf"\multicolumn{{{width}}}{{l}}{{\textit{{{last}}}}}"
            )
        elif len(row) < width:
            side = r"p{5.5cm}" if len(cell_text(row[-1])) > _LONGEST_CELL else "r"
            last = rf"\multicolumn{{{width - len(cells)}}}{{{side}}}{{{last}}}"
        body.append(" & ".join([*cells, last]) + r" \\")
    head = " & ".join(map(_escape_latex, grid.columns)) + r" \\"
    lines = [
        f"% {cell_text(grid.title)}",
        r"\begin{tabular}{l" + "r" * (width - 1) + "}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(letter) or _greek_command(letter) for letter in cell_text(text))


def _greek_command(letter: str) -> str:
    if (plain := folded(letter)) not in set(_GREEK):
        return letter
    name = unicodedata.name(plain).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.title() if plain.isupper() else name}$"


def _html_table(grid: Grid) -> str:
    head, width = [html.escape(cell_text(name)) for name in grid.columns], len(grid.columns)
    *body, last = (_typeset(row, html.escape, " × 10<sup>{}</sup>") for row in grid.rows)
    rows = [
        _html_row("th", head, width, f"border-top:{_RULE};border-bottom:{_RULE}"),
        *(_html_row("td", row, width, "" if row[1:] else _HEADING) for row in body),
        _html_row("td", last, width, f"border-bottom:{_RULE}"),
    ]
    title = html.escape(cell_text(grid.title))
    return f'<p>{title}</p>\n<table style="border-collapse:collapse">\n{"".join(rows)}</table>\n'


def _html_row(tag: str, cells: Sequence[str], width: int, style: str) -> str:
    sides = ["left"] + ["right"] * (len(cells) - 1)
    spans = [1] * (len(cells) - 1) + [width - len(cells) + 1]
    texts = (
        f'<{tag} colspan="{span}" style="padding:2pt 8pt;text-align:{side};{style}">{cell}</{tag}>'
        for side, span, cell in zip(sides, spans, cells, strict=True)
    )
    return f"<tr>{''.join(texts)}</tr>\n"
