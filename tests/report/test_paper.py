"""The figure and the table for a paper, from Python and from the command."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor, SteadfitError, fit_groups, read_table, report
from steadfit.report.chart import Chart

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.FitWarning")

RATE = "rate = Vm*conc/(K+conc)"


@pytest.fixture(scope="module")
def assay(examples):
    table = read_table(examples / "assay.csv")
    return FormulaRegressor(RATE).fit(table), table


def test_the_figure_has_the_curve_over_its_residuals(assay):
    model, table = assay
    figure = report.paper_figure(model, table, x_label="$S$ (µM)", y_label="v", log_x=False)
    above, below = figure.axes
    top, half = model.params_.values()
    (curve,) = (line for line in above.lines if line.get_label() == "fitted curve")
    x, y = curve.get_data()
    assert y == pytest.approx(top * x / (half + x))
    residuals = table["rate"] - top * table["conc"] / (half + table["conc"])
    assert below.lines[0].get_ydata() == pytest.approx(residuals.to_numpy())
    assert (below.get_xlabel(), above.get_ylabel()) == ("$S$ (µM)", "v")
    assert above.get_xscale() == "linear"
    assert above.get_position().y0 > below.get_position().y1


def test_an_axis_or_a_crowd_that_cannot_be_drawn_is_refused():
    table = pd.DataFrame({"x": np.tile([-1.0, 1, 2, 3], 11), "g": np.repeat(range(11), 4)})
    table = table.assign(y=table["x"] + np.sin(table.index), h=table["x"] > 1)
    with pytest.raises(SteadfitError, match="'x' cannot be logarithmic") as refusal:
        report.paper_figure(FormulaRegressor("y = a*x").fit(table), table, log_x=True)
    assert refusal.value.columns == ("x",)
    with pytest.raises(SteadfitError, match="panels of 10 curves") as refusal:
        report.paper_figure(fit_groups("y = a[g]*x", table, "h"), table)
    assert list(refusal.value.settings) == ["where", "response"]


def test_a_table_of_fixed_parameters_alone_is_kept_beside_the_groups():
    table = pd.DataFrame({"x": np.tile([1.0, 2, 3, 4], 2), "g": np.repeat(["u", "v"], 4)})
    table["y"] = table["x"] + np.sin(table.index)
    latex = report.paper_table(fit_groups("y = a*x + c", table, "g", fixed={"c": 0}))
    assert latex.count("begin{tabular}") == 2
    assert r"c & 0 & fixed \\" in latex


def test_the_table_is_rounded_to_the_errors_and_typeset():
    x = np.arange(1.0, 21)
    table = pd.DataFrame({"x": x, "y": -2.5e-9 * x + 3e-10 * np.sin(x * x)})
    model = FormulaRegressor("y = τ_1*x + c", fixed={"c": 0}).fit(table)
    slope = x @ table["y"] / (x @ x)
    error = np.sqrt(((table["y"] - slope * x) ** 2).sum() / 19 / (x @ x))
    digits = f"{-slope * 1e9:.4f}", f"{error * 1e9:.4f}"
    latex, page = report.paper_table(model), report.paper_table(model, "html")
    assert r"$\tau$\_1 & ($-${} $\pm$ {})$\times 10^{{-9}}$ & ".format(*digits) in latex
    assert r"c & 0 & fixed \\" in latex
    assert latex.isascii()
    assert ">(−{} ± {}) × 10<sup>-9</sup><".format(*digits) in page


def test_a_groups_name_stays_text_in_a_table(assay):
    names = {"A1": r"\input{x}&", "A2": "<script>", "B1": "[1e-5]"}
    model = fit_groups(RATE, assay[1].replace({"well": names}), "well")
    latex, page = report.paper_table(model), report.paper_table(model, "html")
    assert r"\textbackslash{}input\{x\}\& & " in latex
    assert "\n{[}1e-5] & " in latex
    assert set(names.values()) <= {*map(html.unescape, re.findall(">([^<]*)</td>", page))}


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
@pytest.mark.slow
def test_the_command_writes_both(steadfit_command, examples, tmp_path, suffix, start):
    figure, table = tmp_path / f"f.{suffix}", tmp_path / "t.tex"
    words = examples / "plate.xlsx", "value = hill(dose)", "--wide", "--y-label", "Signal (%)"
    status, out, _ = steadfit_command(
        "formula", *words, "--figure", figure, "--params-table", table
    )
    assert status == 0
    assert figure.read_bytes().startswith(start)
    estimates = re.findall(r"[\d.]+ ± [\d.]+", out)
    assert estimates
    assert all(one.replace("±", r"$\pm$") in table.read_text() for one in estimates)


def test_the_command_draws_the_pairs_of_a_posterior(steadfit_command, examples, tmp_path):
    flags = "--pairs", tmp_path / "pairs.svg", "--draws", "200"
    assert steadfit_command("formula", examples / "assay.csv", RATE, *flags)[0] == 0
    assert {"Vm", "K"} <= {*re.findall(">([^<]*)</text>", (tmp_path / "pairs.svg").read_text())}


def test_rows_that_are_left_out_are_stated_and_drawn(steadfit_command, assay, examples, tmp_path):
    flags = "--leave-out", "1,4", "--leave-out", "conc > 2", "--figure", tmp_path / "f.svg"
    _, out, _ = steadfit_command("formula", examples / "assay.csv", RATE, "--json", *flags)
    printed, rest = json.loads(out), assay[1].drop([0, 3]).query("conc <= 2")
    assert printed["params"] == FormulaRegressor(RATE).fit(rest).params_
    (stated,) = (one for one in printed["findings"] if one["code"] == "rows_excluded")
    assert "10 rows: number 1 (line 2 of the file), number 4 (line 5" in stated["message"]
    assert "left out" in (tmp_path / "f.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--figure", "f.jpg"], ".png, .svg or .pdf"),
        (["--params-table", "t.doc"], ".tex"),
        (["--figure", "f.png", "--x", "well"], "no axis 'well'. Its axes, for --x, are 'conc'"),
        (["--x-label", "x"], "--x-label needs --figure"),
        (["--params-table", "t.html", "--report", "t.html"], "already reads or writes"),
        (["--figure", "absent/f.png"], "folder does not exist"),
        (["--leave-out", "65"], "no row 65"),
        (["--leave-out", "conc > 0"], "Every row is left out"),
    ],
)
def test_bad_flags_are_refused(steadfit_command, examples, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    status, _, err = steadfit_command("formula", examples / "assay.csv", RATE, *flags)
    assert (status, words in err) == (2, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("loss", "name"), [("relative", "residual, %"), ("squared", "residual")])
def test_the_residuals_have_a_short_label(assay, loss, name):
    _, table = assay
    model = FormulaRegressor(RATE, loss=loss).fit(table)
    assert report.paper_figure(model, table).axes[1].get_ylabel() == name
    assert Chart.of(model, table).residual_name == name + " of the curve" * (loss == "relative")
