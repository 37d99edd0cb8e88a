"""What is measured of each group's fit, for its results and its findings."""

from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.formula.expression import Array
from steadfit.formula.groups.apart import Solved, spread_about_mean
from steadfit.formula.groups.errors import Errors, errors_at
from steadfit.formula.levenberg import Status
from steadfit.formula.losses import Loss, Robust
from steadfit.formula.patterns import serial_scores
from steadfit.formula.problem import Problem
from steadfit.formula.quality import OUTLIER_SCALES, huber_variance, robust_terms
from steadfit.formula.replicates import lack_of_fit
from steadfit.formula.roles import PLACES
from steadfit.formula.search import read_structure
from steadfit.formula.solving import working_problem
from steadfit.formula.specification import Specification

_LOOSE = 0.25  # A parameter whose error is this share of its size may have no limit.
_FAR = (20, 67)  # In standard errors. Two distances, since one might land on a period.
_PROBING_STEPS = 20


class Evidence(NamedTuple):
    """Each field but the last runs along the groups."""

    params: Array
    status: Array
    rescued: Array
    root: Array  # (groups, p, p): the covariance is root·rootᵀ
    confounded: Array  # (groups, p), as are the next three
    inert: Array
    at_bound: Array
    unbounded: Array
    ranges: Array  # (groups, columns, 2)
    n_rows: Array
    #: The rows less the parameters that they determine, and the same behind the noise's size.
    spare: Array
    dof: Array
    rss: Array
    r2: Array
    #: The weighted sum of squares, what rounding alone would leave, and what a constant would.
    cost: Array
    rounding: Array
    constant_cost: Array
    #: χ² or the deviance, where the size of the noise is known.
    goodness: Array
    noise: Array
    usual_weight: Array
    serial: Array
    lack_of_fit: Array
    outlying: Array  # (rows,)


def examine(spec: Specification, problem: Problem, solved: Solved, shared: Array) -> Evidence:
    """With `shared` (p,) parameters, the groups also share one estimate of the noise."""
    batch, sizes = problem.batch, problem.batch.sizes
    working = working_problem(problem, spec.loss, solved.params)
    polish = (solved.status < Status.STEP_LIMIT) & ~shared.any()
    errors = errors_at(working, solved.params, shared, polish)
    fitted = problem.fitted(errors.params)
    loss = spec.loss.rescaled(batch, fitted, len(shared))
    misses = batch.y - fitted
    residuals = working.batch.weighted(misses)
    cost, constant_cost = batch.per_group(residuals**2), spread_about_mean(working.batch)
    plain = working.batch.weight is None
    rss = cost if plain else batch.per_group(misses**2)
    spread = (
        constant_cost if plain else spread_about_mean(batch.of(batch.x, batch.y, None, batch.edges))
    )
    shared_rank = (shared & ~(errors.inert | errors.at_bound | errors.confounded)).sum(axis=1)
    spare = sizes - errors.rank + shared_rank * (1 - 1 / len(sizes))
    variance, dof = _variance(spec, problem, loss, fitted, cost, spare, pooled=bool(shared.any()))
    root = errors.root * np.sqrt(variance)[:, None, None]
    noise, outlying = np.sqrt(variance), np.zeros(len(fitted), bool)
    if isinstance(loss, Robust):
        noise = np.broadcast_to(loss.scale, len(fitted))[batch.edges[:-1]]
        outlying = loss.bends(batch.y, fitted, batch.weighted(1.0)) * loss.bend > OUTLIER_SCALES
    unknown = np.full(len(sizes), np.nan)
    return Evidence(
        errors.params,
        np.where(np.isfinite(cost), solved.status, Status.INVALID),
        solved.rescued,
        root,
        errors.confounded,
        errors.inert,
        errors.at_bound,
        _unbounded(
            working,
            errors._replace(root=root),
            shared,
            cost,
            variance,
            dof,
            ranges := _ranges(problem),
        ),
        ranges,
        sizes,
        spare,
        dof,
        rss,
        np.where(spread > 0, 1 - rss / spread, np.nan),
        cost,
        working.rounding_cost,
        constant_cost,
        batch.per_group(loss.cost(batch.y, fitted, batch.weighted(1.0)))
        if spec.variance_known
        else unknown,
        noise,
        np.ones(len(sizes))
        if batch.weight is None
        else np.sqrt(sizes / batch.per_group(batch.weight**-2)),
        serial_scores(batch, residuals),
        lack_of_fit(working.batch, residuals, sizes - spare, loss).p,
        outlying,
    )


def _variance(
    spec: Specification,
    problem: Problem,
    loss: Loss,
    fitted: Array,
    cost: Array,
    spare: Array,
    pooled: bool,
) -> tuple[Array, Array]:
    """What multiplies each group's covariance, and its degrees of freedom."""
    batch = problem.batch
    if spec.variance_known:
        return np.ones(len(cost)), np.full(len(cost), np.inf)

    def total(values: Array) -> Array:
        return (
            np.broadcast_to(values.sum(axis=-1, keepdims=True), values.shape) if pooled else values
        )

    dof, n_rows = np.rint(total(spare)), total(batch.sizes)
    if isinstance(loss, Robust):
        sums = batch.per_group(robust_terms(loss, batch.y, fitted, batch.weighted(1.0)))
        variance = huber_variance(total(sums), n_rows, n_rows - dof)
    else:
        variance = total(cost) / dof
    return np.where(dof > 0, variance, np.nan), dof


def _ranges(problem: Problem) -> Array:
    x, starts = problem.batch.x, problem.batch.edges[:-1]
    return np.array([end.reduceat(x, starts, axis=1) for end in (np.minimum, np.maximum)]).T


def _unbounded(
    working: Problem,
    errors: Errors,
    shared: Array,
    cost: Array,
    variance: Array,
    dof: Array,
    ranges: Array,
) -> Array:
    """The parameters that fit about as well when they are held far from their values."""
    curve, params = working.curve, errors.params
    stderr = np.linalg.norm(errors.root, axis=2)
    # A place is judged against the extent of the data, as its own size is only an offset.
    places = [role.name for role in read_structure(curve).roles if role.kind in PLACES]
    extent = (ranges[..., 1] - ranges[..., 0]).min(axis=1, initial=np.inf)[:, None]
    sizes = np.minimum(
        np.abs(params), np.where(np.isin(curve.parameters, places), extent / 2, np.inf)
    )
    loose = (stderr > _LOOSE * sizes) & ~curve.linear & ~shared & ~errors.confounded
    unbounded = np.zeros_like(loose)
    for index in np.flatnonzero(loose.any(axis=0)):
        groups, held = np.flatnonzero(loose[:, index]), np.arange(len(shared)) == index
        allowed = cost[groups] + special.stdtrit(dof[groups], 0.975) ** 2 * variance[groups]
        for side in (-1, 1):
            as_good = np.ones(len(groups), bool)
            for distance in _FAR:
                far = params[groups] + side * distance * held * stderr[groups]
                as_good &= (far[:, index] > curve.lower[index]) & (
                    far[:, index] < curve.upper[index]
                )
                tried = working.solve(
                    far[as_good], groups[as_good], held=held | shared, max_steps=_PROBING_STEPS
                )
                as_good[as_good] = tried.cost < allowed[as_good]
            unbounded[groups, index] |= as_good
    return unbounded
