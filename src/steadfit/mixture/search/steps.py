"""EM's steps on the search's sample, one at a time."""

from dataclasses import replace

from steadfit.mixture.em.e_step import Moments
from steadfit.mixture.em.in_place import InPlaceEm
from steadfit.mixture.em.loop import Regularisation, m_step
from steadfit.mixture.em.prior import Prior
from steadfit.mixture.families.cholesky import FEW_COLUMNS
from steadfit.mixture.families.covariance_forms import CovarianceForm
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.search.sample import SEARCH_PRECISION, SearchSample

_LEAST_VARIANCE = 1e-20


class GeneralSteps:
    """EM's steps for every form, family and number of columns."""

    mixture: Gaussians

    def __init__(
        self, sample: SearchSample, form: CovarianceForm, moments: Moments, dof: float
    ) -> None:
        self._sample, self._form, self.moments, self._tail = sample, form, moments, dof

    def step(self, prior: Prior) -> float:
        """Take an M-step and an E-step, and return the log-likelihood."""
        sample = self._sample
        guards = Regularisation(prior, 0.0, _LEAST_VARIANCE, independent=sample.independent)
        self.mixture = m_step(self._form, self.moments, guards, self._tail)
        self.moments = sample.data.moments(replace(self.mixture, quantisation=sample.quantisation))
        return self.moments.log_likelihood


def make_steps(
    sample: SearchSample, form: CovarianceForm, moments: Moments, dof: float
) -> GeneralSteps | InPlaceEm:
    """Return the compiled steps where they apply, and otherwise the general ones."""
    if not (form.is_free and sample.statistics is None and len(sample.quantisation) <= FEW_COLUMNS):
        return GeneralSteps(sample, form, moments, dof)
    rows = sample.points, sample.weights
    return InPlaceEm(
        rows, sample.quantisation, SEARCH_PRECISION, _LEAST_VARIANCE, form, moments, dof
    )
