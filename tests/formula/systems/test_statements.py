import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from steadfit import FormulaRegressor, SteadfitError, load

X = np.linspace(0.2, 3, 15)
TABLE = pd.DataFrame({"t": X, "A": np.exp(-X), "B": 1 - np.exp(-X)})


def test_a_definition_is_reported_with_its_error(single, decay):
    fit = single("k = 1/tau; y = a*exp(-k*x)", decay)
    direct = single("y = a*exp(-k*x)", decay)
    assert_allclose(fit.derived_["k"][:2], [direct.params_["k"], direct.stderr_["k"]], rtol=1e-6)


def test_a_model_is_read_from_a_file_with_comments(single, chain, rates, tmp_path):
    path, table = tmp_path / "model.txt", chain()
    lines = ["# A; then B", "dA/dt = -k1*A  # first", "", "dB/dt = k1*A", "   - k2*B", "A(0) = A0"]
    path.write_text("\r\n".join([*lines, "B(0) = 0;"]), encoding="utf-8-sig")
    single(path, table).save(tmp_path / "saved")
    path.unlink()
    assert load(tmp_path / "saved").params_ == pytest.approx(single(rates, table).params_)


@pytest.mark.parametrize(
    "text", ["y = a*x\n + b", "y =\n a*x + b", "y\n= (a*x\n) + b", "dy/dx = a*x + b"]
)
def test_text_of_one_statement_keeps_its_meaning(single, text):
    table = pd.DataFrame({"x": X, "y": 2 * X + 1, "dx": 3.0, "dy": 6 * X + 3})
    assert single(text, table).params_ == pytest.approx({"a": 2, "b": 1})


@pytest.mark.parametrize("text", ["k = 1/tau; c = exp(-k*t)", "dc/dt = -c/tau; c(0) = 1"])
def test_the_readings_may_come_apart_from_the_table(text):
    fit = FormulaRegressor(text).fit(TABLE[["t"]], TABLE["A"].to_numpy())
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(TABLE[["t"]]), TABLE["A"], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a = b*2\nb = a + k\nA = exp(-a*t)",
            r"Line \d: .* is circular: '[ab]' needs '[ab]' needs",
        ),
        ("A = B*k; B = A + t", "circular"),
        ("dA/dt = -k*A; dA/dt = k", "Statement 2: 'A' is defined twice"),
        ("dA/dt = -k*A; A = k", "'A' is defined twice"),
        ("dA/dTime = -k*A", "needs a time column 'Time'.* dA/d"),
        ("dA/dt = -k*A; dB/dx = A", "one time column"),
        ("da/dt = -k*a", "no response.* Did you mean 'A' for 'a'"),
        ("k = 2*h; c = exp(-k*t)", "no response"),
        ("dA/dt = -k*A; C(0) = 1", "Statement 2: .*'C', which has no rate"),
        ("dA/dt = -k*A; A(0) = 1; A(0) = 2", "two initial values"),
        ("dA/dt = -k*A; dB/dt = A; A(0) = 1; B(1) = 0", "different times"),
        ("dA/dt = -k*A; dB/dt = A; B(0) = A", "uses the state 'A'"),
        ("dA/dt = -k*A; A(1) = 1", "before the initial values"),
        ("dA/dt = -k*A\nA(0) = (1", "Line 2: .*never closed"),
        ("dA/dt = -k*A; A += 1", "does not say when"),
        ("dA/dt = -k*A; A += 1 at lag", "must be numbers"),
        ("dA/dt = -k*A; A += 1 every 1e-9", "limit of 10,000 doses"),
        ("; ".join(f"dy{i}/dt = k" for i in range(51)), "51 states, and the limit is 50"),
        ("; ".join(f"a{i + 1} = a{i} + a{i}" for i in range(99)) + "; A = a99*t", "limit"),
        ("A = k*t*1j", "complex value"),
        ("A = abs(erf(k*t*1j))", "cannot take a complex"),
        ("A = convolve(k, B)", "function of one column"),
        ("dC/dt = -k*C; A = convolve(C*t, B)", "function of one column"),
        ("dC/dt = -k*C; A = C*exp(-A)", "inside each other"),
        ("A = besselj(2, k*t)", "0 or 1"),
    ],
)
def test_bad_text_gets_its_place_and_its_reason(text, message):
    with pytest.raises(SteadfitError, match=message):
        FormulaRegressor(text).fit(TABLE)


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ("gamma(u)", special.gamma),
        ("lgamma(u)", special.gammaln),
        ("erfcx(u)", special.erfcx),
        ("normcdf(u)", special.ndtr),
        ("sinc(u - 1)", lambda u: np.sinc((u - 1) / np.pi)),
        ("lambertw(u - 0.55)", lambda u: special.lambertw(u - 0.55).real),
        ("lambertw(exp(99*u))", lambda u: special.wrightomega(99 * u)),
        ("besselj(1, u - 1)", lambda u: special.j1(u - 1)),
        *((f"{name}(u)", getattr(special, name)) for name in ("j0", "i0", "i1", "k0", "k1")),
        (
            "real(tanh(sqrt(1j*u))/sqrt(1j*u))",
            lambda u: (np.tanh((1j * u) ** 0.5) / (1j * u) ** 0.5).real,
        ),
        ("imag((1 + 1j*u)^-2 + (1j*u)^u)", lambda u: ((1 + 1j * u) ** -2 + (1j * u) ** u).imag),
        (
            "arg(conj(sin(u + 2j))*cos(u*1j + 1))",
            lambda u: np.angle(np.sin(u - 2j) * np.cos(u * 1j + 1)),
        ),
        ("abs(log(u - 3j) + tan(u + 1j))", lambda u: abs(np.log(u - 3j) + np.tan(u + 1j))),
    ],
)
def test_a_function_has_the_right_values_and_slope(single, call, function):
    table = pd.DataFrame({"x": X, "y": function(X)})
    fit = single(f"u = k*x; y = {call}", table, start={"k": 1}, search=False, sigma=1.0)
    assert_allclose(fit.predict(table), table["y"], rtol=1e-11, atol=1e-14)
    slopes = (function(X * (1 + 1e-6)) - function(X * (1 - 1e-6))) / 2e-6
    assert fit.stderr_["k"] == pytest.approx(1 / np.linalg.norm(slopes), rel=1e-6)


def test_each_response_has_its_own_noise_and_empty_cells(single, chain, closed, codes):
    table = chain(0.004, 0.1, rows=200)
    table.loc[::2, "A"] = table.loc[1::4, "B"] = np.nan
    fit = single(closed, table)
    found = fit.summary()["responses"]
    assert [found[name]["n_rows"] for name in "AB"] == [100, 150]
    assert [found[name]["noise"] for name in "AB"] == pytest.approx([0.004, 0.1], rel=0.2)
    known = single(closed, table, sigma={name: found[name]["noise"] for name in "AB"})
    assert fit.params_ == pytest.approx(known.params_, rel=1e-6)
    assert fit.stderr_ == pytest.approx(known.stderr_, rel=1e-3)
    assert_allclose([*fit.intervals().values()], [*known.intervals().values()], rtol=5e-4)
    widths = np.diff(fit.predict_interval(table)).mean(axis=0).ravel()
    assert widths == pytest.approx([4 * 0.004, 4 * 0.1], rel=0.2)
    assert fit.rss_ == pytest.approx(np.nansum((fit.predict(table) - table[["A", "B"]]) ** 2))
    assert not fit.findings_ or codes(fit, "note") == {"equivalent_solutions"}


def test_a_sigma_of_one_is_plain_least_squares(single, chain, closed):
    table = chain(0.01, 0.05)

    def curves(t, A0, k1, k2):
        first = np.exp(-k1 * t)
        return A0 * np.r_[first, k1 / (k1 - k2) * (np.exp(-k2 * t) - first)]

    values, covariance = optimize.curve_fit(curves, table.t, np.r_[table.A, table.B], [2, 1, 0.2])
    fit = single(closed, table, sigma=1)
    assert_allclose([*fit.params_.values()], values, rtol=1e-6)
    assert_allclose(fit.covariance_, covariance, rtol=1e-4)


def test_a_response_needs_only_its_own_columns(single):
    table = pd.DataFrame({"u": [*X, *X * np.nan], "v": [*X * np.nan, *X]})
    fit = single("p = k*u; q = k*v^2", table.assign(p=2 * table.u, q=2 * table.v**2))
    assert_allclose(fit.predict(table), np.c_[2 * table.u, 2 * table.v**2])
    assert fit.summary()["n_rows"] == 30


def test_a_state_that_is_nearly_a_column_is_noted(single, chain, rates, codes):
    table = chain()
    assert "unfitted_column" in codes(single(rates.replace("B", "b"), table), "note")
    assert "unfitted_column" not in codes(single(rates, table), "note")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"loss": "huber"}, {"loss": "auto"}, {"correlation": "ar1"}])
def test_other_kinds_of_noise_work_on_several_responses(single, chain, rates, settings):
    fit = single(rates, chain(0.005, 0.05, rows=80), **settings)
    assert fit.params_ == pytest.approx({"k1": 0.8, "k2": 0.25, "A0": 2}, rel=0.04)
    noise = [own["noise"] for own in fit.summary()["responses"].values()]
    assert noise[1] / noise[0] == pytest.approx(10, rel=0.5)
