"""The base class of all losses, and the squared, relative and Poisson losses.

Every loss is minimised by iteratively reweighted least squares (IRLS). It hands the solver *working
rows*: readings and weights whose least-squares step lowers the loss.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.cells import numbers
from steadfit.core.findings import Finding
from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation

_LEAST_COUNT = 1e-10  # Keeps the weight of a bin that is expected to be empty finite.
_MOST_COUNT = 1e12  # Well below 2⁵³, beyond which floats no longer hold every whole number.
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

#: A mask of the groups that have a finding, and the finding or a function from a group to it.
GroupFinding = tuple[Array, Finding | Callable[[int], Finding]]


class Likelihood(NamedTuple):
    """The sums from which each group's log-likelihood follows, each of shape (groups,)."""

    n_rows: Array
    cost: Array
    squares: Array  # The sum of the squared working residuals.
    log_factors: Array


@dataclass(frozen=True)
class Loss:
    """Ordinary least squares, and the base class of the other losses.

    A *trial* is the curve evaluated at some parameters. A loss that estimates something from the
    residuals, such as a scale, does so in `adapt`, which returns a copy that holds the estimate.
    """

    name: ClassVar[str] = "squared"
    #: Whether the loss is ordinary least squares, so that nothing needs to be reweighted.
    is_plain: ClassVar[bool] = True
    #: Whether its cost is the likelihood itself, which a profile must then follow.
    is_likelihood: ClassVar[bool] = False
    #: Whether the weighted residuals still show the noise's scatter, as a lack-of-fit test needs.
    keeps_scatter: ClassVar[bool] = True
    #: Whether a chunk's cost needs no other rows, so that a table can be streamed.
    streams: ClassVar[bool] = True
    #: Whether its weights can favour another minimum, so that the search is run again with them.
    needs_second_search: ClassVar[bool] = True
    #: Whether it evaluates the curve at shifted x, and whether it allows random effects.
    shifts_x: ClassVar[bool] = False
    allows_random_effects: ClassVar[bool] = True
    #: What its cost is called where the noise's size is known: in data, and in a sentence.
    statistic: ClassVar[tuple[str, str]] = ("chi2", "χ²")
    #: A cause of too large a statistic other than a poor formula, and the advice for that cause.
    excess: ClassVar[tuple[str, str]] = (
        "sigma is too small",
        "Set " + setting("absolute_sigma", False),
    )
    #: The advice for rows where the curve is defined but the cost is not.
    remedy: ClassVar[str] = "Give the readings in other units"

    @property
    def title(self) -> str:
        """The name of this loss in a message."""
        return setting("loss", self.name)

    @property
    def columns(self) -> list[str]:
        """The columns that this loss reads beside the response."""
        return []

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        """Return the readings (n,), and the loss's auxiliary values (n, k), such as censoring."""
        return numbers(frame[observed]), np.empty((len(frame), 0))

    def flip_sides(self, auxiliary: Array, rises: Array) -> Array:
        """Swap upper and lower censoring limits where the left side falls with y, as 1/y does."""
        return auxiliary

    def is_exact(self, batch: Batch) -> Array | bool:
        """Return a mask of the readings that are not censored."""
        return True

    def cost(self, trial: Evaluation) -> Array:
        """Return each row's contribution to the loss, shape (n,)."""
        return trial.residuals**2

    def relative_sd(self, fitted: Array) -> Any:
        """Return the noise's standard deviation at these fitted values, up to a factor."""
        return 1.0

    def working(self, trial: Evaluation) -> Batch:
        """Return the rows with the weights for one step of iteratively reweighted least squares."""
        return trial.batch

    def initial_working(self, batch: Batch) -> Batch:
        """Return working rows from the readings alone, for a search that has no curve yet."""
        return batch

    def adapt(self, trial: Evaluation) -> Self:
        """Return the loss with its noise parameters estimated from the trial's residuals."""
        return self

    def take(self, groups: Array) -> Self:
        """Return the loss with the noise estimates of only these groups."""
        return self

    def with_pooled_noise(self) -> Self:
        """Return the loss with one noise estimate for all groups, if it can have that."""
        return self

    def adapt_to_variance(self, trial: Evaluation, variance: float) -> tuple[Self, float, float]:
        """Return the loss with its noise set to a mixed-effects fit's current residual `variance`.

        The next estimate of that variance needs two corrections for censored rows, which are also
        returned: an amount to subtract from the sum of squares, and the effective number of rows.
        """
        return self, 0.0, trial.batch.n_rows

    def noise_estimates(self, count: int) -> Array:
        """Return the noise parameters that a fit keeps for `count` groups, shape (groups, k)."""
        return np.empty((count, 0))

    def with_estimates(self, nuisance: Array) -> Self:
        """Return the loss with these noise parameters: one set in all, or one set for each row."""
        return self

    def count_noise_parameters(self, nuisance: Array) -> float:
        """Return how many parameters these estimates (groups, k) add to an AIC, beside variance."""
        return 0.0

    def named_estimates(self, nuisance: Array) -> dict[str, Array]:
        """Return the noise parameters that a table of results shows, by name."""
        return {}

    def findings(self, trial: Evaluation) -> Iterable[GroupFinding]:
        """Yield what this loss has to report about a fit."""
        return ()

    def common_loss(self, *trials: Evaluation) -> "Loss":
        """Return one loss under which the costs of these different minima compare fairly."""
        return self

    def knows_variance(self, sigma_is_given: bool) -> bool:
        """Return whether the noise's size is known, so that the residuals need not estimate it."""
        return sigma_is_given

    def conflict(self, has_sigma: bool, transformed: bool, descends: bool) -> str:
        """Return why this loss rules out sigma, a transformed y or gradient descent, or else ""."""
        return ""

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        """Return a mask of the readings that this loss cannot take, and the reason."""
        return np.zeros(len(y), bool), ""

    def variance_sums(self, trial: Evaluation) -> Array:
        """Return the sums that `variance` needs beside the sum of squares, shape (k, groups)."""
        return np.empty((0, len(trial.batch)))

    def variance(self, squares: Array, sums: Array, n_rows: Array, residual_dof: Array) -> Array:
        """Return the residual variance, which multiplies (JᵀWJ)⁻¹ to give the covariance."""
        return squares / residual_dof

    def dof(self, sums: Array, residual_dof: Array) -> Array:
        """Return the effective degrees of freedom of the residual variance."""
        return residual_dof

    def information_loss(self, trial: Evaluation) -> Array | None:
        """Return the information on the curve's parameters that is lost by estimating the noise.

        It has shape (groups, p, p), and is subtracted from JᵀWJ. None means that nothing is lost.
        """
        return None

    def rss_rows(self, trial: Evaluation) -> Batch:
        """Return the readings and weights from which to report the residual sum of squares."""
        return trial.batch

    def deviance(self, totals: Likelihood, is_known: bool) -> Array:
        """Return minus twice each group's log-likelihood."""
        n_rows, cost, squares, log_factors = totals
        return (cost if is_known else n_rows * (np.log(squares / n_rows) + 1)) - 2 * log_factors

    def noise_squares(self, trial: Evaluation, cost: float) -> float:
        """Return the residual sum of squares by which an F-test of nested fits judges the noise."""
        return cost

    def noise_sd(self, variance: Array) -> Array:
        """Return the standard deviation of a reading of weight 1, where `relative_sd` is 1."""
        return np.sqrt(variance)

    def log_factors(self, trial: Evaluation, working: Batch) -> Array:
        """Return the log of the likelihood's normalising factors, summed over each group's rows.

        For normal noise a row's factor is weight/√(2π). `deviance` adds the residuals' part.
        """
        logs = 0.0 if working.weight is None else working.group_sum(np.log(working.weight))
        return logs - _LOG_ROOT_TWO_PI * working.sizes

    def outlier_rows(self, trial: Evaluation) -> Array:
        """Return the positions of the rows that this loss takes for outliers."""
        return np.empty(0, np.intp)

    def downweighted(self, trial: Evaluation, working: Batch) -> Batch:
        """Return the working rows with outliers downweighted, for the tests of the residuals."""
        return working

    def nearly_normal(self, trial: Evaluation) -> Array:
        """Return a mask of the rows whose noise is normal enough for the tests of the residuals."""
        return np.ones(trial.batch.n_rows, bool)

    def figures(self, noise: float) -> dict[str, float]:
        """Return the extra figures that a summary shows for this loss, such as a robust scale."""
        return {}

    def band(self, fitted: Array, curve_variance: Array, noise: Array, quantile: Any) -> Array:
        """Return prediction intervals (n, 2), from the variances of the curve and of the noise."""
        reach = quantile * np.sqrt(curve_variance + noise * self.relative_sd(fitted) ** 2)
        return np.column_stack([fitted - reach, fitted + reach])

    def scale_residuals(self, residuals: Array, fitted: Array) -> tuple[Array, str, str]:
        """Return residuals scaled to equal spread for a plot, an axis label and a suffix for it."""
        return residuals, "residual", ""


class Heteroscedastic(Loss):
    """Noise that grows with the curve, and so is weighted by the fitted values.

    Weights from the noisy readings would bias the fit low.
    """

    is_plain = False

    def working(self, trial: Evaluation) -> Batch:
        return trial.batch.reweighted(trial.batch.weighted(1 / self.relative_sd(trial.fitted)))


class Relative(Heteroscedastic):
    """The loss for multiplicative noise, which has a constant coefficient of variation.

    Its cost is the gamma deviance, which weights each row by the curve and not by its reading.
    """

    name = "relative"
    remedy = (
        "A relative error needs each reading to have the curve's sign. If the noise can take a "
        "reading past zero, use " + setting("loss", "squared")
    )

    def cost(self, trial: Evaluation) -> Array:
        batch = trial.batch
        excess = (batch.y - trial.fitted) / trial.fitted
        return batch.weighted(batch.weighted(2 * (excess - np.log1p(excess))))

    def relative_sd(self, fitted: Array) -> Array:
        return np.abs(fitted)

    def initial_working(self, batch: Batch) -> Batch:
        return batch.reweighted(batch.weighted(1 / np.abs(batch.y)))

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        return y == 0, "a relative error needs values that are not zero"

    def scale_residuals(self, residuals: Array, fitted: Array) -> tuple[Array, str, str]:
        return 100 * residuals / np.abs(fitted), "residual, %", " of the curve"


class Poisson(Heteroscedastic):
    """The loss for counts, whose variance equals their mean. Its cost is the Poisson deviance."""

    name = "poisson"
    is_likelihood = True
    statistic = ("deviance", "the deviance")
    excess = (
        "the counts vary more than counts do",
        "Use " + setting("loss", "squared") + " or " + setting("loss", "relative"),
    )
    remedy = "Counts need a curve above zero, so add a constant background"

    def cost(self, trial: Evaluation) -> Array:
        batch, fitted = trial.batch, trial.fitted
        # The absolute value holds the curve at zero where empty bins would pull it below.
        halves = np.where(batch.y == 0, np.abs(fitted), special.kl_div(batch.y, fitted))
        return batch.weighted(batch.weighted(2 * halves))

    def relative_sd(self, fitted: Array) -> Array:
        return np.sqrt(np.maximum(np.abs(fitted), _LEAST_COUNT))

    def initial_working(self, batch: Batch) -> Batch:
        return batch.reweighted(batch.weighted(1 / np.sqrt(batch.y + 1)))

    def knows_variance(self, sigma_is_given: bool) -> bool:
        return True

    def conflict(self, has_sigma: bool, transformed: bool, descends: bool) -> str:
        advice = "give no " + setting("sigma") + ", and put the column of counts alone on the "
        reason = "takes the counts as they are: " + advice + "formula's left side"
        return reason if has_sigma or transformed else ""

    def invalid_readings(self, y: Array) -> tuple[Array, str]:
        return y < 0, "a count cannot be negative"

    def log_factors(self, trial: Evaluation, working: Batch) -> Array:
        batch, y = trial.batch, trial.batch.y
        saturated = special.xlogy(y, y) - y - special.gammaln(y + 1)
        return batch.group_sum(batch.weighted(batch.weighted(saturated)))

    def nearly_normal(self, trial: Evaluation) -> Array:
        """Return a mask of the rows whose expected count is above 1."""
        return trial.fitted > 1

    def band(self, fitted: Array, curve_variance: Array, noise: Array, quantile: Any) -> Array:
        """Return prediction intervals in whole counts, by a negative binomial distribution.

        Its variance is the Poisson variance plus the variance of the fitted curve.
        """
        from scipy.stats import nbinom  # Slow to import, and needed only here.

        mean = np.maximum(fitted, _LEAST_COUNT)
        extra = np.maximum(curve_variance, 1e-9 * mean)
        tails = special.ndtr(np.array([[-1], [1]]) * quantile)
        # SciPy's search for a huge count never ends. The distribution is then a gamma one.
        scale = 1 + extra / mean
        ends = special.gammaincinv(mean / scale, tails) * scale
        countable = (ends.max(axis=0) < _MOST_COUNT) & (mean < _MOST_COUNT)
        size = np.where(countable, mean**2 / extra, np.nan)
        ends = np.where(countable, nbinom.ppf(tails, size, mean / (mean + extra)), ends.round())
        # If the curve's error dwarfs its value, the distribution piles up at zero, below the curve.
        reach = np.floor(mean + quantile * np.sqrt(mean + extra))
        ends[1] = np.where(extra > mean**2, np.maximum(ends[1], reach), ends[1])
        return ends.T

    def scale_residuals(self, residuals: Array, fitted: Array) -> tuple[Array, str, str]:
        return residuals / np.sqrt(fitted), "residual / √curve", ""


SQUARED = Loss()
