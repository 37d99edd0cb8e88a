"""What is kept of each group's fit, and the quantities that follow from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.inference.goodness import Quality
from steadfit.formula.inference.noise_covariance import NoiseCovariance
from steadfit.formula.language.automatic_differentiation import gradient
from steadfit.formula.language.expression import Node, evaluate


class Quantity(NamedTuple):
    """An estimate with its standard error and its interval."""

    value: float
    stderr: float
    lower: float
    upper: float


class Estimates(NamedTuple):
    """The value and standard error of one quantity in every group."""

    value: Array
    stderr: Array
    slopes: Array  # (groups, p): the quantity's gradient in the free parameters


@dataclass(frozen=True)
class Fits:
    """The fits of all groups. Each array has a row for each group, NaN if it was not fitted."""

    params: Array  # (groups, p)
    ranges: Array  # (groups, columns, 2): the least and greatest value of each
    uncertainty: Uncertainty
    quality: Quality
    #: Whether a group gets profile-likelihood intervals, and not only Wald intervals.
    has_profile: Array
    #: The noise that the default errors allow for.
    noise: NoiseCovariance

    def __len__(self) -> int:
        return len(self.params)

    @cached_property
    def fitted(self) -> Array:
        return ~np.isnan(self.quality.rss)

    def estimates(self, curve: Curve, node: Node) -> Estimates:
        """Evaluate an expression of the free parameters, with its error by the delta method."""
        names = curve.parameters
        if node.op == "parameter" and not curve.given[index := names.index(node.name)]:
            slopes = np.zeros(self.params.shape)
            slopes[:, index] = 1
            return Estimates(self.params[:, index], self.uncertainty.stderr[:, index], slopes)
        named, blank = curve.by_name(self.params), np.where(self.fitted, 0.0, np.nan)
        value, *each = (evaluate(n, named, {}) + blank for n in (node, *gradient(node, names)))
        slopes = np.reshape(each, (len(names), len(self))).T * ~curve.given
        stderr = self.uncertainty.delta_method(slopes) if node.parameters else blank
        return Estimates(value, np.where(np.isfinite(value), stderr, np.nan), slopes)

    @np.errstate(all="ignore")
    def wald_interval(self, found: Estimates, level: float, logarithmic: bool = False) -> Array:
        """Return the Wald interval value ± t·stderr, (groups, 2), on a linear or a log scale."""
        half = np.where(found.stderr == 0, 0, self.uncertainty.quantile(level) * found.stderr)
        value, reach = found.value[:, None], np.outer(half, [-1, 1])
        return np.sort(value * np.exp(reach / value)) if logarithmic else value + reach


def ratios(
    uncertainty: Uncertainty,
    shared: Array,
    reference: int,
    level: float,
    found: Estimates,
    linear: bool,
) -> Array:
    """Return each group's value over the reference's, with its interval, shape (3, groups).

    A parameter that the curve is `linear` in has normal errors, and gets Fieller's interval. For
    any other quantity, such as an EC50, the interval is symmetric in the logarithm.
    """
    with np.errstate(all="ignore"):
        base, dof = found.value[reference], uncertainty.dof
        ratio, own = found.value / base, (found.stderr / base) ** 2
        other, common = own[reference], _relative_covariances(uncertainty, found, shared, reference)
        of_base = ratio**2 * other  # The reference's part in the ratio's variance.
        if base and not shared.any():  # Each group has its own noise: Welch's approximation.
            dof = (own + of_base) ** 2 / (own**2 / dof + of_base**2 / dof[reference])
        squared = special.stdtrit(dof, (1 + level) / 2) ** 2
        if linear:
            ends = fieller_interval(ratio, own, other, common, squared)
        else:
            reach = np.sqrt(squared * np.maximum(own + of_base - 2 * ratio * common, 0)) / ratio
            ends = np.where(ratio > 0, ratio * np.exp([-reach, reach]), np.nan)
    return np.vstack([ratio, ends])


def fieller_interval(
    ratio: Array, variance_a: Array, variance_b: Array | float, covariance: Array, t_squared: Array
) -> Array:
    """Return Fieller's confidence interval (2, groups) for a ratio a/b of two normal estimates.

    It holds each r for which a t-test cannot tell a − r·b from zero, so its ends solve a quadratic.
    It is (−inf, inf) if b itself cannot be told from zero. The variances and the covariance are
    given divided by b².
    """
    lead, middle = 1 - t_squared * variance_b, ratio - t_squared * covariance
    reach = np.sqrt(middle**2 - lead * (ratio**2 - t_squared * variance_a))
    ends = np.array([middle - reach, middle + reach]) / lead
    return np.where(lead <= 0, [[-np.inf], [np.inf]], ends)


def _relative_covariances(
    uncertainty: Uncertainty, found: Estimates, shared: Array, reference: int
) -> Array:
    """Return the covariance of each group's value with the reference's, over the latter squared.

    Two groups' estimates are correlated only through the shared parameters.
    """
    of_shared = np.nan_to_num(uncertainty.root[:, shared])
    scale = np.linalg.norm(of_shared[reference], axis=1)
    of_shared = of_shared[:, scale > 0] / scale[scale > 0, None]
    relative = np.einsum("gp,gpk->gk", found.slopes / found.value[reference], uncertainty.root)
    with_shared = np.einsum("gsk,gk->gs", of_shared, relative)
    among_shared = of_shared[reference] @ of_shared[reference].T
    return with_shared @ np.linalg.pinv(among_shared, hermitian=True) @ with_shared[reference]
