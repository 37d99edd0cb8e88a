"""The residuals of each group's fit, and statistics of them that are computed on first use."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.losses import SQUARED, Likelihood, Loss
from steadfit.formula.solvers.kernels import serial_statistics, square_sums
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions
from steadfit.formula.solvers.records import replace_groups

_FEW_MOVED = 0.6  # If a smaller share of the groups has moved, patching beats computing afresh.
_UNUSUAL = 5.0  # A variance so many standard deviations above the other groups' is anomalous.


class Squares(NamedTuple):
    """Each group's weighted sums of squares."""

    cost: Array  # The residual sum of squares.
    mean: Array  # The weighted mean of the readings.
    constant_cost: Array  # The total sum of squares about that mean.
    relative: Array  # The unweighted sum of |y − f| / |y|.

    @classmethod
    def of(cls, batch: Batch, fitted: Array) -> "Squares":
        out = np.empty((4, len(batch)))
        weight = np.empty(0) if batch.weight is None else batch.weight
        square_sums(*map(read_only, (batch.y, fitted, weight, batch.edges)), out)
        return cls(*out)


class SerialStats(NamedTuple):
    """Statistics of how far each group's residuals, in one order, are from white noise."""

    #: The autocorrelation at lag 1, by von Neumann's ratio, and at lag 2.
    serial: Array
    second: Array
    #: How much more the means of runs of rows vary than noise would, as a normal score, at the
    #: length of run where that is clearest.
    slow: Array
    largest: Array  # The largest square.
    #: How much the roughness grows with the curve, as a score that is about 1 for even noise.
    growth: Array

    @classmethod
    def of(
        cls, batch: Batch, residuals: Array, fitted: Array, order: Array | slice | None = None
    ) -> "SerialStats":
        """Compute the statistics in `order`, which by default is that of the first column."""
        rows = batch.along(0) if order is None else order
        residuals, fitted = residuals[rows], fitted[rows]
        out, running = np.empty((5, len(batch))), np.empty(batch.n_rows + 1)
        serial_statistics(*map(read_only, (residuals, fitted, batch.edges)), running, out)
        return cls(*out)


@dataclass(frozen=True)
class Residuals:
    """A fit of a problem under a loss, with its residuals and what follows from them."""

    problem: LeastSquares
    #: The loss, adapted to the trial.
    loss: Loss
    trial: Evaluation

    @classmethod
    def at(cls, problem: LeastSquares, loss: Loss, params: Array) -> "Residuals":
        trial = problem.trial(params)
        return cls(problem, loss.adapt(trial), trial)

    @classmethod
    def solved(cls, problem: LeastSquares, found: Solutions) -> "Residuals":
        """Return the residuals of a least-squares solution, reusing the solver's last JᵀJ."""
        residuals = cls.at(problem, SQUARED, found.params)
        vars(residuals)["normal_equations"] = found
        return residuals

    def moved(self, params: Array) -> "Residuals":
        """Return the residuals at other parameters, without adapting the loss again."""
        return Residuals(self.problem, self.loss, self.problem.trial(params))

    def updated(self, params: Array) -> "Residuals":
        """Return what `at` does, but reuse the statistics of the groups that have not moved."""
        if params is self.params or not np.count_nonzero(moved := params != self.params):
            return self
        groups = np.flatnonzero(moved.any(axis=1))
        fresh = Residuals.at(self.problem, self.loss, params)
        if self.loss.is_plain and len(groups) < _FEW_MOVED * len(params):
            part = Residuals.at(self.problem.take(groups), self.loss, params[groups])
            rows = self.problem.batch.rows_of(groups)
            vars(fresh.trial)["fitted"] = replace_groups(rows, self.trial.fitted, part.trial.fitted)
            for name in vars(self).keys() & {"squares", "serial_stats", "normal_equations"}:
                vars(fresh)[name] = replace_groups(groups, getattr(self, name), getattr(part, name))
        return fresh

    def take(self, groups: Array) -> "Residuals":
        problem = self.problem.take(groups)
        if problem is self.problem:
            return self
        return Residuals(problem, self.loss.take(groups), problem.trial(self.params[groups]))

    @property
    def params(self) -> Array:
        return self.trial.params

    @cached_property
    def working(self) -> LeastSquares:
        """The least-squares problem that stands in for the loss near this fit."""
        return self.problem.on(self.loss.working(self.trial))

    @cached_property
    def working_fitted(self) -> Array:
        """The curve's values on the working rows, which may be whitened or shifted in x."""
        rows = self.working.batch
        if rows is self.problem.batch:
            return self.trial.fitted
        if rows.x is self.problem.batch.x:
            return rows.filtered(self.trial.fitted)
        return self.working.trial(self.params).fitted

    @property
    def weighted(self) -> Array:
        """The weighted residuals of the working problem."""
        return self.working.batch.weighted(self.working.batch.y - self.working_fitted)

    @cached_property
    def squares(self) -> Squares:
        return Squares.of(self.working.batch, self.working_fitted)

    @cached_property
    def normal_equations(self) -> Solutions:
        """The working problem's Gauss–Newton Hessian JᵀJ and its Jᵀr at this fit."""
        return self.working.measure(self.params)

    @cached_property
    def downweighted(self) -> Batch:
        return self.loss.downweighted(self.trial, self.working.batch)

    @cached_property
    def downweighted_squares(self) -> Squares:
        if self.downweighted is self.working.batch:
            return self.squares
        return Squares.of(self.downweighted, self.working_fitted)

    @cached_property
    def serial_stats(self) -> SerialStats:
        residuals = self.downweighted.weighted(self.downweighted.y - self.working_fitted)
        return SerialStats.of(self.problem.batch, residuals, self.trial.fitted)

    @cached_property
    def cost(self) -> Array:
        """Each group's cost under the loss, which is inf where the curve is not defined."""
        if self.loss.is_plain:
            return np.where(np.isnan(self.squares.cost), np.inf, self.squares.cost)
        return total_cost(self.loss, self.trial)

    @property
    def likelihood(self) -> Likelihood:
        logs = self.loss.log_factors(self.trial, self.working.batch)
        return Likelihood(self.problem.batch.sizes, self.cost, self.squares.cost, logs)


def total_cost(loss: Loss, trial: Evaluation) -> Array:
    """Return each group's cost under a loss, which is inf where the curve is not defined."""
    cost = trial.batch.group_sum(loss.cost(trial) + 0 * trial.fitted)
    return np.where(np.isnan(cost), np.inf, cost)


class ResidualSums(NamedTuple):
    """The sums by which groups are compared, to find those that fit anomalously badly."""

    cost: Array
    constant_cost: Array
    rounding: Array
    residual_dof: Array  # The rows less the parameters.

    @classmethod
    def of(cls, residuals: Residuals) -> "ResidualSums":
        squares, working = residuals.squares, residuals.working
        residual_dof = working.batch.sizes - residuals.params.shape[1] + 0.0
        return cls(squares.cost, squares.constant_cost, working.rounding_cost, residual_dof)

    def worse_than_usual(self) -> Array:
        """Return which groups fit far worse than the rest, by their variance or by their R².

        The measure in which the groups are more alike decides. Its scatter is taken from the better
        fits, since the worse may be wrong.
        """
        dof = np.maximum(self.residual_dof, 1)
        measures = [self.cost / dof, self.cost / self.constant_cost]
        usual = [lower_median(values) for values in measures]
        scatters = [u / lower_median(v[v <= u]) for u, v in zip(usual, measures, strict=True)]
        best = np.argsort(scatters)[0]
        limit = np.maximum(1 + _UNUSUAL * np.sqrt(2 / dof), scatters[best] ** _UNUSUAL)
        return measures[best] > limit * usual[best]


def lower_median(values: Array) -> np.float64:
    """Return the lower median of the finite values, which for two groups is the better one's."""
    finite = values[np.isfinite(values)]
    middle = (len(finite) - 1) // 2
    return np.float64(np.partition(finite, middle)[middle] if len(finite) else np.nan)
