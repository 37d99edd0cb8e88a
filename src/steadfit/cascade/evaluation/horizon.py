"""How far ahead forward folds reach, and how the errors of later dates will differ from theirs."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from steadfit.cascade.data.dates import is_date
from steadfit.cascade.data.folds import FORWARD_FOLDS
from steadfit.cascade.evaluation.out_of_fold import OutOfFold

# The target's swings are measured in this many stretches of time, and count as growing if the slope
# of their logarithms exceeds this many standard errors.
_STRETCHES, _GROWTH_Z = 12, 2.0
# Swings that begin near zero have no steady rate, and would be extrapolated without bound.
_MOST_GROWTH = 4.0
# The first fold learns from only half of the history, so the second counts this many times as much.
_RECENCY = 2.0


def lead_times(oof: OutOfFold, times: np.ndarray) -> np.ndarray:
    """Return how far each held-out row lies after the last of its fold's training rows."""
    return np.concatenate([times[b] - np.nanmax(times[a]) for a, b in oof.problem.folds])


def is_forecast(oof: OutOfFold) -> bool:
    """Return whether there is a time in which the folds run forward, as the user's own may not."""
    return oof.data.times is not None and bool(lead_times(oof, oof.data.times).min() > 0)


def horizon_record(oof: OutOfFold) -> dict[str, Any]:
    """Return a forecast's time column, the last time that its score is for, and its growth."""
    times = np.asarray(oof.data.times)
    reach = float(lead_times(oof, times).max())
    end = np.nanmax(times) + reach
    until = f"{round(end, 1 - int(np.floor(np.log10(reach)))):.15g}"
    if is_date(oof.data.frame[oof.data.time]):
        minute = np.datetime64(round(end * 24 * 60), "m")  # It may lie beyond the year 9999.
        until = str(minute.astype("M8[D]") if reach >= 1 else minute).replace("T", " ")
    return {"column": oof.data.time, "until": until, "growth": oof.truth.growth}


def error_growth(oof: OutOfFold, y: np.ndarray) -> np.ndarray:
    """Return the factor by which each held-out error of a forecast would be larger after the table.

    Errors grow with the swings of the target `y`: its steps from one row to the next in time.
    Swings that have shrunk lower no factor, as they are too often part of a cycle, unless a trend
    is shrinking the whole target.
    """
    steady = np.ones(len(oof.y))
    times = np.asarray(oof.data.times)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    if oof.objective.key in ("log_loss", "log_rmse") or len(order) <= _STRETCHES:
        return steady
    middles, swings = (
        np.array([part.mean() for part in np.array_split(values, _STRETCHES)])
        for values in (times[order][1:], np.abs(np.diff(y[order])))
    )
    if not (swings.all() and np.ptp(middles) and oof.errors.any()):
        return steady
    line = stats.linregress(middles, np.log(swings))
    trend = oof.offsets.trend
    shrinks = trend and trend.multiplies and trend.slope < 0
    if not (abs(line.slope) if shrinks else line.slope) > _GROWTH_Z * line.stderr:
        return steady
    since = np.nanmax(times) + lead_times(oof, times).mean() - times[oof.problem.held_out]
    # A trend that multiplies shows how much more they can grow.
    most = max([_MOST_GROWTH, *(own.max() / own.min() for own in oof.problem.scales[-1:])])
    return np.exp(np.minimum(line.slope * since, np.log(most)))


def with_growth(oof: OutOfFold) -> OutOfFold:
    """Return a forecast whose scores are those to expect after the table."""
    truth, folds, recency = oof.truth, oof.problem.folds, np.ones(len(oof.y))
    if len(folds) == FORWARD_FOLDS and oof.data.classes is None:
        recency[len(folds[0].test) :] = _RECENCY
        truth = replace(truth, weights=recency * (1 if truth.weights is None else truth.weights))
    if ((factors := error_growth(oof, oof.problem.y)) != 1).any():
        growth = np.sqrt(np.average(factors**2, weights=recency * oof.weights * oof.errors**2))
        truth = replace(truth, growth=float(growth))
    return replace(oof, truth=truth)


def with_drift(intervals: Any, own: OutOfFold, later: OutOfFold, within: OutOfFold) -> Any:
    """Return the intervals of the case `own`, made to widen after the table's last time.

    The variance grows in proportion to the time ahead, as a random walk's does, at the rate by
    which the errors of `later` dates exceed those `within` the span. The two may be one case.
    """
    if later.data.classes is not None or later.data.time in later.data.monotone:
        return intervals
    column = int(later.encoding.places[str(later.data.time)][0])
    times = later.problem.X[:, column].astype(float)
    ahead, latest = lead_times(later, times), float(np.nanmax(times))
    # A trend that multiplies widens the intervals by itself.
    scales = later.problem.scales[-1] if later.problem.scales else np.ones(len(times))
    squares, usual, variances = (
        ((oof.y - oof.predicted) / scales[oof.problem.held_out]) ** 2
        for oof in (later, within, own)
    )
    if later is within:
        # Only the forecasts can show the growth, and their scores already cover their own reach.
        slope = stats.linregress(ahead, squares).slope if np.ptp(ahead) else np.inf
        excess, latest = min(slope * ahead.mean(), squares.mean()), latest + float(ahead.max())
    else:
        same_rows = np.isin(within.problem.held_out, later.problem.held_out)
        excess = squares.mean() - usual[same_rows].mean()
    drift = max(excess, 0) / ahead.mean() / (variances.mean() or 1.0)
    return replace(intervals, time=column, latest=latest, drift=float(drift))
