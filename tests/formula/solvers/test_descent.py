import itertools

import numpy as np
import pytest

from steadfit import add_noise, mape
from steadfit.core import budget

DENSITY = "y = exp(-(x-mu)^2/(2*sigma^2))/(sigma*sqrt(2*pi))"
X = 3 - np.arange(72)[::-1] / 12
Y = add_noise(np.exp(-(X**2) / 0.72) / (0.6 * np.sqrt(2 * np.pi)), 0.2)


@pytest.mark.parametrize(
    "settings", [{"solver": "gd"}, {"solver": "gd", "learning_rate": 0.1}, {"solver": "adam"}]
)
def test_descent_reaches_the_minimum_of_the_normal_density(settings, fitted, codes):
    model, best = fitted(DENSITY, X, Y, **settings), fitted(DENSITY, X, Y)
    assert model.params_ == pytest.approx(best.params_, abs=1e-6)
    assert model.params_ == pytest.approx({"mu": 0, "sigma": 0.6}, abs=0.1)
    assert (
        not codes(model) and "grows" in model.summary()["noise_found"]
    )  # The noise is 20% of the curve.
    assert model.cost_history_.min() == pytest.approx(model.rss_ / (2 * 72))


def test_a_step_follows_the_true_gradient_from_ones(fitted, codes):
    x, y = np.array([0.0, 1, 2]), np.array([1.0, 2, 5])
    model = fitted("y = a*exp(b*x)", x, y, solver="gd", learning_rate=0.01, max_steps=1)
    residuals = np.exp(x) - y
    gradient = np.mean(residuals * np.exp(x)), np.mean(residuals * x * np.exp(x))
    assert list(model.params_.values()) == pytest.approx(1 - 0.01 * np.array(gradient))
    assert model.cost_history_[0] == pytest.approx(np.mean(residuals**2) / 2)
    assert "not_converged" in codes(model)


def test_divergence_is_a_finding_and_keeps_the_best_parameters(fitted, codes):
    x = np.arange(50.0)
    model = fitted("y = a*x + b", x, 2 * x, solver="gd", learning_rate=0.1)
    assert codes(model) == {"diverged"}
    assert model.params_ == {"a": 1, "b": 1}


def test_descent_stops_at_the_mape_target(fitted, codes):
    x = np.linspace(1, 2, 20)
    model = fitted("y = a*x + b", x, 5 * x - 2, solver="gd", target_mape=0.05)
    assert 0.04 < mape(5 * x - 2, model.predict(x)) <= 0.05
    assert "target_reached" in codes(model, "note")


@pytest.mark.parametrize("solver", ["gd", "adam"])
@pytest.mark.parametrize("text", [DENSITY, "y = a + b*x^2"])
def test_descent_stops_at_the_time_limit(solver, text, fitted, codes, monkeypatch):
    monkeypatch.setattr(budget, "clock", itertools.count().__next__)
    model = fitted(text, X, Y, solver=solver, time_limit=10)
    assert 1 < len(model.cost_history_) <= 10
    assert "time_limit" in codes(model) and "not_converged" not in codes(model)
    assert model.cost_history_.min() == pytest.approx(model.rss_ / (2 * 72))


def test_descent_keeps_within_bounds(fitted):
    assert fitted("y = a*x", X, 5 * X, solver="adam", bounds={"a": (0, 2)}).params_ == {"a": 2}


def test_noise_multiplies_by_one_plus_or_minus_the_offset():
    factors = add_noise(np.full(1000, 4e-9), 0.2) / 4e-9
    assert set(np.round(factors, 12)) == {0.8, 1.2}
    assert factors.mean() == pytest.approx(1, abs=0.02)
