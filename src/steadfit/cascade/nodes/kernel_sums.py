"""A kernel machine's predictions in one compiled pass, which stores no kernel matrix."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from numba import types

from steadfit.cascade.data.features import read_only
from steadfit.cascade.nodes.metric import FARTHEST, Metric
from steadfit.core.compute.compiling import kernel
from steadfit.core.compute.simd import (
    STRIP_VECTORS,
    VECTOR_BYTES,
    filled,
    if_less,
    lane_sum,
    sqrt,
    store,
    strip,
)
from steadfit.core.compute.simd_math import exp

_STRIP = VECTOR_BYTES * STRIP_VECTORS // 4
# Known rows that stay in cache while every new row passes. Their sum is taken in single precision.
_TILE = 8 * _STRIP


class PackedRows(NamedTuple):
    """Holds a region's rows, scaled for the Matérn 3/2 and the Laplace kernel, in padded strips."""

    scales: np.ndarray  # (2, d)
    sizes: np.ndarray
    known: np.ndarray  # (strips × d, 2 × the strip's length)
    coefficients: np.ndarray  # (outputs, rows)

    @classmethod
    def of(cls, X: np.ndarray, coefficients: np.ndarray, metric: Metric) -> Self:
        padding = (0, -len(X) % _STRIP), (0, 0)
        scales = np.ascontiguousarray(metric.scales, dtype=np.float32).reshape(2, X.shape[1])
        scaled = np.pad(X, padding).reshape(-1, 1, _STRIP, X.shape[1]) * scales[:, None]
        known = scaled.transpose(0, 3, 1, 2).reshape(-1, 2 * _STRIP)
        weights = np.pad(coefficients.reshape(len(X), -1), padding).T
        arrays = scales, metric.sizes[[0, 1]], known, weights
        return cls(*(np.ascontiguousarray(array, dtype=np.float32) for array in arrays))

    def sums(self, X: np.ndarray) -> np.ndarray:
        """Return each row's weighted sum of kernels (n, outputs). No row affects another's."""
        total = np.zeros((len(X), len(self.coefficients)))
        scaled = np.ascontiguousarray(X[:, None] * self.scales, dtype=np.float32)
        _add_kernels(scaled, self.sizes, self.known, self.coefficients, total)
        return total


@kernel(eager=True)
def _add_kernels(
    X: Annotated[np.ndarray, read_only(types.float32, 3)],
    sizes: Annotated[np.ndarray, read_only(types.float32, 1)],
    known: Annotated[np.ndarray, read_only(types.float32, 2)],
    weights: Annotated[np.ndarray, read_only(types.float32, 2)],
    total: Annotated[np.ndarray, types.float64[:, ::1]],
) -> None:
    width, n_known = X.shape[2], weights.shape[1]
    values = np.zeros((2, _TILE), np.float32)
    zero = filled(strip(values, 0, 0), 0)
    for tile in range(0, n_known, _TILE):
        count = min(_TILE, n_known - tile)
        for row in range(len(X)):
            for at in range(0, count, _STRIP):
                matern, laplace, first = zero, zero, (tile + at) // _STRIP * width
                for column in range(width):
                    u = strip(known, first + column, 0) - X[row, 0, column]
                    v = strip(known, first + column, _STRIP) - X[row, 1, column]
                    matern, laplace = matern + u * u, laplace + v * v
                store(values, 0, at, sqrt(if_less(matern, FARTHEST**2, matern, FARTHEST**2)))
                store(values, 1, at, sqrt(if_less(laplace, FARTHEST**2, laplace, FARTHEST**2)))
            for at in range(0, count, _STRIP):
                matern, laplace = strip(values, 0, at), strip(values, 1, at)
                matern_value = (matern * sizes[0] + sizes[0]) * exp(zero - matern)
                store(values, 0, at, matern_value + exp(zero - laplace) * sizes[1])
            for output in range(len(weights)):
                part = zero
                for at in range(0, count, _STRIP):
                    part = part + strip(values, 0, at) * strip(weights, output, tile + at)
                total[row, output] += lane_sum(part)
