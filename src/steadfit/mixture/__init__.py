"""Mixtures that find the real clusters."""

from steadfit.mixture.estimator import GaussianMixture
from steadfit.mixture.mixed_estimator import Mixture

__all__ = ["GaussianMixture", "Mixture"]
