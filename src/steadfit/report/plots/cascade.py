"""The plots of a cascade, which predicts numbers or classes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from steadfit.cascade import CascadeClassifier, CascadeRegressor
from steadfit.cascade.data.dataset import codes_among, is_labelled
from steadfit.cascade.data.ties import merge_tied
from steadfit.cascade.evaluation.summary import SCORES, constant_name, measure_of, uses_cascade
from steadfit.cascade.forecasting.table import ForecastTable
from steadfit.cascade.serving.effects import Effect, axis_positions, column_effects
from steadfit.cascade.serving.held_out import HeldOutBins
from steadfit.core.data.cells import labels
from steadfit.core.text import counted, number
from steadfit.report import drawing
from steadfit.report.drawing import HALF, Plot, add_legend_above, draw_points, new_figure
from steadfit.report.plots.forecast import forecast_plots
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, GREY, INK, MUTED, colour, label

_MOST_BARS = 14
_MOST_CLASSES, _MOST_LINES = 12, 4
_MOST_BINS, _ROWS_A_BIN, _ROWS_A_MEAN = 10, 25, 10
_THRESHOLDS = np.linspace(0, 1, 201)[1:-1]


def cascade_plots(
    result: CascadeRegressor | ForecastTable, table: pd.DataFrame | None, y: np.ndarray | None
) -> Iterator[Plot]:
    """Yield a regressor's plots. Without `table`, the plots that need its rows are left out."""
    model, asked = (result.model, result) if isinstance(result, ForecastTable) else (result, None)
    summary = model.summary()
    base: Any = model.base_
    if summary["time"]:
        yield from forecast_plots(model, asked, table, y)
    yield _agreement_plot(model.held_out_, model.held_out_bins_, summary)
    yield from _training_plots(summary, of_remainder=base is not None)
    # Made-up rows would be doses to each other.
    if table is not None and uses_cascade(summary) and not model.row_dependence:
        yield from _effects_plot(model, table, y, 0, f"mean {label(summary['target'], 28)}")
    if getattr(base, "archive_kind", None) == "formula" and len(base.used_columns) == 1:
        from steadfit.report.plots.formula import formula_plots

        plot = next(formula_plots(base, table, y))
        yield replace(plot, name="base", title="The formula alone")


def _importance(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return each column's importance, with 0 for one that was not measured."""
    return {name: share or 0.0 for name, share in summary["importance"].items()}


def _training_plots(summary: Mapping[str, Any], of_remainder: bool) -> Iterator[Plot]:
    """Yield a cascade's plots of feature importance, error by layer, and its nodes' weights."""
    shares = merge_tied(_importance(summary), summary.get("tied", ()))
    shares = {name: share for name, share in shares.items() if share}
    if shares and uses_cascade(summary):
        yield _importance_plot(shares, of_remainder, bool(summary.get("tied")))
    yield _layer_plot(summary)
    if summary["nodes"]:
        yield _node_plot(summary["nodes"])


def _agreement_plot(held_out: pd.DataFrame, bins: HeldOutBins, summary: Mapping[str, Any]) -> Plot:
    """Plot the held-out rows, or for a loaded model, which has none, the means of their bins."""
    figure, axes = new_figure(HALF)
    bins = bins.merged(2 * _MOST_BINS, _ROWS_A_MEAN)
    actual, predicted = held_out.to_numpy().T if len(held_out) else (*bins.actual, *bins.predicted)
    axes.locator_params(nbins=4)
    if (scale := Scale.of(np.concatenate([actual, predicted]))).is_log:
        scale.apply(axes, "x", max_ticks=5)
        scale.apply(axes, "y", max_ticks=5)
    draw_points(axes, actual, predicted, BLUE)
    axes.plot([scale.low, scale.high], [scale.low, scale.high], color=MUTED, linewidth=0.9)
    target = label(summary["target"], 28)
    axes.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")
    caption = f"Each of these {len(held_out):,} rows was predicted by models that had not seen it."
    if held_out.empty:
        axes.errorbar(actual, predicted, xerr=bins.absolute_error[0], fmt="none", color=BLUE, lw=1)
        caption = (
            f"{bins.counts.sum():,} held-out rows, in {counted(len(actual), 'group')} by their "
            "prediction, as a saved model holds no single row. A bar is the mean error, each way."
        )
    caption += " A perfect prediction lies on the line."
    return Plot("predicted", "Predicted against actual", caption, figure)


def _bar_chart(
    names: Sequence[str], values: Sequence[float], texts: Sequence[str], colours: Any = BLUE
) -> tuple[Figure, Axes]:
    """Return a figure of horizontal bars from the top down, each with its text at its end."""
    figure, axes = new_figure(HALF, max(1.6, 0.8 + 0.25 * len(names)))
    drawn = axes.barh(range(len(names)), values, 0.66, color=colours)
    axes.bar_label(drawn, list(texts), padding=3, fontsize=8, color=MUTED)
    drawing.label_rows(axes, names, most=32)
    axes.margins(x=0.22)
    axes.locator_params("x", nbins=4)
    return figure, axes


def _importance_plot(shares: Mapping[str, float], of_remainder: bool, has_ties: bool) -> Plot:
    names = list(shares)[:_MOST_BARS]
    values = [shares[name] for name in names]
    figure, axes = _bar_chart(names, values, [f"{value:.1%}" for value in values])
    figure.set_figheight(3.4)
    axes.set_ylim(max(len(names), 6) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("share of the importance")
    caption = "How much the held-out error grows when a column is shuffled."
    if of_remainder:
        caption = "The columns that explain what the base leaves over, and so what it lacks."
    if has_ties:
        caption += " Tied columns determine one another, so they are shuffled together."
    return Plot("importance", "Importance", caption, figure)


def _layer_plot(summary: Mapping[str, Any]) -> Plot:
    layers, key = summary["layers"], measure_of(summary)
    names = [constant_name(summary.get("loss")), *(layer["name"] for layer in layers[1:])]
    errors = [layer[key] or 0.0 for layer in layers]
    colours = [MUTED, *(BLUE if layer["kept"] else GREY for layer in layers[1:])]
    figure, axes = _bar_chart(names, errors, list(map(number, errors)), colours)
    axes.set_xlabel(f"held-out {SCORES[key]}")
    caption = "The error after each layer."
    if not all(layer["kept"] for layer in layers):
        caption += " A pale layer added no more than chance would, and was not kept."
    return Plot("layers", "Error by layer", caption, figure)


def _node_plot(nodes: list[dict[str, Any]]) -> Plot:
    is_blend = any(node["weight"] is not None for node in nodes)
    shown, key = nodes[:_MOST_BARS], "weight" if is_blend else "similarity"
    values = [node[key] or 0.0 for node in shown]
    kept = [node["status"] == "kept" for node in shown]
    texts = [f"{v:.2f}" if k else n["status"] for v, k, n in zip(values, kept, shown, strict=True)]
    figure, axes = _bar_chart([n["name"] for n in shown], values, texts, np.where(kept, BLUE, GREY))
    axes.set_xlabel("weight in the blend" if is_blend else "average similarity")
    caption = "The input layer's models, and what each counts for."
    if not is_blend:
        caption = "The nodes that are least like the others are kept."
    return Plot("nodes", "Input nodes", caption, figure)


def _effects_plot(
    model: CascadeRegressor | CascadeClassifier,
    table: pd.DataFrame,
    y: np.ndarray | None,
    output: int,
    outcome: str,
) -> Iterator[Plot]:
    """Yield a plot of each main column's accumulated local effect, over the data's own means."""
    summary, frame = model.summary(), model.select_inputs(table)
    given = _importance(summary), frame, y, output, summary.get("traits", ())
    if not (effects := list(column_effects(model.fitted, *given))):
        return
    figure, grid = drawing.new_panels(len(effects), height=2.5, share_y=True)
    for axes, effect in zip(grid, effects, strict=True):
        _draw_effect(axes, effect)
    if isinstance(model, CascadeClassifier):
        grid[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.supylabel(outcome, size=9)
    add_legend_above(figure, grid[0])
    caption = (
        "How the prediction changes along each column, added up from small steps that stay near "
        "real rows (accumulated local effects). The data's own means also hold the effects of "
        "other columns that go with it. Neither shows what causes what."
    )
    if any(effect.tied for effect in effects):
        caption += (
            " A tied column cannot change alone, so its panel has the mean prediction for the rows "
            "at each value."
        )
    yield Plot("effects", "The effect of the top columns", caption, figure)


def _draw_effect(axes: Axes, effect: Effect) -> None:
    name, values, discrete, means, actual, tied = effect
    order = np.argsort(means[0]) if discrete else np.arange(len(values))
    discrete |= set(values) == {0, 1}
    x = np.arange(len(values)) if discrete else axis_positions(values)
    if discrete:
        texts = [label(text, 12) for text in labels(values.iloc[order])]
        axes.set_xticks(x, texts)
        if sum(map(len, texts)) > 24:
            for tick in axes.get_xticklabels():
                tick.set(rotation=35, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(x) - 0.5)
    whole = "formula and trees" if len(means) > 1 else "the model"
    looks = [(BLUE, "-", whole), (colour(1), "--", "the formula alone")]
    for mean, (color, line, text) in zip(means, looks, strict=False):
        axes.plot(x, mean[order], "o" if discrete else f".{line}", color=color, ms=5, label=text)
    if actual is not None:
        axes.plot(x, actual[order], "o", color=MUTED, fillstyle="none", mew=0.7, label="the data")
    if tied:
        others = label(tied[0], 20) if len(tied) == 1 else f"{len(tied)} columns"
        axes.set_title(f"tied to {others}", size=8, color=MUTED, weight="normal")
    axes.set_xlabel(label(name, 28))
    drawing.tick_times(axes, x, max_ticks=4)


def classifier_plots(
    model: CascadeClassifier, table: pd.DataFrame | None, y: Any
) -> Iterator[Plot]:
    """Yield a classifier's plots. The effects are left out without the `table`."""
    summary, bins = model.summary(), model.held_out_bins_
    names, confusion = summary["classes"], np.array(summary["confusion"])
    common = np.argsort(-confusion.sum(axis=1), kind="stable")
    shown = [1] if len(names) == 2 else common[:_MOST_LINES].tolist()
    yield _calibration_plot(bins, names, shown)
    yield _confusion_plot(confusion, names, np.sort(common[:_MOST_CLASSES]))
    yield _threshold_plot(bins, names, int(common[-1]))
    yield from _training_plots(summary, of_remainder=False)
    if table is not None:
        if y is not None:
            y = pd.Series(y)
            y = np.where(is_labelled(y), codes_among(y, model.classes_) == shown[0], np.nan)
        outcome = f"probability of {label(names[shown[0]], 20)}"
        yield from _effects_plot(model, table, y, shown[0], outcome)


def _calibration_plot(bins: HeldOutBins, names: Sequence[str], shown: list[int]) -> Plot:
    """Return a reliability diagram: observed frequency against predicted probability.

    Each of the `shown` classes has one line, through bins of its probability.
    """
    figure, axes = new_figure(HALF)
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.9)
    for position, k in enumerate(shown):
        own = bins.by_probability(k, _MOST_BINS, _ROWS_A_BIN)
        predicted, observed, name = own.predicted[k], own.actual[k], label(names[k], 10)
        axes.plot(predicted, observed, "o-", color=colour(position), markersize=4, label=name)
    axes.set(xlabel="predicted probability", ylabel="share that was of the class")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    add_legend_above(figure, axes)
    caption = (
        f"{bins.counts.sum():,} held-out rows, grouped by their probability. On the line, a "
        "probability of 70% comes true seven times in ten."
    )
    return Plot("calibration", "Calibration", caption, figure)


def _confusion_plot(confusion: np.ndarray, names: Sequence[str], shown: np.ndarray) -> Plot:
    figure, axes = new_figure(HALF)
    shares = (confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1))[np.ix_(shown, shown)]
    axes.pcolormesh(range(len(shown)), range(len(shown)), shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        text = f"{confusion[shown[row], shown[column]]:,}"
        look: Any = {"color": "white" if share > 0.55 else INK, "size": 9 if len(shown) < 7 else 6}
        axes.text(column, row, text, ha="center", va="center", **look)
    texts = [label(names[k], 12) for k in shown]
    slant: Any = {"rotation": 35, "ha": "right"} if sum(map(len, texts)) > 30 else {}
    axes.set_xticks(range(len(shown)), texts, **slant)
    axes.set_yticks(range(len(shown)), texts)
    axes.set(xlabel="predicted", ylabel="actual")
    axes.invert_yaxis()
    axes.grid(False)
    caption = "Held-out rows, shaded by their share of the actual class. The diagonal is right."
    if len(shown) < len(names):
        caption += f" Shown are the {len(shown)} commonest of {len(names)} classes."
    return Plot("confusion", "Confusion matrix", caption, figure)


def _threshold_plot(bins: HeldOutBins, names: Sequence[str], rarest: int) -> Plot:
    """Return a plot of the rarest class's precision and recall against the decision threshold."""
    figure, axes = new_figure(HALF)
    flagged, own = bins.predicted[rarest] >= _THRESHOLDS[:, None], bins.counts * bins.actual[rarest]
    hits, count = flagged @ own, flagged @ bins.counts
    axes.plot(_THRESHOLDS, hits / np.where(count, count, np.nan), color=BLUE, label="precision")
    axes.plot(_THRESHOLDS, hits / max(own.sum(), 1), color=colour(1), label="recall")
    axes.plot(_THRESHOLDS, count / bins.counts.sum(), "--", color=MUTED, label="flagged")
    name = label(names[rarest], 20)
    axes.set(xlabel=f"threshold on the probability of {name}", xlim=(0, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    add_legend_above(figure, axes)
    caption = (
        f"If each row above a threshold is flagged as {name}, the rarest class: the share of the "
        "flags that are right (precision), of the class that is found (recall), and of all rows."
    )
    return Plot("thresholds", "The choice of a threshold", caption, figure)
