"""A table on a Dask cluster. A fit leaves the partitions on the workers, and fetches their sums."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.cluster import (
    ClusterWorkers,
    dask,
    delay_per_partition,
    delayed_value,
    distributed,
)
from steadfit.core.compute.threads import Workers, one_blas_thread
from steadfit.core.data.chunks import (
    CHUNK_ROWS,
    Arrays,
    MemoryRows,
    Rows,
    Total,
    add_fields,
    concatenated,
)
from steadfit.core.data.columns import as_frame, has_names, require_rows
from steadfit.core.data.sources import Prepare, Table, assign_column
from steadfit.core.data.targets import as_column, require_length
from steadfit.core.errors import SteadfitError

# Enough rows for a model to tell what each column holds.
_HEAD_ROWS = 10_000


class DaskTable(Table):
    """A table whose partitions are delayed DataFrames."""

    def __init__(self, partitions: Sequence[Any], named: bool = True) -> None:
        self._partitions = list(partitions)
        self.named = named

    @classmethod
    def of(cls, X: Any) -> Self:
        """Wrap a Dask DataFrame or 2-D array as a `DaskTable`."""
        if isinstance(X, dask.dataframe.DataFrame):
            return cls(delay_per_partition(as_frame, X.to_delayed()), has_names(X._meta))
        if X.ndim != 2:
            raise SteadfitError("Expected a table of rows and columns. Reshape your data.")
        blocks = X.rechunk({1: -1}).to_delayed().ravel()
        return cls(delay_per_partition(as_frame, blocks), named=False)

    @classmethod
    def from_readers(cls, readers: Iterable[Callable[[], pd.DataFrame]]) -> Self:
        """Return a table whose parts are each read by one function, on whichever worker runs it."""
        return cls(delay_per_partition(operator.call, map(delayed_value, readers)))

    @classmethod
    def scatter(cls, table: Table) -> Self:
        """Send a table that only this machine can read to the workers, a part at a time."""
        client = distributed.get_client()
        return cls([dask.delayed(client.scatter([part], hash=False)[0]) for part in table.parts()])

    @cached_property
    def head(self) -> pd.DataFrame:
        heads = (partition.head(_HEAD_ROWS).compute() for partition in self._partitions)
        first = next((head for head in heads if len(head)), pd.DataFrame())
        require_rows(first)
        return first

    @cached_property
    def _lengths(self) -> list[int]:
        return list(dask.compute(*delay_per_partition(len, self._partitions)))

    @cached_property
    def n_rows(self) -> int:
        return sum(self._lengths)

    def parts(self) -> Iterator[pd.DataFrame]:
        return (partition.compute() for partition in self._partitions)

    def map_parts(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Table:
        return DaskTable(delay_per_partition(function, self._partitions), self.named)

    def _take(self, indices: np.ndarray) -> pd.DataFrame:
        return self._concatenate(_take_from_partitions(self._partitions, self._lengths, indices))

    def collect(self) -> pd.DataFrame:
        return self._concatenate(dask.compute(*self._partitions))

    @contextmanager
    def rows(
        self, prepare: Prepare, n_jobs: int | None, chunk_rows: int = CHUNK_ROWS
    ) -> Iterator[Rows]:
        def to_rows(part: pd.DataFrame) -> MemoryRows:
            return MemoryRows(prepare(part), chunk_rows=chunk_rows, n_read=len(part))

        with one_blas_thread():
            yield _DaskRows(dask.persist(*delay_per_partition(to_rows, self._partitions)))

    def with_column(self, name: str, values: Any, role: str = "y") -> Table:
        if not dask.is_dask_collection(values):
            values = dask.array.from_array(as_column(values, self.n_rows, role).to_numpy())
        elif not isinstance(values, dask.array.Array):
            values = values.to_dask_array()
        if np.isnan(values.shape[0]):
            values = values.copy().compute_chunk_sizes()
        require_length(values.size, self.n_rows, role)
        blocks = values.ravel().rechunk((tuple(self._lengths),)).to_delayed()
        joined = [
            dask.delayed(assign_column)(partition, name, dask.delayed(pd.Series)(block))
            for partition, block in zip(self._partitions, blocks, strict=True)
        ]
        return DaskTable(joined, self.named)

    def workers(self, n_jobs: int | None) -> AbstractContextManager[Workers]:
        try:
            return nullcontext(ClusterWorkers())
        except ValueError:  # no cluster was started, and Dask itself would use local threads
            return super().workers(n_jobs)


class _DaskRows(Rows):
    """Rows whose partitions are `MemoryRows` on the workers, rebuilt if a worker dies."""

    def __init__(self, partitions: Sequence[Any]) -> None:
        count_rows = operator.attrgetter("n_rows", "n_read")
        sizes = dask.compute(*delay_per_partition(count_rows, partitions))
        self.n_rows, self.n_read = map(sum, zip(*sizes, strict=True))
        filled = [index for index, (n_rows, _) in enumerate(sizes) if n_rows] or [0]
        self._partitions = [partitions[index] for index in filled]
        self._lengths = [sizes[index][0] for index in filled]

    def sum(
        self, statistic: Callable[..., Total], add: Callable[[Total, Total], Total] = add_fields
    ) -> Total:
        sums = delay_per_partition(operator.methodcaller("sum", statistic, add), self._partitions)
        return reduce(add, dask.compute(*sums))

    def take(self, indices: np.ndarray) -> Arrays:
        return concatenated(_take_from_partitions(self._partitions, self._lengths, indices))


def _take_from_partitions(partitions: list[Any], lengths: list[int], indices: np.ndarray) -> Any:
    """Return the rows at the sorted, table-wide `indices`, as one piece for each partition."""
    starts = np.cumsum([0, *lengths[:-1]])
    pieces = zip(
        partitions, starts, np.split(indices, indices.searchsorted(starts[1:])), strict=True
    )
    return dask.compute(*(partition.take(rows - start) for partition, start, rows in pieces))


def map_partitions(X: Any, function: Callable[[Any], Any], at_once: bool) -> Any:
    """Apply a function to a Dask table's rows, and return a Dask DataFrame or array.

    It runs on each partition when the result is asked for or, if `at_once`, on all rows right away.
    """
    table = DaskTable.of(X)
    named = table.named

    def of_part(part: pd.DataFrame) -> Any:
        return function(part if named else part.set_axis(range(part.shape[1]), axis=1))

    if at_once:
        whole, edges = of_part(table.collect()), np.cumsum([0, *table._lengths])
        rows = whole.iloc if isinstance(whole, pd.DataFrame) else whole
        empty, results = rows[:0], [delayed_value(rows[slice(*ends)]) for ends in pairwise(edges)]
    else:
        empty = of_part(table.head.iloc[:1])[:0]
        results = delay_per_partition(lambda p: of_part(p) if len(p) else empty, table._partitions)
    if isinstance(empty, pd.DataFrame):
        return dask.dataframe.from_delayed(results, meta=empty)
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else table._lengths
    blocks = [
        dask.array.from_delayed(result, (length, *empty.shape[1:]), empty.dtype)
        for result, length in zip(results, lengths, strict=True)
    ]
    return dask.array.concatenate(blocks)
