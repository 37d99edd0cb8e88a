"""Doing what a message about a formula advises makes that message go away."""
# ruff: noqa: E501

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from steadfit import FormulaRegressor, SteadfitError, fit_groups
from steadfit.core.findings import quietly

RNG = np.random.default_rng(1)
X = np.linspace(0.25, 10, 40)
NOISE = RNG.normal(size=40)
DECAY, LINE = "y = a*exp(-x/tau)", "y = a*x + b"
FALLING, RISING = 2 * np.exp(-X / 3) + 0.01 * NOISE, 2 * X + 1 + 0.1 * NOISE
DOSES = np.geomspace(0.01, 100, 40)
PEAKS = np.exp(-4 * (X - 3) ** 2) + np.exp(-4 * (X - 7) ** 2) + 0.01 * NOISE
HUMP = np.exp(-4 * (X - 6) ** 2) + np.exp(-((X - 5) ** 2) / 8) + 0.01 * NOISE
EDGE = np.sqrt(np.maximum(9 - X, 0)) * (X < 9) + 0.01 * NOISE
LONG = np.linspace(0, 10, 200)
DRIFT = lfilter([1], [1, -0.7], np.random.default_rng(2).normal(0, 0.2, 200))
SCATTER = np.random.default_rng(0).normal(size=200)
WEAR = np.log(np.random.default_rng(0).exponential(size=200)) / 4
TWICE = np.repeat(X[::2], 2)


def hill(dose):
    return 100 * dose / (1 + dose) + NOISE


def case(formula=DECAY, y=FALLING, x=X, **more):
    return {"formula": formula, "x": x, "y": y, **more}


def two(second, **more):
    groups = np.repeat([0, 1], [40, len(second)])
    return case(x=np.r_[X, X[: len(second)]], y=np.r_[FALLING, second], g=groups, **more)


def lives(logs=WEAR, **more):
    return case("y = exp(a + b*x)", np.exp(logs), LONG, **{"loss": "weibull"} | more)


def draws(model):
    return model.posterior(200)


def fitted(formula, x, y, g=None, then=None, failed=None, **settings):
    """The codes of the fit's findings, or of those that `then` emits when it is given the fit."""
    table = pd.DataFrame({"x": x, "y": y, "conc": x, "word": "a"})
    table = table if failed is None else table.assign(failed=failed)
    with quietly():
        if g is None:
            model = FormulaRegressor(formula, **settings).fit(table, None if formula else "y")
        else:
            model = fit_groups(formula, table.assign(g=g), "g", **settings)
    if then is None:
        return " ".join(f"[{finding.code}]" for finding in model.findings_)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        then(model)
    return " ".join(str(one.message) for one in caught)


def predicts(**row):
    return lambda model: model.predict(pd.DataFrame([row]))


def inverts(reading):
    return lambda model: model.invert(reading)


# fmt: off
# The code, a fit that earns it, and what its advice changes.
FINDINGS = [
    ("confounded_parameters", case("y = a*b*x + c", RISING), {"fixed": {"b": 1}}),
    ("no_effect", case(f"{DECAY} + 0*b"), {"formula": DECAY}),
    ("poorly_determined", case("y = V*x/(K+x)", X / (1 + X / 900) + 0.3 * NOISE), {"fixed": {"K": 900}}),
    ("at_bound", case(bounds={"tau": (0, 2)}), {"bounds": {"tau": (0, 9)}}),
    ("no_degrees_of_freedom", case(x=X[:2], y=FALLING[:2]), {"x": X, "y": FALLING}),
    ("rival_fit", case("y = a*exp(-4*(x-m)^2)", PEAKS), {"bounds": {"m": (0, 5)}}),
    ("influential_outlier", case(y=FALLING + (np.arange(40) == 7)), {"x": np.delete(X, 7), "y": np.delete(FALLING, 7)}),
    ("influential_outlier", case(y=FALLING + (np.arange(40) == 7)), {"loss": "cauchy"}),
    ("peaks_out_of_order", case("y = gaussian(x) + gaussian(x)", HUMP, bounds={"sigma1": (0, 0.5), "sigma2": (1, 9)}), {"start": {"centre1": 6, "centre2": 5}}),
    ("peaks_kept_in_order", case("y = gaussian(x) + gaussian(x)", PEAKS * (X < 5) + np.exp(-((X - 7) ** 2)), fixed={"sigma1": 0.7}), {"start": {"centre1": 7, "centre2": 3}}),
    ("partial_wave", case("y = a*sin(wc*x + b*sin(wm*x))", np.sin(17 * LONG + 2 * np.sin(2 * LONG)) + np.random.default_rng(3).normal(size=200), LONG), {"start": {"wc": 17, "b": 2, "wm": 2}}),
    ("e_is_a_constant", case("y = a*e^(-x/tau)"), {"start": {"e": 2}}),
    ("not_converged", case(start={"tau": 0.05}, search=False, max_steps=1), {"max_steps": 500}),
    ("diverged", case(LINE, RISING, solver="gd", learning_rate=5), {"learning_rate": 0.01}),
    ("residual_pattern", case(y=FALLING + 1), {"formula": f"{DECAY} + c"}),
    ("slight_pattern", case(LINE, X + 1e-4 * X**2), {"formula": f"{LINE} + c*x^2"}),
    ("misfit", case(sigma=0.002), {"absolute_sigma": False}),
    ("overdispersion", case(LINE, 9 * RNG.poisson(9, 40), loss="poisson"), {"loss": "negative_binomial"}),
    ("no_overdispersion", case(LINE, np.rint(50 + 9 * X), loss="negative_binomial"), {"loss": "poisson"}),
    ("impossible_reading", case("y = x/(k+x)", 1 * (np.arange(40) % 3 < 2), np.arange(40.0)), {"formula": "y = c + (1-c)*x/(k+x)"}),
    ("underdispersion", case(LINE, np.rint(50 + 9 * X), loss="poisson"), {"loss": "squared"}),
    ("proportion", case("y = 1/(1+exp(a*x+b))", 1 * (X + 2 * NOISE > 5)), {"loss": "squared"}),
    ("probability_limit", case(LINE, 1 * (X + 2 * NOISE > 5), loss="binomial"), {"formula": "y = 1/(1+exp(a*x+b))"}),
    ("sigma_too_large", case(sigma=1), {"absolute_sigma": False}),
    ("no_signal", case("y = a*sin(w*x)", 0.2 * np.sin(X) + NOISE), {"y": 0.2 * np.sin(X) + 0.02 * NOISE}),
    ("domain_edge", case("y = a*sqrt(c-x)", np.r_[EDGE[:30], 0], np.r_[X[:30], 10]), {"formula": "y = a*sqrt(max(c-x, 0))"}),
    ("possible_misspelling", case("y = a*exp(-x/cnoc)"), {"start": {"cnoc": 1}}),
    ("extrapolation", case(then=predicts(x=20)), {"then": predicts(x=9)}),
    ("search_took_over", case("y = a*sin(w*x)", np.sin(3 * X), start={"w": 0.5}), {"search": False}),
    ("uneven_noise", case(y=np.exp(-X / 2) * (1 + 0.1 * NOISE), loss="squared"), {"loss": None}),
    ("residual_pattern", case(LINE, LONG + DRIFT, LONG, loss="squared"), {"correlation": "ar1"}),
    ("slow_drift", case(LINE, X**2 + 0.1 * NOISE, correlation="ar1"), {"formula": f"{LINE} + c*x^2"}),
    ("mostly_censored", case(y=[2.0, 1.7, *["<1.7"] * 38]), {"y": FALLING}),
    ("no_spread", two(FALLING, random=["a"], shared=["tau"]), {"random": None, "shared": ["a", "tau"]}),
    ("outliers", case(y=FALLING + (np.arange(40) == 7), loss="cauchy"), {"y": FALLING}),
    ("target_reached", case(solver="adam", target_mape=0.5), {"target_mape": None}),
    ("e_is_a_parameter", case("y = a*e^(-x/3)"), {"formula": "y = a*exp(-x/3)"}),
    ("idle_setting", case(absolute_sigma=False), {"sigma": 0.01}),
    ("idle_setting", case(intercept=False), {"intercept": True}),
    ("too_few_rows", two(FALLING[:1]), {"shared": ["tau"]}),
    ("not_finite", two(FALLING, formula="y = a*log(x-g)"), {"formula": "y = a*log(x+g)"}),
    ("noisy_group", two(FALLING + 9 * (np.arange(40) == 7)), {"loss": "cauchy"}),
    ("groups_differ", two(2 * np.exp(-X) - 0.01 * NOISE, shared=["tau"]), {"shared": ["a"]}),
    ("groups_may_differ", two(2 * np.exp(-X / 3.04) + 0.01 * NOISE, shared=["tau"]), {"shared": None}),
    ("no_curve", two(FALLING, then=predicts(x=1, g=5)), {"g": np.repeat([0, 5], 40)}),
    ("no_noise", case(LINE, np.array([1, 2, 3, 5, 2, 2.5, 4, 7]), np.tile([0, 1], 4), g=np.arange(8) // 2, random=["a", "b"]), {"sigma": 0.3}),
    ("new_group", two(FALLING + 0.1, random=["a"], shared=["tau"], then=lambda model: model.invert(pd.DataFrame([{"y": 1, "g": 5}]))), {"g": np.repeat([0, 5], 40)}),
    ("ec50_outside", case("y = hill(x)", hill(DOSES * 200), DOSES * 200, fixed={"bottom": 0}), {"x": DOSES, "y": hill(DOSES)}),
    ("plateau_not_reached", case("y = hill(x)", hill(DOSES / 50), DOSES / 50), {"fixed": {"top": 100}}),
    ("lack_of_fit", case(LINE, TWICE**2 + NOISE, TWICE), {"formula": f"{LINE} + c*x^2"}),
    ("unresolved_peak", case("y = gaussian(x, a, 3, s) + gaussian(x, b, 9, s)", PEAKS * (X < 5)), {"formula": "y = gaussian(x)"}),
    ("never_reached", case("y = hill(x)", hill(DOSES), DOSES, then=inverts(120)), {"then": inverts(60)}),
    ("reached_twice", case("y = a*(x-m)^2", (X - 5) ** 2 + 0.1 * NOISE, then=inverts(9)), {"x": X[20:], "y": (X[20:] - 5) ** 2}),
    ("beyond_standards", case(LINE, RISING, then=inverts(40)), {"then": inverts(20)}),
    ("life_data", lives(loss=None, failed=1, event="failed"), {"loss": "lognormal"}),
    ("unused_event", lives(failed=WEAR < 0), {"event": "failed"}),
    ("event_coding", lives(failed=2 - (WEAR < 0), event="failed"), {"event": "failed == 1"}),
    ("other_distribution", lives(SCATTER), {"loss": "lognormal"}),
    ("changing_shape", lives(WEAR * (1 + 3 * (LONG > 5)) - LONG), {"g": LONG > 5}),
    ("life_misfit", lives(SCATTER + 9 * (np.arange(200) % 2)), {"g": np.arange(200) % 2}),
    ("prior_conflict", case(priors={"tau": "normal(2, 0.01)"}), {"priors": {"tau": "normal(2, 1)"}}),
    ("two_modes", case("y = a^2*exp(-x/3)", priors={"a": "normal(0.5, 3)"}), {"priors": {"a": "normal(1.5, 0.5)"}}),
    ("improper_posterior", case("y = a*b*x + c", RISING, then=draws), {"priors": {"b": "lognormal(1, 0.1)"}}),
    ("undefined_quantity", case(derived={"q": "log(1 - tau)"}), {"derived": {"q": "log(tau - 1)"}}),
    ("open_interval", case("y = hill(x)", hill(DOSES), DOSES, then=inverts(98.7)), {"then": inverts(50)}),
]
# These say that nothing need be done, or advise something that leaves the fit as it is.
NO_REMEDY = {
    "placeholder_readings",  # Its advice is followed in the tests of populations.
    "equivalent_solutions", "mirror_fit", "correlated_parameters", "threshold", "columns_left_out",
    "linear_interval",  # Its advice is followed in the tests of derived intervals.
    "plain_likelihood",  # Its advice is followed in the tests of comparisons.
    "chains_not_mixed",  # It takes long to earn, and its advice is that of an improper posterior.
    "chance_alarms", "empty_readings", "censored_readings", "noise_chosen", "correlated_noise",
}
REFUSALS = [
    ("fix some with `fixed=`", case(x=X[:1], y=FALLING[:1]), {"fixed": {"tau": 3}}),
    ("Change `start=`", case("y = a*sqrt(x-c)", start={"c": 5}, search=False), {"start": {"c": 0}}),
    ("leave out such rows", case("y = a*log(x-1)"), {"x": X[5:], "y": FALLING[5:]}),
    ("Leave out such rows", case("log(y) = a*x", FALLING - 1), {"x": X[:5], "y": FALLING[:5] - 1}),
    ("use `loss='squared'`", case(y=FALLING - 0.3, loss="relative"), {"loss": "squared"}),
    ("give no `sigma=`", case(loss="poisson", sigma=1), {"sigma": None}),
    ("only `solver='lm'`", case(loss="huber", solver="gd"), {"solver": "lm"}),
    ("'gd' or 'adam'", case(learning_rate=0.01), {"solver": "adam"}),
    ("other units", case(y=FALLING * 1e-170), {"y": FALLING}),
    ("Did you mean 'conc'", case("y = a*conk*x"), {"formula": "y = a*conc*x"}),
    ("name it in `start=`", case("y = a*conk*x"), {"start": {"conk": 1}}),
    ("Did you mean 'tau'", case(start={"taux": 1}), {"start": {"tau": 1}}),
    ("Put that column on the left", case("a*x + b"), {"formula": LINE}),
    ("Write the formula as y =", case("y^2 = a*x"), {"formula": "y = sqrt(a*x)"}),
    ("hill(10^x)", case("y = hill(x)", hill(DOSES), np.log10(DOSES)), {"formula": "y = hill(10^x)"}),
    ("left no value", case("y = gaussian(x)", bounds={"sigma": (-2, -1)}), {"bounds": {"sigma": (1, 2)}}),
    ("Write the shape as", case("y = gaussian(x, a)"), {"formula": "y = gaussian(x)"}),
    ("write * before", case("y = a(x + 1)"), {"formula": "y = a*(x + 1)"}),
    ("leave fewer parameters", case(g=np.arange(40)), {"fixed": {"tau": 3}}),
    ("give that limit", case(y=[*FALLING[:39], "BLQ"]), {"censored": {"BLQ": "<0.1"}}),
    ("Leave out `solver=`", two(FALLING, solver="gd"), {"solver": None}),
]
# fmt: on


@pytest.mark.parametrize(("code", "given", "advised"), FINDINGS, ids=[row[0] for row in FINDINGS])
@pytest.mark.slow
def test_a_finding_goes_away(code, given, advised):
    assert f"[{code}]" in fitted(**given)
    assert f"[{code}]" not in fitted(**given | advised)


@pytest.mark.parametrize(("words", "given", "advised"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_a_refusal_goes_away(words, given, advised):
    with pytest.raises(SteadfitError, match=re.escape(words)):
        fitted(**given)
    assert isinstance(fitted(**given | advised), str)


def test_no_finding_is_left_out():
    page = (Path(__file__).parents[3] / "docs/findings/formula.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    assert listed == {code for code, _, _ in FINDINGS} | NO_REMEDY


def test_a_start_chooses_the_other_of_two_equal_fits():
    table = pd.DataFrame({"x": X, "y": 3 * (np.exp(-0.2 * X) - np.exp(-X)) + 0.01 * NOISE})
    formula = "y = D*ka/(ka-ke)*(exp(-ke*x) - exp(-ka*x))"
    (finding,) = FormulaRegressor(formula).fit(table).findings_
    other = dict(re.findall(r"(\w+) = ([\d.]*\d)", finding.message.partition(", or ")[2]))
    other = {name: float(value) for name, value in other.items()}
    assert FormulaRegressor(formula, start=other).fit(table).params_ == pytest.approx(other, 1e-3)


@pytest.mark.parametrize(("reading", "advice"), [(-20, "Concentrate"), (120, "Dilute")])
def test_a_reading_off_the_curve_is_sent_the_right_way(reading, advice):
    said = fitted(**case("y = hill(x)", hill(DOSES), DOSES, then=inverts(reading)))
    assert re.findall("Concentrate|[Dd]ilute", said) == [advice]
