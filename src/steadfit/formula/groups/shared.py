"""Global fitting: the search for the values of parameters that all groups share."""

from copy import copy
from dataclasses import replace

import numpy as np

from steadfit.core.compute.threads import threads
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import BatchMinima, examine
from steadfit.formula.fitting.posterior_mode import posterior_mode
from steadfit.formula.groups.differences import (
    SIGNIFICANT,
    allow_for_noise,
    extra_sum_of_squares_test,
    lacking_levels,
    part_groups,
    sharing_findings,
    tests_of_each,
)
from steadfit.formula.groups.findings import excess_noise
from steadfit.formula.groups.schur import is_one_problem, minimise_jointly, shared_coupling
from steadfit.formula.groups.separate import Solution, map_slabs, no_finite_group
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.problem.roles import ParameterRoles
from steadfit.formula.problem.rows import FitRows
from steadfit.formula.search.fast_search import short_budget
from steadfit.formula.search.multistart import THOROUGH, search
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.selection import search_minima, should_replace, thorough_budget
from steadfit.formula.search.strategy import (
    THOROUGH_GROUPS,
    SearchResult,
    canonicalise,
    find_minima,
)
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import (
    Minima,
    from_start,
    improves,
    nearest_minima,
)
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.noise_levels import fit_noise_levels
from steadfit.formula.solvers.residuals import Residuals, ResidualSums, total_cost
from steadfit.formula.specification import Specification

_SEARCHES = 3  # Each may move a group to another minimum, which then moves the shared values.
_OWN_STARTS = 4


def fit_shared(spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int) -> Solution:
    """Make a global fit, in which the shared parameters have one value in all groups.

    The groups are also fitted separately. That gives starts, and the alternative for an F-test of
    the sharing. A far noisier group is downweighted, so that it cannot spoil the others.
    """
    shared, thorough = roles.shared, len(rows.groups) <= THOROUGH_GROUPS
    is_whole = is_one_problem(spec.curve, rows.batch, shared)
    together = _search_together(spec, rows.batch, shared, seed) if is_whole else None
    if together is None:
        separate = np.concatenate([one for _, one in map_slabs(_separate_minima, spec, rows, seed)])
    with threads(spec.n_jobs) as pool, task("Fitting shared parameters"):
        problem = LeastSquares(spec.curve, rows.batch, pool, spec.settings.deadline)
        if together is not None:
            separate = part_groups(problem, spec.loss, together)
        at_fit = Residuals.at(problem, spec.loss, separate)
        if len(valid := np.flatnonzero(at_fit.cost < np.inf)) == 0:
            raise no_finite_group(spec)
        at_fit = at_fit.take(valid)
        sums, batch, separate = ResidualSums.of(at_fit), at_fit.problem.batch, at_fit.params
        if (excess := excess_noise(sums)).max() > 1:
            batch = batch.reweighted(batch.weighted(batch.per_row(excess**-0.5)))
        problem = at_fit.problem.on(batch)
        if together is None:
            starts = _starts(spec, problem, shared, separate, seed)
        else:
            starts = [together[valid]]
        fits = _joint_minimum(spec, problem, shared, starts, separate, seed, thorough)
        if together is None and spec.curve.has_history:
            fits = _with_other_shared_values(spec, problem, shared, fits, separate, seed)
        if spec.has_own_levels:
            problem, fits = fit_noise_levels(
                Residuals.at(problem, spec.loss, fits.params),
                fits,
                len(spec.responses),
                lambda weighted, params: minimise_jointly(weighted, spec.loss, shared, params),
                lambda there: shared_coupling(there, shared).prior,
            )
            batch, separate = problem.batch, part_groups(problem, spec.loss, separate)
        test = extra_sum_of_squares_test(spec, problem, separate, fits.params, int(shared.sum()))
        mode = posterior_mode(spec, problem, fits, shared, seed) if spec.priors else None
        fits, precision = (mode.fits, mode.precision) if mode else (fits, None)
        coupling = shared_coupling(Residuals.at(problem, spec.loss, fits.params), shared, precision)
        result, samples = SearchResult.of(fits), Samples(batch, batch)
        found = examine(BatchMinima(spec, samples, problem, result, 0, coupling, mode))
        assert found is not None
        if (noise := found.fits.noise).power.any() or noise.share.any() or noise.excess.any():
            test = allow_for_noise(test, spec, problem, separate, shared)
        each = tests_of_each(spec, problem, shared, found.fits, test)
    found = found._replace(groups=rows.groups[valid], sums=sums)
    # Sloppy separate fits that all but pass through their rows show little of the noise.
    is_rough = test.df2 < test.df1 and any(
        one.finding.code == "sloppy_model" for one in found.flags
    )
    findings = sharing_findings(test, each, spec, shared, is_rough)
    return Solution([found], findings, test=test, shared_tests=each)


def _search_together(spec: Specification, batch: Batch, shared: Array, seed: int) -> Array | None:
    """Return the best parameters (groups, p) from one search of all the experiments at once.

    Return None if the search is turned off, or finds no finite fit.
    """
    if not spec.settings.search:
        return None
    from steadfit.formula.search.joint import joint_problem  # A plain formula never needs it.

    spec.check_sizes(batch)
    with threads(spec.n_jobs) as pool, task("Fitting shared parameters"):
        sample = search_sample(LeastSquares(spec.curve, batch, pool, spec.settings.deadline), seed)
        curve, problem = joint_problem(sample.on(spec.loss.initial_working(sample.batch)), shared)
        hint = curve.join(batch.starting_from(spec.start))
        found = search(problem, seed, thorough_budget(spec, len(batch)), hint)
        best = found.params[:, 0]
        if spec.has_start:
            own, other = (
                from_start(problem, SQUARED, one, spec.max_steps) for one in (hint, best[0])
            )
            best = other.choose(should_replace(problem, SQUARED, other, own), own).params
    return best[0, curve.places] if found.cost[0, 0] < np.inf else None


def _with_other_shared_values(
    spec: Specification,
    problem: LeastSquares,
    shared: Array,
    fits: Minima,
    separate_fits: Array,
    seed: int,
) -> Minima:
    """Return the joint `fits`, or better ones that begin from a joint search of a few experiments.

    An experiment alone may have two equal minima, as when its rates of absorption and elimination
    change places. Shared values from the wrong one make the experiments seem to differ.
    """
    test = extra_sum_of_squares_test(spec, problem, separate_fits, fits.params, int(shared.sum()))
    if test.p >= SIGNIFICANT:
        return fits
    count, loss = len(problem.batch), spec.loss
    few = problem.take(np.linspace(0, count - 1, min(count, _OWN_STARTS)).astype(int))
    if (together := _search_together(spec, few.batch, shared, seed)) is None:
        return fits
    start = np.where(shared, together[0], separate_fits)
    if not (spec.curve.linear | shared).all():
        held = search_sample(_hold_shared(problem, shared, together[0]), seed)
        start = search_minima(held, loss, seed, short_budget(spec.curve), together[0]).params
    other, common_loss = (
        minimise_jointly(problem, loss, shared, start),
        loss.adapt(problem.trial(separate_fits)),
    )
    new, old = (total_cost(common_loss, problem.trial(one.params)).sum() for one in (other, fits))
    # A gain of under one residual variance is a tie, in which the first fit stays.
    if not new < old - abs(old) / problem.batch.n_rows:
        return fits
    thorough = count <= THOROUGH_GROUPS
    return _joint_minimum(spec, problem, shared, [other.params], separate_fits, seed, thorough)


def _separate_minima(spec: Specification, seed: int, thorough: bool, batch: Batch) -> Array:
    spec.check_sizes(batch)
    large = LeastSquares(spec.curve, batch, None, spec.settings.deadline)
    return find_minima(spec, search_sample(large, seed), large, seed, thorough).fits.params


def _joint_minimum(
    spec: Specification,
    problem: LeastSquares,
    shared: Array,
    starts: list[Array],
    separate_fits: Array,
    seed: int,
    thorough: bool,
) -> Minima:
    """Return the joint minimum, at which the `shared` (p,) parameters are the same in all groups.

    `separate_fits` (groups, p) holds each group's own fit. The best of the `starts` is kept, and
    each group is then searched again with the shared values held.
    """
    loss, nowhere = spec.loss, np.full(len(shared), np.nan)
    tries = [minimise_jointly(problem, loss, shared, start) for start in starts]
    common_loss = loss.adapt(problem.trial(separate_fits))
    best = min(tries, key=lambda one: total_cost(common_loss, problem.trial(one.params)).sum())
    searching = spec.settings.search and not (spec.curve.linear | shared).all()
    budget = thorough_budget(spec) if thorough else short_budget(spec.curve)
    for number in range(_SEARCHES if searching else 0):
        held = _hold_shared(problem, shared, best.params[0])
        found = search_minima(search_sample(held, seed), loss, seed + number, budget, nowhere)
        params = nearest_minima(held, loss, found.params).params
        better = improves(problem, loss, params, best.params)
        if not better.any():
            break
        start = np.where(better[:, None], params, best.params)
        best = minimise_jointly(problem, loss, shared, start)
    if (best.status == Status.INVALID).any():
        cause = "No shared values were found for which the formula is finite in every group."
        advice = " Set " + setting("start") + " for them, or fit without " + setting("shared") + "."
        raise SteadfitError(cause + advice)
    held = _hold_shared(problem, shared, best.params[0])
    return canonicalise(spec, Residuals.at(held, loss, best.params), best)


def search_sample(problem: LeastSquares, seed: int) -> LeastSquares:
    """Return the problem on the small sample of rows that a search uses."""
    return problem.on(Samples.of_batch(problem.batch, problem.curve, seed).small)


def _starts(
    spec: Specification, problem: LeastSquares, shared: Array, separate_fits: Array, seed: int
) -> list[Array]:
    """Return starts from the separate fits' median, the user's start and one pooled curve."""
    batch, count = problem.batch, len(separate_fits)
    lacking = lacking_levels(problem)
    usable = batch.sizes >= (~lacking).sum(axis=1)
    starts = []
    if usable.any():
        known = np.where(lacking & ~lacking[usable].all(axis=0), np.nan, separate_fits)
        middle = np.nanquantile(known[usable], 0.5, axis=0, method="lower")
        starts.append(np.where(shared | ~usable[:, None], middle, separate_fits))
    if np.isfinite(spec.start[shared]).any():
        base = starts[0] if starts else np.ones_like(separate_fits)
        starts.append(np.where(np.isnan(spec.start), base, spec.start))
    if spec.settings.search or not starts:
        starts += [np.tile(params, (count, 1)) for params in fit_pooled_curve(spec, problem, seed)]
    elif spec.is_system:
        # Each experiment may show only some of the parameters, which spoils the medians.
        starts += [np.where(shared, own, starts[0]) for own in separate_fits[usable][:_OWN_STARTS]]
    return starts or [np.where(shared, np.median(separate_fits, axis=0), separate_fits)]


def fit_pooled_curve(spec: Specification, problem: LeastSquares, seed: int) -> list[Array]:
    """Fit one curve to all groups' rows together, as a start for a joint fit.

    Return a list of that one set of parameters. It is empty if the curve cannot be evaluated row by
    row, as a differential equation cannot.
    """
    if not problem.curve.pointwise:
        return []
    rows = spec.loss.initial_working(problem.batch)
    pooled = search_sample(problem.on(Batch.of(rows.x, rows.y, rows.weight)), seed)
    one = search_minima(pooled, SQUARED, seed, THOROUGH, spec.start)
    return [canonicalise(spec, Residuals.at(pooled, SQUARED, one.params), one).params[0]]


def _hold_shared(problem: LeastSquares, shared: Array, params: Array) -> LeastSquares:
    """Return the problem with the shared parameters bounded to their values in `params` (p,)."""
    curve: Curve = copy(problem.curve)
    curve.lower = np.where(shared, params, curve.lower)
    curve.upper = np.where(shared, params, curve.upper)
    return replace(problem, curve=curve)
