"""The families of categories, and of amounts that are often zero."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from steadfit.core.types import Array
from steadfit.mixture.families.family import IndependentFamily

# A component's shares are drawn toward the table's by this many rows a level (Jeffreys' prior).
_ROWS_A_LEVEL = 0.5
# The prior of a component's standardised log amounts: the rows that its mean of 0 and its
# variance are worth, and that variance.
_MEAN_ROWS, _VARIANCE_ROWS, _VARIANCE = 1.0, 4.0, 0.5
# Added to each squared log amount, so that no component collapses onto a round sum.
_LOG_QUANTISATION = 0.02


def _log_shares(stat_sums: Array, shares: Array) -> Array:
    counts = stat_sums + _ROWS_A_LEVEL * len(shares) * shares
    return np.log(counts / counts.sum(axis=1, keepdims=True))


def _dirichlet_evidence(stat_sums: Array, shares: Array) -> float:
    prior = _ROWS_A_LEVEL * len(shares) * shares
    whole = gammaln(prior.sum()) - gammaln(prior.sum() + stat_sums.sum(axis=1))
    return float(whole.sum() + (gammaln(prior + stat_sums) - gammaln(prior)).sum())


@dataclass(frozen=True, eq=False)
class CategoricalFamily(IndependentFamily):
    """Each component has its own shares of the levels. An unknown level counts as empty."""

    name = "categorical"
    stored = "levels", "shares"
    levels: Array
    shares: Array

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        levels, counts = np.unique(values, return_counts=True)
        return [cls(levels, counts / counts.sum())]

    @property
    def width(self) -> int:
        return len(self.levels)

    def statistics(self, values: Array) -> Array:
        return values[:, None] == self.levels

    def natural_params(self, stat_sums: Array) -> Array:
        return _log_shares(stat_sums, self.shares)

    def evidence(self, stat_sums: Array) -> float:
        return _dirichlet_evidence(stat_sums, self.shares)


@dataclass(frozen=True, eq=False)
class ZeroInflatedFamily(IndependentFamily):
    """Each component has its own chance of a zero, and its own log-normal amounts otherwise.

    The statistics are whether a value is zero, whether it is not, and z and z², where z is the
    amount's logarithm less `centre`, over `spread`.
    """

    name = "zero_inflated"
    stored = "shares", "centre", "spread"
    width = 4
    shares: Array
    centre: float
    spread: float

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        logs = np.log(values[values > 0])
        shares = np.array([len(values) - len(logs) + 0.5, len(logs) + 0.5]) / (len(values) + 1)
        return [cls(shares, float(logs.mean()), float(logs.std()) or 1.0)]

    def statistics(self, values: Array) -> Array:
        some = values > 0
        z = some * (np.log(np.where(some, values, 1.0)) - self.centre) / self.spread
        return np.c_[values <= 0, some, z, z * z + _LOG_QUANTISATION * some]

    def log_jacobian(self, values: Array) -> Array:
        return -np.log(np.where(values > 0, values * self.spread, 1.0))

    def natural_params(self, stat_sums: Array) -> Array:
        mean, squares, rows = self._posterior(stat_sums)
        variance, log_shares = squares / rows, _log_shares(stat_sums[:, :2], self.shares)
        log_shares[:, 1] -= 0.5 * (np.log(2 * math.pi * variance) + mean**2 / variance)
        return np.c_[log_shares, mean / variance, -0.5 / variance]

    def evidence(self, stat_sums: Array) -> float:
        n, (_, squares, rows) = stat_sums[:, 1], self._posterior(stat_sums)
        before = math.lgamma(_VARIANCE_ROWS / 2)
        before -= _VARIANCE_ROWS / 2 * math.log(_VARIANCE_ROWS * _VARIANCE)
        after = gammaln(rows / 2) - rows / 2 * np.log(squares)
        amounts = after - before - 0.5 * (np.log1p(n / _MEAN_ROWS) + n * math.log(math.pi))
        return _dirichlet_evidence(stat_sums[:, :2], self.shares) + float(amounts.sum())

    @staticmethod
    def _posterior(stat_sums: Array) -> tuple[Array, Array, Array]:
        """Return the posterior mean of z, the sum of squares about it, and the rows it is worth."""
        _, n, total, squares = stat_sums.T
        mean = total / (n + _MEAN_ROWS)
        return mean, _VARIANCE_ROWS * _VARIANCE + squares - mean * total, _VARIANCE_ROWS + n
