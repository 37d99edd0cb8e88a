"""A fit's plot as plain numbers, from which the report, the paper's figure and the app all draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.formula.plotting import FitView, Group, Readings, Response, Trace
from steadfit.report.scales import READINGS_RATIO, Scale
from steadfit.report.style import BLUE, INK, colour

#: The most curves that can be told apart by their colours.
MAX_SERIES = 10
# The points that a chart's curves share, enough for a narrow peak, and the fewest for one curve.
_CURVE_POINTS, _MIN_CURVE_POINTS = 600, 150
# A longer list of groups is of no use to choose from.
_MAX_GROUP_NAMES = 200


@dataclass(frozen=True)
class Series:
    """One series of a chart: a response's observed points in one group, and any fitted curve."""

    name: str
    readings: Readings
    trace: Trace | None = None
    colour: str = INK
    curve_colour: str = BLUE


@dataclass(frozen=True)
class Chart:
    """Readings, curves and residuals on one pair of axes, as numbers that any library can draw."""

    #: The column along the horizontal axis, or None if the fitted values lie along it.
    column: str | None
    y_name: str
    x_scale: Scale
    y_scale: Scale
    series: list[Series]
    #: The readings that were left out of the fit, for each response that has some.
    left_out: Sequence[Readings] = ()
    #: What the residuals are called. It is empty if there is no fit.
    residual_name: str = ""
    #: How many series the fit has. Beyond `MAX_SERIES`, only the worst groups are in `series`.
    n_series: int = 1
    group_names: list[str] = field(default_factory=list)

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
        """Return the chart of a fitted formula, with a series for each response and group."""
        fit = FitView.of(model, table, y)
        named = {one.name: one for one in fit.responses}
        names = [find_column(response, named, "among the responses")] if response else named
        if not (responses := [named[name] for name in names if named[name].readings]):
            message = "A figure needs the readings, in the table or as " + setting("y") + "."
            raise SteadfitError(message)
        groups = sorted(fit.worst_groups(max(MAX_SERIES // len(responses), 1)))
        excluded = list(filter(None, (one.left_out_readings(left_out) for one in responses)))
        return replace(
            cls.of_responses(responses[:MAX_SERIES], groups, excluded, log_x=log_x, log_y=log_y),
            n_series=len(responses) * fit.n_groups,
            group_names=[one.name for one in fit.first_groups(_MAX_GROUP_NAMES) if fit.is_grouped],
        )

    @classmethod
    def of_responses(
        cls,
        responses: Sequence[Response],
        groups: Sequence[Group],
        left_out: Sequence[Readings] = (),
        *,
        log_x: bool | None = None,
        log_y: bool | None = None,
        n_points: int = _CURVE_POINTS,
    ) -> Self:
        """Chart each response in each group as a series. `n_points` sets the curves' resolution."""
        first = responses[0]
        column = first.column if all(one.column == first.column for one in responses) else None
        parts = [
            (one, group, one.readings_of(group.number)) for one in responses for group in groups
        ]
        x_scale, y_scale = _scales([*(part[2] for part in parts), *left_out], column, log_x, log_y)
        # A time course may jump at each dose, which a coarse grid would blur.
        size = n_points if first.is_system else max(n_points // len(groups), _MIN_CURVE_POINTS)
        series = []
        for number, (response, group, readings) in enumerate(parts):
            name = ", ".join(filter(None, [response.name * (len(responses) > 1), group.name]))
            colours = (colour(number),) * 2 if len(parts) > 1 else (INK, BLUE)
            trace = None
            if column:
                x = readings.x(column) if readings else response.fitted_range(group.number, column)
                trace = response.trace(group.number, Scale.of(x, x_scale.is_log).grid(size))
            series.append(Series(name, readings, trace, *colours))
        y_name = ", ".join(one.name for one in responses)
        return cls(column, y_name, x_scale, y_scale, series, left_out, first.residual_name)

    @classmethod
    def of_residuals(cls, response: Response) -> Self:
        """Return the chart for a residual plot: all the response's rows as one series, no curve."""
        column, readings = response.column, response.readings
        scales, series = _scales([readings], column), [Series("", readings)]
        return cls(column, response.name, *scales, series, residual_name=response.residual_name)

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
        """Return the chart of two columns of a table, before there is a fit."""
        x, y = find_column(x, table, "along x"), find_column(y, table, "along y")
        both = (Readings.unfitted(one, one[y], {}) for one in (table, left_out) if one is not None)
        kept, *excluded = (one.take(~np.isnan(one.x(x) + one.y)) for one in both)
        return cls(x, y, *_scales([kept, *excluded], x, log_x, log_y), [Series("", kept)], excluded)

    @property
    def x_name(self) -> str:
        return self.column or f"fitted {self.y_name}"

    @property
    def n_readings(self) -> int:
        return sum(len(one.readings) for one in self.series)


def _scales(
    readings: Sequence[Readings],
    column: str | None,
    log_x: bool | None = None,
    log_y: bool | None = None,
) -> tuple[Scale, Scale]:
    x = np.concatenate([one.x(column) for one in readings])
    y = np.concatenate([one.y for one in readings])
    if column:
        return Scale.of(x, log_x), Scale.of(y, log_y, READINGS_RATIO)
    # Fitted values share the readings' scale, so that a perfect fit is a straight line.
    both = np.concatenate([x, y])
    return Scale.of(both, log_x, READINGS_RATIO), Scale.of(both, log_y, READINGS_RATIO)
