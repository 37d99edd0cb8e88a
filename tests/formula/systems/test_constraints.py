"""Constraints, quantities that stand in for parameters, and values for each group."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from steadfit import SteadfitError, load

ORAL = "c = 300*ka/(V*ka - CL)*(exp(-CL/V*t) - exp(-ka*t))"
PEAKS = "y = gaussian(x) + gaussian(x)"


@pytest.fixture
def spectrum(rng):
    x = np.linspace(0, 10, 150)
    y = 2 * stats.norm.pdf(x, 3.5, 0.5) + 4.2 * stats.norm.pdf(x, 6, 0.6)
    return pd.DataFrame({"x": x, "y": y + rng.normal(0, 0.02, len(x))})


@pytest.mark.parametrize("bounds", [None, dict.fromkeys(["ka", "V", "CL"], (0, None))])
@pytest.mark.parametrize(("relation", "ka"), [("ka > CL/V", 1.5), ("ka < CL/V", 0.1)])
def test_a_constraint_chooses_between_equal_fits(single, warned, rng, relation, ka, bounds):
    t = np.geomspace(0.2, 24, 20)
    c = 300 * 1.5 / 42 * (np.exp(-0.1 * t) - np.exp(-1.5 * t)) + rng.normal(0, 0.05, 20)
    table = pd.DataFrame({"t": t, "c": c})
    fit = single(ORAL, table, constraints=[relation], bounds=bounds)
    free = single(ORAL, table, start=fit.params_, search=False)
    assert fit.params_["ka"] == pytest.approx(ka, rel=0.05)
    assert_allclose(fit.covariance_, free.covariance_, rtol=1e-5)
    assert not warned(fit)


def test_a_constraint_that_binds_gives_the_constrained_minimum(single, decay, warned, tmp_path):
    single("y = a*exp(-x/tau)", decay, constraints=["a*tau < 5.5"]).save(tmp_path / "model")
    fit = load(tmp_path / "model")
    best = optimize.minimize_scalar(
        lambda a: ((decay.y - a * np.exp(-decay.x * a / 5.5)) ** 2).sum(), (1, 3), tol=1e-10
    )
    assert fit.params_ == pytest.approx({"a": best.x, "tau": 5.5 / best.x}, rel=1e-6)
    assert warned(fit) >= {"at_bound"}
    assert not warned(single("y = a*exp(-x/tau)", decay, constraints=["1 < a*tau < 9"]))


def test_a_limit_that_cannot_be_solved_for_still_holds(single, decay, warned):
    fit = single("y = a*exp(-x/tau)", decay, constraints=["tau + exp(tau) < 15"])
    assert fit.params_["tau"] + np.exp(fit.params_["tau"]) == pytest.approx(15)
    assert "at_constraint" in warned(fit)
    assert not warned(single("y = a*exp(-x/tau)", decay, constraints=["tau + exp(tau) < 99"]))


def test_a_peaks_measures_can_be_derived_from(single, spectrum):
    fit = single(PEAKS, spectrum, derived={"share": "area1/(area1+area2)"})
    by_hand = fit.derive("height1*sigma1/(height1*sigma1 + height2*sigma2)")
    assert_allclose([fit.derive("area1/(area1+area2)"), fit.derived_["share"]], [by_hand] * 2)


@pytest.mark.parametrize(
    ("settings", "check", "dof"),
    [
        ({"fixed": {"area1": 2.1}}, "area1/2.1", 145),
        ({"fixed": {"fwhm2": 1.4}}, "fwhm2/1.4", 145),
        ({"bounds": {"area2": (3, 4)}}, "area2/4", 145),
        ({"constraints": ["area2 = 2*area1", "fwhm1 = fwhm2"]}, "height2/height1/2", 146),
    ],
)
def test_a_peaks_measures_can_be_fixed_bounded_and_tied(single, spectrum, settings, check, dof):
    fit = single(PEAKS, spectrum, start={"centre1": 3.5, "centre2": 6}, **settings)
    assert fit.derive(check).value == pytest.approx(1)
    assert fit.summary()["dof"] == dof
    assert fit.rss_ < 12 * single(PEAKS, spectrum).rss_


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"constraints": ["a + tau"]}, "must compare"),
        ({"constraints": ["a > x"]}, "It is a column"),
        ({"constraints": ["a > 2", "a < 1"]}, "no value"),
        ({"constraints": ["a > tau"], "fixed": {"a": 1, "tau": 2}}, "cannot hold"),
        ({"constraints": ["a + exp(a) = 3"]}, "cannot be held exactly"),
        ({"fixed": {"a": {"p": 1}}}, "`by=`"),
        ({"fit_range": {"x": (20, 30)}}, "No row"),
    ],
)
def test_a_bad_setting_is_refused(single, decay, settings, message):
    with pytest.raises(SteadfitError, match=message):
        single("y = a*exp(-x/tau)", decay, **settings)


def test_each_group_can_have_its_own_fixed_value(grouped, single, decays, tmp_path):
    table, values = decays([20, 25, 30]), {0: 0.98, 1: 1.0, 2: 1.03}
    text = "y = a*exp(-x/tau) + b"
    grouped(text, table, "g", fixed={"b": values}, sigma=0.05).save(tmp_path / "model")
    fit = load(tmp_path / "model")
    each = [single(text, own, fixed={"b": values[g]}, sigma=0.05) for g, own in table.groupby("g")]
    columns = ["a", "tau", "b", "a_stderr", "tau_stderr", "b_stderr"]
    expected = pd.concat(one.parameter_table() for one in each)
    assert_allclose(fit.table[columns], expected[columns], rtol=1e-6)
    assert [fit.chi2_, fit.aic_] == pytest.approx(
        [expected.chi2.sum(), sum(one.aic_ for one in each)]
    )
    assert "no_effect" not in {finding.code for finding in fit.findings_}
    with pytest.raises(SteadfitError, match="no value for '2'"):
        grouped(text, table, "g", fixed={"b": {0: 1, 1: 1}})


def test_each_group_can_have_its_own_start(grouped, spectrum):
    settings = {"start": {"m": {"p": 3.4, "q": 6.1}}, "search": False}
    fit = grouped("y = gaussian(x, h, m, 0.5)", dict.fromkeys("pq", spectrum), "g", **settings)
    assert fit.table["m"].tolist() == pytest.approx([3.5, 6], abs=0.3)


def test_a_global_fits_criteria_are_those_of_one_fit_of_all_rows(grouped, single, decays):
    table = decays([20, 25])
    fit = grouped("y = a*exp(-x/tau) + b", table, "g", ["tau", "b"], constraints=["tau > 2*b"])
    whole = single("y = where(g, a1, a0)*exp(-x/tau) + b", table)
    assert [fit.rss_, fit.aic_, fit.bic_] == pytest.approx([whole.rss_, whole.aic_, whole.bic_])
