import json
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from steadfit import CascadeRegressor, FitWarning, FormulaRegressor, SteadfitError, compare, load
from steadfit.core.findings import quietly

SATURATION, POWER = "y = a*x/(b+x)", "y = a*x^p"


def table_of(law, n=150, noise=0.1):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0.1, 10, (2, n))
    return pd.DataFrame({"x": x, "z": z, "y": law(x, z) + rng.normal(0, noise, n)})


def saturating(x, z):
    return 5 * x / (1.5 + x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize(
    ("law", "recommended"),
    [
        (saturating, SATURATION),
        (lambda x, z: 1 + x - 2 * z, "linear"),
        (lambda x, z: np.sin(x) + (z > 5), "cascade"),
        (lambda x, z: 3 + 0 * x, "mean"),
    ],
)
def test_the_model_that_made_the_data_is_recommended(law, recommended):
    assert (
        compare(table_of(law), "y", [POWER, SATURATION], effort="fast").recommended == recommended
    )


@pytest.mark.slow
def test_errors_are_those_of_the_given_folds_in_the_targets_units():
    table, folds = table_of(saturating), KFold(4, shuffle=True, random_state=5)
    X, y = table[["x", "z"]], 1000 * table["y"]
    rows = compare(X, y, SATURATION, cv=folds, effort="fast").table.set_index("name")
    squares = (cross_val_predict(LinearRegression(), X, y, cv=folds) - y) ** 2
    assert rows.loc["linear", "rmse"] == pytest.approx(np.sqrt(squares.mean()))
    delta_method = squares.sem() / (2 * np.sqrt(squares.mean()))
    assert rows.loc["linear", "rmse_stderr"] == pytest.approx(delta_method, rel=0.15)
    assert list(rows["kind"]) == ["mean", "linear", "formula", "cascade", "combined"]


def test_aicc_decides_where_rows_are_too_few_for_folds():
    table = table_of(saturating, n=10, noise=0.05).drop(columns="z")
    comparison = compare(table, formulas=[POWER, SATURATION])
    summary = comparison.summary()
    assert (summary["decided_by"], summary["recommended"]) == ("aicc", SATURATION)
    rss = FormulaRegressor(SATURATION).fit(table).rss_
    textbook = 10 * np.log(rss / 10) + 2 * 3 + 2 * 3 * 4 / (10 - 3 - 1)
    assert summary["candidates"][-1]["aicc"] == pytest.approx(textbook)


@pytest.mark.slow
def test_failed_candidates_get_findings_and_the_rest_go_on():
    table = table_of(saturating)
    table.loc[:9, "x"] = np.nan
    with pytest.warns(FitWarning, match="failed"):
        comparison = compare(table, "y", ["y = a*(x", "z = a*x", SATURATION], effort="fast")
    codes = [finding.code for finding in comparison.findings_]
    assert codes.count("candidate_failed") == 2 and "rows_not_compared" in codes
    assert comparison.recommended == SATURATION


@pytest.mark.slow
def test_folds_by_group_expose_a_model_that_only_recognises_the_group():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(25), 12)
    table = pd.DataFrame(rng.normal(size=(25, 3))[patient], columns=["a", "b", "y"])
    table = (table + rng.normal(0, 0.01, table.shape)).assign(patient=patient)
    assert compare(table, "y", group="patient", effort="fast").recommended == "mean"
    assert compare(table, "y", effort="fast").recommended == "mean"
    with pytest.warns(FitWarning):
        assert compare(table, "y", cv=5, effort="fast").recommended == "cascade"


def test_two_values_are_classes_unless_a_formula_or_the_user_says_otherwise():
    table = table_of(saturating, n=16).drop(columns="z")
    table["y"] = 1 * (table.x > 5)

    def simplest(*formulas, **settings):
        with quietly():
            return next(iter(compare(table, "y", formulas, effort="fast", **settings).models))

    assert simplest(cv=2) == "class shares"
    assert simplest(POWER) == simplest(classify=False) == "mean"


def test_a_pickle_names_no_inner_class_and_opens_with_the_recommendation():
    comparison = compare(table_of(saturating, n=40), "y", SATURATION, effort="fast", cv=2)
    pickled = pickle.dumps(comparison)
    words = {str(word) for _, word, _ in pickletools.genops(pickled)}
    modules = {word.rpartition(".")[2] for word in words if word.startswith("steadfit.")}
    assert modules == {"result", "estimators", "single"}
    assert pickle.loads(pickled).summary() == comparison.summary()
    assert repr(comparison).startswith(f"Recommended: {SATURATION}, ")
    assert "AICc" not in repr(comparison)
    assert "AICc" in comparison.summary().text(verbose=True)


def test_a_table_without_a_target_or_enough_rows_is_refused():
    with pytest.raises(SteadfitError, match="Name the column to predict"):
        compare(table_of(saturating))
    with pytest.raises(SteadfitError, match="too few rows"):
        compare(table_of(saturating, n=3), "y")


@pytest.mark.slow
def test_the_command_saves_and_reports_a_cascade_on_a_formula(steadfit_command, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 10, (200, 3)), columns=["speed", "load", "wear"])
    table["power"] = 4 * table.speed**3 / table.load + 60 * (table.wear > 5) + rng.normal(size=200)
    table.to_csv(tmp_path / "pump.csv", index=False)
    status, out, _ = steadfit_command(
        *("compare", tmp_path / "pump.csv", "--formula", "power = a + b*speed^3/load"),
        *("--save", tmp_path / "m", "--report", tmp_path / "r.html", "--json", "--effort", "fast"),
    )
    assert status == 0
    assert json.loads(out)["recommended"] == "cascade on power = a + b*speed^3/load"
    model = load(tmp_path / "m")
    assert isinstance(model, CascadeRegressor)
    assert model.base_.params_["b"] == pytest.approx(4, rel=0.05)
    assert "<svg" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_no_candidate_is_scored_on_the_placeholder_of_a_dose():
    t = np.array([0, 1, 2, 4, 8, 12, 16])
    level = 10 * np.exp(-0.2 * t) + np.random.default_rng(0).normal(0, 0.05, 7)
    table = pd.DataFrame({"t": t, "amt": 100 * (t == 0), "c": level * (t > 0)})
    formula = "dA/dt = -k*A; A(0) = 0; A += amt; c = A/V"
    blanked = table.assign(c=table["c"].mask(t == 0))
    with quietly():
        ours, theirs = (compare(one, "c", formula) for one in (table, blanked))
    assert ours.table.drop(columns="seconds").equals(theirs.table.drop(columns="seconds"))
    assert "placeholder_readings" in [one.code for one in ours.findings_]
