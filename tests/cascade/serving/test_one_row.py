import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from steadfit import CascadeRegressor, FitWarning
from steadfit.cascade.serving.prediction import encode_one_row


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


def test_a_pipeline_may_pass_a_sparse_matrix():
    X = np.random.default_rng(0).integers(8, size=(200, 2))
    pipeline = make_pipeline(OneHotEncoder(), CascadeRegressor(recipe="linear"))
    assert pipeline.fit(X, X[:, 0] % 3).score(X, X[:, 0] % 3) > 0.99
