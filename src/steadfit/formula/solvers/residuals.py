"""The residuals of each group's fit, and statistics of them that are computed on first use."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.compiling import kernel, spliced
from steadfit.core.compute.pointers import doubles_at
from steadfit.core.data.chunks import read_only
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.losses import SQUARED, Likelihood, Loss
from steadfit.formula.noise.variance import EVEN
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions
from steadfit.formula.solvers.records import replace_groups

_FEW_MOVED = 0.6  # If fewer than this share of the groups changed, only those are recomputed.
_UNUSUAL = 5.0  # A variance so many standard deviations above the other groups' is anomalous.
_CLIP_SCALES = 2.0  # In a test, an outlier counts as if it lay only so many scales from the curve.
_FEWEST_BLOCKS, _SHORTEST_BLOCK = 8, 2
_LEAST_VARIANCE_RATIO = 1.4  # Autocorrelation matters once it multiplies a variance by this.
# Sums may be taken in any order, so that they run on vector lanes.
_reassociating_kernel = kernel(fastmath={"reassoc"})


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
        _square_sums(*map(read_only, (batch.y, fitted, weight, batch.edges)), out)
        return cls(*out)


@_reassociating_kernel
def _square_sums(y: Array, fitted: Array, weight: Array, edges: Array, out: Array) -> None:
    """Write each group's `Squares` to `out` (4, groups). An empty `weight` means ones."""
    for group in range(len(edges) - 1):
        first, end = np.uintp(edges[group]), np.uintp(edges[group + 1])
        cost = relative = total = weights = spread = 0.0
        for i in range(first, end):
            w = weight[i] if len(weight) else 1.0
            cost += ((y[i] - fitted[i]) * w) ** 2
            relative += abs(y[i] - fitted[i]) / (abs(y[i]) if y[i] != 0 else 1.0)
            total += y[i] * w * w
            weights += w * w
        mean = total / weights
        for i in range(first, end):
            spread += ((y[i] - mean) * (weight[i] if len(weight) else 1.0)) ** 2
        out[0, group], out[1, group], out[2, group], out[3, group] = cost, mean, spread, relative


class SerialStats(NamedTuple):
    """Statistics of how far each group's residuals, in one order, are from white noise."""

    #: The autocorrelation at lag 1, by von Neumann's ratio, and at lag 2.
    serial: Array
    second: Array
    #: How much more the means of runs of rows vary than noise would, as a normal score, at the
    #: length of run where that is clearest.
    slow: Array
    largest: Array  # The largest squared residual.
    #: A score of how the residuals' second differences grow with the curve. Even noise gives ±1.
    growth: Array

    @classmethod
    def of(
        cls, batch: Batch, residuals: Array, fitted: Array, order: Array | slice | None = None
    ) -> "SerialStats":
        """Compute the statistics with the rows in `order`, by default along the first column."""
        rows = batch.along(0) if order is None else order
        residuals, fitted = residuals[rows], fitted[rows]
        out, running = np.empty((5, len(batch))), np.empty(batch.n_rows + 1)
        _serial_statistics(*map(read_only, (residuals, fitted, batch.edges)), running, out)
        return cls(*out)


@spliced
def _block_mean_score(running: Any, n: int, variance: float) -> float:
    """Return how far block means of residuals vary beyond white noise, as a normal score.

    `running` holds the cumulative sums of the n residuals, from zero.
    """
    best, blocks = -math.inf, _FEWEST_BLOCKS
    while blocks * _SHORTEST_BLOCK <= n:
        energy, low = 0.0, 0
        for block in range(1, blocks + 1):
            high = block * n // blocks
            total = running[high] - running[low]
            energy, low = energy + total * total / (high - low), high
        ratio = energy / blocks / variance
        # The Wilson–Hilferty transform makes χ² a normal score.
        score = (ratio ** (1 / 3) - 1 + 2 / 9 / blocks) * math.sqrt(4.5 * blocks)
        if (ratio > _LEAST_VARIANCE_RATIO or blocks == _FEWEST_BLOCKS) and score > best:
            best = score
        blocks *= 8
    return best


@_reassociating_kernel
def _serial_statistics(
    residuals: Array, fitted: Array, edges: Array, running: Array, out: Array
) -> None:
    """Write the `SerialStats` of each group's residuals, in the order given, to `out` (5, groups).

    `running` has room for any group's rows, and one more.
    """
    for group in range(len(edges) - 1):
        first, n = edges[group], edges[group + 1] - edges[group]
        r = doubles_at(residuals.ctypes.data + 8 * first)
        curve = doubles_at(fitted.ctypes.data + 8 * first)
        sums, total, largest = doubles_at(running.ctypes.data), 0.0, 0.0
        sums[0] = 0.0
        for i in range(n):
            sums[i + 1] = total = total + r[i]
            largest = abs(r[i]) if abs(r[i]) > largest else largest
        squares = sizes = size_squares = second = roughness = cross = np.float64(0)
        for i in range(n):
            squares += r[i] * r[i]
            sizes, size_squares = sizes + abs(curve[i]), size_squares + curve[i] * curve[i]
        steps = (r[1] - r[0]) * (r[1] - r[0]) if n > 1 else 0.0
        for i in range(2, n):
            step = r[i] - r[i - 1]
            steps, second = steps + step * step, second + r[i] * r[i - 2]
            curvature = abs(step - r[i - 1] + r[i - 2])
            roughness, cross = roughness + curvature, cross + curvature * abs(curve[i])
        out[0, group], out[1, group] = 1 - steps / squares * n / (n - 1) / 2, second / squares
        out[2, group], out[3, group] = _block_mean_score(sums, n, squares / n), largest * largest
        growth = cross / roughness - sizes / n
        out[4, group] = growth * n / np.sqrt(size_squares - sizes * sizes / n)


@dataclass(frozen=True)
class Residuals:
    """A fit of a problem under a loss, with its residuals and their cached statistics."""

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
        """Return the residuals at other parameters, keeping the loss's current noise estimates."""
        return Residuals(self.problem, self.loss, self.problem.trial(params))

    def updated(self, params: Array) -> "Residuals":
        """Return the residuals at new parameters, reusing the statistics of unchanged groups."""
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
        """The weighted least-squares problem that approximates the loss near this fit, in IRLS."""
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
    def scale_information(self) -> tuple[Array, Array]:
        """The observed information of the log of the noise's scale, with the curve and alone.

        The first, of shape (groups, p), is multiplied by the scale, as JᵀWJ is by its square.
        """
        found = self.loss.standardise(self.trial)
        (score, _, curvature), rows = self.loss.influence(found), found.rows
        cross = score + found.z * curvature
        slopes = self.problem.on(rows).trial(self.params).derivatives[1:]
        return rows.group_sum(slopes * rows.weighted(cross)).T, rows.group_sum(found.z * cross)

    @cached_property
    def is_certain(self) -> Array:
        """A mask of the counts that the curve fixes whatever its parameters, as at a dose of 0."""
        batch, fitted, counts = self.problem.batch, self.trial.fitted, self.loss.independent_counts
        if not (
            counts and self.problem.curve.pointwise and (found := counts.is_certain(fitted)).any()
        ):
            return np.array(False)
        found &= self.problem.trial(np.ones(self.params.shape)).fitted == fitted
        return found & batch.per_row(batch.group_max(~found))

    @property
    def is_impossible(self) -> Array:
        """A mask of the counts that differ from what the curve is certain of."""
        batch = self.problem.batch
        return self.is_certain & (batch.y != self.trial.fitted) & self.loss.is_exact(batch)

    @property
    def is_nearly_normal(self) -> Array:
        """A mask of the rows whose noise is normal enough for the tests of the residuals."""
        loss, trial, batch = self.loss, self.trial, self.problem.batch
        kept = np.ones(batch.n_rows, bool)
        if loss.counts:
            kept &= loss.counts.count_variance(batch, trial.fitted) > 1
        if loss.censoring:
            values = loss.values.per_row(batch)
            noise = values.scale * loss.variance.relative_sd(trial.fitted, values)
            kept &= loss.censoring.is_safely_inside(trial, noise / batch.weighted(1.0))
        return kept

    @property
    def at_true_x(self) -> "Residuals":
        """The same fit with each row at its likeliest true x, if the residuals look whiter there.

        An error in an x that was read moves it and the residual together, and so makes a trend
        along that x. If x was set, as for replicates, the false trend is along the true x instead.
        A real pattern shows along both. Drift keeps the order that it has.
        """
        return self._placed or self

    @cached_property
    def _placed(self) -> "Residuals | None":
        # To cache the fit in itself would keep its rows alive.
        if not self.loss.x_errors or self.loss.correlation or self.loss.counts:
            return None
        problem = self.problem.on(replace(self.loss.standardise(self.trial).rows, _cache={}))
        loss = replace(self.loss, x_errors=None, variance=EVEN)
        placed = Residuals(problem, loss, problem.trial(self.params))
        return placed if placed._pattern_score() < self._pattern_score() else None

    def _pattern_score(self) -> float:
        """Return the sum of the groups' normal scores of serial correlation, along each column."""
        batch, rows, total = self.problem.batch, self.downweighted, 0.0
        residuals = rows.weighted(rows.y - self.working_fitted)
        for position in range(len(batch.x)):
            stats = SerialStats.of(batch, residuals, self.trial.fitted, batch.along(position))
            total += np.nansum(np.maximum(stats.slow, stats.serial * np.sqrt(batch.sizes)))
        return total

    def away_from_limits(self) -> "Residuals":
        """Leave out the rows at and near limits, whose residuals would pass for slow noise."""
        if not self.loss.censoring:
            return self
        problem = self.problem.on(self.problem.batch.select(self.is_nearly_normal))
        return Residuals(problem, self.loss, problem.trial(self.params))

    @cached_property
    def downweighted(self) -> Batch:
        """The working rows with outliers downweighted, for the tests of the residuals."""
        working = self.working.batch
        if np.count_nonzero(self.is_certain) and self.is_impossible.any():
            return working.reweighted(working.weighted(1.0 * ~self.is_impossible))
        if not self.loss.is_robust:
            return working
        found = self.loss.standardise(self.trial)
        clipped = found.rows.weighted(1 / np.maximum(np.abs(found.z) / _CLIP_SCALES, 1))
        return working.reweighted(np.minimum(working.weighted(1.0), clipped))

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
        if residuals.loss.is_life:  # The working residuals of lives say nothing of the fit.
            dof = np.maximum(residual_dof, 1)
            return cls(dof, dof, np.zeros(len(dof)), residual_dof)
        return cls(squares.cost, squares.constant_cost, working.rounding_cost, residual_dof)

    def worse_than_usual(self) -> Array:
        """Return a mask of the groups that fit far worse than the median group.

        Groups are compared by residual variance or by 1 − R², whichever varies less among them.
        That variation is measured on the better half of the groups, since the worse half may be
        misfitted.
        """
        dof = np.maximum(self.residual_dof, 1)
        measures = [self.cost / dof, self.cost / self.constant_cost]
        usual = [lower_median(values) for values in measures]
        scatters = [u / lower_median(v[v <= u]) for u, v in zip(usual, measures, strict=True)]
        best = np.argsort(scatters)[0]
        limit = np.maximum(1 + _UNUSUAL * np.sqrt(2 / dof), scatters[best] ** _UNUSUAL)
        return measures[best] > limit * usual[best]


def lower_median(values: Array) -> np.float64:
    """Return the median of the finite values, taking the lower of two middle values."""
    finite = values[np.isfinite(values)]
    middle = (len(finite) - 1) // 2
    return np.float64(np.partition(finite, middle)[middle] if len(finite) else np.nan)
