"""Forecasts by the command, against those of Python."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from steadfit import CascadeRegressor, load
from steadfit.report.contents import ReportContents

pytestmark = pytest.mark.slow

FIT = ["--target", "units", "--time", "month", "--effort", "fast", "--jobs", "1"]


@pytest.fixture(scope="module")
def sales():
    """Forty months in 14 shops, of which the later ones are larger."""
    months = pd.date_range("2020-01-01", periods=40, freq="MS")
    shops = [f"shop {k}" for k in range(1, 15)]
    table = pd.MultiIndex.from_product([shops, months], names=["shop", "month"]).to_frame(False)
    size = 100 * np.repeat(np.arange(1, 15), len(months))
    noise = np.random.default_rng(0).normal(0, 0.02, len(table))
    units = size * (1 + 0.3 * np.sin(table.month.dt.month * np.pi / 6) + noise)
    return table.assign(month=table.month.dt.strftime("%m/%Y"), units=units.round())


@pytest.fixture(scope="module")
def model(sales):
    earlier = sales[sales.month != "04/2023"]
    return CascadeRegressor("fast", time="month", group="shop", n_jobs=1).fit(earlier, "units")


def read(text):
    return pd.read_csv(io.StringIO(text))


def test_the_command_forecasts_as_python_does(steadfit_command, sales, model, tmp_path):
    table, out = tmp_path / "sales.csv", tmp_path / "next.csv"
    sales[sales.month != "04/2023"].to_csv(table, index=False)
    flags = ["--group", "shop", "--horizon", "3", "--level", "0.8", "--out", out]
    status, text, _ = steadfit_command("cascade", table, *FIT, *flags)
    assert status == 0
    assert "14 series for 3 months, 04/2023 to 06/2023" in " ".join(text.split())
    assert text.index("Mean error by horizon") < text.index("shop 14 ") < text.index("shop 13 ")
    pd.testing.assert_frame_equal(pd.read_csv(out), model.forecast(3, level=0.8))


def test_a_saved_model_forecasts_and_is_updated(steadfit_command, sales, model, tmp_path):
    saved, newer, april = (tmp_path / name for name in ("a.steadfit", "b.steadfit", "april.csv"))
    model.save(saved)
    printed = steadfit_command("predict", saved, "--horizon", "2")[1]
    pd.testing.assert_frame_equal(read(printed), model.forecast(2))

    rows = sales[sales.month.isin(["03/2023", "04/2023"])]
    rows.assign(units=1.2 * rows.units).to_csv(april, index=False)
    flags = ["--save", newer, "--horizon", "1", "--json"]
    summary = json.loads(steadfit_command("update", saved, april, *flags)[1])
    assert [own["code"] for own in summary["findings"][:2]] == ["wild_row", "past_revised"]
    may = pd.DataFrame(summary["rows"])
    pd.testing.assert_frame_equal(may, load(newer).forecast(1))
    assert set(may.month) == {"05/2023"}
    assert (may.prediction.to_numpy() > model.forecast(2).prediction[1::2]).all()


def test_future_values_come_from_a_table(steadfit_command, sales, tmp_path, monkeypatch):
    table, prices, saved = (tmp_path / name for name in ("sales.csv", "prices.csv", "m"))
    price = np.random.default_rng(0).uniform(1, 2, len(sales))
    sales.assign(price=price, units=sales.units - 50 * price).to_csv(table, index=False)
    prices.write_text("month,price\n05/2023,1.5\n")
    fit = ["cascade", table, *FIT, "--group", "shop", "--recipe", "linear", "--horizon", "1"]
    with monkeypatch.context() as patch:
        patch.setattr(CascadeRegressor, "fit", None)  # The refusal comes before any training.
        status, _, error = steadfit_command(*fit)
    assert status == 2 and "(--future)" in error and "(--drop price)" in error
    fitted = steadfit_command(*fit, "--future", prices, "--save", saved, "--json")[1]
    printed = steadfit_command("predict", saved, prices, "--horizon", "1")[1]
    pd.testing.assert_frame_equal(read(printed), pd.DataFrame(json.loads(fitted)["rows"]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cascade TABLE --target units --horizon 3", "--horizon needs --time."),
        ("cascade TABLE --target shop --time month --horizon 3", "predicts a number"),
        ("cascade TABLE --target units --time month --horizon 0", "at least 1"),
        ("cascade TABLE --target units --future TABLE", "--future needs --horizon."),
        ("predict MODEL", "Name a table to predict, or forecast with --horizon."),
        ("predict MODEL --horizon 3 --explain", "--explain cannot go with --horizon."),
        ("update MODEL TABLE", "Give --save to keep the model, or --horizon"),
    ],
)
def test_flags_that_cannot_work_are_refused(
    steadfit_command, sales, model, tmp_path, words, message
):
    files = {"TABLE": tmp_path / "sales.csv", "MODEL": tmp_path / "m"}
    sales.to_csv(files["TABLE"], index=False)
    model.save(files["MODEL"])
    status, _, error = steadfit_command(*(files.get(word, word) for word in words.split()))
    assert status == 2 and message in error


def test_the_plot_has_the_largest_series_with_their_past_and_future(sales, model, tmp_path):
    model.save(tmp_path / "m")
    forecast = load(tmp_path / "m").forecast_table(5)
    plot = ReportContents.of(forecast, None, None).plots()[0]
    assert [axes.get_title("left") for axes in plot.figure.axes] == [
        f"shop {k}" for k in range(14, 2, -1)
    ]
    assert "Not shown are 2 smaller series" in plot.caption
    past, future = (line.get_ydata() for line in plot.figure.axes[0].lines)
    np.testing.assert_allclose(past[-12:], sales.units[-13:-1])
    np.testing.assert_allclose(future, forecast.table.prediction[-5:])
