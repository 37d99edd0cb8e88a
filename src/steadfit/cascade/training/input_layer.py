"""The default recipe: a blend of diverse nodes, then layers that boost what it leaves over."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.nodes.base import CascadeNode
from steadfit.cascade.nodes.ensemble import Cascade, Layer
from steadfit.cascade.nodes.season import SeasonalNaive
from steadfit.cascade.training.cross_validation import (
    FoldTask,
    LearningProblem,
    ValidatedNode,
    cross_validate,
    early_stop_folds,
    run_tasks,
)
from steadfit.cascade.training.hidden_layers import HiddenLayers
from steadfit.cascade.training.stacking import (
    LayerRecord,
    NodeRecord,
    TrainedCascade,
    blend_weights,
    fold_cascades,
    refit_on_all_rows,
    stack_nodes,
    stacked_predictions,
)

# With fewer held-out rows than this, one fold cannot tell a weak node from an unlucky one.
_ROWS_TO_SCREEN = 400
# A node with no weight, whose squared error the best cuts by this share and by this many standard
# errors, will not earn any later. A lead that rests on a few outliers says nothing.
_WEAK, _WEAK_Z = 0.05, 2.5
# Two nodes that differ by this share of their squared error gain at most 0.1% from a blend.
_REDUNDANT = 0.008
_SEASON_Z = 2.0
# Each step may use this share of the time that is left.
_INPUT_TIME, _HIDDEN_TIME = 0.7, 0.3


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
    if isinstance(best.node, SeasonalNaive):  # The baseline is left only for a gain beyond chance.
        errors = problem.errors(best.predicted), problem.errors(predicted)
        if not problem.gain(*errors).is_significant(0, _SEASON_Z):
            kept, weights, predicted = [best], np.ones(1), best.predicted
    records = [*_node_records(problem, validated, kept, weights), *dropped]
    timed_out = len(validated) + len(dropped) < len(nodes) or any(v.timed_out for v in validated)
    named = {record.name for record in records}
    records += [NodeRecord(node.name, "out of time") for node in nodes if node.name not in named]
    if not kept:
        steps = [LayerRecord("input layer", predicted)]
        return TrainedCascade(
            Cascade([], problem.shape), predicted, steps, records, timed_out=timed_out
        )

    row_weights = problem.weights[problem.held_out]
    if calibration := problem.objective.calibration(problem.remainder, predicted, row_weights):
        predicted = calibration.apply(predicted)
    steps = [LayerRecord("input layer", predicted)]

    layers: list[Layer] = []
    # The errors of other kinds of fold come from unequal models, or hold a row more than once.
    if max_layers and problem.partitioned:
        builder = HiddenLayers(hidden, max_layers, resources.share(_HIDDEN_TIME))
        layers, more = builder.train(problem, kept, weights, predicted)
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
    """Return the nodes that were trained on every fold, and those dropped after the first."""
    if resources.budget.limited:
        # One at a time, so that the time goes to the first. The very first always finishes.
        validated = cross_validate(problem, nodes[:1], resources.without_limit())
        for node in nodes[1:]:
            validated += cross_validate(problem, [node], resources)
        return validated, []
    if not problem.partitioned or len(problem.folds[0].test) < _ROWS_TO_SCREEN:
        return cross_validate(problem, nodes, resources), []

    n_folds = len(problem.folds)
    tasks = [
        FoldTask(node, k) for node in nodes for k in range(n_folds if node.always_trained else 1)
    ]
    results = zip(tasks, run_tasks(problem, tasks, resources), strict=True)
    done = {(task.node.name, task.fold): result for task, result in results if result}
    pilot = replace(problem, folds=problem.folds[:1], units=None)
    tried = [early_stop_folds(pilot, node, [done[node.name, 0]]) for node in nodes]
    dropped = _screen_nodes(pilot, tried)
    names = {record.name for record in dropped}
    rest = [
        v.node.tuned_from(v.ensemble.members[0].predictor)
        for v in tried
        if v.node.name not in names
    ]
    return cross_validate(problem, rest, resources, done), dropped


def _screen_nodes(pilot: LearningProblem, tried: Sequence[ValidatedNode]) -> list[NodeRecord]:
    """Return the nodes that one fold shows to be weak, or too like a better one."""
    errors = _error_matrix(pilot, tried)
    weights = blend_weights(pilot, stacked_predictions(tried), 0.0)
    losses = [pilot.loss(node.predicted) for node in tried]
    similarities = average_similarity(errors)
    better: list[int] = []
    dropped = []
    for k in np.argsort(losses, kind="stable"):
        gaps = np.mean((errors[:, better] - errors[:, [k]]) ** 2, axis=0)
        behind = pilot.gain(errors[:, k], errors[:, np.argmin(losses)])
        weak = weights[k] == 0 and behind.share > _WEAK and behind.z_score > _WEAK_Z
        if not tried[k].node.always_trained and (weak or (gaps < _REDUNDANT * losses[k]).any()):
            status = "weak" if weak else "redundant"
            dropped.append(NodeRecord(tried[k].node.name, status, 0.0, losses[k], similarities[k]))
        else:
            better.append(k)
    return dropped


def _error_matrix(problem: LearningProblem, nodes: Sequence[ValidatedNode]) -> np.ndarray:
    return np.column_stack([problem.errors(node.predicted) for node in nodes])


def average_similarity(columns: np.ndarray) -> np.ndarray:
    """Return each column's mean correlation with the others, which is 0 for a constant one."""
    centred = columns - columns.mean(axis=0)
    size = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(size > 0, size, 1)
    correlations = unit.T @ unit
    return (correlations.sum(axis=1) - correlations.diagonal()) / max(len(size) - 1, 1)


def _node_records(
    problem: LearningProblem,
    nodes: Sequence[ValidatedNode],
    kept: Sequence[ValidatedNode],
    weights: np.ndarray,
) -> list[NodeRecord]:
    by_name = {v.node.name: float(weight) for v, weight in zip(kept, weights, strict=True)}
    similarities = average_similarity(_error_matrix(problem, nodes))
    return [
        NodeRecord(
            v.node.name,
            "kept" if v.node.name in by_name else "no weight",
            by_name.get(v.node.name, 0.0),
            problem.loss(v.predicted),
            float(similarity),
        )
        for v, similarity in zip(nodes, similarities, strict=True)
    ]
