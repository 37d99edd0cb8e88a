"""Radial basis functions in compiled code, and centres for them that are not rows of the table."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from numba import types

from steadfit.cascade.data.features import read_only
from steadfit.cascade.data.repeats import GROUP_SUBJECTS
from steadfit.core.compute.compiling import inlined, kernel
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

#: Beyond this distance the kernel is nothing, and its products would be slow subnormal numbers.
FARTHEST = 25.0

_STRIP = VECTOR_BYTES * STRIP_VECTORS // 4
# Centres that stay in cache while every row passes. Their sum is taken in single precision.
_TILE = 8 * _STRIP


class RadialBasis(NamedTuple):
    """Holds centres, scaled and laid out for SIMD, and the coefficient of each.

    At a distance r the function is Matérn's (1 + r) e⁻ʳ if it is `smooth`, and otherwise e⁻ʳ.
    """

    scales: np.ndarray
    smooth: bool
    centres: np.ndarray  # (strips × d, the strip's length)
    coefficients: np.ndarray  # (outputs, strips × the strip's length)
    shape: tuple[int, ...]  # (centres,), or (centres, outputs)

    @classmethod
    def of(
        cls,
        centres: np.ndarray,
        scales: np.ndarray,
        smooth: bool,
        coefficients: np.ndarray | None = None,
    ) -> Self:
        coefficients = np.zeros(len(centres)) if coefficients is None else coefficients
        padding, width = ((0, -len(centres) % _STRIP), (0, 0)), centres.shape[1]
        scales = np.asarray(scales, dtype=np.float32).reshape(width)
        strips = (np.pad(centres, padding) * scales).reshape(-1, _STRIP, width).transpose(0, 2, 1)
        weights = np.pad(coefficients.reshape(len(centres), -1), padding).T
        strips, weights = (np.ascontiguousarray(own, np.float32) for own in (strips, weights))
        return cls(scales, smooth, strips.reshape(-1, _STRIP), weights, coefficients.shape)

    def matrix(self, X: np.ndarray) -> np.ndarray:
        """Return each function's value at each row, shape (n, centres), in single precision."""
        values = np.empty((len(X), self.coefficients.shape[1]), dtype=np.float32)
        _fill_matrix(self._scaled(X), self.centres, self.smooth, values)
        return values[:, : self.shape[0]]

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the sum of the functions times their coefficients, without storing a matrix."""
        total = np.zeros((len(X), len(self.coefficients)))
        _add_functions(self._scaled(X), self.centres, self.smooth, self.coefficients, total)
        return total.reshape(len(X), *self.shape[1:])

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(X * self.scales, dtype=np.float32)


@inlined
def _fill_tile(
    X: np.ndarray,
    row: int,
    centres: np.ndarray,
    tile: int,
    smooth: bool,
    values: np.ndarray,
    to: int,
) -> int:
    """Write a row's functions for a tile of centres from `values[0, to]` on. Return their count."""
    width, zero = X.shape[1], filled(strip(values, 0, 0), 0)
    count = min(_TILE, len(centres) // width * _STRIP - tile)
    for at in range(0, count, _STRIP):
        squared, first = zero, (tile + at) // _STRIP * width
        for column in range(width):
            gap = strip(centres, first + column, 0) - X[row, column]
            squared = squared + gap * gap
        store(values, 0, to + at, sqrt(if_less(squared, FARTHEST**2, squared, FARTHEST**2)))
    for at in range(to, to + count, _STRIP):
        distance = strip(values, 0, at)
        decay = exp(zero - distance)
        store(values, 0, at, decay * distance + decay if smooth else decay)
    return count


@kernel(eager=True)
def _fill_matrix(
    X: Annotated[np.ndarray, read_only(types.float32, 2)],
    centres: Annotated[np.ndarray, read_only(types.float32, 2)],
    smooth: Annotated[bool, types.boolean],
    values: Annotated[np.ndarray, types.float32[:, ::1]],
) -> None:
    for tile in range(0, values.shape[1], _TILE):
        for row in range(len(X)):
            _fill_tile(X, row, centres, tile, smooth, values, row * values.shape[1] + tile)


@kernel(eager=True)
def _add_functions(
    X: Annotated[np.ndarray, read_only(types.float32, 2)],
    centres: Annotated[np.ndarray, read_only(types.float32, 2)],
    smooth: Annotated[bool, types.boolean],
    weights: Annotated[np.ndarray, read_only(types.float32, 2)],
    total: Annotated[np.ndarray, types.float64[:, ::1]],
) -> None:
    values = np.zeros((1, _TILE), np.float32)
    for tile in range(0, weights.shape[1], _TILE):
        for row in range(len(X)):
            count = _fill_tile(X, row, centres, tile, smooth, values, 0)
            for output in range(len(weights)):
                part = filled(strip(values, 0, 0), 0)
                for at in range(0, count, _STRIP):
                    part = part + strip(values, 0, at) * strip(weights, output, tile + at)
                total[row, output] += lane_sum(part)


def microaggregate(X: np.ndarray, scales: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of disjoint groups of `size` neighbouring rows."""
    groups = X[_neighbour_groups(X, scales, size)]
    return groups.mean(axis=1), groups.std(axis=1)


def similar_subjects(X: np.ndarray, scales: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Return for each row one row of each of a few similar subjects, shape (n, k).

    The subjects fall into disjoint groups, as overlapping means could be solved for their parts.
    A subject that enough others equal needs no group, and stands for itself.
    """
    _, first, own = np.unique(subjects, return_index=True, return_inverse=True)
    members = _neighbour_groups(X[first], scales, GROUP_SUBJECTS)
    group = np.full(len(first), len(members) - 1)  # Any left over lie near the last group.
    group[members] = np.arange(len(members))[:, None]
    _, kind, counts = np.unique(X[first], axis=0, return_inverse=True, return_counts=True)
    common = counts[kind.ravel(), None] >= GROUP_SUBJECTS
    return np.where(common, first[:, None], first[members][group])[own]


def _neighbour_groups(X: np.ndarray, scales: np.ndarray, size: int) -> np.ndarray:
    """Return the positions (groups, size) of disjoint groups of neighbouring rows.

    From the outermost row inward under `scales`, each row that has no group yet takes its nearest
    such neighbours (Domingo-Ferrer and Mateo-Sanz, 2002). Rows that are left over join no group.
    """
    scaled = ((X - X.mean(axis=0)) * scales).astype(np.float32)
    order = np.argsort(-np.square(scaled).sum(axis=1), kind="stable")
    members = np.empty((max(len(X) // size, 1), min(size, len(X))), dtype=np.int64)
    _group_neighbours(np.ascontiguousarray(scaled[order].T), members)
    return order[members]


@kernel(eager=True)
def _group_neighbours(
    columns: Annotated[np.ndarray, types.float32[:, ::1]],
    members: Annotated[np.ndarray, types.int64[:, ::1]],
) -> None:
    """Fill each row of `members` with a group. The free rows are kept at the end of `columns`."""
    n, index = columns.shape[1], np.uint64  # Numba then leaves out its test for a negative index.
    rows, distances, first = np.arange(n), np.empty(n, np.float32), 0
    last = members.shape[1] - 1
    least, nearest = np.empty(last + 1, np.float32), np.empty(last + 1, np.int64)
    for group in range(len(members)):
        seed = first + np.argmin(rows[first:])
        distances[:] = 0
        for column in range(len(columns)):
            own = columns[column, seed]
            for row in range(first, n):
                distances[index(row)] += (columns[column, index(row)] - own) ** 2
        # The nearest rows are kept in order by insertion, which few rows are near enough to need.
        least[:], nearest[:] = np.inf, first
        for row in range(first, n):
            if distances[index(row)] < least[last]:
                place = last
                while place and distances[row] < least[place - 1]:
                    least[place], nearest[place] = least[place - 1], nearest[place - 1]
                    place -= 1
                least[place], nearest[place] = distances[row], row
        for place in range(last + 1):  # From the left, so that no row moves before it is taken.
            row = nearest[np.argmin(nearest)]
            nearest[np.argmin(nearest)] = n
            members[group, place], rows[row] = rows[row], rows[first]
            for column in range(len(columns)):
                columns[column, row] = columns[column, first]
            first += 1
