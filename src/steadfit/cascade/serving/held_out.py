"""The held-out predictions beside the truth, as means of bins that a model file may hold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Means of so few rows give away no target, and so many bins draw a smooth curve.
_LEAST_ROWS, _MOST_BINS = 5, 500


@dataclass(frozen=True)
class HeldOutBins:
    """Holds means of the held-out rows, in bins of rising prediction, as (outputs, bins) arrays.

    A classifier has an output for each class: its probability, and whether a row is of it.
    """

    counts: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray
    absolute_error: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray) -> Self:
        """Bin rows of a target and its prediction, or of a class and all the probabilities."""
        # Equal predictions would otherwise leave the targets in the table's order.
        pairs = np.random.default_rng(0).permutation(pairs)
        actual, predicted = pairs[:, 0], pairs[:, 1:].T
        order = np.argsort(predicted, axis=1, kind="stable")
        predicted, actual = np.take_along_axis(predicted, order, axis=1), actual[order]
        if len(order) > 1:
            actual = actual == np.arange(len(order))[:, None]
        rows = cls(np.ones(len(pairs), int), predicted, actual, np.abs(actual - predicted))
        return rows.merged(_MOST_BINS, _LEAST_ROWS)

    def merged(self, most: int, least_rows: int) -> Self:
        """Return at most `most` bins, of about `least_rows` rows or more."""
        count = np.clip(self.counts.sum() // least_rows, 1, min(most, len(self.counts)))
        return self._joined(np.arange(count) * len(self.counts) // count)

    def by_probability(self, output: int, count: int, least_rows: int) -> Self:
        """Return bins that each span at least 1 / `count` of a class's probability, and hold about
        `least_rows` rows or more. Equal numbers of rows would hide where a rare class is likely."""
        starts, before = [0], np.cumsum(self.counts) - self.counts
        for edge in self.predicted[output].searchsorted(np.arange(1, count) / count):
            if edge < len(before) and (
                before[starts[-1]] + least_rows <= before[edge] <= self.counts.sum() - least_rows
            ):
                starts.append(edge)
        return self._joined(np.array(starts))

    def _joined(self, starts: np.ndarray) -> Self:
        counts = np.add.reduceat(self.counts, starts)
        means = (self.predicted, self.actual, self.absolute_error)
        sums = (np.add.reduceat(own * self.counts, starts, axis=1) for own in means)
        return type(self)(counts, *(own / counts for own in sums))
