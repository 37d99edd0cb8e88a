"""Measures of a prediction's error. Each takes the observed values first."""

import numpy as np
from numpy.typing import ArrayLike

from steadfit.core.errors import SteadfitError


def relative_errors(y: ArrayLike, predicted: ArrayLike) -> np.ndarray:
    """Return |y − predicted| / |y| for each row, dividing by 1 where y is 0."""
    observed, fitted = np.asarray(y, dtype=float), np.asarray(predicted, dtype=float)
    if observed.shape != fitted.shape or observed.size == 0:
        raise SteadfitError(
            "The observed and predicted values must have one shape and not be empty, but their "
            f"shapes are {observed.shape} and {fitted.shape}."
        )
    return np.abs(observed - fitted) / np.where(observed == 0, 1.0, np.abs(observed))


def mape(y: ArrayLike, predicted: ArrayLike) -> float:
    """Return the mean absolute percentage error: the mean of |y − f| / |y|, with 1 for a y of 0.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed values.
    predicted : array-like of shape (n,)
        The predictions f, in the same order.

    Returns
    -------
    float
        A fraction, so 0.05 stands for 5%.
    """
    return float(relative_errors(y, predicted).mean())


def percentile_error(y: ArrayLike, predicted: ArrayLike, percentile: float) -> float:
    """Return the percentile error: the given percentile of the relative errors |y − f| / |y|.

    With 90, about nine rows in ten have at most this error. The divisor is 1 where y is 0.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed values.
    predicted : array-like of shape (n,)
        The predictions f, in the same order.
    percentile : float
        From 0 to 100. With 50, the result is the median error.

    Returns
    -------
    float
        Of the sorted errors, the one at index ⌊percentile / 100 · (n − 1)⌋, as a fraction.
    """
    if not 0 <= percentile <= 100:
        raise SteadfitError(f"The percentile must lie between 0 and 100, not {percentile}.")
    errors = relative_errors(y, predicted).ravel()
    index = int(percentile * (errors.size - 1) // 100)
    return float(np.partition(errors, index)[index])


def root_mean_square(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the weighted root mean square, scaled so that no square overflows or vanishes."""
    largest = float(np.abs(values).max()) or 1.0
    return largest * float(np.sqrt(np.average((values / largest) ** 2, weights=weights)))


def scores(
    y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Return the regression metrics of a prediction, by their short names.

    They are the coefficient of determination R², the mean absolute error, the mean squared error,
    its root (RMSE), MAPE and Theil's inequality coefficient (0 is best, 1 worst).
    """
    rmse = root_mean_square(y - predicted, weights)
    spread = root_mean_square(y - np.average(y, weights=weights), weights)
    size = root_mean_square(y, weights) + root_mean_square(predicted, weights)
    return {
        "r2": 1 - (rmse / spread) * (rmse / spread) if spread else float("nan"),
        "rmse": rmse,
        "mae": float(np.average(np.abs(y - predicted), weights=weights)),
        "mse": rmse * rmse,
        "mape": float(np.average(relative_errors(y, predicted), weights=weights)),
        "theil": rmse / size if size else 0.0,
    }
