"""Columns that matter only together, and the screening of nodes that are alike."""

import lightgbm
import numpy as np
import pytest

from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.nodes.base import NodeEnsemble
from steadfit.cascade.nodes.kernel import KernelRidge
from steadfit.cascade.nodes.linear import Ridge
from steadfit.cascade.training.cross_validation import LearningProblem, ValidatedNode
from steadfit.cascade.training.default_recipe import _screen_nodes


@pytest.mark.parametrize(("wave", "n_idle"), [(lambda a: np.sin(2 * a), 5), (lambda a: a, 12)])
def test_a_fast_fit_finds_an_interaction_without_main_effects(fit, rmse, wave, n_idle):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_600, 2 + n_idle))
    y = wave(X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=len(X))
    peer = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1).fit(X[:600], y[:600]).booster_
    ours = fit(X[:600], y[:600]).predict(X[600:])
    assert rmse(y[600:], ours) < 0.6 * rmse(y[600:], peer.predict(X[600:], num_threads=1))


def test_of_two_nodes_that_are_alike_only_the_dearer_is_redundant():
    y = np.random.default_rng(0).normal(size=500)
    pilot = LearningProblem(y[:, None], np.zeros(1), y, np.ones(500), make_folds(500)[:1], 0)

    def dropped(better, worse):
        tried = [
            ValidatedNode(node, NodeEnsemble([]), share * pilot.remainder, False)
            for node, share in ((better, 0.5), (worse, 0.499))
        ]
        return [record.name for record in _screen_nodes(pilot, tried)]

    assert dropped(Ridge("linear"), KernelRidge("kernel")) == ["kernel"]
    assert dropped(KernelRidge("kernel"), Ridge("linear")) == []
