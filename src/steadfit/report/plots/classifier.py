"""The plots of a cascade of classes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from steadfit.cascade import CascadeClassifier
from steadfit.report.drawing import HALF, Plot, add_legend_above, new_figure
from steadfit.report.plots.cascade import partial_dependence_plot, training_plots
from steadfit.report.style import BLUE, INK, MUTED, colour, label

_MOST_CLASSES, _MOST_LINES = 12, 4
_MOST_BINS, _ROWS_A_BIN = 10, 25
_THRESHOLDS = np.linspace(0, 1, 201)[1:-1]


def classifier_plots(
    model: CascadeClassifier, table: pd.DataFrame | None, y: Any
) -> Iterator[Plot]:
    """Yield a classifier's plots. Partial dependence is left out without the `table`."""
    summary, held_out = model.summary(), model.held_out_
    names, confusion = summary["classes"], np.array(summary["confusion"])
    actual = held_out["actual"].to_numpy()[:, None] == model.classes_
    probabilities = held_out.iloc[:, 2:].to_numpy()
    common = np.argsort(-confusion.sum(axis=1), kind="stable")
    shown = [1] if len(names) == 2 else common[:_MOST_LINES].tolist()
    yield _calibration_plot(actual, probabilities, names, shown)
    yield _confusion_plot(confusion, names, np.sort(common[:_MOST_CLASSES]))
    yield _threshold_plot(actual, probabilities, names, int(common[-1]))
    yield from training_plots(summary, of_remainder=False)
    if table is not None:
        outcome = f"mean probability of {label(names[shown[0]], 20)}"
        yield from partial_dependence_plot(model.partial_dependence(table, shown[0]), outcome)


def _calibration_plot(
    actual: np.ndarray, probabilities: np.ndarray, names: Sequence[str], shown: list[int]
) -> Plot:
    """Return a reliability diagram of the `shown` classes, in bins of equal size."""
    figure, axes = new_figure(HALF)
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.9)
    count = int(np.clip(len(actual) // _ROWS_A_BIN, 2, _MOST_BINS))
    for number, k in enumerate(shown):
        bins = [
            rows for rows in np.array_split(np.argsort(probabilities[:, k]), count) if len(rows)
        ]
        predicted, observed = (
            [values[rows, k].mean() for rows in bins] for values in (probabilities, actual)
        )
        axes.plot(
            predicted, observed, "o-", color=colour(number), markersize=4, label=label(names[k], 10)
        )
    axes.set(xlabel="predicted probability", ylabel="share that was of the class")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    add_legend_above(figure, axes)
    caption = (
        f"{len(actual):,} held-out rows, in {count} groups by their probability. On the line, a "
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


def _threshold_plot(
    actual: np.ndarray, probabilities: np.ndarray, names: Sequence[str], rarest: int
) -> Plot:
    """Return the precision and recall of the rarest class against the threshold."""
    figure, axes = new_figure(HALF)
    flagged, own = probabilities[:, rarest] >= _THRESHOLDS[:, None], actual[:, rarest]
    hits, count = (flagged & own).sum(axis=1), flagged.sum(axis=1)
    axes.plot(_THRESHOLDS, hits / np.where(count, count, np.nan), color=BLUE, label="precision")
    axes.plot(_THRESHOLDS, hits / max(own.sum(), 1), color=colour(1), label="recall")
    axes.plot(_THRESHOLDS, count / len(own), "--", color=MUTED, label="flagged")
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
