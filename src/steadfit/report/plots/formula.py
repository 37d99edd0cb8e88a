"""The plots of one formula fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import PercentFormatter

from steadfit.formula.curves.batch import Batch
from steadfit.formula.inference.shape_measures import peaks_of
from steadfit.formula.language.expression import evaluate
from steadfit.report import drawing
from steadfit.report.curves import (
    Trace,
    draw_curve,
    draw_readings,
    mark_bounds,
    mark_outliers,
    reading_scale,
)
from steadfit.report.drawing import FULL, HALF, Plot, canvas, dots, legend_above, sampling_note
from steadfit.report.plots.systems import is_drawn_by_response, response_plots
from steadfit.report.readings import Readings
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, MUTED, colour, label

# Enough for a curve with a hundred swings or a narrow peak.
_CURVE_POINTS = 1200
_MOST_PANELS, _MOST_PARAMETERS = 9, 30
# An interval wider than this, as a share of its value, runs off the plot.
_WIDEST_INTERVAL = 1.5


def formula_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    if is_drawn_by_response(model):
        yield from response_plots(model, table, y)
        yield from _parameter_plot(model)
        return
    readings = Readings.of(model, table, y)
    columns = model.fitted.spec.curve.columns
    if len(columns) == 1:
        yield fit_plot(model, readings)
    elif columns:
        yield _effects_plot(model, readings)
    if readings and len(columns) > 1:
        yield agreement_plot(model, readings)
    if readings:
        yield residual_plot(model, readings)
    if len(model.cost_history_):
        yield _cost_plot(model.cost_history_)
    yield from _parameter_plot(model)


def fit_plot(model: Any, readings: Readings | None) -> Plot:
    spec = model.fitted.spec
    (column,) = spec.curve.columns
    figure, axes = canvas(FULL, 4.3)
    along = Scale.of(readings.x(column)) if readings else Scale(*model.fitted.fits.ranges[0][0])
    trace = Trace.beside(model, column, along.grid(_CURVE_POINTS), {}, readings)
    along.apply(axes, "x")
    caption = "The curve over the range that was fitted."
    if readings:
        shown = readings.shown()
        if not peaks_of(spec):
            reading_scale(readings.y).apply(axes, "y")
        draw_readings(axes, shown.x(column), shown)
        caption = (
            "The true curve should lie in the darker band, and 95% of readings in the lighter one."
            + sampling_note(len(shown), len(readings))
        )
    draw_curve(axes, trace)
    legend_above(figure, axes)
    caption += _draw_peaks(axes, model, trace)
    axes.set(xlabel=label(column), ylabel=label(spec.equation.target))
    return Plot("fit", "The fit", caption, figure)


def _draw_peaks(axes: Axes, model: Any, trace: Trace) -> str:
    """Each peak alone, standing on the background that the rest of the formula gives."""
    spec = model.fitted.spec
    peaks = peaks_of(spec)
    if not peaks:
        return ""
    x, columns = trace.x[None], {spec.curve.columns[0]: trace.x}
    alone = [
        evaluate(peak.curve, spec.curve.by_name(model.fitted.fits.params), columns)
        for peak in peaks
    ]
    rest = spec.curve.values(model.fitted.fits.params, Batch.at(x)) - np.sum(alone, axis=0)
    background = spec.in_target_units(rest, x)
    axes.plot(trace.x, background, color=MUTED, linewidth=0.9, linestyle="--")
    for number, heights in enumerate(alone, 1):
        top, shade = spec.in_target_units(rest + heights, x), colour(number)
        axes.fill_between(
            trace.x, background, top, color=to_rgba(shade, 0.3), linewidth=0, zorder=1
        )
        axes.plot(trace.x, np.where(_is_visible(heights), top, np.nan), color=shade, linewidth=1)
        summit = np.nan_to_num(np.abs(heights)).argmax()
        middle = (background[summit] + top[summit]) / 2
        axes.text(trace.x[summit], middle, str(number), ha="center", va="center", weight="bold")
    return " Each peak is drawn alone on the dashed background, and numbered as in the table."


def _is_visible(heights: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(heights) > 0.005 * np.nan_to_num(np.abs(heights)).max())


def _effects_plot(model: Any, readings: Readings | None) -> Plot:
    spec, ranges = model.fitted.spec, model.fitted.fits.ranges[0]
    names = spec.curve.columns
    shown = readings.shown() if readings else None
    middles = [np.median(shown.x(name)) for name in names] if shown else ranges.mean(axis=1)
    usual = dict(zip(names, middles, strict=True))
    figure, grid = drawing.panels(min(len(names), _MOST_PANELS), height=2.6, share_y=True)
    for axes, name, ends in zip(grid, names, ranges, strict=False):
        along = Scale.of(shown.x(name)) if shown else Scale(*ends)
        along.apply(axes, "x", most_ticks=4)
        if shown:
            x = shown.x(name)
            moved = model.predict(pd.DataFrame({**usual, name: x})) + shown.y - shown.predicted
            dots(axes, x, moved, crowd=len(x) * len(grid))
        draw_curve(axes, Trace.of(model, name, along.grid(200), usual), outer=False)
        axes.set_xlabel(label(name, 28))
    figure.supylabel(label(spec.equation.target), size=9)
    where = "their medians" if shown else "the middle of their ranges"
    caption = (
        f"The curve and its 95% confidence band along each column, with the others at {where}."
    )
    if shown:
        caption += " Each point is the curve plus one row's residual."
    if len(names) > len(grid):
        caption += f" These are the first {len(grid)} of {len(names)} columns."
    return Plot("fit", "The fit", caption, figure)


def agreement_plot(model: Any, readings: Readings) -> Plot:
    shown, target = readings.shown(), label(model.fitted.spec.equation.target, 28)
    figure, axes = canvas(HALF)
    drawing.agreement(axes, shown.y, shown.predicted)
    axes.set(xlabel=f"actual {target}", ylabel=f"fitted {target}")
    axes.locator_params(nbins=5)
    caption = "A perfect fit lies on the line." + sampling_note(len(shown), len(readings))
    return Plot("predicted", "Fitted against actual", caption, figure)


def residual_plot(model: Any, readings: Readings) -> Plot:
    shown, columns = readings.shown(), model.fitted.spec.curve.columns
    figure, axes = canvas(HALF) if len(columns) > 1 else canvas(FULL, 2.3)
    if len(columns) == 1:
        x, name = shown.x(columns[0]), label(columns[0])
        Scale.of(x).apply(axes, "x")
    elif columns:
        x, name = shown.predicted, f"fitted {label(model.fitted.spec.equation.target, 28)}"
        axes.locator_params(nbins=5)
    else:
        x, name = np.arange(len(shown)) + 1, "row"
    axes.axhline(0, color=BLUE, linewidth=1.2)
    dots(axes, x[shown.sides == 0], shown.residuals[shown.sides == 0])
    mark_bounds(axes, x, shown.residuals, shown.sides, MUTED)
    mark_outliers(axes, x, shown.residuals, shown)
    axes.set(xlabel=name, ylabel=shown.residual_label)
    caption = (
        "They should scatter evenly about zero. A wave or a bend means that the formula lacks "
        "something, and a funnel that the noise is not constant."
    )
    return Plot("residuals", "Residuals", caption, figure)


def _cost_plot(history: np.ndarray) -> Plot:
    figure, axes = canvas(HALF, 2.6)
    costs = np.where(np.abs(history) < 1e300, history, np.nan)
    Scale.of(costs).apply(axes, "y", most_ticks=6)
    axes.plot(costs, color=BLUE)
    axes.set(xlabel="step", ylabel="cost")
    return Plot("descent", "The descent", "The cost should level off before the last step.", figure)


def _parameter_plot(model: Any) -> Iterator[Plot]:
    """Each interval as a share of its value, so that parameters in any units share one axis."""
    summary = model.summary()
    values = {n: v for n, v in summary["params"].items() if v and n not in summary["fixed"]}
    names = list(values)[:_MOST_PARAMETERS]
    if not names:
        return
    found = np.array([values[name] for name in names])[:, None]
    ends = np.array([summary["intervals"][name] for name in names], dtype=float)
    shares = np.where(np.isnan(ends), [-np.inf, np.inf], (ends - found) / np.abs(found))
    wide = (np.abs(shares) > 1).any(axis=1)
    lower, upper = np.clip(shares, -_WIDEST_INTERVAL, _WIDEST_INTERVAL).T
    figure, axes = canvas(FULL, 0.8 + 0.24 * len(names))
    drawing.intervals(axes, np.zeros(len(names)), lower, upper, np.where(wide, colour(4), BLUE))
    drawing.name_rows(axes, names)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("95% interval, relative to the value")
    caption = "A short line is a parameter that the data pins down."
    if wide.any():
        caption += " An orange one is uncertain by more than its own size, and may be cut off."
    yield Plot("parameters", "How well each parameter is known", caption, figure)
