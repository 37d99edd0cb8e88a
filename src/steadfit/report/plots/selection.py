"""The plots of model selection: a search's formulas, and a comparison's candidates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steadfit.core.data.cells import matrix
from steadfit.formula.discovery.candidates import Candidate
from steadfit.formula.discovery.result import Ranking
from steadfit.formula.discovery.verdicts import extended_range
from steadfit.report import drawing
from steadfit.report.drawing import FULL, Plot, add_legend_above, draw_points, new_figure
from steadfit.report.plots.formula import formula_plots
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, FAINT, GREY, INK, MUTED, RED, colour, label

_COLOURS = {"best": BLUE, "recommended": BLUE, "as good": INK, "worse": GREY}
_MIN_CURVES, _MAX_CURVES, _CURVE_POINTS = 3, 5, 800
_ROOM = 0.4  # A curve may stretch the axis by this share of the best one's range.


def discovery_plots(found: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    """Yield the plots of a search's ranked formulas, and then the plots of the best one's fit."""
    ranking: Ranking = found.fitted
    # Without the rows, each column's least and greatest value stand in for it.
    columns, readings = {name: np.array(ends) for name, ends in ranking.ranges.items()}, np.empty(0)
    if table is not None and y is not None and set(columns) <= set(table.columns):
        cells = matrix(table, list(columns))
        complete = np.isfinite(y) & ~np.isnan(cells).any(axis=1)
        columns, readings = dict(zip(columns, cells[complete].T, strict=True)), y[complete]
    yield _pareto_plot(ranking)
    yield _curves_plot(ranking, columns, readings)
    yield from drawing.prefix_titles("Best formula", formula_plots(found.best, table, y))


def _pareto_plot(ranking: Ranking) -> Plot:
    """Plot each formula's error against its number of parameters, with the Pareto front."""
    figure, axes = new_figure(FULL, 3.2)
    sizes = np.array([one.candidate.n_parameters for one in ranking.entries])
    errors = np.array([one.rmse for one in ranking.entries])
    steps = np.unique(sizes)
    axes.plot(steps, [errors[sizes <= size].min() for size in steps], color=FAINT, zorder=1)
    for verdict, shade in reversed(_COLOURS.items()):
        if (own := np.array([one.verdict == verdict for one in ranking.entries])).any():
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
    axes.set(xlabel="parameters", ylabel=f"RMSE of {label(ranking.target)}")
    add_legend_above(figure, axes)
    caption = (
        "Each formula's error, numbered as in the table. Where the line levels off, more "
        "parameters would only follow the noise."
    )
    return Plot("sizes", "Error against size", caption, figure)


def _curves_plot(ranking: Ranking, columns: Mapping[str, np.ndarray], y: np.ndarray) -> Plot:
    """Plot the leading formulas along each column that one of them uses."""
    entries = enumerate(ranking.entries, 1)
    ranks = [rank for rank, one in entries if rank <= _MIN_CURVES or one.verdict != "worse"]
    leading = {rank: ranking.entries[rank - 1].candidate for rank in ranks[:_MAX_CURVES]}
    used = {name for one in leading.values() for name in one.expression.names("column")}
    names = [name for name in columns if name in used] or list(columns)[:1]
    figure, grid = drawing.new_panels(len(names), height=4.1 if len(names) == 1 else 2.6)
    for axes, name in zip(grid, names, strict=True):
        _draw_formulas(axes, leading, columns, y, name, len(grid))
    if (gap := ranking.disagreement) and gap.noises >= 1 and len(names) == 1:
        grid[0].axvline(gap.place[names[0]], color=RED, ls=":", label="measure next")
    grid[0].set_ylabel(label(ranking.target))
    add_legend_above(figure, grid[0])
    caption = "The shaded ends lie beyond the data, where formulas that fit alike may part."
    if len(names) > 1:
        caption += " The other columns are held at their medians, and the readings moved to match."
    return Plot("formulas", "The leading formulas", caption, figure)


@np.errstate(all="ignore")
def _draw_formulas(
    axes: Axes,
    formulas: Mapping[int, Candidate],
    columns: Mapping[str, np.ndarray],
    y: np.ndarray,
    column: str,
    n_panels: int,
) -> None:
    """Draw formulas, keyed by rank, along one column, with the best formula's partial residuals."""
    x, (low, high) = columns[column], extended_range(columns[column])
    least = Scale.of(x).least
    scale = Scale(low, high, least and least / 2)
    scale.apply(axes, "x", max_ticks=9 if n_panels == 1 else 4)
    held = {name: np.median(values) for name, values in columns.items() if name != column}
    rows, best = drawing.sample_rows(y), formulas[1]
    fitted = best.at({name: values[rows] for name, values in columns.items()})
    partial = best.at({column: x[rows], **held}) + y[rows] - fitted
    draw_points(axes, x[rows], partial, crowd=len(rows) * n_panels)
    grid = scale.grid(_CURVE_POINTS)
    curves = [one.at({column: grid, **held}) for one in formulas.values()]
    for rank, curve in zip(formulas, curves, strict=True):
        style: dict[str, Any] = {"lw": 1.8, "zorder": 3} if rank == 1 else {"lw": 1.1}
        axes.plot(grid, curve, color=colour(rank - 1), label=f"formula {rank}", **style)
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


def candidates_plot(summary: Mapping[str, Any]) -> Plot:
    """Return a plot of each candidate's error or AICc, with its verdict."""
    rows = summary["candidates"]
    figure, axes = new_figure(FULL, 0.9 + 0.34 * len(rows))
    if summary["decided_by"] == "folds":
        key, name = ("log_loss", "log loss") if "log_loss" in rows[0] else ("rmse", "RMSE")
        values, errors = (np.array([row[k] for row in rows], float) for k in (key, f"{key}_stderr"))
        axes.set_xlabel(f"held-out {name} of {label(summary['target'])}")
        caption = "Each model's error on the same held-out rows, with one standard error each way."
    else:
        values, errors = np.array([row["aicc"] for row in rows], float), np.zeros(len(rows))
        values -= np.fmin.reduce(values)
        axes.set_xlabel("AICc above the best")
        caption = "There are too few rows for folds, so AICc decides."
    axes.update_datalim([(0, 0)])
    colours = [_COLOURS[row["verdict"]] for row in rows]
    drawing.draw_intervals(axes, values, values - errors, values + errors, colours)
    drawing.label_rows(axes, [row["name"] for row in rows], most=44)
    for position, row in enumerate(rows):
        color, weight = (BLUE, "bold") if row["verdict"] == "recommended" else (MUTED, "normal")
        text = axes.text(1.01, position, row["verdict"], transform=axes.get_yaxis_transform())
        text.set(va="center", color=color, weight=weight)
    return Plot("candidates", "The candidates", f"{caption} Lower is better.", figure)
