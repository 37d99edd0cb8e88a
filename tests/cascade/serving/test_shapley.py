from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from steadfit import FormulaRegressor


@pytest.mark.slow
def test_explanations_are_shapley_values_against_all_training_rows(model, mixed_table):
    X, new = mixed_table()[0], mixed_table(4, seed=1)[0]
    subsets = {frozenset(order[:k]) for order in permutations(X) for k in range(6)}
    exact = pd.DataFrame(0.0, new.index, X.columns)
    for index, row in new.iterrows():
        worth = {s: model.predict(X.assign(**{n: row[n] for n in s})).mean() for s in subsets}
        for order in permutations(X):
            gains = np.diff([worth[frozenset(order[:k])] for k in range(6)])
            exact.loc[index] += pd.Series(gains, order) / 120
    shares = model.explain(new)
    assert list(shares) == ["baseline", *X]
    assert (shares[X.columns] - exact).abs().sum().sum() < 0.05 * exact.abs().sum().sum()
    assert shares.sum(axis=1).tolist() == pytest.approx(model.predict(new), abs=1e-6)


def test_a_formulas_columns_and_a_date_each_get_one_share(fit, mixed_table):
    X, y = mixed_table(100)
    X = X.assign(day=pd.date_range("2024-01-01", periods=100), same=1)
    model = fit(X, y + 5 * X.idle, base=FormulaRegressor("y = k*idle"), recipe="linear", cv=2)
    shares = model.explain(X[:20])
    assert shares.sum(axis=1).tolist() == pytest.approx(model.predict(X[:20]), abs=1e-6)
    assert np.polyfit(X.idle[:20], shares.idle, 1)[0] == pytest.approx(5, rel=0.1)
    assert list(shares) == ["baseline", *X] and not shares.same.any()
