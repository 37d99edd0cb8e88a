"""Heavy-tailed noise, which gives outliers less weight: M-estimators, and Student's t."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.distributions import NORMAL, Distribution, Influence
from steadfit.formula.noise.values import NoiseValues

OUTLIER_SCALES = 4.0  # Normal noise goes this far once in 16,000 rows.
_NORMAL_MAD = 0.6744897501960817
LEAST_SCALE = 1e-12  # The least scale, as a share of y, for data that is exact but for outliers.
_NORMAL_TAILS = 1e15  # With so many degrees of freedom, Student's t is normal to all digits.


class HeavyTailed(Distribution):
    """A cost that grows more slowly than the square, beyond `tuning` times the noise's scale."""

    tuning: Any

    def penalty(self, u: Array) -> Array:
        """Return the robust cost ρ(u), where u = |residual| / (tuning · scale). Near 0 it is u²."""
        raise NotImplementedError

    def irls_weight(self, u: Array) -> Array:
        """Return the IRLS weight ρ'(u) / 2u, which multiplies the squared residual."""
        raise NotImplementedError

    def curvature(self, u: Array) -> Array:
        """Return half the second derivative of the penalty."""
        raise NotImplementedError

    def cost(self, z: Array) -> Array:
        return self.tuning**2 * self.penalty(np.abs(z) / self.tuning)

    def influence(self, z: Array) -> Influence:
        u = np.abs(z) / self.tuning
        weight = self.irls_weight(u)
        return Influence(z * weight, weight, self.curvature(u))


class Robust(HeavyTailed):
    """An M-estimator, for noise that is normal but for outliers.

    Each one's tuning constant makes it 95% efficient on normal noise. Its scale is that of the rows
    that are not outliers.
    """

    def limit_cost(self, margin: Array) -> Array:
        """Return the cost of an exact reading with the same normal deviance as the limit."""
        return self.cost(np.sqrt(NORMAL.limit_cost(margin)))

    def deviance(self, z: Array, sides: Array | None) -> Array:
        """Return the deviance under the density that is proportional to exp(−cost / 2)."""
        constant = _log_squared_area(self)
        return self.row_costs(z, sides) + constant * (sides is None or sides == 0)

    def initial_working(self, batch: Batch) -> Batch:
        """Return the rows with likely outliers downweighted, before any curve has been fitted.

        A reading loses weight as it departs from the running median of seven rows along the first
        column.
        """
        order, ranks = batch.sorting(0)
        y, rows = batch.y[order], np.arange(batch.n_rows)
        first, end = batch.per_row(batch.spans).T
        # Seven neighbours, mirrored at each end of the row's own group.
        near = first + np.abs(rows + np.arange(-3, 4)[:, None] - first)
        near = np.maximum(end - 1 - np.abs(end - 1 - near), first)
        departure = np.abs(y - np.partition(y[near], 3, axis=0)[3])
        usual = _upper_medians(batch, np.abs(y[np.minimum(rows + 1, end - 1)] - y), 0)
        usual += LEAST_SCALE * batch.group_max(np.abs(y)) + np.finfo(float).tiny
        weight = 1 / (1 + (departure / batch.per_row(5 * usual)) ** 2)
        return batch.reweighted(batch.weighted(weight[ranks]))


@lru_cache(maxsize=8)
def _log_squared_area(robust: Robust) -> float:
    """Return twice the log of the integral of exp(−cost / 2), over a grid of z = sinh(t)."""
    t = np.linspace(-12, 12, 24_001)
    return 2 * math.log(np.trapezoid(np.exp(-robust.cost(np.sinh(t)) / 2) * np.cosh(t), t))


def robust_scale(batch: Batch, residuals: Array, n_parameters: int) -> Array:
    """Return each group's median absolute deviation, rescaled to estimate a standard deviation."""
    spread = _upper_medians(batch, np.abs(residuals), n_parameters)
    size = batch.group_sum(np.abs(batch.weighted(batch.y))) / batch.sizes
    return np.fmax(spread / _NORMAL_MAD, LEAST_SCALE * size + np.finfo(float).tiny)


def _upper_medians(batch: Batch, values: Array, skipped: int) -> Array:
    """Return each group's median of `values`, less its `skipped` − 1 smallest ones.

    A fit of p parameters can make p residuals zero, which would bias a robust scale low.
    """
    ordered = values[batch.order_by(values)] if len(batch) > 1 else np.sort(values)
    middle = 2 * batch.edges[:-1] + np.minimum(max(skipped - 1, 0), batch.sizes - 1) + batch.sizes
    return (ordered[(middle - 1) // 2] + ordered[middle // 2]) / 2


class Huber(Robust):
    """Huber's loss is the square of a small residual, and grows in proportion to a large one."""

    tuning = 1.345

    def penalty(self, u: Array) -> Array:
        return np.where(u <= 1, u**2, 2 * u - 1)

    def irls_weight(self, u: Array) -> Array:
        return 1 / np.maximum(u, 1)

    def curvature(self, u: Array) -> Array:
        return 1.0 * (u <= 1)


class SoftL1(Robust):
    """The pseudo-Huber loss passes smoothly from the square to the absolute value."""

    tuning = 1.287

    def penalty(self, u: Array) -> Array:
        return 2 * u**2 / (np.hypot(1, u) + 1)

    def irls_weight(self, u: Array) -> Array:
        return 1 / np.hypot(1, u)

    def curvature(self, u: Array) -> Array:
        return self.irls_weight(u) ** 3


class Cauchy(Robust):
    """Cauchy's loss grows as a logarithm, so that a far outlier has almost no influence."""

    tuning = 2.385

    def penalty(self, u: Array) -> Array:
        return np.log1p(u**2)

    def irls_weight(self, u: Array) -> Array:
        return 1 / (1 + u**2)

    def curvature(self, u: Array) -> Array:
        return (2 * self.irls_weight(u) - 1) * self.irls_weight(u)


CAUCHY = Cauchy()


class Bisquare(Robust):
    """Tukey's bisquare (biweight) gives no weight to a residual beyond its tuning constant."""

    tuning = 4.685

    def penalty(self, u: Array) -> Array:
        square = np.minimum(u, 1) ** 2
        return square * (1 - square + square**2 / 3)

    def irls_weight(self, u: Array) -> Array:
        return (1 - np.minimum(u, 1) ** 2) ** 2

    def curvature(self, u: Array) -> Array:
        square = np.minimum(u, 1) ** 2
        return (1 - square) * (1 - 5 * square)

    def deviance(self, z: Array, sides: Array | None) -> Array:
        """Return the deviance under Cauchy's loss, as a cost that is bounded has no density."""
        return CAUCHY.deviance(z, sides)


@dataclass(frozen=True)
class Student(HeavyTailed):
    """Student's t with `tails` degrees of freedom. Its cost is Cauchy's, tuned at √`tails`."""

    tails: Any = _NORMAL_TAILS

    @property
    def tuning(self) -> Any:
        return np.sqrt(self.tails)

    def at(self, values: NoiseValues) -> Self:
        return replace(self, tails=np.minimum(values.tails, _NORMAL_TAILS))

    def of_rows(self, rows: Array) -> Self:
        is_by_row = np.ndim(self.tails) and self.tails.shape[-1] > 1
        return replace(self, tails=self.tails[..., rows]) if is_by_row else self

    def cost(self, z: Array) -> Array:
        return self.tails * np.log1p(z * z / self.tails)

    def irls_weight(self, u: Array) -> Array:
        return CAUCHY.irls_weight(u)

    def curvature(self, u: Array) -> Array:
        return CAUCHY.curvature(u)

    def limit_cost(self, margin: Array) -> Array:
        heavy = -2 * np.log(special.stdtr(self.tails, margin)) / (1 + 1 / self.tails)
        return np.where(self.tails < _NORMAL_TAILS, heavy, NORMAL.limit_cost(margin))

    def deviance(self, z: Array, sides: Array | None) -> Array:
        constant = np.log(self.tails) + 2 * special.betaln(0.5, self.tails / 2)
        exact = sides is None or sides == 0
        return self.row_costs(z, sides) * (1 + 1 / self.tails) + constant * exact

    def quantile(self, normal: Array) -> Array:
        heavy = special.stdtrit(self.tails, special.ndtr(normal))
        return np.where(self.tails < _NORMAL_TAILS, heavy, normal)
