import numpy as np
import pandas as pd
import pytest

from steadfit import CascadeClassifier, CascadeRegressor
from steadfit.core.compute.threads import one_blas_thread
from steadfit.core.findings import quietly


def _mixed_table(n=400, seed=0, noise=0.3):
    """Numbers, a category and a switch, of which `idle` has no effect."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": rng.uniform(-2, 2, n),
            "b": rng.normal(size=n),
            "idle": rng.normal(size=n),
            "site": rng.choice(["north", "south", "west"], n),
            "on": rng.random(n) < 0.5,
        }
    )
    effect = X.site.map({"north": 0.0, "south": 1.0, "west": -1.0})
    y = 3 * np.sin(X.a) + X.b * X.on + effect + noise * rng.normal(size=n)
    return X, y.to_numpy(copy=True)


@pytest.fixture(autouse=True)
def _one_blas_thread():
    """As in a fit. Some tests call the nodes directly."""
    with one_blas_thread():
        yield


@pytest.fixture(scope="session")
def mixed_table():
    return _mixed_table


@pytest.fixture(scope="session")
def fit():
    """Fits a cascade, by default a fast one, and leaves its warnings in `findings_`."""

    def fitted(X, y, sample_weight=None, effort="fast", n_jobs=1, **settings):
        with quietly():
            return CascadeRegressor(effort, n_jobs=n_jobs, **settings).fit(X, y, sample_weight)

    return fitted


@pytest.fixture(scope="session")
def classify():
    def fitted(X, y, effort="fast", **settings):
        with quietly():
            return CascadeClassifier(effort, n_jobs=1, **{"cv": 3, **settings}).fit(X, y)

    return fitted


@pytest.fixture(scope="session")
def model(fit):
    """At the default effort, on `mixed_table()`."""
    return fit(*_mixed_table(), effort="good")


@pytest.fixture(scope="session")
def found():
    """A model's findings by code."""
    return lambda model: {finding.code: finding for finding in model.findings_}


@pytest.fixture(scope="session")
def rmse():
    return lambda y, predicted: float(np.sqrt(np.mean((np.asarray(y) - predicted) ** 2)))


@pytest.fixture(scope="session")
def demand():
    """Three years of days with a weekly pattern, on top of `level(days)`."""

    def table(level, n=1095, noise=2.0):
        days = np.arange(n)
        X = pd.DataFrame({"date": pd.date_range("2021-01-04", periods=n)})
        return X, level(days) + 10 * (days % 7 >= 5) + np.random.default_rng(0).normal(0, noise, n)

    return table
