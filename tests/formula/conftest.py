import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor, fit_groups
from steadfit.core.findings import quietly


@pytest.fixture
def fitted():
    """`fitted(formula, x, y, **settings)`. Findings are kept on the model, and not emitted."""

    def fit(formula, x, y, **settings):
        with quietly():
            return FormulaRegressor(formula, **settings).fit(pd.DataFrame({"x": x}), y)

    return fit


@pytest.fixture
def codes():
    """`codes(model)` is the set of its warnings' codes, and `codes(model, "note")` its notes'."""
    return lambda model, severity="warning": {
        finding.code for finding in model.findings_ if finding.severity == severity
    }


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def decay(rng):
    """2·exp(−x/3) on 41 points, with 0.4% noise."""
    x = np.linspace(0, 10, 41)
    return pd.DataFrame({"x": x, "y": 2 * (np.exp(-x / 3) + 0.004 * rng.normal(size=41))})


@pytest.fixture
def grouped():
    """`fit_groups`, whose findings are kept on the model and not emitted."""
    return quietly()(fit_groups)


@pytest.fixture
def single():
    """`single(formula, table, **settings)`, as quiet."""
    return quietly()(lambda formula, table, **given: FormulaRegressor(formula, **given).fit(table))


@pytest.fixture
def warned():
    """`warned(model)` is the set of its warnings' codes."""
    return lambda model: {f.code for f in model.findings_ if f.severity == "warning"}


@pytest.fixture
def decays(rng):
    """`decays(sizes)`: a·exp(−x/tau) + 1 in groups of these sizes, each with its own a."""

    def make(sizes, taus=3.0, noise=0.05):
        g = np.repeat(np.arange(len(sizes)), sizes)
        x = np.concatenate([np.linspace(0, 10, size) for size in sizes])
        a, tau = rng.uniform(4, 8, len(sizes)), np.broadcast_to(taus, len(sizes))
        y = a[g] * np.exp(-x / tau[g]) + 1 + rng.normal(0, noise, len(x))
        return pd.DataFrame({"g": g, "x": x, "y": y})

    return make


@pytest.fixture
def response():
    return lambda dose, ec50: 5 + 95 * dose**1.2 / (ec50**1.2 + dose**1.2)


@pytest.fixture
def plate(rng, response):
    """`plate(ec50s)`: a Hill curve in triplicate for each, from a dose of 0 to 100."""

    def make(ec50s, noise=3.0):
        doses = np.repeat([0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
        sample, dose = np.repeat(np.arange(len(ec50s)), len(doses)), np.tile(doses, len(ec50s))
        value = response(dose, np.asarray(ec50s)[sample]) + rng.normal(0, noise, len(dose))
        return pd.DataFrame({"sample": sample, "dose": dose, "value": value})

    return make
