"""The plots of a search for a formula."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steadfit.core.data.cells import numbers
from steadfit.formula.discovery.result import Standings
from steadfit.formula.discovery.verdicts import widened
from steadfit.report import drawing
from steadfit.report.drawing import FULL, Plot, canvas, dots, legend_above
from steadfit.report.plots.formula import formula_plots
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, FAINT, GREY, INK, MUTED, RED, colour, label

_COLOURS = {"best": BLUE, "as good": INK, "worse": GREY}
_FEWEST_CURVES, _MOST_CURVES, _CURVE_POINTS = 3, 5, 800
_ROOM = 0.4  # A curve may stretch the axis by this share of the best one's range.


def discovery_plots(found: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    standings: Standings = found.fitted
    yield _size_plot(standings)
    yield _curves_plot(standings, *_rows(standings, table, y))
    for plot in formula_plots(found.best, table, y):
        yield replace(plot, title=f"Best formula: {plot.title[:1].lower()}{plot.title[1:]}")


def _size_plot(standings: Standings) -> Plot:
    figure, axes = canvas(FULL, 3.2)
    sizes = np.array([len(one.finalist.params) for one in standings.placings])
    errors = np.array([one.rmse for one in standings.placings])
    steps = np.unique(sizes)
    axes.plot(steps, [errors[sizes <= size].min() for size in steps], color=FAINT, zorder=1)
    for verdict, shade in reversed(_COLOURS.items()):
        if (own := np.array([one.verdict == verdict for one in standings.placings])).any():
            axes.scatter(sizes[own], errors[own], 30, shade, label=verdict, zorder=3)
    # Points that would overlap share one label.
    heights = np.log(np.maximum(errors, 1e-300))
    bands = np.round(12 * (heights - heights.min()) / (np.ptp(heights) or 1))
    ranks = pd.Series(range(1, len(sizes) + 1)).groupby([sizes, bands])
    for _, members in ranks:
        first, text = members.index[0], ", ".join(map(str, members))
        place = sizes[first], errors[first]
        axes.annotate(text, place, (6, 4), textcoords="offset points", color=MUTED)
    if errors.max() > 10 * errors.min() > 0:
        Scale(errors.min(), errors.max(), errors.min()).apply(axes, "y", most_ticks=7)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.margins(x=0.12, y=0.12)
    axes.set(xlabel="parameters", ylabel=f"RMSE of {label(standings.target)}")
    legend_above(figure, axes)
    caption = (
        "Each formula's error, numbered as in the table. Where the line levels off, more "
        "parameters would only follow the noise."
    )
    return Plot("sizes", "Error against size", caption, figure)


def _rows(
    standings: Standings, table: pd.DataFrame | None, y: np.ndarray | None
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The columns and readings to draw. Without a table, each column's two ends."""
    if table is not None and y is None and standings.target in table.columns:
        y = numbers(table[standings.target])
    if table is None or y is None or not set(standings.ranges) <= set(table.columns):
        return {name: np.array(ends) for name, ends in standings.ranges.items()}, None
    cells = np.array([y, *(numbers(table[name]) for name in standings.ranges)])
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    y, *columns = cells[:, drawing.shown_rows(cells[0])]
    return dict(zip(standings.ranges, columns, strict=True)), y


@np.errstate(all="ignore")
def _curves_plot(standings: Standings, rows: dict[str, np.ndarray], y: np.ndarray | None) -> Plot:
    shown = [
        (rank, one.finalist)
        for rank, one in enumerate(standings.placings, 1)
        if rank <= _FEWEST_CURVES or one.verdict != "worse"
    ][:_MOST_CURVES]
    used = {name for _, one in shown for name in one.expression.names("column")}
    names = [name for name in rows if name in used] or list(rows)[:1]
    usual, best = {name: np.median(values) for name, values in rows.items()}, shown[0][1]

    def along(name: str, x: np.ndarray) -> dict[str, np.ndarray]:
        return {other: np.full(len(x), value) for other, value in usual.items()} | {name: x}

    figure, grid = drawing.panels(len(names), height=4.1 if len(names) == 1 else 2.6)
    for axes, name in zip(grid, names, strict=True):
        x, ends = rows[name], widened(rows[name])
        scale = replace(scale := Scale.of(x), low=ends[0], high=ends[1])
        scale = replace(scale, least=scale.least and scale.least / 2)
        scale.apply(axes, "x", most_ticks=9 if len(names) == 1 else 4)
        places = scale.grid(_CURVE_POINTS)
        seen = [best.at(along(name, places[(places >= x.min()) & (places <= x.max())]))]
        if y is not None:
            seen.append(best.at(along(name, x)) + y - best.at(rows))
            dots(axes, x, seen[-1], crowd=len(x) * len(grid))
        for rank, one in shown:
            style: dict[str, Any] = (
                {"linewidth": 1.8, "zorder": 3} if rank == 1 else {"linewidth": 1.1}
            )
            curve = one.at(along(name, places))
            axes.plot(places, curve, color=colour(rank - 1), label=f"formula {rank}", **style)
        for beyond in (ends[0], x.min()), (x.max(), ends[1]):
            axes.axvspan(*beyond, color=FAINT, alpha=0.45, linewidth=0, zorder=0)
        if standings.parting and len(names) == 1 and standings.parting.noises >= 1:
            axes.axvline(
                standings.parting.place[name], color=RED, linestyle=":", label="measure next"
            )
        _hold_to(axes, np.concatenate(seen))
        axes.set_xlabel(label(name))
    grid[0].set_ylabel(label(standings.target))
    legend_above(figure, grid[0])
    caption = "The shaded ends lie beyond the data, where formulas that fit alike may part."
    if len(names) > 1:
        caption += " The other columns are held at their medians, and the readings moved to match."
    return Plot("formulas", "The leading formulas", caption, figure)


def _hold_to(axes: Axes, values: np.ndarray) -> None:
    """Keep a curve that runs off beyond the data from flattening the rest."""
    values = values[np.isfinite(values)]
    if len(values) and (room := _ROOM * np.ptp(values)):
        low, high = axes.dataLim.intervaly
        low, high = max(low, values.min() - room), min(high, values.max() + room)
        axes.set_ylim(low - room / 10, high + room / 10)
