"""The names that a plot can have, which are known before any fit and without Matplotlib."""

from typing import Literal

PlotName = Literal[
    "base",
    "calibration",
    "candidates",
    "clusters",
    "confusion",
    "descent",
    "effects",
    "fit",
    "forecast",
    "formulas",
    "groups",
    "horizon",
    "importance",
    "layers",
    "nodes",
    "nyquist",
    "others",
    "parameters",
    "predicted",
    "probability",
    "profiles",
    "residuals",
    "scores",
    "sizes",
    "thresholds",
]
