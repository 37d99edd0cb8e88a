"""The estimator's protocol, settings, refusals and saving."""

import inspect
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as Peer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadfit import GaussianMixture, SteadfitError, load
from steadfit.mixture.search.seeding import SEEDINGS

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

TEXTBOOK = {"search": False, "prior_strength": 0}


@pytest.fixture(scope="module")
def table(blobs):
    return pd.DataFrame(blobs()[0], columns=["a", "b", "温度", "d, km"])


@pytest.fixture(scope="module")
def model(table):
    return GaussianMixture(3).fit(table)


@pytest.mark.slow
@parametrize_with_checks([GaussianMixture(2), GaussianMixture(**TEXTBOOK)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_argument_and_public_name_of_scikit_learns_class_is_there(model, table):
    assert set(inspect.signature(Peer).parameters) <= set(model.get_params())
    assert {name for name in dir(Peer(3).fit(table)) if name[0] != "_"} <= set(dir(model))


@pytest.mark.slow
def test_a_grid_search_over_a_pipeline_finds_three(table):
    pipeline = make_pipeline(StandardScaler(), GaussianMixture())
    grid = {"gaussianmixture__n_components": [1, 2, 3]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2, shuffle=True, random_state=0)).fit(table)
    assert search.best_estimator_[-1].n_components_ == 3


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_a_saved_or_pickled_model_is_the_same(table, tmp_path, form):
    model = GaussianMixture(3, covariance_type=form, means_init=table.iloc[::200]).fit(table)
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(
            copy.predict_table(table), model.predict_table(table), check_exact=True
        )
        assert copy.summary() == model.summary()


@pytest.mark.parametrize("name", ["weights_", "means_", "covariances_"])
@pytest.mark.parametrize("spoil", [lambda a: a[:2], lambda a: a[..., :2], lambda a: a * np.nan])
def test_a_saved_model_with_wrong_arrays_is_refused(model, tmp_path, name, spoil):
    broken = pickle.loads(pickle.dumps(model))
    setattr(broken, name, spoil(getattr(model, name)))
    broken.save(tmp_path / "model")
    with pytest.raises(SteadfitError, match="damaged"):
        load(tmp_path / "model")


def test_columns_are_matched_by_name(model, table):
    shuffled = table.iloc[:, ::-1].assign(other=1).set_axis(table.index + 5)
    results = model.predict_table(shuffled)
    probabilities = [f"probability_{c}" for c in range(3)]
    assert list(results) == ["cluster", "confidence", *probabilities, "log_density"]
    assert_array_equal(results.index, shuffled.index)
    assert_array_equal(results["cluster"], model.predict(table))
    assert_array_equal(results["confidence"], results[probabilities].max(axis=1))
    with pytest.raises(SteadfitError, match="no column 'b'"):
        model.predict(table.drop(columns="b"))


def test_the_summary_is_in_the_users_columns_and_units(model, table):
    summary = json.loads(json.dumps(model.summary()))
    groups = table.groupby(model.predict(table))
    assert_allclose(
        pd.DataFrame([one["mean"] for one in summary["clusters"]]), groups.mean(), atol=1e-4
    )
    assert_allclose(
        pd.DataFrame([one["sd"] for one in summary["clusters"]]), groups.std(), rtol=0.02
    )
    assert [one["rows"] for one in summary["clusters"]] == [200] * 3
    assert summary["bic"] == pytest.approx(model.bic(table))
    assert "温度" in str(model.summary())


def test_drawn_rows_follow_the_model(random_parameters):
    weights, means, covariances = random_parameters(3, 2)
    rows, labels = GaussianMixture.from_parameters(weights, means, covariances).sample(60_000)
    assert_allclose(np.bincount(labels) / len(rows), weights, atol=0.01)
    for c in range(3):
        assert_allclose(rows[labels == c].mean(axis=0), means[c], atol=0.05)
        assert_allclose(np.cov(rows[labels == c].T), covariances[c], atol=0.07)


def test_densities_by_component_assignment_by_distance_and_histograms(random_parameters):
    weights, means, covariances = random_parameters(4, 3)
    model = GaussianMixture.from_parameters(weights, means, covariances)
    X = model.sample(500)[0]
    expected = [
        multivariate_normal(*pair).logpdf(X) for pair in zip(means, covariances, strict=True)
    ]
    assert_allclose(model.score_components(X).T, expected)
    nearest = cdist(X, means).argmin(axis=1)
    assert_array_equal(model.predict(X, by="distance"), nearest)
    assert (nearest != model.predict(X)).any()
    assert_allclose(model.histogram(X, "distance", normalise=True), np.bincount(nearest) / 500)


@pytest.mark.slow
@pytest.mark.parametrize("distance", ["scaled", "euclidean"])
@pytest.mark.parametrize("seeding", sorted(set(SEEDINGS) - {"evenly_spaced"}))
def test_each_seeding_can_find_the_blobs(blobs, seeding, distance):
    X, labels = blobs()
    settings = {"init_params": seeding, "kmeans_distance": distance, "tol": 1e-7, **TEXTBOOK}
    assert adjusted_rand_score(labels, GaussianMixture(3, n_init=8, **settings).fit_predict(X)) == 1


@pytest.mark.parametrize(
    ("seeding", "seeds"), [("maxmin", [6, 20, 0]), ("evenly_spaced", [1, 5, 20])]
)
def test_the_fixed_seedings_pick_their_rows(seeding, seeds):
    X = np.array([[0.0], [1], [4], [5], [6], [20]])
    settings = {"init_params": seeding, "kmeans_steps": 0, "max_iter": 0, **TEXTBOOK}
    assert_allclose(GaussianMixture(3, **settings).fit(X).means_.ravel(), seeds, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("search", [True, False])
def test_a_max_min_threshold_proposes_the_count(blobs, search):
    X = blobs(k=5, gap=30)[0]
    model = GaussianMixture("auto", kmeans_distance="euclidean", search=search)
    assert model.set_params(maxmin_threshold=12).fit(X).n_components_ == 5
    assert model.set_params(maxmin_threshold=1e4).fit(X).n_components_ == 1


def test_a_warm_start_continues_where_the_fit_stopped(blobs):
    X, settings = blobs(gap=2)[0], {"tol": 0, **TEXTBOOK}
    halves = GaussianMixture(3, max_iter=5, warm_start=True, **settings).fit(X).fit(X)
    whole = GaussianMixture(3, max_iter=10, **settings).fit(X)
    assert_allclose(halves.covariances_, whole.covariances_, atol=1e-10)
    assert_allclose(halves.lower_bounds_, whole.lower_bounds_[5:])


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_the_variance_floor_clamps_the_diagonal(blobs, form):
    X = blobs()[0]
    free, held = (
        GaussianMixture(3, covariance_type=form, var_floor=floor, **TEXTBOOK).fit(X).fitted.model
        for floor in (0, 1.02)
    )
    assert_allclose(held.variances, free.variances.clip(min=1.02), atol=1e-6)


def test_the_variance_floor_may_be_as_low_as_armadillos(blobs):
    X = np.c_[blobs()[0], np.zeros(600)]
    model = GaussianMixture(3, covariance_type="diag", var_floor=1e-30, **TEXTBOOK).fit(X)
    assert_allclose(model.covariances_[:, -1], 1e-30)
    assert sorted(model.histogram(X)) == [200] * 3


def test_verbose_prints_the_steps(blobs, capsys):
    GaussianMixture(3, verbose=2, verbose_interval=2, tol=0, max_iter=5).fit(blobs()[0])
    assert capsys.readouterr().out.count("Iteration") == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components="),
        ({"n_components": 2.5}, "whole number"),
        ({"n_components": 10**9}, "10,000"),
        ({"n_components": 601}, "Too few rows"),
        ({"n_components": "auto", "search": False}, "must be a number"),
        ({"covariance_type": "round"}, "'spherical'"),
        ({"init_params": "best"}, "'maxmin'"),
        ({"tol": -1}, "tol="),
        ({"var_floor": np.nan}, "var_floor="),
        ({"prior_strength": "weak"}, "prior_strength="),
        ({"means_init": [[0, 0]]}, r"shape \(k, 4\)"),
        ({"means_init": np.zeros((2, 4))}, "for 2 components"),
        ({"weights_init": [0.5]}, "add up to 1"),
        ({"precisions_init": -np.eye(4)[None]}, "positive definite"),
        ({"precisions_init": np.ones((1, 4, 4))}, "positive definite"),
        ({"maxmin_threshold": 1}, "'auto'"),
        ({"n_components": "auto", "maxmin_threshold": 1e-6}, "more than 100"),
    ],
)
def test_a_bad_setting_is_refused(table, settings, message):
    with pytest.raises(SteadfitError, match=message):
        GaussianMixture(**settings).fit(table)


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (np.empty((0, 2)), None, "empty"),
        ([[1.0, 2.0]], None, "Too few rows"),
        ([[1.0], [np.inf], [2.0]], None, "infinite"),
        ([[1.0], [1e300], [2.0]], None, "Change its units"),
        (np.full((5, 2), np.nan), None, "is empty"),
        (pd.DataFrame({"a": ["x", "y"]}), None, "columns of numbers"),
        (pd.DataFrame({"a": ["1", "2", "<3", "4"]}), None, "'<3'"),
        ([[1.0], [2.0]], [1, -1], "negative"),
        ([[1.0], [2.0]], [0, 0], "weight is zero"),
        (np.zeros((2, 5000)), None, "'diag'"),
    ],
)
def test_a_bad_table_is_refused(X, weights, message):
    with pytest.raises(SteadfitError, match=message):
        GaussianMixture().fit(X, sample_weight=weights)


@pytest.mark.parametrize("name", ["rownames", "Unnamed: 0"])
def test_row_names_are_not_clustered(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=200) + 8 * (np.arange(200) % 2)})
    model = GaussianMixture(2).fit(table.assign(**{name: rng.permutation(260)[:200]}))
    assert model.means_ == pytest.approx(GaussianMixture(2).fit(table).means_)
    assert [finding.code for finding in model.findings_] == ["columns_left_out"]


@pytest.mark.slow
def test_a_component_inside_another_does_not_displace_a_cluster(reference_data):
    (path,) = reference_data.rglob("s4.csv")
    table = pd.read_csv(path)
    truth = table.groupby(table.columns[-1]).mean().to_numpy()
    means = GaussianMixture(15, random_state=6).fit(table.iloc[:, :-1].to_numpy()).means_
    assert len(set(np.linalg.norm(means[:, None] - truth, axis=2).argmin(axis=1))) == 15
