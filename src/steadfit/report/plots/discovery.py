"""The plots of a search for a formula."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steadfit.formula.plotting.discovery import DiscoveryView, RankedFormula
from steadfit.report import drawing
from steadfit.report.drawing import FULL, Plot, add_legend_above, draw_points, new_figure
from steadfit.report.plots.formula import formula_plots
from steadfit.report.renderers.matplotlib import sample_readings
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, FAINT, GREY, INK, MUTED, RED, colour, label

_COLOURS = {"best": BLUE, "as good": INK, "worse": GREY}
_MIN_CURVES, _MAX_CURVES, _CURVE_POINTS = 3, 5, 800
_ROOM = 0.4  # A curve may stretch the axis by this share of the best one's range.


def discovery_plots(found: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    search = DiscoveryView.of(found, table, y)
    yield _pareto_plot(search)
    yield _curves_plot(search)
    yield from drawing.prefix_titles("Best formula", formula_plots(found.best, table, y))


def _pareto_plot(search: DiscoveryView) -> Plot:
    """Plot each formula's error against its number of parameters, with the Pareto front."""
    figure, axes = new_figure(FULL, 3.2)
    sizes = np.array([one.n_parameters for one in search.formulas])
    errors = np.array([one.rmse for one in search.formulas])
    steps = np.unique(sizes)
    axes.plot(steps, [errors[sizes <= size].min() for size in steps], color=FAINT, zorder=1)
    for verdict, shade in reversed(_COLOURS.items()):
        if (own := np.array([one.verdict == verdict for one in search.formulas])).any():
            axes.scatter(sizes[own], errors[own], 30, shade, label=verdict, zorder=3)
    # Points that would overlap share one label.
    heights = np.log(np.maximum(errors, 1e-300))
    bands = np.round(12 * (heights - heights.min()) / (np.ptp(heights) or 1))
    for _, ranks in pd.Series(range(1, len(sizes) + 1)).groupby([sizes, bands]):
        place, text = (sizes[ranks.index[0]], errors[ranks.index[0]]), ", ".join(map(str, ranks))
        axes.annotate(text, place, (6, 4), textcoords="offset points", color=MUTED)
    Scale.of(errors, log=errors.max() > 10 * errors.min() > 0).apply(axes, "y", max_ticks=7)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.margins(x=0.12, y=0.12)
    axes.set(xlabel="parameters", ylabel=f"RMSE of {label(search.target)}")
    add_legend_above(figure, axes)
    caption = (
        "Each formula's error, numbered as in the table. Where the line levels off, more "
        "parameters would only follow the noise."
    )
    return Plot("sizes", "Error against size", caption, figure)


def _curves_plot(search: DiscoveryView) -> Plot:
    """Plot the leading formulas along each column that one of them uses."""
    leading = [one for one in search.formulas if one.rank <= _MIN_CURVES or one.verdict != "worse"]
    leading = leading[:_MAX_CURVES]
    used = [name for name in search.columns if any(name in one.columns for one in leading)]
    names = used or list(search.columns)[:1]
    figure, grid = drawing.new_panels(len(names), height=4.1 if len(names) == 1 else 2.6)
    for axes, name in zip(grid, names, strict=True):
        _draw_formulas(axes, search, leading, name, len(grid))
    if search.measure_next and len(names) == 1:
        grid[0].axvline(search.measure_next[names[0]], color=RED, ls=":", label="measure next")
    grid[0].set_ylabel(label(search.target))
    add_legend_above(figure, grid[0])
    caption = "The shaded ends lie beyond the data, where formulas that fit alike may part."
    if len(names) > 1:
        caption += " The other columns are held at their medians, and the readings moved to match."
    return Plot("formulas", "The leading formulas", caption, figure)


@np.errstate(all="ignore")
def _draw_formulas(
    axes: Axes, search: DiscoveryView, formulas: Sequence[RankedFormula], column: str, n_panels: int
) -> None:
    """Draw formulas along one column, over the partial residuals of the first."""
    x, (low, high) = search.columns[column], search.compared_range(column)
    least = Scale.of(x).least
    scale = Scale(low, high, least and least / 2)
    scale.apply(axes, "x", max_ticks=9 if n_panels == 1 else 4)
    held = {name: np.median(values) for name, values in search.columns.items() if name != column}
    shown = sample_readings(search.readings)
    partial = formulas[0].predict({column: shown.x(column), **held}) + shown.y - shown.fitted
    draw_points(axes, shown.x(column), partial, crowd=len(shown) * n_panels)
    grid = scale.grid(_CURVE_POINTS)
    curves = [one.predict({column: grid, **held}) for one in formulas]
    for one, curve in zip(formulas, curves, strict=True):
        style: dict[str, Any] = {"lw": 1.8, "zorder": 3} if one.rank == 1 else {"lw": 1.1}
        axes.plot(grid, curve, color=colour(one.rank - 1), label=f"formula {one.rank}", **style)
    for beyond in (low, x.min()), (x.max(), high):
        axes.axvspan(*beyond, color=FAINT, alpha=0.45, linewidth=0, zorder=0)
    _limit_height(axes, np.append(curves[0][(grid >= x.min()) & (grid <= x.max())], partial))
    axes.set_xlabel(label(column))


def _limit_height(axes: Axes, values: np.ndarray) -> None:
    """Keep the axis near these values, so that a curve that runs off does not flatten the rest."""
    values = values[np.isfinite(values)]
    if len(values) and (room := _ROOM * np.ptp(values)):
        low, high = axes.dataLim.intervaly
        low, high = max(low, values.min() - room), min(high, values.max() + room)
        axes.set_ylim(low - room / 10, high + room / 10)
