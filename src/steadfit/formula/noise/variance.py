"""Variance functions, which say how the noise grows with the curve.

Rows are weighted by the fitted curve, since weights from the noisy readings would bias it low.
"""

import math
from typing import Any, ClassVar

import numpy as np

from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.values import NoiseValues

_SMALLEST = 1e-12  # The curve counts as at least this share of its peak, so weights are finite.

#: The kinds of noise among which `loss="auto"` chooses. Older model files store a position here.
CANDIDATES = (
    NoiseValues(),
    NoiseValues(power=1),
    *(NoiseValues(floor=floor, power=1) for floor in np.geomspace(0.003, 1, 15)),
    *(NoiseValues(power=k / 10) for k in range(2, 21) if k != 10),
    *(NoiseValues(tails=tails) for tails in (1, 2, 3, 5, 8)),
)


class VarianceFunction:
    """Even noise, which is the base class of the other variance functions."""

    #: The advice for rows where the curve is defined but the cost is not.
    remedy: ClassVar[str] = "Give the readings in other units"

    def relative_sd(self, fitted: Array, values: NoiseValues) -> Any:
        """Return the noise's standard deviation at these fitted values, up to its scale."""
        return 1.0

    def initial_working(self, batch: Batch) -> Batch:
        """Return the rows weighted by their readings alone, for a search that has no curve yet."""
        return batch

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        """Return a mask of the readings that this noise cannot give, and the reason."""
        return np.zeros(len(y), bool), ""

    def scale_residuals(
        self, residuals: Array, fitted: Array, values: NoiseValues
    ) -> tuple[Array, str, str]:
        """Return residuals scaled to equal spread for a plot, an axis label and a suffix for it."""
        return residuals, "residual", ""


class QuasiLikelihood(VarianceFunction):
    """A variance function with a deviance, whose minimum is where reweighting comes to rest."""

    def unit_deviance(self, y: Array, fitted: Array, values: NoiseValues) -> Array:
        """Return the deviance of each reading of weight 1. It is zero where the curve meets it."""
        raise NotImplementedError


class Proportional(QuasiLikelihood):
    """Multiplicative noise, with a constant coefficient of variation and the gamma deviance."""

    remedy = (
        "A relative error needs each reading to have the curve's sign. If the noise can take a "
        "reading past zero, use " + setting("loss", "squared")
    )

    def relative_sd(self, fitted: Array, values: NoiseValues) -> Array:
        return np.abs(fitted)

    def unit_deviance(self, y: Array, fitted: Array, values: NoiseValues) -> Array:
        excess = (y - fitted) / fitted
        return 2 * (excess - np.log1p(excess))

    def initial_working(self, batch: Batch) -> Batch:
        return batch.reweighted(batch.weighted(1 / np.abs(batch.y)))

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        return y == 0, "a relative error needs values that are not zero"

    def scale_residuals(
        self, residuals: Array, fitted: Array, values: NoiseValues
    ) -> tuple[Array, str, str]:
        return 100 * residuals / np.abs(fitted), "residual, %", " of the curve"


class Chosen(VarianceFunction):
    """Noise whose kind is chosen by likelihood, among the `CANDIDATES`."""

    def relative_sd(self, fitted: Array, values: NoiseValues) -> Array:
        if not np.count_nonzero(values.power):
            return np.ones(np.shape(values.power))
        sizes = np.maximum(np.abs(fitted) / values.peak, _SMALLEST)
        return (values.floor**2 + sizes**2) ** (values.power / 2)

    def scale_residuals(
        self, residuals: Array, fitted: Array, values: NoiseValues
    ) -> tuple[Array, str, str]:
        scaled = residuals / self.relative_sd(fitted, values) / values.scale
        return scaled, "residual / its noise", ""


def kinds_of(values: NoiseValues) -> Array:
    """Return the name of each chosen kind of noise."""
    kinds = {
        "": np.isnan(values.power),  # The group was not fitted.
        "heavy tails": values.tails < math.inf,
        "even plus proportional": values.floor > 0,
        "proportional": values.power == 1,
        "a power of the curve": values.power > 0,
    }
    return np.select([*kinds.values()], [*kinds], "even")


def count_choices(values: NoiseValues) -> Array:
    """Return the parameters that each chosen kind of noise spends. A bare choice counts as half."""
    has_shape = (values.tails < math.inf) | (values.floor > 0) | (values.power % 1 > 0)
    return np.where(has_shape | (values.power > 1), 1.0, 0.5 * (values.power == 1))


EVEN = VarianceFunction()
