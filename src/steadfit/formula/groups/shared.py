"""Global fitting of parameters that all groups share, at a cost that is linear in the groups.

For given shared values each group's own parameters are solved for by themselves. What is left is
a small least-squares problem in the shared ones, whose Hessian is the sum of each group's Schur
complement.

Experiments on rate equations are searched and solved as one problem instead, where no experiment
could determine the parameters alone.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from steadfit.core.compute.threads import threads
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.progress import task
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.fitting.batch import BatchMinima, Coupling, examine
from steadfit.formula.groups.findings import excess_noise
from steadfit.formula.groups.separate import Solution, map_slabs, no_finite_group
from steadfit.formula.inference.goodness import Totals, noise_variance
from steadfit.formula.inference.noise_size import robust_squares
from steadfit.formula.inference.rao_scott import corrected_test
from steadfit.formula.inference.replicates import FTest, f_test
from steadfit.formula.noise.losses import SQUARED, Loss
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
    REWEIGHTINGS,
    SETTLED,
    Minima,
    from_start,
    improves,
    nearest_minima,
)
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions
from steadfit.formula.solvers.noise_levels import fit_noise_levels
from steadfit.formula.solvers.residuals import Residuals, ResidualSums, total_cost
from steadfit.formula.solvers.streamed_lm import Point, factor_products, levenberg_marquardt
from steadfit.formula.specification import Specification

_STEPS = 200
_SEARCHES = 3  # Each may move a group to another minimum, which then moves the shared values.
_OWN_STARTS = 4
_MOST_OWN = 40  # With more parameters of the groups' own, one problem is too large to search.
_ROWS_PER_PARAMETER = 3  # With fewer, an experiment's own fit says little about the joint one.
_FULL_ACCURACY = 1e-19
_CANCELLED = 1e-11  # A Schur complement below this share of the Hessian is rounding error.
_CLEAR, _SIGNIFICANT = 0.005, 0.05  # The p-values that earn a warning, and a note.


@dataclass
class _SharedBounds:
    """The shared parameters' bounds, and which are linear, as the solver reads them off a curve."""

    lower: Array
    upper: Array
    linear: Array
    #: Sums of products keep only half the digits that the Jacobian has.
    precision: float = 1e-10


def fit_shared(spec: Specification, rows: FitRows, roles: ParameterRoles, seed: int) -> Solution:
    """Make a global fit, in which the shared parameters have one value in all groups.

    The groups are also fitted separately. That gives starts, and the alternative for an F-test of
    the sharing. A far noisier group is downweighted, so that it cannot spoil the others.
    """
    shared, thorough = roles.shared, len(rows.groups) <= THOROUGH_GROUPS
    is_one_problem = _is_one_problem(spec.curve, rows.batch, shared)
    together = _search_together(spec, rows.batch, shared, seed) if is_one_problem else None
    if together is None:
        separate = np.concatenate([one for _, one in map_slabs(_separate_minima, spec, rows, seed)])
    with threads(spec.n_jobs) as pool, task("Fitting shared parameters"):
        problem = LeastSquares(spec.curve, rows.batch, pool, spec.settings.deadline)
        if together is not None:
            separate = _part_groups(problem, spec.loss, together)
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
            batch, separate = problem.batch, _part_groups(problem, spec.loss, separate)
        test = extra_sum_of_squares_test(spec, problem, separate, fits.params, int(shared.sum()))
        coupling = shared_coupling(Residuals.at(problem, spec.loss, fits.params), shared)
        result = SearchResult.of(fits)
        found = examine(BatchMinima(spec, Samples(batch, batch), problem, result, 0, coupling))
        assert found is not None
        if (noise := found.fits.noise).power.any() or noise.share.any() or noise.excess.any():
            test = _allow_for_noise(test, spec, problem, separate, shared)
    found = found._replace(groups=rows.groups[valid], sums=sums)
    # Sloppy separate fits that all but pass through their rows show little of the noise.
    is_rough = test.df2 < test.df1 and any(
        one.finding.code == "sloppy_model" for one in found.flags
    )
    return Solution([found], sharing_findings(test, spec, shared, is_rough), test=test)


def _is_one_problem(curve: Curve, batch: Batch, shared: Array) -> bool:
    """Return whether these are rate equations whose experiments are best solved all at once."""
    is_small = len(batch) <= THOROUGH_GROUPS and len(batch) * (~shared).sum() <= _MOST_OWN
    is_sparse = np.median(batch.sizes) < _ROWS_PER_PARAMETER * len(shared)
    return bool(curve.has_history and is_small and (shared.all() or is_sparse))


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
    if test.p >= _SIGNIFICANT:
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


def _part_groups(problem: LeastSquares, loss: Loss, params: Array) -> Array:
    """Return each group's own fit near `params`. That of rate equations need only be rough."""
    if not (problem.curve.has_history and loss.is_plain):
        return nearest_minima(problem, loss, params).params
    rough = replace(problem, curve=problem.curve.loosen_tolerance())
    found = rough.solve(params, max_steps=THOROUGH.steps, explores=True).params
    return np.where(improves(problem, loss, found, params)[:, None], found, params)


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


def shared_coupling(residuals: Residuals, shared: Array) -> Coupling:
    """Return, for each group, the information that all other groups give on the shared parameters.

    Added to a group's own Hessian, it gives that group's covariance in the joint fit.
    """
    reduced, _ = schur_complements(residuals.normal_equations, residuals.problem.curve, shared)
    prior, positions = np.zeros((len(reduced), len(shared), len(shared))), np.flatnonzero(shared)
    prior[:, positions[:, None], positions] = reduced.sum(axis=0) - reduced
    return Coupling(shared, prior, np.zeros_like(shared))


def search_sample(problem: LeastSquares, seed: int) -> LeastSquares:
    """Return the problem on the small sample of rows that a search uses."""
    return problem.on(Samples.of_batch(problem.batch, problem.curve, seed).small)


def schur_complements(fits: Solutions, curve: Curve, shared: Array) -> tuple[Array, Array]:
    """Return each group's Hessian of the shared parameters, with its own ones eliminated.

    These Schur complements have shape (groups, s, s). The second array (groups, p, s) is the
    sensitivity of each parameter to the shared ones. A parameter at a bound does not adapt.
    """
    is_finite = np.isfinite(fits.curvature).all(axis=(1, 2), keepdims=True)
    curvature = np.where(is_finite, fits.curvature, 0)
    free = (fits.params > curve.lower) & (fits.params < curve.upper) & ~shared
    diagonal = np.diagonal(curvature, axis1=1, axis2=2)
    unit = np.where(free & (diagonal > np.finfo(float).tiny), diagonal**-0.5, 0)
    scaling = unit[:, :, None] * unit[:, None, :]
    own = np.nan_to_num(curvature * scaling, posinf=0, neginf=0)
    inverse = np.linalg.pinv(own, rcond=1e-14, hermitian=True) * scaling
    sensitivities = np.eye(len(shared))[:, shared] - inverse @ curvature[:, :, shared]
    reduced = sensitivities.mT @ curvature @ sensitivities
    seen = np.diagonal(reduced, axis1=1, axis2=2) > _CANCELLED * diagonal[:, shared]
    return np.where(seen[:, :, None] & seen[:, None, :], reduced, 0), sensitivities


class _ProfiledCost:
    """The cost as a function of the shared parameters, with each group's own parameters optimal.

    It keeps the best fit so far, from which the next evaluation starts.
    """

    def __init__(self, problem: LeastSquares, shared: Array, params: Array) -> None:
        self.problem, self.shared, whole = problem, shared, problem.curve
        self.curve = _SharedBounds(whole.lower[shared], whole.upper[shared], whole.linear[shared])
        invalid = np.full(len(params), Status.INVALID)
        self.best = Solutions(params, np.full(len(params), np.inf), invalid, *np.empty((2, 0)))
        self.sensitivities = np.zeros((*params.shape, shared.sum()))

    def at(self, values: Array) -> Point:
        """Return the cost and its quadratic model at these shared values, refitting each group."""
        problem, shared = self.problem, self.shared
        solved, size = self._solve_groups(values), len(values)
        cost = solved.cost.sum()
        if not np.isfinite(cost):
            return Point(self.curve, values, np.zeros((size, size)), np.zeros(size), np.inf, 0)
        reduced, sensitivities = schur_complements(solved, problem.curve, shared)
        seen = np.diagonal(reduced, axis1=1, axis2=2) > 0
        products = np.full((size + 1, size + 1), cost)
        products[:-1, :-1] = reduced.sum(axis=0)
        gradient = np.nan_to_num(solved.gradient)
        products[-1, :-1] = np.einsum("gp,gps,gs->s", gradient, sensitivities, seen)
        if cost <= self.best.cost.sum():
            self.best, self.sensitivities = solved, sensitivities
        factor, residual = factor_products(products)
        return Point(self.curve, values, factor, residual, cost, problem.rounding_cost.sum())

    def _solve_groups(self, values: Array) -> Solutions:
        """Fit each group's own parameters, with the shared parameters held at `values`.

        The start is a first-order prediction from the best fit so far. A group whose cost more than
        doubles is tried again from its values in that best fit.
        """
        solve = partial(self.problem.solve, held=self.shared, curvature=True)
        starts = self.best.params.copy()
        moves = self.sensitivities @ (values - starts[0, self.shared])
        starts[:, self.shared], moves[:, self.shared] = values, 0
        solved = solve(starts + moves)
        diverged = np.flatnonzero(~(solved.cost <= 2 * self.best.cost))
        again = solve(starts[diverged], diverged)
        better = again.cost < solved.cost[diverged]
        for values, retried in zip(solved, again, strict=True):
            values[diverged[better]] = retried[better]
        return solved


def minimise_jointly(problem: LeastSquares, loss: Loss, shared: Array, params: Array) -> Minima:
    """Return the joint minimum nearest `params`, by Levenberg–Marquardt on the shared parameters.

    Under a loss other than least squares, this is repeated until the weights converge (IRLS).
    """
    for _ in range(REWEIGHTINGS):
        working = Residuals.at(problem, loss, params).working
        found, finished = _solve_jointly(working, shared, params)
        before, after = (working.trial(one).residuals for one in (params, found.params))
        params, least = found.params, SETTLED * (after @ after) + working.rounding_cost.sum()
        if not finished:
            break
        if loss.is_plain or not np.sum((after - before) ** 2) > least:
            return found
    return Minima.of(params, np.full(len(params), Status.STEP_LIMIT))


def _solve_jointly(problem: LeastSquares, shared: Array, params: Array) -> tuple[Minima, bool]:
    """Return the least-squares minimum nearest `params`, and whether the solver finished."""
    is_filtered = problem.batch.ar_coefficient is not None
    if is_filtered or not _is_one_problem(problem.curve, problem.batch, shared):
        reduced = _ProfiledCost(problem, shared, params)
        _, finished = levenberg_marquardt(reduced, params[0, shared], _STEPS)
        return Minima.of(reduced.best.params, reduced.best.status), finished
    from steadfit.formula.search.joint import joint_problem

    curve, joint = joint_problem(problem, shared)
    found = joint.solve(curve.join(params[None]), max_steps=_STEPS, tolerance=_FULL_ACCURACY)
    fits = Minima.of(found.params[0, curve.places], found.status.repeat(len(params)))
    return fits, found.status[0] != Status.STEP_LIMIT


def _starts(
    spec: Specification, problem: LeastSquares, shared: Array, separate_fits: Array, seed: int
) -> list[Array]:
    """Return starts from the separate fits' median, the user's start and one pooled curve."""
    batch, count = problem.batch, len(separate_fits)
    usable = batch.sizes >= len(shared)
    starts = []
    if usable.any():
        middle = np.quantile(separate_fits[usable], 0.5, axis=0, method="lower")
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


def extra_sum_of_squares_test(
    spec: Specification, problem: LeastSquares, separate_fits: Array, joint: Array, n_shared: int
) -> FTest:
    """Return the extra-sum-of-squares F-test of separate values against shared ones.

    It compares the rise in cost that sharing causes with the noise that the separate fits leave, so
    a small p-value says that the groups differ. With noise of known size this is the
    likelihood-ratio test, whose df2 is infinite.
    """
    batch, (count, size) = problem.batch, joint.shape
    separately = Residuals.at(problem, spec.loss, separate_fits)
    # A group's own fit must do at least as well as its part of the joint one.
    fits = (joint, separate_fits, _part_groups(problem, spec.loss, joint))
    costs = np.array([separately.moved(params).cost for params in fits])
    separate = costs.min(axis=0).sum()
    extra, determined = costs[0].sum() - separate, np.minimum(batch.sizes, size).sum()
    df1, df2 = determined - count * (size - n_shared) - n_shared, len(batch.y) - determined
    loss, dispersion = separately.loss, 1.0
    if loss.counts:
        dof, totals = batch.sizes - np.minimum(batch.sizes, size), Totals.of(spec, separately)
        dispersion = noise_variance(loss, totals, dof, 0 * dof, pooled=True)[0][0]
    if spec.variance_known and not dispersion > 1:
        f = extra / df1 if df1 > 0 else np.nan
        return FTest(float(f), float(df1), np.inf, float(special.chdtrc(df1, f * df1)))
    if loss.counts:
        separate = dispersion * df2
    elif loss.is_robust:
        separate = robust_squares(spec, separately)
    separate = np.maximum(separate, problem.rounding_cost.sum())
    return FTest(*map(float, f_test(extra, df1, separate, df2)))


def _allow_for_noise(
    test: FTest, spec: Specification, problem: LeastSquares, separate_fits: Array, shared: Array
) -> FTest:
    """Return the F-test with Rao and Scott's correction for the noise that is there.

    That is the noise about the separate fits, as a real difference would pass for drift.
    """
    batch, (count, size), nothing = problem.batch, separate_fits.shape, np.zeros_like(shared)
    result = SearchResult.of(Minima.of(separate_fits, np.full(count, Status.CONVERGED)))
    pooled = Coupling(nothing, np.zeros((count, size, size)), nothing)
    found = examine(BatchMinima(spec, Samples(batch, batch), problem, result, 0, pooled), checks=())
    if found is None or not test.p >= 0:
        return test
    assumed = 1.0 if spec.variance_known else found.sums.cost.sum() / test.df2
    return corrected_test(test, assumed, found.fits.uncertainty, shared)


def sharing_findings(
    test: FTest, spec: Specification, shared: Array, is_rough: bool
) -> list[Finding]:
    """Return a warning if the F-test clearly rejects sharing, or a note if weakly or roughly."""
    names, name = listed(spec.curve.named(shared)), setting("shared")
    cause = f"Separate values of {names} fit the groups better than shared ones: {test.text()}. "
    advice = "The groups differ, so take out of " + name + " what they do not share."
    trial = "Fit without " + name
    if spec.settings.parallel:
        trial = "Fit without " + setting("parallel", True)
        advice = "The curves are not parallel. " + trial + " to see how they differ."
    elif spec.settings.shared is None:
        trial = "Fit with " + setting("shared", [])
        advice = (
            "Rate equations share them by default, but the groups differ. Name those that vary in "
            + setting("random")
            + ", or only those that do not in "
            + name
            + "."
        )
    if test.p < _CLEAR and not is_rough:
        return [warning("groups_differ", cause + advice)]
    if test.p < _SIGNIFICANT:
        return [note("groups_may_differ", cause + trial + " to see by how much.")]
    return []
