"""A mixture's parameters, and the standardised frame in which they are fitted."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from steadfit.core.compute.caching import cached_property
from steadfit.core.types import Array
from steadfit.mixture.data.survey import FloatType
from steadfit.mixture.families.covariance_forms import FORMS, CovarianceForm

# Stands for the log of a zero weight: below any real term, yet safe to add to in float32.
_LOG_ZERO = -1e37


def log_norm(tail: float, d: Any) -> Any:
    """The log of a standard component's density at its mean, in d columns."""
    if tail == math.inf:
        return -0.5 * d * math.log(2 * math.pi)
    gammas = gammaln((tail + d) / 2) - math.lgamma(tail / 2)
    return gammas - 0.5 * d * math.log(tail * math.pi)


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Weights (k,), means (k, d) and one covariance for each component, in the shape of `form`.

    The search's components are Student's t with `tail` degrees of freedom, and see each row as
    spread out by the variances `blur` (d,). `GaussianMixture`'s own model has neither.

    `naturals` (k, width) are the parameters of any tallied columns, such as categories.
    """

    form: CovarianceForm
    weights: Array
    means: Array
    covariances: Array
    tail: float = math.inf
    blur: Array | None = None
    naturals: Array | None = None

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
    def overall(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each column, over all the components."""
        centre = self.weights @ self.means
        return centre, np.sqrt(self.weights @ (self.variances + (self.means - centre) ** 2))

    @cached_property
    def factors(self) -> Array:
        return self.form.factors(self.covariances)

    @cached_property
    def log_peaks(self) -> Array:
        """The log of each component's weight times its density at its mean."""
        norm = log_norm(self.tail, self.d)
        log_weights = np.log(self.weights, where=self.weights > 0, out=np.full(self.k, _LOG_ZERO))
        return log_weights + norm - 0.5 * self.form.log_determinants(self.factors)

    @property
    def blurs(self) -> Array:
        """What the blur adds, on average, to a row's squared distance from each component."""
        if self.blur is None:
            return np.zeros(self.k)
        return (self.factors**2 @ self.blur).reshape(self.k, -1).sum(axis=1)

    @cached_property
    def separations(self) -> Array:
        """At [a, b], how many of a's standard deviations away b's mean is. Infinite at [a, a]."""
        rows = [
            np.linalg.norm(self.form.whiten(factor, self.means - mean), axis=-1)
            for factor, mean in zip(self.factors, self.means, strict=True)
        ]
        return np.array(rows) + np.diag(np.full(self.k, np.inf))

    def take(self, components: Array) -> Self:
        """These components, in this order, with their weights as they are."""
        return replace(
            self,
            weights=self.weights[components],
            means=self.means[components],
            covariances=self.covariances[components],
            naturals=None if self.naturals is None else self.naturals[components],
        )


@dataclass(frozen=True, eq=False)
class Frame:
    """Standardised coordinates: a row x of the table is u = (x[columns] - shift) * scale.

    Everything is fitted in a frame, so that neither units nor offsets can matter.
    """

    columns: Array
    shift: Array
    scale: Array

    @classmethod
    def identity(cls, d: int) -> Self:
        return cls(np.arange(d), np.zeros(d), np.ones(d))

    @classmethod
    def for_mixture(cls, mixture: Gaussians, dtype: FloatType) -> Self:
        """A frame that suits a finished model, for rows of this float type."""
        centre = mixture.means[mixture.weights.argmax()]
        spread = np.sqrt(mixture.weights @ mixture.variances)
        return cls(np.arange(mixture.d), centre, 1 / spread).rounded_to(dtype)

    def rounded_to(self, dtype: FloatType) -> Self:
        """Rounded to numbers of this float type, so that its kernels use the very same frame."""
        info = np.finfo(dtype)
        scale = self.scale.clip(info.tiny, info.max).astype(dtype).astype(float)
        shift = self.shift.clip(-info.max, info.max).astype(dtype).astype(float)
        return replace(self, shift=shift, scale=scale)

    def take(self, positions: Array) -> Self:
        return type(self)(self.columns[positions], self.shift[positions], self.scale[positions])

    @property
    def log_jacobian(self) -> float:
        """What turns a complete row's log density in the frame into one in the user's units."""
        return float(np.log(self.scale).sum())

    def standardise(self, x: Array) -> Array:
        return (x[:, self.columns] - self.shift) * self.scale

    def transform(self, mixture: Gaussians) -> Gaussians:
        """A mixture of all the table's columns, as one of the frame's."""
        form = mixture.form
        covariances = self.transform_covariances(form, mixture.covariances)
        return Gaussians(
            form.scaled(self.scale), mixture.weights, self.standardise(mixture.means), covariances
        )

    def transform_covariances(self, form: CovarianceForm, covariances: Array) -> Array:
        return form.select(covariances, self.columns) * form.outer(self.scale)

    def inverse_transform(self, mixture: Gaussians) -> Gaussians:
        """A mixture of the frame's columns, in the user's units."""
        form = FORMS[mixture.form.name]
        covariances = mixture.covariances / form.outer(self.scale)
        covariances = form.expand(form.compact(covariances), mixture.k, mixture.d)
        return Gaussians(
            form, mixture.weights, mixture.means / self.scale + self.shift, covariances
        )
