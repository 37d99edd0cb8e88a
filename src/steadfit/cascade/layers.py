"""The default recipe: a blend of diverse nodes, then layers that boost what it leaves over."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from steadfit.cascade.blend import blend, blend_held_out, gain
from steadfit.cascade.budget import Budget
from steadfit.cascade.folds import fold_numbers, leave_each_out
from steadfit.cascade.model import Cascade, Committee, Layer
from steadfit.cascade.nodes.base import Node
from steadfit.cascade.validation import (
    ALL_ROWS,
    Problem,
    Task,
    Validated,
    cross_validate,
    gather,
    run_tasks,
)
from steadfit.core.parallel import Workers

MAX_LAYERS = 3
# With fewer held-out rows than this, one fold cannot tell a weak node from an unlucky one.
_ROWS_TO_SCREEN = 400
# A node with no weight and this much more squared error than the best will not earn any later.
_WEAK = 1.06
# Two nodes that differ by this share of their squared error gain at most 0.1% from a blend.
_REDUNDANT = 0.008
# Held-out predictions hint at each other's targets, so a hidden layer has to win clearly.
_LAYER_GAIN, _LAYER_SIGMAS = 0.01, 3.0
# Beyond this a model of all rows is as good as the folds' mean, and is five times as quick to ask.
_ROWS_TO_AVERAGE = 20_000
# Shares of the time that is left.
_INPUT_TIME, _HIDDEN_TIME = 0.7, 0.3


@dataclass(frozen=True)
class Step:
    """A layer's held-out predictions of the remainder, with all layers before it."""

    name: str
    predicted: np.ndarray
    kept: bool = True


@dataclass(frozen=True)
class NodeRecord:
    """`loss` is a mean squared error, and `similarity` the mean correlation with other nodes."""

    name: str
    status: str
    weight: float = 0.0
    loss: float = np.nan
    similarity: float = np.nan


@dataclass(frozen=True)
class Trained:
    """What a recipe returns. `by_fold` holds a model for each fold that never saw its rows."""

    cascade: Cascade
    predicted: np.ndarray
    steps: list[Step] = field(default_factory=list)
    nodes: list[NodeRecord] = field(default_factory=list)
    by_fold: list[Cascade] = field(default_factory=list)
    n_hidden_layers: int = 0
    hurried: bool = False


def train_layers(
    problem: Problem,
    nodes: Sequence[Node],
    hidden: Sequence[Node],
    max_layers: int,
    units: np.ndarray,
    workers: Workers,
    budget: Budget,
) -> Trained:
    """`units` numbers the held-out rows, with one number for those that are not independent."""
    validated, dropped = _input_layer(problem, nodes, workers, budget.share(_INPUT_TIME))
    kept, weights, predicted = _blended(problem, validated)
    records = [*_records(problem, validated, kept, weights), *dropped]
    hurried = len(validated) + len(dropped) < len(nodes) or any(v.hurried for v in validated)
    named = {record.name for record in records}
    records += [NodeRecord(node.name, "out of time") for node in nodes if node.name not in named]
    steps = [Step("input layer", predicted)]
    if not kept:
        return Trained(Cascade([]), predicted, steps, records, hurried=hurried)

    layers: list[Layer] = []
    # The errors of other kinds of fold come from unequal models, or hold a row more than once.
    if problem.partitioned:
        time = budget.share(_HIDDEN_TIME)
        layers, more = _hidden_layers(
            problem, kept, predicted, hidden, max_layers, units, workers, time
        )
        steps += more
    first = Layer(final_models(problem, kept, workers, budget), weights)
    return Trained(
        Cascade([first, *layers]),
        steps[len(layers)].predicted,
        steps,
        records,
        fold_cascades(kept, weights),
        len(layers),
        hurried,
    )


def _input_layer(
    problem: Problem, nodes: Sequence[Node], workers: Workers, budget: Budget
) -> tuple[list[Validated], list[NodeRecord]]:
    """The nodes that were trained on every fold, and those dropped after the first."""
    if budget.limited:
        # One at a time, so that the time goes to the first. The very first always finishes.
        validated = cross_validate(problem, nodes[:1], workers, Budget())
        for node in nodes[1:]:
            validated += cross_validate(problem, [node], workers, budget)
        return validated, []
    if not problem.partitioned or len(problem.folds[0].test) < _ROWS_TO_SCREEN:
        return cross_validate(problem, nodes, workers, budget), []

    results = run_tasks(problem, [Task(node, 0) for node in nodes], workers, budget)
    done = {(node.name, 0): result for node, result in zip(nodes, results, strict=True) if result}
    pilot = replace(problem, folds=problem.folds[:1])
    tried = [gather(pilot, node, [done[node.name, 0]]) for node in nodes]
    dropped = _screen(pilot, tried)
    names = {record.name for record in dropped}
    rest = [
        v.node.like(v.committee.members[0].predictor) for v in tried if v.node.name not in names
    ]
    return cross_validate(problem, rest, workers, budget, done), dropped


def _screen(pilot: Problem, tried: Sequence[Validated]) -> list[NodeRecord]:
    """The nodes that one fold shows to be weak, or too like a better one."""
    outputs = _outputs(tried)
    weights = blend(outputs, pilot.remainder, pilot.weights[pilot.held_out])
    losses = [pilot.loss(node.predicted) for node in tried]
    similarities = average_similarity(outputs - pilot.remainder[:, None])
    better: list[int] = []
    dropped = []
    for k in np.argsort(losses, kind="stable"):
        gaps = np.mean((outputs[:, better] - outputs[:, [k]]) ** 2, axis=0)
        weak = weights[k] == 0 and losses[k] > _WEAK * min(losses)
        if weak or (gaps < _REDUNDANT * losses[k]).any():
            status = "weak" if weak else "redundant"
            dropped.append(NodeRecord(tried[k].node.name, status, 0.0, losses[k], similarities[k]))
        else:
            better.append(k)
    return dropped


def average_similarity(columns: np.ndarray) -> np.ndarray:
    """Each column's mean correlation with the others. A constant one is like no other."""
    centred = columns - columns.mean(axis=0)
    size = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(size > 0, size, 1)
    correlations = unit.T @ unit
    return (correlations.sum(axis=1) - correlations.diagonal()) / max(len(size) - 1, 1)


def _outputs(nodes: Sequence[Validated]) -> np.ndarray:
    return np.column_stack([node.predicted for node in nodes])


def _blended(
    problem: Problem, nodes: Sequence[Validated]
) -> tuple[list[Validated], np.ndarray, np.ndarray]:
    """The nodes that earn a weight, those weights, and the blend's held-out predictions."""
    given = _outputs(nodes), problem.remainder, problem.weights[problem.held_out]
    weights = blend(*given)
    kept = [node for node, weight in zip(nodes, weights, strict=True) if weight]
    return kept, weights[weights > 0], blend_held_out(*given, fold_numbers(problem.folds))


def _records(
    problem: Problem, nodes: Sequence[Validated], kept: Sequence[Validated], weights: np.ndarray
) -> list[NodeRecord]:
    by_name = {v.node.name: float(weight) for v, weight in zip(kept, weights, strict=True)}
    similarities = average_similarity(_outputs(nodes) - problem.remainder[:, None])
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


def _hidden_layers(
    problem: Problem,
    before: Sequence[Validated],
    predicted: np.ndarray,
    nodes: Sequence[Node],
    max_layers: int,
    units: np.ndarray,
    workers: Workers,
    budget: Budget,
) -> tuple[list[Layer], list[Step]]:
    """Add layers for as long as each lowers the held-out error by more than chance."""
    folds = leave_each_out(fold_numbers(problem.folds))
    layers, steps = [], []
    for depth in range(1, max_layers + 1):
        errors = problem.remainder - predicted
        inner = problem.of_held_out(errors, folds, _outputs(before), predicted)
        if not (validated := cross_validate(inner, nodes, workers, budget)):
            break
        before, weights, correction = _blended(inner, validated)
        won = gain(errors, errors - correction, inner.weights, units)
        helps = bool(before) and won.is_real(_LAYER_GAIN, _LAYER_SIGMAS)
        predicted = predicted + correction
        steps.append(Step(f"hidden layer {depth}", predicted, helps))
        if not helps:
            break
        layers.append(Layer([node.committee for node in before], weights))
    return layers, steps


def final_models(
    problem: Problem, nodes: Sequence[Validated], workers: Workers, budget: Budget
) -> list[Committee]:
    """Each node fitted to all rows, or else the mean of its folds' models.

    The mean serves where it is as good, and where there is no time for the other.
    """
    alike = problem.partitioned and not problem.offsets and len(problem.y) <= _ROWS_TO_AVERAGE
    again = [node for node in nodes if not (alike and node.node.averages)]
    tasks = [Task(v.node.like(v.committee.members[-1].predictor), ALL_ROWS) for v in again]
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
