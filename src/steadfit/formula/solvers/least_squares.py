"""A least-squares problem, and the Python interface to the compiled solver."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from threading import get_ident
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.budget import Budget
from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.compiling import kernel, optimise_for_size
from steadfit.core.compute.pointers import doubles_at
from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve, Evaluation
from steadfit.formula.curves.passes import CompiledPass, Pass
from steadfit.formula.solvers.batched_lm import (
    SolverOptions,
    levenberg_marquardt_batch,
    scratch_size,
)

# The rows × parameters × steps of one task: about a millisecond, which repays a thread's wake-up.
_TASK_WORK = 2_000_000
_USUAL_STEPS = 10
_ONLY_MEASURE = -1  # The solver takes no step, but unlike with 0 steps it sums the whole Jacobian.
_UNUSED = nullcontext((0, 0))  # This stands for a pass that the solver will not call.
_SAME_COST = 1e-7
# Rate equations have long, flat valleys. A lap of steps that gains under so many residual variances
# is creeping along one: in a final fit, and in a search.
_CREEPING, _CREEPING_IN_SEARCH = 1e-5, 0.05
_LATE_STEPS = 20  # These finish any fit that is near its minimum.
_t_quantile = lru_cache(maxsize=256)(special.stdtrit)


class Solutions(NamedTuple):
    """The solver's results for m least-squares problems, each of p parameters."""

    params: Array  # (m, p)
    cost: Array  # (m,): the weighted residual sum of squares, or inf
    status: Array  # (m,): a `batched_lm.Status`
    #: JᵀJ (m, p, p) and Jᵀr (m, p) of the weighted rows, if they were asked for.
    curvature: Array
    gradient: Array


@dataclass(frozen=True)
class LeastSquares:
    """The weighted nonlinear least squares problem of fitting one curve to each group of rows."""

    curve: Curve
    batch: Batch
    threads: Threads | None = None
    #: Once this has passed, `solve` takes only a few steps, and none if it explores.
    deadline: float = math.inf
    _bound: dict[tuple[bool, int], Pass] = field(default_factory=dict, init=False, repr=False)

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
        target: Array | float = np.inf,
        explores: bool = False,
    ) -> Solutions:
        """Run Levenberg–Marquardt from starts[i] on the group groups[i], which by default is i.

        With `project` this is variable projection: the linear parameters are solved for exactly at
        every step, and need no start. With `max_steps=0` nothing else is moved, so the call only
        scores the starts. `held` (p,) marks parameters to leave alone. A fit is abandoned once it
        is unlikely to get below its `target` cost. One that `explores` is far from its minimum, and
        need only come near it.
        """
        curve, size = self.curve, len(self.curve.parameters)
        params = np.ascontiguousarray(np.minimum(np.maximum(starts, curve.lower), curve.upper))
        count = len(params)
        rows = self.batch.spans if groups is None else self.batch.spans[groups]
        if params.shape != (len(rows), size):
            raise ValueError("The starts do not match the groups or the curve.")
        if self.batch.starts is not None:
            own = self.batch.starts if groups is None else self.batch.starts[groups]
            params[:, curve.given] = own[:, curve.given]
        cost, status = np.full(count, target), np.empty(count, np.int8)
        shape = count * curvature, size
        found = Solutions(params, cost, status, np.empty((*shape, size)), np.empty(shape))
        held = np.zeros(size, bool) if held is None else np.ascontiguousarray(held)
        log_scale, least_gain = curve.log_scale, 0.0
        if curve.has_history:
            log_scale = log_scale | ((curve.lower > 0) & ~curve.linear)
            least_gain = (_CREEPING_IN_SEARCH if explores else _CREEPING) / self.batch.sizes.max()
        limits = curve.order, curve.lower, curve.upper, held, log_scale
        projected, rules = curve.n_linear * project, (tolerance, least_gain, explores)

        def run(rows: Array, *outputs: Array) -> None:
            steps = min(max_steps, 0 if explores else _LATE_STEPS) if self.is_late else max_steps
            with (
                self._pass(False) if steps else _UNUSED as full,
                self._pass(True) if projected or not steps else _UNUSED as linear,
            ):
                options = SolverOptions(full, linear, *limits, projected, steps, *rules)
                levenberg_marquardt_batch(options, np.zeros(scratch_size(size)), rows, *outputs)

        work = self.batch.n_rows // len(self.batch) * size * min(abs(max_steps) + 1, _USUAL_STEPS)
        length = max(_TASK_WORK // max(work * curve.row_cost, 1), 1)
        if count <= length:
            run(rows, *found)
            return found
        # The work is split even on one thread, so that an interrupt is soon seen.
        firsts = range(0, count, length)
        parts = [[one[at : at + length] for one in (rows, *found)] for at in firsts]
        if self.threads is None or not curve.thread_safe:
            for part in parts:
                run(*part)
        else:
            self.threads.map(lambda part: run(*part), parts)
        return found

    @property
    def is_late(self) -> bool:
        return self.deadline < math.inf and Budget(self.deadline).expired()

    def _pass(self, linear_only: bool) -> Pass:
        """Return this thread's callback that gives the solver the cost, JᵀJ and Jᵀr."""
        key = linear_only, get_ident()
        if key in self._bound:
            return self._bound[key]
        sums = self.curve.sums if self.batch.ar_coefficient is None else self.curve.filtered_sums
        if isinstance(found := sums(self.batch, linear_only), CompiledPass):
            self._bound[key] = found
        return found

    def measure(self, params: Array, groups: Array | None = None) -> Solutions:
        """Return the cost, JᵀJ and Jᵀr at these parameters, without moving them."""
        return self.solve(params, groups, project=False, max_steps=_ONLY_MEASURE, curvature=True)

    def trial(self, params: Array) -> Evaluation:
        return Evaluation(self.curve, self.batch, params)

    def on(self, batch: Batch) -> "LeastSquares":
        """Return the problem of this curve on other rows, or on these with other weights."""
        if batch is self.batch:
            return self
        return LeastSquares(self.curve, batch, self.threads, self.deadline)

    def take(self, groups: Array) -> "LeastSquares":
        """Return the problem of only these groups, which must be in rising order."""
        return self.on(self.batch.take(groups))

    def same_cost(self, first: Array, second: Array, groups: Array | slice = slice(None)) -> Array:
        """Return whether two costs of these groups agree within the solver's tolerance."""
        least, rounding = np.minimum(first, second), self.rounding_cost[groups]
        slack = _SAME_COST * least + np.sqrt(least) * np.sqrt(rounding) + rounding
        return np.isfinite(least) & (np.maximum(first, second) <= least + slack)

    @cached_property
    def rounding_cost(self) -> Array:
        """Each group's cost from rounding alone, below which a fit counts as exact."""
        return self.batch.group_sum((self.curve.accuracy * self.batch.weighted(self.batch.y)) ** 2)


def covariance_roots(curvature: Array, free: Array | None = None) -> tuple[Array, Array]:
    """Return a square root R (groups, p, p) of each group's unscaled covariance: R·Rᵀ = (JᵀJ)⁻¹.

    `curvature` is JᵀJ, of which only the `free` (groups, p) parameters are used: by default, all
    that have any effect. Also return each group's largest variance inflation factor, or inf if
    singular.
    """
    free = curvature.diagonal(0, 1, 2) > 0 if free is None else free
    root, inflation = np.zeros(curvature.shape), np.empty(len(curvature))
    _inverse_hessian_factors(
        np.ascontiguousarray(curvature), np.ascontiguousarray(free), root, inflation
    )
    return root, inflation


def t_quantiles(dof: Array, level: float) -> Array:
    """Return the two-sided critical value of Student's t at this `level`, for each `dof`."""
    if not np.count_nonzero(dof != dof[0]):
        return np.full(len(dof), _t_quantile(float(dof[0]), (1 + level) / 2))
    distinct, which = np.unique(dof, return_inverse=True)
    return special.stdtrit(distinct, (1 + level) / 2)[which]


@kernel
def _inverse_hessian_factors(hessians: Array, free: Array, root: Array, inflation: Array) -> None:
    """Write to `root`, which starts as zeros, R with R·Rᵀ the inverse of each Hessian's free part.

    R is the inverse Cholesky factor, found by Gram–Schmidt in the Hessian's metric. `inflation`
    gets the largest variance inflation factor, which is inf for a singular matrix.
    """
    optimise_for_size()
    size = hessians.shape[1]
    for group in range(len(hessians)):
        hessian = doubles_at(hessians[group].ctypes.data)
        factor = doubles_at(root[group].ctypes.data)
        largest = 1.0
        for k in range(size):
            if not free[group, k]:
                continue
            row = k * size
            factor[row + k], pivot = 1.0, hessian[row + k]
            for j in range(k):
                overlap = 0.0
                for i in range(j + 1):
                    overlap += hessian[row + i] * factor[i * size + j]
                for i in range(j + 1):
                    factor[i * size + k] -= overlap * factor[i * size + j]
                pivot -= overlap * overlap
            if not pivot > 0:
                largest = math.inf
                break
            shrink = 1 / math.sqrt(pivot)
            for i in range(k + 1):
                factor[i * size + k] *= shrink
        for k in range(size):
            variance = 0.0
            for at in range(k * size + k, (k + 1) * size):
                variance += factor[at] * factor[at]
            ratio = variance * hessian[k * size + k]
            largest = ratio if ratio > largest else largest
        inflation[group] = largest
