"""How an input is read between its rows: as stated, and as chosen from the column and the fit."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfit import FormulaRegressor, SteadfitError, fit_groups, load
from steadfit.formula import cures
from steadfit.formula.export import WRITERS, Program

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

TEXT = "dy/dt = g*u - k*y; y(0) = 0"
T = np.arange(24.0)
INFUSION = 1.0 * (T < 8)
LEVELS = np.random.default_rng(0).uniform(0, 1, 24)
WAVE = 1 + np.sin(T / 3)


def exact(u, method, k=0.5):
    """Return the closed form at each of the times T, for g = 1."""
    y, decay = [0.0], np.exp(-k)
    for before, after in pairwise(u):
        first = after if method == "next" else before
        last = before if method == "previous" else after
        y.append(y[-1] * decay + (last - first * decay) / k - (last - first) * (1 - decay) / k**2)
    return np.array(y)


def method_of(fit):
    return fit.fitted.spec.equation.rates.interpolation("u")


def codes(fit):
    return [finding.code for finding in fit.findings_]


@pytest.mark.parametrize("method", ["linear", "previous", "next"])
@pytest.mark.parametrize("k", [0.5, 5000], ids=["mild", "stiff"])
def test_a_stated_method_gives_the_closed_form(method, k, rng):
    table = pd.DataFrame({"t": T, "u": LEVELS, "y": exact(LEVELS, method, k)})
    table = table.iloc[rng.permutation(24)]
    fit = FormulaRegressor(f"{TEXT}; interpolation(u) = {method}", fixed={"k": k}).fit(table)
    assert_allclose(fit.predict(table), table["y"], rtol=1e-6)
    assert fit.params_["g"] == pytest.approx(1) and "stepped_input" not in codes(fit)


@pytest.mark.parametrize(
    ("u", "recorded", "method"),
    [
        (INFUSION, INFUSION, "previous"),
        (INFUSION, INFUSION, "next"),
        (INFUSION, INFUSION, "linear"),
        (INFUSION, np.where(np.isin(T, [0, 8]), INFUSION, np.nan), "previous"),
        (INFUSION, np.where(np.isin(T, [7, 23]), INFUSION, np.nan), "next"),
        (LEVELS, LEVELS, "previous"),
        (WAVE, WAVE, "linear"),
        (WAVE, np.round(8 * WAVE) / 8, "linear"),
    ],
)
def test_the_true_method_is_chosen(u, recorded, method, rng):
    y = exact(u, method) + rng.normal(0, 0.02, 24)
    fit = FormulaRegressor(TEXT).fit(pd.DataFrame({"t": T, "u": recorded, "y": y}))
    assert method_of(fit) == method
    assert ("stepped_input" in codes(fit)) == (method != "linear")
    assert fit.params_["k"] == pytest.approx(0.5, rel=0.06)


def test_a_staircase_is_held_though_noise_hides_it_and_the_advice_undoes_that(rng):
    table = pd.DataFrame({"t": T, "u": INFUSION, "y": exact(INFUSION, "previous")})
    table["y"] += rng.normal(0, 0.5, 24)
    fit = FormulaRegressor(TEXT).fit(table)
    (note,) = (one for one in fit.findings_ if one.code == "stepped_input")
    ramped = FormulaRegressor(f"{TEXT}; {note.message.split('statement ')[1][:-1]}").fit(table)
    assert (method_of(fit), method_of(ramped)) == ("previous", "linear")
    assert 24 * np.log(ramped.rss_ / fit.rss_) < 6 and "stepped_input" not in codes(ramped)


def test_a_coarsely_rounded_input_is_no_staircase(rng):
    table = pd.DataFrame({"t": T, "u": np.round(WAVE), "y": exact(WAVE, "linear")})
    table["y"] += rng.normal(0, 0.5, 24)
    assert method_of(FormulaRegressor(TEXT).fit(table)) == "linear"


def test_a_step_does_not_stand_in_for_a_missing_lag(rng):
    u = 1 + np.sin(T / 3) + np.sin(T)
    y = exact(exact(u, "linear", 0.5), "linear") + rng.normal(0, 0.01, 24)
    table = pd.DataFrame({"t": T, "u": u, "y": y})
    held = FormulaRegressor(f"{TEXT}; interpolation(u) = previous").fit(table)
    fit = FormulaRegressor(TEXT).fit(table)
    assert 24 * np.log(fit.rss_ / held.rss_) > 6 and method_of(fit) == "linear"


@pytest.mark.parametrize("shared", [None, []])
@pytest.mark.parametrize("method", ["previous", "next"])
def test_groups_have_one_method(shared, method, rng):
    runs = {
        run: pd.DataFrame({"t": T, "u": u, "y": exact(u, method) + rng.normal(0, 0.02, 24)})
        for run, u in {"a": INFUSION, "b": 50.0 * (T > 11), "c": np.ones(24)}.items()
    }
    fit = fit_groups(TEXT, runs, "run", shared=shared)
    assert method_of(fit) == method
    assert_allclose(fit.parameter_table()["k"], 0.5, rtol=0.06)


@pytest.mark.parametrize(("effect", "method"), [(1, "next"), (1e-4, "previous")])
def test_short_groups_are_fitted_again_only_if_the_input_matters(effect, method, rng, monkeypatch):
    refits, solve_again = [], cures.solve_again

    def counted(*arguments):
        refits.append(arguments)
        return solve_again(*arguments)

    monkeypatch.setattr(cures, "solve_again", counted)
    u = 1 + effect * (T[:4] > 1)
    y = np.where(T[:4] > 0, exact(u, "next"), np.nan)
    runs = {
        run: pd.DataFrame({"t": T[:4], "u": u, "y": y + rng.normal(0, 0.01, 4)}) for run in "abcdef"
    }
    assert method_of(fit_groups(TEXT, runs, "run")) == method
    assert bool(refits) == (effect == 1)


def test_each_input_has_its_own_method_for_all_responses(rng):
    text = "dy/dt = g*u - k*y; dz/dt = h*v - m*z; y(0) = 0; z(0) = 0  # Two tanks."
    table = pd.DataFrame({"t": T, "u": LEVELS, "v": WAVE})
    table["y"] = exact(LEVELS, "next") + rng.normal(0, 0.02, 24)
    table["z"] = 1000 * (exact(WAVE, "linear") + rng.normal(0, 0.02, 24))
    fit = FormulaRegressor(text).fit(table)
    assert fit.fitted.spec.equation.rates.stated == (("u", "next"),)
    assert_allclose(fit.predict(table)[:, 0], exact(LEVELS, "next"), atol=0.03)


@pytest.mark.parametrize("end", ["", "; A", "; A  # The level."])
def test_new_rows_files_and_exports_keep_the_choice(end, tmp_path, rng):
    y = exact(INFUSION, "previous") + rng.normal(0, 1e-4, 24)
    text = "dA/dt = g*u - k*A" + end
    fit = FormulaRegressor(text).fit(pd.DataFrame({"t": T, "u": INFUSION}), y)
    assert fit.formula == text
    fit.save(tmp_path / "tank.steadfit")
    scope, smooth = {}, pd.DataFrame({"t": T, "u": WAVE})
    exec(WRITERS["python"](Program.of(fit)), scope)
    models = fit, load(tmp_path / "tank.steadfit"), pickle.loads(pickle.dumps(fit))
    for found in (*(model.predict(smooth) for model in models), scope["predict"](T, WAVE)):
        assert_allclose(found, exact(WAVE, "previous"), atol=2e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TEXT}; interpolation(t) = next", "The inputs are 'u'"),
        ("y = a*u; interpolation(u) = next", "The inputs are none"),
        (f"{TEXT}; interpolation(u) = cubic", "must end in one of"),
        (f"{TEXT}; interpolation(u) = next; interpolation(u) = linear", "two interpolations"),
    ],
)
def test_a_wrong_statement_is_refused(text, message):
    with pytest.raises(SteadfitError, match=message):
        FormulaRegressor(text).fit(pd.DataFrame({"t": T, "u": WAVE, "y": WAVE}))
