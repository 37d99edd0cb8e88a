"""What is kept of each group's fit, and the quantities that follow from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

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
from steadfit.formula.noise.life import NOISE_SCALE
from steadfit.formula.search.structure import natural_sizes
from steadfit.formula.solvers.records import select_groups

# A true minimum seldom has errors of so many times the values, together with such a correlation.
_LOST, _TIED = 100, 0.9999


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
    #: For life data, the covariances (groups, p + 1) of the log of the noise's scale with each
    #: parameter and with itself. Any other fit has no columns.
    scale_covariance: Array

    def __len__(self) -> int:
        return len(self.params)

    @cached_property
    def fitted(self) -> Array:
        return ~np.isnan(self.quality.rss)

    def runaway(self, curve: Curve) -> Array:
        """Return the parameters (groups, p) that run off together, towards a limit of the formula.

        Their errors dwarf their values, and each is all but fully correlated with another.
        """
        uncertainty = self.uncertainty
        lost = uncertainty.stderr > _LOST * np.abs(self.params)
        if np.count_nonzero(lost):
            groups = np.flatnonzero(lost.any(axis=1))
            sizes = natural_sizes(curve, self.params[groups], self.ranges[groups])
            far = uncertainty.stderr[groups] > _LOST * sizes
            tied = np.abs(select_groups(uncertainty, groups).correlation) > _TIED
            tied &= lost[groups, None] & far[..., None] & ~np.eye(lost.shape[1], dtype=bool)
            lost[groups] = tied.any(axis=1) | tied.any(axis=2)
        return lost

    def estimates(self, curve: Curve, node: Node) -> Estimates:
        """Evaluate an expression of the free parameters, with its error by the delta method."""
        names = curve.parameters
        if node.op == "parameter" and not curve.given[index := names.index(node.name)]:
            slopes = np.zeros(self.params.shape)
            slopes[:, index] = 1
            return Estimates(self.params[:, index], self.uncertainty.stderr[:, index], slopes)
        named, blank = curve.by_name(self.params), np.where(self.fitted, 0.0, np.nan)
        scale, nodes = {NOISE_SCALE.name: self.quality.noise}, gradient(node, [NOISE_SCALE, *names])
        value, by_scale, *each = (evaluate(n, named, scale) + blank for n in (node, *nodes))
        slopes = np.reshape(each, (len(names), len(self))).T * ~curve.given
        stderr = self.uncertainty.delta_method(slopes) if node.parameters else blank
        if node.varies:
            with_scale = np.vecdot(slopes, self.scale_covariance[:, :-1])
            stderr = self.with_scale_error(stderr, with_scale, by_scale)
        return Estimates(value, np.where(np.isfinite(value), stderr, np.nan), slopes)

    def with_scale_error(
        self, stderr: Any, covariance: Array, slope: Array, groups: Any = slice(None)
    ) -> Array:
        """Return the error of a quantity that also has this `slope` in the noise's scale.

        `stderr` is its error by the parameters, and `covariance` is theirs with the scale's log.
        """
        slope, variance = slope * self.quality.noise[groups], self.scale_covariance[groups, -1]
        return np.sqrt(stderr**2 + 2 * slope * covariance + slope**2 * variance)

    @np.errstate(all="ignore")
    def life_interval(self, curve: Curve, node: Node, level: float) -> Array:
        """Return the intervals (groups, 2) of a positive quantity that holds the noise's scale."""
        value, stderr, slopes = self.estimates(curve, node)
        scale = {NOISE_SCALE.name: self.quality.noise}
        slope = evaluate(gradient(node, [NOISE_SCALE])[0], curve.by_name(self.params), scale)
        parts = stderr, np.vecdot(slopes, self.scale_covariance[:, :-1]), slope
        of_log = [part / value for part in parts]
        return (value * self.life_factors(of_log, slice(None), level, not node.parameters)).T

    def life_factors(
        self, of_log: list[Array], groups: Array | slice, level: float, is_shape: bool = False
    ) -> Array:
        """Return the factors (2, n) that turn a life or a shape into the ends of its interval.

        `of_log` holds its logarithm's whole error, and then the `covariance` and `slope` of
        `with_scale_error`. The scale has a χ² interval, as it is skewed and too small with few
        failures. That is joined to the error at a known scale, as in Zou and Donner (2008).
        """
        (error, covariance, slope), variance = of_log, self.scale_covariance[:, -1]
        slope = slope * self.quality.noise[groups] + covariance / variance[groups]
        dof, spent = self.uncertainty.dof, self.quality.n_rows - self.quality.residual_dof
        size, kept = 1 / (2 * variance), dof / (dof + spent)
        tails = np.array([[1 - level], [1 + level]]) / 2
        ratios = np.sqrt(size / special.chdtri(size * kept, tails))[:, groups]
        moves = np.sort(slope * (np.log(ratios) if is_shape else ratios - 1), axis=0)
        rest = np.sqrt(np.maximum(error**2 - slope**2 * variance[groups], 0) / kept[groups])
        reach = np.hypot(moves, self.uncertainty.quantile(level)[groups] * rest)
        return np.exp(reach * [[-1], [1]])

    @np.errstate(all="ignore")
    def wald_interval(self, found: Estimates, level: float, logarithmic: bool = False) -> Array:
        """Return the Wald interval value ± t·stderr, (groups, 2), on a linear or a log scale."""
        half = np.where(found.stderr == 0, 0, self.uncertainty.quantile(level) * found.stderr)
        value, reach = found.value[:, None], np.outer(half, [-1, 1])
        return np.sort(value * np.exp(reach / value)) if logarithmic else value + reach

    def transformed_interval(self, curve: Curve, node: Node, own: Array, ends: Array) -> Array:
        """Return the intervals (groups, 2) of an expression of the one parameter that `own` marks.

        They are its values at the `ends` of that parameter's intervals. They are NaN where the
        expression turns back or has a pole between those ends.
        """
        (slope,) = gradient(node, curve.named(own))
        points = [np.where(own, end[:, None], self.params) for end in ends.T]
        named = curve.by_name(np.array([points[0], self.params, points[1]]).swapaxes(0, 1))
        blank = np.where(np.isnan(ends).any(axis=1), np.nan, np.zeros((3, 1)))
        values, slopes = (evaluate(one, named, {}) + blank for one in (node, slope))
        with np.errstate(all="ignore"):
            rising = np.sign(slopes[1])
            is_monotonic = (np.diff(values, axis=0) * rising > 0) & ~(slopes[::2] * rising < 0)
        return np.where(is_monotonic.all(axis=0)[:, None], np.sort(values[::2].T), np.nan)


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
            # Errors that dwarf the values cancel to nothing but rounding error.
            is_known = (ratio > 0) & (own + of_base < (_LOST * ratio) ** 2)
            ends = np.where(is_known, ratio * np.exp([-reach, reach]), np.nan)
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
