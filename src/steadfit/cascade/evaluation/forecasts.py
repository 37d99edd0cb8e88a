"""Whether forecasts follow the trend, and the naive forecast that they have to beat."""

from collections.abc import Iterator, Sequence

import numpy as np

from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.nodes.season import SeasonalHistory
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.offsets import find_time_axis
from steadfit.cascade.training.trend import split_by_fold
from steadfit.core.findings import Finding, warning
from steadfit.core.messages import setting
from steadfit.core.metrics import root_mean_square
from steadfit.core.text import counted, number, quoted

# Forecasts miss a trend if they err to one side by this share of their RMSE, nearly every time.
_ONE_SIDED, _SAME_SIDE_FOLDS = 0.5, 0.8
# A season may have so many steps: one, a year of quarters, a week of working days, and so on.
_PERIODS = (1, 4, 5, 7, 12, 24, 48, 52, 96, 168, 365)
_AS_GOOD = 1.5  # A multiple of the true period often wins by this much, by luck.
# These are ratios of RMSEs. One fold's also varies by up to the last over the root of its rows.
_WORSE, _WORSE_LATELY, _SAMPLING_Z = 1.02, 1.1, 3.0
# An error of this share of the target's standard deviation does not matter, however steady.
_NEGLIGIBLE = 0.01


def forecast_findings(oof: OutOfFold) -> Iterator[Finding]:
    """Warn of forecasts that miss a trend, or that lose to the seasonal-naive forecast."""
    axis = find_time_axis(oof.encoding, oof.data.time)
    if axis is None or oof.data.classes is not None:
        return
    errors = oof.offsets.forecast_errors
    if oof.naive:
        errors = split_by_fold(oof.y - oof.predicted, oof.problem.folds)
    if errors:
        yield from _forecast_bias(errors, axis.name, oof.objective.target.scale)
    if oof.naive:
        yield from _worse_than_naive(oof, *oof.naive, axis.name)


def _forecast_bias(errors: Sequence[np.ndarray], time: str, scale: float) -> Iterator[Finding]:
    """Warn if forecasts, whose errors are given by fold, keep falling to one side."""
    every = np.concatenate(errors)
    bias, size = every.mean(), np.sqrt(np.mean(every**2))
    agree = np.mean([part.mean() * bias > 0 for part in errors]) >= _SAME_SIDE_FOLDS
    sampling_error = _SAMPLING_Z * every.std() / np.sqrt(len(every))
    if agree and abs(bias) > max(_ONE_SIDED * size, sampling_error, _NEGLIGIBLE):
        cause = (
            f"The target moves with {quoted(time)} in a way that the model does not follow: "
            f"forecasts within the table ran too {'low' if bias > 0 else 'high'} by "
            f"{number(abs(bias) * scale, 3)} on average, and later ones will too. "
        )
        advice = "Give the trend as " + setting("base")
        advice += ", or predict the change from one period to the next."
        yield warning("trend_not_followed", cause + advice, columns=[time])


def _worse_than_naive(
    oof: OutOfFold, period: int, forecast: np.ndarray, time: str
) -> Iterator[Finding]:
    """Warn if the naive forecast wins over all folds, or by more in the latest one."""
    errors = oof.errors, oof.objective.errors(oof.y, forecast)
    n_latest = len(oof.problem.folds[-1].test)
    lately = _WORSE_LATELY + _SAMPLING_Z / np.sqrt(n_latest)
    for rows, margin, when in ((np.s_[:], _WORSE, ""), (np.s_[-n_latest:], lately, " of late")):
        ours, naive = (root_mean_square(own[rows], oof.weights[rows]) for own in errors)
        if ours > margin * naive + _NEGLIGIBLE:
            sizes = (number(oof.objective.to_measure(size**2), 3) for size in (naive, ours))
            message = (
                f"Repeating the last {counted(period, 'step')} of {quoted(time)} forecasts better "
                f"than the model does{when} ({oof.objective.measure} {' against '.join(sizes)}). "
                "Use that, or add the target's earlier values as columns."
            )
            yield warning("worse_than_naive", message, columns=[time])
            return


def seasonal_naive(
    problem: LearningProblem, times: np.ndarray, series: np.ndarray | None
) -> tuple[int, np.ndarray]:
    """Return the shortest period that does well, and its seasonal-naive held-out forecasts."""
    X = np.column_stack([times, np.zeros(len(times)) if series is None else series])
    first = problem.folds[0].train
    span = max(SeasonalHistory.of(X[first], problem.y[first], 0, 1, 1).steps[-1], 1)
    forecasts = {
        period: np.concatenate(
            [
                SeasonalHistory.of(X[train], problem.y[train], 0, 1, period).predict(X[test])
                for train, test in problem.folds
            ]
        )
        for period in _PERIODS
        if period <= span
    }
    y, weights = problem.y[problem.held_out], problem.weights[problem.held_out]
    losses = {period: weights @ (y - forecast) ** 2 for period, forecast in forecasts.items()}
    period = min(p for p, loss in losses.items() if loss <= _AS_GOOD * min(losses.values()))
    return period, forecasts[period]
