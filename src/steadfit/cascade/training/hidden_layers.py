"""Hidden layers, which boost the out-of-fold residuals of the layer before.

Those residuals leak: each depends on the targets of other folds, so that within a small category
they sum to about zero. A layer can learn that, and seem to gain what new rows would not. So a layer
that passes a paired test must also pass nested cross-validation, in which everything from the input
nodes up is trained again without the rows that score it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from steadfit.cascade.budget import Resources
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

# The least share of the squared error that a layer must remove, and in how many standard errors.
_LEAST_GAIN, _LEAST_Z = 0.01, 3.0
# The second test has fewer rows. It must show this much of the first one's gain.
_CONFIRMED_SHARE, _CONFIRMED_Z = 0.5, 1.5
_CONFIRMING_ROWS, _CONFIRMING_FOLDS = 400, 3


@dataclass(frozen=True)
class HiddenLayers:
    """Adds up to `max_layers` layers of these nodes on top of an input layer."""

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
        """Return the layers that significantly lower the error, and a record of each tried."""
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
        """Yield layer upon layer, each with the out-of-fold predictions of all so far."""
        folds = leave_each_out(fold_numbers(problem.folds))
        while before:
            outputs = stacked_predictions(before)
            inner = problem.stacking_problem(problem.remainder - total, folds, outputs, total)
            # The mean error of a small category is nothing but the hint described above.
            inner = replace(inner, levels=np.where(inner.levels > FEW_CATEGORIES, 0, inner.levels))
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
            train, test = problem.folds[number]
            stack = self._retrain_without_fold(problem, number, inputs, weights, unit_of[train])
            layers = [layer for layer, _ in islice(stack, len(claimed)) if layer.nodes]
            by_depth = [Cascade(own.layers + layers[:k]) for k in range(len(claimed) + 1)]
            left = problem.residual_target(number)[test]
            errors.append(np.array([left - model.predict(problem.X[test]) for model in by_depth]))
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

    def _retrain_without_fold(
        self,
        problem: LearningProblem,
        fold: int,
        inputs: Sequence[ValidatedNode],
        weights: np.ndarray,
        units: np.ndarray,
    ) -> Iterable[tuple[Layer, np.ndarray]]:
        """Return `_boost_layers` on one fold's training rows alone, or none if they cannot."""
        rows = problem.folds[fold].train
        if np.ptp(units) == 0:
            return []
        folds = make_folds(len(rows), _CONFIRMING_FOLDS, groups=units)
        y = problem.residual_target(fold)[rows]
        inner = replace(problem.part(rows, folds), y=y, root=problem.root)
        validated = cross_validate(inner, [v.node for v in inputs], self.resources)
        if len(validated) < len(inputs):
            return []
        return self._boost_layers(inner, validated, stacked_predictions(validated) @ weights)
