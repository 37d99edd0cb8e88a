"""Converts the E-step's sums about the old means to each component's new mean and scatter."""

from steadfit.core.compute.compiling import kernel
from steadfit.core.types import Array

# Keeps an empty component's mean finite, as a share of all the weight.
_LEAST_SHARE = 1e-30
#: A sum of squares is trusted to this many roundings. Adding as much keeps a scatter positive.
ROUNDINGS = 64


@kernel
def centre_moments(
    sums: tuple[Array, Array, Array, Array],
    rounding: float,
    quantisation: Array,
    out: tuple[Array, ...],
) -> None:
    """Write counts, means and scatter (k, 1 or d, d) to `out`, from the last four of the `Sums`.

    The means in `out` start as the old ones. `quantisation` (d,) is the variance of rounding,
    which every row adds to the scatter.
    """
    (counts, masses, first, second), (new_counts, means, scatter) = sums, out
    (k, height, d), total = scatter.shape, 0.0
    for c in range(k):
        total += counts[c]
    least = _LEAST_SHARE * (total if total != 0 else 1.0)
    for c in range(k):
        count, mass = counts[c] + least, masses[c] + least
        new_counts[c] = count
        # Dividing by the mass, not the count, speeds up EM for t (Kent, Tyler and Vardi, 1994).
        for i in range(d):
            step, row = first[c, i] / mass, i if height > 1 else 0
            means[c, i] += step
            squares = second[c, row, i] - first[c, i] * step + rounding * second[c, row, i]
            scatter[c, row, i] = squares * (count / mass) + count * quantisation[i]
            for j in range(row):
                product = (second[c, i, j] - first[c, j] * step) * (count / mass)
                scatter[c, i, j] = scatter[c, j, i] = product
