"""How finely a column is measured."""

import numpy as np

from steadfit.core.types import Array

# A value is a point mass if it holds this share of the rows, and this many times any other value.
_MASS_SHARE, _MASS_RATIO = 0.25, 5
_FINEST_GRID = 1e-5  # As a share of the usual gap between values. Any less is float error.


def resolution(column: Array) -> float:
    """Return the step below which a column's values say nothing about clusters."""
    values = column[~np.isnan(column)]
    return max(_rounding_step(values), _point_mass_width(values))


def column_resolutions(x: Array) -> Array:
    return np.array([resolution(column) for column in x.T])


def _point_mass_width(values: Array) -> float:
    """Return the interquartile range of the other rows, if many rows share one value, or else 0.

    A component would otherwise collapse onto such a value, which may be 0 or a detection limit,
    whatever those rows' other columns say.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return 0.0
    second, first = np.sort(counts)[-2:]
    if first < max(_MASS_SHARE * len(values), _MASS_RATIO * second):
        return 0.0
    rest = values[values != distinct[counts.argmax()]]
    return float(np.subtract(*np.quantile(rest, [0.75, 0.25])))


def _rounding_step(values: Array) -> float:
    """Return the spacing of values that lie on a grid or are often tied, and 0 for others."""
    gaps = np.diff(np.unique(values))
    if len(gaps) == 0:
        return 0.0
    if 2 * len(gaps) < len(values):
        return float(np.quantile(gaps, 0.25, method="lower"))
    # On a fine grid no two values need be neighbours, but some two gaps differ by one step.
    lengths = np.r_[gaps, np.diff(np.sort(gaps))]
    step = lengths[lengths >= _FINEST_GRID * np.median(gaps)].min()
    return float(step) if np.abs(gaps / step - np.round(gaps / step)).max() < 1e-2 else 0.0


def local_spread(rows: Array) -> Array:
    """Estimate each column's spread within a cluster, from the gaps between its sorted values."""
    ordered, window = np.sort(rows, axis=0), max(len(rows) // 50, 1)
    return np.median(ordered[window:] - ordered[:-window], axis=0) * len(rows) / window / 3
