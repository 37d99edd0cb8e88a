"""The censored likelihood (Tobit model), for readings that are only limits, such as "<0.05".

An exact reading contributes its normal density to the likelihood. A censored reading contributes
the probability that the value lies beyond its limit.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.censoring import ABOVE, BELOW, censored_numbers
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.adaptive import AdaptiveLoss, regula_falsi
from steadfit.formula.noise.losses import GroupFinding, Likelihood

_SAFELY_INSIDE = 1.5  # Within so many scales of a limit, the exact readings are a biased sample.
_FAR = 1e3  # Beyond so many scales, the logarithm of the normal tail is a parabola to all digits.
_SCALE_RANGE = 12.0  # The log scale is sought at most this far below the residuals' own size.


class _NormalTails(NamedTuple):
    """The derivatives of log Φ(z), which is the log-likelihood of a censored reading.

    z is how many standard deviations the curve lies past the limit, on the side that the reading
    states. The first derivative, φ(z)/Φ(z), is the inverse Mills ratio.
    """

    z: Array
    hazard: Array  # The first derivative, which is the inverse Mills ratio.
    step: Array  # How far Newton's method would move z.

    @classmethod
    def at(cls, z: Array) -> Self:
        hazard = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
        return cls(z, hazard, np.where(z < -_FAR, -z, 1 / (z + hazard)))

    @property
    def curvature(self) -> Array:
        return self.hazard / self.step


@dataclass(frozen=True)
class CensoredLikelihood(AdaptiveLoss):
    """The censored likelihood (Tobit model), for readings such as "below the detection limit".

    An exact reading counts by its normal density, and a censored one by the probability of lying
    beyond its limit. A row's auxiliary value is its side: −1 if the truth is below the reading, 1
    if above, and 0 if it is exact. The standard deviation is fitted by maximum likelihood.
    """

    is_likelihood = True
    allows_random_effects = True
    title = "A censored reading"

    words: Mapping[str, str] = field(default_factory=dict)
    #: Whether sigma gives the noise's size, so that the scale is 1.
    is_known: bool = False

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        values, sides = censored_numbers(frame[observed], self.words)
        return values, sides[:, None]

    def flip_sides(self, auxiliary: Array, rises: Array) -> Array:
        return np.where(rises[:, None], auxiliary, -auxiliary)

    def is_exact(self, batch: Batch) -> Array | bool:
        return batch.auxiliary[0] == 0

    def estimate_noise(self, trial: Evaluation, weighted: Batch) -> Array:
        """Estimate each group's noise standard deviation by maximum likelihood, given the curve."""
        if self.is_known:
            return np.ones((len(weighted), 1))
        sides, residuals = weighted.auxiliary[0], weighted.weighted(weighted.y - trial.fitted)
        count, squares = self.total(weighted, np.array([sides == 0, (sides == 0) * residuals**2]))
        size = np.sqrt(self.total(weighted, residuals**2) / self.total(weighted, sides**0)) + 1e-300

        def score(logarithm: Array) -> Array:
            scale = size * np.exp(logarithm)
            tails = _NormalTails.at(-sides * residuals / weighted.per_row(scale))
            return count - squares / scale**2 + self.total(weighted, tails.hazard * tails.z)

        reach = np.full(len(size), _SCALE_RANGE)
        return (size * np.exp(regula_falsi(score, -reach, reach / 4)))[:, None]

    def _tails(self, trial: Evaluation) -> tuple[Batch, Array, Array, _NormalTails]:
        """Return the weighted rows, their residuals, the noise's size, and log Φ's derivatives."""
        rows = self.base_rows(trial)
        residuals, scale = rows.weighted(rows.y - trial.fitted), rows.per_row(self.nuisance[:, 0])
        return rows, residuals, scale, _NormalTails.at(-rows.auxiliary[0] * residuals / scale)

    def cost(self, trial: Evaluation) -> Array:
        rows, residuals, scale, tails = self._tails(trial)
        of_limit = -2 * scale**2 * special.log_ndtr(tails.z)
        return np.where(self.is_exact(rows), residuals**2, of_limit)

    def working(self, trial: Evaluation) -> Batch:
        """Return IRLS rows, in which a limit gets the response and weight of a Newton step."""
        rows, _, scale, tails = self._tails(trial)
        sides, weight = rows.auxiliary[0], rows.weighted(np.ones(rows.n_rows))
        y = np.where(sides == 0, rows.y, trial.fitted + sides * tails.step * scale / weight)
        irls_weight = np.where(sides == 0, 1, np.sqrt(np.maximum(tails.curvature, 1e-30)))
        return replace(rows, y=y, weight=weight * irls_weight)

    def rss_rows(self, trial: Evaluation) -> Batch:
        batch = trial.batch
        is_satisfied = batch.auxiliary[0] * (trial.fitted - batch.y) > 0
        return replace(batch, y=np.where(is_satisfied, trial.fitted, batch.y))

    def variance_sums(self, trial: Evaluation) -> Array:
        """Return each group's noise variance times its row count, and its censored row count."""
        batch = trial.batch
        n_censored = batch.group_sum(batch.auxiliary[0] ** 2)
        return np.array([self.nuisance[:, 0] ** 2 * batch.sizes, n_censored])

    def variance(self, squares: Array, sums: Array, n_rows: Array, residual_dof: Array) -> Array:
        return sums[0] / n_rows

    def dof(self, sums: Array, residual_dof: Array) -> Array:
        return residual_dof - sums[1]

    def information_loss(self, trial: Evaluation) -> Array | None:
        """Return what to subtract from JᵀWJ because the noise's scale is estimated too.

        Censoring correlates the scale with the curve's parameters. Subtracting this term gives the
        Schur complement of the scale in the observed information matrix.
        """
        if self.is_known:
            return None
        rows, residuals, scale, tails = self._tails(trial)
        sides, tied = rows.auxiliary[0], tails.curvature * tails.z - tails.hazard
        cross = np.where(sides == 0, 2 * residuals, -sides * scale * tied) / scale
        own = self.total(rows, np.where(sides == 0, 2 * (residuals / scale) ** 2, tied * tails.z))
        shared = rows.group_sum(trial.derivatives[1:] * rows.weighted(cross)).T
        return np.nan_to_num(shared[:, :, None] * shared[:, None] / own[:, None, None])

    def log_factors(self, trial: Evaluation, working: Batch) -> Array:
        rows, _, scale, _ = self._tails(trial)
        density = np.log(rows.weighted(1 / scale) / math.sqrt(2 * math.pi)) * self.is_exact(rows)
        return rows.group_sum(density - self.cost(trial) / scale**2 / 2)

    def deviance(self, totals: Likelihood, is_known: bool) -> Array:
        return -2 * totals.log_factors

    def nearly_normal(self, trial: Evaluation) -> Array:
        rows, _, scale, _ = self._tails(trial)
        kept, margin = rows.auxiliary[0] == 0, _SAFELY_INSIDE * scale / rows.weighted(1.0)
        for side in (BELOW, ABOVE):
            limit = rows.group_max(np.where(rows.auxiliary[0] == side, -side * rows.y, -np.inf))
            kept &= -side * trial.fitted > rows.per_row(limit) + margin
        return kept

    def adapt_to_variance(self, trial: Evaluation, variance: float) -> tuple[Self, float, float]:
        scales = np.full((len(trial.batch), 1), variance**0.5)
        adapted = replace(self, adapted_at=trial.params, nuisance=scales)
        rows, _, scale, tails = adapted._tails(trial)
        censored = rows.auxiliary[0] != 0
        squares = (tails.hazard * tails.step * scale**2)[censored].sum()
        return adapted, squares, (~censored).sum() + (tails.hazard * tails.z)[censored].sum()

    def findings(self, trial: Evaluation) -> Iterator[GroupFinding]:
        batch = trial.batch
        censored = batch.group_sum(batch.auxiliary[0] != 0)

        def describe(group: int) -> Finding:
            return note(
                "censored_readings",
                f"{censored[group]:,} of {counted(batch.sizes[group], 'reading')} give only a "
                "limit, and were fitted as such.",
            )

        yield censored > 0, describe
        message = (
            "No more readings are exact than there are parameters, so the limits alone hold the "
            "curve, and the errors are unknown. Add readings within range, or use "
        )
        too_few = (batch.sizes - censored <= trial.params.shape[1]) & (not self.is_pooled)
        yield (censored > 0) & too_few, warning("mostly_censored", message + setting("fixed") + ".")
