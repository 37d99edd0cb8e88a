"""The small model of how large a row's error is likely to be, on which intervals rest."""

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import beside, some_rows
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.objectives.conformal import ConformalIntervals, ConformalSets, ErrorSizes
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.core.compute.threads import Workers

_SIZE_NODE = Booster("error size", rate=0.15, leaves=8, leaf_rows=30, split_share=0.8, rounds=60)
_SIZE_FOLDS = 3
_MOST_ROWS = 20_000
_KNOTS = 12


def learn_uncertainty(
    problem: LearningProblem,
    predicted: np.ndarray,
    exposures: np.ndarray | None,
    workers: Workers,
    budget: Budget,
) -> ConformalIntervals | ConformalSets:
    """From the whole model's held-out predictions of `problem.y`."""
    some = some_rows(len(predicted), _MOST_ROWS, problem.seed)
    rows, predicted = problem.held_out[some], predicted[some]

    def learn_sizes(roots: np.ndarray) -> ErrorSizes | None:
        X, knots = problem.X[rows], None
        if problem.directions is not None:  # Such columns move the bounds only by the prediction.
            X = np.where(problem.directions == 0, X, 0)
            knots = np.unique(np.quantile(predicted, np.linspace(0, 1, _KNOTS)))
        X = beside(with_exposure(X, None if exposures is None else exposures[rows]), predicted)
        levels = np.pad(problem.levels, (0, X.shape[1] - len(problem.levels)))
        folds = make_folds(len(rows), _SIZE_FOLDS, groups=rows, seed=problem.seed)
        inner = LearningProblem(X, levels, roots, np.ones(len(rows)), folds, problem.seed)
        for sizes in cross_validate(inner, [_SIZE_NODE], workers, budget):
            return ErrorSizes(sizes.ensemble, sizes.predicted[np.argsort(inner.held_out)], knots)
        return None

    return problem.objective.uncertainty(problem.y[rows], predicted, learn_sizes)


def with_exposure(X: np.ndarray, exposures: np.ndarray | None) -> np.ndarray:
    """A rate is surer over a long exposure, so the model of sizes is shown that too."""
    return X if exposures is None else beside(X, np.log(np.fmax(exposures, 1e-300)))
