"""Findings about life data, by tests of the likelihood, which hold however many units survive.

A trend, a changing shape and the other distribution are each tested by refitting the linearised
curve. The tests of least squares would take the skew and the survivors for a pattern.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from steadfit.core.findings import warning
from steadfit.core.messages import REPORT, setting
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, flag_significant
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.choices import LOSSES
from steadfit.formula.noise.losses import Loss, Standardised
from steadfit.formula.noise.values import NoiseValues

_LEVEL = 0.002
_WAVES, _MOST_COLUMNS = 3, 4
_BINS, _FAILURES_PER_BIN = 8, 5
_STEPS, _SETTLED, _NO_INFORMATION = 25, 0.01, 1e-9
_LOOK = " Look at the probability plot (" + REPORT + ")"


def check_life_data(context: CheckContext) -> Iterator[Flag]:
    """Flag lives that the formula, the distribution or one shape for all does not describe."""
    spec, loss = context.spec, context.residuals.loss
    if not (loss.is_life and loss.is_likelihood):
        return
    lives, name = _Lives.of(context), loss.name
    tests = []
    for column, values in zip(spec.curve.columns[:_MOST_COLUMNS], lives.rows.x, strict=False):
        message = (
            f"The lives follow a pattern along {quoted(column)} that the formula misses, so its "
            "values and any extrapolation are off. Add what is missing."
        )
        p_values = lives.test(lives.waves(values, _WAVES), lives.none) * len(lives.rows.x)
        tests.append((p_values, warning("residual_pattern", message, columns=[column])))
    # The groups' own values take up part of the scatter, which distorts what is left of it.
    if not loss.is_pooled or context.shared.all() or lives.has_long_groups(context):
        message = (
            "Short and long lives do not scatter alike, as when the way of failing changes with "
            "the stress. The fit has one shape for all, so its quantiles are off. Fit the "
            "conditions apart (" + setting("by") + "), or leave out those that differ."
        )
        changes = lives.test(lives.none, lives.waves(lives.fitted, 1))
        other = "lognormal" if name == "weibull" else "weibull"
        rival = replace(lives, loss=replace(loss, distribution=LOSSES[other].distribution))
        gain = np.maximum(
            lives.refit(lives.none, lives.none)[0] - rival.refit(lives.none, lives.none)[0], 0
        )
        # For a ratio of likelihoods that are not nested, this is the greatest chance at any size.
        chances = special.ndtr(-np.sqrt(gain))
        # Each of these two faults can pass for the other.
        tests.append((np.where(changes < chances, changes, 1), warning("changing_shape", message)))
        message = f"The lives are far likelier to be {other} than {name}, which changes the early "
        advice = "quantiles. Use " + setting("loss", other) + "."
        tests.append((chances, warning("other_distribution", message + advice)))
        message = (
            f"The failures do not come when a {name} life says they should, as when there are "
            "several ways of failing or a few faulty units. The quantiles are off." + _LOOK + "."
        )
        tests.append((lives.hazard_test(), warning("life_misfit", message)))
    is_clear = ~context.stopped_early
    for p_values, finding in tests:  # A fault also fails the tests that come after its own.
        p_values = np.where(is_clear, p_values, 1)
        if loss.is_pooled and p_values.min() < _LEVEL:
            yield Flag(finding, np.arange(len(is_clear)), is_general=True)
        else:
            yield from flag_significant(p_values, _LEVEL, finding)
        is_clear = is_clear & ~(p_values < _LEVEL)


@dataclass(frozen=True)
class _Lives:
    """The linearised fit of log lives, in groups that each have one estimate of the noise."""

    loss: Loss
    rows: Batch
    fitted: Array
    scales: Array  # (n,)
    jacobian: Array  # (p, n), in units of the scale

    @classmethod
    def of(cls, context: CheckContext) -> Self:
        loss, trial = context.residuals.loss, context.residuals.trial
        batch = trial.batch
        scales = loss.values.per_row(batch).scale / batch.weighted(np.ones(batch.n_rows))
        rows = Batch.of(batch.x, batch.y, None, None if loss.is_pooled else batch.edges)
        rows = replace(rows, auxiliary=batch.auxiliary)
        return cls(loss, rows, trial.fitted, scales, np.nan_to_num(trial.derivatives[1:] / scales))

    @property
    def none(self) -> Array:
        return self.jacobian[:0]

    @property
    def n_failed(self) -> Array:
        return self.rows.group_sum(1.0 * self.loss.is_exact(self.rows))

    def has_long_groups(self, context: CheckContext) -> bool:
        """Return whether there are more failures than the square of the groups' own parameters."""
        return bool(self.n_failed[0] > (len(context.fits) * (~context.shared).sum()) ** 2)

    def waves(self, values: Array, count: int) -> Array:
        """Return the slowest cosines (count, n) of the values' ranks in their groups."""
        rows = self.rows
        keys = rows.row_groups * rows.n_rows + np.unique(values, return_inverse=True)[1]
        ranks = np.mean([np.sort(keys).searchsorted(keys, side) for side in ("left", "right")], 0)
        shares = (ranks - rows.per_row(rows.edges[:-1])) / rows.per_row(rows.sizes)
        return np.cos(np.pi * np.outer(np.arange(1, count + 1), shares))

    def test(self, of_place: Array, of_scale: Array) -> Array:
        """Return the likelihood ratio's p-value for more terms in the log life or the log scale."""
        (before, rank), (after, new_rank) = (
            self.refit(self.none, self.none),
            self.refit(of_place, of_scale),
        )
        # This is Bartlett's correction in least squares, with the failures as the rows.
        gain = (before - after) * np.maximum(1 - (rank + new_rank) / 2 / self.n_failed, 0)
        return np.where(new_rank > rank, special.chdtrc(new_rank - rank, np.maximum(gain, 0)), 1)

    def refit(self, of_place: Array, of_scale: Array) -> tuple[Array, Array]:
        """Return each group's least deviance with these terms (k, n), and how many were fitted."""
        rows, sides, exact = self.rows, self.loss.sides(self.rows), self.loss.is_exact(self.rows)
        of_place, of_scale = (
            np.vstack([self.jacobian, of_place]),
            np.vstack([np.ones(rows.n_rows), of_scale]),
        )
        place, scale = np.vstack([of_place, 0 * of_scale]), np.vstack([0 * of_place, of_scale])

        def at(point: Array) -> tuple[Standardised, Array]:
            move, log = (np.vecdot(rows.per_row(point), one.T) for one in (place, scale))
            found = Standardised(
                rows, self.fitted + move * self.scales, NoiseValues(self.scales * np.exp(log))
            )
            return found, rows.group_sum(
                self.loss.distribution.deviance(found.z, sides) + 2 * log * exact
            )

        point, length = np.zeros((len(rows), len(place))), np.ones((len(rows), 1))
        for _ in range(_STEPS):  # This is Gauss–Newton in z, whose steps are halved if they fail.
            found, least = at(point)
            score, _, curvature = self.loss.influence(found)
            slopes = place * self.scales / found.values.scale + scale * found.z
            gradient = rows.group_sum(slopes * score - scale * exact).T
            factors = np.stack([slopes * np.sqrt(np.abs(curvature)), scale * exact], axis=2)
            step, rank = _solve(rows, np.nan_to_num(factors), np.nan_to_num(gradient))
            if not (np.vecdot(step * length, gradient) > _SETTLED).any():
                break
            is_better = (at(point + length * step)[1] < least)[:, None]
            point, length = point + is_better * length * step, np.where(is_better, 1, length / 4)
        return least, rank

    def hazard_test(self) -> Array:
        """Return the p-value of the failures in bins of z, against their cumulative hazard there.

        This is the χ² test of Akritas (1988), which does not hold for a limit such as "<100".
        """
        rows, exact = self.rows, self.loss.is_exact(self.rows)
        z, beyond = (rows.y - self.fitted) / self.scales, np.ones(rows.n_rows)
        hazards = self.loss.distribution.row_costs(z, beyond) / 2
        bins = np.clip(self.n_failed // _FAILURES_PER_BIN, 1, _BINS)
        shares = -np.expm1(-hazards)
        top, statistic = rows.group_max(shares * exact), np.zeros(len(rows))
        for k in range(_BINS):
            low, high = (
                rows.per_row(-np.log1p(-top * np.minimum(end / bins, 1))) for end in (k, k + 1)
            )
            high = np.where(rows.per_row(k + 1 >= bins), np.inf, high)
            seen = rows.group_sum(1.0 * (exact & (hazards > low) & (hazards <= high)))
            expected = rows.group_sum(np.clip(hazards, low, high) - low)
            statistic += np.where(k < bins, 2 * special.kl_div(seen, expected), 0)
        applies = (bins > 2) & ~rows.group_max(rows.auxiliary[0] < 0)
        return np.where(applies, special.chdtrc(bins - 1, statistic), 1)


def _solve(rows: Batch, factors: Array, gradient: Array) -> tuple[Array, Array]:
    """Return Newton's step (groups, k) and the rank of the Hessian, from its factors (k, n, 2)."""
    hessian = np.empty((len(rows), len(factors), len(factors)))
    for groups, own in rows.by_size():
        parts = factors[:, own].reshape(len(factors), len(groups), -1).swapaxes(0, 1)
        hessian[groups] = parts @ parts.mT
    units = np.nan_to_num(hessian.diagonal(0, 1, 2) ** -0.5, posinf=0)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian * units[:, None] * units[..., None]))
    along = np.where(values > _NO_INFORMATION, np.vecmat(gradient * units, vectors) / values, 0)
    return np.matvec(vectors, along) * units, (values > _NO_INFORMATION).sum(axis=1)
