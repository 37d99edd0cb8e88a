"""Prediction intervals: held-out errors, each measured against the size expected for its row.

This is conformal prediction with a learned scale (Lei et al., 2018), and with each tail apart.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import some_rows
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.ensemble import Committee, beside
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.core.compute.threads import Workers

_SIZE_NODE = Booster("error size", rate=0.15, leaves=8, leaf_rows=30, split_share=0.8, rounds=60)
_SIZE_FOLDS = 3
_LEAST_ROWS, _MOST_ROWS = 100, 20_000
# No row is trusted to have less than this share of the typical root error.
_LEAST_ROOT = 0.2


@dataclass(frozen=True)
class Intervals:
    """`sizes` predicts the square root of a row's absolute error, which a far outlier sways little.

    `scores` are held-out errors over their expected sizes, in order.
    """

    sizes: Committee | None
    least_root: float
    scores: np.ndarray

    def margins(self, X: np.ndarray, predicted: np.ndarray, level: float) -> np.ndarray:
        """What to add to each prediction for its lower and its upper bound. Shape (n, 2)."""
        tail = (1 - level) / 2
        reach = [-_upper_quantile(-self.scores[::-1], tail), _upper_quantile(self.scores, tail)]
        roots = self.sizes.predict(beside(X, predicted)) if self.sizes else np.ones(len(X))
        return np.outer(np.maximum(roots, self.least_root) ** 2, reach)


def _upper_quantile(scores: np.ndarray, tail: float) -> float:
    """What a new score exceeds with probability `tail`. It is never below zero.

    Further out than the scores can show, the largest is stretched as Student's t would be.
    """
    n = len(scores)
    value = np.interp((n + 1) * (1 - tail), np.arange(1, n + 1), scores)
    t = stats.t(max(n - 1, 1))
    stretch = t.isf(tail) / t.isf(1 / (n + 2)) if tail < 1 / (n + 2) else 1.0
    return float(max(value, 0) * stretch)


def learn_intervals(
    problem: LearningProblem, predicted: np.ndarray, workers: Workers, budget: Budget
) -> Intervals:
    """From the whole model's held-out predictions of `problem.y`."""
    some = some_rows(len(predicted), _MOST_ROWS, problem.seed)
    rows, predicted = problem.held_out[some], predicted[some]
    errors = problem.y[rows] - predicted
    roots = np.sqrt(np.abs(errors))
    if len(rows) < _LEAST_ROWS or not roots.any():
        return Intervals(None, 1.0, np.sort(errors))
    folds = make_folds(len(rows), _SIZE_FOLDS, groups=rows, seed=problem.seed)
    X, levels = beside(problem.X[rows], predicted), np.append(problem.levels, 0)
    inner = LearningProblem(X, levels, roots, np.ones(len(rows)), folds, problem.seed)
    if not (validated := cross_validate(inner, [_SIZE_NODE], workers, budget)):
        return Intervals(None, 1.0, np.sort(errors))
    least = _LEAST_ROOT * float(roots.mean())
    scores = errors[inner.held_out] / np.maximum(validated[0].predicted, least) ** 2
    return Intervals(validated[0].committee, least, np.sort(scores))
