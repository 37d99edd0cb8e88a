"""The report's flags, from the command line."""

import pytest

pytestmark = pytest.mark.slow


def test_a_fit_and_its_saved_model_give_pages_and_plots(steadfit_command, examples, tmp_path):
    model, fitted, shown = tmp_path / "m.steadfit", tmp_path / "a.html", tmp_path / "b.html"
    fit = ["formula", examples / "plate.xlsx", "value = hill(dose)", "--wide", "--save", model]
    assert steadfit_command(*fit, "--report", fitted)[0] == 0
    assert "<b>plate.xlsx</b> · read as sheet" in fitted.read_text(encoding="utf-8")
    flags = ["--report", shown, "--plots", tmp_path / "plots", "--plot-format", "pdf"]
    assert steadfit_command("show", model, *flags)[0] == 0
    assert shown.read_text(encoding="utf-8").count("<svg") == 3
    assert {path.stem for path in tmp_path.glob("plots/*.pdf")} == {"fit", "groups", "parameters"}
