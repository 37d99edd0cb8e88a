"""Novelty detection column by column: numbers out of range, and categories not seen before."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from steadfit.core.archive import State
from steadfit.core.data.cells import as_dates, kind_of, labels, numbers
from steadfit.core.data.disclosure import (
    LEAST_COUNT,
    coarse_range,
    salt_for,
    stored_key,
    stored_label,
)
from steadfit.core.data.spelling import usual_spellings
from steadfit.core.errors import SteadfitError
from steadfit.core.text import number
from steadfit.core.types import Array

# The next row from the same source often lies just past the extremes seen so far.
RANGE_MARGIN = 0.05
_MARGINS = (RANGE_MARGIN, RANGE_MARGIN)
# In a sparse tail it may lie farther. A margin as wide as the spread of the ten outermost values
# cuts the false alarms to a tenth, if the tail falls off exponentially.
_TAIL_ROWS, _WIDEST_MARGIN = 10, 0.25
# The Good-Turing estimate: the share of labels seen once is the probability that the next is new.
_OPEN_SHARE, _OPEN_LABELS = 0.05, 5


def outside(
    values: Array, low: Array | float, high: Array | float, margins: tuple[float, float] = _MARGINS
) -> Array:
    """Flag extrapolation: values beyond [low, high] by over `margins` times its width."""
    below, above = margins
    return (values < low - below * (high - low)) | (values > high + above * (high - low))


def salt_of_labels(seen: Sequence[str]) -> str:
    """Return the salt under which to save labels. Dates get none: their format may change, and a
    digest would not hide what is so soon guessed."""
    return "" if kind_of(pd.Series(seen, dtype="str")) == "date" else salt_for(seen)


def match_labels(column: pd.Series, seen: Sequence[str], salt: str = "") -> pd.Series:
    """Return a column's labels, spelt as in `seen` where they match exactly one label there.

    Letter case, surrounding spaces and the format of a date are ignored in that match. With a
    `salt`, both `seen` and the result are digests.
    """
    found = labels(column)
    if salt:
        found = found.map({text: stored_label(text, salt) for text in found.dropna().unique()})
    new = pd.Series(found[found.notna() & ~found.isin(seen)].unique(), name=column.name)
    if new.empty:
        return found.astype("str")
    known = pd.Series(seen, dtype="str", name=column.name)
    keys = [part.map(lambda text: stored_key(text, salt)) for part in (known, new)]
    if not salt and kind_of(new) == kind_of(known) == "date":  # A date has several formats.
        with suppress(SteadfitError):
            keys = [as_dates(part) for part in (known, new)]
    meant = keys[1].map(known.set_axis(keys[0])[~keys[0].duplicated(keep=False).to_numpy()])
    return found.map(meant.set_axis(new)).astype(object).fillna(found).astype("str")


@dataclass(frozen=True)
class RangeDetector:
    """Flags a number outside the training range, and a category that training did not have."""

    archive_kind: ClassVar[str] = "ranges"
    archive_version: ClassVar[int] = 3

    ranges: Mapping[str, tuple[float, float]]
    categories: Mapping[str, list[str]] = field(default_factory=dict)
    #: How far below and above its range a column is still familiar, as shares of that range.
    margins: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    #: The columns of which some labels were too rare to store.
    incomplete: Sequence[str] = ()
    #: The salt of each column whose categories are held as digests.
    salts: Mapping[str, str] | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, categorical: Collection[str] = ()) -> Self:
        """Learn each column's range or categories. Dates are skipped, as forecasts exceed them."""
        ranges, categories, margins, incomplete = {}, {}, {}, []
        for name, column in frame.items():
            kind = "text" if name in categorical else kind_of(column)
            if kind == "text":
                counts = labels(column).value_counts()
                counts = counts.rename(usual_spellings(counts)).groupby(level=0).sum()
                if not _is_open_ended(counts):
                    categories[name] = sorted(counts.index[counts >= LEAST_COUNT])
                    incomplete += [name] if counts.min() < LEAST_COUNT else []
            elif kind in ("number", "boolean"):
                values = numbers(column)
                ranges[name], margins[name] = _range_and_margins(values[~np.isnan(values)])
        return cls(ranges, categories, margins, incomplete)

    def sealed(self) -> Self:
        """Return the detector with digests in place of its categories."""
        if self.salts:
            return self
        salts = {name: salt_of_labels(seen) for name, seen in self.categories.items()}
        categories = {
            name: sorted(stored_label(text, salts[name]) for text in seen)
            for name, seen in self.categories.items()
        }
        return replace(self, categories=categories, salts=salts)

    @property
    def numeric_columns(self) -> list[str]:
        return list(self.ranges)

    def reasons(self, frame: pd.DataFrame) -> np.ndarray:
        """Return why each row is unfamiliar, or "" if it is not, as objects of shape (n,)."""
        reasons = np.full(len(frame), "", dtype=object)
        for name, (low, high) in self.ranges.items():
            rows = outside(numbers(frame[name]), low, high, self.margins.get(name, _MARGINS))
            span = f"{number(low)} to {number(high)}"
            _add_reason(reasons, rows, f"{name} is outside the range seen ({span})")
        for name, seen in self.categories.items():
            found = match_labels(frame[name], seen, self.salts[name] if self.salts else "")
            unseen = (found.notna() & ~found.isin(seen)).to_numpy()
            which = "a rare or unseen" if name in self.incomplete else "an unseen"
            _add_reason(reasons, unseen, f"{name} has {which} category")
        return reasons

    def to_state(self) -> State:
        keys = "ranges", "categories", "margins", "incomplete", "salts"
        return {key: getattr(self, key) for key in keys}

    @classmethod
    def from_state(cls, state: State, version: int) -> Self:
        ranges, margins = (
            {name: (float(low), float(high)) for name, (low, high) in state[key].items()}
            for key in ("ranges", "margins")
        )
        categories = {name: list(seen) for name, seen in state["categories"].items()}
        incomplete = list(state.get("incomplete", ()))
        return cls(ranges, categories, margins, incomplete, state.get("salts"))


def _is_open_ended(counts: pd.Series) -> bool:
    """Return whether so many labels occur only once, as in free text, that new ones are normal."""
    return bool((counts == 1).sum() >= max(_OPEN_SHARE * counts.sum(), _OPEN_LABELS))


def _range_and_margins(values: np.ndarray) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the values' rounded range, and how far past each end a new value is still familiar.

    Each margin is the share of the range that the outermost values span, clipped to 5% to 25%.
    """
    inner = min(_TAIL_ROWS, len(values)) - 1
    ranks = [0, inner, -1 - inner, -1]
    low, inner_low, inner_high, high = np.partition(values, ranks)[ranks].tolist()
    tails = np.array([inner_low - low, high - inner_high]) / (high - low or 1.0)
    below, above = np.clip(tails, RANGE_MARGIN, _WIDEST_MARGIN).tolist()
    return coarse_range(values), (below, above)


def _add_reason(reasons: np.ndarray, rows: np.ndarray, reason: str) -> None:
    if rows.any():
        earlier = reasons[rows]
        reasons[rows] = np.where(earlier == "", reason, earlier + f"; {reason}")
