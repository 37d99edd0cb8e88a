"""The deep gradient boosting regression model of Qu, Chen, Li and Wang, as it was published.

Each layer learns from the predictions that the layer before made for its own training rows. There
are two departures: ε is measured on the standardised target, and no leaf holds only a row or two,
whose targets a model file would then give away.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call
from typing import cast

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from steadfit.cascade.budget import Budget, Resources
from steadfit.cascade.data.features import NodeRows, append_columns
from steadfit.cascade.nodes.base import Cascade, CascadeNode, Layer, NodeFit, NodeModel
from steadfit.cascade.nodes.forest import Forest, fill_missing, sklearn_tree, xgboost_forest
from steadfit.cascade.training.cross_validation import LearningProblem, cross_validate
from steadfit.cascade.training.stacking import (
    LayerRecord,
    NodeRecord,
    TrainedCascade,
    average_similarity,
    fold_cascades,
    refit_on_all_rows,
)
from steadfit.core.compute.threads import Workers, threads
from steadfit.core.data.disclosure import LEAST_COUNT

_XGBOOST_ROUNDS = 100  # This is the default of its scikit-learn interface.
# Each step may use this share of the time that is left.
_FOLDS_TIME, _LAYER_TIME = 0.8, 1 / 3


@dataclass(frozen=True)
class PaperCascade:
    """Holds the kept input nodes, each hidden layer's two nodes, and the output node."""

    layers: list[list[Forest]]
    #: The mean correlation of each input node with the others, whether it was kept or not.
    similarities: np.ndarray

    def by_layer(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the mean prediction of each layer's nodes."""
        inputs = X
        for layer in self.layers:
            outputs = _outputs(layer, inputs)
            inputs = append_columns(X, outputs)
            yield outputs.mean(axis=1)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return [*self.by_layer(X)][-1]


@dataclass(frozen=True)
class PaperRecipe(CascadeNode):
    """Runs the whole published algorithm as one node, so that it is scored like any other."""

    n_nodes: int = 8
    subspace: int | None = None
    epsilon: float = 0.015
    max_layers: int = 10
    workers: Workers = field(kw_only=True)

    indicators = False

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        """Train the input layer, hidden layers of XGBoost and GBRT, and an XGBoost output layer.

        The stopping rule for depth ends at two successive hidden layers whose predictions differ by
        at most `epsilon` on average.
        """
        nodes, similarities = self.input_layer(train, seed, budget.share(_LAYER_TIME))
        layers, outputs = [nodes], _outputs(nodes, train.X)
        timed_out = False
        for depth in range(1, self.max_layers + 1):
            inputs = replace(train, X=append_columns(train.X, outputs))
            share = budget.share(_LAYER_TIME)
            fits = [partial(_fit_xgboost, inputs, share), partial(_fit_gbrt, inputs, share, seed)]
            nodes = self.workers.map(call, fits)
            layers.append(nodes)
            earlier, outputs = outputs, _outputs(nodes, inputs.X)
            timed_out = any(len(node.roots) < _XGBOOST_ROUNDS for node in nodes)
            if timed_out or (depth > 1 and np.abs(outputs - earlier).mean() <= self.epsilon):
                break
        inputs = replace(train, X=append_columns(train.X, outputs))
        layers.append([_fit_xgboost(inputs, budget)])
        return NodeFit(PaperCascade(layers, similarities), timed_out=timed_out)

    def input_layer(
        self, train: NodeRows, seed: int, budget: Budget
    ) -> tuple[list[Forest], np.ndarray]:
        """Fit XGBoost nodes on random subspaces (column subsets), and keep the diverse ones.

        A node is kept if its average similarity, its mean correlation with the other nodes, is at
        most the mean over all nodes. Return the kept nodes, and every node's average similarity.
        """
        rng, width = np.random.default_rng(seed), train.X.shape[1]
        size = min(self.subspace or round(math.sqrt(width)), width)
        subspaces = [np.sort(rng.choice(width, size, replace=False)) for _ in range(self.n_nodes)]
        nodes = self.workers.map(partial(_fit_xgboost, train, budget), subspaces)
        similarities = average_similarity(_outputs(nodes, train.X))
        return [nodes[k] for k in np.flatnonzero(_is_kept(similarities))], similarities


def _is_kept(similarities: np.ndarray) -> np.ndarray:
    # The mean of equal values may round to below them all.
    return similarities <= max(similarities.mean(), similarities.min()) + 1e-12


def _outputs(nodes: Sequence[Forest], X: np.ndarray) -> np.ndarray:
    return np.column_stack([node.predict(X) for node in nodes])


def _fit_xgboost(train: NodeRows, budget: Budget, columns: np.ndarray | None = None) -> Forest:
    import xgboost

    columns = np.arange(train.X.shape[1]) if columns is None else columns
    # One thread throughout: a forked child hangs once OpenMP has started others.
    with xgboost.config_context(nthread=1):
        rows = xgboost.DMatrix(train.X[:, columns], train.y, weight=train.weights, nthread=1)
        # XGBoost bounds a leaf's weight and not its rows, so the heaviest few must not suffice.
        least = max(LEAST_COUNT, np.sort(train.weights)[1 - LEAST_COUNT :].sum() + 0.5)
        settings = {"base_score": 0.0, "min_child_weight": least, "nthread": 1}
        booster = xgboost.Booster(settings, [rows])
        for round_ in range(_XGBOOST_ROUNDS):
            booster.update(rows, round_)
            if budget.expired():
                break
        return xgboost_forest(booster, columns)


def _fit_gbrt(train: NodeRows, budget: Budget, seed: int) -> Forest:
    """Fit scikit-learn's classic gradient boosted regression trees (GBRT)."""
    X, fill = fill_missing(train.X)
    model = GradientBoostingRegressor(init="zero", min_samples_leaf=LEAST_COUNT, random_state=seed)
    model.fit(X, train.y, train.weights, monitor=lambda *_: budget.expired())
    trees = [sklearn_tree(tree, fill) for tree in model.estimators_[:, 0]]
    return Forest.of(trees, factor=model.learning_rate)


def train_paper(
    problem: LearningProblem, recipe: PaperRecipe, budget: Budget
) -> TrainedCascade | None:
    """Run the algorithm on each fold and on all rows. Return None if the time runs out."""
    with threads(1) as serial:  # The workers are for the nodes of a layer.
        resources = Resources(serial, budget)
        validated = cross_validate(problem, [recipe], resources.share(_FOLDS_TIME))
        if not validated:
            return None
        (final,) = refit_on_all_rows(problem, validated, resources)
    whole = cast(PaperCascade, final.members[-1].predictor)
    depth, kept = len(whole.layers) - 2, _is_kept(whole.similarities)
    nodes = [
        NodeRecord(f"subspace {k + 1}", "kept" if kept[k] else "redundant", np.nan, similarity=own)
        for k, own in enumerate(whole.similarities)
    ]
    return TrainedCascade(
        Cascade([Layer([final], np.ones(1))]),
        validated[0].predicted,
        _layer_records(problem, validated[0].ensemble.members, depth),
        nodes,
        fold_cascades(validated, np.ones(1)),
        depth,
        validated[0].timed_out,
    )


def _layer_records(
    problem: LearningProblem, members: Sequence[NodeModel], depth: int
) -> list[LayerRecord]:
    """Return out-of-fold predictions by layer. A shallower fold repeats its last hidden layer."""
    by_fold = []
    for member, fold in zip(members, problem.folds, strict=True):
        X = member.categories.apply(problem.X[fold.test])
        *inner, output = cast(PaperCascade, member.predictor).by_layer(X)
        padded = [inner[min(k, len(inner) - 1)] for k in range(depth + 1)]
        by_fold.append(member.target.undo(np.array([*padded, output])))
    names = ["input layer", *(f"hidden layer {k + 1}" for k in range(depth)), "output layer"]
    return [LayerRecord(*pair) for pair in zip(names, np.hstack(by_fold), strict=True)]
