"""Checks the rows that are to bring a forecast up to date, which no fit will examine."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from steadfit.cascade.forecasting.blend import quantiles
from steadfit.cascade.forecasting.forecaster import Forecaster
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
            f"times in one. Sum or average them as the first table did.",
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


def surprise(
    forecaster: Forecaster, frame: pd.DataFrame, y: np.ndarray, forecasts: np.ndarray, target: str
) -> Iterator[Finding]:
    """Yield a warning if the last step is far from its `forecasts`, and the one before is not."""
    time, calendar = forecaster.layout.time, forecaster.layout.calendar
    table = pd.DataFrame(quantiles(forecasts, _SURPRISE), columns=["forecast", "low", "high"])
    table = table.assign(y=y, step=calendar.steps(frame[time])).dropna()
    totals = table.groupby("step").sum().tail(2)
    if (~totals.y.between(totals.low, totals.high)).tolist() in ([True], [False, True]):
        last, own = totals.iloc[-1], table[table.step == totals.index[-1]]
        rows = frame.index[(own.y - own.forecast).abs().sort_values(ascending=False).index]
        message = (
            f"{quoted(target)} comes to {number(last.y, 3)} in the last {calendar.step_name} "
            f"({place(frame, rows[0])}{' and others' * (len(rows) > 1)}), against a forecast of "
            f"{number(last.forecast, 3)}, and forecasts now start from there. If it is unfinished "
            "or a slip, update the earlier model without it."
        )
        yield warning("wild_row", message, columns=[target], rows=rows)
