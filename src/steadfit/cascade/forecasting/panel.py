"""Rows as observations of series at whole steps, and the sums that are taken over each series."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# An estimate is shrunk all the way to its prior unless its square exceeds so many variances.
_SHRINKAGE = 2.5


@dataclass(frozen=True)
class Observations:
    """Holds each row's series, step and other columns `X`, and its target `y` if that is known."""

    series: np.ndarray
    steps: np.ndarray
    X: np.ndarray
    y: np.ndarray

    def take(self, rows: Any) -> "Observations":
        return Observations(self.series[rows], self.steps[rows], self.X[rows], self.y[rows])

    def with_target(self, y: np.ndarray) -> "Observations":
        return replace(self, y=y)

    def panel(self, n_series: int) -> np.ndarray:
        """Return the targets as (series, steps), with NaN in a gap and the mean of duplicates."""
        width = int(self.steps.max(initial=0)) + 1
        cells, size = self.series * width + self.steps, n_series * width
        totals, counts = np.bincount(cells, self.y, size), np.bincount(cells, None, size)
        return (totals / np.where(counts, counts, np.nan)).reshape(n_series, width)

    def since(self, latest: np.ndarray) -> np.ndarray:
        """Return the panel in which each series begins just after its step in `latest`."""
        return replace(self, steps=self.steps - latest[self.series] - 1).panel(len(latest))


def lengths_of(values: np.ndarray) -> np.ndarray:
    """Return the number of steps in each series up to its last value."""
    return np.asarray((~np.isnan(values) * np.arange(1, values.shape[1] + 1)).max(axis=1))


def slid(window: np.ndarray, later: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return each series' window of values, moved on by its length of the `later` ones."""
    places = lengths[:, None] + np.arange(window.shape[1])
    return np.take_along_axis(np.hstack([window, later]), places, axis=1)


def known_mean(values: np.ndarray, axis: int = -1, weights: Any = 1.0) -> np.ndarray:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    mass = (~np.isnan(values) * weights).sum(axis)
    return np.asarray(np.nansum(values * weights, axis) / np.where(mass, mass, np.nan))


def differences(values: np.ndarray, lag: int) -> np.ndarray:
    return np.asarray(values[:, lag:] - values[:, :-lag])


def centred(values: np.ndarray) -> np.ndarray:
    return np.asarray(values - known_mean(values)[:, None])


def typical(values: np.ndarray) -> np.ndarray:
    """Return the median over the series, which lie along the first axis, or 0 if none is known."""
    return np.nanmedian(np.where(np.isnan(values).all(axis=0), 0, values), axis=0)


def or_typical(sizes: np.ndarray) -> np.ndarray:
    """Return each series' size of something, with the typical one where it is unknown or zero."""
    sizes = np.where(sizes > 0, sizes, np.nan)
    return np.where(sizes > 0, sizes, typical(sizes) or 1.0)


def reliability(squares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the share of each estimate to keep, given its square, by the non-negative garrote."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.clip(1 - _SHRINKAGE * variances / squares, 0, 1))


def shrunk(estimates: np.ndarray, variances: np.ndarray, prior: Any = 0.0) -> np.ndarray:
    """Return estimates that are moved toward the `prior` as far as their variances allow."""
    gaps = np.nan_to_num(estimates - prior)
    return np.asarray(prior + gaps * reliability(gaps**2, variances))
