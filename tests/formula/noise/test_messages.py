"""The settings, columns and cells that the noise models' messages carry as data."""

import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitError
from steadfit.core.messages import Message
from steadfit.formula.noise.choices import LOSSES

LINE = "y = a*x + b"


def test_a_negative_x_sigma_points_to_its_cell(single):
    table = pd.DataFrame({"x": range(5), "y": range(5), "sx": [1, 1, -1, 1, 1]}, index=[*"abcde"])
    with pytest.raises(SteadfitError) as caught:
        single(LINE, table, x_sigma={"x": "sx"})
    assert caught.value.settings == {"x_sigma": None}
    assert caught.value.cell == ("c", "sx", None)


def test_too_few_exact_readings_suggest_fixing_a_parameter(single):
    model = single(LINE, pd.DataFrame({"x": range(6), "y": ["<1", "<1", 2, 3, ">3.5", ">3.5"]}))
    (finding,) = (one for one in model.findings_ if one.code == "mostly_censored")
    assert finding.settings == {"fixed": None}


def test_correlated_noise_names_the_column_that_orders_it(single, rng):
    table = pd.DataFrame({"x": rng.normal(size=40), "y": rng.normal(size=40), "t": np.arange(40)})
    model = single(LINE, table, correlation="ar1(t)")
    (finding,) = (one for one in model.findings_ if one.code == "correlated_noise")
    assert finding.columns == ("t",)


def test_the_advice_of_a_loss_keeps_its_settings():
    assert Message(LOSSES["relative"].variance.remedy).settings == {"loss": "squared"}


def test_findings_about_censoring_list_the_censored_rows(single, grouped):
    few, many = ["<1", "<1", 2, 3, ">3.5", ">3.5"], ["<1", 1.1, 2, 3.1, 3.9, 5.2]
    table = pd.DataFrame({"g": [*"uuuuuuvvvvvv"], "x": [*range(6)] * 2, "y": many + few})
    table.index += 100

    def rows(model):
        return {one.code: one.rows for one in model.findings_ if "censored" in one.code}

    assert rows(single(LINE, table[:6])) == {"censored_readings": (100,)}
    assert rows(grouped(LINE, table, "g")) == {
        "censored_readings": (100, 106, 107, 110, 111),
        "mostly_censored": (106, 107, 110, 111),
    }
