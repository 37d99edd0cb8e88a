"""Implicit, complex and convolved models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from steadfit import SteadfitError, load


def test_an_implicit_equation_gives_what_its_explicit_form_does(single, rng, tmp_path):
    x = np.linspace(0.1, 5, 30)
    table = pd.DataFrame({"x": x, "y": special.lambertw(6 * x).real / 2 + rng.normal(0, 0.01, 30)})
    explicit = single("y = lambertw(a*b*x)/b", table)
    single("u = b*y; y = a*x*exp(-u)", table).save(tmp_path / "model")
    implicit = load(tmp_path / "model")
    assert implicit.params_ == pytest.approx(explicit.params_, rel=1e-7)
    assert implicit.stderr_ == pytest.approx(explicit.stderr_, rel=1e-6)
    assert_allclose(implicit.predict_interval(table[["x"]]), explicit.predict_interval(table), 1e-6)
    assert not [finding for finding in implicit.findings_ if finding.severity == "warning"]


def test_colebrooks_equation(single, warned):
    Re = np.geomspace(4e3, 1e8, 30)
    f = optimize.fixed_point(
        lambda f: (2 * np.log10(1e-4 + 2.51 / Re / f**0.5)) ** -2, Re * 0 + 0.02
    )
    table = pd.DataFrame({"Re": Re, "f": f})
    fit = single("1/sqrt(f) = -2*log10(e + b/(Re*sqrt(f)))", table)
    assert fit.params_ == pytest.approx({"e": 1e-4, "b": 2.51}, rel=1e-6)
    assert_allclose(fit.predict(table[["Re"]]), f, rtol=1e-7)
    assert not warned(fit)


@pytest.mark.parametrize(("T", "codes"), [(350, set()), (270, {"several_roots"})])
def test_van_der_waals_has_three_roots_below_its_critical_point(single, warned, rng, T, codes):
    V = np.geomspace(0.3, 3, 25)
    table = pd.DataFrame({"P": 0.08314 * T / (V - 0.0427) - 3.64 / V**2, "T": T})
    table["V"] = V + rng.normal(0, 1e-5, 25)
    fit = single("R = 0.08314; (P + a/V^2)*(V - b) = R*T", table)
    assert fit.params_ == pytest.approx({"a": 3.64, "b": 0.0427}, rel=0.01)
    assert warned(fit) == codes


def test_an_impedance_is_fitted_in_both_parts(single, rng):
    w = np.geomspace(1, 1e6, 40)
    z = 20 + 1 / (1j * w * 2e-5 + 1 / 250) + rng.normal(0, 0.5, 40) + 0.5j * rng.normal(size=40)
    table = pd.DataFrame({"w": w, "re": z.real, "im": z.imag})
    fit = single("Z = R + 1/(1j*w*C + 1/Rp); re = real(Z); im = imag(Z)", table)
    by_hand = single("u = w*Rp*C; re = R + Rp/(1 + u^2); im = -u*Rp/(1 + u^2)", table)
    assert fit.params_ == pytest.approx({"R": 20, "C": 2e-5, "Rp": 250}, rel=0.02)
    assert fit.stderr_ == pytest.approx(by_hand.stderr_, rel=1e-4)


@pytest.fixture
def flash():
    """A lifetime of 2 behind a Gaussian response that came 0.07 late, by the exact integral."""
    t = np.linspace(0, 20, 400)
    y = 500 * 2 * stats.exponnorm.pdf(t, 2 / 0.3, 3.07, 0.3) + 4
    return pd.DataFrame({"t": t, "irf": 1e4 * stats.norm.pdf(t, 3, 0.3), "y": y})


def test_a_convolution_finds_the_lifetime_and_the_shift(single, flash):
    shuffled = flash.sample(frac=1, random_state=0)
    fit = single("y = convolve(a*exp(-t/tau), irf) + b", shuffled)
    assert fit.params_ == pytest.approx({"a": 500, "tau": 2, "shift": 0.07, "b": 4}, rel=5e-3)
    assert_allclose(fit.predict(flash), flash["y"], atol=0.3)
    with pytest.raises(SteadfitError, match=r"evenly spaced.*`fit_range=`"):
        fit.predict(flash.drop(index=range(50, 60)))


def test_a_range_limits_the_rows_but_not_the_grid(single, flash, rng, tmp_path):
    flash["y"] = rng.poisson(flash["y"]) + 300 * (flash["t"] < 3.2)
    text = "y = convolve(a*exp(-t/tau), irf) + b"
    single(text, flash, loss="poisson", fit_range={"t": (3.2, None)}).save(tmp_path / "model")
    fit = load(tmp_path / "model")
    assert fit.summary()["n_rows"] == (flash["t"] >= 3.2).sum()
    assert fit.params_["tau"] == pytest.approx(2, abs=3 * fit.stderr_["tau"])
    assert fit.params_["shift"] == pytest.approx(0.07, abs=3 * fit.stderr_["shift"])
    assert not fit.findings_
