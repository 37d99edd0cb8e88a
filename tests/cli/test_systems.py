import json
import runpy
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfit import load

pytestmark = pytest.mark.slow

RATES = "dA/dt = -k1*A; dB/dt = k1*A - k2*B; B(0) = 0"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    t, rng, tables = np.linspace(0, 12, 25), np.random.default_rng(0), {}
    for name, start in {"low": 1, "high": 3}.items():
        a, b = np.exp(-0.8 * t), 0.8 / 0.55 * (np.exp(-0.25 * t) - np.exp(-0.8 * t))
        a, b = start * np.array([a, b]) + rng.normal(0, 0.01, (2, 25))
        tables[name] = pd.DataFrame({"t": t, "A": a, "B": b, "u": np.cos(t)})
        tables[name].to_csv(f"{name}.csv", index=False)
    return tables


def test_several_files_are_one_global_fit(steadfit_command, runs, tmp_path):
    (tmp_path / "model.txt").write_text(RATES.replace("; ", "  # note\n"))
    flags = (
        "--fixed A0[low]=1,A0[high]=3 --sigma A=0.01,B=0.01 --constraint k1>k2 --fit-range t=:11"
    )
    files = "--json --out out.csv --report page.html --save saved"
    status, out, err = steadfit_command(
        "formula", "low.csv", "high.csv", "model.txt", *flags.split(), *files.split()
    )
    assert status == 0, err
    summary, written = json.loads(out), pd.read_csv("out.csv")
    assert summary["params"] == pytest.approx({"k1": 0.8, "k2": 0.25}, rel=0.01)
    assert [(group["file"], group["A0"]) for group in summary["groups"]] == [
        ("low", 1),
        ("high", 3),
    ]
    assert summary["dof"] == 2 * 2 * 23 - 2
    misses = written[["A", "B"]].to_numpy() - written[["A_prediction", "B_prediction"]].to_numpy()
    assert summary["chi2"] == pytest.approx((misses[written.t <= 11] ** 2).sum() / 1e-4, rel=1e-4)
    assert "Residuals" in (tmp_path / "page.html").read_text()
    assert steadfit_command("show", "saved", "--report", "again.html")[0] == 0


@pytest.mark.parametrize(
    ("text", "in_c"),
    [
        (RATES + " ; c = 2*k1", False),
        ("dA/dt = -k*A + g*u", False),
        ("A = a*exp(-k*t - b*A)", False),
        ("A = a*exp(-k*t); B = b*t/gamma(1 + k*t)", True),
    ],
)
def test_an_export_predicts_the_same_or_says_why_not(steadfit_command, runs, tmp_path, text, in_c):
    table = runs["low"]
    assert steadfit_command("formula", "low.csv", text, "--save", "m", "--plots", "plots")[0] == 0
    model = load("m")
    steadfit_command("export", "m", "--to", "python", "--out", "m.py")
    module = runpy.run_path("m.py")
    found = module["predict"](*(table[name].to_numpy() for name in module["COLUMNS"]))
    assert_allclose(found, model.predict(table), atol=1e-6)
    status, code, err = steadfit_command("export", "m", "--to", "c")
    if not in_c:
        assert (status, "needs a solver" in err) == (2, True)
        return
    main = (
        '#include <stdio.h>\nint main(void) { printf("%.17g %.17g", predict_1(2), predict_2(2)); }'
    )
    (tmp_path / "m.c").write_text(code + main)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "m.c", "-lm"], check=True)
    printed = subprocess.run(["./a.out"], check=True, capture_output=True, text=True).stdout
    assert_allclose([*map(float, printed.split())], model.predict(table)[4])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["low.csv", "high.csv"], "formula last"),
        (["low.csv", "nothing.txt"], "Cannot read the model file"),
        (["low.csv", RATES, "--all-sheets"], "needs a workbook"),
        (["low.csv", RATES, "--sigma", "A=1"], "each response"),
    ],
)
def test_a_mistake_in_the_command_is_named(steadfit_command, runs, arguments, words):
    status, _, err = steadfit_command("formula", *arguments)
    assert (status, words in err) == (2, True)
