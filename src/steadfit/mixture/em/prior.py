"""The prior on the covariances, and the evidence (marginal likelihood) by which fits are compared.

A covariance estimated from few rows is noisy or singular, so it is shrunk at two levels. Each
component's covariance is shrunk toward the pooled covariance of all components, and the pooled
covariance toward its diagonal. Both priors are inverse Wishart, with a *strength* that counts
imaginary rows and is chosen by empirical Bayes. So clusters that are alike, or have few rows, get
nearly the same shape, while a cluster that plainly differs is hardly shrunk.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from steadfit.core.compute.compiling import kernel, optimise_for_size
from steadfit.core.types import Array
from steadfit.mixture.em.e_step import Moments
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians

# The grid of strengths. The weakest let a cluster be a thousand times narrower than the rest.
_STRENGTHS = 2.0 ** np.r_[-20:-2:3, -2:8, 8:15:2]
# An atypical component may take its own strength, up to `_WEAK`, at this cost in log evidence.
_WEAK, _EXCEPTION_COST = 0.05, 5.0
_N_WEAK = int((_STRENGTHS <= _WEAK).sum())
# The evidence is flat around its best strength, and the stronger side gives steadier boundaries.
_FINAL_STRENGTH_FACTOR = 2.0
# The search's prior may be strong. The final fit's is capped at this many rows for each column.
_MOST_ROWS_A_COLUMN = 4.0
# This is so many rows that nothing but the pooled covariance counts.
_TIED_STRENGTH = 1e12
# This standardised variance keeps a column in which no cluster varies from dividing by zero.
LEAST_POOLED_VARIANCE = 1e-24


@dataclass(frozen=True, eq=False)
class Prior:
    """An inverse Wishart prior for covariance shrinkage, so that none is noisy or singular.

    Component c is fitted as if it had `pooled_strength[c]` more rows with the pooled covariance.
    The pooled covariance is fitted as if it had `diagonal_strength` more rows with no correlation.
    """

    pooled_strength: Array
    diagonal_strength: float

    def for_model(self, d: int, row_weight: float) -> "Prior":
        """Return the prior for the final fit, given this prior that was learned on the sample.

        The pooled strengths are raised, all strengths are capped at a few rows for each of d
        columns, and `row_weight` converts them from observations to the table's weights.
        """
        most = _MOST_ROWS_A_COLUMN * d
        pooled = np.minimum(_FINAL_STRENGTH_FACTOR * self.pooled_strength, most)
        return Prior(pooled * row_weight, min(self.diagonal_strength, most) * row_weight)

    def covariances(self, form: CovarianceForm, moments: Moments) -> Array:
        """Return each component's covariance, shrunk toward the pooled covariance."""
        counts, scatter = moments.counts, moments.scatter
        if not self.pooled_strength.any():
            return form.constrain(scatter / form.by_component(counts), counts)
        whole, rows = scatter.sum(axis=0), moments.total
        diagonal = _diagonal_target(form, whole, rows)
        pooled = _pooled_covariance(form, whole, diagonal, rows, self.diagonal_strength)
        strengths = form.by_component(self.pooled_strength)
        shrunk = (scatter + strengths * pooled) / (form.by_component(counts) + strengths)
        return form.constrain(shrunk, counts)


def _pooled_covariance(
    form: CovarianceForm, scatter: Array, diagonal: Array, rows: float, strength: float
) -> Array:
    return form.constrain_one((scatter + strength * diagonal) / (rows + strength))


def _diagonal_target(form: CovarianceForm, scatter: Array, rows: float) -> Array:
    diagonal = form.uncorrelated(scatter / rows)
    diagonal += form.of_variances(np.full(len(scatter), LEAST_POOLED_VARIANCE))
    return form.constrain_one(diagonal)


def learn_prior(form: CovarianceForm, moments: Moments) -> tuple[Prior, float]:
    """Choose the prior's strengths by empirical Bayes. Return the prior and its log evidence.

    From a fixed grid, it takes the strengths that give the scatters the highest marginal
    likelihood: first for the pooled covariance, and then for the components. Here and in
    `occam_factor`, the normal density's 2 pi is left out.
    """
    freedom = np.maximum(moments.counts - 1, 0)  # each mean uses up one degree of freedom
    rows, scatter = max(freedom.sum(), 1e-9), moments.scatter.sum(axis=0)
    factor = form.factors(diagonal := _diagonal_target(form, scatter, rows))
    spectrum, repeats = form.spectra(scatter[None], factor)
    tied = _wishart_evidence(spectrum, repeats, np.array([rows]))[:, 0]
    best = _STRENGTHS[at := tied.argmax()]
    evidence = tied[at] - 0.5 * rows * form.log_determinants(factor)
    if form.shared or len(freedom) == 1:
        return Prior(np.full(len(freedom), _TIED_STRENGTH), best), float(evidence)
    # The pooled covariance is shrunk toward its diagonal by at least a row a column. Its thinnest
    # directions are the least certain, and would otherwise decide the clusters.
    least = _STRENGTHS[_STRENGTHS[:-1].searchsorted(moments.means.shape[1])]
    softened = max(best, least * form.widens_thin_axes)
    if softened > best:
        fit = partial(_pooled_log_likelihood, spectrum, repeats, rows)
        evidence += fit(softened) - fit(best)
    pooled = _pooled_covariance(form, scatter, diagonal, rows, softened)
    spectra, _ = form.spectra(moments.scatter, form.factors(pooled))
    gains = _wishart_evidence(spectra, repeats, freedom) + 0.5 * spectra.sum(axis=(1, 2))
    pooled_strength, gain = _choose_strengths(gains)
    return Prior(pooled_strength, softened), float(evidence + gain)


def _pooled_log_likelihood(spectrum: Array, repeats: int, rows: float, strength: float) -> float:
    """Return the rows' log-likelihood, up to a constant, under the shrunk pooled covariance.

    `spectrum` holds the eigenvalues of the pooled scatter, whitened by the shrinkage target.
    """
    pooled = (spectrum / repeats + strength) / (rows + strength)
    return -0.5 * float((rows * repeats * np.log(pooled) + spectrum / pooled).sum())


def _choose_strengths(gains: Array) -> tuple[Array, float]:
    """Return each component's prior strength, and the total gain in log evidence.

    `gains` (strengths, k) is each component's gain at each strength on the grid. The components
    share one strength, but a component unlike the rest may take a weak strength at a fixed cost.
    """
    weak = gains[:_N_WEAK]
    alone = weak.max(axis=0) - _EXCEPTION_COST
    totals = np.logaddexp(gains, alone).sum(axis=1)
    common = totals.argmax()
    chosen = np.where(gains[common] >= alone, common, weak.argmax(axis=0))
    return _STRENGTHS[chosen], float(totals[common])


def _wishart_evidence(spectra: Array, repeats: int, rows: Array) -> Array:
    """Return the log marginal likelihood (strengths, k) of scatters with these eigenvalues.

    The prior is an inverse Wishart whose mean is the identity.
    """
    out = np.empty((len(_STRENGTHS), len(rows)))
    _fill_evidence(np.ascontiguousarray(spectra), repeats * rows, repeats * _STRENGTHS, out)
    return out


@kernel
def _fill_evidence(spectra: Array, rows: Array, strengths: Array, out: Array) -> None:
    optimise_for_size()
    k, blocks, size = spectra.shape
    for s in range(len(strengths)):
        before, gammas_before = (strengths[s] + size + 1) / 2, 0.0
        for j in range(size):
            gammas_before += math.lgamma(before - j / 2)
        for c in range(k):
            after, gammas, logs = before + rows[c] / 2, -gammas_before, 0.0
            for j in range(size):
                gammas += math.lgamma(after - j / 2)
                for block in range(blocks):
                    logs += math.log1p(spectra[c, block, j] / strengths[s])
            constant = gammas - rows[c] / 2 * size * math.log(strengths[s] / 2)
            out[s, c] = blocks * constant - after * logs


def occam_factor(mixture: Gaussians, moments: Moments) -> float:
    """Return the log Occam factor: the log evidence minus the log-likelihood.

    This is the Bayesian penalty for the mixture's complexity. The parameters are integrated out
    with the responsibilities held fixed. The prior of each mean is as broad as the whole sample.
    """
    form, counts, total = mixture.form, moments.counts, moments.total
    squares = (form.precisions(mixture.factors) * moments.scatter).sum()
    fitted = -0.5 * float(np.sum(counts * form.log_determinants(mixture.factors)) + squares)
    offsets = moments.means - counts @ moments.means / total
    whole = (form.by_component(counts / total) * (mixture.covariances + form.outer(offsets))).sum(0)
    whole += form.of_variances(1e-12 * form.variances(whole))
    factor = form.factors(whole)
    mean_costs = form.log_determinants(factor) + (form.whiten(factor, offsets) ** 2).sum(axis=1)
    means = np.minimum(counts, 1) @ mean_costs + mixture.d * np.log(np.maximum(counts, 1)).sum()
    weights = (mixture.k - 1) * math.log(max(total, 1))
    return float(learn_prior(form, moments)[1] - 0.5 * (means + weights) - fitted)
