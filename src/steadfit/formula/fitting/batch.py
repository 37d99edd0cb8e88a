"""The steps of every fit, for a batch of groups. A single fit is a batch of one.

`fit_batch` finds each group's best minimum. `examine` then finds its errors, measures its quality
and runs the checks.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag, check_noise_model
from steadfit.formula.checks.convergence import check_convergence
from steadfit.formula.checks.domain_edge import check_domain_edge, parameters_at_domain_edge
from steadfit.formula.checks.identifiability import check_identifiability
from steadfit.formula.checks.lack_of_fit import check_lack_of_fit
from steadfit.formula.checks.no_signal import check_signal
from steadfit.formula.checks.residual_patterns import check_residual_patterns
from steadfit.formula.checks.rivals import check_rival_minima
from steadfit.formula.checks.sigmoids import check_sigmoid_coverage
from steadfit.formula.checks.systems import check_system
from steadfit.formula.curves.batch import Batch
from steadfit.formula.inference.covariance import Optimum, optimum_at
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import Quality, Totals, noise_variance
from steadfit.formula.search.contest import best_of
from steadfit.formula.search.equivalents import Equivalents
from steadfit.formula.search.every_row import on_every_row
from steadfit.formula.search.samples import SAMPLE_ROWS, Samples
from steadfit.formula.search.strategy import Route, find_minima
from steadfit.formula.solvers.balancing import ResponseCells, balanced, evened
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.descent import descend
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Leftover, Residuals
from steadfit.formula.solvers.reweighting import Minima, nearest_minima
from steadfit.formula.solvers.streamed_lm import SummedLoss
from steadfit.formula.specification import Specification

_CHECKS = (
    check_identifiability,
    check_domain_edge,
    check_convergence,
    check_rival_minima,
    check_signal,
    check_lack_of_fit,
    check_residual_patterns,
    check_sigmoid_coverage,
    check_system,
    check_noise_model,
)
# The streamed solver's steps: for a table or a few groups, and for each of very many.
_FINAL_STEPS, _HASTY_STEPS = 100, 5
_ROUNDING_SHARE = (
    1 / 256
)  # Of the cost below which fits cannot be compared: that of the last digit.
# A chunk is long, so that threads seldom wait for Python, but its Jacobian has a bounded size.
_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 2**21


class Coupling(NamedTuple):
    """How a joint fit ties its groups together. They also share one estimate of the noise."""

    shared: Array  # (p,)
    #: What the other groups say of the shared parameters, as a curvature (groups, p, p).
    prior: Array
    random: Array  # (p,)
    #: With random parameters: the noise's variance, and the rows that each group has to spare.
    variance: float | None = None
    spare: Array | None = None


class BatchFit(NamedTuple):
    """The fits of those of a batch's groups on whose rows the formula is finite."""

    groups: Array
    fits: Fits
    #: These number the groups as `fits` does.
    flags: list[Flag]
    #: The labels of the rows that a robust loss set aside.
    outliers: Array
    leftover: Leftover


def chunk_rows(spec: Specification) -> int:
    return min(_CHUNK_ROWS, _CHUNK_CELLS // (len(spec.start) + 1))


def probe_curve(spec: Specification, batch: Batch) -> Specification:
    """With what trials can tell of the curve. A plain descent from a whole start needs none."""
    if not spec.solver.search and np.isfinite(spec.start).all():
        return spec
    curve = spec.curve.informed_by(batch, spec.start)
    return spec if curve is spec.curve else replace(spec, curve=curve)


@np.errstate(all="ignore")
def fit_batch(
    spec: Specification,
    samples: Samples,
    seed: int,
    threads: Threads | None = None,
    thorough: bool = True,
) -> tuple[Route, BatchFit | None]:
    spec.check_sizes(samples.large)
    if spec.has_own_levels:
        rows = evened(ResponseCells(samples.large, len(spec.responses)), spec.loss)
        samples = Samples.of_batch(rows, spec.curve, seed)
    large = LeastSquares(spec.curve, samples.large, threads)
    if spec.solver.descends:
        objective = SummedLoss(samples.every_row, spec.curve, spec.loss)
        descent = descend(objective, spec.solver, spec.start, spec.in_target_units)
        status = Status.CONVERGED if descent.stop == "converged" else Status.STEP_LIMIT
        route = Route.to(Minima.of(descent.params[None], np.array([status])))._replace(
            descent=descent
        )
    else:
        route = find_minima(spec, large.on(samples.small), large, seed, thorough)
    if spec.has_own_levels:
        at_fit = route.residuals_of(large, spec.loss)
        large, fits = balanced(at_fit, route.fits, len(spec.responses), partial(_nearest, spec))
        route = Route(best_of(large, spec.loss, fits), route.start_failed)
        samples = Samples(large.batch, large.batch)
    return route, examine(spec, samples, large, route, _FINAL_STEPS if thorough else _HASTY_STEPS)


def _nearest(spec: Specification, problem: LeastSquares, params: Array) -> Minima:
    return nearest_minima(problem, spec.loss, params, spec.max_steps)


def examine(
    spec: Specification,
    samples: Samples,
    problem: LeastSquares,
    route: Route,
    steps: int = 0,
    joint: Coupling | None = None,
) -> BatchFit | None:
    """`problem` is on the large sample. The streamed solver may take `steps` more."""
    at_fit = route.residuals_of(problem, spec.loss)
    (groups,) = (at_fit.cost < np.inf).nonzero()
    if len(groups) == 0:
        return None
    at_fit, route = at_fit.take(groups), route.take(groups)
    descends = spec.solver.descends
    limited = descends or spec.solver.max_steps is not None or joint is not None
    stopped = (route.fits.status == Status.STEP_LIMIT.value) & limited
    allowed = np.where(stopped, 0, 0 if descends else steps)
    if samples.stream:
        point, route = on_every_row(spec, samples, at_fit, route, int(allowed[0]))
        if point.cost == np.inf:
            return None
        optimum = Optimum.of_point(point, problem, samples.stream.n_rows)
    else:
        optimum = optimum_at(at_fit, allowed, joint.prior if joint else None)
    if optimum.params is not at_fit.params:
        # A step along a narrow valley, as of a sine against Unix time, can turn a phase very far.
        order = Equivalents.of(at_fit.working, spec.start)
        optimum = optimum._replace(
            params=order.unwound(optimum.params) if steps else optimum.params
        )
        at_fit = at_fit.moved(optimum.params)
    totals = Totals.of(spec, at_fit, samples.stream)
    shared, random = (joint.shared, joint.random) if joint else np.zeros((2, len(spec.start)), bool)
    if joint:
        optimum = optimum._replace(is_short=stopped)
    stopped_early = stopped & (optimum.is_short | descends)
    fits, at_edge = _fits(spec, at_fit, optimum, totals, joint, stopped_early)
    context = CheckContext(
        spec, samples, route, optimum, at_fit, fits, shared, random, at_edge, stopped_early
    )
    flags = [flag for check in _CHECKS for flag in check(context)]
    return BatchFit(groups, fits, flags, totals.outliers, Leftover.of(at_fit))


def _fits(
    spec: Specification,
    at_fit: Residuals,
    optimum: Optimum,
    totals: Totals,
    joint: Coupling | None,
    stopped_early: Array,
) -> tuple[Fits, Array]:
    """Also gives the parameters that a row holds at the edge of the formula's domain."""
    curve, uncertainty, batch = spec.curve, optimum.uncertainty, at_fit.problem.batch
    spare = totals.n_rows - optimum.rank * 1.0
    if joint and joint.spare is not None:
        spare = joint.spare
    elif joint:  # Each group pays an equal part of the shared parameters' degrees of freedom.
        spare += (joint.shared & ~np.isnan(uncertainty.stderr)).sum(axis=1) * (1 - 1 / len(batch))
    if not spec.variance_known:
        rounding = _ROUNDING_SHARE * at_fit.working.rounding_cost / batch.sizes
        variance, dof = noise_variance(
            at_fit.loss, totals, spare, rounding, pooled=joint is not None
        )
        if joint and joint.variance:
            variance = np.full(len(batch), joint.variance)
        uncertainty = uncertainty.estimated(variance, dof)
    if np.count_nonzero(at_edge := parameters_at_domain_edge(at_fit, uncertainty)):
        uncertainty = replace(uncertainty, held=uncertainty.held | at_edge)
    if joint:  # The likelihood is that of one noise level too.
        totals = totals._replace(squares=totals.n_rows * totals.squares.sum() / totals.n_rows.sum())
    quality = Quality.of(spec, at_fit, totals, spare, uncertainty.variance)
    # Linear intervals are exact for a linear model, and nearly so for very many rows.
    exact = curve.is_linear and not spec.loss.is_likelihood
    exact = exact and bool(np.isinf([curve.lower, curve.upper]).all())
    has_profile = ~stopped_early & (totals.n_rows <= SAMPLE_ROWS) & (not (exact or joint))
    return Fits(optimum.params, batch.ranges, uncertainty, quality, has_profile), at_edge
