"""The whole of a fitted model: its parts, and how it predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from steadfit.cascade.data.dataset import require_all
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.ties import NO_TIES, Ties
from steadfit.cascade.evaluation.out_of_fold import scale_and_clip
from steadfit.cascade.nodes.base import Cascade
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.serving.background import ColumnProfile, TypicalRows
from steadfit.cascade.training.conformal import ConformalIntervals, ConformalSets, with_exposure
from steadfit.cascade.training.offsets import Base, Trend
from steadfit.core.compute.threads import threads
from steadfit.core.data.cells import numbers

_CHUNK_ROWS = 2_048


class EncodedRows(NamedTuple):
    """Holds rows as the nodes take them, with the base's prediction and the exposure of each."""

    X: np.ndarray
    offset: np.ndarray | None = None
    exposures: np.ndarray | None = None


@dataclass(frozen=True)
class FittedCascade:
    """Holds a whole fitted model: any base or trend, plus the cascade that fits its residuals."""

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
        return EncodedRows(self.encoding.matrix(frame) if X is None else X, offset, exposures)

    def predict(
        self, rows: EncodedRows, n_jobs: int | None, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """Predict the rows in chunks on parallel threads. `predict_chunk` describes the result."""
        starts = range(0, max(len(rows.X), 1), _CHUNK_ROWS)
        chunks = [
            EncodedRows._make(None if own is None else own[k : k + _CHUNK_ROWS] for own in rows)
            for k in starts
        ]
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
            values = self.objective.in_units(predicted)
        else:
            intervals = cast(ConformalIntervals, self.intervals)
            bounds = intervals.bounds(with_exposure(X, exposures), predicted, scores)
            values = self.objective.bounds_in_units(predicted, bounds)
        return scale_and_clip(values, exposures, self.never_negative)


def is_one_row(X: Any) -> bool:
    """Return whether X is a dict of single cells, or a Series whose index names them."""
    if isinstance(X, pd.Series):
        return all(isinstance(name, str) for name in X.index)
    return type(X) is dict and not any(map(pd.api.types.is_list_like, X.values()))


def encode_one_row(fit: FittedCascade, X: Any, given: Sequence[str]) -> EncodedRows | None:
    """Encode a single row without pandas, as the fast path for serving one row at a time.

    Return None if X is not one row, or needs the parsing or warnings of the usual table path.
    """
    if fit.raw_columns or (cells := _cells(X, given)) is None:
        return None
    values: list[float] = []
    for column in fit.encoding.columns:
        if column.name not in cells or (own := column.encode_one(cells[column.name])) is None:
            return None
        values += own
    return EncodedRows(np.array([values], dtype=np.float32))


def _cells(X: Any, given: Sequence[str]) -> Mapping[str, Any] | None:
    if isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.to_numpy()[0].tolist(), strict=True))
    if isinstance(X, np.ndarray) and X.shape == (1, len(given)):
        return dict(zip(given, X.tolist()[0], strict=True))
    return dict(X.items()) if is_one_row(X) else None
