"""What a cascade starts from: the user's base, a trend, or the seasonal-naive forecast."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.dates import YEAR
from steadfit.cascade.data.encoding import DateColumn, Encoding
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.data.years import YearColumn
from steadfit.cascade.nodes.foreign import fit_clone
from steadfit.cascade.nodes.season import SeasonalHistory
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.objectives.regression import ROUNDING
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.core.compute.threads import Workers
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, quietly
from steadfit.core.messages import setting
from steadfit.core.model import Model
from steadfit.core.text import counted

#: A quick learner for questions about the table, such as whether a trend helps.
PROBE = Booster("probe", rate=0.25, leaves=15, split_share=1.0, rounds=50)
PROBE_ROWS = 5_000
PROBE_FOLDS, _LEAST_TIMES = 3, 12
# A wrong trend extrapolates badly, so one must cut the loss to this share of that without any,
# and gain in every fold. One that wins only on the whole is largely lucky, and flatters the score.
_TREND_GAIN = 0.85
# Growth beyond this many e-folds is no longer a forecast, and would overflow.
_MOST_GROWTH = 50.0
_IRLS_STEPS = 8  # Newton's method has settled by then.
# A season may have so many steps: one, a year of quarters, a week of working days, and so on.
_PERIODS = (1, 4, 5, 7, 12, 24, 48, 52, 96, 168, 365)
_AS_GOOD = 1.5  # A multiple of the true period often wins by this much, by luck.


@dataclass(frozen=True)
class Base:
    """Holds the user's fitted base model. `fallback` replaces a prediction that is not finite.

    A standardised prediction below `least` is both negative and beyond any of a training row. The
    base then knows better than the table, and the target's floor at zero is lifted.
    """

    regressor: Any
    columns: list[str]
    as_array: bool
    fallback: float
    least: float = -np.inf

    def raw(self, frame: pd.DataFrame) -> np.ndarray:
        inputs = frame[self.columns].to_numpy() if self.as_array else frame[self.columns]
        with quietly():
            return np.ravel(np.asarray(self.regressor.predict(inputs), dtype=float))

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        predicted = self.raw(frame)
        return np.where(np.isfinite(predicted), predicted, self.fallback)


@dataclass(frozen=True)
class Trend:
    """Predicts a time trend: linear, or exponential above the level `zero` if that is given.

    An exponential trend `multiplies`: the nodes learn the target as if it had not grown, so that
    large and small series change by the same share. In an older file it is added, as a line is.
    """

    column: int
    intercept: float
    slope: float
    zero: float | None = None
    multiplies: bool = False

    @property
    def name(self) -> str:
        return "linear" if self.zero is None else "exponential"

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.at(np.nan_to_num(X[:, self.column]).astype(float))

    def at(self, time: Any) -> Any:
        line = self.intercept + self.slope * time
        return line if self.zero is None else self.zero + np.exp(np.minimum(line, _MOST_GROWTH))

    def scale(self, values: Any) -> Any:
        """Return the factor for the nodes' predictions, where the trend has these `values`."""
        # Divided by less, the rounding of the target would drown the rows that are large.
        return np.maximum(1 - values / self.zero, ROUNDING) if self.multiplies else 1.0

    def apply(self, values: Any, predicted: Any) -> Any:
        """Return the nodes' predictions with the trend's `values` put back."""
        return values + self.scale(values) * predicted

    def remove(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return targets without the trend's `values`, as the nodes learn them."""
        return (y - values) / self.scale(values)


class TimeAxis(NamedTuple):
    """Holds the time column's name, its index in the matrix, and for dates its unit in days."""

    name: str
    column: int
    days: float | None


@dataclass(frozen=True)
class Offsets:
    """Holds the base model or trend whose predictions are subtracted before the nodes learn.
    `values` has the predictions of its fit to each fold, and then of its fit to all rows."""

    values: list[np.ndarray] = field(default_factory=list)
    base: Base | None = None
    trend: Trend | None = None
    #: By fold, the errors of a quick learner's forecasts, where a trend was looked for.
    forecast_errors: list[np.ndarray] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def taken_from(self, problem: LearningProblem) -> LearningProblem:
        """Return the problem of learning what the base or the trend leaves over."""
        trend = self.trend
        scales = [trend.scale(own) for own in self.values] if trend and trend.multiplies else []
        return replace(problem, offsets=self.values, scales=scales)


def base_offsets(base: Any, data: Dataset, problem: LearningProblem, workers: Workers) -> Offsets:
    """Return the base's predictions. It is fitted in each fold, so no held-out row leaks in."""
    if data.weights is not None and not has_fit_parameter(base, "sample_weight"):
        name = f"The {type(base).__name__} given in " + setting("base")
        advice = "Leave out " + setting("sample_weight") + ", or choose another base."
        raise SteadfitError(name + " takes no weights. " + advice)
    parts = [np.arange(len(data.y)), *(fold.train for fold in data.folds)]
    (fitted, whole), *by_fold = workers.map(partial(_fit_base, base, data, problem.seed), parts)
    raw, target = [*(values for _, values in by_fold), whole], problem.objective.target
    values = [target.apply(np.where(np.isfinite(v), v, fitted.fallback)) for v in raw]
    findings = list(getattr(fitted.regressor, "findings_", []))
    if len(gaps := data.frame.index[~np.isfinite(whole)]):
        message = (
            f"The base has no value for {counted(len(gaps), 'row')}, as where one of its columns "
            "is empty. In such rows the cascade starts from the target's mean."
        )
        findings.append(note("base_gaps", message, rows=gaps))
    least = min(values[-1].min(), target.apply(np.zeros(1))[0])
    return Offsets(values, base=replace(fitted, least=float(least)), findings=findings)


def _fit_base(
    regressor: Any, data: Dataset, seed: int, rows: np.ndarray
) -> tuple[Base, np.ndarray]:
    """Return the base that is fitted to some rows, and its raw prediction of every row."""
    inputs, y, columns = data.frame.iloc[rows], data.y[rows], list(data.frame.columns)
    weights = None if data.weights is None else data.weights[rows]
    if whole := data.whole:  # A fold holds out readings, and not the doses in their rows.
        inputs, y = whole.frame, whole.spread(data.y, rows)
        weights = None if data.weights is None else whole.spread(data.weights, rows, 1.0)
    inputs = inputs if data.named else inputs.to_numpy()
    fitted = fit_clone(regressor, inputs, y, weights, seed, "base")
    if isinstance(fitted, Model) and data.named:  # New tables need only the columns that it uses.
        columns = fitted.used_columns or columns
    base = Base(fitted, columns, not data.named, float(data.y.mean()))
    return base, base.raw(whole.frame)[whole.positions] if whole else base.raw(data.frame)


def find_time_axis(encoding: Encoding, time: str | None) -> TimeAxis | None:
    """Return the column that is named as the time, or else the first that holds dates."""
    for column in encoding.columns:
        unit = None
        if isinstance(column, DateColumn | YearColumn):
            unit = column.standard.scale * (YEAR if isinstance(column, YearColumn) else 1)
        if column.name == time or (time is None and unit):
            return TimeAxis(column.name, int(encoding.places[column.name][0]), unit)
    return None


def trend_offsets(
    problem: LearningProblem, labelled: LearningProblem, axis: TimeAxis, resources: Resources
) -> Offsets:
    """Detrend: choose no trend, a linear or an exponential one, by a quick model's forecasts.

    Trees cannot extrapolate, so the nodes learn the residuals of the chosen trend. A trend that
    breaks a monotone constraint is not used. The choice is made on the problem that is `labelled`
    with its subjects, as their differences would otherwise drown the trend's gain.
    """
    dated = np.flatnonzero(~np.isnan(problem.X[:, axis.column]))
    rows = dated[sample_positions(len(dated), PROBE_ROWS, problem.seed)]
    times = problem.X[rows, axis.column]
    if len(np.unique(times)) < _LEAST_TIMES:
        return Offsets()
    plain = labelled.part(rows, make_folds(len(rows), PROBE_FOLDS, times=times))
    zero = float(problem.objective.target.apply(np.zeros(1))[0])
    forms = [None, partial(_trend_by_fold, axis, None)]
    if problem.y.min() > zero - ROUNDING and zero < 0 and problem.objective.name != "relative":
        forms.append(partial(_trend_by_fold, axis, zero))
    best, flat, least, errors = None, np.array([np.inf]), np.inf, []
    for form in forms:
        trial = form(plain).taken_from(plain) if form else plain
        for probe in cross_validate(trial, [PROBE], resources):
            squares = trial.weights[trial.held_out] * trial.errors(probe.predicted) ** 2
            losses = np.array([own.sum() for own in trial.split_by_fold(squares)])
            if losses.sum() < least and (losses < flat).all():
                best, least = form, losses.sum()
                if not form:
                    flat, least = losses, _TREND_GAIN * least
                errors = trial.split_by_fold(trial.scale * (trial.remainder - probe.predicted))
    if best:
        chosen = best(problem)
        way = 0 if problem.directions is None else problem.directions[axis.column]
        if chosen.trend and chosen.trend.slope * way >= 0:
            return replace(chosen, forecast_errors=errors)
    return Offsets(forecast_errors=errors)


def _trend_by_fold(axis: TimeAxis, zero: float | None, problem: LearningProblem) -> Offsets:
    """Fit a trend to each fold and to all rows. Return the last fit, and each fit's predictions."""
    parts = [*(fold.train for fold in problem.folds), np.arange(len(problem.y))]
    trends = [_fit_trend(problem, rows, axis, zero) for rows in parts]
    return Offsets([trend.predict(problem.X) for trend in trends], trend=trends[-1])


def _fit_trend(problem: LearningProblem, rows: Any, axis: TimeAxis, zero: float | None) -> Trend:
    """Fit a linear trend by least squares or, given the target's `zero`, an exponential one."""
    time = np.nan_to_num(problem.X[rows, axis.column]).astype(float)
    y, weights, terms = problem.y[rows], problem.weights[rows], [np.ones_like(time), time]
    # Unless the seasons are allowed for, they tilt the line.
    if axis.days and np.ptp(time) * axis.days >= YEAR:
        angle = 2 * np.pi * time * axis.days / YEAR
        terms += [np.sin(angle), np.cos(angle)]
    if zero is None:
        intercept, slope = _least_squares(terms, y, weights)[:2]
        return Trend(axis.column, float(intercept), float(slope))
    # Poisson regression fits the mean of an amount that may be zero, which logarithms cannot do.
    amounts = np.maximum(y - zero, 0) + ROUNDING
    means = (amounts + amounts.mean()) / 2
    for _ in range(_IRLS_STEPS):
        line = _least_squares(terms, np.log(means) + amounts / means - 1, weights * means)
        means = np.exp(np.clip(line @ terms, -_MOST_GROWTH, _MOST_GROWTH))
    return Trend(axis.column, float(line[0]), float(line[1]), zero, multiplies=True)


def _least_squares(terms: list[np.ndarray], y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    root = np.sqrt(weights)
    return np.linalg.lstsq((terms * root).T, y * root)[0]


def seasonal_naive(
    problem: LearningProblem, times: np.ndarray, series: np.ndarray | None
) -> tuple[int, np.ndarray]:
    """Return a season's length, and seasonal naive forecasts, which repeat the last season.

    The length is the shortest of `_PERIODS` whose held-out squared error is close to the lowest.
    """
    X = np.column_stack([times, np.zeros(len(times)) if series is None else series])
    first = problem.folds[0].train
    span = max(SeasonalHistory.of(X[first], problem.y[first], 0, 1, 1).steps[-1], 1)
    forecasts = {}
    for period in (period for period in _PERIODS if period <= span):
        by_fold = [
            SeasonalHistory.of(X[train], problem.y[train], 0, 1, period).predict(X[test])
            for train, test in problem.folds
        ]
        forecasts[period] = np.concatenate(by_fold)
    y, weights = problem.y[problem.held_out], problem.weights[problem.held_out]
    losses = {period: weights @ (y - forecast) ** 2 for period, forecast in forecasts.items()}
    period = min(p for p, loss in losses.items() if loss <= _AS_GOOD * min(losses.values()))
    return period, forecasts[period]
