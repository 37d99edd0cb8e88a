"""How far each row of a sample lies from its neighbours, by vectorised brute force.

At a sample's size this beats a tree, which degrades above a few columns.
"""

import numpy as np

from steadfit.core.compute.simd import STRIP_VECTORS, VECTOR_BYTES, filled, if_less, store, strip
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.mixture.em.kernels import kernel

_STRIP_ROWS = VECTOR_BYTES * STRIP_VECTORS // 8


def neighbour_distances(rows: Array, among: Array, count: int) -> Array:
    """The distances (n, count) from each row to the nearest rows of `among`, rising.

    A row that is itself `among` them comes first, at zero. Missing neighbours are infinitely far.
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
