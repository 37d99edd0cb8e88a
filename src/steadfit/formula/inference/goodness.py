"""How well a fit describes its rows, from one pass over them."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from steadfit.core.data.chunks import Rows, add_fields
from steadfit.core.metrics import percentile_error, relative_errors
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch
from steadfit.formula.noise.losses import Loss, Robust
from steadfit.formula.specification import Specification

OUTLIER_SCALES = 4.0  # Normal noise goes this far once in 16,000 rows.
_MOST_OUTLIERS = 1000  # That are listed. All are counted.


class Totals(NamedTuple):
    """Sums over the rows."""

    outliers: Array  # The labels of the first of them.
    n_outliers: int
    rss: float
    pearson: float  # Of squared residuals, each times its weight under the loss.
    shifted: float  # Of y − shift, which keeps the next from cancelling.
    shifted_squares: float
    relative_errors: float
    variances: float  # Of 1 / weight².
    log_factors: float  # What the log-likelihood has that does not depend on the residuals.
    robust: Array  # Of ψ², of the weight ψ/r and of dψ/dr, where ψ is half the loss's slope.


@dataclass(frozen=True)
class Quality:
    """Sums of squares are on the left side's scale, and relative errors in the target's units."""

    n_rows: int
    dof: int
    rss: float
    r2: float
    rmse: float
    mape: float
    percentile_80: float
    percentile_90: float
    aic: float
    aicc: float
    bic: float
    #: χ² or the deviance, and the chance of one so large. NaN unless the noise's size is known.
    goodness: float
    p_value: float
    #: The standard deviation of a new reading of weight 1, before it grows with the curve.
    noise: float
    #: The weight of a reading whose own is not known.
    usual_weight: float
    n_outliers: int
    outliers: list[int]


def add_up(rows: Rows, spec: Specification, loss: Loss, params: Array, shift: float) -> Totals:
    return rows.sum(partial(_chunk_totals, spec, loss, params, shift), _add_totals)


def _chunk_totals(
    spec: Specification,
    loss: Loss,
    params: Array,
    shift: float,
    x: Array,
    y: Array,
    w: Array,
    labels: Array,
) -> Totals:
    f = spec.curve.values(params, x.T)
    w = w[:1] if (w == w[:1]).all() else w  # Equal weights need no arithmetic by row.
    with np.errstate(all="ignore"):
        residuals, shifted, weights = y - f, y - shift, loss.weights(y, f, w)
        weighted = residuals * weights
        observed, predicted = spec.in_target_units(y, x.T), spec.in_target_units(f, x.T)
        outliers, robust = labels[:0], np.zeros(3)
        if isinstance(loss, Robust):
            bends = loss.bends(y, f, w)
            outliers = labels[bends * loss.bend > OUTLIER_SCALES]
            robust = robust_terms(loss, y, f, w).sum(axis=1)
        if loss.sets_variance:
            log_factors = np.sum((special.xlogy(y, y) - y - special.gammaln(y + 1)) * w**2)
        else:
            # With the stretch, likelihoods compare across left sides such as y and log(y).
            stretch = spec.stretch(observed, x.T) if spec.equation.transformed else 1
            log_factors = _sum_of_rows(np.log(weights * stretch / math.sqrt(2 * math.pi)), len(y))
        return Totals(
            outliers[:_MOST_OUTLIERS],
            len(outliers),
            residuals @ residuals,
            weighted @ weighted,
            shifted.sum(),
            float(shifted @ shifted),
            relative_errors(observed, predicted).sum() if len(y) else 0.0,
            _sum_of_rows(w**-2, len(y)),
            log_factors,
            robust,
        )


def _sum_of_rows(values: Array, n_rows: int) -> float:
    """The sum of one value for each row, or of one value that stands for them all."""
    return float(values.sum() * (n_rows if len(values) == 1 else 1))


def robust_terms(loss: Robust, y: Array, f: Array, w: Any) -> Array:
    """Each row's ψ², ψ/r and dψ/dr, shape (3, n)."""
    bends = loss.bends(y, f, w)
    return np.array([((y - f) * w * loss.say(bends)) ** 2, loss.say(bends), loss.curvature(bends)])


def _add_totals(first: Totals, second: Totals) -> Totals:
    outliers = np.concatenate([first.outliers, second.outliers])[:_MOST_OUTLIERS]
    return Totals(outliers, *add_fields(first[1:], second[1:]))


def residual_variance(totals: Totals, loss: Loss, n_rows: int, rank: int) -> float:
    """What multiplies (JᵀWJ)⁻¹ to give the covariance. For a robust loss, Huber's (1981) form."""
    if n_rows <= rank:
        return math.nan
    if not isinstance(loss, Robust):
        return totals.pearson / (n_rows - rank)
    return float(huber_variance(totals.robust, n_rows, rank))


def huber_variance(sums: Array, n_rows: Any, rank: Any) -> Any:
    """From the sums of `robust_terms`, of one fit or of each group."""
    influence, say, curvature = sums / n_rows
    correction = 1 + rank / n_rows * (1 - curvature) / curvature
    return correction**2 * influence * n_rows / (n_rows - rank) * say / curvature**2


def quality_of(
    totals: Totals,
    spec: Specification,
    loss: Loss,
    sample: Batch,
    params: Array,
    *,
    cost: float,
    n_rows: int,
    rank: int,
) -> Quality:
    """The percentiles come from the `sample`, which is every row unless there are very many."""
    observed = spec.in_target_units(sample.y, sample.x)
    predicted = spec.in_target_units(spec.curve.values(params, sample.x), sample.x)
    dof, known = n_rows - rank, spec.variance_known
    counted = rank + (not known)  # An estimated variance is a parameter too.
    with np.errstate(all="ignore"):
        spread = totals.shifted_squares - totals.shifted**2 / n_rows
        misfit = cost if known else n_rows * (np.log(totals.pearson / n_rows) + 1)
        deviance = math.nan if isinstance(loss, Robust) else misfit - 2 * totals.log_factors
        spare = n_rows - counted - 1
        variance = 1.0 if known else residual_variance(totals, loss, n_rows, rank)
        return Quality(
            n_rows=n_rows,
            dof=dof,
            rss=float(totals.rss),
            r2=float(1 - totals.rss / spread) if spread > 0 else math.nan,
            rmse=math.sqrt(totals.rss / n_rows),
            mape=float(totals.relative_errors / n_rows),
            percentile_80=percentile_error(observed, predicted, 80),
            percentile_90=percentile_error(observed, predicted, 90),
            aic=float(deviance + 2 * counted),
            aicc=float(deviance + 2 * counted * n_rows / spare) if spare > 0 else math.nan,
            bic=float(deviance + counted * math.log(n_rows)),
            goodness=cost if known else math.nan,
            p_value=float(special.chdtrc(dof, cost)) if known and dof > 0 else math.nan,
            noise=loss.scale if isinstance(loss, Robust) and dof > 0 else math.sqrt(variance),
            usual_weight=float(np.sqrt(n_rows / totals.variances)),
            n_outliers=totals.n_outliers,
            outliers=totals.outliers.tolist(),
        )


def outlier_labels(quality: Quality, head: pd.DataFrame) -> list[Any]:
    """The outliers by the table's own index. The rows carry it only if it is a number."""
    if head.index.dtype.kind == "i" or max(quality.outliers, default=0) >= len(head):
        return quality.outliers
    return list(head.index[quality.outliers])
