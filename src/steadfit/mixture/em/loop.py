"""The expectation-maximisation loop, for a sample, a table in memory or one on a cluster."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steadfit.core.compute.threads import stop_if_cancelled
from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments, StandardisedRows
from steadfit.mixture.em.prior import Prior
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.family import NO_INDEPENDENT, IndependentColumns
from steadfit.mixture.families.gaussians import Gaussians


@dataclass(frozen=True, eq=False)
class Regularisation:
    """Holds the regularisation that keeps a covariance from collapsing.

    In standardised units, the variances `added` (d,) go on its diagonal, which is then held
    `at_least` so high. `quantisation` (d,) is the variance of rounding. The families in
    `independent` have priors of their own.
    """

    prior: Prior
    added: Array | float
    at_least: Array | float
    quantisation: Array | None = None
    independent: IndependentColumns = NO_INDEPENDENT


@dataclass(frozen=True, eq=False)
class EmRun:
    """Holds where EM ended, the moments that led there, and each step's mean log-likelihood."""

    mixture: Gaussians
    moments: Moments
    history: list[float]
    converged: bool


def m_step(
    form: CovarianceForm, moments: Moments, regularisation: Regularisation, dof: float = math.inf
) -> Gaussians:
    """Run the M-step: return the regularised mixture that best fits an E-step's moments."""
    covariances = regularisation.prior.covariances(form, moments)
    variances = form.variances(covariances)
    raised = np.maximum(regularisation.added, regularisation.at_least - variances)
    covariances = form.constrain(covariances + form.of_variances(raised), moments.counts)
    weights, quantisation = moments.counts / moments.total, regularisation.quantisation
    natural_params = None
    if moments.stat_sums is not None:
        natural_params = regularisation.independent.natural_params(moments.stat_sums)
    return Gaussians(form, weights, moments.means, covariances, dof, quantisation, natural_params)


def run_em(
    data: StandardisedRows,
    mixture: Gaussians,
    regularisation: Regularisation,
    tol: float,
    max_iter: int,
    limit: float = math.inf,
    previous: float = -math.inf,
    on_step: Callable[[int, float], None] | None = None,
) -> EmRun:
    """Run EM until the mean log-likelihood changes by less than `tol`, as scikit-learn does.

    Rows at a squared distance of `limit` from every component are skipped. `previous` is the mean
    log-likelihood of an earlier run that this one continues.
    """
    history: list[float] = []
    converged = False
    moments = data.moments(mixture, limit)
    for step in range(1, max_iter + 1):
        stop_if_cancelled()
        if step > 1:
            moments = data.moments(mixture, limit)
        mixture = m_step(mixture.form, moments, regularisation, mixture.dof)
        history.append(moments.log_likelihood / moments.total)
        change, previous = history[-1] - previous, history[-1]
        if on_step:
            on_step(step, change)
        if converged := abs(change) < tol:
            break
    return EmRun(mixture, moments, history, converged)
