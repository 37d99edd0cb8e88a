"""Whether residuals look like noise."""

import numpy as np
from scipy import special, stats

from steadfit.formula.curve import Batch
from steadfit.formula.expression import Array

_MOST_WAVES = 3


def serial_scores(batch: Batch, residuals: Array, column: int = 0) -> Array:
    """For each group, how alike neighbouring residuals are along a column, in standard deviations.

    This is von Neumann's ratio of successive differences. Noise scores below about 3.
    """
    ordered = residuals[batch.sorting(column)[0]]
    with np.errstate(all="ignore"):
        steps = np.diff(ordered, append=0.0) ** 2
        steps[batch.edges[1:] - 1] = 0
        n = batch.sizes.astype(float)
        ratio = batch.per_group(steps) / batch.per_group(ordered**2) * n / (n - 1)
        return np.nan_to_num((1 - ratio / 2) * np.sqrt((n * n - 1) / (n - 2)), posinf=0, neginf=0)


def smooth_chance(along: Array, residuals: Array, jacobian: Array) -> float:
    """The chance that noise would follow slow waves along a column so well, by an F-test.

    Unlike the serial score, it is exact on a dozen rows. `jacobian` has shape (p, n).
    """
    n = len(residuals)
    waves = min(_MOST_WAVES, (n - len(jacobian)) // 3)
    if waves < 1:
        return 1.0
    angles = np.pi * (stats.rankdata(along) - 0.5) / n
    own = _basis(jacobian)
    # The formula already follows the slowest waves, so look at those that it follows least.
    extra = np.cos(np.arange(waves + min(len(jacobian), _MOST_WAVES))[:, None] * angles)
    extra -= extra @ own.T @ own
    _, sizes, directions = np.linalg.svd(extra, full_matrices=False)
    directions = directions[:waves][sizes[:waves] > 1e-6 * np.sqrt(n)]
    left = residuals - own @ residuals @ own
    explained, spare = np.sum((directions @ left) ** 2), n - len(own) - len(directions)
    if not (len(directions) and explained < left @ left):
        return 1.0
    ratio = explained / len(directions) / ((left @ left - explained) / spare)
    return float(special.fdtrc(len(directions), spare, ratio))


def _basis(rows: Array) -> Array:
    """Orthonormal rows that span the same space."""
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    _, values, directions = np.linalg.svd(rows / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return directions[values > 1e-12 * values.max(initial=0)]


def growth_score(fitted: Array, residuals: Array) -> float:
    """How much the residuals' size follows the curve's, in standard deviations, by their ranks."""
    ranks = stats.rankdata(np.abs([fitted, residuals]), axis=1) - (len(fitted) + 1) / 2
    size = np.sqrt(np.prod(np.sum(ranks**2, axis=1)))
    return float(ranks[0] @ ranks[1] / size * np.sqrt(len(fitted) - 1)) if size else 0.0
