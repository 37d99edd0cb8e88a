"""The arrays that the compiled passes take and fill, and how their parts are compiled."""

from typing import NamedTuple

from steadfit.core.compute.compiling import inner
from steadfit.core.types import Array

#: These compile a part of a pass that only borrows its arrays. It needs no reference counts, which
#: are slow to compile and, being atomic, cost as much as the arithmetic on a short row.
borrowing, inlined = inner(_nrt=False), inner(_nrt=False, forceinline=True)

#: Totals (3,), counts (k,), masses (k,), first moments (k, padded d), and second moments
#: (k, 1 or d in whole tiles, padded d). A mass is a sum of responsibilities. Student's t
#: downweights far rows in its masses, so it keeps the plain sums in the counts.
Sums = tuple[Array, Array, Array, Array, Array]
LOG_LIKELIHOOD, ENTROPY, INCOMPLETE = range(3)  # The totals. The last weighs incomplete rows.

BLOCK_ROWS = 256  # A block's rows and responsibilities stay in the first two levels of cache.
MAX_DISTANCE_FRACTION = 1e-3  # A squared distance is held below this share of the largest float.
SCATTER_TILE = 8  # Sums held in registers while a block's outer products are added.


class Packed(NamedTuple):
    """A mixture laid out for the kernels, in the float type of the data.

    A row x becomes u = (x[columns] - shift) * scale. Its squared distance from component c is
    |F u + offsets[c]|², where F is lower triangular, or diagonal. Kernels take it as a plain tuple,
    which Numba recognises much faster.
    """

    columns: Array  # (d,)
    shift: Array  # (d,)
    scale: Array  # (d,)
    means: Array  # (k, d padded to whole vectors)
    factors: Array  # (k, d, d), or (k, 1, d) for diagonals
    offsets: Array  # (k, d)
    constants: Array  # (k,): the log of the weight times the density at the mean
    quantisation_terms: Array  # (k,): what the quantisation variance adds to every squared distance
    dof: float  # The degrees of freedom of Student's t, or infinity for Gaussians.
    largest: float  # Squared distances are held below this, so that they never overflow.
    log_smallest: float  # A probability whose log is below this is zero.
