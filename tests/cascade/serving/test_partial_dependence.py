import pytest


def test_partial_dependence_is_the_mean_prediction_with_one_column_set(model, mixed_table):
    X = mixed_table(100)[0]
    effects = {effect.name: effect for effect in model.partial_dependence(X)}
    assert effects["site"].discrete and not effects["a"].discrete
    for name in ("a", "site"):
        expected = [model.predict(X.assign(**{name: one})).mean() for one in effects[name].values]
        assert effects[name].means[0] == pytest.approx(expected)
