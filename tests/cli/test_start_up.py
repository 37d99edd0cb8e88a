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
    solver = {"blocks", "batched_lm", "passes", "residuals", "least_squares"}
    assert modules == {*solver, "noise_covariance"}


# Prints each process that would be started, and stops once the first kernel has been compiled.
WATCHING = """
import os, subprocess, sys
from numba.core.caching import Cache
from steadfit.cli.app import run

def refuse(command, **streams):
    print(command[-1], flush=True)
    raise OSError

subprocess.Popen, Cache.save_overload = refuse, lambda *arguments: os._exit(0)
sys.exit(run(sys.argv[1:]) or 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("jobs", "started"), [("2", True), ("1", False)])
def test_a_first_rate_equation_compiles_on_a_second_core_if_it_may(jobs, started, tmp_path):
    (table := tmp_path / "decay.csv").write_text("t,A\n0,4\n1,2.1\n2,0.9\n3,0.5\n4,0.2\n")
    command = [sys.executable, "-c", WATCHING, "formula", table, "dA/dt = -k*A", "--jobs", jobs]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output(command, env=environment, text=True)
    assert ("steadfit.workflow.precompile" in printed) == started
