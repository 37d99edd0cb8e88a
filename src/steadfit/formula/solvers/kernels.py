"""Compiled loops over groups, each in place of a dozen passes of NumPy that would hold the GIL."""

import math
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import kernel, spliced
from steadfit.core.compute.pointers import doubles_at
from steadfit.core.types import Array

# Sums may be taken in any order, so that they run on vector lanes.
_reassociating_kernel = kernel(fastmath={"reassoc"})

_FEWEST_BLOCKS, _SHORTEST_BLOCK = 8, 2
# Autocorrelation matters once it multiplies a variance by this.
_LEAST_VARIANCE_RATIO = 1.4


@_reassociating_kernel
def square_sums(y: Array, fitted: Array, weight: Array, edges: Array, out: Array) -> None:
    """Write each group's sums of squares to `out` (4, groups). An empty `weight` means ones.

    They are the residual sum of squares, the mean, the total sum of squares and the sum of the
    relative errors.
    """
    for group in range(len(edges) - 1):
        first, end = np.uintp(edges[group]), np.uintp(edges[group + 1])
        cost = relative = total = weights = spread = 0.0
        for i in range(first, end):
            w = weight[i] if len(weight) else 1.0
            cost += ((y[i] - fitted[i]) * w) ** 2
            relative += abs(y[i] - fitted[i]) / (abs(y[i]) if y[i] != 0 else 1.0)
            total += y[i] * w * w
            weights += w * w
        mean = total / weights
        for i in range(first, end):
            spread += ((y[i] - mean) * (weight[i] if len(weight) else 1.0)) ** 2
        out[0, group], out[1, group], out[2, group], out[3, group] = cost, mean, spread, relative


@spliced
def _block_mean_score(running: Any, n: int, variance: float) -> float:
    """Return how far block means of residuals vary beyond white noise, as a normal score.

    `running` holds the cumulative sums of the n residuals, from zero.
    """
    best, blocks = -math.inf, _FEWEST_BLOCKS
    while blocks * _SHORTEST_BLOCK <= n:
        energy, low = 0.0, 0
        for block in range(1, blocks + 1):
            high = block * n // blocks
            total = running[high] - running[low]
            energy, low = energy + total * total / (high - low), high
        ratio = energy / blocks / variance
        # The Wilson–Hilferty transform makes χ² a normal score.
        score = (ratio ** (1 / 3) - 1 + 2 / 9 / blocks) * math.sqrt(4.5 * blocks)
        if (ratio > _LEAST_VARIANCE_RATIO or blocks == _FEWEST_BLOCKS) and score > best:
            best = score
        blocks *= 8
    return best


@_reassociating_kernel
def serial_statistics(
    residuals: Array, fitted: Array, edges: Array, running: Array, out: Array
) -> None:
    """Write statistics of each group's residuals, in the order given, to `out` (5, groups).

    They are the autocorrelations at lags 1 (by von Neumann's ratio) and 2, `_block_mean_score`, the
    largest square, and a score for noise that grows with the curve. `running` has room for any
    group's rows, and one more.
    """
    for group in range(len(edges) - 1):
        first, n = edges[group], edges[group + 1] - edges[group]
        r = doubles_at(residuals.ctypes.data + 8 * first)
        curve = doubles_at(fitted.ctypes.data + 8 * first)
        sums, total, largest = doubles_at(running.ctypes.data), 0.0, 0.0
        sums[0] = 0.0
        for i in range(n):
            sums[i + 1] = total = total + r[i]
            largest = abs(r[i]) if abs(r[i]) > largest else largest
        squares = sizes = size_squares = second = roughness = cross = np.float64(0)
        for i in range(n):
            squares += r[i] * r[i]
            sizes, size_squares = sizes + abs(curve[i]), size_squares + curve[i] * curve[i]
        steps = (r[1] - r[0]) * (r[1] - r[0]) if n > 1 else 0.0
        for i in range(2, n):
            step = r[i] - r[i - 1]
            steps, second = steps + step * step, second + r[i] * r[i - 2]
            curvature = abs(step - r[i - 1] + r[i - 2])
            roughness, cross = roughness + curvature, cross + curvature * abs(curve[i])
        out[0, group], out[1, group] = 1 - steps / squares * n / (n - 1) / 2, second / squares
        out[2, group], out[3, group] = _block_mean_score(sums, n, squares / n), largest * largest
        growth = cross / roughness - sizes / n
        out[4, group] = growth * n / np.sqrt(size_squares - sizes * sizes / n)


@kernel
def inverse_hessian_factors(hessians: Array, free: Array, root: Array, inflation: Array) -> None:
    """Write to `root`, which starts as zeros, R with R·Rᵀ the inverse of each Hessian's free part.

    R is the inverse Cholesky factor, found by Gram–Schmidt in the Hessian's metric. `inflation`
    gets the largest variance inflation factor, which is inf for a singular matrix.
    """
    size = hessians.shape[1]
    for group in range(len(hessians)):
        hessian = doubles_at(hessians[group].ctypes.data)
        factor = doubles_at(root[group].ctypes.data)
        largest = 1.0
        for k in range(size):
            if not free[group, k]:
                continue
            row = k * size
            factor[row + k], pivot = 1.0, hessian[row + k]
            for j in range(k):
                overlap = 0.0
                for i in range(j + 1):
                    overlap += hessian[row + i] * factor[i * size + j]
                for i in range(j + 1):
                    factor[i * size + k] -= overlap * factor[i * size + j]
                pivot -= overlap * overlap
            if not pivot > 0:
                largest = math.inf
                break
            shrink = 1 / math.sqrt(pivot)
            for i in range(k + 1):
                factor[i * size + k] *= shrink
        for k in range(size):
            variance = 0.0
            for at in range(k * size + k, (k + 1) * size):
                variance += factor[at] * factor[at]
            ratio = variance * hessian[k * size + k]
            largest = ratio if ratio > largest else largest
        inflation[group] = largest
