"""A mixture's parameters, and the standardised coordinates in which they are fitted."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.mixture.data.intake import FloatType
from steadfit.mixture.families.covariance_forms import FORMS, CovarianceForm

# Stands for the log of a zero weight: below any real term, yet safe to add to in float32.
_LOG_ZERO = -1e37


def log_norm(dof: float, d: Any) -> Any:
    """Return the log density of a standard Gaussian or t at its mean, in d columns."""
    if dof == math.inf:
        return -0.5 * d * math.log(2 * math.pi)
    gammas = gammaln((dof + d) / 2) - math.lgamma(dof / 2)
    return gammas - 0.5 * d * math.log(dof * math.pi)


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A mixture's parameters: weights (k,), means (k, d) and covariances in the shape of `form`.

    The components are Student's t if `dof`, the degrees of freedom, is finite. `quantisation` (d,)
    is the variance of rounding that the search adds to each row. `natural_params` (k, width) are
    the parameters of any non-Gaussian columns. A fitted `GaussianMixture` uses none of these three.
    """

    form: CovarianceForm
    weights: Array
    means: Array
    covariances: Array
    dof: float = math.inf
    quantisation: Array | None = None
    natural_params: Array | None = None

    @classmethod
    def around(cls, centres: Array, form: CovarianceForm, metric: Array) -> Self:
        """Return equal components at the centres, which assign each row to its nearest centre.

        Nearness is Mahalanobis distance under the shared covariance `metric`.
        """
        k = len(centres)
        return cls(form, np.full(k, 1 / k), centres, np.repeat(metric[None], k, axis=0))

    @property
    def k(self) -> int:
        return len(self.weights)

    @property
    def d(self) -> int:
        return int(self.means.shape[1])

    @property
    def n_parameters(self) -> int:
        return self.form.n_parameters(self.k, self.d) + self.k * self.d + self.k - 1

    @property
    def variances(self) -> Array:
        return self.form.variances(self.covariances)

    @property
    def marginal_moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each column, over all the components."""
        centre = self.weights @ self.means
        return centre, np.sqrt(self.weights @ (self.variances + (self.means - centre) ** 2))

    @property
    def standardised_means(self) -> Array:
        """The means (k, d) as z-scores of the whole mixture."""
        centre, spread = self.marginal_moments
        return (self.means - centre) / spread

    @cached_property
    def factors(self) -> Array:
        return self.form.factors(self.covariances)

    @cached_property
    def log_peaks(self) -> Array:
        """The log of each component's weight times its density at its mean."""
        norm = log_norm(self.dof, self.d)
        log_weights = np.log(self.weights, where=self.weights > 0, out=np.full(self.k, _LOG_ZERO))
        return log_weights + norm - 0.5 * self.form.log_determinants(self.factors)

    @property
    def quantisation_terms(self) -> Array:
        """The mean amount that rounding adds to a row's squared distance from each component."""
        if self.quantisation is None:
            return np.zeros(self.k)
        return (self.factors**2 @ self.quantisation).reshape(self.k, -1).sum(axis=1)

    @cached_property
    def separations(self) -> Array:
        """At [a, b], the Mahalanobis distance of b's mean from component a. It is inf at [a, a]."""
        rows = [
            np.linalg.norm(self.form.whiten(factor, self.means - mean), axis=-1)
            for factor, mean in zip(self.factors, self.means, strict=True)
        ]
        return np.array(rows) + np.diag(np.full(self.k, np.inf))

    def take(self, components: Array) -> Self:
        """Return these components in this order, with their weights as they are."""
        return replace(
            self,
            weights=self.weights[components],
            means=self.means[components],
            covariances=self.covariances[components],
            natural_params=None if self.natural_params is None else self.natural_params[components],
        )


@dataclass(frozen=True, eq=False)
class Standardiser:
    """Standardised coordinates: a row x of the table is u = (x[columns] - shift) * scale.

    Everything is fitted in such coordinates, so that neither units nor offsets can matter.
    """

    columns: Array
    shift: Array
    scale: Array

    @classmethod
    def identity(cls, d: int) -> Self:
        return cls(np.arange(d), np.zeros(d), np.ones(d))

    @classmethod
    def for_mixture(cls, mixture: Gaussians, dtype: FloatType) -> Self:
        """Return the standardiser with which a fitted mixture scores rows of this float type."""
        centre = mixture.means[mixture.weights.argmax()]
        spread = np.sqrt(mixture.weights @ mixture.variances)
        return cls(np.arange(mixture.d), centre, 1 / spread).rounded_to(dtype)

    def rounded_to(self, dtype: FloatType) -> Self:
        """Round the shifts and scales to this float type, so that kernels use the same ones."""
        info = np.finfo(dtype)
        scale = self.scale.clip(info.tiny, info.max).astype(dtype).astype(float)
        shift = self.shift.clip(-info.max, info.max).astype(dtype).astype(float)
        return replace(self, shift=shift, scale=scale)

    def take(self, positions: Array) -> Self:
        return type(self)(self.columns[positions], self.shift[positions], self.scale[positions])

    @property
    def log_jacobian(self) -> float:
        """The term that puts a complete row's standardised log density in the user's units."""
        return float(np.log(self.scale).sum())

    def standardise(self, x: Array) -> Array:
        return (x[:, self.columns] - self.shift) * self.scale

    def transform(self, mixture: Gaussians) -> Gaussians:
        """Convert a mixture from the user's units to standardised coordinates."""
        form = mixture.form
        covariances = self.transform_covariances(form, mixture.covariances)
        means = self.standardise(mixture.means)
        return Gaussians(form.scaled(self.scale), mixture.weights, means, covariances)

    def transform_covariances(self, form: CovarianceForm, covariances: Array) -> Array:
        return form.select(covariances, self.columns) * form.outer(self.scale)

    def inverse_transform(self, mixture: Gaussians) -> Gaussians:
        """Convert a mixture from standardised coordinates to the user's units."""
        form = FORMS[mixture.form.name]
        covariances = mixture.covariances / form.outer(self.scale)
        covariances = form.expand(form.compact(covariances), mixture.k, mixture.d)
        means = mixture.means / self.scale + self.shift
        return Gaussians(form, mixture.weights, means, covariances)
