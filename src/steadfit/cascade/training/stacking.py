"""Out-of-fold stacking: blend weights are fitted to the nodes' held-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.features import average_category_means
from steadfit.cascade.data.folds import FORWARD_FOLDS
from steadfit.cascade.nodes.base import Cascade, Layer, NodeEnsemble, NodeModel
from steadfit.cascade.training.cross_validation import (
    ALL_ROWS,
    LearningProblem,
    ValidatedNode,
    run_tasks,
)

# A node without which the loss grows by less than this share is dropped.
_NEGLIGIBLE_LOSS = 5e-4


def stacked_predictions(nodes: Sequence[ValidatedNode]) -> np.ndarray:
    return np.stack([node.predicted for node in nodes], axis=-1)


def stack_nodes(
    problem: LearningProblem, nodes: Sequence[ValidatedNode], rest: np.ndarray | float = 0.0
) -> tuple[list[ValidatedNode], np.ndarray, np.ndarray]:
    """Blend the nodes by stacking, or stacked generalisation (Wolpert, 1992; Breiman, 1996).

    Non-negative weights, with a sum of at most 1, are fitted to predictions of rows that the nodes
    were not trained on, so a node gains no weight by overfitting. Any weight left over goes to the
    baseline predictions `rest`. Where the folds do not partition the rows, as in forecasting, a
    plain mean of the best nodes is used if its loss is lower.

    Return the nodes with a positive weight, their weights, and the blend's held-out predictions.
    """
    gains = stacked_predictions(nodes) - np.expand_dims(rest, -1)
    weights = _prune_blend(problem, gains, rest)
    # Each fold is blended with weights fitted to the other folds, so that its error is honest.
    by_fold = [
        gains[own] @ (blend_weights(problem, gains, rest, others) if len(others) else weights)
        for others, own in problem.held_out_folds
    ]
    predicted = rest + np.concatenate(by_fold)
    if not problem.partitioned:
        outputs = stacked_predictions(nodes)
        average = _best_average(problem, outputs, np.s_[:])
        if problem.loss(outputs @ average) < problem.loss(predicted):
            weights, predicted = average, outputs @ average
            # The best on so few stretches of time is largely lucky, so each chooses for the other.
            if len(problem.folds) == FORWARD_FOLDS:
                for others, own in problem.held_out_folds:
                    predicted[own] = outputs[own] @ _best_average(problem, outputs, others)
    kept = [node for node, weight in zip(nodes, weights, strict=True) if weight]
    return kept, weights[weights > 0], predicted


def blend_weights(
    problem: LearningProblem, gains: np.ndarray, rest: np.ndarray | float, rows: Any = np.s_[:]
) -> np.ndarray:
    """Fit stacking weights on held-out `rows`. `gains` is predictions less the baseline `rest`."""
    chosen, start = problem.held_out[rows], problem.total(rest)[rows]
    scaled = (gains.T * problem.scale).T[rows]
    return problem.objective.blend(scaled, problem.y[chosen], problem.weights[chosen], start)


def _prune_blend(
    problem: LearningProblem, gains: np.ndarray, rest: np.ndarray | float
) -> np.ndarray:
    """Return stacking weights after ensemble pruning by backward elimination: each node, lightest
    first, is dropped if the refitted blend's loss stays within 0.05% of the full blend's."""
    weights = blend_weights(problem, gains, rest)
    allowed = (1 + _NEGLIGIBLE_LOSS) * problem.loss(rest + gains @ weights)
    for node in np.argsort(weights)[:-1]:
        if weights[node] and (others := (weights > 0) & (np.arange(len(weights)) != node)).any():
            fewer = np.zeros_like(weights)
            fewer[others] = blend_weights(problem, gains[..., others], rest)
            weights = fewer if problem.loss(rest + gains @ fewer) <= allowed else weights
    return weights


def _best_average(problem: LearningProblem, outputs: np.ndarray, rows: Any) -> np.ndarray:
    """Return equal weights for the best few nodes: as many as do best on the held-out `rows`.

    Forecast errors are autocorrelated, so fitted weights may lose to a plain mean in later periods.
    """

    def loss(weights: np.ndarray) -> float:
        squares = problem.weights[problem.held_out] * problem.errors(outputs @ weights) ** 2
        return float(squares[rows].sum())

    rank = np.argsort(np.argsort([loss(alone) for alone in np.eye(outputs.shape[-1])]))
    return min(((rank < count) / count for count in range(1, len(rank) + 1)), key=loss)


def refit_on_all_rows(
    problem: LearningProblem, nodes: Sequence[ValidatedNode], resources: Resources
) -> list[NodeEnsemble]:
    """Return each node refitted to all rows, or else as the average of its fold models.

    The fold models are kept where they do as well, or time is short. If the folds do not partition
    the rows, a node that is not refitted keeps only its last fold's model.
    """
    n_rows = len(problem.y) if problem.partitioned and not problem.offsets else np.inf
    refitted = [v for v in nodes if n_rows > v.node.rows_to_average and not v.timed_out]
    fallback = np.s_[:] if problem.partitioned else np.s_[-1:]
    tasks = [
        (v.node.tuned_from([member.predictor for member in v.ensemble.members[fallback]]), ALL_ROWS)
        for v in refitted
    ]
    results = run_tasks(problem, tasks, resources).items()
    whole = {name: [result.member] for (name, _), result in results if not result.fit.timed_out}
    return [
        replace(v.ensemble, members=whole.get(v.node.name) or _pool(v.ensemble.members[fallback]))
        for v in nodes
    ]


def _pool(members: list[NodeModel]) -> list[NodeModel]:
    """Give fold models the same category means, as their differences would show rows' targets."""
    shared = average_category_means([member.categories for member in members])
    return [replace(member, categories=own) for member, own in zip(members, shared, strict=True)]


def fold_cascades(nodes: Sequence[ValidatedNode], weights: np.ndarray) -> list[Cascade]:
    """Return a cascade for each fold, which blends the node models trained on that fold."""
    by_node = [[replace(v.ensemble, members=[m]) for m in v.ensemble.members] for v in nodes]
    shape = list(nodes[0].predicted.shape[1:])
    return [Cascade([Layer(list(own), weights)], shape) for own in zip(*by_node, strict=True)]


@dataclass(frozen=True)
class LayerRecord:
    """Holds the out-of-fold predictions of the cascade cut off after a layer, before any offset."""

    name: str
    predicted: np.ndarray
    kept: bool = True


@dataclass(frozen=True)
class NodeRecord:
    """Holds whether a node was kept, its weight and loss, and its mean correlation with others."""

    name: str
    status: str
    weight: float = 0.0
    loss: float = np.nan
    similarity: float = np.nan


@dataclass(frozen=True)
class TrainedCascade:
    """Holds a recipe's cascade, its out-of-fold predictions, and each fold's model, `by_fold`."""

    cascade: Cascade
    predicted: np.ndarray
    steps: list[LayerRecord] = field(default_factory=list)
    nodes: list[NodeRecord] = field(default_factory=list)
    by_fold: list[Cascade] = field(default_factory=list)
    n_hidden_layers: int = 0
    timed_out: bool = False


def average_similarity(columns: np.ndarray) -> np.ndarray:
    """Return each node's average similarity: its column's mean correlation with the others. A
    constant column gets 0."""
    centred = columns - columns.mean(axis=0)
    size = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(size > 0, size, 1)
    correlations = unit.T @ unit
    return (correlations.sum(axis=1) - correlations.diagonal()) / max(len(size) - 1, 1)
