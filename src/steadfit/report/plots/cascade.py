"""The plots of a cascade."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from steadfit.cascade import CascadeRegressor
from steadfit.cascade.data.dates import hours, is_date, is_time_of_day
from steadfit.cascade.evaluation.summary import SCORES, constant_name, measure_of
from steadfit.cascade.serving.partial_dependence import PartialDependence
from steadfit.core.data.cells import as_dates, labels, numbers
from steadfit.core.text import number
from steadfit.report import drawing
from steadfit.report.drawing import (
    FULL,
    HALF,
    Plot,
    add_legend_above,
    bar_chart,
    draw_points,
    new_figure,
)
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, GREY, MUTED, colour, label

_MOST_BARS = 14


def cascade_plots(
    model: CascadeRegressor, table: pd.DataFrame | None, y: np.ndarray | None
) -> Iterator[Plot]:
    """Yield a regressor's plots. Those that need the rows are left out without the `table`."""
    summary = model.summary()
    if y is None and table is not None and summary["target"] in table.columns:
        y = numbers(table[summary["target"]])
    if summary["time"] and table is not None and y is not None:
        yield from _forecast_plot(model, summary, table, y)
    yield _agreement_plot(model.held_out_, summary)
    yield from training_plots(summary, of_remainder=model.base_ is not None)
    if table is not None:
        outcome = f"mean predicted {label(summary['target'], 28)}"
        yield from partial_dependence_plot(model.partial_dependence(table), outcome)
    yield from _base_plot(model.base_, table, y)


def training_plots(summary: Mapping[str, Any], of_remainder: bool) -> Iterator[Plot]:
    """Yield the plots of importance, layers and nodes, which a classifier has too."""
    if shares := {name: share for name, share in summary["importance"].items() if share}:
        yield _importance_plot(shares, of_remainder)
    yield _layer_plot(summary)
    if summary["nodes"]:
        yield _node_plot(summary["nodes"])


def _agreement_plot(held_out: pd.DataFrame, summary: Mapping[str, Any]) -> Plot:
    figure, axes = new_figure(HALF)
    actual, predicted = held_out["actual"].to_numpy(), held_out["predicted"].to_numpy()
    axes.locator_params(nbins=4)
    if (scale := Scale.of(np.concatenate([actual, predicted]))).is_log:
        scale.apply(axes, "x", max_ticks=5)
        scale.apply(axes, "y", max_ticks=5)
    drawing.draw_agreement(axes, actual, predicted)
    target = label(summary["target"], 28)
    axes.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")
    caption = (
        f"Each of these {len(held_out):,} rows was predicted by models that had not seen it. "
        "A perfect prediction lies on the line."
    )
    return Plot("predicted", "Predicted against actual", caption, figure)


def _forecast_plot(
    model: CascadeRegressor, summary: Mapping[str, Any], table: pd.DataFrame, y: np.ndarray
) -> Iterator[Plot]:
    held_out = getattr(model, "oof_prediction_", ())  # a saved model has none
    if len(held_out) != len(table) or summary["time"] not in table.columns:
        return
    rows = drawing.sample_rows(y)
    times = _positions(table[summary["time"]])[rows]
    rows, times = rows[order := np.argsort(times, kind="stable")], times[order]
    figure, axes = new_figure(FULL, 3.0)
    draw_points(axes, times, y[rows], label="actual")
    if len(np.unique(times)) == len(times) <= 2000:
        axes.plot(times, held_out[rows], color=BLUE, linewidth=0.8, label="forecast")
    else:
        draw_points(axes, times, held_out[rows], BLUE, label="forecast")
    _name_axis(axes, summary["time"], times)
    axes.set_ylabel(label(summary["target"]))
    add_legend_above(figure, axes)
    caption = "Each forecast comes from earlier rows alone, so the first rows have none."
    yield Plot("forecast", "Forecasts of the past", caption, figure)


def _importance_plot(shares: Mapping[str, float], of_remainder: bool) -> Plot:
    names = list(shares)[:_MOST_BARS]
    values = [shares[name] for name in names]
    figure, axes = bar_chart(names, values, [f"{value:.1%}" for value in values])
    figure.set_figheight(3.4)
    axes.set_ylim(max(len(names), 6) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("share of the importance")
    caption = "How much the held-out error grows when a column is shuffled."
    if of_remainder:
        caption = "The columns that explain what the base leaves over, and so what it lacks."
    return Plot("importance", "Importance", caption, figure)


def _layer_plot(summary: Mapping[str, Any]) -> Plot:
    layers, key = summary["layers"], measure_of(summary)
    names = [constant_name(summary), *(layer["name"] for layer in layers[1:])]
    errors = [layer[key] or 0.0 for layer in layers]
    colours = [MUTED, *(BLUE if layer["kept"] else GREY for layer in layers[1:])]
    figure, axes = bar_chart(names, errors, list(map(number, errors)), colours)
    axes.set_xlabel(f"held-out {SCORES[key]}")
    caption = "The error after each layer."
    if not all(layer["kept"] for layer in layers):
        caption += " A pale layer added no more than chance would, and was not kept."
    return Plot("layers", "Error by layer", caption, figure)


def _node_plot(nodes: list[dict[str, Any]]) -> Plot:
    stack_nodes = any(node["weight"] is not None for node in nodes)
    shown, key = nodes[:_MOST_BARS], "weight" if stack_nodes else "similarity"
    values = [node[key] or 0.0 for node in shown]
    kept = [node["status"] == "kept" for node in shown]
    texts = [f"{v:.2f}" if k else n["status"] for v, k, n in zip(values, kept, shown, strict=True)]
    figure, axes = bar_chart([n["name"] for n in shown], values, texts, np.where(kept, BLUE, GREY))
    axes.set_xlabel("weight in the blend" if stack_nodes else "average similarity")
    caption = "The input layer's models, and what each counts for."
    if not stack_nodes:
        caption = "The nodes that are least like the others are kept."
    return Plot("nodes", "Input nodes", caption, figure)


def partial_dependence_plot(effects: Sequence[PartialDependence], outcome: str) -> Iterator[Plot]:
    """Yield a plot with a panel for each column's effect on the `outcome`, if there is any."""
    if not effects:
        return
    figure, grid = drawing.new_panels(len(effects), height=2.4, share_y=True)
    for axes, effect in zip(grid, effects, strict=True):
        _draw_effect(axes, effect)
    figure.supylabel(outcome, size=9)
    if len(effects[0].means) > 1:
        add_legend_above(figure, grid[0])
    caption = (
        "The mean prediction when one column is set to each value in turn, and the others are "
        "left as they are. It shows what the model does, and not what causes what."
    )
    yield Plot("effects", "The effect of the top columns", caption, figure)


def _draw_effect(axes: Axes, effect: PartialDependence) -> None:
    name, values, discrete, means = effect
    if discrete:
        order = np.argsort(means[0])
        x, means = np.arange(len(values)), [mean[order] for mean in means]
        texts = [label(text, 12) for text in labels(values.iloc[order])]
        axes.set_xticks(x, texts)
        if sum(map(len, texts)) > 24:
            for tick in axes.get_xticklabels():
                tick.set(rotation=35, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(x) - 0.5)
    else:
        x = _positions(values)
    looks = [(BLUE, "-", "formula and trees"), (colour(1), "--", "the formula alone")]
    for mean, (color, line, text) in zip(means, looks, strict=False):
        axes.plot(x, mean, "o" if discrete else f".{line}", color=color, markersize=5, label=text)
    _name_axis(axes, name, x, max_ticks=4)


def _positions(column: pd.Series) -> np.ndarray:
    if is_date(column):
        return np.asarray(as_dates(column).dt.tz_localize(None))
    return hours(column) if is_time_of_day(column) else numbers(column)


def _name_axis(axes: Axes, name: str, x: np.ndarray, max_ticks: int = 9) -> None:
    axes.set_xlabel(label(name, 28))
    if x.dtype.kind == "M":
        locator = AutoDateLocator(minticks=max_ticks // 2, maxticks=max_ticks + 2)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _base_plot(base: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    if getattr(base, "archive_kind", None) == "formula" and len(base.used_columns) == 1:
        from steadfit.report.plots.formula import formula_plots

        plot = next(formula_plots(base, table, y))
        yield replace(plot, name="base", title="The formula alone")
