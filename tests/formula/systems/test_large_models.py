"""The joint search, the finding of a sloppy model, and the time limit."""

import itertools
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize

from steadfit import FormulaRegressor, SteadfitError, fit_groups
from steadfit.core import budget
from steadfit.core.progress import use_display
from steadfit.formula.fitting import batch
from steadfit.formula.inference.profiles import ProfileLikelihood
from steadfit.formula.problem.inputs import read_inputs
from steadfit.formula.problem.rows import read_rows
from steadfit.formula.search.joint import joint_problem
from steadfit.formula.settings import FormulaSettings
from steadfit.formula.solvers.least_squares import LeastSquares

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

# A and B come to their balance far faster than the rows can show, so only on/off matters.
BINDING = "dA/dt = off*B - on*A; dB/dt = on*A - (off + k)*B; dC/dt = k*B - m*C; A(0) = A0"
BINDING += "; B(0) = 0; C(0) = 0"
WIDE = dict.fromkeys(["on", "off", "k", "m", "A0"], (1e-3, 1e4))
RECEPTOR = "dy/dt = a*u/(K + u)*(1 - y) - b*y; y(0) = 0; signal = gain*y"


def codes(fit):
    return [finding.code for finding in fit.findings_]


@pytest.fixture
def binding(rng):
    t = np.linspace(0.5, 12, 20)
    matrix = np.array([[-600, 300, 0], [600, -300.9, 0], [0, 0.9, -0.2]])
    states = np.array([linalg.expm(matrix * one) @ [2, 0, 0] for one in t])
    return pd.DataFrame(states + rng.normal(0, 0.01, states.shape), columns=[*"ABC"]).assign(t=t)


def oral(t, ka):
    return 10 * ka / (ka - 0.2) * (np.exp(-0.2 * t) - np.exp(-ka * t))


def receptor(t, u, a, K, b, gain):
    on = a * u / (K + u)
    return gain * on / (on + b) * -np.expm1(-(on + b) * t)


@pytest.fixture
def doses(rng):
    """Seven experiments of three rows, none of which can determine the four parameters."""
    u, t = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 3), np.tile([0.3, 1, 4], 7)
    signal = receptor(t, u, 2, 1.5, 0.5, 40) + rng.normal(0, 0.3, len(t))
    return pd.DataFrame({"run": np.arange(21) // 3, "t": t, "u": u, "signal": signal})


def test_experiments_that_share_everything_are_searched_at_once(doses):
    truth = {"a": 2, "K": 1.5, "b": 0.5, "gain": 40}
    values, covariance = optimize.curve_fit(
        lambda x, *params: receptor(*x, *params),
        (doses.t, doses.u),
        doses.signal,
        [*truth.values()],
    )
    one, two = (fit_groups(RECEPTOR, doses, "run", loss="squared", n_jobs=n) for n in (1, 2))
    first = one.table.iloc[0]
    assert [first[name] for name in truth] == pytest.approx(values, rel=1e-5)
    errors = [first[f"{name}_stderr"] for name in truth]
    assert errors == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-3)
    assert codes(one) == []  # The flat control is no fault.
    pd.testing.assert_frame_equal(one.table, two.table, check_exact=True)


def test_joint_normal_equations_are_those_of_the_joint_jacobian(doses, rng):
    inputs = read_inputs(FormulaSettings(formula=RECEPTOR, by="run"), doses, None, None)
    with read_rows(inputs, 1, 0) as rows:
        inner = LeastSquares(inputs.spec.curve, rows.batch)
    curve, problem = joint_problem(inner, inner.curve.among(["a", "K"]))
    params = rng.uniform(0.5, 2, (1, 2 + 2 * 7))

    def values(params):
        own = inner.curve.by_name(params[curve.places][doses.run])
        return receptor(doses.t.to_numpy(), doses.u.to_numpy(), **own)

    jacobian = optimize.approx_fprime(params[0], values)
    residuals, found = doses.signal.to_numpy() - values(params[0]), problem.measure(params)
    assert found.cost[0] == pytest.approx(residuals @ residuals)
    np.testing.assert_allclose(found.gradient[0], residuals @ jacobian, 1e-5, 1e-5)
    np.testing.assert_allclose(found.curvature[0], jacobian.T @ jacobian, 1e-5, 1e-5)
    np.testing.assert_allclose(problem.trial(params).derivatives[1:], jacobian.T, 1e-5, 1e-5)


def test_a_sloppy_model_gets_one_finding_whose_advice_works(binding):
    fit = FormulaRegressor(BINDING, bounds=WIDE, sigma=0.01).fit(binding)
    (finding,) = fit.findings_
    assert (finding.code, finding.severity) == ("sloppy_model", "note")
    lost, known = finding.message.split("it does determine")
    assert all(f"'{name}'" in lost for name in ("on", "off"))
    assert all(f"'{name}'" in known for name in ("k", "m", "A0"))
    assert "on/off" in known or "off/on" in known
    assert fit.params_["on"] / fit.params_["off"] == pytest.approx(2, rel=0.03)
    bounds = {name: limits for name, limits in WIDE.items() if name != "off"}
    mended = FormulaRegressor(BINDING, bounds=bounds, sigma=0.01, fixed={"off": 300}).fit(binding)
    assert codes(mended) == []


def test_a_bound_that_binds_a_sloppy_model_still_warns(binding):
    fit = FormulaRegressor(BINDING, bounds=WIDE | {"m": (1e-6, 0.18)}, sigma=0.01).fit(binding)
    (finding,) = [one for one in fit.findings_ if one.code == "at_bound"]
    assert "'m' is at its upper bound" in finding.message


@pytest.mark.parametrize(
    ("rates", "bounds", "code"),
    [
        ("dB/dt = F*ka*A - ke*B", None, "confounded_parameters"),
        ("dB/dt = F*ka*A - ke*B", dict.fromkeys("FV", (1e-3, 1e3)), "confounded_parameters"),
        ("dB/dt = ka*A - ke*B; dC/dt = B - m*C; C(0) = 0", {"m": (1e-3, 1e3)}, "no_effect"),
        ("dB/dt = ka*A - Vm*B/(Km + B)", None, "confounded_parameters"),
    ],
)
def test_a_small_model_is_warned_of_its_own_fault(rates, bounds, code):
    t = np.linspace(0.25, 24, 40)
    noise = np.random.default_rng(0).normal(0, 0.05, len(t))
    table = pd.DataFrame({"t": t, "c": oral(t, 1.2) + 0.1 + noise})
    text = f"dA/dt = -ka*A; {rates}; A(0) = 100; B(0) = 0; c = B/V + base"
    found = codes(FormulaRegressor(text, bounds=bounds).fit(table))
    assert code in found and "sloppy_model" not in found


@pytest.mark.parametrize("count", [6, 50])
def test_shared_rates_do_not_change_places_with_the_experiments_own(rng, count):
    t, run = np.tile(np.linspace(0.25, 24, 12), count), np.arange(count).repeat(12)
    exact = oral(t, rng.lognormal(0.2, 0.2, count)[run])
    table = pd.DataFrame({"run": run, "t": t, "c": exact + rng.normal(0, 0.05, len(t))})
    text = "dA/dt = -ka*A; dB/dt = ka*A - ke*B; A(0) = 100; B(0) = 0; c = B/V"
    fit = fit_groups(text, table, "run", shared=["ke"])
    assert fit.table["ke"].iloc[0] == pytest.approx(0.2, rel=0.02)
    assert fit.rss_ < np.sum((table["c"] - exact) ** 2)


@pytest.mark.parametrize("grouped", [False, True])
def test_a_time_limit_returns_the_best_fit_so_far(doses, monkeypatch, grouped):
    def fit(**settings):
        if grouped:
            return fit_groups(RECEPTOR, doses, "run", n_jobs=1, **settings)
        text = "signal = gain*(1 - exp(-k*t))*u/(K + u)"
        return FormulaRegressor(text, n_jobs=1, **settings).fit(doses)

    monkeypatch.setattr(budget, "clock", itertools.count().__next__)
    cut, ample, free = fit(time_limit=1), fit(time_limit=1e9), fit()
    (finding,) = [one for one in cut.findings_ if one.code == "time_limit"]
    assert finding.severity == "warning" and finding.message.startswith("The limit of 1 s")
    assert free.rss_ * (1 - 1e-9) <= cut.rss_ < np.inf
    assert ample.rss_ == free.rss_ and codes(ample) == codes(free)


def test_a_limit_that_passes_after_the_search_does_not_hurry_the_checks(binding, monkeypatch):
    now, stages = [0.0], []

    def slow_check(context):
        now[0] = 10.0
        stages.append(context.residuals.problem.is_late)
        return iter(())

    monkeypatch.setattr(budget, "clock", lambda: now[0])
    monkeypatch.setattr(batch.examine, "__defaults__", (None, (slow_check,)))
    FormulaRegressor(BINDING, bounds=WIDE, sigma=0.01, time_limit=1).fit(binding)
    assert stages == [False]


def test_groups_that_differ_in_what_is_shared_by_default_get_advice_that_works(rng):
    t, k = np.tile(np.arange(8.0), 4), np.repeat([0.2, 0.3, 0.4, 0.5], 8)
    table = pd.DataFrame({"run": k, "t": t, "y": np.exp(-k * t) + rng.normal(0, 0.01, 32)})
    text = "dy/dt = -k*y; y(0) = 1"
    (finding,) = [f for f in fit_groups(text, table, "run").findings_ if f.code == "groups_differ"]
    assert "by default" in finding.message and "random" in finding.settings
    assert "groups_differ" not in codes(fit_groups(text, table, "run", random=["k"]))


def test_a_prediction_of_several_experiments_says_that_groups_belong_to_the_fit(doses):
    fit = FormulaRegressor("dsignal/dt = a*u - signal; signal(0) = 0").fit(doses[doses["u"] == 1])
    with pytest.raises(SteadfitError, match=r"one at a time.*only if it is fitted with.*`by=`"):
        fit.predict(doses)


INFUSION = "dA/dt = where(t < 20, 70, 0) - (k10 + k12)*A + k21*B; dB/dt = k12*A - k21*B"
INFUSION += "; A(0) = 0; B(0) = 0; conc = A/V"


def infusion(t, k10, k12, k21, V):
    matrix = np.array([[-k10 - k12, k21, 70], [k12, -k21, 0], [0, 0, 0]])
    held = [linalg.expm(matrix * min(one, 20))[:2, 2] for one in t]
    after = [linalg.expm(matrix[:2, :2] * max(one - 20, 0))[0] for one in t]
    return np.vecdot(after, held) / V


@pytest.fixture
def infused():
    """Readings that begin too late after each change of rate to show the central volume."""
    t = np.array([3, 5, 8, 12, 16, 19, 23, 25, 28, 32, 40, 50.0])
    noise = np.random.default_rng(0).normal(0, 1, len(t))
    return pd.DataFrame({"t": t, "conc": infusion(t, 0.35, 0.25, 0.15, 8) + noise})


def test_profiles_keep_to_positive_rates_and_volumes(infused):
    fit = FormulaRegressor(INFUSION, sigma=1.0).fit(infused)
    ends = fit.intervals()
    assert ends["V"][0] == 0 and min(low for low, _ in ends.values()) >= 0

    def residuals(rates):
        return infusion(infused["t"], *rates, ends["V"][1]) - infused["conc"]

    at_end = optimize.least_squares(residuals, [0.2, 0.1, 0.1], bounds=(0, np.inf))
    assert 2 * at_end.cost - fit.rss_ == pytest.approx(1.96**2, rel=0.01)


@pytest.mark.parametrize("exact", [False, True], ids=["in the checks", "for the intervals"])
def test_a_time_limit_ends_the_profiles(infused, monkeypatch, exact):
    now, late_refits = [0.0], []
    find_ends, find_excess = ProfileLikelihood._ends, ProfileLikelihood._excess

    def slow_ends(*arguments):
        now[0] += 10 * (arguments[-1] == exact)
        return find_ends(*arguments)

    def excess(*arguments):
        late_refits.append(now[0] > 1)
        return find_excess(*arguments)

    monkeypatch.setattr(budget, "clock", lambda: now[0])
    monkeypatch.setattr(ProfileLikelihood, "_ends", slow_ends)
    monkeypatch.setattr(ProfileLikelihood, "_excess", excess)
    fit = FormulaRegressor(INFUSION, sigma=1.0, time_limit=1).fit(infused)
    (finding,) = [one for one in fit.findings_ if one.code == "time_limit"]
    assert "after the search" in finding.message
    assert fit.intervals() == fit.intervals(method="linear")
    assert not any(late_refits)


def test_progress_shows_the_best_cost_so_far(chain, rates):
    shown = []

    @contextmanager
    def display(description, total):
        yield lambda amount, status=None: shown.append(status)

    with use_display(display):
        fit = FormulaRegressor(rates, sigma=1).fit(chain())
    assert shown[-1].startswith("best cost")
    assert float(shown[-1].split()[2]) == pytest.approx(fit.rss_, rel=1e-2)
