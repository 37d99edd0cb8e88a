import numpy as np
import pandas as pd
import pytest

from steadfit.cascade.data.folds import make_folds


def test_a_steady_series_has_no_trend_and_no_warning(fit, demand):
    X, y = demand(lambda t: 100 + 8 * np.sin(2 * np.pi * t / 365.25))
    model = fit(X[:900], y[:900], time="date")
    assert model.findings_ == []
    assert model.summary()["trend"] is None
    table = model.predict_table(X[900:])
    assert not table.unfamiliar.any()
    assert np.mean((table.lower <= y[900:]) & (y[900:] <= table.upper)) > 0.8


def test_the_naive_baseline_repeats_the_last_week(fit, demand, rmse):
    X, y = demand(np.zeros_like, n=140, noise=0.1)
    naive = fit(X, y, time="date").summary()["baselines"]["seasonal_naive"]
    folds = make_folds(140, times=X.date)
    expected = np.concatenate([np.resize(y[train][-7:], len(test)) for train, test in folds])
    assert naive["period"] == 7
    assert naive["rmse"] == pytest.approx(rmse(y[70:], expected), abs=y.std() / 2**12)  # y's grid


def test_a_season_that_only_the_baseline_sees_is_a_warning(fit, found):
    step = np.arange(240)
    y = (step % 12 == 0) + 0.01 * np.random.default_rng(0).normal(size=240)
    assert "12 steps" in found(fit({"step": step}, y, time="step"))["worse_than_naive"].message


def test_a_numeric_time_carries_a_trend_and_is_never_unfamiliar(fit):
    year = np.arange(1950, 2020)
    y = 3.0 * year + np.random.default_rng(0).normal(size=70)
    table = fit({"year": year}, y, time="year").predict_table({"year": [2030]})
    assert table.prediction[0] == pytest.approx(6_090, abs=4)
    assert not table.unfamiliar[0]


def test_with_a_time_the_groups_are_series(fit, demand):
    X, y = demand(np.zeros_like, n=140)
    shops = pd.concat([X.assign(shop="a", y=y), X.assign(shop="b", y=y[::-1] + 50)])
    summary = fit(shops, "y", time="date", group="shop").summary()
    assert summary["scores"]["rmse"] < summary["baselines"]["seasonal_naive"]["rmse"] < 4


def test_the_order_of_the_rows_does_not_let_the_future_in(fit, demand):
    X, y = demand(lambda t: np.where(t < 270, 0, 100), n=300)
    order = np.random.default_rng(0).permutation(300)
    held_out = fit(X.iloc[order], y[order], time="date").oof_prediction_
    assert held_out[order >= 270].max() < 20
