"""Each series' steady seasonal pattern, and the length of a season that no calendar gives."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.ndimage import convolve1d, uniform_filter1d

from steadfit.cascade.forecasting.panel import (
    centred,
    differences,
    known_mean,
    or_typical,
    reliability,
    typical,
)

# A season may have so many steps: a year of quarters, a week of working days, and so on.
_PERIODS = (4, 5, 7, 12, 24, 48, 52, 96, 168)
#: A pattern is learned from so many seasons at least, as some part must be seen twice.
LEAST_SEASONS = 1.25
_NEIGHBOURS = np.array([0.25, 0.5, 0.25])
# A season's weight falls by a factor of e over this share of the history, or so many seasons.
_MEMORY_SHARE, _LEAST_MEMORY = 0.2, 3
# Every series pays for a pattern of its own, so a large panel needs less than Schwarz's penalty.
_LEAST_PENALTY = 2.0


def find_period(values: np.ndarray) -> list[float]:
    """Return the usual length of a season that best explains the series' steps, if any does."""
    changes = centred(differences(values, 1))
    changes /= or_typical(np.sqrt(known_mean(changes**2)))[:, None]
    count, total = np.count_nonzero(~np.isnan(changes)), np.nansum(changes**2)
    penalty = _LEAST_PENALTY + np.log1p(count) / np.sqrt(len(values)) / 2
    costs = {0: 0.0}
    for period in (own for own in _PERIODS if 3 * own <= values.shape[1] and total):
        cycles = _by_season(changes, period)
        means = known_mean(cycles, axis=1)
        left = np.nansum((cycles - means[:, None]) ** 2) / total + np.finfo(float).eps
        costs[period] = count * np.log(left) + penalty * np.count_nonzero(~np.isnan(means))
    return [float(best)] if (best := min(costs, key=costs.__getitem__)) else []


@dataclass(frozen=True)
class SeasonalProfile:
    """Holds what each series adds at each phase of a season, whose `length` need not be whole."""

    length: float
    values: np.ndarray

    by_series: ClassVar = ("values",)

    @classmethod
    def of(cls, values: np.ndarray, length: float) -> Self:
        """Average each phase's deviations from a moving mean, as a classical decomposition does.

        Each harmonic is then shrunk toward that of the typical series, as far as it varies from
        one season to the next. So a short series takes the others' pattern.
        """
        period, steps = round(length), np.arange(values.shape[1])
        slopes = np.nan_to_num(known_mean(differences(values, period))) / period
        level = centred(values - slopes[:, None] * steps)
        rough = cls(length, np.nan_to_num(known_mean(_by_season(level, length), axis=1)))
        trend = _moving_mean(level - rough.at(np.arange(len(values))[:, None], steps), period)
        cycles = _by_season(level - trend, length)
        ages = np.arange(cycles.shape[1])[::-1, None]
        weights = np.exp(-ages / max(_MEMORY_SHARE * len(ages), _LEAST_MEMORY))
        means = known_mean(cycles, 1, weights)
        variances = _harmonic_variances(cycles - means[:, None], weights)
        alone = _denoised(means, variances)
        prior = typical(np.where(np.isnan(variances[:, :1]), np.nan, alone))
        return cls(length, prior + _denoised(means - prior, variances) if len(means) > 1 else alone)

    def at(self, series: Any, steps: np.ndarray) -> np.ndarray:
        phases = np.rint(steps % self.length).astype(int) % self.values.shape[1]
        return np.asarray(self.values[series, phases])


def _by_season(values: np.ndarray, length: float) -> np.ndarray:
    """Return the values as (series, seasons, phases), with NaN after their end."""
    starts = np.rint(np.arange(0, values.shape[1], length)).astype(int)
    padded = np.pad(values, ((0, 0), (0, round(length) + 1)), constant_values=np.nan)
    return np.asarray(padded[:, starts[:, None] + np.arange(round(length))])


def _moving_mean(values: np.ndarray, width: int) -> np.ndarray:
    totals, counts = (
        uniform_filter1d(own, width, mode="constant")
        for own in (np.nan_to_num(values), 1.0 - np.isnan(values))
    )
    return np.asarray(totals / np.maximum(counts, 0.5 / width))


def _harmonic_variances(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the variance of each harmonic of the mean season, or NaN if too little recurs."""
    counts, period = (~np.isnan(residuals)).sum(axis=1), residuals.shape[2]
    repeats = np.maximum(counts - 1, 0).sum(axis=1) / period
    repeats = np.where(repeats >= LEAST_SEASONS - 1, repeats, np.nan)
    powers = np.abs(np.fft.rfft(np.nan_to_num(residuals))) ** 2
    shares = weights * (~np.isnan(residuals)).mean(axis=2, keepdims=True)
    mean_power = (weights * powers).sum(axis=1) / np.maximum(shares.sum(axis=1), 1e-9)
    effective = shares.sum(axis=1) ** 2 / np.maximum((shares * weights).sum(axis=1), 1e-9)
    unbiased = mean_power * (1 + 1 / repeats[:, None]) / np.maximum(effective, 1)
    return np.asarray(convolve1d(unbiased, _NEIGHBOURS, mode="nearest"))


def _denoised(profiles: np.ndarray, variances: np.ndarray) -> np.ndarray:
    harmonics = np.fft.rfft(np.nan_to_num(centred(profiles)))
    powers = convolve1d(np.abs(harmonics) ** 2, _NEIGHBOURS, mode="nearest")
    return np.fft.irfft(harmonics * reliability(powers, variances), profiles.shape[1])
