"""Estimating the noise's parameters by maximum likelihood, with the curve held where it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.correlated import Innovations
from steadfit.formula.noise.counts import NARROW
from steadfit.formula.noise.distributions import LOG_TWO_PI, NORMAL, Distribution
from steadfit.formula.noise.newton import minimise
from steadfit.formula.noise.parts import NoiseModel
from steadfit.formula.noise.robust import LEAST_SCALE, OUTLIER_SCALES, robust_scale
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.noise.variance import CANDIDATES, count_choices

# The penalty on the deviance for each noise parameter: about the 95% point of χ² with 1 dof.
_PENALTY = 4.0
_CELLS_AT_ONCE = 2**13  # Candidates are fitted together while their rows stay in the cache.
_TRIMMINGS = 3  # Each finds the outliers again, by the noise that the last one left.
_NO_NOISE = 1e-100  # The scale of readings that are all zero. Its square must not vanish.
_LOG_SCALES = -12.0, 5.0  # The range of the log of the scale, over the residuals' own size.
_MAX_FISHER_Z = 3.8  # The inverse hyperbolic tangent of 0.999, the greatest correlation sought.
_LEAST_HALF_LOGIT = -10.0  # Over uneven steps, a correlation of 2e-9 still ties the nearest rows.
_LOG_EXCESSES = -9.0, 21.0  # The range of the log of a negative binomial's greatest μ/θ.


def estimate_noise(model: NoiseModel, trial: Evaluation, spread: Array | None) -> NoiseValues:
    """Return each group's noise parameters, from the residuals of `trial`.

    In a mixed model the curves are themselves uncertain. Their covariance is spreadᵀ·spread, for a
    `spread` of shape (q, n), and the estimate is then the M-step of the EM algorithm.
    """
    if model.is_robust and not model.has_options and spread is None:
        return NoiseValues(robust_scale(trial.batch, trial.residuals, trial.params.shape[1]))
    likelihood = _NoiseLikelihood.of(model, trial, spread)
    if model.is_chosen:
        return _choose_kind(likelihood)
    if model.is_robust:
        return _without_outliers(likelihood)
    return likelihood.maximise(model.distribution, NoiseValues())[0]


class _Unknown(NamedTuple):
    """A noise parameter, as a `transform` of a variable that has a start and bounds."""

    name: str
    transform: Callable[[Array], Array]
    start: Any
    low: Any
    high: Any


@dataclass(frozen=True)
class _NoiseLikelihood:
    """The likelihood of the noise's parameters, whose arrays may have more axes in front."""

    model: NoiseModel
    trial: Evaluation
    #: The rows, in the groups that each have one estimate.
    pools: Batch
    #: The residuals in the readings' units, and the variance that errors in x give them.
    residuals: Array
    x_variances: Any
    #: Departures from the curve (k, n), over which the log-likelihood is averaged.
    sigma_points: Array
    #: How much each row counts, from 0 to 1.
    trust: Array

    @classmethod
    def of(cls, model: NoiseModel, trial: Evaluation, spread: Array | None) -> Self:
        batch, x_variances = trial.batch, np.zeros(1)
        residuals, points = batch.y - trial.fitted, np.zeros((1, 1))
        if spread is not None:
            points = np.sqrt(len(spread)) * np.vstack([spread, -spread])
        if model.x_errors:
            x_variances = model.x_errors.tangents(trial, np.zeros(batch.x.shape)).variances
            if spread is None and not model.censoring:
                # What x leaves to y is a difference, so the fit's share of the scatter matters.
                dof = np.maximum(batch.sizes - trial.params.shape[1], 1)
                residuals = residuals * batch.per_row(np.sqrt(batch.sizes / dof))
        pools = batch
        if model.is_pooled:
            pools = replace(Batch.of(batch.x, batch.y, batch.weight), responses=batch.responses)
        return cls(model, trial, pools, residuals, x_variances, points, np.ones(batch.n_rows))

    def relative_sd(self, values: NoiseValues) -> Array:
        """Return each reading's standard deviation over the scale, given values that are by row."""
        relative = self.model.variance.relative_sd(self.trial.fitted, values)
        return relative / self.pools.weighted(np.ones(1))

    def deviance(self, distribution: Distribution, values: NoiseValues) -> Array:
        """Return minus twice the log-likelihood of each pool of rows."""
        values, points = values.per_row(self.pools), self.sigma_points
        rows = (self._row_deviances(distribution.at(values), values, one) for one in points)
        return np.mean([self.pools.group_sum(self.trust * one) for one in rows], axis=0)

    def _row_deviances(
        self, distribution: Distribution, values: NoiseValues, shift: Array
    ) -> Array:
        """Return minus twice each row's log-likelihood, with the curve moved by `shift`."""
        model, batch, fitted = self.model, self.trial.batch, self.trial.fitted
        sides = model.sides(batch)
        if counts := model.independent_counts:
            mean = counts.moved(fitted, shift / counts.link_slope(fitted))
            return counts.count_deviance(batch, mean, values, sides)
        relative = self.relative_sd(values)
        z = (self.residuals - shift) / relative / values.scale
        logs = 2 * np.log(relative) + 2 * np.log(values.scale)
        if model.correlation or model.x_errors:
            extra = self.x_variances / (relative * values.scale) ** 2 if model.x_errors else 0.0
            variances = 1 + extra
            if model.correlation:
                lags = model.correlation.lags(batch)
                _, z, variances, *_ = Innovations.of(lags, values.correlation, z, extra, sides)
            z, logs = z / np.sqrt(variances), logs + np.log(variances)
        return distribution.deviance(z, sides) + (logs if sides is None else logs * (sides == 0))

    def concentrate(self, held: NoiseValues) -> tuple[Array, Array]:
        """Return the likeliest scale of normal noise in y alone, and the deviance at that scale."""
        values = held.per_row(self.pools)
        noise = self.relative_sd(values)
        squares, logs = self._squares / noise**2, 2 * np.log(noise)
        if self.model.correlation:
            lags = self.model.correlation.lags(self.trial.batch)
            phi = lags.coefficients(values.correlation)
            each = ((self.residuals - shift) / noise for shift in self.sigma_points)
            total = sum((z - phi * z[..., lags.earlier]) ** 2 for z in each)
            squares = total / len(self.sigma_points) / (1 - phi**2) + self._rounding / noise**2
            logs = logs + np.log(1 - phi**2)
        scale = self._root_mean(squares)
        return scale, self._count * (2 * np.log(scale) + LOG_TWO_PI + 1 + self._mean(logs))

    def maximise(
        self, distribution: Distribution, held: NoiseValues, to_beat: Any = np.inf
    ) -> tuple[NoiseValues, Array]:
        """Return the likeliest values of the parameters that are not `held`, and the deviance.

        They are rough where the deviance is clearly above the one `to_beat`.
        """
        model = self.model
        if distribution is NORMAL and not (model.censoring or model.x_errors):
            # A sigma that is wrong must not pass for drift, so ρ is judged by the residuals' size.
            if model.correlation:
                unknowns = [self._correlation()]
                held = self._search(lambda at: self.concentrate(at)[1], held, unknowns)[0]
            scale, least = self.concentrate(held)
            return held._replace(scale=1.0 if model.is_known else scale), least
        size = self._root_mean(self._squares / self.relative_sd(held.per_row(self.pools)) ** 2)
        if not (unknowns := self._unknowns(size)):
            return held, np.zeros(size.shape)
        to_beat = np.inf if model.correlation or model.x_errors else to_beat  # They are not convex.
        return self._search(partial(self.deviance, distribution), held, unknowns, to_beat)

    def _search(
        self,
        deviance: Callable[[NoiseValues], Array],
        held: NoiseValues,
        unknowns: list[_Unknown],
        to_beat: Any = np.inf,
    ) -> tuple[NoiseValues, Array]:
        """Return the `held` values with the `unknowns` at the least deviance, and that deviance."""

        def values_at(point: Array) -> NoiseValues:
            found = {one.name: one.transform(point[..., i]) for i, one in enumerate(unknowns)}
            return held._replace(**found)

        each = np.empty(np.broadcast_shapes(np.shape(held.power), (len(self.pools),)))
        ranges = np.array([np.broadcast_arrays(*one[2:], each)[:3] for one in unknowns])
        start, low, high = np.moveaxis(ranges, 0, -1)
        point, least = minimise(lambda at: deviance(values_at(at)), start, low, high, to_beat)
        return values_at(point), least

    @cached_property
    def _count(self) -> Array:
        return self.pools.group_sum(self.trust)

    def _mean(self, values: Array) -> Array:
        return self.pools.group_sum(self.trust * values) / self._count

    def _root_mean(self, squares: Array) -> Array:
        size = np.sqrt(self._mean(squares))
        return np.where(size > 0, size, _NO_NOISE)

    @cached_property
    def _rounding(self) -> Array:
        """The squared noise below which each reading is taken to be exact."""
        return (LEAST_SCALE * self.pools.y) ** 2

    @cached_property
    def _squares(self) -> Array:
        """Each row's squared residual, averaged over the departures from the curve."""
        residuals = self.residuals
        if self.model.censoring:
            residuals = self.model.censoring.nearest_readings(self.trial).y - self.trial.fitted
        return residuals**2 + (self.sigma_points**2).mean(axis=0) + self._rounding

    def _unknowns(self, size: Array) -> list[_Unknown]:
        """Return the parameters that the model's parts leave to be estimated."""
        model, unknowns = self.model, list[_Unknown]()
        if model.counts and not model.counts.has_dispersion:
            unknowns.append(self._inverse_theta())
        elif model.counts and not model.independent_counts:
            # Readings that vary too little would otherwise pass for strong drift.
            is_narrow = (size**2 < NARROW) & (model.correlation is not None)
            low = np.where(is_narrow, np.log(size), 0)
            unknowns.append(_Unknown("scale", np.exp, np.log(size), low, np.inf))
        elif not model.is_known:
            unknowns.append(_Unknown("scale", lambda log: size * np.exp(log), 0.0, *_LOG_SCALES))
        return unknowns + ([self._correlation()] if model.correlation else [])

    def _inverse_theta(self) -> _Unknown:
        mean = np.abs(self.trial.fitted)
        peak = np.maximum(self.pools.group_max(mean), 1)
        excess = self._mean(self.residuals**2 - self.pools.y + (self.sigma_points**2).mean(axis=0))
        # With no excess variance the likeliest θ is infinite, which Newton would only creep to.
        start = np.where(excess > 0, np.log(excess / self._mean(mean**2) * peak), -np.inf)
        return _Unknown("inverse_theta", lambda log: np.exp(log) / peak, start, *_LOG_EXCESSES)

    def _correlation(self) -> _Unknown:
        assert self.model.correlation
        lags = self.model.correlation.lags(self.trial.batch)
        is_uneven, signs = self.pools.group_max(lags.is_uneven), np.sign(self.residuals)
        # The share of neighbours that agree in sign gives ρ, whatever the noise's size or tails.
        guess = 0.95 * np.sin(np.pi / 2 * self._mean(signs * signs[lags.earlier] * (lags.lag != 0)))
        start = np.where(is_uneven, special.logit(np.maximum(guess, 0.05)) / 2, np.arctanh(guess))

        def transform(variable: Array) -> Array:
            return np.where(is_uneven, special.expit(2 * variable), np.tanh(variable))

        low = np.where(is_uneven, _LEAST_HALF_LOGIT, -_MAX_FISHER_Z)
        return _Unknown("correlation", transform, start, low, _MAX_FISHER_Z)


def _choose_kind(likelihood: _NoiseLikelihood) -> NoiseValues:
    """Fit each candidate kind of noise, and return the one of least penalised deviance."""
    # A reading that is exact by definition, as at a dose's time, says nothing of the noise.
    likelihood = replace(likelihood, trust=1.0 * (likelihood.residuals != 0))
    pools, table = likelihood.pools, np.array(CANDIDATES)
    sizes = np.abs(likelihood.trial.fitted)
    if (count := likelihood.trial.curve.n_responses) > 1:
        sizes = sizes * (pools.responses == np.arange(count)[:, None])
    peak = pools.group_max(sizes) + 1e-300
    is_normal = np.isinf(NoiseValues.of(table).tails)
    length = max(_CELLS_AT_ONCE // pools.n_rows, 1)
    fits, deviances, least = [], [], np.full(len(pools), np.inf)
    for distribution, own in (
        (NORMAL, table[is_normal]),
        (likelihood.model.distribution, table[~is_normal]),
    ):
        for first in range(0, len(own), length):
            held = NoiseValues(*own[first : first + length].T[..., None])._replace(peak=peak)
            values, deviance = likelihood.maximise(distribution, held, least)
            fits.append(np.broadcast_arrays(*values._replace(peak=1.0)))
            deviances.append(deviance + _PENALTY * count_choices(held))
            least = np.fmin(least, np.fmin.reduce(deviances[-1]))
    best = np.nan_to_num(np.concatenate(deviances), nan=np.inf).argmin(axis=0)
    chosen = NoiseValues(*np.concatenate(fits, axis=1)[:, best, np.arange(len(best))])
    return chosen._replace(peak=peak)


def _without_outliers(likelihood: _NoiseLikelihood) -> NoiseValues:
    """Return the values of normal noise, fitted to the rows that are not outliers.

    This is a reweighted estimate, which starts from the median absolute deviation. A row counts for
    less over its last scale before it is an outlier, so the estimate follows the curve smoothly.
    """
    model, trial, pools = likelihood.model, likelihood.trial, likelihood.pools
    batch, residuals = trial.batch, likelihood.residuals
    kept = np.ones(batch.n_rows, bool) & model.is_exact(batch)
    exact = pools.select(kept)
    values = NoiseValues(robust_scale(exact, trial.residuals[kept], trial.params.shape[1]))
    if model.censoring:
        residuals = model.censoring.nearest_readings(trial).y - trial.fitted
    before = np.empty(0)
    for _ in range(_TRIMMINGS):
        by_row = values.per_row(pools)
        noise = np.hypot(by_row.scale * likelihood.relative_sd(by_row), likelihood.x_variances**0.5)
        trust = np.clip(OUTLIER_SCALES - np.abs(residuals) / noise, 0, 1)
        if model.correlation:  # The row after an outlier is predicted from it.
            trust = np.minimum(trust, trust[model.correlation.lags(batch).earlier])
        if np.array_equal(trust, before):
            break
        before, values = trust, replace(likelihood, trust=trust).maximise(NORMAL, NoiseValues())[0]
    return values
