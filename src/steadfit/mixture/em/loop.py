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
    """Holds the prior and the variance floors that keep a covariance from collapsing.

    Each variance is raised by `added` (d,), and to no less than `at_least`, in standardised units.
    `quantisation` (d,) is the variance of rounding. `independent` holds the non-Gaussian columns'
    families, which carry their own priors.
    """

    prior: Prior
    added: Array | float
    at_least: Array | float
    quantisation: Array | None = None
    independent: IndependentColumns = NO_INDEPENDENT


@dataclass(frozen=True, eq=False)
class EmRun:
    """Holds EM's final mixture, its last E-step's moments, and each step's mean log-likelihood."""

    mixture: Gaussians
    moments: Moments
    history: list[float]
    converged: bool


def m_step(
    form: CovarianceForm, moments: Moments, regularisation: Regularisation, dof: float = math.inf
) -> Gaussians:
    """Run the M-step: return the maximum a posteriori mixture for an E-step's moments.

    A component's weight is its share of the counts, and its mean is the rows' weighted mean. Its
    covariance is its scatter per row, shrunk by the prior, floored, and constrained to `form`.
    """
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
    """Run expectation-maximisation until the mean log-likelihood changes by less than `tol`.

    The E-step computes the rows' membership probabilities, and the M-step refits the components to
    the rows so weighted. Rows at a squared distance of `limit` or more from every component are
    skipped. `previous` is the last mean log-likelihood of a run that is being continued.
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
