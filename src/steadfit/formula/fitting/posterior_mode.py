"""The posterior mode of a fit with priors, found from the minima of the likelihood and the priors.

A prior is a penalty on the cost. The noise is estimated in turn with the parameters, as in IRLS.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.fitting.prior_cost import PriorCost
from steadfit.formula.inference.goodness import Totals, noise_variance
from steadfit.formula.search.fast_search import short_budget
from steadfit.formula.search.selection import search_minima
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import REWEIGHTINGS, Minima
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots
from steadfit.formula.solvers.penalised import minimise_penalised
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_STEPS = 200
_SETTLED = 1e-10  # A step that gains this much deviance is 1e-5 standard errors long.
_HALVINGS = 5
_AS_LIKELY = 4.0  # Another mode within this deviance of the best is a rival.
_APART = 4.0  # It is another mode if it lies so many standard errors away.


class Mode(NamedTuple):
    """Each group's posterior mode, with any rival mode as its other minimum."""

    fits: Minima
    #: What the priors add to JᵀJ (groups, p, p). Groups share that of a shared parameter equally.
    precision: Array
    #: The p-value of a test that the rows agree with the priors.
    agreement: Array


def posterior_mode(
    spec: Specification, problem: LeastSquares, fits: Minima, shared: Array | None, seed: int
) -> Mode:
    """Return the highest mode near the likelihood's minima `fits`, or near the priors' centres.

    `shared` (p,) is given for a joint fit, whose groups have one noise.
    """
    posterior = _Posterior(spec, problem, shared)
    found = [posterior.climb(start) for start in _starts(spec, problem, fits, seed)]
    params, settled = (
        np.array([fit.params for fit, _ in found]),
        np.array([one for _, one in found]),
    )
    dispersion = np.fmin.reduce(np.array([posterior.dispersion(fit) for fit, _ in found]))
    deviances = np.array([posterior.deviance(fit, dispersion) for fit, _ in found])
    best, groups = deviances.argmin(axis=0), np.arange(len(problem.batch))
    mode, least = params[best, groups], deviances[best, groups]
    precision, curvature = posterior.precision(mode)
    distances = np.vecdot(params - mode, np.matvec(curvature, params - mode))
    is_rival = settled & (deviances < least + _AS_LIKELY) & (distances > _APART**2)
    rivals = np.where(
        is_rival.any(axis=0)[:, None], params[is_rival.argmax(axis=0), groups], np.nan
    )
    status = np.where(settled[best, groups], Status.CONVERGED, Status.STEP_LIMIT)
    agreement = posterior.agreement(fits.params, least, dispersion)
    return Mode(Minima(mode, status, rivals[:, None]), precision, agreement)


def _starts(spec: Specification, problem: LeastSquares, fits: Minima, seed: int) -> Iterator[Array]:
    """Yield the likelihood's minima, and then the best fit with each prior held at its centre."""
    yield fits.params
    for rank, _ in fits.ranks():
        yield np.where(np.isnan(fits.others[:, rank]), fits.params, fits.others[:, rank])
    curve = copy(spec.curve)
    centres = [spec.priors[n].centre if n in spec.priors else np.nan for n in curve.parameters]
    held = np.clip(centres, curve.lower, curve.upper)
    widths = [spec.priors[n].width if n in spec.priors else 0 for n in curve.parameters]
    for side in (0, -1, 1):  # A parameter of either sign may have a mode on each side of zero.
        moved = held + side * np.where(curve.lower < 0, widths, 0)
        if side == 0 or (moved * held <= 0).any():
            yield np.where(np.isnan(held), fits.params, moved)
    if spec.settings.search and (np.isnan(held) & ~curve.given).any():
        curve.lower, curve.upper = np.fmax(held, curve.lower), np.fmin(held, curve.upper)
        yield search_minima(
            replace(problem, curve=curve), spec.loss, seed, short_budget(curve), held
        ).params


def unknown_places(shared: Array, count: int) -> Array:
    """Number the unknowns of `count` groups that are fitted as one, and return them (count, p)."""
    numbers = np.arange(count * len(shared)).reshape(count, -1)
    return np.unique(np.where(shared, numbers[0], numbers), return_inverse=True)[1]


@dataclass(frozen=True)
class _Posterior:
    """The posterior of separate groups, each a problem, or of a joint fit, which is one problem."""

    spec: Specification
    problem: LeastSquares
    shared: Array | None

    @cached_property
    def _priors(self) -> PriorCost:
        common = () if self.shared is None else self.spec.curve.named(self.shared)
        return PriorCost(self.spec, common, len(self.problem.batch))

    def _variance(self, fit: Residuals, spent: Array | float = 0.0) -> Array:
        """Return the variance of a working residual, if the fit has `spent` degrees of freedom."""
        sizes = self.problem.batch.sizes
        if self.spec.variance_known and not fit.loss.counts:
            return np.ones(len(sizes))
        totals, rounding = Totals.of(self.spec, fit), fit.working.rounding_cost / sizes
        return noise_variance(fit.loss, totals, sizes - spent, rounding, self.shared is not None)[0]

    def dispersion(self, fit: Residuals) -> Array | float:
        """Return the factor by which counts scatter more than their likelihood says, or else 1."""
        return self._variance(fit) if fit.loss.counts else 1.0

    def deviance(
        self, fit: Residuals, dispersion: Array | float, with_priors: bool = True
    ) -> Array:
        """Return minus twice the log of the posterior density, which a joint fit has but once."""
        sums, penalty = fit.likelihood, self._priors.at(fit.params)[0] if with_priors else 0.0
        if self.shared is not None:
            sums = sums._replace(squares=sums.n_rows * sums.squares.sum() / sums.n_rows.sum())
        deviance = fit.loss.deviance(sums, self.spec.variance_known) / dispersion + penalty
        deviance = deviance if self.shared is None else np.full(len(deviance), deviance.sum())
        return np.where(np.isnan(deviance), np.inf, deviance)

    def agreement(self, likeliest: Array, least: Array, dispersion: Array | float) -> Array:
        """Return the chance of so large a rise from the likelihood's `likeliest` fit to the mode.

        If the truth is drawn from the priors, the rise in deviance is χ² with one degree for each.
        """
        fit, sizes = Residuals.at(self.problem, self.spec.loss, likeliest), self.problem.batch.sizes
        rise, dof = least - self.deviance(fit, dispersion, False), sizes - likeliest.shape[1]
        count = self._priors.count
        if self.shared is not None:
            count, sizes, dof = count * len(sizes), sizes.sum(), dof.sum()
        # The deviance overstates the rise where few rows are left to show the noise.
        return special.chdtrc(
            count, rise * (1 if self.spec.variance_known else np.maximum(dof, 0) / sizes)
        )

    def climb(self, start: Array) -> tuple[Residuals, Array]:
        """Return the fit at the modes nearest a start, and whether each was reached."""
        at = partial(Residuals.at, self.problem, self.spec.loss)
        fit = at(start if self.shared is None else np.where(self.shared, start[0], start))
        for _ in range(REWEIGHTINGS):
            variance, dispersion = self._variance(fit), self.dispersion(fit)
            before, new = self.deviance(fit, dispersion), at(self._solve(fit, variance))
            for _ in range(_HALVINGS * fit.loss.is_likelihood):
                if not (worse := self.deviance(new, dispersion) > before + _SETTLED).any():
                    break
                new = at(np.where(worse[:, None], (new.params + fit.params) / 2, new.params))
            fit, after = new, self.deviance(new, dispersion)
            if not (
                moving := np.abs(after - before) > _SETTLED * np.maximum(np.abs(after), 1)
            ).any():
                break
        return fit, ~moving

    def _solve(self, fit: Residuals, variance: Array) -> Array:
        """Return the parameters that minimise the priors' cost plus the rows' working one."""
        curve, count = self.spec.curve, len(fit.params)

        def of_groups(params: Array, groups: Array) -> list[Array]:
            found, scale = fit.working.measure(params, groups), 1 / variance[groups]
            cost, pull, hessian = self._priors.at(found.params)
            pull, hessian = (
                pull + found.gradient * scale[:, None],
                hessian + found.curvature * scale[:, None, None],
            )
            return [found.params, cost + found.cost * scale, pull, hessian]

        box, least = np.array([curve.lower, curve.upper]), np.full(count, _SETTLED)
        if self.shared is None:
            return minimise_penalised(of_groups, fit.params, box, ~curve.given, least, _STEPS)[0][0]
        places = unknown_places(self.shared, count)
        firsts = np.unique(places, return_index=True)[1]

        def of_all(point: Array, _: Array) -> list[Array]:
            params, cost, pull, own = of_groups(point[0, places], np.arange(count))
            hessian = np.zeros((len(firsts), len(firsts)))
            np.add.at(hessian, (places[..., None], places[:, None]), own)
            pull = np.bincount(places.ravel(), pull.ravel())
            return [
                one[None] for one in (params.ravel()[firsts], np.array(cost.sum()), pull, hessian)
            ]

        own, start = firsts % len(self.shared), fit.params.ravel()[None, firsts]
        found, _ = minimise_penalised(of_all, start, box[:, own], ~curve.given[own], least, _STEPS)
        return found[0][0, places]

    def precision(self, params: Array) -> tuple[Array, Array]:
        """Return what the priors add to JᵀJ, and each group's precision matrix with them."""
        fit = Residuals.at(self.problem, self.spec.loss, params)
        of_rows, of_priors = fit.normal_equations.curvature, self._priors.at(params)[2]
        share = 1.0 if self.shared is None else np.where(self.shared, 1 / len(params), 1.0)
        variance = self._variance(fit)
        for _ in range(2):  # The rows pay only for the part of each parameter that they determine.
            root, _ = covariance_roots(of_rows + of_priors * variance[:, None, None])
            spent = ((root @ root.mT @ of_rows).diagonal(0, 1, 2) * share).sum(axis=1)
            variance = np.fmax(self._variance(fit, spent), variance)
        scale = np.nan_to_num(variance)[:, None, None]
        return np.nan_to_num(of_priors * scale), of_rows / scale + of_priors
