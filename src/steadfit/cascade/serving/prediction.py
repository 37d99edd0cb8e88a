"""The whole of a fitted model: from the user's columns to a prediction in the target's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import Encoding, Standard
from steadfit.cascade.nodes.ensemble import Cascade
from steadfit.cascade.training.intervals import Intervals
from steadfit.cascade.training.trend import Trend
from steadfit.core.compute.threads import Workers
from steadfit.core.findings import quietly

_CHUNK_ROWS = 2_048


@dataclass(frozen=True)
class Base:
    """The user's regressor, fitted. Where it has no answer, the target's mean stands in."""

    regressor: Any
    columns: list[str]
    as_array: bool
    stand_in: float

    def raw(self, frame: pd.DataFrame) -> np.ndarray:
        with quietly():
            shown = shown_to_base(frame, self.columns, self.as_array)
            return np.ravel(np.asarray(self.regressor.predict(shown), dtype=float))

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        predicted = self.raw(frame)
        return np.where(np.isfinite(predicted), predicted, self.stand_in)


def shown_to_base(frame: pd.DataFrame, columns: Sequence[str], as_array: bool) -> Any:
    return frame[list(columns)].to_numpy() if as_array else frame[list(columns)]


@dataclass(frozen=True)
class FittedCascade:
    """A base or a trend, plus a cascade of what it leaves over, on a standardised target."""

    encoding: Encoding
    target: Standard
    base: Base | None
    trend: Trend | None
    cascade: Cascade
    intervals: Intervals
    never_negative: bool

    def predict(self, frame: pd.DataFrame, workers: Workers, level: float | None) -> np.ndarray:
        """Shape (n, 1), or with a level (n, 3): the prediction, the lower and the upper bound."""
        X = self.encoding.matrix(frame)
        offset = self.target.apply(self.base.predict(frame)) if self.base else np.zeros(len(X))
        starts = range(0, max(len(X), 1), _CHUNK_ROWS)
        chunks = [(X[k : k + _CHUNK_ROWS], offset[k : k + _CHUNK_ROWS]) for k in starts]
        standardised = np.vstack(workers.map(partial(self.of_chunk, level), chunks))
        return self.in_units(standardised)

    def of_chunk(self, level: float | None, chunk: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        X, offset = chunk
        predicted = offset + self.cascade.predict(X)
        if self.trend:
            predicted += self.trend.predict(X)
        if level is None:
            return predicted[:, None]
        bounds = predicted[:, None] + self.intervals.margins(X, predicted, level)
        return np.column_stack([predicted, bounds])

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        values = self.target.undo(standardised)
        return np.maximum(values, 0) if self.never_negative else values
