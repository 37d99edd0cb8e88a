import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import voigt_profile

from steadfit import SteadfitError, fit_groups, load
from steadfit.formula.language.equation import parse_equation
from steadfit.formula.language.expression import evaluate
from steadfit.formula.language.shapes import SHAPES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.linspace(0.1, 10, 120)
TABLE = pd.DataFrame({"x": X, "y": X})
CURVES = {
    "gaussian": ([3, 5, 0.8], lambda x, h, c, s: h * np.exp(-0.5 * ((x - c) / s) ** 2)),
    "lorentzian": ([3, 5, 0.8], lambda x, h, c, g: h * g**2 / (g**2 + (x - c) ** 2)),
    "voigt": (
        [3, 5, 0.6, 0.4],
        lambda x, h, c, s, g: h * voigt_profile(x - c, s, g) / voigt_profile(0, s, g),
    ),
    "exponential": ([3, -0.4], lambda x, a, k: a * np.exp(k * x)),
    "logistic": ([3, 5, -1.5], lambda x, top, m, k: top * stats.logistic.cdf(k * (x - m))),
    "hill": ([1, 4, 2, -2], lambda x, b, t, e, n: b + (t - b) * x**n / (e**n + x**n)),
    "pseudo_voigt": (
        [3, 5, 0.8, 0.3],
        lambda x, h, c, g, e: (
            h * (e * g**2 / (g**2 + (x - c) ** 2) + (1 - e) * 0.5 ** ((x - c) / g) ** 2)
        ),
    ),
    "emg": ([3, 4, 0.5, 1.2], lambda x, a, c, s, tau: a * stats.exponnorm.pdf(x, tau / s, c, s)),
    "logistic5": (
        [1, 4, 2, 3, 0.6],
        lambda x, b, t, k, n, s: b + (t - b) * stats.burr.cdf(x / k, n, s),
    ),
    "gompertz": ([3, 4, 0.9], lambda x, top, m, k: top * stats.gumbel_r.cdf(k * (x - m))),
    "damped_sine": (
        [3, 0.2, 0.7, 1],
        lambda x, a, k, f, p: a * np.exp(-k * x) * np.sin(2 * np.pi * f * x + p),
    ),
    "broken_line": ([3, 4.2, 1, -2], lambda x, y, k, a, b: y + np.where(x < k, a, b) * (x - k)),
    "power_law": ([3, 1.7], lambda x, a, n: a * x**n),
    "polynomial": ([3, -2], lambda x, a, b: a + b * x),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_recovers_its_parameters(single, name):
    values, curve = CURVES[name]
    fit = single(f"y = {name}(x)", TABLE.assign(y=curve(X, *values)))
    assert list(fit.params_) == list(SHAPES[name].parameters)
    assert_allclose([*fit.params_.values()], values, rtol=1e-7)


@pytest.mark.parametrize("name", sorted(SHAPES.keys() - {"voigt"}))
def test_the_listed_formula_is_the_shape(name):
    values, curve = CURVES[name]
    right = parse_equation("y = " + SHAPES[name].formula.removesuffix(" + ..."), TABLE).right
    named = dict(zip(SHAPES[name].parameters, values, strict=True))
    assert_allclose(evaluate(right, named, {"x": X}), curve(X, *values))


@pytest.mark.parametrize(
    ("right", "parameters"),
    [
        ("gaussian(x) + lorentzian(x)", "height1 centre1 sigma1 height2 centre2 gamma2"),
        ("polynomial(x, 2) + exponential(x)", "c0 c1 c2 amplitude rate"),
        ("gaussian(x, a, 5, 2*w) + polynomial(x, p, 0, q)", "a w p q"),
        ("height + gaussian(x)", "height height_2 centre sigma"),
        ("hill(x) + hill(x, 0, b, e, 1)", "bottom top ec50 slope b e"),
    ],
)
def test_how_parameters_are_named(right, parameters):
    equation = parse_equation(f"y = {right}", TABLE.assign(sigma=1.0))
    assert equation.parameters == tuple(parameters.split())


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("gaussian(x, a)", r"gaussian\(x, height, centre, sigma\)"),
        ("hill()", "Write the shape"),
        ("polynomial(x, 2.5)", "DEGREE"),
        ("polynomial(x, 1000)", "up to 20"),
        ("gausian(x)", "Did you mean 'gaussian'"),
    ],
)
def test_a_shape_that_is_miswritten_is_refused(right, words):
    with pytest.raises(SteadfitError, match=words):
        parse_equation(f"y = {right}", TABLE)


@pytest.mark.parametrize("name", ["gaussian", "lorentzian", "voigt", "pseudo_voigt"])
def test_a_peaks_measures_are_those_of_its_curve(single, tmp_path, name):
    values, curve = CURVES[name]
    fit = single(f"y = 7 - 2*{name}(x)", TABLE.assign(y=7 - 2 * curve(X, *values)))
    area = integrate.quad(lambda x: curve(x + 5, *values), 0, np.inf)[0] * 2
    half = optimize.brentq(lambda x: curve(x, *values) - 1.5, 5, 10, xtol=1e-14) - 5
    measured = fit.peaks_.loc[0, ["centre", "height", "fwhm", "area"]].astype(float)
    assert_allclose(measured, [5, -6, 2 * half, -2 * area], rtol=1e-8)
    fit.save(tmp_path / "model")
    assert load(tmp_path / "model").summary()["peaks"] == fit.summary()["peaks"]


@pytest.mark.parametrize("tau", [0.02, 1.2, 30])
def test_a_tailing_peaks_measures_are_those_of_its_curve(single, tau):
    curve = stats.exponnorm(tau / 0.5, 4, 0.5).pdf
    fit = single("y = emg(x)", TABLE.assign(y=3 * curve(X)), fixed={"tau": tau})
    top = optimize.minimize_scalar(lambda x: -curve(x), (4, 5), tol=1e-10).x
    left, right = (optimize.brentq(lambda x: curve(x) - curve(top) / 2, top, e) for e in (0, 99))
    measured = fit.peaks_.loc[0, ["centre", "height", "fwhm", "area"]].astype(float)
    assert_allclose(measured, [top, 3 * curve(top), right - left, 3], rtol=1e-6)


def test_a_five_parameter_logistic_gives_its_halfway_dose(single):
    values, curve = CURVES["logistic5"]
    ec50 = single("y = logistic5(x)", TABLE.assign(y=curve(X, *values))).derived_["ec50"].value
    assert curve(ec50, *values) == pytest.approx(2.5)


def test_a_voigt_areas_interval_covers_the_truth(rng):
    y = 10 * voigt_profile(X - 5, 0.4, 0.3) + 1 + rng.normal(0, 0.1, (800, len(X)))
    table = pd.DataFrame({"g": np.arange(y.size) // len(X), "x": np.resize(X, y.size)})
    found = fit_groups("voigt(x) + c", table, "g", y=y.ravel()).parameter_table()
    assert 0.93 <= ((found["area_lower"] < 10) & (found["area_upper"] > 10)).mean() <= 0.97


@pytest.mark.slow
def test_three_overlapping_voigt_peaks_need_no_start(single, rng):
    x, hits = np.linspace(400, 500, 300), 0
    for _ in range(20):
        centres = np.array([438, 450, 462]) + rng.uniform(-2, 2, 3)
        sigma, gamma, area = rng.uniform([[2], [1], [5]], [[3.5], [2.5], [12]], (3, 3))
        y = voigt_profile(x[:, None] - centres, sigma, gamma) @ area + rng.uniform(-2, 2) * x / 1e3
        table = pd.DataFrame({"x": x, "y": y + rng.normal(0, 0.004, len(x))})
        peaks = single("y = voigt(x) + voigt(x) + voigt(x) + polynomial(x, 1)", table).peaks_
        right = abs(peaks["area"] - area) < 4 * peaks["area_stderr"]
        hits += bool((right & (abs(peaks["centre"] - centres) < 0.5)).all())
    assert hits >= 19


def test_a_peak_that_is_not_there_is_a_warning(single, grouped, warned, rng):
    table = TABLE.assign(g=0, y=CURVES["gaussian"][1](X, 3, 3, 0.5) + rng.normal(0, 0.1, len(X)))
    formula = "y = gaussian(x) + gaussian(x, h, 8, 0.5)"
    assert warned(single(formula, table)) == warned(grouped(formula, table, "g"))
    assert warned(single(formula, table)) == {"unresolved_peak"}


@pytest.mark.parametrize("falling", [False, True])
def test_a_hill_curve_keeps_top_above_bottom_and_gives_ec90(plate, falling):
    table = plate([0.5, 2], noise=0.01)
    table["value"] = 105 - table["value"] if falling else table["value"]
    found = fit_groups("value = hill(dose)", table, "sample").table
    expected = [5, 100, 2, -1.2 if falling else 1.2, 2 * 9 ** (1 / 1.2)]
    assert_allclose(found.iloc[1, 1:6].astype(float), expected, rtol=2e-3)


HILLS = [
    "hill(dose)",
    "b + (t - b)/(1 + (e/dose)^n)",
    "b + t*dose^n/(e^n + dose^n)",
    "b + (t - b)/(1 + 10^((e - log10(dose))*n))",
]


@pytest.mark.parametrize("right", HILLS)
def test_doses_that_miss_the_ec50_or_a_plateau(plate, grouped, single, warned, right):
    table = plate([1, 60, 200, 0.015], noise=0.1).query("dose > 0")
    found = grouped(f"value = {right}", table, "sample").table["findings"]
    short = "plateau_not_reached"
    assert list(found) == ["", short, f"ec50_outside, {short}", short]
    assert warned(single(f"value = {right}", table.query("sample == 2"))) == {"ec50_outside", short}


def test_a_fixed_plateau_need_not_be_reached(plate, single, warned):
    assert not warned(single("value = hill(dose)", plate([60], noise=1), fixed={"top": 100}))


def test_the_lack_of_fit_test(plate, single, grouped, warned):
    table = plate([1])
    fit = single("value = hill(dose)", table)
    pure = ((table.value - table.groupby("dose").value.transform("mean")) ** 2).sum()
    f = (fit.rss_ - pure) / 6 / (pure / 20)
    assert_allclose([*fit.summary()["lack_of_fit"].values()], [f, 6, 20, stats.f.sf(f, 6, 20)])
    shuffled = grouped("value = hill(dose)", table.sample(frac=1, random_state=0), "sample")
    assert_allclose(shuffled.parameter_table()["lack_of_fit_p"], stats.f.sf(f, 6, 20), rtol=1e-5)
    assert "lack_of_fit" in warned(single("value = a + b*sqrt(dose)", table))
    assert "lack_of_fit" in warned(grouped("value = a + b*sqrt(dose)", table, "sample"))
    once = table.drop_duplicates("dose")
    assert "lack_of_fit" not in single("value = hill(dose)", pd.concat([once, once])).summary()
