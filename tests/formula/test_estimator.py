import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadfit import FormulaRegressor, SteadfitError, load, mape, percentile_error

DECAY = "y = a*exp(-x/tau)"


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@parametrize_with_checks([FormulaRegressor()])
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_in_a_pipeline_and_a_grid_search(decay):
    pipeline = make_pipeline(MaxAbsScaler(), FormulaRegressor())
    grid = {"formularegressor__formula": ["y = a*x + b", DECAY]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3, shuffle=True, random_state=0))
    assert list(search.fit(decay[["x"]], decay.y).best_params_.values()) == [DECAY]


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("intercept", [True, False])
def test_with_no_formula_the_model_is_linear(intercept, rng):
    table = pd.DataFrame(rng.normal(size=(50, 3)), columns=["u", "dist, km", "y"])
    y, weights = table @ [1, 2, 3] + 4 + rng.normal(size=50), rng.uniform(1, 3, 50)
    model = FormulaRegressor(intercept=intercept).fit(table, y, weights)
    peer = LinearRegression(fit_intercept=intercept).fit(table, y, weights)
    assert list(model.params_.values()) == pytest.approx(
        np.r_[[peer.intercept_][:intercept], peer.coef_]
    )


def test_every_way_to_give_the_data(decay):
    expected = FormulaRegressor(DECAY).fit(decay)
    x, y, cluttered = decay.x.to_numpy(), decay.y.to_numpy(), decay.assign(when=pd.NaT, who="me")
    for text, *data in [
        (DECAY, x, y),
        (DECAY, list(x), list(y)),
        (DECAY, x[:, None], y),
        (DECAY, decay.x.rename("time"), decay.y),
        (DECAY, cluttered.drop(columns="y"), y),
        (DECAY, dict(decay)),
        ("a*exp(-x/tau)", cluttered, "y"),
        ("signal = a*exp(-x2/tau)", np.c_[y, x], y),
        ("signal = a*exp(-t/tau)", decay.x.rename("t"), decay.y),
    ]:
        model = FormulaRegressor(text).fit(*data)
        assert model.params_ == expected.params_
        np.testing.assert_array_equal(model.predict(data[0]), expected.predict(decay))


def test_columns_are_matched_by_name(rng):
    table = pd.DataFrame(rng.uniform(1, 2, (20, 2)), columns=["u", "v"])
    model = FormulaRegressor("y = a*u/v").fit(table, table.u / table.v)
    np.testing.assert_allclose(model.predict(table[["v", "u"]]), table.u / table.v)
    with pytest.raises(SteadfitError, match="no column 'v'"):
        model.predict(table[["u"]])


def test_the_summary_is_plain_data(decay):
    model = FormulaRegressor(DECAY).fit(decay)
    summary, predicted = json.loads(json.dumps(model.summary())), model.predict(decay)
    assert (summary["params"], summary["stderr"]) == (model.params_, model.stderr_)
    assert summary["r2"] == pytest.approx(model.score(decay, decay.y))
    assert summary["mape"] == pytest.approx(mape(decay.y, predicted))
    assert summary["percentile_90"] == pytest.approx(percentile_error(decay.y, predicted, 90))
    assert summary["correlation"]["a"]["tau"] == model.correlation_[0, 1] < -0.5


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        (DECAY, {"derived": {"half": "log(2)*tau"}, "bounds": {"tau": (0, None)}}),
        (DECAY, {"sigma": "s", "fixed": {"a": 2}}),
        (DECAY, {"loss": "cauchy", "start": {"tau": 1}}),
        (DECAY, {"solver": "adam"}),
        ("log(y/s) = a - x/tau", {}),
        ("y = a*b*x", {}),
        ("y = m", {}),
        (None, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_saved_or_pickled_model_is_the_same(formula, settings, decay, tmp_path):
    table = decay.assign(s=0.01 + 0.001 * decay.x**2)
    model = FormulaRegressor(formula, **settings).fit(table, None if formula else "y")
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert copy.get_params() == model.get_params()
        pd.testing.assert_frame_equal(copy.predict_table(table), model.predict_table(table), rtol=0)


def test_a_saved_model_has_profile_intervals_at_one_level(decay, tmp_path):
    FormulaRegressor(DECAY).fit(decay).save(tmp_path / "model")
    with pytest.raises(SteadfitError, match="method='linear'"):
        load(tmp_path / "model").intervals(0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": {"taux": 1}}, "Did you mean 'tau'"),
        ({"start": {"x": 1}}, "It is a column"),
        ({"start": [1, 2]}, "must be a dict"),
        ({"fixed": {"a": np.nan}}, "finite number"),
        ({"bounds": {"a": (2, 1)}}, "in that order"),
        ({"bounds": {"a": 0}}, "lower and an upper"),
        ({"bounds": {"a": (0, 1)}, "start": {"a": 2}}, "outside `bounds=`"),
        ({"loss": "l3"}, "must be one of"),
        ({"solver": "newton"}, "must be one of"),
        ({"learning_rate": 0.1}, "'gd' or 'adam'"),
        ({"solver": "gd", "learning_rate": -1}, "above zero"),
        ({"max_steps": 0}, "whole number"),
        ({"sigma": "err"}, "no column 'err'"),
        ({"sigma": -1}, "above zero"),
        ({"derived": "2*a"}, "must be a dict"),
    ],
)
def test_a_bad_setting_gets_its_reason(settings, message, decay):
    with pytest.raises(SteadfitError, match=message):
        FormulaRegressor(DECAY, **settings).fit(decay)
