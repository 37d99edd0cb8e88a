import numpy as np
import pandas as pd
import pytest

from steadfit import FitWarning, FormulaRegressor, SteadfitError

X = np.linspace(1, 3, 12)


@pytest.mark.parametrize(
    "name", ["e", "E", "N", "S", "I", "gamma", "beta", "lambda", "µ", "温度", "exp", "if"]
)
def test_any_word_can_be_a_column(name):
    table = pd.DataFrame({name: X, "y": 3 * X**2})
    assert FormulaRegressor(f"y = a*{name}^2").fit(table).params_ == pytest.approx({"a": 3})


@pytest.mark.parametrize("name", ["CO(GT)", "dist, km", "a`b", "pi", "2x"])
def test_backticks_quote_any_name(name):
    escaped = name.replace("`", "``")
    table = pd.DataFrame({name: X, "y (m)": 3 * X})
    assert FormulaRegressor(f"`y (m)` = a*`{escaped}`").fit(table).params_ == pytest.approx(
        {"a": 3}
    )


def test_the_micro_sign_matches_the_greek_letter():
    table = pd.DataFrame({"\u00b5": X, "y": 3 * X})
    assert FormulaRegressor("y = a*\u03bc").fit(table).params_ == pytest.approx({"a": 3})


def test_letter_case_matters_on_the_right_but_not_on_the_left():
    table = pd.DataFrame({"t": X, "Rate": np.exp(-X / 2)})
    assert FormulaRegressor("rate = exp(-t/T)").fit(table).params_ == pytest.approx({"T": 2})


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("-x^2", -(X**2)),
        ("2^x^2", 2 ** (X**2)),
        ("ln(x) + log(x) + log10(x)", 2 * np.log(X) + np.log10(X)),
        ("arctan(x) + atan(x)*pi", np.arctan(X) * (1 + np.pi)),
        ("max(x, 2, 5 - 2*x)", np.maximum(np.maximum(X, 2), 5 - 2 * X)),
        ("where(1.5 < x <= 3, x, 7) + (x > 2)", np.where(X > 1.5, X, 7) + (X > 2)),
        ("sech(x) + cot(x)", 1 / np.cosh(X) + 1 / np.tan(X)),
    ],
)
def test_syntax_means_what_it_says(term, values, fitted):
    model = fitted(f"y = a*({term})", X, 2 * values)
    assert model.params_["a"] == pytest.approx(2, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y = a*(x", "never closed"),
        ("y = a x", "operator"),
        ("y = a*x = b", "single ="),
        ("a*x", "does not say what it predicts"),
        ("y = a*expp(x)", "Did you mean 'exp"),
        ("y = a(x + 1)", "write \\* before"),
        ("gaussian(y) = a*x", "takes 4 arguments"),
        ("y = where(x, a)", "takes 3 arguments"),
        ("y = a*x[0]", "may hold only"),
        ("y = a*x + 'b'", "may hold only"),
        ("y = __import__('os')", "no function"),
        ("y = a*x.real", "not allowed"),
        ("y = a*x + 9^9^9^9", "too large"),
        ("y = a*x + 1/0", "too large"),
        ("y = a*x + sqrt(-1)", "not a number"),
        ("y = " + "(" * 50 + "a*x" + ")" * 50, "limit"),
        ("y = a" + "+x" * 300, "limit"),
        ("y = a*x" + " " * 20_000, "limit"),
        ("y = 2*x", "no parameter"),
        ("z = a*x", "no column 'z'"),
        ("y = a*`q`", "no column 'q'"),
        ("y = a*t + b", "No name on the right side"),
        *((f"{left} = a*x", "cannot be inverted") for left in ("y^2", "abs(y)", "sin(y)", "y*y")),
        ("y + log(y) = a*x", "cannot be inverted"),
        ("log(y - 2) = a*x", "left side is not defined"),
        (3, "text or a function"),
    ],
)
def test_a_bad_formula_gets_its_reason(formula, message):
    y = None if isinstance(formula, str) else X
    with pytest.raises(SteadfitError, match=message):
        FormulaRegressor(formula).fit(pd.DataFrame({"x": X, "y": X}), y)


def test_the_limit_on_parameters():
    with pytest.raises(SteadfitError, match="the limit is 500") as caught:
        FormulaRegressor().fit(np.arange(1800).reshape(3, 600), np.arange(3))
    assert caught.value.settings == {"columns": None}


def test_a_left_side_that_cannot_be_inverted_names_its_line_and_column():
    with pytest.raises(SteadfitError, match=r"^Line 2: The left side") as caught:
        FormulaRegressor("u = a*x\ny^2 = u").fit(pd.DataFrame({"x": X, "y": X}))
    assert caught.value.columns == ("y",)


@pytest.mark.parametrize(
    ("left", "y"),
    [
        ("log(y)", np.exp(0.3 * X)),
        ("log10(2*y + 1)", (10 ** (0.3 * X) - 1) / 2),
        ("1/y", 1 / (0.3 * X)),
        ("sqrt(y)", (0.3 * X) ** 2),
        ("-y^3", -np.cbrt(0.3 * X)),
        ("log(y/(1-y))", 1 / (1 + np.exp(-0.3 * X))),
        ("log(y/x)", X * np.exp(0.3 * X)),
    ],
)
def test_predictions_undo_the_left_side(left, y, rng):
    table = pd.DataFrame({"x": X, "y": y * (1 + 1e-5 * rng.normal(size=len(X)))})
    model = FormulaRegressor(f"{left} = a*x").fit(table)
    assert model.params_["a"] == pytest.approx(0.3, rel=1e-4)
    np.testing.assert_allclose(model.predict(table[["x"]]), y, rtol=1e-4)
    lower, upper = model.predict_interval(table).T
    assert ((lower < model.predict(table)) & (model.predict(table) < upper)).all()
    np.testing.assert_allclose(upper, lower, rtol=1e-3)


@pytest.mark.parametrize(
    "right", ["Vm*cnoc/(K+cnoc)", "Vm*conc/(K+cnc)", "Vm*Conc/(K+Conc)", "a*conc + b*temperture"]
)
def test_a_misspelt_column_is_refused_with_a_suggestion(right):
    table = pd.DataFrame({"conc": X, "temperature": np.cos(X), "rate": X / (1 + X)})
    with pytest.raises(SteadfitError, match=r"Did you mean '(conc|temperature)'"):
        FormulaRegressor(f"rate = {right}").fit(table)


def test_a_misspelling_that_fits_is_a_warning_until_it_is_declared():
    table = pd.DataFrame({"x": X, "offset": X**2, "y": 2 * X + 1})
    with pytest.warns(FitWarning, match="Did you mean 'offset'"):
        FormulaRegressor("y = a*x + ofset").fit(table)
    assert not FormulaRegressor("y = a*x + ofset", start={"ofset": 1}).fit(table).findings_


def test_e_is_not_eulers_number(fitted, codes):
    assert "e_is_a_parameter" in codes(fitted("y = a*e^x", X, np.exp(X)), "note")
