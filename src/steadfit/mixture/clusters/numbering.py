"""The numbers by which people know the clusters."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from steadfit.core.types import Array


def number_by_size(sizes: Array) -> Array:
    """Each cluster's number, with 0 for the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable"))


def match_numbering(labels: Array, count: int, earlier: Array, earlier_count: int) -> Array:
    """Each of `count` clusters' number, from the rows' `labels` and those of an earlier model.

    A cluster takes the number of the earlier one that it shares most rows with, and no number is
    taken twice. The others get numbers that the earlier model did not have.
    """
    overlaps = np.zeros((count, earlier_count))
    np.add.at(overlaps, (labels, earlier), 1)
    ours, theirs = linear_sum_assignment(overlaps, maximize=True)
    matched = overlaps[ours, theirs] > 0
    numbers = np.full(count, -1)
    numbers[ours[matched]] = theirs[matched]
    numbers[numbers < 0] = earlier_count + number_by_size(overlaps.sum(axis=1)[numbers < 0])
    return numbers
