"""How predictions depend on the columns: permutation importance and Shapley values.

Both mix cells of different rows. Tied columns move together in that, and share their result evenly.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Budget, Resources
from steadfit.cascade.data.features import rank_by_correlation, sample_positions
from steadfit.cascade.data.ties import Ties
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.nodes.base import Cascade
from steadfit.cascade.objectives.classification import MulticlassObjective
from steadfit.cascade.serving.background import TypicalRows, storable_cells
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.offsets import Trend
from steadfit.core.compute.threads import Workers
from steadfit.core.errors import SteadfitError

# The importance is measured on at least and at most this many held-out rows.
_LEAST_ROWS, _MOST_ROWS = 100, 2_000
# The cost grows with the square of the columns, so at most this many are measured.
_MOST_COLUMNS = 200
_COLUMNS_IN_A_TASK = 4

# The predictions that are spent on one row, and the fewest typical rows, however wide the table.
_STEPS_A_ROW, _LEAST_TYPICAL = 800, 8
_CELLS_A_TASK = 200_000


@dataclass(frozen=True)
class _HeldOutSample:
    """Holds some of a fold's test rows, that fold's model, and a permutation to shuffle them by."""

    rows: LearningProblem
    cascade: Cascade
    offset: np.ndarray
    order: np.ndarray
    ties: Ties

    def losses(self, shuffles: Sequence[np.ndarray], trend: Trend | None) -> np.ndarray:
        """Return the total loss after each of the `shuffles`, a set of columns to permute."""
        X, y, weights = self.rows.X, self.rows.y, self.rows.weights
        places = np.arange(X.shape[1])
        copies = [self.ties.splice(np.isin(places, own), X[self.order], X) for own in shuffles]
        predicted = self.cascade.predict(np.concatenate(copies)).reshape(-1, *y.shape)
        orders = [self.order if trend and trend.column in own else np.s_[:] for own in shuffles]
        offsets = np.array([self.offset[order] for order in orders])
        predicted = trend.apply(offsets, predicted) if trend else offsets + predicted
        return np.array([weights @ self.rows.objective.losses(y, own) for own in predicted])


def permutation_importance(
    oof: OutOfFold, n_predictions: int, resources: Resources, ties: Ties
) -> dict[str, float]:
    """Return permutation importance: how much the held-out loss rises when a column is shuffled.

    The rises are scaled to sum to 1, and sorted with the largest group first. About `n_predictions`
    rows are predicted in all. A column that was not measured gets NaN.
    """
    problem, places = oof.problem, oof.encoding.places
    trend = oof.offsets.trend
    groups = ties.partition(_columns_to_measure(problem, places))
    n_rows = int(np.clip(n_predictions // max(len(groups), 1), _LEAST_ROWS, _MOST_ROWS))
    parts = list(_held_out_samples(oof, n_rows, ties))
    shuffles = [np.empty(0, dtype=int)]
    shuffles += [np.concatenate([places[name] for name in group]) for group in groups]
    starts = range(0, len(shuffles), _COLUMNS_IN_A_TASK)
    tasks = [shuffles[start : start + _COLUMNS_IN_A_TASK] for start in starts]
    losses = resources.workers.map(partial(_losses, parts, trend, resources.budget), tasks)
    plain, *shuffled = np.concatenate(losses)
    added = np.maximum(np.array(shuffled) - plain, 0)
    added[added < 1e-9 * plain] = 0  # So little is rounding.
    shares = added / (np.nansum(added) or 1.0)
    order = np.argsort(-shares, kind="stable")
    ranked = {name: float(shares[k]) / len(groups[k]) for k in order for name in groups[k]}
    return ranked | {name: np.nan for name in places if name not in ranked}


def _losses(
    parts: Sequence[_HeldOutSample], trend: Trend | None, budget: Budget, shuffles: list[Any]
) -> np.ndarray:
    if budget.expired():
        return np.full(len(shuffles), np.nan)
    return np.sum([part.losses(shuffles, trend) for part in parts], axis=0)


def _held_out_samples(oof: OutOfFold, n_rows: int, ties: Ties) -> Iterator[_HeldOutSample]:
    """Yield about `n_rows` held-out rows, starting with the last fold, the latest in time."""
    problem, by_fold = oof.problem, oof.trained.by_fold
    rng = np.random.default_rng(problem.seed)
    for number, fold in reversed(list(enumerate(problem.folds))):
        rows = fold.test[sample_positions(len(fold.test), n_rows, problem.seed)]
        offset = (
            problem.offsets[number][rows] if problem.offsets else np.zeros_like(problem.y[rows])
        )
        cascade = by_fold[number] if by_fold else Cascade([], problem.shape)
        order = rng.permutation(len(rows))
        yield _HeldOutSample(problem.part(rows, []), cascade, offset, order, ties)
        if (n_rows := n_rows - len(rows)) <= 0:
            return


def _columns_to_measure(problem: LearningProblem, places: Mapping[str, np.ndarray]) -> list[str]:
    if len(places) <= _MOST_COLUMNS:
        return list(places)
    rows = sample_positions(len(problem.y), _MOST_ROWS)
    rank = np.argsort(rank_by_correlation(problem.X[rows], problem.y[rows]))
    return sorted(places, key=lambda name: rank[places[name]].min())[:_MOST_COLUMNS]


@dataclass(frozen=True)
class _PermutationPaths:
    """Estimates Shapley values by antithetic permutation sampling (Mitchell et al., 2022).

    A path turns a background row into the row to explain, one column at a time in random order, and
    credits each column with the change in prediction. Every order is also walked backward, which is
    exact where columns interact only in pairs. The changes along a path add up to the prediction
    less the baseline, so the Shapley values do too.
    """

    fit: FittedCascade
    typical: TypicalRows
    #: The table's columns, where those that are tied count as one.
    groups: list[list[str]]
    #: The position in `groups` of each column of the matrix, and then of each of the `raw_columns`.
    owners: np.ndarray
    #: For each path, its typical row, that row's prediction, and the step at which a group changes.
    starts: np.ndarray
    first: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, fit: FittedCascade, typical: TypicalRows) -> Self:
        groups = fit.ties.partition([*fit.encoding.names, *fit.raw_columns])
        owner = {name: k for k, group in enumerate(groups) for name in group}
        places = [name for name, own in fit.encoding.places.items() for _ in own]
        owners, size = np.array([owner[c] for c in (*places, *fit.raw_columns)], int), len(groups)
        count = min(max(_STEPS_A_ROW // (2 * size or 1), _LEAST_TYPICAL), len(typical.X))
        forward = np.random.default_rng(0).permuted(np.tile(np.arange(size), (count, 1)), axis=1)
        starts, steps = np.tile(np.arange(count), 2), np.vstack([forward, size - 1 - forward])
        first = _predict(fit, typical.X, typical.cells)[starts]
        return cls(fit, typical, groups, owners, starts, first, steps)

    def attributions(self, rows: TypicalRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions (n, outputs), and their Shapley values (n, groups, outputs)."""
        last, width = _predict(self.fit, rows.X, rows.cells), rows.X.shape[1]
        # A step that leaves the row as it was needs no prediction, and nor does a path's last.
        moves = np.take_along_axis(self._differences(rows), self.steps.argsort(axis=1)[None], 2)
        done = moves.cumsum(axis=2)
        row, path, step = np.nonzero(moves & (done < done[..., -1:]))
        own, start = self.steps[:, self.owners][path] <= step[:, None], self.starts[path]
        cells = [
            np.where(own[:, width + k], mine[row], theirs[start])
            for k, (mine, theirs) in enumerate(zip(rows.cells, self.typical.cells, strict=True))
        ]
        X = self.fit.ties.splice(own[:, :width], rows.X[row], self.typical.X[start])
        # What a path predicts after no move, after one, and so on.
        after = np.empty((*moves.shape[:2], len(self.groups) + 1, last.shape[1]))
        after[:], after[:, :, 0] = last[:, None, None], self.first
        if len(X):
            after[row, path, done[row, path, step]] = _predict(self.fit, X, cells)
        along = np.take_along_axis(after, np.pad(done, ((0, 0), (0, 0), (1, 0)))[..., None], 2)
        changes = np.take_along_axis(np.diff(along, axis=2), self.steps[None, ..., None], 2)
        return last, changes.mean(axis=1)

    def _differences(self, rows: TypicalRows) -> np.ndarray:
        """Flag the groups where each row and a path's background row differ, (n, paths, groups)."""
        mine, theirs = rows.X[:, None], self.typical.X[self.starts]
        unlike = (mine != theirs) & ~(np.isnan(mine) & np.isnan(theirs))
        found = np.zeros((len(rows.X), *self.steps.shape), dtype=bool)
        for place in range(unlike.shape[2]):
            found[..., self.owners[place]] |= unlike[..., place]
        found[..., self.owners[unlike.shape[2] :]] = True
        return found


def _predict(fit: FittedCascade, X: np.ndarray, cells: list[np.ndarray]) -> np.ndarray:
    frame = pd.DataFrame(dict(zip(fit.raw_columns, cells, strict=True))) if cells else None
    return fit.predict_chunk(fit.encode(frame, X)).reshape(len(X), -1)


def shapley_values(
    fit: FittedCascade, frame: pd.DataFrame, output: int | None, workers: Workers
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each row's baseline and Shapley values for `output`, or else its predicted class."""
    if fit.typical is None:
        raise SteadfitError(
            "This model was saved by an earlier Steadfit, without the typical rows that an "
            "explanation starts from. Fit it again."
        )
    if fit.forecaster:  # Where a series stands now is credited to the time.
        baseline, values = shapley_values(replace(fit, forecaster=None), frame, output, workers)
        values[fit.forecaster.layout.time] += (
            fit.predict_chunk(fit.encode(frame)) - baseline - sum(values.values())
        )
        return baseline, values
    paths, X = _PermutationPaths.of(fit, fit.typical), fit.encode(frame).X
    cells = [storable_cells(frame[name]) for name in fit.raw_columns]
    size = max(_CELLS_A_TASK // (paths.steps.size * X.shape[1] or 1), 1)
    parts = [
        TypicalRows(X[k : k + size], [own[k : k + size] for own in cells])
        for k in range(0, len(X), size)
    ]
    found = workers.map(partial(_explain_chunk, paths, output), parts)
    table = np.vstack([np.empty((0, len(paths.groups) + 1)), *found])
    shares = zip(paths.groups, table[:, 1:].T, strict=True)
    return table[:, 0], {name: own / len(group) for group, own in shares for name in group}


def _explain_chunk(paths: _PermutationPaths, output: int | None, rows: TypicalRows) -> np.ndarray:
    last, attributions = paths.attributions(rows)
    objective = cast(MulticlassObjective, paths.fit.objective)
    chosen = objective.decide(last) if output is None else np.full(len(last), output)
    baselines = paths.first.mean(axis=0)[chosen]
    return np.column_stack([baselines, attributions[range(len(last)), :, chosen]])
