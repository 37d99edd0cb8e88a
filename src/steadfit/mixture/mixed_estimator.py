"""Pickles of version 0.1 look for `Mixture` in this module."""

from steadfit.mixture import Mixture as Mixture
