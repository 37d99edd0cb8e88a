"""Which group each row belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import as_dates, label, labels
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, nearest, quoted
from steadfit.core.types import Array


@dataclass(frozen=True)
class Keys:
    """One row for each group, with its value in each of the columns that tell groups apart."""

    frame: pd.DataFrame

    @classmethod
    def of(cls, table: pd.DataFrame, by: Sequence[str]) -> tuple[Self, Array]:
        """Return the groups, and each row's number among them, or −1 where a key is empty.

        Text is ordered as it first appears, which keeps A2 before A10. Other keys are sorted.
        """
        (codes, values), *others = (_factorise(table[name]) for name in by)
        if not others:
            return cls(pd.DataFrame({by[0]: values})), codes
        levels = [values, *(distinct for _, distinct in others)]
        each = pd.DataFrame(dict(enumerate([codes, *(numbers for numbers, _ in others)])))
        grouped = each[(each >= 0).all(axis=1)].groupby(list(each.columns))
        found = grouped.size().index
        columns = {name: levels[i].take(found.get_level_values(i)) for i, name in enumerate(by)}
        codes = grouped.ngroup().reindex(each.index, fill_value=-1).to_numpy()
        return cls(pd.DataFrame(columns)), codes

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def by(self) -> list[str]:
        return list(self.frame.columns)

    @cached_property
    def labels(self) -> pd.MultiIndex:
        return _as_labels(self.frame)

    def names(self, groups: Sequence[int] | Array) -> list[str]:
        """Return what these groups are called in a message or a plot."""
        parts = (map(label, column.take(groups)) for _, column in self.frame.items())
        return ["/".join(key) for key in zip(*parts, strict=True)]

    def find(self, table: pd.DataFrame) -> Array:
        """Return each row's group, or −1 for one that is not known."""
        dated = [name for name, own in self.frame.items() if own.dtype.kind == "M"]
        keys = table[self.by].assign(**{name: as_dates(table[name]) for name in dated})
        return self.labels.get_indexer(_as_labels(keys))

    def position(self, key: Any, source: str) -> int:
        """Return the number of the group that the setting called `source` names by its `key`."""
        parts = key if isinstance(key, tuple | list) else [key]
        wanted = "/".join(labels(pd.Series(parts, dtype=object)).fillna(""))
        names = self.names(range(len(self)))
        if wanted in names:
            return names.index(wanted)
        close = nearest(wanted, names)
        hint = f" Did you mean {quoted(close)}?" if close else ""
        raise SteadfitError(
            setting(source) + f" names {quoted(wanted)}, which is not a group.{hint} The groups "
            f"are {listed(names)}.",
            columns=self.by,
        )

    def to_state(self) -> dict[str, Array | list[str]]:
        return {
            name: values if (values := column.to_numpy()).dtype != object else list(labels(column))
            for name, column in self.frame.items()
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        keys = cls(pd.DataFrame(state))
        if not keys.labels.is_unique:
            raise ValueError("a group is there twice")
        return keys


def _factorise(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return each row's code, or −1 for an empty cell, and the distinct keys."""
    if column.dtype == object:
        column = labels(column)
    if isinstance(column.dtype, np.dtype):  # Keys mostly come in runs, so look up only the first.
        values = column.to_numpy()
        starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
        codes, distinct = pd.factorize(column.take(starts), sort=True)
        return np.repeat(codes, np.diff(starts, append=len(values))), distinct
    return pd.factorize(column, sort=not isinstance(column.dtype, pd.StringDtype))


def _as_labels(frame: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([labels(column) for _, column in frame.items()])
