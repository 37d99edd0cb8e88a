"""Compiled loops over groups, each in place of a dozen passes of NumPy that would hold the GIL."""

import numpy as np
from numba import njit

from steadfit.core.compute.compiling import cached
from steadfit.core.types import Array
from steadfit.formula.curves.passes import kernel

# Sums may be taken in any order, so that they run on vector lanes.
summing = cached(njit, nogil=True, error_model="numpy", fastmath={"reassoc"})

_FEWEST_BLOCKS, _SHORTEST_BLOCK = 8, 2
#: Neighbours that share their noise multiply a variance by at least this before it matters.
MATERIAL = 1.4


@summing
def square_sums(y: Array, fitted: Array, weight: Array, edges: Array, out: Array) -> None:
    """Into out (4, groups): the fields of `residuals.Squares`. An empty `weight` means ones."""
    for group in range(len(edges) - 1):
        first, end = np.uintp(edges[group]), np.uintp(edges[group + 1])
        cost = relative = total = mass = spread = 0.0
        for i in range(first, end):
            w = weight[i] if len(weight) else 1.0
            cost += ((y[i] - fitted[i]) * w) ** 2
            relative += abs(y[i] - fitted[i]) / (abs(y[i]) if y[i] != 0 else 1.0)
            total += y[i] * w * w
            mass += w * w
        mean = total / mass
        for i in range(first, end):
            spread += ((y[i] - mean) * (weight[i] if len(weight) else 1.0)) ** 2
        out[0, group], out[1, group], out[2, group], out[3, group] = cost, mean, spread, relative


@kernel
def order_sums(misses: Array, fitted: Array, edges: Array, running: Array, out: Array) -> None:
    """Into out (5, groups): the fields of `residuals.Signs`, for rows in their order on a column.

    `running` has room for the largest group's rows, and one more.
    """
    for group in range(len(edges) - 1):
        first, n = edges[group], edges[group + 1] - edges[group]
        squares = steps = second = largest = rough = sizes = size_squares = both = 0.0
        before = earlier = total = running[0] = 0.0
        for i in range(n):
            here, size = misses[np.uintp(first + i)], abs(fitted[np.uintp(first + i)])
            running[np.uintp(i + 1)] = total = total + here
            squares, largest = squares + here * here, max(largest, here * here)
            steps, second = steps + (i > 0) * (here - before) ** 2, second + here * earlier
            bend = (i > 1) * abs(here - 2 * before + earlier)
            rough, both = rough + bend, both + bend * size
            sizes, size_squares = sizes + size, size_squares + size * size
            earlier, before = before, here
        slow, blocks = -np.inf, _FEWEST_BLOCKS
        while blocks * _SHORTEST_BLOCK <= n:
            energy, length = 0.0, n / blocks
            for block in range(blocks):
                low, high = int(block * length), int((block + 1) * length)
                energy += (running[high] - running[low]) ** 2 / (high - low)
            ratio = energy / blocks / (squares / n)
            if ratio > MATERIAL or blocks == _FEWEST_BLOCKS:  # χ² as a normal score.
                slow = max(slow, (np.cbrt(ratio) - 1 + 2 / 9 / blocks) * np.sqrt(4.5 * blocks))
            blocks *= 8
        out[0, group] = 1 - steps / squares * n / (n - 1) / 2
        out[1, group], out[2, group], out[3, group] = second / squares, slow, largest
        out[4, group] = (both / rough - sizes / n) * n / np.sqrt(size_squares - sizes**2 / n)


@kernel
def inverse_roots(curvature: Array, free: Array, root: Array, inflation: Array) -> None:
    """Into root, which starts as zeros: R with R·Rᵀ the inverse of each curvature's `free` part.

    This is Gram–Schmidt on the unit vectors, in the curvature's metric. `inflation` gets the most
    that correlation multiplies a variance by, which is inf for a singular matrix.
    """
    size = curvature.shape[1]
    for group in range(len(curvature)):
        inflation[group] = 1.0
        for k in range(size):
            if not free[group, k]:
                continue
            root[group, k, k], pivot = 1.0, curvature[group, k, k]
            for j in range(k):
                overlap = 0.0
                for i in range(j + 1):
                    overlap += curvature[group, k, i] * root[group, i, j]
                for i in range(j + 1):
                    root[group, i, k] -= overlap * root[group, i, j]
                pivot -= overlap * overlap
            if not pivot > 0:
                inflation[group] = np.inf
                break
            for i in range(k + 1):
                root[group, i, k] /= np.sqrt(pivot)
        for k in range(size):
            variance = 0.0
            for j in range(size):
                variance += root[group, k, j] ** 2
            inflation[group] = max(inflation[group], variance * curvature[group, k, k])
