"""The log loss, for a target that is one of several classes."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steadfit.cascade.data.encoding import Standardiser
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.objectives.calibration import Calibration
from steadfit.cascade.objectives.links import LogitLink, SoftmaxLink

#: Each prediction is mixed with this much of the classes' shares, so that none is ever ruled out.
SMOOTHING = 1e-4


@dataclass(frozen=True)
class MulticlassObjective(Objective):
    """Minimises the log loss. Standardised values are probabilities less the classes' priors.

    In the target's own units a row's class is its number, and a prediction has shape (n, k).
    """

    name = "log"
    key = "log_loss"
    measure = "log loss"

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        priors: Any = np.bincount(y.astype(int), weights) / weights.sum()
        return cls(Standardiser(priors, 1.0))

    @property
    def link(self) -> LogitLink | SoftmaxLink:
        return SoftmaxLink(np.asarray(self.target.centre))

    def standardise(self, y: np.ndarray, exactly: bool) -> np.ndarray:
        return self.target.apply(y[:, None] == np.arange(np.size(self.target.centre)))

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return self.target.undo(values)

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        # A fold's own shares lack any class that it never saw, and rounding may take them below.
        return np.maximum(self._by_class((1 - SMOOTHING) * predicted), 0)

    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return -np.log(
            _true_class_probability(self.in_units(predicted), self._by_class(y).argmax(axis=1))
        )

    def to_measure(self, loss: float) -> float:
        return loss

    def scores(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, float]:
        codes = actual.astype(int)
        weights = np.ones(len(codes)) if weights is None else weights
        own, right = _true_class_probability(predicted, codes), predicted.argmax(axis=1) == codes
        mass = np.bincount(codes, weights)
        present = np.flatnonzero(mass)
        areas = [_roc_auc(codes == k, predicted[:, k], weights) for k in present]
        brier = (predicted**2).sum(axis=1) - 2 * own + 1
        return {
            "log_loss": float(np.average(-np.log(own), weights=weights)),
            "accuracy": float(np.average(right, weights=weights)),
            "balanced_accuracy": float(
                np.mean(np.bincount(codes, weights * right)[present] / mass[present])
            ),
            "auc": float(np.mean(areas)),
            "brier": float(np.average(brier, weights=weights) / 2),
        }

    def derivatives(self, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = self.target.undo((1 - SMOOTHING) * predicted)
        return predicted - y, probabilities * (1 - probabilities)

    def irls_weights(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return 1 / self.in_units(predicted)

    def for_booster(self, y: np.ndarray, monotone: bool) -> tuple[np.ndarray, dict[str, Any]]:
        settings = {"objective": "multiclass", "num_class": y.shape[1]}
        return self._by_class(y).argmax(axis=1), settings

    def calibration(self, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Calibration:
        return Calibration.of(self.link, y, predicted, weights)


@dataclass(frozen=True)
class BinaryObjective(MulticlassObjective):
    """Minimises the log loss of two classes, with one value a row: that of the second class."""

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        return cls(Standardiser(float(np.average(y, weights=weights)), 1.0))

    @property
    def link(self) -> LogitLink:
        return LogitLink(self.target.centre)

    def standardise(self, y: np.ndarray, exactly: bool) -> np.ndarray:
        return self.target.apply(y)

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        second = self.target.undo(values)
        return np.column_stack([1 - second, second])

    def irls_weights(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return 1 / self.in_units(predicted).prod(axis=1)

    def for_booster(self, y: np.ndarray, monotone: bool) -> tuple[np.ndarray, dict[str, Any]]:
        return self.target.undo(y).round(), {"objective": "binary"}


def _true_class_probability(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return probabilities[np.arange(len(codes)), codes]


def _roc_auc(positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
    """Return how often a row of the class is ranked above one of another. A tie counts half."""
    ranks = np.unique(probabilities, return_inverse=True)[1]
    own, others = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    pairs = own.sum() * others.sum()
    return float(own @ (np.cumsum(others) - others / 2) / pairs) if pairs else math.nan
