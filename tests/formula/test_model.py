"""One model and one driver serve a single fit and a fit by groups."""

import copy
import pickle
import subprocess
import sys
import threading
from dataclasses import fields
from inspect import signature

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from steadfit import FitWarning, FormulaRegressor, GroupFits, SteadfitError, fit_groups, load
from steadfit.formula.model import FormulaModel
from steadfit.formula.settings import FormulaSettings

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

DECAY = "y = a*exp(-x/tau) + c"
# A decays to B, and B to nothing at the rate k2, which the runs below make zero or nearly so.
CHAIN = "dA/dt = -k1*A; dB/dt = k1*A - k2*B; A(0) = 1; B(0) = 0"


def chain_run(k2, seed):
    t = np.linspace(0.5, 10, 25)
    b = 0.7 / (0.7 - k2) * (np.exp(-k2 * t) - np.exp(-0.7 * t))
    return pd.DataFrame({"t": t, "B": b + np.random.default_rng(seed).normal(0, 0.02, len(t))})


def all_codes(model):
    return {finding.code for finding in model.findings_}


def finding(model, code):
    return next(one for one in model.findings_ if one.code == code)


def test_the_model_needs_no_scikit_learn():
    program = "import sys, steadfit.formula.model; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_estimators_take_every_setting_between_them():
    taken = {*signature(FormulaRegressor).parameters, *signature(GroupFits).parameters}
    assert taken == {one.name for one in fields(FormulaSettings)}


@pytest.mark.parametrize(("kind", "by"), [(FormulaRegressor, {}), (GroupFits, {"by": "g"})])
def test_the_model_equals_its_estimator_and_loads_as_one(kind, by, decays, tmp_path):
    table = decays([30, 30])
    model = FormulaModel(DECAY, bounds={"c": (0, None)}, **by).fit(table)
    model.save(tmp_path / "model")
    loaded, direct = load(tmp_path / "model"), kind(DECAY, bounds={"c": (0, None)}, **by).fit(table)
    assert type(loaded) is kind
    for other in (loaded, direct, pickle.loads(pickle.dumps(model))):
        assert_frame_equal(other.parameter_table(), model.parameter_table())
        assert_frame_equal(other.predict_table(table), model.predict_table(table))


@pytest.mark.parametrize(
    ("formula", "settings", "named"),
    [
        (DECAY, {"shared": ["tau"]}, {"shared", "by"}),
        (DECAY, {"random": ["a"]}, {"random", "by"}),
        (DECAY, {"reference": 0}, {"reference", "by"}),
        (DECAY, {"parallel": True}, {"parallel", "by"}),
        (DECAY, {"by": "g", "parallel": True, "shared": ["c"]}, {"parallel", "shared", "random"}),
        (DECAY, {"by": "g", "solver": "gd"}, {"solver"}),
        (DECAY, {"leave_out": [999]}, {"leave_out"}),
        (DECAY, {"leave_out": [np.array([1, 2])]}, {"leave_out"}),
        (DECAY, {"leave_out": ["x > -1"]}, {"leave_out"}),
        (None, {}, {"y"}),
    ],
)
def test_settings_that_do_not_go_together_are_named(formula, settings, named, decays):
    with pytest.raises(SteadfitError) as caught:
        FormulaModel(formula, **settings).fit(decays([20, 20]))
    assert set(caught.value.settings) == named


@pytest.mark.parametrize("kind", [FormulaModel, FormulaRegressor])
@pytest.mark.parametrize("name", ["absolute_sigma", "intercept"])
def test_a_setting_that_has_no_effect_gets_a_note(kind, name, decay):
    idle = kind(DECAY, **{name: False}).fit(decay)
    assert_frame_equal(idle.parameter_table(), kind(DECAY).fit(decay).parameter_table())
    assert finding(idle, "idle_setting").settings[name] is False


def test_a_relative_sigma_may_be_given_to_fit(decay):
    model = FormulaRegressor(DECAY, absolute_sigma=False).fit(decay, sigma=0.1)
    assert "idle_setting" not in all_codes(model)


def test_a_derived_quantity_cannot_hold_a_convolution(decay):
    with pytest.raises(SteadfitError, match="only in the formula"):
        FormulaModel(DECAY, derived={"q": "convolve(a, tau, c)"}).fit(decay)


def test_groups_need_a_key(decay):
    with pytest.raises(SteadfitError, match="tells the groups apart"):
        GroupFits(DECAY, None).fit(decay)


def test_a_mistyped_group_gets_a_suggestion_by_every_route(decay):
    model = fit_groups(DECAY, {"control": decay, "treated": decay}, "g")
    new = pd.DataFrame({"g": ["contrl", "treated", "placebo", None], "x": 1.0, "y": 1.0})
    for texts in (model.predict_table(new)["unfamiliar_reason"], model.invert_table(new)["flag"]):
        assert ["did you mean" in text for text in texts] == [True, False, False, False]
    with pytest.warns(FitWarning, match="did you mean 'control'"):
        model.predict(new)


def test_a_new_number_is_not_taken_for_a_mistyped_group(decay):
    model = fit_groups(DECAY, {1000: decay, 2000: decay}, "g")
    (reason,) = model.predict_table(pd.DataFrame({"g": [1001], "x": 1.0}))["unfamiliar_reason"]
    assert reason == "its group is not one of those fitted"


def test_parallel_curves_share_all_but_the_dose_scale(plate, tmp_path):
    table = plate([1, 2])
    parallel = fit_groups("value = hill(dose)", table, "sample", parallel=True)
    by_hand = fit_groups("value = hill(dose)", table, "sample", ["bottom", "top", "slope"])
    parallel.save(tmp_path / "model")
    for model in (parallel, load(tmp_path / "model")):
        assert_frame_equal(model.potency(), by_hand.potency())
    assert parallel.summary().answer.startswith("Relative to '0', the potency")


def test_rows_are_left_out_by_label_and_by_test(decay):
    table, kept = decay.set_axis([f"r{i}" for i in range(41)]), decay.drop(3).query("x <= 9")
    model = FormulaRegressor(DECAY, leave_out=["r3", "x > 9"])
    model.fit(table[["x"]], table["y"].to_numpy(), sample_weight=np.ones(41))
    assert model.params_ == pytest.approx(FormulaRegressor(DECAY).fit(kept).params_)
    assert finding(model, "rows_excluded").rows == ("r3", "r37", "r38", "r39", "r40")


def test_a_test_leaves_in_other_rows_that_have_the_same_label(decays):
    table = decays([20, 20]).set_axis([*range(20)] * 2)
    model = fit_groups(DECAY, table, "g", leave_out=["g == 1 and x > 9"])
    assert model.parameter_table()["n_rows"].tolist() == [20, 18]


@pytest.mark.parametrize("by", [{}, {"by": "g"}])
def test_a_fitted_model_keeps_the_settings_of_its_fit(by, decays, tmp_path):
    table = decays([30, 30])
    model = (GroupFits if by else FormulaRegressor)(DECAY, derived={"half": "tau/2"}, **by)
    expected, summary = model.fit(table).predict(table), model.summary().text()
    changes = {"by": "x", "shared": ["a"], "reference": 1} if by else {}
    model.set_params(formula="y = a*exp(x/tau) + c", derived=None, fixed={"c": 9}, **changes)
    model.save(tmp_path / "model")
    copies = load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for one in (model, *copies):
        assert_allclose(one.predict(table), expected)
        assert one.summary().text() == summary


def test_each_group_keeps_its_rate_constants_positive_as_it_would_alone():
    runs = {str(k2): chain_run(k2, 1) for k2 in (0.2, -0.001, -0.05, -0.0015)}
    groups = fit_groups(CHAIN, runs, "run", shared=[])
    alone = [FormulaRegressor(CHAIN).fit(table) for table in runs.values()]
    assert ["kept_positive" in all_codes(one) for one in alone] == [False, True, False, True]
    assert all_codes(groups) == set().union(*map(all_codes, alone))
    figures = finding(alone[1], "kept_positive").message
    assert finding(groups, "kept_positive").message.endswith(f"(figures for the first): {figures}")
    expected = pd.concat([one.parameter_table() for one in alone], ignore_index=True)
    for model in (groups, pickle.loads(pickle.dumps(groups))):
        assert_frame_equal(model.parameter_table().iloc[:, 1:], expected, rtol=1e-4, atol=1e-9)
    by_hand = FormulaRegressor(CHAIN, bounds={"k2": (0, None)}).fit(runs["-0.001"])
    ends = pickle.loads(pickle.dumps(groups)).intervals(0.9).loc[1, ["k1_lower", "k1_upper"]]
    assert_allclose(ends.tolist(), by_hand.intervals(0.9)["k1"], rtol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"random": ["k1"], "shared": ["k2"]}])
def test_a_shared_rate_constant_is_kept_positive(settings):
    runs = {seed: chain_run(-0.0005, seed) for seed in (1, 3, 5)}
    assert (fit_groups(CHAIN, runs, "run", start={"k2": 0}, **settings).table["k2"] < 0).all()
    model = fit_groups(CHAIN, runs, "run", **settings)
    assert (model.table["k2"] == 0).all() and "kept_positive" in all_codes(model)


@pytest.mark.parametrize("by", [None, "g"])
def test_a_new_combination_of_usual_values_is_unfamiliar_by_every_route(by, rng):
    u = rng.uniform(0, 1, 600)
    table = pd.DataFrame({"g": np.arange(600) % 2, "u": u, "v": u + rng.normal(0, 0.02, 600)})
    table["y"] = 2 * table["u"] + table["v"] + rng.normal(0, 0.1, 600)
    new = pd.DataFrame({"g": 0, "u": [0.2, 0.2], "v": [0.2, 0.8]})
    streamed = pyarrow.dataset.dataset(pa.Table.from_pandas(table))
    first, second = (FormulaModel("y = a*u + b*v", by=by).fit(X) for X in (table, streamed))
    assert first.predict_table(new)["unfamiliar"].tolist() == [False, True]
    assert_frame_equal(first.predict_table(table), second.predict_table(table))


def test_an_opaque_function_is_called_in_one_thread_on_a_streamed_table(rng):
    callers = set()

    def line(x, a):
        callers.add(threading.get_ident())
        return a * np.asarray(x, float)

    x = rng.uniform(0, 1, 150_000)
    table = pyarrow.dataset.dataset(pa.table({"x": x, "y": 2 * x + rng.normal(0, 0.1, len(x))}))
    model = FormulaRegressor(line, n_jobs=2).fit(table, "y")
    assert model.params_["a"] == pytest.approx(2, abs=0.01) and len(callers) == 1


def test_a_summary_opens_with_the_parameters(decay):
    summary = FormulaRegressor("y = a*exp(-x/tau)", fixed={"a": 2}).fit(decay).summary()
    assert summary.text().startswith("The fit gives tau = ")
    assert "MAPE" in summary.text(verbose=True) and "MAPE" not in summary.text()


@pytest.mark.parametrize(("gain", "verdict"), [(0, "do not fit"), (0.2, "values fit")])
def test_a_summary_of_groups_opens_with_the_comparison(gain, verdict, decay):
    runs = {"first": decay, "second": decay.assign(x=decay["x"] * (1 + gain))}
    answer = fit_groups(DECAY, runs, "g", ["tau"]).summary().answer
    assert "between the 2 groups of g" in answer
    assert "They share tau = " in answer and verdict in answer


@pytest.mark.parametrize("stretch", [1, 3])
def test_a_summary_of_separate_groups_leads_with_what_differs_most(stretch, decay):
    slow = decay.assign(x=decay["x"] * stretch, y=decay["y"] + 0.001)
    fits = fit_groups(DECAY, {"slow": slow, "fast": decay}, "g")
    answer, (high, low) = fits.summary().answer, fits.table["tau"]
    if stretch == 1:
        assert answer.endswith("Noise could explain that.")
    else:
        ends = f"from {low:.3g} for 'fast' to {high:.3g} for 'slow'."
        assert answer == f"tau differs most between the 2 groups of g, {ends}"


def test_rows_are_left_out_of_an_array_of_errors_in_x(decay):
    errors = np.linspace(0.01, 0.05, len(decay))
    model = FormulaRegressor(DECAY, x_sigma=errors, leave_out=[decay.index[0]]).fit(decay)
    without = FormulaRegressor(DECAY, x_sigma=errors[1:]).fit(decay[1:])
    assert model.params_ == pytest.approx(without.params_)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("fit_range", [None, {"x": (0, 9)}])
def test_only_empty_cells_are_counted_as_rows_left_out(by, fit_range, decay):
    table = decay.assign(g=1, w=np.r_[0, 0, np.ones(len(decay) - 2)])
    table.loc[table.index[5], "y"] = np.nan
    model = FormulaModel(DECAY, by=by, fit_range=fit_range).fit(table, sample_weight="w")
    note = finding(model, "rows_left_out")
    assert note.message.startswith("Left out 1 of") and list(note.columns) == ["y"]


@pytest.mark.parametrize("by", [None, "g"])
def test_rows_left_out_of_a_rate_equation_are_not_called_empty(by):
    table, model = chain_run(0.2, 1).assign(g=1), FormulaModel(CHAIN, by=by, leave_out=[3, 4])
    assert all_codes(model.fit(table)) & {"rows_excluded", "rows_left_out"} == {"rows_excluded"}
    table.loc[9, "B"] = np.nan
    assert finding(model.fit(table), "rows_left_out").message.startswith("Left out 1 of 25")


def test_a_rate_equation_with_no_weight_says_so():
    with pytest.raises(SteadfitError, match="weight is zero"):
        FormulaModel(CHAIN).fit(chain_run(0.2, 1), sample_weight=np.zeros(25))


def test_an_error_points_to_its_cell(decay):
    decay.loc[7, "y"] = -1
    with pytest.raises(SteadfitError) as caught:
        FormulaRegressor("log(y) = a + b*x").fit(decay)
    assert caught.value.cell[:2] == (7, "y") and "where" in caught.value.settings


def test_a_finding_names_its_rows_and_a_groups_finding_keeps_its_settings(decay, decays):
    decay.loc[7, "y"] += 1
    assert finding(FormulaRegressor(DECAY, loss="cauchy").fit(decay), "outliers").rows == (7,)
    bounded = fit_groups(DECAY, decays([20, 20]), "g", bounds={"c": (2, None)})
    assert finding(bounded, "at_bound").settings == {"bounds": None}
