"""The same rows, alone and as one of many groups, get the same answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfit import SteadfitError, load
from steadfit.formula.groups.findings import TESTED

X = np.linspace(0.2, 10, 36)
FAMILIES = {
    "y = a*exp(-x/tau) + c": lambda u: 60 * u[0] * np.exp(-X / (3 * u[1])) + 20,
    "y = V*x/(K+x)": lambda u: 80 * u[0] * X / (2 * u[1] + X),
    "y = hill(x)": lambda u: 20 + 70 * u[0] / (1 + (X / (3 * u[1])) ** -2.5),
    "y = gaussian(x) + c": lambda u: 20 + 60 * u[0] * np.exp(-((X - 5 * u[1]) ** 2) / 2),
    "y = a*sin(w*x+p) + c": lambda u: 50 + 30 * u[0] * np.sin(2 * u[1] * X + 1),
    "y = c + a*max(x-x0, 0)": lambda u: 20 + 9 * u[0] * np.maximum(X - 5 * u[1], 0),
    "y = a*x + b": lambda u: 6 * u[0] * X + 20 * u[1],
    "log(y) = a - k*x": lambda u: 200 * u[0] * np.exp(-X * u[1] / 6),
}
SETTINGS = [{}, {"loss": "poisson"}, {"loss": "relative"}, {"loss": "cauchy"}, {"sigma": 2.0}]
CASES = [
    (formula, settings)
    for formula in FAMILIES
    for settings in SETTINGS
    if not (formula.startswith("log") and settings.get("loss") in ("poisson", "relative"))
]


def table_of(curves):
    curves = np.asarray(curves)
    count, size = curves.shape
    x = np.resize(X, size) if size == len(X) else np.linspace(0, 10, size)
    return pd.DataFrame(
        {"g": np.arange(count).repeat(size), "x": np.tile(x, count), "y": curves.ravel()}
    )


def healthy(formula, count, rng, loss="squared"):
    curves = np.array([FAMILIES[formula](u) for u in rng.uniform(0.8, 1.2, (count, 2))])
    if loss == "poisson":
        return rng.poisson(curves) + 0.0
    proportional = loss == "relative" or formula.startswith("log")
    return curves + rng.normal(size=curves.shape) * (0.03 * curves if proportional else 2)


def assert_same(fits, group, alone, accuracy=1e-4):
    """Values and ends agree within `accuracy` of a standard error."""
    ours, theirs = fits.parameter_table().iloc[group], alone.parameter_table().iloc[0]
    for name in [*alone.params_, *alone.derived_]:
        error = theirs[f"{name}_stderr"]
        assert_allclose(ours[f"{name}_stderr"], error, rtol=10 * accuracy)
        for column in (name, f"{name}_lower", f"{name}_upper"):
            assert_allclose(ours[column], theirs[column], 1e-9, accuracy * np.nan_to_num(error))
    assert ours["rss"] == pytest.approx(alone.rss_, rel=accuracy)
    flagged = {*ours["findings"].split(", ")} - {"", "noisy_group"}
    expected = {*theirs["findings"].split(", ")} - {""}
    # Among several groups, an alarm that chance explains is named in a note instead.
    excused = [f.message for f in fits.findings_ if f.code == "chance_alarms"]
    assert flagged <= expected
    assert all(any(TESTED[code] in said for said in excused) for code in expected - flagged)


@pytest.mark.parametrize(("formula", "settings"), CASES, ids=str)
@pytest.mark.slow
def test_among_a_few_groups(formula, settings, grouped, single):
    rng = np.random.default_rng(len(formula) + len(str(settings)))
    curves = healthy(formula, 3, rng, settings.get("loss"))
    curves[1] = 60 + np.round(40 * np.sin(X) * np.cos(X / 3) + rng.normal(size=len(X)))  # A misfit.
    table = table_of(curves)
    fits = grouped(formula, table, "g", **settings)
    for group in (0, 2):
        assert_same(fits, group, single(formula, table[table.g == group], **settings))
    alone = single(formula, table[table.g == 1], **settings)
    assert fits.table.rss[1] == pytest.approx(alone.rss_, rel=1e-4)
    assert fits.table.findings[1]
    assert alone.parameter_table().findings[0]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "poisson", "huber"])
@pytest.mark.parametrize("formula", list(FAMILIES)[:-1])
def test_among_hundreds_of_groups(formula, loss, grouped, single, rng):
    table = table_of(healthy(formula, 150, rng, loss))
    fits = grouped(formula, table, "g", loss=loss)
    for group in (3, 77, 149):
        assert_same(fits, group, single(formula, table[table.g == group], loss=loss), 2e-3)


@pytest.mark.parametrize("rows", [3000, pytest.param(40_000, marks=pytest.mark.slow)])
def test_a_large_group(rows, grouped, single, rng):
    x = np.linspace(0, 10, rows)
    table = table_of(5 * np.exp(-x / 3) + 0.1 * rng.normal(size=(2, rows)))
    fits = grouped("y = a*exp(-x/tau)", table, "g", loss="huber")
    assert_same(fits, 1, single("y = a*exp(-x/tau)", table[table.g == 1], loss="huber"))


def test_a_sine_on_noise_has_no_signal_either_way(grouped, single, codes, rng):
    table = table_of(rng.normal(size=(20, 50)))
    fits = grouped("y = a*sin(w*x+p)", table, "g")
    for group, rows in table.groupby("g"):
        alone = single("y = a*sin(w*x+p)", rows)
        assert "no_signal" in codes(alone)
        assert "no_signal" in fits.table.findings[group]
        assert fits.table.w[group] == pytest.approx(alone.params_["w"], rel=1e-6)


def test_a_dose_is_never_negative(plate, grouped, single):
    table = plate([1.0, 30.0], noise=25)
    fits, alone = (
        grouped("value = hill(dose)", table, "sample"),
        single("value = hill(dose)", table[:30]),
    )
    value, stderr, lower, upper = alone.derived_["ec90"]
    assert value - 2 * stderr < 0 < lower
    assert_allclose(
        fits.parameter_table().loc[0, ["ec90_lower", "ec90_upper"]].astype(float),
        [lower, upper],
        1e-5,
    )


@pytest.mark.parametrize("count", [10, pytest.param(140, marks=pytest.mark.slow)])
def test_a_start_chooses_between_two_equal_peaks(count, grouped, single, codes, rng):
    x, formula = np.linspace(0, 10, 80), "y = a*exp(-((x-m)/s)^2)"
    peaks = np.exp(-(((x - 2.5) / 0.5) ** 2)) + np.exp(-(((x - 7.5) / 0.5) ** 2))
    table, start = table_of(peaks + 0.005 * rng.normal(size=(count, 80))), {"m": 2.5, "s": 0.5}
    fits = grouped(formula, table, "g", start=start)
    assert_allclose(fits.table.m, 2.5, atol=0.1)
    assert fits.table.findings.str.contains("rival_fit").all()
    alone = single(formula, table[table.g == 0], start=start)
    assert "rival_fit" in codes(alone)
    assert_same(fits, 0, alone)


def test_a_start_for_only_the_place_chooses_too(grouped, single, rng):
    x, formula = np.linspace(0, 10, 80), "y = a*exp(-((x-m)/s)^2)"
    peaks = np.exp(-(((x - 2.5) / 0.5) ** 2)) + np.exp(-(((x - 7.5) / 0.5) ** 2))
    table = table_of(peaks + 0.005 * rng.normal(size=(10, 80)))
    assert_allclose(grouped(formula, table, "g", start={"m": 2.5}).table.m, 2.5, atol=0.1)
    for _, rows in table.groupby("g"):
        assert single(formula, rows, start={"m": 2.5}).params_["m"] == pytest.approx(2.5, abs=0.1)


def test_profile_intervals_of_groups_survive_saving(decays, grouped, tmp_path):
    fits = grouped("y = a*exp(-x/tau) + c", decays([8, 12], noise=0.3), "g")
    assert not fits.intervals().equals(fits.intervals(method="linear"))
    fits.save(tmp_path / "model")
    saved = load(tmp_path / "model")
    pd.testing.assert_frame_equal(saved.intervals(), fits.intervals())
    assert_allclose(saved.parameter_table(0.8).a_lower, fits.intervals(0.8, "linear").a_lower)
    with pytest.raises(SteadfitError, match="method='linear'"):
        saved.intervals(0.8)
