"""How finely a column is measured."""

import numpy as np

from steadfit.core.types import Array

# A value is a pile if it holds this share of the rows, and this many times any other value.
_PILE_SHARE, _PILE_RATIO = 0.25, 5
_FINEST_GRID = 1e-5  # As a share of the usual gap between values. Any less is float error.


def resolution(column: Array) -> float:
    """The step below which a column's values say nothing about clusters."""
    values = column[~np.isnan(column)]
    return max(rounding_step(values), _pile_width(values))


def _pile_width(values: Array) -> float:
    """If many rows pile up on one value, such as 0 or a detection limit, the spread of the rest.

    A component would otherwise collapse onto the pile, whatever those rows' other columns say.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return 0.0
    second, first = np.sort(counts)[-2:]
    if first < max(_PILE_SHARE * len(values), _PILE_RATIO * second):
        return 0.0
    rest = values[values != distinct[counts.argmax()]]
    return float(np.subtract(*np.quantile(rest, [0.75, 0.25])))


def rounding_step(values: Array) -> float:
    """The spacing of a column's values, if they lie on a grid or are often tied."""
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
    """About each column's spread within a cluster. Far clusters alone make columns collinear."""
    ordered, window = np.sort(rows, axis=0), max(len(rows) // 50, 1)
    return np.median(ordered[window:] - ordered[:-window], axis=0) * len(rows) / window / 3
