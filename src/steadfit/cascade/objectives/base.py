"""The interface of a loss: its link function, its value, and the blend that minimises it.

A link's `apply` maps standardised predictions to raw scores, such as log odds, and `undo` maps them
back. Its `centre` is what standardising subtracted from the rate or the probability.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, logit

from steadfit.cascade.data.encoding import Standardiser

# No rate or probability has a score beyond this, which keeps every exponential finite.
_LARGEST_SCORE = 30.0
_LEAST = float(np.exp(-_LARGEST_SCORE))

IDENTITY = Standardiser(0.0, 1.0)

# A blend's weights settle to two digits within this many steps of Fisher scoring.
_BLEND_STEPS = 8


# A ridge penalty draws the weights together, as the errors of this many rows would.
_RIDGE_ROWS = 5.0
# A smaller weight is not worth the node's time at prediction.
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True)
class LogLink:
    """Takes the logarithm of a target that is measured in multiples of its mean."""

    centre: float = 1.0

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values + self.centre, _LEAST))

    def undo(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(scores, _LARGEST_SCORE)) - self.centre


@dataclass(frozen=True)
class LogitLink:
    """Takes the log odds of the second of two classes."""

    centre: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        return logit(np.clip(values + self.centre, _LEAST, 1 - _LEAST))

    def undo(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores) - self.centre


@dataclass(frozen=True)
class SoftmaxLink:
    """Takes the log probabilities of several classes, which lie along the last axis."""

    centre: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values + self.centre, _LEAST))

    def undo(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True) - self.centre


Link = Standardiser | LogLink | LogitLink | SoftmaxLink


@dataclass(frozen=True)
class Objective(ABC):
    """Defines a loss function. `target` is the standardiser of the target.

    The best constant prediction is zero once standardised. Nodes, blends and the methods here work
    on standardised values, of shape (n,), or (n, k) for more than two classes.
    """

    target: Standardiser

    #: The value of `loss=`, and the key of its own score in a summary.
    name: ClassVar[str]
    key: ClassVar[str]
    #: Whether the best prediction is the mean, and whether the loss depends only on the residual.
    predicts_mean: ClassVar[bool] = True
    additive: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        """Return the objective for a target that is given in its own units."""

    @property
    @abstractmethod
    def link(self) -> Link | None:
        """The link function on whose scale nodes fit this loss, or None for least squares."""

    @abstractmethod
    def standardise(self, y: np.ndarray, exactly: bool) -> np.ndarray:
        """Standardise the target. Unless `exactly`, it may be rounded to a fine grid."""

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        return self.target.undo(predicted)

    def bounds_in_units(self, predicted: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Convert predictions and interval bounds to the target's units, as (n, 1 + bounds)."""
        return self.in_units(np.column_stack([predicted, bounds]))

    @abstractmethod
    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's loss, shape (n,)."""

    def errors(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return deviance residuals: the root of each row's loss, signed like y − predicted."""
        size = np.sqrt(np.maximum(self.losses(y, predicted), 0))
        return size if y.ndim > 1 else np.copysign(size, y - predicted)

    @abstractmethod
    def to_measure(self, loss: float) -> float:
        """Return a mean loss as the score that the user reads, such as the RMSE."""

    @abstractmethod
    def scores(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, float]:
        """Return every score that a summary reports, from values in the target's units."""

    def best_constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the constant prediction that has the least loss."""
        return np.average(y, axis=0, weights=weights)

    def derivatives(self, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss's gradient and curvature with respect to the link's scores."""
        return predicted - y, np.ones_like(predicted)

    def irls_weights(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return row weights that give squared error the gradient of this loss at `predicted`."""
        return np.ones_like(predicted)

    def for_booster(self, y: np.ndarray, monotone: bool) -> tuple[np.ndarray, dict[str, Any]]:
        """Return LightGBM's labels and parameters for this loss."""
        return y, {"objective": "regression"}

    def blend(
        self, gains: np.ndarray, y: np.ndarray, weights: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """Return stacking weights w ≥ 0, sum ≤ 1, that minimise the loss of `start + gains @ w`.

        `gains` holds each node's predictions less a baseline's. This is Fisher scoring: each step
        solves a weighted non-negative least squares problem.
        """
        count = gains.shape[-1]
        blend, tried = np.full(count, 1 / count), []
        for _ in range(_BLEND_STEPS if self.link else 1):
            row_weights = (self.irls_weights(y, start + gains @ blend).T * weights).T.ravel()
            row_weights *= weights.sum() / row_weights.sum()
            blend = nonnegative_blend(gains.reshape(-1, count), np.ravel(y - start), row_weights)
            tried.append((weights @ self.losses(y, start + gains @ blend), blend))
        return min(tried, key=lambda pair: pair[0])[1]


def nonnegative_blend(outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return stacking weights for the columns of `outputs`, by non-negative least squares.

    The weights minimise the squared error plus a small ridge penalty, with none negative and a sum
    of at most 1. Tiny weights are then set to zero, and the remaining weights are fitted again.
    """
    # An extra output predicts zero, and takes up whatever weight the real outputs leave.
    errors = np.column_stack([outputs - y[:, None], -y])
    products = errors.T @ (errors * weights[:, None])
    least = max(products.diagonal().min(), 1e-12 * products.max(), 1e-200)
    penalised = products / least + np.eye(len(products)) * _RIDGE_ROWS / weights.sum()
    kept = _minimise_on_simplex(penalised) >= _LEAST_WEIGHT
    kept[penalised.diagonal().argmin()] |= not kept.any()
    blend = np.zeros(len(products))
    blend[kept] = _minimise_on_simplex(penalised[np.ix_(kept, kept)])
    return blend[:-1]


def _minimise_on_simplex(products: np.ndarray) -> np.ndarray:
    """Minimise w'Pw over w ≥ 0 with sum 1, by normalising a non-negative least squares solution."""
    lower = np.linalg.cholesky(products)
    direction = nnls(lower.T, np.linalg.solve(lower, np.ones(len(lower))))[0]
    return direction / direction.sum()
