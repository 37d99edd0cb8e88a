"""Each finding rings when it should. That none rings on a healthy fit is tested with the traps."""

import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning, GaussianMixture, read_table

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

TEXTBOOK = {"search": False, "prior_strength": 0, "reg_covar": 1e-6}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_not_converged_is_also_emitted(blobs):
    with pytest.warns(FitWarning, match=r"max_iter=.*not_converged"):
        model = GaussianMixture(3, max_iter=1).fit(blobs()[0])
    assert not model.converged_


def test_a_component_on_repeated_rows_has_collapsed(rng, codes):
    X = np.r_[rng.standard_normal((100, 2)), np.full((30, 2), 6.0)]
    assert "collapsed_component" in codes(GaussianMixture(2, **TEXTBOOK).fit(X), "warning")


def test_a_component_on_a_line_has_collapsed(rng, codes):
    X = np.r_[rng.standard_normal((100, 2)), 9 + rng.standard_normal((30, 1)) * [1, 2]]
    assert "collapsed_component" in codes(GaussianMixture(2, **TEXTBOOK).fit(X), "warning")


def test_a_centre_far_from_every_row_stays_empty(blobs, codes):
    X = blobs(k=2)[0]
    model = GaussianMixture(3, means_init=[X[0], X[-1], [1e4] * 4]).fit(X)
    assert codes(model, "warning") == {"empty_component"}
    assert np.isfinite(model.predict_proba(X)).all()


def test_a_component_of_three_rows_is_tiny(rng, codes):
    X = np.r_[rng.standard_normal((100, 2)), 9 + rng.standard_normal((3, 2))]
    assert "tiny_component" in codes(GaussianMixture(2, means_init=X[[0, -1]]).fit(X), "warning")


def test_one_cloud_cut_in_three_has_no_clusters(rng, codes):
    assert "no_clusters" in codes(GaussianMixture(3).fit(rng.standard_normal((600, 2))), "warning")


def test_clusters_with_close_centres_overlap(rng, codes):
    X = rng.standard_normal((4000, 2)) + np.repeat([[0, 0], [1.5, 0]], 2000, axis=0)
    model = GaussianMixture(2, means_init=[[0, 0], [1.5, 0]]).fit(X)
    assert codes(model, "warning") == {"overlapping_components"}


@pytest.mark.slow
@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_one_skewed_cloud_is_never_several_clusters_in_silence(rng, codes, d):
    model = GaussianMixture("auto").fit(rng.lognormal(size=(1000, d)))
    assert model.n_components_ == 1 or "one_peak" in codes(model, "warning")


@pytest.mark.slow
def test_the_count_is_unclear_somewhere_between_one_cluster_and_two(rng, codes):
    noise, side = rng.standard_normal((120, 1)), np.arange(120)[:, None] % 2
    models = [
        GaussianMixture("auto", max_components=4).fit(noise + gap * side)
        for gap in np.arange(2, 6.1, 0.25)
    ]
    assert (models[0].n_components_, models[-1].n_components_) == (1, 2)
    unclear = ["unclear_k" in codes(model, "warning") for model in models]
    assert any(unclear)
    assert not unclear[-1]


def test_reaching_the_largest_count_allowed_is_unclear(blobs, codes):
    model = GaussianMixture("auto", max_components=3).fit(blobs(k=6)[0])
    assert model.n_components_ == 3
    assert "unclear_k" in codes(model, "warning")


def test_a_given_count_that_is_too_low_gets_a_note(blobs, codes):
    assert "other_k" in codes(GaussianMixture(2).fit(blobs()[0]), "note")


def test_starts_disagree_on_how_to_halve_a_square(rng, codes):
    cloud = rng.standard_normal((100, 2)) + 6
    turns = [np.linalg.matrix_power([[0, 1], [-1, 0]], n) for n in range(4)]
    X = np.concatenate([cloud @ turn for turn in turns])
    assert "starts_disagree" in codes(GaussianMixture(2).fit(X), "warning")


def test_many_outliers_are_a_warning(blobs, rng, codes):
    X = np.r_[blobs()[0], rng.uniform(-1e4, 1e4, (40, 4))]
    model = GaussianMixture(3).fit(X)
    assert codes(model, "warning") == {"outlying_rows"}
    assert model.summary()["n_outlying"] == 40


def test_text_and_dates_are_left_out_by_name(blobs):
    table = pd.DataFrame(blobs()[0], columns=list("abcd"))
    model = GaussianMixture(3).fit(table.assign(site="north", day=pd.Timestamp("2020-01-01")))
    assert "'site' (text) and 'day' (date)" in model.findings_[0].message
    assert model.predict(table).shape == (600,)


def test_a_numeric_id_is_left_out_unless_it_is_named(blobs, codes):
    table = pd.DataFrame(blobs()[0], columns=list("abcd")).assign(id=range(600))
    model = GaussianMixture(3).fit(table)
    assert (model.used_columns, codes(model)) == (list("abcd"), {"columns_left_out"})
    named = GaussianMixture(3, columns=["id", "a"]).fit(table)
    assert named.used_columns == ["id", "a"]
    assert "identifier_used" in codes(named, "note")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical", "auto"])
@pytest.mark.parametrize("k", [1, "auto"])
@pytest.mark.parametrize(
    "X",
    [
        np.ones((20, 3)),
        np.zeros((2, 1)),
        [[1, 2], [3, 5]],
        np.random.default_rng(0).random((6, 40)),
    ],
    ids=["constant", "zeros", "two rows", "wide"],
)
def test_a_degenerate_table_gives_a_finite_model_and_a_finding(X, k, form):
    with np.errstate(all="raise", under="ignore"):
        model = GaussianMixture(k, covariance_type=form).fit(X)
    assert np.isfinite(model.score_samples(X)).all()
    assert model.findings_


def test_findings_carry_their_columns_rows_cell_and_settings(examples, tmp_path):
    table = pd.read_csv(examples / "birds.csv").assign(flock=1)
    table.loc[10, "mass_g"] = 2470
    table.to_csv(path := tmp_path / "typo.csv", index=False)
    found = {one.code: one for one in GaussianMixture(2).fit(read_table(path)).findings_}
    assert found["columns_left_out"].columns == ("ring",)
    assert found["constant_column"].columns == ("flock",)
    assert found["constant_column"].settings == {"drop": None}
    assert (found["outlying_rows"].rows[0], found["outlying_rows"].cell.line) == (10, 12)
    assert found["other_k"].settings == {"n_components": "auto"}
