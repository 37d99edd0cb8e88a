"""The F-test of whether groups differ in the parameters that they were made to share."""

from dataclasses import replace

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.fitting.batch import BatchMinima, Coupling, examine
from steadfit.formula.inference.goodness import Totals, noise_variance
from steadfit.formula.inference.noise_size import robust_squares
from steadfit.formula.inference.rao_scott import corrected_test
from steadfit.formula.inference.replicates import FTest, f_test
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.multistart import THOROUGH
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import (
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
    extra, determined = costs[0].sum() - separate, np.minimum(batch.sizes, size).sum()
    df1, df2 = determined - count * (size - n_shared) - n_shared, len(batch.y) - determined
    loss, dispersion = separately.loss, 1.0
    if loss.is_life:  # With the failures as the rows, this is the exact test for lognormal lives.
        at_joint, n_failed = Residuals.at(problem, spec.loss, joint), loss.is_exact(batch).sum()
        ratio = 2 * (separately.likelihood.log_factors - at_joint.likelihood.log_factors).sum()
        return FTest(*map(float, f_test(np.expm1(ratio / n_failed), df1, 1, n_failed - determined)))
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
    if test.p < SIGNIFICANT:
        return [note("groups_may_differ", cause + trial + " to see by how much.")]
    return []
