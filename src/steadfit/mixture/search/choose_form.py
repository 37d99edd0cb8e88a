"""Choosing the form of the covariances."""

import math

import numpy as np

from steadfit.core.types import Array
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.parameters import MAX_COVARIANCE_CELLS
from steadfit.mixture.search.candidates import MixtureSearch
from steadfit.mixture.search.ranking import Candidate
from steadfit.mixture.search.sample import SearchSample

# A correlation matrix is ill-conditioned when an eigenvalue is below this.
_LEAST_EIGENVALUE = 1e-8


def select_form_by_bic(
    sample: SearchSample, starts: list[Gaussians], forms: list[CovarianceForm]
) -> tuple[list[Gaussians], dict[str, float]]:
    """Return the starts refitted in the form with the lowest BIC, and each form's BIC less that.

    A form of matrices is passed over where they would be ill-conditioned, if another remains.
    """

    def in_form(form: CovarianceForm, start: Gaussians) -> Candidate:
        return MixtureSearch(sample, form).fit_partition(
            sample.data.partition(start, form), math.inf
        )

    counts = sample.data.moments(starts[0]).counts
    supported = [form for form in forms if _has_rows_for(form, counts, starts[0].d)] or forms
    fits = [in_form(form, starts[0]) for form in supported]
    fits = [fit for fit in fits if _is_well_conditioned(fit.mixture)] or fits
    bics = [fit.bic for fit in fits]
    best = fits[int(np.argmin(bics))].mixture
    scores = {fit.mixture.form.name: bic - min(bics) for fit, bic in zip(fits, bics, strict=True)}
    return [best, *(in_form(best.form, start).mixture for start in starts[1:])], scores


def _has_rows_for(form: CovarianceForm, counts: Array, d: int) -> bool:
    rows = counts.sum() - len(counts) if form.shared else counts.min() - 1
    return not form.dense or (rows > d and len(counts) * d * d <= MAX_COVARIANCE_CELLS)


def _is_well_conditioned(mixture: Gaussians) -> bool:
    if not mixture.form.dense:
        return True
    correlations = mixture.covariances / mixture.form.outer(np.sqrt(mixture.variances))
    return bool(np.linalg.eigvalsh(correlations).min() > _LEAST_EIGENVALUE)
