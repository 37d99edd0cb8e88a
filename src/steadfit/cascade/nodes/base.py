"""What a layer asks of a node."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.objectives.base import Objective


class Predictor(Protocol):
    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return predictions of shape (n,), or for many classes (n, k), in double precision."""


@dataclass(frozen=True)
class NodeFit:
    """Holds what a node learned from one fold.

    A node that learns in stages gives its held-out predictions after each, shape (stages, n), so
    that all folds can stop early at the same one.
    """

    predictor: Predictor
    stages: np.ndarray | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class CascadeNode(ABC):
    """Describes a base learner and its settings. Its fit is the same on any thread count."""

    name: str
    #: Whether it learns the cube root of a skewed target, in which the errors are more even.
    cube_root: bool = False
    #: Whether it is nearly always useful. Its folds keep the cores busy while others are tried.
    always_trained: bool = False
    #: The loss whose link's scores it predicts. Without one it learns by least squares.
    objective: Objective | None = None

    #: Whether it can be given an `objective`, and whether it keeps to the rows' `directions`.
    takes_objective: ClassVar[bool] = False
    supports_monotone: ClassVar[bool] = False
    #: Whether the mean of its folds' models does as well as one more model of all rows.
    averages_folds: ClassVar[bool] = False
    #: Whether common categories are given to it as columns of their own.
    indicators: ClassVar[bool] = True
    #: Whether it is given each category's code, and not its mean target.
    takes_codes: ClassVar[bool] = False
    #: Slower kinds start first, so that the workers finish together.
    relative_cost: ClassVar[int] = 0

    @abstractmethod
    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        """Fit a standardised target. The `held_out` rows serve only for early stopping."""

    def truncate(self, predictor: Predictor, stage: int) -> Predictor:
        """Return the predictor as it was at one of the stages of its fit."""
        return predictor

    def tuned_from(self, predictor: Predictor) -> "CascadeNode":
        """Return this node with the hyperparameters that one fit found, for use in the next."""
        return self
