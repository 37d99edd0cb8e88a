"""Censoring, for readings that are only limits, such as "<0.05"."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.cells import labels
from steadfit.core.data.censoring import ABOVE, censored_numbers
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation

# Near a limit the exact readings are a biased sample. More rows show a fainter bias, so a row is
# safe if a group of such rows would lose only so many to the limit, and it lies so many scales off.
_FEW_LOST, _LEAST_MARGIN = 4, 1.5
_COMMON = 0.25  # A limit that stops less than this share of the readings hardly biases the rest.

#: What people write for a unit that failed, and for one that had not when it was last seen.
FAILED = {"1", "true", "t", "yes", "y", "f", "fail", "failed", "failure", "event", "observed"}
FAILED |= {"dead", "died", "death", "deceased", "broke", "broken"}
SURVIVED = {"0", "false", "no", "n", "c", "censored", "right", "s", "suspended", "suspension"}
SURVIVED |= {"alive", "survived", "survivor", "running", "runout", "working", "unfailed", "ok"}


def event_codes(column: pd.Series) -> pd.Series:
    """Return the cells as text in lower case, and "" where they are empty."""
    codes = labels(column).str.strip().str.casefold().fillna("")
    # Beside T, an F is false and no failure.
    return codes.replace("f", "false") if (codes == "t").any() else codes


def failures(codes: pd.Series, relation: str, value: str) -> Array:
    """Return 1 for a failure, 0 for a survivor and NaN for an empty cell that says neither."""
    failed = codes.isin([value] if relation else FAILED).to_numpy() != (relation == "!=")
    is_told = relation == "==" or (relation, value) == ("!=", "")
    return np.where(is_told | (codes != "").to_numpy(bool), failed, np.nan)


@dataclass(frozen=True)
class Censoring:
    """Readings that count by the probability of lying beyond their limit, as in a Tobit model.

    A row's first auxiliary value is its side: −1 if the truth is below the reading, 1 if it is
    above, and 0 if the reading is exact.
    """

    #: The limit that each word among the readings stands for.
    words: Mapping[str, str]
    #: The column that marks failures, then "==" or "!=" and a value, unless its words tell.
    event: tuple[str, str, str] | None = None

    def read(self, frame: pd.DataFrame, observed: str) -> tuple[Array, Array]:
        """Return each row's reading or limit, and its side, which is NaN for an unknown event."""
        values, sides = censored_numbers(frame[observed], self.words)
        if self.event is None or self.event[0] not in frame:
            return values, sides
        name, relation, value = self.event
        by_event = ABOVE * (1 - failures(event_codes(frame[name]), relation, value))
        return values, np.where(sides == 0, by_event, sides)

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
        responses = 0 if batch.responses is None else batch.responses
        for response in np.unique(responses):
            # Each response has limits and units of its own.
            is_own = np.broadcast_to(responses == response, batch.n_rows)
            for side in np.unique(sides[is_own & (sides != 0)]):
                depth = np.where(is_own, side * batch.y, -np.inf)
                is_limit = is_own & (sides == side)
                selects = is_near & is_limit & (_hazards(batch, depth, is_limit) >= _COMMON)
                limit = batch.group_max(np.where(selects, -depth, -np.inf))
                kept &= ~is_own | (-side * trial.fitted > batch.per_row(limit) + margin)
        return kept


def _hazards(batch: Batch, depth: Array, is_limit: Array) -> Array:
    """Return the share of its group's rows at each row's `depth`, or deeper, that are limits there.

    It is 1 for an instrument's limit, and small for one that applied to few rows, as when subjects
    leave a study on different days.
    """
    starts = batch.row_groups * batch.n_rows
    keys = starts + np.unique(depth, return_inverse=True)[1]
    every, limits = np.sort(keys), np.sort(keys[is_limit])
    at_risk = every.searchsorted(starts + batch.n_rows) - every.searchsorted(keys)
    return (limits.searchsorted(keys, "right") - limits.searchsorted(keys)) / at_risk
