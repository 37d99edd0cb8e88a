"""The name under which pickles of version 0.1 look for the range detector."""

from steadfit.core.novelty import (  # noqa: F401
    NoveltyDetector,
    RangeDetector,
    labels_as_seen,
    outside,
    reason_counts,
    unfamiliar_findings,
)

Judge = NoveltyDetector
RangeJudge = RangeDetector
