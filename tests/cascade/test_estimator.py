import multiprocessing
import pickle
import re
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import parametrize_with_checks
from xgboost import XGBRegressor

from steadfit import CascadeClassifier, CascadeRegressor, FormulaRegressor, SteadfitError, load
from steadfit.cascade.data import dataset
from steadfit.cascade.data.folds import make_folds
from steadfit.cascade.serving import distillation
from steadfit.core import budget


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@parametrize_with_checks(
    [kind("fast", cv=2, n_jobs=1) for kind in (CascadeRegressor, CascadeClassifier)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "Folds are drawn by row, so the copies "
        "of a repeated row fall into different folds, and a weighted row into one."
        for form in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_pipeline_search_and_pickle(mixed_table):
    X, y = mixed_table(150)
    X = X[["a", "b"]]
    pipeline = make_pipeline(StandardScaler(), CascadeRegressor("fast", cv=3, n_jobs=1))
    search = GridSearchCV(pipeline, {"cascaderegressor__n_nodes": [0, 1]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.6
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["boston", "wine"])
def test_it_beats_xgboost_on_the_papers_tables(fit, rmse, reference_data, name):
    """benchmarks/cascade.py measures all six."""
    table = pd.read_csv(reference_data / "uci" / f"{name}.csv").sample(frac=1, random_state=0)
    X, y = pd.get_dummies(table.drop(columns="target"))[:1_500], table.target[:1_500]
    train = np.arange(len(y)) < min(0.7 * len(y), 400)
    ours = fit(X[train], y[train], effort="good").predict(X[~train])
    theirs = XGBRegressor(n_jobs=1).fit(X[train], y[train]).predict(X[~train])
    assert rmse(y[~train], ours) < rmse(y[~train], theirs)


@pytest.mark.slow
def test_the_reported_error_is_that_of_new_rows(model, mixed_table, rmse):
    X, y = mixed_table(4_000, seed=1)
    assert model.summary()["scores"]["rmse"] == pytest.approx(rmse(y, model.predict(X)), rel=0.1)


def test_the_summary_scores_the_held_out_predictions(model, mixed_table, rmse):
    summary, (_, y) = model.summary(), mixed_table()
    assert summary["scores"]["rmse"] == pytest.approx(rmse(y, model.oof_prediction_))
    assert summary["baselines"]["mean"]["rmse"] == pytest.approx(y.std(), rel=0.01)
    assert set(summary["scores"]) == {"r2", "rmse", "mae", "mse", "mape", "theil"}
    kept = [layer for layer in summary["layers"] if layer["kept"]]
    assert kept[-1]["rmse"] == summary["scores"]["rmse"]
    assert len(kept) == 2 + model.n_hidden_layers_
    assert model.held_out_.actual.tolist() == y.tolist()


def test_importance_finds_the_columns_that_matter(model):
    importance = model.summary()["importance"]
    assert next(iter(importance)) == "a"
    assert importance["idle"] < 0.005 < importance["on"]
    assert model.feature_importances_.tolist() == [importance[c] for c in model.feature_names_in_]


def test_intervals_cover_and_widen_where_the_noise_does(fit):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(8_000, 2))
    y = X[:, 0] + (0.05 + X[:, 1]) * (rng.exponential(size=len(X)) - 1)
    model = fit(X[:2_000], y[:2_000])
    X, y = X[2_000:], y[2_000:]
    lower, upper = model.predict_interval(X, level=0.9).T
    assert [np.mean(y < lower), np.mean(y > upper)] == pytest.approx([0.05, 0.05], abs=0.02)
    calm, noisy = X[:, 1] < 0.2, X[:, 1] > 0.8
    assert (upper - lower)[noisy].mean() > 3 * (upper - lower)[calm].mean()
    assert np.mean(((lower <= y) & (y <= upper))[noisy]) > 0.85


def test_a_level_beyond_what_few_rows_can_show_still_widens(fit, mixed_table):
    X, y = mixed_table(30)
    model = fit(X, y)
    widths = [np.ptp(model.predict_interval(X[:1], level)) for level in (0.5, 0.9, 0.99, 0.9999)]
    assert (np.diff(widths) > 0).all()


@pytest.mark.slow
def test_a_count_gets_no_negative_bound_unless_that_is_allowed(fit, mixed_table):
    X, y = mixed_table()
    counts = np.maximum(y, 0).round()
    assert fit(X, counts).predict_table(X)[["prediction", "lower"]].min().min() == 0
    assert fit(X, counts, allow_negative=True).predict_interval(X).min() < 0


def test_a_skewed_target_keeps_its_mean(fit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3_000, 2))
    y = np.exp(X[:, 0] + 0.7 * rng.normal(size=len(X)))
    assert fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.03)


@pytest.mark.slow
def test_weights_decide_between_rows_that_disagree(fit):
    rng = np.random.default_rng(0)
    X, trusted = rng.uniform(-1, 1, (400, 1)), rng.random(400) < 0.5
    y = np.where(trusted, X[:, 0], -X[:, 0])
    model = fit(X, y, np.where(trusted, 9.0, 1.0), effort="good", cv=3)
    assert model.predict([[-0.5], [0.5]]) == pytest.approx([-0.4, 0.4], abs=0.12)


@pytest.mark.slow
def test_rows_of_no_weight_or_no_target_are_left_out_and_counted(fit, found, mixed_table):
    X, y = mixed_table(120)
    weights = np.r_[np.ones(110), np.zeros(10)]
    model = fit(X, np.r_[[np.nan] * 5, y[5:]], weights)
    assert "5 of 120" in found(model)["rows_left_out"].message
    assert "10 rows" in found(model)["zero_weights"].message
    assert model.predict(X) == pytest.approx(fit(X[5:110], y[5:110]).predict(X))
    assert np.flatnonzero(~np.isnan(model.oof_prediction_)).tolist() == list(range(5, 110))


@pytest.mark.slow
def test_folds_by_group_give_the_error_of_new_groups(fit):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(40), 10)
    X = pd.DataFrame({"height": rng.normal(size=40)[patient], "dose": rng.normal(size=400)})
    y = 2 * rng.normal(size=40)[patient] + X.dose
    assert fit(X, y).summary()["scores"]["rmse"] < 1
    grouped = fit(X.assign(patient=patient), y, group="patient")
    assert grouped.summary()["scores"]["rmse"] > 1.5
    assert grouped.predict(X).shape == (400,)


def test_several_columns_make_one_group(fit, mixed_table, tmp_path):
    X, y = mixed_table(120)
    one = fit(
        X.assign(pair=X.site + X.on.astype(str)).drop(columns=["site", "on"]), y, group="pair"
    )
    fit(X, y, group=("site", "on")).save(tmp_path / "m")
    assert load(tmp_path / "m").group == ["site", "on"]
    np.testing.assert_array_equal(load(tmp_path / "m").predict(X), one.predict(X))


def test_given_folds_count_the_rows_as_given(fit, mixed_table):
    X, y = mixed_table(100)
    y[:10] = np.nan
    model = fit(X, y, cv=[(np.arange(80), np.arange(80, 100))])
    assert np.flatnonzero(~np.isnan(model.oof_prediction_)).tolist() == list(range(80, 100))


@pytest.mark.slow
def test_splitters_may_repeat_rows_or_need_groups(fit, mixed_table):
    X, y = mixed_table(200)
    assert fit(X, y, cv=ShuffleSplit(3, test_size=0.5, random_state=0)).score(X, y) > 0.9
    by_site = CascadeRegressor("fast", cv=LeaveOneGroupOut()).fit(X, y, groups=X.site)
    assert by_site.summary()["validation"].startswith("3 folds")


def test_forward_folds_learn_only_from_the_past():
    times = np.random.default_rng(0).integers(30, size=200)
    folds = make_folds(200, 5, times=times)
    assert all(times[train].max() < times[test].min() for train, test in folds)
    assert sum(len(test) for _, test in folds) == (times >= 15).sum()


def test_a_users_regressor_joins_the_blend_but_cannot_be_saved(fit, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    model = fit(X, np.sin(X.sum(axis=1)), nodes=[SVR(C=30, epsilon=0.01), LinearRegression()])
    assert model.summary()["nodes"][0]["name"] == "SVR"
    with pytest.raises(SteadfitError, match="holds a SVR"):
        model.save(tmp_path / "model.steadfit")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "settings"),
    [(820, {"effort": "good", "cv": 2}), (100, {"recipe": "paper", "max_layers": 1, "cv": 2})],
)
def test_the_number_of_threads_changes_nothing(fit, mixed_table, n, settings):
    X, y = mixed_table(n)
    one, three = (fit(X, y, n_jobs=jobs, **settings).predict_table(X) for jobs in (1, 3))
    pd.testing.assert_frame_equal(one, three, check_exact=True)


def test_an_interrupt_stops_every_thread_at_its_next_round(fit, mixed_table, monkeypatch):
    readings = []

    def clock():
        readings.append(None)
        if threading.current_thread() is threading.main_thread() and len(readings) > 200:
            readings.clear()
            raise KeyboardInterrupt
        return 0.0

    monkeypatch.setattr(budget, "clock", clock)
    with pytest.raises(KeyboardInterrupt):
        fit(*mixed_table(3_000), effort="best", n_jobs=2)
    assert len(readings) < 50


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_train_after_its_parent(fit, mixed_table):
    def train():
        for recipe in ("default", "paper"):
            fit(*mixed_table(60), recipe=recipe, max_layers=1, cv=2, n_jobs=2)

    train()
    child = multiprocessing.get_context("fork").Process(target=train, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_table_too_large_for_memory_is_refused_with_a_way_out(
    fit, found, mixed_table, monkeypatch
):
    free = dataset.psutil.virtual_memory()._replace(available=200_000)
    monkeypatch.setattr(dataset.psutil, "virtual_memory", lambda: free)
    X, y = mixed_table(1_000)
    with pytest.raises(SteadfitError, match=r"1,000 rows .* need about .* GiB.*sample=") as error:
        fit(X, y)
    offered = error.value.settings["sample"]
    model = fit(X, y, sample=offered)
    assert model.summary()["n_rows"] == offered
    assert "rows_sampled" in found(model)
    held = ~np.isnan(model.oof_prediction_)
    assert np.corrcoef(model.oof_prediction_[held], y[held])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effort": "most"}, "'fast', 'good', 'best'"),
        ({"recipe": "mine"}, "`recipe=`"),
        ({"epsilon": 0.1}, "recipe='paper'"),
        ({"recipe": "paper", "n_nodes": 0}, "`n_nodes=`"),
        ({"recipe": "paper", "nodes": [SVR()]}, "cannot take `nodes=`"),
        ({"time_limit": 0}, "`time_limit=`"),
        ({"cv": 1}, "`cv=`"),
        ({"cv": "five"}, "splitter"),
        ({"cv": [(range(40), range(30, 50))]}, "also learns from"),
        ({"cv": [(range(40), [99])]}, "below 50"),
        ({"group": "sites"}, "Did you mean 'site'"),
        ({"group": ["site", 2]}, "must be the name of a column, not '2'"),
        ({"group": ["site", "a"], "time": "a"}, "cannot be both the time and a group"),
        ({"time": "on"}, "at least 4 different times"),
        ({"time": "site"}, "not a number"),
        ({"categorical": ["c"]}, "`categorical=`"),
        ({"base": "y = a*x"}, "FormulaRegressor"),
        ({"base": LinearRegression()}, "LinearRegression given in `base=` could not be fitted"),
        ({"nodes": [SVR]}, "regressor"),
        ({"loss": "huber"}, "'absolute'"),
        ({"loss": "poisson"}, r"zero or more, but 'y' is -.* at row"),
        ({"loss": "absolute", "max_layers": 2}, "only for squared"),
        ({"exposure": "a"}, "needs `loss='poisson'`"),
        ({"exposure": "a", "loss": "poisson"}, "An exposure is above zero"),
        ({"loss": "poisson", "exposure": "a", "time": "a"}, "both the time and the exposure"),
        ({"monotone": {"a": 2}}, "or -1"),
        ({"monotone": {"site": 1}}, "columns of numbers"),
        ({"monotone": {"a": 1}, "nodes": [SVR()]}, "could not be kept"),
    ],
)
def test_a_bad_setting_is_refused_by_name(fit, mixed_table, settings, message):
    with pytest.raises(SteadfitError, match=message) as caught:
        fit(*mixed_table(50), **settings)
    named = re.findall(r"`(\w+)=", str(caught.value))
    assert set(named) <= set(caught.value.settings)


def test_a_refused_cell_is_given_as_data(fit):
    table = pd.DataFrame({"x": range(20), "count": [3] * 7 + [-1] * 13}, index=range(100, 120))
    with pytest.raises(SteadfitError) as caught:
        fit(table, "count", loss="poisson")
    assert caught.value.cell[:2] == (107, "count")
    assert caught.value.rows == tuple(range(107, 120))
    assert caught.value.settings == {"loss": "poisson", "where": None}


def test_the_summary_opens_with_the_error_and_keeps_the_workings_back(model, mixed_table, rmse):
    summary, (_, y) = model.summary(), mixed_table()
    error, spread = rmse(y, model.oof_prediction_), y.std()
    assert summary.text().startswith(f"Predicts y with a typical error of {error:.2g} (RMSE) for ")
    assert summary.answer.endswith(f"the plain mean is off by {spread:.2g}.")
    for title in ("Held-out error", "Layers", "Input nodes"):
        assert title not in summary.text() and title in summary.text(verbose=True)


def test_settings_that_change_after_the_fit_are_not_saved(fit, mixed_table):
    model = fit(*mixed_table(40), recipe="linear", cv=2).set_params(cv=4, categorical=["a"])
    saved = model.to_state()["settings"]
    assert (saved["cv"], saved["categorical"]) == (2, None)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
def test_a_fit_knows_which_values_go_together(fit, monkeypatch):
    monkeypatch.setattr(distillation, "_TREES", 10)
    rng = np.random.default_rng(0)
    area = rng.uniform(30, 200, 200)
    X = pd.DataFrame({"area": area, "rooms": area / 30 + rng.normal(0, 0.2, 200)})
    model = fit(X, area + rng.normal(size=200), recipe="linear", cv=2)
    rows = {"area": [40, 40], "rooms": [1.3, 6]}
    for one in (model.compact(), model):
        assert one.predict_table(rows).unfamiliar.tolist() == [False, True]


def test_a_fit_on_a_base_ignores_what_is_set_afterwards(tmp_path):
    x = np.linspace(-2, 2, 80)
    table = pd.DataFrame({"x": x, "y": 3 * x + np.sin(4 * x)})
    model = CascadeRegressor("fast", base=FormulaRegressor("y = a*x")).fit(table, "y")
    predicted, text = model.predict(table), model.summary().text()
    model.set_params(base__formula="y = a*x^2", loss="absolute").base_.set_params(formula="y = b")
    model.save(tmp_path / "model")
    for own in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (own.predict(table) == predicted).all()
        assert own.summary().text() == text


def test_a_pickle_names_the_users_own_node_as_version_0_1_did():
    x = np.linspace(-2, 2, 80)[:, None]
    model = CascadeRegressor("fast", nodes=[SVR(C=100, epsilon=1e-3)]).fit(x, np.sin(3 * x[:, 0]))
    pickled = pickle.dumps(model, protocol=2)
    assert b"steadfit.cascade.nodes.foreign\nForeignPredictor\n" in pickled
