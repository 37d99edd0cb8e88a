"""Nodes trained on folds. Each pair of a node and a fold is one task for the workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steadfit.cascade.budget import Budget, OutOfTime, Resources
from steadfit.cascade.data.encoding import Standardiser
from steadfit.cascade.data.features import NodeRows, fit_target_encoding
from steadfit.cascade.data.folds import Fold, held_out_rows, leave_each_out
from steadfit.cascade.data.repeats import Repeats
from steadfit.cascade.data.text_scores import TextScores
from steadfit.cascade.nodes.base import CascadeNode, CubeRoot, NodeEnsemble, NodeFit, NodeModel
from steadfit.cascade.nodes.kernel import KernelRidge
from steadfit.cascade.objectives.base import Objective
from steadfit.cascade.objectives.classification import MulticlassObjective, PlattScaling
from steadfit.cascade.objectives.regression import SQUARED
from steadfit.core.compute.caching import cached_property

# A gain this large, or worth this many rows' error, is real even if a few rows hold most of it.
_OBVIOUS_GAIN, _OBVIOUS_GAIN_ROWS = 0.25, 10

#: A task with this fold number learns from every row, and holds none out.
ALL_ROWS = -1
#: A node, and the number of the fold that it is fitted to.
FoldTask = tuple[CascadeNode, int]


class Gain(NamedTuple):
    """Holds a paired test: the share of squared error removed, its z-score, and its sample size."""

    share: float
    z_score: float
    units: int

    def is_significant(self, least_share: float, least_z: float) -> bool:
        obvious = self.share > max(_OBVIOUS_GAIN, _OBVIOUS_GAIN_ROWS / self.units)
        return obvious or (self.share > least_share and self.z_score > least_z)


def paired_gain(
    before: np.ndarray, after: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> Gain:
    """Return the share of squared error removed from `before` to `after`, with a paired z-test.

    The differences are summed within each of the `units`, as its rows are not independent.
    """
    removed = np.bincount(units, weights * (before**2 - after**2))[np.unique(units)]
    total, error = weights @ before**2, removed.std() * np.sqrt(len(removed))
    if total == 0 or error == 0:
        return Gain(0.0, 0.0, len(removed))
    return Gain(float(removed.sum() / total), float(removed.sum() / error), len(removed))


@dataclass(frozen=True)
class LearningProblem:
    """Holds the encoded rows, the standardised target and the folds that nodes are trained on.

    `levels` is each column's number of category codes, or 0. `offsets` has a base's or trend's
    predictions, an array for each fold and then for all rows. Nodes learn `y` less the offset,
    divided by the `scales` of a trend that multiplies.
    """

    X: np.ndarray
    levels: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    folds: Sequence[Fold]
    seed: int
    offsets: Sequence[np.ndarray] = ()
    scales: Sequence[np.ndarray] = ()
    root: CubeRoot | None = None
    objective: Objective = SQUARED
    #: Each column's monotone constraint, which is 1, −1 or 0, or None if no column has one.
    directions: np.ndarray | None = None
    #: A cluster number for each held-out row. Errors are independent only between clusters.
    units: np.ndarray | None = None
    #: The scores of free text, which each fold learns from its own training rows.
    text_scores: TextScores | None = None
    #: Which rows are copies or one subject's, for the nodes that store means of rows.
    repeats: Repeats | None = None
    #: The feature that holds each row's subject as a code. The next one holds the subject's place.
    subject: int | None = None
    #: Whether known subjects are predicted from their traits and a random effect, not their label.
    by_traits: bool = False

    @cached_property
    def held_out(self) -> np.ndarray:
        return held_out_rows(self.folds)

    @cached_property
    def partitioned(self) -> bool:
        """Whether every row is held out exactly once."""
        return bool((np.bincount(self.held_out, minlength=len(self.y)) == 1).all())

    @cached_property
    def held_out_folds(self) -> list[Fold]:
        """The same folds, as indices into the out-of-fold arrays, to cross-validate a stack."""
        sizes = [len(fold.test) for fold in self.folds]
        return leave_each_out(np.repeat(np.arange(len(sizes)), sizes))

    def split_by_fold(self, held_out: np.ndarray) -> list[np.ndarray]:
        return [held_out[own] for _, own in self.held_out_folds]

    @cached_property
    def remainder(self) -> np.ndarray:
        """What the nodes must predict: each held-out target without the base or the trend."""
        parts = [self.residual_target(k)[fold.test] for k, fold in enumerate(self.folds)]
        return np.concatenate(parts)

    @cached_property
    def offset(self) -> np.ndarray:
        """The base model's or trend's prediction of each held-out row, or 0 if there is neither."""
        return self.y[self.held_out] - self.scale * self.remainder

    @cached_property
    def scale(self) -> np.ndarray | float:
        """The factor by which a trend multiplies the nodes' prediction of each held-out row."""
        parts = [own[fold.test] for own, fold in zip(self.scales, self.folds, strict=False)]
        return np.concatenate(parts) if parts else 1.0

    def total(self, predicted: np.ndarray | float) -> np.ndarray:
        """Return the nodes' out-of-fold predictions with the base or the trend put back."""
        return self.offset + self.scale * predicted

    @cached_property
    def fold_constants(self) -> np.ndarray:
        """Each held-out row's best constant prediction, fitted to its fold's training rows."""
        constant = self.objective.best_constant
        constants = [constant(self.y[train], self.weights[train]) for train, _ in self.folds]
        return np.repeat(constants, [len(fold.test) for fold in self.folds], axis=0)

    @property
    def shape(self) -> list[int]:
        """The shape of one row's target."""
        return list(self.y.shape[1:])

    @property
    def keeps_zero(self) -> bool:
        """Whether the nodes' target is still an amount, such as a count, and not a difference."""
        return bool(self.scales) or not self.offsets

    def residual_target(self, fold: int) -> np.ndarray:
        residuals = self.y - self.offsets[fold] if self.offsets else self.y
        return residuals / self.scales[fold] if self.scales else residuals

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        """Return the deviance residuals of the nodes' out-of-fold predictions plus the offset."""
        return self.objective.errors(self.y[self.held_out], self.total(predicted))

    def loss(self, predicted: np.ndarray) -> float:
        return float(np.average(self.errors(predicted) ** 2, weights=self.weights[self.held_out]))

    def gain(self, before: np.ndarray, after: np.ndarray) -> Gain:
        """Run a paired test of whether the held-out errors `after` are smaller than `before`."""
        units = self.held_out if self.units is None else self.units
        return paired_gain(before, after, self.weights[self.held_out], units)

    def calibrate(self, predicted: np.ndarray) -> tuple[PlattScaling | None, np.ndarray]:
        """Fit Platt scaling to out-of-fold probabilities, and return it with the calibrated
        probabilities. For regression, return None and `predicted`."""
        if not isinstance(self.objective, MulticlassObjective):
            return None, predicted
        weights = self.weights[self.held_out]
        calibration = PlattScaling.of(self.objective.link, self.remainder, predicted, weights)
        return calibration, calibration.apply(predicted)

    def part(self, rows: np.ndarray, folds: Sequence[Fold]) -> "LearningProblem":
        """Return a new problem on some of the rows, without offsets or monotone constraints."""
        given = self.X[rows], self.levels, self.y[rows], self.weights[rows]
        return LearningProblem(*given, folds, self.seed, objective=self.objective)

    def without(self, places: Any) -> "LearningProblem":
        """Return the problem with some features blanked, so that a model of it ignores them."""
        X, levels = self.X.copy(), self.levels.copy()
        X[:, places], levels[places] = np.maximum(levels[places] - 1, 0), 0
        scores = self.text_scores and self.text_scores.without(places)
        subject = None if self.subject in list(places) else self.subject
        return replace(self, X=X, levels=levels, text_scores=scores, subject=subject)

    @property
    def unseen_traits(self) -> list[int]:
        """The features that `unlinked` hides as the subjects' labels stand in for them."""
        if not ((repeats := self.repeats) and repeats.traits) or self.subject is None:
            return []
        return [*(() if self.by_traits else repeats.traits), *repeats.aliases]

    def unlinked(self) -> "LearningProblem":
        """Return the problem as a stored model may see it: with known subjects' labels or with
        their traits. A tree or a mean of rows that held both would tell whose traits they are."""
        if not ((repeats := self.repeats) and repeats.traits):
            return self
        hidden = repeats.label if self.by_traits or self.subject is None else repeats.traits
        return self.without(places) if (places := [*hidden, *repeats.aliases]) else self

    def for_nodes(self) -> "LearningProblem":
        """Return the `unlinked` problem, but with the labels for any random effects to read."""
        if self.by_traits and self.repeats:
            return self.without(self.repeats.aliases)
        return self.unlinked()


class FoldResult(NamedTuple):
    """Holds a node's fit to one fold, with held-out predictions and losses for early stopping."""

    member: NodeModel
    stages: np.ndarray
    losses: np.ndarray
    fit: NodeFit


@dataclass(frozen=True)
class ValidatedNode:
    """Holds a cross-validated node: its fitted fold models and their out-of-fold predictions."""

    node: CascadeNode
    ensemble: NodeEnsemble
    predicted: np.ndarray
    timed_out: bool


def run_tasks(
    problem: LearningProblem, tasks: Sequence[FoldTask], resources: Resources
) -> dict[tuple[str, int], FoldResult]:
    """Fit (node, fold) pairs in parallel, sharing the time evenly. Return the fits that finished,
    keyed by (node name, fold number)."""
    workers, budget = resources.workers, resources.budget
    seconds = budget.left() / max(math.ceil(len(tasks) / workers.count), 1)
    tasks = sorted(tasks, key=lambda task: -task[0].relative_cost)
    results = workers.map(partial(_run_task, problem, budget, seconds), tasks)
    return {(node.name, k): own for (node, k), own in zip(tasks, results, strict=True) if own}


def _run_task(
    problem: LearningProblem, whole: Budget, seconds: float, task: FoldTask
) -> FoldResult | None:
    budget = whole.within(seconds)
    try:
        budget.check()
        return _fit_on_fold(problem, *task, budget)
    except OutOfTime:
        return None


def _fit_on_fold(
    problem: LearningProblem, node: CascadeNode, number: int, budget: Budget
) -> FoldResult:
    """Encode one fold's training rows, fit the node, and predict the fold's test rows."""
    if problem.by_traits and not node.takes_codes:
        problem = problem.unlinked()
    if isinstance(node, KernelRidge) and problem.subject is not None:
        # Its place stays. Cross-fitted means differ between its rows, and hide that they are close.
        problem = problem.without([problem.subject])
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
    matrix = problem.text_scores.matrix(problem.X, rows) if problem.text_scores else problem.X
    coded = NodeRows(matrix[rows], y[rows], weights, np.empty(0), problem.directions)
    coded = replace(coded, repeats=problem.repeats and problem.repeats.take(rows))
    levels = np.zeros_like(problem.levels) if node.takes_codes else problem.levels
    categories, train = fit_target_encoding(coded, levels, seed, node.indicators)
    if number == ALL_ROWS:
        fit = node.fit(train, None, seed, budget)
        member = NodeModel(categories, fit.predictor, target)
        return FoldResult(member, np.empty((0, 0)), np.empty(0), fit)

    test = problem.folds[number].test
    X = categories.apply(matrix[test])
    held_out = NodeRows(X, y[test], problem.weights[test], train.families)
    fit = node.fit(train, held_out, seed, budget)
    stages = fit.predictor.predict(X)[None] if fit.stages is None else fit.stages
    if link:
        by_stage = (problem.objective.losses(y[test], link.undo(s.astype(float))) for s in stages)
    else:
        by_stage = ((target.undo(s) - target.undo(y[test])) ** 2 for s in stages)
    losses = np.array([np.sum(held_out.weights @ part) for part in by_stage])
    return FoldResult(NodeModel(categories, fit.predictor, target), stages, losses, fit)


def _follows_objective(problem: LearningProblem, node: CascadeNode) -> bool:
    """Return whether the node minimises the problem's own loss, and not squared error."""
    objective = problem.objective
    applies = objective.additive or problem.keeps_zero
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

    Stopping each fold separately would overfit its held-out rows. A node that was fitted by least
    squares then has any cube root undone, and any probabilities calibrated.
    """
    longest = max(len(result.losses) for result in results)
    total = sum(np.pad(r.losses, (0, longest - len(r.losses)), "edge") for r in results)
    members, parts = [], []
    for member, stages, _, fit in results:
        stage = min(int(np.argmin(total)), len(stages) - 1)
        members.append(replace(member, predictor=fit.at_stage(stage)) if fit.at_stage else member)
        parts.append(member.target.undo(stages[stage].astype(float)))
    predicted, ensemble = np.concatenate(parts), NodeEnsemble(members)
    if not _follows_objective(problem, node):  # It was fitted by least squares.
        root = problem.root if node.cube_root else None
        if root:
            root, predicted = _undo_with_smearing(problem, root, predicted)
        calibration, predicted = problem.calibrate(predicted)
        ensemble = NodeEnsemble(members, root, calibration)
    return ValidatedNode(node, ensemble, predicted, any(result.fit.timed_out for result in results))


def _undo_with_smearing(
    problem: LearningProblem, root: CubeRoot, roots: np.ndarray
) -> tuple[CubeRoot, np.ndarray]:
    """Return the cube root with its smearing factor, and the back-transformed predictions."""
    if not problem.objective.predicts_mean:  # A median has no such bias.
        return root, root.undo(roots)
    y, weights = problem.remainder, problem.weights[problem.held_out]
    whole = root.with_smearing(y, roots, weights)
    if problem.partitioned or len(problem.folds) == 1:
        return whole, whole.undo(roots)
    # A forecast's bias is much of its error, so a fold must not learn it from its own rows.
    parts = [
        root.with_smearing(y[others], roots[others], weights[others]).undo(roots[own])
        for others, own in problem.held_out_folds
    ]
    return whole, np.concatenate(parts)


def cross_validate(
    problem: LearningProblem,
    nodes: Sequence[CascadeNode],
    resources: Resources,
    done: dict[tuple[str, int], FoldResult] | None = None,
) -> list[ValidatedNode]:
    """Cross-validate each node, and return those that finished every fold.

    Each holds its out-of-fold predictions: a held-out row is predicted by the model that was
    trained without its fold. `done` has results to reuse.
    """
    done, numbers = done or {}, range(len(problem.folds))
    tasks = [(node, k) for node in nodes for k in numbers if (node.name, k) not in done]
    done = done | run_tasks(problem, tasks, resources)
    return [
        early_stop_folds(problem, node, [done[node.name, k] for k in numbers])
        for node in nodes
        if all((node.name, k) in done for k in numbers)
    ]
