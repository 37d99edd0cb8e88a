"""Counts and proportions, whose distribution fixes their variance function as well.

A row's squared weight is the number of times that it counts, which for a proportion is its trials.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.distributions import Distribution, Influence
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import QuasiLikelihood

_LEAST_MEAN = 1e-10  # Keeps the weight of a bin that is expected to be empty finite.
_MOST_COUNT = 1e12  # Well below 2⁵³, beyond which floats no longer hold every whole number.
CERTAIN = 1e-8  # A probability this near 0 or 1 has no logit worth the name.
#: Readings of less than this dispersion are hardly counts. Real counts that drift can show half.
NARROW = 0.25
_WHOLE = 1e-9  # A limit this near a whole number is that number.


class Counts(Distribution, QuasiLikelihood):
    """A distribution of counts. Beside drift or errors in x, only its variance function is used."""

    #: Whether a fit scales its variance by a dispersion, when the rows scatter more than it allows.
    has_dispersion: ClassVar[bool] = True
    remedy = "Counts need a curve above zero, so add a constant background"

    def log_mass(self, batch: Batch, mean: Array, values: NoiseValues) -> Array:
        """Return the log of the probability of each reading."""
        raise NotImplementedError

    def log_tail(self, batch: Batch, mean: Array, values: NoiseValues, sides: Array) -> Array:
        """Return the log of the probability of a count strictly beyond each reading."""
        raise NotImplementedError

    def link_slope(self, mean: Array) -> Array:
        """Return the change in the mean for a unit of its link, which is here its logarithm."""
        return np.maximum(mean, _LEAST_MEAN)

    def moved(self, mean: Array, change: Any) -> Array:
        """Return the mean after a change in its link, which cannot take it out of range."""
        return self.link_slope(mean) * np.exp(change)

    def is_certain(self, mean: Array) -> Array:
        """Return a mask of the means that allow only one count."""
        return mean == 0

    def count_variance(self, batch: Batch, mean: Array) -> Array:
        """Return the variance of each row's count. One that is small is far from normal."""
        return mean

    def count_deviance(
        self, batch: Batch, mean: Array, values: NoiseValues, sides: Array | None
    ) -> Array:
        """Return minus twice each row's log-likelihood, whether it is exact or censored."""
        logs = self.log_mass(batch, mean, values)
        if sides is None:
            return -2 * logs
        tails = self.log_tail(batch, mean, values, sides)
        # A tail that underflows is all but equal to its first term.
        return -2 * np.where((sides == 0) | (tails == -np.inf), logs, tails)

    def limit_influence(
        self, batch: Batch, mean: Array, values: NoiseValues, sides: Array
    ) -> Influence:
        """Return the derivatives of the cost of censored counts, in units of their noise."""

        def cost(change: Any) -> Array:
            deviance = self.count_deviance(batch, self.moved(mean, sides * change), values, sides)
            return deviance / batch.weighted(1.0) ** 2

        slope = self.link_slope(mean)
        found = Influence.of_limits(cost, np.minimum(np.abs(batch.y - mean) / slope, 1), sides)
        unit = slope / self.relative_sd(mean, values)
        return Influence(batch.weighted(found.score / unit), *(one / unit**2 for one in found[1:]))

    def band(
        self, mean: Array, variance: Array, noise: Array, values: NoiseValues, z: Any
    ) -> Array:
        """Return prediction intervals (n, 2) in whole counts, by a negative binomial distribution.

        Its variance is that of a count plus the `variance` of the fitted curve. `z` is the normal
        quantile of the level.
        """
        from scipy.stats import nbinom  # Slow to import, and needed only here.

        mean = np.maximum(mean, _LEAST_MEAN)
        extra = variance + ((values.scale * self.relative_sd(mean, values)) ** 2 - mean)
        extra = np.maximum(extra, 1e-9 * mean)
        tails = special.ndtr(np.array([[-1], [1]]) * z)
        # SciPy's search for a huge count never ends. The distribution is then a gamma one.
        scale = 1 + extra / mean
        ends = special.gammaincinv(mean / scale, tails) * scale
        countable = (ends.max(axis=0) < _MOST_COUNT) & (mean < _MOST_COUNT)
        size = np.where(countable, mean**2 / extra, np.nan)
        ends = np.where(countable, nbinom.ppf(tails, size, mean / (mean + extra)), ends.round())
        # If the curve's error dwarfs its value, the distribution piles up at zero, below the curve.
        reach = np.floor(mean + z * np.sqrt(mean + extra))
        ends[1] = np.where(variance > mean**2, np.maximum(ends[1], reach), ends[1])
        return ends.T

    def initial_working(self, batch: Batch) -> Batch:
        return batch.reweighted(batch.weighted(1 / np.sqrt(batch.y + 1)))

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        return y < 0, "a count cannot be negative"

    def scale_residuals(
        self, residuals: Array, fitted: Array, values: NoiseValues
    ) -> tuple[Array, str, str]:
        return residuals / self.relative_sd(fitted, values), "residual / its noise", ""


def _last_below(limits: Array, sides: Array) -> Array:
    """Return the greatest count that lies below each cut: 4 for "<5", and 5 for ">5"."""
    return np.where(sides < 0, np.ceil(limits - _WHOLE) - 1, np.floor(limits + _WHOLE))


class Poisson(Counts):
    """Counts whose variance equals their mean."""

    def relative_sd(self, fitted: Array, values: NoiseValues) -> Array:
        return np.sqrt(np.maximum(np.abs(fitted), _LEAST_MEAN))

    def unit_deviance(self, y: Array, fitted: Array, values: NoiseValues) -> Array:
        # The absolute value holds the curve at zero where empty bins would pull it below.
        return 2 * np.where(y == 0, np.abs(fitted), special.kl_div(y, fitted))

    def log_mass(self, batch: Batch, mean: Array, values: NoiseValues) -> Array:
        y = batch.y
        saturated = special.xlogy(y, y) - y - special.gammaln(y + 1)
        return batch.weighted(1.0) ** 2 * (saturated - self.unit_deviance(y, mean, values) / 2)

    def log_tail(self, batch: Batch, mean: Array, values: NoiseValues, sides: Array) -> Array:
        shape, mean = _last_below(batch.y, sides) + 1, self.link_slope(np.abs(mean))
        tail = np.where(sides < 0, special.gammaincc(shape, mean), special.gammainc(shape, mean))
        return batch.weighted(1.0) ** 2 * np.log(tail)

    def scale_residuals(
        self, residuals: Array, fitted: Array, values: NoiseValues
    ) -> tuple[Array, str, str]:
        return residuals / np.sqrt(fitted), "residual / √curve", ""


class NegativeBinomial(Counts):
    """Counts whose variance is μ + μ²/θ, with θ fitted by maximum likelihood."""

    has_dispersion = False

    def relative_sd(self, fitted: Array, values: NoiseValues) -> Array:
        mean = np.maximum(np.abs(fitted), _LEAST_MEAN)
        return np.sqrt(mean + values.inverse_theta * mean**2)

    def unit_deviance(self, y: Array, fitted: Array, values: NoiseValues) -> Array:
        mean, theta = np.where(y == 0, np.abs(fitted), fitted), 1 / values.inverse_theta
        gamma_part = (y + theta) * np.log1p((y - mean) / (mean + theta))
        return 2 * (special.rel_entr(y, mean) - gamma_part)

    def log_mass(self, batch: Batch, mean: Array, values: NoiseValues) -> Array:
        y, theta, mean = batch.y, 1 / values.inverse_theta, np.abs(mean)
        ways = -special.betaln(y + 1, theta) - np.log(y + theta)
        logs = ways + special.xlogy(y, mean / (mean + theta)) - theta * np.log1p(mean / theta)
        return batch.weighted(1.0) ** 2 * logs

    def log_tail(self, batch: Batch, mean: Array, values: NoiseValues, sides: Array) -> Array:
        mean, theta = self.link_slope(np.abs(mean)), 1 / values.inverse_theta
        tail = _beta_tail(_last_below(batch.y, sides) + 1, theta, mean / (mean + theta), sides)
        return batch.weighted(1.0) ** 2 * np.log(tail)


def _beta_tail(a: Array, b: Array, x: Array, sides: Array) -> Array:
    """Return the incomplete beta function on the upper side, and its complement on the lower."""
    return np.where(sides < 0, special.betainc(b, a, 1 - x), special.betainc(a, b, x))


class Binomial(Counts):
    """The proportion of successes in a row's trials. A response of 0 or 1 has one trial."""

    remedy = "A proportion needs a curve between 0 and 1"

    def link_slope(self, mean: Array) -> Array:
        inside = _inside(mean)
        return inside * (1 - inside)

    def moved(self, mean: Array, change: Any) -> Array:
        return special.expit(special.logit(_inside(mean)) + change)

    def relative_sd(self, fitted: Array, values: NoiseValues) -> Array:
        return np.sqrt(self.link_slope(fitted))

    def is_certain(self, mean: Array) -> Array:
        return (mean == 0) | (mean == 1)

    def count_variance(self, batch: Batch, mean: Array) -> Array:
        return batch.weighted(1.0) ** 2 * self.link_slope(mean)

    def unit_deviance(self, y: Array, fitted: Array, values: NoiseValues) -> Array:
        inside = _inside(fitted)
        # Beyond 0 and 1 it goes on as a steep parabola, which leads a stray curve back.
        beyond = (inside - fitted) * (2 * y - fitted - inside) / self.link_slope(fitted)
        return 2 * (special.kl_div(y, inside) + special.kl_div(1 - y, 1 - inside)) + beyond

    def log_mass(self, batch: Batch, mean: Array, values: NoiseValues) -> Array:
        y, trials = batch.y, batch.weighted(1.0) ** 2
        ways = -special.betaln(trials * y + 1, trials * (1 - y) + 1) - np.log1p(trials)
        entropy = special.entr(y) + special.entr(1 - y)
        return ways - trials * (entropy + self.unit_deviance(y, mean, values) / 2)

    def log_tail(self, batch: Batch, mean: Array, values: NoiseValues, sides: Array) -> Array:
        trials = batch.weighted(1.0) ** 2
        last = _last_below(trials * batch.y, sides)
        return np.log(_beta_tail(last + 1, trials - last, _inside(mean), sides))

    def initial_working(self, batch: Batch) -> Batch:
        """Return the rows with half a success and half a failure added, so a start stays inside."""
        trials = batch.weighted(1.0) ** 2
        shrunk = (trials * batch.y + 0.5) / (trials + 1)
        return replace(batch, y=shrunk).reweighted(batch.weighted(self.link_slope(shrunk) ** -0.5))

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        return (y < 0) | (y > 1), "a proportion must lie between 0 and 1"

    def confidence_band(self, fitted: Array, reach: Array) -> Array:
        """Return the interval that is symmetric in the logit, and so stays between 0 and 1."""
        change = np.outer(reach / self.link_slope(fitted), [-1, 1])
        linear = np.clip(super().confidence_band(fitted, reach), 0, 1)
        is_inside = (fitted > CERTAIN) & (fitted < 1 - CERTAIN)
        return np.where(is_inside[:, None], self.moved(fitted[:, None], change), linear)

    def band(
        self, mean: Array, variance: Array, noise: Array, values: NoiseValues, z: Any
    ) -> Array:
        """Return prediction intervals (n, 2) by the beta distribution of that mean and variance.

        `noise` is the dispersion over the new row's trials.
        """
        inside, tails = _inside(mean), special.ndtr(np.array([[-1], [1]]) * z)
        size = np.maximum(1 / (noise + variance / self.link_slope(mean)) - 1, CERTAIN)
        ends = special.betaincinv(size * inside, size * (1 - inside), tails)
        # An end within half a trial of none or of all takes that outcome in.
        is_extreme = np.minimum(ends, 1 - ends) <= noise / values.scale**2 / 2
        ends = np.where(is_extreme, ends.round(), ends)
        mean = np.clip(mean, 0, 1)
        return np.column_stack([np.minimum(ends[0], mean), np.maximum(ends[1], mean)])


def _inside(probability: Array) -> Array:
    return np.clip(probability, _LEAST_MEAN, 1 - _LEAST_MEAN)
