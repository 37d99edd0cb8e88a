"""The non-negative blend of a layer's nodes, and the paired test of a gain in error."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

# A ridge penalty draws the weights together, as the errors of this many rows would.
_RIDGE_ROWS = 5.0
# A smaller weight is not worth the node's time at prediction.
_LEAST_WEIGHT = 0.02
# A gain this large, or worth this many rows' error, is real even if a few rows hold most of it.
_OBVIOUS_GAIN, _OBVIOUS_GAIN_ROWS = 0.25, 10


def nonnegative_blend(outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return least-squares weights for the `outputs`, none negative and at most 1 in all."""
    return _simplex_weights(_error_products(outputs, y, weights), weights.sum())


def _error_products(outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the errors' Gram matrix. A last node says zero, and takes any unearned weight."""
    errors = np.column_stack([outputs - y[:, None], -y])
    return errors.T @ (errors * weights[:, None])


def _simplex_weights(products: np.ndarray, n_rows: float) -> np.ndarray:
    least = max(products.diagonal().min(), 1e-12 * products.max(), 1e-200)
    penalised = products / least + np.eye(len(products)) * _RIDGE_ROWS / n_rows
    kept = _minimise_on_simplex(penalised) >= _LEAST_WEIGHT
    kept[penalised.diagonal().argmin()] |= not kept.any()
    weights = np.zeros(len(products))
    weights[kept] = _minimise_on_simplex(penalised[np.ix_(kept, kept)])
    return weights[:-1]


def _minimise_on_simplex(products: np.ndarray) -> np.ndarray:
    """Return the w ≥ 0 with sum 1 that minimises w'Pw, by scaling that for w'Pw − 2 sum(w)."""
    lower = np.linalg.cholesky(products)
    direction = nnls(lower.T, np.linalg.solve(lower, np.ones(len(lower))))[0]
    return direction / direction.sum()


class Gain(NamedTuple):
    """Holds the share of the squared error that was removed, and its z-score."""

    share: float
    z_score: float
    units: int

    def is_significant(self, least_share: float, least_z: float) -> bool:
        obvious = self.share > max(_OBVIOUS_GAIN, _OBVIOUS_GAIN_ROWS / self.units)
        return obvious or (self.share > least_share and self.z_score > least_z)


def paired_gain(
    before: np.ndarray, after: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> Gain:
    """Return the gain from one set of errors to another, with a z-score clustered by `units`."""
    removed = np.bincount(units, weights * (before**2 - after**2))[np.unique(units)]
    total, error = weights @ before**2, removed.std() * np.sqrt(len(removed))
    if total == 0 or error == 0:
        return Gain(0.0, 0.0, len(removed))
    return Gain(float(removed.sum() / total), float(removed.sum() / error), len(removed))
