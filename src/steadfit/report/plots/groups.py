"""The plots that only a fit by groups has."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from steadfit.core.text import counted
from steadfit.formula.plotting.fit import FitView
from steadfit.report import drawing
from steadfit.report.chart import Chart
from steadfit.report.drawing import Plot
from steadfit.report.renderers.matplotlib import draw_fit
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, RED, label

# The most groups that get a panel each and a line each, and the most quantities that get a panel.
_MAX_PANELS, _MAX_ROWS, _MAX_QUANTITIES = 24, 30, 6
_PANEL_POINTS = 200


def group_panels_plot(fit: FitView) -> Plot:
    """Plot each of the worst groups in a small panel of its own."""
    groups = fit.worst_groups(_MAX_PANELS)
    charts = [Chart.of_responses(fit.responses, [one], n_points=_PANEL_POINTS) for one in groups]
    figure, grid = drawing.new_panels(len(groups), across=4, height=1.85 if groups[4:] else 2.3)
    crowd = sum(chart.n_readings for chart in charts)
    for axes, group, chart in zip(grid, groups, charts, strict=True):
        if group.warnings:
            chart = replace(chart, series=[replace(chart.series[0], curve_colour=RED)])
        draw_fit(axes, chart, max_ticks=4, crowd=crowd)
        title = f"{label(group.name, 22)}\n{label(group.warnings, 26) or f'R² {group.r2:.4f}'}"
        axes.set_title(title, color=RED if group.warnings else INK, size=8.5)
        axes.set(xlabel="", ylabel="")
        axes.tick_params(labelsize=7.5)
    figure.supxlabel(label(charts[0].x_name), size=9)
    figure.supylabel(label(charts[0].y_name), size=9)
    caption = "Groups with a warning come first, and then the rest by R²."
    if len(groups) < fit.n_groups:
        caption += f" These are the worst {len(groups)} of {counted(fit.n_groups, 'group')}."
    return Plot("groups", "Each group, worst first", caption, figure)


def group_parameters_plot(fit: FitView) -> Iterator[Plot]:
    """Yield each group's estimates with their intervals or, for many groups, their histograms."""
    if not (estimates := list(fit.estimates().items())[:_MAX_QUANTITIES]):
        return
    groups, few = fit.first_groups(_MAX_ROWS), fit.n_groups <= _MAX_ROWS
    warned = np.array([bool(group.warnings) for group in groups])
    height = 0.7 + 0.2 * len(groups) if few else 2.0
    figure, grid = drawing.new_panels(len(estimates), 4, height, share_y=few)
    for axes, (name, values) in zip(grid, estimates, strict=True):
        if few:
            Scale.of(values).apply(axes, "x", max_ticks=4)
            lower, upper = _cut_off_intervals(fit.intervals(name), warned)
            drawing.draw_intervals(axes, values, lower, upper, np.where(warned, RED, BLUE))
            drawing.label_rows(axes, [group.name for group in groups], most=16)
        else:
            _draw_histogram(axes, values[np.isfinite(values)])
        axes.set_xlabel(label(name, 22))
    if few:
        caption = "Each group's value, with its 95% interval. Groups with a warning are red."
    else:
        figure.supylabel("groups", size=9)
        caption = "The spread of the groups' values, without the outer 1% at each end."
    yield Plot("parameters", "Parameters by group", caption, figure)


def _cut_off_intervals(ends: np.ndarray, warned: np.ndarray) -> np.ndarray:
    """Return the lower and upper ends, made infinite beyond those of the groups with no warning."""
    if np.isfinite(healthy := ends[~warned]).any():
        beyond = np.c_[ends[:, 0] < np.nanmin(healthy), ends[:, 1] > np.nanmax(healthy)]
        ends = np.where(beyond, [-np.inf, np.inf], ends)
    return ends.T


def _draw_histogram(axes: Axes, values: np.ndarray) -> None:
    if len(values):
        low, high = np.quantile(values, [0.01, 0.99])
        margin = max(0.01 * (high - low), 1e-9 * abs(high)) or 1
        axes.hist(values, 24, range=(low - margin, high + margin), color=BLUE)
