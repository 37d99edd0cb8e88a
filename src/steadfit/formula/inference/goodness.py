"""The goodness of each group's fit, from one pass over its rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.data.chunks import add_fields
from steadfit.core.metrics import relative_errors
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Stream
from steadfit.formula.inference import noise_size
from steadfit.formula.inference.replicates import FTest, lack_of_fit_f_test
from steadfit.formula.noise.losses import Likelihood, Loss
from steadfit.formula.noise.robust import OUTLIER_SCALES
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells
from steadfit.formula.solvers.residuals import Residuals, Squares
from steadfit.formula.specification import Specification

MOST_OUTLIERS = 1000  # At most so many are listed for one table, but all are counted.
OF_RESPONSE = ("n_rows", "rss", "r2", "usual_weight", "curve_unit")
# Noise clearly grows with the curve above the second normal score, and hardly below the first.
_HARDLY, _CLEARLY = 1.0, 2.0


class Totals(NamedTuple):
    """The sums over each group's rows, from which its noise and goodness of fit are computed."""

    n_rows: Array
    cost: Array  # The cost under the loss.
    squares: Array  # The sum of the squared working residuals.
    rss: Array
    relative_errors: Array
    variances: Array  # The sum of 1 / weight².
    log_factors: Array
    n_outliers: Array
    loss_sums: Array  # (k, groups): see `noise_size.noise_sums`
    spread: Array  # The sum of the readings' squares about their mean.
    mean: Array
    checksum: Array
    outliers: Array  # The labels of the outlying rows of all groups.

    @classmethod
    def of(cls, spec: Specification, fit: Residuals, stream: Stream | None = None) -> "Totals":
        """Sum over the rows of `fit`, or over the `stream` that they are a sample of."""
        if stream:
            return stream.sum(partial(_sum_chunk, spec, fit.loss, fit.params), _merge)
        checksum = _checksum(spec, fit)
        if np.count_nonzero(fit.is_certain):  # They say nothing of the parameters or the noise.
            problem = fit.problem.on(fit.problem.batch.select(~fit.is_certain))
            fit = Residuals(problem, fit.loss, problem.trial(fit.params))
        loss, trial, batch = fit.loss, fit.trial, fit.problem.batch
        working, plain = fit.working.batch, fit.squares
        if working is not batch or batch.weight is not None:
            rows = loss.censoring.nearest_readings(trial) if loss.censoring else batch
            plain = Squares.of(rows.reweighted(None), trial.fitted)
        relative, logs = plain.relative, loss.log_factors(trial, working)
        if spec.equation.transformed:
            observed = spec.in_target_units(batch.y, batch.x)
            fitted = spec.in_target_units(trial.fitted, batch.x)
            relative = batch.group_sum(relative_errors(observed, fitted))
            # With the stretch, likelihoods compare across left sides such as y and log(y).
            log_stretch = np.log(spec.stretch(observed, batch.x))
            logs = logs + batch.group_sum(log_stretch * loss.is_exact(batch))
        outlying = _outlier_rows(fit)
        before = outlying.searchsorted(batch.edges)
        return cls(
            batch.sizes,
            fit.cost,
            fit.squares.cost,
            plain.cost,
            relative,
            batch.sizes if batch.weight is None else batch.group_sum(batch.weight**-2),
            logs,
            before[1:] - before[:-1],
            noise_size.noise_sums(spec, fit),
            plain.constant_cost,
            plain.mean,
            checksum,
            outlying if batch.labels is None else batch.labels[outlying],
        )


def _checksum(spec: Specification, fit: Residuals) -> Array:
    """Return each group's sum of squared readings, in which a limit counts twice."""
    batch = fit.problem.batch
    if fit.loss.is_plain and batch.weight is None and not spec.equation.transformed:
        # The fit's own sums spare another pass over the rows.
        return np.asarray(fit.squares.constant_cost + batch.sizes * fit.squares.mean**2)
    readings = spec.in_target_units(batch.y, batch.x)
    return batch.group_sum(readings**2 * (2 - fit.loss.is_exact(batch)))


@np.errstate(all="ignore")
def _sum_chunk(spec: Specification, loss: Loss, params: Array, batch: Batch) -> Totals:
    problem = LeastSquares(spec.curve, batch)
    return Totals.of(spec, Residuals(problem, loss, problem.trial(params)))


def _merge(first: Totals, second: Totals) -> Totals:
    both: Totals = add_fields(first._replace(outliers=0), second._replace(outliers=0))  # type: ignore[arg-type]
    shift, share = second.mean - first.mean, second.n_rows / both.n_rows
    return both._replace(
        spread=both.spread + shift**2 * first.n_rows * share,
        mean=first.mean + shift * share,
        outliers=np.concatenate([first.outliers, second.outliers])[:MOST_OUTLIERS],
    )


def _outlier_rows(fit: Residuals) -> Array:
    """Return the positions of the rows that a robust loss takes for outliers."""
    loss, trial = fit.loss, fit.trial
    if not loss.is_robust:
        return np.empty(0, np.intp)
    z, sides = loss.standardise(trial).z, loss.sides(trial.batch)
    distances = np.abs(z) if sides is None else np.where(sides == 0, np.abs(z), sides * z)
    is_far = distances > OUTLIER_SCALES
    if loss.correlation:  # The row after an outlier is predicted from it, and so seems far too.
        sizes = np.abs(trial.residuals)
        is_far &= sizes >= sizes[loss.correlation.lags(trial.batch).earlier] / 2
    return np.flatnonzero(is_far)


def noise_variance(
    loss: Loss, totals: Totals, residual_dof: Array, rounding: Array, pooled: bool
) -> tuple[Array, Array]:
    """Return each group's residual variance, or the `pooled` one, and its degrees of freedom."""

    def total(values: Array) -> Array:
        return values.sum(axis=-1, keepdims=True) * np.ones(len(residual_dof)) if pooled else values

    squares, sums, n_rows = map(total, (totals.squares, totals.loss_sums, totals.n_rows))
    dof = np.rint(total(residual_dof))
    variance, dof = noise_size.residual_variance(loss, squares, sums, n_rows, dof)
    # Residuals of exactly zero show only that the noise is below rounding.
    variance = np.maximum(variance, total(rounding))
    return np.where((dof > 0) & (variance > 0), variance, np.nan), dof


@dataclass(frozen=True)
class Quality:
    """Each group's goodness of fit, such as R² (the coefficient of determination) and χ².

    The residual sum of squares is on the scale of the formula's left side, such as log(y). The mean
    absolute percentage error (MAPE) is on the scale of y itself.
    """

    n_rows: Array
    #: The rows less the parameters that they determine.
    residual_dof: Array
    rss: Array
    #: The cost under the loss, and the readings' sum of squares, by which two fits' rows compare.
    cost: Array
    checksum: Array
    r2: Array
    mape: Array
    #: Minus twice the log-likelihood.
    deviance: Array
    #: χ², or the loss's own such statistic. It is NaN unless the noise's size is known.
    chi2: Array
    #: The standard deviation of a new reading of weight 1, and the weight of a usual one.
    noise: Array
    usual_weight: Array
    #: The unit of `curve_sizes`. It is NaN for a response of even noise, if another's grows.
    curve_unit: Array
    n_outliers: Array
    lack_of_fit: FTest
    #: The `NoiseValues` as a table (groups, k), which least squares leaves without columns.
    nuisance: Array
    #: The measures named in `OF_RESPONSE` for each response, shape (groups, responses, 5).
    by_response: Array

    @classmethod
    def of(
        cls, spec: Specification, fit: Residuals, totals: Totals, dof: Array, variance: Array
    ) -> Self:
        """Compute R², MAPE, χ² and the deviance from `totals`, and test `fit` for lack of fit."""
        n_rows, known, loss = totals.n_rows, spec.variance_known, fit.loss
        likelihood = Likelihood(n_rows, totals.cost, totals.squares, totals.log_factors)
        r2 = np.where(totals.spread > 0, 1 - totals.rss / totals.spread, np.nan)
        by_response = _by_response(spec, fit)
        if spec.responses:  # Their units differ, so each counts alike.
            each = by_response[..., OF_RESPONSE.index("r2")]
            r2 = np.nansum(each, axis=1) / np.isfinite(each).sum(axis=1)
        noise = noise_size.noise_sd(loss, variance)
        is_test = noise_size.shows_scatter(loss, totals.loss_sums)
        nuisance = np.empty((len(n_rows), 0))
        if not loss.is_plain:
            is_estimated = loss.adapted is not None and not loss.counts
            values = loss.values if is_estimated else loss.values._replace(scale=noise)
            nuisance = values.table(len(n_rows))
        return cls(
            n_rows=n_rows,
            residual_dof=dof,
            rss=totals.rss,
            cost=totals.cost,
            checksum=totals.checksum,
            r2=r2,
            mape=totals.relative_errors / n_rows,
            deviance=loss.deviance(likelihood, known),
            chi2=np.where(known & is_test, totals.cost, np.nan),
            noise=noise,
            usual_weight=np.sqrt(n_rows / totals.variances),
            curve_unit=np.sqrt(totals.variances / n_rows),
            n_outliers=totals.n_outliers,
            lack_of_fit=lack_of_fit_f_test(fit, n_rows - dof),
            nuisance=nuisance,
            by_response=by_response,
        )

    def of_response(self, number: int) -> Self:
        """Return the measures of fit of one response, in a model that has several responses."""
        own = dict(zip(OF_RESPONSE, self.by_response[:, number].T, strict=True))
        if self.nuisance.size:
            values = NoiseValues.of(self.nuisance).of_response(number)
            own["nuisance"] = values.table(len(self.nuisance))
        return replace(self, **own)

    @property
    def p_value(self) -> Array:
        """The chi-squared test's p-value, which is small if residuals exceed the known noise."""
        return np.where(self.residual_dof > 0, special.chdtrc(self.residual_dof, self.chi2), np.nan)

    def criteria(self, spec: Specification, pooled: bool = False) -> dict[str, float]:
        """Return the Akaike (AIC, AICc) and Bayesian information criteria (BIC) of all groups.

        Each is the deviance plus a penalty on the number of parameters, so lower is better. The
        noise's estimated parameters count too: once if `pooled`, and else once for each group.
        """
        fitted = ~np.isnan(self.rss)
        n_rows, deviance = float(self.n_rows[fitted].sum()), float(self.deviance[fitted].sum())
        levels = len(spec.responses) if spec.has_own_levels else not spec.variance_known
        variances = levels * (1 if pooled else int(fitted.sum()))
        counted = n_rows - float(self.residual_dof[fitted].sum()) + variances
        nuisance = self.nuisance[fitted][: 1 if pooled else None]
        counted += noise_size.count_noise_parameters(spec.loss, nuisance)
        dof = n_rows - counted - 1
        return {
            "aic": deviance + 2 * counted,
            "aicc": deviance + 2 * counted * n_rows / dof if dof > 0 else math.nan,
            "bic": deviance + counted * math.log(n_rows),
        }


def curve_sizes(spec: Specification, fitted: Array, x: Array, unit: Array | float) -> Array:
    """Return the size of the curve, which the noise may follow, or 1 where its `unit` is NaN.

    Under a left side such as log(y), it is the factor by which that stretches the noise of y.
    """
    sizes = np.abs(fitted)
    if spec.equation.transformed:
        sizes = spec.stretch(spec.in_target_units(fitted, x), x)
    return np.where(np.isnan(unit), 1, sizes / unit)


def _curve_units(spec: Specification, fit: Residuals) -> Array:
    """Return the `curve_unit` (groups, responses) that lets one variance function serve them all.

    Responses with their own noise levels have one mean variance, so they get one mean square.
    """
    batch = fit.problem.batch
    assert batch.responses is not None
    cells, sizes = (
        ResponseCells(batch, len(spec.responses), fit.loss.is_pooled),
        np.ones(batch.n_rows),
    )
    for number, own in enumerate(spec.responses):
        rows = batch.responses == number
        sizes[rows] = curve_sizes(own, fit.trial.fitted[rows], batch.x[:, rows], 1.0)
    units = np.sqrt(cells.total(sizes**2) / cells.sizes)
    curve, noise = (
        values - cells.per_row(cells.total(values) / cells.sizes)
        for values in (sizes / cells.per_row(units), np.abs(fit.weighted))
    )
    # This is Glejser's test: the correlation of the residuals' size with the curve's.
    scores = cells.total(curve * noise) * np.sqrt(
        cells.sizes / cells.total(curve**2) / cells.total(noise**2)
    )
    is_even = ~(scores > _HARDLY) & (scores > _CLEARLY).any(axis=1, keepdims=True)
    return np.where(is_even | (units == 0), np.nan, units) * np.ones((len(batch), 1))


def _by_response(spec: Specification, residuals: Residuals) -> Array:
    batch, count = residuals.problem.batch, len(spec.responses)
    if count == 0:
        return np.empty((len(batch), 0, len(OF_RESPONSE)))
    cells = ResponseCells(batch, count)
    rss = cells.total((batch.y - residuals.trial.fitted) ** 2)
    spread = cells.spread(np.ones(batch.n_rows))
    r2 = np.where(spread > 0, 1 - rss / spread, np.nan)
    units = _curve_units(spec, residuals) if spec.has_own_levels else 1 / cells.usual_weights
    return np.stack([cells.sizes, rss, r2, cells.usual_weights, units], axis=2)
