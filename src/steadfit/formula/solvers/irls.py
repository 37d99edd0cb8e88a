"""Finds each group's nearest minimum under any loss, by iteratively reweighted least squares."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.noise.losses import Loss
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals, total_cost

STEP_LIMIT = 2000  # Only a long, curved valley needs nearly so many steps.
REWEIGHTINGS = 100
SETTLED = 1e-12  # Reweighting stops when the curve's squared change is this share of the cost.
_SAME = 1e-4  # Two solutions of one minimum may differ by this share of a parameter's value.
_HALVINGS = 5
# Steps that shrink by no more than this ratio are extrapolated, by at most one of these factors.
_SLOW, _LEAPS = 0.5, (100, 5)
_ROUNDING = 1e-12  # A rise by this share of the cost may be only rounding.


class Minima(NamedTuple):
    """The best local minimum of each group, and the other local minima that the search found."""

    params: Array  # (groups, p)
    status: Array  # (groups,): a `batched_lm.Status`
    #: Other minima that were met, shape (groups, k, p). Places not filled hold NaN.
    others: Array

    @classmethod
    def of(cls, params: Array, status: Array) -> "Minima":
        return cls(params, status, np.empty((len(params), 0, params.shape[1])))

    def take(self, groups: Array) -> "Minima":
        return Minima(*(values[groups] for values in self))

    def ranks(self) -> Iterator[tuple[int, Array]]:
        """Yield k, and the groups that have a k-th alternative minimum, for each k in use."""
        for rank in range(self.others.shape[1] if self.others.size else 0):
            if len(groups := np.flatnonzero(~np.isnan(self.others[:, rank, 0]))):
                yield rank, groups

    def without_last(self, groups: Array) -> "Minima":
        """Return a copy that drops the last alternative minimum of each of these groups."""
        others = self.others.copy()
        others[groups, -1] = np.nan
        return self._replace(others=others[:, ~np.isnan(others[..., 0]).all(axis=0)])

    def with_others_of(self, fits: "Minima") -> "Minima":
        return self._replace(others=fits.others)

    def with_groups(self, groups: Array, new: "Minima") -> "Minima":
        """Return a copy in which these groups have the `new` fits."""
        count, kept, size = self.others.shape
        others = np.full((count, max(kept, new.others.shape[1]), size), np.nan)
        others[:, :kept], others[groups] = self.others, np.nan
        params, status = self.params.copy(), self.status.copy()
        params[groups], status[groups], others[groups, : new.others.shape[1]] = new
        return Minima(params, status, others)

    def choose(self, keep: Array, other: "Minima", tied: Array | None = None) -> "Minima":
        """Return this fit for the groups where `keep` holds, and the `other` fit elsewhere.

        The losing fit is appended to `others`, unless the costs are `tied` and it is the same fit.
        """
        kept = np.where(keep[:, None], self.params, other.params)
        lost = np.where(keep[:, None], other.params, self.params)
        others = np.concatenate([self.others, other.others, lost[:, None]], axis=1)
        fits = Minima(kept, np.where(keep, self.status, other.status), others)
        if tied is None:
            return fits
        return fits.without_last(tied & (np.abs(lost - kept) <= _SAME * np.abs(kept)).all(axis=1))


def from_start(problem: LeastSquares, loss: Loss, start: Array, max_steps: int) -> Minima:
    """Return the better of the minima reached from `start` with and without variable projection.

    Each method succeeds from some starts where the other fails. A NaN in `start` (p,) means 1.
    """
    starts = problem.batch.starting_from(np.where(unknown := np.isnan(start), 1.0, start))
    working = problem.on(loss.initial_working(problem.batch))
    plain = working.solve(starts, project=False, max_steps=max_steps)
    params, status = plain.params, plain.status
    if problem.curve.n_linear:
        unset = np.where(unknown & problem.curve.linear, 0.0, starts)
        projected = working.solve(unset, max_steps=max_steps)
        same = working.same_cost(projected.cost, plain.cost)
        better = np.where(same, status == Status.STEP_LIMIT.value, projected.cost < plain.cost)
        params[better], status[better] = projected.params[better], projected.status[better]
    return reweighted_least_squares(problem, loss, Minima.of(params, status))


def nearest_minima(
    problem: LeastSquares,
    loss: Loss,
    starts: Array,
    max_steps: int = STEP_LIMIT,
    tolerance: float = SETTLED,
) -> Minima:
    """Descend from each start to a local minimum of the loss, without any global search."""
    working = Residuals.at(problem, loss, starts).working
    solved = working.solve(starts, max_steps=max_steps, tolerance=tolerance)
    fits = Minima.of(solved.params, solved.status)
    return reweighted_least_squares(problem, loss, fits, tolerance=tolerance)


def reweighted_least_squares(
    problem: LeastSquares,
    loss: Loss,
    fits: Minima,
    held: Array | None = None,
    tolerance: float = SETTLED,
) -> Minima:
    """Run iteratively reweighted least squares (IRLS) from each fit to a minimum of the loss.

    Each iteration re-estimates the loss's noise parameters, computes weights from the current fit,
    and solves that weighted least-squares problem. A group stops when its curve no longer changes.
    """
    if loss.is_plain:
        return fits
    params, status = fits.params.copy(), fits.status.copy()
    active, before = np.flatnonzero(status != Status.INVALID), np.full(len(status), np.inf)
    steps = np.zeros(params.shape)
    for _ in range(REWEIGHTINGS):
        if len(active) == 0:
            break
        current = Residuals.at(problem.take(active), loss, params[active])
        moved, change = _irls_step(current, held, tolerance)
        params[active], steps[active] = extrapolate(current, moved, steps[active])
        status[active] = np.where(change > SETTLED, Status.STEP_LIMIT, Status.CONVERGED)
        # Below some size a change is only rounding, and stops shrinking.
        going = (change > tolerance) & ((change > SETTLED) | (change < before[active]))
        before[active] = change
        active = active[going]
    return Minima(params, status, fits.others)


def _irls_step(old: Residuals, held: Array | None, tolerance: float) -> tuple[Array, Array]:
    """Take one IRLS step: solve with the current weights, and halve the step if the loss rises.

    Return the new parameters, and each group's squared change in the curve as a share of its cost.
    """
    working, rows = old.working, old.working.batch
    solved = working.solve(old.params, project=False, held=held, max_steps=10, tolerance=tolerance)
    new = old.moved(solved.params)
    for _ in range(_HALVINGS):
        if not (worse := new.cost > old.cost * (1 + _ROUNDING)).any():
            break
        new = old.moved(np.where(worse[:, None], (new.params + old.params) / 2, new.params))
    shifts = rows.weighted(rows.filtered(new.trial.fitted - old.trial.fitted))
    return new.params, (rows.group_sum(shifts**2) - working.rounding_cost) / solved.cost


def extrapolate(old: Residuals, new: Array, last: Array) -> tuple[Array, Array]:
    """Return the parameters to go on from after a step to `new`, and the `last` step for next time.

    Where most readings are limits, the curve and the noise's scale are all but confounded, so steps
    that refit them in turn shrink slowly and by a steady ratio. Aitken's method leaps to their sum.
    """
    loss, curve, step = old.loss, old.problem.curve, new - old.params
    if not (loss.censoring and loss.is_likelihood) or loss.is_known:
        return new, step

    def total(values: Array) -> Array:
        return values.sum(keepdims=True) if loss.is_pooled else values

    along = np.matvec(old.normal_equations.curvature, last)
    ratio = total(np.vecdot(step, along)) / total(np.vecdot(last, along))
    if not (is_slow := ratio > _SLOW).any():
        return new, step
    for most in _LEAPS:
        far = old.params + step / np.maximum(1 - ratio, 1 / most)[:, None]
        there = Residuals.at(old.problem, loss, np.clip(far, curve.lower, curve.upper))
        gain = total(there.likelihood.log_factors - old.likelihood.log_factors)
        leaps = (is_slow & (gain > 0))[:, None]
        new, last = np.where(leaps, there.params, new), np.where(leaps, np.nan, last)
        if not (is_slow := is_slow & ~(gain > 0)).any():
            break
    return new, np.where(np.isnan(last), 0, step)


def compare_costs(problem: LeastSquares, loss: Loss, new: Array, old: Array) -> tuple[Array, Array]:
    """Return each group's costs with `new` and `old` parameters, made equal within rounding."""
    trials = problem.trial(new), problem.trial(old)
    common = loss.common_loss(*trials)
    after, before = (total_cost(common, trial) for trial in trials)
    return np.where(problem.same_cost(after, before), before, after), before


def improves(problem: LeastSquares, loss: Loss, new: Array, old: Array) -> Array:
    """Return for each group whether `new` parameters beat `old` by more than rounding."""
    return np.less(*compare_costs(problem, loss, new, old))
