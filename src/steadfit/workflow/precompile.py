"""Compiling a formula's solver ahead of need. Run as a script, it fills Numba's cache."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
from numba.core import event

from steadfit.core.compute.threads import thread_count
from steadfit.core.findings import quietly
from steadfit.formula.model import FormulaModel

# A rate equation compiles this module first, and a plain formula never does.
_FIRST_OF_RATES = "steadfit.formula.curves.interpreter.one_row"


def fit_small_decay() -> tuple[FormulaModel, pd.DataFrame]:
    """Fit a made-up curve, which loads or compiles the kernels that every formula needs."""
    x = np.linspace(0, 5, 40)
    table = pd.DataFrame({"x": x, "y": np.exp(-x) + 0.01 * np.sin(x * x * 40)})
    with quietly():
        return FormulaModel("y = a*exp(-x/tau) + c").fit(table), table


@contextmanager
def compile_on_two_cores(n_jobs: int | None) -> Iterator[None]:
    """Speed up the first fit of a differential equation by compiling in two processes at once.

    If the `with` block starts to compile the integrator, a second process compiles the solver, as
    Numba compiles one function at a time. None is started if only one core is allowed.
    """
    with ExitStack() as stack, event.install_listener("numba:run_pass", _Starter(stack, n_jobs)):
        yield


class _Starter(event.Listener):
    """A Numba listener that starts the second process when the integrator begins to compile."""

    def __init__(self, stack: ExitStack, n_jobs: int | None) -> None:
        self._stack, self._n_jobs, self._started = stack, n_jobs, False

    def on_start(self, compiler_pass: Any) -> None:
        if self._started or compiler_pass.data["module"] != _FIRST_OF_RATES:
            return
        self._started = True
        if thread_count(self._n_jobs) > 1:
            command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            with suppress(OSError):  # This process can compile it all, only more slowly.
                other = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
                self._stack.callback(self._stack.enter_context(other).kill)

    def on_end(self, compiler_pass: Any) -> None:
        pass


if __name__ == "__main__":
    fit_small_decay()
