"""Rao and Scott's correction of the F-test that groups have the same values, for any noise.

The extra sum of squares is a weighted sum of χ² variables of one degree of freedom. The weights are
the variances, under the true noise, of contrasts between the groups that even noise would make
orthonormal. Their mean is the statistic's scale, and their spread lowers its degrees of freedom.
"""

import numpy as np
from scipy import special

from steadfit.core.types import Array
from steadfit.formula.inference.covariance import Uncertainty, lengths
from steadfit.formula.inference.replicates import FTest
from steadfit.formula.solvers.least_squares import covariance_roots


def corrected_test(test: FTest, assumed: float, separate: Uncertainty, shared: Array) -> FTest:
    """Return the `test` of the `shared` (p,) parameters, which `assumed` even noise of a variance.

    `separate` has the errors of the groups' own fits, which allow for the noise that is there.
    """
    unit = separate.textbook_root / np.sqrt(separate.variance)[:, None, None]
    unit, root = (np.nan_to_num(one[:, shared]) for one in (unit, separate.root / np.sqrt(assumed)))
    scale = np.where(lengths(unit) > 0, lengths(unit), np.inf)
    whiten = np.linalg.pinv(unit / scale[..., None]) / scale[:, None]
    common = whiten @ covariance_roots((whiten.mT @ whiten).sum(axis=0)[None])[0]
    count, _ = _weight_sums(whiten @ unit, common)
    total, squares = _weight_sums(whiten @ root, common)
    f = test.f * count / total
    df1 = test.df1 * round(min(total**2 / squares / count, 1), 9)  # This is Satterthwaite's.
    df2 = min(test.df2, separate.dof.min())
    p = special.fdtrc(df1, df2, f) if df2 < np.inf else special.chdtrc(df1, f * df1)
    return FTest(float(f), float(df1), float(df2), float(p)) if p >= 0 else test


def _weight_sums(roots: Array, common: Array) -> tuple[float, float]:
    """Return the sum of the contrasts' variances and of their squares, in time linear in groups.

    `roots` (groups, p, p) are those of the whitened estimates' covariances. `common` (groups, p, s)
    is an orthonormal basis of the directions in which all groups move alike.
    """
    own, along = roots.mT @ roots, roots.mT @ common
    pooled = (along.mT @ along).sum(axis=0)
    squares = np.sum(own**2) - 2 * np.sum(along * (own @ along)) + np.sum(pooled**2)
    return np.sum(roots**2) - np.trace(pooled), squares
