"""What each cluster's rows are like in each column, and what sets them apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from steadfit.core.compute.caching import cached_property
from steadfit.core.errors import SteadfitError
from steadfit.core.text import number
from steadfit.core.types import Array
from steadfit.mixture.data.columns import ColumnReader, why_unusable

# A trait has at least this contrast, which is at least this many standard errors.
_LEAST_CONTRAST, _SIGNIFICANT = 0.3, 3.5
_MOST_TRAITS = 3


@dataclass(frozen=True, eq=False)
class DescribedColumn:
    """A column's values in the rows that describe the clusters, and those rows' weights."""

    reader: ColumnReader
    values: Array
    weights: Array

    @cached_property
    def _seen(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def _ranks(self) -> Array:
        """Each row's rank among the values, scaled to lie from 0 to 1. An empty cell has 0."""
        ranks = rankdata(self.values, nan_policy="omit")
        return np.nan_to_num((ranks - 0.5) / self._seen.sum())

    def profile(self, rows: Array) -> dict[str, Any]:
        """Return these rows' median and quartiles, or their commonest level and its share.

        Their `contrast` with the other rows runs from -1 to 1. For numbers it is Cliff's delta: the
        chance that one of the rows is the higher, less the chance that it is the lower. For a level
        it is the difference of its shares.
        """
        inside, outside = (self.weights * (side & self._seen) for side in (rows, ~rows))
        if not inside.any():
            return {"typical": None, "contrast": 0.0, "trait": None}
        describe = self._profile_numbers if self.reader.levels is None else self._profile_levels
        profile = describe(inside, outside if outside.any() else inside)
        n, others = np.count_nonzero(inside), np.count_nonzero(outside) or 1
        error = np.sqrt((1 / n + 1 / others) / 3)
        if abs(profile["contrast"]) < max(_LEAST_CONTRAST, _SIGNIFICANT * error):
            profile["trait"] = None
        return profile

    def _profile_numbers(self, inside: Array, outside: Array) -> dict[str, Any]:
        low, median, high = _weighted_quantiles(self.values, inside, [0.25, 0.5, 0.75])
        (usual,) = _weighted_quantiles(self.values, outside, [0.5])
        contrast = 2 * self._ranks @ (inside / inside.sum() - outside / outside.sum())
        figures = f"median {number(median)} against {number(usual)}"
        if median == usual:
            own, other = (np.nansum(self.values * side) / side.sum() for side in (inside, outside))
            figures = f"mean {number(own, 3)} against {number(other, 3)}"
        trait = f"{'high' if contrast > 0 else 'low'} {self.reader.name} ({figures})"
        return {"typical": median, "quartiles": [low, high], "contrast": contrast, "trait": trait}

    def _profile_levels(self, inside: Array, outside: Array) -> dict[str, Any]:
        codes = np.nan_to_num(self.values).astype(int)
        own, other = (np.bincount(codes, side) / side.sum() for side in (inside, outside))
        level = int((own - other + 1e-9 * own).argmax())
        has = self.values == level
        trait = (
            f"{self.reader.name} is {self.reader.value(level)} ({own[level]:.0%} of the cluster, "
            f"and {np.count_nonzero(inside[has]):,} of the {has.sum():,} such rows)"
        )
        return {
            "typical": self.reader.value(own.argmax()),
            "share": own.max(),
            "level": self.reader.value(level),
            "level_share": own[level],
            "contrast": own[level] - other[level],
            "trait": trait,
        }


def _weighted_quantiles(values: Array, weights: Array, levels: list[float]) -> Array:
    rows = np.flatnonzero(weights)
    rows = rows[np.argsort(values[rows])]
    reached = np.cumsum(weights[rows])
    return values[rows[np.searchsorted(reached, np.multiply(levels, reached[-1]))]]


def describable_columns(table: pd.DataFrame, weights: Array) -> Iterator[DescribedColumn]:
    """Yield the table's columns of measurements and of categories."""
    for name in table.columns:
        try:
            if why_unusable(table[name]) is None:
                reader = ColumnReader.of(table[name])
                yield DescribedColumn(reader, reader.read(table[name]), weights)
        except SteadfitError:
            continue  # A stray word in a column that is not clustered on must not stop the fit.


def traits(profiles: list[dict[str, Any]]) -> list[str]:
    """Return the strongest few of a cluster's traits, in words."""
    ranked = sorted(profiles, key=lambda profile: -abs(profile["contrast"]))
    return [profile["trait"] for profile in ranked if profile["trait"]][:_MOST_TRAITS]
