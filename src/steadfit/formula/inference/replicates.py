"""The lack-of-fit F-test: does the curve miss the replicates' means by more than they scatter?"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from steadfit.core.text import number
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.residuals import Residuals

_IDENTICAL = 1e-20  # Replicates whose pure error is this share of the lack of fit are copies.
_LEAST_DOF = 0.5  # On nearly no degrees of freedom, any F at all would be significant.


class FTest(NamedTuple):
    """An F-test. Each field is one number, or one for each group. With no test, `p` is NaN."""

    f: Any
    df1: Any
    df2: Any
    p: Any

    def text(self) -> str:
        degrees = f"{number(self.df1)}, {'∞' if self.df2 == np.inf else number(self.df2)}"
        return f"F({degrees}) = {number(self.f, 3)}, p = {number(self.p, 2)}"


def f_test(extra: Array, df1: Array, rest: Array, df2: Array) -> FTest:
    """Return the F-test of an `extra` sum of squares against the residual one, `rest`."""
    with np.errstate(all="ignore"):
        f = np.where((df1 > 0) & (df2 > 0), np.maximum(extra, 0) / df1 / (rest / df2), np.nan)
    return FTest(f, df1, df2, special.fdtrc(df1, df2, f))


def lack_of_fit_f_test(residuals: Residuals, n_parameters: Array) -> FTest:
    """Return each group's F-test of the lack-of-fit sum of squares against the pure error.

    Replicates are rows that agree in every column, and pure error is their scatter about their own
    mean. There is no test under a loss whose weights hide that scatter, and rows near a limit are
    left out, as it cuts their scatter short.
    """
    order, fresh = find_replicates(residuals.problem.batch)
    if np.count_nonzero(fresh) == len(fresh) or not residuals.loss.keeps_scatter:
        return FTest(*np.full((4, len(residuals.params)), np.nan))
    if residuals.loss.censoring:
        root, _ = covariance_roots(residuals.normal_equations.curvature)
        residuals = residuals.away_from_limits()
        # The rows that are left pay for the parameters only as far as they determine them.
        leverage = np.linalg.trace(root.mT @ residuals.normal_equations.curvature @ root)
        n_parameters = np.fmin(n_parameters, leverage)
        order, fresh = find_replicates(residuals.problem.batch)
    batch = residuals.working.batch
    distinct = batch.group_sum(fresh.astype(np.intp))
    ordered, sets = residuals.weighted[order], np.cumsum(fresh) - 1
    weight = np.ones(batch.n_rows) if batch.weight is None else batch.weight[order]
    means = np.bincount(sets, weight * ordered) / np.bincount(sets, weight**2)
    common = weight * means[sets]
    between, pure = batch.group_sum(common**2), batch.group_sum((ordered - common) ** 2)
    pure[pure <= _IDENTICAL * between] = np.nan
    dof = distinct - n_parameters
    return f_test(np.where(dof < _LEAST_DOF, np.nan, between), dof, pure, batch.sizes - distinct)


def find_replicates(batch: Batch) -> tuple[Array | slice, Array]:
    """Return an order that brings replicates together, and which rows in it begin a new set."""
    keys = [*batch.x, *([] if batch.responses is None else [batch.responses])]
    order = np.lexsort([*keys, batch.row_groups]) if len(batch.x) > 1 else batch.along(0)
    fresh = np.zeros(batch.n_rows, bool)
    for values in keys:
        ordered = values[order]
        fresh[1:] |= ordered[1:] != ordered[:-1]
    fresh[batch.edges[:-1]] = True
    return order, fresh
