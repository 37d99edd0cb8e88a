import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from steadfit import CascadeRegressor, FitWarning, FormulaRegressor, SteadfitError
from steadfit.cascade.serving.one_row import encode_one_row


def test_one_row_in_any_form_is_predicted_as_in_a_table(fit, mixed_table):
    X, y = mixed_table(120)
    X["day"] = pd.date_range("2022-01-01", periods=120, freq="121h")
    X.loc[::4, ["b", "site"]] = None
    model = fit(X, y + X.day.dt.day_of_week, cv=2)
    for k, expected in enumerate(model.predict_interval(X)[:6]):
        for row in (X[k : k + 1], X.iloc[k], X.iloc[k].to_dict(), X.to_numpy()[k : k + 1]):
            assert encode_one_row(model.fitted, row, list(X))
            assert model.predict_interval(row)[0] == pytest.approx(expected, rel=1e-9)
    respelt = {**X.iloc[1], "site": X.site[1].upper(), "day": str(X.day[1])}
    assert model.predict_table(respelt).prediction[0] == pytest.approx(model.predict(X)[1])
    with pytest.warns(FitWarning, match="flat_beyond_data"):
        model.predict({**X.iloc[1], "a": 50})


@pytest.fixture(scope="module")
def dated(fit, mixed_table):
    X, y = mixed_table(120)
    X["day"] = pd.date_range("2022-01-01", periods=120, freq="121h", tz="Europe/Oslo")
    X["clock"] = [f"{k % 23}:30" for k in range(120)]
    y = y + X.day.dt.hour / 9 + np.arange(120) % 23 / 9
    return fit(X, y, recipe="linear", cv=2), X.iloc[1].to_dict()


@pytest.mark.parametrize(
    ("name", "cell", "is_quick"),
    [
        ("site", "nowhere", True),
        ("site", " NORTH", True),
        ("day", "2022-03-04", True),
        ("day", "2022-03-04T23:30:00-05:00", True),
        ("day", datetime.date(2022, 3, 4), True),
        ("day", "4 March 2022", False),
        ("day", pd.NaT, True),
        ("site", None, True),
        ("a", np.nan, True),
        ("a", "0.5", True),
        ("a", "5e-1", False),
        ("a", 50, True),
        ("a", 1e200, False),
        ("a", pd.NA, False),
        ("clock", "7:45", True),
        ("clock", "23:01:30", True),
        ("clock", None, True),
    ],
)
def test_an_unusual_cell_is_predicted_and_warned_of_as_in_a_table(dated, name, cell, is_quick):
    model, row = dated[0], dated[1] | {name: cell}
    assert bool(encode_one_row(model.fitted, row, list(row))) is is_quick
    results = []
    for X in (row, pd.DataFrame([row] * 2)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            results.append((model.predict_interval(X)[0], len(caught)))
    assert results[0][0] == pytest.approx(results[1][0]) and results[0][1] == results[1][1]


def test_one_row_is_scaled_by_its_exposure(fit):
    X = pd.DataFrame({"x": np.arange(60) % 7, "years": 1.0 + np.arange(60) % 3})
    model = fit(X, X.x * X.years, loss="poisson", exposure="years", recipe="linear", cv=2)
    assert encode_one_row(model.fitted, X[5:6], list(X))
    assert model.predict_interval(X[5:6])[0] == pytest.approx(model.predict_interval(X)[5])


def test_a_bad_cell_of_one_row_is_refused(dated):
    model, row = dated
    for name, cell in (("a", "high"), ("a", np.inf), ("day", "2022-02-31")):
        with pytest.raises(SteadfitError, match=f"'{name}'.*row 7"):
            model.predict(pd.Series(row | {name: cell}, name=7))


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "relative", "trend"])
def test_a_row_says_that_it_was_clamped(fit, loss):
    x = np.linspace(0, 10, 80)
    y = np.random.default_rng(1).poisson(300 - 28 * x)
    base = {"loss": loss, "base": FormulaRegressor("y = a + b*x", loss="squared")}
    model = fit({"x": x}, y, recipe="linear", cv=2, **({"time": "x"} if loss == "trend" else base))
    rows = model.predict_table({"x": [5, 10.2, 25]})
    assert rows.unfamiliar_reason.str.contains("clamped").tolist() == [False, False, True]
    assert model.predict({"x": 5}) == pytest.approx(rows.prediction[0])


def test_a_pipeline_may_pass_a_sparse_matrix():
    X = np.random.default_rng(0).integers(8, size=(200, 2))
    pipeline = make_pipeline(OneHotEncoder(), CascadeRegressor(recipe="linear"))
    assert pipeline.fit(X, X[:, 0] % 3).score(X, X[:, 0] % 3) > 0.99


def test_one_row_keeps_every_digit_of_a_long_id(fit):
    X = pd.DataFrame({"account": 2**60 + np.arange(60) % 3, "x": np.linspace(0, 1, 60)})
    model = fit(X, 10 * (X.account % 2) + X.x, categorical=["account"], recipe="linear", cv=2)
    assert model.predict(X[1:2]) == pytest.approx([10], abs=0.2)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_one_duration_is_read_in_seconds(fit, unit):
    X = pd.DataFrame({"wait": np.arange(60).astype("m8[m]").astype(f"m8[{unit}]")})
    model = fit(X, np.arange(60.0), recipe="linear", cv=2)
    for row in (X[7:8], X.to_numpy()[7:8], {"wait": X.wait.to_numpy()[7]}):
        assert model.predict(row) == pytest.approx([7], abs=0.1)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("settings", [{}, {"time": "date", "group": "shop_id"}])
def test_just_the_series_that_a_trend_takes_below_zero_are_marked(fit, settings):
    def table(shops, months):
        dates = pd.Timestamp("2020") + pd.to_timedelta(30 * np.array(months), "D")
        return pd.DataFrame({"shop_id": [f"shop {k}" for k in shops], "date": dates})

    shops, months = np.divmod(np.arange(20 * 24), 24)
    y = 100 + 6 * (7 * shops % 20) - 4 * months + np.random.default_rng(0).normal(size=len(shops))
    model = fit(table(shops, months), y, recipe="linear", **settings)
    # Shop 0 reaches zero in month 25, their mean in month 39, and shop 17 in month 54.
    rows = model.predict_table(table([0, 0, 17, 17], [20, 30, 45, 60]))
    assert rows.prediction.tolist() == pytest.approx([20, 0, 34, 0], abs=4)
    assert rows.unfamiliar_reason.str.contains("clamped").tolist() == [False, True, False, True]
