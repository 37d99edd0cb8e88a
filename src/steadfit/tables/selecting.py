"""Choosing a table's rows by a test. Models also leave rows out so, and the code is in `core`."""

from steadfit.core.data.where import filter_rows

__all__ = ["filter_rows"]
