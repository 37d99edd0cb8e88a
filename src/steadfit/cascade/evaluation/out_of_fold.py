"""A fit's out-of-fold predictions, and those of the baselines that it is judged against."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from steadfit.cascade.data.dataset import Dataset
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.objectives.classification import MulticlassObjective
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.offsets import Offsets
from steadfit.cascade.training.stacking import TrainedCascade
from steadfit.core.compute.caching import cached_property


def scale_and_clip(values: np.ndarray, exposures: np.ndarray | None, clip: Any) -> np.ndarray:
    """Turn predicted rates into totals by any `exposures`, and floor them at zero.

    `clip` says whether to floor them: for all rows, or as an array for each.
    """
    values = values if exposures is None else (values.T * exposures).T
    return np.where(clip, np.maximum(values, 0).T, values.T).T if np.any(clip) else values


@dataclass(frozen=True)
class GroundTruth:
    """Holds held-out targets in the user's units, and scores standardised predictions of them."""

    objective: Objective
    never_negative: bool
    actual: np.ndarray
    weights: np.ndarray | None
    exposures: np.ndarray | None
    #: For a forecast, the factor by which later targets and their errors will exceed these.
    growth: float = 1.0

    def take(self, rows: np.ndarray) -> "GroundTruth":
        arrays = {name: getattr(self, name) for name in ("actual", "weights", "exposures")}
        taken: dict[str, Any] = {name: a[rows] for name, a in arrays.items() if a is not None}
        return replace(self, **taken)

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        values = self.objective.in_units(predicted)
        return scale_and_clip(values, self.exposures, self.never_negative)

    def scores(self, predicted: np.ndarray) -> dict[str, float]:
        actual, values = self.growth * self.actual, self.growth * self.in_units(predicted)
        return self.objective.scores(actual, values, self.weights)

    def answers(self, predicted: np.ndarray) -> np.ndarray:
        """Return the number of the class that a classifier answers for each row."""
        return cast(MulticlassObjective, self.objective).decide(self.in_units(predicted))

    def error(self, predicted: np.ndarray) -> float:
        """Return the score that the objective minimises, such as the RMSE."""
        return self.scores(predicted)[self.objective.key]


@dataclass(frozen=True)
class OutOfFold:
    """Holds a fit's standardised out-of-fold predictions and targets, one fold after another."""

    data: Dataset
    encoding: Encoding
    truth: GroundTruth
    problem: LearningProblem
    offsets: Offsets
    trained: TrainedCascade
    #: The seasonal-naive baseline's period and forecasts, if there is a time column.
    naive: tuple[int, np.ndarray] | None

    @property
    def objective(self) -> Objective:
        return self.problem.objective

    @cached_property
    def y(self) -> np.ndarray:
        return self.problem.y[self.problem.held_out]

    @cached_property
    def weights(self) -> np.ndarray:
        return self.problem.weights[self.problem.held_out]

    @cached_property
    def predicted(self) -> np.ndarray:
        if not (self.trained.steps or self.offsets.values):
            return self.constant
        return self.problem.total(self.trained.predicted)

    @property
    def constant(self) -> np.ndarray:
        """The predictions of the baseline that ignores every column."""
        return self.problem.fold_constants

    @cached_property
    def errors(self) -> np.ndarray:
        """The deviance residuals of `predicted`."""
        return self.objective.errors(self.y, self.predicted)

    def by_fold(self) -> np.ndarray:
        """Return each fold's predictions of every row in the target's units, as (folds, rows)."""
        problem, found = self.problem, []
        for k in range(len(problem.folds)):
            cascade = self.trained.by_fold[k] if self.trained.by_fold else self.trained.cascade
            own = cascade.predict(problem.X) * (problem.scales[k] if problem.scales else 1)
            found.append(own + (problem.offsets[k] if problem.offsets else 0))
        return self.objective.in_units(np.array(found))

    def without_growth(self) -> tuple[LearningProblem, np.ndarray]:
        """Return the problem and `predicted`, with any trend that multiplies divided out."""
        problem, trend = self.problem, self.offsets.trend
        if not (trend and trend.multiplies):
            return problem, self.predicted
        values = self.offsets.values[-1]
        steady = replace(problem, y=trend.remove(values, problem.y), offsets=(), scales=())
        return steady, trend.remove(values[problem.held_out], self.predicted)

    def in_table_order(self) -> np.ndarray:
        """Return the predictions in the table's order and units, with NaN where there is none."""
        rows, size = self.data.kept[self.problem.held_out], self.data.n_given
        values, times_held = self.truth.in_units(self.predicted), np.bincount(rows, minlength=size)
        total = np.zeros((size, *values.shape[1:]))
        np.add.at(total, rows, values)
        return (total.T / np.where(times_held > 0, times_held, np.nan)).T
