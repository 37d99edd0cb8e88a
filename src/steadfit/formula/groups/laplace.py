"""The marginal likelihood of a nonlinear mixed-effects model, by the Laplace approximation.

A group's parameters are mean + scale·b, where the random effects b are standard normal in units of
the noise. For given means and scales, each group's conditional mode of b is found by Gauss–Newton
steps, and the Hessian there gives the integral over b. The means and the variances then take a step
of Fisher scoring. The scale is a matrix, so the effects may be correlated. A shared parameter's row
of it is zero, and a group's own parameter has no penalty.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.fitting.prior_cost import PriorCost
from steadfit.formula.groups.inequalities import Inequalities
from steadfit.formula.groups.variance_components import congruent, scoring_step, square_root
from steadfit.formula.noise.losses import Loss
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions, covariance_roots
from steadfit.formula.solvers.records import select_groups
from steadfit.formula.solvers.residuals import Residuals

_INNER_STEPS, _HALVINGS = 60, 10
# Tolerances on the predicted fall in deviance: for the whole fit, and for a fit that no step
# improves. The second is loose, as the gradient is only approximate.
CONVERGED_GAIN, ACCEPTABLE_GAIN = 1e-5, 0.05
# A group's mode is found to this share of its part in the population's gain, within these limits.
_INNER_SHARE, _INNER_GAINS = 1e-4, (1e-7, 1e-2)
_SLIGHT_GAIN = 1e-3  # A step that gains less for each group leaves the determinants' slopes alike.
_FLAT_PRIOR = 1e-12  # A flat prior's precision. At zero, a Hessian could be singular.
_DIFFERENCE_STEP = 1e-4  # The finite difference of a Hessian steps this many standard errors.


class Quadratics(NamedTuple):
    """The quadratic approximation of each group's sum of squares near `values`."""

    values: Array
    cost: Array
    hessian: Array  # (groups, p, p): JᵀJ, which is Gauss–Newton's
    score: Array  # (groups, p): Jᵀr, which is minus half the cost's gradient


@dataclass(frozen=True)
class Modes:
    """Each group's conditional mode, for one choice of the means and of the variances."""

    mean: Array  # (p,)
    #: The covariance (q, q) of the random effects, over the variance of the noise.
    variance_ratios: Array
    #: How far each of the b moves each value (p, r). The groups' own parameters have the first b.
    scale: Array
    quadratics: Quadratics
    penalty: Array  # (groups,)
    #: R·Rᵀ is the covariance of a group's b, in units of the noise.
    root: Array
    #: What the inequalities that hold a group back add to its score (groups, p).
    reaction: Array
    #: The log-determinant's gradient (groups, p), if it is known from modes that are very near.
    slopes: Array | None = None

    @property
    def total(self) -> float:
        """Return the penalised sum of squares of all groups."""
        return float(self.quadratics.cost.sum() + self.penalty.sum())

    @property
    def n_own(self) -> int:
        return self.scale.shape[1] - len(self.variance_ratios)

    @cached_property
    def log_determinant(self) -> Array:
        """Return the logarithm of the determinant in each group's Laplace approximation.

        A group's own parameters have Jeffreys' prior, which cancels their part of it. Under a flat
        one, a group would grow ever likelier as it ceased to determine them.
        """
        diagonal = np.diagonal(self.root, axis1=1, axis2=2)
        return -2 * np.log(diagonal[:, self.n_own :]).sum(axis=1)

    @cached_property
    def covariance(self) -> Array:
        """Return the conditional covariance of each group's values, given the means."""
        return congruent(_squared(self.root), self.scale.T)

    @property
    def used_dof(self) -> Array:
        """Return the degrees of freedom that each group's values take from its rows."""
        return np.einsum("gij,gji->g", self.covariance, self.quadratics.hessian)

    @cached_property
    def information(self) -> Array:
        """Return each group's Fisher information (groups, p, p) about the means."""
        hessian = self.quadratics.hessian
        # By way of the covariance, rounding error would grow as the square of the condition number.
        return hessian - _squared(hessian @ (self.scale @ self.root))


class Step(NamedTuple):
    """A step in the means and in the variance ratios, and the fall in deviance that it promises."""

    mean: Array
    variance_ratios: Array
    gain: float
    #: The log-determinant's gradient (groups, p) where the step begins.
    slopes: Array


@dataclass(frozen=True)
class MarginalLikelihood:
    """The likelihood of a mixed-effects model, with the random effects integrated out.

    Each group's integral is the Laplace approximation at its conditional mode.
    """

    problem: LeastSquares
    roles: ParameterRoles
    inequalities: Inequalities
    #: The priors are about the means.
    priors: PriorCost
    #: The scale of the groups' own parameters (p,), which only keeps the sums well conditioned.
    units: Array
    #: The number of rows that estimate the noise's variance, or None if it is `given`.
    n_rows: float | None
    given: float = 1.0
    #: The likelihood of the problem's rows, unless it is that of weighted least squares.
    loss: Loss | None = None
    is_correlated: bool = False

    @cached_property
    def design(self) -> Array:
        """Return the matrix (p, q) that places the random effects among the values."""
        return np.eye(len(self.units))[:, self.roles.random]

    def variance(self, modes: Modes) -> float:
        if self.n_rows is None:
            return self.given
        return max(modes.total, self.problem.rounding_cost.sum()) / self.n_rows

    def prior_at(self, modes: Modes) -> tuple[float, Array, Array]:
        """Return the priors' cost at the means, minus half its gradient, and half its Hessian."""
        if not self.priors.count:
            return 0.0, np.zeros(()), np.zeros(())
        params = self.roles.params(modes.mean)
        (cost,), (pull,), (hessian,) = self.priors.at(params[None])
        slopes = self.roles.slopes(params)
        return float(cost), pull * slopes, hessian * slopes * slopes[:, None]

    def information(self, modes: Modes) -> Array:
        """Return what all groups and the priors tell of the means (p, p), in units of the noise."""
        of_priors = self.prior_at(modes)[2] * self.variance(modes)
        return np.asarray(modes.information.sum(axis=0) + of_priors)

    def deviance(self, modes: Modes) -> float:
        """Return minus twice the log-likelihood, with the priors' cost and up to a constant."""
        variance = self.variance(modes)
        misfit = modes.total / variance if self.n_rows is None else self.n_rows * np.log(variance)
        deviance = float(misfit + modes.log_determinant.sum() + self.prior_at(modes)[0])
        return np.inf if np.isnan(deviance) else deviance

    def quadratics(self, values: Array, groups: Array | None = None) -> Quadratics:
        params = self.roles.params(values) if self.roles.logs.any() else values
        found = self._measure(params, groups)
        cost, hessian, score = found.cost, found.curvature, found.gradient
        if self.roles.logs.any():
            slopes = self.roles.slopes(params)
            hessian, score = hessian * slopes[:, None] * slopes[..., None], score * slopes
        unsound = ~np.isfinite(cost + np.einsum("gii->g", hessian))
        cost[unsound], hessian[unsound], score[unsound] = np.inf, 0, 0
        return Quadratics(values, cost, hessian, score)

    def _measure(self, params: Array, groups: Array | None) -> Solutions:
        """Return the cost of these groups, and JᵀWJ and JᵀWr with the weights at their curves."""
        if self.loss is None:
            return self.problem.measure(params, groups)
        groups, curve = np.arange(len(params)) if groups is None else groups, self.problem.curve
        problem = self.problem.take(groups)
        trial = problem.trial(np.clip(params, curve.lower, curve.upper))
        at_fit = Residuals(problem, self.loss.take(groups), trial)
        return at_fit.normal_equations._replace(cost=at_fit.cost)

    def roots(self, scale: Array, hessian: Array) -> Array:
        """Return a square root of the conditional covariance of each group's random effects."""
        penalised = congruent(hessian, scale) + np.diag(self._prior_precision)
        return covariance_roots(penalised, np.ones(penalised.shape[:2], bool))[0]

    @cached_property
    def _prior_precision(self) -> Array:
        return np.repeat([_FLAT_PRIOR, 1.0], [self.roles.own.sum(), self.design.shape[1]])

    def modes(
        self,
        mean: Array,
        variance_ratios: Array,
        near: Quadratics,
        variance: float,
        gain: float = 0.0,
    ) -> Modes:
        """Find each group's conditional mode: the likeliest random effects, given the population.

        These are the empirical Bayes estimates, which are shrunk towards the population's mean.
        Gauss–Newton steps minimise the group's sum of squares plus the penalty |b|². They begin at
        the minimum that the quadratic approximations `near` predict. If the cost there is far too
        high, the centre of `near` and the population's mean are tried too. The more the
        population has yet to `gain` in deviance, the rougher the modes may be.
        """
        own = np.diag(self.units)[:, self.roles.own]
        scale = np.hstack([own, self.design @ square_root(variance_ratios)])
        precision = self._prior_precision
        tolerance = variance * np.clip(_INNER_SHARE * gain / len(near.cost), *_INNER_GAINS)

        def gauss_newton_step(
            at: Quadratics, gradient: Array, offsets: Array | None = None
        ) -> tuple[Array, Array]:
            root, reaction = self.roots(scale, at.hessian), np.zeros_like(at.values)
            step = np.einsum("gjk,gj->gk", root, gradient)
            if self.inequalities.margins:
                offsets = reaction if offsets is None else offsets
                step, reaction = self.inequalities.restrain(
                    at.values, offsets, scale @ root, step, variance
                )
            return np.einsum("gik,gk->gi", root, step), reaction

        def totals(quadratics: Quadratics, b: Array) -> Array:
            return quadratics.cost + b**2 @ precision

        def accept_if_better(groups: Array, new: Array) -> Array:
            fresh = self.quadratics(mean + new @ scale.T, groups)
            better = totals(fresh, new) < totals(quadratics, b)[groups]
            for values, others in zip((*quadratics, b), (*fresh, new), strict=True):
                values[groups[better]] = others[better]
            return better

        offsets = near.values - mean
        score_at_mean = near.score + np.einsum("gij,gj->gi", near.hessian, offsets)
        b, reaction = gauss_newton_step(near, score_at_mean @ scale, -offsets)
        quadratics = self.quadratics(mean + b @ scale.T)
        active, trust = np.arange(len(b)), np.ones(len(b))
        if len(diverged := np.flatnonzero(~(quadratics.cost < 2 * near.cost + variance))):
            nearest = np.linalg.pinv(scale / self.units[:, None]) / self.units
            accept_if_better(diverged, offsets[diverged] @ nearest.T)
            accept_if_better(diverged, 0 * b[diverged])
        for _ in range(_INNER_STEPS):
            gradient = quadratics.score[active] @ scale - precision * b[active]
            step, reaction[active] = gauss_newton_step(select_groups(quadratics, active), gradient)
            going = (step * gradient).sum(axis=1) * trust[active] > tolerance
            if len(active := active[going]) == 0:
                break
            better = accept_if_better(active, b[active] + trust[active, None] * step[going])
            trust[active] = np.where(better, np.minimum(2 * trust[active], 1), trust[active] / 4)
        root = self.roots(scale, quadratics.hessian)
        return Modes(mean, variance_ratios, scale, quadratics, b**2 @ precision, root, reaction)

    def em_update(self, modes: Modes) -> Modes:
        """Return the modes after a step of EM, which is safer than scoring from wide variances."""
        random, variance = self.roles.random, self.variance(modes)
        values = modes.quadratics.values[:, random]
        ratios = (
            values.var(axis=0) / variance
            + np.einsum("gii->gi", modes.covariance).mean(axis=0)[random]
        )
        mean = np.where(random, modes.quadratics.values.mean(axis=0), modes.mean)
        other = self.modes(mean, np.diag(ratios), modes.quadratics, variance, np.inf)
        return min(modes, other, key=self.deviance)

    def scoring_step(self, modes: Modes) -> Step:
        """Return a Newton step on the deviance, with the expected information for its Hessian."""
        variance, information, design = self.variance(modes), modes.information, self.design
        score, total = modes.quadratics.score + modes.reaction, information.sum(axis=0)
        # The determinant changes as a group's values follow the means and the ratios.
        if (direct := modes.slopes) is None:
            direct = self._log_determinant_gradient(modes, variance)
        followed = np.einsum("gi,gij->gj", direct, modes.covariance)
        slopes = direct - np.einsum("gi,gij->gj", followed, modes.quadratics.hessian)
        gradient = (slopes - 2 * score / variance).sum(axis=0) - 2 * self.prior_at(modes)[1]
        curve = self.problem.curve
        params = self.roles.params(modes.mean)
        blocked = np.where(gradient > 0, params <= curve.lower, params >= curve.upper)
        curvature = 2 * self.information(modes) / variance
        mean_step = _newton_step(curvature, gradient, ~self.roles.own & ~blocked)
        of_ratios = design.T @ (total + (slopes - score / variance).T @ score) @ design
        ratio_step, gain = scoring_step(
            modes.variance_ratios,
            (of_ratios + of_ratios.T) / 2,
            congruent(information, design),
            self.n_rows or np.inf,
            self.is_correlated,
        )
        return Step(mean_step, ratio_step, gain - float(mean_step @ gradient) / 2, direct)

    def scoring_update(self, modes: Modes) -> tuple[Modes, float]:
        """Update the population's means and variances by one step of Fisher scoring.

        The step is halved until the deviance falls. Return the new modes and the predicted fall in
        deviance. If no step helps, the object `modes` itself is returned.
        """
        curve, roles, variance = self.problem.curve, self.roles, self.variance(modes)
        lower, upper = np.where(roles.logs, -np.inf, curve.lower), roles.values(curve.upper)
        mean_step, ratio_step, gain, slopes = self.scoring_step(modes)
        halvings = 0 if gain < CONVERGED_GAIN else 2 if gain < ACCEPTABLE_GAIN else _HALVINGS
        for share in 0.5 ** np.arange(halvings):
            mean = np.clip(modes.mean + share * mean_step, lower, upper)
            ratios = modes.variance_ratios + share * ratio_step
            trial = self.modes(mean, ratios, modes.quadratics, variance, gain)
            if self.deviance(trial) < self.deviance(modes):
                is_near = gain < _SLIGHT_GAIN * len(slopes)
                return replace(trial, slopes=slopes) if is_near else trial, gain
        return modes, gain

    def _log_determinant_gradient(self, modes: Modes, variance: float) -> Array:
        """Return the log-determinant's gradient (groups, p), by differences of the Hessians."""
        quadratics, size = modes.quadratics, len(modes.mean)
        slopes, weights = np.zeros_like(quadratics.values), modes.covariance
        if modes.n_own:
            weights = congruent(_squared(modes.root[..., modes.n_own :]), modes.scale.T)
        for index in range(size):
            diagonal = quadratics.hessian[:, index, index]
            step = _DIFFERENCE_STEP * np.sqrt(variance / (diagonal + diagonal.mean()))
            moved = self.quadratics(quadratics.values + np.outer(step, np.arange(size) == index))
            change = np.einsum("gij,gij->g", weights, moved.hessian - quadratics.hessian)
            slopes[:, index] = np.where(np.isfinite(moved.cost * change / step), change / step, 0)
        return slopes


class MixedEffectsFit(NamedTuple):
    marginal: MarginalLikelihood
    modes: Modes
    residuals: Residuals
    converged: bool

    @property
    def variance(self) -> float:
        return self.marginal.variance(self.modes)


def _squared(roots: Array) -> Array:
    # With a transposed view of itself, NumPy would call BLAS for each small matrix.
    return np.asarray(roots @ roots.mT.copy())


def _newton_step(hessian: Array, gradient: Array, free: Array) -> Array:
    """Return the minimum-norm Newton step in the `free` directions."""
    unit = np.where(free & (np.diag(hessian) > 0), np.diag(hessian) ** -0.5, 0)
    scaled = np.nan_to_num(hessian * unit * unit[:, None])
    return -unit * np.linalg.lstsq(scaled, np.nan_to_num(gradient * unit), rcond=1e-12)[0]
