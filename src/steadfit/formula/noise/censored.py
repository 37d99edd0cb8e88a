"""Censoring, for readings that are only limits, such as "<0.05"."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.core.data.censoring import ABOVE, BELOW, censored_numbers
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation

_SAFELY_INSIDE = 1.5  # Within so many scales of a limit, the exact readings are a biased sample.


@dataclass(frozen=True)
class Censoring:
    """Readings that count by the probability of lying beyond their limit, as in a Tobit model.

    A row's first auxiliary value is its side: −1 if the truth is below the reading, 1 if it is
    above, and 0 if the reading is exact.
    """

    #: The limit that each word among the readings stands for.
    words: Mapping[str, str]

    def read(self, column: pd.Series) -> tuple[Array, Array]:
        """Return each cell's reading or limit, and its side."""
        return censored_numbers(column, self.words)

    def flip_sides(self, auxiliary: Array, rises: Array) -> Array:
        """Swap upper and lower limits where the formula's left side falls with y, as 1/y does."""
        return np.column_stack([np.where(rises, 1, -1) * auxiliary[:, 0], auxiliary[:, 1:]])

    def sides(self, batch: Batch) -> Array:
        return batch.auxiliary[0]

    def nearest_readings(self, trial: Evaluation) -> Batch:
        """Return the rows with each limit that the curve satisfies moved onto the curve."""
        batch = trial.batch
        is_satisfied = self.sides(batch) * (trial.fitted - batch.y) > 0
        return replace(batch, y=np.where(is_satisfied, trial.fitted, batch.y))

    def is_safely_inside(self, trial: Evaluation, noise: Array) -> Array:
        """Return a mask of the exact rows at which the curve is far from its group's limits."""
        batch, sides = trial.batch, self.sides(trial.batch)
        kept = sides == 0
        for side in (BELOW, ABOVE):
            limit = batch.group_max(np.where(sides == side, -side * batch.y, -np.inf))
            kept &= -side * trial.fitted > batch.per_row(limit) + _SAFELY_INSIDE * noise
        return kept
