"""The prior on the covariances, and the evidence by which it and rival fits are judged.

Each component's covariance is drawn toward the one pooled over all components, and that one toward
its own diagonal. Both pulls are inverse Wishart priors whose strength, in rows, is the one with the
highest marginal likelihood. So clusters that are alike, or have few rows, share their shape, while
a cluster that plainly differs keeps its own. All of it is in the data's scale.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from steadfit.mixture.components import Mixture
from steadfit.mixture.forms import Form
from steadfit.mixture.kernels import Array
from steadfit.mixture.passes import Moments

# The strengths on offer. The weakest let a cluster be a thousand times narrower than the rest.
_STRENGTHS = 2.0 ** np.r_[-20:-2:3, -2:8, 8:15:2]
# The prior chance that a component is unlike the others, and needs a strength of its own.
_ODD_ONE_OUT = 0.1
# So many rows that nothing but the pooled covariance counts.
_TIED_STRENGTH = 1e12
# In the frame. It keeps a column in which no cluster varies from dividing by zero.
_LEAST_VARIANCE = 1e-24


@dataclass(frozen=True, eq=False)
class Prior:
    """The pull of the pooled covariance on each component (k,), and of its diagonal on it."""

    toward_pooled: Array
    toward_diagonal: float

    @classmethod
    def fixed(cls, strength: float, k: int) -> "Prior":
        return cls(np.full(k, float(strength)), float(strength))

    def weakened(self, most: float) -> "Prior":
        return Prior(np.minimum(self.toward_pooled, most), min(self.toward_diagonal, most))

    def in_units_of(self, row_weight: float) -> "Prior":
        return Prior(self.toward_pooled * row_weight, self.toward_diagonal * row_weight)

    def covariances(self, form: Form, moments: Moments) -> Array:
        counts, scatter = moments.counts, moments.scatter
        if not self.toward_pooled.any():
            return form.constrain(scatter / form.by_component(counts), counts)
        pooled = _pooled(form, scatter.sum(axis=0), moments.total, self.toward_diagonal)
        strengths = form.by_component(self.toward_pooled)
        drawn = (scatter + strengths * pooled) / (form.by_component(counts) + strengths)
        return form.constrain(drawn, counts)


def _pooled(form: Form, scatter: Array, rows: float, strength: float) -> Array:
    diagonal = _uncorrelated(form, scatter, rows)
    pooled = (scatter + strength * diagonal) / (rows + strength)
    return form.constrain(pooled[None], np.ones(1))[0]


def _uncorrelated(form: Form, scatter: Array, rows: float) -> Array:
    diagonal = form.of_variances(form.variances(scatter) / rows + _LEAST_VARIANCE)
    return form.constrain(diagonal[None], np.ones(1))[0]


def learn_prior(form: Form, moments: Moments) -> tuple[Prior, float]:
    """The strengths with the most evidence, and the log evidence of the rows' deviations.

    Here and in `occam_factor`, the normal density's 2 pi is left out.
    """
    freedom = np.maximum(moments.counts - 1, 0)  # a row of each component goes to its mean
    rows, scatter = max(freedom.sum(), 1e-9), moments.scatter.sum(axis=0)
    factor = form.factors(_uncorrelated(form, scatter, rows))
    evidence = _wishart_evidence(*form.spectra(scatter[None], factor), np.array([rows]))[:, 0]
    toward_diagonal = float(_STRENGTHS[evidence.argmax()])
    shared = float(evidence.max() - 0.5 * rows * form.log_determinants(factor))
    if form.shared or len(freedom) == 1:
        return Prior(np.full(len(freedom), _TIED_STRENGTH), toward_diagonal), shared
    factor = form.factors(_pooled(form, scatter, rows, toward_diagonal))
    spectra, repeats = form.spectra(moments.scatter, factor)
    gains = _wishart_evidence(spectra, repeats, freedom) + 0.5 * spectra.sum(axis=(1, 2))
    toward_pooled, gain = _choose_strengths(gains)
    return Prior(toward_pooled, toward_diagonal), shared + gain


def _choose_strengths(gains: Array) -> tuple[Array, float]:
    """One strength for most components, and their own for any that it suits badly."""
    alike = gains + math.log(1 - _ODD_ONE_OUT)
    odd = np.logaddexp.reduce(gains, axis=0) + math.log(_ODD_ONE_OUT / len(gains))
    totals = np.logaddexp(alike, odd).sum(axis=1)
    common = totals.argmax()
    chosen = np.where(alike[common] >= odd, common, gains.argmax(axis=0))
    return _STRENGTHS[chosen], float(totals[common])


def _wishart_evidence(spectra: Array, repeats: int, rows: Array) -> Array:
    """The log marginal likelihood (strengths, k) of scatters with these eigenvalues, under an
    inverse Wishart prior whose mean is the identity."""
    _, blocks, size = spectra.shape
    strength = repeats * _STRENGTHS[:, None]
    before = (strength + size + 1) / 2
    after = before + repeats * rows / 2
    steps = np.arange(size) / 2
    gammas = (gammaln(after[..., None] - steps) - gammaln(before[..., None] - steps)).sum(axis=-1)
    constant = gammas - (after - before) * size * np.log(strength / 2)
    return blocks * constant - after * np.log1p(spectra / strength[..., None, None]).sum(
        axis=(2, 3)
    )


def occam_factor(mixture: Mixture, moments: Moments) -> float:
    """The log evidence less the log-likelihood: the price of the mixture's free parameters.

    It integrates the parameters out with the memberships held fixed. A mean's prior is as broad
    as the whole sample.
    """
    form, counts, total = mixture.form, moments.counts, moments.total
    fitted = -0.5 * (
        counts @ form.log_determinants(mixture.factors)
        + (form.precisions(mixture.factors) * moments.scatter).sum()
    )
    offsets = moments.means - counts @ moments.means / total
    whole = np.tensordot(counts / total, mixture.covariances + form.outer(offsets), axes=1)
    whole += form.of_variances(1e-12 * form.variances(whole))
    factor = form.factors(whole)
    surprise = form.log_determinants(factor) + (form.whiten(factor, offsets) ** 2).sum(axis=1)
    means = np.minimum(counts, 1) @ surprise + mixture.d * np.log(counts.clip(min=1)).sum()
    weights = (mixture.k - 1) * math.log(max(total, 1))
    return float(learn_prior(form, moments)[1] - 0.5 * (means + weights) - fitted)
