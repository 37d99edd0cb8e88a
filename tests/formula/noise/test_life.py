import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import steadfit
from steadfit import FormulaRegressor, SteadfitError, fit_groups
from steadfit.report.chart import Chart

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

# Nelson and Hahn's (1972) motor insulation: the failures at each temperature, and the test's end.
FAILURES = {
    150: ([], 8064),
    170: ([1764, 2772, 3444, 3542, 3780, 4860, 5196], 5448),
    190: ([408, 408, 1344, 1344, 1440], 1680),
    220: ([408, 408, 504, 504, 504], 528),
}
MOTORS = pd.DataFrame(
    [
        (temp, hours[unit] if unit < len(hours) else end, int(unit < len(hours)))
        for temp, (hours, end) in FAILURES.items()
        for unit in range(10)
    ],
    columns=["temp", "hours", "failed"],
)
ARRHENIUS = "hours = exp(a + b*11604.5/(temp + 273.15))"
LINE = "hours = exp(a + b*x)"


def fit_motors(table=MOTORS, **settings):
    return FormulaRegressor(ARRHENIUS, **{"event": "failed"} | settings).fit(table)


def life_test(n=160, bend=0.0, widening=0.0, noise=None, seed=0):
    rng, x = np.random.default_rng(seed), np.arange(n) % 4 - 1.5
    noise = np.log(rng.exponential(size=n)) if noise is None else noise
    lives = np.exp(7 - x / 2 + bend * x**2 + np.exp(widening * x) * noise / 2)
    end, lot = np.quantile(lives, 0.8), np.where(np.arange(n) < n / 2, "A", "B")
    return pd.DataFrame(
        {"x": x, "hours": np.minimum(lives, end), "failed": lives < end, "lot": lot}
    )


def warnings_of(fit):
    return {finding.code for finding in fit.findings_ if finding.severity == "warning"}


@pytest.mark.parametrize(  # These are from R's survreg, and its predict(type = "quantile").
    ("loss", "slope", "error", "loglik", "noise", "b10"),
    [
        ("weibull", 0.83794, 0.059998, -146.254, {"shape": 3.07272}, (22797, 5618.3)),
        ("lognormal", 0.85526, 0.086625, -148.537, {"sigma": 0.596787}, (21938, 6959.2)),
    ],
)
def test_motor_insulation_agrees_with_survreg(loss, slope, error, loglik, noise, b10, tmp_path):
    fit_motors(loss=loss).save(tmp_path / "model")
    fit = steadfit.load(tmp_path / "model")
    assert (fit.params_["b"], fit.stderr_["b"]) == pytest.approx((slope, error), 1e-4)
    assert fit.loglik_ == pytest.approx(loglik, abs=1e-3)
    assert fit.noise_ == pytest.approx(noise, 1e-4)
    value, stderr, *ends = fit.derive("B10(temp = 130)")
    assert (value, stderr) == pytest.approx(b10, 1e-4)
    row = fit.predict_table(pd.DataFrame({"temp": [130]})).iloc[0]
    assert [*row[["B10", "B10_lower", "B10_upper"]]] == pytest.approx([value, *ends])
    assert not warnings_of(fit)


@pytest.mark.parametrize(
    ("codes", "event"),
    [
        ([False, True], "failed"),
        ([1, 2], "failed"),
        (["Suspended", "Failed "], "failed"),
        (["S", "F"], "failed"),
        (["F", "T"], "failed"),
        ([1, 0], "failed == 0"),
        ([np.nan, 1], "failed"),
        (["", "worn"], "failed == worn"),
        (["S", None], "failed == ''"),
        (["in use", "worn"], "failed != 'in use'"),
    ],
)
def test_events_are_read_as_people_write_them(codes, event):
    table = MOTORS.assign(failed=np.array(codes)[MOTORS.failed])
    assert fit_motors(table, event=event).loglik_ == pytest.approx(-146.254, abs=1e-3)


@pytest.mark.parametrize(
    ("table", "settings", "words"),
    [
        (MOTORS.rename(columns={"failed": "censored"}), {"event": "censored"}, "censored == 1"),
        (MOTORS.assign(CENSOR=1 - MOTORS.failed), {"event": "CENSOR"}, "CENSOR == 1"),
        (MOTORS.assign(passed=MOTORS.failed == 0), {"event": "passed"}, "does not say"),
        (MOTORS.assign(failed=0), {"event": "failed != 0"}, "marks no failure"),
        (MOTORS.assign(failed=np.arange(40) % 3), {}, "does not say which units failed"),
        (MOTORS.assign(failed=0), {}, "marks no failure"),
        (MOTORS.assign(hours=MOTORS.hours - 408), {}, "a life is above zero"),
        (MOTORS, {"derived": {"life": "B10"}}, "needs a value of 'temp'"),
        (MOTORS, {"sigma": 1}, "their own distribution"),
    ],
)
def test_what_cannot_be_read_is_refused(table, settings, words):
    with pytest.raises(SteadfitError, match=words):
        fit_motors(table, **settings)


@pytest.mark.parametrize("event", ["failed", "failed == 1", "failed != 0"])
def test_an_empty_event_is_unknown_where_survivors_have_a_code(event):
    fit = fit_motors(MOTORS.assign(failed=MOTORS.failed[1:]), event=event)
    assert fit.loglik_ == pytest.approx(fit_motors(MOTORS[1:]).loglik_)


def test_a_forgotten_event_is_warned_of():
    assert "unused_event" in warnings_of(fit_motors(loss="weibull", event=None))
    limits = MOTORS.assign(hours=np.where(MOTORS.failed, "", ">") + MOTORS.hours.astype(str))
    assert not warnings_of(fit_motors(limits, loss="weibull", event=None))


@pytest.mark.parametrize("term", ["a[lot]", "a + c*(lot == 'A')"])
def test_a_level_with_no_failure_has_no_limit(term):
    table = life_test(48)
    table["failed"] &= table.lot == "A"
    fit = FormulaRegressor(f"hours = exp({term} + b*x)", event="failed").fit(table)
    assert warnings_of(fit) & {"poorly_determined", "confounded_parameters"}


def test_limits_on_both_sides_and_counted_rows_agree_with_scipy():
    table = pd.DataFrame({"hours": ["<100", "150", "420", "600", ">700"], "n": [2, 1, 2, 1, 900]})
    fit = FormulaRegressor("hours = scale", loss="weibull").fit(table, sample_weight="n")

    def deviance(logs):
        life = stats.weibull_min(np.exp(logs[0]), scale=np.exp(logs[1]))
        each = [life.logcdf(100), *life.logpdf([150, 420, 600]), life.logsf(700)]
        return -table.n @ each

    best = optimize.minimize(deviance, [0, 11], method="Nelder-Mead", tol=1e-10)
    shape, scale = np.exp(best.x)
    assert fit.loglik_ == pytest.approx(-best.fun, 1e-9)
    assert (fit.noise_["shape"], fit.params_["scale"]) == pytest.approx((shape, scale), 1e-4)
    assert fit.derived_["B10"].value == pytest.approx(
        stats.weibull_min.ppf(0.1, shape, 0, scale), 1e-4
    )
    assert fit.summary().answer.startswith("B10 is")


def test_inspections_alone_give_a_shape_and_a_plot_of_every_unit():
    hours, failed, sound = np.array([[10, 20, 30, 40], [2, 9, 21, 30], [48, 41, 29, 20]])
    lives = [f"{sign}{time}" for sign in "<>" for time in hours]
    table = pd.DataFrame({"life": lives, "n": [*failed, *sound]})
    fit = FormulaRegressor("life = scale", loss="weibull").fit(table, sample_weight="n")
    data = stats.CensoredData(left=hours.repeat(failed), right=hours.repeat(sound))
    shape, _, scale = stats.weibull_min.fit(data, 2, floc=0, scale=30)
    assert [fit.noise_["shape"], fit.params_["scale"]] == pytest.approx([shape, scale], rel=1e-3)
    assert 0 < fit.stderr_["scale"] < 0.1 * scale
    assert not [one for one in fit.findings_ if one.severity == "warning"]
    chart = Chart.of(fit, table)
    assert "62/200 failed" in chart.series[0].name


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize(
    ("lives", "formula"),
    [
        (["<10", ">10", "<10", ">10"], "life = s"),
        ([">10", "<20", ">10", "<20"], "life = s"),
        (["<10", ">5", ">30", "<60"], "life = exp(a + b*load)"),
    ],
)
def test_inspections_that_show_no_spread_are_warned_of(lives, formula):
    table = pd.DataFrame({"life": lives, "load": [2, 2, 1, 1], "n": 9})
    fit = FormulaRegressor(formula, loss="weibull").fit(table, sample_weight="n")
    assert "mostly_censored" in {one.code for one in fit.findings_}


def test_a_forgotten_event_makes_other_readings():
    table = pd.DataFrame({"life": [3.0, 5, 6, 8, 9, 9, 9], "failed": [1, 1, 1, 1, 1, 0, 0]})
    fits = [
        FormulaRegressor("life = s", loss="weibull", event=event).fit(table[columns])
        for event, columns in [("failed", ["life", "failed"]), (None, ["life"])]
    ]
    with pytest.raises(SteadfitError, match="different readings"):
        steadfit.compare_fits(*fits)


def test_a_factor_that_spans_decades_has_the_interval_of_its_logarithm():
    plain = fit_motors().intervals()
    fit = FormulaRegressor("hours = A*exp(b*11604.5/(temp + 273.15))", event="failed").fit(MOTORS)
    assert np.log(fit.intervals()["A"]) == pytest.approx(plain["a"], 1e-3)
    assert fit.intervals()["b"] == pytest.approx(plain["b"], 1e-3)


def test_a_few_lognormal_lives_have_nearly_the_exact_intervals():
    logs = NORMAL[:8]
    fit = FormulaRegressor("hours = m", loss="lognormal").fit(pd.DataFrame({"hours": np.exp(logs)}))
    sd, tails = logs.std(ddof=1), [0.975, 0.025]
    assert fit.derived_["sigma"][2:] == pytest.approx(sd * np.sqrt(7 / stats.chi2.ppf(tails, 7)))
    tolerance = stats.nct.ppf(tails, 7, stats.norm.ppf(0.9) * 8**0.5) / 8**0.5
    ends = np.log(fit.derived_["B10"][2:])
    assert ends == pytest.approx(logs.mean() - sd * tolerance, abs=0.3 * sd)


def test_the_prediction_band_is_that_of_the_lives():
    lives = 50 * np.random.default_rng(0).weibull(1.5, 3000)
    fit = FormulaRegressor("hours = scale", loss="weibull").fit(pd.DataFrame({"hours": lives}))
    expected = stats.weibull_min.ppf([0.025, 0.975], fit.noise_["shape"], 0, fit.params_["scale"])
    assert fit.predict_interval(pd.DataFrame({"hours": [1]}))[0] == pytest.approx(expected, 0.005)


def test_groups_treatments_and_rate_equations_give_one_fit():
    table = life_test(48)
    by_level = FormulaRegressor("hours = A[lot]*exp(b*x)", event="failed").fit(table)
    expected = by_level.derive("B10(x = 1, lot = B)")
    derived = {"life": "B10(x = 1)"}
    shared = fit_groups(LINE, table, "lot", ["b"], event="failed", derived=derived)
    assert shared.loglik_ == pytest.approx(by_level.loglik_)
    row = shared.parameter_table().iloc[1]
    assert (row.life, row.life_stderr) == pytest.approx(expected[:2], 1e-4)
    rates = FormulaRegressor("dL/dx = b*L; L(-2) = A[lot]; hours = L", event="failed").fit(table)
    assert rates.stderr_["b"] == pytest.approx(by_level.stderr_["b"], 1e-3)


def test_a_population_of_weibull_lots_has_the_likelihood_of_quadrature():
    table = life_test(96).assign(lot=np.arange(96) // 12)
    table["hours"] *= np.exp(np.random.default_rng(1).normal(0, 0.5, 8))[table.lot]
    fit = fit_groups(LINE, table, "lot", ["b"], random=["a"], event="failed")
    places, shape = np.linspace(-6, 6, 601), fit.noise_["shape"]
    a = fit.population["a"] + fit.between["a"] * places[:, None]
    life = stats.weibull_min(shape, scale=np.exp(a + fit.population["b"] * table.x.to_numpy()))
    rows = np.where(table.failed, life.logpdf(table.hours), life.logsf(table.hours))
    lots = rows.reshape(601, 8, 12).sum(axis=2) + stats.norm.logpdf(places)[:, None]
    assert fit.loglik_ == pytest.approx(special.logsumexp(lots, axis=0, b=0.02).sum(), abs=0.15)
    assert "shape" in str(fit.summary())


NORMAL = np.random.default_rng(0).normal(size=400)


@pytest.mark.parametrize(
    ("table", "codes"),
    [
        (life_test(), set()),
        (life_test(bend=0.3), {"residual_pattern"}),
        (life_test(widening=0.4), {"changing_shape"}),
        (life_test(400, noise=NORMAL), {"other_distribution"}),
        (life_test(400, noise=NORMAL - 8 * (np.arange(400) % 5 == 0)), {"life_misfit"}),
    ],
)
def test_each_fault_of_a_life_test_is_named(table, codes):
    assert warnings_of(FormulaRegressor(LINE, loss="weibull", event="failed").fit(table)) == codes


def test_clearly_lognormal_lives_are_fitted_as_such_unless_the_user_says():
    fit = FormulaRegressor(LINE, event="failed").fit(life_test(400, noise=NORMAL))
    assert fit.noise_ == pytest.approx({"sigma": 0.5}, 0.1)
    assert not warnings_of(fit)


def test_the_command_gives_a_quantile(steadfit_command, tmp_path):
    MOTORS.to_csv(path := tmp_path / "motors.csv", index=False)
    flags = "--event", "failed", "--derive", "B10(temp=130)", "--json"
    _, out, _ = steadfit_command("formula", str(path), ARRHENIUS, *flags)
    assert json.loads(out)["derived"]["B10(temp=130)"]["value"] == pytest.approx(22797, 1e-4)
