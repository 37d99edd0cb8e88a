"""The F-test of whether groups differ in the parameters that they were made to share."""

from dataclasses import replace

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array
from steadfit.formula.fitting.batch import BatchMinima, Coupling, examine
from steadfit.formula.groups.schur import minimise_jointly, shared_coupling
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import Totals, noise_variance
from steadfit.formula.inference.nested_tests import NestedTest, nested_test
from steadfit.formula.inference.noise_size import robust_squares
from steadfit.formula.inference.rao_scott import corrected_test
from steadfit.formula.inference.replicates import FTest, f_test
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.multistart import THOROUGH
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import (
    THOROUGH_GROUPS,
    SearchResult,
)
from steadfit.formula.solvers.batched_lm import Status
from steadfit.formula.solvers.irls import (
    Minima,
    improves,
    nearest_minima,
)
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_CLEAR, SIGNIFICANT = 0.005, 0.05  # The p-values that earn a warning, and a note.
_MOST_TESTED = 6  # Each test of one shared parameter is another joint fit.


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
    fits = (joint, separate_fits, part_groups(problem, spec.loss, joint))
    costs = np.array([separately.moved(params).cost for params in fits])
    separate = costs.min(axis=0).sum()
    # A group can determine no parameter of a level that it lacks.
    sizes = np.minimum(batch.sizes, size - lacking_levels(problem).sum(axis=1))
    extra, determined = costs[0].sum() - separate, sizes.sum()
    df1, df2 = determined - count * (size - n_shared) - n_shared, len(batch.y) - determined
    loss, dispersion = separately.loss, 1.0
    if loss.is_life:  # With the failures as the rows, this is the exact test for lognormal lives.
        at_joint, n_failed = Residuals.at(problem, spec.loss, joint), loss.is_exact(batch).sum()
        ratio = 2 * (separately.likelihood.log_factors - at_joint.likelihood.log_factors).sum()
        return FTest(
            *map(float, f_test(np.expm1(ratio / n_failed), df1, np.array(1), n_failed - determined))
        )
    if loss.counts:
        dof, totals = batch.sizes - sizes, Totals.of(spec, separately)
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


def lacking_levels(problem: LeastSquares) -> Array:
    """Return the parameters (groups, p) that belong to a level which the group does not have."""
    curve, batch = problem.curve, problem.batch
    lacking = np.zeros((len(batch), len(curve.parameters)), bool)
    for one in curve.treatments:
        for name in one.parameters:
            for own, code in zip(one.names(name), one.codes, strict=True):
                is_seen = batch.group_max(batch.x[curve.columns.index(one.column)] == code)
                lacking |= np.outer(~is_seen, curve.among([own]))
    return lacking


def tests_of_each(
    spec: Specification, problem: LeastSquares, shared: Array, joint: Fits, overall: FTest
) -> dict[str, NestedTest]:
    """Test each shared parameter by itself, against a fit in which the others are still shared.

    Among very many groups, that is worth its time only if the `overall` test finds a difference.
    """
    names, tests, batch = spec.curve.named(shared), {}, problem.batch
    is_wanted = len(batch) <= THOROUGH_GROUPS or overall.p < SIGNIFICANT
    for name in names if is_wanted and 1 < len(names) <= _MOST_TESTED else ():
        rest = shared & ~(own := spec.curve.among([name]))
        freed = minimise_jointly(problem, spec.loss, rest, joint.params)
        coupling = shared_coupling(at_fit := Residuals.at(problem, spec.loss, freed.params), rest)
        minima = BatchMinima(
            spec, Samples(batch, batch), problem, SearchResult.of(freed), 0, coupling
        )
        if (found := examine(minima, checks=())) and len(found.fits) == len(joint):
            df = round(np.sum(joint.quality.residual_dof - found.fits.quality.residual_dof))
            if spec.loss.is_robust:  # Its costs compare only at one scale.
                rise = np.sum(at_fit.moved(joint.params).cost - at_fit.cost)
                dof = found.fits.quality.residual_dof.sum()
                tests[name] = NestedTest.of(
                    rise * dof / robust_squares(spec, at_fit), df, round(dof)
                )
            else:
                tests[name] = nested_test(spec, joint, found.fits, own[None] * 1.0, df)
    return {} if problem.is_late else {name: test for name, test in tests.items() if test.p >= 0}


def part_groups(problem: LeastSquares, loss: Loss, params: Array) -> Array:
    """Return each group's own fit near `params`. That of rate equations need only be rough."""
    if not (problem.curve.has_history and loss.is_plain):
        return nearest_minima(problem, loss, params).params
    rough = replace(problem, curve=problem.curve.loosen_tolerance())
    found = rough.solve(params, max_steps=THOROUGH.steps, explores=True).params
    return np.where(improves(problem, loss, found, params)[:, None], found, params)


def allow_for_noise(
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
    test: FTest, each: dict[str, NestedTest], spec: Specification, shared: Array, is_rough: bool
) -> list[Finding]:
    """Return a warning if the F-test clearly rejects sharing, or a note if weakly or roughly.

    One parameter that differs may be lost among the others, so the test of `each` earns a note too.
    """
    names, name = listed(spec.curve.named(shared)), setting("shared")
    cause = f"Separate values of {names} fit the groups better than shared ones: {test.text()}. "
    least = test.p
    if each and (single := each[worst := min(each, key=lambda n: each[n].p)]).p < SIGNIFICANT:
        alone = f"Separate values of {quoted(worst)} alone fit better: {single.text()}. "
        cause, least = cause * (test.p < SIGNIFICANT) + alone, min(least, single.p * len(each))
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
    if least < SIGNIFICANT:
        return [note("groups_may_differ", cause + trial + " to see by how much.")]
    return []
