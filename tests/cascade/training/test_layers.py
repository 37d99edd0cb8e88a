"""Which nodes and layers each recipe keeps."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from steadfit.cascade.budget import Budget, Resources
from steadfit.cascade.data.features import NodeRows
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.foreign import ForeignNode
from steadfit.cascade.nodes.linear import Ridge
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.default_recipe import train_layers
from steadfit.cascade.training.efforts import PLANS
from steadfit.cascade.training.paper_recipe import PaperRecipe
from steadfit.core.compute.threads import threads


def table(n, curve, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4)).astype(np.float32)
    return X, X[:, 0] + curve * np.abs(X[:, 1]) + 0.2 * rng.normal(size=n)


def trained(X, y, nodes, hidden=PLANS["good"].hidden):
    n = len(y)
    problem = LearningProblem(X, np.zeros(4, int), y, np.ones(n), make_folds(n), seed=0)
    with threads(1) as workers:
        return train_layers(problem, nodes, hidden, 3, Resources(workers))


@pytest.mark.slow
@pytest.mark.parametrize("curve", [0, 1])
def test_a_hidden_layer_is_kept_only_where_something_is_left_over(rmse, curve):
    result = trained(*table(1_000, curve), [Ridge("linear")])
    assert result.n_hidden_layers == curve
    X, y = table(1_000, curve, seed=1)
    assert rmse(y, result.cascade.predict(X)) < 0.25


def test_a_gain_that_comes_from_other_folds_targets_is_not_kept(rmse):
    """In a cell of a few rows, the held-out errors of its mean add up to about zero."""
    rng = np.random.default_rng(0)
    cell = np.arange(600) % 60
    X, y = np.float32(np.tile(cell[:, None], 4)), rng.normal(size=60)[cell] + rng.normal(size=600)
    memoriser = Booster("memoriser", rate=0.5, leaves=64, leaf_rows=1, rounds=30)
    result = trained(X, y, [ForeignNode("means", regressor=DecisionTreeRegressor())], [memoriser])
    assert result.n_hidden_layers == 0
    assert rmse(y, result.steps[-1].predicted) > 0.95


def test_weak_and_redundant_nodes_are_dropped_after_one_fold():
    fits = []

    class Counted(DummyRegressor):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    nodes = [
        Ridge("linear"),
        Ridge("twin"),
        ForeignNode("mean", regressor=Counted()),
        ForeignNode("neighbours", regressor=KNeighborsRegressor(20)),
    ]
    statuses = {node.name: node.status for node in trained(*table(2_000, 0.4), nodes).nodes}
    assert statuses == {"linear": "kept", "twin": "redundant", "mean": "weak", "neighbours": "kept"}
    assert fits == [1_600]


def published(X, y, **settings):
    rows = NodeRows(X, y, np.ones(len(y)), np.arange(X.shape[1]))
    with threads(1) as workers:
        return PaperRecipe("paper", workers=workers, **settings).fit(rows, None, 0, Budget())


@pytest.mark.slow
def test_the_published_recipe_is_the_papers_algorithm():
    X, y = table(150, 1)
    ours = published(X, y, n_nodes=5, subspace=2, epsilon=0.015).predictor

    def xgboost(shown):
        return XGBRegressor(base_score=0, min_child_weight=3, n_jobs=1).fit(shown, y).predict(shown)

    def gbrt(shown):
        model = GradientBoostingRegressor(init="zero", min_samples_leaf=3, random_state=0)
        return model.fit(shown, y).predict(shown)

    rng = np.random.default_rng(0)
    outputs = np.array([xgboost(X[:, np.sort(rng.choice(4, 2, replace=False))]) for _ in range(5)])
    similarity = (np.corrcoef(outputs).sum(axis=1) - 1) / 4
    layers = [outputs[similarity <= similarity.mean()]]
    while len(layers) < 3 or np.abs(layers[-1] - layers[-2]).mean() > 0.015:
        shown = np.column_stack([X, *layers[-1]])
        layers.append(np.array([xgboost(shown), gbrt(shown)]))

    assert ours.similarities == pytest.approx(similarity, abs=1e-6)
    assert [len(layer) for layer in ours.layers] == [*map(len, layers), 1]
    assert ours.predict(X) == pytest.approx(xgboost(np.column_stack([X, *layers[-1]])), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "max_layers", "depth"), [(10, 9, 2), (0, 3, 3), (10, 1, 1)])
def test_epsilon_and_the_limit_set_the_depth(fit, epsilon, max_layers, depth):
    model = fit(
        *table(100, 1), recipe="paper", epsilon=epsilon, max_layers=max_layers, cv=2, n_nodes=3
    )
    assert model.n_hidden_layers_ == depth
    layers = model.summary()["layers"]
    assert len(layers) == depth + 3
    assert layers[-1]["rmse"] == pytest.approx(model.summary()["scores"]["rmse"])


def test_the_linear_recipe_is_least_squares(fit):
    X, y = table(500, 1)
    model = fit(X, y, recipe="linear")
    assert model.predict(X) == pytest.approx(LinearRegression().fit(X, y).predict(X), abs=0.03)
    assert model.summary().title == "Linear model for y"
