import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from steadfit import FitWarning, SteadfitError, fit_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_line_gives_fiellers_interval(single, rng):
    x = np.linspace(0, 10, 12)
    y = 20 - 1.5 * x + rng.normal(0, 1, 12)
    found = single("y = a + b*x", pd.DataFrame({"x": x, "y": y})).invert([12.0], level=0.9)
    slope, intercept = np.polyfit(x, y, 1)
    spread = stats.t.ppf(0.95, 10) ** 2 * np.sum((y - intercept - slope * x) ** 2) / 10
    miss, offset = np.poly1d([slope, intercept - 12]), np.poly1d([1, -x.mean()])
    ends = (miss**2 - spread * (1 + 1 / 12 + offset**2 / (12 * x.var()))).roots
    assert list(found.columns) == ["x", "lower", "upper"]
    assert_allclose(found.iloc[0], [*miss.roots, *sorted(ends)], rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("y = a*x/(k + x)", {}),
        ("log(y) = a + b*log(x)", {}),
        ("y = hill(x)", {"loss": "relative"}),
        ("y = hill(x)", {"sigma": 0.01}),
    ],
)
@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_the_ends_are_where_the_band_meets_the_reading(single, rng, formula, settings, unit):
    x = np.geomspace(1e-3, 30, 30)
    table = pd.DataFrame({"x": x * unit, "y": x / (1 + x) * rng.normal(1, 0.02, 30)})
    fit, y = single(formula, table, **settings), np.array([0.05, 0.1, 0.15])
    found = fit.invert(y)
    assert_allclose(fit.predict(found[["x"]]), y)
    assert_allclose(fit.predict_interval(found["lower"].to_numpy())[:, 1], y)
    assert_allclose(fit.predict_interval(found["upper"].to_numpy())[:, 0], y)


def test_intervals_cover_the_true_dose(plate, response, rng):
    fits = fit_groups("value = hill(dose)", plate(np.ones(1500)), "sample")
    dose = np.geomspace(0.3, 3, 1500)
    readings = {"sample": range(1500), "value": response(dose, 1) + rng.normal(0, 3, 1500)}
    found = fits.invert(pd.DataFrame(readings))
    assert 0.93 <= ((found["lower"] < dose) & (dose < found["upper"])).mean() <= 0.97


def test_each_fault_is_flagged(single, rng):
    x = np.linspace(0, 8, 30)
    table = pd.DataFrame({"x": x, "y": 100 * x / (1 + x) + rng.normal(0, 1, 30)})
    fit = single("y = a*x/(k + x)", table)
    with pytest.warns(FitWarning) as caught:
        found = fit.invert_table(pd.DataFrame({"y": [50, 120, 95, None]}, index=list("abcd")))
    assert list(found.index) == list("abcd")
    assert list(found["x"].isna()) == [False, True, False, True]  # 120 lies beyond the pole.
    for flag, words in zip(found["flag"], ["", "never", "outside the range", "empty"], strict=True):
        assert words in flag
        assert bool(words) == bool(flag)
    assert len(caught) == 2


def test_a_turn_counts_only_among_the_standards(single):
    x = np.linspace(0, 8, 30)
    table = pd.DataFrame({"x": x, "y": 25 - (x - 5) ** 2})
    with pytest.warns(FitWarning, match="reached_twice"):
        found = single("y = polynomial(x, 2)", table).invert([24, 9])
    assert_allclose(found.to_numpy(), [[np.nan] * 3, [1] * 3])


def test_an_interval_is_open_near_a_plateau_and_ends_at_a_zero_dose(plate, single):
    fit = single("value = hill(dose)", plate([1]))
    with pytest.warns(FitWarning, match="open_interval"):
        found = fit.invert([fit.params_["bottom"] + 2, fit.params_["top"] - 3])
    assert found["lower"][0] == 0
    assert found["upper"][1] == np.inf


def test_a_reading_may_bring_its_own_sigma(single, rng):
    table = pd.DataFrame({"x": np.arange(200.0), "y": rng.normal(np.arange(200.0)), "sd": 1.0})
    found = single("y = a*x", table, sigma="sd").invert(pd.DataFrame({"y": 50, "sd": [1, 4]}))
    assert_allclose(found["upper"] - found["lower"], [3.92, 15.68], rtol=0.01)


def test_a_jump_is_not_a_crossing(single):
    table = pd.DataFrame({"x": np.arange(10.0), "y": np.arange(10.0) + np.repeat([0, 20], 5)})
    with pytest.warns(FitWarning, match="never_reached"):
        assert single("y = a*x + where(x < 4.5, 0, b)", table).invert(15).isna().all(axis=None)


def test_each_reading_uses_its_groups_curve(plate, single):
    table = plate([0.3, 3])
    fits = fit_groups("value = hill(dose)", table, "sample")
    with pytest.warns(FitWarning, match="no_curve"):
        found = fits.invert(pd.DataFrame({"sample": [1, 9, 0], "Value": 40}))
    alone = [single("value = hill(dose)", table[table["sample"] == g]).invert(40) for g in (1, 0)]
    assert_allclose(found.iloc[[0, 2]], pd.concat(alone), rtol=1e-5)
    assert found.iloc[1].isna().all()
    with pytest.raises(SteadfitError, match="'sample' and 'value'"):
        fits.invert([40])


def test_a_formula_of_two_columns_is_refused(single, rng):
    table = pd.DataFrame(rng.normal(size=(9, 3)), columns=list("xyz"))
    with pytest.raises(SteadfitError, match="one column"):
        single("y = a*x + b*z", table).invert([1.0])


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("seed", range(4))
def test_counts_are_inverted_though_the_curve_is_huge_far_from_the_standards(single, seed):
    x = np.linspace(0, 10, 20)
    y = np.random.default_rng(seed).poisson(40 * np.exp(-0.5 * x) + 5)
    fit = single("y = a*exp(-k*x)", pd.DataFrame({"x": x, "y": y}), loss="poisson")
    ((at, lower, upper),) = fit.invert([20]).to_numpy()
    assert_allclose(at, np.log(fit.params_["a"] / 20) / fit.params_["k"])
    assert -np.inf < lower < at < upper < np.inf
