"""The plots of a formula that was fitted to each group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from steadfit.core.compute.caching import cached_property
from steadfit.core.text import counted
from steadfit.report import drawing
from steadfit.report.curves import Trace, draw_curve, draw_readings, reading_scale
from steadfit.report.drawing import FULL, Plot, canvas
from steadfit.report.plots.formula import residual_plot
from steadfit.report.plots.systems import is_drawn_by_response, response_plots
from steadfit.report.readings import Readings
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, RED, colour, label

# The most groups that share one plot, that get a plot each, and that get a line each.
_MOST_TOGETHER, _MOST_PANELS, _MOST_ROWS = 8, 24, 30
_MOST_QUANTITIES = 6
_PANEL_POINTS = 200


@dataclass(frozen=True)
class _Groups:
    model: Any
    readings: Readings | None

    @property
    def fitted(self) -> Any:
        return self.model.fitted

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.model.fitted.spec.curve.columns)

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.asarray(self.fitted.keys.find(self.readings.frame) if self.readings else [])

    def rows_of(self, group: int) -> Readings | None:
        if not self.readings:
            return None
        return self.readings.take(np.flatnonzero(self._codes == group)).shown()

    def draw(self, axes: Axes, group: int, color: str, crowd: int, alone: bool) -> None:
        """One group's readings and curve. `alone` adds the band for new readings."""
        (column,), own = self.columns, self.rows_of(group)
        if own:
            draw_readings(axes, own.x(column), own, INK if alone else color, crowd)
        if self.fitted.fits.fitted[group]:
            along = Scale.of(own.x(column)) if own else Scale(*self.fitted.fits.ranges[group, 0])
            key = self.fitted.keys.frame.iloc[[group]].to_dict("records")[0]
            trace = Trace.beside(self.model, column, along.grid(_PANEL_POINTS), key, own)
            draw_curve(axes, trace, color, outer=alone)


def group_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    if is_drawn_by_response(model):
        yield from response_plots(model, table, y)
        yield from [_parameters(model.fitted)] if model.fitted.own else ()
        return
    groups = _Groups(model, Readings.of(model, table, y))
    if len(groups.columns) == 1 and len(groups.fitted.keys) <= _MOST_TOGETHER:
        yield _together(groups)
    if len(groups.columns) == 1 or groups.readings:
        yield _worst_first(groups)
    if groups.readings:
        yield residual_plot(model, groups.readings)
    if groups.fitted.own:
        yield _parameters(groups.fitted)


def _together(groups: _Groups) -> Plot:
    (column,), readings = groups.columns, groups.readings
    figure, axes = canvas(FULL, 4.3)
    if readings:
        Scale.of(readings.x(column)).apply(axes, "x")
        reading_scale(readings.y).apply(axes, "y")
    names = groups.fitted.keys.names(range(len(groups.fitted.keys)))
    for group in range(len(names)):
        groups.draw(axes, group, colour(group), len(readings or ()), alone=False)
    handles = [Line2D([], [], color=colour(group), marker="o") for group in range(len(names))]
    figure.legend(handles, [label(name, 20) for name in names], loc="outside right upper")
    axes.set(xlabel=label(column), ylabel=label(groups.model.fitted.spec.equation.target))
    caption = "Each group's curve, with its 95% confidence band."
    if axes.containers:
        caption += f" Error bars: {axes.containers[0].get_label()}."
    return Plot("fit", "The fits", caption, figure)


def _worst_first(groups: _Groups) -> Plot:
    fitted, target = groups.fitted, label(groups.model.fitted.spec.equation.target)
    order = fitted.worst_first[:_MOST_PANELS]
    figure, grid = drawing.panels(len(order), across=4, height=1.85 if order[4:].size else 2.3)
    crowd = int(fitted.fits.quality.n_rows[order].sum())
    for axes, group, name in zip(grid, order, fitted.keys.names(order), strict=True):
        own, codes = groups.rows_of(group), fitted.codes[group]
        if len(groups.columns) == 1:
            if own:
                Scale.of(own.x(groups.columns[0])).apply(axes, "x", most_ticks=4)
                reading_scale(own.y).apply(axes, "y", most_ticks=4)
            groups.draw(axes, group, RED if codes else BLUE, crowd, alone=True)
        elif own:
            drawing.agreement(axes, own.y, own.predicted, crowd)
        verdict = label(codes, 26) or f"R² {fitted.fits.quality.r2[group]:.4f}"
        axes.set_title(f"{label(name, 22)}\n{verdict}", color=RED if codes else INK, size=8.5)
        axes.tick_params(labelsize=7.5)
    single = len(groups.columns) == 1
    figure.supxlabel(label(groups.columns[0]) if single else f"actual {target}", size=9)
    figure.supylabel(target if single else f"fitted {target}", size=9)
    caption = "Groups with a warning come first, and then the rest by R²."
    if len(order) < len(fitted.keys):
        caption += f" These are the worst {len(order)} of {counted(len(fitted.keys), 'group')}."
    return Plot("groups", "Each group, worst first", caption, figure)


def _parameters(fitted: Any) -> Plot:
    names, count = fitted.own[:_MOST_QUANTITIES], len(fitted.keys)
    few = count <= _MOST_ROWS
    figure, grid = drawing.panels(len(names), 4, 0.7 + 0.2 * count if few else 2.0, share_y=few)
    for axes, name in zip(grid, names, strict=True):
        values = fitted.estimates[name].value
        if few:
            colours = np.where(fitted.codes == "", BLUE, RED)
            Scale.of(values).apply(axes, "x", most_ticks=4)
            lower, upper = _within_reach(fitted, name)
            drawing.intervals(axes, values, lower, upper, colours)
            drawing.name_rows(axes, fitted.keys.names(range(count)), most=16)
        else:
            _histogram(axes, values[np.isfinite(values)])
        axes.set_xlabel(label(name, 22))
    if few:
        caption = "Each group's value, with its 95% interval. Groups with a warning are red."
    else:
        figure.supylabel("groups", size=9)
        caption = "The spread of the groups' values, without the outer 1% at each end."
    return Plot("parameters", "Parameters by group", caption, figure)


def _within_reach(fitted: Any, name: str) -> np.ndarray:
    """The intervals, with those of groups under a warning cut off where the others' end."""
    ends = fitted.ends(fitted.nodes[name], 0.95).T
    healthy = ends[:, fitted.codes == ""]
    if np.isfinite(healthy).any():
        low, high = np.nanmin(healthy), np.nanmax(healthy)
        ends[0, ends[0] < low], ends[1, ends[1] > high] = -np.inf, np.inf
    return ends


def _histogram(axes: Axes, values: np.ndarray) -> None:
    if len(values):
        low, high = np.quantile(values, [0.01, 0.99])
        margin = max(0.01 * (high - low), 1e-9 * abs(high)) or 1
        axes.hist(values, 24, range=(low - margin, high + margin), color=BLUE)
