"""Known subjects are predicted from their traits, where a label cannot stand in for those."""

import numpy as np
import pandas as pd
import pytest

from steadfit import CascadeClassifier, CascadeRegressor, load
from steadfit.cascade.serving import distillation
from steadfit.core.findings import quietly

NOISE = 0.4


def stores(n, rows):
    rng, who = np.random.default_rng(0), np.repeat(range(n), rows)
    X = pd.DataFrame({"store_id": [f"s{k}" for k in who], "x": rng.normal(size=len(who))})
    X["urban"], X["size"] = who % 2, rng.normal(size=n)[who]
    level = 1.5 * rng.normal(size=n)[who] + rng.normal(0, NOISE, len(who))
    return X, level, rng.random(len(who)) < 0.2


def fitted(X, y, kind=CascadeRegressor, **settings):
    with quietly():
        return kind(effort="fast", n_jobs=1, **settings).fit(X, y)


def rmse(model, X, y):
    with quietly():
        return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def sloped():
    """Each store has too few rows to show the slopes that its traits tell."""
    X, level, new = stores(120, 10)
    X["z"] = np.random.default_rng(1).normal(size=len(X))
    y = level + X["size"] * X.x + 2 * X.urban * X.z
    return fitted(X[~new], y[~new]), X[new], y[new]


def test_a_trait_alters_a_known_subjects_slope(sloped, tmp_path):
    model, X, y = sloped
    model.save(tmp_path / "model")
    assert rmse(load(tmp_path / "model"), X, y) < 2 * NOISE


def test_the_label_then_adds_the_same_to_each_row_also_when_compact(sloped, monkeypatch):
    monkeypatch.setattr(distillation, "_TREES", 100)
    model, X, y = sloped
    compact = model.compact()
    assert rmse(compact, X, y) < 2 * NOISE
    for own in (model, compact):
        first, second = (own.predict(X.assign(store_id=name)) for name in ("s1", "s2"))
        assert np.ptp(first - second) < 1e-4 < abs(first[0] - second[0])


def test_a_compact_model_keeps_each_subjects_mean_count(monkeypatch):
    """Without its label, some of a store's rates come out as zero, which has no logarithm."""
    monkeypatch.setattr(distillation, "_TREES", 100)
    monkeypatch.setattr(distillation, "_MOST_ROWS", 10_000)
    X, level, _ = stores(120, 10)
    X["z"] = np.random.default_rng(1).normal(size=len(X))
    score = (level + X["size"] * X.x + 2 * X.urban * X.z).clip(-6, 6)
    model = fitted(X, np.random.default_rng(2).poisson(10 * np.exp(score / 2)), loss="poisson")
    whole, compact = (
        pd.Series(own.predict(X)).groupby(X.store_id).mean() for own in (model, model.compact())
    )
    assert compact.to_numpy() == pytest.approx(whole.to_numpy(), rel=0.25)


@pytest.mark.parametrize("settings", [{}, {"cv": 3}, {"monotone": {"refitted": 1}}])
def test_a_refit_late_in_the_table_counts_for_other_stores_too(settings):
    X, level, _ = stores(40, 30)
    who, month = np.divmod(np.arange(len(X)), 30)
    X["refitted"] = 1 * ((who % 4 < 2) | ((who % 4 == 2) & (month >= 27)))
    model, never = fitted(X, level + X.x + 3 * X.refitted, **settings), X[who % 4 == 3]
    gain = model.predict(never.assign(refitted=1)) - model.predict(never)
    assert 1.8 < gain.mean() < 3.5  # Trees shrink an effect that few rows show.


def test_a_trait_alters_a_known_subjects_class():
    X, level, new = stores(150, 8)
    y = np.digitize(level / 2 + 4 * X["size"] * X.x, [-1, 1])
    model = fitted(X[~new], y[~new], CascadeClassifier)
    assert model.score(X[new], y[new]) > 0.68


@pytest.mark.parametrize("effect", [3, 0])
def test_a_column_whose_few_changes_matter_is_no_trait(effect):
    """Each store has a slope of its own, so its label predicts better than its traits do."""
    X, level, _ = stores(30, 50)
    who, month = np.divmod(np.arange(len(X)), 50)
    late = (who < 3) & (month >= 44)
    X["refitted"] = 1 * (late | (who >= 15))
    y = level + np.sin(who) * 2 * X.x + effect * X.refitted
    model = fitted(X, y, cv=3)
    assert ("refitted" in model.summary()["traits"]) == (effect == 0)
    assert np.mean((y - model.oof_prediction_)[late]) < 1.5


def test_a_label_that_tells_only_a_slope_is_not_ignored():
    X, _, new = stores(20, 60)
    rng, who = np.random.default_rng(1), np.arange(len(X)) // 60
    X["size"], X["x"] = who % 3, X.x - X.x.groupby(who).transform("mean")
    y = 2 * rng.normal(size=20)[who] * X.x + rng.normal(0, NOISE, len(X))
    assert rmse(fitted(X[~new], y[~new]), X[new], y[new]) < 2 * NOISE
