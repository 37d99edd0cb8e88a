"""The likelihood of parameters that vary at random between groups, by Laplace's approximation.

A group's parameters are mean + scale·b, where b is standard normal in units of the noise. For given
means and scales, each group's likeliest b is found by Gauss–Newton steps, and the curvature there
gives the integral over b. The means and the variances then take a step of Fisher scoring. A shared
parameter is one whose scale is zero, and a group's own is one that nothing holds to the mean.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.solvers.least_squares import LeastSquares, covariance_roots
from steadfit.formula.solvers.records import of_groups

_INNER_STEPS, _HALVINGS = 60, 10
# In twice the log-likelihood: what a group's step, and the whole fit's, may still promise. The
# last is how much may be left where no step helps, as the gradient is only nearly exact.
_INNER_GAIN, SETTLED_GAIN, CLOSE_ENOUGH = 1e-7, 1e-5, 0.05
_FREE = 1e-12  # What holds a group's own parameter, so that an idle one still has a solution.
_NUDGE = 1e-4  # In standard errors: the step of the difference that gives a curvature's slope.
_MOST_GROWTH = 10  # Of a variance that is not zero, in one step.


class Variation(NamedTuple):
    """Masks (p,) of the random and the shared parameters, and of those that vary by a factor."""

    random: Array
    shared: Array
    logs: Array

    @property
    def own(self) -> Array:
        return ~(self.random | self.shared)

    def params(self, values: Array) -> Array:
        """From the scale on which the parameters are normal."""
        return np.where(self.logs, np.exp(values), values)

    def values(self, params: Array) -> Array:
        return np.where(self.logs, np.log(np.abs(params)), params)

    def slopes(self, params: Array) -> Array:
        return np.where(self.logs, params, 1.0)


class Bowls(NamedTuple):
    """Each group's sum of squares near `values`, to second order."""

    values: Array
    cost: Array
    curvature: Array
    pull: Array


class Modes(NamedTuple):
    """Each group's likeliest values for one choice of the means and of the variances."""

    mean: Array  # (p,)
    #: Each random parameter's variance over that of the noise, and the scale of each b.
    ratios: Array
    scale: Array
    bowls: Bowls
    penalty: Array  # (groups,)
    #: R·Rᵀ is the covariance of a group's b, in units of the noise.
    root: Array

    @property
    def total(self) -> float:
        return float(self.bowls.cost.sum() + self.penalty.sum())

    @property
    def volume(self) -> Array:
        """The logarithm of the determinant in each group's integral."""
        return _volume(self.root)

    @property
    def spread(self) -> Array:
        """The covariance of each group's values, given the means."""
        root = self.scale[:, None] * self.root
        return root @ root.mT

    @property
    def information(self) -> Array:
        """What each group says of the means, as a curvature."""
        curvature = self.bowls.curvature
        return curvature - curvature @ self.spread @ curvature


@dataclass(frozen=True)
class Marginal:
    """The marginal likelihood of one least-squares problem."""

    problem: LeastSquares
    variation: Variation
    #: The scale of the groups' own parameters (p,), which only keeps the sums well conditioned.
    units: Array
    #: The rows that estimate the noise, or None if it is known, and the squares that are no noise.
    n_rows: float | None
    excess: float = 0.0

    def variance(self, modes: Modes) -> float:
        if self.n_rows is None:
            return 1.0
        return max(modes.total - self.excess, self.problem.rounding_cost.sum()) / self.n_rows

    def deviance(self, modes: Modes) -> float:
        misfit = modes.total if self.n_rows is None else self.n_rows * np.log(self.variance(modes))
        return float(np.nan_to_num(misfit + modes.volume.sum(), nan=np.inf))

    def bowls(self, values: Array, groups: Array | None = None) -> Bowls:
        params = self.variation.params(values)
        found, slopes = self.problem.measure(params, groups), self.variation.slopes(params)
        sound = np.isfinite(found.cost) & np.isfinite(found.curvature).all(axis=(1, 2))
        curvature = np.where(
            sound[:, None, None], found.curvature * slopes[:, None] * slopes[..., None], 0
        )
        pull = np.where(sound[:, None], found.pull * slopes, 0)
        return Bowls(values, np.where(sound, found.cost, np.inf), curvature, pull)

    def roots(self, scale: Array, curvature: Array) -> Array:
        penalised = curvature * scale * scale[:, None] + np.diag(self._holds)
        return covariance_roots(penalised, np.ones(curvature.shape[:2], bool))[0]

    @property
    def _holds(self) -> Array:
        return np.where(self.variation.own, _FREE, 1.0)

    def modes(self, mean: Array, ratios: Array, near: Bowls, variance: float) -> Modes:
        """Begins where the bowls `near` point or, if that is worse, where they are."""
        scale, holds = np.where(self.variation.own, self.units, np.sqrt(ratios)), self._holds

        def stepped(bowls: Bowls, gradient: Array) -> Array:
            root = self.roots(scale, bowls.curvature)
            return np.einsum("gik,gk->gi", root, np.einsum("gjk,gj->gk", root, gradient))

        def totals(bowls: Bowls, b: Array) -> Array:
            return bowls.cost + b**2 @ holds

        def tried(groups: Array, new: Array) -> Array:
            fresh = self.bowls(mean + scale * new, groups)
            better = totals(fresh, new) < totals(bowls, b)[groups]
            for values, others in zip((*bowls, b), (*fresh, new), strict=True):
                values[groups[better]] = others[better]
            return better

        offsets = near.values - mean
        b = stepped(near, scale * (near.pull + np.einsum("gij,gj->gi", near.curvature, offsets)))
        bowls = self.bowls(mean + scale * b)
        active, trust = np.arange(len(b)), np.ones(len(b))
        if len(astray := np.flatnonzero(~(bowls.cost < 2 * near.cost + variance))):
            tried(astray, np.where(scale > 0, offsets[astray] / scale, 0))
            tried(astray, 0 * b[astray])
        for _ in range(_INNER_STEPS):
            gradient = scale * bowls.pull[active] - holds * b[active]
            step = stepped(of_groups(bowls, active), gradient)
            going = (step * gradient).sum(axis=1) * trust[active] > _INNER_GAIN * variance
            if len(active := active[going]) == 0:
                break
            better = tried(active, b[active] + trust[active, None] * step[going])
            trust[active] = np.where(better, np.minimum(2 * trust[active], 1), trust[active] / 4)
        return Modes(mean, ratios, scale, bowls, b**2 @ holds, self.roots(scale, bowls.curvature))

    def _scoring_step(self, modes: Modes) -> tuple[Array, Array, float]:
        """The steps in the means and in the ratios, and what they promise."""
        variance, information, pull = self.variance(modes), modes.information, modes.bowls.pull
        # The volume changes as a group's values follow the means and the ratios.
        slopes = self._volume_slopes(modes, variance)
        slopes -= np.einsum("gi,gij->gj", slopes, modes.spread @ modes.bowls.curvature)
        gradient = (slopes - 2 * pull / variance).sum(axis=0)
        curve = self.problem.curve
        params = self.variation.params(modes.mean)
        blocked = np.where(gradient > 0, params <= curve.lower, params >= curve.upper)
        means = _newton(
            2 * information.sum(axis=0) / variance, gradient, ~self.variation.own & ~blocked
        )
        gain, diagonal = -means @ gradient, np.einsum("gii->i", information)
        gradient = diagonal + (slopes * pull - pull**2 / variance).sum(axis=0)
        fisher = (information**2).sum(axis=0) - np.outer(diagonal, diagonal) / (
            self.n_rows or np.inf
        )
        ratios = _newton(
            fisher, gradient, self.variation.random & ((modes.ratios > 0) | (gradient < 0))
        )
        ratios = np.clip(
            ratios, -modes.ratios, np.where(modes.ratios > 0, _MOST_GROWTH * modes.ratios, np.inf)
        )
        return means, ratios, float(gain + abs(ratios @ gradient)) / 2

    def improved(self, modes: Modes) -> tuple[Modes, float]:
        """After one step, with what it promised. They are the same modes if no step helps."""
        curve, variation, variance = self.problem.curve, self.variation, self.variance(modes)
        lower, upper = np.where(variation.logs, -np.inf, curve.lower), variation.values(curve.upper)
        means, ratios, gain = self._scoring_step(modes)
        halvings = 0 if gain < SETTLED_GAIN else 2 if gain < CLOSE_ENOUGH else _HALVINGS
        for share in 0.5 ** np.arange(halvings):
            mean = np.clip(modes.mean + share * means, lower, upper)
            tried = self.modes(mean, modes.ratios + share * ratios, modes.bowls, variance)
            if self.deviance(tried) < self.deviance(modes):
                return tried, gain
        return modes, gain

    def _volume_slopes(self, modes: Modes, variance: float) -> Array:
        bowls, slopes, size = modes.bowls, np.zeros_like(modes.bowls.values), len(modes.mean)
        for index in range(size):
            stiffness = bowls.curvature[:, index, index]
            step = _NUDGE * np.sqrt(variance / (stiffness + stiffness.mean()))
            moved = self.bowls(bowls.values + np.outer(step, np.arange(size) == index))
            change = _volume(self.roots(modes.scale, moved.curvature)) - modes.volume
            slopes[:, index] = np.where(np.isfinite(moved.cost * change / step), change / step, 0)
        return slopes


def _volume(root: Array) -> Array:
    return -2 * np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)


def _newton(curvature: Array, gradient: Array, free: Array) -> Array:
    """The shortest of the best steps in the `free` directions."""
    unit = np.where(free & (np.diag(curvature) > 0), np.diag(curvature) ** -0.5, 0)
    scaled = np.nan_to_num(curvature * unit * unit[:, None])
    return -unit * np.linalg.lstsq(scaled, np.nan_to_num(gradient * unit), rcond=1e-12)[0]
