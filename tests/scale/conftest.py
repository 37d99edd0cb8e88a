import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor, GaussianMixture, Mixture

CENTRES = np.array([[0.0, 0.0], [5.0, 1.0], [2.0, 6.0]])


@pytest.fixture(scope="session")
def sorted_table():
    """Three clusters one after another, a law of the first column, and some empty cells."""
    rng = np.random.default_rng(0)
    values = np.repeat(CENTRES, [30_000, 20_000, 10_000], axis=0) + rng.normal(size=(60_000, 2))
    table = pd.DataFrame(values, columns=["a", "b"])
    table["y"] = 4 * np.exp(-table["a"] / 3) + rng.normal(0, 0.1, len(table))
    table.loc[::997, "y"] = np.nan
    return table


@pytest.fixture(scope="session")
def parquet_folder(sorted_table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, start in enumerate(range(0, len(sorted_table), 7000)):
        sorted_table[start : start + 7000].to_parquet(folder / f"{number}.parquet", index=False)
    return folder


@pytest.fixture(scope="session")
def assert_fits_as_in_memory(sorted_table):
    """Fits both mixtures and a formula to another form of the table, and gives them back."""
    text = "y = top*exp(-a/tau)"
    mixture, formula = (
        GaussianMixture(3).fit(sorted_table),
        FormulaRegressor(text).fit(sorted_table),
    )
    mixed = Mixture(3).fit(sorted_table)

    def check(table):
        clusters = Mixture(3).fit(table)
        assert clusters.families_ == mixed.families_
        for key in ("n_rows", "log_likelihood", "outlying_rows"):
            assert clusters.summary()[key] == pytest.approx(mixed.summary()[key], rel=1e-9)
        np.testing.assert_allclose(clusters.weights_, [1 / 2, 1 / 3, 1 / 6], atol=0.01)
        np.testing.assert_array_equal(clusters.predict(table), mixed.predict(sorted_table))
        other = GaussianMixture(3).fit(table)
        for name in ("weights_", "means_", "covariances_"):
            np.testing.assert_allclose(getattr(other, name), getattr(mixture, name), 1e-9, 1e-9)
        curve = FormulaRegressor(text).fit(table)
        assert curve.params_ == pytest.approx(formula.params_, rel=1e-9)
        assert curve.stderr_ == pytest.approx(formula.stderr_, rel=1e-9)
        assert curve.rss_ == pytest.approx(formula.rss_, rel=1e-9)
        assert [f.code for f in curve.findings_] == [f.code for f in formula.findings_]
        np.testing.assert_array_equal(other.predict(table), mixture.predict(sorted_table))
        np.testing.assert_allclose(curve.predict(table), formula.predict(sorted_table), rtol=1e-9)

    return check
