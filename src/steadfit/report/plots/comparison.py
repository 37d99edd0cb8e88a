"""The plot of a comparison's candidates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadfit.report import drawing
from steadfit.report.drawing import FULL, Plot, new_figure
from steadfit.report.style import BLUE, GREY, INK, MUTED, label

_COLOURS = {"recommended": BLUE, "as good": INK, "worse": GREY}


def candidates_plot(summary: Mapping[str, Any]) -> Plot:
    """Return a plot of each candidate's error or AICc, with its verdict."""
    rows = summary["candidates"]
    figure, axes = new_figure(FULL, 0.9 + 0.34 * len(rows))
    if summary["decided_by"] == "folds":
        key, name = ("log_loss", "log loss") if "log_loss" in rows[0] else ("rmse", "RMSE")
        values, errors = (np.array([row[k] for row in rows], float) for k in (key, f"{key}_stderr"))
        axes.set_xlabel(f"held-out {name} of {label(summary['target'])}")
        caption = "Each model's error on the same held-out rows, with one standard error each way."
    else:
        values, errors = np.array([row["aicc"] for row in rows], float), np.zeros(len(rows))
        values -= np.fmin.reduce(values)
        axes.set_xlabel("AICc above the best")
        caption = "There are too few rows for folds, so AICc decides."
    axes.update_datalim([(0, 0)])
    colours = [_COLOURS[row["verdict"]] for row in rows]
    drawing.draw_intervals(axes, values, values - errors, values + errors, colours)
    drawing.label_rows(axes, [row["name"] for row in rows], most=44)
    for position, row in enumerate(rows):
        chosen = row["verdict"] == "recommended"
        text = axes.text(1.01, position, row["verdict"], transform=axes.get_yaxis_transform())
        text.set(
            va="center", color=BLUE if chosen else MUTED, weight="bold" if chosen else "normal"
        )
    return Plot("candidates", "The candidates", f"{caption} Lower is better.", figure)
