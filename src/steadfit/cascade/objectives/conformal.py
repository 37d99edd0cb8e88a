"""Conformal prediction: intervals and quantiles of a number, and sets of classes.

Intervals measure each held-out error against the size expected for its row (Lei et al., 2018), with
each tail apart. Sets hold every class that is likely enough (Sadinle et al., 2019).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import stats

from steadfit.cascade.data.features import beside

_LEAST_ROWS = 100
# No row is trusted to have less than this share of the typical root error.
_LEAST_ROOT = 0.2


class Predictor(Protocol):
    def predict(self, X: np.ndarray) -> np.ndarray:
        """Shape (n,), or for many classes (n, k), in double precision."""


class ErrorSizes(NamedTuple):
    """A model of rows beside their predictions, its held-out answers, and `Intervals.knots`."""

    model: Predictor
    held_out: np.ndarray
    knots: np.ndarray | None


@dataclass(frozen=True)
class ConformalIntervals:
    """`sizes` predicts the square root of a row's absolute error, which a far outlier sways little.

    `scores` are held-out errors over their expected sizes, in order. With `knots`, bounds are found
    at those predictions, and joined so that they never fall as the prediction rises.
    """

    sizes: Predictor | None
    least_root: float
    scores: np.ndarray
    knots: np.ndarray | None = None

    @classmethod
    def of(cls, errors: np.ndarray, learn_sizes: Callable[[np.ndarray], ErrorSizes | None]) -> Self:
        roots = np.sqrt(np.abs(errors))
        if len(roots) < _LEAST_ROWS or not roots.any() or not (sizes := learn_sizes(roots)):
            return cls(None, 1.0, np.sort(errors))
        least = _LEAST_ROOT * float(roots.mean())
        scores = errors / np.maximum(sizes.held_out, least) ** 2
        return cls(sizes.model, least, np.sort(scores), sizes.knots)

    def score_quantiles(self, shares: Sequence[float]) -> np.ndarray:
        """The scores below which a new one falls with these chances. They rise with the chance."""
        mirrored = -self.scores[::-1]
        return np.array(
            [
                _upper_quantile(self.scores, 1 - q) if q >= 0.5 else -_upper_quantile(mirrored, q)
                for q in shares
            ]
        )

    def interval_scores(self, level: float) -> np.ndarray:
        """The `score_quantiles` of an interval, which always holds the prediction."""
        lower, upper = self.score_quantiles([(1 - level) / 2, (1 + level) / 2])
        return np.array([min(lower, 0), max(upper, 0)])

    def bounds(
        self, X: np.ndarray, predicted: np.ndarray, score_quantiles: np.ndarray
    ) -> np.ndarray:
        """Shape (n, len(reach))."""
        if self.knots is None:
            return predicted[:, None] + np.outer(self._sizes(X, predicted), score_quantiles)
        sizes = np.array([self._sizes(X, np.full(len(X), knot)) for knot in self.knots])
        at_knots = np.maximum.accumulate(
            self.knots[:, None, None] + sizes[..., None] * score_quantiles
        )
        passed = np.clip((predicted - self.knots[:-1, None]) / np.diff(self.knots)[:, None], 0, 1)
        inside = at_knots[0] + (passed[..., None] * np.diff(at_knots, axis=0)).sum(axis=0)
        return inside + (predicted - np.clip(predicted, *self.knots[[0, -1]]))[:, None]

    def _sizes(self, X: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        roots = self.sizes.predict(beside(X, predicted)) if self.sizes else np.ones(len(X))
        return np.maximum(roots, self.least_root) ** 2


def _upper_quantile(scores: np.ndarray, tail: float) -> float:
    """What a new score exceeds with probability `tail`.

    Further out than the scores can show, the largest is stretched as Student's t would be.
    """
    n = len(scores)
    value = float(np.interp((n + 1) * (1 - tail), np.arange(1, n + 1), scores))
    if tail >= 1 / (n + 2):
        return value
    far, last = stats.t.isf([tail, 1 / (n + 2)], max(n - 1, 1))
    return float(value + abs(value) * (far / last - 1))


@dataclass(frozen=True)
class ConformalSets:
    """`probabilities` are those that held-out rows got for their own classes, in order."""

    probabilities: np.ndarray

    def threshold(self, level: float) -> float:
        """The probability that a new row's own class reaches with a chance of `level`."""
        rank = int((len(self.probabilities) + 1) * (1 - level) + 1e-9)
        return float(self.probabilities[min(rank, len(self.probabilities)) - 1]) if rank else 0.0
