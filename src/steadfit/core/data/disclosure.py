"""Disclosure control: limits on what a fitted model may remember of single rows."""

import numpy as np

#: A model keeps a label or an extreme value only if this many rows share it. With 2, either row
#: could work out the other from their mean. With 5, subjects of a short panel would be forgotten.
LEAST_COUNT = 3


def coarse_range(values: np.ndarray) -> tuple[float, float]:
    """Return bounds of the values, which hold no NaN, that do not give away a row's own value.

    An extreme that few rows share is rounded outward, by at most a tenth of its distance from the
    median.
    """
    middle = float(np.median(values))
    return -_coarse_maximum(-values, -middle) + 0.0, _coarse_maximum(values, middle) + 0.0


def _coarse_maximum(values: np.ndarray, middle: float) -> float:
    top = float(values.max())
    if np.count_nonzero(values == top) >= LEAST_COUNT or not 1e-300 < top - middle < 1e300:
        return top
    digits = 1 - int(np.floor(np.log10(top - middle)))
    return max(round(float(np.ceil(top * 10.0**digits)) / 10.0**digits, digits), top)
