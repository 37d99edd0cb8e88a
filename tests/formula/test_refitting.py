"""What is kept between fits, or worked out late, never carries over into another fit."""

import pickle

import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor

DECAY = "y = a*exp(-x/tau) + c"


def decay(rows, tau, end=10):
    x = np.linspace(0, end, rows)
    noise = np.random.default_rng(rows).normal(0, 0.05, rows)
    return pd.DataFrame({"x": x, "y": 3 * np.exp(-x / tau) + 0.5 + noise})


def late_figures(model):
    figures = (
        model.aic_,
        model.aicc_,
        model.bic_,
        model.fitted.percentiles,
        model.novelty_detector.ranges,
    )
    return (*figures, model.covariance_.tolist(), model.correlation_.tolist())


def test_a_second_fit_replaces_all_that_was_read_of_the_first():
    model, second = FormulaRegressor(DECAY).fit(decay(50, 2.5)), decay(80, 6, end=30)
    before = late_figures(model)
    after = late_figures(model.fit(second))
    assert after == late_figures(FormulaRegressor(DECAY).fit(second))
    assert all(old != new for old, new in zip(before, after, strict=True))
    assert late_figures(pickle.loads(pickle.dumps(model))) == after


def test_late_figures_are_of_the_rows_as_they_were():
    table = decay(50, 2.5)
    expected, model = late_figures(FormulaRegressor(DECAY).fit(table)), FormulaRegressor(DECAY)
    model.fit(table)
    table.iloc[:, :] = 1.0
    assert late_figures(model) == expected


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_one_fits_settings_do_not_reach_the_next_of_the_same_formula():
    table = decay(50, 2.5)
    free = FormulaRegressor(DECAY).fit(table).params_
    assert FormulaRegressor(DECAY, bounds={"tau": (0, 1)}).fit(table).params_["tau"] == 1
    assert FormulaRegressor(DECAY, fixed={"c": 0}).fit(table).params_["tau"] > free["tau"]
    assert FormulaRegressor(DECAY).fit(table).params_ == free


def test_the_last_step_on_a_large_table_needs_no_pass_to_check_it():
    table = decay(200_000, 2.5)
    x, y = table.to_numpy().T
    model = FormulaRegressor(DECAY, start={"a": 2, "tau": 2, "c": 0.1}).fit(table)
    a, tau, c = model.params_.values()
    jacobian = np.c_[np.exp(-x / tau), a * x / tau**2 * np.exp(-x / tau), np.ones(len(x))]
    residuals = y - a * np.exp(-x / tau) - c
    assert np.abs(np.linalg.lstsq(jacobian, residuals)[0]).max() < 1e-9
    errors = np.sqrt(np.diag(np.linalg.inv(jacobian.T @ jacobian)) * residuals.var(ddof=3))
    np.testing.assert_allclose([*model.stderr_.values()], errors, 1e-5)
