import numpy as np
import pytest

from steadfit.cascade.serving.effects import column_effects


def test_partial_dependence_is_the_mean_prediction_with_one_column_set(model, mixed_table):
    X = mixed_table(100)[0]
    effects = {effect.name: effect for effect in model.partial_dependence(X)}
    assert effects["site"].discrete and not effects["a"].discrete
    for name in ("a", "site"):
        expected = [model.predict(X.assign(**{name: one})).mean() for one in effects[name].values]
        assert effects[name].means[0] == pytest.approx(expected)


def test_a_holiday_does_not_stand_for_its_season_in_the_effect_of_a_date(fit, demand):
    X, y = demand(np.zeros_like, n=1800)
    X = X.assign(date=X.date - np.timedelta64(3, "D"))
    y = y - 40 * (X.date.dt.day_of_year == 1).to_numpy()
    model = fit(X, y, cv=3)
    assert model.predict(X[:1])[0] < y.mean() - 15
    (effect,) = column_effects(model.fitted, {"date": 1.0}, X, y, 0)
    assert effect.means[0] == pytest.approx(effect.actual, abs=4)
