"""Puts each series on its own scale, on which its changes are alike at every level."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import boxcox, inv_boxcox

from steadfit.cascade.forecasting.panel import centred, differences, known_mean, or_typical

_POWERS = np.linspace(0, 1, 5)
# A series with more zeros than this keeps its scale, as a root would bias its mean toward them.
_MOST_ZEROS = 0.1
# A series' choice of power follows the other series' as if by so many more observations.
_BORROWED = 24
# A value under this share of the series' size has no useful logarithm, nor one over its inverse.
_SMALLEST = 1e-12


@dataclass(frozen=True)
class BoxCox:
    """Applies a Box–Cox transformation to each series, after dividing it by its size.

    Near that size a change of 0.01 is then 1% whatever the power, so series can share effects.
    """

    sizes: np.ndarray
    #: Half of the least value above zero. It stands in for a zero, or shifts a series that has one.
    floors: np.ndarray
    shifts: np.ndarray
    powers: np.ndarray

    by_series: ClassVar = ("sizes", "floors", "shifts", "powers")

    @classmethod
    def of(cls, values: np.ndarray, period: int) -> Self:
        """Choose the powers under which each series' seasonal differences are likeliest."""
        sizes = or_typical(known_mean(np.abs(values)))
        relative, every = values / sizes[:, None], np.arange(len(values))[:, None]
        zeros = known_mean(np.where(np.isnan(values), np.nan, values == 0))
        is_amount = ~(values < 0).any(axis=1) & (zeros <= _MOST_ZEROS)
        floors = np.where(relative > 0, relative, 1).min(axis=1) / 2
        shifts = floors * (is_amount & (zeros > 0))
        lag = period if values.shape[1] > 2 * period else 1
        logs = np.log(np.maximum(relative + shifts[:, None], _SMALLEST))
        pairs = (logs[:, lag:] + logs[:, :-lag]) / 2
        costs = np.zeros((len(values), len(_POWERS)))
        for column, power in enumerate(_POWERS):
            trial = cls(sizes, floors, shifts, np.full(len(values), power)).apply(values, every)
            spread = known_mean(np.abs(centred(differences(trial, lag))))
            costs[:, column] = np.log(spread + _SMALLEST) + (1 - power) * known_mean(pairs)
        counts = (~np.isnan(pairs)).sum(axis=1) * is_amount
        costs = counts[:, None] * np.nan_to_num(costs - costs[:, -1:])
        costs += _BORROWED * costs.sum(axis=0) / max(counts.sum(), 1)
        powers = _POWERS[::-1][costs[:, ::-1].argmin(axis=1)]
        return cls(sizes, floors, shifts, np.where(is_amount, powers, 1.0))

    def with_first_values(self, values: np.ndarray, is_new: np.ndarray) -> Self:
        """Return the scale with the sizes of new series. Positive ones keep the typical power."""
        sizes = known_mean(np.abs(values))
        powers = np.where(is_new & (values <= 0).any(axis=1), 1.0, self.powers)
        return replace(self, sizes=np.where(is_new & (sizes > 0), sizes, self.sizes), powers=powers)

    def apply(self, values: np.ndarray, series: Any) -> np.ndarray:
        relative, powers = values / self.sizes[series] + self.shifts[series], self.powers[series]
        positive = np.where(relative <= 0, self.floors[series], relative)
        return np.where(powers == 1, relative - 1, boxcox(positive, powers))


def toward_mean(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return values (rows, k) that undo to the mean of the noise around them, not to its median.

    `scales` has each row's size, shift and power, and the variance of that noise.
    """
    powers, variances = scales.T[2:, :, None]
    roots = np.maximum(1 + powers * values, powers * np.sqrt(variances) + _SMALLEST)
    return np.asarray(values + (1 - powers) * variances / (2 * roots))


def in_units(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Undo the transformation of values (rows, k), given each row's size, shift and power."""
    sizes, shifts, powers = scales.T[:3, :, None]
    lowest, highest = boxcox(_SMALLEST, powers), boxcox(1 / _SMALLEST, powers)
    relative = inv_boxcox(np.clip(values, lowest, highest), powers)
    return np.asarray((np.where(powers == 1, values + 1, relative) - shifts) * sizes)
