"""Checks the rows that are to bring a forecast up to date, which no fit will examine."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cascade.forecasting.blend import quantiles
from steadfit.cascade.forecasting.forecaster import TOWERING, Forecaster
from steadfit.cascade.forecasting.future import ONE_ROW
from steadfit.core.data.origin import place
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, warning
from steadfit.core.text import counted, number, quoted

# A step's total is a surprise beyond the sums of its rows' quantiles at these levels.
_SURPRISE = np.array([0.0005, 0.9995])


def require_same_calendar(forecaster: Forecaster, frame: pd.DataFrame) -> None:
    """Refuse times that are finer than the model's steps, or leap beyond its whole span."""
    time, calendar = forecaster.layout.time, forecaster.layout.calendar
    times = frame[[*forecaster.layout.keys, time]].drop_duplicates()
    steps, last = calendar.steps(times[time]), forecaster.latest.max()
    if len(times) > ONE_ROW * len(times.assign(**{time: steps}).drop_duplicates()):
        raise SteadfitError(
            f"The model has one value for each {calendar.step_name}, but these rows have several "
            "times in one. Sum or average them as the first table did.",
            columns=[time],
        )
    later = np.unique([last, *steps[steps > last]])
    if len(leaps := np.flatnonzero(np.diff(later) > last)):
        row = times.index[steps == later[leaps[0] + 1]][0]
        gap = counted(int(np.diff(later)[leaps[0]]), calendar.step_name)
        raise SteadfitError(
            f"{quoted(time)} leaps by {gap} ({place(frame, row)}), which is more than the model's "
            "whole past. Correct it, or fit again.",
            columns=[time],
            rows=[row],
        )


def examine(
    forecaster: Forecaster,
    frame: pd.DataFrame,
    X: np.ndarray,
    y: np.ndarray,
    forecasts: Any,
    target: str,
) -> tuple[np.ndarray, list[Finding]]:
    """Return a mask of the rows that are no slips, and warnings of those far from `forecasts`."""
    rows = forecaster.layout.observations(frame, X, y)
    table = pd.DataFrame(quantiles(forecasts, _SURPRISE), columns=["forecast", "low", "high"])
    table = table.assign(y=y, series=rows.series, step=rows.steps).dropna().sort_values("step")
    towers = table.y.abs() > TOWERING * table[["low", "high"]].abs().max(axis=1)
    neighbours = (towers.groupby(table.series).shift(k, fill_value=False) for k in (1, -1))
    slips, found = table.index[towers & ~np.logical_or(*neighbours)], []
    if len(slips):
        message = (
            f"{quoted(target)} is many times its forecast ({first_place(frame, slips)}), and was "
            "left out. Check it. If it is real, fit again."
        )
        found.append(warning("wild_row", message, columns=[target], rows=frame.index[slips]))
    step = forecaster.layout.calendar.step_name
    found += _last_step_warning(table.drop(slips), frame, target, step)
    return ~np.isin(np.arange(len(y)), slips), found


def _last_step_warning(
    table: pd.DataFrame, frame: pd.DataFrame, target: str, step: str
) -> Iterator[Finding]:
    """Yield a warning if the last step alone is far from its forecast, or is on another scale."""
    totals = table.groupby("step").sum().tail(2)
    outside = (~totals.y.between(totals.low, totals.high)).tolist()
    if not (outside and outside[-1]):
        return
    last, own = totals.iloc[-1], table[table.step == totals.index[-1]]
    small, large = sorted([abs(last.y), abs(last.forecast)])
    if sum(outside) == 1 or large > TOWERING * small:
        rows = (own.y - own.forecast).abs().sort_values(ascending=False).index
        message = (
            f"{quoted(target)} comes to {number(last.y, 3)} in the last {step} "
            f"({first_place(frame, rows)}), against a forecast of {number(last.forecast, 3)}, and "
            "forecasts now start from there. If it is unfinished or in other units, update the "
            "earlier model without it."
        )
        yield warning("wild_row", message, columns=[target], rows=frame.index[rows])


def first_place(frame: pd.DataFrame, positions: Any) -> str:
    """Return where the first of the rows at these positions is, and that there are others."""
    return place(frame, frame.index[positions[0]]) + " and others" * (len(positions) > 1)
