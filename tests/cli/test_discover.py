import json

import numpy as np
import pandas as pd
import pytest

import steadfit


@pytest.mark.slow
def test_the_common_flags_apply_to_the_best_formula(steadfit_command, examples, tmp_path):
    model, out, page = (tmp_path / name for name in ("m.steadfit", "out.csv", "page.html"))
    status, text, _ = steadfit_command(
        *("discover", examples / "tubes.csv", "--target", "flow", "--drop", "humidity"),
        *("--where", "length > 100", "--time-limit", 600, "--json"),
        *("--save", model, "--out", out, "--report", page),
    )
    summary, rows = json.loads(text), pd.read_csv(out)
    assert (status, summary["formula"]) == (0, "flow = a*radius^4*pressure/length")
    assert summary["columns"] == ["radius", "length", "pressure"]
    assert rows["length"].min() > 100
    np.testing.assert_allclose(steadfit.load(model).predict(rows), rows["prediction"])
    for title in ("Error against size", "The leading formulas"):
        assert title in page.read_text(encoding="utf-8")


def test_a_refusal_names_the_flag(steadfit_command, examples):
    arguments = examples / "tubes.csv", "--target", "flow", "--peaks", "gaussian"
    status, _, error = steadfit_command("discover", *arguments)
    assert status == 2
    assert "Choose it with --columns" in error
