"""What is kept of each group's fit, and the quantities that follow from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Curve
from steadfit.formula.inference.covariance import Uncertainty
from steadfit.formula.inference.goodness import Quality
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
    slopes: Array  # (groups, p): by each free parameter


@dataclass(frozen=True)
class Fits:
    """The fits of all groups. Each array runs along them, with NaN for one that was not fitted."""

    params: Array  # (groups, p)
    ranges: Array  # (groups, columns, 2): the least and greatest value of each
    uncertainty: Uncertainty
    quality: Quality
    #: Whether a group's profile can say more than its standard errors do.
    has_profile: Array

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
