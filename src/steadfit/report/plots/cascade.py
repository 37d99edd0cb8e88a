"""The plots of a cascade."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from steadfit.cascade.data.dates import hours, is_date, is_time_of_day
from steadfit.cascade.evaluation.summary import SCORES, constant_name, measure_of
from steadfit.core.data.cells import as_dates, kind_of, labels, numbers
from steadfit.core.data.chunks import sample_indices
from steadfit.core.text import number
from steadfit.report import drawing
from steadfit.report.drawing import FULL, HALF, Plot, bars, canvas, dots, legend_above
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, GREY, MUTED, colour, label

_MOST_BARS = 14
_EFFECT_COLUMNS = 6
# An effect is an average over this many rows, at each of this many values of the column.
_EFFECT_ROWS, _EFFECT_VALUES = 120, 16
_MOST_CATEGORIES = 10
# A column with a smaller share of the importance has no effect worth a plot.
_LEAST_SHARE = 0.002


class Outcome(NamedTuple):
    """What an effect is an effect on: its name, and its value for each of some rows."""

    name: str
    of: Callable[[pd.DataFrame], np.ndarray]


def cascade_plots(model: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    summary = model.summary()
    if y is None and table is not None and summary["target"] in table.columns:
        y = numbers(table[summary["target"]])
    if summary["time"] and table is not None and y is not None:
        yield from _forecast_plot(model, summary, table, y)
    yield _agreement_plot(model.held_out_, summary)
    yield from training_plots(summary, of_remainder=model.base_ is not None)
    if table is not None:
        outcome = Outcome(f"mean predicted {label(summary['target'], 28)}", model.predict)
        base = model.base_ if getattr(model.base_, "archive_kind", None) == "formula" else None
        yield from partial_dependence_plot(
            model, summary, model.select_inputs(table), outcome, base
        )
    yield from _base_plot(model.base_, table, y)


def training_plots(summary: Mapping[str, Any], of_remainder: bool) -> Iterator[Plot]:
    if shares := {name: share for name, share in summary["importance"].items() if share}:
        yield _importance_plot(shares, of_remainder)
    yield _layer_plot(summary)
    if summary["nodes"]:
        yield _node_plot(summary["nodes"])


def _agreement_plot(held_out: pd.DataFrame, summary: Mapping[str, Any]) -> Plot:
    figure, axes = canvas(HALF)
    actual, predicted = held_out["actual"].to_numpy(), held_out["predicted"].to_numpy()
    axes.locator_params(nbins=4)
    if (scale := Scale.of(np.concatenate([actual, predicted]))).is_log:
        scale.apply(axes, "x", most_ticks=5)
        scale.apply(axes, "y", most_ticks=5)
    drawing.agreement(axes, actual, predicted)
    target = label(summary["target"], 28)
    axes.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")
    caption = (
        f"Each of these {len(held_out):,} rows was predicted by models that had not seen it. "
        "A perfect prediction lies on the line."
    )
    return Plot("predicted", "Predicted against actual", caption, figure)


def _forecast_plot(
    model: Any, summary: Mapping[str, Any], table: pd.DataFrame, y: np.ndarray
) -> Iterator[Plot]:
    held_out = getattr(model, "oof_prediction_", ())  # a saved model has none
    if len(held_out) != len(table) or summary["time"] not in table.columns:
        return
    rows = drawing.shown_rows(y)
    times = _positions(table[summary["time"]])[rows]
    rows, times = rows[order := np.argsort(times, kind="stable")], times[order]
    figure, axes = canvas(FULL, 3.0)
    dots(axes, times, y[rows], label="actual")
    if len(np.unique(times)) == len(times) <= 2000:
        axes.plot(times, held_out[rows], color=BLUE, linewidth=0.8, label="forecast")
    else:
        dots(axes, times, held_out[rows], BLUE, label="forecast")
    _name_axis(axes, summary["time"], times)
    axes.set_ylabel(label(summary["target"]))
    legend_above(figure, axes)
    caption = "Each forecast comes from earlier rows alone, so the first rows have none."
    yield Plot("forecast", "Forecasts of the past", caption, figure)


def _importance_plot(shares: Mapping[str, float], of_remainder: bool) -> Plot:
    names = list(shares)[:_MOST_BARS]
    values = [shares[name] for name in names]
    figure, axes = bars(names, values, [f"{value:.1%}" for value in values])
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
    figure, axes = bars(names, errors, list(map(number, errors)), colours)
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
    figure, axes = bars([n["name"] for n in shown], values, texts, np.where(kept, BLUE, GREY))
    axes.set_xlabel("weight in the blend" if stack_nodes else "average similarity")
    caption = "The input layer's models, and what each counts for."
    if not stack_nodes:
        caption = "The nodes that are least like the others are kept."
    return Plot("nodes", "Input nodes", caption, figure)


def partial_dependence_plot(
    model: Any,
    summary: Mapping[str, Any],
    frame: pd.DataFrame,
    outcome: Outcome,
    base: Any = None,
) -> Iterator[Plot]:
    """Partial dependence: the mean prediction with one column set to each of its values."""
    important = [n for n, share in summary["importance"].items() if (share or 0) >= _LEAST_SHARE]
    wanted = dict.fromkeys([*(base.used_columns if base else ()), *important])
    names = [name for name in wanted if name in frame.columns and frame[name].notna().any()]
    if not (names := names[:_EFFECT_COLUMNS]):
        return
    if exposure := model.fitted.exposure:  # A row without one has no prediction.
        frame = frame[numbers(frame[exposure]) > 0]
    rows = frame.take(sample_indices(len(frame), _EFFECT_ROWS, 0))
    figure, grid = drawing.panels(len(names), height=2.4, share_y=True)
    for axes, name in zip(grid, names, strict=True):
        is_category = name in model.fitted.encoding.categories
        values = _trial_values(frame[name], is_category)
        trials = rows.take(np.tile(np.arange(len(rows)), len(values))).reset_index(drop=True)
        trials[name] = values.repeat(len(rows)).array
        answers = [outcome.of(trials), *([base.predict(trials)] if base else [])]
        means = [_means(own, len(values)) for own in answers]
        _draw_effect(axes, name, values, means, is_category or kind_of(values) == "boolean")
    figure.supylabel(outcome.name, size=9)
    if base:
        legend_above(figure, grid[0])
    caption = (
        "The mean prediction when one column is set to each value in turn, and the others are "
        "left as they are. It shows what the model does, and not what causes what."
    )
    yield Plot("effects", "The effect of the top columns", caption, figure)


def _means(answers: np.ndarray, count: int) -> np.ndarray:
    predictions = pd.DataFrame(np.reshape(answers, (count, -1)))
    return np.asarray(predictions.mean(axis=1))


def _trial_values(column: pd.Series, is_category: bool) -> pd.Series:
    filled = column.dropna()
    if is_category:
        return pd.Series(filled.value_counts().index[:_MOST_CATEGORIES])
    if is_date(filled):
        first, last = as_dates(filled).agg(["min", "max"])
        weeks = (last - first).days // (7 * _EFFECT_VALUES)
        # Whole weeks apart, so that the day of the week does not hide the trend.
        spacing = {"freq": f"{7 * (weeks + 1)}D"} if weeks else {"periods": _EFFECT_VALUES}
        return pd.Series(pd.date_range(first, last, **spacing))
    if is_time_of_day(filled):
        distinct = filled.drop_duplicates().sort_values(key=hours)
        return distinct.iloc[:: len(distinct) // _EFFECT_VALUES + 1]
    if filled.nunique() <= 2 * _EFFECT_VALUES:
        return filled.drop_duplicates().sort_values(key=numbers)
    return pd.Series(
        np.unique(np.quantile(numbers(filled), np.linspace(0.01, 0.99, _EFFECT_VALUES)))
    )


def _draw_effect(
    axes: Axes, name: str, values: pd.Series, means: list[np.ndarray], discrete: bool
) -> None:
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
    _name_axis(axes, name, x, most_ticks=4)


def _positions(column: pd.Series) -> np.ndarray:
    if is_date(column):
        return np.asarray(as_dates(column).dt.tz_localize(None))
    return hours(column) if is_time_of_day(column) else numbers(column)


def _name_axis(axes: Axes, name: str, x: np.ndarray, most_ticks: int = 9) -> None:
    axes.set_xlabel(label(name, 28))
    if x.dtype.kind == "M":
        locator = AutoDateLocator(minticks=most_ticks // 2, maxticks=most_ticks + 2)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _base_plot(base: Any, table: pd.DataFrame | None, y: np.ndarray | None) -> Iterator[Plot]:
    if getattr(base, "archive_kind", None) == "formula" and len(base.used_columns) == 1:
        from steadfit.report.plots.formula import fit_plot
        from steadfit.report.readings import Readings

        plot = fit_plot(base, Readings.of(base, table, y))
        yield replace(plot, name="base", title="The formula alone")
