"""From a table's values to the rows that EM works on: scores, and then statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import Arrays, Rows, add_fields, read_only
from steadfit.core.types import Array
from steadfit.mixture.families.factors import CommonFactors
from steadfit.mixture.families.family import (
    Family,
    IndependentColumns,
    IndependentFamily,
    TransformedFamily,
)
from steadfit.mixture.families.gaussians import Standardiser

# A wild value's score is held to this, which is safe to square.
_FARTHEST = 1e100


def transform_columns(families: dict[int, TransformedFamily], values: Array) -> Array:
    scores = np.empty((len(values), len(families)))
    with np.errstate(over="ignore"):
        for position, (j, family) in enumerate(families.items()):
            scores[:, position] = family.scores(values[:, j])
    return scores


@dataclass(frozen=True, eq=False)
class ColumnEncoding:
    """Turns the values of the clustered columns into points and sufficient statistics."""

    #: By the position of its column, the family of each column that is clustered on.
    families: dict[int, Family]
    #: Standardises the scores.
    scaler: Standardiser
    #: For a wide table, the few factors that stand for its scores.
    factors: CommonFactors | None = None

    @cached_property
    def transformed(self) -> dict[int, TransformedFamily]:
        return {j: one for j, one in self.families.items() if isinstance(one, TransformedFamily)}

    @cached_property
    def independent(self) -> dict[int, IndependentFamily]:
        return {j: one for j, one in self.families.items() if isinstance(one, IndependentFamily)}

    @property
    def independent_columns(self) -> IndependentColumns:
        return IndependentColumns(tuple(self.independent.values()))

    @property
    def d(self) -> int:
        """The number of coordinates of a point."""
        return self.factors.loadings.shape[1] if self.factors else max(len(self.transformed), 1)

    def scores(self, values: Array) -> Array:
        """Return the standardised scores (n, transformed columns)."""
        with np.errstate(over="ignore"):
            scores = self.scaler.standardise(transform_columns(self.transformed, values))
        return scores.clip(-_FARTHEST, _FARTHEST)

    def points(self, scores: Array) -> Array:
        """Return the points (n, d). Categories alone get a dummy coordinate, as EM needs one."""
        if self.factors:
            return self.factors.project(scores)
        return scores if self.transformed else np.zeros((len(scores), 1))

    def statistics(self, values: Array) -> Array | None:
        each = [family.statistics(values[:, j]) for j, family in self.independent.items()]
        return np.hstack(each, dtype=float) if each else None

    def encode(self, values: Array) -> Array:
        points, statistics = self.points(self.scores(values)), self.statistics(values)
        return read_only(points if statistics is None else np.hstack([points, statistics]))

    def log_jacobian(self, values: Array) -> Array:
        """Return the term that puts each encoded row's log density in the user's units."""
        total = ~np.isnan(values[:, list(self.transformed)]) @ np.log(self.scaler.scale)
        for j, family in self.families.items():
            total += np.where(np.isnan(values[:, j]), 0.0, family.log_jacobian(values[:, j]))
        if self.factors:
            total += self.factors.residual_log_density(self.scores(values))
        return total


class EncodedRows(Rows):
    """Rows (values, weights) that each pass encodes anew, with the weights divided by `unit`.

    The statistics of a table's categories would take several times its memory.
    """

    def __init__(self, rows: Rows, encoding: ColumnEncoding, unit: float) -> None:
        self._rows, self._encode = rows, partial(_encoded, encoding, unit)
        self.n_rows, self.n_read = rows.n_rows, rows.n_read

    def sum(self, statistic: Callable[..., Any], add: Callable[..., Any] = add_fields) -> Any:
        return self._rows.sum(partial(_of_encoded, statistic, self._encode), add)

    def take(self, indices: Array) -> Arrays:
        return self._encode(*self._rows.take(indices))


def _encoded(encoding: ColumnEncoding, unit: float, values: Array, weights: Array) -> Arrays:
    return encoding.encode(values), read_only(weights / unit)


def _of_encoded(statistic: Callable[..., Any], encode: Callable[..., Arrays], *chunk: Array) -> Any:
    return statistic(*encode(*chunk))
