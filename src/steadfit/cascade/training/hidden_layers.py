"""Hidden layers, which boost what the layer before leaves over.

A row's held-out error depends on the targets of other folds, so errors hint at each other: within
a small category they sum to about zero. A layer can learn that, and seem to gain what new rows
would not. A layer that seems to gain is therefore built again without some folds, from the input
nodes up, and has to gain on those too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import FEW_CATEGORIES
from steadfit.cascade.data.folds import fold_numbers, leave_each_out, make_folds
from steadfit.cascade.nodes.base import CascadeNode
from steadfit.cascade.nodes.ensemble import Cascade, Layer
from steadfit.cascade.objectives.blending import Gain, paired_gain
from steadfit.cascade.training.cross_validation import (
    LearningProblem,
    ValidatedNode,
    cross_validate,
)
from steadfit.cascade.training.stacking import (
    LayerRecord,
    fold_cascades,
    stack_nodes,
    stacked_predictions,
)
from steadfit.core.compute.threads import Workers

# The least share of the squared error that a layer must remove, and in how many standard errors.
_LEAST_GAIN, _LEAST_Z = 0.01, 3.0
# The second test has fewer rows. It must show this much of the first one's gain.
_CONFIRMED_SHARE, _CONFIRMED_Z = 0.5, 1.5
_CONFIRMING_ROWS, _CONFIRMING_FOLDS = 400, 3


@dataclass(frozen=True)
class HiddenLayers:
    nodes: Sequence[CascadeNode]
    max_layers: int
    workers: Workers
    budget: Budget

    def train(
        self,
        problem: LearningProblem,
        inputs: Sequence[ValidatedNode],
        weights: np.ndarray,
        predicted: np.ndarray,
        units: np.ndarray,
    ) -> tuple[list[Layer], list[LayerRecord]]:
        """The layers that lower held-out error by more than chance, and a step for each tried."""
        layers, gains, totals = [], [], [predicted]
        for layer, total in islice(self._boost_layers(problem, inputs, predicted), self.max_layers):
            errors = problem.remainder - totals[-1], problem.remainder - total
            gain = paired_gain(*errors, problem.weights[problem.held_out], units)
            totals.append(total)
            if not (layer.nodes and gain.is_significant(_LEAST_GAIN, _LEAST_Z)):
                break
            layers.append(layer)
            gains.append(gain)
        depth = self._confirmed_depth(problem, inputs, weights, gains, units) if layers else 0
        if depth < len(layers):  # Its gain was not real, and is not shown as if it were.
            totals[depth + 1 :] = [totals[depth]]
        steps = [
            LayerRecord(f"hidden layer {k}", totals[k], k <= depth) for k in range(1, len(totals))
        ]
        return layers[:depth], steps

    def _boost_layers(
        self, problem: LearningProblem, before: Sequence[ValidatedNode], total: np.ndarray
    ) -> Iterator[tuple[Layer, np.ndarray]]:
        """Layer upon layer, each with the held-out predictions so far."""
        folds = leave_each_out(fold_numbers(problem.folds))
        while before:
            inner = problem.stacking_problem(
                problem.remainder - total, folds, stacked_predictions(before), total
            )
            # The mean error of a small category is nothing but the hint described above.
            inner = replace(inner, levels=np.where(inner.levels > FEW_CATEGORIES, 0, inner.levels))
            if not (validated := cross_validate(inner, self.nodes, self.workers, self.budget)):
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
        units: np.ndarray,
    ) -> int:
        """How many layers keep their gain on rows of which nothing under them has heard."""
        unit_of = units[np.argsort(problem.held_out)]
        errors: list[np.ndarray] = []
        for number, own in enumerate(fold_cascades(inputs, weights)):
            train, test = problem.folds[number]
            layers = self._retrain_without_fold(
                problem, number, inputs, weights, unit_of[train], len(claimed)
            )
            by_depth = [Cascade(own.layers + layers[:k]) for k in range(len(claimed) + 1)]
            left = problem.residual_target(number)[test]
            errors.append(np.array([left - model.predict(problem.X[test]) for model in by_depth]))
            if sum(part.shape[1] for part in errors) >= _CONFIRMING_ROWS:
                break
        joined = np.hstack(errors)
        rows = problem.held_out[: joined.shape[1]]
        for depth, claim in enumerate(claimed):
            gain = paired_gain(
                joined[depth], joined[depth + 1], problem.weights[rows], unit_of[rows]
            )
            if gain.share < _CONFIRMED_SHARE * claim.share or gain.z_score < _CONFIRMED_Z:
                return depth
        return len(claimed)

    def _retrain_without_fold(
        self,
        problem: LearningProblem,
        fold: int,
        inputs: Sequence[ValidatedNode],
        weights: np.ndarray,
        units: np.ndarray,
        depth: int,
    ) -> list[Layer]:
        """Hidden layers built from one fold's training rows alone. None if that cannot be done."""
        rows = problem.folds[fold].train
        if np.ptp(units) == 0:
            return []
        folds = make_folds(len(rows), _CONFIRMING_FOLDS, groups=units)
        inner = replace(
            problem.part(rows, folds), y=problem.residual_target(fold)[rows], root=problem.root
        )
        validated = cross_validate(inner, [v.node for v in inputs], self.workers, self.budget)
        if len(validated) < len(inputs):
            return []
        stack = self._boost_layers(inner, validated, stacked_predictions(validated) @ weights)
        return [layer for layer, _ in islice(stack, depth) if layer.nodes]
