import copy
import functools
import io
import pickle
import sys
import types

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.optimize import curve_fit
from sklearn.linear_model import LinearRegression

from steadfit import CascadeRegressor, FormulaRegressor, GaussianMixture, fit_groups, load

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"dose": RNG.uniform(1, 9, 80), "site": ["a", "b"] * 40})
TABLE["y"] = 5 * np.exp(-TABLE["dose"] / 4) + RNG.normal(0, 0.05, 80)
DECAY = "y = top*exp(-dose/tau)"


def decay(x, top, tau):
    return top * np.exp(-x / tau)


FITS = {
    "formula": lambda: FormulaRegressor(DECAY).fit(TABLE),
    "function": lambda: FormulaRegressor(decay).fit(TABLE[["dose"]], TABLE["y"]),
    "groups": lambda: fit_groups(DECAY, TABLE, by="site"),
    "mixture": lambda: GaussianMixture(2, random_state=RNG).fit(TABLE[["dose", "y"]]),
    "cascade": lambda: CascadeRegressor(effort="fast").fit(TABLE, "y"),
    "foreign base": lambda: CascadeRegressor(effort="fast", base=LinearRegression()).fit(
        TABLE[["dose"]], TABLE["y"]
    ),
}
fitted = functools.cache(lambda kind: FITS[kind]())
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::steadfit.FitWarning")]


class Recorder(pickle.Unpickler):
    """Notes which of Steadfit's classes a pickle names."""

    def find_class(self, module, name):
        if module.startswith("steadfit"):
            self.named.add(name)
        return super().find_class(module, name)


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    """Pickle looks a function up in its module."""
    monkeypatch.setitem(sys.modules, "decays", types.SimpleNamespace(decay=decay))
    monkeypatch.setattr(decay, "__module__", "decays")


def kinds_of_settings(model):
    return {name: type(value) for name, value in model.get_params().items()}


@pytest.mark.parametrize("kind", FITS)
def test_a_pickle_or_copy_is_the_same_model_and_names_no_inner_class(kind):
    model = fitted(kind)
    reader = Recorder(io.BytesIO(pickle.dumps(model)))
    reader.named = set()
    for twin in (reader.load(), copy.deepcopy(model), copy.copy(model)):
        pd.testing.assert_frame_equal(twin.predict_table(TABLE), model.predict_table(TABLE))
        assert twin.summary() == model.summary()
        assert kinds_of_settings(twin) == kinds_of_settings(model)
    assert reader.named == {type(model).__name__}


def test_a_setting_changed_in_place_does_not_reach_what_is_saved(tmp_path):
    model = FormulaRegressor(DECAY, fixed={"top": 5}).fit(TABLE)
    model.save(tmp_path / "first")
    for changed in (load(tmp_path / "first"), copy.deepcopy(model), model):
        changed.fixed["top"] = 50
        changed.save(tmp_path / "second")
        assert load(tmp_path / "second").fixed == {"top": 5}


def test_a_pickle_keeps_profile_intervals_at_any_level():
    model = fitted("formula")
    twin = pickle.loads(pickle.dumps(model))
    assert twin.intervals(0.8) == model.intervals(0.8)


def test_a_pickle_keeps_requests_for_metadata_and_the_users_own_attributes():
    with sklearn.config_context(enable_metadata_routing=True):
        model = FormulaRegressor(DECAY).set_fit_request(sample_weight=True)
        model.owner = "assay team"
        for _ in range(2):
            twin = pickle.loads(pickle.dumps(model))
            assert twin.get_metadata_routing().fit.requests["sample_weight"] is True
            assert twin.owner == "assay team"
            model.fit(TABLE)


@pytest.mark.parametrize("kind", ["formula", "groups", "cascade"])
def test_score_takes_the_names_of_columns(kind):
    model, table = fitted(kind), TABLE.assign(w=np.arange(80.0))
    errors = table["y"] - model.predict(table)
    assert model.score(table, "y") == pytest.approx(1 - (errors**2).mean() / table["y"].var(ddof=0))
    gapped = table.assign(y=table["y"].mask(table.index < 5))
    expected = model.score(table[5:], table["y"][5:], table["w"][5:])
    assert model.score(gapped, "y", "w") == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["formula", "groups", "cascade", "mixture"])
def test_a_name_in_another_letter_case_is_matched(kind):
    model, shouted = fitted(kind), TABLE.rename(columns=str.upper)
    np.testing.assert_array_equal(model.predict(shouted), model.predict(TABLE))


def test_a_tuple_of_columns_is_fitted_and_predicted_as_in_curve_fit(cases):
    def law(X, a, b):
        return a * X[0] / X[1] + b

    table = pd.read_csv(cases / "tuple-x.csv")
    X = table[["u", "v"]].to_numpy()
    model = FormulaRegressor(law).fit(tuple(X.T), table["z"])
    expected, _ = curve_fit(law, tuple(X.T), table["z"])
    assert list(model.params_.values()) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(model.predict(tuple(X.T)), model.predict(X))
    np.testing.assert_array_equal(model.predict(tuple(X[:2])), model.predict(X[:2]))
