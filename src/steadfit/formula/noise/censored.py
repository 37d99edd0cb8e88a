"""Censoring, for readings that are only limits, such as "<0.05"."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.censoring import ABOVE, BELOW, censored_numbers
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation

# Near a limit the exact readings are a biased sample. More rows show a fainter bias, so a row is
# safe if a group of such rows would lose only so many to the limit, and it lies so many scales off.
_FEW_LOST, _LEAST_MARGIN = 4, 1.5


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
        kept, lost = sides == 0, np.minimum(_FEW_LOST / batch.sizes, 0.5)
        margin = batch.per_row(np.maximum(-special.ndtri(lost), _LEAST_MARGIN)) * noise
        # A limit that the curve is far beyond, as that of one diluted sample, selects no reading.
        is_near = sides * (trial.fitted - batch.y) < margin
        cells = pd.DataFrame({"group": batch.row_groups, "side": sides, "limit": batch.y})
        is_repeated = cells.duplicated(keep=False).to_numpy()
        for side in (BELOW, ABOVE):
            # A lone limit with exact readings beyond it applied to its own row, and to no other.
            depth = side * batch.y
            deepest = batch.per_row(batch.group_max(np.where(sides == 0, depth, -np.inf)))
            selects = is_near & (sides == side) & (is_repeated | (depth >= deepest))
            limit = batch.group_max(np.where(selects, -depth, -np.inf))
            kept &= -side * trial.fitted > batch.per_row(limit) + margin
        return kept
