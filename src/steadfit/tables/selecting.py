"""The public names of the row filters, which are defined in `core` because models use them too."""

from steadfit.core.data.where import filter_readings, filter_rows

__all__ = ["filter_readings", "filter_rows"]
