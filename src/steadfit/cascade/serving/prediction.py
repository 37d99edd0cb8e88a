"""The whole of a fitted model: from the user's columns to a prediction in the target's units."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import Encoding, Standard
from steadfit.cascade.nodes.ensemble import Cascade
from steadfit.cascade.training.intervals import Intervals
from steadfit.cascade.training.offsets import Base
from steadfit.cascade.training.trend import Trend
from steadfit.core.compute.threads import Workers

_CHUNK_ROWS = 2_048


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
        values = self.target.undo(np.vstack(workers.map(partial(self.of_chunk, level), chunks)))
        return np.maximum(values, 0) if self.never_negative else values

    def of_chunk(self, level: float | None, chunk: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        X, offset = chunk
        predicted = offset + self.cascade.predict(X)
        if self.trend:
            predicted += self.trend.predict(X)
        if level is None:
            return predicted[:, None]
        bounds = predicted[:, None] + self.intervals.margins(X, predicted, level)
        return np.column_stack([predicted, bounds])
