"""Levenberg–Marquardt for many small costs that are not a plain sum of squares of the rows."""

from collections.abc import Callable

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.solvers.least_squares import covariance_roots

_LEAST_DAMPING, _FIRST_DAMPING = 1e-13, 1e-5

#: From points (m, p) of the problems with these numbers, to the points within their bounds, the
#: costs (m,), minus half their gradients (m, p) and half their Hessians (m, p, p).
Linearise = Callable[[Array, Array], list[Array]]


def minimise_penalised(
    linearise: Linearise, starts: Array, box: Array, free: Array, least_gain: Array, steps: int
) -> tuple[list[Array], Array]:
    """Move the `free` (p,) parameters within the `box` (2, p) until a step gains `least_gain` (m,).

    Return what `linearise` gives at the minima, and the numbers of the problems that did not end.
    """
    active, damping = np.arange(len(starts)), np.full(len(starts), _LEAST_DAMPING)
    state = linearise(starts, active)
    for _ in range(steps):
        params, cost, gradient, curvature = (part[active] for part in state)
        blocked = np.where(gradient < 0, params <= box[0], params >= box[1])
        curvature *= 1 + damping[active, None, None] * np.eye(len(free))
        root, _ = covariance_roots(curvature, free & ~blocked & (curvature.diagonal(0, 1, 2) > 0))
        along = np.vecmat(gradient, root)
        going = np.vecdot(along, along) > least_gain[active]
        if len(active := active[going]) == 0:
            break
        trial = linearise((params + np.matvec(root, along))[going], active)
        better = trial[1] < cost[going]
        for part, new in zip(state, trial, strict=True):
            part[active[better]] = new[better]
        raised = np.maximum(10 * damping[active], _FIRST_DAMPING)
        damping[active] = np.where(better, damping[active] / 5, raised)
    return state, active
