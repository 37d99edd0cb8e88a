"""The samples of a table's rows on which everything that is not a sum is computed."""

from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.data.chunks import Arrays, Rows, concatenated, sample_indices
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch, Curve
from steadfit.formula.solvers.least_squares import Problem

SEARCH_ROWS = 2048  # Enough to show a curve's shape, and few enough to try thousands of starts.
SAMPLE_ROWS = 32_768  # For rival fits, a robust scale, percentiles and profiles.


@dataclass(frozen=True)
class Samples:
    """Each holds the table's extreme rows, where a start must be defined too.

    A table of ordinary size is its own sample.
    """

    small: Arrays
    large: Arrays

    @classmethod
    def of(cls, rows: Rows, seed: int, whole: bool = False) -> "Samples":
        drawn = rows.sample(rows.n_rows if whole else SAMPLE_ROWS, seed)
        if whole or rows.n_rows <= SEARCH_ROWS:
            return cls(drawn, drawn)
        extremes = rows.sum(_extreme_rows, _merge_extremes)
        kept = sample_indices(len(drawn[0]), SEARCH_ROWS, seed)
        small = concatenated([tuple(array[kept] for array in drawn), extremes])
        return cls(small, drawn if rows.n_rows <= SAMPLE_ROWS else concatenated([drawn, extremes]))

    @property
    def ranges(self) -> Array:
        """The least and greatest value of each column in the whole table, shape (columns, 2)."""
        x = self.small[0]
        return np.column_stack([x.min(axis=0), x.max(axis=0)])

    def problems(self, curve: Curve, threads: Threads) -> tuple[Problem, Problem]:
        """The small one and the large one, which may be the same object."""

        def problem(x: Array, y: Array, weight: Array, _: Array) -> Problem:
            # The user's own function is not known to be safe on several threads.
            return Problem(curve, Batch.of(x.T, y, weight), threads if curve.expression else None)

        large = problem(*self.large)
        return large if self.small is self.large else problem(*self.small), large


def _extreme_rows(*chunk: Array) -> Arrays:
    """The rows where a column or the target is least or greatest."""
    x, y = chunk[:2]
    if len(y) == 0:
        return chunk
    rows = np.unique([*x.argmin(axis=0), *x.argmax(axis=0), y.argmin(), y.argmax()])
    return tuple(array[rows] for array in chunk)


def _merge_extremes(first: Arrays, second: Arrays) -> Arrays:
    return _extreme_rows(*concatenated([first, second]))
