"""The frequencies that a series holds."""

import numpy as np
from scipy.fft import next_fast_len, rfft

from steadfit.core.types import Array

_OVERSAMPLING = 8  # Frequencies tried for each extra cycle across the data.
_MOST_CYCLES_A_ROW = 8  # Irregular times can show more than the half cycle a row of regular ones.
_PRODUCT, _BLIND = 0.35, 0.15  # Shares of the draws: for products, and ignoring the spectrum.


def draw_frequencies(times: Array, values: Array, count: int, rng: np.random.Generator) -> Array:
    """Angular frequencies, drawn mostly from the peaks of the periodogram and never aliased."""
    span = np.ptp(times)
    if not (0 < span < np.inf and np.isfinite(values).all()):
        return np.full(count, np.nan)
    times = (times - times.min()) / span
    gaps = np.diff(np.unique(times))
    most_cycles = min(0.5 / np.quantile(gaps, 0.1), _MOST_CYCLES_A_ROW * len(times))
    # Moving each value to the nearest of these cells shifts the fastest wave by 1/16 of a cycle.
    cells = int(8 * most_cycles) + 1
    centred = times - times.mean()
    level = values - values.mean() - centred * (centred @ values) / (centred @ centred)
    binned = np.bincount(np.rint(times * cells).astype(np.intp), level)
    length = next_fast_len(_OVERSAMPLING * cells, real=True)
    heights = np.abs(rfft(binned, length)[1 : int(most_cycles * length / cells) + 1])
    cumulative = np.cumsum((heights / (heights.max() or 1.0)) ** 4)
    peaks = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
    cycles = (peaks + 0.5 + rng.random(count)) * cells / length
    # A product of waves, such as sin² or a beat, shows the sum and difference of its frequencies.
    other = cycles[rng.integers(count, size=count)] * rng.choice([-1, 0, 1], count)
    choice = rng.random(count)
    cycles = np.where(choice < _PRODUCT, np.abs(cycles + other) / 2, cycles)
    blind = 0.05 * (most_cycles / 0.05) ** np.sqrt(rng.random(count))
    return 2 * np.pi / span * np.where(choice > 1 - _BLIND, blind, cycles)
