"""A curve and a batch of data, and the compiled solver's Python face."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch, Curve, row_ranges
from steadfit.formula.solvers.batched_lm import Task, scratch, solve_each

# The rows × parameters × steps of one task: about a millisecond, which repays a thread's wake-up.
_TASK_WORK = 2_000_000
_USUAL_STEPS = 10
_SAME_COST = 1e-7
_ROUNDING = 64 * np.finfo(float).eps  # How exactly a long formula can be evaluated.


class Solutions(NamedTuple):
    """The results of m problems."""

    params: Array  # (m, p)
    cost: Array  # (m,): the weighted residual sum of squares, or inf
    status: Array  # (m,): a `levenberg.Status`
    curvature: Array  # (m, p, p): JᵀJ of the weighted Jacobian, if it was asked for


@dataclass(frozen=True)
class Problem:
    """Weighted least squares for each group of a batch."""

    curve: Curve
    batch: Batch
    threads: Threads | None = None

    def solve(
        self,
        starts: Array,
        groups: Array | None = None,
        *,
        project: bool = True,
        held: Array | None = None,
        max_steps: int = 200,
        tolerance: float = 1e-12,
        curvature: bool = False,
    ) -> Solutions:
        """Run Levenberg–Marquardt from starts[i] on the group groups[i], which by default is 0.

        With `project`, the linear parameters need no start. With `max_steps=0`, nothing else is
        moved, so the call only scores the starts. `held` (p,) marks parameters to leave alone.
        """
        curve, size = self.curve, len(self.curve.parameters)
        params = np.ascontiguousarray(
            np.clip(np.atleast_2d(starts), curve.lower, curve.upper), float
        )
        count = len(params)
        rows = self._ranges[np.zeros(count, np.intp) if groups is None else groups]
        cost, status = np.empty(count), np.empty(count, np.int8)
        sums = np.empty((count if curvature else 0, size + 1, size + 1))
        order = curve.order
        held = np.zeros(size, bool) if held is None else held
        limits = order, curve.lower[order], curve.upper[order], held[order]
        settings = int(curve.linear.sum()) if project else 0, max_steps, tolerance

        def run(part: slice) -> None:
            with curve.sums(self.batch, False) as full, curve.sums(self.batch, True) as linear:
                task = Task(full, linear, *limits, *settings)
                outputs = params[part], cost[part], status[part], sums[part]
                solve_each(task, scratch(size), rows[part], *outputs)

        work = int((rows[:, 1] - rows[:, 0]).sum()) * size * min(max_steps + 1, _USUAL_STEPS)
        length = max(count * _TASK_WORK // max(work, 1), 1)
        parts = [slice(first, first + length) for first in range(0, count, length)]
        if self.threads is None:
            for part in parts:
                run(part)
        else:
            self.threads.map(run, parts)
        back = 1 + np.argsort(order)
        return Solutions(params, cost, status, sums[:, back[:, None], back])

    def fitted(self, params: Array) -> Array:
        """The curve at each row, given parameters of shape (groups, p)."""
        return self.curve.values(params, self.batch.x, self.batch.edges)

    def residuals(self, params: Array) -> Array:
        """The weighted residuals, given parameters of shape (groups, p)."""
        return self.batch.weighted(self.batch.y - self.fitted(params))

    def take(self, groups: Array) -> "Problem":
        """The problem of only these groups, which must be in rising order."""
        batch = self.batch.take(groups)
        return self if batch is self.batch else replace(self, batch=batch)

    def reweighted(self, weight: Array) -> "Problem":
        return replace(self, batch=Batch.of(self.batch.x, self.batch.y, weight, self.batch.edges))

    def same_cost(self, first: Array, second: Array, groups: Array) -> Array:
        """Whether two costs of these groups differ by no more than a solver leaves open."""
        least, rounding = np.minimum(first, second), self.rounding_cost[groups]
        with np.errstate(all="ignore"):
            slack = _SAME_COST * least + np.sqrt(least) * np.sqrt(rounding) + rounding
        return np.isfinite(least) & (np.maximum(first, second) <= least + slack)

    @cached_property
    def rounding_cost(self) -> Array:
        """For each group, the cost below which a fit is exact and costs cannot be compared."""
        return self.batch.per_group((_ROUNDING * self.batch.weighted(self.batch.y)) ** 2)

    @cached_property
    def _ranges(self) -> Array:
        return row_ranges(self.batch.edges, len(self.batch.y))
