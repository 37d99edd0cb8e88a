"""Starts for differential and implicit equations, whose sizes come by dimensional analysis.

Terms of a sum are comparable, a function's argument is about one, a rate is about its state over
some time, and a response is as large as its readings. In logarithms these are linear equations,
which give each parameter's size from the data's own sizes, in any units.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Surrogate
from steadfit.formula.curves.systems import SystemCurve
from steadfit.formula.language.expression import ONE, ZERO, Node, column, parameter, walk
from steadfit.formula.search.counter_rng import CounterRng
from steadfit.formula.search.starts import Sampler, bring_within_bounds
from steadfit.formula.solvers.least_squares import LeastSquares

#: A log size, as a coefficient for the log size of each leaf. The key ONE holds the constant term.
_Form = dict[Node, float]

_SAME_UNITS = ("add", "sub", "min", "max", "lt", "le", "atan2", "where")
_WITHOUT_SCALE = ("log", "log10", "log2", "sign")
# The relations hold only roughly, and clash. So each of several solutions trusts some of them more.
_SOLUTIONS, _WEIGHT_SPREAD = 12, 1.5
_SCATTER = (0.4, 2.5)  # The least and the most that draws scatter by, in the logarithm.
_NEGATIVE, _NEGATIVE_IN_DOUBT = 0.02, 0.12  # The share of rate constants that are drawn negative.
_FROM_BOUNDS = 0.25  # The share of draws that trust the bounds, in case the analysis misleads.
_FROM_READING = 0.7  # The share of a measured state's initial values that are its first reading.


@dataclass(frozen=True)
class SystemSampler(Sampler):
    """Draws random starting values for ODEs and implicit equations, by dimensional analysis.

    An implicit equation also gets starts from the regression with the readings in place of its y.
    """

    curve: SystemCurve

    def redraw(self, params: Array, groups: Array, chosen: Array, rng: CounterRng) -> Array:
        drawn = np.where(chosen, self.draw_by_size(groups, rng.substream(0)), params)
        if self._explicit is not None:
            rows = np.flatnonzero(rng.uniform() < 0.75)
            surrogate = LeastSquares(*self._explicit, self.problem.threads)
            inner = Sampler(surrogate, self.residuals, self.explores)
            blank = np.where(surrogate.curve.linear, 0.0, params[rows])
            found = inner.redraw(blank, groups[rows], chosen[rows], rng.substream(1, rows))
            drawn[rows] = surrogate.solve(found, groups[rows], max_steps=0).params
        return drawn

    @cached_property
    def _explicit(self) -> Surrogate | None:
        return self.curve.explicit_surrogate(self.problem.batch)

    def draw_by_size(self, groups: Array, rng: CounterRng) -> Array:
        curve, batch, size = self.curve, self.problem.batch, len(self.curve.parameters)
        responses = tuple(column(f"\0reading {k}") for k in range(len(curve.rights)))
        of_stages = (pair for stage in curve.stages for pair in stage.process.scale_pairs)
        pairs = (*of_stages, *zip(curve.rights, responses, strict=True))
        leaves = (*map(column, curve.columns), *responses)
        laws = dimensional_analysis(pairs, curve.parameters, leaves)
        laws = laws[rng.integers(len(laws))]
        known = self._known_log_sizes[groups, None].repeat(size, axis=1)
        if stage := curve.trajectories:
            known[..., stage.schedule.clock] = self._draw_time_scales(groups, rng)
        low, high = _SCATTER
        scatter = low * (high / low) ** rng.uniform()
        sizes = np.exp((laws * known).sum(axis=2) + scatter[:, None] * rng.normal(size))
        has_both_signs = batch.group_max(batch.y) < 3 * batch.group_max(-batch.y)
        of_rates = _NEGATIVE_IN_DOUBT if self.explores else _NEGATIVE
        of_others = np.where(has_both_signs[groups, None], 0.5, _NEGATIVE_IN_DOUBT)
        probability = np.where(curve.log_scale, of_rates, of_others)
        values = np.where(rng.uniforms(size) < probability, -sizes, sizes)
        for index, first in self._first_readings.items():
            taken = (rng.uniform() < _FROM_READING) & np.isfinite(first[groups])
            values[taken, index] = first[groups[taken]]
        # Positive bounds span orders of magnitude, over which a draw is spread evenly.
        shares = rng.uniforms(size)
        spread = curve.lower * (curve.upper / curve.lower) ** shares
        is_outside = (np.abs(values) < curve.lower) | (np.abs(values) > curve.upper)
        replaced = is_outside | (rng.uniform() < _FROM_BOUNDS)[:, None]
        values = np.where(replaced & (curve.lower > 0) & (curve.upper < np.inf), spread, values)
        return bring_within_bounds(values, curve.lower, curve.upper, shares)

    def _draw_time_scales(self, groups: Array, rng: CounterRng) -> Array:
        """Draw a log time scale for each parameter, between the rows' spacing and their span."""
        assert self.curve.trajectories is not None
        batch, schedule = self.problem.batch, self.curve.trajectories.schedule
        times = batch.x[schedule.clock] - schedule.origin
        gaps = np.diff(times[batch.order_by(times)], prepend=0.0)
        span = batch.group_max(times)
        gap = -batch.group_max(np.where(gaps > 0, -gaps, -batch.per_row(span)))
        # Rows at random times leave gaps far shorter than anything that they can show.
        first = -batch.group_max(np.where(times > 0, -times, -np.inf))
        gap = np.fmax(gap, np.fmin(span / batch.sizes, first))
        own = rng.uniforms(len(self.curve.parameters))
        shares = np.where((rng.uniform() < 0.4)[:, None], own[:, :1], own)
        return np.nan_to_num(np.log(span[groups, None] * (gap / span)[groups, None] ** shares))

    @cached_property
    def _known_log_sizes(self) -> Array:
        """The log mean magnitude of each column and response, (groups, k), with a 1 appended."""
        batch = self.problem.batch
        which = np.zeros(batch.n_rows) if batch.responses is None else batch.responses
        readings = (batch.y * (which == k) for k in range(len(self.curve.rights)))
        values = np.abs([*batch.x, *readings])
        sizes = batch.group_sum(values) / batch.group_sum(values > 0)
        return np.vstack([np.log(np.where(sizes > 0, sizes, 1)), np.ones(len(batch))]).T

    @cached_property
    def _first_readings(self) -> dict[int, Array]:
        """Map the index of each initial-value parameter to its state's first reading by group."""
        curve, batch, found = self.curve, self.problem.batch, {}
        if (stage := curve.trajectories) is None:
            return {}
        initial = dict(zip(stage.process.outputs, stage.process.initial, strict=True))
        which = np.zeros(batch.n_rows) if batch.responses is None else batch.responses
        for number, right in enumerate(curve.rights):
            if right in initial and initial[right].op == "parameter":
                times = np.where(which == number, batch.x[stage.schedule.clock], np.inf)
                rows = batch.order_by(times)[batch.edges[:-1]]
                index = curve.parameters.index(initial[right].name)
                found[index] = np.where(times[rows] < np.inf, batch.y[rows], np.nan)
        return found


@lru_cache(maxsize=128)
def dimensional_analysis(
    pairs: tuple[tuple[Node, Node], ...], parameters: tuple[str, ...], known: tuple[Node, ...]
) -> Array:
    """Estimate each parameter's order of magnitude from the data's, by dimensional analysis.

    The two expressions in each of `pairs` must be of about one size, as must the terms of a sum. In
    logarithms these are linear equations, which may conflict, so they are solved by least squares
    under several random weightings. Return matrices (solutions, parameters, known + 1) that map the
    log magnitudes of the `known` columns, followed by a 1, to those of the parameters.
    """
    forms: dict[Node, _Form] = {}
    relations: list[_Form] = []
    for node in walk(side for pair in pairs for side in pair):
        forms[node] = _log_size(node, forms, relations)
    relations += [_combine((forms[a], 1), (forms[b], -1)) for a, b in pairs if ZERO not in (a, b)]
    given, leaves = [*known, ONE], (leaf for relation in relations for leaf in relation)
    unknown = [n for n in dict.fromkeys([*map(parameter, parameters), *leaves]) if n not in given]
    left, right = (
        np.array([[relation.get(leaf, 0.0) for leaf in side] for relation in relations])
        for side in (unknown, given)
    )
    normal = np.random.default_rng(0).normal(size=(_SOLUTIONS, len(relations), 1))
    weights = np.exp(_WEIGHT_SPREAD * normal)
    return -(np.linalg.pinv(weights * left, 1e-9) @ (weights * right))[:, : len(parameters)]


def _log_size(node: Node, forms: dict[Node, _Form], relations: list[_Form]) -> _Form:
    """Return a node's log magnitude as a linear combination of its leaves' log magnitudes.

    Equations that the node implies, such as that a sum's terms match in size, go to `relations`.
    """
    if not node.args:
        return {node: 1} if node.op != "constant" else {ONE: math.log(abs(node.value) or 1)}
    args = [forms[arg] for arg in node.args]
    if node.op in ("mul", "chain", "div"):
        return _combine((args[0], 1), (args[1], -1 if node.op == "div" else 1))
    if node.op in ("neg", "abs", "sqrt"):
        return _combine((args[0], 0.5 if node.op == "sqrt" else 1))
    if node.op == "pow":
        if node.args[1].op == "constant":
            return _combine((args[0], node.args[1].value))
        relations.append(args[1])
        return {} if node.args[0].op == "constant" else args[0]
    if node.op in _SAME_UNITS:
        sized = [forms[arg] for arg in node.args[-2:] if arg is not ZERO]
        relations += [_combine((sized[0], 1), (other, -1)) for other in sized[1:]]
        is_ratio = node.op in ("lt", "le", "atan2")
        return {} if is_ratio else _combine(*((form, 1 / len(sized)) for form in sized))
    relations += [] if node.op in _WITHOUT_SCALE else args
    return {}


def _combine(*parts: tuple[_Form, float]) -> _Form:
    total: dict[Node, float] = defaultdict(float)
    for form, share in parts:
        for leaf, power in form.items():
            total[leaf] += share * power
    return total
