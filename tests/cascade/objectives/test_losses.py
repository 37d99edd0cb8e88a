"""Each loss beside scikit-learn's, and what a cascade then predicts."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn import metrics

from steadfit import SteadfitError, load
from steadfit.cascade.objectives.classification import BinaryObjective, MulticlassObjective
from steadfit.cascade.objectives.regression import (
    AbsoluteObjective,
    PoissonObjective,
    RelativeObjective,
    TweedieObjective,
)

rng = np.random.default_rng(0)
COUNTS, CODES = rng.poisson(2, 3_000).astype(float), rng.integers(3, size=3_000).astype(float)
PEERS = [
    (AbsoluteObjective, COUNTS, metrics.mean_absolute_error),
    (
        RelativeObjective,
        COUNTS + 1,
        lambda y, p: metrics.root_mean_squared_error(np.log(y), np.log(p)),
    ),
    (PoissonObjective, COUNTS, metrics.mean_poisson_deviance),
    (TweedieObjective, COUNTS, lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.5)),
    (BinaryObjective, CODES % 2, metrics.log_loss),
    (MulticlassObjective, CODES, metrics.log_loss),
]


@pytest.mark.parametrize(("kind", "actual", "peer"), PEERS, ids=[row[0].__name__ for row in PEERS])
def test_the_blend_has_the_least_of_the_peers_loss(kind, actual, peer):
    ones, draw = np.ones(len(actual)), np.random.default_rng(1)
    objective = kind.of(actual, ones)
    y = objective.standardise(actual, exactly=True)
    told = [np.where(draw.random(len(y)) < p, y.T, draw.permutation(y).T).T for p in (0.6, 0.5)]
    gains = 0.8 * np.stack(told, axis=-1)

    def loss(shares):
        return peer(actual, objective.in_units(gains @ shares))

    shares = objective.blend(gains, y, ones, np.zeros_like(y))
    assert objective.to_measure(objective.losses(y, gains @ shares).mean()) == pytest.approx(
        loss(shares)
    )
    own = objective.scores(actual, objective.in_units(gains @ shares), None)
    assert own[objective.key] == pytest.approx(loss(shares))
    at_most_one = {"type": "ineq", "fun": lambda w: 1 - w.sum()}
    best = minimize(loss, [0.3, 0.3], bounds=[(0, 0.6)] * 2, constraints=at_most_one, tol=1e-5)
    assert loss(shares) < 1.005 * best.fun


def test_the_scores_of_classes_are_scikit_learns():
    probabilities, weights = rng.dirichlet([1, 1, 1], 3_000).round(2) + 1e-9, rng.random(3_000)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    own, chosen = (
        MulticlassObjective.of(CODES, weights).scores(CODES, probabilities, weights),
        probabilities.argmax(1),
    )
    area = metrics.roc_auc_score(CODES, probabilities, multi_class="ovr", sample_weight=weights)
    assert own["auc"] == pytest.approx(area)
    balanced = metrics.balanced_accuracy_score(CODES, chosen, sample_weight=weights)
    assert own["balanced_accuracy"] == pytest.approx(balanced)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_count_is_in_proportion_to_its_exposure(fit, tmp_path, loss):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"x": draw.normal(size=1_000), "years": draw.uniform(0.1, 4, 1_000)})
    mean = X.years * np.exp(0.8 * X.x - 0.5)
    fit(X, draw.poisson(mean), loss=loss, exposure="years", cv=3).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert np.abs(np.log(model.predict(X) / mean)).mean() < 0.12
    assert model.predict(X.assign(years=2 * X.years)) == pytest.approx(2 * model.predict(X))
    assert model.explain(X[:5]).sum(axis=1).tolist() == pytest.approx(model.predict(X[:5]))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["absolute", "relative"])
def test_the_median_is_predicted_and_quantiles_cover_in_order(fit, loss):
    draw = np.random.default_rng(0)
    X = draw.uniform(-1, 1, (6_000, 2))
    y = np.exp(X[:, 0] + draw.normal(size=len(X)))
    model = fit(X[:1_200], y[:1_200], loss=loss, cv=3)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.5, abs=0.03)
    shares = [1e-5, 0.05, 0.3, 0.5, 0.7, 0.95, 1 - 1e-5]
    quantiles = model.predict_quantiles(X, shares)
    assert (np.diff(quantiles) >= 0).all()
    assert np.mean(y[:, None] < quantiles, axis=0) == pytest.approx(shares, abs=0.05)
    with pytest.raises(SteadfitError, match="between 0 and 1"):
        model.predict_quantiles(X, [10, 90])
