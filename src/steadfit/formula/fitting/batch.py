"""Minimising and examining a batch of groups. A single fit is a batch of one.

`minimise` finds each group's best minimum. `examine` then finds its covariance, measures its
goodness of fit and runs the checks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.threads import Threads
from steadfit.core.types import Array
from steadfit.formula.checks.context import CheckContext, Flag
from steadfit.formula.checks.convergence import (
    check_convergence,
    check_domain_edge,
    check_time_limit,
    parameters_at_domain_edge,
)
from steadfit.formula.checks.goodness_of_fit import check_side_bands, check_signal
from steadfit.formula.checks.identifiability import check_identifiability
from steadfit.formula.checks.influence import check_influential_outliers
from steadfit.formula.checks.life import check_life_data
from steadfit.formula.checks.noise_model import check_noise_model
from steadfit.formula.checks.priors import check_priors
from steadfit.formula.checks.residual_patterns import check_residual_patterns
from steadfit.formula.checks.rivals import check_rival_minima
from steadfit.formula.checks.scatter import check_known_noise, check_lack_of_fit
from steadfit.formula.checks.sigmoids import check_sigmoid_coverage
from steadfit.formula.checks.systems import check_system
from steadfit.formula.curves.batch import Batch
from steadfit.formula.fitting.posterior_mode import Mode, posterior_mode
from steadfit.formula.inference.covariance import Optimum, optimum_at
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import Quality, Totals, noise_variance
from steadfit.formula.inference.history import seen_ranges
from steadfit.formula.inference.noise_covariance import NoiseCovariance
from steadfit.formula.inference.noise_scale import with_scale_estimated
from steadfit.formula.inference.sandwich import find_sandwich, with_errors_that_hold
from steadfit.formula.inference.screening import Screen
from steadfit.formula.inference.sloppiness import Sloppiness
from steadfit.formula.search.equivalents import Equivalents
from steadfit.formula.search.peak_order import with_peak_order
from steadfit.formula.search.rounding import retreat_from_rounding
from steadfit.formula.search.samples import SAMPLE_ROWS, Samples
from steadfit.formula.search.selection import best_of, integrated_size
from steadfit.formula.search.strategy import SearchResult, find_minima, refine_on_all_rows
from steadfit.formula.search.structure import natural_sizes
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.descent import gradient_descent
from steadfit.formula.solvers.irls import Minima, nearest_minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import ResponseCells, fit_noise_levels, weight_by_spread
from steadfit.formula.solvers.records import replace_groups
from steadfit.formula.solvers.residuals import Residuals, ResidualSums
from steadfit.formula.solvers.streamed_lm import SummedLoss
from steadfit.formula.specification import Specification

Check = Callable[[CheckContext], Iterator[Flag]]
_CHECKS = (
    check_identifiability,
    check_domain_edge,
    check_convergence,
    check_rival_minima,
    check_signal,
    check_side_bands,
    check_lack_of_fit,
    check_known_noise,
    check_influential_outliers,
    check_residual_patterns,
    check_life_data,
    check_sigmoid_coverage,
    check_system,
    check_noise_model,
)
# These refit the rows alone, and so would lose the priors.
_OF_LIKELIHOOD = check_rival_minima, check_signal, check_influential_outliers
# The most steps of the final solve on all rows: in a thorough search, and in a fast search.
_FINAL_STEPS, _FAST_STEPS = 100, 5
# The noise variance is at least this share of a row's rounding cost, so no error is exactly zero.
_ROUNDING_SHARE = 1 / 256
# A parameter whose error is this share of its value may have run off. The share is small, because
# rounding error also passes for a slope, and so understates the error.
_LOOSE = 0.02
_PROFILED_WORK = 1000  # The parameters times `integrated_size`: about ten seconds of profiles.
_PROFILED_LEVELS = 40  # Beyond so many parameters, the levels' profiles take far longer than a fit.


class Coupling(NamedTuple):
    """What each group learns from the others, in a fit with shared or random parameters.

    The groups of such a joint fit also share one estimate of the noise.
    """

    shared: Array  # (p,)
    #: The precision matrix (groups, p, p) that the other groups contribute to each group.
    prior: Array
    random: Array  # (p,)
    #: In a mixed model, the noise's variance and each group's residual degrees of freedom.
    variance: float | None = None
    dof: Array | None = None


class BatchMinima(NamedTuple):
    """Each group's least-cost parameters, before their errors are computed and checks are run."""

    spec: Specification
    samples: Samples
    #: The problem on the large sample.
    problem: LeastSquares
    search_result: SearchResult
    #: How many more steps the solver may take on all the rows.
    steps: int = 0
    coupling: Coupling | None = None
    #: What the priors add, if the minima are posterior modes.
    mode: Mode | None = None


class BatchFit(NamedTuple):
    """The estimates, errors and findings of some groups.

    Its arrays and flags refer to a group by its position in `groups`.
    """

    groups: Array
    fits: Fits
    sums: ResidualSums
    #: The parameters (groups, p) that were given a lower bound of zero, as rate constants.
    nonnegative: Array
    flags: list[Flag]
    #: The labels of the rows that a robust loss treats as outliers.
    outliers: Array

    def among(self, groups: Array) -> "BatchFit":
        """Return the fit with its groups renumbered, so that group i becomes `groups[i]`."""
        return self._replace(groups=groups[self.groups])


def probe_curve(spec: Specification, batch: Batch) -> Specification:
    """Return the specification with the curve's linear parameters found by trial evaluations.

    Its peaks also get their order. Only the search needs these, so this is skipped if it is off and
    the start is complete.
    """
    if not spec.settings.search and np.isfinite(spec.start).all():
        return spec
    curve = spec.curve.detect_linear_parameters(batch, spec.start)
    return with_peak_order(spec if curve is spec.curve else replace(spec, curve=curve))


def minimise(
    spec: Specification,
    samples: Samples,
    seed: int,
    threads: Threads | None = None,
    thorough: bool = True,
) -> BatchMinima:
    """Return each group's best minimum, from the search or from gradient descent."""
    spec.check_sizes(samples.large)
    if spec.has_own_levels:
        rows = weight_by_spread(ResponseCells(samples.large, len(spec.responses)), spec.loss)
        samples = Samples.of_batch(rows, spec.curve, seed)
    large = LeastSquares(spec.curve, samples.large, threads, spec.settings.deadline)
    if spec.settings.descends:
        objective = SummedLoss(samples.every_row, spec.curve, spec.loss)
        descent = gradient_descent(objective, spec.settings, spec.start, spec.in_target_units)
        status = Status.CONVERGED if descent.stop == "converged" else Status.STEP_LIMIT
        search_result = SearchResult.of(Minima.of(descent.params[None], np.array([status])))
        search_result = search_result._replace(descent=descent)
    else:
        search_result = find_minima(spec, large.on(samples.small), large, seed, thorough)
    if spec.has_own_levels:
        at_fit = search_result.residuals_of(large, spec.loss)
        large, fits = fit_noise_levels(
            at_fit,
            search_result.fits,
            len(spec.responses),
            lambda problem, params: nearest_minima(problem, spec.loss, params, spec.max_steps),
        )
        search_result = SearchResult(best_of(large, spec.loss, fits), search_result.start_failed)
        samples = Samples(large.batch, large.batch)
    if spec.priors:
        mode = posterior_mode(spec, large, search_result.fits, None, seed)
        return BatchMinima(spec, samples, large, SearchResult.of(mode.fits), mode=mode)
    # The QR solver would only creep along the flat valleys of rate equations.
    steps = _FINAL_STEPS if thorough and not spec.curve.has_history else _FAST_STEPS
    return BatchMinima(spec, samples, large, search_result, steps)


def examine(
    minima: BatchMinima, groups: Array | None = None, checks: Sequence[Check] = _CHECKS
) -> BatchFit | None:
    """Finish the fits of some `groups`: compute covariances and goodness of fit, and run checks.

    By default, the groups are all those on whose rows the formula is finite. A fit that was found
    on a sample is first refined on all rows. Return None if no group is left.
    """
    spec, samples, problem, search_result, steps, joint, mode = minima
    at_fit = search_result.residuals_of(problem, spec.loss)
    groups = (at_fit.cost < np.inf).nonzero()[0] if groups is None else groups
    if len(groups) == 0:
        return None
    cut_short = check_time_limit(spec, len(groups))
    if problem.deadline < np.inf and not cut_short:  # Hurried checks would miss faults unannounced.
        at_fit = Residuals.at(replace(problem, deadline=np.inf), spec.loss, at_fit.params)
    at_fit, search_result = at_fit.take(groups), search_result.take(groups)
    descends = spec.settings.descends
    prior, precision = joint.prior if joint else None, None
    if mode is not None:
        precision = mode.precision[groups]
        prior = precision if prior is None else precision + prior
        checks = [
            *(one for one in checks if one not in _OF_LIKELIHOOD),
            partial(check_priors, mode.agreement[groups]),
        ]
    limited = descends or spec.settings.max_steps is not None or prior is not None
    stopped = (search_result.fits.status == Status.STEP_LIMIT.value) & limited
    allowed = np.where(stopped, 0, 0 if descends else steps)
    if samples.stream:
        most = int(allowed[0])
        point, search_result = refine_on_all_rows(spec, samples, at_fit, search_result, most)
        if point.cost == np.inf:
            return None
        optimum = Optimum.of_point(point, problem, samples.stream.n_rows)
    else:
        optimum = optimum_at(at_fit, allowed, prior)
        optimum = (
            _without_rounding_error(at_fit, optimum) if prior is None and not descends else optimum
        )
    if optimum.params is not at_fit.params:
        if steps:  # A step along a narrow valley, as of a sine in Unix time, can turn a phase far.
            params = Equivalents(at_fit.working, spec.start).wrap_phases(optimum.params)
            optimum = optimum._replace(params=params)
        at_fit = at_fit.moved(optimum.params)
    totals = Totals.of(spec, at_fit, samples.stream)
    shared, random = (joint.shared, joint.random) if joint else np.zeros((2, len(spec.start)), bool)
    if prior is not None:
        optimum = optimum._replace(is_unconverged=stopped)
    stopped_early = stopped & (optimum.is_unconverged | descends)
    fits, at_edge = _estimate(spec, at_fit, optimum, totals, joint, precision, stopped_early)
    holds, is_pooled, placed = spec.chooses_errors, joint is not None, at_fit.at_true_x
    is_judged = ~stopped_early & (not spec.loss.is_life or not spec.loss.is_likelihood)
    screen = Screen.of(placed, samples, fits.quality.lack_of_fit, is_judged)
    screen = screen.in_every_order(placed, is_pooled) if holds else screen.without_correlation()
    if holds and spec.has_own_levels:  # One score cannot serve curves in different units.
        screen = screen._replace(uneven=screen.judged)
    sandwich = find_sandwich(
        spec, placed, fits, screen, shared if is_pooled else None, samples.stream
    )
    if spec.finds_noise:
        fits = with_errors_that_hold(fits, sandwich if holds else None, is_pooled)
    roles, faults = (shared, random), (at_edge, stopped_early)
    sloppiness = Sloppiness.of(at_fit, fits.uncertainty, optimum.inert, shared, prior)
    if cut_short or (sloppiness.is_sloppy.any() and _has_dear_profiles(spec)):
        fits = replace(fits, has_profile=np.zeros(len(fits), bool))
    # The test for a trend takes the fit for a linear projection, which a sloppy one is not. That
    # matters where the projection would remove most of the rows' degrees of freedom.
    is_saturated = sloppiness.is_sloppy & (totals.n_rows < 2 * len(spec.start)) & (not joint)
    screen = screen._replace(suspect=screen.suspect & ~is_saturated)
    context = CheckContext(
        spec,
        samples,
        search_result,
        optimum,
        at_fit,
        fits,
        *roles,
        *faults,
        screen,
        sandwich,
        sloppiness,
    )
    flags = [*cut_short, *(flag for check in checks for flag in check(context))]
    unbounded = np.zeros(fits.params.shape, bool)
    return BatchFit(groups, fits, ResidualSums.of(at_fit), unbounded, flags, totals.outliers)


def _has_dear_profiles(spec: Specification) -> bool:
    """Return whether the profiles of sloppy rate equations would take longer than their fit."""
    return len(spec.start) * integrated_size(spec) > _PROFILED_WORK


def _without_rounding_error(at_fit: Residuals, optimum: Optimum) -> Optimum:
    """Return the optimum, with any fit that has run off into rounding error brought back."""
    curve, uncertainty, cost = at_fit.problem.curve, optimum.uncertainty, at_fit.squares.cost
    if curve.is_linear or curve.expression is None:
        return optimum
    noise = np.sqrt(cost / at_fit.problem.batch.sizes)[:, None]
    loose = ~(uncertainty.stderr * noise < _LOOSE * np.abs(optimum.params)) & ~uncertainty.held
    # A linear parameter cannot run off alone, so a baseline near zero costs no test.
    if not np.count_nonzero(leads := loose & ~curve.linear):
        return optimum
    # Nor does a peak that is well placed near zero.
    sizes = natural_sizes(curve, optimum.params, at_fit.problem.batch.ranges)
    leads &= ~(uncertainty.stderr * noise < _LOOSE * sizes)
    if len(groups := np.flatnonzero(leads.any(axis=1))) == 0:
        return optimum
    before, working = optimum.params[groups], at_fit.working.take(groups)
    params = retreat_from_rounding(working, before, cost[groups], loose[groups])
    if len(groups := groups[moved := (params != before).any(axis=1)]) == 0:
        return optimum
    sound = Residuals.at(at_fit.problem.take(groups), at_fit.loss.take(groups), params[moved])
    return replace_groups(groups, optimum, optimum_at(sound, np.zeros(len(groups), int)))


def _estimate(
    spec: Specification,
    at_fit: Residuals,
    optimum: Optimum,
    totals: Totals,
    joint: Coupling | None,
    precision: Array | None,
    stopped_early: Array,
) -> tuple[Fits, Array]:
    """Estimate the noise variance, scale the covariance by it, and measure the goodness of fit.

    Return the fits, and a mask (groups, p) of the parameters at the edge of the formula's domain.
    """
    curve, batch = spec.curve, at_fit.problem.batch
    shared = joint.shared if joint else curve.among(())
    uncertainty, of_scale = with_scale_estimated(at_fit, optimum.uncertainty, shared)
    dof = totals.n_rows - optimum.rank * 1.0
    if joint and joint.dof is not None:
        dof = joint.dof
    elif joint:  # Each group pays an equal part of the shared parameters' degrees of freedom.
        dof += (joint.shared & ~np.isnan(uncertainty.stderr)).sum(axis=1) * (1 - 1 / len(batch))
    if precision is not None:  # The priors pay for their part of the parameters.
        root = optimum.uncertainty.root
        dof += np.linalg.trace(root.mT @ precision @ root)
    if spec.loss.counts or not spec.variance_known:
        rounding = _ROUNDING_SHARE * at_fit.working.rounding_cost / batch.sizes
        variance, noise_dof = noise_variance(at_fit.loss, totals, dof, rounding, pooled=bool(joint))
        if joint and joint.variance:
            variance, noise_dof = np.full((len(batch), 2), [joint.variance, np.rint(dof.sum())]).T
        uncertainty = uncertainty.estimated(variance, noise_dof)
        if spec.loss.counts:  # A profile follows the deviance, which no dispersion scales.
            uncertainty = replace(uncertainty, textbook_root=optimum.uncertainty.root)
    if np.count_nonzero(at_edge := parameters_at_domain_edge(at_fit, uncertainty)):
        uncertainty = replace(uncertainty, held=uncertainty.held | at_edge)
    if joint:  # The likelihood must also use the pooled noise variance.
        totals = totals._replace(squares=totals.n_rows * totals.squares.sum() / totals.n_rows.sum())
    quality = Quality.of(spec, at_fit, totals, dof, uncertainty.variance)
    # Linear intervals are exact for a linear model, and nearly so for very many rows.
    exact = curve.is_linear and not spec.loss.is_likelihood
    exact = exact and bool(np.isinf([curve.lower, curve.upper]).all())
    has_profile = (
        ~stopped_early & (totals.n_rows <= SAMPLE_ROWS) & (not (exact or joint or spec.priors))
    )
    has_profile &= not (curve.treatments and len(spec.equation.parameters) > _PROFILED_LEVELS)
    ranges = seen_ranges(spec, batch)
    noise = NoiseCovariance.even(len(batch))
    return Fits(optimum.params, ranges, uncertainty, quality, has_profile, noise, of_scale), at_edge
