"""Which mixture a user gets who has named neither, and which columns it fits."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfit import GaussianMixture, Mixture, SteadfitError, load
from steadfit.mixture.choice import mixture_for


@pytest.fixture(scope="module")
def birds(examples):
    return pd.read_csv(examples / "birds.csv").assign(n=range(300))


@pytest.mark.parametrize("settings", [{}, {"families": {}}, {"max_iter": 500}])
def test_the_default_is_pythons_mixture(settings):
    assert mixture_for(**settings).get_params() == Mixture().get_params()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"families": "gaussian", "max_clusters": 7}, {"max_components": 7}),
        ({"needs_gaussians": "--densities", "n_clusters": 2}, {"n_components": 2}),
        ({"n_clusters": 300}, {"n_components": 300}),
        ({"covariance_type": "spherical"}, None),
        ({"max_iter": 0}, None),
        ({"search": False}, None),
    ],
)
def test_what_only_gaussians_have_asks_for_them(settings, expected):
    expected = GaussianMixture(**{"n_components": "auto"} | (expected or settings))
    assert mixture_for(**settings).get_params() == expected.get_params()


@pytest.mark.parametrize(
    "settings",
    [
        {"families": {}, "init_params": "maxmin"},
        {"families": "gaussian", "min_cluster_size": 5},
        {"covariance_type": "factor", "tol": 0.1},
    ],
)
def test_settings_of_both_are_refused_by_name(settings):
    with pytest.raises(SteadfitError, match="only for Gaussians") as refusal:
        mixture_for(**settings)
    assert set(refusal.value.settings) == set(settings)


def test_gaussians_are_continued_in_their_own_form(birds):
    first = GaussianMixture(3, covariance_type="diag", tol=0.5).fit(birds)
    means = first.means_
    with pytest.raises(SteadfitError, match="only for Gaussians"):
        mixture_for(first, families={})
    again = mixture_for(first, max_iter=0).fit(birds.iloc[:100, ::-1])
    assert (again.covariance_type_, again.tol) == ("diag", 1e-4)
    assert_allclose(again.means_, means)


@pytest.mark.slow
def test_columns_that_are_not_named_describe_and_a_refit_remembers_it(birds):
    first = Mixture(3, columns=["wing_mm", "bill_mm"], families={"n": "describe"}).fit(birds)
    others = dict.fromkeys(["ring", "leg_mm", "mass_g", "n"], "describe")
    assert first.summary() == Mixture(3, families=others).fit(birds).summary()
    labels = first.predict(birds)
    again = mixture_for(first, n_clusters=3).fit(birds.drop(columns="n"))
    assert again.used_columns == ["wing_mm", "bill_mm"]
    assert_array_equal(again.predict(birds), labels)


def test_centres_are_matched_by_name_and_saved_in_the_models_order(birds, tmp_path):
    centres = pd.DataFrame(
        {"kind": list("xyz"), "bill_mm": [11.5, 11, 14.5], "wing_mm": [88, 62, 76]}
    )
    model = GaussianMixture(3, columns=["wing_mm", "bill_mm"], means_init=centres).fit(birds)
    assert_allclose(model.means_[:, 0], centres["wing_mm"], atol=1)
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").means_init, centres[["wing_mm", "bill_mm"]])
    with pytest.raises(SteadfitError, match="no column 'leg_mm'"):
        GaussianMixture(3, means_init=centres).fit(birds)
