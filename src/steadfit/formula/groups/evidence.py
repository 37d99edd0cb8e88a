"""What is measured of each group's fit, for its results and its findings."""

from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.checks.identifiability import parameters_inside
from steadfit.formula.checks.lack_of_fit import lack_of_fit
from steadfit.formula.groups.apart import Solved
from steadfit.formula.inference.covariance import errors_at
from steadfit.formula.inference.goodness import huber_variance, robust_terms
from steadfit.formula.noise.losses import Robust
from steadfit.formula.search.roles import PERIODIC, PLACES
from steadfit.formula.search.rounds import read_structure
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_LOOSE = 0.25  # A parameter whose error is this share of its size may have no limit.
_FAR = (20, 67)  # In standard errors. Two distances, since one might land on a period.
_PROBING_STEPS = 20


class Evidence(NamedTuple):
    """Each field but `outlying` runs along the groups."""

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
    #: χ² or the deviance, or NaN where the size of the noise is not known.
    goodness: Array
    #: The standard deviation of a reading of weight 1, and a reading's usual weight.
    noise: Array
    usual_weight: Array
    serial: Array
    lack_of_fit: Array  # A p-value.
    outlying: Array  # (rows,)


def examine(spec: Specification, solved: Solved, residuals: Residuals, shared: Array) -> Evidence:
    """With `shared` (p,) parameters, the groups also share one estimate of the noise."""
    batch, pooled = residuals.problem.batch, bool(shared.any())
    polish = (solved.status < Status.STEP_LIMIT) & (not pooled)
    errors = errors_at(residuals.working, solved.params, shared, polish)
    if not np.array_equal(errors.params, solved.params, equal_nan=True):
        residuals = Residuals.at(residuals.problem, spec.loss, errors.params)
    # Each group pays an equal part of the shared parameters' degrees of freedom.
    shared_rank = (shared & ~(errors.inert | errors.at_bound | errors.confounded)).sum(axis=1)
    spare = batch.sizes - errors.rank + shared_rank * (1 - 1 / len(batch.sizes))
    variance, dof = _variance(spec, residuals, spare, pooled)
    rss, r2 = residuals.unweighted()
    noise, usual_weight = np.sqrt(variance), np.ones(len(rss))
    if isinstance(residuals.loss, Robust):
        noise = np.broadcast_to(residuals.loss.scale, len(batch.y))[batch.edges[:-1]]
    if batch.weight is not None:
        usual_weight = np.sqrt(batch.sizes / batch.per_group(batch.weight**-2))
    ends = [end.reduceat(batch.x, batch.edges[:-1], axis=1) for end in (np.minimum, np.maximum)]
    replicates = lack_of_fit(
        residuals.working.batch, residuals.weighted, batch.sizes - spare, spec.loss
    )
    evidence = Evidence(
        params=errors.params,
        status=np.where(np.isfinite(residuals.cost), solved.status, Status.INVALID),
        rescued=solved.rescued,
        root=errors.root * np.sqrt(variance)[:, None, None],
        confounded=errors.confounded,
        inert=errors.inert,
        at_bound=errors.at_bound,
        unbounded=np.zeros_like(errors.inert),
        ranges=np.array(ends).T,
        n_rows=batch.sizes,
        spare=spare,
        dof=dof,
        rss=rss,
        r2=r2,
        cost=residuals.cost,
        rounding=residuals.working.rounding_cost,
        constant_cost=residuals.constant_cost,
        goodness=residuals.deviance() if spec.variance_known else np.full(len(rss), np.nan),
        noise=noise,
        usual_weight=usual_weight,
        serial=residuals.serial,
        lack_of_fit=replicates.p,
        outlying=residuals.outlying(),
    )
    return evidence._replace(unbounded=_unbounded(residuals.working, evidence, variance, shared))


def _variance(
    spec: Specification, residuals: Residuals, spare: Array, pooled: bool
) -> tuple[Array, Array]:
    """What multiplies each group's covariance, and its degrees of freedom."""
    batch, loss = residuals.problem.batch, residuals.loss
    if spec.variance_known:
        return np.ones(len(spare)), np.full(len(spare), np.inf)

    def total(values: Array) -> Array:
        return values.sum(axis=-1, keepdims=True) * np.ones(len(spare)) if pooled else values

    dof, n_rows = np.rint(total(spare)), total(batch.sizes)
    if isinstance(loss, Robust):
        sums = batch.per_group(robust_terms(loss, *residuals.terms))
        variance = huber_variance(total(sums), n_rows, n_rows - dof)
    else:
        variance = total(residuals.cost) / dof
    return np.where(dof > 0, variance, np.nan), dof


def _unbounded(working: Problem, evidence: Evidence, variance: Array, shared: Array) -> Array:
    """The parameters that fit about as well when they are held far from their values."""
    curve, params = working.curve, evidence.params
    stderr = np.sqrt(np.einsum("gij,gij->gi", evidence.root, evidence.root))
    # A place is judged against the extent of the data, as its own size is only an offset.
    roles = read_structure(curve).roles
    places = np.isin(curve.parameters, [role.name for role in roles if role.kind in PLACES])
    phases = places & parameters_inside(curve, PERIODIC)
    extent = np.diff(evidence.ranges).min(axis=1, initial=np.inf)
    sizes = np.minimum(abs(params), np.where(places, extent / 2, np.inf))
    loose = (stderr > _LOOSE * sizes) & ~(curve.linear | phases | shared | evidence.confounded)
    unbounded = np.zeros_like(loose)
    for index in np.flatnonzero(loose.any(axis=0)):
        groups, moved = np.flatnonzero(loose[:, index]), np.arange(len(shared)) == index
        allowed = special.stdtrit(evidence.dof[groups], 0.975) ** 2 * variance[groups]
        for side in (-1, 1):
            good = np.ones(len(groups), bool)
            for distance in _FAR:
                far = params[groups] + side * distance * moved * stderr[groups]
                good &= (far[:, index] > curve.lower[index]) & (far[:, index] < curve.upper[index])
                cost = working.solve(
                    far[good], groups[good], held=moved | shared, max_steps=_PROBING_STEPS
                ).cost
                good[good] = cost - evidence.cost[groups[good]] < allowed[good]
            unbounded[groups, index] |= good
    return unbounded
