"""Minima that owe their cost to rounding error, and the way back from them.

Parameters that run off, as s and n in (1 + x/s)^n do, end where few digits are left of a sum.
The curve is then rough, and the solver fits that roughness to the noise.
"""

from functools import lru_cache
from itertools import product

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve, TapeCurve, cached_per_curve
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import ZERO, Node, apply, walk
from steadfit.formula.solvers.least_squares import LeastSquares

# Rounding error spoils a fit if its square exceeds this share of the cost, and this multiple of
# the usual rounding cost. The second test spares fits that are all but exact.
_TO_COST, _TO_USUAL = 1e-10, 1e8
_STRIDE, _MOST_STRIDES = 10.0, 20  # The factor by which each step back changes a parameter.
_LEAST_GAIN = 4  # A step back must divide the squared rounding error by this.
_STEEPEST = 3  # A parameter that seems to follow a higher power of another is only near zero.


@lru_cache(maxsize=32)
def rounding_error(root: Node) -> Node:
    """Return a first-order bound on the error that cancellation leaves in an expression.

    It adds up the last digit of each sum, and of its computed terms, times the derivative by that.
    """
    sums = [node for node in walk([root]) if node.op in ("add", "sub")]
    parts = [*dict.fromkeys(part for node in sums for part in (node, *node.args) if part.args)]
    effects = (apply("chain", *pair) for pair in zip(parts, gradient(root, parts), strict=True))
    return sum((apply("abs", effect) for effect in effects), ZERO) * float(np.finfo(float).eps)


@cached_per_curve
def _error_curve(curve: Curve) -> Curve:
    assert curve.expression is not None
    return TapeCurve(rounding_error(curve.expression), curve.parameters, curve.columns)


def _squared_error(problem: LeastSquares, params: Array) -> Array:
    batch = problem.batch
    return batch.group_sum(batch.weighted(_error_curve(problem.curve).values(params, batch)) ** 2)


def retreat_from_rounding(problem: LeastSquares, params: Array, cost: Array, loose: Array) -> Array:
    """Return the parameters, with each spoilt fit moved back along its valley until it is sound.

    `loose` (groups, p) marks the parameters that are so uncertain that they may have run off.
    """
    allowed = np.maximum(_TO_COST * cost, _TO_USUAL * problem.rounding_cost)
    params = params.copy()
    for group in np.flatnonzero(_squared_error(problem, params) > allowed):
        alone = problem.take(np.array([group]))
        for lead, stride in product(np.flatnonzero(loose[group]), (1 / _STRIDE, _STRIDE)):
            found = _follow_valley(alone, params[[group]], int(lead), stride, allowed[group])
            if found is not None:
                params[group] = found
                break
    return params


def _follow_valley(
    problem: LeastSquares, params: Array, lead: int, stride: float, allowed: float
) -> Array | None:
    """Scale the parameter `lead` by `stride` and refit, until the rounding error is `allowed`.

    Return None if the error does not fall that way, or the cost rises by more than it explains.
    """
    first, error = problem.measure(params), _squared_error(problem, params)
    limit, held = (np.sqrt(first.cost) + np.sqrt(error)) ** 2, np.arange(params.size) == lead
    # In such a valley the others change as powers of the lead, which a regression on it finds.
    scale = np.sqrt(np.fmax(first.curvature[0].diagonal(), np.finfo(float).tiny))
    unit = np.nan_to_num(first.curvature[0] / scale / scale[:, None])
    move = np.ones(params.size)
    move[~held] = -np.linalg.lstsq(unit[~held][:, ~held], unit[~held, lead])[0]
    relative = move / scale / params[0]
    powers = np.rint(2 * relative / relative[lead]) / 2
    factors = stride ** np.where(np.abs(powers) <= _STEEPEST, powers, 0)
    for _ in range(_MOST_STRIDES):
        solved = problem.solve(params * factors, held=held)
        params, before, error = solved.params, error, _squared_error(problem, solved.params)
        if not (solved.cost <= limit and _LEAST_GAIN * error < before):
            return None
        if error <= allowed:
            return params[0]
    return None
