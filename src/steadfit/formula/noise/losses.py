"""What a fit minimises. Each loss is solved as least squares, reweighted until it settles."""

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
from steadfit.formula.curves.curve import Trial

_LEAST_COUNT = 1e-10  # Keeps the weight of a bin that is expected to be empty finite.
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

#: The groups that a finding is about, and the finding or what words it for one of them.
Remark = tuple[Array, Finding | Callable[[int], Finding]]


class Likelihood(NamedTuple):
    """Each group's sums from which its likelihood follows."""

    n_rows: Array
    cost: Array
    squares: Array  # Of the working residuals.
    log_factors: Array


@dataclass(frozen=True)
class Loss:
    """Least squares, and the base of the other losses.

    A loss that takes something from the residuals, such as a scale, is first `adapted` to a trial.
    """

    name: ClassVar[str] = "squared"
    #: Whether it is least squares as it stands, so that nothing needs to be reweighted.
    is_plain: ClassVar[bool] = True
    #: Whether its cost is the likelihood itself, which a profile must then follow.
    is_likelihood: ClassVar[bool] = False
    #: Whether its weights leave the scatter of replicates to be seen.
    shows_scatter: ClassVar[bool] = True
    #: Whether a chunk's cost needs no other rows, so that a table can be streamed.
    streams: ClassVar[bool] = True
    #: Whether its weights can favour another minimum, so that the search is run again with them.
    searches_again: ClassVar[bool] = True
    #: Whether it looks at the curve beside the rows, and whether it suits random parameters.
    moves_rows: ClassVar[bool] = False
    mixes: ClassVar[bool] = True
    #: What its cost is called where the noise's size is known: in data, and in a sentence.
    statistic: ClassVar[tuple[str, str]] = ("chi2", "χ²")
    #: Why else than for a poor formula that statistic may be too large, and what then to do.
    excess: ClassVar[tuple[str, str]] = (
        "sigma is too small",
        "Set " + setting("absolute_sigma", False),
    )
    #: What to do where the curve is defined but the cost is not.
    remedy: ClassVar[str] = "Give the readings in other units"

    @property
    def title(self) -> str:
        """What a message calls it."""
        return setting("loss", self.name)

    @property
    def columns(self) -> list[str]:
        """Those that it reads, beside the readings."""
        return []

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        """The readings, and what else it must know of each row, shape (n, k): the row's `aside`."""
        return numbers(frame[observed]), np.empty((len(frame), 0))

    def turned(self, aside: Array, rises: Array) -> Array:
        """The same for a left side that `rises` with the reading in some rows, and else falls."""
        return aside

    def is_exact(self, batch: Batch) -> Array | bool:
        """Return which readings are values, and not just limits."""
        return True

    def cost(self, trial: Trial) -> Array:
        """Each row's share of what is minimised."""
        return trial.misses**2

    def scatter(self, fitted: Array) -> Any:
        """How the noise grows with the curve."""
        return 1.0

    def working(self, trial: Trial) -> Batch:
        """The rows on which a least-squares step from this trial lowers the cost."""
        return trial.batch

    def first_working(self, batch: Batch) -> Batch:
        """The same from the readings alone, for a search that has no curve yet."""
        return batch

    def adapted(self, trial: Trial) -> Self:
        """The loss with what it takes from each group's residuals."""
        return self

    def take(self, groups: Array) -> Self:
        """The adapted loss for only these groups."""
        return self

    def pooled(self) -> Self:
        """The loss with one estimate of the noise for all groups, where it can have that."""
        return self

    def in_a_population(self, trial: Trial, variance: float) -> tuple[Self, float, float]:
        """The loss adapted to a variance that was estimated over all groups.

        Also gives the part of the working squares that is no noise, and the rows that are.
        """
        return self, 0.0, trial.batch.n_rows

    def estimates(self, count: int) -> Array:
        """What it has found of each of `count` groups' noise, to be kept, shape (groups, k)."""
        return np.empty((count, 0))

    def having(self, found: Array) -> Self:
        """The loss with such estimates: one for all rows, or one for each."""
        return self

    def counted_estimates(self, found: Array) -> float:
        """How many parameters they count for, beside the noise's size."""
        return 0.0

    def described(self, found: Array) -> dict[str, Array]:
        """Those of them that a table of results shows, by name."""
        return {}

    def remarks(self, trial: Trial) -> Iterable[Remark]:
        return ()

    def judge(self, *trials: Trial) -> "Loss":
        """The loss by which these different minima compare fairly."""
        return self

    def knows_variance(self, sigma_is_given: bool) -> bool:
        """Whether the size of the noise is known, so that the residuals need not estimate it."""
        return sigma_is_given

    def conflict(self, has_sigma: bool, transformed: bool, descends: bool) -> str:
        """Why it cannot be used with these other settings, or ""."""
        return ""

    def refusal(self, y: Array) -> tuple[Array, str]:
        """The readings that it cannot take, and why."""
        return np.zeros(len(y), bool), ""

    def sums(self, trial: Trial) -> Array:
        """Each group's sums that `variance` needs beside the sum of squares, shape (k, groups)."""
        return np.empty((0, len(trial.batch)))

    def variance(self, squares: Array, sums: Array, n_rows: Array, spare: Array) -> Array:
        """What multiplies (JᵀWJ)⁻¹ to give the covariance, from `spare` degrees of freedom."""
        return squares / spare

    def dof(self, sums: Array, spare: Array) -> Array:
        """The degrees of freedom behind that variance."""
        return spare

    def lost_curvature(self, trial: Trial) -> Array | None:
        """What must be taken from JᵀWJ, shape (groups, p, p), because the noise is estimated."""
        return None

    def measured(self, trial: Trial) -> Batch:
        """The readings as the residual sum of squares should count them."""
        return trial.batch

    def deviance(self, totals: Likelihood, is_known: bool) -> Array:
        """Minus twice each group's log-likelihood."""
        n_rows, cost, squares, log_factors = totals
        return (cost if is_known else n_rows * (np.log(squares / n_rows) + 1)) - 2 * log_factors

    def noise_in_cost(self, trial: Trial, cost: float) -> float:
        """What the noise would add to the cost over all its degrees of freedom, for an F-test."""
        return cost

    def noise(self, variance: Array) -> Array:
        """The standard deviation of a reading of weight 1, before it grows with the curve."""
        return np.sqrt(variance)

    def log_factors(self, trial: Trial, working: Batch) -> Array:
        """What each group's log-likelihood has beside the part that the residuals give."""
        logs = 0.0 if working.weight is None else working.per_group(np.log(working.weight))
        return logs - _LOG_ROOT_TWO_PI * working.sizes

    def outlying(self, trial: Trial) -> Array:
        """The numbers of the rows that it takes for outliers."""
        return np.empty(0, np.intp)

    def tamed(self, trial: Trial, working: Batch) -> Batch:
        """The working rows, weighted so that no outlier outweighs the rest in a test."""
        return working

    def nearly_normal(self, trial: Trial) -> Array:
        """Which rows have noise near enough to normal for the tests of a pattern."""
        return np.ones(trial.batch.n_rows, bool)

    def figures(self, noise: float) -> dict[str, float]:
        """What a summary says of this loss in particular."""
        return {}

    def band(self, fitted: Array, curve_variance: Array, noise: Array, quantile: Any) -> Array:
        """Bounds (n, 2) for a new reading, given the variances of the curve and of the noise."""
        reach = quantile * np.sqrt(curve_variance + noise * self.scatter(fitted) ** 2)
        return np.column_stack([fitted - reach, fitted + reach])

    def drawn(self, misses: Array, fitted: Array) -> tuple[Array, str]:
        """The residuals on the scale on which it takes them to be alike, and that scale's name."""
        return misses, "residual"


class Growing(Loss):
    """Noise that grows with the curve. Weights from the noisy readings would bias the fit low."""

    is_plain = False

    def working(self, trial: Trial) -> Batch:
        return trial.batch.reweighted(trial.batch.weighted(1 / self.scatter(trial.fitted)))


class Relative(Growing):
    """Noise in proportion to the curve. Its cost is the gamma deviance."""

    name = "relative"
    remedy = (
        "A relative error needs each reading to have the curve's sign. If the noise can take a "
        "reading past zero, use " + setting("loss", "squared")
    )

    def cost(self, trial: Trial) -> Array:
        batch = trial.batch
        excess = (batch.y - trial.fitted) / trial.fitted
        return batch.weighted(batch.weighted(2 * (excess - np.log1p(excess))))

    def scatter(self, fitted: Array) -> Array:
        return np.abs(fitted)

    def first_working(self, batch: Batch) -> Batch:
        return batch.reweighted(batch.weighted(1 / np.abs(batch.y)))

    def refusal(self, y: Array) -> tuple[Array, str]:
        return y == 0, "a relative error needs values that are not zero"

    def drawn(self, misses: Array, fitted: Array) -> tuple[Array, str]:
        return 100 * misses / np.abs(fitted), "residual, % of the curve"


class Poisson(Growing):
    """The likelihood of counts. Its cost is the deviance."""

    name = "poisson"
    is_likelihood = True
    statistic = ("deviance", "the deviance")
    excess = (
        "the counts vary more than counts do",
        "Use " + setting("loss", "squared") + " or " + setting("loss", "relative"),
    )
    remedy = "Counts need a curve above zero, so add a constant background"

    def cost(self, trial: Trial) -> Array:
        batch, fitted = trial.batch, trial.fitted
        # The absolute value holds the curve at zero where empty bins would pull it below.
        halves = np.where(batch.y == 0, np.abs(fitted), special.kl_div(batch.y, fitted))
        return batch.weighted(batch.weighted(2 * halves))

    def scatter(self, fitted: Array) -> Array:
        return np.sqrt(np.maximum(np.abs(fitted), _LEAST_COUNT))

    def first_working(self, batch: Batch) -> Batch:
        return batch.reweighted(batch.weighted(1 / np.sqrt(batch.y + 1)))

    def knows_variance(self, sigma_is_given: bool) -> bool:
        return True

    def conflict(self, has_sigma: bool, transformed: bool, descends: bool) -> str:
        advice = "give no " + setting("sigma") + ", and put the column of counts alone on the "
        reason = "takes the counts as they are: " + advice + "formula's left side"
        return reason if has_sigma or transformed else ""

    def refusal(self, y: Array) -> tuple[Array, str]:
        return y < 0, "a count cannot be negative"

    def log_factors(self, trial: Trial, working: Batch) -> Array:
        batch, y = trial.batch, trial.batch.y
        saturated = special.xlogy(y, y) - y - special.gammaln(y + 1)
        return batch.per_group(batch.weighted(batch.weighted(saturated)))

    def nearly_normal(self, trial: Trial) -> Array:
        """Nearly empty bins are far from it."""
        return trial.fitted > 1

    def band(self, fitted: Array, curve_variance: Array, noise: Array, quantile: Any) -> Array:
        """Whole counts, from a negative binomial that also carries the curve's own error."""
        from scipy.stats import nbinom  # Slow to import, and needed only here.

        mean = np.maximum(fitted, _LEAST_COUNT)
        extra = np.maximum(curve_variance, 1e-9 * mean)
        tails = special.ndtr(np.array([[-1], [1]]) * quantile)
        return nbinom.ppf(tails, mean**2 / extra, mean / (mean + extra)).T

    def drawn(self, misses: Array, fitted: Array) -> tuple[Array, str]:
        return misses / np.sqrt(fitted), "residual / √curve"


SQUARED = Loss()
