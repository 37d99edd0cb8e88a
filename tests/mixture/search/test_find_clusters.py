"""That the search finds the real clusters, their number and their form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as Peer

from steadfit import GaussianMixture

# benchmarks/mixture.py repeats these on more seeds and tables.
pytestmark = [pytest.mark.filterwarnings("ignore::steadfit.FitWarning"), pytest.mark.slow]

FLAT = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "d31", "r15"]


@pytest.mark.parametrize("name", FLAT)
def test_no_cluster_of_a_standard_set_is_missed(cluster_set, name):
    X, labels = cluster_set(name)
    truth = pd.DataFrame(X).groupby(labels).mean().to_numpy()
    distances = cdist(GaussianMixture(len(truth)).fit(X).means_, truth)
    assert len(set(distances.argmin(0))) == len(set(distances.argmin(1))) == len(truth)


@pytest.mark.parametrize("name", ["s2", "unbalance", "r15"])
def test_auto_finds_the_true_count_of_a_standard_set(cluster_set, name):
    X, labels = cluster_set(name)
    assert GaussianMixture("auto").fit(X).n_components_ == len(set(labels))


def test_real_tables_are_clustered_better_than_by_scikit_learn(cluster_set):
    def mean_index(kind, X, labels):
        seeds = range(5 if kind is Peer else 1)  # Only the peer's result varies much.
        models = (kind(len(set(labels)), random_state=seed) for seed in seeds)
        return np.mean([adjusted_rand_score(labels, model.fit_predict(X)) for model in models])

    sets = map(cluster_set, ["iris", "wine", "wdbc", "ecoli", "glass"])
    gains = [mean_index(GaussianMixture, *one) - mean_index(Peer, *one) for one in sets]
    assert np.mean(gains) >= 0.1
    assert min(gains) >= -0.05


@pytest.mark.parametrize(("n", "d"), [(40, 2), (500, 1), (2000, 3), (300, 12)])
def test_a_single_gaussian_is_one_cluster(codes, n, d):
    rng = np.random.default_rng(n)
    model = GaussianMixture("auto").fit(rng.standard_normal((n, d)) @ rng.standard_normal((d, d)))
    assert model.n_components_ == 1
    assert codes(model) == codes(model, "note") == {"no_clusters"}


def test_the_summary_scores_the_other_counts(blobs):
    summary = GaussianMixture("auto").fit(blobs(k=4)[0]).summary()
    scores = {entry["k"]: entry["score"] for entry in summary["k_scores"]}
    assert scores[4] == 0
    assert all(scores[k] < -5 for k in (1, 2, 3, 5, 6, 7))


def test_clusters_that_lie_side_by_side_like_cigars():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(3), 150)
    X = np.c_[rng.normal(0, 10, 450), rng.normal(3 * labels, 0.3)] @ [[1, 1], [-1, 1]]
    assert adjusted_rand_score(labels, GaussianMixture("auto").fit_predict(X)) == 1


def test_heavy_tails_get_no_components_of_their_own(blobs):
    X, labels = blobs(rows=500, d=3, gap=15)
    X += np.random.default_rng(0).standard_t(4, X.shape)
    assert adjusted_rand_score(labels, GaussianMixture("auto").fit_predict(X)) > 0.98


@pytest.mark.parametrize("k", [4, "auto"])
def test_a_small_cluster_survives_the_sampling(blobs, k):
    X = blobs(rows=100_000)[0]
    X[-25:] = 60 + np.random.default_rng(0).standard_normal((25, 4))
    assert sorted(GaussianMixture(k).fit(X).histogram(X)) == [25, 99_975, 100_000, 100_000]


def test_outliers_outside_the_sample_move_nothing(blobs):
    X, labels = blobs(rows=50_000)
    means = pd.DataFrame(X).groupby(labels).mean().sort_values(0)
    X[[5, 70_000, 149_999]] = 1e7 * np.eye(3, 4)
    model = GaussianMixture(3).fit(X)
    assert_allclose(model.means_, means, atol=1e-3)
    assert {5, 70_000, 149_999} == set(model.summary()["outlying_rows"])


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_auto_finds_the_form_that_made_the_data(form):
    rng = np.random.default_rng(0)
    roots = {
        "full": rng.standard_normal((3, 3, 3)),
        "tied": [rng.standard_normal((3, 3))] * 3,
        "diag": [np.diag(spread) for spread in rng.uniform(0.3, 3, (3, 3))],
        "spherical": [np.eye(3) * spread for spread in (0.5, 1, 2)],
    }[form]
    X = np.concatenate([30 * c + rng.standard_normal((300, 3)) @ roots[c] for c in range(3)])
    model = GaussianMixture("auto", covariance_type="auto").fit(X)
    assert (model.n_components_, model.covariance_type_) == (3, form)
    assert model.covariances_.shape == Peer(3, covariance_type=form).fit(X).covariances_.shape


def test_clusters_are_numbered_the_same_from_any_seed(blobs):
    X = blobs(k=5)[0]
    first, second = (GaussianMixture(5, random_state=seed).fit(X) for seed in (1, 2))
    assert_array_equal(first.predict(X), second.predict(X))
    assert (np.diff(first.means_[:, 0]) > 0).all()


def test_the_default_prior_is_weak(blobs):
    X, labels = blobs(rows=2000, d=2, k=2, gap=30)
    X[labels == 1] = X[labels == 1] @ [[1, 0.5], [0, 2]]
    default, none = GaussianMixture(2).fit(X), GaussianMixture(2, prior_strength=0).fit(X)
    assert_allclose(default.covariances_, none.covariances_, atol=0.01)
    strong = GaussianMixture(2, prior_strength=2000).fit(X)
    assert (
        abs(np.diff(strong.covariances_, axis=0)).max()
        < 0.6 * abs(np.diff(none.covariances_, axis=0)).max()
    )


def test_well_separated_clusters_do_not_warn(blobs, codes):
    tables = [(blobs(40 + 10 * n, 2 + n % 5, 2 + n % 4, seed=n)[0], 2 + n % 4) for n in range(5)]
    models = [GaussianMixture(count).fit(X) for X, k in tables for count in (k, "auto")]
    assert sum(bool(codes(model, "warning")) for model in models) == 0
