"""Nodes trained on folds. Each pair of a node and a fold is one task for the workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steadfit.cascade.budget import Budget, OutOfTime, Resources
from steadfit.cascade.data.encoding import Standardiser
from steadfit.cascade.data.features import NodeRows, append_columns, fit_target_encoding
from steadfit.cascade.data.folds import (
    Fold,
    fold_numbers,
    held_out_rows,
    is_partition,
    leave_each_out,
)
from steadfit.cascade.nodes.base import CascadeNode
from steadfit.cascade.nodes.ensemble import CubeRoot, NodeEnsemble, NodeModel
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.objectives.blending import Gain, paired_gain
from steadfit.cascade.objectives.regression import SQUARED
from steadfit.core.compute.caching import cached_property

#: A task with this fold number learns from every row, and holds none out.
ALL_ROWS = -1


@dataclass(frozen=True)
class LearningProblem:
    """Holds a matrix, the number of codes in each of its columns, a target and folds.

    The nodes learn what is left of `y` after `offsets`, one array for each fold and a last one for
    all rows.
    """

    X: np.ndarray
    levels: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    folds: Sequence[Fold]
    seed: int
    offsets: Sequence[np.ndarray] = ()
    root: CubeRoot | None = None
    objective: Objective = SQUARED
    #: Each column's monotone constraint, which is 1, −1 or 0, or None if no column has one.
    directions: np.ndarray | None = None
    #: A number for each held-out row. Rows whose errors are not independent share one.
    units: np.ndarray | None = None

    @cached_property
    def held_out(self) -> np.ndarray:
        return held_out_rows(self.folds)

    @cached_property
    def partitioned(self) -> bool:
        return is_partition(self.folds, len(self.y))

    @cached_property
    def remainder(self) -> np.ndarray:
        """The target less the offsets, for each held-out row."""
        parts = [self.residual_target(k)[fold.test] for k, fold in enumerate(self.folds)]
        return np.concatenate(parts)

    @cached_property
    def offset(self) -> np.ndarray:
        """The offsets' prediction for each held-out row."""
        return self.y[self.held_out] - self.remainder

    @cached_property
    def fold_constants(self) -> np.ndarray:
        """The best constant for each held-out row, by its fold's training rows."""
        constant = self.objective.best_constant
        constants = [constant(self.y[train], self.weights[train]) for train, _ in self.folds]
        return np.repeat(constants, [len(fold.test) for fold in self.folds], axis=0)

    @property
    def shape(self) -> list[int]:
        """The shape of one row's target."""
        return list(self.y.shape[1:])

    def residual_target(self, fold: int) -> np.ndarray:
        return self.y - self.offsets[fold] if self.offsets else self.y

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        """Return the deviance residuals of out-of-fold predictions of the remainder."""
        return self.objective.errors(self.y[self.held_out], self.offset + predicted)

    def loss(self, predicted: np.ndarray) -> float:
        return float(np.average(self.errors(predicted) ** 2, weights=self.weights[self.held_out]))

    def gain(self, before: np.ndarray, after: np.ndarray) -> Gain:
        """Return how far the second set of held-out errors improves on the first."""
        units = self.held_out if self.units is None else self.units
        return paired_gain(before, after, self.weights[self.held_out], units)

    def part(self, rows: np.ndarray, folds: Sequence[Fold]) -> "LearningProblem":
        """Return a new problem on some of the rows, without offsets or monotone constraints."""
        given = self.X[rows], self.levels, self.y[rows], self.weights[rows]
        return LearningProblem(*given, folds, self.seed, objective=self.objective)

    def stacking_problem(
        self, y: np.ndarray, folds: Sequence[Fold], *more: np.ndarray
    ) -> "LearningProblem":
        """Return a new problem on the held-out rows, with `more` columns such as predictions."""
        X = append_columns(self.X[self.held_out], *more)
        levels = np.pad(self.levels, (0, X.shape[1] - len(self.levels)))
        return LearningProblem(X, levels, y, self.weights[self.held_out], folds, self.seed)


class FoldTask(NamedTuple):
    node: CascadeNode
    fold: int


class FoldResult(NamedTuple):
    """Holds a task's model, with its held-out predictions and their summed loss by stage."""

    member: NodeModel
    stages: np.ndarray
    losses: np.ndarray
    timed_out: bool


@dataclass(frozen=True)
class ValidatedNode:
    """Holds a node's model of each fold, and their out-of-fold predictions of the remainder."""

    node: CascadeNode
    ensemble: NodeEnsemble
    predicted: np.ndarray
    timed_out: bool


def run_tasks(
    problem: LearningProblem, tasks: Sequence[FoldTask], resources: Resources
) -> list[FoldResult | None]:
    """Run the tasks on even shares of the time. One that ran out with no model gives None."""
    workers, budget = resources.workers, resources.budget
    seconds = budget.left() / max(math.ceil(len(tasks) / workers.count), 1)
    order = np.argsort([-task.node.relative_cost for task in tasks], kind="stable")
    results = workers.map(partial(_run_task, problem, budget, seconds), [tasks[k] for k in order])
    return [results[k] for k in np.argsort(order)]


def _run_task(
    problem: LearningProblem, whole: Budget, seconds: float, task: FoldTask
) -> FoldResult | None:
    budget = whole.within(seconds)
    try:
        budget.check()
        return _fit_on_fold(problem, task, budget)
    except OutOfTime:
        return None


def _fit_on_fold(problem: LearningProblem, task: FoldTask, budget: Budget) -> FoldResult:
    """Encode one fold's training rows, fit the node, and predict the fold's test rows."""
    node, number = task
    rows = np.s_[:] if number == ALL_ROWS else problem.folds[number].train
    seed = (problem.seed + number + 1) % 2**31
    y = problem.residual_target(number)
    weights = problem.weights[rows] / problem.weights[rows].mean()
    link = problem.objective.link if _follows_objective(problem, node) else None
    if not link and node.cube_root and problem.root:
        y = problem.root.apply(y)
    # LightGBM refuses counts that are all zero, as one fold's may be.
    link = None if y.ndim == 1 and np.ptp(y[rows]) == 0 else link
    target = link or _target_standardiser(y[rows], weights)
    node, y = (replace(node, objective=problem.objective), y) if link else (node, target.apply(y))
    coded = NodeRows(problem.X[rows], y[rows], weights, np.empty(0), problem.directions)
    levels = np.zeros_like(problem.levels) if node.takes_codes else problem.levels
    categories, train = fit_target_encoding(coded, levels, seed, node.indicators)
    if number == ALL_ROWS:
        fit = node.fit(train, None, seed, budget)
        member = NodeModel(categories, fit.predictor, target)
        return FoldResult(member, np.empty((0, 0)), np.empty(0), fit.timed_out)

    test = problem.folds[number].test
    X = categories.apply(problem.X[test])
    held_out = NodeRows(X, y[test], problem.weights[test], train.families)
    fit = node.fit(train, held_out, seed, budget)
    stages = fit.predictor.predict(X)[None] if fit.stages is None else fit.stages
    if link:
        by_stage = (problem.objective.losses(y[test], link.undo(s.astype(float))) for s in stages)
    else:
        by_stage = ((target.undo(s) - target.undo(y[test])) ** 2 for s in stages)
    losses = np.array([np.sum(held_out.weights @ part) for part in by_stage])
    return FoldResult(NodeModel(categories, fit.predictor, target), stages, losses, fit.timed_out)


def _follows_objective(problem: LearningProblem, node: CascadeNode) -> bool:
    """Return whether the node minimises the problem's own loss, and not squared error."""
    objective = problem.objective
    applies = objective.additive or not problem.offsets  # What an offset leaves is no count.
    return node.takes_objective and bool(objective.link) and applies


def _target_standardiser(y: np.ndarray, weights: np.ndarray) -> Standardiser:
    """Return the target's standardiser. A constant target gets a scale that is negligible."""
    mean: Any = np.average(y, axis=0, weights=weights)
    spread = math.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights).mean())
    return Standardiser(mean, max(spread, 1e-15))


def early_stop_folds(
    problem: LearningProblem, node: CascadeNode, results: Sequence[FoldResult]
) -> ValidatedNode:
    """Stop all of a node's folds early, at the one stage that has the least summed loss.

    A stage for each fold would be chosen by that fold's own held-out rows, and flatter them.
    """
    longest = max(len(result.losses) for result in results)
    total = sum(np.pad(r.losses, (0, longest - len(r.losses)), "edge") for r in results)
    members, parts = [], []
    for member, stages, _, _ in results:
        stage = min(int(np.argmin(total)), len(stages) - 1)
        members.append(replace(member, predictor=node.truncate(member.predictor, stage)))
        parts.append(member.target.undo(stages[stage].astype(float)))
    predicted, ensemble = np.concatenate(parts), NodeEnsemble(members)
    if not _follows_objective(problem, node):
        ensemble, predicted = _correct_least_squares(problem, node, ensemble, predicted)
    return ValidatedNode(node, ensemble, predicted, any(result.timed_out for result in results))


def _correct_least_squares(
    problem: LearningProblem, node: CascadeNode, ensemble: NodeEnsemble, predicted: np.ndarray
) -> tuple[NodeEnsemble, np.ndarray]:
    """Undo a least-squares node's cube root, or calibrate its probabilities."""
    objective, root = problem.objective, problem.root if node.cube_root else None
    if root and objective.predicts_mean:
        root, predicted = _smearing_correction(problem, root, predicted)
    elif root:
        predicted = root.undo(predicted)
    weights = problem.weights[problem.held_out]
    if calibration := objective.calibration(problem.remainder, predicted, weights):
        predicted = calibration.apply(predicted)
    return replace(ensemble, root=root, calibration=calibration), predicted


def _smearing_correction(
    problem: LearningProblem, root: CubeRoot, roots: np.ndarray
) -> tuple[CubeRoot, np.ndarray]:
    """Return the root with its retransformation bias removed, and the predictions under it."""
    y, weights = problem.remainder, problem.weights[problem.held_out]
    whole = root.with_smearing(y, roots, weights)
    if problem.partitioned or len(problem.folds) == 1:
        return whole, whole.undo(roots)
    # A forecast's bias is much of its error, so a fold must not learn it from its own rows.
    parts = [
        root.with_smearing(y[others], roots[others], weights[others]).undo(roots[own])
        for others, own in leave_each_out(fold_numbers(problem.folds))
    ]
    return whole, np.concatenate(parts)


def cross_validate(
    problem: LearningProblem,
    nodes: Sequence[CascadeNode],
    resources: Resources,
    done: dict[tuple[str, int], FoldResult] | None = None,
) -> list[ValidatedNode]:
    """Return out-of-fold predictions of each node that finished. `done` has results to reuse."""
    results: dict[tuple[str, int], FoldResult | None] = dict(done or {})
    numbers = range(len(problem.folds))
    tasks = [FoldTask(node, k) for node in nodes for k in numbers if (node.name, k) not in results]
    for task, result in zip(tasks, run_tasks(problem, tasks, resources), strict=True):
        results[task.node.name, task.fold] = result
    finished = [(node, [r for k in numbers if (r := results[node.name, k])]) for node in nodes]
    return [
        early_stop_folds(problem, node, own) for node, own in finished if len(own) == len(numbers)
    ]
