"""Boosted trees and extremely randomised trees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.nodes.base import CascadeNode, NodeFit, Predictor
from steadfit.cascade.nodes.forest import (
    ClassForests,
    Forest,
    Tree,
    fill_missing,
    lightgbm_forest,
    sklearn_tree,
)
from steadfit.cascade.objectives.base import IDENTITY
from steadfit.cascade.objectives.regression import SQUARED
from steadfit.core.data.disclosure import LEAST_COUNT

# The numbers of trees at which held-out error is read. More would gain little.
_CHECKPOINTS = np.unique(np.geomspace(1, 2_000, 64).round().astype(int))
# Boosting stops once this many rounds, and a fifth of those so far, have gained next to nothing.
_PATIENCE, _PATIENT_SHARE, _LEAST_GAIN = 15, 0.2, 1e-3
# Under a time limit the first rounds show how many there will be. If they are few their rate is
# raised, so that rate times rounds still comes to enough to learn the main effects.
_ROUNDS_TO_TIME, _ENOUGH_LEARNING, _MOST_RATE = 3, 10.0, 0.5
# A fit to all rows has more to learn than a fold's.
_MORE_ROUNDS = 1.1
_LEAF_ROWS = 5
# After this many rounds in a row without a tree, no column allows a split.
_IDLE_ROUNDS = 20
_ROWS_FOR_BINS = 20_000
# In a wider table a tree is shown about this many columns, drawn afresh, and in coarser bins.
_WIDE, _WIDE_BINS = 200, 63
# A deep tree's size grows with its rows, so each tree gets a sample of at most this many.
_ROWS_FOR_A_DEEP_TREE = 10_000


@dataclass(frozen=True)
class Booster(CascadeNode):
    """Fits LightGBM's gradient boosting: each small tree corrects the errors of those before."""

    rate: float = 0.1
    leaves: int = 31
    leaf_rows: int = _LEAF_ROWS
    #: The shares of the columns that a split chooses from, and of the rows that a tree sees.
    split_share: float = 0.5
    row_share: float = 1.0
    random_splits: bool = False
    #: The share of the columns, drawn once, to which the node is confined.
    subspace: float = 1.0
    rounds: int = int(_CHECKPOINTS[-1])
    most_rows: int | None = None
    #: The rounds for a fit that has no held-out rows to stop it.
    refit_rounds: int = 100

    rows_to_average = 500
    takes_objective = True
    supports_monotone = True
    relative_cost = 1

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        import lightgbm

        train = train.at_most(self.most_rows or len(train), seed)
        columns = self._subspace_columns(train)
        objective, monotone = self.objective or SQUARED, train.directions is not None
        labels, settings = objective.for_booster(train.y, monotone)
        settings |= self._lightgbm_parameters(len(train), len(columns), seed)
        if train.directions is not None:
            settings["monotone_constraints"] = train.directions[columns].tolist()
        shown = slice(None) if self.subspace == 1 else columns
        rows = lightgbm.Dataset(train.X[:, shown], labels, weight=train.weights, params=settings)
        booster = lightgbm.Booster(settings, rows)
        if held_out is None:
            stages, timed_out = None, not _boost(booster, self.refit_rounds, budget)
        else:
            labels = objective.for_booster(held_out.y, monotone)[0]
            booster.add_valid(rows.create_valid(held_out.X[:, shown], labels, params=settings), "")
            stages, timed_out = self._boost_with_early_stopping(booster, held_out, budget)
        forest = lightgbm_forest(booster)
        forest = replace(forest, feature=columns[forest.feature].astype(np.int32))
        trees = ClassForests.of(forest, train.y.shape[1]) if train.y.ndim > 1 else forest
        return NodeFit(trees, stages, partial(_at_checkpoint, trees), timed_out)

    def tuned_from(self, predictors: Sequence[Predictor]) -> "Booster":
        rounds = round(_MORE_ROUNDS * max(cast(Forest, own).n_trees for own in predictors))
        return replace(self, refit_rounds=rounds)

    def _boost_with_early_stopping(
        self, booster: Any, held_out: NodeRows, budget: Budget
    ) -> tuple[np.ndarray, bool]:
        """Boost with early stopping: end once the held-out loss has stopped improving.

        The patience is 15 rounds, or a fifth of the rounds so far if that is more. Return held-out
        predictions at each checkpoint, and whether the time limit affected the fit.
        """
        objective, stages = self.objective or SQUARED, []
        link = objective.link or IDENTITY

        def record(answers: np.ndarray, _: Any) -> tuple[str, float, bool]:
            predicted = answers - link.centre
            stages.append(link.apply(predicted).astype(np.float32))
            return "loss", float(held_out.weights @ objective.losses(held_out.y, predicted)), False

        allowed, rate = budget.left(), self.rate
        done, best_round, best_loss, in_time = 0, 0, np.inf, True
        for checkpoint in _CHECKPOINTS[self.rounds >= _CHECKPOINTS]:
            in_time = _boost(booster, checkpoint, budget)
            done, loss = checkpoint, booster.eval_valid(record)[0][2]
            if loss < (1 - _LEAST_GAIN) * best_loss:
                best_round, best_loss = done, loss
            stalled = done - best_round > max(_PATIENCE, _PATIENT_SHARE * done)
            if not in_time or stalled or booster.current_iteration() < checkpoint:
                break
            if budget.limited and done == _ROUNDS_TO_TIME:
                used = 1 - budget.left() / allowed
                rate = min(max(_ENOUGH_LEARNING * used / done, rate), _MOST_RATE)
                booster.reset_parameter({"learning_rate": rate})
        return np.array(stages), not in_time or rate > self.rate

    def _subspace_columns(self, train: NodeRows) -> np.ndarray:
        """Draw the random subspace: the subset of columns that this node uses in every fold."""
        families = np.unique(train.families)
        draws = np.random.default_rng(list(self.name.encode())).random(families.max() + 1)
        count = max(round(self.subspace * len(families)), 1)
        chosen = families[np.argsort(draws[families])[:count]]
        return np.flatnonzero(np.isin(train.families, chosen))

    def _lightgbm_parameters(self, n_rows: int, n_columns: int, seed: int) -> dict[str, Any]:
        shown = min(_WIDE / n_columns, 1.0)
        return {
            "metric": "none",
            "learning_rate": self.rate,
            "num_leaves": self.leaves,
            "min_data_in_leaf": min(self.leaf_rows, max(n_rows // 8, LEAST_COUNT)),
            "min_data_in_bin": 1,
            "lambda_l2": 1.0,
            "feature_fraction_bynode": min(max(self.split_share / shown, 2 / n_columns), 1.0),
            **({"feature_fraction": shown, "max_bin": _WIDE_BINS} if shown < 1 else {}),
            "bagging_fraction": self.row_share,
            "bagging_freq": int(self.row_share < 1),
            "extra_trees": self.random_splits,
            "bin_construct_sample_cnt": _ROWS_FOR_BINS,
            "feature_pre_filter": False,
            "force_col_wise": True,  # Left to itself LightGBM chooses by timing both ways.
            "num_threads": 1,  # OpenMP then starts no threads, on which a forked child would hang.
            "seed": seed,
            "verbosity": -1,
        }


def _at_checkpoint(trees: Forest | ClassForests, stage: int) -> Predictor:
    return trees.head(_CHECKPOINTS[stage])


def _boost(booster: Any, n_trees: int, budget: Budget) -> bool:
    """Boost until there are `n_trees` rounds or no split is left. Return False if time ran out.

    A round adds no tree if the columns that it drew allow no split, as rare 0/1 columns may not.
    """
    idle = 0
    while booster.current_iteration() < n_trees and idle < _IDLE_ROUNDS:
        idle = idle + 1 if booster.update() else 0
        if budget.expired():
            return False
    return True


@dataclass(frozen=True)
class ExtraTrees(CascadeNode):
    """Fits extra trees (extremely randomised trees; Geurts et al., 2006). It averages deep trees,
    each split of which is the best of random thresholds in a random subset of the columns."""

    trees: int = 16
    #: A leaf of one row would hold that row's target, and its path would outline the row.
    leaf_rows: int = LEAST_COUNT
    split_share: float = 0.6

    indicators = False
    supports_monotone = True

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        trees: list[Tree] = []
        answers = []
        for tree_seed in np.random.default_rng(seed).integers(2**31, size=self.trees):
            if trees and budget.expired():
                break
            some = train.at_most(_ROWS_FOR_A_DEEP_TREE, tree_seed)
            X, fill = fill_missing(some.X)
            tree = ExtraTreeRegressor(
                min_samples_leaf=self.leaf_rows,
                max_features=min(math.ceil(self.split_share * X.shape[1]), _WIDE),
                monotonic_cst=train.directions,
                random_state=tree_seed,
            )
            trees.append(sklearn_tree(tree.fit(X, some.y, some.weights), fill))
            answers.append(tree.tree_.value[:, :, 0] * (trees[-1].left < 0)[:, None])
        forest = Forest.of(trees, factor=1 / len(trees))
        if train.y.ndim > 1:
            forest = replace(forest, answers=np.concatenate(answers, dtype=np.float32) / len(trees))
        return NodeFit(forest, timed_out=len(trees) < self.trees)

    def tuned_from(self, predictors: Sequence[Predictor]) -> CascadeNode:
        """Return a node with twice the trees if it is to stand in for several folds' forests."""
        return replace(self, trees=self.trees * min(len(predictors), 2))
