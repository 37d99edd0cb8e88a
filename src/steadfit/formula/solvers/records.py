"""Select and join groups in records: named tuples or dataclasses of arrays indexed by group."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

import numpy as np

from steadfit.core.types import Array

Record = TypeVar("Record")


def map_fields(function: Callable[..., Array], *records: Any) -> Any:
    """Apply `function` to the records' matching arrays, and return a record of the results."""
    first = records[0]
    if isinstance(first, tuple):
        return type(first)(*(map_fields(function, *parts) for parts in zip(*records, strict=True)))
    if is_dataclass(first):
        names = [one.name for one in fields(first)]
        parts = {name: map_fields(function, *map(attrgetter(name), records)) for name in names}
        return replace(records[0], **parts)
    return function(*records)


def select_groups(record: Record, groups: Array) -> Record:
    return map_fields(itemgetter(groups), record)


def replace_groups(places: Array, record: Record, *new: Record) -> Record:
    """Return a copy of `record` whose groups at `places` come from the `new` records, in order."""

    def patch(values: Array, *parts: Array) -> Array:
        values = values.copy()
        values[places] = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return values

    return map_fields(patch, record, *new)


def assemble_groups(count: int, parts: Sequence[tuple[Array, Record]]) -> Record:
    """Return one record for `count` groups, from parts that are each (group numbers, record).

    A group that is in no part gets NaN, or False.
    """
    is_whole = np.array_equal(np.concatenate([groups for groups, _ in parts]), np.arange(count))

    def place(*arrays: Array) -> Array:
        blank = False if arrays[0].dtype == bool else np.nan
        if is_whole:
            return np.concatenate(arrays, dtype=type(blank))
        whole = np.full((count, *arrays[0].shape[1:]), blank)
        for (groups, _), values in zip(parts, arrays, strict=True):
            whole[groups] = values
        return whole

    return map_fields(place, *(record for _, record in parts))
