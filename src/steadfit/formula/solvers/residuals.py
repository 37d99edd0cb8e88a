"""What each group's fit leaves over. Each measure is computed once, when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch
from steadfit.formula.groups.kernels import residual_sums
from steadfit.formula.inference.goodness import OUTLIER_SCALES
from steadfit.formula.noise.losses import SQUARED, Loss, Robust
from steadfit.formula.patterns import serial_scores
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.reweighting import total_cost

_UNUSUAL = 5.0  # In standard deviations of a variance, how far above the other groups' is odd.


@dataclass(frozen=True)
class Residuals:
    problem: Problem
    #: With each group's scale, if it has one.
    loss: Loss
    fitted: Array  # (rows,)

    @classmethod
    def at(cls, problem: Problem, loss: Loss, params: Array) -> "Residuals":
        fitted = problem.fitted(params)
        return cls(problem, loss.rescaled(problem.batch, fitted, params.shape[1]), fitted)

    @property
    def terms(self) -> tuple[Array, Array, Array]:
        """What a loss's methods take."""
        batch = self.problem.batch
        return batch.y, self.fitted, batch.weighted(np.ones(1))

    @cached_property
    def working(self) -> Problem:
        """The least-squares problem that stands in for the loss near this fit."""
        if self.loss == SQUARED:
            return self.problem
        return self.problem.reweighted(self.loss.weights(*self.terms))

    @cached_property
    def weighted(self) -> Array:
        return self.working.batch.weighted(self.problem.batch.y - self.fitted)

    @cached_property
    def _sums(self) -> Array:
        return _sums(self.working.batch, self.fitted)

    @property
    def cost(self) -> Array:
        """The weighted sum of squares."""
        return self._sums[0]

    @property
    def largest(self) -> Array:
        """The largest of those squares."""
        return self._sums[1]

    @property
    def constant_cost(self) -> Array:
        """What the best constant would cost."""
        return self._sums[2]

    @cached_property
    def serial(self) -> Array:
        return serial_scores(self.problem.batch, self.weighted)

    def deviance(self) -> Array:
        """What the loss minimises, which for least squares is χ²."""
        return total_cost(self.problem, self.loss, self.fitted)

    def unweighted(self) -> tuple[Array, Array]:
        """The residual sum of squares, and R²."""
        batch, (rss, _, spread) = self.working.batch, self._sums
        if batch.weight is not None:
            rss, _, spread = _sums(replace(batch, weight=None), self.fitted)
        return rss, np.where(spread > 0, 1 - rss / spread, np.nan)

    def outlying(self) -> Array:
        """The rows that a robust loss takes for outliers."""
        if not isinstance(self.loss, Robust):
            return np.zeros(len(self.fitted), bool)
        return self.loss.bends(*self.terms) * self.loss.bend > OUTLIER_SCALES


def _sums(batch: Batch, fitted: Array) -> Array:
    out = np.empty((3, len(batch.sizes)))
    weight = np.empty(0) if batch.weight is None else batch.weight
    residual_sums(*map(read_only, (batch.y, fitted, weight, batch.edges)), out)
    return out


def worse_than_usual(cost: Array, constant_cost: Array, dof: Array) -> Array:
    """Which groups fit far worse than the rest, by their variance or by their R².

    Of the two, the one in which the groups are more alike decides. Its scatter is taken from the
    better fits, since the worse may be wrong.
    """
    measures = [cost / dof, cost / constant_cost]
    usual = [typical(values) for values in measures]
    scatters = [u / typical(v[v <= u]) for u, v in zip(usual, measures, strict=True)]
    best = np.argsort(scatters)[0]
    limit = np.maximum(1 + _UNUSUAL * np.sqrt(2 / dof), scatters[best] ** _UNUSUAL)
    return measures[best] > limit * usual[best]


def typical(values: Array) -> np.float64:
    """The lower median of the finite values, so that of two groups it is the better one's."""
    finite = np.sort(values[np.isfinite(values)])
    return np.float64(finite[(len(finite) - 1) // 2] if len(finite) else np.nan)
