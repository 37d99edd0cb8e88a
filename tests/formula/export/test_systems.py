"""Each kind of system is run from its export, and must give the model's own numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfit import FormulaRegressor, SteadfitError
from steadfit.core.findings import quietly
from steadfit.formula.export import WRITERS, Program

NAN = np.nan
ROWS = pd.DataFrame(
    {
        "t": [60, 1, 51, 8, 53, 8, 30, 0, 55, NAN],
        "amt": [NAN, 5, 0, 2, NAN, 3, NAN, NAN, 0, NAN],
        "u": [NAN, 1, 4, NAN, 2, 3, NAN, NAN, 1, 7],
    }
)
CHAIN = "; ".join(f"dA{i}/dt = k*(A{i - 1} - A{i}); A{i}(0) = 0" for i in range(2, 21))
RATES = {
    "infusion": "dy/dt = where(t > 50, where(t < 52, 10, 0), 0) - k*y; y(0) = 0",
    "moving pulse": "dy/dt = where(100*k < t < 100*k + 0.1, 10, 0) - k*y; y(0) = 0",
    "lag": "r = where(t > 30*k, G, 0); dG/dt = -r; dy/dt = r - k*y; G(0) = 9; y(0) = 0",
    "threshold": "dx/dt = k; dy/dt = where(x > 2, 1e-9, 0) - k*y; x(0) = 0; y(0) = 0",
    "high threshold": "dx/dt = k; dy/dt = where(x > 2, 10, 0) - k*y; x(0) = 0; y(0) = 0",
    "input with gaps": "dx/dt = k*(u - x); x(0) = u; y = x + u",
    "steps": "dx/dt = k*(u - x); x(0) = u; y = x + u; x += u at 20; interpolation(u) = previous",
    "steps ahead": "dx/dt = k*(u - x); x(0) = u; y = x + u; x += u at 8; interpolation(u) = next",
    "a test of steps": "dy/dt = where(u > 2, t, 0) - k*y; y(0) = 0; interpolation(u) = previous",
    "doses by row": "dy/dt = -k*y; y(0) = 0; y += 2*amt*u; y += u at 20",
    "a dose with a covariate": "dy/dt = -k*y; y(0) = 0; y += amt*exp(u) + amt",
    "periodic pulse": "dy/dt = where(sin(t/5) > 0.9999, 10, 0) - k*y; y(0) = 0",
    "pulse of a parameter": "dy/dt = where(sin(2*k*t) > 0.9999, 10, 0) - k*y; y(0) = 0",
    "pulse of an input": "dy/dt = where(2 < u < 2 + k/10, 10, 0) - k*y; y(0) = 0",
    "pulse of a state": "dx/dt = k; dy/dt = where(2 < x < 2.01, 9, 0) - k*y; x(0) = 0; y(0) = 0",
    "smooth pulse": "dy/dt = exp(-((t - 20)/k)^2) - k*y; y(0) = 0",
    "a state that runs out": "dy/dt = where(y > 0, -k, 0); y(0) = 2",
    "repeated doses": "dy/dt = -k*y; y(1) = 1; y += 3 every 7 until 40; y += 1 at 2, 8 every 25",
    "long chain": f"dA1/dt = -k*A1; A1(0) = 1e-12; {CHAIN}; y = A20",
    "stiff, in mixed units": "dx/dt = 1e4*(1e9 - x); dy/dt = 1e-20*x - k*y; x(0) = 0; y(0) = 0",
    "blow-up": "dy/dt = k*y^2; y(0) = 0.25",
}


def exported(model, rows):
    scope = {}
    exec(WRITERS["python"](Program.of(model)), scope)
    return scope["predict"](*(rows[name].to_numpy() for name in scope["COLUMNS"]))


@quietly()
def assert_agrees(text, training, rows, **fixed):
    model = FormulaRegressor(text, fixed=fixed).fit(training)
    expected = model.predict(rows)
    assert np.nanmax(np.abs(expected)) > 0
    assert_allclose(exported(model, rows), expected, 1e-6, 1e-9 * np.nanmax(np.abs(expected)))
    return expected


@pytest.mark.parametrize("kind", RATES)
def test_rate_equations(kind):
    training = pd.DataFrame({"t": [1, 2, 3], "amt": 1, "u": 1, "y": 1})
    rows = ROWS.assign(amt=ROWS["amt"].mask(ROWS["u"].isna()))
    values = assert_agrees(RATES[kind], training, rows, k=0.1)
    assert np.isnan(values).sum() == {"blow-up": 5, "repeated doses": 2}.get(kind, 1)


def test_a_periodic_pulse_is_not_stepped_over():
    text, rows = RATES["periodic pulse"], pd.DataFrame({"t": [60.0], "y": 1.0})
    middles, half = 5 * np.pi * np.array([0.5, 2.5]), 5 * np.arccos(0.9999)
    exact = 200 * np.sinh(0.1 * half) * np.exp(-0.1 * (60 - middles)).sum()
    assert_allclose(assert_agrees(text, rows, rows, k=0.1), exact, 1e-6)


def test_a_dose_that_is_a_sum_of_columns():
    assert_agrees("dy/dt = -k*y; y(0) = 0; y += amt + u", ROWS[:-1].assign(y=1), ROWS[:-1], k=0.1)


def test_the_export_asks_for_the_doses(single):
    rows = pd.DataFrame({"t": [0.0, 1, 2], "amt": [8, 0, 0], "y": [8, 4, 2.1]})
    with pytest.raises(ValueError, match="no dose"):
        exported(single("dy/dt = -k*y; y(0) = 0; y += amt", rows), rows[1:])


@pytest.mark.parametrize(
    ("text", "fitted_input", "late"),
    [
        ("dy/dt = k*(u - y)", "t", "rows"),
        ("dy/dt = k*(u - y)", "0*t + 1", "rows"),
        ("dy/dt = k*(u - y)", "t", "cells"),
        ("y = convolve(exp(-k*t), u, 0)", "t", "rows"),
    ],
)
@quietly()
def test_the_export_refuses_a_late_input_as_the_model_does(text, fitted_input, late):
    table = pd.DataFrame({"t": np.arange(20.0), "u": np.arange(20.0), "y": 1.0})
    model = FormulaRegressor(text, fixed={"k": 1}).fit(table.assign(u=table.eval(fitted_input)))
    rows = table[5:] if late == "rows" else table.assign(u=table["u"][5:])
    with pytest.raises(SteadfitError, match="depends on it from 0"):
        model.predict(rows)
    with pytest.raises(ValueError, match=r"later than the fit|no value until 5"):
        exported(model, rows)


def test_each_group_of_an_export_has_its_own_first_time(grouped):
    t = np.arange(20.0)
    rows = pd.DataFrame({"run": np.repeat(["a", "b"], 10), "t": t, "u": t, "y": np.sqrt(t)})
    model, scope = grouped("dy/dt = k*(u - y)", rows, "run", fixed={"k": 0.1}), {}
    exec(WRITERS["python"](Program.of(model)), scope)
    assert_allclose(scope["predict"]("b", t[10:], t[10:]), model.predict(rows[10:]), 1e-6)
    with pytest.raises(ValueError, match="later than the fit"):
        scope["predict"]("a", t[10:], t[10:])


def test_colebrooks_equation():
    rows = pd.DataFrame({"Re": [*np.geomspace(10, 1e8, 30), NAN], "f": 0.03})
    text = "1/sqrt(f) = -2*log10(e/3.7 + b/(Re*sqrt(f)))"
    assert np.isfinite(assert_agrees(text, rows, rows, e=1e-5, b=2.51)[:-1]).all()


def test_of_several_roots_the_export_takes_the_models():
    rows = pd.DataFrame({"P": np.linspace(5, 90, 25), "V": 0.5})
    assert_agrees("(P + a/V^2)*(V - b) = 0.08314*270", rows, rows, a=3.64, b=0.0427)


def test_an_equation_with_no_root_gives_nan():
    rows = pd.DataFrame({"x": [4.0, 1, -1], "y": 1})
    assert np.isnan(assert_agrees("y^2 + y = a*x + y^2/2", rows[:2], rows, a=1)[2])


@pytest.mark.parametrize("n_rows", [200, 3000], ids=["direct", "by FFT"])
def test_a_convolution(n_rows, rng):
    t = rng.permutation(np.linspace(0, 20, n_rows))
    rows = pd.DataFrame({"t": t, "irf": np.exp(-((t - 3) ** 2)), "y": 1.0})
    assert_agrees("y = convolve(a*exp(-t/tau), irf)", rows, rows, a=5, tau=2, shift=0.07)


def test_the_export_states_the_time_of_an_initial_value(single):
    t = np.linspace(11, 21, 11)
    model = single("dA/dt = -k*A", pd.DataFrame({"t": t, "A": 100 * np.exp(-0.1 * t)}))
    assert "INITIAL_TIME = 11.0  # The time of 'A0'." in WRITERS["python"](Program.of(model))
    assert_allclose(exported(model, pd.DataFrame({"t": [10, 15]})), [NAN, 100 * np.exp(-1.5)], 1e-6)


def test_groups_with_several_responses(grouped):
    t = np.tile(np.arange(6.0), 2)
    rows = pd.DataFrame({"run": np.repeat(["a", "b"], 6), "t": t, "amt": np.where(t, NAN, 2)})
    rows = rows.assign(A=np.repeat([3, 5], 6) * np.exp(-t), B=np.sqrt(t))
    model = grouped("dA/dt = -k*A; dB/dt = k*A; B(0) = 0; A += amt", rows, "run", sigma=1)
    scope = {}
    exec(WRITERS["python"](Program.of(model)), scope)
    assert_allclose(scope["predict"]("b", t[6:], rows["amt"][6:]), model.predict(rows[6:]), 1e-6)
