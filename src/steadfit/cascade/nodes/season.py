"""The seasonal-naive forecast: what the same series did at this point of its last season."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.nodes.base import CascadeNode, NodeFit
from steadfit.core.data.disclosure import LEAST_COUNT


@dataclass(frozen=True)
class SeasonalHistory:
    """Holds each series' last season, for seasonal-naive forecasts, and means of earlier seasons.
    A time's *phase* is its position within the season, such as the weekday within a week."""

    #: The columns of the matrix that hold the time, and the series if there are several.
    time: int
    series: int | None
    period: int
    origin: float
    step: float
    steps: np.ndarray
    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, time: int, series: int | None, period: int) -> Self:
        times = np.unique(X[:, time]).astype(float)
        gaps = np.diff(times)
        # The mean step, and not the commonest, as months differ in length.
        step = np.ptp(times) / np.round(gaps / np.median(gaps)).sum() if len(gaps) else 1.0
        steps = np.unique(np.round((times - times[0]) / step))
        grid = time, series, period, float(times[0]), float(step), steps
        keys, cells = np.unique(cls(*grid, steps, steps)._keys(X), return_inverse=True)
        values = np.bincount(cells, y) / np.bincount(cells)
        return cls(*grid, *_pool_earlier_seasons(keys, values, keys // (len(steps) + 1)))

    def _keys(self, X: np.ndarray) -> np.ndarray:
        times = np.nan_to_num(X[:, self.time]).astype(float)
        steps = np.round((times - self.origin) / self.step)
        series = 0 if self.series is None else X[:, self.series].astype(int)
        slots = series * self.period + (steps % self.period).astype(int)
        return slots * (len(self.steps) + 1) + np.searchsorted(self.steps, steps, "right")

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Forecast each row by its series' latest target in the same phase, or a nearby phase."""
        keys, slot = self._keys(X), len(self.steps) + 1
        size = slot * self.period
        after = np.searchsorted(self.keys, keys, "right")
        before, after = np.maximum(after - 1, 0), np.minimum(after, len(self.keys) - 1)
        # A row that is earlier than all history of its series and phase takes the first value.
        early = self.keys[before] // slot != keys // slot
        found = np.where(early & (self.keys[after] // size == keys // size), after, before)
        return np.where(self.keys[found] // size == keys // size, self.values[found], 0.0)


def _pool_earlier_seasons(
    keys: np.ndarray, values: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first key and the mean of each run of values. A slot is one phase of one series.

    Its last value is a run by itself. Earlier values that are too few for a run are dropped.
    """
    place = np.arange(len(keys)) - np.searchsorted(slots, slots)
    later = np.searchsorted(slots, slots, "right") - 1 - np.arange(len(keys))
    starts = (later == 0) | ((place % LEAST_COUNT == 0) & (later >= LEAST_COUNT))
    kept = (later == 0) | (place + later >= LEAST_COUNT)
    runs = np.cumsum(starts)[kept] - 1
    return keys[starts], np.bincount(runs, values[kept]) / np.bincount(runs)


@dataclass(frozen=True)
class SeasonalNaive(CascadeNode):
    """Makes the seasonal-naive forecast: each series repeats its values of one season ago."""

    time: int = 0
    series: int | None = None
    period: int = 1

    takes_codes = True
    supports_monotone = True  # The node is left out if the time column is constrained.

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        return NodeFit(SeasonalHistory.of(train.X, train.y, self.time, self.series, self.period))
