"""What the plots show, against values worked out from the tables."""

import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path

from steadfit import (
    CascadeRegressor,
    FormulaRegressor,
    GaussianMixture,
    SteadfitError,
    fit_groups,
    load,
    report,
)
from steadfit.report.scales import Scale

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error", "ignore::steadfit.core.errors.FitWarning"),
]

PLOTS = {
    "formula": "fit residuals parameters",
    "peaks": "fit residuals parameters",
    "columns": "fit predicted residuals parameters",
    "groups": "fit groups residuals parameters",
    "cascade": "predicted importance layers nodes effects",
    "forecast": "forecast horizon predicted layers nodes",
    "combined": "predicted importance layers nodes effects base",
    "mixture": "clusters scores profiles",
    "comparison": "candidates fit residuals parameters",
}


def line(axes, name):
    (found,) = [each for each in axes.lines if each.get_label() == name]
    return found.get_xydata().T


def test_each_kind_has_its_plots_and_a_saved_model_some_of_them(fitted, kind, tmp_path):
    model, table = fitted(kind)
    assert list(report.figures(model, table)) == PLOTS[kind].split()
    model.save(tmp_path / "model.steadfit")
    alone = report.figures(load(tmp_path / "model.steadfit"))
    assert len(alone) >= 2
    assert set(alone) <= set(PLOTS[kind].split())


def test_the_curve_the_replicates_and_the_residuals(fitted):
    model, table = fitted("formula")
    plots = report.figures(model, table)
    (axes,) = plots["fit"].axes
    x, y = line(axes, "fitted curve")
    bottom, top, ec50, slope = model.params_.values()
    np.testing.assert_allclose(y, bottom + (top - bottom) * x**slope / (ec50**slope + x**slope))
    assert axes.get_xscale() == "symlog"
    assert axes.get_xlim()[0] < 0 == x[0]

    readings = table["Δ$x^$"].to_numpy().reshape(10, 3)
    bars = np.array(axes.containers[0].lines[2][0].get_segments())[:, :, 1]
    error = readings.std(axis=1, ddof=1) / np.sqrt(3)
    np.testing.assert_allclose(bars.T, readings.mean(axis=1) + np.outer([-1, 1], error))
    residuals = plots["residuals"].axes[0].lines[0].get_ydata()
    assert residuals @ residuals == pytest.approx(model.rss_)


def test_peaks_are_drawn_one_by_one(fitted):
    (axes,) = report.figures(*fitted("peaks"))["fit"].axes
    summits = [each.get_xydata()[np.nanargmax(each.get_ydata())] for each in axes.lines[-2:]]
    np.testing.assert_allclose(summits, [[8, 6], [11, 4]], atol=0.05)


def test_the_worst_group_comes_first(fitted):
    first = report.figures(*fitted("groups"))["groups"].axes[0]
    assert first.get_title("left").startswith("[red]$x^$")


def test_an_effect_follows_the_law_behind_the_data(fitted):
    panels = report.figures(*fitted("cascade"))["effects"].axes
    x, y = next(axes for axes in panels if axes.get_xlabel() == "温度").lines[0].get_xydata().T
    assert np.corrcoef(x**2, y)[0, 1] > 0.99


def test_an_ellipse_holds_its_share_of_a_cluster():
    covariance = [[4, -1.5], [-1.5, 1]]
    rows = np.random.default_rng(0).multivariate_normal([1e3, 5], covariance, 4000)
    model = GaussianMixture.from_parameters([1], [[1e3, 5]], [covariance])
    outline = report.figures(model)["clusters"].axes[0].lines[0].get_xydata()
    assert Path(outline).contains_points(rows).mean() == pytest.approx(0.95, abs=0.01)


def test_the_least_certain_row_is_listed_first():
    x = np.random.default_rng(0).normal(size=(200, 1)) + np.repeat([[-5], [5]], 100, axis=0)
    table = pd.DataFrame({"name": [f"n{row}" for row in range(200)], "x": x[:, 0]})
    table.loc[77] = ["between", 0.0]
    listed = report.page(GaussianMixture(2).fit(table), table).partition("least certain rows")[2]
    assert listed.partition("<tbody>")[2].startswith("<tr><td>row 77</td><td>between</td>")


@pytest.mark.parametrize(
    ("values", "is_log"),
    [
        (np.logspace(-9, -4, 8), True),
        ([0, 0.1, 1, 10, 100], True),
        (np.arange(1001), False),
        ([-1, 0.1, 1, 10, 100], False),
        ([1, 2, 4, 8], False),
        (np.exp(-(np.linspace(0, 20) ** 2)), False),
    ],
)
def test_an_axis_is_logarithmic_where_values_span_decades(values, is_log):
    assert Scale.of(np.asarray(values, float)).is_log == is_log


X = np.linspace(1, 10, 40)
Y = 5 * np.exp(-X / 3) + np.random.default_rng(0).normal(0, 0.01, 40)
DECAY = pd.DataFrame({"x": X, "y": Y, "s": 0.01, "g": np.arange(40) % 2, "z": np.cos(X)})
GAPS = DECAY.mask(np.eye(40, 5, dtype=bool))
LAW = "y = a*exp(-x/tau)"
UNUSUAL = {
    "sigma": (FormulaRegressor(LAW, sigma="s").fit, GAPS),
    "left side": (FormulaRegressor("log(y) = a - x/tau").fit, DECAY),
    "counts": (FormulaRegressor(LAW, loss="poisson").fit, DECAY.assign(y=(2 * Y).round())),
    "relative": (FormulaRegressor(LAW, loss="relative").fit, DECAY),
    "outliers": (FormulaRegressor(LAW, loss="huber").fit, DECAY.assign(y=Y + (X == 1))),
    "descent": (FormulaRegressor(LAW, solver="adam", max_steps=50).fit, DECAY),
    "no column": (FormulaRegressor("y = a").fit, DECAY),
    "unknown errors": (FormulaRegressor("y = a*b*x").fit, DECAY),
    "exact": (FormulaRegressor("y = a + b*x").fit, DECAY[:2]),
    "tiny units": (FormulaRegressor(LAW).fit, DECAY * 1e-12),
    "a failed group": (lambda t: fit_groups(LAW, t, "g"), DECAY.assign(g=np.arange(40) > 0)),
    "many groups": (lambda t: fit_groups("y = a*x", t, "g"), DECAY.assign(g=np.arange(40) % 35)),
    "groups of planes": (lambda t: fit_groups("y = a*x + b*z", t, "g", shared=["a"]), GAPS),
    "one column": (GaussianMixture(2).fit, GAPS[["y"]]),
    "constant column": (GaussianMixture(2, covariance_type="diag").fit, GAPS),
    "paper": (lambda t: CascadeRegressor(recipe="paper", max_layers=2).fit(t, "y"), GAPS),
    "constant target": (lambda t: CascadeRegressor("fast").fit(t, "s"), DECAY),
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_an_unusual_fit_has_a_page_and_no_warning(case):
    fit, table = UNUSUAL[case]
    page = report.page(fit(table), table)
    assert page.index('id="findings"') < page.index("<svg")


def test_arrays_take_their_target_as_y():
    model = FormulaRegressor(lambda x, a, tau: a * np.exp(-x / tau)).fit(X[:, None], Y)
    (axes,) = report.figures(model, X[:, None], y=Y)["fit"].axes
    np.testing.assert_array_equal(line(axes, "readings"), [X, Y])


@pytest.mark.parametrize(
    "model", [FormulaRegressor("y = a + b*x"), GaussianMixture(2, search=False)]
)
def test_a_million_rows_make_a_small_page(model):
    x, noise = np.random.default_rng(0).normal(size=(2, 1_000_000))
    table = pd.DataFrame({"x": x + 8 * (noise > 0), "y": x + noise})
    assert len(report.page(model.fit(table[:2000]), table).encode()) < 5_000_000


def test_a_wild_row_survives_the_sampling():
    table = pd.DataFrame({"x": np.arange(100_000.0), "y": np.sin(np.arange(100_000))})
    table.loc[54_321, "y"] = 50
    (axes,) = report.figures(FormulaRegressor("y = a*x").fit(table), table)["fit"].axes
    assert 50 in line(axes, "readings")[1]


def test_plots_are_saved_as_svg_and_pdf(fitted, tmp_path):
    for path in report.save_plots(tmp_path / "new" / "svg", *fitted("groups"), "svg"):
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
    assert "浓度" in (tmp_path / "new" / "svg" / "fit.svg").read_text(encoding="utf-8")
    paths = report.save_plots(tmp_path, *fitted("peaks"), "pdf")
    assert [path.name for path in paths] == ["fit.pdf", "residuals.pdf", "parameters.pdf"]
    assert all(path.read_bytes().startswith(b"%PDF") for path in paths)


def test_a_pdf_warns_of_letters_that_no_font_has(tmp_path):
    table = DECAY.rename(columns={"x": "ཀ"})
    with pytest.warns(UserWarning, match="No font here has 'ཀ'"):
        report.save_plots(tmp_path, FormulaRegressor("y = a*ཀ").fit(table), table, "pdf")


def test_the_page_is_the_same_whatever_the_users_settings_and_leaves_them_alone(fitted):
    plain = report.page(*fitted("formula"))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert report.page(*fitted("formula")) == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_a_mixtures_report_loads_no_pyplot_and_no_other_model():
    script = (
        "import sys; from steadfit import GaussianMixture, report;"
        "report.page(GaussianMixture.from_parameters([1], [[0]], [[[1]]]));"
        "print(*{'matplotlib.pyplot', 'xgboost', 'steadfit.formula'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_refusals(fitted, tmp_path):
    with pytest.raises(SteadfitError, match="has been fitted"):
        report.page(FormulaRegressor(LAW))
    with pytest.raises(SteadfitError, match="no column 'x'"):
        report.page(fitted("peaks")[0], DECAY.drop(columns="x"))
    with pytest.raises(SteadfitError, match="format="):
        report.save_plots(tmp_path, *fitted("peaks"), "bmp")


def test_a_warned_groups_interval_is_drawn_where_it_lies():
    x, rng = np.linspace(1, 10, 30), np.random.default_rng(0)
    curves = {"low": x + 0.4 * (x - 5) ** 2, "bent": 5 * x + 0.4 * (x - 5) ** 2, "sound": 9 * x}
    tables = {g: pd.DataFrame({"x": x, "y": y + rng.normal(0, 0.2, 30)}) for g, y in curves.items()}
    fits = fit_groups("y = a*x", tables, by="g")
    assert [bool(codes) for codes in fits.table["findings"]] == [True, True, False]
    lines = report.figures(fits)["parameters"].axes[0].collections[-1].get_segments()
    assert lines[1][:, 0] == pytest.approx(fits.intervals().loc[1, ["a_lower", "a_upper"]].tolist())
