"""The forms of covariance, each with the algebra of its own shape.

Inside the package, a mixture's covariances are always one for each component: matrices (k, d, d)
for the dense forms, and diagonals (k, d) for the diagonal and spherical ones. `Mixture` also has
the forms of equal volume, shape and orientation (Celeux and Govaert, 1995).
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from scipy.linalg.lapack import dtrtri

from steadfit.core.compute.compiling import kernel, optimise_for_size
from steadfit.core.types import Array

_identity = lru_cache(maxsize=4)(np.eye)
_SHAPE_STEPS = 4
#: With more columns than this, LAPACK is the faster.
FEW_COLUMNS = 16


class CovarianceForm:
    """A constraint on the components' covariances, with the linear algebra of their shape."""

    name: ClassVar[str]
    #: Whether covariances are matrices, and whether all components share one.
    dense: ClassVar[bool]
    shared: ClassVar[bool] = False
    #: Whether the prior widens the directions in which the clusters are thinnest.
    widens_thin_axes: ClassVar[bool] = True

    @property
    def is_free(self) -> bool:
        """Whether covariances are plain full or diagonal ones, as the compiled M-step needs."""
        return self.name in ("full", "diag")

    def scaled(self, scale: Array) -> "CovarianceForm":
        """Return this form for columns that were multiplied by `scale`."""
        return self

    def sheared(self, shear: Array | None) -> "CovarianceForm":
        """Return this form with a prior that preserves the correlation of nearly collinear columns.

        `shear` (d, d) maps each such column to its residual from a regression on earlier columns.
        """
        return self

    def uncorrelated(self, covariance: Array) -> Array:
        """Return the shrinkage target: the diagonal, plus any correlation that `sheared` keeps."""
        return self.of_variances(self.variances(covariance))

    def constrain(self, covariances: Array, counts: Array) -> Array:
        """Return the likeliest covariances of this form, given the unconstrained ones."""
        return self.constrain_one(covariances)

    def constrain_one(self, covariance: Array) -> Array:
        """Constrain a covariance on its own: make it spherical if the form is, and else keep it."""
        return covariance

    def compact(self, covariances: Array) -> Array:
        """Return the covariances in scikit-learn's shape for this form."""
        return covariances

    def expand(self, compact: Array, k: int, d: int) -> Array:
        """Return one covariance for each component, from scikit-learn's shape."""
        return compact

    def compact_shape(self, k: int, d: int) -> tuple[int, ...]:
        return self.compact(np.broadcast_to(0.0, (k, d, d)[: 2 + self.dense])).shape

    def n_parameters(self, k: int, d: int) -> int:
        """Count the free parameters of the covariances."""
        return k * d * (d + 1) // 2 if self.dense else k * d

    def variances(self, covariances: Array) -> Array:
        """Return the diagonals (..., d)."""
        return covariances.diagonal(axis1=-2, axis2=-1) if self.dense else covariances

    def of_variances(self, variances: Array) -> Array:
        """Return covariances with these diagonals and no correlation."""
        return variances[..., None] * _identity(variances.shape[-1]) if self.dense else variances

    def outer(self, vectors: Array) -> Array:
        """Return each vector's outer product with itself, or the diagonal of that."""
        return vectors[..., :, None] * vectors[..., None, :] if self.dense else vectors * vectors

    def select(self, covariances: Array, columns: Array) -> Array:
        """Return the covariances of some of the columns."""
        return covariances[:, columns[:, None], columns] if self.dense else covariances[:, columns]

    def factors(self, covariances: Array) -> Array:
        """Return the inverse Cholesky factors: lower triangular F, where the precision is F'F."""
        if not self.dense:
            return 1 / np.sqrt(covariances)
        each = np.array(covariances, float, order="C").reshape(-1, *covariances.shape[-2:])
        found = np.empty(each.shape)
        if each.shape[1] > FEW_COLUMNS or not whitening_factors(each, found):
            found = np.array([dtrtri(root.T)[0].T for root in np.linalg.cholesky(each)])
        return found.reshape(covariances.shape)

    def precisions(self, factors: Array) -> Array:
        return factors.swapaxes(-1, -2) @ factors if self.dense else factors * factors

    def whiten(self, factors: Array, vectors: Array) -> Array:
        """Whiten vectors (..., n, d): multiply them by the inverse Cholesky `factors` (...)."""
        return vectors @ factors.swapaxes(-1, -2) if self.dense else vectors * factors[..., None, :]

    def spectra(self, scatter: Array, factor: Array) -> tuple[Array, int]:
        """Return each scatter's eigenvalues after whitening by the inverse Cholesky `factor`.

        They are grouped (k, blocks, size) by the independent blocks of the form's covariance. Also
        return how many observations of a block each row supplies: d if spherical, and otherwise 1.
        """
        if self.dense:
            return np.maximum(np.linalg.eigvalsh(factor @ scatter @ factor.T), 0)[:, None, :], 1
        return (scatter * factor**2)[:, :, None], 1

    def log_determinants(self, factors: Array) -> Array:
        """Return the log determinant of each covariance, from its factor."""
        return -2 * np.log(self.variances(factors)).sum(axis=-1)

    def by_component(self, values: Array) -> Array:
        """Reshape values (k,) so that they broadcast against the components' covariances."""
        return values.reshape(-1, *(1,) * (1 + self.dense))


@dataclass(frozen=True, eq=False)
class Full(CovarianceForm):
    name = "full"
    dense = True
    shear: Array | None = None

    @property
    def is_free(self) -> bool:
        return self.shear is None and super().is_free

    def sheared(self, shear: Array | None) -> CovarianceForm:
        return type(self)(shear)

    def uncorrelated(self, covariance: Array) -> Array:
        if self.shear is None:
            return super().uncorrelated(covariance)
        back = np.linalg.inv(self.shear)
        variances = ((self.shear @ covariance) * self.shear).sum(axis=1)
        # Less than this would be lost to rounding on the way back.
        return back * np.maximum(variances, 1e-14 * self.variances(covariance)) @ back.T


class Tied(Full):
    name = "tied"
    shared = True

    def constrain(self, covariances: Array, counts: Array) -> Array:
        mean = np.einsum("c,cij->ij", counts / counts.sum(), covariances)
        return self.expand(mean, *covariances.shape[:2])

    def compact(self, covariances: Array) -> Array:
        return covariances[0]

    def expand(self, compact: Array, k: int, d: int) -> Array:
        return np.repeat(compact[None], k, axis=0)

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2


class Diagonal(CovarianceForm):
    name = "diag"
    dense = False


@dataclass(frozen=True, eq=False)
class Spherical(Diagonal):
    """Each covariance is a multiple of the identity in the user's units.

    `unit` (d,) is what a variance of 1 in those units becomes in the standardised columns.
    """

    name = "spherical"
    unit: Array | float = 1.0

    def scaled(self, scale: Array) -> CovarianceForm:
        return Spherical(self.unit * scale**2)

    def constrain_one(self, covariance: Array) -> Array:
        radii = (covariance / self.unit).mean(axis=-1, keepdims=True)
        return radii * np.broadcast_to(self.unit, covariance.shape[-1])

    def compact(self, covariances: Array) -> Array:
        return covariances[:, 0]

    def expand(self, compact: Array, k: int, d: int) -> Array:
        return np.repeat(compact[:, None], d, axis=1)

    def n_parameters(self, k: int, d: int) -> int:
        return k

    def spectra(self, scatter: Array, factor: Array) -> tuple[Array, int]:
        return (scatter @ factor**2)[:, None, None], scatter.shape[1]


FULL, TIED, DIAGONAL, SPHERICAL = Full(), Tied(), Diagonal(), Spherical()
FORMS: dict[str, CovarianceForm] = {form.name: form for form in (FULL, TIED, DIAGONAL, SPHERICAL)}


class QuantisedFull(Full):
    """Full covariances for `Mixture`, where the variance of rounding already prevents collapse."""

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
            shape = np.einsum("c,cij->ij", counts / multiples / counts.sum(), covariances)
            multiples = (covariances * np.linalg.inv(shape)).sum(axis=(1, 2)) / len(shape)
        return self.by_component(multiples) * shape

    def n_parameters(self, k: int, d: int) -> int:
        return super().n_parameters(1, d) + k - 1


class EqualOrientation(QuantisedFull):
    """Each component has its own variances along the axes of the pooled covariance."""

    name = "equal_orientation"

    def constrain(self, covariances: Array, counts: Array) -> Array:
        axes = np.linalg.eigh(np.einsum("c,cij->ij", counts, covariances))[1]
        variances = self.variances(axes.T @ covariances @ axes)
        return (axes * variances[:, None, :]) @ axes.T

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d - 1) // 2 + k * d


_FORMS = QuantisedFull(), EqualVolume(), EqualShape(), EqualOrientation(), TIED, DIAGONAL
MIXED_TYPE_FORMS: dict[str, CovarianceForm] = {form.name: form for form in _FORMS}


@kernel
def whitening_factors(covariances: Array, out: Array) -> bool:
    """Write each lower triangular F with F·C·Fᵀ = I to `out`, and return whether all exist.

    On few columns, this takes less time than a call of LAPACK.
    """
    optimise_for_size()
    k, d = covariances.shape[:2]
    for c in range(k):
        for i in range(d):
            # Compute row i of the Cholesky factor, kept for now in column i above the diagonal.
            pivot = covariances[c, i, i]
            for j in range(i):
                entry = covariances[c, i, j]
                for m in range(j):
                    entry -= out[c, m, i] * out[c, m, j]
                out[c, j, i] = entry = entry * out[c, j, j]
                pivot -= entry * entry
            if not pivot > 0:
                return False
            out[c, i, i] = 1 / math.sqrt(pivot)
            for j in range(i):
                entry = 0.0
                for m in range(j, i):
                    entry -= out[c, m, i] * out[c, m, j]
                out[c, i, j] = entry * out[c, i, i]
        for i in range(d):
            for j in range(i):
                out[c, j, i] = 0.0
    return True
