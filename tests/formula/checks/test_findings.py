import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning, FormulaRegressor, SteadfitError

DECAY = "y = a*exp(-x/tau)"


def test_parameters_that_cannot_be_told_apart(rng):
    x = np.linspace(1, 9, 30)
    table = pd.DataFrame({"x": x, "y": 6 * x + 1 + 0.1 * rng.normal(size=30)})
    with pytest.warns(FitWarning, match="'a' and 'b' cannot be told apart"):
        model = FormulaRegressor("y = a*b*x + c").fit(table)
    line = FormulaRegressor("y = m*x + c").fit(table)
    assert np.isnan([model.stderr_["a"], model.stderr_["b"], model.derive("a/b").stderr]).all()
    assert model.stderr_["c"] == pytest.approx(line.stderr_["c"])
    assert model.derive("a*b") == pytest.approx(line.derive("m"))
    np.testing.assert_allclose(model.predict_interval(table), line.predict_interval(table))


@pytest.mark.parametrize(
    "term", ["0*b", "b*x - b*x", "where(x > 99, b, 0)", "x*(sin(b)^2 + cos(b)^2) - x"]
)
def test_a_parameter_with_no_effect(term, decay, fitted, codes):
    model, plain = (fitted(text, decay.x, decay.y) for text in (f"{DECAY} + {term}", DECAY))
    assert codes(model) == {"no_effect"}
    assert np.isnan(model.stderr_.pop("b"))
    assert model.stderr_ == pytest.approx(plain.stderr_)
    np.testing.assert_allclose(model.predict_interval(decay), plain.predict_interval(decay))


@pytest.mark.parametrize(("name", "bounds", "value"), [("tau", (0, 2), 2), ("a", (2.5, 9), 2.5)])
def test_a_parameter_at_a_bound(name, bounds, value, decay, fitted, codes):
    model = fitted(DECAY, decay.x, decay.y, bounds={name: bounds})
    assert "at_bound" in codes(model)
    assert model.params_[name] == value
    assert np.isnan(model.stderr_[name])
    held = fitted(DECAY, decay.x, decay.y, fixed={name: value})
    assert model.params_ == pytest.approx(held.params_, rel=1e-7)


def test_data_that_sets_no_limit(fitted, rng, codes):
    x = np.linspace(0.1, 1, 20)
    model = fitted("y = V*x/(K+x)", x, 100 * x / (100 + x) + 0.02 * rng.normal(size=20))
    assert codes(model) & {"poorly_determined", "confounded_parameters"}


def test_a_rate_that_is_truly_zero_is_no_fault(fitted, rng, codes):
    x = np.linspace(0, 1, 20)
    assert not codes(fitted("y = a*exp(k*x)", x, 1 + 0.01 * rng.normal(size=20)))


def test_a_different_fit_that_is_nearly_as_good(fitted, rng, codes):
    x = np.linspace(0, 10, 80)
    y = np.exp(-((x - 3) ** 2) * 4) + np.exp(-((x - 7) ** 2) * 4) + 0.01 * rng.normal(size=80)
    assert "rival_fit" in codes(fitted("y = a*exp(-4*(x-m)^2)", x, y))


@pytest.mark.parametrize("rows", [12, 500])
def test_a_pattern_in_the_residuals(rows, fitted, rng, codes):
    x = rng.permutation(np.linspace(0, 3, rows))
    y = x**2 + 0.1 * rng.normal(size=rows)
    assert codes(fitted("y = a*x + b", x, y)) == {"residual_pattern"}
    assert not codes(fitted("y = a*x^2 + b", x, y))


def test_a_faint_pattern_is_a_note(fitted, codes):
    x = np.linspace(0, 1, 30)
    assert codes(fitted("y = a*x + b", x, x + 1e-3 * x**2), "note") == {"slight_pattern"}


def test_noise_that_grows_with_the_curve(fitted, rng, codes):
    x = np.linspace(0, 10, 200)
    y = np.exp(-x / 3) * (1 + 0.1 * rng.normal(size=200))
    assert codes(fitted(DECAY, x, y, loss="squared")) == {"uneven_noise"}
    assert not fitted(DECAY, x, y).findings_
    assert not fitted(DECAY, x, y, loss="relative").findings_


def test_proportional_noise_is_not_taken_for_a_pattern(fitted, rng, codes):
    x = np.linspace(0, 10, 41)
    readings = np.exp(-x / 3) * (1 + 0.02 * rng.normal(size=(60, 41)))
    assert sum("residual_pattern" in codes(fitted(DECAY, x, y)) for y in readings) <= 1


def test_an_exact_fit_never_claims_an_error_of_zero(fitted):
    x = np.arange(9.0)
    for y in (0 * x, 0 * x + 3, 2 * x):
        assert 0 not in fitted("y = a*x + b", x, y).stderr_.values()


def test_a_rival_of_the_opposite_sign_is_only_a_note(fitted, rng, codes):
    x = np.geomspace(0.01, 100, 30)
    y = 1 / (1 + x**1.5) + 0.01 * rng.normal(size=30)
    model = fitted("y = d + a/(1+(x/c)^b)^g", x, y, start={"c": 1, "b": 1, "g": 1})
    assert model.params_["b"] > 0
    assert not codes(model)
    assert "mirror_fit" in codes(model, "note")


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_a_rival_of_cancelling_peaks_is_only_a_note_in_any_units(unit, fitted, codes):
    x = np.linspace(0, 100, 120)
    y = np.exp(-(((x - 46) / 6) ** 2)) + np.exp(-(((x - 53) / 6) ** 2)) + x / 200
    y += np.random.default_rng(1).normal(0, 0.02, len(x))
    model = fitted("y = a*exp(-((x-m)/w)^2) + b*exp(-((x-n)/v)^2) + s*x", x * unit, y)
    assert "rival_fit" not in codes(model)
    assert "mirror_fit" in codes(model, "note")


def test_no_convergence(decay, fitted, codes):
    model = fitted(DECAY, decay.x, decay.y, start={"tau": 0.05}, search=False, max_steps=1)
    assert "not_converged" in codes(model)


def test_rows_with_empty_cells_are_left_out_and_predict_nan(decay, codes):
    holed = decay.assign(note=np.nan)
    holed.loc[3, "x"] = holed.loc[[5, 6], "y"] = np.nan
    model = FormulaRegressor(DECAY).fit(holed)
    assert "3 of 41 rows" in model.findings_[0].message
    assert model.params_ == FormulaRegressor(DECAY).fit(decay.drop([3, 5, 6])).params_
    assert list(np.flatnonzero(np.isnan(model.predict(holed)))) == [3]


def test_prediction_outside_the_range(decay):
    model, beyond = FormulaRegressor(DECAY).fit(decay), pd.DataFrame({"x": [5, 20]})
    before = list(model.findings_)
    with pytest.warns(FitWarning, match="'x' is outside the range"):
        model.predict(beyond)
    with pytest.warns(FitWarning, match="unlike the training data"):
        assert list(model.predict_table(beyond).unfamiliar) == [False, True]
    assert model.findings_ == before


def test_as_many_parameters_as_rows(fitted, codes):
    model = fitted("y = a*x + b", [1, 2], [3, 5])
    assert codes(model) == {"no_degrees_of_freedom"}
    assert np.isnan(list(model.stderr_.values())).all()
    with pytest.raises(SteadfitError, match="2 parameters to fit, but the table has only 1"):
        fitted("y = a*x + b", [1], [3])


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("fault", ["constant", "empty", "wide", "text"])
def test_a_degenerate_table_gives_a_finite_linear_model_and_a_finding(fault, rng):
    table = pd.DataFrame(rng.normal(size=(8, 20 if fault == "wide" else 2))).add_prefix("c")
    table["odd"] = {"constant": 4.0, "empty": np.nan, "text": "word"}.get(fault, table.c0**2)
    model = FormulaRegressor().fit(table, 3 * table.c0)
    np.testing.assert_allclose(model.predict(table), 3 * table.c0, atol=1e-9)
    assert model.findings_
