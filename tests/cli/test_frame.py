import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from steadfit import load
from steadfit.core.settings.kinds import split_names

FITS = {
    "formula": ["y = a*x + b"],
    "cascade": ["--target", "y", "--effort", "fast"],
    "cluster": ["-k", "2", "--columns", "x,y"],
    "compare": ["--target", "y", "--effort", "fast"],
}
ROWS = "".join(f"{i % 17 + i / 50},{2 * (i % 17) + i % 3}\n" for i in range(60))


def imported_by(*arguments):
    program = (
        "import sys; from steadfit.cli.app import run; status = run(sys.argv[1:]);"
        "print(*sys.modules, file=sys.stderr); sys.exit(status)"
    )
    line = [sys.executable, "-c", program, *map(str, arguments)]
    return set(subprocess.run(line, capture_output=True, text=True, check=True).stderr.split())


def test_help_imports_no_numeric_library():
    assert not imported_by("--help") & {"numpy", "pandas", "scipy", "sklearn", "numba"}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["formula", "cluster"])
def test_only_a_cascade_imports_the_boosters(command, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + ROWS)
    outputs = ["--save", tmp_path / "m", "--report", tmp_path / "r.html"]
    modules = imported_by(command, tmp_path / "t.csv", *FITS[command], *outputs)
    assert "numba" in modules and not modules & {"xgboost", "lightgbm"}


@pytest.mark.parametrize("command", [*FITS, "predict", "show", "export", "shapes"])
def test_each_commands_help_has_an_example(steadfit_command, command):
    status, out, _ = steadfit_command(command, "--help")
    assert status == 0 and f"Example: steadfit {command}" in out


@pytest.mark.slow
@pytest.mark.parametrize("command", FITS)
@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, [], "t.csv"),
        ("", [], "empty"),
        ("x,y\n", [], "empty"),
        ("x,y\n1,2\n", [], "row"),
        ("x,z\n" + ROWS, [], "no column 'y'"),
        ("x,y\n" + ROWS + "3,inf\n" + ROWS, [], "'y' has an infinite value at line 62"),
        ("x,y\n" + ROWS + "0.o5,3\n" + ROWS, [], "'x' has '0.o5' at line 62"),
        ("x,y\n" + ROWS, ["--where", "x > 99"], "No row passes"),
        ("x,y\n" + ROWS, ["--drop", "w"], "no column 'w'"),
        ("x,y\n" + ROWS, ["--save", "no/such/folder"], "folder does not exist"),
        ("x,y\n" + ROWS, ["--out", "t.csv"], "already reads or writes"),
        ("x,y\n" + ROWS, ["--out", "out.docx"], "End its name with"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_gets_one_message_and_status_2(
    steadfit_command, tmp_path, monkeypatch, command, content, flags, cause
):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "t.csv").write_text(content)
    status, out, err = steadfit_command(command, "t.csv", *FITS[command], *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ") and cause in err


@pytest.fixture
def saved(steadfit_command, examples, tmp_path):
    line = ["formula", examples / "assay.csv", "rate = Vm*conc/(K+conc)", "--strict"]
    assert steadfit_command(*line, "--save", tmp_path / "model")[0] == 0
    return tmp_path / "model"


def test_out_keeps_the_users_cells_and_names(steadfit_command, saved, tmp_path):
    (tmp_path / "new.csv").write_text("id,prediction,conc\n007,mine,1.50\n008,kept,\n009,too,0.1\n")
    status, out, _ = steadfit_command(
        "predict", saved, tmp_path / "new.csv", "--out", tmp_path / "o.csv"
    )
    assert status == 0 and "'prediction_2'" in out
    written = pd.read_csv(tmp_path / "o.csv", dtype=str, keep_default_na=False)
    assert list(written) == [
        *("id", "prediction", "conc"),
        *("prediction_2", "lower", "upper", "unfamiliar", "unfamiliar_reason"),
    ]
    assert written.iloc[:2, :3].to_numpy().tolist() == [
        ["007", "mine", "1.50"],
        ["008", "kept", ""],
    ]
    vm, k = (load(saved).params_[name] for name in ("Vm", "K"))
    assert float(written["prediction_2"][0]) == pytest.approx(vm * 1.5 / (k + 1.5), rel=1e-14)


def test_predict_prints_csv_or_json_and_warns_of_a_moved_table(steadfit_command, saved, tmp_path):
    (new := tmp_path / "new.csv").write_text("conc\n" + "50\n60\n" * 10)
    status, out, err = steadfit_command("predict", saved, new, "--strict")
    assert status == 1 and len(out.splitlines()) == 21 and "[table_moved]" in err
    status, out, _ = steadfit_command("predict", saved, new, "--json")
    printed = json.loads(out)
    assert (status, printed["unfamiliar_share"], len(printed["rows"])) == (0, 1, 20)


def test_show_prints_what_was_saved(steadfit_command, saved, examples):
    assert json.loads(steadfit_command("show", saved, "--json")[1]) == load(saved).summary()
    status, _, err = steadfit_command("show", examples / "assay.csv")
    assert status == 2 and "is not a Steadfit model" in err


def test_a_listed_name_may_hold_a_comma():
    assert split_names(["a, dist, km,b", "`c`"], ["a", "dist, km"]) == ["a", "dist, km", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["--version"], ["--help"]])
def test_standard_output_on_a_full_disk_is_one_message(arguments):
    line = [sys.executable, "-c", "from steadfit.cli.app import main; main()", *arguments]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: Cannot write to standard output: No space left on device.\n"


def test_predict_notes_a_name_in_another_letter_case(steadfit_command, saved, tmp_path):
    (new := tmp_path / "new.csv").write_text("CONC\n0.5\n")
    status, out, err = steadfit_command("predict", saved, new, "--strict")
    assert status == 0 and out.startswith("CONC,prediction") and "[name_matched]" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        ["formula", "assay.csv", "rate = Vm*conc/(K+conc)"],
        ["cascade", "houses.csv", "--target", "price", "--effort", "fast", "--rows", ":200"],
        ["cluster", "birds.csv", "-k", 3],
    ],
    ids=lambda line: line[0],
)
def test_every_model_is_fitted_saved_drawn_and_applied(steadfit_command, examples, tmp_path, line):
    command, table, model = line[0], examples / line[1], tmp_path / "model"
    outputs = ["--save", model, "--report", tmp_path / "r.html", "--out", tmp_path / "fit.parquet"]
    assert steadfit_command(command, table, *line[2:], *outputs)[0] == 0
    assert steadfit_command("predict", model, table, "--out", tmp_path / "new.parquet")[0] == 0
    fitted, applied = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("fit", "new"))
    applied = applied[: len(fitted)]
    if command == "cascade":  # Its own rows get their held-out predictions.
        assert applied.columns.equals(fitted.columns)
        assert 0.9 < applied["prediction"].corr(fitted["prediction"]) < 1 - 1e-6
    else:
        pd.testing.assert_frame_equal(applied, fitted, check_dtype=False, rtol=1e-4)
    assert "<svg" in (tmp_path / "r.html").read_text(encoding="utf-8")
