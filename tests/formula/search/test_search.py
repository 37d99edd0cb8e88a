"""Finding the best fit in any units, and giving its terms in a known order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfit import FormulaRegressor, SteadfitError

DECAY = "y = a*exp(-x/tau)"
PEAKS = "y = " + " + ".join(f"a{i}*exp(-(x-m{i})^2/(2*s{i}^2))" for i in (1, 2, 3))
TWO_DECAYS = "y = a*exp(-x/t1) + b*exp(-x/t2)"
WAVE = "y = a*sin(2*pi*x/T + phi)"


def test_a_tiny_amplitude_with_bounds_at_zero(decay, fitted, codes):
    bounds = {"a": (0, None), "tau": (0, None)}
    model = fitted(DECAY, decay.x, decay.y * 2.5e-12, bounds=bounds)
    assert model.params_ == pytest.approx({"a": 5e-12, "tau": 3}, rel=0.01, abs=0)
    assert not codes(model)


@settings(max_examples=25)
@given(st.integers(-60, 60), st.integers(-60, 60))
def test_results_do_not_depend_on_the_units(x_power, y_power):
    x = np.linspace(0, 10, 41)
    y = np.exp(-x / 3) + 0.004 * np.random.default_rng(1).normal(size=41)
    plain = FormulaRegressor(DECAY).fit(x, y)
    units = {"a": 10.0**y_power, "tau": 10.0**x_power}
    scaled = FormulaRegressor(DECAY).fit(x * units["tau"], y * units["a"])
    for name, unit in units.items():
        assert scaled.params_[name] / unit == pytest.approx(plain.params_[name], rel=1e-8)
        assert scaled.stderr_[name] / unit == pytest.approx(plain.stderr_[name], rel=1e-7)
    assert scaled.findings_ == plain.findings_


def test_a_slow_decay_seen_late_on_an_offset(fitted, rng, codes):
    x = np.linspace(200, 5000, 41)
    model = fitted(f"{DECAY} + c", x, np.exp(-x / 900) + 5 + 0.004 * rng.normal(size=41))
    assert model.params_ == pytest.approx({"a": 1, "tau": 900, "c": 5}, rel=0.02)
    assert not codes(model)


def test_a_start_that_gives_nan(fitted, rng, codes):
    x = np.linspace(2, 10, 30)
    y = 3 * np.sqrt(x - 1.5) + 0.01 * rng.normal(size=30)
    model = fitted("y = a*sqrt(x-c)", x, y, start={"a": 1, "c": 5})
    assert model.params_ == pytest.approx({"a": 3, "c": 1.5}, rel=0.01)
    assert not codes(model)
    assert "search_took_over" in codes(model, "note")
    with pytest.raises(SteadfitError, match=r"not finite on every row at the start.*row 0"):
        fitted("y = a*sqrt(x-c)", x, y, start={"a": 1, "c": 5}, search=False)


def test_a_good_start_needs_no_search(decay, fitted):
    assert not fitted(DECAY, decay.x, decay.y, start={"a": 1, "tau": 1}).findings_


def test_a_formula_that_no_parameters_can_define(fitted):
    for formula in ("y = a*log(x) + b", "y = exp(a)*log(x)"):
        with pytest.raises(SteadfitError, match="row 0, x = -1"):
            fitted(formula, [-1, 2, 3, 4], [1, 2, 3, 4])


@pytest.mark.parametrize("right", ["top/(1+(x/e)^n)", "top - top/(1+(e/x)^n)"])
def test_a_hill_curve_with_a_zero_dose(right, fitted, rng, codes):
    x = np.r_[0, np.geomspace(0.01, 100, 20)]
    model = fitted(f"y = {right}", x, 4 / (1 + (x / 2) ** 0.8) + 0.01 * rng.normal(size=21))
    assert model.params_ == pytest.approx({"top": 4, "e": 2, "n": 0.8}, rel=0.02)
    assert not codes(model)


@pytest.mark.parametrize("period", [2.13, 2.5, 7.3, 61])
@pytest.mark.parametrize("start", [None, {"a": 1, "T": 50, "phi": 0}])
def test_a_sinusoid_gets_the_period_that_the_sampling_can_show(period, start, fitted, rng):
    x = np.arange(100.0)
    y = 2 * np.sin(2 * np.pi * x / period - 1) + 0.05 * rng.normal(size=100)
    model = fitted(WAVE, x, y, start=start)
    assert model.params_ == pytest.approx({"a": 2, "T": period, "phi": -1}, rel=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_squared_wave_has_aliases_twice_as_close(seed, fitted, rng):
    x = np.arange(80.0)
    y = np.sin(0.9 * x) ** 2 + 0.02 * rng.normal(size=80)
    model = fitted("y = a*sin(w*x)^2", x, y, random_state=seed)
    assert model.params_["w"] == pytest.approx(0.9, rel=1e-3)


def test_an_alias_is_kept_only_when_the_start_asks_for_it(fitted, rng):
    x = np.arange(100.0)
    y = np.sin(2 * np.pi * x / 0.9) + 0.01 * rng.normal(size=100)
    assert fitted(WAVE, x, y).params_["T"] == pytest.approx(9, rel=1e-3)
    asked = fitted(WAVE, x, y, start={"T": 0.9001, "phi": 0})
    assert asked.params_["T"] == pytest.approx(0.9, rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_three_overlapping_peaks_come_in_order_with_positive_widths(seed, fitted, rng, codes):
    x, truth = np.linspace(1000, 1100, 200), [(1, 1038, 4), (0.6, 1049, 5), (0.9, 1061, 4.5)]
    y = sum(a * np.exp(-((x - m) ** 2) / (2 * s**2)) for a, m, s in truth)
    model = fitted(PEAKS, x, y + 0.005 * rng.normal(size=200), random_state=seed)
    assert list(model.params_.values()) == pytest.approx(np.ravel(truth), abs=0.15)
    assert not codes(model)
    assert "equivalent_solutions" in codes(model, "note")


@pytest.mark.parametrize(
    ("start", "first"),
    [(None, 1), ({"t1": 900, "t2": 800}, 8), ({"t1": 0.01, "t2": 0.02}, 1), ({"a": 5, "b": 1}, 8)],
)
def test_like_terms_come_in_the_order_nearest_the_start(start, first, fitted, rng):
    x = np.linspace(0, 30, 100)
    y = np.exp(-x) + 4 * np.exp(-x / 8) + 0.001 * rng.normal(size=100)
    assert fitted(TWO_DECAYS, x, y, start=start).params_["t1"] == pytest.approx(first, rel=0.01)


@pytest.mark.parametrize(("start", "width"), [(None, 2), ({"s": -100}, -2)])
def test_a_free_sign_follows_the_start(start, width, fitted):
    x = np.linspace(-9, 9, 50)
    model = fitted("y = a*exp(-(x/s)^2)", x, np.exp(-((x / 2) ** 2)), start=start)
    assert model.params_["s"] == pytest.approx(width)


@pytest.mark.parametrize("slope", [1.3, -1.3])
def test_the_top_of_a_sigmoid_is_above_its_bottom(slope, fitted):
    x = np.linspace(-9, -3, 25)
    y = 10 + 80 / (1 + 10 ** ((-6 - x) * slope))
    model = fitted("y = bottom + (top-bottom)/(1+10^((mid-x)*h))", x, y)
    assert model.params_ == pytest.approx({"bottom": 10, "top": 90, "mid": -6, "h": slope})


def test_a_jump_is_placed_between_the_right_rows(fitted, rng, codes):
    x = np.arange(1500.0)
    y = np.where(x < 811.5, 1, 3) + 0.1 * rng.normal(size=len(x))
    model = fitted("y = where(x < x0, a, b)", x, y)
    assert 811 < model.params_["x0"] <= 812
    assert np.isnan(model.stderr_["x0"])
    assert not codes(model)
    assert "threshold" in codes(model, "note")


@pytest.mark.parametrize(
    ("right", "truth"),
    [
        ("c0/(1+k*c0*x)", {"c0": 5e5, "k": 2e-6}),
        ("4*e*((s/x)^12 - (s/x)^6)", {"e": 1e-21, "s": 1.02}),
        ("exp(lnA - E/x)", {"lnA": 30, "E": 9}),
        ("K/(1+(K-N0)/N0*exp(-r*x))", {"K": 1e9, "N0": 1e6, "r": 2}),
        ("a*cos(u*x)*cos(w*x)", {"a": 3, "u": 2, "w": 31}),
        ("a*(Tc-x)^beta", {"a": 7, "Tc": 6.1, "beta": 0.33}),
        ("a*r^x", {"a": 1e-4, "r": 0.3}),
        ("a*(f*exp(-x/u) + (1-f)*exp(-x/v))", {"a": 80, "f": 0.7, "u": 0.5, "v": 4}),
    ],
)
def test_each_kind_of_role_is_found(right, truth, fitted):
    x = np.linspace(1, 6, 200)
    y = fitted(f"y = {right}", x, x, fixed=truth).predict(x)
    assert fitted(f"y = {right}", x, y).params_ == pytest.approx(truth, rel=1e-6, abs=0)


def test_a_start_finds_what_is_too_narrow_for_a_sample(fitted, rng):
    x = np.arange(400_000.0)
    y = np.exp(-(((x - 123_456) / 3) ** 2)) + 0.02 * rng.normal(size=len(x))
    model = fitted("y = a*exp(-((x-m)/w)^2)", x, y, start={"a": 1, "m": 123_455, "w": 4})
    assert model.params_ == pytest.approx({"a": 1, "m": 123_456, "w": 3}, abs=0.15)


def test_several_columns(rng):
    s, i = rng.uniform(0, 1e-3, 60), rng.uniform(0, 5e4, 60)
    y = 7 * s / (2e-4 * (1 + i / 1e4) + s)
    model = FormulaRegressor("v = V*s/(Km*(1+i/Ki) + s)").fit({"s": s, "i": i, "v": y})
    assert model.params_ == pytest.approx({"V": 7, "Km": 2e-4, "Ki": 1e4})


def test_row_order_and_thread_count_change_nothing(fitted, rng):
    x = np.linspace(0, 30, 5000)
    y = np.exp(-x) + 4 * np.exp(-x / 8) + 0.01 * rng.normal(size=len(x))
    one, two = (fitted(TWO_DECAYS, x, y, n_jobs=jobs) for jobs in (1, 2))
    assert one.params_ == two.params_
    order = rng.permutation(len(x))
    assert fitted(TWO_DECAYS, x[order], y[order]).params_ == pytest.approx(one.params_, rel=1e-8)


def test_a_large_table_is_fitted_on_every_row(fitted, rng):
    x = rng.exponential(1, 150_000) + 1
    y = 2 * np.sqrt(x - 0.99999) + 0.001 * rng.normal(size=len(x))
    model = fitted("y = a*sqrt(x-c)", x, y)
    a, c = model.params_.values()
    jacobian = np.c_[np.sqrt(x - c), -a / 2 / np.sqrt(x - c)]
    step, (rss,), *_ = np.linalg.lstsq(jacobian, y - a * np.sqrt(x - c))
    errors = np.sqrt(np.diag(np.linalg.inv(jacobian.T @ jacobian)) * rss / (len(x) - 2))
    assert (np.abs(step) < 1e-4 * errors).all()
    assert list(model.stderr_.values()) == pytest.approx(errors, rel=1e-6)
