"""The name under which pickles of version 0.1 look for the range detector."""

from steadfit.core.novelty import RangeDetector

RangeJudge = RangeDetector
