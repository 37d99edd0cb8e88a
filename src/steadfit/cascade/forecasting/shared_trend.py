"""The recent rate of growth that the series share, which one noisy series cannot show."""

import numpy as np
from scipy.special import boxcox, inv_boxcox

from steadfit.cascade.forecasting.panel import typical

#: Fewer series than this share nothing that their own trends would not show.
LEAST_SERIES = 5
# Growth is that between two windows of a season, or of so many steps.
_LEAST_WINDOW = 3
# A rate of growth lasts for so many windows on average.
_LASTING = 3.0
# A series under this share of its usual size has no rate of growth to speak of.
_LEAST_LEVEL = 1e-3


def with_shared_growth(
    recent: np.ndarray,
    powers: np.ndarray,
    period: int,
    series: np.ndarray,
    ahead: np.ndarray,
    flat: np.ndarray,
) -> np.ndarray:
    """Return the `flat` forecasts of some series, grown at the median rate of all, and damped.

    `recent` has every series' latest values, on the Box–Cox scales of these `powers`.
    """
    width = min(max(period, _LEAST_WINDOW), recent.shape[1] // 2)
    windows = recent[:, -2 * width :].reshape(len(recent), 2, width).mean(axis=2)
    levels = inv_boxcox(windows, powers[:, None])
    before, now = np.log(np.where(levels > _LEAST_LEVEL, levels, np.nan)).T
    growth = typical(now - before) * _LASTING * -np.expm1(-ahead / (_LASTING * width))
    own = powers[series]
    return np.asarray(flat + np.maximum(1 + own * flat, 0) * boxcox(np.exp(growth), own))
