"""Samples of a large group's rows, for the search and for statistics that cannot be streamed."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from steadfit.core.data.chunks import Rows, concatenated, sample_indices
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Observations, Stream
from steadfit.formula.curves.curve import SEARCH_ROWS, Curve

SAMPLE_ROWS = 32_768  # So many serve rival fits, a robust scale, percentiles, profiles and checks.
# A sample hides what happens from one row to the next, so a few narrow windows are seen whole.
_WINDOWS, _WINDOW_ROWS, _WINDOW_COLUMNS = (0.2, 0.5, 0.8), 2048, 3


@dataclass(frozen=True)
class Samples:
    """A small sample for the search, and a large one for comparing and checking fits.

    Both include the rows with extreme values, since a fit must be defined there too. `large` has
    every row, unless there is a `stream`. Then both are samples of one group of more than
    `SAMPLE_ROWS` rows, and `stream` has them all.
    """

    small: Batch
    large: Batch
    stream: Stream | None = None

    @classmethod
    def of_batch(cls, batch: Batch, curve: Curve, seed: int) -> "Samples":
        return cls(subsample(batch, curve.search_rows, seed) if curve.search_rows else batch, batch)

    @classmethod
    def of_rows(cls, rows: Rows, curve: Curve, seed: int) -> "Samples":
        drawn = Observations(*rows.sample(SAMPLE_ROWS, seed))
        if rows.n_rows <= SAMPLE_ROWS:
            return cls.of_batch(drawn.batch(), curve, seed)
        stream = Stream(rows)
        extremes = stream.gather(_extreme_rows)
        extremes = extremes.take(_extreme_rows(extremes))
        # A row that was taken twice would pass for two replicates with the same noise.
        extremes = extremes.take((extremes.label[:, None] != drawn.label).all(axis=1))
        large = Observations(*concatenated([drawn, extremes])).batch()
        return cls(subsample(large, SEARCH_ROWS, seed), large, stream)

    @property
    def every_row(self) -> Batch | Stream:
        return self.stream or self.large

    def dense_windows(self) -> dict[int, Batch]:
        """Return unsampled slices of a streamed table, to check neighbouring rows for patterns.

        Each of the first few columns maps to a batch of every row in three narrow ranges of it.
        """
        if self.stream is None:
            return {}
        found, reach = {}, _WINDOW_ROWS / self.stream.n_rows / 2
        for position, values in enumerate(self.small.x[:_WINDOW_COLUMNS]):
            ends = np.quantile(values, np.add.outer(_WINDOWS, [-reach, reach]))
            rows = self.stream.gather(partial(_within, position, ends))
            if 0 < len(rows.y) <= SAMPLE_ROWS:
                found[position] = rows.batch()
        return found


def subsample(batch: Batch, limit: int, seed: int) -> Batch:
    """Return the batch with about `limit` rows of each larger group, including its extremes."""
    return batch if batch.n_rows <= limit else batch.select(subsample_mask(batch, limit, seed))


def subsample_mask(batch: Batch, limit: int, seed: int) -> Array:
    kept = np.ones(batch.n_rows, bool)
    for first, end in batch.spans[batch.sizes > limit]:
        own = kept[first:end]
        own[:] = False
        own[sample_indices(end - first, limit, seed)] = True
        own[_extremes(batch.x[:, first:end], batch.y[first:end])] = True
    return kept


def _extremes(x: Array, y: Array) -> Array:
    """Return the rows where a column of x (columns, n) or the target is least or greatest."""
    # NumPy's argmin would copy a read-only column, and hold up the other threads meanwhile.
    ends = [(values == end).argmax() for values in (*x, y) for end in (values.min(), values.max())]
    return np.array(sorted(set(ends)))


def _extreme_rows(rows: Observations) -> Array:
    return _extremes(rows.x.T, rows.y)


def _within(position: int, ends: Array, rows: Observations) -> Array:
    """Return the indices of the rows whose column `position` lies strictly between any `ends`."""
    values = rows.x[:, position]
    inside, least, most = np.zeros(len(values), bool), values.min(), values.max()
    for low, high in ends.tolist():
        if low < most and least < high:  # In a sorted table, most chunks meet no window.
            inside |= (low < values) & (values < high)
    return inside.nonzero()[0]
