"""Tables on which the usual tools go wrong in silence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from steadfit import FitWarning, GaussianMixture, SteadfitError

pytestmark = pytest.mark.filterwarnings("error")


def with_column(make):
    return lambda X, rng: np.c_[X, make(X, rng)]


def with_copies_of(count):
    return lambda X, rng: np.r_[X, X[rng.choice(rng.choice(len(X), count), len(X) * 3 // 7)]]


SPOILERS = {
    "tiny values": lambda X, rng: X * 1e-9,
    "mixed units": lambda X, rng: X * [1e-9, 1e9, 1, 1],
    "offset": lambda X, rng: X + 1e9,
    "float32 offset": lambda X, rng: (X + 2e4).astype(np.float32),
    "loud noise column": with_column(lambda X, rng: 1000 * rng.standard_normal(len(X))),
    "copies of one row": with_copies_of(1),
    "copies of a few rows": with_copies_of(10),
    "copies of many rows": with_copies_of(600),
    "0/1 column": with_column(lambda X, rng: rng.random(len(X)) < 0.5),
    "rare flag": with_column(lambda X, rng: rng.random(len(X)) < 0.05),
    "count column": with_column(lambda X, rng: rng.poisson(1, len(X))),
    "mostly zero column": with_column(lambda X, rng: (rng.standard_normal(len(X)) - 0.3).clip(0)),
    "integers": lambda X, rng: X.round().astype(int),
    "coarse integers": lambda X, rng: (X / 2).round(),
}


@pytest.mark.slow
@pytest.mark.parametrize("k", [3, "auto"])
@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_the_three_blobs_are_found_without_a_warning(blobs, spoil, k):
    X, labels = blobs(seed=1)
    X = spoil(X, np.random.default_rng(2))
    assert (
        adjusted_rand_score(
            labels, GaussianMixture(k, max_components=12).fit_predict(X)[: len(labels)]
        )
        == 1
    )


def test_the_model_follows_a_change_of_units_and_of_row_order(blobs):
    X, scale = blobs(gap=4)[0], np.array([1e-9, 1e9, 3, 1])
    plain = GaussianMixture(3).fit(X)
    changed = GaussianMixture(3).fit(np.random.default_rng(0).permutation(X) * scale)
    assert_allclose(changed.means_ / scale, plain.means_, atol=1e-8)
    assert_allclose(changed.covariances_ / np.outer(scale, scale), plain.covariances_, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("outlier", [[1e6] * 4, [0, -1e6, 0, 0], [1e30, 0, 0, 0], [200, 0, 0, 0]])
def test_an_outlier_is_flagged_and_moves_nothing(blobs, outlier, dtype):
    X = blobs()[0].astype(dtype)
    model = GaussianMixture(3).fit(np.insert(X, 17, outlier, axis=0))
    assert_allclose(model.means_, GaussianMixture(3).fit(X).means_, atol=1e-3)
    assert model.summary()["outlying_rows"] == [17]
    assert "row 17" in model.findings_[0].message
    assert_allclose(model.predict_proba(np.array([outlier], dtype)).sum(), 1)


@pytest.mark.slow
def test_a_far_clump_gets_a_component_only_if_there_is_one_to_spare(blobs, codes):
    X, labels = blobs()
    X = np.r_[X, 1e5 + np.random.default_rng(0).standard_normal((8, 4))]
    three, four = GaussianMixture(3).fit(X), GaussianMixture(4).fit(X)
    assert adjusted_rand_score(labels, three.predict(X[:600])) == 1
    assert codes(three) == {"outlying_rows"}
    assert sorted(four.histogram(X)) == [8, 200, 200, 200]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical", "auto"])
@pytest.mark.parametrize(
    ("extra", "code"),
    [
        (lambda X: np.full(len(X), 7.0), "constant_column"),
        (lambda X: np.full(len(X), np.nan), "empty_column"),
        (lambda X: 2 * X[:, 0] - X[:, 1] + 5, "collinear_column"),
    ],
)
def test_a_redundant_column_gets_a_note(blobs, codes, extra, code, form):
    X, labels = blobs()
    X = np.c_[X, extra(X)]
    model = GaussianMixture(3, covariance_type=form).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) == 1
    assert code in codes(model, "note")
    assert "'x5'" in model.findings_[0].message
    assert np.isfinite(model.precisions_).all()


def test_a_collinear_column_changes_no_probability(blobs, codes):
    X = blobs(gap=4)[0]
    wider = np.c_[X, X.sum(axis=1)]
    model = GaussianMixture(3).fit(wider)
    assert_allclose(
        model.predict_proba(wider), GaussianMixture(3).fit(X).predict_proba(X), atol=0.02
    )
    assert_allclose(model.lower_bound_, model.score(wider), atol=1e-3)
    assert codes(GaussianMixture(3).fit(wider.round(4))) == {"collinear_column"}


@pytest.mark.slow
@pytest.mark.parametrize("noise", [1e-7, 1e-5, 1e-3, 1e-2])
def test_a_nearly_collinear_column_hides_no_cluster(blobs, noise):
    X = blobs(gap=4)[0]
    wider = np.c_[X, X.sum(axis=1) + np.random.default_rng(1).normal(0, noise, len(X))]
    expected = GaussianMixture(3).fit(X).predict(X)
    assert adjusted_rand_score(expected, GaussianMixture("auto").fit(wider).predict(wider)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"n_components": "auto", "covariance_type": "auto"}])
def test_fifty_columns_and_twenty_rows_a_cluster(blobs, settings):
    X, labels = blobs(rows=20, d=50, gap=12)
    model = GaussianMixture(3).set_params(**settings).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) == 1
    assert model.covariance_type_ in (["diag", "spherical"] if settings else ["full"])


def test_every_row_with_empty_cells_gets_a_cluster(blobs, codes):
    X, labels = blobs()
    complete = GaussianMixture(3).fit(X)
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    X[0] = np.nan
    model = GaussianMixture("auto").fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.98
    assert_allclose(model.means_, complete.means_, atol=0.1)
    assert_allclose(model.predict_proba(X)[0], model.weights_)
    assert codes(model) == {"empty_cells"}


@pytest.mark.parametrize(
    "settings", [{}, {"search": False}, {"search": False, "prior_strength": 0}]
)
def test_weights_are_the_same_as_repeated_rows(blobs, settings):
    X = blobs(gap=4)[0]
    weights = np.where(np.random.default_rng(0).random(len(X)) < 0.5, 9, 1)
    weighted = GaussianMixture(3, **settings).fit(X, sample_weight=weights)
    repeated = GaussianMixture(3, **settings).fit(X.repeat(weights, axis=0))
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-9)
    assert abs(weighted.means_ - GaussianMixture(3, **settings).fit(X).means_).max() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_scale_of_the_weights_does_not_matter(blobs, factor):
    X, weights = blobs(gap=5)[0], np.random.default_rng(0).random(600)
    models = [GaussianMixture("auto").fit(X, sample_weight=weights * f) for f in (1, factor)]
    assert_allclose(models[0].covariances_, models[1].covariances_, atol=1e-9)


def test_five_clusters_on_three_points(codes):
    X = np.repeat([[0.0, 0.0], [1.3, 4.0], [5.0, 1.0]], 40, axis=0)
    with pytest.raises(SteadfitError, match="only 3 distinct rows"):
        GaussianMixture(5).fit(X)
    with pytest.warns(FitWarning):
        model = GaussianMixture(5, search=False, prior_strength=0).fit(X)
    assert {"collapsed_component", "empty_component"} <= codes(model)
    assert np.isfinite(model.score_samples(X)).all()


@pytest.mark.parametrize("unit", [1e-3, 1e6])
def test_given_centres_work_in_any_units_and_keep_their_order(blobs, unit):
    X, labels = blobs()
    X = np.r_[X, [[1e6] * 4]] * unit
    order = np.array([2, 0, 1])
    model = GaussianMixture(3, means_init=X[200 * order]).fit(X)
    assert_array_equal(order[model.predict(X[:600])], labels)


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, "auto"])
@pytest.mark.parametrize("centre", [0.0, 0.8])
def test_a_tight_cluster_inside_a_broad_one(k, centre):
    rng = np.random.default_rng(3)
    X = np.r_[rng.standard_normal((3000, 2)), rng.normal(centre, 0.05, (150, 2))]
    assert adjusted_rand_score(np.arange(3150) >= 3000, GaussianMixture(k).fit_predict(X)) > 0.85
