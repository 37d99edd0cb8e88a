"""`Mixture`'s protocol, settings, saving and streaming."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadfit import Mixture, SteadfitError, load
from steadfit.core.archive import write_archive

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")


@pytest.mark.slow
@parametrize_with_checks([Mixture(max_clusters=1)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_each_column_gets_its_family_or_is_set_aside(segments, codes):
    assert segments.n_clusters_ == 3
    assert segments.families_ == {
        "basket": "skewed",
        "visits": "count",
        "coupons": "zero_inflated",
        "rating": "ordinal",
        "channel": "categorical",
    }
    assert segments.set_aside_["age"] == segments.set_aside_["region"] == "no groups"
    assert codes(segments) == {"columns_set_aside", "empty_cells"}


def test_a_family_is_advised_only_for_a_column_that_it_would_bring_in():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=120) + np.tile([0, 9], 60), "same": 1.0})
    table["ring"] = [f"R{row:04}" for row in range(120)]

    def note(table):
        (found,) = (f for f in Mixture(2).fit(table).findings_ if f.code == "columns_set_aside")
        return found.message

    assert note(table) == "Did not cluster on 'same' (constant) and 'ring' (ID)."
    assert "To use 'noise' anyway" in note(table.assign(noise=rng.normal(size=120)))


def test_a_saved_or_pickled_model_is_the_same(segments, customers, tmp_path):
    segments.save(tmp_path / "model")
    expected = segments.predict_table(customers)
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(segments))):
        pd.testing.assert_frame_equal(copy.predict_table(customers), expected, check_exact=True)
        assert copy.summary() == json.loads(json.dumps(segments.summary(), allow_nan=False))


@pytest.mark.parametrize("name", ["scale", "means", "covariances", "blur", "naturals", "columns"])
def test_a_saved_model_with_a_short_array_is_refused(segments, tmp_path, monkeypatch, name):
    state = segments.to_state()
    state["fit"]["model"][name] = state["fit"]["model"][name][:-1]
    monkeypatch.setattr(Mixture, "to_state", lambda self: state)
    write_archive(tmp_path / "model", segments)
    with pytest.raises(SteadfitError, match="damaged"):
        load(tmp_path / "model")


def test_a_row_is_assigned_by_the_cells_that_it_has(segments, customers):
    rows = customers[segments.used_columns].head(3).astype(object)
    rows.iloc[0], rows.iloc[1, 1:], rows.loc[2, "basket"] = np.nan, np.nan, -1e200
    shares = segments.predict_proba(rows)
    assert_allclose(shares[0], segments.weights_, atol=0.01)
    assert_allclose(shares.sum(axis=1), 1)
    assert segments.score_samples(rows)[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
def test_streaming_threads_and_units_change_nothing(segments, customers, tmp_path):
    changed = customers.assign(
        basket=customers["basket"] * 1e-6, coupons=customers["coupons"] * 100
    )
    changed.to_parquet(tmp_path / "rows.parquet", row_group_size=300)
    streamed = pyarrow.dataset.dataset(tmp_path / "rows.parquet")
    model = Mixture(families={"left": "describe"}, n_jobs=1).fit(streamed)
    assert_allclose(model.predict_proba(streamed), segments.predict_proba(customers), atol=0.02)


@pytest.mark.slow
def test_weights_are_the_same_as_repeated_rows(blobs):
    X = blobs(rows=60, d=2, gap=5)[0]
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = (
        Mixture(3).fit(X, sample_weight=weights),
        Mixture(3).fit(X.repeat(weights, 0)),
    )
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["full", "equal_volume", "equal_shape", "equal_orientation", "tied", "diag", "factor"]
)
def test_each_form_finds_the_blobs_and_is_saved(blobs, form):
    X, labels = blobs(rows=40)
    model = pickle.loads(pickle.dumps(Mixture(3, covariance_type=form).fit(X)))
    assert model.covariance_type_ == form
    assert adjusted_rand_score(labels, model.predict(X)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "X",
    [
        np.ones((20, 3)),
        [[1, 2], [3, 5]],
        np.random.default_rng(0).random((6, 60)),
        pd.DataFrame({"a": list("xyxyxy")}),
        pd.DataFrame({"a": [1, 2, np.nan, np.nan], "b": [None, None, "x", "y"], "c": np.nan}),
    ],
    ids=["constant", "two rows", "wide", "one category", "holes"],
)
def test_a_degenerate_table_gives_a_finite_model_and_a_finding(X):
    with np.errstate(all="raise", under="ignore"):
        model = Mixture().fit(X)
    assert np.isfinite(model.score_samples(X)).all()
    assert model.findings_


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters="),
        ({"n_clusters": 10**6}, "200"),
        ({"families": "auto"}, "must be a dict"),
        ({"families": {"baskte": "count"}}, "'basket'"),
        ({"families": {"basket": "poisson"}}, "'count'"),
        ({"families": {"channel": "skewed"}}, "holds text"),
        ({"families": {"basket": "categorical"}}, "more than 50"),
        ({"covariance_type": "spherical"}, "'factor'"),
        ({"min_cluster_size": -1}, "min_cluster_size="),
    ],
)
def test_a_bad_setting_is_refused(customers, settings, message):
    with pytest.raises(SteadfitError, match=message):
        Mixture(**settings).fit(customers)


def test_the_clusters_are_numbered_by_size(segments, customers):
    sizes = np.bincount(segments.predict(customers))
    assert_array_equal(sizes, sorted(sizes, reverse=True))
    assert_array_equal(sizes, [one["rows"] for one in segments.summary()["clusters"]])


@pytest.mark.parametrize("columns", [[], 3])
def test_columns_must_name_some(columns):
    with pytest.raises(SteadfitError, match="at least one column"):
        Mixture(columns=columns).fit(pd.DataFrame({"x": range(30), "y": range(30)}))
