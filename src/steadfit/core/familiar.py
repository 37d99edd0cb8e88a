"""Whether new rows look like those that a regression was fitted to."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from steadfit.core.archive import State
from steadfit.core.data.cells import as_dates, kind_of, labels, numbers
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import counted, number
from steadfit.core.types import Array

# The next row from the same source often lies just past the extremes seen so far.
RANGE_MARGIN = 0.05
_MARGINS = (RANGE_MARGIN, RANGE_MARGIN)
# In a sparse tail it may lie farther. Allowing the spread of the ten outermost values leaves a
# tenth of the false alarms, if the tail falls off exponentially.
_TAIL_ROWS, _WIDEST_MARGIN = 10, 0.25
# Of rows from the training source a few percent are flagged. Far more means that the source moved.
_USUAL_SHARE = 0.03
_MOVED_SHARE = 0.10
# The share of labels seen only once is the chance that the next is new (Good, 1953).
_OPEN_SHARE, _OPEN_LABELS = 0.05, 5


def outside(
    values: Array, low: Array | float, high: Array | float, margins: tuple[float, float] = _MARGINS
) -> Array:
    """Which values lie below or above a range by more than `margins`, as shares of that range."""
    below, above = margins
    return (values < low - below * (high - low)) | (values > high + above * (high - low))


def labels_as_seen(column: pd.Series, seen: Sequence[str]) -> pd.Series:
    """A column's labels, where an unknown one that respells just one of those `seen` becomes it."""
    found = labels(column)
    new = pd.Series(found[found.notna() & ~found.isin(seen)].unique(), name=column.name)
    if new.empty:
        return found
    known = pd.Series(seen, dtype="str", name=column.name)
    keys = [part.str.strip().str.casefold() for part in (known, new)]
    if kind_of(new) == kind_of(known) == "date":  # A file's reader types them, and pandas does not.
        with suppress(SteadfitError):
            keys = [as_dates(part) for part in (known, new)]
    meant = keys[1].map(known.set_axis(keys[0])[~keys[0].duplicated(keep=False).to_numpy()])
    return found.map(meant.set_axis(new)).fillna(found).astype("str")


class Judge(Protocol):
    """Tells familiar rows from others. It is also a `Part`, as it is saved with its model."""

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that it judges as numbers."""

    def reasons(self, frame: pd.DataFrame) -> np.ndarray:
        """For each row, why it is unfamiliar, or "" if it is not. Shape (n,), of objects."""


def replace_judge(model: Any, judge: Judge) -> None:
    """The one change that a fitted `Supervised` allows."""
    model._judge = judge


@dataclass(frozen=True)
class RangeJudge:
    """Judges each column alone: a number by the range seen, a category by the labels seen."""

    archive_kind: ClassVar[str] = "ranges"
    archive_version: ClassVar[int] = 1

    ranges: Mapping[str, tuple[float, float]]
    categories: Mapping[str, list[str]] = field(default_factory=dict)
    #: How far below and above its range a column is still familiar, as shares of that range.
    margins: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, categorical: Collection[str] = ()) -> Self:
        """From the columns that a model uses. Dates are not judged: a forecast lies beyond them."""
        ranges, categories, margins = {}, {}, {}
        for name, column in frame.items():
            kind = "text" if name in categorical else kind_of(column)
            if kind == "text":
                if not _is_open_ended(found := labels(column).dropna()):
                    categories[name] = found.unique().tolist()
            elif kind in ("number", "boolean"):
                values = numbers(column)
                ranges[name], margins[name] = _range_and_margins(values[~np.isnan(values)])
        return cls(ranges, categories, margins)

    @property
    def numeric_columns(self) -> list[str]:
        return list(self.ranges)

    def reasons(self, frame: pd.DataFrame) -> np.ndarray:
        reasons = np.full(len(frame), "", dtype=object)
        for name, (low, high) in self.ranges.items():
            rows = outside(numbers(frame[name]), low, high, self.margins.get(name, _MARGINS))
            span = f"{number(low)} to {number(high)}"
            _add_reason(reasons, rows, f"{name} is outside the range seen ({span})")
        for name, seen in self.categories.items():
            found = labels_as_seen(frame[name], seen)
            unseen = (found.notna() & ~found.isin(seen)).to_numpy()
            _add_reason(reasons, unseen, f"{name} has an unseen category")
        return reasons

    def to_state(self) -> State:
        return {"ranges": self.ranges, "categories": self.categories, "margins": self.margins}

    @classmethod
    def from_state(cls, state: State, version: int) -> Self:
        ranges, margins = (
            {name: (float(low), float(high)) for name, (low, high) in state[key].items()}
            for key in ("ranges", "margins")
        )
        return cls(
            ranges, {name: list(seen) for name, seen in state["categories"].items()}, margins
        )


def _is_open_ended(found: pd.Series) -> bool:
    """Whether new labels keep coming, as in free text, so that one more is no surprise."""
    return bool((found.value_counts() == 1).sum() >= max(_OPEN_SHARE * len(found), _OPEN_LABELS))


def _range_and_margins(values: np.ndarray) -> tuple[tuple[float, float], tuple[float, float]]:
    inner = min(_TAIL_ROWS, len(values)) - 1
    ranks = [0, inner, -1 - inner, -1]
    low, inner_low, inner_high, high = np.partition(values, ranks)[ranks].tolist()
    tails = np.array([inner_low - low, high - inner_high]) / (high - low or 1.0)
    below, above = np.clip(tails, RANGE_MARGIN, _WIDEST_MARGIN).tolist()
    return (low, high), (below, above)


def _add_reason(reasons: np.ndarray, rows: np.ndarray, reason: str) -> None:
    if rows.any():
        earlier = reasons[rows]
        reasons[rows] = np.where(earlier == "", reason, earlier + f"; {reason}")


def unfamiliar_findings(counts: Mapping[str, int], n_rows: int) -> list[Finding]:
    """Report the share of unfamiliar rows, given how many rows had each reason."""
    flagged = sum(counts.values())
    if not flagged:
        return []
    share = (
        f"{flagged:,} of {counted(n_rows, 'row')} ({flagged / n_rows:.1%}) "
        f"{'is' if flagged == 1 else 'are'} unlike the training data, most often because "
        f"{max(counts, key=counts.__getitem__)}."
    )
    by_chance = _USUAL_SHARE * n_rows + 3 * np.sqrt(_USUAL_SHARE * n_rows)
    if flagged > max(_MOVED_SHARE * n_rows, by_chance):
        advice = "The table as a whole has moved, so fit again on rows like these."
        return [warning("table_moved", f"{share} {advice}")]
    return [note("unfamiliar_rows", f"{share} Trust their predictions less.")]


def reason_counts(reasons: pd.Series) -> dict[str, int]:
    """How many rows have each reason for being unfamiliar."""
    return {reason: int(count) for reason, count in reasons.value_counts().items() if reason}
