"""Profile-likelihood intervals: how far a parameter can move while the others make up for it."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.optimize import brentq

from steadfit.core.compute.threads import one_blas_thread
from steadfit.core.types import Array
from steadfit.formula.inference.uncertainty import Uncertainty
from steadfit.formula.noise.losses import Loss
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.reweighting import Fits, reweight, total_cost, working_problem

# Where to look for an end, in half-widths of the linear interval. Beyond these it is open.
_REACHES = (0.8, 1.05, 1.5, 2.5, 5, 12, 50, 1000)
_ACCURACY = 1e-5  # Of a half-width.
_UNDEFINED = 1e3  # The score of a value at which the formula is not defined.


@dataclass(frozen=True)
class Profile:
    """A fit with the rows that it was made from."""

    problem: Problem
    loss: Loss
    params: Array
    uncertainty: Uncertainty
    _found: dict[tuple[int, float], tuple[float, float]] = field(default_factory=dict)

    def intervals(self, level: float) -> Array:
        """Shape (p, 2)."""
        with one_blas_thread():
            return np.reshape([self.interval(i, level) for i in range(len(self.params))], (-1, 2))

    def interval(self, index: int, level: float) -> tuple[float, float]:
        """One parameter's interval. An end that the data does not set is infinite, or the bound."""
        if (index, level) not in self._found:
            with np.errstate(all="ignore"):
                self._found[index, level] = self._interval(index, level)
        return self._found[index, level]

    def _interval(self, index: int, level: float) -> tuple[float, float]:
        quantile = self.uncertainty.quantile(level)
        half_width = quantile * self.uncertainty.stderr[index]
        value = self.params[index]
        # Rounding would swamp the rise in cost of a fit that is all but exact.
        if not 1e6 * self.problem.rounding_cost[0] < self.uncertainty.variance or np.isnan(
            half_width
        ):
            return value - half_width, value + half_width
        return self._end(index, -half_width, quantile), self._end(index, half_width, quantile)

    def _end(self, index: int, half_width: float, quantile: float) -> float:
        curve, value = self.problem.curve, self.params[index]
        bound = curve.upper[index] if half_width > 0 else curve.lower[index]
        if not np.isfinite(half_width):
            return bound
        least, root = self._cost(self.params), self.uncertainty.root
        error = self.uncertainty.stderr[index]
        along = root @ (root[index] / error) / error  # How the others follow it, to first order.
        inside = self.params

        @cache  # A bracket's ends must keep their signs, though a second refit could differ.
        def excess(held_at: float) -> float:
            nonlocal inside
            if held_at == value:
                return -quantile
            starts = np.array([inside, inside + along * (held_at - inside[index])])
            starts[:, index] = held_at
            params = self._refit(starts, index)
            rise = max(self._cost(params) - least, 0) / self.uncertainty.variance
            score = min(np.sqrt(rise), _UNDEFINED) - quantile
            inside = params if score < 0 else inside
            return score

        near = value
        for reach in _REACHES:
            far = np.clip(value + reach * half_width, curve.lower[index], curve.upper[index])
            if excess(far) > 0:
                tolerance = _ACCURACY * min(abs(half_width), abs(value) or np.inf)
                return float(brentq(excess, near, far, xtol=tolerance, disp=False))
            if far == bound:
                break
            near = far
        return float(bound)

    def _refit(self, starts: Array, index: int) -> Array:
        held = np.arange(len(self.params)) == index
        working = working_problem(self.problem, self.loss, self.params[None])
        solved = working.solve(starts, held=held, tolerance=1e-10)
        best = [solved.cost.argmin()]
        fits = Fits(solved.params[best], solved.status[best], np.empty(0))
        return reweight(self.problem, self.loss, fits, held).params[0]

    def _cost(self, params: Array) -> float:
        return float(total_cost(self.problem, self.loss, self.problem.fitted(params))[0])
