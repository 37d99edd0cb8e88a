import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor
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
