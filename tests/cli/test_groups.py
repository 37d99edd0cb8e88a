import io
import json

import numpy as np
import pandas as pd
import pytest

from steadfit import load

HILL, RATE = "value = hill(dose)", "rate = Vm*conc/(K+conc)"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def printed(steadfit_command):
    def run(*arguments):
        status, out, err = steadfit_command(*arguments)
        assert status == 0, err
        return out

    return run


def test_from_a_wide_workbook_to_ec50s_and_unknowns(printed, examples):
    flags = ["--wide", "--params-out", "p.csv", "--save", "m", "--out", "o.csv", "--strict"]
    assert len(printed("formula", examples / "plate.xlsx", HILL, *flags).splitlines()) < 24
    found = pd.read_csv("p.csv")
    assert list(found["sample"]) == ["A", "B", "C"]
    assert (abs(found["ec50"] - [0.3, 1, 2.5]) < 3 * found["ec50_stderr"]).all()
    assert ((found["ec90_lower"] < found["ec90"]) & (found["ec90"] < found["ec90_upper"])).all()
    assert pd.read_csv("o.csv").shape == (90, 8)
    doses = pd.read_csv(
        io.StringIO(printed("predict", "m", examples / "unknowns.csv", "--inverse"))
    )
    assert doses["lower"][2] < 1 < doses["upper"][2]
    assert "never reaches" in doses["flag"][3]


def test_from_a_spectrum_to_peak_areas(printed, examples):
    formula = "absorbance = gaussian(nm) + gaussian(nm) + gaussian(nm) + polynomial(nm, 1)"
    out = printed("formula", examples / "spectrum.csv", formula, "--json", "--params-out", "p.csv")
    peaks, truth = (
        pd.DataFrame(json.loads(out)["peaks"]),
        np.array([0.8 * 14, 0.55 * 18, 0.35 * 25]),
    )
    assert (abs(peaks["area"] - truth * np.sqrt(2 * np.pi)) < 3 * peaks["area_stderr"]).all()
    assert pd.read_csv("p.csv")["area2"][0] == pytest.approx(peaks["area"][1])


def test_shared_parameters_give_a_test_and_ratios(printed, examples):
    flags = ["--by", "well", "--shared", "Vm", "--reference", "B1", "--columns", "conc", "--json"]
    found = json.loads(printed("formula", examples / "assay.csv", RATE, *flags, "--save", "m"))
    assert abs(found["params"]["Vm"] - 200) < 3 * found["stderr"]["Vm"]
    assert (found["f_test"]["df1"], found["f_test"]["df2"]) == (3, 56)
    assert found["ratios"][0]["ratio"] == found["groups"][0]["K"] / found["groups"][2]["K"]
    assert "Ratios to 'B1'" in printed("show", "m")


@pytest.mark.parametrize(
    ("formula", "flags", "keys"),
    [
        ("signal = a*t", [], [["r1"], ["r2"]]),
        ("a*t", ["--by", "day"], [[1, "r1"], [1, "r2"], [2, "r1"], [2, "r2"]]),
        ("log(v) = log(a*t)", ["--by", "day", "--pool"], [[1], [2]]),
        ("signal = a*t", ["--pool"], [[]]),
    ],
)
def test_wide_tables(printed, formula, flags, keys):
    t = np.tile([1.0, 2, 3], 2)
    pd.DataFrame({"day": [1] * 3 + [2] * 3, "t": t, "r1": 2 * t, "r2": 2 * t}).to_csv(
        "w.csv", index=False
    )
    dropped = [] if "--by" in flags else ["--drop", "day"]
    printed("formula", "w.csv", formula, "--wide", *flags, *dropped, "--params-out", "p.csv")
    found = pd.read_csv("p.csv")
    assert found.iloc[:, : len(keys[0])].to_numpy().tolist() == keys
    assert np.allclose(found["a"], 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([RATE, "--by", "wel"], "Did you mean 'well'"),
        ([RATE, "--shared", "Vm"], "needs groups"),
        ([RATE, "--pool"], "needs --wide"),
        ([RATE, "--by", "well", "--solver", "gd"], "Levenberg"),
        ([RATE, "--by", "well", "--reference", "Z9"], "not a group"),
        ([RATE, "--params-out", "nowhere/p.csv"], "folder does not exist"),
        (["--wide", "--target", "rate"], "takes a formula"),
        ([HILL, "--wide"], "names the column of doses"),
    ],
)
def test_refusals(steadfit_command, examples, arguments, words):
    status, _, err = steadfit_command("formula", examples / "assay.csv", *arguments)
    assert status == 2
    assert words in err


def test_a_parameter_with_a_samples_name_is_refused(steadfit_command, examples):
    formula = "y = D + (A - D)/(1 + (dose/C)^B)"
    status, _, err = steadfit_command("formula", examples / "plate.xlsx", formula, "--wide")
    assert status == 2
    assert "'A', 'dose', 'C' and 'B'" in err


def test_the_shapes_are_listed(printed):
    assert "hill(x, bottom, top, ec50, slope)" in printed("shapes")
    assert len(json.loads(printed("shapes", "--json"))["shapes"]) == 14


def test_a_formula_is_exported(printed, steadfit_command, examples, tmp_path):
    printed("formula", examples / "assay.csv", RATE, "--save", "m")
    printed("export", "m", "--to", "python", "--out", "fit.py")
    exec((tmp_path / "fit.py").read_text(), scope := {})
    top, half = load("m").params_.values()
    assert scope["predict"](half) == pytest.approx(top / 2)
    assert steadfit_command("export", "m", "--to", "excel")[1:] == (
        f"={top}*A2/({half}+A2)\n",
        "Cell A2 holds 'conc'.\n",
    )
    for flags, words in [(["json"], "python, c or excel"), (["c", "--out", "m"], "already reads")]:
        status, _, err = steadfit_command("export", "m", "--to", *flags)
        assert status == 2
        assert words in err


def test_a_mixture_is_exported(printed, steadfit_command, examples, tmp_path):
    flags = ["-k", 3, "--family", "gaussian", "--columns", "leg_mm,wing_mm", "--save", "m"]
    printed("cluster", examples / "birds.csv", *flags)
    assert json.loads(printed("export", "m", "--to", "json"))["columns"] == ["leg_mm", "wing_mm"]
    assert "--out" in steadfit_command("export", "m", "--to", "armadillo")[2]
    status, _, err = steadfit_command("export", "m", "--to", "armadillo", "--out", "m.gmm")
    assert status == 0
    assert "'leg_mm' and 'wing_mm'" in err
    assert (tmp_path / "m.gmm").read_bytes().startswith(b"ARMA_")


@pytest.mark.slow
def test_a_report_of_more_groups_than_a_page_shows(steadfit_command, tmp_path):
    x = np.tile(np.arange(8.0), 450)
    y = 2 * x + np.random.default_rng(0).normal(size=len(x))
    pd.DataFrame({"g": np.arange(450).repeat(8), "x": x, "y": y}).to_csv(tmp_path / "many.csv")
    flags = ["--by", "g", "--reference", "0", "--report", tmp_path / "page.html"]
    status, out, _ = steadfit_command("formula", tmp_path / "many.csv", "y = a*x + b", *flags)
    assert (status, "445 more rows" in out) == (0, True)
    assert "50 more rows" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_replicates_stay_replicates_when_wide_tables_are_joined(printed, tmp_path):
    rows = "".join(f"{x},{2 * x + (-1) ** x / 10},{2 * x - (-1) ** x / 10}\n" for x in range(1, 7))
    for name in ("one.csv", "two.csv"):
        (tmp_path / name).write_text("dose,A,A\n" + rows)
    result = json.loads(
        printed("formula", "one.csv", "two.csv", "value = a*dose", "--wide", "--json")
    )
    assert (len(result["groups"]), result["n_rows"]) == (2, 24)


def test_findings_about_an_inversion_list_their_rows(printed, examples):
    printed("formula", examples / "plate.xlsx", HILL, "--wide", "--save", "m")
    flags = ["--inverse", "--json", "--out", "doses.csv"]
    summary = json.loads(printed("predict", "m", examples / "unknowns.csv", *flags))
    rows = {finding["code"]: finding["rows"] for finding in summary["findings"]}
    assert rows["never_reached"] == [3]
