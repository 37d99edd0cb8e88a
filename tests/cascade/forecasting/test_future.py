"""The rows that `forecast` makes, against tables whose later rows are cut off."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning, SteadfitError, load

KEYS = ["shop", "line"]
LINEAR = {"time": "month", "group": KEYS, "recipe": "linear"}


@pytest.fixture(scope="module")
def sales():
    """Four years of months for four series. The last year is the future."""
    months = pd.date_range("2020-01-01", periods=48, freq="MS")
    table = pd.MultiIndex.from_product([["b", "a"], [7, 3], months], names=[*KEYS, "at"])
    table, rng = table.to_frame(index=False), np.random.default_rng(0)
    at = table.pop("at").dt
    return table.assign(
        month=at.strftime("%Y %b"),
        year=at.year,
        fiscal=at.year + (at.month > 3),
        name=at.month_name(),
        area=table.shop.map({"a": 40.0, "b": 90.0}),
        price=(price := rng.uniform(8, 12, len(table))),
        sales=100 * table.line - 9 * price + 3 * at.month + rng.normal(size=len(table)),
    )


@pytest.fixture(scope="module")
def priced(fit, sales):
    return fit(sales[sales.year < 2023], "sales", **LINEAR)


def test_a_forecast_is_the_prediction_of_the_true_later_rows(priced, sales, tmp_path):
    later = sales[sales.year == 2023].reset_index(drop=True)
    prices = later[[*KEYS, "month", "price", "area"]].sample(frac=1, random_state=0)
    priced.save(tmp_path / "m")
    for model in (priced, load(tmp_path / "m"), pickle.loads(pickle.dumps(priced))):
        table = model.forecast(12, prices, level=0.8)
        assert table.columns.tolist() == [*KEYS, "month", "prediction", "lower", "upper"]
        pd.testing.assert_frame_equal(table.iloc[:, :3], later.iloc[:, :3])
        made = model.future.rows(12, model.future.read(prices), [])[0].drop(columns="month")
        pd.testing.assert_frame_equal(made, later[made.columns], check_dtype=False)
    np.testing.assert_allclose(table.prediction, priced.predict(later))
    np.testing.assert_allclose(table[["lower", "upper"]], priced.predict_interval(later, 0.8))


def test_rows_with_an_empty_target_give_the_future(fit, priced, sales):
    model = fit(sales.assign(sales=sales.sales.where(sales.year < 2023)), "sales", **LINEAR)
    assert "rows_left_out" not in {finding.code for finding in model.findings_}
    pd.testing.assert_frame_equal(model.forecast(12), priced.forecast(12, sales))
    with pytest.raises(
        SteadfitError, match=r"'price' is first missing for month 2024 Jan of b / 7"
    ):
        model.forecast(13)


def test_a_future_holds_for_the_keys_and_times_that_it_leaves_out(priced, sales):
    whole = priced.forecast(3, sales.assign(price=sales.line + 5.0))
    by_line = priced.forecast(3, {"line": [3, 7], "price": [8.0, 12.0]})
    pd.testing.assert_frame_equal(by_line, whole)
    with pytest.raises(SteadfitError, match=r"several values of 'price'.*Add 'line' and 'month'"):
        priced.forecast(3, sales[["shop", "price"]])


def test_a_column_whose_future_is_unknown_is_asked_for(priced):
    with pytest.raises(SteadfitError, match=r"future values of 'price'\. Give") as refusal:
        priced.forecast(12)
    assert refusal.value.message.settings == {"future": None, "drop": ["price"]}


def test_a_series_that_ended_is_left_out_with_a_warning(fit, sales):
    closed = (sales.shop == "a") & (sales.line == 3) & (sales.year > 2021)
    late = (sales.shop == "b") & (sales.month == "2023 Dec")
    model = fit(sales.loc[~closed & ~late, [*KEYS, "month", "sales"]], "sales", **LINEAR)
    with pytest.warns(FitWarning, match=r"1 series .*: a / 3 \(last in 2021 Dec\)\."):
        assert model.forecast(1).month.tolist() == ["2024 Jan"] * 3
    assert len(model.forecast(1, {"shop": ["a"], "line": [3]})) == 4


def test_rows_that_share_a_step_are_not_taken_for_a_total(fit, sales):
    model = fit(sales[["month", "sales"]], "sales", time="month", recipe="linear")
    with pytest.warns(FitWarning, match="about 4 rows for each month.* not of their total"):
        model.forecast(1)


@pytest.mark.parametrize(
    ("case", "time", "horizon", "ends", "extremes"),
    [
        ("period-number", "period", 12, [202201, 202212], (420, 586)),
        ("quarter-label", "quarter", 1, ["2022-Q1", "2022-Q1"], (196, 196)),
    ],
)
def test_periods_have_their_season_and_spelling(fit, case, time, horizon, ends, extremes):
    table = pd.read_csv(Path(__file__).parents[2] / "cases" / f"{case}.csv")
    forecast = fit(table.dropna(), table.columns[1], time=time).forecast(horizon)
    assert forecast[time].iloc[[0, -1]].tolist() == ends
    assert forecast.prediction.agg(["min", "max"]).tolist() == pytest.approx(extremes, rel=0.025)


def test_a_forecast_needs_a_horizon_and_a_regular_time(fit, priced, mixed_table):
    X, y = mixed_table(60)
    for model, horizon, message in [
        (priced, 0, "`horizon=` must be a whole number"),
        (priced, 10**5, "beyond the year 9999"),
        (priced, 10**9, "the most is"),
        (fit(X, y, recipe="linear", cv=2), 3, "fitted with `time=`"),
        (fit(X, y, recipe="linear", time="a"), 3, "no regular step in 'a'"),
    ]:
        with pytest.raises(SteadfitError, match=message):
            model.forecast(horizon)
