"""What goes under the cascade and carries it beyond its data: the user's base, or a trend."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.encoding import DateColumn, Encoding, Standardiser
from steadfit.cascade.nodes.custom import fit_clone
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.trend import TimeAxis, Trend, choose_trend
from steadfit.core.compute.threads import Workers
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, quietly
from steadfit.core.messages import setting
from steadfit.core.model import Model
from steadfit.core.text import counted


@dataclass(frozen=True)
class Base:
    """Holds the user's fitted regressor. Where it has no answer, the `fallback` is used."""

    regressor: Any
    columns: list[str]
    as_array: bool
    fallback: float

    def raw(self, frame: pd.DataFrame) -> np.ndarray:
        with quietly():
            inputs = _regressor_inputs(frame, self.columns, self.as_array)
            return np.ravel(np.asarray(self.regressor.predict(inputs), dtype=float))

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        predicted = self.raw(frame)
        return np.where(np.isfinite(predicted), predicted, self.fallback)


def _regressor_inputs(frame: pd.DataFrame, columns: list[str], as_array: bool) -> Any:
    return frame[columns].to_numpy() if as_array else frame[columns]


@dataclass(frozen=True)
class Offsets:
    """Holds each fold's prediction of every row by a base or trend, and last the full fit's."""

    values: list[np.ndarray] = field(default_factory=list)
    base: Base | None = None
    trend: Trend | None = None
    #: By fold, the errors of a quick learner's forecasts, where a trend was looked for.
    forecast_errors: list[np.ndarray] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def find_time_axis(encoding: Encoding, time: str | None) -> TimeAxis | None:
    """Return the column that is named as the time, or else the first that holds dates."""
    for column in encoding.columns:
        if column.name == time or (time is None and isinstance(column, DateColumn)):
            unit = column.standard.scale if isinstance(column, DateColumn) else None
            return TimeAxis(column.name, int(encoding.places[column.name][0]), unit)
    return None


def trend_offsets(
    problem: LearningProblem, time_axis: TimeAxis, target: Standardiser, resources: Resources
) -> Offsets:
    """Return the values of the trend that forecasts best, unless it breaks a constraint."""
    zero = float(target.apply(np.zeros(1))[0])
    form, errors = choose_trend(problem, time_axis, zero, resources)
    if form is not None:
        trend, values = form.offsets(problem)
        if problem.directions is None or trend.slope * problem.directions[trend.column] >= 0:
            return Offsets(values, trend=trend, forecast_errors=errors)
    return Offsets(forecast_errors=errors)


def base_offsets(
    regressor: Any, data: Dataset, target: Standardiser, seed: int, workers: Workers
) -> Offsets:
    """Return the base's values. It is fitted inside each fold, so no held-out row shapes it."""
    if data.weights is not None and not has_fit_parameter(regressor, "sample_weight"):
        name = f"The {type(regressor).__name__} given in " + setting("base")
        advice = "Leave out " + setting("sample_weight") + ", or choose another base."
        raise SteadfitError(name + " takes no weights. " + advice)
    parts = [np.arange(len(data.y)), *(fold.train for fold in data.folds)]
    (base, whole), *by_fold = workers.map(partial(_fit_base, regressor, data, seed), parts)
    raw = [*(values for _, values in by_fold), whole]
    values = [target.apply(np.where(np.isfinite(v), v, base.fallback)) for v in raw]
    findings = list(getattr(base.regressor, "findings_", []))
    if len(gaps := data.frame.index[~np.isfinite(whole)]):
        message = (
            f"The base has no value for {counted(len(gaps), 'row')}, as where one of its columns "
            "is empty. In such rows the cascade starts from the target's mean."
        )
        findings.append(note("base_gaps", message, rows=gaps))
    return Offsets(values, base=base, findings=findings)


def _fit_base(
    regressor: Any, data: Dataset, seed: int, rows: np.ndarray
) -> tuple[Base, np.ndarray]:
    columns, as_array = list(data.frame.columns), not data.named
    inputs = _regressor_inputs(data.frame.iloc[rows], columns, as_array)
    weights = None if data.weights is None else data.weights[rows]
    fitted = fit_clone(regressor, inputs, data.y[rows], weights, seed, "base")
    base = Base(fitted, columns, as_array, float(data.y.mean()))
    if isinstance(fitted, Model) and data.named:  # New tables need only the columns that it uses.
        base = replace(base, columns=fitted.used_columns or columns)
    return base, base.raw(data.frame)
