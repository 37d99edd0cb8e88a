"""The small jobs that people wait for, beside SciPy, lmfit and scikit-learn.

python benchmarks/waiting.py [small] [iris] [command] [first]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from timeit import timeit

import lmfit
import numpy as np
import pandas as pd
from scipy.optimize import curve_fit
from sklearn import datasets, mixture

from steadfit import FormulaRegressor, GaussianMixture

FORMULA, START = "y = a*exp(-x/tau) + c", {"a": 2, "tau": 2, "c": 0.1}
RATES = "dy/dx = (c - y)/tau; y(0) = y0"
SCRIPT = """
import sys, numpy as np, pandas as pd
from scipy.optimize import curve_fit
table = pd.read_csv(sys.argv[1])
print(curve_fit(lambda x, a, tau, c: a * np.exp(-x / tau) + c, *table.to_numpy().T, [2, 2, 0.1]))
"""


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def table(seed):
    x = np.linspace(0, 10, 50)
    noise = np.random.default_rng(seed).normal(0, 0.05, 50)
    return pd.DataFrame({"x": x, "y": decay(x, 3, 2.5, 0.5) + noise})


def small():
    """Print each tool's median time over 200 tables, which they take in turns."""
    tools = {
        "curve_fit, with a start": lambda t: curve_fit(decay, *t.to_numpy().T, [*START.values()]),
        "lmfit, with a start": lambda t: lmfit.Model(decay).fit(
            t["y"].values, x=t["x"].values, **START
        ),
        "Steadfit, no start": lambda t: FormulaRegressor(FORMULA).fit(t),
        "Steadfit, with a start and no search": (
            lambda t: FormulaRegressor(FORMULA, start=START, search=False).fit(t)
        ),
    }
    tables = map(table, range(200))
    times = [[timeit(partial(fit, one), number=1) for fit in tools.values()] for one in tables]
    medians = np.median(times, axis=0)
    for name, seconds in zip(tools, medians, strict=True):
        print(f"{name}: {1000 * seconds:.2f} ms, {seconds / medians[0]:.1f}×")


def iris():
    X, models = (
        datasets.load_iris().data,
        (GaussianMixture(3), mixture.GaussianMixture(3, n_init=10)),
    )
    times = [[timeit(partial(model.fit, X), number=1) for model in models] for _ in range(15)]
    ours, theirs = 1000 * np.median(times, axis=0)
    print(f"Iris: {ours:.1f} ms, and ten starts of scikit-learn {theirs:.1f}: {ours / theirs:.2f}×")


def _seconds(arguments, **environment):
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | environment)
    return timeit(partial(run, arguments), number=1)


def _commands(folder, formula=FORMULA):
    table(0).to_csv(path := Path(folder, "table.csv"), index=False)
    ours = [Path(sys.executable).with_name("steadfit"), "formula", path, formula]
    return ours, [sys.executable, "-c", SCRIPT, path]


def command():
    with tempfile.TemporaryDirectory() as folder:
        commands = _commands(folder)
        ours, theirs = np.median([[*map(_seconds, commands)] for _ in range(5)], axis=0)
    print(f"The command: {ours:.2f} s, and a script {theirs:.2f} s: {ours / theirs:.2f}×")


def first():
    for formula in (FORMULA, RATES):
        with tempfile.TemporaryDirectory() as folder:
            seconds = _seconds(_commands(folder, formula)[0], NUMBA_CACHE_DIR=folder)
        print(f"The first command, which compiles, for {formula}: {seconds:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, iris, command, first)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="*", default=parts)
    warnings.simplefilter("ignore")  # One table in hundreds has a pattern by chance.
    for name in parser.parse_args().part:
        parts[name]()
