"""Novelty detection: which new rows are unlike the rows that a model was fitted to.

Users are told that such a row is "unfamiliar".
"""

from steadfit.core.novelty.density import SAMPLE_ROWS, DensityDetector
from steadfit.core.novelty.detector import LazyDetector, NoveltyDetector
from steadfit.core.novelty.findings import reason_counts, unfamiliar_findings
from steadfit.core.novelty.ranges import RangeDetector, labels_as_seen, outside

__all__ = [
    "SAMPLE_ROWS",
    "DensityDetector",
    "LazyDetector",
    "NoveltyDetector",
    "RangeDetector",
    "labels_as_seen",
    "outside",
    "reason_counts",
    "unfamiliar_findings",
]
