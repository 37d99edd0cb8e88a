"""Dask as the mapper of chunks and tasks. Partitions stay where they are, and only sums travel."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial, reduce
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.threads import Item, Result, Workers, one_blas_thread
from steadfit.core.data.chunks import (
    CHUNK_ROWS,
    Arrays,
    MemoryRows,
    Rows,
    Total,
    add_fields,
    concatenated,
    split_indices,
)
from steadfit.core.data.columns import as_frame, has_names, require_rows
from steadfit.core.data.sources import Prepare, Table, beside
from steadfit.core.data.targets import as_column
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import quietly
from steadfit.core.text import counted, printable

try:
    import dask
    import dask.array as da
    import dask.dataframe as dd
    import distributed
except ImportError as error:
    raise SteadfitError(
        "Working on a cluster needs Dask. Install the extra steadfit[dask]: in a clone of "
        'Steadfit, run pip install ".[dask]".'
    ) from error

# Enough rows for a model to tell what each column holds.
_HEAD_ROWS = 10_000
_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Send the Dask work inside this block to the scheduler at `address`."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SteadfitError(
            f"Cannot reach a Dask scheduler at '{printable(address)}' (--scheduler): {error}"
        ) from None
    with client:
        yield


class DaskTable(Table):
    """A table whose partitions are delayed DataFrames."""

    def __init__(self, partitions: Sequence[Any], named: bool = True) -> None:
        self._partitions = list(partitions)
        self.named = named

    @classmethod
    def of(cls, X: Any) -> Self:
        """From a Dask DataFrame or array."""
        if isinstance(X, dd.DataFrame):
            return cls(_each(as_frame, X.to_delayed()), has_names(X._meta))
        if X.ndim != 2:
            raise SteadfitError("Expected a table of rows and columns. Reshape your data.")
        return cls(_each(as_frame, X.rechunk({1: -1}).to_delayed().ravel()), named=False)

    @classmethod
    def read_by(cls, readers: Iterable[Callable[[], pd.DataFrame]]) -> Self:
        """From functions that each read one part, on whichever worker calls them."""
        return cls(_each(operator.call, [dask.delayed(_unwrapped)(_Opaque(r)) for r in readers]))

    @classmethod
    def scattered(cls, table: Table) -> Self:
        """A table that only this machine can read, sent to the workers a part at a time."""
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
        return list(dask.compute(*_each(len, self._partitions)))

    @cached_property
    def n_rows(self) -> int:
        return sum(self._lengths)

    def parts(self) -> Iterator[pd.DataFrame]:
        return (partition.compute() for partition in self._partitions)

    def mapped(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Table:
        return DaskTable(_each(function, self._partitions), self.named)

    def _take(self, indices: np.ndarray) -> pd.DataFrame:
        pieces = zip(self._partitions, split_indices(indices, self._lengths), strict=True)
        return self._joined(dask.compute(*(partition.take(rows) for partition, rows in pieces)))

    def collect(self) -> pd.DataFrame:
        return self._joined(dask.compute(*self._partitions))

    @contextmanager
    def rows(
        self, prepare: Prepare, n_jobs: int | None, chunk_rows: int = CHUNK_ROWS
    ) -> Iterator[Rows]:
        prepared = _each(partial(_prepared, prepare, chunk_rows), self._partitions)
        with one_blas_thread():
            yield _DaskRows(dask.persist(*prepared))

    def with_column(self, name: str, values: Any, role: str = "y") -> Table:
        if not dask.is_dask_collection(values):
            values = da.from_array(as_column(values, self.n_rows, role).to_numpy())
        elif not isinstance(values, da.Array):
            values = values.to_dask_array()
        if np.isnan(values.shape[0]):
            values = values.copy().compute_chunk_sizes()
        if values.size != self.n_rows:
            raise SteadfitError(
                f"{role} has {counted(values.size, 'value')}, but the table has "
                f"{counted(self.n_rows, 'row')}."
            )
        blocks = values.ravel().rechunk((tuple(self._lengths),)).to_delayed()
        joined = [
            dask.delayed(beside)(partition, name, dask.delayed(pd.Series)(block))
            for partition, block in zip(self._partitions, blocks, strict=True)
        ]
        return DaskTable(joined, self.named)

    def workers(self, n_jobs: int | None) -> AbstractContextManager[Workers]:
        try:
            return nullcontext(_ClusterWorkers(distributed.get_client()))
        except ValueError:  # no cluster was started, and Dask itself would use local threads
            return super().workers(n_jobs)


class _DaskRows(Rows):
    """Each partition is a `MemoryRows` that a worker holds, and can rebuild if another dies."""

    def __init__(self, partitions: Sequence[Any]) -> None:
        sizes = dask.compute(*_each(_sizes, partitions))
        self.n_rows, self.n_read = map(sum, zip(*sizes, strict=True))
        filled = [index for index, (n_rows, _) in enumerate(sizes) if n_rows] or [0]
        self._partitions = [partitions[index] for index in filled]
        self._lengths = [sizes[index][0] for index in filled]

    def sum(
        self, statistic: Callable[..., Total], add: Callable[[Total, Total], Total] = add_fields
    ) -> Total:
        sums = _each(partial(_summed, statistic, add), self._partitions)
        return reduce(add, dask.compute(*sums))

    def take(self, indices: np.ndarray) -> Arrays:
        pieces = zip(self._partitions, split_indices(indices, self._lengths), strict=True)
        return concatenated(dask.compute(*(partition.take(rows) for partition, rows in pieces)))


class _ClusterWorkers:
    def __init__(self, client: Any) -> None:
        self._client = client
        self.count = max(sum(client.nthreads().values()), 1)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        # The scheduler keeps a task, where scattered data would be lost with its worker.
        shared = self._client.submit(_unwrapped, _Opaque(function), pure=False)
        # Left to itself, Dask runs a few tasks where `shared` lies. Idle workers still take over.
        places = [name for name, count in self._client.nthreads().items() for _ in range(count)]
        submit = partial(self._client.submit, _called, shared, allow_other_workers=True, pure=False)
        futures = [
            submit(_Opaque(item), workers=place)
            for item, place in zip(items, cycle(places or [None]))
        ]
        return list(self._client.gather(futures))


class _Opaque:
    """Keeps Dask from looking for tasks and keys inside a value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def map_partitions(X: Any, function: Callable[[Any], Any]) -> Any:
    """A row-by-row function of a Dask table, as a Dask DataFrame or array."""
    table = DaskTable.of(X)
    of_part = partial(_predicted, function, table.named)
    example = of_part(table.head.iloc[:1])
    results = _each(partial(_or_empty, of_part, example[:0]), table._partitions)
    if isinstance(example, pd.DataFrame):
        return dd.from_delayed(results, meta=example[:0])
    lengths = X.chunks[0] if isinstance(X, da.Array) else table._lengths
    return da.concatenate(
        [
            da.from_delayed(result, (length, *example.shape[1:]), example.dtype)
            for result, length in zip(results, lengths, strict=True)
        ]
    )


def _each(function: Callable[[Any], Any], partitions: Iterable[Any]) -> list[Any]:
    shared = dask.delayed(_unwrapped)(_Opaque(function))
    return [dask.delayed(_applied)(shared, partition) for partition in partitions]


def _unwrapped(wrapped: _Opaque) -> Any:
    return wrapped.value


def _applied(function: Callable[[Any], Any], value: Any) -> Any:
    with one_blas_thread(), quietly():
        return function(value)


def _called(function: Callable[[Any], Any], item: _Opaque) -> Any:
    return _applied(function, item.value)


def _prepared(prepare: Prepare, chunk_rows: int, part: pd.DataFrame) -> MemoryRows:
    return MemoryRows(prepare(part), chunk_rows=chunk_rows, n_read=len(part))


def _sizes(rows: MemoryRows) -> tuple[int, int]:
    return rows.n_rows, rows.n_read


def _summed(statistic: Callable[..., Total], add: Any, rows: MemoryRows) -> Total:
    return rows.sum(statistic, add)


def _predicted(function: Callable[[Any], Any], named: bool, part: pd.DataFrame) -> Any:
    return function(part if named else part.set_axis(range(part.shape[1]), axis=1))


def _or_empty(function: Callable[[Any], Any], empty: Any, part: pd.DataFrame) -> Any:
    return function(part) if len(part) else empty
