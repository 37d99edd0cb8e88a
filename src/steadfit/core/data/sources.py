"""One interface to every table that a model is given: in memory, streamed, or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import Workers, threads
from steadfit.core.data.chunks import (
    CHUNK_ROWS,
    Arrays,
    MemoryRows,
    Rows,
    SpooledRows,
    sample_indices,
)
from steadfit.core.data.columns import require_rows
from steadfit.core.data.origin import gather_findings
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.progress import task

#: Turns any run of a table's rows into a model's arrays. It may leave rows out.
Prepare = Callable[[pd.DataFrame], Arrays]


class Table(ABC):
    """A table that may be too large to hold. `open_table` makes one from any input."""

    #: The whole table if it is `in_memory`, or else its first rows.
    head: pd.DataFrame
    in_memory = False
    #: Whether the columns came with names, and were not called x1, x2 and so on by default.
    named = True

    @abstractmethod
    def parts(self) -> Iterator[pd.DataFrame]:
        """Yield the rows in order, a part at a time."""

    @abstractmethod
    def rows(
        self, prepare: Prepare, n_jobs: int | None, chunk_rows: int = CHUNK_ROWS
    ) -> AbstractContextManager[Rows]:
        """Convert each part to arrays once, by `prepare`, and open them for a fit's passes."""

    @abstractmethod
    def with_column(self, name: str, values: Any, role: str = "y") -> "Table":
        """Return this table with one more column, such as the target, matched by position."""

    @abstractmethod
    def map_parts(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> "Table":
        """Return a table with `function`, which selects rows or columns, applied to each part."""

    def workers(self, n_jobs: int | None) -> AbstractContextManager[Workers]:
        """Provide the threads or the cluster that will run a fit's independent tasks."""
        return threads(n_jobs)

    @cached_property
    def n_rows(self) -> int:
        """The number of rows, which may take a pass to count."""
        return sum(map(len, self.parts()))

    def collect(self) -> pd.DataFrame:
        """Return the whole table in memory."""
        return self._concatenate(self.parts())

    def sample(self, limit: int, seed: int = 0) -> pd.DataFrame:
        """Return up to `limit` random rows, in order, the same however the table is split."""
        return self._take(sample_indices(self.n_rows, limit, seed))

    def _take(self, indices: np.ndarray) -> pd.DataFrame:
        pieces, start = [], 0
        for part in self.parts():
            first, last = np.searchsorted(indices, [start, start + len(part)])
            pieces.append(part.take(indices[first:last] - start))
            start += len(part)
        return self._concatenate(pieces)

    def _concatenate(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        whole = pd.concat(parts)
        whole.attrs = self.head.attrs
        return whole


class FrameTable(Table):
    """A DataFrame in memory."""

    in_memory = True

    def __init__(self, frame: pd.DataFrame, named: bool = True) -> None:
        require_rows(frame)
        self.head = frame
        self.named = named

    def parts(self) -> Iterator[pd.DataFrame]:
        yield self.head

    @contextmanager
    def rows(
        self, prepare: Prepare, n_jobs: int | None, chunk_rows: int = CHUNK_ROWS
    ) -> Iterator[Rows]:
        with threads(n_jobs) as workers:
            yield MemoryRows(prepare(self.head), workers, chunk_rows, len(self.head))

    def with_column(self, name: str, values: Any, role: str = "y") -> Table:
        column = as_column(values, len(self.head), role)
        return FrameTable(assign_column(self.head, name, column), self.named)

    def map_parts(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Table:
        return FrameTable(function(self.head), self.named)

    def collect(self) -> pd.DataFrame:
        return self.head


class StreamedTable(Table):
    """An out-of-core table, never held whole. Each call of `read` yields its DataFrames anew."""

    def __init__(self, read: Callable[[], Iterable[pd.DataFrame]]) -> None:
        self._read = read
        self.head = next(filter(len, read()), pd.DataFrame())
        require_rows(self.head)

    def parts(self) -> Iterator[pd.DataFrame]:
        for part in self._read():
            gather_findings(self.head, part)
            if len(part):
                yield part

    @contextmanager
    def rows(
        self, prepare: Prepare, n_jobs: int | None, chunk_rows: int = CHUNK_ROWS
    ) -> Iterator[Rows]:
        with TemporaryDirectory(prefix="steadfit-") as folder, threads(n_jobs) as workers:
            prepared = ((len(part), prepare(part)) for part in self.parts())
            try:
                with task("Reading"):
                    rows = SpooledRows(prepared, Path(folder), workers, chunk_rows)
            except OSError as error:
                raise SteadfitError(
                    f"Cannot keep the table's numbers in {gettempdir()}: {error.strerror}. Set "
                    "TMPDIR to a folder with room for 8 bytes a value."
                ) from error
            self.n_rows = rows.n_read
            yield rows

    def with_column(self, name: str, values: Any, role: str = "y") -> Table:
        column = as_column(values, self.n_rows, role)

        def read() -> Iterator[pd.DataFrame]:
            start = 0
            for part in self.parts():
                yield assign_column(part, name, column.iloc[start : start + len(part)])
                start += len(part)

        return StreamedTable(read)

    def map_parts(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Table:
        return StreamedTable(lambda: map(function, self.parts()))


def assign_column(frame: pd.DataFrame, name: str, column: pd.Series) -> pd.DataFrame:
    """Return a shallow copy of the frame with the column set by position, whatever its index."""
    extended = frame.copy(deep=False)
    extended[name] = column.set_axis(frame.index)
    return extended
