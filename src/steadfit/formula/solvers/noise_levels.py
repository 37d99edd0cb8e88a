"""Estimates a noise level for each response from its residuals, and keeps it in the rows' weights.

Once the weights hold the levels, every loss, check and interval sees an ordinary weighted fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.noise.losses import Loss
from steadfit.formula.solvers.irls import Minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals

_ROUNDS, _SETTLED = 60, 1e-4
# The least noise, as a share of a response's size. Zero would give an infinite weight.
_LEAST_NOISE = 1e-6
_LEAST_DOF = 0.5  # A response with fewer degrees of freedom shows nothing of its noise.


@dataclass(frozen=True)
class ResponseCells:
    """Splits the rows into *cells*: one response in one group, or in all groups if `pooled`."""

    batch: Batch
    count: int
    pooled: bool = False

    @cached_property
    def _numbers(self) -> Array:
        assert self.batch.responses is not None
        groups = 0 if self.pooled else self.batch.row_groups
        return self.batch.responses.astype(np.intp) + groups * self.count

    @cached_property
    def sizes(self) -> Array:
        return self.total(np.ones(self.batch.n_rows))

    def total(self, values: Array) -> Array:
        """Return each cell's sum, shape (groups, responses), or (1, responses) if pooled."""
        cells = self.count * (1 if self.pooled else len(self.batch))
        return np.bincount(self._numbers, values, cells).reshape(-1, self.count)

    def per_row(self, values: Array) -> Array:
        return values.ravel()[self._numbers]

    def medians(self, values: Array) -> Array:
        sizes = self.sizes.ravel().astype(np.intp)
        middles = np.minimum(sizes.cumsum() - sizes + sizes // 2, len(values) - 1)
        return values[np.lexsort([values, self._numbers])][middles].reshape(-1, self.count)

    def spread(self, weight: Array) -> Array:
        """Return each cell's weighted sum of squares of the readings about their mean."""
        mean = self.total(self.batch.y * weight**2) / self.total(weight**2)
        return self.total(((self.batch.y - self.per_row(mean)) * weight) ** 2)

    @property
    def usual_weights(self) -> Array:
        weight = self.batch.weighted(np.ones(self.batch.n_rows))
        return np.sqrt(self.sizes / self.total(weight**-2))

    def scaled(self, factors: Array) -> Batch:
        """Return the batch with each response's weights times its factor (1 if invalid)."""
        factors = np.where(np.isfinite(factors) & (factors > 0), factors, 1)
        return self.batch.reweighted(self.batch.weighted(self.per_row(factors)))


def weight_by_spread(cells: ResponseCells, loss: Loss) -> Batch:
    """Weight each response by 1 / its standard deviation, so that none dominates the first fit."""
    weight = loss.initial_working(cells.batch).weighted(np.ones(cells.batch.n_rows))
    spread, size = cells.spread(weight), cells.total((weight * cells.batch.y) ** 2)
    return cells.scaled(np.sqrt(cells.sizes / np.where(spread > _LEAST_NOISE * size, spread, size)))


def fit_noise_levels(
    fit: Residuals,
    fits: Minima,
    count: int,
    solve: Callable[[LeastSquares, Array], Minima],
    prior: Callable[[Residuals], Array] | None = None,
) -> tuple[LeastSquares, Minima]:
    """Estimate each response's noise level and refit with `solve`, in turn, until both settle.

    This is feasible weighted least squares. Return the reweighted problem and its minima. In a
    joint fit the groups share their levels, and `prior` gives what the other groups add to each
    group's JᵀJ.
    """
    for _ in range(_ROUNDS):
        cells = ResponseCells(fit.problem.batch, count, pooled=prior is not None)
        levels = _noise_levels(fit, cells, prior(fit) if prior else 0.0)
        if not (np.abs(np.log(levels)) > _SETTLED).any():
            break
        problem = fit.problem.on(cells.scaled(1 / levels))
        fits = solve(problem, fits.params).with_others_of(fits)
        fit = Residuals.at(problem, fit.loss, fits.params)
    return fit.problem, fits


def weight_by_noise(fit: Residuals, cells: ResponseCells, prior: Array) -> Batch:
    """Return the rows reweighted by one estimate of each response's noise level."""
    return cells.scaled(1 / _noise_levels(fit, cells, prior))


def _noise_levels(fit: Residuals, cells: ResponseCells, prior: Array | float) -> Array:
    """Return each cell's weighted noise relative to the geometric mean over the responses.

    A cell's degrees of freedom are its rows less their leverages.
    """
    batch, residuals = fit.working.batch, fit.weighted
    slopes = np.nan_to_num(batch.weighted(fit.working.trial(fit.params).derivatives[1:]))
    curvature = np.nan_to_num(fit.normal_equations.curvature + prior, posinf=0, neginf=0)
    unit = np.nan_to_num(np.diagonal(curvature, axis1=1, axis2=2) ** -0.5, posinf=0)
    scaling = unit[:, :, None] * unit[:, None]
    inverse = np.linalg.pinv(np.nan_to_num(curvature * scaling), 1e-12, hermitian=True) * scaling
    blocks = zip(inverse, np.split(slopes, batch.edges[1:-1], axis=1), strict=True)
    leverage = np.concatenate([((own @ part) * part).sum(axis=0) for own, part in blocks])
    dof, squares = cells.total(1 - leverage), cells.total(residuals**2)
    if fit.loss.is_robust:
        squares = cells.medians(fit.trial.residuals**2) * cells.sizes
    if fit.loss.is_life:  # Survivors and skew call for a step of Newton's in the log of each scale.
        found = fit.loss.standardise(fit.trial)
        (score, _, bend), exact = fit.loss.influence(found), fit.loss.is_exact(batch)
        step = cells.total(found.z * score - exact) / cells.total(found.z**2 * bend + exact)
        squares = dof * np.exp(2 * np.clip(step, -1, 1))
    least = _LEAST_NOISE**2 * cells.total(batch.weighted(batch.y) ** 2)
    logs = np.where(dof > _LEAST_DOF, np.log(np.maximum(squares, least) / dof) / 2, np.nan)
    known = np.isfinite(logs)
    usual = np.where(known, logs, 0).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
    return np.exp(np.where(known, logs - usual, 0))
