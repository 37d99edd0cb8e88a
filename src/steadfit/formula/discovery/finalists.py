"""Pickles of version 0.1 name the class `Candidate` by this module."""

from steadfit.formula.discovery.candidates import Candidate as Finalist  # noqa: F401
