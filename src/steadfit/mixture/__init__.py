"""Gaussian mixtures that find the real clusters."""

from steadfit.mixture.estimator import GaussianMixture

__all__ = ["GaussianMixture"]
