import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from steadfit import FormulaRegressor, SteadfitError

DECAY = "y = a*exp(-x/tau)"


def model_of(x, a, tau):
    return a * np.exp(-x / tau)


def test_a_line_whose_intercept_is_zero_has_the_textbook_errors_and_bands(rng, fitted):
    x = np.arange(1.0, 21)
    noise = rng.normal(size=20)
    y = 2 * x + noise - np.polyval(np.polyfit(x, noise, 1), x)
    line = stats.linregress(x, y)
    for formula in ("y = a*x + b", lambda x, a, b: np.polyval([a, b], np.asarray(x))):
        model = fitted(formula, x, y)
        assert model.stderr_ == pytest.approx({"a": line.stderr, "b": line.intercept_stderr})
        leverage = 1 / 20 + (x - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
        for kind, extra in [("confidence", 0), ("prediction", 1)]:
            reach = stats.t.ppf(0.95, 18) * np.sqrt(model.rss_ / 18 * (leverage + extra))
            band = model.predict_interval(x, 0.9, kind)
            np.testing.assert_allclose(band, np.c_[2 * x - reach, 2 * x + reach], atol=1e-9)


@pytest.mark.parametrize("absolute", [True, False])
@pytest.mark.parametrize("way", ["column", "values"])
def test_sigma_agrees_with_scipy(absolute, way, rng):
    x = np.linspace(0, 10, 40)
    sigma = 0.01 + 0.004 * x
    table = pd.DataFrame({"x": x, "y": model_of(x, 2, 3) + sigma * rng.normal(size=40), "s": sigma})
    params, covariance = optimize.curve_fit(model_of, x, table.y, [2, 3], sigma, absolute)
    if way == "column":
        model = FormulaRegressor(DECAY, sigma="s", absolute_sigma=absolute).fit(table)
    else:
        model = FormulaRegressor(DECAY, absolute_sigma=absolute).fit(table, sigma=sigma)
    assert list(model.params_.values()) == pytest.approx(params)
    np.testing.assert_allclose(model.covariance_, covariance, rtol=1e-5)
    assert model.rss_ == pytest.approx(np.sum((table.y - model.predict(table)) ** 2))
    widths = np.ptp(model.predict_interval(table, sigma=sigma if way == "values" else None), axis=1)
    np.testing.assert_allclose(widths, 4 * sigma, rtol=0.35)


def test_chi_square_and_a_misfit(decay, fitted, codes):
    right = fitted(DECAY, decay.x, decay.y, sigma=0.008)
    summary = right.summary()
    assert summary["chi2"] == pytest.approx(right.rss_ / 0.008**2)
    assert summary["p_value"] == pytest.approx(stats.chi2.sf(summary["chi2"], summary["dof"]))
    assert not right.findings_
    assert codes(fitted(DECAY, decay.x, decay.y, sigma=0.002, loss="squared")) == {"misfit"}
    assert codes(fitted(DECAY, decay.x, decay.y, sigma=0.002), "note") == {"misfit"}
    assert codes(fitted(DECAY, decay.x, decay.y, sigma=0.08), "note") == {"sigma_too_large"}


def test_sigma_is_in_the_targets_units_whatever_the_left_side(rng):
    x = np.linspace(0, 10, 40)
    y = model_of(x, 2, 3) * (1 + 0.001 * rng.normal(size=40))
    table = pd.DataFrame({"x": x, "y": y, "s": 0.001 * y})
    plain = FormulaRegressor(DECAY, sigma="s").fit(table)
    logged = FormulaRegressor("log(y) = log(a) - x/tau", sigma="s").fit(table)
    assert logged.stderr_ == pytest.approx(plain.stderr_, rel=0.01)
    assert logged.aic_ == pytest.approx(plain.aic_, abs=0.1)


def test_profile_intervals_end_where_the_f_test_does(rng, fitted):
    x = np.linspace(0, 4, 12)
    y = model_of(x, 2, 3) + 0.2 * rng.normal(size=12)
    model = fitted(DECAY, x, y)
    for name, ends in model.intervals(0.9).items():
        for end in ends:
            rise = fitted(DECAY, x, y, fixed={name: end}).rss_ / model.rss_ - 1
            assert 10 * rise == pytest.approx(stats.f.ppf(0.9, 1, 10), rel=1e-3)
    lower, upper = model.intervals()["tau"]
    assert upper - model.params_["tau"] > 1.2 * (model.params_["tau"] - lower)
    assert np.mean(model.intervals(method="linear")["tau"]) == pytest.approx(model.params_["tau"])


def test_a_derived_quantity_matches_a_fit_of_that_quantity(decay):
    model = FormulaRegressor(DECAY, derived={"half": "log(2)*tau", "area": "a*tau"}).fit(decay)
    direct = FormulaRegressor("y = area/(half/log(2))*2^(-x/half)").fit(decay)
    for name, quantity in model.derived_.items():
        assert quantity[:2] == pytest.approx((direct.params_[name], direct.stderr_[name]))
    with pytest.raises(SteadfitError, match="Did you mean 'tau'"):
        model.derive("2*taux")


def test_information_criteria(decay):
    model = FormulaRegressor(DECAY).fit(decay)
    deviance = -2 * stats.norm.logpdf(decay.y, model.predict(decay), np.sqrt(model.rss_ / 41)).sum()
    expected = deviance + 6, deviance + 6 + 24 / 37, deviance + 3 * np.log(41)
    assert (model.aic_, model.aicc_, model.bic_) == pytest.approx(expected)


def test_a_fixed_parameter_has_no_error_and_costs_no_degree_of_freedom(decay):
    model = FormulaRegressor(DECAY, fixed={"a": 2}).fit(decay)
    written = FormulaRegressor("y = 2*exp(-x/tau)").fit(decay)
    assert model.params_ == pytest.approx({"a": 2} | written.params_)
    assert model.stderr_ == pytest.approx({"a": 0} | written.stderr_)
    assert model.covariance_.shape == (2, 2)
    everything = FormulaRegressor(DECAY, fixed=model.params_).fit(decay)
    assert everything.rss_ == pytest.approx(model.rss_)
    assert np.isfinite(everything.predict_interval(decay)).all()


@pytest.mark.slow
def test_intervals_and_bands_cover_and_healthy_fits_are_quiet(fitted, codes, rng):
    x, truth, trials = np.linspace(0, 10, 15), {"a": 2, "tau": 3}, 300
    curve, hits, warned = model_of(x, **truth), [], 0
    for _ in range(trials):
        y, fresh = curve + 0.1 * rng.normal(size=(2, len(x)))
        model = fitted(DECAY, x, y, start=truth, search=False)
        ends = [np.array(list(model.intervals().values()))]
        ends += [model.predict_interval(x, kind=kind) for kind in ("confidence", "prediction")]
        values = list(truth.values()), curve, fresh
        hits.append(
            [np.mean((e[:, 0] < v) & (v < e[:, 1])) for e, v in zip(ends, values, strict=True)]
        )
        warned += bool(codes(model))
    assert np.mean(hits, axis=0) == pytest.approx([0.95] * 3, abs=0.02)
    assert warned <= 0.03 * trials
