"""The figures and tables of whole studies, against the laws that made their rows."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from steadfit import FormulaRegressor, SteadfitError, fit_groups, report
from steadfit.formula.life_view import failed_shares
from steadfit.report.chart import Chart
from steadfit.report.scales import is_dilution_series

pytestmark = pytest.mark.filterwarnings("error", "ignore::steadfit.FitWarning")


def noisy(values, sd):
    return values + np.random.default_rng(0).normal(0, sd, len(values))


def lines(axes, name):
    return [one.get_data() for one in axes.lines if one.get_label() == name]


def legend_of(legend):
    return legend.get_title().get_text(), [text.get_text() for text in legend.get_texts()]


DOSES = pd.DataFrame({"x": np.tile([0, 1, 2, 4, 8, 16.0], 2), "drug": np.repeat(["B", "A"], 6)})
DOSES = DOSES.assign(z=np.repeat([3.0, 5], 6), y=lambda t: noisy(t["z"] * t["x"], 0.1))


@pytest.mark.parametrize(
    ("formula", "title", "names"),
    [("y = a[drug]*x", "drug", ["B", "A"]), ("y = (a + b*z)*x", "z", ["3", "5"])],
)
def test_each_level_has_its_curve_on_the_log_axis_of_a_dilution_series(formula, title, names):
    axes = report.paper_figure(FormulaRegressor(formula).fit(DOSES), DOSES).axes[0]
    assert legend_of(axes.get_legend()) == (title, names)
    assert axes.get_xscale() == "symlog"
    for (x, y), own in zip(lines(axes, "fitted curve"), (DOSES[:6], DOSES[6:]), strict=True):
        np.testing.assert_allclose(y, x * (own["x"] @ own["y"]) / (own["x"] @ own["x"]), atol=1e-6)


def test_a_model_without_its_table_still_has_a_curve_for_each_level():
    model = FormulaRegressor("y = a[drug]*x").fit(DOSES)
    curves = lines(report.figures(model)["fit"].axes[0], "fitted curve")
    assert [y[-1] / x[-1] for x, y in curves] == pytest.approx([3, 5], abs=0.02)


@pytest.mark.parametrize(
    ("doses", "is_series"),
    [
        ([0, 10, 20, 40, 80, 160], True),
        ([1, 2, 5, 10, 20], True),
        ([0.5, 1, 2, 4, 8, 12, 24], False),
        (range(20), False),
        ([1, 30], False),
    ],
)
def test_a_dilution_series_rises_by_an_even_factor(doses, is_series):
    assert is_dilution_series([np.array(doses, float)]) == is_series


def test_x_chooses_among_columns_that_vary_freely_and_says_where_the_others_are_held():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(31, 3)), columns=["u", "v", "w"])
    table["y"] = noisy(2 * table["u"] + 3 * table["v"], 0.1)
    model = FormulaRegressor("y = a*u + b*v").fit(table)
    (a, _), middle = np.linalg.lstsq(table[["u", "v"]], table["y"])[0], table["u"].median()
    chart = Chart.of(model, table, x="v")
    assert (Chart.of(model, table).column, chart.column) == (None, "v")
    assert chart.y_name == f"y, adjusted to u = {middle:.3g}"
    np.testing.assert_allclose(chart.series[0].readings.y, table["y"] - a * (table["u"] - middle))
    with pytest.raises(SteadfitError, match=r"no axis 'w'.*'u' and 'v'"):
        Chart.of(model, table, x="w")


def subjects(count):
    table = pd.DataFrame({"id": np.repeat(range(count), 4), "t": np.tile([1.0, 2, 3, 4], count)})
    table["dose"] = 1 + table["id"] / count
    table["y"] = noisy(table["dose"] * table["t"] * (2 + np.sin(table["id"]) / 3), 0.05)
    return table


def test_each_subject_has_a_panel_with_the_populations_curve_for_its_dose():
    table = subjects(12)
    model = fit_groups("y = a*dose*t", table, "id", random=["a"])
    typical, panels = model.summary()["population"]["a"]["value"], report.paper_figure(model, table)
    assert [axes.get_title("left") for axes in panels.axes] == [f"id {n}" for n in range(12)]
    for axes, a, dose in zip(panels.axes, model.table["a"], table["dose"][::4], strict=True):
        for name, slope in [("fitted curve", a), ("population", typical)]:
            ((t, y),) = lines(axes, name)
            np.testing.assert_allclose(y, slope * dose * t)


def test_of_more_groups_than_a_page_holds_the_panels_run_from_the_best_to_the_worst():
    table = subjects(100)
    model = fit_groups("y = a*t", table, "id")
    panels, r2 = Chart.of(model, table, for_panels=True).panels(), model.parameter_table()["r2"]
    assert len(panels) == 64
    assert {str(r2.idxmin()), str(r2.idxmax())} <= panels.keys()


@pytest.mark.parametrize("sign", ["", "-"])
def test_a_complex_response_is_a_round_arc_above_the_axis(sign):
    z = 20 + 1 / (1j * (w := np.logspace(0, 4, 20)) * 1e-4 + 1 / 100)
    table = pd.DataFrame({"w": w, "p": noisy(z.real, 0.01), "q": float(f"{sign}1") * z.imag})
    table.index //= 2
    text = f"Z = 20 + 1/(1j*w*1e-4 + 1/R); q = {sign}imag(Z); p = real(Z)"
    model = FormulaRegressor(text).fit(table)
    axes = report.paper_figure(model, table).axes[0]
    ((x, y),) = lines(axes, "fitted curve")
    np.testing.assert_allclose(np.hypot(x - 70, y), 50, rtol=1e-3)
    np.testing.assert_allclose(lines(axes, "readings")[0], [table["p"], -z.imag])
    assert (axes.get_aspect(), axes.get_ylabel()) == (1, "q" if sign else "−q")
    assert Chart.of(model, table, x="w").kind == "curve"


def test_plotting_positions_are_the_middles_of_the_kaplan_meier_steps():
    lives, survived = np.array([5, 1, 8, 3, 2, 9, 4.0]), np.array([0, 0, 0, 1, 0, 1, 1], bool)
    failed = stats.ecdf(stats.CensoredData.right_censored(lives, survived)).cdf.evaluate
    middles = (failed(lives) + failed(lives - 0.5)) / 2
    np.testing.assert_allclose(failed_shares(lives, 1 * survived)[~survived], middles[~survived])


def test_a_unit_that_failed_before_its_reading_counts_among_the_earlier_failures():
    # The likelihood p1·p2·(p1 + p2)·p3 is greatest at shares of 3/8, 3/8 and 1/4.
    shares = failed_shares(np.array([1, 2, 3, 4.0]), np.array([0, 0, -1, 0]))
    np.testing.assert_allclose(shares, [3 / 16, 9 / 16, 3 / 4, 7 / 8])


def life_test(loads):
    lives = np.exp(5 - loads) * np.random.default_rng(0).weibull(2, len(loads))
    return pd.DataFrame({"load": loads, "hours": np.minimum(lives, 60), "failed": lives < 60})


def test_a_probability_plot_has_a_weibull_line_for_each_load_and_marks_the_survivors():
    table = life_test(np.repeat([1.0, 2], 15))
    model = FormulaRegressor("hours = exp(a + b*load)", event="failed").fit(table)
    (axes,), (a, b) = report.paper_figure(model, table).axes, model.params_.values()
    for load, (hours, z) in zip([1, 2], lines(axes, "fitted curve"), strict=True):
        law = stats.weibull_min(model.noise_["shape"], scale=np.exp(a + b * load))
        np.testing.assert_allclose(z, np.log(-law.logsf(hours)) + 0 * z, atol=1e-6)
    ticks = dict(
        zip((t.get_text() for t in axes.get_yticklabels()), axes.get_yticks(), strict=True)
    )
    assert ticks["10"] == pytest.approx(np.log(-np.log(0.9)))
    assert sum(len(x) for x, _ in lines(axes, "survived")) == (~table["failed"]).sum() > 0
    against_load = Chart.of(model, table, x="load").series[0].readings
    np.testing.assert_array_equal(against_load.sides, ~table["failed"])


def test_lives_under_loads_of_their_own_are_pooled_about_one_line():
    table = life_test(np.linspace(0.5, 3, 300))
    chart = Chart.of(FormulaRegressor("hours = exp(a + b*load)", event="failed").fit(table), table)
    (series,) = chart.series
    failures = series.readings.take(series.readings.sides == 0)
    assert np.median(np.abs(failures.y - np.log(failures.x(chart.column)))) < 0.1


def paper_rows(model, table=None):
    """Return the cells of the paper's tables by the first cell of their row."""
    rows = re.findall("<tr>(.*?)</tr>", report.paper_table(model, "html", table))
    cells = [re.findall(">([^<]*)</t[dh]>", html.unescape(row).replace("−", "-")) for row in rows]
    return {first: rest for first, *rest in reversed(cells)}


def first_number(cell):
    return float(cell.split()[0].replace(",", ""))


def test_the_table_of_treatments_has_their_ratio_and_its_test():
    table = DOSES.assign(y=noisy(DOSES["x"] * (3 + DOSES["z"] / 100), 0.1))
    rows = paper_rows(FormulaRegressor("y = a[drug]*x", loss="squared").fit(table))
    x, y = (table[name].to_numpy().reshape(2, 6) for name in "xy")
    slopes = (x * y).sum(axis=1) / (x * x).sum(axis=1)
    apart = ((y - slopes[:, None] * x) ** 2).sum()
    together = ((y - slopes.mean() * x) ** 2).sum()
    assert first_number(rows["a[A]/a[B]"][0]) == pytest.approx(slopes[1] / slopes[0], abs=1e-4)
    assert rows["a"][0].startswith(f"F(1, 10) = {10 * (together / apart - 1):.3g}, p = ")


def test_the_table_of_groups_has_each_interval_below_its_value():
    latex = report.paper_table(fit_groups("y = a*x", DOSES, "drug", loss="squared"))
    x, y = DOSES["x"][:6], DOSES["y"][:6]
    slope = x @ y / (x @ x)
    ends = stats.t.interval(0.95, 5, slope, np.sqrt(((y - slope * x) ** 2).sum() / 5 / (x @ x)))
    assert "\n & ({:.4f} to {:.4f}) & ".format(*ends) in latex


def test_the_table_of_a_population_has_its_spread_and_likelihood_and_no_subject():
    table = subjects(12)
    model = fit_groups("y = a*dose*t; twice = 2*a", table, "id", random=["a"], loss="squared")
    rows, slopes = paper_rows(model), 2 + np.sin(np.arange(12)) / 3
    assert first_number(rows["twice"][0]) == pytest.approx(2 * slopes.mean(), abs=0.02)
    t, y = np.arange(1, 5), table["y"].to_numpy().reshape(12, 4)
    within = np.sqrt(((y - np.outer(y @ t / (t @ t), t)) ** 2).sum() / 36)
    assert first_number(rows["sigma"][0]) == pytest.approx(within, rel=0.01)
    assert first_number(rows["AIC"][0]) == pytest.approx(6 - 2 * model.loglik_, abs=0.06)
    assert "Standard deviation between groups" in rows
    assert "11" not in rows


def test_the_table_of_lives_has_the_shape_and_each_loads_quantiles():
    table = life_test(np.repeat([1.0, 2], 15))
    model = FormulaRegressor("hours = exp(a + b*load)", event="failed").fit(table)
    rows, (a, b) = paper_rows(model, table), model.params_.values()
    law = stats.weibull_min(first_number(rows["shape"][0]), scale=np.exp(a + 2 * b))
    assert [*map(first_number, rows["2"])] == pytest.approx([15, *law.ppf([0.1, 0.5])], rel=0.01)
    assert not any(name.startswith("R²") for name in rows)


def test_the_pairs_of_a_posterior_mark_its_quantiles_and_leave_out_what_is_fixed():
    z = stats.norm.ppf(np.linspace(0, 1, 1001)[1:-1])
    draws = pd.DataFrame({"a": z, "fixed": 1.0, "k": np.exp(2 * z)})
    of_a, pair, of_k = report.pairs_figure(draws).axes
    marks = [line.get_xdata()[0] for line in of_a.lines]
    assert marks == pytest.approx([-1.96, 0, 1.96], abs=0.02)
    np.testing.assert_array_equal(pair.lines[0].get_xydata(), draws[["a", "k"]])
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("a", "k")
    assert (pair.get_xscale(), pair.get_yscale(), of_k.get_xscale()) == ("linear", "log", "log")
    with pytest.raises(SteadfitError, match="draws that vary"):
        report.pairs_figure(draws[["fixed"]])
