"""A formula's readings and curves on one pair of axes, as numbers that any library can draw."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.errors import SteadfitError
from steadfit.report.curves import Trace, reading_scale
from steadfit.report.readings import Readings
from steadfit.report.scales import Scale

#: The curves that can be told apart by their colours.
MOST_SERIES = 10
# Enough for a narrow peak. Groups share them, down to the least that still looks smooth.
_CURVE_POINTS, _LEAST_CURVE_POINTS = 600, 150


@dataclass(frozen=True)
class Series:
    """Readings, where each lies along the axis, and their curve if it has been fitted."""

    name: str
    readings: Readings
    x: np.ndarray
    trace: Trace | None = None


@dataclass(frozen=True)
class Chart:
    """With several columns there is no one curve, and the readings lie against their fits."""

    #: The column along the horizontal axis, if there is just one.
    column: str | None
    target: str
    x_scale: Scale
    y_scale: Scale
    series: list[Series]
    #: How many series there are. Beyond `MOST_SERIES`, only the worst fits are in `series`.
    count: int
    left_out: Series | None

    @classmethod
    def of(
        cls,
        model: Any,
        readings: Readings,
        left_out: pd.DataFrame | None = None,
        log_x: bool | None = None,
        log_y: bool | None = None,
    ) -> Self:
        """An axis is logarithmic if that is asked for and possible or, given None, if it suits."""
        spec = model.fitted.spec
        column = spec.curve.columns[0] if len(spec.curve.columns) == 1 else None
        fitted, aside = _placed("", readings, column), _left_out(model, left_out, column)
        every = [fitted, aside] if aside else [fitted]
        x, y = np.concatenate([[one.x, one.readings.y] for one in every], axis=1)
        x_scale = chosen_scale(x, log_x, Scale.of(x) if column else reading_scale(x))
        groups = list(_groups(model, readings))
        size = max(_CURVE_POINTS // len(groups), _LEAST_CURVE_POINTS)
        series = []
        for name, own, key in groups:
            one = _placed(name, own, column)
            if column and key is not None:
                grid = chosen_scale(one.x, x_scale.is_log, x_scale).grid(size)
                one = replace(one, trace=Trace.beside(model, column, grid, key, own))
            series.append(one)
        y_scale = chosen_scale(y, log_y, reading_scale(y))
        count = len(model.fitted.fits)
        return cls(column, spec.equation.target, x_scale, y_scale, series, count, aside)

    @property
    def x_name(self) -> str:
        return self.column or f"fitted {self.target}"


def chosen_scale(values: np.ndarray, log: bool | None, usual: Scale) -> Scale:
    """Values below zero always get a linear scale."""
    if log is None:
        return usual
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    return Scale(low, high, float(finite[finite > 0].min()) if log and low >= 0 < high else None)


def _placed(name: str, readings: Readings, column: str | None) -> Series:
    return Series(name, readings, readings.x(column) if column else readings.predicted)


def _groups(model: Any, readings: Readings) -> Iterator[tuple[str, Readings, dict | None]]:
    """Each group's name and rows, and its key if it has a curve."""
    fitted = model.fitted
    if not hasattr(fitted, "keys"):
        yield "", readings, {}
        return
    codes = fitted.groups_of(readings.frame)
    shown = np.sort(fitted.worst_first[:MOST_SERIES])
    keys = fitted.keys.frame.take(shown).to_dict("records")
    for group, name, key in zip(shown, fitted.keys.names(shown), keys, strict=True):
        own = readings.take(np.flatnonzero(codes == group))
        yield name, own, key if fitted.fits.fitted[group] else None


def _left_out(model: Any, rows: pd.DataFrame | None, column: str | None) -> Series | None:
    if rows is not None and len(rows):
        # A row may have been left out for the very reason that it holds no number to draw.
        with suppress(SteadfitError):
            if readings := Readings.of(model, rows, None):
                return _placed("left out", readings, column)
    return None
