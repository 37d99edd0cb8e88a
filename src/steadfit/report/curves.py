"""One formula's curve, bands and readings on one pair of axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from steadfit.core.data.cells import numbers
from steadfit.core.data.censoring import ABOVE, BELOW
from steadfit.formula.curves.batch import Batch
from steadfit.report.drawing import dots, rings
from steadfit.report.readings import Readings
from steadfit.report.scales import Scale
from steadfit.report.style import BLUE, INK, RED

# Readings span decades less often than doses do, and a linear axis is what their noise suits.
_READINGS_RATIO = 1000
# Error bars for more readings, or sets of replicates, than this would merge into a smear.
_MOST_BARS = 150
# A band may stretch the axis by this share of the data's own range.
_BAND_ROOM = 0.35


@dataclass(frozen=True)
class Trace:
    """A curve along one column, with its 95% bands, each of shape (n, 2)."""

    x: np.ndarray
    y: np.ndarray
    confidence: np.ndarray
    prediction: np.ndarray

    @classmethod
    def of(cls, model: Any, column: str, x: np.ndarray, others: Mapping[str, Any]) -> Self:
        """`others` holds the one value of each other column, and a group's key."""
        return cls.at(model, column, pd.DataFrame({**others, column: x}))

    @classmethod
    def at(cls, model: Any, column: str, rows: pd.DataFrame) -> Self:
        """At these rows, which the model sees together and in their own order."""
        x = numbers(rows[column])
        bands = (model.predict_interval(rows, kind=kind) for kind in ("confidence", "prediction"))
        return cls(*(np.asarray(one)[x.argsort()] for one in (x, model.predict(rows), *bands)))

    @classmethod
    def beside(
        cls,
        model: Any,
        column: str,
        x: np.ndarray,
        key: Mapping[str, Any],
        readings: Readings | None,
    ) -> Self:
        """On the grid `x`, unless the curve looks at neighbouring rows and so needs the table's."""
        if readings and not model.fitted.spec.curve.pointwise:
            rows, fit = readings.whole, model.fitted
            group = fit.groups_of(pd.DataFrame(key, index=[0]))
            rows = rows[(fit.groups_of(rows) == group) & rows[column].notna().to_numpy()]
            seen = Batch.at(numbers(rows[column])[None])
            if not fit.spec.curve.acts_pointwise(fit.fits.params[group], seen):
                return cls.at(model, column, rows)
        return cls.of(model, column, x, key)


def reading_scale(y: np.ndarray) -> Scale:
    return Scale.of(y, _READINGS_RATIO)


def draw_curve(
    axes: Axes, trace: Trace, color: str = BLUE, text: str = "fitted curve", outer: bool = True
) -> None:
    """The curve and its bands. Call it last, once the readings have set the axes' limits."""
    axes.plot(trace.x, trace.y, color=color, linewidth=1.6, label=text, zorder=2.5)
    bands = [(trace.confidence, 0.25, "95% confidence band" if outer else None)]
    if outer:
        bands.append((trace.prediction, 0.1, "95% prediction band"))
    low, high = axes.dataLim.intervaly
    if not np.isfinite([low, high]).all():
        return
    is_linear = axes.get_yscale() == "linear"
    room = _BAND_ROOM * (high - low) or np.inf
    floor, ceiling = (low - room, high + room) if is_linear else (max(low, 0) / 2, high * 2)
    for band, opacity, name in bands:
        lower, upper = np.clip(band, floor, ceiling).T
        shade = to_rgba(color, opacity)
        axes.fill_between(trace.x, lower, upper, color=shade, linewidth=0, label=name, zorder=1)


def draw_readings(
    axes: Axes, x: np.ndarray, readings: Readings, color: str = INK, crowd: int = 0
) -> None:
    """The readings. Replicates get their mean and its standard error, and known noise its σ."""
    if readings.sides.any():
        mark_bounds(axes, x, readings.y, readings.sides, color)
        exact = np.flatnonzero(readings.sides == 0)
        x, readings = x[exact], readings.take(exact)
    if len(x) <= _MOST_BARS and readings.x_sigma.shape[1] == 1:
        axes.errorbar(
            x, readings.y, xerr=readings.x_sigma.iloc[:, 0], fmt="none", color=color, elinewidth=1
        )
    y = readings.y
    sets = pd.Series(y).groupby(x).agg(["mean", "sem", "count"])
    bar_style: dict[str, Any] = {"color": color, "fmt": "o", "markersize": 4, "elinewidth": 1}
    if len(sets) <= _MOST_BARS and 2 * (sets["count"] > 1).sum() >= len(sets) > 0:
        dots(axes, x, y, color, crowd, alpha=0.25, markersize=3)
        errors = sets["sem"].fillna(0)
        text = "mean ± SE of replicates"
        axes.errorbar(sets.index, sets["mean"], errors, capsize=2.5, label=text, **bar_style)
    elif len(y) <= _MOST_BARS and np.isfinite(readings.sigma).any():
        axes.errorbar(x, y, readings.sigma, label="readings ± σ", **bar_style)
    else:
        dots(axes, x, y, color, crowd, label="readings")
    mark_outliers(axes, x, y, readings)


def mark_bounds(axes: Axes, x: np.ndarray, y: np.ndarray, sides: np.ndarray, color: str) -> None:
    """Each censored reading as an open triangle at its limit, pointing to where the truth lies."""
    for side, marker, text in [(BELOW, "v", "below a limit"), (ABOVE, "^", "above a limit")]:
        if (own := sides == side).any():
            axes.plot(
                x[own], y[own], marker, color=color, fillstyle="none", markersize=5, label=text
            )


def mark_outliers(axes: Axes, x: np.ndarray, y: np.ndarray, readings: Readings) -> None:
    if 0 < readings.outlying.sum() <= _MOST_BARS:
        rings(axes, x[readings.outlying], y[readings.outlying], RED, "outliers")
