"""The public name of `filter_rows`, which is defined in `core` because models use it too."""

from steadfit.core.data.where import filter_rows

__all__ = ["filter_rows"]
