"""A model with doses, inputs or a convolution gives the same results however its rows are split."""

import io
import json
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import steadfit
from steadfit import CascadeRegressor, FitWarning, FormulaRegressor, SteadfitError
from steadfit.app.actions import formula
from steadfit.app.actions.context import Context
from steadfit.app.uploads import UploadStore
from steadfit.core.data.sources import StreamedTable
from steadfit.core.findings import quietly
from steadfit.tables import filter_readings
from steadfit.workflow.apply import Prediction
from steadfit.workflow.read import Data

DOSED = "dy/dt = -k*y; y(0) = 0; y += F*amt"
T = np.arange(40) / 4


def course(dose=10.0, noise=0.02):
    """Readings of two doses, which stand in rows of their own."""
    y = dose * (np.exp(-0.2 * T) + (T >= 5) * np.exp(-0.2 * (T - 5)))
    y += np.random.default_rng(0).normal(0, noise, len(T))
    parts = pd.DataFrame({"t": [0, 5], "amt": dose}), pd.DataFrame({"t": T, "y": y})
    return pd.concat(parts, ignore_index=True)


@cache
@quietly()
def fitted(kind):
    """Return a model, its table, and its predictions in memory."""
    text, table, values = {
        "dosed": (DOSED, course(), {"k": 0.2, "F": 1}),
        "forced": (
            "dy/dt = k*(u - y); y(0) = 0",
            pd.DataFrame({"t": T, "u": np.where(T % 1, np.nan, np.cos(T)), "y": T}),
            {"k": 0.5},
        ),
        "convolved": (
            "y = convolve(exp(-t/tau), irf, 0)",
            pd.DataFrame({"t": T, "irf": np.exp(-((T - 2) ** 2)), "y": T}),
            {"tau": 2},
        ),
    }[kind]
    model = FormulaRegressor(text, fixed=values).fit(table)
    return model, table, model.predict_table(table)["prediction"]


@pytest.mark.parametrize("kind", ["dosed", "forced", "convolved"])
@settings(max_examples=4)
@given(
    seed=st.integers(0, 99), size=st.integers(3, 20), after=st.floats(0, 4), span=st.floats(1, 9)
)
def test_rows_may_be_split_shuffled_and_filtered(kind, seed, size, after, span):
    model, table, expected = fitted(kind)
    rows = table.sample(frac=1, random_state=seed)
    parts = [rows[start : start + size] for start in range(0, len(rows), size)]
    tables = [pa.Table.from_pandas(part, preserve_index=False) for part in parts]
    in_dask = dd.from_pandas(rows.reset_index(drop=True), chunksize=size)
    for form in (rows, ds.dataset(tables), in_dask):
        assert_allclose(np.asarray(model.predict(form)), expected[rows.index], 1e-12)
    assert_allclose(model.predict_table(in_dask).compute()["prediction"], expected[rows.index])

    data = Data(StreamedTable(lambda: parts)).filter(f"{after} < t < {after + span} and y > -1")
    found = pd.concat(map(Prediction(model, data, {}), data.table.parts()))["prediction"]
    wanted = rows.query(f"{after} < t < {after + span} and y > -1").index
    pd.testing.assert_series_equal(found, expected[wanted], rtol=1e-12)


def test_a_function_of_whole_columns_is_not_split():
    table = pd.DataFrame({"x": np.cos(T), "y": 2 * np.cos(T).cumsum()})
    parts = dd.from_pandas(table, npartitions=3)
    with quietly():
        model = FormulaRegressor(lambda x, a: a * np.cumsum(x)).fit(parts, "y")
        by_row = FormulaRegressor(lambda x, a: a * np.interp(x, T, T)).fit(table, "y")
    assert_allclose(model.predict(parts), table["y"])
    assert by_row.row_dependence is None


@pytest.fixture
def subjects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.concat([course(10).assign(id=1), course(30).assign(id=2)], ignore_index=True)
    table.to_csv("both.csv", index=False)
    return table


def test_a_filter_keeps_earlier_doses_and_drops_those_of_other_subjects(subjects, steadfit_command):
    where = ["--where", "id == 2 and t > 6"]
    fit = ["formula", "both.csv", DOSED, "--save", "model", "--out", "out.csv", "--json"]
    summary = json.loads(steadfit_command(*fit, *where)[1])
    assert summary["params"] == pytest.approx({"k": 0.2, "F": 1}, rel=0.01)
    assert summary["n_rows"] == 15
    (found,) = (one for one in summary["findings"] if one["code"] == "doses_dropped")
    assert found["rows"] == [0, 1]
    printed = io.StringIO(steadfit_command("predict", "model", "both.csv", *where)[1])
    for written in map(pd.read_csv, ["out.csv", printed]):
        assert len(written) == 15
        assert_allclose(written["prediction"], written["y"], atol=0.1)
    by_time = json.loads(steadfit_command(*fit, "--by", "id", "--where", "t > 6")[1])
    assert "doses_dropped" not in [one["code"] for one in by_time["findings"]]


def study(order):
    """Two subjects as NONMEM has them. A dose's row has a false reading, and a sigma of zero."""
    table = pd.concat([course(10).assign(id=1), course(30).assign(id=2)], ignore_index=True)
    is_dose = table["amt"].notna()
    table = table.fillna(0).assign(evid=1 * is_dose, cmt=2 - is_dose, sd=0.02 * ~is_dose)
    table["mdv"] = table["evid"] | (table["t"] == 3)
    table["ok"] = table["mdv"] == 0
    table["day"], table["sex"] = 1 + (table["t"] >= 5), np.where(table["id"] == 1, "m", "f")
    return table.sort_values(order, kind="stable", ignore_index=True)


@pytest.mark.parametrize("order", [["id"], ["id", "t"], ["t"]])
@pytest.mark.parametrize(
    "test", ["evid == 0", "mdv == 0", "ok", "amt == 0", "cmt == 2", "sd > 0", "day == 2 and y > 0"]
)
@pytest.mark.parametrize(("subject", "by"), [("id == 2", []), ("sex == 'f'", ["id"])])
def test_a_filter_of_readings_keeps_the_doses_of_its_subjects(order, test, subject, by):
    table, where = study(order), f"{test} and {subject}"
    kept = filter_readings(table, where, "t", ["y"], doses=["amt"], by=by)
    assert kept.index.equals(table.query("id == 2").index)
    assert kept.dropna().index.equals(table.query(where).index)


def test_subjects_are_told_apart_though_they_share_no_time():
    rng = np.random.default_rng(0)
    runs = [pd.DataFrame({"id": i, "t": np.sort(rng.random(9)), "u": i, "y": 1}) for i in range(3)]
    table = pd.concat(runs, ignore_index=True)
    for where in ("id == 1", "u == 1"):
        assert set(filter_readings(table, where, "t", ["y"], inputs=["u"])["id"]) == {1}


@pytest.mark.parametrize("where", [["evid == 0", "--by", "id"], ["mdv == 0 and id == 2"]])
def test_the_command_fits_the_readings_of_an_event_table(tmp_path, steadfit_command, where):
    study(["id", "t"]).to_csv(path := tmp_path / "study.csv", index=False)
    saved = ["--sigma", "sd", "--save", tmp_path / "model", "--json"]
    summary = json.loads(steadfit_command("formula", path, DOSED, *saved, "--where", *where)[1])
    assert "doses_kept" in [one["code"] for one in summary["findings"]]
    printed = steadfit_command("predict", tmp_path / "model", path, "--where", where[0])[1]
    written = pd.read_csv(io.StringIO(printed))
    assert_allclose(written["prediction"], written["y"], atol=0.1)


def test_a_filter_that_leaves_no_dose_warns(tmp_path, steadfit_command):
    table = pd.concat([course().assign(dvid=1), course()[2:].assign(dvid=2)], ignore_index=True)
    path, found = tmp_path / "assays.csv", []
    for rows in (table, table.assign(dvid=table["dvid"].mask(table["amt"] > 0))):
        rows.to_csv(path, index=False)
        text = DOSED.replace("y(0) = 0", "y(0) = 0.001")
        out = steadfit_command("formula", path, text, "--where", "dvid == 2", "--json")[1]
        found.append({one["code"]: one["severity"] for one in json.loads(out)["findings"]})
    assert (found[0]["doses_dropped"], found[1]) == ("warning", {"doses_kept": "note"})


@pytest.mark.parametrize(
    "order",
    [[0, 1, 2, 3, 12, *range(4, 12)], range(11, -1, -1), np.random.default_rng(0).permutation(12)],
    ids=["a repeated assay", "latest first", "shuffled"],
)
def test_a_flag_on_readings_is_not_taken_for_an_experiment(order):
    table = pd.DataFrame(
        {"t": [*range(12), 3], "y": 1, "amt": pd.Series({0: 10, 6: 10})}, range(13)
    )
    table = table.assign(ok=~table.index.isin([0, 3])).loc[order]
    assert filter_readings(table, "ok", "t", ["y"], doses=["amt"])["amt"].sum() == 20


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    ("flag", "test"), [("mdv", "mdv == 0"), ("good", "good"), ("day", "day == 2")]
)
@pytest.mark.parametrize(("subject", "by"), [(" and id == 2", []), ("", ["id"])])
def test_a_table_that_is_sorted_by_its_flag_loses_no_dose(flag, test, ascending, subject, by):
    table = study(["id"]).assign(good=lambda rows: ~rows["t"].isin([0, 3, 8]))
    table["t"] += 0.01 * (table["evid"] == 0) * table["id"]
    table = table.sort_values([flag, "id", "t"], ascending=[ascending, True, True])
    kept = filter_readings(table, test + subject, "t", ["y"], doses=["amt"], by=by)
    assert kept["amt"].sum() == (80 if by else 60)


def test_experiments_that_share_no_time_are_told_apart_by_their_doses():
    later = course(30).assign(t=lambda rows: rows["t"] + 0.01, unit=2)
    table = pd.concat([course(10).assign(unit=1), later], ignore_index=True)
    assert filter_readings(table, "unit == 2", "t", ["y"], doses=["amt"])["amt"].sum() == 60


@pytest.mark.parametrize(
    ("starts", "baselines"),
    [([1, 1.1], [-0.9]), ([1, 1.1], [-0.9, -0.4]), ([0, 9.1, 10], [])],
    ids=["a baseline", "two baselines", "one ends before the others begin"],
)
def test_experiments_on_their_own_clocks_are_told_apart(starts, baselines):
    times = np.array([*baselines, 0, 0.5, 1.5, 2, 4, 6, 8])
    own = pd.DataFrame({"t": times, "amt": 10 * (times == 0), "y": np.where(times == 0, np.nan, 1)})
    runs = (own.assign(t=times + start, unit=unit) for unit, start in enumerate(starts))
    table = pd.concat(runs, ignore_index=True)
    kept = filter_readings(table, f"unit == {len(starts) - 1}", "t", ["y"], doses=["amt"])
    assert kept.query("amt > 0 and t > 0")["t"].tolist() == starts[-1:]


@pytest.mark.parametrize("order", ["unit", "t", "y"])
def test_experiments_that_share_their_times_are_told_apart_in_any_order(order):
    table = pd.concat([course().assign(unit=1), course()[1:].assign(unit=2)], ignore_index=True)
    table = table.drop(index=1).sort_values(order, kind="stable")
    assert set(filter_readings(table, "unit == 2", "t", ["y"], doses=["amt"])["unit"]) == {2}


@pytest.mark.parametrize(("name", "total"), [("ID", 60), ("subject_no", 60), ("day", 80)])
def test_subjects_on_one_clock_are_told_apart_by_their_columns_name(name, total):
    later = course(30).assign(t=lambda rows: rows["t"] + 10)
    table = pd.concat([course(10), later], keys=[1, 2], names=[name]).reset_index(name)
    kept = filter_readings(table.reset_index(), f"{name} == 2", "t", ["y"], doses=["amt"])
    assert kept["amt"].sum() == total


def test_an_id_of_rows_names_no_experiment():
    table = course().assign(id=range(42))
    assert filter_readings(table, "id > 5", "t", ["y"], doses=["amt"])["amt"].sum() == 20


def test_a_row_that_fails_only_by_its_time_stays_in_any_order():
    table = course().assign(grade=np.arange(42)).sample(frac=1, random_state=0)
    assert len(filter_readings(table, "grade >= 0 and t > 6", "t", ["y"], doses=["amt"])) == 42


def test_a_filter_still_drops_stray_words_and_unwanted_inputs():
    table = pd.DataFrame({"t": [0, 1, 2, 3], "u": [1, -999, 3, 4], "z": [1, 1, "n.d.", 1], "y": 1})
    kept = filter_readings(table, "u > 0 and z != 'n.d.' and t > 0", "t", ["y"], inputs=["u"])
    assert (list(kept["u"]), list(kept.dropna().index), kept["z"].count()) == ([1, 3, 4], [3], 2)


def test_a_wide_table_keeps_its_doses(tmp_path, steadfit_command):
    course().assign(b=lambda table: table["y"]).rename(columns={"y": "a"}).to_csv(
        path := tmp_path / "wide.csv", index=False
    )
    text = DOSED.replace("amt", "`amt`")
    out = steadfit_command("formula", path, text, "--wide", "--where", "t > 6", "--json")[1]
    assert json.loads(out)["params"] == pytest.approx({"k": 0.2, "F": 1}, rel=0.02)


def test_the_app_and_its_script_keep_the_doses(subjects):
    context = Context(UploadStore(Path.cwd()), Path("job"))
    source = {"table": context.uploads.add(Path("both.csv").read_bytes()), "name": "both.csv"}
    source["reading"] = {"where": "id == 1 and t > 6"}
    request = {"source": source, "settings": {"text": DOSED, "parameters": {}}}
    scope = {}
    exec(formula.ACTIONS["fit"](request, context)["script"]["python"], scope)
    assert scope["model"].params_ == pytest.approx({"k": 0.2, "F": 1}, rel=0.02)
    formula.ACTIONS["apply"](request | {"other": source, "format": "csv"}, context)
    written = pd.read_csv("job/file.csv")
    assert_allclose(written["prediction"], written["y"], atol=0.1)


def test_a_prediction_without_its_doses_asks_for_them(cases, tmp_path, steadfit_command):
    with quietly():
        model = FormulaRegressor(DOSED).fit(pd.read_csv(cases / "one-dose.csv"))
    rows = pd.DataFrame({"t": [1.0, 0.0], "amt": [0.0, 10.0]})
    for method in (model.predict, model.predict_interval, model.predict_table):
        with pytest.raises(SteadfitError, match="no dose in 'amt'"):
            method(rows[:1])
    assert model.predict(rows.assign(t=[1.0, 2.0]))[0] == 0
    assert model.predict(rows)[0] == pytest.approx(8.19, abs=0.01)
    model.save(tmp_path / "model")
    rows[:1].to_csv(tmp_path / "new.csv", index=False)
    status, out, err = steadfit_command("predict", tmp_path / "model", tmp_path / "new.csv")
    assert (status, out, "no dose" in err) == (2, "", True)


def test_an_older_file_that_records_no_dose_still_asks_for_one():
    state = fitted("dosed")[0].to_state()
    state["fit"]["ranges"] = state["fit"]["ranges"] * [[1], [0]]
    model = FormulaRegressor.from_state(state, 4)
    with pytest.raises(SteadfitError, match="no dose"):
        model.predict(course()[2:])


def test_a_fit_that_had_no_dose_needs_none():
    table = pd.DataFrame({"t": T, "amt": 0, "y": np.exp(-T)})
    with quietly():
        model = FormulaRegressor("dy/dt = -k*y; y += amt").fit(table)
    assert_allclose(model.predict(table), table["y"], atol=1e-6)


@pytest.mark.parametrize("amount", ["amt*exp(code*(code - 1))", "amt*(code == 0) + amt*code"])
@quietly()
def test_a_dose_counts_though_another_column_of_its_amount_is_zero(amount):
    _, table, expected = fitted("dosed")
    table = table.assign(code=pd.Series([0, 1]))
    model = FormulaRegressor(DOSED.replace("F*amt", amount), fixed={"k": 0.2}).fit(table)
    assert_allclose(model.predict(table), expected, 1e-7)


def test_an_amount_may_be_a_sum_of_columns():
    _, table, expected = fitted("dosed")
    table = table.assign(oral=table["amt"][:1], iv=table["amt"][1:])
    with quietly():
        model = FormulaRegressor(DOSED.replace("amt", "oral + iv")).fit(table)
    assert_allclose(model.predict(table), expected, atol=0.05)


def test_a_dose_that_lacks_a_divisor_is_refused():
    table = course().assign(weight=lambda rows: np.where(rows.index == 1, np.nan, 70))
    with pytest.raises(SteadfitError, match="dose in 'amt', but no value in 'weight'"):
        FormulaRegressor(DOSED + "/weight").fit(table)


def test_only_a_group_that_had_doses_needs_them():
    table = pd.concat([course().assign(id=1), course(0).assign(id=2)], ignore_index=True)
    with quietly():
        model = steadfit.fit_groups(DOSED, table, "id")
    assert not model.predict_table(table)["unfamiliar_reason"].str.contains("dose|outside").any()
    with pytest.raises(SteadfitError, match=r"no dose .* of 40 rows"):
        model.predict(table.dropna(subset="y"))


@pytest.mark.parametrize("kind", ["forced", "convolved"])
def test_a_table_that_begins_late_asks_for_the_earlier_rows(kind):
    model, table, _ = fitted(kind)
    for method in (model.predict, model.predict_table):
        with pytest.raises(SteadfitError, match="is 3, but the curve depends on it from 0"):
            method(table[12:])


def test_a_constant_input_that_begins_late_is_held_with_a_warning():
    model, rows = fitted("forced")[0], pd.DataFrame({"t": [4.0, 6.0], "u": 0.5})
    with pytest.warns(FitWarning, match="late_start"):
        assert_allclose(model.predict(rows), 0.5 - 0.5 * np.exp(-0.5 * rows["t"]), 1e-7)
    with pytest.warns(FitWarning, match="begin at a later time"):
        model.predict_table(rows)


@quietly()
def test_an_input_that_is_empty_at_first_needs_a_value_there():
    model, table, _ = fitted("forced")
    late = table.assign(u=table["u"].mask(T < 3))
    for method in (model.predict, FormulaRegressor(model.formula).fit):
        with pytest.raises(SteadfitError, match="'u' has no value until 't' is 3"):
            method(late)
    late.loc[0, "u"] = np.cos(3)
    assert_allclose(model.predict(late)[:12], np.cos(3) * -np.expm1(-0.5 * T[:12]), 1e-7)
    assert np.isfinite(model.predict(late.assign(u=np.where(T == 3, 1, np.nan)))).all()


@quietly()
def test_one_empty_cell_at_the_start_of_a_short_table_is_no_late_input():
    model, table, expected = fitted("forced")
    rows = table.assign(u=table["u"].interpolate().mask(T == 0))[:8]
    assert_allclose(model.predict(rows), expected[:8], atol=0.01)


@quietly()
def test_given_initial_values_need_the_inputs_from_their_time():
    t = np.arange(10, 40) / 2
    table = pd.DataFrame({"t": t, "u": t, "y": t - 2 + 2 * np.exp(-t / 2)})
    with pytest.raises(SteadfitError, match=r"'u' has no value until 't' is 5, .* from 0"):
        FormulaRegressor(text := "dy/dt = k*(u - y); y(0) = 0").fit(table)
    mended = pd.concat([table, pd.DataFrame({"t": [0], "u": 0})])
    assert FormulaRegressor(text).fit(mended).params_["k"] == pytest.approx(0.5)
    assert FormulaRegressor("dy/dt = k*(u - y)").fit(table).params_["k"] == pytest.approx(0.5)


@pytest.mark.parametrize("text", ["dy/dt = k*(u - y); y(0) = u", DOSED.replace("k*", "k*u*")])
@quietly()
def test_a_system_at_rest_needs_no_input_before_its_first_row(text):
    table = course().assign(u=lambda rows: 1 + rows["t"] / 9)
    later = table.assign(t=table["t"] + 8)
    model = FormulaRegressor(text, fixed={"k": 0.2})
    assert_allclose(model.fit(later).predict(later), model.fit(table).predict(table), 1e-6)


def test_a_dose_counts_though_its_row_cannot_be_predicted():
    table = course().assign(scale=lambda rows: 0 * rows["y"] + 1)
    with quietly():
        model = FormulaRegressor("dA/dt = -k*A; A(0) = 0; A += amt; y = A*scale").fit(table)
    assert_allclose(model.predict(table), table["y"], atol=0.1)


def test_a_dose_with_no_time_is_refused():
    table = course()
    table.loc[1, "t"] = np.nan
    with pytest.raises(SteadfitError, match="dose in 'amt', but no value in 't'"):
        FormulaRegressor(DOSED).fit(table)


@pytest.mark.slow
@pytest.mark.parametrize("own_rows", [False, True])
def test_folds_hold_out_readings_and_not_doses(cases, own_rows):
    table = course() if own_rows else pd.read_csv(cases / "one-dose.csv")
    with quietly():
        found = steadfit.compare(table, formulas=[DOSED], effort="fast", n_jobs=1)
    r2 = {one["name"]: one["r2"] for one in found.summary()["candidates"]}
    assert min(r2[DOSED], r2[f"cascade on {DOSED}"]) > 0.999
    assert found.model.formula == DOSED


@pytest.mark.slow
def test_every_fold_of_a_base_has_the_same_initial_time():
    t = np.linspace(11, 21, 25)
    table = pd.DataFrame({"t": t, "A": 100 * np.exp(-0.1 * t) + 0.01 * np.sin(t**2)})
    with quietly():
        model = CascadeRegressor(base=FormulaRegressor("dA/dt = -k*A"), effort="fast", n_jobs=1)
        assert_allclose(model.fit(table, "A").oof_prediction_, table["A"], atol=0.1)


@pytest.mark.slow
def test_a_cascade_passes_the_whole_table_to_its_base():
    table = course()
    with quietly():
        model = CascadeRegressor(base=FormulaRegressor(DOSED), effort="fast", sample=30, n_jobs=1)
        predicted = model.fit(table, "y").predict(dd.from_pandas(table, npartitions=4)).compute()
    assert_allclose(predicted[2:], table["y"][2:], atol=0.1)
    with pytest.raises(SteadfitError, match="no dose"):
        model.predict(table[2:].fillna(0))
    with pytest.raises(SteadfitError, match="reads other rows"):
        model.explain(table)
