"""Periodograms, from whose peaks the search draws its starting frequencies."""

from typing import NamedTuple, Self

import numpy as np
import scipy  # It imports scipy.fft on first use, which most formulas never make.

from steadfit.core.types import Array
from steadfit.formula.search.counter_rng import CounterRng

_OVERSAMPLING = 8  # Frequencies tried for each extra cycle across the data.
_MOST_CYCLES_A_ROW = 8  # Irregular times can show more than the half cycle a row of regular ones.
# The share of draws that allow for a product of waves, and the share that ignore the spectrum.
_PRODUCT_SHARE, _BLIND_SHARE = 0.35, 0.15
# The cells of a periodogram in several directions: in the first round, and in later rounds.
_CELLS, _MORE_CELLS = 2**15, 2**19
_SLOWEST = 0.4  # The lowest frequency that is drawn blindly, in the periodogram's steps.
_CELLS_A_CYCLE, _PADDING = 4, 2
_FLOOR = 3.5  # Noise exceeds this multiple of its median power at one frequency in eleven.


class Periodogram(NamedTuple):
    """The amplitude spectrum of a series, whose peaks suggest starting values for a frequency.

    The times may be uneven. The spectrum ends at the highest frequency that they can resolve.
    """

    amplitudes: Array
    step: float  # The spacing of the angular frequencies. The lowest is one step.

    @classmethod
    def of(cls, times: Array, values: Array) -> Self | None:
        """Return the periodogram of a detrended series, by an FFT of its values binned in time."""
        span = np.ptp(times)
        if not (0 < span < np.inf and np.isfinite(values).all()):
            return None
        times = (times - times.min()) / span
        max_cycles = _max_cycles(times)
        # Moving each value to the nearest of these cells shifts the fastest wave by 1/16 of a turn.
        cells = int(8 * max_cycles) + 1
        centred = times - times.mean()
        detrended = values - values.mean() - centred * (centred @ values) / (centred @ centred)
        binned = np.bincount(np.rint(times * cells).astype(np.intp), detrended)
        length = scipy.fft.next_fast_len(_OVERSAMPLING * cells, real=True)
        amplitudes = np.abs(
            scipy.fft.rfft(binned, length)[1 : int(max_cycles * length / cells) + 1]
        )
        return cls(amplitudes / (amplitudes.max() or 1.0), 2 * np.pi / span * cells / length)

    def draw_peaks(self, rng: CounterRng) -> Array:
        """Draw angular frequencies, mostly from the highest peaks."""
        first, second = (self._draw_from(self.amplitudes, rng) for _ in range(2))
        choice = rng.uniform()
        # A product of waves, such as sin² or a beat, shows sums and differences of frequencies.
        mixed = np.abs(first + second * (rng.integers(3) - 1)) / 2
        blind = _SLOWEST * (len(self.amplitudes) / _SLOWEST) ** np.sqrt(rng.uniform()) * self.step
        found = np.where(choice < _PRODUCT_SHARE, mixed, first)
        return np.where(choice > 1 - _BLIND_SHARE, blind, found)

    def draw_carriers(self, rng: CounterRng) -> Array:
        """Draw carrier frequencies, about which a modulated wave's side bands are symmetric."""
        symmetry = np.maximum(scipy.fft.irfft(self._transform**2)[: 2 * len(self.amplitudes)], 0)
        middle = (self._draw_from((symmetry / symmetry.max()) ** 2, rng) + self.step) / 2
        return np.where(rng.uniform() < _PRODUCT_SHARE, self.draw_peaks(rng), middle)

    def draw_modulations(self, rng: CounterRng) -> Array:
        """Draw modulation frequencies: the side bands' spacing, by autocorrelation of the power."""
        autocorrelation = scipy.fft.irfft(np.abs(self._transform) ** 2)[1 : len(self.amplitudes)]
        autocorrelation[: _OVERSAMPLING + 1] = 0  # Each peak is like itself.
        heights = np.maximum(autocorrelation, 0) / (autocorrelation.max(initial=0) or 1.0)
        spacing = self._draw_from(heights, rng) / (1 + rng.integers(2.5))
        return np.where(rng.uniform() < _BLIND_SHARE, self.draw_peaks(rng), spacing)

    @property
    def _transform(self) -> Array:
        length = 2 * scipy.fft.next_fast_len(len(self.amplitudes), real=True)
        # Uneven times spread power over all frequencies, and in sum it would drown the side bands.
        power = self.amplitudes**2
        return scipy.fft.rfft(np.maximum(power - _FLOOR * np.median(power), 0), length)

    def _draw_from(self, amplitudes: Array, rng: CounterRng) -> Array:
        return (_draw_positions(amplitudes, rng) + 0.5 + rng.uniform()) * self.step


def draw_wave_vectors(times: Array, values: Array, rng: CounterRng, wide: bool) -> Array:
    """Draw wave vectors, such as (kx, ky) in sin(kx·x + ky·y), at a multidimensional FFT's peaks.

    `times` (directions, n) has the rows' coordinates, and `wide` asks for a finer grid. The result
    (directions, draws) is in angular frequency, and is positive along the first direction.
    """
    spans = np.ptp(times, axis=1, keepdims=True)
    if not (((spans > 0) & (spans < np.inf)).all() and np.isfinite(values).all()):
        return np.full((len(times), len(rng)), np.nan)
    # The transform of real values halves its last axis, so the first direction goes last.
    times = ((times - times.min(axis=1, keepdims=True)) / spans)[::-1]
    side = (_MORE_CELLS if wide else _CELLS) ** (1 / len(times)) / _PADDING
    cells = np.array([min(side, _CELLS_A_CYCLE * _max_cycles(along)) // 1 + 1 for along in times])
    shape = [scipy.fft.next_fast_len(int(_PADDING * number) + 1, real=True) for number in cells]
    binned, nearest = np.zeros(shape), np.rint(times * cells[:, None]).astype(np.intp)
    np.add.at(binned, tuple(nearest), values - values.mean())
    amplitudes = np.abs(scipy.fft.rfftn(binned))
    axes = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    for axis, (along, turns) in enumerate(zip(times, axes, strict=True)):
        np.moveaxis(amplitudes, axis, 0)[np.abs(turns) * cells[axis] > _max_cycles(along)] = 0
    # Among so many cells a peak needs a steeper preference to be drawn at all.
    sharpened = (amplitudes.ravel() / (amplitudes.max() or 1)) ** 4
    chosen = np.unravel_index(_draw_positions(sharpened, rng), amplitudes.shape)
    cycles = [
        turns[at] * number + (rng.uniform() - 0.5) / _PADDING
        for turns, at, number in zip(axes, chosen, cells, strict=True)
    ]
    return 2 * np.pi * np.array(cycles[::-1]) / spans


def _max_cycles(times: Array) -> float:
    """Return a Nyquist limit, in cycles, for possibly uneven times that run from 0 to 1."""
    gaps = np.diff(np.sort(times))
    gaps = np.sort(gaps[gaps > 0])
    return min(0.5 / gaps[len(gaps) // 10], _MOST_CYCLES_A_ROW * len(times))


def _draw_positions(amplitudes: Array, rng: CounterRng) -> Array:
    """Draw indices with probability in proportion to the fourth power of the amplitudes."""
    cumulative = np.cumsum(np.square(np.square(amplitudes)))
    return np.searchsorted(cumulative, rng.uniform() * cumulative[-1:].sum())
