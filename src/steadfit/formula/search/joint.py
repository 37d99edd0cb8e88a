"""Several experiments that share parameters, presented to the search as one problem."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from steadfit.core.compute.pointers import doubles_at, integers_at, record_at
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve, Surrogate
from steadfit.formula.curves.passes import CompiledPass, call, pass_function
from steadfit.formula.curves.stages.stage import bind_job, job_layout
from steadfit.formula.curves.systems import SystemCurve
from steadfit.formula.search.counter_rng import CounterRng
from steadfit.formula.search.dimensional_analysis import SystemSampler
from steadfit.formula.search.starts import Sampler
from steadfit.formula.solvers.least_squares import LeastSquares

_LAYOUT = job_layout("inner context edges n_groups places size ranks width params sums")


class JointCurve(Curve):
    """The curves of all the groups of `rows`, as one curve on `merged`, which is a single group.

    It has each `shared` (p,) parameter once, and each other parameter once for every group.
    """

    pointwise, search_rows = False, None

    def __init__(self, inner: Curve, rows: Batch, shared: Array) -> None:
        self.inner, self.rows, self.shared, size = inner, rows, shared, len(shared)
        slots = np.arange(size) + np.outer(size * np.arange(len(rows)), ~shared)
        self._slots, places = np.unique(slots, return_inverse=True)
        #: The position of each group's parameters (groups, p) among this curve's.
        self.places = places.reshape(slots.shape)
        names, origins = [f"p{slot}" for slot in self._slots], self._slots % size
        values = rows.starting_from(np.zeros(size))
        bounds = [self.join(np.where(inner.given, values, b)) for b in (inner.lower, inner.upper)]
        linear = list(compress(names, inner.linear[origins]))
        super().__init__(names, inner.columns, np.transpose(bounds), linear)
        self.log_scale, self.row_cost = inner.log_scale[origins], inner.row_cost
        self.accuracy, self.precision = inner.accuracy, inner.precision
        # Each response of each group is a series of its own, in the test for a pattern.
        series = rows.row_groups + (0 if rows.responses is None else rows.responses * len(rows))
        self.merged = replace(Batch.of(rows.x, rows.y, rows.weight), responses=series)

    def join(self, params: Array) -> Array:
        """Return this curve's parameters, from those (..., groups, p) of the groups."""
        return params.reshape(*params.shape[:-2], -1)[..., self._slots]

    @property
    def has_history(self) -> bool:
        return self.inner.has_history

    def values(self, params: Array, batch: Batch) -> Array:
        return self.inner.values(params[0, self.places], self.rows)

    def derivatives(self, params: Array, batch: Batch) -> Array:
        own = self.inner.derivatives(params[0, self.places], self.rows)
        out = np.zeros((1 + len(self.parameters), batch.n_rows))
        out[0], out[1 + self.places[self.rows.row_groups].T, range(batch.n_rows)] = own[0], own[1:]
        return out

    def sums(self, batch: Batch, linear_only: bool) -> CompiledPass:
        inner = self.inner.sums(self.rows.reweighted(batch.weight), linear_only)
        assert isinstance(inner, CompiledPass)
        columns, size = self.places[:, self.inner.active_parameters(linear_only)], len(self.shared)
        # Where each row of a group's sums lies in the joint ones. The first is the residual's.
        ranks = np.pad(1 + self.order.argsort()[columns], [(0, 0), (1, 0)])
        return bind_job(
            _sum_groups,
            _LAYOUT,
            inner=inner.addresses[0],
            context=inner.addresses[1],
            edges=self.rows.edges,
            n_groups=len(self.rows),
            places=self.places,
            size=size,
            ranks=np.ascontiguousarray(ranks),
            width=ranks.shape[1],
            params=np.empty(size),
            sums=np.zeros((size + 1, size + 1)),
            kept=inner,
        )

    def loosen_tolerance(self) -> "JointCurve":
        return JointCurve(self.inner.loosen_tolerance(), self.rows, self.shared)

    def continuation_paths(self, batch: Batch) -> list[list[Surrogate]]:
        paths = self.inner.continuation_paths(self.rows)
        curves = ([JointCurve(*easier, self.shared) for easier in path] for path in paths)
        return [[Surrogate(curve, curve.merged) for curve in path] for path in curves]


def joint_problem(problem: LeastSquares, shared: Array) -> tuple[JointCurve, LeastSquares]:
    """Return the joint curve of a problem's groups, and the problem of fitting it."""
    curve = JointCurve(problem.curve, problem.batch, shared)
    return curve, LeastSquares(curve, curve.merged, problem.threads, problem.deadline)


@pass_function
def _sum_groups(context: Any, params: Any, first: int, end: int, out: Any, stride: int) -> None:
    """Add up the groups' normal equations, each in the places of its own parameters."""
    job = record_at(context, _LAYOUT)
    own, sums, edges = doubles_at(job.params), doubles_at(job.sums), integers_at(job.edges)
    places, ranks = integers_at(job.places), integers_at(job.ranks)
    for i in range(stride * stride):
        out[i] = 0.0
    for group in range(job.n_groups):
        for k in range(job.size):
            own[k] = params[places[group * job.size + k]]
        call(job.inner, job.context, own, edges[group], edges[group + 1], sums, job.size + 1)
        for i in range(job.width):
            for j in range(i + 1):
                row, column = ranks[group * job.width + i], ranks[group * job.width + j]
                out[max(row, column) * stride + min(row, column)] += sums[i * (job.size + 1) + j]
        if not out[0] < np.inf:
            break


@dataclass(frozen=True)
class JointSampler(Sampler):
    """Draws each group's own parameters on its own scales, and the shared ones on any group's."""

    curve: JointCurve

    def redraw(self, params: Array, groups: Array, chosen: Array, rng: CounterRng) -> Array:
        curve, count, size = self.curve, len(self.curve.rows), len(self.curve.shared)
        assert isinstance(curve.inner, SystemCurve)
        problem = LeastSquares(curve.inner, curve.rows)
        sampler = SystemSampler(problem, self.residuals, self.explores, curve.inner)
        drawn = np.empty((len(params), count, size))
        drawn[:] = sampler.draw_by_size(rng.integers(count), rng.substream(0))[:, None]
        for group in range(0 if curve.shared.all() else count):
            own = sampler.draw_by_size(groups + group, rng.substream(0))
            drawn[:, group] = np.where(curve.shared, drawn[:, group], own)
        return np.where(chosen, curve.join(drawn), params)
