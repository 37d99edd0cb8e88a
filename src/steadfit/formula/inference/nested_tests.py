"""The test of a fit against a larger one that contains it: the F-test, or the likelihood ratio.

Both assume that the cost weights the rows rightly. Where the errors allow for other noise, such as
uneven, correlated or overdispersed noise, the statistic gets Rao and Scott's correction.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from steadfit.core.text import number
from steadfit.core.types import Array
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.specification import Specification

LIKELIHOOD_RATIO = "likelihood ratio"


class NestedTest(NamedTuple):
    """A test of a smaller fit against a larger one. A small `p` says that the larger is needed."""

    #: Either "F", or `LIKELIHOOD_RATIO`, whose statistic is χ² and whose `df2` is infinite.
    kind: str
    statistic: float
    df1: float
    df2: float
    p: float

    @classmethod
    def of(cls, rise: float, df1: float, df2: float = np.inf) -> Self:
        """Return the test of a `rise` in cost, in units of a variance that is known on `df2`."""
        rise, df1, df2 = max(float(rise), 0.0), float(df1) if df1 > 0 else np.nan, float(df2)
        if df2 == np.inf:
            return cls(LIKELIHOOD_RATIO, rise, df1, df2, float(special.chdtrc(df1, rise)))
        return cls("F", rise / df1, df1, df2, float(special.fdtrc(df1, df2, rise / df1)))

    def text(self) -> str:
        if self.kind != LIKELIHOOD_RATIO:
            return FTest(*self[1:]).text()
        return f"χ²({number(self.df1)}) = {number(self.statistic, 3)}, p = {number(self.p, 2)}"


def wald_test(larger: Fits, contrasts: Array, gaps: Array) -> NestedTest:
    """Test that some `contrasts` (k, p) of shared parameters, which are at `gaps` (k,), are zero.

    A robust loss needs this test, as its scale is not the one of greatest likelihood.
    """
    group = larger.fitted.argmax()
    roots = contrasts @ np.nan_to_num(larger.uncertainty.root[group])
    scale = np.where(lengths(roots) > 0, lengths(roots), np.inf)
    scores, _, rank, _ = np.linalg.lstsq(roots / scale[:, None], gaps / scale, 1e-8)
    return NestedTest.of(scores @ scores, rank, larger.uncertainty.dof[group])


def is_least_squares(spec: Specification) -> bool:
    """Return whether a fit's weights are all given, so that sums of squares compare."""
    return spec.loss.is_plain and not spec.has_own_levels


@np.errstate(all="ignore")
def nested_test(
    spec: Specification, smaller: Fits, larger: Fits, contrasts: Array, df: float
) -> NestedTest:
    """Test the `df` restrictions that turn the `larger` fit, of `spec`, into the `smaller`.

    Both have the same rows and loss. The rows of `contrasts` (k, p) span the combinations of the
    larger fit's parameters that are restricted.
    """
    own, errors = larger.fitted, larger.uncertainty
    rise = np.nansum(smaller.quality.deviance) - np.nansum(larger.quality.deviance)
    variances, dof = np.ones(own.sum()), np.nansum(larger.quality.residual_dof)
    is_scaled = is_least_squares(spec) and np.isfinite(errors.dof[own]).any()
    if is_least_squares(spec):
        rise = np.nansum(smaller.quality.cost) - (cost := np.nansum(larger.quality.cost))
        variances = np.nan_to_num(errors.variance[own])
    if np.array_equal(errors.root, errors.textbook_root, equal_nan=True):
        return NestedTest.of(rise / cost * dof, df, dof) if is_scaled else NestedTest.of(rise, df)
    # The rise is a sum of χ² variables, each weighted by a design effect: the ratio of a
    # contrast's variance to the textbook one.
    plain, robust = (contrasts @ np.nan_to_num(r[own]) for r in (errors.textbook_root, errors.root))
    scale = np.where(lengths(plain) > 0, lengths(plain), np.inf)[..., None]
    whiten = np.linalg.pinv(plain / scale, 1e-8)
    roots = whiten @ (robust / scale) * np.sqrt(variances)[:, None, None]
    count, total = np.sum((whiten @ (plain / scale)) ** 2), np.sum(roots**2)
    share = round(min(total**2 / np.sum((roots.mT @ roots) ** 2) / count, 1), 9)  # Satterthwaite's.
    share = max(share, 1 / max(df, 1))
    # Groups that share one estimate of the noise each hold all of its degrees of freedom.
    of_noise = (np.nansum if np.ptp(larger.quality.noise[own]) else np.min)(errors.dof[own])
    dof = min(dof, of_noise) if np.isfinite(errors.dof[own]).any() else np.inf
    return NestedTest.of(rise * share * count / total, df * share, dof)
