"""A cascade on top of another regressor."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from steadfit import FitWarning, FormulaRegressor, SteadfitError, load

LAWS = {
    "y = a*x^n + c": lambda x: 2 * x**1.5 + 5,
    "y = a*exp(k*x) + c": lambda x: 4 * np.exp(0.22 * x) + 1,
    "y = a*x + c": lambda x: 3 * x + 2,
}


def measured(law, low, high, seed, omitted=1.0, n=800):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.uniform(low, high, n), "z": rng.uniform(-3, 3, n)})
    X["idle"] = rng.normal(size=n)
    return X, law(X.x) + omitted * 4 * np.sin(2 * X.z) + 0.3 * rng.normal(size=n)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*outside the range:steadfit.FitWarning")
def test_beyond_the_data_the_pair_beats_either_alone(fit, rmse):
    """benchmarks/cascade_laws.py does this for more laws and seeds."""
    text = "y = a*x^n + c"
    (X, y), (X_far, y_far) = measured(LAWS[text], 1, 10, 0), measured(LAWS[text], 10, 13, 1)
    both = fit(X, y, base=FormulaRegressor(text))
    alone = [FormulaRegressor(text).fit(X, y), fit(X, y)]
    errors = [rmse(y_far, model.predict(X_far)) for model in (both, *alone)]
    assert errors[0] < 0.5 * min(errors[1:])
    summary = both.summary()
    assert summary["params"] == pytest.approx(alone[0].params_)
    assert summary["base"]["gain"] > 0.8
    assert summary["importance"]["z"] > 0.95
    assert [f for f in both.findings_ if f.severity == "warning"] == []


@pytest.mark.slow
@pytest.mark.parametrize("text", LAWS)
def test_trees_add_nothing_to_the_whole_truth(fit, text):
    X, y = measured(LAWS[text], 1, 10, 0, omitted=0)
    both = fit(X, y, base=FormulaRegressor(text))
    alone = FormulaRegressor(text).fit(X, y)
    assert both.predict(X) == pytest.approx(alone.predict(X))
    assert both.findings_ == alone.findings_
    assert "the trees add: nothing" in both.summary().text()


@pytest.mark.slow
def test_a_pattern_that_the_trees_have_learned_is_no_longer_a_warning(fit, found):
    X, y = measured(lambda x: 3 * x + np.sin(3 * x), 1, 10, 0, omitted=0, n=300)
    formula = FormulaRegressor("y = a*x + c")
    with pytest.warns(FitWarning, match="residual_pattern"):
        formula.fit(X, y)
    assert "residual_pattern" not in found(fit(X, y, base=formula))


def test_the_base_never_sees_the_rows_that_score_it(fit):
    rng = np.random.default_rng(0)
    model = fit(rng.normal(size=(200, 2)), rng.normal(size=200), base=KNeighborsRegressor(1))
    assert model.summary()["baselines"]["base"]["r2"] < -0.5


@pytest.mark.slow
def test_a_formula_is_saved_with_the_cascade_and_a_foreign_base_is_not(fit, tmp_path):
    X, y = measured(LAWS["y = a*x + c"], 1, 10, 0, n=150)
    model = fit(X, y, base=FormulaRegressor("y = a*x + c"))
    model.save(tmp_path / "both.steadfit")
    loaded = load(tmp_path / "both.steadfit")
    pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X), check_exact=True)
    assert loaded.summary() == model.summary()
    with pytest.raises(SteadfitError, match="holds a LinearRegression"):
        fit(X, y, base=LinearRegression()).save(tmp_path / "foreign.steadfit")


@pytest.mark.slow
def test_rows_that_the_formula_cannot_answer_are_still_predicted(fit, found):
    X, y = measured(LAWS["y = a*x + c"], 1, 10, 0, n=200)
    X.loc[:9, "x"] = np.nan
    model = fit(X, y, base=FormulaRegressor("y = a*x + c"))
    assert "10 rows" in found(model)["base_gaps"].message
    assert np.isfinite(model.predict_interval(X)).all()


def test_weights_reach_the_base_or_are_refused(fit):
    X, y = measured(LAWS["y = a*x + c"], 1, 10, 0, n=100)
    weights = X.x**2
    expected = LinearRegression().fit(X, y, weights).coef_
    assert fit(X, y, weights, base=LinearRegression()).base_.coef_ == pytest.approx(expected)
    with pytest.raises(SteadfitError, match="takes no weights"):
        fit(X, y, weights, base=KNeighborsRegressor())
    assert fit(X, y, base=KNeighborsRegressor(), recipe="linear").score(X, y) > 0.8
