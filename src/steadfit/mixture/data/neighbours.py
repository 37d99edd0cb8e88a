"""Nearest neighbours in a sample, by vectorised brute force.

At a sample's size this beats a tree, which degrades above a few columns.
"""

import numpy as np

from steadfit.core.compute.compiling import kernel
from steadfit.core.compute.simd import STRIP_VECTORS, VECTOR_BYTES, filled, if_less, store, strip
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array

_STRIP_ROWS = VECTOR_BYTES * STRIP_VECTORS // 8
# Empty cells are filled from this many rows, in blocks that keep the distances in cache.
_DONORS, _FILL_BLOCK = 1000, 256


def neighbour_distances(rows: Array, among: Array, count: int) -> Array:
    """Return the sorted distances (n, count) from each row to its nearest neighbours in `among`.

    A row that is itself in `among` is its own first neighbour. Missing neighbours are at infinity.
    """
    padded = np.pad(rows, ((0, -len(rows) % _STRIP_ROWS), (0, 0)))
    strips = padded.reshape(-1, _STRIP_ROWS, rows.shape[1]).transpose(0, 2, 1)
    nearest = np.full((len(strips), count, _STRIP_ROWS), np.inf)
    _keep_nearest(read_only(strips), read_only(among), nearest)
    return np.sqrt(nearest.transpose(0, 2, 1).reshape(-1, count)[: len(rows)])


@kernel
def _keep_nearest(strips: Array, among: Array, nearest: Array) -> None:
    for index in range(len(strips)):
        by_column, kept = strips[index], nearest[index]
        for other in range(len(among)):
            distance = filled(strip(kept, 0, 0), 0.0)
            for j in range(among.shape[1]):
                difference = strip(by_column, j, 0) - among[other, j]
                distance += difference * difference
            for rank in range(len(kept)):  # an insertion sort without branches
                held = strip(kept, rank, 0)
                store(kept, rank, 0, if_less(distance, held, distance, held))
                distance = if_less(distance, held, held, distance)


def impute_from_neighbours(points: Array) -> Array:
    """Return the points with each empty cell imputed from the nearest row that has a value.

    Unlike a column's mean, that puts no false cluster between the real ones. Only the search sees
    these values: the final fit marginalises.
    """
    empty = np.isnan(points)
    filled = np.nan_to_num(points)
    donors = np.linspace(0, len(points) - 1, min(len(points), _DONORS)).astype(int)
    values, known = filled[donors], 1.0 - empty[donors]
    incomplete = np.flatnonzero(empty.any(axis=1))
    for start in range(0, len(incomplete), _FILL_BLOCK):
        rows = incomplete[start : start + _FILL_BLOCK]
        own, seen = filled[rows], 1.0 - empty[rows]
        squares = own**2 @ known.T - 2 * own @ values.T + seen @ (values**2).T
        # A cell that the donor lacks costs a usual difference. One that both lack costs more, as
        # cells from two donors may come from two clusters.
        distances = squares + (3 - 2 * seen) @ (1 - known).T
        for j in np.flatnonzero(empty[rows].any(axis=0) & known.any(axis=0)):
            recipients = np.flatnonzero(empty[rows, j])
            nearest = np.where(known[:, j], distances[recipients], np.inf).argmin(axis=1)
            filled[rows[recipients], j] = values[nearest, j]
    return filled
