"""New rows that are not written as the training rows were."""

import json

import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning, load, read_table


@pytest.fixture(scope="module")
def incomes(fit, tmp_path_factory):
    """A skewed main column that reaches zero, so that small values are within its range."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "income": np.round(rng.lognormal(10, 1, 400)) * (rng.random(400) > 0.05),
            "town": rng.choice(["Ely", "York", "Bath"], 400),
            "remark": [f"note {k}" for k in rng.integers(1_000, size=400)],
            "idle": rng.normal(size=400),
        }
    )
    y = np.sqrt(table.income) + 20 * (table.town == "York") + rng.normal(0, 3, 400)
    path = tmp_path_factory.mktemp("incomes") / "model"
    fit(table[:300], y[:300], cv=3).save(path)
    return path, table[300:]


@pytest.fixture
def predict(steadfit_command, tmp_path):
    """The status, findings and predictions of `predict --strict`."""

    def run(model, table, *flags):
        table.to_csv(tmp_path / "new.csv", index=False)
        status, out, err = steadfit_command(
            "predict", model, tmp_path / "new.csv", "--strict", "--json", *flags
        )
        assert out, err
        summary = json.loads(out)
        findings = {finding["code"]: finding["message"] for finding in summary["findings"]}
        return status, findings, np.array([row["prediction"] for row in summary["rows"]])

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "code"), [(np.nan, "column_emptied"), (1e-3, "column_rescaled")]
)
def test_a_main_column_that_is_empty_or_in_thousands_is_named(incomes, predict, factor, code):
    path, new = incomes
    new = new.assign(income=new.income * factor)
    status, findings, _ = predict(path, new)
    assert status == 1
    assert "'income'" in findings[code]
    for method in (load(path).predict, load(path).predict_table):
        with pytest.warns(FitWarning, match=code) as caught:
            method(new)
        assert caught[0].filename == __file__


def test_free_text_and_an_empty_minor_column_are_no_warning(incomes, predict):
    path, new = incomes
    assert predict(path, new.assign(idle=np.nan))[0] == 0


def test_jobs_change_no_prediction(incomes, predict, steadfit_command, tmp_path):
    path, new = incomes
    assert predict(path, new, "--jobs", 2)[2] == pytest.approx(load(path).predict(new))
    assert "--jobs" in steadfit_command("predict", path, tmp_path / "new.csv", "--jobs", 0)[2]


def test_a_category_in_another_letter_case_is_matched_with_a_note(incomes, predict):
    path, new = incomes
    status, findings, predicted = predict(path, new.assign(town=new.town.str.upper()))
    assert status == 0
    assert "'town'" in findings["labels_matched"]
    assert predicted == pytest.approx(load(path).predict(new))


@pytest.mark.filterwarnings("ignore:.*table_moved")
def test_a_label_that_could_be_either_of_two_stays_unseen(fit):
    X = pd.DataFrame({"gene": ["Aa", "aA", "bb"] * 10})
    model = fit(X, np.tile([0, 1, 2], 10), recipe="linear")
    assert model.predict_table({"gene": ["AA", "BB"]}).unfamiliar.tolist() == [True, False]


@pytest.mark.slow
def test_the_model_keeps_its_time_zone(fit, predict, tmp_path):
    at = pd.Series(pd.date_range("2024-03-01", periods=480, freq="h", tz="America/New_York"))
    y = 5 * np.sin(at.dt.hour / 24 * 2 * np.pi) + np.random.default_rng(0).normal(0, 0.1, 480)
    fit({"at": at}, y, cv=2).save(path := tmp_path / "model")
    expected = load(path).predict({"at": at})
    assert expected == pytest.approx(y, abs=0.5)
    for same in (at.dt.tz_convert("UTC"), at.astype(str), at.dt.tz_localize(None)):
        assert load(path).predict({"at": same}) == pytest.approx(expected)
        assert predict(path, pd.DataFrame({"at": same}))[2] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("categorical", [None, "month"])
@pytest.mark.parametrize("read", [pd.read_csv, read_table])
def test_months_by_name_are_the_same_by_either_route(fit, predict, tmp_path, read, categorical):
    months = pd.date_range("2018-03-01", periods=40, freq="MS").repeat(3)
    table = pd.DataFrame({"month": months.strftime("%b-%Y"), "y": np.sqrt(np.arange(120))})
    table.to_csv(tmp_path / "months.csv", index=False)
    model = fit(read(tmp_path / "months.csv"), "y", recipe="linear", categorical=categorical)
    model.save(path := tmp_path / "model")
    assert load(path).score(table, table.y) > 0.9
    assert predict(path, table)[2] == pytest.approx(load(path).predict(table))


@pytest.mark.filterwarnings("ignore:.*column_emptied")
def test_the_order_of_day_and_month_is_that_of_training(fit, demand, predict, tmp_path):
    X, y = demand(lambda t: 0.5 * t, n=150)
    model = fit({"date": X.date.dt.strftime("%m/%d/%Y")}, y, recipe="linear")
    model.save(tmp_path / "model")
    expected = model.predict({"date": ["2021-02-03", None]})
    new = pd.DataFrame({"date": ["02/03/2021", None], "other": 1})
    assert model.predict(new) == pytest.approx(expected)
    assert predict(tmp_path / "model", new)[2] == pytest.approx(expected)
    with pytest.warns(FitWarning, match="column_emptied"):
        assert model.predict({"date": [np.nan]}) == pytest.approx(expected[1])


@pytest.mark.parametrize(("days", "order"), [(range(1, 29), None), (range(1, 13), "mdy")])
def test_so_is_the_order_in_which_a_file_was_read(fit, predict, tmp_path, days, order):
    dates = [f"{month:02}/{day:02}/2021" for month in range(1, 7) for day in days]
    pd.DataFrame({"date": dates, "y": range(len(dates))}).to_csv(tmp_path / "a.csv", index=False)
    model = fit(read_table(tmp_path / "a.csv", date_order=order), "y", recipe="linear")
    model.save(tmp_path / "model")
    predicted = predict(tmp_path / "model", pd.DataFrame({"date": ["02/05/2021"], "other": 1}))[2]
    assert predicted == pytest.approx(model.predict({"date": ["2021-02-05"]}))


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_blank_text_is_marked_as_an_empty_cell_is(fit, mixed_table):
    X, y = mixed_table(120)
    rows = fit(X, y, recipe="linear", cv=2).predict_table(
        X.iloc[[0] * 3].assign(a=["1", " ", None])
    )
    assert rows.unfamiliar_reason.tolist() == ["", "a is empty", "a is empty"]
