"""A model's novelty detector, which is fitted on first use, and the findings that it leads to."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.archive import State
from steadfit.core.data.cells import matrix
from steadfit.core.data.chunks import sample_indices
from steadfit.core.findings import Finding, note, warning
from steadfit.core.novelty.density import SAMPLE_ROWS, DensityDetector, fit_density_detector
from steadfit.core.novelty.ranges import RangeDetector
from steadfit.core.text import counted

NoveltyDetector = RangeDetector | DensityDetector
# A few percent of rows like the training rows are flagged. Far more means that the data drifted.
_USUAL_SHARE = 0.03
_MOVED_SHARE = 0.10


class LazyDetector:
    """Holds a novelty detector, or a function that fits the detector at the first `get`."""

    def __init__(self, detector: NoveltyDetector | Callable[[], NoveltyDetector]) -> None:
        self._detector = detector
        self._lock = threading.Lock()

    def get(self) -> NoveltyDetector:
        """Return the detector. Fitting it drops the function, and with it the training rows."""
        with self._lock:
            if callable(self._detector):
                self._detector = self._detector()
            return self._detector

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's subclass of a model pickles all of its attributes, and a lock cannot be pickled.
        return LazyDetector, (self.get(),)


def defer_detector(
    ranges: RangeDetector | Callable[[], RangeDetector],
    inputs: np.ndarray | pd.DataFrame,
    n_jobs: int | None,
    subjects: np.ndarray | None = None,
) -> LazyDetector:
    """Copy a sample of `inputs`, and return a detector that is fitted to it on first use."""
    by_column = ranges if callable(ranges) else lambda: ranges
    rows = sample_indices(len(inputs), SAMPLE_ROWS, 0)
    sample, subjects = inputs.take(rows, axis=0), None if subjects is None else subjects[rows]
    if isinstance(sample, pd.DataFrame):
        sample = np.array(matrix(sample, by_column().numeric_columns))
    return LazyDetector(lambda: fit_density_detector(by_column(), sample, n_jobs, subjects))


def pack_detector(detector: NoveltyDetector) -> tuple[str, State, int]:
    """Return a detector's kind, state and version as plain data, so a pickle names no class."""
    state = detector.to_state()
    if isinstance(detector, DensityDetector):
        state["by_column"] = pack_detector(detector.by_column)
    return detector.archive_kind, state, detector.archive_version


def unpack_detector(kind: Any, state: State, version: int) -> NoveltyDetector:
    """Restore what `pack_detector` returned. Version 0.1 pickled the class in place of its kind."""
    if kind == DensityDetector.archive_kind:
        state = state | {"by_column": unpack_detector(*state["by_column"])}
    classes = {one.archive_kind: one for one in (RangeDetector, DensityDetector)}
    return classes.get(kind, kind).from_state(state, version)


def unfamiliar_findings(counts: Mapping[str, int], n_rows: int) -> list[Finding]:
    """Return a note on the share of unfamiliar rows, or a warning if it suggests data drift."""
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
        advice = "That is too many to be chance. Check the units, or fit again on rows like these."
        return [warning("table_moved", f"{share} {advice}")]
    return [note("unfamiliar_rows", f"{share} Trust their predictions less.")]


def reason_counts(reasons: pd.Series) -> dict[str, int]:
    """Return how many rows have each reason for being unfamiliar."""
    return {reason: int(count) for reason, count in reasons.value_counts().items() if reason}
