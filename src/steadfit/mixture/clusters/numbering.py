"""The numbers by which people know the clusters."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from steadfit.core.types import Array


def number_by_size(sizes: Array) -> Array:
    """Return each cluster's number, with 0 for the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable"))


def match_numbering(labels: Array, count: int, probabilities: Array) -> tuple[Array, int]:
    """Return the number of each of `count` clusters, and how many numbers are then in use.

    Clusters are matched one to one with an earlier model's, which gave the rows `probabilities`,
    so as to share the most rows (a linear assignment). The others get new numbers.
    """
    earlier, earlier_count = probabilities.argmax(axis=1), probabilities.shape[1]
    overlaps = np.zeros((count, earlier_count))
    np.add.at(overlaps, (labels, earlier), 1)
    ours, theirs = linear_sum_assignment(overlaps, maximize=True)
    matched = overlaps[ours, theirs] > 0
    numbers = np.full(count, -1)
    numbers[ours[matched]] = theirs[matched]
    numbers[numbers < 0] = earlier_count + number_by_size(overlaps.sum(axis=1)[numbers < 0])
    return numbers, max(earlier_count, int(numbers.max()) + 1)
