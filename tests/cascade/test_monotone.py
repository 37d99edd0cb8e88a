"""No row's answers move against a direction, even where the data do."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::steadfit.FitWarning")]
WAYS = {"up": 1, "down": -1}
CELLS = st.floats(-4, 4) | st.just(np.nan)


@pytest.fixture(scope="module", params=["squared", "absolute", "poisson", "classes"])
def answers(request, fit, classify):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=[*WAYS, "free"])
    X["site"] = rng.choice(list("abc"), 300)
    y = X.up + 1.5 * np.sin(3 * X.up) - X.down * (X.free + 0.5) + (X.site == "a")
    X.loc[::9, "up"] = np.nan
    if request.param == "classes":
        model = classify(X, y > 0, monotone=WAYS, cv=2)
        return lambda rows: model.predict_proba(rows)[:, 1:]
    model = fit(X, np.exp(y / 3), effort="good", loss=request.param, monotone=WAYS, cv=2)
    return lambda rows: np.column_stack([model.predict(rows), model.predict_quantiles(rows)])


@settings(max_examples=12)
@given(row=st.fixed_dictionaries(dict.fromkeys((*WAYS, "free"), CELLS)))
def test_no_direction_is_breached(answers, row):
    for name, way in WAYS.items():
        line = answers(pd.DataFrame({**row, "site": "b", name: np.linspace(-4, 4, 200)}))
        assert (way * np.diff(line, axis=0) >= -1e-12).all()


def test_the_column_still_counts(answers):
    line = answers(pd.DataFrame({"up": [-2.0, 2.0], "down": 0.0, "free": 0.0, "site": "b"}))
    assert (line[1] > line[0] + 0.3).all()
