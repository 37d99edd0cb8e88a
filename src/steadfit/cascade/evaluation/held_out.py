"""A finished fit's held-out predictions, and those of the baselines that it is judged against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.encoding import Encoding, Standard
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.offsets import Offsets
from steadfit.cascade.training.records import Trained
from steadfit.core.metrics import scores


@dataclass(frozen=True)
class Scorecard:
    """Each array has one standardised value for each held-out row."""

    data: Dataset
    encoding: Encoding
    target: Standard
    never_negative: bool
    problem: LearningProblem
    offsets: Offsets
    trained: Trained
    units: np.ndarray
    #: With a time, the period of the seasonal-naive forecast, and that forecast.
    naive: tuple[int, np.ndarray] | None

    @cached_property
    def y(self) -> np.ndarray:
        return self.problem.y[self.problem.held_out]

    @cached_property
    def weights(self) -> np.ndarray:
        return self.problem.weights[self.problem.held_out]

    @cached_property
    def offset(self) -> np.ndarray:
        """The prediction of the base or the trend alone."""
        return self.y - self.problem.remainder

    @cached_property
    def predicted(self) -> np.ndarray:
        if not (self.trained.steps or self.offsets.values):
            return self.mean
        return self.offset + self.trained.predicted

    @property
    def mean(self) -> np.ndarray:
        return self.problem.fold_means

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        values = self.target.undo(predicted)
        return np.maximum(values, 0) if self.never_negative else values

    def scores(self, predicted: np.ndarray) -> dict[str, float]:
        return scores(self.data.y[self.problem.held_out], self.in_units(predicted), self.weights)

    def by_given_row(self) -> np.ndarray:
        """The held-out predictions in the table's own order and units, NaN where there is none."""
        rows, size = self.data.kept[self.problem.held_out], self.data.n_given
        times_held = np.bincount(rows, minlength=size)
        total = np.bincount(rows, self.in_units(self.predicted), size)
        return total / np.where(times_held > 0, times_held, np.nan)
