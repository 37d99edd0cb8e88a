"""What a time column adds: a trend that goes on beyond the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dates import YEAR
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.folds import Fold, make_folds
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate

#: A quick learner for questions about the table, such as whether a trend helps.
PROBE = Booster("probe", rate=0.25, leaves=15, split_share=1.0, rounds=50)
PROBE_ROWS = 5_000
_PROBE_FOLDS, _LEAST_TIMES = 3, 12
# A wrong trend does more harm the further it goes, so each bolder one must cut the error this much.
_TREND_GAIN = 0.93
# Growth beyond this many e-folds is no longer a forecast, and would overflow.
_MOST_GROWTH = 50.0


@dataclass(frozen=True)
class Trend:
    """Predicts a line in one column of the matrix or, with `zero`, exponential growth above it."""

    column: int
    intercept: float
    slope: float
    zero: float | None = None

    @property
    def name(self) -> str:
        return "linear" if self.zero is None else "exponential"

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.at(np.nan_to_num(X[:, self.column]).astype(float))

    def at(self, time: Any) -> Any:
        line = self.intercept + self.slope * time
        return line if self.zero is None else self.zero + np.exp(np.minimum(line, _MOST_GROWTH))


class TimeAxis(NamedTuple):
    """Holds the time column's name, its place in the matrix, and the days in one of its units."""

    name: str
    column: int
    days: float | None


class TrendForm(NamedTuple):
    """Fits a linear trend by least squares or, with `zero`, an exponential one."""

    time_axis: TimeAxis
    zero: float | None

    def fit(self, problem: LearningProblem, rows: np.ndarray) -> Trend:
        time = np.nan_to_num(problem.X[rows, self.time_axis.column]).astype(float)
        y, weights = problem.y[rows], problem.weights[rows]
        terms = [np.ones_like(time), time]
        # Unless the seasons are allowed for, they tilt the line.
        if self.time_axis.days and np.ptp(time) * self.time_axis.days >= YEAR:
            angle = 2 * np.pi * time * self.time_axis.days / YEAR
            terms += [np.sin(angle), np.cos(angle)]
        line = y if self.zero is None else np.log(y - self.zero)
        root = np.sqrt(weights)
        intercept, slope = np.linalg.lstsq((terms * root).T, line * root)[0][:2]
        if self.zero is not None:  # A line through logarithms runs below the mean.
            intercept = np.log(weights @ (y - self.zero) / (weights @ np.exp(slope * time)))
        return Trend(self.time_axis.column, float(intercept), float(slope), self.zero)

    def offsets(self, problem: LearningProblem) -> tuple[Trend, list[np.ndarray]]:
        """Return the trend of all rows, and the values of each fold's trend and then its own."""
        parts = [*(fold.train for fold in problem.folds), np.arange(len(problem.y))]
        trends = [self.fit(problem, rows) for rows in parts]
        return trends[-1], [trend.predict(problem.X) for trend in trends]


def choose_trend(
    problem: LearningProblem, time_axis: TimeAxis, zero: float, resources: Resources
) -> tuple[TrendForm | None, list[np.ndarray]]:
    """Return the trend under which a quick learner forecasts best, or None, and its errors.

    The errors are given by fold. `zero` is where the target's zero lies on the scale of
    `problem.y`.
    """
    dated = np.flatnonzero(~np.isnan(problem.X[:, time_axis.column]))
    rows = dated[sample_positions(len(dated), PROBE_ROWS, problem.seed)]
    times = problem.X[rows, time_axis.column]
    if len(np.unique(times)) < _LEAST_TIMES:
        return None, []
    folds = make_folds(len(rows), _PROBE_FOLDS, times=times)
    plain = problem.part(rows, folds)
    forms = [None, TrendForm(time_axis, None)]
    if problem.y.min() > zero:
        forms.append(TrendForm(time_axis, zero))
    best, least, errors = None, np.inf, []
    for form in forms:
        trial = replace(plain, offsets=form.offsets(plain)[1]) if form else plain
        for probe in cross_validate(trial, [PROBE], resources):
            if (loss := trial.loss(probe.predicted)) < _TREND_GAIN * least:
                best, least = form, loss
                errors = split_by_fold(trial.remainder - probe.predicted, folds)
    return best, errors


def split_by_fold(held_out: np.ndarray, folds: Sequence[Fold]) -> list[np.ndarray]:
    return np.split(held_out, np.cumsum([len(fold.test) for fold in folds])[:-1])
