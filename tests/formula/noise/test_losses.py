import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.linear_model import GammaRegressor, PoissonRegressor

from steadfit import FormulaRegressor, SteadfitError
from steadfit.formula.noise.choices import LOSSES

DECAY = "y = a*exp(-x/tau)"
PEAK = "y = a*exp(-(x-m)^2/(2*s^2)) + c"
ROBUST = ["huber", "soft_l1", "cauchy", "bisquare"]


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize(("unit", "size"), [(1e-9, 1), (1e6, 1e4)])
def test_gross_outliers_are_listed_and_ignored(loss, unit, size, rng, codes):
    x = np.linspace(0, 10, 100)
    y = 2 * np.exp(-((x - 4) ** 2) / 2) + 1 + 0.01 * rng.normal(size=100)
    bad = np.sort(rng.choice(100, 10, replace=False))
    y[bad] += size * rng.uniform(1, 3, 10)
    table = pd.DataFrame({"x": x, "y": y * unit}, index=[f"s{i}" for i in range(100)])
    model = FormulaRegressor(PEAK, loss=loss).fit(table)
    assert model.params_ == pytest.approx({"a": 2 * unit, "m": 4, "s": 1, "c": unit}, rel=0.01)
    assert model.outliers_ == list(table.index[bad])
    assert model.summary()["scale"] == pytest.approx(0.011 * unit, rel=0.25)
    assert "outliers" in codes(model, "note")
    assert not codes(model)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_a_robust_fit_is_scipys_at_the_same_scale(loss, decay, fitted):
    y = decay.y + 0.2 * (np.arange(41) % 9 == 4)
    model = fitted(DECAY, decay.x, y, loss=loss)
    bend = LOSSES[loss].distribution.tuning * model.summary()["scale"]
    peer = optimize.least_squares(
        lambda p: p[0] * np.exp(-decay.x / p[1]) - y, [2, 3], loss=loss, f_scale=bend, ftol=1e-14
    )
    assert list(model.params_.values()) == pytest.approx(peer.x, rel=1e-6)


@pytest.mark.parametrize("loss", ROBUST)
def test_a_robust_losss_parts_are_each_others_derivatives(loss):
    loss, u, step = LOSSES[loss].distribution, np.array([0.2, 0.7, 1.6, 9]), 1e-4
    above, at, below = (loss.penalty(u + shift) for shift in (step, 0, -step))
    np.testing.assert_allclose(loss.irls_weight(u), (above - below) / (4 * step * u), atol=1e-6)
    np.testing.assert_allclose(loss.curvature(u), (above - 2 * at + below) / 2 / step**2, atol=1e-5)


def test_exact_data_with_one_outlier(fitted):
    x = np.arange(20.0)
    model = fitted("y = a*x + b", x, np.where(x == 7, 99, 2 * x + 1), loss="bisquare")
    assert model.params_ == pytest.approx({"a": 2, "b": 1})
    assert model.outliers_ == [7]


def test_poisson_agrees_with_a_glm(fitted, rng):
    x = np.linspace(0, 5, 80)
    counts = rng.poisson(np.exp(-1.5 + 0.9 * x))
    assert (counts == 0).any()
    model = fitted("y = exp(a + b*x)", x, counts, loss="poisson")
    glm = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x[:, None], counts)
    assert model.params_ == pytest.approx({"a": glm.intercept_, "b": glm.coef_[0]}, rel=1e-8)
    design, mean = np.c_[x**0, x], glm.predict(x[:, None])
    np.testing.assert_allclose(model.covariance_, np.linalg.inv(design.T * mean @ design), 1e-6)
    likelihood = stats.poisson.logpmf(counts, mean).sum()
    saturated = stats.poisson.logpmf(counts, counts).sum()
    assert model.summary()["deviance"] == pytest.approx(2 * (saturated - likelihood))
    assert model.aic_ == pytest.approx(4 - 2 * likelihood)
    lower, upper = model.predict_interval(x).T
    assert lower.min() == 0
    assert np.mean((lower <= counts) & (counts <= upper)) > 0.93


@pytest.mark.parametrize("background", [0, 0.05, 1])
@pytest.mark.slow
def test_a_peak_of_few_counts_keeps_its_area_and_raises_no_alarm(background, fitted, rng, codes):
    x, areas, warned = np.linspace(-6, 6, 100), [], 0
    for _ in range(30):
        counts = rng.poisson(8 * np.exp(-(x**2) / 2) + background)
        model = fitted(PEAK, x, counts, loss="poisson")
        assert model.predict(x).sum() == pytest.approx(counts.sum(), rel=1e-3)
        areas.append(model.derive("a*s").value)
        warned += bool(codes(model))
    assert np.mean(areas) == pytest.approx(8, rel=0.04)
    assert warned <= 3


def test_the_relative_loss_agrees_with_a_gamma_glm(fitted, rng):
    x = np.linspace(0, 9, 60)
    y = np.exp(1 - x) * rng.gamma(25, 1 / 25, 60)
    model = fitted("y = exp(a + b*x)", x, y, loss="relative")
    glm = GammaRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x[:, None], y)
    assert model.params_ == pytest.approx({"a": glm.intercept_, "b": glm.coef_[0]}, rel=1e-7)
    np.testing.assert_allclose(model.predict_interval(x)[:, 1] / model.predict(x), 1.4, rtol=0.08)


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        ([1, -2, 3], {"loss": "poisson"}, "row 1, and a count cannot be negative"),
        ([1, 2, 0], {"loss": "relative"}, "row 2, and a relative error"),
        ([1, 2, 3], {"loss": "poisson", "sigma": 1}, "give no `sigma=`"),
        ([1, 2, 3], {"loss": "huber", "solver": "gd"}, "only `solver='lm'`"),
        ([1, 2, 3], {"sigma": [1, 0, 1]}, "above zero, but it is 0 at row 1"),
    ],
)
def test_what_a_loss_cannot_take(y, settings, message, fitted):
    with pytest.raises(SteadfitError, match=message):
        fitted("y = a*x", [1, 2, 3], y, **settings)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_band_of_counts_holds_a_curve_however_uncertain(single):
    counts = pd.DataFrame({"x": range(5), "y": [1, 0, 2, 1, 2]})
    fit = single("y = a*exp(k*x)", counts, loss="poisson")
    far = pd.DataFrame({"x": [5, 10, 30, 100, 200]})
    lower, upper = fit.predict_interval(far).T
    assert (lower <= fit.predict(far)).all()
    assert (fit.predict(far) < upper).all()
