import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.integrate import quad, solve_ivp

from steadfit import FitWarning, FormulaRegressor, SteadfitError, load
from steadfit.formula.curves.batch import Batch
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.problem.specify import specify
from steadfit.formula.settings import FormulaSettings
from steadfit.report import paper_table

T = np.linspace(0.5, 30, 60)


def solved(rates, initial, times=T, **options):
    options = {"rtol": 1e-11, "atol": 1e-14, "method": "LSODA"} | options
    return solve_ivp(rates, (0, times[-1]), initial, t_eval=times, **options).y


def test_rates_give_the_closed_forms_values_and_errors(single, chain, rates, closed):
    table = pd.concat([chain(), chain()]).sample(frac=1, random_state=0)
    ours, exact = single(rates, table), single(closed, table)
    assert ours.params_ == pytest.approx(exact.params_, rel=1e-6)
    assert ours.stderr_ == pytest.approx(exact.stderr_, rel=1e-6)
    assert_allclose(ours.predict_interval(table), exact.predict_interval(table), atol=1e-6)
    assert ours.summary()["lack_of_fit"]["df2"] == 50
    assert not ours.findings_


def test_exact_readings_raise_no_alarm(single, chain, rates):
    fit = single(rates, chain(0, 0))
    assert fit.params_ == pytest.approx({"k1": 0.8, "k2": 0.25, "A0": 2}, rel=1e-6)
    assert not fit.findings_


@pytest.mark.parametrize(
    ("text", "rates", "initial", "values", "times"),
    [
        (
            "dA/dt = -a*A + b*y*C; dy/dt = a*A - b*y*C - c*y^2; dC/dt = c*y^2; "
            "A(0) = 1; y(0) = 0; C(0) = 0",
            lambda t, A, y, C, a, b, c: [b * y * C - a * A, a * A - b * y * C - c * y**2, c * y**2],
            [1, 0, 0],
            [0.04, 1e4, 3e7],
            np.geomspace(1e-4, 1e6, 30),
        ),
        (
            "dx/dt = v; d2y/dt2 = m*(1 - y^2)*y' - w*y; dv/dt = 0; y(0) = 2; y'(0) = 0",
            lambda t, v, y, m, w: [m * (1 - y**2) * v - w * y, v],
            [0, 2],
            [30, 1.5],
            T * 2,
        ),
        (
            "du/dt = where(t > lag, k, 0)*(1 - u); dy/dt = u*sin(t) - y; u(0) = 0; y(0) = 0",
            lambda t, u, y, lag, k: [(t > lag) * k * (1 - u), u * np.sin(t) - y],
            [0, 0],
            [3.3, 0.4],
            T,
        ),
    ],
    ids=["stiff", "second order", "switch"],
)
def test_values_and_sensitivities_match_scipys(text, rates, initial, values, times):
    table = pd.DataFrame({"t": times, "y": 0.0})
    curve = specify(parse_equation(text, table).with_anchors(table), "y", FormulaSettings()).curve
    found = curve.derivatives(np.array([values]), Batch.at(times[None]))

    options = {"method": "DOP853"} if "where" in text else {"atol": 1e-18}

    def at(params):
        return solved(lambda t, y: rates(t, *y, *params), initial, times, **options)[1]

    steps = 1e-5 * np.diag(values)
    expected = [at(values), *((at(values + s) - at(values - s)) / 2 / s.sum() for s in steps)]
    for ours, theirs, error in zip(found, expected, [2e-6, *[1e-4] * len(values)], strict=True):
        assert_allclose(ours, theirs, atol=error * np.abs(theirs).max())


def test_an_input_is_interpolated_across_empty_cells(single, rng):
    knots = np.arange(0, 31, 5.0), rng.uniform(0, 4, 7)
    (y,) = solved(lambda t, y: 0.5 * (np.interp(t, *knots) - y), [1], max_step=0.1)
    table = pd.concat(
        [pd.DataFrame({"t": knots[0], "u": knots[1]}), pd.DataFrame({"t": T, "y": y})]
    )
    fit = single("dy/dt = k*(u - y)", table)
    assert fit.params_ == pytest.approx({"k": 0.5, "y0": 1}, rel=1e-6)
    assert_allclose(fit.predict(table)[7:], y, rtol=1e-6)
    assert not fit.findings_
    with pytest.raises(SteadfitError, match=r"'u' has two values where 't' is 5.*`by=`"):
        single("dy/dt = k*(u - y)", table.fillna({"u": 9.0}))


@pytest.mark.parametrize("doses", ["100 at 0, 8, 16", "100 every 8 until 16", "amount"])
def test_doses_add_up(single, doses):
    since = np.maximum(T[:, None] - [0, 8, 16], 0)
    c = 100 / 12 * 1.5 / 1.3 * (np.exp(-0.2 * since) - np.exp(-1.5 * since)).sum(axis=1)
    table = pd.concat(
        [pd.DataFrame({"t": T, "c": c}), pd.DataFrame({"t": [0, 8, 16], "amount": 100})]
    )
    text = f"dG/dt = -ka*G; dA/dt = ka*G - ke*A; G(0) = 0; A(0) = 0; c = A/V; G += {doses}"
    fit = single(text, table, constraints=["ka > ke"])
    assert fit.params_ == pytest.approx({"ka": 1.5, "ke": 0.2, "V": 12}, rel=1e-6)


def test_a_short_infusion_is_not_stepped_over(single):
    y = np.where(T > 7.2, 50 * (np.exp(-0.1 * (T - 7.2)) - np.exp(-0.1 * (T - 7.1))), 0)
    fit = single(
        "dy/dt = where(7.1 < t < 7.2, R, 0) - k*y; y(0) = 0", pd.DataFrame({"t": T, "y": y})
    )
    assert fit.params_ == pytest.approx({"R": 5, "k": 0.1}, rel=1e-6)


def test_years_begin_at_the_first_row(single, tmp_path):
    table = pd.DataFrame({"year": T + 1900, "N": 3 * np.exp(-0.1 * (T - T[0]))})
    single("dN/dyear = r*N", table).save(tmp_path / "model")
    fit = load(tmp_path / "model")
    assert fit.params_ == pytest.approx({"r": -0.1, "N0": 3})
    assert_allclose(fit.predict(table[30:]), table["N"][30:], rtol=1e-6)
    assert fit.invert(1.5).iloc[0, 0] == pytest.approx(1900.5 + 10 * np.log(2))


def test_rates_that_the_readings_cannot_tell_apart_are_named(single, chain):
    table, text = chain().drop(columns="B"), "dA/dt = -k1*A - k2*A; dB/dt = k1*A; B(0) = 0"
    (finding,) = single(text, table).findings_
    assert (finding.code, "'k1' and 'k2'" in finding.message) == ("confounded_parameters", True)


def test_two_occasions_in_one_group_are_not_silently_added(single, warned, rng):
    once = pd.DataFrame({"t": T, "amt": 10.0 * (T[0] == T), "y": 5 * np.exp(-0.1 * (T - T[0]))})
    table = pd.concat([once, once], ignore_index=True)
    table["y"] += rng.normal(0, 0.02, len(table))
    text = "dA/dt = -k*A; A(0) = 0; A += amt; y = A/V"
    assert warned(single(text, table)) == {"repeated_doses"}
    fit = single(text, table.assign(amt=table.amt.where(table.index == 0, 0)))
    assert not warned(fit)
    assert fit.params_["V"] == pytest.approx(2, rel=0.01)


def test_a_solution_that_blows_up(single, codes, rng):
    table = pd.DataFrame({"t": T, "y": 1 / (1 - T / 40) + rng.normal(0, 0.01, len(T))})
    fit = single("dy/dt = k*y^2; y(0) = 1", table, start={"k": 1})
    assert codes(fit, "note") == {"blows_up", "search_took_over"}
    with pytest.warns(FitWarning) as caught:
        assert np.isnan(fit.predict(pd.DataFrame({"t": [39, 41]}))).tolist() == [False, True]
    assert any("blows up" in str(one.message) for one in caught)
    with pytest.raises(SteadfitError, match=r"blows up.*t = 1"):
        single("dy/dt = k*y^2; y(0) = 1", table, start={"k": 1}, search=False)


@pytest.mark.slow
def test_a_chaotic_fit_is_found_to_move(single, warned, rng):
    text = "dx/dt = 10*(y - x); dy/dt = x*(r - z) - y; dz/dt = x*y - 2*z; x(0)=1; y(0)=1; z(0)=1"
    table = pd.DataFrame({"t": T * 1.5, "x": 1.0})
    table["x"] = single(text, table, fixed={"r": 28}).predict(table) + rng.normal(0, 0.1, len(T))
    settings = {"start": {"r": 28}, "search": False}
    assert "inexact_integration" in warned(single(text, table, **settings))
    assert not warned(single(text, table, fit_range={"t": (0, 8)}, **settings))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pinene", "gasoil", "methanol"])
def test_the_cops_problems_reach_their_published_minima(single, reference_data, name):
    folder = reference_data / "kinetics"
    problem = json.loads((folder / "problems.json").read_text())[name]
    fit = single(problem["system"], pd.read_csv(folder / f"{name}.csv"), sigma=1)
    assert fit.rss_ == pytest.approx(problem["rss"], rel=2e-5)


@pytest.mark.slow
def test_a_rate_constant_is_negative_only_if_the_data_insists(single, chain, codes):
    table, text = chain(), "dA/dt = -k1*A + back*B; dB/dt = k1*A - (k2 + back)*B; B(0) = 0"
    table["A"] -= 0.006 * table["B"]
    free = single(text, table, start={"back": -0.01})
    assert -2 * free.stderr_["back"] < free.params_["back"] < 0
    fit = single(text, table)
    assert (fit.params_["back"], "kept_positive" in codes(fit, "note")) == (0, True)
    assert single(text, table.assign(A=table["A"] - 0.2 * table["B"])).params_["back"] < 0


@pytest.mark.slow
def test_an_oscillator_with_a_hidden_state_needs_no_start(single, rng):
    times = np.linspace(0, 30, 80)
    prey, _ = solved(lambda t, y: [y[0] * (1 - y[1]), y[1] * (0.7 * y[0] - 1.2)], [4, 0.5], times)
    table = pd.DataFrame({"t": times * 60, "x": 1e4 * (prey + rng.normal(0, 0.05, len(times)))})
    fit = single("dx/dt = a*x - x*y; dy/dt = d*x*y - c*y", table)
    assert [fit.params_[name] * 60 for name in "ac"] == pytest.approx([1, 1.2], rel=0.05)


@pytest.mark.slow
def test_experiments_share_their_rates_and_keep_their_initial_values(
    grouped, chain, rates, closed, tmp_path
):
    runs = {name: chain(0.01, 0.04, start) for name, start in {"a": 1, "b": 2, "c": 4}.items()}
    runs["b"] = runs["b"].drop(columns="A")
    fit, exact = grouped(rates, runs, "run"), grouped(closed, runs, "run", ["k1", "k2"])
    pd.testing.assert_frame_equal(fit.table, exact.table[fit.table.columns], rtol=1e-4)
    assert_allclose(fit.table[["A0", "k1"]], [[1, 0.8], [2, 0.8], [4, 0.8]], rtol=0.03)
    assert fit.table["k1"].nunique() == 1
    assert grouped(rates, runs, "run", shared=[]).table["k1"].nunique() == 3
    fit.save(tmp_path / "model")
    assert load(tmp_path / "model").summary() == fit.summary()


@pytest.mark.slow
def test_a_population_of_trajectories(grouped, chain, rates, rng):
    starts = rng.normal(2, 0.3, 6)
    runs = {number: chain(0.01, 0.05, start) for number, start in enumerate(starts)}
    fit = grouped(rates, runs, "run", ["k1", "k2"], random=["A0"])
    assert fit.population == pytest.approx({"k1": 0.8, "k2": 0.25, "A0": starts.mean()}, rel=0.02)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("sqrt(t)", np.sqrt),
        ("cos(t)", np.cos),
        ("tanh(t)", np.tanh),
        ("atan2(t, 2)", lambda t: np.arctan2(t, 2)),
        ("gamma(1 + t)", lambda t: special.gamma(1 + t)),
    ],
)
def test_a_rate_may_hold_a_rarer_function(text, function):
    t = np.linspace(0.1, 3, 20)
    table = pd.DataFrame({"t": t, "y": [1 + 2 * quad(function, 0, end)[0] for end in t]})
    model = FormulaRegressor(f"dy/dt = k*{text}; y(0) = 1").fit(table)
    assert model.params_["k"] == pytest.approx(2, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize("n_states", [13, 50])
def test_a_long_chain_from_zero_is_a_poisson_distribution(n_states, unit):
    links = (f"dA{i}/dt = k*({unit}*A{i - 1} - A{i}); A{i}(0) = 0" for i in range(1, n_states))
    text = f"dA0/dt = -k*A0; A0(0) = 1; {'; '.join(links)}; y = A{n_states - 1}"
    table = pd.DataFrame({"t": T * n_states / 15, "y": 0.0})
    curve = specify(parse_equation(text, table).with_anchors(table), "y", FormulaSettings()).curve
    found = curve.values(np.ones((1, 1)), Batch.at(table[["t"]].to_numpy().T))
    expected = stats.poisson.pmf(n_states - 1, table["t"])
    assert_allclose(found / unit ** (n_states - 1.0), expected, rtol=1e-6, atol=1e-12)


def test_a_long_chain_needs_no_start(single):
    links = (f"dA{i}/dt = k*(A{i - 1} - A{i}); A{i}(0) = 0" for i in range(2, 21))
    table = pd.DataFrame({"t": T, "A20": 5e-9 * stats.poisson.pmf(19, 1.3 * T)})
    fit = single(f"dA1/dt = -k*A1; A1(0) = a; {'; '.join(links)}", table)
    assert fit.params_ == pytest.approx({"k": 1.3, "a": 5e-9}, rel=1e-6)


@pytest.mark.parametrize("test", ["s < t < s + 0.01", "0 < (t - s)/0.01 < 1", "s < t < s + width"])
def test_a_pulse_that_moves_is_not_stepped_over(single, test):
    table = pd.DataFrame({"t": [20, 30], "width": 0.01, "y": 1})
    fit = single(f"dy/dt = where({test}, 100, 0); y(0) = 0", table, fixed={"s": 7})
    curve = specify(fit.fitted.spec.equation, "y", FormulaSettings()).curve
    rows = Batch.at(table[list(curve.columns)].to_numpy().T)
    assert_allclose(curve.values(np.array([[7.3]]), rows), 1, rtol=1e-9)


@pytest.mark.parametrize(
    ("test", "length"),
    [
        ("sin(s*t) > 1 - 1e-8", lambda s: 4 * 2 * np.arccos(1 - 1e-8) / s),
        ("(t - 20*s)^2 < 1e-8*s", lambda s: 2e-4 * np.sqrt(s)),
        ("exp(-((t - 20*s)/1e-4)^2) > s", lambda s: 2e-4 * np.sqrt(-np.log(s))),
        ("(t - 9)*(t - 9 - s/1e4) < 0", lambda s: s / 1e4),
        ("1/(1e-8 + (t - 9)*(t - 9)) > 1e8*s", lambda s: 2e-4 * np.sqrt(1 / s - 1)),
        ("abs(atan(tan(s*t)) - 1) < 1e-4", lambda s: 7 * 2e-4 / s),
        ("1 < u*s < 1.0001", lambda s: 2 * 1e-4 / s),
        ("abs(sqrt(t - s) - 3) < 1e-4*s", lambda s: 12e-4 * s),
        ("s < (u + 1e3)/1e3 - 0.26 < s + 1e-4*s", lambda s: 2 * 0.1 * s),
        ("(u > u*c/2) + (abs(t^2 - 81) < 1e-3*s)", lambda s: 1e-3 * s / 9),
        ("abs(t - 9) < 1e-4*s*c", lambda s: 4e-4 * s),
    ],
)
def test_a_pulse_of_a_nonlinear_test_is_not_stepped_over(test, length):
    table = pd.DataFrame({"t": [0, 15, 30], "u": [0, 15, 0], "c": 2, "y": 1})
    equation = parse_equation(f"dy/dt = where({test}, 1, 0); y(0) = 0", table).with_anchors(table)
    curve = specify(equation, "y", FormulaSettings()).curve
    rows = Batch.at(table[list(curve.columns)].to_numpy(float).T)
    value, slope = curve.derivatives(np.array([[0.75]]), rows)[:, -1]
    assert value == pytest.approx(length(0.75), rel=1e-7)
    assert slope == pytest.approx((length(0.7501) - length(0.7499)) / 2e-4, rel=1e-3)


RAMP = "dx/dt = 1; x(0) = 0; dy/dt ="


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        (f"{RAMP} where(s < x < s + 0.01, 1, 0)", lambda s: 0.01),
        (f"{RAMP} max(0, 0.1 - abs(x - s))", lambda s: 0.01),
        (f"{RAMP} where(x > s, 1, 0)", lambda s: 60 - s),
        (f"{RAMP} x/(s/100 + x)", lambda s: 60 - s / 100 * np.log1p(6000 / s)),
        ("dx/dt = 1; x(0) = 1e4; dy/dt = where(x > 1e4 + s, 1, 0)", lambda s: 60 - s),
        ("dx/dt = 2*(s - t); x(0) = 0; dy/dt = where(x > s^2 - 0.01, 1, 0)", lambda s: 0.2),
        (
            "dz/dt = 1e6*(1 - z); z(0) = 0; dx/dt = z; x(0) = 0; dy/dt = (s < x < s + 0.01)",
            lambda s: 0.01,
        ),
        ("dy/dt = exp(-((t - s)/0.1)^2)", lambda s: 0.1 * np.sqrt(np.pi)),
    ],
    ids=["band", "triangle", "jump", "saturation", "offset", "peak", "stiff band", "bell"],
)
def test_a_sudden_change_in_a_rate_is_followed_though_no_row_is_near(text, exact):
    table = pd.DataFrame({"t": [60.0], "y": 1})
    equation = parse_equation(f"{text}; y(0) = 0", table).with_anchors(table)
    curve, rows = specify(equation, "y", FormulaSettings()).curve, Batch.at(np.array([[60.0]]))
    for s in np.geomspace(0.5, 55, 12):
        assert curve.values(np.array([[s]]), rows)[0] == pytest.approx(exact(s), rel=1e-5)


def test_gaps_are_filled_within_each_group(rng):
    table = pd.DataFrame({"t": rng.integers(0, 9, 300), "g": rng.integers(0, 40, 300)})
    table["u"] = np.cos(table["t"] + table["g"]).mask(rng.random(300) < 0.7)
    table = pd.concat([table, pd.DataFrame({"t": -1, "g": range(30), "u": 0.0})], ignore_index=True)
    table.loc[table["g"] >= 30, "u"] *= 0  # Only a constant input may begin late.
    equation = parse_equation("dy/dt = k*u", table.assign(y=0)).with_anchors(table)
    filled = specify(equation, "y", FormulaSettings()).fill_inputs(table, table["g"].to_numpy())
    for _, own in table.groupby("g"):
        known = own.dropna().sort_values("t")
        expected = np.interp(own["t"], known["t"], known["u"]) if len(known) else np.nan
        assert_allclose(filled.loc[own.index, "u"], expected, atol=1e-15)


@pytest.mark.parametrize(("first", "time", "value"), [(9, 0, "100"), (11, 11, "33.2")])
def test_an_initial_value_is_shown_with_its_time(single, first, time, value):
    t = np.linspace(first, first + 10, 11)
    fit = single("dA/dt = -k*A", pd.DataFrame({"t": t, "A": 100.001 * np.exp(-0.1 * t)}))
    assert f"A0 (at t = {time}) = {value}" in " ".join(str(fit.summary()).split())
    assert f"A0 (at t = {time})" in paper_table(fit, "html")
    assert fit.parameter_table()["initial_time"].item() == time


def test_a_refit_that_fails_does_not_end_an_interval(single, rng):
    """A small move of b alone makes this epidemic explode."""
    t = np.arange(121.0, 365, 2)
    y = rng.poisson((1200 * np.exp(-(((t - 245) / 25) ** 2)) + 5) * np.exp(0.2 * np.sin(t / 5)))
    fit = single("dS/dt = -b*S*I; dI/dt = b*S*I - g*I; y = g*I", pd.DataFrame({"t": t, "y": y}))
    lower, upper = fit.intervals()["b"]
    assert upper - lower > 2 * fit.stderr_["b"]


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_state_that_slides_is_named_and_the_advice_works(rng):
    t = np.linspace(0, 10, 30)
    x = np.minimum(4 * -np.expm1(-0.3 * t), 2.5) + rng.normal(0, 0.03, 30)
    table, start = pd.DataFrame({"t": t, "x": x}), {"P": 0.9, "c": 2.5, "k": 0}
    text = "dx/dt = where(x < c, P, 0) - k*x; x(0) = 0"
    fit = FormulaRegressor(text, start=start, search=False).fit(table)
    assert "sliding_state" in [one.code for one in fit.findings_]
    smooth = text.replace("where(x < c, P, 0)", "P/(1 + exp((x - c)/0.001))")
    fit = FormulaRegressor(smooth).fit(table)
    assert fit.params_ == pytest.approx({"P": 1.2, "c": 2.5, "k": 0.3}, rel=0.15)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize(
    ("rate", "start"),
    [
        ("where(x < c, P, Q) - k*x", {"c": 2, "P": 1.2, "Q": 0.7, "k": 0.2}),
        ("P - V*abs(x)/(K^n + abs(x)^n)", {"P": 1.2, "V": 2, "K": 3, "n": 0.9}),
    ],
    ids=["a threshold that is crossed", "no jump"],
)
def test_a_state_that_does_not_slide_is_not_said_to(rate, start):
    t, crossing = np.linspace(0, 10, 30), 5 * np.log(1.5)
    x = np.where(t < crossing, 6 * -np.expm1(-t / 5), 3.5 - 1.5 * np.exp((crossing - t) / 5))
    table = pd.DataFrame({"t": t, "x": x + np.random.default_rng(1).normal(0, 0.12, 30)})
    fit = FormulaRegressor(f"dx/dt = {rate}; x(0) = 0", start=start, search=False).fit(table)
    assert "sliding_state" not in [one.code for one in fit.findings_]
