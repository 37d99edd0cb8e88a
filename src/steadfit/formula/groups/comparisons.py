"""Do groups differ? The F-test of shared against separate values, and ratios between groups."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import setting
from steadfit.core.text import listed
from steadfit.core.types import Array
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.inference.fits import Estimates
from steadfit.formula.inference.replicates import FTest, f_test
from steadfit.formula.solvers.irls import nearest_minima
from steadfit.formula.solvers.least_squares import LeastSquares
from steadfit.formula.solvers.residuals import Residuals
from steadfit.formula.specification import Specification

_CLEAR, _SIGNIFICANT = 0.005, 0.05


def extra_sum_of_squares_test(
    spec: Specification, problem: LeastSquares, separate_fits: Array, joint: Array, n_shared: int
) -> FTest:
    """Return the extra-sum-of-squares F-test of separate values against shared ones.

    With noise of known size this is the likelihood-ratio test, whose df2 is infinite.
    """
    batch, (count, size) = problem.batch, joint.shape
    separately = Residuals.at(problem, spec.loss, separate_fits)
    # A group's own fit must do at least as well as its part of the joint one.
    fits = (joint, separate_fits, nearest_minima(problem, spec.loss, joint).params)
    costs = np.array([separately.moved(params).cost for params in fits])
    separate = costs.min(axis=0).sum()
    extra, determined = costs[0].sum() - separate, np.minimum(batch.sizes, size).sum()
    df1, df2 = determined - count * (size - n_shared) - n_shared, len(batch.y) - determined
    if spec.variance_known:
        f = extra / df1 if df1 > 0 else np.nan
        return FTest(float(f), float(df1), np.inf, float(special.chdtrc(df1, f * df1)))
    separate = separately.loss.noise_squares(separately.trial, separate)
    separate = np.maximum(separate, problem.rounding_cost.sum())
    return FTest(*map(float, f_test(extra, df1, separate, df2)))


def sharing_findings(test: FTest, shared: Sequence[str]) -> list[Finding]:
    """Return a warning if the F-test clearly rejects sharing, or a note if it does so weakly."""
    cause = f"Separate values of {listed(shared)} fit the groups better than shared ones"
    cause, name = f"{cause}: {test.text()}. ", setting("shared")
    if test.p < _CLEAR:
        advice = "The groups differ, so take out of " + name + " what they do not share."
        return [warning("groups_differ", cause + advice)]
    if test.p < _SIGNIFICANT:
        return [note("groups_may_differ", cause + "Fit without " + name + " to see by how much.")]
    return []


def ratios(
    uncertainty: Uncertainty,
    shared: Array,
    reference: int,
    level: float,
    found: Estimates,
    linear: bool,
) -> Array:
    """Return each group's value over the reference's, with its interval, shape (3, groups).

    A quantity that is `linear` in the data has normal errors, and gets Fieller's interval. For any
    other, such as an EC50, the interval is symmetric in the logarithm.
    """
    with np.errstate(all="ignore"):
        ratio = found.value / found.value[reference]
        own = (found.stderr / found.value) ** 2
        other, common = own[reference], _relative_covariances(uncertainty, found, shared, reference)
        dof = uncertainty.dof
        if not shared.any():  # Each group has its own noise, so this is Welch's approximation.
            dof = (own + other) ** 2 / (own**2 / dof + other**2 / dof[reference])
        squared = special.stdtrit(dof, (1 + level) / 2) ** 2
        if linear:
            lead, middle = 1 - squared * other, 1 - squared * common
            reach = np.sqrt(middle**2 - lead * (1 - squared * own))
            ends = ratio * np.array([middle - reach, middle + reach]) / lead
            ends = np.where(lead <= 0, [[-np.inf], [np.inf]], ends)
        else:
            reach = np.sqrt(squared * np.maximum(own + other - 2 * common, 0))
            ends = np.where(ratio > 0, ratio * np.exp([-reach, reach]), np.nan)
    return np.vstack([ratio, np.sort(ends, axis=0)])


def _relative_covariances(
    uncertainty: Uncertainty, found: Estimates, shared: Array, reference: int
) -> Array:
    """Return each value's relative covariance with the reference's, from the shared parameters."""
    tying = np.nan_to_num(uncertainty.root[:, shared])
    scale = np.linalg.norm(tying[reference], axis=1)
    tying = tying[:, scale > 0] / scale[scale > 0, None]
    relative = np.einsum("gp,gpk->gk", found.slopes / found.value[:, None], uncertainty.root)
    with_shared = np.einsum("gsk,gk->gs", tying, relative)
    among_shared = tying[reference] @ tying[reference].T
    return with_shared @ np.linalg.pinv(among_shared, hermitian=True) @ with_shared[reference]
