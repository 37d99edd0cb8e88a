"""One chart, as the report, the paper's figure and the browser draw it."""

import json

import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor, fit_groups, report
from steadfit.formula.plotting import FitView
from steadfit.report.chart import Chart
from steadfit.report.renderers.browser import chart_view

pytestmark = pytest.mark.filterwarnings("error")

X = np.linspace(1, 10, 30)
NOISE = np.random.default_rng(0).normal(0, 0.1, 30)
LINE = pd.DataFrame({"x": X, "z": np.cos(3 * X), "y": 2 * X + NOISE})


def test_every_renderer_draws_the_least_squares_line_and_its_residuals():
    model, slope = FormulaRegressor("y = a*x").fit(LINE), X @ LINE["y"] / (X @ X)
    (series,) = chart_view(Chart.of(model, LINE), pd.Series())["series"]
    plots, paper = report.figures(model, LINE), report.paper_figure(model, LINE)
    curves = [(series["curve"]["x"], series["curve"]["y"])]
    curves += [figure.axes[0].lines[-1].get_data() for figure in (plots["fit"], paper)]
    for x, y in curves:
        assert (x[0], x[-1]) == (1, 10)
        np.testing.assert_allclose(y, slope * np.array(x))
    drawn = [figure.axes[-1].lines[0].get_ydata() for figure in (plots["residuals"], paper)]
    np.testing.assert_allclose([series["residual"], *drawn], [LINE["y"] - slope * X] * 3)


def test_readings_with_no_fit_keep_their_rows_limits_and_causes():
    table = pd.DataFrame({"dose": [1, 2, np.nan, 4, 5], "y": ["<1", "2", "3", "4", "9"]})
    chart = Chart.of_readings(table[:4], "Dose", "y", left_out=table[4:], log_x=True)
    view = json.loads(json.dumps(chart_view(chart, pd.Series({4: 7})), allow_nan=False))
    (series,) = view["series"]
    assert (series["row"], series["y"], series["side"]) == ([1, 2, 4], [1, 2, 4], [-1, 0, 0])
    assert view["left_out"] == {"x": [5], "y": [9], "cause": [7], "row": [5]}
    assert view["x"] == {"name": "dose", "low": 1, "high": 5, "least": 1}
    assert "residual_name" not in view


def test_the_browser_gets_a_sample_with_each_lone_reading():
    table = pd.DataFrame({"x": np.arange(50_000.0), "y": np.sin(np.arange(50_000))})
    table.loc[12_345, "y"] = 50
    view = chart_view(Chart.of_readings(table, "x", "y"), pd.Series())
    assert view["n_points"] == 50_000
    assert len(rows := view["series"][0]["row"]) < 2500
    assert 12_346 in rows


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_of_many_groups_the_worst_are_drawn_and_the_first_named():
    table = pd.concat([LINE.assign(g=g, y=2 * X + NOISE * (1 + g / 50)) for g in range(210)])
    chart = Chart.of(fit_groups("y = a*x", table, "g"), table)
    assert [series.name for series in chart.series] == [str(g) for g in range(200, 210)]
    assert (chart.n_series, chart.group_names) == (210, [str(g) for g in range(200)])
    assert Chart.of(FormulaRegressor("y = a*x").fit(LINE), LINE).group_names == []


def test_a_partial_effect_holds_the_other_column_at_its_median():
    table = LINE.assign(y=LINE["y"] + 3 * LINE["z"])
    _, b = np.linalg.lstsq(table[["x", "z"]], table["y"])[0]
    along_x = report.figures(FormulaRegressor("y = a*x + b*z").fit(table), table)["fit"].axes[0]
    expected = table["y"] - b * (table["z"] - table["z"].median())
    np.testing.assert_allclose(along_x.lines[0].get_ydata(), expected)


def test_each_of_several_responses_is_drawn_along_its_own_column():
    table = LINE.assign(v=3 * LINE["z"] + NOISE)
    model = FormulaRegressor("y = a*x; v = b*z").fit(table)
    for rows in table, None:
        assert [axes.get_xlabel() for axes in report.figures(model, rows)["fit"].axes] == ["x", "z"]
    curve = Chart.of(model, table, response="v").series[0].trace
    np.testing.assert_allclose(curve.y, model.params_["b"] * curve.x)


DOSED = "dA/dt = -k*A; A += dose; A(0) = 0; c = A/(V*weight)"


def dosed(t):
    return sum(10 * np.exp(-0.2 * (t - at)) * (t >= at) for at in (0, 6, 12)) / (2 * 1.5)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("amount", ["dose", "dose*weight/1.5"])
def test_a_dosed_curve_decays_between_its_rows_and_jumps_at_each_dose(amount):
    t = np.array([20, 13, 15, 17.0])
    readings = pd.DataFrame({"t": t, "c": dosed(t)})
    table = pd.concat([readings, pd.DataFrame({"t": [0, 6, 12], "dose": 10})], ignore_index=True)
    table["weight"] = 1.5
    model = FormulaRegressor(DOSED.replace("dose", amount)).fit(table)
    trace, times = Chart.of(model, table).series[0].trace, np.arange(0.001, 20, 0.002)
    np.testing.assert_allclose(np.interp(times, trace.x, trace.y), dosed(times), rtol=1e-3)


LEVELS = {
    "runs": ("k[arm]*A", "A", lambda t, b: 10 * np.exp(-np.where(b, 0.4, 0.2) * t)),
    "detectors": ("k*A", "s[arm]*A", lambda t, b: np.where(b, 20, 10) * np.exp(-0.2 * t)),
    "phases": ("k[arm]*A", "A", lambda t, _: 10 * np.exp(-0.2 * t - 0.2 * np.maximum(t - 5, 0))),
}


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("case", LEVELS)
def test_the_levels_of_a_course_are_drawn_as_they_were_integrated(case):
    (loss, reading, law), t = LEVELS[case], np.arange(10.0)
    is_b = t >= 5 if case == "phases" else np.repeat([False, True], 10)
    table = pd.DataFrame({"t": np.resize(t, len(is_b)), "arm": np.where(is_b, "B", "A")})
    table["c"] = law(table["t"], is_b)
    table["dose"] = 10 * ((table["t"] == 0) & (~is_b | (case == "runs")))
    model = FormulaRegressor(f"dA/dt = -{loss}; A(0) = 0; A += dose; c = {reading}").fit(table)
    series = Chart.of(model, table).series
    assert [one.name for one in series] == ([""] if case == "phases" else ["A", "B"])
    for one in series:
        np.testing.assert_allclose(one.trace.y, law(one.trace.x, one.name == "B"), rtol=1e-4)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_stepped_input_that_the_response_reads_is_drawn_in_steps():
    def curve(t):
        return np.exp(-np.maximum(t - 3, 0)) - np.exp(-t) + (t < 3)

    t, text = np.arange(8.0), "dx/dt = u - k*x; x(0) = 0; y = x + u; interpolation(u) = previous"
    table = pd.DataFrame({"t": t, "u": 1.0 * (t < 3), "y": curve(t)})
    trace = Chart.of(FormulaRegressor(text).fit(table), table).series[0].trace
    np.testing.assert_allclose(trace.y, curve(trace.x), atol=1e-5)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_the_worst_groups_of_a_joint_fit_are_those_furthest_from_their_curves():
    misses = {"lone": [0], "level": [0.01, -0.01], "near": [0.1, -0.1], "far": [1, -1], "off": [2]}
    x = {"lone": [1], "level": [1, 1], "near": [1, 9], "far": [1, 9], "off": [0]}
    table = pd.concat(
        pd.DataFrame({"g": name, "x": x[name], "y": 2 * np.array(x[name]) + miss})
        for name, miss in misses.items()
    )
    view = FitView.of(fit_groups("y = a*x", table, "g", shared=["a"]), table, None)
    assert [group.name for group in view.worst_groups(2)] == ["off", "far"]
