"""Permutation importance: how much the held-out loss grows when one column is shuffled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from steadfit.cascade.budget import Budget, Resources
from steadfit.cascade.data.features import rank_by_correlation, sample_positions
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.nodes.ensemble import Cascade
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.training.cross_validation import LearningProblem

_LEAST_ROWS, _MOST_ROWS = 100, 2_000
# Each column costs a prediction of every other, so in a very wide table only these are measured.
_MOST_COLUMNS = 200
_COLUMNS_IN_A_TASK = 4


@dataclass(frozen=True)
class _HeldOutSample:
    """Holds some of a fold's test rows, the model that never saw them, and a random order."""

    objective: Objective
    cascade: Cascade
    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    order: np.ndarray

    def losses(self, shuffles: Sequence[np.ndarray], trend_column: int | None) -> np.ndarray:
        """Return the summed loss with each set of the matrix's columns shuffled in turn."""
        copies = np.repeat(self.X[None], len(shuffles), axis=0)
        for copy, columns in zip(copies, shuffles, strict=True):
            copy[:, columns] = self.X[np.ix_(self.order, columns)]
        predicted = self.cascade.predict(np.concatenate(copies)).reshape(-1, *self.y.shape)
        shuffled_offset = self.offset[self.order]
        predicted += [shuffled_offset if trend_column in own else self.offset for own in shuffles]
        return np.array([self.weights @ self.objective.losses(self.y, own) for own in predicted])


def permutation_importance(
    oof: OutOfFold, n_predictions: int, resources: Resources
) -> dict[str, float]:
    """Return each column's share of the held-out loss that shuffling adds, largest first.

    About `n_predictions` rows are predicted in all. A column that was not measured gets NaN.
    """
    problem, places = oof.problem, oof.encoding.places
    trend_column = oof.offsets.trend.column if oof.offsets.trend else None
    names = _columns_to_measure(problem, places)
    n_rows = int(np.clip(n_predictions // max(len(names), 1), _LEAST_ROWS, _MOST_ROWS))
    parts = _held_out_parts(problem, oof.trained.by_fold, n_rows)
    shuffles = [np.empty(0, dtype=int), *(places[name] for name in names)]
    starts = range(0, len(shuffles), _COLUMNS_IN_A_TASK)
    tasks = [shuffles[start : start + _COLUMNS_IN_A_TASK] for start in starts]
    losses = resources.workers.map(partial(_losses, parts, trend_column, resources.budget), tasks)
    plain, *shuffled = np.concatenate(losses)
    added = np.maximum(np.array(shuffled) - plain, 0)
    added[added < 1e-9 * plain] = 0  # So little is rounding.
    shares = added / (np.nansum(added) or 1.0)
    ranked = {names[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}
    return ranked | {name: np.nan for name in places if name not in ranked}


def _losses(
    parts: Sequence[_HeldOutSample], trend_column: int | None, budget: Budget, shuffles: list[Any]
) -> np.ndarray:
    if budget.expired():
        return np.full(len(shuffles), np.nan)
    return np.sum([part.losses(shuffles, trend_column) for part in parts], axis=0)


def _columns_to_measure(problem: LearningProblem, places: Mapping[str, np.ndarray]) -> list[str]:
    if len(places) <= _MOST_COLUMNS:
        return list(places)
    rows = sample_positions(len(problem.y), _MOST_ROWS)
    rank = np.argsort(rank_by_correlation(problem.X[rows], problem.y[rows]))
    return sorted(places, key=lambda name: rank[places[name]].min())[:_MOST_COLUMNS]


def _held_out_parts(
    problem: LearningProblem, by_fold: Sequence[Cascade], n_rows: int
) -> list[_HeldOutSample]:
    """Return about `n_rows` held-out rows, from the last fold back, as it has seen the most."""
    rng, parts = np.random.default_rng(problem.seed), []
    for number, fold in reversed(list(enumerate(problem.folds))):
        rows = fold.test[sample_positions(len(fold.test), n_rows, problem.seed)]
        y = problem.y[rows]
        offset = y - problem.residual_target(number)[rows]
        cascade = by_fold[number] if by_fold else Cascade([], problem.shape)
        order = rng.permutation(len(rows))
        own = problem.X[rows], y, offset, problem.weights[rows], order
        parts.append(_HeldOutSample(problem.objective, cascade, *own))
        if (n_rows := n_rows - len(rows)) <= 0:
            break
    return parts
