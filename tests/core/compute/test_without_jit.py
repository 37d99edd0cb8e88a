"""Under NUMBA_DISABLE_JIT=1 the kernels run as plain Python, and give the same answers.

Run as a script, this file prints the numbers of one case.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import steadfit
from steadfit.cascade.nodes.forest import Forest, sklearn_tree
from steadfit.cascade.nodes.radial import RadialBasis


def fit_formula(text, **settings):
    x = np.linspace(0, 8, 17)
    y = 3 * np.exp(-x / 2.5) + 0.5 + np.random.default_rng(0).normal(0, 0.02, len(x))
    table = pd.DataFrame({"x": x, "y": y, "pulse": np.exp(-30 * x)})
    return steadfit.FormulaRegressor(text, **settings).fit(table).predict(table)


def formula():
    return fit_formula("y = a*exp(-x/tau) + c")


def rare_functions():
    text = "y = a*erfc(x/tau) + c*sqrt(abs(cos(x/9))) + gamma(1 + x/tau)/100"
    return fit_formula(text, start={"a": 3, "tau": 4, "c": 0.5}, search=False)


def stages():
    texts = [
        "dy/dx = (c - y)/tau; y(0) = a",
        "y = a*exp(-x/tau) + c - y^3/1000",
        "y = convolve(a*exp(-x/tau), pulse) + c",
    ]
    return [fit_formula(text, start={"a": 3, "tau": 2, "c": 0.4}, search=False) for text in texts]


def mixture():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 3)) + np.repeat([[0], [3]], 30, axis=0)
    X[5, 1] = np.nan
    wide = rng.standard_normal((80, 12)) + np.repeat([[0], [2]], 40, axis=0)
    searched = steadfit.GaussianMixture(2).fit(X)
    plain = steadfit.GaussianMixture(2, search=False, random_state=0).fit(wide)
    return [*searched.score_samples(X), *plain.score_samples(wide)]


def cascade():
    rng = np.random.default_rng(0)
    X = rng.random((60, 2))
    # The offset keeps predictions from zero, where the kernel's float32 fails a relative test.
    y = 2 + np.sin(5 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, 60)
    return steadfit.CascadeRegressor(effort="fast", n_jobs=1).fit(X, y).predict(X)


def cascade_nodes():
    """A small cascade need not choose flat trees or a kernel machine, so they are run directly."""
    X = np.random.default_rng(0).random((200, 2), np.float32)
    tree = DecisionTreeRegressor(random_state=0).fit(X, X.prod(axis=1))
    forest = Forest.of([sklearn_tree(tree, np.zeros(2))])
    return [forest.predict(X), RadialBasis.of(X, np.array([1, 2]), True, X[:, 0]).predict(X)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        (formula, 1e-7),
        (rare_functions, 1e-7),
        (stages, 1e-7),
        (mixture, 1e-7),
        (cascade, 1e-4),
        (cascade_nodes, 1e-5),
    ],
)
def test_plain_python_gives_the_compiled_answers(case, tolerance, tmp_path):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error::RuntimeWarning", __file__, case.__name__]
    printed = subprocess.check_output(command, env=environment)
    assert_allclose(json.loads(printed), case(), rtol=tolerance)
    assert not list(tmp_path.iterdir())


if __name__ == "__main__":
    print(json.dumps(np.asarray(globals()[sys.argv[1]]()).tolist()))
