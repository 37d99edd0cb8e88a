"""Whether forecasts follow the trend, and the naive forecast that they have to beat."""

from collections.abc import Sequence

import numpy as np

from steadfit.cascade.nodes.season import SeasonalHistory
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.core.findings import Finding, warning
from steadfit.core.text import number, quoted

# Forecasts miss a trend if they err to one side by this share of their RMSE, nearly every time.
_ONE_SIDED, _SAME_SIDE_FOLDS = 0.5, 0.8
# In steps of time: none, and a year of quarters, a week of working days or days, and so on.
_PERIODS = (1, 4, 5, 7, 12, 24, 48, 52, 96, 168, 365)
_AS_GOOD = 1.5  # A multiple of the true period often wins by this much, by luck.


def trend_findings(errors: Sequence[np.ndarray], time: str, scale: float) -> list[Finding]:
    """Warn if forecasts, whose errors are given by fold, keep falling to one side."""
    if not errors:
        return []
    every = np.concatenate(errors)
    bias, size = every.mean(), np.sqrt(np.mean(every**2))
    agree = np.mean([part.mean() * bias > 0 for part in errors]) >= _SAME_SIDE_FOLDS
    sampling_error = 3 * every.std() / np.sqrt(len(every))
    # A miss of a hundredth of the target's spread is no miss, however steady.
    if not agree or abs(bias) <= max(_ONE_SIDED * size, sampling_error, 0.01):
        return []
    return [
        warning(
            "trend_not_followed",
            f"The target moves with {quoted(time)} in a way that the model does not follow: "
            f"forecasts within the table ran too {'low' if bias > 0 else 'high'} by "
            f"{number(abs(bias) * scale, 3)} on average, and later ones will too. Give the trend "
            "as `base=`, or predict the change from one period to the next.",
        )
    ]


def seasonal_naive(
    problem: LearningProblem, times: np.ndarray, series: np.ndarray | None
) -> tuple[int, np.ndarray]:
    """The shortest period that does well, and held-out forecasts that repeat its last season."""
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
