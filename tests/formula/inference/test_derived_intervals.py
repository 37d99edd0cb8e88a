"""Profile intervals of derived quantities, against refits that hold the quantity at each end."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from steadfit import FitWarning, load

RISE = "y = A*(1 - exp(-k*x))"
# Marske's biochemical oxygen demand, as in Bates and Watts (1988).
DEMAND = pd.DataFrame({"x": [1, 2, 3, 4, 5, 7], "y": [8.3, 10.3, 19, 16, 15.6, 19.8]})


@pytest.mark.parametrize(
    ("quantity", "rewritten"),
    [
        ("log(2)/k", "A*(1 - 2^(-x/q))"),
        ("A*k", "q/k*(1 - exp(-k*x))"),
        ("A/k", "q*k*(1 - exp(-k*x))"),
    ],
)
def test_an_interval_ends_where_the_f_test_does(single, quantity, rewritten):
    fit = single(RISE, DEMAND)
    for end in fit.derive(quantity)[2:]:
        held = single(
            f"y = {rewritten}",
            DEMAND,
            fixed={"q": end},
            bounds={"A": (0, None)} if "A" in rewritten else {"k": (0, None)},
        )
        assert 4 * (held.rss_ / fit.rss_ - 1) == pytest.approx(stats.f.ppf(0.95, 1, 4), rel=1e-3)


@pytest.mark.parametrize("loss", [None, "squared", "relative", "poisson"])
def test_an_interval_is_that_of_the_same_quantity_as_a_parameter(single, rng, loss):
    x = np.linspace(0, 8, 40)
    table = pd.DataFrame({"x": x, "y": rng.poisson(300 * np.exp(-x / 2) + 9)})
    derived = single("y = a*exp(-x/tau) + c", table, loss=loss).derive("a*tau")
    direct = single("y = area/tau*exp(-x/tau) + c", table, loss=loss)
    assert_allclose(derived[2:], direct.intervals()["area"], rtol=1e-4)


def test_a_rate_that_may_be_zero_leaves_its_half_life_no_limit(single, rng):
    x = np.linspace(0, 1, 12)
    fit = single(
        "y = a*exp(-k*x)", pd.DataFrame({"x": x, "y": 1 - x / 20 + rng.normal(0, 0.1, 12)})
    )
    low, high = fit.intervals()["k"]
    assert low < 0 < fit.params_["k"]
    assert fit.derive("log(2)/k")[2:] == pytest.approx((np.log(2) / high, np.inf), rel=1e-3)
    assert fit.derive("k^2")[2:] == pytest.approx((0, high**2), rel=1e-3, abs=1e-4)


def test_groups_and_saved_models_have_the_same_intervals(single, grouped, tmp_path):
    fit = single(RISE, DEMAND, derived={"slope": "A*k"})
    fit.save(tmp_path / "model")
    saved = load(tmp_path / "model")
    assert saved.derived_ == fit.derived_
    assert saved.derive("log(2)/k") == fit.derive("log(2)/k")
    assert saved.derive("A*k") == fit.derive("A*k")
    with pytest.warns(FitWarning, match="interval is linear.*`derived=`"):
        saved.derive("A/k")
    tables = {"one": DEMAND, "two": DEMAND.assign(y=2 * DEMAND.y)}
    table = grouped(RISE, tables, "g", derived={"slope": "A*k"}).parameter_table()
    expected = np.outer([1, 2], fit.derived_["slope"][2:])
    assert_allclose(table[["slope_lower", "slope_upper"]], expected, rtol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_a_ratio_in_a_linear_model_has_fiellers_interval(single, grouped, tmp_path, unit):
    table = pd.DataFrame({"x": unit * np.arange(1, 7), "y": [1, 2.6, 1.9, 3.9, 3, 4.6]})
    fit = single("y = a + b*x", table)
    (a, b), v = fit.params_.values(), stats.t.ppf(0.975, 4) ** 2 * fit.covariance_
    expected = np.sort(np.roots([b * b - v[1, 1], 2 * (a * b - v[0, 1]), a * a - v[0, 0]]))
    fit.save(tmp_path / "model")
    for model in (fit, load(tmp_path / "model")):
        assert_allclose(model.derive("-a/b")[2:], expected, rtol=1e-3)
        assert_allclose(model.derive("1/b")[2:], 1 / np.flip(fit.intervals()["b"]), rtol=1e-3)
    tables = {"one": table, "few": table[:1], "two": table.assign(x=2 * table.x)}
    found = grouped("y = a + b*x", tables, "g", derived={"zero": "-a/b"}).parameter_table()
    ends = found.set_index("g").loc[["one", "two"], ["zero_lower", "zero_upper"]]
    assert_allclose(ends, np.outer([1, 2], expected), rtol=1e-3)


def test_a_profile_is_as_wide_as_the_default_errors_say(single, rng):
    x = np.linspace(0, 8, 200)
    table = pd.DataFrame({"x": x, "y": np.exp(-x / 2) * (1 + 0.01 * rng.normal(size=200))})
    fit, textbook = (single("y = a*exp(-x/tau)", table, loss=loss) for loss in (None, "squared"))
    assert fit.stderr_["a"] > 1.5 * textbook.stderr_["a"]
    widths = [np.ptp(fit.intervals(method=method)["a"]) for method in ("profile", "linear")]
    assert widths[0] == pytest.approx(widths[1], rel=0.01)
    _, stderr, lower, upper = fit.derive("a/tau")
    assert (upper - lower) / stderr == pytest.approx(widths[1] / fit.stderr_["a"], rel=0.01)
