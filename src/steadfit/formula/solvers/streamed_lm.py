"""Levenberg–Marquardt for one problem, from the QR factorisation of its Jacobian.

The triangular factor is accumulated chunk by chunk, so the rows may be in memory, on disk or on a
cluster. QR keeps the digits that forming JᵀJ loses, so this solver also finishes the
ill-conditioned fits of the batched solver.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Stream
from steadfit.formula.curves.curve import Curve, Evaluation
from steadfit.formula.noise.losses import Loss
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals

_ROUNDING = 1 / 16  # The usual rounding error is this share of a curve's worst-case accuracy.
_CONVERGED = 1e-19  # A step that promises only this share of the cost leaves nine digits right.
_UNRESOLVED = 1e-11  # Rounding hides a gain of this share of the cost, so only slopes judge it.
_FAST_CONVERGENCE = 1e-6  # Gains that shrink by this factor a step soon leave nothing to check.
_SAFE_CONDITION = 1e3  # Below this, summed products lose nothing that matters beside QR.
_DAMPINGS = (0, 1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 1, 1e2, 1e4)


class _Sums(NamedTuple):
    matrix: Array  # The QR factor R of the weighted [J | r], or the Gram matrix of [J | r].
    cost: float
    size: float  # The sum of the weighted curve's squares.


class Domain(Protocol):
    """The parameters' bounds, linearity and precision, which a step needs. A `Curve` has them."""

    lower: Array
    upper: Array
    linear: Array
    precision: float


class Objective(Protocol):
    """A cost function that `levenberg_marquardt` can minimise."""

    def at(self, params: Array) -> "Point": ...


@dataclass(frozen=True)
class Point:
    """The least-squares problem linearised at `params`, from which the next step is computed.

    `factor` and `residual` are the Jacobian and the residuals reduced to p rows, as R and Qᵀr are
    by QR. The Gauss–Newton step s minimises ‖residual − factor·s‖².
    """

    curve: Domain
    params: Array
    factor: Array  # (p, p)
    residual: Array  # (p,)
    cost: float
    rounding: float  # The cost that rounding alone would leave.

    @cached_property
    def scale(self) -> Array:
        """The length of each column of the Jacobian, or 1 where that is 0."""
        lengths = np.hypot.reduce(self.factor, axis=0, initial=0.0)
        return np.where(lengths > np.finfo(float).tiny, lengths, 1.0)

    @cached_property
    def at_bound(self) -> Array:
        return (self.params <= self.curve.lower) | (self.params >= self.curve.upper)

    @property
    def rank_tolerance(self) -> float:
        """The scaled singular value below which a direction is only rounding error."""
        return 1000 * self.curve.precision

    @cached_property
    def gain(self) -> float:
        """The reduction in cost that a full Gauss–Newton step predicts."""
        change = self.factor @ self.step(0)
        return float(change @ (2 * self.residual - change))

    def has_converged(self, tolerance: float) -> bool:
        return self.gain <= tolerance * self.cost + self.rounding

    def step(self, damping: float, held: int | None = None) -> Array:
        """Return the damped Gauss–Newton step of least norm that stays within the bounds."""
        size = len(self.params)
        matrix = self.factor / self.scale * (np.arange(size) != held)
        matrix = np.vstack([matrix, np.sqrt(damping) * np.eye(size)])
        wanted = np.r_[self.residual, np.zeros(size)]
        step = np.linalg.lstsq(matrix, wanted, rcond=self.rank_tolerance)[0] / self.scale
        low, high = self.curve.lower - self.params, self.curve.upper - self.params
        if ((step < low) | (step > high)).any():
            from scipy.optimize import lsq_linear  # slow to import, and seldom needed

            length = np.hypot.reduce(wanted)
            unit = self.scale / length
            bounded = lsq_linear(matrix, wanted / length, (low * unit, high * unit), "bvls", 1e-15)
            sides = bounded.active_mask
            step = np.where(sides < 0, low, np.where(sides > 0, high, bounded.x / unit))
        return step

    def moved(self, step: Array) -> Array:
        """Return the parameters after a step, with any that reach a bound set exactly on it."""
        lower, upper = self.curve.lower, self.curve.upper
        inside = np.where(step >= upper - self.params, upper, self.params + step)
        return np.where(step <= lower - self.params, lower, inside)

    def after_full_step(self) -> "Point":
        """Return the point after a full Gauss–Newton step, as this linearisation predicts it."""
        step = self.step(0)
        left = self.residual - self.factor @ step
        return replace(self, params=self.moved(step), residual=left, cost=self.cost - self.gain)

    @property
    def well_conditioned(self) -> bool:
        values = np.linalg.svd(self.factor / self.scale, compute_uv=False)
        return len(values) > 0 and bool(values[-1] * _SAFE_CONDITION > values[0])


@dataclass(frozen=True)
class SummedLoss:
    """The objective of one fit: its loss summed over all rows, a chunk at a time.

    With `by_products` it accumulates JᵀJ, which is faster than QR but less exact.
    """

    rows: Batch | Stream
    curve: Curve
    loss: Loss
    by_products: bool = False

    def at(self, params: Array) -> Point:
        """Linearise at `params`. The cost is inf unless the curve is defined at every row."""
        if self.by_products:
            sums = self.rows.sum(partial(_chunk_products, self.curve, self.loss, params))
        else:
            sums = self.rows.sum(partial(_chunk_factor, self.curve, self.loss, params), _stack)
        size = len(params)
        if not (np.isfinite(sums.matrix).all() and np.isfinite(sums.cost)):
            return Point(self.curve, params, np.zeros((size, size)), np.zeros(size), np.inf, 0)
        if self.by_products:
            factor, residual = factor_products(sums.matrix)
        else:
            factor, residual = sums.matrix[:size, :size], sums.matrix[:size, size]
        rounding = (_ROUNDING * self.curve.accuracy) ** 2 * sums.size
        return Point(self.curve, params, factor, residual, sums.cost, rounding)


@np.errstate(all="ignore")
def _chunk_factor(curve: Curve, loss: Loss, params: Array, batch: Batch) -> _Sums:
    trial = Evaluation(curve, batch, params[None])
    working = loss.working(trial)
    fitted, *slopes = replace(trial, batch=working).derivatives
    matrix = working.weighted(np.array([*slopes, working.y - fitted]))
    cost = matrix[-1] @ matrix[-1] if loss.is_plain else loss.cost(trial).sum()
    return _Sums(_qr_factor(matrix.T), cost, np.sum(working.weighted(fitted) ** 2))


@np.errstate(all="ignore")
def _chunk_products(curve: Curve, loss: Loss, params: Array, batch: Batch) -> _Sums:
    trial = Evaluation(curve, batch, params[None])
    working = loss.working(trial)
    found = LeastSquares(curve, working).measure(trial.params)
    weighted = working.weighted(working.y)
    products = np.block([[found.curvature[0], found.gradient.T], [found.gradient, found.cost]])
    cost = found.cost[0] if loss.is_plain else loss.cost(trial).sum()
    return _Sums(products, cost, weighted @ weighted)


def _qr_factor(matrix: Array) -> Array:
    """Return the square triangular QR factor, even of a matrix with fewer rows than columns."""
    triangle = np.zeros((matrix.shape[1],) * 2)
    triangle[: len(matrix)] = np.linalg.qr(matrix, mode="r")
    return triangle


def _stack(first: _Sums, second: _Sums) -> _Sums:
    triangle = _qr_factor(np.vstack([first.matrix, second.matrix]))
    return _Sums(triangle, first.cost + second.cost, first.size + second.size)


def factor_products(products: Array) -> tuple[Array, Array]:
    """Return F (p, p) and z (p,) with FᵀF = JᵀJ and Fᵀz = Jᵀr, from the Gram matrix of [J | r]."""
    scale = np.sqrt(np.diag(products)[:-1])
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(products[:-1, :-1] / scale / scale[:, None])
    roots = np.sqrt(np.maximum(values, np.finfo(float).eps))
    return roots[:, None] * vectors.T * scale, (products[-1, :-1] / scale) @ vectors / roots


def levenberg_marquardt(
    objective: Objective, params: Array, max_steps: int, skip_last_pass: bool = False
) -> tuple[Point, bool]:
    """Run Levenberg–Marquardt to full accuracy, and return the last point and whether it finished.

    It takes Gauss–Newton steps, raising the damping after a step that fails and lowering it after a
    step that helps. With `skip_last_pass`, a final step too small to change the standard errors is
    taken without reading the rows again.
    """
    point, level, earlier_gain = objective.at(params), 0, 0.0
    for _ in range(max_steps):
        if point.cost == np.inf or point.has_converged(_CONVERGED):
            return point, True
        resolution = _UNRESOLVED * point.cost + np.sqrt(point.cost) * np.sqrt(point.rounding)
        if skip_last_pass and point.gain <= min(resolution, _FAST_CONVERGENCE * earlier_gain):
            return point.after_full_step(), True
        trial = objective.at(point.moved(point.step(_DAMPINGS[level])))
        earlier_gain = point.gain if level == 0 else 0.0
        if point.gain <= resolution:
            if not (trial.cost <= point.cost + resolution and trial.gain < point.gain):
                return point, True
            point = trial
        elif trial.cost < point.cost:
            point, level = trial, max(level - 1, 0)
        elif level + 1 < len(_DAMPINGS):
            level += 1
        elif better := _step_along_kink(objective, point, resolution):
            point, level = better, 0
        else:
            return point, True
    return point, False


def _step_along_kink(objective: Objective, point: Point, resolution: float) -> Point | None:
    """Return a better point from a step that holds one nonlinear parameter fixed, or None.

    A parameter that sits on a kink of the cost has a misleading derivative, which spoils full
    steps.
    """
    for held in np.flatnonzero(~point.curve.linear):
        trial = objective.at(point.moved(point.step(0, int(held))))
        if trial.cost < point.cost - resolution:
            return trial
    return None


def start_of(residuals: Residuals) -> Array:
    """Return this solver's start: the current fit, or zero for linear least squares.

    From zero, a rank-deficient linear model reaches its minimum-norm solution.
    """
    curve = residuals.problem.curve
    if curve.is_linear and residuals.loss.is_plain:
        return np.clip(0.0, curve.lower, curve.upper)
    return residuals.params[0]
