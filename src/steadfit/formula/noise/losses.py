"""What a fit minimises. Each loss is solved as least squares, reweighted until it settles.

Methods take the observed values `y`, the curve `f`, and `w`, which multiplies each residual: 1/σ,
or the root of a row's weight.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import ndimage, special, stats

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch

_NORMAL_MAD = 0.6744897501960817
_LEAST_COUNT = 1e-10  # Keeps the weight of a bin that is expected to be empty finite.
_LEAST_SCALE = 1e-12  # Relative to y, for data that is exact but for its outliers.


@dataclass(frozen=True)
class Loss:
    """Least squares, and the base of the other losses."""

    name: ClassVar[str] = "squared"
    #: Whether the loss itself says how large the noise is.
    sets_variance: ClassVar[bool] = False

    def cost(self, y: Array, f: Array, w: Any) -> Array:
        """Each row's share of what is minimised."""
        return ((y - f) * w) ** 2

    def weights(self, y: Array, f: Array, w: Any) -> Any:
        """What multiplies each residual in a least-squares step that lowers the cost."""
        return w / self.scatter(f)

    def scatter(self, f: Array) -> Any:
        """How the noise grows with the curve."""
        return 1.0

    def first_weights(self, batch: Batch) -> Array:
        """Weights from the data alone, for a search that has no curve yet."""
        return batch.weighted(np.ones_like(batch.y) / self.scatter(batch.y))

    def rescaled(self, batch: Batch, f: Array, n_parameters: int) -> Self:
        """The loss with its scale, if it has one, estimated from each group's residuals."""
        return self

    def refusal(self, y: Array) -> tuple[Array, str]:
        """The observed values that this loss cannot take, and why."""
        return np.zeros(len(y), bool), ""

    def band(self, f: Array, curve_variance: Array, noise: Array, quantile: float) -> Array:
        """Bounds (n, 2) for a new reading, given the variances of the curve and of the noise."""
        reach = quantile * np.sqrt(curve_variance + noise * self.scatter(f) ** 2)
        return np.column_stack([f - reach, f + reach])


@dataclass(frozen=True)
class Relative(Loss):
    """Noise in proportion to the curve. Dividing by the data would bias the fit low."""

    name: ClassVar[str] = "relative"

    def cost(self, y: Array, f: Array, w: Any) -> Array:
        excess = (y - f) / f
        return 2 * (excess - np.log1p(excess)) * w**2  # The gamma deviance.

    def scatter(self, f: Array) -> Array:
        return np.abs(f)

    def refusal(self, y: Array) -> tuple[Array, str]:
        return y == 0, "a relative error needs values that are not zero"


@dataclass(frozen=True)
class Poisson(Loss):
    """The likelihood of counts. Its cost is the deviance."""

    name: ClassVar[str] = "poisson"
    sets_variance: ClassVar[bool] = True

    def cost(self, y: Array, f: Array, w: Any) -> Array:
        # The absolute value holds the curve at zero where empty bins would pull it below.
        return 2 * np.where(y == 0, np.abs(f), special.kl_div(y, f)) * w**2

    def scatter(self, f: Array) -> Array:
        return np.sqrt(np.maximum(np.abs(f), _LEAST_COUNT))

    def first_weights(self, batch: Batch) -> Array:
        return batch.weighted(1 / np.sqrt(batch.y + 1))

    def refusal(self, y: Array) -> tuple[Array, str]:
        return y < 0, "a count cannot be negative"

    def band(self, f: Array, curve_variance: Array, noise: Array, quantile: float) -> Array:
        """Whole counts, from a negative binomial that also carries the curve's own error."""
        mean = np.maximum(f, _LEAST_COUNT)
        extra = np.maximum(curve_variance, 1e-9 * mean)
        tails = special.ndtr([[-quantile], [quantile]])
        return stats.nbinom.ppf(tails, mean**2 / extra, mean / (mean + extra)).T


@dataclass(frozen=True)
class Robust(Loss):
    """A loss that gives outliers less say. `scale` is the spread of the other rows' residuals."""

    #: Where the loss bends, in scales. Each value is 95% efficient on normal noise.
    bend: ClassVar[float]

    scale: Any = 1.0  # One number, or one for each row.

    def penalty(self, u: Array) -> Array:
        """The cost of a residual of `u` bends. It is u² for a small one."""
        raise NotImplementedError

    def say(self, u: Array) -> Array:
        """The weight of such a residual's square: the slope of the penalty, over 2u."""
        raise NotImplementedError

    def curvature(self, u: Array) -> Array:
        """Half the second derivative of the penalty."""
        raise NotImplementedError

    def bends(self, y: Array, f: Array, w: Any) -> Array:
        return np.abs(y - f) * w / (self.bend * self.scale)

    def cost(self, y: Array, f: Array, w: Any) -> Array:
        return self.penalty(self.bends(y, f, w)) * (self.bend * self.scale) ** 2

    def weights(self, y: Array, f: Array, w: Any) -> Array:
        return w * np.sqrt(self.say(self.bends(y, f, w)))

    def first_weights(self, batch: Batch) -> Array:
        """Nearly ignore the rows that stand far out from their neighbours."""
        order, ranks = batch.sorting(0)
        y = batch.y[order]
        departure = np.abs(y - ndimage.median_filter(y, size=7, mode="mirror"))
        usual = batch.per_row(_upper_medians(batch, np.abs(np.diff(y, append=y[-1])), 0))
        usual += _LEAST_SCALE * np.abs(y).max() + np.finfo(float).tiny
        return batch.weighted(1 / (1 + (departure / (5 * usual)) ** 2)[ranks])

    def rescaled(self, batch: Batch, f: Array, n_parameters: int) -> Self:
        spread = _upper_medians(batch, np.abs(batch.weighted(batch.y - f)), n_parameters)
        size = batch.per_group(np.abs(batch.weighted(batch.y))) / batch.sizes
        scale = np.fmax(spread / _NORMAL_MAD, _LEAST_SCALE * size + np.finfo(float).tiny)
        return replace(self, scale=float(scale[0]) if len(scale) == 1 else batch.per_row(scale))


def _upper_medians(batch: Batch, values: Array, skipped: int) -> Array:
    """Each group's median, without the few smallest values, which a fit can make zero."""
    groups = batch.per_row(np.arange(len(batch.sizes)))
    ordered = values[np.lexsort([values, groups])] if groups[-1] else np.sort(values)
    middle = 2 * batch.edges[:-1] + np.minimum(max(skipped - 1, 0), batch.sizes - 1) + batch.sizes
    return (ordered[(middle - 1) // 2] + ordered[middle // 2]) / 2


@dataclass(frozen=True)
class Huber(Robust):
    name: ClassVar[str] = "huber"
    bend: ClassVar[float] = 1.345

    def penalty(self, u: Array) -> Array:
        return np.where(u <= 1, u**2, 2 * u - 1)

    def say(self, u: Array) -> Array:
        return 1 / np.maximum(u, 1)

    def curvature(self, u: Array) -> Array:
        return 1.0 * (u <= 1)


@dataclass(frozen=True)
class SoftL1(Robust):
    name: ClassVar[str] = "soft_l1"
    bend: ClassVar[float] = 1.287

    def penalty(self, u: Array) -> Array:
        return 2 * u**2 / (np.hypot(1, u) + 1)

    def say(self, u: Array) -> Array:
        return 1 / np.hypot(1, u)

    def curvature(self, u: Array) -> Array:
        return self.say(u) ** 3


@dataclass(frozen=True)
class Cauchy(Robust):
    name: ClassVar[str] = "cauchy"
    bend: ClassVar[float] = 2.385

    def penalty(self, u: Array) -> Array:
        return np.log1p(u**2)

    def say(self, u: Array) -> Array:
        return 1 / (1 + u**2)

    def curvature(self, u: Array) -> Array:
        return (2 * self.say(u) - 1) * self.say(u)


@dataclass(frozen=True)
class Bisquare(Robust):
    name: ClassVar[str] = "bisquare"
    bend: ClassVar[float] = 4.685

    def penalty(self, u: Array) -> Array:
        square = np.minimum(u, 1) ** 2
        return square * (1 - square + square**2 / 3)

    def say(self, u: Array) -> Array:
        return (1 - np.minimum(u, 1) ** 2) ** 2

    def curvature(self, u: Array) -> Array:
        square = np.minimum(u, 1) ** 2
        return (1 - square) * (1 - 5 * square)


SQUARED = Loss()
LOSSES = {
    loss.name: loss
    for loss in (SQUARED, Relative(), Poisson(), Huber(), SoftL1(), Cauchy(), Bisquare())
}
