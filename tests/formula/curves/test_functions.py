"""A Python function in place of text."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

from steadfit import FormulaRegressor, SteadfitError, report

DECAY = "y = a*exp(-x/tau)"


def traceable(x, a, tau):
    result = np.exp(-x / tau)
    result *= a
    return result


def opaque(x, a, tau):
    return a * np.exp(-np.asarray(x) / tau)


def scalar_maths(x, a, *, tau=1.0):
    return [a * math.exp(-value / tau) for value in x]


@pytest.mark.parametrize("function", [traceable, opaque, scalar_maths])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_a_function_gives_what_its_text_does(function, unit, decay, fitted):
    x, y = decay.x * unit, decay.y / unit
    model, text = fitted(function, x, y), fitted(DECAY, x, y)
    assert model.params_ == pytest.approx(text.params_, rel=1e-7, abs=0)
    assert model.stderr_ == pytest.approx(text.stderr_, rel=1e-6, abs=0)
    assert model.intervals()["tau"] == pytest.approx(text.intervals()["tau"], rel=1e-5, abs=0)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict_interval(x), text.predict_interval(x), rtol=1e-5)


def test_an_opaque_peak_far_along_the_axis(fitted, rng):
    x = np.linspace(5000, 5040, 120)
    y = 3 * np.exp(-(((x - 5012) / 2) ** 2)) + 1 + 0.02 * rng.normal(size=120)
    model = fitted(lambda x, a, m, s, c: a * np.exp(-(((np.array(x) - m) / s) ** 2)) + c, x, y)
    text = fitted("y = a*exp(-((x-m)/s)^2) + c", x, y)
    assert model.params_ == pytest.approx(text.params_, rel=1e-7)
    assert model.stderr_ == pytest.approx(text.stderr_, rel=1e-5)


def test_a_function_that_needs_all_its_rows(fitted):
    x = np.linspace(0, 5, 3000)

    def area(x, a, k):
        return a * integrate.cumulative_trapezoid(np.exp(-k * x), x, initial=0)

    assert fitted(area, x, area(x, 2, 0.7)).params_ == pytest.approx({"a": 2, "k": 0.7})


def test_arguments_take_columns_by_name_or_the_first_takes_them_all(rng):
    table = pd.DataFrame(rng.uniform(1, 2, (30, 2)), columns=["u", "v"])
    y = 3 * table.u / table.v**2
    for function in (lambda a, v, n, u: a * u / v**n, lambda X, a, n: a * X[:, 0] / X[:, 1] ** n):
        assert FormulaRegressor(function).fit(table, y).params_ == pytest.approx({"a": 3, "n": 2})


def test_confounded_parameters_are_seen_through_numerical_derivatives(decay, fitted, codes):
    model = fitted(lambda x, a, b, k: a * np.exp(b - k * np.array(x)), decay.x, decay.y)
    assert "confounded_parameters" in codes(model)


def test_the_functions_own_error_reaches_the_user(decay, fitted):
    calls = []

    def failing(x, a, tau):
        calls.append(1)
        return opaque(x, a, tau) if len(calls) < 200 else {}["missing"]

    with pytest.raises(KeyError, match="missing"):
        fitted(failing, decay.x, decay.y)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, *p: x, "name each argument"),
        (lambda x, a: np.ones(2), "one real number for each"),
    ],
)
def test_a_function_of_the_wrong_form(function, message, decay, fitted):
    with pytest.raises(SteadfitError, match=message):
        fitted(function, decay.x, decay.y)


def test_a_function_refuses_to_be_saved(decay, fitted, tmp_path):
    with pytest.raises(SteadfitError, match="function"):
        fitted(traceable, decay.x, decay.y).save(tmp_path / "model")


def moving_sum(x, a, k):
    return a * np.convolve(np.exp(-k * x), np.ones(4))[: len(x)]


@pytest.mark.parametrize("hole", ["reading", "weight"])
def test_a_function_sees_the_rows_that_are_not_fitted(hole, grouped):
    x = np.linspace(0, 5, 40)
    table = pd.DataFrame({"x": x, "y": moving_sum(x, 6000, 0.7), "w": 1.0})
    table.loc[[2, 9, 10], "y" if hole == "reading" else "w"] = np.nan if hole == "reading" else 0
    model = FormulaRegressor(moving_sum).fit(table, "y", "w")
    assert model.params_ == pytest.approx({"a": 6000, "k": 0.7})
    (curve,) = (
        line
        for line in report.figures(model, table)["fit"].axes[0].lines
        if line.get_label() == "fitted curve"
    )
    np.testing.assert_allclose(curve.get_xydata(), np.c_[x, moving_sum(x, 6000, 0.7)])
    both = pd.concat([table.assign(g=0), table.assign(g=1)]).sort_values("x", kind="stable")
    found = grouped(moving_sum, both, "g", y="y", sample_weight="w").table
    np.testing.assert_allclose(found[["a", "k"]], [[6000, 0.7]] * 2)


@pytest.mark.parametrize("search", [True, False])
def test_a_function_is_called_only_with_sane_values(search, decay, fitted):
    seen = []

    def watched(x, a, tau, idle):
        values = opaque(x, a, tau)
        seen.append((a, tau, idle))
        return values

    start, bounds = {"a": 1, "tau": 2, "idle": 5}, {"a": (0, 10), "tau": (0.1, 50)}
    model = fitted(watched, decay.x, decay.y, start=start, bounds=bounds, search=search)
    model.intervals()
    a, tau, idle = np.transpose(seen)
    assert model.params_["tau"] == pytest.approx(3, rel=0.02)
    assert 0 <= a.min() <= a.max() <= 10
    assert 0.1 <= tau.min() <= tau.max() <= 50
    assert np.abs(idle).max() < (1e9 if search else 100)
