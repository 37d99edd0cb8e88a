"""A chart on Matplotlib's axes, for the report and for the paper's figure."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from steadfit.core.data.censoring import ABOVE, BELOW
from steadfit.formula.readings import Readings
from steadfit.report.chart import Chart, Series
from steadfit.report.drawing import draw_points, draw_rings, sample_rows
from steadfit.report.style import BLUE, INK, MUTED, RED, label

# Error bars for more readings, or sets of replicates, than this would merge into a smear.
_MAX_BARS = 150
# A band may stretch the axis by this share of the range of the readings and curves.
_BAND_ROOM = 0.35
_CROSS: dict[str, Any] = {"marker": "x", "color": MUTED, "markersize": 4, "mew": 0.8, "ls": ""}
_Marks = dict[int, tuple[str, str]]
# The marker and the legend of a censored reading, which lies along y or, for a life, along x.
_LIMITS: _Marks = {BELOW: ("v", "below a limit"), ABOVE: ("^", "above a limit")}
_LIFE_LIMITS: _Marks = {BELOW: ("<", "failed earlier"), ABOVE: (">", "survived")}
_POPULATION: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": (0, (3.5, 2))}


def draw_fit(
    axes: Axes,
    chart: Chart,
    *,
    max_ticks: int = 9,
    crowd: int = 0,
    error_bars: bool = True,
    prediction_band: bool = True,
    curve_width: float = 1.6,
) -> None:
    """Draw a chart's readings, curves and bands. Only a lone curve gets a prediction band.

    `crowd` is the number of points in all the figure's panels, which sets the size of the markers.
    """
    chart.x_scale.apply(axes, "x", max_ticks)
    chart.y_scale.apply(axes, "y", max_ticks)
    crowd = max(crowd, chart.n_readings)
    for series in filter(lambda one: one.readings, chart.series):
        shown = sample_readings(series.readings)
        x, exact = shown.x(chart.column), shown.sides == 0
        if error_bars and chart.column and chart.kind == "curve":
            _draw_with_error_bars(axes, x, shown, series, crowd)
        else:
            draw_points(
                axes,
                x[exact],
                shown.y[exact],
                series.colour,
                crowd,
                label="readings",
                marker=series.marker,
            )
        _mark_censored_and_outliers(axes, x, shown.y, shown, series.colour, _limits(chart))
    for shown in map(sample_readings, chart.left_out):
        axes.plot(shown.x(chart.column), shown.y, **_CROSS)
    if chart.column is None and chart.n_readings:
        identity = chart.x_scale.grid(50)
        axes.plot(identity, identity, color=BLUE, linewidth=1.2)
    _draw_curves(axes, chart, prediction_band and len(chart.series) == 1, curve_width)
    axes.set(xlabel=label(chart.x_name), ylabel=label(chart.y_name))
    if chart.y_ticks:
        axes.set_yticks(list(chart.y_ticks.values()), list(chart.y_ticks))
    if chart.kind == "nyquist":  # An arc must look round.
        axes.set_aspect("equal", adjustable="datalim")


def draw_residuals(axes: Axes, chart: Chart, *, max_ticks: int = 9, **style: Any) -> None:
    """Draw a chart's residuals about a line at zero. `style` sets the look of the points."""
    chart.x_scale.apply(axes, "x", max_ticks)
    for series in chart.series:
        shown = sample_readings(series.readings)
        x, y, exact = shown.x(chart.column), shown.residuals, shown.sides == 0
        draw_points(
            axes, x[exact], y[exact], series.colour, chart.n_readings, marker=series.marker, **style
        )
        _mark_censored_and_outliers(axes, x, y, shown, series.colour, _LIMITS)
    axes.axhline(0, color=BLUE if len(chart.series) == 1 else MUTED, linewidth=1, zorder=1.9)
    axes.set(xlabel=label(chart.x_name), ylabel=label(chart.residual_name))


def legend_keys(*charts: Chart) -> dict[str, Any]:
    """Return the arguments for a legend of these charts, or none if it would be empty.

    It has each series if there are several, the population's curve, and any special markers.
    """
    series = {one.name: one for chart in charts for one in chart.series}
    named = list(series.values()) if len(series) > 1 else []
    keys: list[tuple[str, dict[str, Any]]] = [
        (label(one.name, 30), {"color": one.colour, "marker": one.marker, "ms": 4}) for one in named
    ]
    if any(one.population for one in series.values()):
        keys += [] if named else [("individual", {"color": BLUE})]
        keys.append(("population", _POPULATION))
    for side, (marker, text) in _limits(charts[0]).items():
        if any((one.readings.sides == side).any() for chart in charts for one in chart.series):
            keys.append(
                (text, {"color": INK, "marker": marker, "fillstyle": "none", "ls": "", "ms": 5})
            )
    if any(len(one) for chart in charts for one in chart.left_out):
        keys.append(("left out", _CROSS))
    arguments = {
        "handles": [Line2D([], [], **look) for _, look in keys],
        "labels": [text for text, _ in keys],
        "title": label(charts[0].legend_title, 28) if named else None,
        "alignment": "left",
    }
    return arguments if keys else {}


def sample_readings(readings: Readings) -> Readings:
    """Return as many readings as a plot can show, with the most extreme among them."""
    return readings.take(sample_rows(readings.y, readings.residuals))


def _limits(chart: Chart) -> _Marks:
    return _LIFE_LIMITS if chart.kind == "probability" else _LIMITS


def _draw_with_error_bars(
    axes: Axes, x: np.ndarray, readings: Readings, series: Series, crowd: int
) -> None:
    """Draw readings with the mean and standard error of replicates, or else with their known σ."""
    exact, color, marker = readings.sides == 0, series.colour, series.marker
    x, readings = x[exact], readings.take(exact)
    y, few = readings.y, len(readings) <= _MAX_BARS
    if few and np.isfinite(readings.x_sigma).any():
        axes.errorbar(x, y, xerr=readings.x_sigma, fmt="none", color=color, elinewidth=1)
    sets = pd.Series(y).groupby(x).agg(["mean", "sem", "count"])
    style: dict[str, Any] = {"color": color, "fmt": marker, "markersize": 4, "elinewidth": 1}
    # Beside censored readings, the mean of the others would be biased.
    if exact.all() and len(sets) <= _MAX_BARS and 2 * (sets["count"] > 1).sum() >= len(sets) > 0:
        draw_points(axes, x, y, color, crowd, alpha=0.25, markersize=3, marker=marker)
        errors, text = sets["sem"].fillna(0), "mean ± SE of replicates"
        axes.errorbar(sets.index, sets["mean"], errors, capsize=2.5, label=text, **style)
    elif few and np.isfinite(readings.sigma).any():
        axes.errorbar(x, y, readings.sigma, label="readings ± σ", **style)
    else:
        draw_points(axes, x, y, color, crowd, label="readings", marker=marker)


def _mark_censored_and_outliers(
    axes: Axes, x: np.ndarray, y: np.ndarray, readings: Readings, color: str, marks: _Marks
) -> None:
    """Draw each censored reading as a triangle that points past its limit, and ring outliers."""
    for side, (marker, text) in marks.items():
        if (own := readings.sides == side).any():
            axes.plot(x[own], y[own], marker, color=color, fillstyle="none", ms=5, label=text)
    if 0 < readings.outlying.sum() <= _MAX_BARS:
        draw_rings(axes, x[readings.outlying], y[readings.outlying], RED, "outliers")


def _draw_curves(axes: Axes, chart: Chart, prediction_band: bool, width: float) -> None:
    """Draw the curves and their bands, which run off the plot if they are very wide."""
    curves = [(one.trace, one.curve_colour) for one in chart.series if one.trace]
    for trace in filter(None, (one.population for one in chart.series)):
        axes.plot(trace.x, trace.y, label="population", zorder=2.4, **_POPULATION)
    for trace, color in curves:
        axes.plot(trace.x, trace.y, color=color, lw=width, label="fitted curve", zorder=2.5)
    low, high = axes.dataLim.intervaly
    if not np.isfinite([low, high]).all():
        return
    room = _BAND_ROOM * (high - low) or np.inf
    near, far = (low - room, high + room), (low - 1e3 * room, high + 1e3 * room)
    if chart.y_scale.is_log:
        near, far = (max(low, 0) / 2, high * 2), (max(low, 0) / 1e6, high * 1e6)
    for trace, color in curves:
        bands = [
            (trace.confidence, 0.15 if curves[2:] else 0.25, "confidence"),
            (trace.prediction, 0.1, "prediction"),
        ]
        for band, opacity, kind in bands if prediction_band else bands[:1]:
            if np.isnan(band).all():
                continue
            shade, text = to_rgba(color, opacity), f"95% {kind} band"
            in_view, (lower, upper) = axes.dataLim.frozen(), np.clip(band, *far).T
            axes.fill_between(trace.x, lower, upper, color=shade, lw=0, label=text, zorder=1)
            axes.dataLim.set(in_view)
            axes.update_datalim(np.column_stack([trace.x.repeat(2), np.clip(band, *near).ravel()]))
