"""Places each jump (change point) of a discontinuous curve between the right two rows.

A jump has no slope to follow. But as its parameters move along a line, the rows change sides one by
one, each at a known cost, so an exact line search scores every place on that line at once.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch, Observations, Stream
from steadfit.formula.curves.curve import Curve
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import ZERO, Node, evaluate, substitute
from steadfit.formula.search.structure import SWITCHES
from steadfit.formula.solvers.least_squares import LeastSquares

_SWEEPS = 4
_NEAR_ROWS = 256  # A sample's best place is seldom more of its rows than this from the table's.
_MOST_NEAR_ROWS = 200_000


class _Switch(NamedTuple):
    """A comparison in the formula, such as x < c.

    `margin` is x − c, `slopes` is its gradient, and `reversed` is the curve with the test flipped.
    """

    margin: Node
    slopes: list[Node]
    reversed: Node

    @classmethod
    def all_of(cls, curve: Curve) -> list["_Switch"]:
        found = []
        for node in curve.nodes:
            if node.op in SWITCHES and node.varies and node.parameters:
                margin = node.args[0] - sum(node.args[1:], ZERO)
                other = substitute(curve.nodes[-1], {node: (node.op != "sign") - node})
                found.append(cls(margin, gradient(margin, curve.parameters), other))
        return found


def place_jumps(problem: LeastSquares, params: Array, held: Array | None = None) -> Array:
    """Estimate the change points (breakpoints) of a discontinuous curve, and return the parameters.

    The cost is flat between rows, so a line search tries every gap and puts each jump midway in the
    best. The other parameters are then solved for again, unless they are `held`.
    """
    curve, switches = problem.curve, _Switch.all_of(problem.curve)
    held = curve.inside(SWITCHES) if held is None else held
    cost = problem.measure(params).cost
    for _ in range(_SWEEPS if switches else 0):
        before = cost
        for direction in _directions(problem, switches, params):
            moved = params + direction * _best_step(problem, switches, params, direction)[:, None]
            solved = problem.solve(moved, held=held, max_steps=20)
            kept = (solved.cost < cost) | problem.same_cost(solved.cost, cost)
            params = np.where(kept[:, None], solved.params, params)
            cost = np.where(kept, solved.cost, cost)
        if (problem.same_cost(cost, before) | np.isinf(cost)).all():
            break
    return params


def rows_near_jumps(curve: Curve, params: Array, sample: Batch, stream: Stream) -> Batch:
    """Return the rows of a streamed table that lie close to a change point, to place it exactly."""
    margins = [switch.margin for switch in _Switch.all_of(curve)]
    rank = min(_NEAR_ROWS, _MOST_NEAR_ROWS * sample.n_rows // stream.n_rows + 8)
    reaches = [np.sort(np.abs(_on_rows(m, curve, params, sample)))[rank] for m in margins]
    return stream.gather(partial(_is_near, curve, params, margins, reaches)).batch()


def _is_near(
    curve: Curve, params: Array, margins: list[Node], reaches: list[float], rows: Observations
) -> Array:
    batch = rows.batch()
    distances = [np.abs(_on_rows(margin, curve, params, batch)) for margin in margins]
    return (np.array(distances) <= np.c_[reaches]).any(axis=0)


def _on_rows(node: Node, curve: Curve, params: Array, batch: Batch) -> Array:
    named = curve.by_name(batch.per_row(params) if len(params) > 1 else params)
    columns = dict(zip(curve.columns, batch.x, strict=True))
    return np.broadcast_to(evaluate(node, named, columns), batch.n_rows)


def _directions(problem: LeastSquares, switches: list[_Switch], params: Array) -> Iterator[Array]:
    """Yield the directions in parameter space for the line searches.

    Each parameter of a comparison moves alone. Each pair also moves together so that the boundary
    pivots about the least or the greatest x.
    """
    curve, batch, units = problem.curve, problem.batch, np.eye(params.shape[1])
    yield from units[curve.inside(SWITCHES), None]
    extremes = batch.ranges.transpose(1, 0, 2).reshape(len(batch.x), -1)
    ends = Batch.at(extremes, 2 * np.arange(len(batch) + 1))
    for switch in switches:
        for i, j in combinations(np.flatnonzero(curve.among(switch.margin.parameters)), 2):
            first, second = (_on_rows(switch.slopes[k], curve, params, ends) for k in (i, j))
            both = second[:, None] * units[i] - first[:, None] * units[j]
            yield from (both[::2], both[1::2])


def _best_step(
    problem: LeastSquares, switches: list[_Switch], params: Array, direction: Array
) -> Array:
    """Return each group's best step along `direction` (groups or 1, p), by an exact line search.

    To first order, each row crosses each jump at a known step and changes the cost by a known
    amount. A running sum in order of step gives the cost between each two crossings, and the best
    gap's middle wins.
    """
    curve, batch = problem.curve, problem.batch
    on_rows = partial(_on_rows, curve=curve, params=params, batch=batch)
    along = batch.per_row(direction) if len(direction) > 1 else direction
    residuals = problem.trial(params).residuals
    # Each row changes sides of each switch at some step, and that has a cost.
    steps, costs = np.empty((2, batch.n_rows, len(switches)))
    for k, switch in enumerate(switches):
        slope = sum(on_rows(node) * along[:, i] for i, node in enumerate(switch.slopes))
        steps[:, k] = -on_rows(switch.margin) / slope
        costs[:, k] = batch.weighted(batch.y - on_rows(switch.reversed)) ** 2 - residuals**2
    events = Batch.at(steps.reshape(1, -1), batch.edges * len(switches))
    order = events.order_by(steps.ravel())
    steps, costs = steps.ravel()[order], costs.ravel()[order]
    # Costs are shares of each group's own, so that one running sum serves groups of any size.
    costs = np.nan_to_num(np.sign(steps) * costs / events.per_row(batch.group_sum(residuals**2)))
    total = np.cumsum(np.where(np.isfinite(steps), costs.clip(-1e3, 1e3), 0))
    middles = (steps + np.roll(steps, -1)) / 2
    in_one_group = events.row_groups == np.roll(events.row_groups, -1)
    is_gap = np.isfinite(middles) & (middles > steps) & in_one_group
    best = events.order_by(np.where(is_gap, total, np.inf))[events.edges[:-1]]
    return np.where(is_gap[best], middles[best], 0)
