"""What a small formula command loads, and what its first run compiles."""

import os
import subprocess
import sys

import pytest

SLOW = {"sklearn", "scipy.stats", "scipy.optimize", "scipy.sparse", "matplotlib", "xlsxwriter"}
FORMULA = "rate = Vm*conc/(K+conc)"


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["--by", "well"]])
def test_a_formula_command_does_without_the_slow_libraries(more, examples):
    script = (
        "import sys; from steadfit.cli.app import run; assert run(sys.argv[1:]) == 0; "
        f"print({SLOW} & {{*sys.modules}})"
    )
    command = [sys.executable, "-c", script, "formula", examples / "assay.csv", FORMULA, *more]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "set()"


@pytest.mark.slow
def test_a_first_command_says_that_it_compiles_and_compiles_only_what_it_needs(examples, tmp_path):
    line = [sys.executable, "-c", "from steadfit.cli.app import main; main()", "formula"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [*line, examples / "assay.csv", FORMULA],
            env=environment,
            capture_output=True,
            text=True,
        )
        for _ in range(2)
    )
    assert first.returncode == 0 and first.stdout == second.stdout
    assert "Compiling" in first.stderr and second.stderr == ""
    modules = {file.name.partition(".")[0] for file in tmp_path.rglob("*.nbi")}
    assert modules == {"blocks", "batched_lm", "passes", "residuals", "least_squares"}
