"""Compiled loops over groups, each in place of a dozen passes of NumPy that would hold the GIL."""

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.solvers.batched_lm import kernel


@kernel
def residual_sums(y: Array, fitted: Array, weight: Array, edges: Array, out: Array) -> None:
    """Into out (3, groups): the weighted sum of squares, its largest term, and a constant's sum.

    An empty `weight` stands for ones.
    """
    for group in range(len(edges) - 1):
        rows = range(np.uintp(edges[group]), np.uintp(edges[group + 1]))
        cost = largest = total = mass = spread = 0.0
        for i in rows:
            w = weight[i] if len(weight) else 1.0
            square = ((y[i] - fitted[i]) * w) ** 2
            cost, largest = cost + square, max(largest, square)
            total, mass = total + y[i] * w * w, mass + w * w
        for i in rows:
            spread += ((y[i] - total / mass) * (weight[i] if len(weight) else 1.0)) ** 2
        out[0, group], out[1, group], out[2, group] = cost, largest, spread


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
