"""`Mixture`'s forms of covariance, among them those of Celeux and Govaert (1995)."""

import numpy as np

from steadfit.core.types import Array
from steadfit.mixture.families.covariance_forms import DIAGONAL, TIED, CovarianceForm, Full

_SHAPE_STEPS = 4


class QuantisedFull(Full):
    """Full covariances, whose thin directions the quantisation variance already holds open."""

    widens_thin_axes = False


def _volumes(covariances: Array) -> Array:
    """Return the geometric mean (k, 1, 1) of each covariance's eigenvalues."""
    return np.exp(np.linalg.slogdet(covariances)[1] / covariances.shape[-1])[:, None, None]


class EqualVolume(QuantisedFull):
    name = "equal_volume"

    def constrain(self, covariances: Array, counts: Array) -> Array:
        volumes = _volumes(covariances)
        return covariances / volumes * np.average(volumes.ravel(), weights=counts)

    def n_parameters(self, k: int, d: int) -> int:
        return super().n_parameters(k, d) - (k - 1)


class EqualShape(QuantisedFull):
    """The covariances are multiples of one matrix."""

    name = "equal_shape"

    def constrain(self, covariances: Array, counts: Array) -> Array:
        multiples = np.ones(len(counts))
        for _ in range(_SHAPE_STEPS):
            shape = np.tensordot(counts / multiples / counts.sum(), covariances, axes=1)
            multiples = (covariances * np.linalg.inv(shape)).sum(axis=(1, 2)) / len(shape)
        return self.by_component(multiples) * shape

    def n_parameters(self, k: int, d: int) -> int:
        return super().n_parameters(1, d) + k - 1


class EqualOrientation(QuantisedFull):
    """Each component has its own variances along the axes of the pooled covariance."""

    name = "equal_orientation"

    def constrain(self, covariances: Array, counts: Array) -> Array:
        axes = np.linalg.eigh(np.tensordot(counts, covariances, axes=1))[1]
        variances = self.variances(axes.T @ covariances @ axes)
        return (axes * variances[:, None, :]) @ axes.T

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d - 1) // 2 + k * d


_FORMS = QuantisedFull(), EqualVolume(), EqualShape(), EqualOrientation(), TIED, DIAGONAL
MIXED_TYPE_FORMS: dict[str, CovarianceForm] = {form.name: form for form in _FORMS}
