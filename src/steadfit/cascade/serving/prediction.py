"""The whole of a fitted model: from the user's columns to a prediction in the target's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from steadfit.cascade.data.dataset import require_all
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.evaluation.out_of_fold import scale_and_clip
from steadfit.cascade.nodes.ensemble import Cascade
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.serving.profiles import ColumnProfile, TypicalRows
from steadfit.cascade.training.conformal import ConformalIntervals, ConformalSets, with_exposure
from steadfit.cascade.training.offsets import Base
from steadfit.cascade.training.trend import Trend
from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import numbers

_CHUNK_ROWS = 2_048


class EncodedRows(NamedTuple):
    """Holds rows as the nodes take them, with the base's prediction and the exposure of each."""

    X: np.ndarray
    offset: np.ndarray | None = None
    exposures: np.ndarray | None = None

    def part(self, rows: slice) -> "EncodedRows":
        return EncodedRows(self.X[rows], *(None if a is None else a[rows] for a in self[1:]))


@dataclass(frozen=True)
class FittedCascade:
    """Predicts a standardised target as a base or a trend, plus a cascade of what it leaves."""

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

    @property
    def raw_columns(self) -> list[str]:
        """The columns that are taken from the table itself, and not from the matrix."""
        return [*(self.base.columns if self.base else ()), *filter(None, [self.exposure])]

    def encode(self, frame: pd.DataFrame, X: np.ndarray | None = None) -> EncodedRows:
        """Return the frame's rows, ready to be predicted. `X` is its matrix, if that is known."""
        offset = exposures = None
        if self.base:
            offset = self.objective.target.apply(self.base.predict(frame))
        if self.exposure:
            exposures = numbers(frame[self.exposure])
            require_all(frame[self.exposure], ~(exposures < 0), "An exposure is zero or more")
        return EncodedRows(self.encoding.matrix(frame) if X is None else X, offset, exposures)

    def predict(
        self, rows: EncodedRows, n_jobs: int | None, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `predict_chunk` for any number of rows, which are shared among threads."""
        starts = range(0, max(len(rows.X), 1), _CHUNK_ROWS)
        chunks = [rows.part(np.s_[start : start + _CHUNK_ROWS]) for start in starts]
        with threads(n_jobs) as workers:
            return np.concatenate(workers.map(partial(self.predict_chunk, scores=scores), chunks))

    def predict_chunk(self, rows: EncodedRows, scores: np.ndarray | None = None) -> np.ndarray:
        """Return predictions (n,) or probabilities (n, k), in the target's units.

        Given conformal `scores`, each row has its prediction and then one bound for each score.
        """
        X, offset, exposures = rows
        predicted = self.cascade.predict(X)
        if offset is not None:
            predicted += offset
        if self.trend:
            predicted += self.trend.predict(X)
        if scores is None:
            return scale_and_clip(
                self.objective.in_units(predicted), exposures, self.never_negative
            )
        intervals = cast(ConformalIntervals, self.intervals)
        bounds = intervals.bounds(with_exposure(X, exposures), predicted, scores)
        values = self.objective.bounds_in_units(predicted, bounds)
        return scale_and_clip(values, exposures, self.never_negative)
