"""A formula's readings and curves on one pair of axes, as numbers that any library can draw."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.censoring import censored_numbers
from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.report.curves import Trace, reading_scale
from steadfit.report.plots.systems import DrawnResponse, is_drawn_by_response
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
    """A series for each response and group.

    With several columns there is no one curve, and the readings lie against their fits.
    """

    #: The column along the horizontal axis, if there is just one.
    column: str | None
    y_name: str
    x_scale: Scale
    y_scale: Scale
    series: list[Series]
    #: How many series there are. Beyond `MOST_SERIES`, only the worst groups are in `series`.
    count: int
    left_out: list[Series]
    #: The names of the fit's first 200 groups.
    group_names: list[str]

    @classmethod
    def of(
        cls,
        model: Any,
        table: pd.DataFrame | None,
        y: np.ndarray | None = None,
        *,
        response: str | None = None,
        left_out: pd.DataFrame | None = None,
        log_x: bool | None = None,
        log_y: bool | None = None,
    ) -> Self:
        """An axis is logarithmic if that is asked for and possible or, given None, if it suits."""
        views = {view.fitted.spec.equation.target: view for view in model.by_response}
        names = [find_column(response, views, "among the responses")] if response else list(views)
        responses = {n: DrawnResponse(views[n], Readings.of(views[n], table, y)) for n in names}
        placed = {n: one for n, one in responses.items() if one.readings}
        if not placed:
            raise SteadfitError("A figure needs the readings. Pass them in `table` or `y`.")
        columns = {one.along for one in placed.values()}
        column = columns.pop() if len(columns) == 1 else None
        aside = [each for one in placed.values() for each in _left_out(one.model, left_out, column)]
        every = [_placed("", one.readings, column) for one in placed.values() if one.readings]
        x, up = np.concatenate([[one.x, one.readings.y] for one in every + aside], axis=1)
        x_scale = chosen_scale(x, log_x, Scale.of(x) if column else reading_scale(x))
        most_groups = max(MOST_SERIES // len(placed), 1)
        series = [
            each
            for name, one in list(placed.items())[:MOST_SERIES]
            for each in _series(one, name * (len(placed) > 1), column, x_scale, most_groups)
        ]
        y_scale = chosen_scale(up, log_y, reading_scale(up))
        keys = getattr(model.fitted, "keys", None)
        groups = keys.names(range(min(len(keys), 200))) if keys else []
        count = len(placed) * len(model.fitted.fits)
        return cls(column, ", ".join(placed), x_scale, y_scale, series, count, aside, groups)

    @classmethod
    def of_readings(
        cls,
        table: pd.DataFrame,
        x: str,
        y: str,
        *,
        left_out: pd.DataFrame | None = None,
        log_x: bool | None = None,
        log_y: bool | None = None,
    ) -> Self:
        """Return the chart of two columns, before there is a fit."""
        x, y = find_column(x, table, "along x"), find_column(y, table, "along y")

        def place(name: str, frame: pd.DataFrame) -> Series:
            values, sides = censored_numbers(frame[y], {})
            blank, outlying = np.full(len(frame), np.nan), np.zeros(len(frame), bool)
            own = Readings(
                frame, values, blank, blank, blank, outlying, sides, frame[[]], "", frame
            )
            return _placed(name, own.take(np.flatnonzero(~np.isnan(values + own.x(x)))), x)

        kept, aside = (
            place("", table),
            place("left out", table[:0] if left_out is None else left_out),
        )
        along, up = np.concatenate([[one.x, one.readings.y] for one in (kept, aside)], axis=1)
        scales = (
            chosen_scale(along, log_x, Scale.of(along)),
            chosen_scale(up, log_y, reading_scale(up)),
        )
        return cls(x, y, *scales, [kept], 1, [aside], [])

    @property
    def x_name(self) -> str:
        return self.column or f"fitted {self.y_name}"


def chosen_scale(values: np.ndarray, log: bool | None, usual: Scale) -> Scale:
    """Values below zero always get a linear scale."""
    if log is None:
        return usual
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    return Scale(low, high, float(finite[finite > 0].min()) if log and low >= 0 < high else None)


def _placed(name: str, readings: Readings, column: str | None) -> Series:
    return Series(name, readings, readings.x(column) if column else readings.predicted)


def _series(
    response: DrawnResponse, title: str, column: str | None, scale: Scale, most: int
) -> Iterator[Series]:
    model, readings = response.model, response.readings
    assert readings is not None
    codes, groups = model.fitted.groups_of(readings.frame), _groups(model.fitted, most)
    size = max(_CURVE_POINTS // len(groups), _LEAST_CURVE_POINTS)
    for group, name, key in groups:
        own = _placed("", readings.take(np.flatnonzero(codes == group)), column)
        if not (column and len(own.x) and model.fitted.fits.fitted[group]):
            trace = None
        elif is_drawn_by_response(model):
            trace = response.trace(group, key, column)
        else:
            grid = chosen_scale(own.x, scale.is_log, scale).grid(size)
            trace = Trace.beside(model, column, grid, key, own.readings)
        yield Series(", ".join(filter(None, [title, name])), own.readings, own.x, trace)


def _groups(fitted: Any, most: int) -> list[tuple[int, str, dict[str, Any]]]:
    """The number, name and key of each group that is shown."""
    if not hasattr(fitted, "keys"):
        return [(0, "", {})]
    shown = np.sort(fitted.worst_first[:most])
    keys = fitted.keys.frame.take(shown).to_dict("records")
    return list(zip(shown, fitted.keys.names(shown), keys, strict=True))


def _left_out(model: Any, rows: pd.DataFrame | None, column: str | None) -> Iterator[Series]:
    if rows is not None and len(rows):
        # A row may have been left out for the very reason that it holds no number to draw.
        with suppress(SteadfitError):
            if readings := Readings.of(model, rows, None):
                yield _placed("left out", readings, column)
