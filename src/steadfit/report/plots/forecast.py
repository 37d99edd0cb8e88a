"""The plots of a forecast: each series' past and future, and its error by horizon."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steadfit.cascade import CascadeRegressor
from steadfit.cascade.data.dataset import group_codes
from steadfit.cascade.evaluation.summary import naive_name
from steadfit.cascade.forecasting.future import series_names
from steadfit.cascade.forecasting.table import ForecastTable
from steadfit.cascade.serving.effects import axis_positions
from steadfit.cascade.settings import as_list
from steadfit.core.errors import SteadfitError
from steadfit.core.text import counted
from steadfit.report import drawing
from steadfit.report.drawing import Plot, add_legend_above
from steadfit.report.style import BLUE, INK, MUTED, label

_MOST_PANELS = 12
# The past is drawn for so many horizons, or for so many steps if that is longer.
_PAST_HORIZONS, _LEAST_PAST = 4, 48
# A line through more points than this has no marks on them.
_MOST_MARKED = 30


def forecast_plots(
    model: CascadeRegressor,
    forecast: ForecastTable | None,
    table: pd.DataFrame | None,
    y: np.ndarray | None,
) -> Iterator[Plot]:
    """Yield the plots of a model with a time. Without a `forecast`, it makes one if it can."""
    summary = model.summary()
    tests = summary.get("forecast") if model.fitted.forecaster else None
    if forecast is None:
        with suppress(SteadfitError):  # The times have no grid, or a column's future is unknown.
            season = model.future.calendar.seasons[:1] or [_LEAST_PAST / _PAST_HORIZONS]
            forecast = model.forecast_table(tests["reach"] if tests else round(*season))
    if forecast is not None:
        yield _future_plot(forecast, _past(model, table, y, model.future.calendar.steps))
    elif "held out" in (past := _past(model, table, y, axis_positions)):
        yield _held_out_plot(past, summary)
    if tests:
        yield _horizon_plot(tests, summary)


def _past(
    model: CascadeRegressor, table: pd.DataFrame | None, y: Any, place: Callable[[pd.Series], Any]
) -> pd.DataFrame:
    """Return the `series`, `time` and `value` of the table's rows, and of the model's own.

    `place` turns the times into positions.
    """
    time, forecaster, parts = model.summary()["time"], model.fitted.forecaster, []
    keys = forecaster.layout.keys if forecaster else as_list(model.fitted_settings_["group"])
    if table is not None and y is not None and time in model.used_columns:
        rows = model.select_inputs(table)
        rows = rows.assign(**{key: table[key].array for key in keys if key in table})
        own = {"series": _names(rows, keys), "time": place(rows[time]), "value": y}
        if len(held_out := getattr(model, "oof_prediction_", ())) == len(y):
            own["held out"] = held_out
        parts.append(pd.DataFrame(own))
    if forecaster and not (parts and "held out" in parts[0]):
        held, layout = forecaster.history(), forecaster.layout
        times = place(layout.calendar.times(held.step))
        names = _names(layout.series, keys)[held.series]
        parts.append(pd.DataFrame({"series": names, "time": times, "value": held.value}))
    empty = pd.DataFrame(columns=["series", "time", "value"])
    return pd.concat(parts or [empty], ignore_index=True).dropna(subset=["time", "value"])


def _names(rows: pd.DataFrame, keys: list[str]) -> np.ndarray:
    if (codes := group_codes(rows, keys := [key for key in keys if key in rows])) is None:
        return np.full(len(rows), "", dtype=object)
    firsts = rows.iloc[np.unique(codes, return_index=True)[1]]
    return np.array(series_names(firsts, keys), dtype=object)[codes]


def _panels(sizes: pd.Series, names: Mapping[str, Any]) -> tuple[Any, dict[str, Axes], str]:
    """Return a figure with a panel for each of the largest series, and a sentence on the rest."""
    shown = sizes.sort_values(ascending=False, kind="stable").index[:_MOST_PANELS]
    across = 1 if len(shown) <= 3 else 2 if len(shown) <= 8 else 3
    height = 3.0 if len(shown) == 1 else 1.9
    figure, grid = drawing.new_panels(len(shown), across, height)
    for axes, name in zip(grid, shown, strict=True):
        axes.set_title(label(name, 96 // across))
    figure.supylabel(label(names["target"]), size=9)
    figure.supxlabel(label(names["time"]), size=9)
    note = " Each series has its own scale, and the largest is first." * (len(shown) > 1)
    if rest := len(sizes) - len(shown):
        note += f" Not shown are {counted(rest, 'smaller series', 'smaller series')}."
    return figure, dict(zip(shown, grid, strict=True)), note


def _future_plot(forecast: ForecastTable, past: pd.DataFrame) -> Plot:
    known, horizon = forecast.model.future, forecast.horizon
    calendar, last = known.calendar, known.last_step
    later = forecast.table.iloc[:, -3:].set_axis(["value", "lower", "upper"], axis=1)
    later["series"] = _names(forecast.rows, known.keys)
    first = max(last + 1 - max(_PAST_HORIZONS * horizon, _LEAST_PAST), 0)
    steps = np.arange(first, last + 1 + horizon)
    times = axis_positions(calendar.times(steps))
    figure, panels, note = _panels(later.value.abs().groupby(later.series).mean(), vars(known))
    past = past[past.series.isin(panels)]
    by_step = past.groupby(["series", "time"]).value.mean()
    for name, axes in panels.items():
        values = by_step.get(name, pd.Series(dtype=float)).reindex(steps[:-horizon]).to_numpy()
        # A value between two gaps has no line, so it needs a mark.
        edges = np.isnan(np.pad(values, 1, constant_values=np.nan))
        alone = edges[:-2] & edges[2:]
        axes.plot(times[:-horizon], values, ".-", c=INK, lw=0.9, markevery=alone, label="actual")
        own, ahead = later[later.series == name], times[-horizon:]
        look: Any = {"color": (BLUE, 0.2), "label": f"{100 * forecast.level:g}% interval"}
        marks = "." if horizon <= _MOST_MARKED else ""
        axes.plot(ahead, own.value, f"{marks}-", color=BLUE, lw=1.1, ms=3, label="forecast")
        if horizon > 1:
            axes.fill_between(ahead, own.lower, own.upper, lw=0, **look)
        else:
            axes.vlines(ahead, own.lower, own.upper, lw=6, **look)
        _format_axes(axes, times, len(panels))
    add_legend_above(figure, next(iter(panels.values())))
    caption = f"The latest values, and the next {counted(horizon, calendar.step_name)}."
    return Plot("forecast", "The forecast", caption + note, figure)


def _held_out_plot(past: pd.DataFrame, summary: Mapping[str, Any]) -> Plot:
    """Return a plot of the held-out forecasts, for a model whose future rows are not known."""
    figure, panels, note = _panels(past.value.abs().groupby(past.series).mean(), summary)
    for name, axes in panels.items():
        own = past[past.series == name].groupby("time")[["value", "held out"]].mean()
        own = own.iloc[np.sort(drawing.sample_rows(own.value.to_numpy()))]
        drawing.draw_points(
            axes, own.index, own.value, crowd=len(own) * len(panels), label="actual"
        )
        axes.plot(own.index, own["held out"], color=BLUE, linewidth=0.9, label="forecast")
        _format_axes(axes, past.time.to_numpy(), len(panels))
    add_legend_above(figure, next(iter(panels.values())))
    caption = (
        "Each forecast comes from earlier rows alone, so the first rows have none. Rows that share "
        "a time are drawn as their mean. The future is not drawn, as its rows are not known."
    )
    return Plot("forecast", "Forecasts of the past", caption + note, figure)


def _format_axes(axes: Axes, times: np.ndarray, n_panels: int) -> None:
    """Make a panel span all of the `times`, so that a series that starts late is seen to."""
    drawing.tick_times(axes, times, max_ticks=9 if n_panels <= 3 else 5 if n_panels <= 8 else 4)
    margin = (times.max() - times.min()) / 40
    axes.set_xlim(times.min() - margin, times.max() + margin)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axes.ticklabel_format(axis="y", useOffset=False)


def _horizon_plot(tests: Mapping[str, Any], summary: Mapping[str, Any]) -> Plot:
    figure, axes = drawing.new_figure(drawing.HALF)
    errors = pd.DataFrame(tests["by_horizon"])
    marks = "." if len(errors) <= _MOST_MARKED else ""
    rival = naive_name(tests)
    axes.plot(errors.ahead, errors.mae, f"{marks}-", color=BLUE, label="forecast")
    axes.plot(errors.ahead, errors.naive_mae, f"{marks}--", color=MUTED, label=f"the {rival}")
    axes.set(
        xlabel=f"{tests['step']}s ahead", ylabel=f"mean error of {label(summary['target'], 28)}"
    )
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    add_legend_above(figure, axes)
    caption = f"Forecasts made at earlier times in the table, against repeating the {rival}."
    return Plot("horizon", "Error by horizon", caption, figure)
