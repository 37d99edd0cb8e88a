"""A pass over the data as a sum of per-chunk statistics.

Chunks have a fixed size and are added in order, so a sum does not depend on the thread count,
nor on whether the rows lie in memory or on disk.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from steadfit.core.compute.threads import Workers

#: Arrays whose first axis runs along the same rows.
Arrays = tuple[np.ndarray, ...]
Total = TypeVar("Total")

# Enough rows to hide the cost of a Python call, and few enough to thread a small table.
CHUNK_ROWS = 8192
# How many results may wait, for each thread, to be added in order.
_CHUNKS_IN_FLIGHT = 32


def add_fields(first: Any, second: Any) -> Any:
    """Add two numbers or arrays, or two tuples of them field by field."""
    if not isinstance(first, tuple):
        return first + second
    return getattr(first, "_make", tuple)(map(add_fields, first, second))


def sample_indices(n_rows: int, limit: int, seed: int) -> np.ndarray:
    """Return at most `limit` row numbers, in order, drawn uniformly without replacement."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, limit, replace=False, shuffle=False))


class Rows(ABC):
    """The arrays that a fit works on, whether they are in memory, on disk or on a cluster."""

    #: The rows held, and the rows of the table that they were prepared from.
    n_rows: int
    n_read: int

    @abstractmethod
    def sum(
        self, statistic: Callable[..., Total], add: Callable[[Total, Total], Total] = add_fields
    ) -> Total:
        """Map-reduce over the rows: apply `statistic` to each chunk's arrays, and `add` in order.

        For a cluster, both functions must be module-level ones or `partial`s of such.
        """

    @abstractmethod
    def take(self, indices: np.ndarray) -> Arrays:
        """Return copies of the rows with these numbers, which must be in rising order."""

    def sample(self, limit: int, seed: int = 0) -> Arrays:
        """Return a random sample of at most `limit` rows, the same however the table is stored."""
        return self.take(sample_indices(self.n_rows, limit, seed))


class _LocalRows(Rows):
    def __init__(self, workers: Workers | None, chunk_rows: int) -> None:
        self._workers = workers
        self._chunk_rows = chunk_rows

    @abstractmethod
    def _chunk(self, start: int) -> Arrays: ...

    def sum(
        self, statistic: Callable[..., Total], add: Callable[[Total, Total], Total] = add_fields
    ) -> Total:
        return reduce(add, self._each(lambda start: statistic(*self._chunk(start))))

    def _each(self, of_chunk: Callable[[int], Total]) -> Iterator[Total]:
        starts = range(0, max(self.n_rows, 1), self._chunk_rows)
        if self._workers is None or len(starts) == 1:
            yield from map(of_chunk, starts)
            return
        window = _CHUNKS_IN_FLIGHT * self._workers.count
        for first in range(0, len(starts), window):
            yield from self._workers.map(of_chunk, starts[first : first + window])


class MemoryRows(_LocalRows):
    """Arrays in memory. Without `workers`, sums run on the calling thread."""

    def __init__(
        self,
        arrays: Arrays,
        workers: Workers | None = None,
        chunk_rows: int = CHUNK_ROWS,
        n_read: int | None = None,
    ) -> None:
        super().__init__(workers, chunk_rows)
        self._arrays = tuple(map(read_only, arrays))
        self.n_rows = len(arrays[0])
        self.n_read = self.n_rows if n_read is None else n_read

    def _chunk(self, start: int) -> Arrays:
        return tuple(array[start : start + self._chunk_rows] for array in self._arrays)

    def take(self, indices: np.ndarray) -> Arrays:
        return tuple(array[indices] for array in self._arrays)

    def __sizeof__(self) -> int:
        """Return the size by which Dask decides where a task runs and what to spill to disk."""
        return sum(array.nbytes for array in self._arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _arrays=tuple(map(read_only, state["_arrays"])))


class SpooledRows(_LocalRows):
    """Rows for an out-of-core fit: parsed once into raw files, which each pass reads in chunks."""

    def __init__(
        self, parts: Iterable[tuple[int, Arrays]], folder: Path, workers: Workers, chunk_rows: int
    ) -> None:
        """Write the arrays to files in `folder`. Each part is (table rows read, their arrays)."""
        super().__init__(workers, chunk_rows)
        #: Each array's file, and the type of one of its rows.
        self._files: dict[Path, np.dtype] = {}
        self.n_rows = self.n_read = 0
        for n_read, arrays in parts:
            for index, array in enumerate(arrays):
                path = folder / str(index)
                row_type = self._files.setdefault(path, np.dtype((array.dtype, array.shape[1:])))
                with path.open("ab") as file:
                    file.write(np.ascontiguousarray(array, dtype=row_type.base).data)
            self.n_rows += len(arrays[0])
            self.n_read += n_read

    def _chunk(self, start: int) -> Arrays:
        # Read, not mapped: mapped pages would count as the process's memory.
        count = min(self._chunk_rows, self.n_rows - start)
        return tuple(
            read_only(np.fromfile(path, row_type, count, offset=start * row_type.itemsize))
            for path, row_type in self._files.items()
        )

    def take(self, indices: np.ndarray) -> Arrays:
        def within(start: int) -> Arrays:
            first, last = np.searchsorted(indices, [start, start + self._chunk_rows])
            if first == last:
                return tuple(np.empty(0, row_type) for row_type in self._files.values())
            return tuple(array[indices[first:last] - start] for array in self._chunk(start))

        return concatenated(self._each(within))


def concatenated(pieces: Iterable[Arrays]) -> Arrays:
    return tuple(np.concatenate(arrays) for arrays in zip(*pieces, strict=True))


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view in C order, as Numba would compile again for other array flags."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
