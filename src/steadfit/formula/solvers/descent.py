"""Batch gradient descent and Adam, on the cost Σ(y − f)² / 2n and its true gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadfit.core.budget import Budget
from steadfit.core.metrics import relative_errors
from steadfit.core.progress import task
from steadfit.core.settings import check_number, seed_of
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve, Evaluation
from steadfit.formula.noise.losses import Loss
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.solvers.streamed_lm import SummedLoss

_STEP_LIMIT = 10_000
_FIRST_RATE = 0.1
_ADAM_RATE = 0.02
_ADAM_DECAY = 0.9, 0.999  # The decay rates of the two moments, as Kingma and Ba give them.
_GROWTH = 1.1  # An adaptive rate grows by this factor after each step that helps.
_CHECK_EVERY = 50  # A check for convergence costs several steps.
_CONVERGED = 1e-14  # Descent has converged when only this share of the cost is left to gain.
_DIVERGED = 1e12  # Descent has diverged once the cost is this multiple of the first cost.

#: Turns values of the formula's left side, given the columns, into values of the target.
Converter = Callable[[Array, Array], Array]


class _Gradient(NamedTuple):
    cost: float
    gradient: Array
    mape: float


@dataclass(frozen=True)
class Descent:
    params: Array  # The parameters with the lowest cost seen.
    history: Array  # The cost at the start and after each step.
    stop: Literal["converged", "target", "diverged", "limit", "time"]


class _GradientDescent:
    """Plain gradient descent: each step is minus the gradient times a fixed learning rate."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def step(self, gradient: Array) -> Array:
        return -self.rate * gradient

    def accepts(self, before: float, after: float) -> bool:
        return True


class _BoldDriver(_GradientDescent):
    """Adapts the learning rate by the bold driver rule, which is a kind of backtracking.

    A step that raises the cost is retried at half the rate. Any other step grows the rate.
    """

    def accepts(self, before: float, after: float) -> bool:
        self.rate *= _GROWTH if after <= before else 0.5
        return after <= before


class _Adam(_GradientDescent):
    """The Adam optimiser (adaptive moment estimation), which gives each parameter its own rate.

    A step is the gradient's running mean over its running root mean square, both bias-corrected.
    """

    mean: Any = 0.0
    square: Any = 0.0
    count = 0

    def step(self, gradient: Array) -> Array:
        first, second = _ADAM_DECAY
        self.count += 1
        self.mean = first * self.mean + (1 - first) * gradient
        self.square = second * self.square + (1 - second) * gradient**2
        size = np.sqrt(self.square / (1 - second**self.count)) + np.finfo(float).tiny
        return -self.rate * self.mean / (1 - first**self.count) / size


def gradient_descent(
    objective: SummedLoss, settings: FormulaSettings, start: Array, in_target_units: Converter
) -> Descent:
    """Minimise the objective by batch gradient descent or Adam, and return the cheapest point seen.

    Each step follows the gradient over all rows, from `start`, where NaN means 1. Descent ends on
    convergence, on divergence, or at the limit of steps or time. Early stopping also ends it once
    the mean absolute percentage error (MAPE) reaches `settings.target_mape`.
    """
    curve, rows = objective.curve, objective.rows
    to_target = in_target_units if settings.target_mape is not None else None
    if settings.solver == "adam":
        rule: _GradientDescent = _Adam(settings.learning_rate or _ADAM_RATE)
    else:
        rate = settings.learning_rate
        rule = _GradientDescent(rate) if rate else _BoldDriver(_FIRST_RATE)

    def gradient_at(params: Array) -> _Gradient:
        sums = rows.sum(partial(_chunk_gradient, curve, objective.loss, to_target, params))
        return _Gradient._make(total / rows.n_rows for total in sums)

    params = best = np.clip(np.nan_to_num(start, nan=1.0), curve.lower, curve.upper)
    current = gradient_at(params)
    history, lowest, limit = [current.cost], current.cost, settings.max_steps or _STEP_LIMIT
    with task("Descending", limit) as advance, np.errstate(all="ignore"):
        while True:
            if not current.cost <= _DIVERGED * history[0] or current.cost == np.inf:
                return Descent(best, np.array(history), "diverged")
            if settings.target_mape is not None and current.mape <= settings.target_mape:
                return Descent(best, np.array(history), "target")
            if len(history) % _CHECK_EVERY == 0 and objective.at(best).has_converged(_CONVERGED):
                return Descent(best, np.array(history), "converged")
            if Budget(settings.deadline).expired():
                return Descent(best, np.array(history), "time")
            if len(history) > limit:
                rose = min(history[-2:]) > history[0]
                return Descent(best, np.array(history), "diverged" if rose else "limit")
            while True:
                trial = np.clip(params + rule.step(current.gradient), curve.lower, curve.upper)
                proposed = gradient_at(trial)
                if rule.accepts(current.cost, proposed.cost) or rule.rate == 0:
                    break
            params, current = trial, proposed
            history.append(current.cost)
            if current.cost < lowest:
                best, lowest = params, current.cost
            advance(1)


@np.errstate(all="ignore")
def _chunk_gradient(
    curve: Curve, loss: Loss, to_target: Converter | None, params: Array, batch: Batch
) -> _Gradient:
    trial = Evaluation(curve, batch, params[None])
    working, mape = loss.working(trial), 0.0
    fitted, *slopes = curve.derivatives(trial.params, working)
    if to_target:
        mape = relative_errors(to_target(batch.y, batch.x), to_target(fitted, batch.x)).sum()
    residuals = working.weighted(fitted - working.y)
    gradient = np.reshape(slopes, (len(params), batch.n_rows)) @ working.weighted(residuals)
    cost = residuals @ residuals if loss.is_plain else loss.cost(trial).sum()
    return _Gradient(cost / 2, gradient, mape)


def add_noise(values: ArrayLike, offset: float, random_state: Any = 0) -> Array:
    """Add multiplicative noise: multiply each value by 1 + offset or 1 − offset, at random.

    Both factors are equally likely. This makes noisy data for trying out a fit.
    """
    check_number("The offset", offset)
    clean = np.asarray(values, dtype=float)
    signs = np.random.default_rng(seed_of(random_state)).choice([-1, 1], clean.shape)
    return clean * (1 + offset * signs)
