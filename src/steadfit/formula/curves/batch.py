"""The rows that a fit works on: as a record for one chunk, and as a batch of groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import Arrays, Rows, add_fields, concatenated
from steadfit.core.types import Array

Total = TypeVar("Total")


class Observations(NamedTuple):
    """A chunk of usable rows, as the tuple of arrays that `core.data.chunks` stores."""

    x: Array  # (n, columns)
    y: Array  # (n,), on the scale of the formula's left side
    weight: Array  # (n, 1): what multiplies each residual, such as 1/σ. (n, 0) stands for ones.
    label: Array  # (n,): a whole number that says which row of the table it is
    auxiliary: Array  # (n, k): the loss's auxiliary data, such as censoring or the sigmas of x

    def take(self, rows: Array) -> "Observations":
        return Observations(*(values[rows] for values in self))

    def batch(self, edges: Array | None = None) -> "Batch":
        weight = self.weight[:, 0] if self.weight.shape[1] else None
        batch = Batch.of(self.x.T, self.y, weight, edges, self.label)
        return replace(batch, auxiliary=self.auxiliary.T) if self.auxiliary.size else batch


@dataclass(frozen=True)
class Batch:
    """Rows in groups. Group g holds the rows from edges[g] to edges[g + 1], and none is empty."""

    x: Array  # (columns, n)
    y: Array  # (n,)
    weight: Array | None  # (n,), or None for ones
    edges: Array  # (groups + 1,)
    labels: Array | None = None  # (n,)
    #: A curve that reads neighbouring rows gets all of each group's rows, fitted or not, and the
    #: position of each fitted row among them.
    context: "Batch | None" = None
    context_rows: Array | None = None  # (n,)
    auxiliary: Array = field(default_factory=lambda: np.empty((0, 0)))  # (k, n)
    #: The AR(1) filter for correlated noise subtracts `ar_coefficient` times the value `lag` rows
    #: earlier. A Kalman filter also adds `ma_coefficient` times its own result in that row. `y` has
    #: already been filtered.
    lag: Array | None = None
    ar_coefficient: Array | None = None
    ma_coefficient: Array | None = None
    #: With several responses, this numbers the response that each row belongs to.
    responses: Array | None = None  # (n,)
    #: Each group's own starting or fixed values, with NaN for none.
    starts: Array | None = None  # (groups, p)
    #: This caches what depends only on the columns, so it outlives new readings or weights.
    _cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        x: Array,
        y: Array,
        weight: Array | None = None,
        edges: Array | None = None,
        labels: Array | None = None,
    ) -> "Batch":
        """Return a batch in the memory layout that the kernels need, by default of one group."""
        x, y = np.ascontiguousarray(x, float), np.ascontiguousarray(y, float)
        if weight is not None:
            weight = np.ascontiguousarray(weight, float) if (weight != 1).any() else None
        edges = np.asarray([0, len(y)] if edges is None else edges, np.intp)
        return cls(x, y, weight, edges, labels)

    @classmethod
    def at(cls, x: Array, edges: Array | None = None) -> "Batch":
        """Return a batch of points at which to evaluate a curve. Its readings are zeros."""
        return cls.of(x, np.zeros(x.shape[1]), None, edges)

    def observations(self) -> Observations:
        labels = np.arange(self.n_rows) if self.labels is None else self.labels
        auxiliary = self.auxiliary.T.reshape(self.n_rows, len(self.auxiliary))
        weight = np.empty((self.n_rows, 0)) if self.weight is None else self.weight[:, None]
        return Observations(self.x.T, self.y, weight, labels, auxiliary)

    def __len__(self) -> int:
        """Return the number of groups."""
        return len(self.edges) - 1

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @cached_property
    def sizes(self) -> Array:
        return self.edges[1:] - self.edges[:-1]

    @cached_property
    def spans(self) -> Array:
        """Return each group's first row and end, shape (groups, 2)."""
        return np.ascontiguousarray(np.array([self.edges[:-1], self.edges[1:]]).T)

    @cached_property
    def row_groups(self) -> Array:
        """Return each row's group number, shape (n,)."""
        return self.per_row(np.arange(len(self)))

    @cached_property
    def ranges(self) -> Array:
        """Return each group's least and greatest value of each column, (groups, columns, 2)."""
        starts = self.edges[:-1]
        if len(self.x) == 1 and len(self) > 1 and isinstance(self.along(0), slice):
            return self.x[0, self.spans - [0, 1]][:, None]
        return np.array([end.reduceat(self.x, starts, 1) for end in (np.minimum, np.maximum)]).T

    def group_sum(self, values: Array) -> Array:
        """Return the sum of the values over each group's rows."""
        return np.add.reduceat(values, self.edges[:-1], axis=-1)

    def group_max(self, values: Array) -> Array:
        """Return the greatest of the values in each group."""
        return np.maximum.reduceat(values, self.edges[:-1], axis=-1)

    def per_row(self, values: Array) -> Array:
        """Return each group's value, repeated for each of its rows."""
        return values.repeat(self.sizes, axis=0)

    def weighted(self, values: Any) -> Any:
        return values if self.weight is None else values * self.weight

    def reweighted(self, weight: Array | None) -> "Batch":
        return replace(self, weight=None if weight is None else np.ascontiguousarray(weight, float))

    def filtered(self, values: Array) -> Array:
        """Return the values after the AR(1) filter, which prewhitens correlated noise."""
        if self.lag is None or self.ar_coefficient is None:
            return values
        earlier, factor = np.arange(self.n_rows) - self.lag, self.ma_coefficient
        values = values - self.ar_coefficient * values[..., earlier]
        # Recursive doubling solves the recurrence: each pass reaches twice as far back.
        for _ in range(self.n_rows.bit_length()):
            if factor is None or not factor.any():
                break
            values = values + factor * values[..., earlier]
            earlier, factor = earlier[earlier], factor * factor[earlier]
        return values

    def shifted(self, shifts: Array, y: Array, weight: Array) -> "Batch":
        """Return a copy with `shifts` added to x and a new y and weight, but the old row order."""
        orders = {position: self.along(position) for position in range(len(self.x))}
        return replace(self, x=self.x + shifts, y=y, weight=weight, _cache=orders)

    def rows_of(self, groups: Array) -> Array:
        """Return the numbers of these groups' rows."""
        sizes = self.sizes[groups]
        offsets = self.edges[groups] - sizes.cumsum() + sizes
        return offsets.repeat(sizes) + np.arange(sizes.sum())

    def take(self, groups: Array) -> "Batch":
        """Return a batch of only these groups, which must be in rising order."""
        if len(groups) == len(self):
            return self
        in_a_run = len(groups) > 0 and groups[-1] - groups[0] == len(groups) - 1
        rows = slice(*self.edges[[groups[0], groups[-1] + 1]]) if in_a_run else self.rows_of(groups)
        context = None if self.context is None else self.context.take(groups)
        part = self._subset(rows, np.append(0, self.sizes[groups].cumsum()), context)
        return part if self.starts is None else replace(part, starts=self.starts[groups])

    def group(self, number: int) -> "Batch":
        """Return one group's rows, which keep what is `cached` of them from call to call."""
        return replace(self.take(np.array([number])), _cache=self.cached(("group", number), dict))

    def repeated(self, times: int) -> "Batch":
        """Return the batch with all its groups so many times over, for as many sets of values."""
        edges = np.append(0, np.tile(self.sizes, times).cumsum())
        context = None if self.context is None else self.context.repeated(times)
        whole = self._subset(np.tile(np.arange(self.n_rows), times), edges, context)
        starts = None if self.starts is None else np.tile(self.starts, (times, 1))
        return replace(whole, starts=starts)

    def select(self, kept: Array) -> "Batch":
        """Return the batch of the `kept` rows. A group that has none keeps its first row."""
        if kept.all():
            return self
        kept[self.edges[:-1]] |= ~self.group_max(kept)
        return self._subset(kept, np.append(0, kept.cumsum())[self.edges], self.context)

    def split(self, positions: Sequence[int]) -> tuple["Batch", Array]:
        """Return a group for each group's rows that agree in these columns, and the rows' order."""
        table = self.context or self
        keys = np.vstack([table.row_groups, table.x[list(positions)]])
        cells = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
        places = np.arange(self.n_rows)
        if self.context_rows is not None:
            places = table.edges[self.row_groups] + self.context_rows
        kept, own, sizes = np.unique(cells[places], return_inverse=True, return_counts=True)
        order = own.argsort(kind="stable")
        parts = self._subset(order, np.append(0, sizes.cumsum()), None)
        if self.context is not None:
            numbers = np.where(np.isin(cells, kept), kept.searchsorted(cells), -1)
            seen = replace(parts, labels=places[order]).with_context(table.x.T, numbers)
            parts = replace(parts, context=seen.context, context_rows=seen.context_rows)
        return parts, order

    def _subset(self, rows: Array | slice, edges: Array, context: "Batch | None") -> "Batch":
        of_filter = ("lag", "ar_coefficient", "ma_coefficient")
        names = ("weight", "labels", "context_rows", "responses", *of_filter)
        own = {name: getattr(self, name)[rows] for name in names if getattr(self, name) is not None}
        own.setdefault("weight", None)
        own["auxiliary"] = self.auxiliary[:, rows] if len(self.auxiliary) else self.auxiliary
        x = np.ascontiguousarray(self.x[:, rows])
        return Batch(x, self.y[rows], edges=edges, context=context, starts=self.starts, **own)

    def starting_from(self, start: Array) -> Array:
        """Return each group's start (groups, p): its own if it has one, and else `start`."""
        if self.starts is None:
            return start[None].repeat(len(self), axis=0)
        return np.where(np.isnan(self.starts), start, self.starts)

    def cached(self, key: Any, compute: Callable[[], Total]) -> Total:
        """Return `compute()`, cached under `key`. It must depend on the columns alone."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def with_context(self, x: Array, row_groups: Array) -> "Batch":
        """Attach the whole table, unfitted rows included, for a curve that reads neighbouring rows.

        `x` has the table's columns (N, columns), and `row_groups` each row's group or −1. The
        labels must be positions in that table. A column beyond the table's becomes `responses`.
        """
        seen = np.flatnonzero((row_groups >= 0) & ~np.isnan(x).any(axis=1))
        seen = seen[row_groups[seen].argsort(kind="stable")]
        edges = np.append(0, np.bincount(row_groups[seen], minlength=len(self)).cumsum())
        context_rows = np.zeros(len(x), np.intp)
        context_rows[seen] = np.arange(len(seen)) - edges[row_groups[seen]]
        own, extra = self.x[: x.shape[1]], self.x[x.shape[1] :]
        context, responses = Batch.at(x[seen].T, edges), extra[0] if len(extra) else None
        context_rows = context_rows[self.labels]
        return replace(
            self, x=own, context=context, context_rows=context_rows, responses=responses, _cache={}
        )

    def by_size(self) -> Iterator[tuple[Array, Array]]:
        """Yield the groups of each size, with their rows' numbers as a matrix (groups, size)."""
        for size in np.unique(self.sizes):
            groups = np.flatnonzero(self.sizes == size)
            yield groups, self.edges[groups, None] + np.arange(size)

    def along(self, position: int) -> Array | slice:
        """Return an index that sorts each group's rows by a column, or a slice if they are sorted.

        Each response's rows stay together.
        """
        if self.responses is not None:
            keys = [*self.x[position : position + 1], self.responses, self.row_groups]
            return self.cached(position, partial(np.lexsort, keys))
        if position not in self._cache:
            is_sorted = len(self.x) == 0 or self._is_sorted(self.x[position])
            self._cache[position] = slice(None) if is_sorted else self.order_by(self.x[position])
        return self._cache[position]

    def sorting(self, position: int) -> tuple[Array, Array]:
        """Return the row numbers that sort each group by a column, and each row's rank."""
        order, ranks = self.along(position), np.arange(self.n_rows)
        if isinstance(order, slice):
            return ranks, ranks
        ranks[order] = ranks.copy()
        return order, ranks

    def order_by(self, values: Array) -> Array:
        """Return the row numbers that sort each group by these values. Ties keep their order."""
        return np.lexsort([values, self.row_groups] if len(self) > 1 else [values])

    def _is_sorted(self, values: Array) -> bool:
        falls = values[1:] < values[:-1]
        falls[self.edges[1:-1] - 1] = False
        return not np.count_nonzero(falls)

    def sum(self, statistic: Callable[["Batch"], Total], add: Any = None) -> Total:
        """Return `statistic` of the whole batch, as `Stream.sum` does for rows in chunks."""
        return statistic(self)


@dataclass(frozen=True)
class Stream:
    """One group's rows in chunks, which may lie in memory, on disk or on a cluster."""

    rows: Rows

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def sum(
        self, statistic: Callable[[Batch], Total], add: Callable[[Total, Total], Total] = add_fields
    ) -> Total:
        """Add up a statistic of each chunk, in order."""
        return self.rows.sum(partial(_chunk_statistic, statistic), partial(_add_optional, add))

    def gather(self, chosen: Callable[[Observations], Array]) -> Observations:
        """Return the rows that `chosen` selects from each chunk, by a mask or by their numbers."""
        return Observations(*self.rows.sum(partial(_chosen_rows, chosen), _concatenate))


def _chunk_statistic(statistic: Callable[[Batch], Any], *chunk: Array) -> Any:
    """Return a chunk's statistic, or None if it is empty, as a cluster's partition may be."""
    batch = Observations(*chunk).batch()
    return statistic(batch) if batch.n_rows else None


def _add_optional(add: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else add(first, second)


def _chosen_rows(chosen: Callable[[Observations], Array], *chunk: Array) -> Arrays:
    rows = Observations(*chunk)
    return rows.take(chosen(rows)) if len(rows.y) else rows


def _concatenate(first: Arrays, second: Arrays) -> Arrays:
    return concatenated([first, second])
