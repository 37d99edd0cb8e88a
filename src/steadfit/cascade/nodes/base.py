"""The interface of a node (a base learner), and the fitted nodes and layers of a cascade."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, TargetEncoding, append_columns
from steadfit.cascade.objectives.base import Link, Objective
from steadfit.cascade.objectives.classification import PlattScaling

# A cube root is milder than a logarithm, whose inverse blows up an error.
_POWER = 3
_LEAST_SKEW = 0.7
# The root's origin lies below the minimum by these shares of (median − minimum) and of the standard
# deviation, so that the transform does not depend on where the target's zero lies.
_ROOM_BELOW, _LEAST_ROOM = 0.25, 0.02


class Predictor(Protocol):
    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return predictions of shape (n,), or for many classes (n, k), in double precision."""


@dataclass(frozen=True)
class NodeFit:
    """Holds what a node learned from one fold.

    A node that learns in stages, such as boosting rounds, gives its held-out predictions after each
    stage, shape (stages, n), so that all folds can stop early at the same stage. `at_stage` then
    returns the predictor as it was at that stage.
    """

    predictor: Predictor
    stages: np.ndarray | None = None
    at_stage: Callable[[int], Predictor] | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class CascadeNode(ABC):
    """Describes a node: an unfitted base learner. Its fit must not depend on the thread count."""

    name: str
    #: Whether it learns the cube root of a skewed target, in which the errors are more even.
    cube_root: bool = False
    #: Whether it skips screening. Its folds keep the cores busy while other nodes are screened.
    always_trained: bool = False
    #: The loss that it minimises, predicting on the link scale. None means least squares.
    objective: Objective | None = None

    #: Whether it can be given an `objective`, and whether it obeys monotone constraints.
    takes_objective: ClassVar[bool] = False
    supports_monotone: ClassVar[bool] = False
    #: Up to this many rows its fold models are averaged. Beyond, one refit does as well.
    rows_to_average: ClassVar[int] = 0
    #: Whether common categories are given to it as one-hot columns.
    indicators: ClassVar[bool] = True
    #: Whether it is given each category's code, and not its mean target.
    takes_codes: ClassVar[bool] = False
    #: Slower kinds start first, so that the workers finish together.
    relative_cost: ClassVar[int] = 0

    @abstractmethod
    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        """Fit a standardised target. The `held_out` rows serve only for early stopping."""

    def tuned_from(self, predictors: Sequence[Predictor]) -> "CascadeNode":
        """Return this node with the hyperparameters that its folds found, for later fits."""
        return self


@dataclass(frozen=True)
class CubeRoot:
    """Takes the cube root, a power transform that evens out the errors of a skewed target. `gain`
    is the smearing factor, which corrects the bias of cubing the predictions back."""

    floor: float
    gain: float = 1.0

    @classmethod
    def if_skewed(cls, y: np.ndarray) -> "CubeRoot | None":
        spread = y.std()
        if np.mean((y - y.mean()) ** 3) <= _LEAST_SKEW * spread**3:
            return None
        return cls(float(y.min() - _ROOM_BELOW * (np.median(y) - y.min()) - _LEAST_ROOM * spread))

    def apply(self, y: np.ndarray) -> np.ndarray:
        return (y - self.floor) ** (1 / _POWER)

    def undo(self, roots: np.ndarray) -> np.ndarray:
        return self.floor + self.gain * np.maximum(roots, 0) ** _POWER

    def with_smearing(self, y: np.ndarray, roots: np.ndarray, weights: np.ndarray) -> "CubeRoot":
        """Return the transform with a smearing factor, which removes retransformation bias.

        Cubed predictions of roots run low, so they are scaled to have the mean of `y`.
        """
        predicted = weights @ np.maximum(roots, 0) ** _POWER
        return CubeRoot(self.floor, float(weights @ (y - self.floor) / predicted))


@dataclass(frozen=True)
class NodeModel:
    """Holds a fitted base learner, with its input's target encoding and its output's link."""

    categories: TargetEncoding
    predictor: Predictor
    target: Link

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.target.undo(self.predictor.predict(self.categories.apply(X)))


@dataclass(frozen=True)
class NodeEnsemble:
    """Averages a node's models, and then undoes any cube root and applies any calibration."""

    members: list[NodeModel]
    root: CubeRoot | None = None
    calibration: PlattScaling | None = None

    def predict(self, X: np.ndarray) -> np.ndarray:
        first, *others = (member.predict(X) for member in self.members)
        mean = sum(others, first) / len(self.members)
        mean = self.root.undo(mean) if self.root else mean
        return self.calibration.apply(mean) if self.calibration else mean


@dataclass(frozen=True)
class Layer:
    """Holds a layer's nodes, and the weight of each in its blend."""

    nodes: list[NodeEnsemble]
    weights: np.ndarray


@dataclass(frozen=True)
class Cascade:
    """Sums the layers' blends. Each layer sees the columns and the previous layer's outputs."""

    layers: list[Layer]
    #: The shape of one row's prediction, which is empty unless there are over two classes.
    shape: Sequence[int] = ()
    calibration: PlattScaling | None = None

    def predict(self, X: np.ndarray) -> np.ndarray:
        total, inputs = np.zeros((len(X), *self.shape)), X
        for layer in self.layers:
            outputs = [node.predict(inputs) for node in layer.nodes]
            for output, weight in zip(outputs, layer.weights, strict=True):
                total += weight * output
            if layer is not self.layers[-1]:
                inputs = append_columns(X, *outputs, total)
        return self.calibration.apply(total) if self.calibration else total
