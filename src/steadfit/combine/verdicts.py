"""Each candidate's error, and which candidates are clearly worse than the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.cascade.data.dataset import Dataset, independent_units
from steadfit.cascade.data.folds import held_out_rows
from steadfit.combine.candidates import Candidate, Kind
from steadfit.core.errors import SteadfitError
from steadfit.core.metrics import root_mean_square

_RESAMPLES = 2000
# Rows are resampled in at most this many blocks, which costs nothing in a large table.
_MOST_BLOCKS = 500
# The test is strict, as there are several comparisons, and the best model was partly lucky.
_SIGNIFICANCE = 0.01
# An error this close to the best is no reason for a more complex model, however certain it is...
_NEGLIGIBLE = 1.01
# ...and one this far above it is clearly worse, even where a single wild prediction is the cause.
_GROSS = 1.5
# A model whose AICc is this much higher has less than a seventh of the best one's support.
_CLEAR_AICC = 4.0
# Errors this small beside the target's spread are rounding, and rank nothing.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Score:
    """Holds a candidate's `error` and `quality`: RMSE and R², or else log loss and accuracy."""

    candidate: Candidate
    error: float
    stderr: float
    quality: float
    aicc: float
    clearly_worse: bool


def score_out_of_fold(candidates: Sequence[Candidate], data: Dataset, seed: int) -> list[Score]:
    """Score the candidates by RMSE or log loss, and compare them by a paired block bootstrap."""
    rows = held_out_rows(data.folds)
    if not (shared := predictable_by_all(candidates)[rows]).any():
        raise SteadfitError("No held-out row has a value in every column that the formulas use.")
    rows, units = rows[shared], independent_units(data)[shared]
    y, predicted = data.y[rows], np.array([one.out_of_fold[rows] for one in candidates])
    if data.classes is None:
        scale = _spread(y)
        squares = np.maximum(((predicted - y) / scale) ** 2, _ROUNDING**2)
        errors, resampled = map(np.sqrt, _bootstrap_means(squares, units, seed))
        quality = [1 - error**2 for error in errors]
    else:
        losses = np.array([-np.log(own[np.arange(len(y)), y.astype(int)]) for own in predicted])
        scale, (errors, resampled) = 1.0, _bootstrap_means(losses, units, seed)
        quality = list(np.mean(predicted.argmax(axis=2) == y, axis=1))
    aicc, worse = _aicc_values(candidates, data.y), _clearly_worse(errors, resampled).tolist()
    return [
        Score(one, scale * errors[k], scale * resampled[k].std(), quality[k], aicc[k], worse[k])
        for k, one in enumerate(candidates)
    ]


def predictable_by_all(candidates: Sequence[Candidate]) -> np.ndarray:
    """Return whether each row has every cell that any candidate needs."""
    return np.logical_and.reduce([one.predictable for one in candidates])


def _clearly_worse(errors: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """Return whether each error is grossly, or significantly, above the lowest one."""
    best = errors.argmin()
    insignificant = (resampled <= resampled[best]).mean(axis=1) >= _SIGNIFICANCE
    ratios = errors / errors[best]
    return (ratios > _GROSS) | ((ratios > _NEGLIGIBLE) & ~insignificant)


def score_by_aicc(candidates: Sequence[Candidate], y: np.ndarray) -> list[Score]:
    """Score the candidates by the corrected Akaike information criterion (AICc) alone.

    This is for a table with too few rows to hold any out.
    """
    criteria = _aicc_values(candidates, y)
    limit = min(filter(math.isfinite, criteria), default=math.inf) + _CLEAR_AICC
    return [
        Score(one, math.nan, math.nan, math.nan, criterion, not criterion <= limit)
        for one, criterion in zip(candidates, criteria, strict=True)
    ]


def simplest(scores: Sequence[Score]) -> Score:
    """Return the simplest candidate that is not clearly worse. Lower error breaks a tie."""

    def complexity(score: Score) -> tuple[float, ...]:
        one = score.candidate
        if one.n_parameters is None:
            return (one.kind, 0, 0)
        # Rounded, so that the user's own line wins against the same line found as "linear".
        error = score.aicc if math.isnan(score.error) else score.error
        return (min(one.kind, Kind.formula), one.n_parameters, float(f"{error:.5g}"), one.kind)

    return min(scores, key=lambda score: (score.clearly_worse, complexity(score)))


def _bootstrap_means(losses: np.ndarray, units: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return each candidate's mean loss, and its mean in each resample of a paired bootstrap.

    All candidates are scored on the same resamples, so that their differences can be tested. Rows
    with the same label in `units` are dependent, and are drawn together (a block bootstrap).
    """
    blocks = np.unique(units, return_inverse=True)[1] % _MOST_BLOCKS
    sizes = np.bincount(blocks)
    sums = np.array([np.bincount(blocks, weights=own) for own in losses])
    probabilities = np.full(len(sizes), 1 / len(sizes))
    counts = np.random.default_rng(seed).multinomial(len(sizes), probabilities, _RESAMPLES).T
    return [losses.mean(axis=1), sums @ counts / (sizes @ counts)]


def _aicc_values(candidates: Sequence[Candidate], y: np.ndarray) -> list[float]:
    """Return each formula's AICc from its errors in the target's units, on the rows all predict.

    This gives every formula the same rows and noise model, which its own `aicc_` need not have.
    """
    rows = predictable_by_all(candidates)
    n, least = int(rows.sum()), _ROUNDING * _spread(y[rows])
    criteria = []
    for one in candidates:
        k = (one.n_parameters or 0) + 1  # The noise is estimated too.
        if one.in_sample is None or n <= k + 1:
            criteria.append(math.nan)
            continue
        rmse = max(root_mean_square(one.in_sample[rows] - y[rows]), least)
        criteria.append(2 * n * math.log(rmse) + 2 * k * n / (n - k - 1))
    return criteria


def _spread(y: np.ndarray) -> float:
    return root_mean_square(y - y.mean()) or abs(float(y[0])) or 1.0
