"""The covariance of the random effects: its square root, and its scoring step."""

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.solvers.least_squares import covariance_roots

_MOST_GROWTH = 10  # A step adds at most so many times the variance of one group's estimate.
_RIDGE = 1e-13  # This keeps the information positive definite where two effects act alike.
_PROJECTIONS, _SETTLED = 200, 1e-6


def congruent(matrices: Array, basis: Array) -> Array:
    """Return Bᵀ·M·B for each M of `matrices`, by one product, which is far quicker than many."""
    size, width = basis.shape
    pairs = (basis[:, None, :, None] * basis[:, None]).reshape(size**2, width**2)
    return np.asarray((matrices.reshape(-1, size**2) @ pairs).reshape(-1, width, width))


def square_root(covariance: Array) -> Array:
    """Return L with L·Lᵀ the covariance, which may be singular, and of any mixture of units."""
    spreads = np.sqrt(np.diag(covariance).clip(0))
    values, vectors = np.linalg.eigh(correlations(covariance))
    return np.asarray(spreads[:, None] * vectors * np.sqrt(np.maximum(values, 0)))


def correlations(covariance: Array) -> Array:
    """Return the correlation matrix. An effect that has no spread is correlated with no other."""
    spreads = np.sqrt(np.diag(covariance).clip(0))
    spreads = np.where(spreads > 0, spreads, 1)
    found = np.clip(covariance / spreads / spreads[:, None], -1, 1)
    return np.where(np.eye(len(found), dtype=bool), 1.0, found)


def scoring_step(
    ratios: Array, gradient: Array, information: Array, n_rows: float, is_correlated: bool
) -> tuple[Array, float]:
    """Return Fisher scoring's step in the effects' covariance, and the fall in deviance from it.

    `ratios` (q, q) is that covariance over the noise's variance, which `n_rows` rows estimate.
    `information` (groups, q, q) is each group's about the effects' means. The step is found in
    units in which the groups' total information is the identity, so that it is well conditioned.
    """
    size = len(ratios)
    pattern = np.ones((size, size)) if is_correlated else np.eye(size)
    total = information.sum(axis=0) * (pattern + _RIDGE * np.eye(size))
    unit = np.nan_to_num(covariance_roots(total[None])[0][0])
    inverse = unit.T @ total
    current, slope = inverse @ ratios @ inverse.T, unit.T @ gradient @ unit * pattern
    each = congruent(information, unit).reshape(-1, size**2)
    fisher = (each.T @ each).reshape((size,) * 4).swapaxes(1, 2).reshape(size**2, -1)
    fisher -= np.outer(each.sum(axis=0), each.sum(axis=0)) / n_rows
    fisher *= np.outer(pattern, pattern)
    if not np.isfinite(fisher + slope.ravel()).all():
        return 0 * ratios, np.inf
    step = _least_in_cone(current, slope, fisher) - current
    # In these units, the number of groups is the variance of one group's estimate.
    step /= max(1, np.linalg.eigvalsh(step).max() / (_MOST_GROWTH * len(information)))
    target = unit @ (current + step) @ unit.T * pattern
    return target - ratios, abs(float((step * slope).sum())) / 2


def _least_in_cone(current: Array, slope: Array, hessian: Array) -> Array:
    """Return the positive semidefinite matrix at which a quadratic about `current` is least.

    If Newton's step leaves that cone, gradient steps are projected back onto it.
    """
    step = np.linalg.lstsq(hessian, slope.ravel(), rcond=1e-12)[0].reshape(slope.shape)
    if np.linalg.eigvalsh(current - step).min() >= 0:
        return np.asarray(current - step)
    point, rate = current, 1 / np.linalg.norm(hessian, 2)
    for _ in range(_PROJECTIONS):
        gradient = slope + (hessian @ (point - current).ravel()).reshape(slope.shape)
        values, vectors = np.linalg.eigh(point - rate * gradient)
        point, before = vectors * np.maximum(values, 0) @ vectors.T, point
        if np.abs(point - before).max() <= _SETTLED * np.abs(point - current).max():
            break
    return point
