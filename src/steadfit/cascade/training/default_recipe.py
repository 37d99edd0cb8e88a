"""The default recipe: a stack of diverse nodes, then hidden layers that boost its residuals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.features import FEW_CATEGORIES, append_columns
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.base import Cascade, CascadeNode, Layer
from steadfit.cascade.nodes.season import SeasonalNaive
from steadfit.cascade.training.cross_validation import (
    Gain,
    LearningProblem,
    ValidatedNode,
    cross_validate,
    early_stop_folds,
    paired_gain,
    run_tasks,
)
from steadfit.cascade.training.stacking import (
    LayerRecord,
    NodeRecord,
    TrainedCascade,
    average_similarity,
    blend_weights,
    fold_cascades,
    refit_on_all_rows,
    stack_nodes,
    stacked_predictions,
)

# With fewer held-out rows than this, one fold cannot tell a weak node from an unlucky one.
_ROWS_TO_SCREEN = 400
# A node is weak if it has no weight, and the best node cuts its squared error by this share and by
# this many standard errors. The z-test guards against a lead that rests on a few outliers.
_WEAK, _WEAK_Z = 0.05, 2.5
# Two nodes that differ by this share of their squared error gain at most 0.1% from a blend.
_REDUNDANT = 0.008
# A blend must beat the seasonal-naive node by this many standard errors.
_SEASON_Z = 2.0
# Each step may use this share of the time that is left.
_INPUT_TIME, _HIDDEN_TIME = 0.7, 0.3

# The least share of the squared error that a layer must remove, and in how many standard errors.
_LEAST_GAIN, _LEAST_Z = 0.01, 3.0
# Nested cross-validation has fewer rows, and need confirm only this share of a layer's gain.
_CONFIRMED_SHARE, _CONFIRMED_Z = 0.5, 1.5
_CONFIRMING_ROWS, _CONFIRMING_FOLDS = 400, 3


def train_layers(
    problem: LearningProblem,
    nodes: Sequence[CascadeNode],
    hidden: Sequence[CascadeNode],
    max_layers: int,
    resources: Resources,
) -> TrainedCascade:
    """Cross-validate and stack the input nodes, and add the hidden layers that help."""
    validated, dropped = _validate_input_nodes(problem, nodes, resources.share(_INPUT_TIME))
    # The mean of all rows has seen the held-out ones, and would flatter the score.
    rest = 0.0 if problem.offsets else problem.fold_constants
    kept, weights, predicted = stack_nodes(problem, validated, rest)
    best = min(validated, key=lambda v: problem.loss(v.predicted))
    if isinstance(best.node, SeasonalNaive):  # Keep it alone unless the blend is clearly better.
        errors = problem.errors(best.predicted), problem.errors(predicted)
        if not problem.gain(*errors).is_significant(0, _SEASON_Z):
            kept, weights, predicted = [best], np.ones(1), best.predicted
    earned = {v.node.name: float(weight) for v, weight in zip(kept, weights, strict=True)}
    records = [
        replace(own, status="kept", weight=earned[own.name]) if own.name in earned else own
        for own in _node_records(problem, validated)
    ] + dropped
    timed_out = len(records) < len(nodes) or any(v.timed_out for v in validated)
    named = {record.name for record in records}
    records += [NodeRecord(node.name, "out of time") for node in nodes if node.name not in named]
    if not kept:
        empty, steps = Cascade([], problem.shape), [LayerRecord("input layer", predicted)]
        return TrainedCascade(empty, predicted, steps, records, timed_out=timed_out)

    calibration, predicted = problem.calibrate(predicted)
    steps = [LayerRecord("input layer", predicted)]

    layers: list[Layer] = []
    # Unless folds partition the rows, residuals come from unequal models, or repeat a row.
    if max_layers and problem.partitioned:
        builder = HiddenLayers(hidden, max_layers, resources.share(_HIDDEN_TIME))
        layers, more = builder.train(problem.unlinked(), kept, weights, predicted)
        steps += more
    first = Layer(refit_on_all_rows(problem, kept, resources), weights)
    return TrainedCascade(
        Cascade([first, *layers], problem.shape, calibration),
        steps[len(layers)].predicted,
        steps,
        records,
        [replace(own, calibration=calibration) for own in fold_cascades(kept, weights)],
        len(layers),
        timed_out,
    )


def _validate_input_nodes(
    problem: LearningProblem, nodes: Sequence[CascadeNode], resources: Resources
) -> tuple[list[ValidatedNode], list[NodeRecord]]:
    """Cross-validate the input layer's nodes, screening out poor ones after the first fold if the
    table is large. Return the validated nodes, and records of the dropped nodes."""
    if resources.budget.limited:
        # Train in order of priority. The first node has no deadline, so there is always a model.
        validated = cross_validate(problem, nodes[:1], Resources(resources.workers))
        for node in nodes[1:]:
            validated += cross_validate(problem, [node], resources)
        return validated, []
    if not problem.partitioned or len(problem.folds[0].test) < _ROWS_TO_SCREEN:
        return cross_validate(problem, nodes, resources), []

    n_folds = len(problem.folds)
    tasks = [(node, k) for node in nodes for k in range(n_folds if node.always_trained else 1)]
    done = run_tasks(problem, tasks, resources)
    pilot = replace(problem, folds=problem.folds[:1], units=None)
    tried = [early_stop_folds(pilot, node, [done[node.name, 0]]) for node in nodes]
    dropped = _screen_nodes(pilot, tried)
    names = {record.name for record in dropped}
    passed = [v for v in tried if v.node.name not in names]
    rest = [v.node.tuned_from([v.ensemble.members[0].predictor]) for v in passed]
    return cross_validate(problem, rest, resources, done), dropped


def _screen_nodes(pilot: LearningProblem, tried: Sequence[ValidatedNode]) -> list[NodeRecord]:
    """Return records of the nodes to drop: weak on the pilot fold, or too like a better node."""
    errors, records = _error_matrix(pilot, tried), _node_records(pilot, tried)
    weights = blend_weights(pilot, stacked_predictions(tried), 0.0)
    losses = [record.loss for record in records]
    better: list[int] = []
    dropped = []
    for k in np.argsort(losses, kind="stable"):
        # One fold cannot rank two nodes that are alike, so a cheap one never yields to a dear one.
        rivals = [j for j in better if tried[j].node.relative_cost <= tried[k].node.relative_cost]
        gaps = np.mean((errors[:, rivals] - errors[:, [k]]) ** 2, axis=0)
        behind = pilot.gain(errors[:, k], errors[:, np.argmin(losses)])
        weak = weights[k] == 0 and behind.share > _WEAK and behind.z_score > _WEAK_Z
        if not tried[k].node.always_trained and (weak or (gaps < _REDUNDANT * losses[k]).any()):
            dropped.append(replace(records[k], status="weak" if weak else "redundant"))
        else:
            better.append(k)
    return dropped


def _error_matrix(problem: LearningProblem, nodes: Sequence[ValidatedNode]) -> np.ndarray:
    return np.column_stack([problem.errors(node.predicted) for node in nodes])


def _node_records(problem: LearningProblem, nodes: Sequence[ValidatedNode]) -> list[NodeRecord]:
    """Record each node's out-of-fold loss and the average similarity of its errors to others'."""
    similarities = average_similarity(_error_matrix(problem, nodes))
    return [
        NodeRecord(v.node.name, "no weight", 0.0, problem.loss(v.predicted), float(similarity))
        for v, similarity in zip(nodes, similarities, strict=True)
    ]


@dataclass(frozen=True)
class HiddenLayers:
    """Adds up to `max_layers` layers of these nodes on top of an input layer.

    Each boosts the out-of-fold residuals of the layer before. Those residuals leak: each depends on
    the targets of other folds, so that within a small category they sum to about zero. A layer can
    learn that, and seem to gain what new rows would not. So a layer that passes a paired test must
    also pass nested cross-validation, in which everything from the input nodes up is trained again
    without the rows that score it.
    """

    nodes: Sequence[CascadeNode]
    max_layers: int
    resources: Resources

    def train(
        self,
        problem: LearningProblem,
        inputs: Sequence[ValidatedNode],
        weights: np.ndarray,
        predicted: np.ndarray,
    ) -> tuple[list[Layer], list[LayerRecord]]:
        """Return the layers that significantly lower the error, and records of all layers tried."""
        layers, gains, totals = [], [], [predicted]
        for layer, total in islice(self._boost_layers(problem, inputs, predicted), self.max_layers):
            gain = problem.gain(problem.remainder - totals[-1], problem.remainder - total)
            totals.append(total)
            if not (layer.nodes and gain.is_significant(_LEAST_GAIN, _LEAST_Z)):
                break
            layers.append(layer)
            gains.append(gain)
        depth = self._confirmed_depth(problem, inputs, weights, gains) if layers else 0
        if depth < len(layers):  # Its gain was not real, and is not shown as if it were.
            totals[depth + 1 :] = [totals[depth]]
        tried = enumerate(totals[1:], start=1)
        return layers[:depth], [LayerRecord(f"hidden layer {k}", y, k <= depth) for k, y in tried]

    def _boost_layers(
        self, problem: LearningProblem, before: Sequence[ValidatedNode], total: np.ndarray
    ) -> Iterator[tuple[Layer, np.ndarray]]:
        """Yield hidden layers by residual boosting, each with the new out-of-fold prediction."""
        rows, folds = problem.held_out, problem.held_out_folds
        # The mean error of a small category is nothing but the leak described above.
        levels = np.where(problem.levels > FEW_CATEGORIES, 0, problem.levels)
        while before:
            X = append_columns(problem.X[rows], stacked_predictions(before), total)
            y, padded = problem.remainder - total, np.pad(levels, (0, len(before) + 1))
            inner = LearningProblem(X, padded, y, problem.weights[rows], folds, problem.seed)
            if not (validated := cross_validate(inner, self.nodes, self.resources)):
                return
            before, weights, correction = stack_nodes(inner, validated)
            total = total + correction
            yield Layer([node.ensemble for node in before], weights), total

    def _confirmed_depth(
        self,
        problem: LearningProblem,
        inputs: Sequence[ValidatedNode],
        weights: np.ndarray,
        claimed: Sequence[Gain],
    ) -> int:
        """Return how many layers keep their `claimed` gain under nested cross-validation."""
        units = problem.held_out if problem.units is None else problem.units
        unit_of = units[np.argsort(problem.held_out)]
        errors: list[np.ndarray] = []
        for number, own in enumerate(fold_cascades(inputs, weights)):
            (train, test), y = problem.folds[number], problem.residual_target(number)
            layers: list[Layer] = []
            if np.ptp(unit_of[train]) > 0:  # Train all again on this fold's training rows alone.
                folds = make_folds(len(train), _CONFIRMING_FOLDS, groups=unit_of[train])
                inner = replace(problem.part(train, folds), y=y[train], root=problem.root)
                layers = self._retrain_layers(inner, inputs, weights, len(claimed))
            by_depth = [Cascade(own.layers + layers[:k]) for k in range(len(claimed) + 1)]
            errors.append(
                np.array([y[test] - model.predict(problem.X[test]) for model in by_depth])
            )
            if sum(part.shape[1] for part in errors) >= _CONFIRMING_ROWS:
                break
        joined = np.hstack(errors)
        rows = problem.held_out[: joined.shape[1]]
        for depth, claim in enumerate(claimed):
            before, after = joined[depth : depth + 2]
            gain = paired_gain(before, after, problem.weights[rows], unit_of[rows])
            if gain.share < _CONFIRMED_SHARE * claim.share or gain.z_score < _CONFIRMED_Z:
                return depth
        return len(claimed)

    def _retrain_layers(
        self, inner: LearningProblem, inputs: Sequence[ValidatedNode], weights: Any, depth: int
    ) -> list[Layer]:
        """Retrain input nodes and hidden layers on an outer fold's training rows, `inner`."""
        validated = cross_validate(inner, [v.node for v in inputs], self.resources)
        if len(validated) < len(inputs):
            return []
        stack = self._boost_layers(inner, validated, stacked_predictions(validated) @ weights)
        return [layer for layer, _ in islice(stack, depth) if layer.nodes]
