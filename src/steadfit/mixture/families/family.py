"""The families of distributions that a column may follow.

A column's values arrive as floats: numbers as they are, and text as the number of its level. A
family turns them into something that EM can sum, in one of two ways.

A *transformed* family gives one score a row. Within a component, the scores of all such columns are
jointly Gaussian or Student's t, so these columns may be correlated.

An *independent* family is an exponential family, as in latent class analysis. It gives a few
sufficient statistics a row, such as a 1 for its category, and its log density is those times the
component's natural parameters. Within a component it is independent of the other columns.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import boxcox, gammaln, ndtri

from steadfit.core.types import Array

# Powers of a positive value, and powers of the distance from an origin just beyond the values.
_POWERS, _SHIFTED_POWERS = (0.0, 0.5, 0.25, -0.5, -1.0, 2.0), (0.0, 1 / 3)
# How far beyond the values that origin lies, as a share of the way from their end to their median.
_MARGINS = (0.02, 0.2, 1.0)
# A component's shares are drawn toward the table's by this many rows a level (Jeffreys' prior).
_ROWS_A_LEVEL = 0.5
# The prior on a component's standardised log amounts: the strengths, in rows, of the prior mean
# (0) and of the prior variance, and then the prior variance itself.
_MEAN_ROWS, _VARIANCE_ROWS, _VARIANCE = 1.0, 4.0, 0.5
# Added to each squared log amount, so that no component collapses onto a round sum.
_LOG_QUANTISATION = 0.02


class Family(ABC):
    """A kind of distribution for one column. Each is a dataclass, saved as its fields in order."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def options(cls, values: Array) -> Sequence[Self]:
        """Return candidate instances of this family for the values, such as one for each power."""

    def log_jacobian(self, values: Array) -> Array:
        """Return each value's log Jacobian, which converts a log density to the user's units."""
        return np.zeros(len(values))


class TransformedFamily(Family):
    #: How many of its parameters are fitted, for the ranking to charge.
    n_fitted: ClassVar[int] = 0

    @abstractmethod
    def scores(self, values: Array) -> Array:
        """Return the values' scores: an increasing transform, in which an empty cell stays NaN."""

    def resolution(self, distinct: Array, counts: Array, step: float) -> float:
        """Return the width that a rounding `step` of the values has after the transform.

        It is a root mean square over the `distinct` values, weighted toward the most repeated.
        """
        widths = self.scores(distinct + step / 2) - self.scores(distinct - step / 2)
        return float(np.sqrt(np.average(widths**2, weights=counts**2)))


def transformed_among(families: Mapping[int, Family]) -> dict[int, TransformedFamily]:
    """Return the `TransformedFamily` entries among the columns' families."""
    return {j: one for j, one in families.items() if isinstance(one, TransformedFamily)}


class IndependentFamily(Family):
    @property
    @abstractmethod
    def width(self) -> int:
        """The number of sufficient statistics that encode one value."""

    @abstractmethod
    def statistics(self, values: Array) -> Array:
        """Return the sufficient statistics (n, width), which are all zero for an empty cell."""

    @abstractmethod
    def natural_params(self, stat_sums: Array) -> Array:
        """Take the M-step: return natural parameters (k, width) from the summed statistics."""

    @abstractmethod
    def evidence(self, stat_sums: Array) -> float:
        """Return the log marginal likelihood of the rows that have these summed statistics."""


class IndependentColumns(NamedTuple):
    """The families of the independent columns, whose statistics lie side by side in one array."""

    families: tuple[IndependentFamily, ...] = ()

    def spans(self) -> Iterator[tuple[IndependentFamily, slice]]:
        end = 0
        for family in self.families:
            yield family, slice(end, end := end + family.width)

    def natural_params(self, stat_sums: Array) -> Array:
        return np.hstack(
            [family.natural_params(stat_sums[:, span]) for family, span in self.spans()]
        )

    def evidence(self, stat_sums: Array) -> float:
        return sum(family.evidence(stat_sums[:, span]) for family, span in self.spans())


NO_INDEPENDENT = IndependentColumns()


@dataclass(frozen=True)
class GaussianFamily(TransformedFamily):
    name = "gaussian"

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        return [cls()]

    def scores(self, values: Array) -> Array:
        return values


class StudentFamily(GaussianFamily):
    """Student's t. The transformed columns of a mixture share their degrees of freedom."""

    name = "student"


@dataclass(frozen=True)
class SkewedFamily(TransformedFamily):
    """A skewed column, made Gaussian by the Box-Cox transform of (value - origin) / unit.

    A negative unit suits a left tail. Nearer to the origin than `edge` units, the transform goes on
    as a straight line, so that a new row may have any value.
    """

    name = "skewed"
    n_fitted = 1
    power: float
    origin: float
    unit: float
    edge: float

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        low, middle, high = np.quantile(values, [0, 0.5, 1])
        choices = [(power, 0.0, low) for power in _POWERS if low > 0]
        for end in (low, high):
            reach = middle - end or values.mean() - end
            choices += [(p, end - m * reach, end) for p in _SHIFTED_POWERS for m in _MARGINS]
        return [
            cls(power, origin, middle - origin, (end - origin) / (middle - origin))
            for power, origin, end in choices
            if end != origin
        ]

    def scores(self, values: Array) -> Array:
        ratios = (values - self.origin) / self.unit
        clipped = np.maximum(ratios, self.edge)
        curved = boxcox(clipped, self.power) + (ratios - clipped) * self.edge ** (self.power - 1)
        return np.sign(self.unit) * curved

    def log_jacobian(self, values: Array) -> Array:
        clipped = np.maximum((values - self.origin) / self.unit, self.edge)
        return (self.power - 1) * np.log(clipped) - np.log(abs(self.unit))


class CountFamily(SkewedFamily):
    """A column of counts, made Gaussian by a variance-stabilising power transform.

    That is a square root for Poisson counts, and nearer to a logarithm for those that vary more.
    """

    name = "count"

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        return [cls(power, -1.0, 1.0, 0.5) for power in (0.5, 0.0, 0.25, 1.0)]


@dataclass(frozen=True)
class BoundedFamily(TransformedFamily):
    """A column that fills a range, as percentages do, made Gaussian by the probit transform.

    Within `edge` of either end, the transform goes on as a straight line.
    """

    name = "bounded"
    n_fitted = 2
    low: float
    span: float
    edge: float

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        edge = max(0.5 / len(np.unique(values)), 0.005)
        span = np.ptp(values) / (1 - 2 * edge)
        return [cls(values.min() - edge * span, span, edge)]

    def _parts(self, values: Array) -> tuple[Array, Array, Array]:
        places = (values - self.low) / self.span
        clipped = places.clip(self.edge, 1 - self.edge)
        quantiles = ndtri(clipped)
        return quantiles, places - clipped, np.sqrt(2 * np.pi) * np.exp(quantiles**2 / 2)

    def scores(self, values: Array) -> Array:
        quantiles, beyond, slopes = self._parts(values)
        return quantiles + beyond * slopes

    def log_jacobian(self, values: Array) -> Array:
        return np.log(self._parts(values)[2] / self.span)


@dataclass(frozen=True, eq=False)
class OrdinalFamily(TransformedFamily):
    """An ordinal column, such as a rating, with its levels as equal steps on a latent scale."""

    name = "ordinal"
    levels: Array

    @classmethod
    def options(cls, values: Array) -> Sequence[Self]:
        return [cls(np.unique(values))]

    def scores(self, values: Array) -> Array:
        return np.interp(values, self.levels, np.arange(len(self.levels)))

    def resolution(self, distinct: Array, counts: Array, step: float) -> float:
        return 1.0


def _log_shares(stat_sums: Array, shares: Array) -> Array:
    counts = stat_sums + _ROWS_A_LEVEL * len(shares) * shares
    return np.log(counts / counts.sum(axis=1, keepdims=True))


def _dirichlet_evidence(stat_sums: Array, shares: Array) -> float:
    prior = _ROWS_A_LEVEL * len(shares) * shares
    whole = gammaln(prior.sum()) - gammaln(prior.sum() + stat_sums.sum(axis=1))
    return float(whole.sum() + (gammaln(prior + stat_sums) - gammaln(prior)).sum())


@dataclass(frozen=True, eq=False)
class CategoricalFamily(IndependentFamily):
    """A categorical column, with level probabilities for each component. A new level is missing."""

    name = "categorical"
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
    """A zero-inflated column: each component has a probability of zero, and a log-normal above.

    The sufficient statistics are whether a value is zero, whether it is not, and z and z², where z
    = (log(value) - centre) / spread.
    """

    name = "zero_inflated"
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
        return np.column_stack([log_shares, mean / variance, -0.5 / variance])

    def evidence(self, stat_sums: Array) -> float:
        n, (_, squares, rows) = stat_sums[:, 1], self._posterior(stat_sums)
        before = math.lgamma(_VARIANCE_ROWS / 2)
        before -= _VARIANCE_ROWS / 2 * math.log(_VARIANCE_ROWS * _VARIANCE)
        after = gammaln(rows / 2) - rows / 2 * np.log(squares)
        amounts = after - before - 0.5 * (np.log1p(n / _MEAN_ROWS) + n * math.log(math.pi))
        return _dirichlet_evidence(stat_sums[:, :2], self.shares) + float(amounts.sum())

    @staticmethod
    def _posterior(stat_sums: Array) -> tuple[Array, Array, Array]:
        """Return the log amounts' posterior mean, sum of squares and degrees of freedom (k,)."""
        _, n, total, squares = stat_sums.T
        mean = total / (n + _MEAN_ROWS)
        return mean, _VARIANCE_ROWS * _VARIANCE + squares - mean * total, _VARIANCE_ROWS + n


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(GaussianFamily, StudentFamily, SkewedFamily, CountFamily, BoundedFamily, OrdinalFamily),
        *(CategoricalFamily, ZeroInflatedFamily),
    )
}
