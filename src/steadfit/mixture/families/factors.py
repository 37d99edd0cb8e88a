"""The factor form, for tables with too many columns for a covariance matrix.

The clusters differ only along a few directions that they share, the leading principal components.
Around those, every row has the same round noise (Baek, McLachlan and Flack's mixture of common
factor analysers, with its loadings held fixed).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import svd

from steadfit.core.types import Array

_MOST_FACTORS = 12
_LEAST_NOISE = 1e-4


@dataclass(frozen=True, eq=False)
class CommonFactors:
    """Orthonormal `loadings` (columns, factors), their `spreads`, and the residual variance."""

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
        """Return the part of each row's log density that the factors' own density leaves out."""
        squares = np.nansum((scores - self._along(scores) @ self.loadings.T) ** 2, axis=1)
        others = ((~np.isnan(scores)).sum(axis=1) - len(self.spreads)).clip(0)
        noise = others * math.log(2 * math.pi * self.noise) + squares / self.noise
        return -0.5 * noise - np.log(self.spreads).sum()
