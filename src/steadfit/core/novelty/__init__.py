"""Novelty (out-of-distribution) detection: which new rows are unlike a model's training rows.

Users are told that such a row is "unfamiliar".
"""

from steadfit.core.novelty.density import SAMPLE_ROWS as SAMPLE_ROWS
from steadfit.core.novelty.density import DensityDetector as DensityDetector
from steadfit.core.novelty.detector import reason_counts as reason_counts
from steadfit.core.novelty.detector import unfamiliar_findings as unfamiliar_findings
from steadfit.core.novelty.ranges import RangeDetector as RangeDetector
from steadfit.core.novelty.ranges import match_labels as match_labels
from steadfit.core.novelty.ranges import outside as outside
from steadfit.core.novelty.ranges import salt_of_labels as salt_of_labels
