"""Whether residuals look like noise."""

import numpy as np
from scipy import special, stats

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch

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


def smooth_chance(along: Array, residuals: Array, basis: Array) -> float:
    """The chance that noise would follow slow waves along a column so well, by an F-test.

    Unlike the serial score, it is exact on a dozen rows. The rows of `basis` (p, n) are
    orthonormal, span what the fit could absorb, and are orthogonal to the residuals.
    """
    n, absorbed = len(residuals), len(basis)
    count = min(_MOST_WAVES, (n - absorbed) // 3)
    angles = np.pi * (stats.rankdata(along) - 0.5) / n
    # The formula may already follow the slowest waves, so take those that it follows least.
    waves = np.cos(np.arange(count + min(absorbed, _MOST_WAVES))[:, None] * angles)
    _, sizes, directions = np.linalg.svd(waves - waves @ basis.T @ basis, full_matrices=False)
    directions = directions[:count][sizes[:count] > 1e-6 * np.sqrt(n)]
    explained = np.sum((directions @ residuals) ** 2) / (residuals @ residuals)
    if not (len(directions) and explained > 0):
        return 1.0
    spare = n - absorbed - len(directions)
    return float(special.betaincc(len(directions) / 2, spare / 2, min(explained, 1.0)))
