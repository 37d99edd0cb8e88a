import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from steadfit import CascadeClassifier, SteadfitError, compare, load, report

NAMES = np.array(["ash", "beech", "cedar"])


def trees(n, k=3, seed=0):
    """Rows, their classes, and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "idle"])
    X["soil"] = rng.choice([f"soil {number}" for number in range(14)], n)
    scores = np.column_stack([2 * X.a, 2 * X.b.abs() - 1, 2.0 * (X.soil < "soil 2") - 1])[:, :k]
    return X, NAMES[np.argmax(scores + rng.gumbel(size=(n, k)), axis=1)], softmax(scores, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "effort"), [(2, "fast"), (3, "good")])
def test_probabilities_are_near_the_truth_and_sets_cover(classify, tmp_path, k, effort):
    model = classify(*trees(900, k)[:2], effort)
    X, y, truth = trees(4_000, k, seed=1)
    probabilities = model.predict_proba(X)
    assert model.classes_.tolist() == NAMES[:k].tolist()
    assert log_loss(y, probabilities) < 1.08 * log_loss(y, truth)
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.035)
    covered = model.predict_set(X, 0.9)[y[:, None] == model.classes_]
    assert covered.mean() == pytest.approx(0.9, abs=0.04)
    assert model.explain(X[:3], of="ash").sum(axis=1).tolist() == pytest.approx(
        probabilities[:3, 0]
    )
    assert model.findings_ == []
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").predict_table(X), model.predict_table(X))
    assert load(tmp_path / "model").summary() == model.summary()


def test_the_linear_recipe_is_logistic_regression(classify):
    X, y, _ = trees(2_000)
    X = X[["a", "b"]]
    expected = LogisticRegression().fit(X, y).predict_proba(X)
    assert np.abs(classify(X, y, recipe="linear").predict_proba(X) - expected).mean() < 0.01


X, Y, _ = trees(240, 2)
STEP = np.arange(240)
TWICE = np.tile(STEP[:120], 2)


@pytest.mark.parametrize(
    ("code", "table", "y"),
    [
        ("no_signal", X[["idle"]], Y),
        ("leak", X.assign(paid=np.where(Y == "ash", np.nan, X.idle)), Y),
        ("leak", X.assign(code=[name.upper() for name in Y]), Y),
        ("duplicate_rows", X.iloc[TWICE], Y[TWICE]),
        ("serial_errors", X, NAMES[STEP // 20 % 3]),
        ("rare_class", X, np.where(STEP == 5, "yew", Y)),
        ("class_never_predicted", X, np.where(STEP % 20 == 5, "yew", Y)),
        ("rows_left_out", X, np.where(STEP == 5, None, Y)),
    ],
)
def test_a_fault_of_the_table_is_named(classify, found, code, table, y):
    model = classify(table, y, recipe="linear")
    assert code in found(model)
    assert (model.predict_proba(table) > 0).all()


def test_rows_that_share_a_common_class_by_chance_are_not_duplicates(classify, found):
    rng, codes = np.random.default_rng(0), {"duplicate_rows", "some_duplicates"}
    coarse = rng.integers(4, size=(2000, 5))
    y = np.where(rng.random(2000) < 0.05 + 0.06 * coarse[:, 0], "rare", "usual")
    assert not codes & {*found(classify(coarse, y, recipe="linear"))}
    fine = coarse[:300] + rng.random((300, 5))
    copied = classify(np.tile(fine, (2, 1)), np.tile(y[:300], 2), recipe="linear")
    assert "duplicate_rows" in found(copied)
    oversampled = np.r_[:300, np.flatnonzero(y[:300] == "rare").repeat(5)]
    labels = y[oversampled]
    labels[-1] = "usual"  # One copy that disagrees must not hide the others.
    assert codes & {*found(classify(fine[oversampled], labels, recipe="linear"))}


def test_the_summary_opens_with_how_often_it_is_right(classify):
    model = classify(X, Y, recipe="linear")
    right = np.mean(model.classes_[model.oof_proba_.argmax(axis=1)] == Y)
    shares = pd.Series(Y).value_counts(normalize=True)
    assert model.summary().answer == (
        f"Right for {100 * right:.0f} of 100 new rows; always saying '{shares.idxmax()}' is right "
        f"for {100 * shares.max():.0f}."
    )


def test_none_of_them_is_named_in_the_mended_table(classify):
    assert classify(X, Y, recipe="linear").findings_ == []


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (X.a, {}, "continuous"),
        (["ash"] * 240, {}, "only one class"),
        (STEP, {}, "limit is 100"),
        (NAMES[STEP % 3], {"monotone": {"a": 1}}, "needs two classes"),
        (Y, {"recipe": "paper"}, "`recipe=`"),
    ],
)
def test_a_target_that_is_no_classes_is_refused(classify, y, settings, message):
    with pytest.raises(SteadfitError, match=message):
        classify(X, y, **settings)


@pytest.mark.slow
def test_a_comparison_finds_the_bend_and_reports_it():
    X, y, _ = trees(500)
    result = compare(X, y, effort="fast", cv=2, n_jobs=1)
    assert result.table.name.tolist() == ["class shares", "linear", "cascade"]
    assert result.recommended == "cascade"
    plots = set(report.figures(result, X, y=y))
    assert {"candidates", "calibration", "confusion", "thresholds", "effects"} <= plots


def test_the_command_classifies_text_and_booleans(steadfit_command, tmp_path):
    X.assign(kind=Y, tall=Y == "ash").to_csv(path := tmp_path / "trees.csv", index=False)

    def summary(*flags):
        common = "--columns", "a,b", "--recipe", "linear", "--json"
        return json.loads(steadfit_command("cascade", path, *common, *flags)[1])

    assert summary("--target", "kind", "--save", tmp_path / "m")["classes"] == ["ash", "beech"]
    assert type(load(tmp_path / "m")) is CascadeClassifier
    assert summary("--target", "tall")["classes"] == ["False", "True"]
    assert "rmse" in summary("--target", "tall", "--no-classify")["scores"]
    checked = json.loads(steadfit_command("predict", tmp_path / "m", path, "--json")[1])
    right = np.mean([row["prediction"] for row in checked["rows"]] == Y)
    assert checked["scores"]["accuracy"] == pytest.approx(right)
    status, _, err = steadfit_command("cascade", path, "--target", "kind", "--loss", "poisson")
    assert (status, "--loss is for a number" in err) == (2, True)
