"""Pickles of version 0.1 look for `GaussianMixture` in this module."""

from steadfit.mixture import GaussianMixture as GaussianMixture
