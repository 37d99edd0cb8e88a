"""The plots of a fitted formula or system of equations, single or by group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.container import ErrorbarContainer
from matplotlib.ticker import PercentFormatter

from steadfit.core.text import counted
from steadfit.formula.plotting import FitView, Group, Response
from steadfit.report import drawing
from steadfit.report.chart import MAX_SERIES, Chart
from steadfit.report.drawing import FULL, HALF, Plot, add_legend_above, new_figure, sampling_note
from steadfit.report.names import PlotName
from steadfit.report.renderers.matplotlib import (
    draw_fit,
    draw_residuals,
    legend_keys,
    sample_readings,
)
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, MUTED, RED, colour, label

# Enough for a curve with a hundred swings or a narrow peak.
_CURVE_POINTS = 1200
# Limits on the groups in one plot, the responses and columns with a panel, and parameters shown.
_MAX_GROUPS, _MAX_RESPONSES, _MAX_COLUMNS, _MAX_PARAMETERS = 8, 12, 9, 30
# An interval wider than this, as a share of its value, runs off the plot.
_WIDEST_INTERVAL = 1.5
# The most groups that get a panel each and a line each, and the most quantities that get a panel.
_MAX_PANELS, _MAX_ROWS, _MAX_QUANTITIES = 24, 30, 6
_PANEL_POINTS = 200
_SPECIAL: dict[str, tuple[PlotName, str, str]] = {
    "nyquist": ("nyquist", "Nyquist plot", "The imaginary part against the real, on equal scales."),
    "probability": (
        "probability",
        "Probability plot",
        "The failures should follow their line. Their heights allow for the survivors, which are "
        "marked along the top. A band is the 95% interval of the life at each share.",
    ),
}


def formula_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    """Yield a formula's plots, the fit first. Without the `table` they show no readings."""
    fit = FitView.of(model, table, y)
    first = fit.responses[0]
    is_few = fit.n_groups <= _MAX_GROUPS
    if (is_few and (first.is_system or first.column)) or (first.is_system and not first.readings):
        groups = sorted(fit.worst_groups(_MAX_GROUPS))
        log_y = False if first.has_peaks and not fit.is_grouped else None
        charts = [
            Chart.of_responses([one], groups, log_y=log_y, n_points=_CURVE_POINTS).legible()
            for one in fit.responses[:_MAX_RESPONSES]
        ]
        yield from _fit_plot(fit, charts)
        if charts[0].n_series > MAX_SERIES:
            charts = list(map(Chart.of_residuals, fit.responses[:_MAX_RESPONSES]))
    else:
        shown = fit.responses[:_MAX_RESPONSES]
        charts = [Chart.of_residuals(one if one.columns else _by_row(one)) for one in shown]
        if first.columns and not fit.is_grouped:
            yield _partial_effects_plot(first)
            yield from _agreement_plot(charts[0])
    yield from _special_plot(fit)
    if fit.is_grouped and (first.readings or (first.column and not first.is_system)):
        yield _group_panels_plot(fit)
    if charts := [chart for chart in charts if chart.n_readings]:
        is_half = first.column is None and len(first.columns) > 1 and not first.is_system
        yield _residual_plot(charts, is_half)
    if len(fit.cost_history):
        yield _cost_plot(fit.cost_history)
    yield from _group_parameters_plot(fit) if fit.is_grouped else _parameter_plot(fit)


def _fit_plot(fit: FitView, charts: Sequence[Chart]) -> Iterator[Plot]:
    """Yield the readings, curves and bands in a panel for each response, if there are any."""
    charts = [one for one in charts if one.n_readings or any(s.trace for s in one.series)]
    if not charts:
        return
    figure, grid = drawing.new_panels(len(charts), 2, 3.0 if charts[1:] else 4.1)
    for axes, chart in zip(grid, charts, strict=True):
        draw_fit(axes, chart, max_ticks=6 if charts[1:] else 9)
    series = charts[0].series
    if len(series) > 1:
        figure.legend(**legend_keys(charts[0]), loc="outside right upper")
        caption = "Each curve, with its 95% confidence band."
        keys = zip(*grid[0].get_legend_handles_labels(), strict=True)
        if errors := [text for handle, text in keys if isinstance(handle, ErrorbarContainer)]:
            caption += f" Error bars: {errors[0]}."
    else:
        add_legend_above(figure, grid[0])
        caption = "The curve over the range that was fitted."
        if readings := series[0].readings:
            caption = (
                "The true curve should lie in the darker band, and 95% of readings in the lighter "
                f"one.{sampling_note(len(sample_readings(readings)), len(readings))}"
            )
    first, trace = fit.responses[0], series[0].trace
    if first.has_peaks and trace and not (fit.is_grouped or first.is_system):
        _draw_peaks(grid[0], trace.x, *first.peaks(trace.x))
        caption += " Each peak is drawn alone on the dashed baseline, and numbered as in the table."
    if (count := charts[0].n_series) > len(series):
        caption += f" These are the first {len(series)} of {count:,} curves."
    elif fit.n_groups > _MAX_GROUPS:
        caption += f" These are the worst {_MAX_GROUPS} groups."
    if len(fit.responses) > _MAX_RESPONSES:
        caption += f" These are the first {_MAX_RESPONSES} responses."
    yield Plot("fit", "The fits" if fit.is_grouped else "The fit", caption, figure)


def _special_plot(fit: FitView) -> Iterator[Plot]:
    """Yield the Nyquist plot of a complex response, or the probability plot of life data."""
    responses = fit.responses
    if not all((one.complex_parts or one.is_life) and one.readings for one in responses):
        return
    curves = Chart.of_responses(responses, sorted(fit.worst_groups(_MAX_GROUPS)))
    if chart := curves.as_nyquist(responses) or curves.as_probability(responses):
        figure, axes = new_figure(FULL, 4.1)
        draw_fit(axes, chart)
        if keys := legend_keys(chart):
            figure.legend(**keys, loc="outside right upper")
        yield Plot(*_SPECIAL[chart.kind], figure)


def _draw_peaks(axes: Axes, x: np.ndarray, baseline: np.ndarray, tops: list[np.ndarray]) -> None:
    axes.plot(x, baseline, color=MUTED, linewidth=0.9, linestyle="--")
    for number, top in enumerate(tops, 1):
        heights, shade = np.nan_to_num(np.abs(top - baseline)), colour(number)
        axes.fill_between(x, baseline, top, color=to_rgba(shade, 0.3), linewidth=0, zorder=1)
        # The outline stops where it would only hide the baseline.
        axes.plot(x, np.where(heights > 0.005 * heights.max(), top, np.nan), color=shade, lw=1)
        summit = heights.argmax()
        middle = (baseline[summit] + top[summit]) / 2
        axes.text(x[summit], middle, str(number), ha="center", va="center", weight="bold")


def _partial_effects_plot(response: Response) -> Plot:
    """Draw partial residual plots: the curve along each column, with the others held fixed."""
    names, shown = response.columns, replace(response, readings=sample_readings(response.readings))
    figure, grid = drawing.new_panels(min(len(names), _MAX_COLUMNS), height=2.6, share_y=True)
    crowd = len(shown.readings) * len(grid)
    for axes, name in zip(grid, names, strict=False):
        chart = Chart.of_responses([shown.partial_effect(name)], [Group()], log_y=False).legible()
        draw_fit(axes, chart, max_ticks=4, crowd=crowd, error_bars=False, prediction_band=False)
        axes.set(xlabel=label(name, 28), ylabel="")
    figure.supylabel(label(response.name), size=9)
    if keys := legend_keys(chart):
        figure.legend(**keys, loc="outside right upper")
    caption = "The curve and its 95% confidence band along each column, with the others at "
    if response.readings:
        caption += "their medians. Each point is the curve plus one row's residual."
    else:
        caption += "the middle of their ranges."
    if chart.n_series > MAX_SERIES:
        caption += f" These are the first {MAX_SERIES} of {chart.n_series:,} curves."
    if len(names) > len(grid):
        caption += f" These are the first {len(grid)} of {len(names)} columns."
    return Plot("fit", "The fit", caption, figure)


def _agreement_plot(chart: Chart) -> Iterator[Plot]:
    if readings := chart.series[0].readings:
        figure, (axes,) = drawing.new_panels(1, height=3.2, width=HALF)
        draw_fit(axes, chart, max_ticks=5)
        note = sampling_note(len(sample_readings(readings)), len(readings))
        caption = f"A perfect fit lies on the line.{note}"
        yield Plot("predicted", "Actual against fitted", caption, figure)


def _by_row(response: Response) -> Response:
    """Return the response with the row number as its x axis, for a formula that reads no column."""
    rows = pd.DataFrame({"row": np.arange(len(response.readings)) + 1})
    return replace(response, column="row", readings=replace(response.readings, inputs=rows))


def _residual_plot(charts: Sequence[Chart], is_half: bool) -> Plot:
    width, height = (HALF, 3.2) if is_half else (FULL, 2.2)
    figure, grid = drawing.new_panels(len(charts), 2, height, width=width)
    for axes, chart in zip(grid, charts, strict=True):
        draw_residuals(axes, chart, max_ticks=6 if is_half or charts[1:] else 9)
        if charts[1:]:
            axes.set_title(label(chart.y_name, 28))
    if len(charts[0].series) > 1:
        points = [replace(one, population=None) for one in charts[0].series]
        figure.legend(**legend_keys(replace(charts[0], series=points)), loc="outside right upper")
    caption = (
        "They should scatter evenly about zero. A wave or a bend means that the formula lacks "
        "something, and a funnel that the noise is not constant."
    )
    return Plot("residuals", "Residuals", caption, figure)


def _cost_plot(history: np.ndarray) -> Plot:
    figure, axes = new_figure(HALF, 2.6)
    costs = np.where(np.abs(history) < 1e300, history, np.nan)
    Scale.of(costs).apply(axes, "y", max_ticks=6)
    axes.plot(costs, color=BLUE)
    axes.set(xlabel="step", ylabel="cost")
    return Plot("descent", "The descent", "The cost should level off before the last step.", figure)


def _parameter_plot(fit: FitView) -> Iterator[Plot]:
    """Yield a plot of each parameter's 95% interval relative to its value, on one shared axis."""
    estimates = {name: value for name, value in fit.estimates().items() if np.abs(value) > 0}
    if not (names := list(estimates)[:_MAX_PARAMETERS]):
        return
    values = np.array([estimates[name] for name in names])
    ends = np.concatenate([fit.intervals(name) for name in names])
    shares = np.where(np.isnan(ends), [-np.inf, np.inf], (ends - values) / np.abs(values))
    wide = (np.abs(shares) > 1).any(axis=1)
    lower, upper = np.clip(shares, -_WIDEST_INTERVAL, _WIDEST_INTERVAL).T
    figure, axes = new_figure(FULL, 0.8 + 0.24 * len(names))
    colours = np.where(wide, colour(4), BLUE)
    drawing.draw_intervals(axes, np.zeros(len(names)), lower, upper, colours)
    drawing.label_rows(axes, names)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("95% interval, relative to the value")
    caption = "A short line is a parameter that the data pins down."
    if wide.any():
        caption += " An orange one is uncertain by more than its own size, and may be cut off."
    yield Plot("parameters", "How well each parameter is known", caption, figure)


def _group_panels_plot(fit: FitView) -> Plot:
    """Plot the worst-fitting groups, a panel each: those with warnings come first."""
    groups = fit.worst_groups(_MAX_PANELS)
    whole = Chart.of_responses(fit.responses[:MAX_SERIES], groups, n_points=_PANEL_POINTS)
    charts = list(whole.panels().values())
    figure, grid = drawing.new_panels(len(groups), across=4, height=1.85 if groups[4:] else 2.3)
    for axes, group, chart in zip(grid, groups, charts, strict=True):
        if group.warnings and chart.series[0].colour == INK:
            chart = replace(chart, series=[replace(chart.series[0], curve_colour=RED)])
        draw_fit(axes, chart, max_ticks=4, crowd=whole.n_readings)
        # A subject's curve borrows from the others, so its own R² says little.
        has_r2 = np.isfinite(group.r2) and not chart.series[0].population
        detail = label(group.warnings, 26) or (f"R² {group.r2:.4f}" if has_r2 else "")
        title = f"{label(group.name, 22)}\n{detail}".strip()
        axes.set_title(title, color=RED if group.warnings else INK, size=8.5)
        axes.set(xlabel="", ylabel="")
        axes.tick_params(labelsize=7.5)
    figure.supxlabel(label(charts[0].x_name), size=9)
    figure.supylabel(label(charts[0].y_name), size=9)
    if keys := legend_keys(*charts):
        figure.legend(**keys, loc="outside upper right", ncols=6)
    caption = "Groups with a warning come first, and then those that fit worst."
    if len(groups) < fit.n_groups:
        caption += f" These are the worst {len(groups)} of {counted(fit.n_groups, 'group')}."
    return Plot("groups", "Each group, worst first", caption, figure)


def _group_parameters_plot(fit: FitView) -> Iterator[Plot]:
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
            lower, upper = fit.intervals(name).T
            # A warned group's interval may be so wide that it would flatten the others.
            colours, in_view = np.where(warned, RED, BLUE), ~warned | warned.all()
            drawing.draw_intervals(axes, values, lower, upper, colours, in_view)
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


def _draw_histogram(axes: Axes, values: np.ndarray) -> None:
    if len(values):
        low, high = np.quantile(values, [0.01, 0.99])
        margin = max(0.01 * (high - low), 1e-9 * abs(high)) or 1
        axes.hist(values, 24, range=(low - margin, high + margin), color=BLUE)
