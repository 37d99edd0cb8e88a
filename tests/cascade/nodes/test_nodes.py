"""Each learner's mathematics beside a library or a naive formula."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.optimize import approx_fprime, minimize
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import Matern
from sklearn.tree import ExtraTreeRegressor

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, fit_target_encoding
from steadfit.cascade.nodes.forest import (
    Forest,
    fill_missing,
    lightgbm_forest,
    sklearn_tree,
    xgboost_forest,
)
from steadfit.cascade.nodes.kernel import KernelRidge, Region
from steadfit.cascade.nodes.linear import Ridge
from steadfit.cascade.nodes.metric import Metric, likelihood_gradient
from steadfit.cascade.nodes.network import Network
from steadfit.cascade.nodes.radial import microaggregate
from steadfit.cascade.nodes.trees import Booster, ExtraTrees
from steadfit.cascade.objectives.base import nonnegative_blend
from steadfit.core.compute.threads import threads


def rows(n, seed=0, gaps=()):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)).astype(np.float32)
    X[:, 1] = X[:, 1].round()
    y = np.sin(2 * X[:, 0]) + 0.7 * X[:, 1] + 0.1 * rng.normal(size=n)
    for column in gaps:
        X[rng.random(n) < 0.2, column] = np.nan
    return NodeRows(X, y, rng.uniform(0.5, 1.5, n), np.arange(3))


def covariance(metric, A, B):
    smooth = Matern(np.sqrt(3) / metric.scales[0], nu=1.5)
    rough = Matern(1 / metric.scales[1], nu=0.5)
    return metric.sizes[0] * smooth(A, B) + metric.sizes[1] * rough(A, B)


def test_a_forest_predicts_as_each_library_does():
    train, new = rows(500, gaps=[0]), rows(1_003, seed=1, gaps=[0, 1]).X
    settings = {"verbosity": -1, "num_threads": 1}
    light = lightgbm.train(settings, lightgbm.Dataset(train.X, train.y), 30)
    expected = light.predict(new, num_threads=1)
    assert lightgbm_forest(light).predict(new) == pytest.approx(expected, abs=1e-6)
    expected = light.predict(new, num_iteration=7, num_threads=1)
    assert lightgbm_forest(light).head(7).predict(new) == pytest.approx(expected, abs=1e-6)

    shown = np.array([1, 0])
    other = xgboost.XGBRegressor(base_score=0, n_jobs=1).fit(train.X[:, shown], train.y)
    forest = xgboost_forest(other.get_booster(), shown)
    assert forest.predict(new) == pytest.approx(other.predict(new[:, shown]), abs=1e-5)

    X, fill = fill_missing(train.X)
    tree = ExtraTreeRegressor(random_state=0).fit(X, train.y)
    expected = tree.predict(np.where(np.isnan(new), fill, new))
    assert Forest.of([sklearn_tree(tree, fill)]).predict(new) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_no_leaf_of_a_booster_holds_fewer_than_three_rows(objective):
    """Uneven weights make LightGBM misjudge how many rows a leaf has."""
    train, weights = rows(400), np.exp(np.random.default_rng(0).normal(size=400))
    settings = {"objective": objective, "min_data_in_leaf": 5, "verbosity": -1, "num_threads": 1}
    light = lightgbm.train(settings, lightgbm.Dataset(train.X, train.y > 1, weight=weights), 60)
    forest, pruned = lightgbm_forest(light), 0
    for number, leaves in enumerate(light.predict(train.X, pred_leaf=True, num_threads=1).T):
        tree, kept = forest.only(np.arange(60) == number), np.bincount(leaves)[leaves] >= 3
        numbered = replace(tree, answers=np.arange(len(tree.value), dtype=np.float32)[:, None])
        counts = np.bincount(numbered.predict(train.X)[:, 0].astype(int), minlength=len(tree.value))
        assert counts[~tree.children.any(axis=1)].min() >= 3
        own = light.predict(train.X, number, 1, raw_score=True, num_threads=1)
        assert tree.predict(train.X)[kept] == pytest.approx(own[kept], abs=1e-6)
        pruned += not kept.all()
    assert pruned > 5


def test_trees_on_the_kernel_learn_a_step_that_it_rounds_off(rmse):
    def stepped(own):
        return replace(own, y=own.y + 3 * (own.X[:, 2] > 0.3))

    train, new = stepped(rows(600)), stepped(rows(500, seed=1))
    plain = KernelRidge("kernel", steps=20)
    boosted = replace(plain, booster=Booster("residuals", rounds=60))
    fit = boosted.fit(train, new, 0, Budget())
    assert fit.at_stage(5).predict(new.X) == pytest.approx(fit.stages[5], abs=0.02)
    refit = boosted.tuned_from([fit.predictor]).fit(train, None, 0, Budget()).predictor
    alone = plain.fit(train, None, 0, Budget()).predictor
    assert rmse(new.y, refit.predict(new.X)) < 0.9 * rmse(new.y, alone.predict(new.X))


def test_flat_trees_agree_with_a_walk_to_the_last_digit():
    """Random splits give a column more thresholds than one byte can count."""
    train, new = rows(300, gaps=[0]), rows(200, seed=1, gaps=[0, 1]).X
    for node in (ExtraTrees("extra", trees=25), Booster("boosted", refit_rounds=33)):
        forest = node.fit(train, None, 0, Budget()).predictor
        new[:40, 2] = forest.value[(forest.feature == 2) & (forest.children[:, 0] > 0)][:40]
        walked = np.concatenate([forest.predict(part) for part in np.split(new, 10)])
        assert forest._flat is not None
        np.testing.assert_array_equal(forest.predict(new), walked)


def test_the_likelihoods_gradient_matches_finite_differences():
    train = rows(60)

    def metric_of(logs):
        return Metric(np.exp(logs[:6]).reshape(2, 3), np.exp(logs[6:]))

    def likelihood(logs):
        metric = metric_of(logs)
        matrix = covariance(metric, train.X, train.X) + np.diag(metric.noise(train.weights))
        return multivariate_normal(cov=matrix).logpdf(train.y)

    logs = np.random.default_rng(0).normal(-0.5, 0.5, 9)
    by_scale, by_size = likelihood_gradient(metric_of(logs), train)
    expected = approx_fprime(logs, likelihood, 1e-6)
    assert np.append(by_scale, by_size) == pytest.approx(expected, rel=0.01, abs=0.01)


def test_the_kernel_node_is_a_gaussian_process_that_ignores_an_idle_column():
    train, new = rows(1_100), rows(50, seed=1).X
    machine = KernelRidge("kernel").fit(train, None, 0, Budget()).predictor
    metric, known, asked = machine.metric, machine.warp.apply(train.X), machine.warp.apply(new)
    matrix = covariance(metric, known, known) + np.diag(metric.noise(train.weights))
    expected = covariance(metric, asked, known) @ np.linalg.solve(matrix, train.y)
    assert np.std(machine.predict(new) - expected) < 0.02  # The noise is 0.1.
    older = replace(machine, regions=[Region(known, np.linalg.solve(matrix, train.y))])
    assert older.predict(new) == pytest.approx(expected, abs=2e-3)
    assert len(machine.regions[0].X) <= len(train) / 2
    scales = dict(zip(machine.warp.columns, metric.scales[0], strict=True))
    assert scales[2] < 0.1 * scales[0]


@pytest.mark.parametrize(("n_rows", "copies"), [(12, 1), (40, 10), (600, 1)])
def test_no_inducing_point_is_a_row(n_rows, copies):
    train = rows(n_rows).take(np.repeat(np.arange(n_rows), copies))
    machine = KernelRidge("kernel", steps=20).fit(train, None, 0, Budget()).predictor
    points = machine.regions[0].X
    assert np.abs(points[:, None] - machine.warp.apply(train.X)).max(axis=2).min() > 1e-3


def test_the_kernel_node_keeps_up_with_the_exact_process_where_noise_is_slight(rmse):
    X = np.random.default_rng(0).uniform(-2, 2, (800, 3)).astype(np.float32)
    y = np.sin(X[:, 0] * X[:, 1]) + np.maximum(X[:, 0] + X[:, 2], 0) - 0.7
    train = NodeRows(X[:300], y[:300], np.ones(300), np.arange(3))
    machine = KernelRidge("kernel").fit(train, None, 0, Budget()).predictor
    metric, known, asked = machine.metric, machine.warp.apply(train.X), machine.warp.apply(X[300:])
    matrix = covariance(metric, known, known) + np.diag(metric.noise(train.weights))
    exact = covariance(metric, asked, known) @ np.linalg.solve(matrix, train.y)
    assert rmse(y[300:], machine.predict(X[300:])) < 1.15 * rmse(y[300:], exact)


def test_microaggregation_finds_tight_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(50.0)[:, None, None] + rng.normal(size=(50, 4, 2)) * [0.01, 100]
    means, spreads = microaggregate(rng.permutation(groups.reshape(-1, 2)), np.array([1, 0]), 4)
    order = means[:, 0].argsort()
    assert means[order] == pytest.approx(groups.mean(axis=1))
    assert spreads[order] == pytest.approx(groups.std(axis=1))


def test_no_leaf_of_the_extra_trees_holds_one_rows_target():
    train = rows(300)
    forest = ExtraTrees("extra", trees=1).fit(train, None, 0, Budget()).predictor
    assert np.unique(forest.predict(train.X), return_counts=True)[1].min() >= 3


def test_spare_threads_change_nothing_in_the_kernel_node():
    def coefficients(train):
        machine = KernelRidge("kernel", steps=5).fit(train, None, 0, Budget()).predictor
        return machine.regions[0].coefficients

    found = []
    for count in (1, 3):
        with threads(count) as pool:
            found += pool.map(coefficients, [rows(1_500)])
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("node", "most"),
    [
        (Ridge("linear"), 0.75),
        (Ridge("additive", n_knots=6), 0.3),
        (Booster("boosted"), 0.175),
        (ExtraTrees("extra"), 0.35),
        (KernelRidge("regions", steps=40, region_rows=150), 0.16),
        (Network("network"), 0.2),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_node_learns_and_is_flat_beyond_its_data(rmse, node, most):
    train, new = rows(1_000), rows(500, seed=1)
    predictor = node.fit(train, None, 0, Budget()).predictor
    assert rmse(new.y, predictor.predict(new.X)) < most
    far = np.float32([[10, 10, 10], [1e20, 1e20, 1e20]])
    assert np.ptp(predictor.predict(far)) < 1e-12


def test_a_subspace_node_keeps_to_the_same_columns_in_every_fold():
    node = Booster("subspace 1", subspace=1 / 3, refit_rounds=5)
    forests = [node.fit(rows(200, seed), None, seed, Budget()).predictor for seed in range(4)]
    assert len({*np.concatenate([f.feature[f.children[:, 0] > 0] for f in forests])}) == 1


def test_no_row_finds_its_own_target_in_its_categorys_mean():
    train = replace(rows(2_000), X=np.float32(np.arange(2_000) % 1_000)[:, None])
    _, encoded = fit_target_encoding(train, np.array([1_002]), seed=0, indicators=False)
    assert abs(np.corrcoef(encoded.X[:, 0], train.y)[0, 1]) < 0.1


def test_the_blend_is_the_best_with_weights_that_are_not_negative():
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=20_000), rng.normal(size=(20_000, 2))
    outputs = np.column_stack([y + 0.5 * noise[:, 0], y + noise[:, 1], y + 2 * noise[:, 0], -y])
    expected = minimize(
        lambda w: np.mean((outputs @ w - y) ** 2),
        np.zeros(4),
        bounds=[(0, 1)] * 4,
        constraints={"type": "ineq", "fun": lambda w: 1 - w.sum()},
    )
    assert nonnegative_blend(outputs, y, np.ones(len(y))) == pytest.approx(expected.x, abs=2e-3)


def test_the_forest_that_is_kept_is_the_one_that_was_scored():
    """Where few columns allow a split, many rounds add no tree."""
    rng = np.random.default_rng(0)
    X = np.float32(rng.random((600, 12)) < np.repeat([0.04, 0.005], [3, 9]))
    y = X[:, :3] @ [3, -2, 1] + 0.3 * rng.normal(size=600)
    whole = NodeRows(X, y - y.mean(), np.ones(600), np.arange(12))
    train, test = whole.take(np.arange(400)), whole.take(np.arange(400, 600))
    node = Booster("boosted", split_share=0.2, leaf_rows=8)
    trial = node.fit(train, test, 0, Budget())
    assert len(trial.stages) > 10
    for stage, scored in enumerate(trial.stages):
        assert trial.at_stage(stage).predict(test.X) == pytest.approx(scored, abs=1e-5)
