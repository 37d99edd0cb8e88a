"""Conformal prediction: intervals and quantiles for regression, and sets of classes.

Both are calibrated on out-of-fold predictions, and both are Mondrian (Vovk et al., 2005): they
cover each level of prediction, or each class, and not just the whole. Intervals are also locally
weighted (Lei et al., 2018), with each tail calibrated separately. Sets hold every class whose
probability reaches its own threshold (Sadinle et al., 2019).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.features import append_columns, sample_positions
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.base import Predictor
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.objectives.classification import MulticlassObjective
from steadfit.cascade.objectives.regression import ROUNDING
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.core.data.disclosure import LEAST_COUNT

_SIZE_NODE = Booster("error size", rate=0.15, leaves=8, leaf_rows=30, split_share=0.8, rounds=60)
_SIZE_FOLDS, _KNOTS = 3, 12
# Fewer rows cannot show how the errors' size varies, and more add nothing to their quantiles.
_LEAST_ROWS, _MOST_ROWS = 100, 20_000
# A row's predicted √|residual| is at least this share of the mean, so that no interval collapses.
_LEAST_ROOT = 0.2
# Scores are taken in a window around each tenth of the predictions. With fewer rows than this in
# it, its coverage would vary by more than two points from luck alone.
_WINDOWS, _WINDOW_ROWS = 10, 200
# Interpolating between this many quantiles changes no coverage by more than a tenth of a point.
_QUANTILES = 41
# Few rows fix a class's threshold only roughly. It is lowered until, by this many standard errors,
# the class is missed at most this many times as often as the level allows.
_CLASS_Z, _CLASS_TOLERANCE = 2.0, 1.4


@dataclass(frozen=True)
class ConformalIntervals:
    """Gives conformal prediction intervals: the prediction plus score quantiles × an error scale.

    A conformity score is an out-of-fold residual divided by its row's error scale. The model
    `sizes` predicts √|residual|, which is robust to outliers, and the scale is the square of that.
    `scores` has a row for the rows predicted near each of the `centres`, with the order statistics
    at the `ranks`. A 90% interval interpolates their 5% and 95% quantiles. An older file has no
    ranks or centres, and holds all scores in one sorted array.

    Under monotone constraints, bounds are computed at the predictions in `knots` and interpolated,
    so that they never fall as the prediction rises.
    """

    sizes: Predictor | None
    least_root: float
    scores: np.ndarray
    knots: np.ndarray | None = None
    ranks: np.ndarray | None = None
    centres: np.ndarray | None = None
    #: For a target that is often 0: its standardised `zero`, and each window's share of such rows.
    zero: float = 0.0
    zeros: np.ndarray | None = None
    #: After the time `latest` in the feature `time`, the errors' variance grows by `drift` times
    #: itself for each unit of time, as a random walk's does.
    time: int | None = None
    latest: float = 0.0
    drift: float = 0.0

    def bounds(
        self, X: np.ndarray, predicted: np.ndarray, quantiles: np.ndarray, added: Any = 0.0
    ) -> np.ndarray:
        """Return each row's standardised target at the quantiles, shape (n, len(quantiles)).

        `added` is a variance that each row's error has besides what was calibrated.
        """
        scores = self._score_quantiles(quantiles)
        if self.knots is None:
            return predicted[:, None] + self._offsets(X, predicted, scores, quantiles, added)
        at_knots = np.maximum.accumulate(
            [
                knot + self._offsets(X, np.full(len(X), knot), scores, quantiles, added)
                for knot in self.knots
            ]
        )
        passed = np.clip((predicted - self.knots[:-1, None]) / np.diff(self.knots)[:, None], 0, 1)
        inside = at_knots[0] + (passed[..., None] * np.diff(at_knots, axis=0)).sum(axis=0)
        return inside + (predicted - np.clip(predicted, *self.knots[[0, -1]]))[:, None]

    def _score_quantiles(self, quantiles: np.ndarray) -> np.ndarray:
        """Return each window's quantiles (quantiles, windows), with a finite-sample correction.

        That at q is the (n + 1)q-th smallest of n scores. Beyond a tail of 1 / (n + 2), the
        outermost score is extrapolated by the quantiles of Student's t.
        """
        windows = np.atleast_2d(self.scores)
        ranks = np.arange(1, windows.shape[1] + 1) if self.ranks is None else self.ranks
        n, tails = ranks[-1], np.minimum(quantiles, 1 - quantiles)
        values = np.array([np.interp((n + 1) * quantiles, ranks, own) for own in windows])
        if (far := tails < 1 / (n + 2)).any():
            growth = stats.t.isf(tails, max(n - 1, 1)) / stats.t.isf(1 / (n + 2), max(n - 1, 1)) - 1
            values += far * np.sign(quantiles - 0.5) * np.abs(values) * growth
        return values.T

    def _offsets(
        self, X: np.ndarray, predicted: np.ndarray, scores: Any, quantiles: np.ndarray, added: Any
    ) -> np.ndarray:
        """Return how far each row's quantiles lie above its prediction."""
        centres = np.zeros(1) if self.centres is None else self.centres
        own = np.column_stack([np.interp(predicted, centres, window) for window in scores])
        offsets = own * self._scales(X, predicted)[:, None]
        if self.zeros is not None:  # A bound just above zero would miss every one of those rows.
            among_zeros = quantiles <= np.interp(predicted, centres, self.zeros)[:, None]
            offsets = np.minimum(
                offsets, np.where(among_zeros, self.zero - predicted[:, None], np.inf)
            )
        if not np.any(added):
            return offsets
        # Independent errors add in quadrature, which is done on each side of zero.
        normal = np.outer(np.sqrt(added), stats.norm.ppf(quantiles))
        squares = offsets * np.abs(offsets) + normal * np.abs(normal)
        return np.sign(squares) * np.sqrt(np.abs(squares))

    def _scales(self, X: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        roots = self.sizes.predict(append_columns(X, predicted)) if self.sizes else np.ones(len(X))
        scales = np.maximum(roots, self.least_root) ** 2
        if self.time is None:
            return scales
        return scales * np.sqrt(1 + self.drift * np.fmax(X[:, self.time] - self.latest, 0))


@dataclass(frozen=True)
class ConformalSets:
    """Gives sets of classes from the probabilities that held-out rows gave to their true class.

    `probabilities` has a row for each class, with the order statistics at its `ranks`. An older
    file has no ranks, and holds those of all classes in one sorted array.
    """

    probabilities: np.ndarray
    ranks: np.ndarray | None = None

    def members(self, probabilities: np.ndarray, chosen: np.ndarray, level: float) -> np.ndarray:
        """Return which classes are in each row's set. An empty one gets the `chosen` class."""
        if self.ranks is None:
            rank = int((len(self.probabilities) + 1) * (1 - level) + 1e-9)
            return probabilities >= np.r_[0.0, self.probabilities, self.probabilities[-1]][rank]
        n, missed = self.ranks[:, -1], 1 - level
        error = np.sqrt(level * missed / (n + 1))
        wanted = (n + 1) * np.minimum(missed, _CLASS_TOLERANCE * missed - _CLASS_Z * error)
        thresholds = [
            np.interp(rank, np.r_[0, ranks], np.r_[0, own])
            for rank, ranks, own in zip(wanted, self.ranks, self.probabilities, strict=True)
        ]
        members = probabilities >= thresholds
        members[np.arange(len(members)), chosen] |= ~members.any(axis=1)
        return members


def calibrate_conformal(
    problem: LearningProblem,
    predicted: np.ndarray,
    exposures: np.ndarray | None,
    resources: Resources,
    growth: np.ndarray | None = None,
) -> ConformalIntervals | ConformalSets:
    """Return intervals or sets that are calibrated on out-of-fold predictions of `problem.y`.

    For intervals, a small booster learns each row's error scale, and each residual is divided by
    its cross-validated scale. With few rows, or no time left, all rows get the same scale.

    A forecast gives the `growth` to expect of each error. The bias of each of its folds is only one
    draw of what the next stretch may do, so it is spread into a normal distribution about zero.
    """
    if isinstance(objective := problem.objective, MulticlassObjective):
        codes = objective.in_units(problem.y[problem.held_out]).argmax(axis=1)
        return _class_thresholds(codes, objective.in_units(predicted))

    some = sample_positions(len(predicted), _MOST_ROWS, problem.seed)
    errors, knots = problem.y[problem.held_out] - predicted, None
    if growth is not None:
        errors, rng = errors * growth, np.random.default_rng(problem.seed)
        for _, own in problem.held_out_folds:
            normal = stats.norm.ppf((rng.permutation(len(own)) + 0.5) / len(own))
            errors[own] += (normal - 1) * errors[own].mean()
    rows, predicted, errors = problem.held_out[some], predicted[some], errors[some]
    X, roots = problem.X[rows], np.sqrt(np.abs(errors))
    if problem.directions is not None:  # Monotone columns must not affect the error scale.
        X = np.where(problem.directions == 0, X, 0)
        knots = np.unique(np.quantile(predicted, np.linspace(0, 1, _KNOTS)))
    equally_wide = replace(_window_scores(errors, predicted), knots=knots)
    zero = float(objective.target.apply(np.zeros(1))[0])
    if abs(problem.y.min() - zero) <= ROUNDING:
        at_zero = problem.y[rows] <= zero + ROUNDING
        zeros = at_zero[_windows(predicted)].mean(axis=1)
        equally_wide = replace(equally_wide, zero=zero - ROUNDING, zeros=zeros)
    if len(rows) < _LEAST_ROWS or not errors.any():
        return equally_wide
    X = append_columns(with_exposure(X, None if exposures is None else exposures[rows]), predicted)
    levels = np.pad(problem.levels, (0, X.shape[1] - len(problem.levels)))
    # The size of the errors of one subject, or of one stretch of time, must not teach its own.
    units = rows if problem.units is None or np.ptp(problem.units) == 0 else problem.units[some]
    folds = make_folds(len(rows), _SIZE_FOLDS, groups=units, seed=problem.seed)
    inner = LearningProblem(X, levels, roots, np.ones(len(rows)), folds, problem.seed)
    for sizes in cross_validate(inner, [_SIZE_NODE], resources):
        least = _LEAST_ROOT * float(roots.mean())
        scores = errors / np.maximum(sizes.predicted[np.argsort(inner.held_out)], least) ** 2
        own = _window_scores(scores, predicted).scores
        return replace(equally_wide, sizes=sizes.ensemble, least_root=least, scores=own)
    return equally_wide  # The time ran out.


def _windows(predicted: np.ndarray) -> np.ndarray:
    """Return the rows (windows, size) in each sliding window of the predictions, lowest first."""
    n = len(predicted)
    size = min(max(n // _WINDOWS, _WINDOW_ROWS), n)
    starts = np.unique(np.linspace(0, n - size, _WINDOWS).astype(int))
    return np.argsort(predicted, kind="stable")[starts[:, None] + np.arange(size)]


def _window_scores(scores: np.ndarray, predicted: np.ndarray) -> ConformalIntervals:
    """Return intervals from the scores' quantiles in each window."""
    size = (windows := _windows(predicted)).shape[1]
    ranks = _kept_ranks(size, min(_QUANTILES, size // LEAST_COUNT))
    kept = np.array([_order_statistics(scores[rows], ranks) for rows in windows])
    return ConformalIntervals(None, 1.0, kept, ranks=ranks, centres=predicted[windows].mean(axis=1))


def _class_thresholds(codes: np.ndarray, probabilities: np.ndarray) -> ConformalSets:
    """Return sets from each class's own rows. A class that was never held out is in every set."""
    by_class = [own[codes == k] for k, own in enumerate(probabilities.T)]
    by_class = [own if len(own) else np.zeros(1) for own in by_class]
    ranks = np.array([_kept_ranks(len(own), _QUANTILES) for own in by_class])
    kept = [_order_statistics(*pair) for pair in zip(by_class, ranks, strict=True)]
    return ConformalSets(np.array(kept), ranks)


def _kept_ranks(n: int, count: int) -> np.ndarray:
    """Return ranks from 1 to n that lie closer in the tails, where the quantiles bend most."""
    return 1 + (n - 1) * np.sin(np.linspace(0, np.pi / 2, max(count, 2))) ** 2


def _order_statistics(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.interp(ranks, np.arange(1, len(values) + 1), np.sort(values))


def with_exposure(X: np.ndarray, exposures: np.ndarray | None) -> np.ndarray:
    """Return X with the log exposure appended, as a rate is less noisy over a long exposure."""
    return X if exposures is None else append_columns(X, np.log(np.fmax(exposures, 1e-300)))
