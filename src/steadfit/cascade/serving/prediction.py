"""The whole of a fitted model: its parts, and how it predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from steadfit.cascade.data.dataset import require_all
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.ties import NO_TIES, Ties
from steadfit.cascade.evaluation.out_of_fold import scale_and_clip
from steadfit.cascade.forecasting.blend import quantiles
from steadfit.cascade.forecasting.forecaster import Forecaster
from steadfit.cascade.nodes.base import Cascade
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.objectives.classification import MulticlassObjective
from steadfit.cascade.objectives.regression import SquaredObjective
from steadfit.cascade.serving.background import ColumnProfile, TypicalRows
from steadfit.cascade.serving.cases import Case, Gaps
from steadfit.cascade.training.conformal import ConformalIntervals, ConformalSets, with_exposure
from steadfit.cascade.training.dependence import is_idle_time
from steadfit.cascade.training.offsets import Base, Trend
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import numbers

_CHUNK_ROWS = 2_048


class EncodedRows(NamedTuple):
    """Holds rows as the nodes take them, with the base's prediction and the exposure of each."""

    X: np.ndarray
    offset: np.ndarray | None = None
    exposures: np.ndarray | None = None
    #: For held-out rows: their standardised predictions, and the numbers of their cases.
    given: np.ndarray | None = None
    case: np.ndarray | None = None
    #: The forecaster's account of each row that continues a series, and NaN for any other.
    forecasts: np.ndarray | None = None

    def take(self, rows: Any) -> "EncodedRows":
        return EncodedRows._make(None if own is None else own[rows] for own in self)


@dataclass(frozen=True)
class FittedCascade:
    """Holds a whole fitted model: any base or trend, plus the cascade that fits its residuals.

    A row that belongs to one of the `cases` is predicted by the last of them instead, and one
    that continues a series by the `forecaster`.
    """

    encoding: Encoding
    objective: Objective
    base: Base | None
    trend: Trend | None
    cascade: Cascade
    intervals: ConformalIntervals | ConformalSets
    never_negative: bool
    exposure: str | None = None
    profiles: Sequence[ColumnProfile] = ()
    typical: TypicalRows | None = None
    ties: Ties = NO_TIES
    cases: Sequence[Case] = ()
    gaps: Gaps | None = None
    forecaster: Forecaster | None = None

    @cached_property
    def by_case(self) -> list["FittedCascade"]:
        """The model of known subjects within the span, and then a model for each other case."""
        plain = replace(self, cases=(), forecaster=None)
        others = [
            replace(plain, trend=case.trend, cascade=case.cascade, intervals=case.intervals)
            for case in self.cases
        ]
        return [plain, *others]

    @property
    def case_columns(self) -> list[str]:
        """The names of the columns that tell new subjects and later dates."""
        places = {case.column for case in self.cases}
        return [name for name, own in self.encoding.places.items() if own[0] in places]

    @cached_property
    def settled(self) -> Encoding:
        """The encoding of the other columns, in which a value beyond those seen is unfamiliar."""
        return self.encoding.only({*self.encoding.names} - {*self.case_columns})

    def judged(self, importance: Mapping[str, float]) -> Encoding:
        """Return the `settled` columns, without any time that the model does not rely on."""
        reliance = self.ties.reliance(importance)
        idle = {c.name for c in self.settled.measures(None) if is_idle_time(c, reliance[c.name])}
        return self.settled.only({*self.settled.names} - (idle - {*self.raw_columns}))

    @property
    def raw_columns(self) -> list[str]:
        """The names of the columns that are read unencoded: the base model's, and the exposure."""
        return [*(self.base.columns if self.base else ()), *filter(None, [self.exposure])]

    def encode(self, frame: pd.DataFrame, X: np.ndarray | None = None) -> EncodedRows:
        """Return the frame's rows, ready to be predicted. `X` is its matrix, if that is known."""
        offset = exposures = None
        if self.base:
            offset = self.objective.target.apply(self.base.predict(frame))
        if self.exposure:
            exposures = numbers(frame[self.exposure])
            require_all(frame[self.exposure], ~(exposures < 0), "An exposure is zero or more")
        rows = EncodedRows(self.encoding.matrix(frame) if X is None else X, offset, exposures)
        if not self.forecaster:
            return rows
        forecasts = self.forecaster.forecasts(
            frame, rows.X, lambda k: self.by_case[0].predict(rows.take(k), 1)
        )
        return rows._replace(forecasts=forecasts)

    def marked(self, reasons: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
        """Return the `reasons` why rows are unfamiliar, with those of gaps and of clamping."""
        causes = self.gaps.causes(self.encoding, frame) if self.gaps else {}
        for reason, rows in (causes | self._clamped(frame)).items():
            reasons[rows] = [f"{own}; {reason}" if own else reason for own in reasons[rows]]
        return reasons

    def _clamped(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return, by reason, the rows that a base or a trend would take below a floor of zero."""
        target = self.objective.target
        if self.base and not cast(SquaredObjective, self.objective).domain[1](-np.ones(1)):
            values = self.base.predict(frame)
            beyond = (values < 0) & (target.apply(values) <= self.base.least)
            return {"the base falls below zero, where predictions are clamped": beyond}
        falling = [k for k, own in enumerate(self.by_case) if own.trend and own.trend.slope < 0]
        if not (falling and self.never_negative):
            return {}
        rows, below = self.encode(frame), np.zeros(len(frame), dtype=bool)
        numbers = self.case_numbers(rows.X)
        if rows.forecasts is not None:
            numbers[~np.isnan(rows.forecasts[:, 0])] = -1
        for number in np.intersect1d(falling, numbers):
            own = numbers == number
            below[own] = target.undo(self.by_case[number]._standardised(rows.take(own))) < 0
        return {"the trend takes it below zero, where predictions are clamped": below}

    def predict(
        self, rows: EncodedRows, n_jobs: int | None, levels: np.ndarray | None = None
    ) -> np.ndarray:
        """Predict the rows in chunks on parallel threads. `predict_chunk` describes the result."""
        starts = range(0, max(len(rows.X), 1), _CHUNK_ROWS)
        chunks = [rows.take(slice(k, k + _CHUNK_ROWS)) for k in starts]
        with threads(n_jobs) as workers:
            return np.concatenate(workers.map(partial(self.predict_chunk, levels=levels), chunks))

    def predict_chunk(self, rows: EncodedRows, levels: np.ndarray | None = None) -> np.ndarray:
        """Return predictions (n,) or probabilities (n, k), in the target's units.

        Given `levels`, a row's prediction is followed by its quantile at each of them. Its
        probabilities are followed by a 1 for each class in its set at that one level, or else a 0.
        """
        if rows.forecasts is not None and len(rows.X):
            values = scale_and_clip(quantiles(rows.forecasts, levels), None, self.never_negative)
            if (others := np.isnan(rows.forecasts[:, 0])).any():
                values[others] = self.predict_chunk(
                    rows._replace(forecasts=None).take(others), levels
                )
            return values
        if not (self.cases and len(rows.X)):
            return self._predict_plain(rows, levels)
        numbers = self.case_numbers(rows.X) if rows.case is None else rows.case
        parts = [
            self.by_case[number].predict_chunk(rows.take(numbers == number), levels)
            for number in np.unique(numbers)
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(numbers, kind="stable"))]

    def case_numbers(self, X: np.ndarray) -> np.ndarray:
        """Return the position in `by_case` of the model that predicts each encoded row."""
        numbers = np.zeros(len(X), dtype=int)
        for number, case in enumerate(self.cases, start=1):
            numbers[X[:, case.column] > case.above] = number
        return numbers

    def _predict_plain(self, rows: EncodedRows, levels: np.ndarray | None) -> np.ndarray:
        predicted = self._standardised(rows) if rows.given is None else rows.given
        added = self.gaps.variance(self.encoding, rows.X) if self.gaps and levels is not None else 0
        if levels is None:
            values = self.objective.in_units(predicted)
        elif isinstance(self.intervals, ConformalSets):
            values = self.objective.in_units(predicted)
            answers = cast(MulticlassObjective, self.objective).decide(values)
            members = self.intervals.members(values, answers, *levels)
            members[added > 0] = True  # The thresholds say nothing of rows with such a gap.
            return np.hstack([values, members])
        else:
            bounds = self._bounds(rows, predicted, levels, added)
            values = self.objective.bounds_in_units(predicted, bounds)
        floored: Any = self.never_negative
        if floored and self.base and rows.offset is not None:
            floored = rows.offset >= self.base.least
        return scale_and_clip(values, rows.exposures, floored)

    def _bounds(self, rows: EncodedRows, predicted: Any, levels: Any, added: Any) -> np.ndarray:
        """Return standardised bounds, which grow and shrink with a trend that multiplies."""
        X, trend = with_exposure(rows.X, rows.exposures), self.trend
        bounds = cast(ConformalIntervals, self.intervals).bounds
        if not (trend and trend.multiplies):
            return bounds(X, predicted, levels, added)
        values = trend.predict(rows.X)
        steady = bounds(X, trend.remove(values, predicted), levels, added)
        return trend.apply(values, steady.T).T

    def _standardised(self, rows: EncodedRows) -> np.ndarray:
        predicted = self.cascade.predict(rows.X)
        if rows.offset is not None:
            predicted += rows.offset
        if self.trend:
            predicted = self.trend.apply(self.trend.predict(rows.X), predicted)
        return predicted
