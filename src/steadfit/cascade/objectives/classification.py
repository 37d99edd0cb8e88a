"""The log loss of two or more classes, and the calibration of probabilities by Platt scaling."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from steadfit.cascade.data.encoding import Standardiser
from steadfit.cascade.objectives.base import LogitLink, Objective, SoftmaxLink

#: Each prediction is mixed with this much of the classes' shares, so that none is ever ruled out.
SMOOTHING = 1e-4

# Least squares may answer 0 or less, whose logarithm would rule a class out. Each probability is
# first held to at least this much of its class's share.
_LEAST_SHARE = 0.002
_IDENTITY_WEIGHTS = np.array([1.0, 0.0, 1.0])
# This penalty draws the weights toward no change, so that separable classes never get 0 or 1.
_RIDGE = np.array([2.0, 0.2, 2.0])

ClassLink = LogitLink | SoftmaxLink


@dataclass(frozen=True)
class MulticlassObjective(Objective):
    """Minimises the log loss (cross-entropy), −log of the probability of a row's true class.

    Standardised values are probabilities less the classes' priors. In the target's own units a
    row's class is its number, and a prediction has shape (n, k).
    """

    #: The cost of missing each class, if the user gave any.
    costs: np.ndarray | None = None

    name = "log"
    key = "log_loss"

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        priors: Any = np.bincount(y.astype(int), weights) / weights.sum()
        return cls(Standardiser(priors, 1.0))

    @property
    def link(self) -> ClassLink:
        return SoftmaxLink(np.asarray(self.target.centre))

    def standardise(self, y: np.ndarray, exactly: bool) -> np.ndarray:
        return self.target.apply(y[:, None] == np.arange(np.size(self.target.centre)))

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return self.target.undo(values)

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        # A class that a fold never saw has probability 0, which rounding may take below zero.
        return np.maximum(self._by_class((1 - SMOOTHING) * predicted), 0)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's answer: the class that costs least on average, or the most likely."""
        return (probabilities if self.costs is None else probabilities * self.costs).argmax(axis=1)

    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        codes = self._by_class(y).argmax(axis=1)
        return -np.log(self.in_units(predicted)[np.arange(len(y)), codes])

    def to_measure(self, loss: float) -> float:
        return loss

    def scores(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, float]:
        """Return the log loss, accuracy, balanced accuracy (mean recall), one-vs-rest ROC AUC and
        Brier score (half the squared error of the probabilities, so from 0 to 1). With costs,
        add the mean cost of a row's answer."""
        codes = actual.astype(int)
        weights = np.ones(len(codes)) if weights is None else weights
        own, right = predicted[np.arange(len(codes)), codes], self.decide(predicted) == codes
        mass = np.bincount(codes, weights)
        present = np.flatnonzero(mass)
        areas = [_roc_auc(codes == k, predicted[:, k], weights) for k in present]
        recalls = np.bincount(codes, weights * right)[present] / mass[present]
        brier = (predicted**2).sum(axis=1) - 2 * own + 1
        found = {
            "log_loss": float(np.average(-np.log(own), weights=weights)),
            "accuracy": float(np.average(right, weights=weights)),
            "balanced_accuracy": float(np.mean(recalls)),
            "auc": float(np.mean(areas)),
            "brier": float(np.average(brier, weights=weights) / 2),
        }
        if self.costs is not None:
            found["cost"] = float(np.average(self.costs[codes] * ~right, weights=weights))
        return found

    def derivatives(self, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = self.target.undo((1 - SMOOTHING) * predicted)
        return predicted - y, probabilities * (1 - probabilities)

    def irls_weights(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return 1 / self.in_units(predicted)

    def for_booster(self, y: np.ndarray, monotone: bool) -> tuple[np.ndarray, dict[str, Any]]:
        settings = {"objective": "multiclass", "num_class": y.shape[1]}
        return self._by_class(y).argmax(axis=1), settings


@dataclass(frozen=True)
class BinaryObjective(MulticlassObjective):
    """Minimises the log loss of two classes. Only the second class's probability is modelled."""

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


def _roc_auc(positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
    """Return the area under the ROC curve, with weighted rows. A tie counts half."""
    ranks = np.unique(probabilities, return_inverse=True)[1]
    own, others = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    pairs = own.sum() * others.sum()
    return float(own @ (np.cumsum(others) - others / 2) / pairs) if pairs else math.nan


@dataclass(frozen=True)
class PlattScaling:
    """Calibrates probabilities by Platt scaling: a logistic regression on the model's own output.

    It corrects a model that is too sure or too unsure (Platt, 1999). The new logits are a weighted
    sum of three `_platt_features`, with the same `weights` for every class. The first two weights
    are never negative, so with two classes the rows keep their order.
    """

    link: ClassLink
    weights: np.ndarray

    @classmethod
    def of(cls, link: ClassLink, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Self:
        """Fit the weights to held-out predictions by log loss, with a penalty toward no change."""
        terms, actual = _platt_features(link, predicted), y + link.centre

        def loss_and_gradient(slopes: np.ndarray) -> tuple[float, np.ndarray]:
            p = np.clip(link.undo(terms @ slopes) + link.centre, 1e-15, 1 - 1e-15)
            logs = actual * np.log(p)
            logs = logs.sum(axis=1) if y.ndim > 1 else logs + (1 - actual) * np.log1p(-p)
            gradient = ((p - actual).T * weights).T.ravel() @ terms.reshape(-1, len(slopes))
            change = slopes - _IDENTITY_WEIGHTS
            return _RIDGE @ change**2 - weights @ logs, 2 * _RIDGE * change + gradient

        bounds = [(0, None), (0, None), (None, None)]
        found = minimize(loss_and_gradient, _IDENTITY_WEIGHTS, jac=True, bounds=bounds, tol=1e-7)
        return cls(link, found.x)

    def apply(self, predicted: np.ndarray) -> np.ndarray:
        return self.link.undo(_platt_features(self.link, predicted) @ self.weights)


def _platt_features(link: ClassLink, predicted: np.ndarray) -> np.ndarray:
    """Return Platt scaling's regressors: logit − prior logit, probability − prior, prior logit."""
    prior = link.apply(np.zeros_like(predicted))
    low, high = ((1 - _LEAST_SHARE) * room for room in (-link.centre, 1 - link.centre))
    return np.stack([link.apply(np.clip(predicted, low, high)) - prior, predicted, prior], axis=-1)
