"""The encoding of a mixed-type table's values as the rows of numbers that EM works on.

A row holds the *scores* (transformed values) of the numeric columns, or a few common factors of the
scores, followed by the sufficient statistics of the independent columns, such as categories.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import svd

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.families.family import (
    Family,
    IndependentColumns,
    IndependentFamily,
    TransformedFamily,
    transformed_among,
)
from steadfit.mixture.families.gaussians import Standardiser

_MOST_FACTORS = 12
_LEAST_NOISE = 1e-4
# A wild value's score is held to this, which is safe to square.
_FARTHEST = 1e100


@dataclass(frozen=True, eq=False)
class CommonFactors:
    """Holds orthonormal `loadings` (columns, factors), their `spreads`, and the residual variance.

    This is the factor form, for tables with too many columns for a covariance matrix. The clusters
    differ only along a few directions that they share, the leading principal components. Around
    those, every row has the same round noise (Baek, McLachlan and Flack's mixture of common factor
    analysers, with its loadings held fixed).
    """

    loadings: Array
    spreads: Array
    noise: float

    @classmethod
    def of(cls, scores: Array) -> Self:
        """Fit probabilistic PCA to complete scores, and keep the components above the noise."""
        n, d = scores.shape
        _, singular, axes = svd(scores, full_matrices=False)
        variances = singular**2 / n
        # Noise alone reaches this variance (Marchenko and Pastur).
        above = int((variances > (1 + math.sqrt(d / n)) ** 2).sum())
        q = max(min(max(above, 2), _MOST_FACTORS, d - 1, n - 1), 1)
        noise = max(variances[q:].sum() / max(d - q, 1), _LEAST_NOISE)
        return cls(axes[:q].T, np.sqrt(variances[:q].clip(_LEAST_NOISE)), float(noise))

    def _along(self, scores: Array) -> Array:
        """Return each row's factor scores, by ridge regression if it has empty cells."""
        empty = np.isnan(scores)
        along = np.nan_to_num(scores) @ self.loadings
        if (rows := empty.any(axis=1)).any():
            outer = self.loadings[:, :, None] * self.loadings[:, None, :]
            grams = np.tensordot(~empty[rows], outer, 1) + np.diag(self.noise / self.spreads**2)
            along[rows] = np.linalg.solve(grams, along[rows, :, None])[..., 0]
        return along

    def project(self, scores: Array) -> Array:
        return self._along(scores) / self.spreads

    def residual_log_density(self, scores: Array) -> Array:
        """Return each row's log density outside the factors' subspace, plus their log Jacobian."""
        squares = np.nansum((scores - self._along(scores) @ self.loadings.T) ** 2, axis=1)
        others = ((~np.isnan(scores)).sum(axis=1) - len(self.spreads)).clip(0)
        noise = others * math.log(2 * math.pi * self.noise) + squares / self.noise
        return -0.5 * noise - np.log(self.spreads).sum()


def transform_columns(families: dict[int, TransformedFamily], values: Array) -> Array:
    scores = np.empty((len(values), len(families)))
    with np.errstate(over="ignore"):
        for position, (j, family) in enumerate(families.items()):
            scores[:, position] = family.scores(values[:, j])
    return scores


@dataclass(frozen=True, eq=False)
class ColumnEncoding:
    """Encodes mixed-type columns for EM, as Gaussian coordinates and sufficient statistics."""

    #: By the position of its column, the family of each column that is clustered on.
    families: dict[int, Family]
    #: Standardises the scores.
    scaler: Standardiser
    #: For a wide table, the few factors that stand for its scores.
    factors: CommonFactors | None = None

    @cached_property
    def transformed(self) -> dict[int, TransformedFamily]:
        return transformed_among(self.families)

    @cached_property
    def independent(self) -> dict[int, IndependentFamily]:
        return {j: one for j, one in self.families.items() if isinstance(one, IndependentFamily)}

    @property
    def independent_columns(self) -> IndependentColumns:
        return IndependentColumns(tuple(self.independent.values()))

    @property
    def d(self) -> int:
        """The number of Gaussian coordinates: one for each transformed column or common factor."""
        return self.factors.loadings.shape[1] if self.factors else max(len(self.transformed), 1)

    def scores(self, values: Array) -> Array:
        """Return the standardised scores (n, transformed columns)."""
        with np.errstate(over="ignore"):
            scores = self.scaler.standardise(transform_columns(self.transformed, values))
        return scores.clip(-_FARTHEST, _FARTHEST)

    def points(self, scores: Array) -> Array:
        """Return the Gaussian coordinates (n, d): the scores, or their common factors.

        A table with no transformed column gets a dummy coordinate of zeros, as EM needs one.
        """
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
