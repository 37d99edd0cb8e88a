"""Probability calibration by Platt scaling (Platt, 1999), for any number of classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from steadfit.cascade.objectives.links import LogitLink, SoftmaxLink

# Least squares may answer 0 or less, whose logarithm would rule a class out. Each probability is
# first held to at least this much of its class's share.
_LEAST_SHARE = 0.002
_IDENTITY_WEIGHTS = np.array([1.0, 0.0, 1.0])
# The penalty on leaving the identity, in rows' worth of loss. It keeps separable classes unsure.
_RIDGE = np.array([2.0, 0.2, 2.0])


@dataclass(frozen=True)
class Calibration:
    """Rescales probabilities by a weighted sum of their scores, themselves and the prior's.

    The first two have no negative weight, so a higher probability of two classes stays higher.
    """

    link: LogitLink | SoftmaxLink
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        link: LogitLink | SoftmaxLink,
        y: np.ndarray,
        predicted: np.ndarray,
        row_weights: np.ndarray,
    ) -> Self:
        """Return the calibration that has the least penalised log loss on these predictions."""
        terms, actual = _platt_features(link, predicted), y + link.centre

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            p = np.clip(link.undo(terms @ weights) + link.centre, 1e-15, 1 - 1e-15)
            logs = actual * np.log(p)
            logs = logs.sum(axis=1) if y.ndim > 1 else logs + (1 - actual) * np.log1p(-p)
            gradient = ((p - actual).T * row_weights).T.ravel() @ terms.reshape(-1, len(weights))
            change = weights - _IDENTITY_WEIGHTS
            return _RIDGE @ change**2 - row_weights @ logs, 2 * _RIDGE * change + gradient

        bounds = [(0, None), (0, None), (None, None)]
        found = minimize(loss_and_gradient, _IDENTITY_WEIGHTS, jac=True, bounds=bounds, tol=1e-7)
        return cls(link, found.x)

    def apply(self, predicted: np.ndarray) -> np.ndarray:
        return self.link.undo(_platt_features(self.link, predicted) @ self.weights)


def _platt_features(link: LogitLink | SoftmaxLink, predicted: np.ndarray) -> np.ndarray:
    prior = link.apply(np.zeros_like(predicted))
    low, high = ((1 - _LEAST_SHARE) * room for room in (-link.centre, 1 - link.centre))
    return np.stack([link.apply(np.clip(predicted, low, high)) - prior, predicted, prior], axis=-1)
