"""The compiled passes against their plain NumPy twin, and against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_t
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture as Peer

from steadfit import GaussianMixture
from steadfit.core.compute import simd, simd_math
from steadfit.core.data.chunks import MemoryRows, add_fields, read_only
from steadfit.mixture.data.neighbours import neighbour_distances
from steadfit.mixture.em import e_step
from steadfit.mixture.em.e_step import StandardisedRows
from steadfit.mixture.families.covariance_forms import DIAGONAL, FULL
from steadfit.mixture.families.gaussians import Gaussians, Standardiser

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTBOOK = {"search": False, "prior_strength": 0}
# Rows, columns and components on both sides of every strip, tile and choice of layout.
SHAPES = [
    (31, 1, 2),
    (257, 2, 5),
    (300, 3, 1),
    (700, 7, 4),
    (513, 9, 9),
    (600, 16, 3),
    (400, 43, 3),
]


def one_step(X, row_weights, form, weights, means, covariances):
    precisions = np.linalg.inv(covariances)
    if form == "diag":
        precisions = precisions.diagonal(axis1=1, axis2=2)
    start = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
    model = GaussianMixture(len(weights), covariance_type=form, max_iter=1, **start, **TEXTBOOK)
    return model.fit(X, sample_weight=row_weights)


def in_form(covariances, form):
    return covariances.diagonal(axis1=1, axis2=2) if form == "diag" else covariances


@pytest.mark.slow
@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
@pytest.mark.parametrize(
    ("dtype", "empty", "tolerance"), [("f8", 0, 1e-10), ("f4", 0, 2e-4), ("f8", 0.02, 1e-10)]
)
def test_a_step_and_the_scores_match_the_twin(
    random_parameters, naive_step, form, n, d, k, dtype, empty, tolerance
):
    rng = np.random.default_rng(n)
    parameters = random_parameters(k, d, diagonal=form == "diag")
    X = (parameters[1][rng.integers(k, size=n)] + rng.standard_normal((n, d))).astype(dtype)
    X[:100][rng.random(X[:100].shape) < empty * 20 / max(d, 2)] = np.nan
    row_weights = rng.integers(0, 4, n)
    density, probabilities, *new = naive_step(X.astype(float), row_weights, *parameters)

    model = one_step(X, row_weights, form, *parameters)
    assert_allclose(model.weights_, new[0], atol=tolerance)
    assert_allclose(model.means_, new[1], atol=tolerance)
    assert_allclose(model.covariances_, in_form(new[2], form), atol=tolerance)
    assert_allclose(model.lower_bound_, np.average(density, weights=row_weights), atol=tolerance)

    given = GaussianMixture.from_parameters(*parameters[:2], in_form(parameters[2], form), form)
    assert given.predict_proba(X).dtype == dtype
    assert_allclose(given.score_samples(X), density, atol=tolerance)
    assert_allclose(given.predict_proba(X), probabilities, atol=tolerance)
    assert_array_equal(given.predict(X), given.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_ten_textbook_steps_agree_with_scikit_learn(blobs, form):
    X = blobs(gap=2.5)[0] * [1, 3, 0.5, 2] + 10
    rough = Peer(3, covariance_type=form, max_iter=1, random_state=0).fit(X)
    settings = {
        "covariance_type": form,
        "weights_init": rough.weights_,
        "means_init": rough.means_,
        "precisions_init": rough.precisions_,
        "reg_covar": 1e-6,
        "tol": 0,
        "max_iter": 10,
    }
    ours, peer = GaussianMixture(3, **settings, **TEXTBOOK).fit(X), Peer(3, **settings).fit(X)
    attributes = "weights means covariances precisions precisions_cholesky lower_bounds n_iter"
    for name in [*attributes.split(), "lower_bound", "converged", "n_features_in"]:
        assert_allclose(getattr(ours, f"{name}_"), getattr(peer, f"{name}_"), rtol=0, atol=1e-8)
    for name in ["predict", "predict_proba", "score_samples", "score", "aic", "bic"]:
        assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), rtol=0, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [TEXTBOOK, {}])
def test_the_thread_count_changes_no_bit(blobs, settings):
    X = blobs(rows=15_000, gap=3)[0]
    one, two = (GaussianMixture(3, n_jobs=count, **settings).fit(X) for count in (1, 2))
    assert_array_equal(one.means_, two.means_)
    assert_array_equal(one.covariances_, two.covariances_)
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))


@pytest.mark.parametrize("form", ["full", "diag"])
def test_tight_clusters_far_apart_lose_no_digits(form):
    rng = np.random.default_rng(0)
    groups = [centre + 1e-3 * rng.standard_normal((500, 12)) for centre in (-1e4, 1e4)]
    model = GaussianMixture(2, covariance_type=form, prior_strength=0).fit(np.concatenate(groups))
    expected = np.array([np.cov(group.T, bias=True) for group in groups])
    assert_allclose(model.covariances_, in_form(expected, form), rtol=0, atol=1e-13)


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_components(blobs):
    X = blobs(rows=5000, d=2, k=60)[0]
    model = GaussianMixture(60, max_iter=2, kmeans_steps=1, n_jobs=1, **TEXTBOOK)
    model.fit(X[::100])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 60 * 8 / 5


def test_k_means_steps_agree_with_scikit_learn(blobs):
    X = blobs(gap=2)[0] * [1, 5, 1, 1]
    settings = {"means_init": X[:3], "kmeans_steps": 4, "max_iter": 0, **TEXTBOOK}
    ours = GaussianMixture(3, kmeans_distance="euclidean", **settings).fit(X)
    assert_allclose(ours.means_, KMeans(3, init=X[:3], max_iter=4, tol=0).fit(X).cluster_centers_)
    spread = X.std(axis=0)
    scaled = KMeans(3, init=X[:3] / spread, max_iter=4, tol=0).fit(X / spread)
    assert_allclose(GaussianMixture(3, **settings).fit(X).means_, scaled.cluster_centers_ * spread)


@pytest.mark.parametrize("d", [2, 12])
def test_the_searchs_t_components_match_scipy(random_parameters, d):
    weights, means, covariances = random_parameters(3, d)
    X = np.random.default_rng(0).standard_normal((300, d)) * 2
    joint = weights * np.transpose(
        [multivariate_t(*pair, df=4).pdf(X) for pair in zip(means, covariances, strict=True)]
    )
    shares = joint / joint.sum(axis=1, keepdims=True)
    data = StandardisedRows(MemoryRows((X,)), Standardiser.identity(d))
    moments = data.moments(Gaussians(FULL, weights, means, covariances, dof=4.0))
    assert_allclose(moments.log_likelihood, np.log(joint.sum(axis=1)).sum())
    assert_allclose(moments.counts, shares.sum(axis=0))
    assert_allclose(moments.entropy, -(shares * np.log(shares)).sum())


@pytest.mark.parametrize("d", [3, 20])
def test_a_row_of_no_weight_adds_nothing_though_it_overflows(random_parameters, d):
    X, weights = np.random.default_rng(0).standard_normal((200, d)), np.ones(200)
    X[77], weights[77] = 1e308, 0
    scaler, mixture = (
        Standardiser(np.arange(d), np.zeros(d), np.full(d, 2.0)),
        random_parameters(3, d),
    )
    mixture = Gaussians(DIAGONAL, *mixture[:2], in_form(mixture[2], "diag"))
    whole, rest = (
        StandardisedRows(MemoryRows((X[rows], weights[rows])), scaler).moments(mixture)
        for rows in (slice(None), weights > 0)
    )
    for name in ("counts", "means", "scatter", "log_likelihood", "entropy"):
        assert_allclose(getattr(whole, name), getattr(rest, name), rtol=1e-12)


def test_columns_may_be_left_out_or_reordered(random_parameters):
    X, columns = np.random.default_rng(0).standard_normal((150, 9)), np.array([0, 1, 2, 4, 8, 6, 7])
    mixture, plain = Gaussians(FULL, *random_parameters(2, 7)), Standardiser.identity(7)
    chosen = StandardisedRows(
        MemoryRows((X,)), Standardiser(columns, plain.shift, plain.scale)
    ).moments(mixture)
    copied = StandardisedRows(MemoryRows((X[:, columns],)), plain).moments(mixture)
    assert_array_equal(chosen.scatter, copied.scatter)


def test_neighbour_distances_match_scipy():
    rows, among = np.random.default_rng(0).standard_normal((2, 77, 5))
    assert_allclose(neighbour_distances(rows, among, 6), np.sort(cdist(rows, among))[:, :6])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("exp", "bound"), [(simd_math.exp, 0), (simd_math.quick_exp, 1e-13)])
def test_vector_exp_and_log_are_accurate(dtype, exp, bound):
    @njit
    def apply(values):
        for start in range(0, values.shape[1], simd.VECTOR_BYTES // values.itemsize):
            simd.store(values, 0, start, exp(simd.vector(values, 0, start)))
            simd.store(values, 1, start, simd_math.log(simd.vector(values, 1, start)))

    given = np.array([np.linspace(-80, 5, 1024), np.geomspace(1e-30, 1e30, 1024)], dtype)
    expected = np.exp(given[0].astype(float)), np.log(given[1].astype(float))
    apply(given)
    assert_allclose(given, expected, rtol=max(20 * np.finfo(dtype).eps, bound))


@pytest.mark.parametrize("dense", [True, False])
def test_sums_from_machines_with_other_vector_widths_add_up(random_parameters, monkeypatch, dense):
    X = read_only(np.random.default_rng(0).standard_normal((300, 3)))
    rows = StandardisedRows(MemoryRows((X,)), Standardiser.identity(3))
    mixture = Gaussians(FULL, *random_parameters(2, 3))
    here = rows.scorer(mixture).sums(dense, np.inf, False, X)
    monkeypatch.setattr(e_step, "VECTOR_BYTES", 2 * simd.VECTOR_BYTES)
    wider = rows.scorer(mixture).sums(dense, np.inf, False, X)
    for total, own in zip(add_fields(here, wider), here, strict=True):
        assert_allclose(total, 2 * own)


def test_t_components_with_empty_cells_and_tallies_match_scipy(random_parameters):
    rng, (weights, means, covariances) = np.random.default_rng(0), random_parameters(3, 3)
    X, statistics, natural_params = (
        2 * rng.standard_normal((70, 3)),
        rng.random((70, 2)),
        rng.random((3, 2)),
    )
    X[:30, 0] = np.nan
    joint = weights * np.exp(statistics @ natural_params.T)
    for c, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        joint[:30, c] *= multivariate_t(mean[1:], covariance[1:, 1:], df=4).pdf(X[:30, 1:])
        joint[30:, c] *= multivariate_t(mean, covariance, df=4).pdf(X[30:])
    shares, rows = joint / joint.sum(axis=1, keepdims=True), read_only(np.c_[X, statistics])
    data = StandardisedRows(MemoryRows((rows,)), Standardiser.identity(3))
    mixture = Gaussians(FULL, weights, means, covariances, dof=4.0, natural_params=natural_params)
    moments = data.moments(mixture)
    assert_allclose(moments.log_likelihood, np.log(joint.sum(axis=1)).sum())
    assert_allclose(moments.counts, shares.sum(axis=0))
    assert_allclose(moments.stat_sums, shares.T @ statistics)
    assert_allclose(data.scorer(mixture).scores(rows, by_component=True).by_component, shares)
