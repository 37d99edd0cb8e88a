"""Conformal prediction: intervals and quantiles for regression, and sets of classes.

Both are calibrated on out-of-fold predictions. Intervals are locally weighted (Lei et al., 2018),
with each tail calibrated separately. Sets hold every class whose probability reaches a threshold
(Sadinle et al., 2019).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.features import append_columns, sample_positions
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.base import Predictor
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.objectives.classification import MulticlassObjective
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate

_SIZE_NODE = Booster("error size", rate=0.15, leaves=8, leaf_rows=30, split_share=0.8, rounds=60)
_SIZE_FOLDS, _KNOTS = 3, 12
# Fewer rows cannot show how the errors' size varies, and more add nothing to their quantiles.
_LEAST_ROWS, _MOST_ROWS = 100, 20_000
# A row's predicted √|residual| is at least this share of the mean, so that no interval collapses.
_LEAST_ROOT = 0.2


@dataclass(frozen=True)
class ConformalIntervals:
    """Gives conformal prediction intervals: the prediction plus score quantiles × an error scale.

    The conformity `scores` are the sorted out-of-fold residuals, each divided by its row's error
    scale. A 90% interval takes their 5% and 95% quantiles. The model `sizes` predicts √|residual|,
    which is robust to outliers, and the error scale is the square of that prediction.

    Under monotone constraints, bounds are computed at the predictions in `knots` and interpolated,
    so that they never fall as the prediction rises.
    """

    sizes: Predictor | None
    least_root: float
    scores: np.ndarray
    knots: np.ndarray | None = None

    def score_quantiles(self, levels: Sequence[float]) -> np.ndarray:
        """Return the conformity scores' quantile at each level, with a finite-sample correction."""
        upper, lower = (
            partial(_conformal_quantile, own) for own in (self.scores, -self.scores[::-1])
        )
        return np.array([upper(1 - q) if q >= 0.5 else -lower(q) for q in levels])

    def interval_scores(self, level: float) -> np.ndarray:
        """Return the (1 ∓ level) / 2 quantiles of the scores, widened if need be to include 0."""
        lower, upper = self.score_quantiles([(1 - level) / 2, (1 + level) / 2])
        return np.array([min(lower, 0), max(upper, 0)])

    def bounds(self, X: np.ndarray, predicted: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return each row's standardised bound at each of the scores, shape (n, len(scores))."""
        if self.knots is None:
            return predicted[:, None] + np.outer(self._sizes(X, predicted), scores)
        sizes = np.array([self._sizes(X, np.full(len(X), knot)) for knot in self.knots])
        at_knots = np.maximum.accumulate(self.knots[:, None, None] + sizes[..., None] * scores)
        passed = np.clip((predicted - self.knots[:-1, None]) / np.diff(self.knots)[:, None], 0, 1)
        inside = at_knots[0] + (passed[..., None] * np.diff(at_knots, axis=0)).sum(axis=0)
        return inside + (predicted - np.clip(predicted, *self.knots[[0, -1]]))[:, None]

    def _sizes(self, X: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        roots = self.sizes.predict(append_columns(X, predicted)) if self.sizes else np.ones(len(X))
        return np.maximum(roots, self.least_root) ** 2


def _conformal_quantile(scores: np.ndarray, tail: float) -> float:
    """Return the value that a new score exceeds with probability `tail`.

    It is the (n + 1)(1 − tail)th smallest of the n sorted scores, interpolated between ranks. For a
    tail below 1 / (n + 2), the largest score is extrapolated by the quantiles of Student's t.
    """
    n = len(scores)
    value = float(np.interp((n + 1) * (1 - tail), np.arange(1, n + 1), scores))
    if tail >= 1 / (n + 2):
        return value
    far, last = stats.t.isf([tail, 1 / (n + 2)], max(n - 1, 1))
    return float(value + abs(value) * (far / last - 1))


@dataclass(frozen=True)
class ConformalSets:
    """Gives sets of classes from the sorted probabilities of held-out rows' true classes."""

    probabilities: np.ndarray

    def threshold(self, level: float) -> float:
        """Return the least probability that puts a class in a set with coverage `level`.

        It is the ⌊(n + 1)(1 − level)⌋th smallest of the n `probabilities`, or 0 if that rank is 0.
        """
        rank = int((len(self.probabilities) + 1) * (1 - level) + 1e-9)
        return float(self.probabilities[min(rank, len(self.probabilities)) - 1]) if rank else 0.0


def calibrate_conformal(
    problem: LearningProblem,
    predicted: np.ndarray,
    exposures: np.ndarray | None,
    resources: Resources,
) -> ConformalIntervals | ConformalSets:
    """Return intervals or sets that are calibrated on out-of-fold predictions of `problem.y`.

    For intervals, a small booster learns each row's error scale, and each residual is divided by
    its cross-validated scale. With few rows, or no time left, all rows get the same scale.
    """
    some = sample_positions(len(predicted), _MOST_ROWS, problem.seed)
    rows, predicted = problem.held_out[some], predicted[some]
    if isinstance(problem.objective, MulticlassObjective):
        return ConformalSets(np.sort(np.exp(-problem.objective.losses(problem.y[rows], predicted))))

    errors = problem.y[rows] - predicted
    equally_wide = ConformalIntervals(None, 1.0, np.sort(errors))
    if len(rows) < _LEAST_ROWS or not errors.any():
        return equally_wide
    X, knots, roots = problem.X[rows], None, np.sqrt(np.abs(errors))
    if problem.directions is not None:  # Monotone columns must not affect the error scale.
        X = np.where(problem.directions == 0, X, 0)
        knots = np.unique(np.quantile(predicted, np.linspace(0, 1, _KNOTS)))
    X = append_columns(with_exposure(X, None if exposures is None else exposures[rows]), predicted)
    levels = np.pad(problem.levels, (0, X.shape[1] - len(problem.levels)))
    folds = make_folds(len(rows), _SIZE_FOLDS, groups=rows, seed=problem.seed)
    inner = LearningProblem(X, levels, roots, np.ones(len(rows)), folds, problem.seed)
    for sizes in cross_validate(inner, [_SIZE_NODE], resources):
        least = _LEAST_ROOT * float(roots.mean())
        scores = errors / np.maximum(sizes.predicted[np.argsort(inner.held_out)], least) ** 2
        return ConformalIntervals(sizes.ensemble, least, np.sort(scores), knots)
    return equally_wide  # The time ran out.


def with_exposure(X: np.ndarray, exposures: np.ndarray | None) -> np.ndarray:
    """Return X with the log exposure appended, as a rate is less noisy over a long exposure."""
    return X if exposures is None else append_columns(X, np.log(np.fmax(exposures, 1e-300)))
