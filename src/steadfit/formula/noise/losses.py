"""The loss that a model of the noise gives, as the solver sees it.

Every loss is minimised by iteratively reweighted least squares (IRLS). It hands the solver *working
rows*: readings and weights whose least-squares step lowers the loss. The variance function weights
the rows, errors in x shift them, correlation filters them, and the distribution weights them again.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.correlated import Innovations
from steadfit.formula.noise.distributions import LOG_TWO_PI, Influence
from steadfit.formula.noise.estimation import estimate_noise
from steadfit.formula.noise.parts import NoiseModel
from steadfit.formula.noise.robust import CAUCHY, HeavyTailed, robust_scale
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import EVEN, QuasiLikelihood, kinds_of


class Likelihood(NamedTuple):
    """The sums from which each group's log-likelihood follows, each of shape (groups,)."""

    n_rows: Array
    cost: Array
    squares: Array  # The sum of the squared working residuals.
    log_factors: Array


class Standardised(NamedTuple):
    """Rows whose weighted residuals are independent, and all have one standard deviation."""

    rows: Batch
    #: The curve on those rows, and the noise's parameters in each.
    fitted: Array
    values: NoiseValues

    @property
    def z(self) -> Array:
        """Return the residuals in units of the noise."""
        return self.rows.weighted(self.rows.y - self.fitted) / self.values.scale


@dataclass(frozen=True)
class Loss(NoiseModel):
    """A model of the noise, with the values of its parameters in each group.

    A *trial* is the curve evaluated at some parameters. `adapt` returns a copy whose values are
    estimated from a trial. Weights that depend on the curve are held at that trial too, so that
    costs before and after a step compare. Near the curve, a cost is a squared weighted residual.
    """

    values: NoiseValues = field(default_factory=NoiseValues)
    adapted: Evaluation | None = None

    def adapt(self, trial: Evaluation, spread: Array | None = None) -> Self:
        """Return the loss with its values estimated from the trial, as `estimate_noise` does."""
        if self.is_plain or (self.streams and not self.is_robust):
            return self
        held = None if self.streams else trial
        return replace(self, values=estimate_noise(self, trial, spread), adapted=held)

    def take(self, groups: Array) -> Self:
        """Return the loss with the values of only these groups."""
        if self.is_plain:
            return self
        adapted = self.adapted and replace(self.adapted, params=self.adapted.params[groups])
        return replace(self, values=self.values.take(groups), adapted=adapted)

    def common_loss(self, *trials: Evaluation) -> Self:
        """Return one loss under which the costs of different minima compare fairly.

        Its values come from the trial that fits each group best. Cauchy's loss takes the place of
        a robust one, as Huber's would favour a curve that passes through one wild outlier.
        """
        if self.is_plain or (self.streams and not self.is_robust):
            return self
        batch, size = trials[0].batch, trials[0].params.shape[1]
        if self.is_robust:
            misses = np.array([robust_scale(batch, one.residuals, size) for one in trials])
            misses[[~np.isfinite(batch.group_sum(one.fitted)) for one in trials]] = np.inf
            if self.streams:
                return replace(self, distribution=CAUCHY, values=NoiseValues(misses.min(axis=0)))
        else:
            misses = np.array([batch.group_sum(one.residuals**2) for one in trials])
        best = np.nan_to_num(misses, nan=np.inf).argmin(axis=0)
        params = np.choose(best[:, None], [one.params for one in trials])
        common = self.adapt(replace(trials[0], params=params))
        return replace(common, distribution=CAUCHY) if self.is_robust else common

    def cost(self, trial: Evaluation) -> Array:
        """Return each row's contribution to the loss, shape (n,)."""
        if self.is_plain:
            return trial.residuals**2
        batch, sides = trial.batch, self.sides(trial.batch)
        if not (quasi := self._quasi_likelihood):
            found = self.standardise(trial)
            distribution = self.distribution.at(found.values)
            return distribution.row_costs(found.z, sides) * found.values.scale**2
        values = self.values.per_row(batch)
        cost = batch.weighted(batch.weighted(quasi.unit_deviance(batch.y, trial.fitted, values)))
        if not (self.counts and self.censoring):
            return cost
        of_limits = self.counts.count_deviance(batch, trial.fitted, values, sides)
        return np.where(sides == 0, cost, of_limits)

    def working(self, trial: Evaluation) -> Batch:
        """Return the rows with the readings and weights for one step of IRLS."""
        if self.is_plain:
            return trial.batch
        rows, fitted, values = found = self.standardise(trial)
        if not (self.censoring or isinstance(self.distribution, HeavyTailed)):
            return rows
        score, weight, _ = self.influence(found)
        if self.censoring:  # A limit gives way to the reading that asks for Newton's step.
            target = fitted + score / weight * values.scale / rows.weighted(1.0)
            is_kept = self.is_exact(rows) & (not self.is_life)  # So does a skewed reading.
            rows = replace(rows, y=np.where(is_kept, rows.y, target))
        return rows.reweighted(rows.weighted(np.sqrt(weight)))

    def standardise(self, trial: Evaluation) -> Standardised:
        """Apply the variance function, the errors in x and the correlation to the trial's rows."""
        rows, values, held = trial.batch, self.values.per_row(trial.batch), self._held(trial)
        if self.variance is not EVEN:
            rows = rows.reweighted(
                rows.weighted(1 / self.variance.relative_sd(held.fitted, values))
            )
        if self.correlation:
            rows = self._whiten(held, rows, values)
            if self.x_errors:
                return Standardised(rows, replace(trial, batch=rows).fitted, values)
            return Standardised(rows, rows.filtered(trial.fitted), values)
        if self.x_errors:
            variances = (values.scale / rows.weighted(1.0)) ** 2
            points = self.x_errors.project(trial, variances)
            weight = values.scale / np.sqrt(variances + points.variances)
            rows = rows.shifted(points.shifts, points.fitted + points.residuals, weight)
            return Standardised(rows, points.fitted, values)
        return Standardised(rows, trial.fitted, values)

    def influence(self, found: Standardised) -> Influence:
        """Return the derivatives of the cost of each standardised row, exact or censored."""
        distribution, z, sides = self.distribution.at(found.values), found.z, self.sides(found.rows)
        if sides is None:
            return distribution.influence(z)
        if counts := self.independent_counts:
            relative = counts.relative_sd(found.fitted, found.values)
            batch = found.rows.reweighted(found.rows.weighted(relative))
            limits = counts.limit_influence(batch, found.fitted, found.values, sides)
        else:
            limits = Influence.of_limits(
                lambda change: distribution.row_costs(z - sides * change, sides), np.abs(z), sides
            )
        return Influence(*np.where(sides == 0, distribution.influence(z), limits))

    @property
    def _quasi_likelihood(self) -> QuasiLikelihood | None:
        """Return the variance function if its deviance is the cost, so that no weight is held."""
        applies = self.independent_counts or not self.has_options
        return self.variance if applies and isinstance(self.variance, QuasiLikelihood) else None

    def _held(self, trial: Evaluation) -> Evaluation:
        """Return the curve from which the weights of the trial's rows are computed."""
        if self.adapted is None or self._quasi_likelihood:
            return trial
        if self.adapted.batch is trial.batch:
            return self.adapted
        return replace(trial, params=self.adapted.params)

    def _whiten(self, held: Evaluation, rows: Batch, values: NoiseValues) -> Batch:
        """Return the weighted rows after the filter for correlated noise, as it is at `held`."""
        assert self.correlation
        lags, noise = self.correlation.lags(held.batch), values.scale / rows.weighted(1.0)
        fitted, residuals, extra = held.fitted, rows.y - held.fitted, np.zeros(1)
        if self.x_errors:
            points = self.x_errors.project(held, noise**2)
            residuals, extra = points.residuals, points.variances / noise**2
        found = Innovations.of(lags, values.correlation, residuals / noise, extra, self.sides(rows))
        if self.x_errors:  # Neighbours tell how much of a residual is drift, and so is not from x.
            shifts = points.directions * found.smoothed / noise
            rows = rows.shifted(shifts, rows.y, rows.weighted(np.ones(rows.n_rows)))
            fitted = replace(held, batch=rows).fitted
        return found.whiten(rows, lags, fitted, values.scale)

    def log_factors(self, trial: Evaluation, working: Batch) -> Array:
        """Return each group's log-likelihood, less what `deviance` adds for Gaussian noise."""
        if self.is_gaussian:
            logs = 0.0 if working.weight is None else working.group_sum(np.log(working.weight))
            return logs - LOG_TWO_PI / 2 * working.sizes
        batch, sides = trial.batch, self.sides(trial.batch)
        if counts := self.independent_counts:
            values = self.values.per_row(batch)
            return -batch.group_sum(counts.count_deviance(batch, trial.fitted, values, sides)) / 2
        rows, _, values = found = self.standardise(trial)
        logs = np.log(rows.weighted(1 / values.scale)) * self.is_exact(batch)
        logs = logs - self.distribution.at(values).deviance(found.z, sides) / 2
        return batch.group_sum(logs * (trial.residuals != 0) if self.is_chosen else logs)

    def deviance(self, totals: Likelihood, is_known: bool) -> Array:
        """Return minus twice each group's log-likelihood."""
        n_rows, cost, squares, log_factors = totals
        if not self.is_gaussian:
            return -2 * log_factors
        return (cost if is_known else n_rows * (np.log(squares / n_rows) + 1)) - 2 * log_factors

    def named_estimates(self, nuisance: Array) -> dict[str, Array]:
        """Return the values (groups, k) that a table of results shows, by name."""
        values, named = NoiseValues.of(nuisance), dict[str, Array]()
        if self.is_chosen:
            named["noise_model"] = kinds_of(values)
        if self.counts and self.counts.has_dispersion:
            named["dispersion"] = values.scale**2 * np.ones(len(nuisance))
        elif self.counts:
            named["theta"] = 1 / values.inverse_theta
        if self.correlation:
            named["autocorrelation"] = values.correlation
        return named


SQUARED = Loss()
