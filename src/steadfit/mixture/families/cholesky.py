"""The inverse Cholesky factors of small covariances, in less time than a call of LAPACK takes."""

import math

from steadfit.core.compute.compiling import kernel
from steadfit.core.types import Array

#: With more columns than this, LAPACK is the faster.
FEW_COLUMNS = 16


@kernel
def whitening_factors(covariances: Array, out: Array) -> bool:
    """Write each lower triangular F with F·C·Fᵀ = I to `out`, and return whether all exist."""
    k, d = covariances.shape[:2]
    for c in range(k):
        for i in range(d):
            # First row i of Cholesky's factor, which waits in that row's mirror image.
            pivot = covariances[c, i, i]
            for j in range(i):
                entry = covariances[c, i, j]
                for m in range(j):
                    entry -= out[c, m, i] * out[c, m, j]
                out[c, j, i] = entry = entry * out[c, j, j]
                pivot -= entry * entry
            if not pivot > 0:
                return False
            out[c, i, i] = 1 / math.sqrt(pivot)
            for j in range(i):
                entry = 0.0
                for m in range(j, i):
                    entry -= out[c, m, i] * out[c, m, j]
                out[c, i, j] = entry * out[c, i, i]
        for i in range(d):
            for j in range(i):
                out[c, j, i] = 0.0
    return True
