"""From validated nodes to the models that a layer keeps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.folds import fold_numbers
from steadfit.cascade.nodes.ensemble import Cascade, Committee, Layer
from steadfit.cascade.training.blending import blend, blend_held_out
from steadfit.cascade.training.cross_validation import (
    ALL_ROWS,
    FoldTask,
    LearningProblem,
    Validated,
    run_tasks,
)
from steadfit.core.compute.threads import Workers

# Beyond this a model of all rows is as good as the folds' mean, and is five times as quick to ask.
_ROWS_TO_AVERAGE = 20_000


def outputs_of(nodes: Sequence[Validated]) -> np.ndarray:
    return np.column_stack([node.predicted for node in nodes])


def blended(
    problem: LearningProblem, nodes: Sequence[Validated], rest: np.ndarray | float = 0.0
) -> tuple[list[Validated], np.ndarray, np.ndarray]:
    """The nodes that earn a weight, those weights, and the blend's held-out predictions.

    The weight that no node earns goes to the held-out predictions `rest`.
    """
    outputs = outputs_of(nodes) - np.reshape(rest, (-1, 1))
    given = outputs, problem.remainder - rest, problem.weights[problem.held_out]
    weights = blend(*given)
    predicted = rest + blend_held_out(*given, fold_numbers(problem.folds))
    if not problem.partitioned:
        weights, predicted = min(
            [(weights, predicted), *_plain_means(problem, nodes)],
            key=lambda option: problem.loss(option[1]),
        )
    kept = [node for node, weight in zip(nodes, weights, strict=True) if weight]
    return kept, weights[weights > 0], predicted


def _plain_means(
    problem: LearningProblem, nodes: Sequence[Validated]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Weights and predictions for the best node, the mean of the best two, and so on.

    Forecast errors run in spells, so weights fitted to some spells may lose to these in the next.
    """
    rank = np.argsort(np.argsort([problem.loss(node.predicted) for node in nodes]))
    options = [(rank < count) / count for count in range(1, len(nodes) + 1)]
    return [(weights, outputs_of(nodes) @ weights) for weights in options]


def final_models(
    problem: LearningProblem, nodes: Sequence[Validated], workers: Workers, budget: Budget
) -> list[Committee]:
    """Each node fitted to all rows, or else the mean of its folds' models.

    The mean serves where it is as good, and where there is no time for the other.
    """
    alike = problem.partitioned and not problem.offsets and len(problem.y) <= _ROWS_TO_AVERAGE
    again = [node for node in nodes if not (node.hurried or (alike and node.node.averages))]
    tasks = [FoldTask(v.node.like(v.committee.members[-1].predictor), ALL_ROWS) for v in again]
    results = run_tasks(problem, tasks, workers, budget)
    whole = {
        task.node.name: [result.member]
        for task, result in zip(tasks, results, strict=True)
        if result and not result.hurried
    }
    informed = np.s_[:] if problem.partitioned else np.s_[-1:]
    return [
        replace(v.committee, members=whole.get(v.node.name, v.committee.members[informed]))
        for v in nodes
    ]


def fold_cascades(nodes: Sequence[Validated], weights: np.ndarray) -> list[Cascade]:
    """The blend of each fold's own models."""
    by_node = [[Committee([m], v.committee.root) for m in v.committee.members] for v in nodes]
    return [Cascade([Layer(list(own), weights)]) for own in zip(*by_node, strict=True)]
