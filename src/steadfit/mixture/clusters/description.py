"""Each cluster in the user's own columns, units and words, as plain data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.core.data.chunks import sample_indices
from steadfit.core.types import Array
from steadfit.mixture.clusters.profiles import DescribedColumn, describable_columns, traits
from steadfit.mixture.clusters.rules import RuleFinder
from steadfit.mixture.data.columns import ColumnReader

# The most columns of each kind that are described. In a wider table, the most distinctive are.
_MOST_COLUMNS = 40
_ROWS_FOR_TRAITS = 5000


def describe_clusters(
    readers: Sequence[ColumnReader],
    values: Array,
    others: pd.DataFrame,
    weights: Array,
    members: Array,
    typicality: Array,
) -> list[dict[str, Any]]:
    """Return the traits, typical row, rule and profile of each cluster of `members` (k, n).

    `values` are the clustered columns and `others` the rest. A cluster's typical row is its most
    complete one of the highest `typicality`.
    """
    clustered = [DescribedColumn(reader, values[:, j], weights) for j, reader in enumerate(readers)]
    own, own_profiles = _most_contrasting(clustered, members)
    _, other_profiles = _most_contrasting(list(describable_columns(others, weights)), members)
    filled = np.sum([~np.isnan(column.values) for column in own], axis=0)
    best_first = np.lexsort((-typicality, -filled))
    finder, described = RuleFinder(own), []
    for rows, profiles, further in zip(members, own_profiles, other_profiles, strict=True):
        row = best_first[rows[best_first].argmax()]
        typical = {column.reader.name: column.reader.value(column.values[row]) for column in own}
        described.append(
            {
                "stands_out": traits(list(profiles.values())),
                "also": traits(list(further.values())),
                "typical_row": typical if rows.any() else None,
                "rule": finder.rule(rows),
                "profile": {
                    name: {key: value for key, value in profile.items() if key != "trait"}
                    for name, profile in (profiles | further).items()
                },
            }
        )
    return described


def _most_contrasting(
    columns: Sequence[DescribedColumn], members: Array
) -> tuple[list[DescribedColumn], list[dict[str, dict[str, Any]]]]:
    """Return the columns in which clusters differ most, in order, and each cluster's profiles."""
    profiles = {column: [column.profile(rows) for rows in members] for column in columns}
    strength = {column: sum(one["contrast"] ** 2 for one in profiles[column]) for column in columns}
    kept = sorted(columns, key=lambda column: -strength[column])[:_MOST_COLUMNS]
    return kept, [
        {column.reader.name: profiles[column][c] for column in kept} for c in range(len(members))
    ]


def other_traits(table: pd.DataFrame, labels_of: Callable[[Array], Array]) -> dict[int, list[str]]:
    """Return what sets each cluster apart in these columns. `labels_of` takes row positions."""
    rows = sample_indices(len(table), _ROWS_FOR_TRAITS, 0)
    columns = list(describable_columns(table.take(rows), np.ones(len(rows))))
    labels = labels_of(rows) if columns else np.empty(0)
    found = {c: traits([one.profile(labels == c) for one in columns]) for c in np.unique(labels)}
    return {int(c): own for c, own in found.items() if own}
