"""Profile-likelihood intervals: how far a parameter can move while the others are refitted."""

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.solvers.irls import Minima, reweighted_least_squares
from steadfit.formula.solvers.residuals import Residuals

# Ends are sought in half-widths of the linear interval, each try at most this much further out.
_GROWTH, _FARTHEST = 2.5, 1000
# Beyond `_FAR` half-widths, a profile is flat if a step gains under `_LEVEL` of the rise left.
_FAR, _LEVEL = 4, 0.01
_ACCURACY = 1e-5  # An end is found to within this share of the quantile.
_TRIES = 60


class ProfileLikelihood:
    """The profile likelihood of a batch of fits. `shared` (p,) parameters are not moved.

    One parameter is held at a trial value and the others are fitted again. Its interval ends where
    the cost has risen by t² residual variances, or the deviance by t².

    A loss that is a likelihood is profiled as it is. Any other loss is profiled as weighted least
    squares, with the IRLS weights held at their values in the fit.
    """

    def __init__(self, fit: Residuals, uncertainty: Uncertainty, shared: Array) -> None:
        objective = (fit.problem, fit.loss) if fit.loss.is_likelihood else (fit.working, SQUARED)
        self.fit = fit = Residuals.at(*objective, fit.params)
        self.uncertainty, self.shared = uncertainty, shared
        self.least_cost = fit.cost if fit.loss.is_plain else fit.loss.deviance(fit.likelihood, True)

    def intervals(self, level: float) -> Array:
        """Return intervals (groups, p, 2). An end that the data leaves open is ±inf or a bound."""
        groups, size = np.arange(len(self.fit.params)), self.fit.params.shape[1]
        return np.stack([self._interval(i, groups, level, True) for i in range(size)], axis=1)

    def is_open(self, index: int, groups: Array, level: float) -> Array:
        """Return whether a parameter's interval is unbounded, which is quicker than finding it."""
        return np.any(np.isinf(self._interval(index, groups, level, False)), axis=1)

    @np.errstate(all="ignore")
    def _interval(self, index: int, groups: Array, level: float, exact: bool) -> Array:
        curve, uncertainty = self.fit.problem.curve, self.uncertainty
        quantile = uncertainty.quantile(level)[groups]
        half = quantile * uncertainty.stderr[groups, index]
        ends = self.fit.params[groups, index, None] + np.outer(half, [-1, 1])
        # Rounding would swamp the rise in cost of a fit that is all but exact.
        inexact = 1e6 * self.fit.problem.rounding_cost[groups] < uncertainty.variance[groups]
        chosen = np.flatnonzero(inexact & np.isfinite(half) & (half > 0))
        for side, sign in enumerate((-1, 1)) if len(chosen) else ():
            own = groups[chosen], sign * half[chosen], quantile[chosen]
            ends[chosen, side] = self._ends(index, *own, exact)
        return np.where(np.isinf(ends), [curve.lower[index], curve.upper[index]], ends)

    def _ends(self, index: int, groups: Array, half: Array, t: Array, exact: bool) -> Array:
        """Return one end of each group's interval for the parameter `index`, by the secant method.

        The method is applied to the square root of the rise in cost, which is nearly linear. `half`
        is the Wald interval's half-width, whose sign picks the end, and `t` is the quantile. Unless
        `exact`, the search stops at any point beyond the end, which shows that it is finite.
        """
        curve, root = self.fit.problem.curve, self.uncertainty.root[groups]
        value, error = self.fit.params[groups, index], self.uncertainty.stderr[groups, index, None]
        bound = curve.upper[index] if half[0] > 0 else curve.lower[index]
        limit = np.minimum((bound - value) / half, _FARTHEST)
        # This is how the other parameters follow a move of one half-width, to first order.
        direction = np.einsum("gpk,gk->gp", root, root[:, index] / error) * (half[:, None] / error)
        direction[:, self.shared] = 0
        ends, active = np.full(len(groups), bound), np.arange(len(groups))
        best, inner = self.fit.params[groups], np.zeros(len(groups))
        outer = np.full(len(groups), np.inf)
        last, last_score, reach = inner.copy(), inner - 1, np.minimum(1.0 if exact else 1.5, limit)
        for _ in range(_TRIES):
            starts = best[active] + direction[active] * (reach - inner[active])[:, None]
            starts[:, index] = place = value[active] + reach * half[active]
            params, score = self._score(index, groups[active], starts, best[active], t[active])
            inside = score < 0
            best[active[inside]], inner[active[inside]] = params[inside], reach[inside]
            outer[active[~inside]] = reach[~inside]
            low, high = inner[active], outer[active]
            secant = reach - score * (reach - last) / (score - last_score)
            otherwise = np.where(np.isinf(high), np.inf, (low + high) / 2)
            further = np.where((low < secant) & (secant < high), secant, otherwise)
            farthest = np.minimum(_GROWTH * np.where(np.isinf(high), reach, high), limit[active])
            further = np.minimum(further, farthest)
            is_far = (reach >= _FAR) & (reach > 2 * last)
            is_flat = is_far & (abs(score - last_score) < -_LEVEL * score)
            is_open = inside & np.isinf(high) & (is_flat | (reach >= limit[active]))
            ends[active] = np.where(is_open, bound, place)
            going = ~is_open & (np.abs(score) > _ACCURACY) & (high - low > _ACCURACY * low)
            going &= inside | exact
            last, last_score = reach[going], score[going]
            active, reach = active[going], further[going]
            if len(active) == 0:
                break
        return ends

    def _score(
        self, index: int, groups: Array, starts: Array, inside: Array, quantile: Array
    ) -> tuple[Array, Array]:
        """Refit with the parameter `index` held, and return the fits and a score for each.

        The score is √(rise in cost)/quantile − 1: −1 at the minimum, and 0 at the interval's end.
        """
        params, rise = self._refit(index, groups, starts)
        # A first-order start can overshoot, so a fit well beyond the end is retried from `inside`.
        if len(again := np.flatnonzero(~(rise < 1.1 * quantile**2))):
            starts = np.where(np.arange(starts.shape[1]) == index, starts, inside)[again]
            other, other_rise = self._refit(index, groups[again], starts)
            better = other_rise < rise[again]
            params[again[better]], rise[again[better]] = other[better], other_rise[better]
        return params, np.fmin(np.sqrt(np.maximum(rise, 0)) / quantile, 3) - 1

    def _refit(self, index: int, groups: Array, starts: Array) -> tuple[Array, Array]:
        """Refit with parameter `index` held. Return the parameters and the rise in deviance."""
        held = self.shared | (np.arange(starts.shape[1]) == index)
        fit, least = self.fit, self.least_cost[groups]
        solved = fit.working.solve(starts, groups, held=held, tolerance=1e-10)
        if fit.loss.is_plain:
            return solved.params, (solved.cost - least) / self.uncertainty.variance[groups]
        part = fit.problem.take(groups)
        start = Minima.of(solved.params, solved.status)
        params = reweighted_least_squares(part, fit.loss, start, held).params
        deviance = fit.loss.deviance(Residuals.at(part, fit.loss, params).likelihood, True)
        return params, np.where(np.isnan(deviance), np.inf, deviance) - least
