"""Links: from a node's free scores to the standardised target (`undo`), and back (`apply`).

A link's `centre` is what was taken off the rate or the probability to standardise it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from steadfit.cascade.data.encoding import Standardiser

#: No rate or probability has a score beyond this, which keeps every exponential finite.
LARGEST_SCORE = 30.0
_LEAST = float(np.exp(-LARGEST_SCORE))

IDENTITY = Standardiser(0.0, 1.0)


@dataclass(frozen=True)
class LogLink:
    """Takes the logarithm of a target that is measured in multiples of its mean."""

    centre: float = 1.0

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values + self.centre, _LEAST))

    def undo(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(scores, LARGEST_SCORE)) - self.centre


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
