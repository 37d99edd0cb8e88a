"""What the encoding and the features remember of single rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

from steadfit.cascade.data.features import (
    NodeRows,
    average_category_means,
    fit_target_encoding,
    warp_columns,
)
from steadfit.core.data.disclosure import coarse_range


def _rows(X, y):
    return NodeRows(np.float32(X), y, np.ones(len(y)), np.arange(X.shape[1]))


def test_a_rare_label_is_not_stored_and_is_predicted_as_a_new_one(fit, found):
    rng = np.random.default_rng(0)
    clubs = ["red"] * 60 + ["blue"] * 57 + ["trio"] * 3 + [f"secret{k // 2}" for k in range(30)]
    X = pd.DataFrame({"club": clubs, "x": rng.normal(size=150)}).sample(frac=1, random_state=0)
    y = X.x + (X.club == "red") + 3 * (X.club == "trio") + rng.normal(0, 0.1, 150)
    model = fit(X, y, recipe="linear")
    assert b"secret" not in pickle.dumps(model.fitted)
    rare, new, trio = model.predict({"club": ["secret3", "new", "trio"], "x": [0, 0, 0]})
    assert rare == new and trio == pytest.approx(3, abs=0.5)
    assert found(model)["rare_labels"].columns == ("club",)
    merged = X.assign(club=X.club.str.rstrip("0123456789"))
    assert "rare_labels" not in found(fit(merged, y, recipe="linear"))


def test_no_mean_is_that_of_one_row_or_of_the_rare_labels():
    codes = np.array([0] * 10 + [1] * 10 + [2] + [3] * 4)  # 2 is empty, and 3 is unseen
    encoding, _ = fit_target_encoding(_rows(codes[:, None], codes - 0.5), np.array([4]), 0, True)
    assert np.sign(encoding.means[0]).tolist() == [-1, 1, 0, 0]


def test_the_folds_means_are_averaged_class_by_class():
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=(900, 2))
    y = np.eye(3)[codes[:, 0] % 3] - 1 / 3
    parts = [_rows(codes, y).take(np.arange(900) % 5 != k) for k in range(5)]
    folds = [fit_target_encoding(part, np.array([32, 32]), 0, True)[0] for part in parts]
    assert len({tuple(fold.outputs) for fold in folds}) > 1
    tables = set()
    for before, after in zip(folds, average_category_means(folds), strict=True):
        changes = np.abs(after.apply(codes) - before.apply(codes)).max(axis=0)
        assert changes.max() < 0.1
        tables |= {table.tobytes() for table in [*after.means, *after.more_means]}
    assert len(tables) == 2 * 3


@pytest.mark.parametrize("ranked", [False, True])
def test_no_knot_is_a_value_of_a_row(ranked):
    X = np.random.default_rng(0).lognormal(size=(100, 3))
    warp, rows = warp_columns(_rows(X, X[:, 0]), ranked)
    assert not np.isin(np.hstack(warp.knots)[0], np.float32(X)).any()
    assert (rows.X.argsort(axis=0) == X[:, warp.columns].argsort(axis=0)).all()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_an_extreme_is_rounded_outward_unless_several_rows_share_it(unit):
    values = unit * np.array([0.1234, 0.1234, 0.1234, 20, 21, 22, 1234.5])
    assert coarse_range(values) == pytest.approx((0.1234 * unit, 1300 * unit), rel=1e-12, abs=0)
    assert coarse_range(-values) == pytest.approx((-1300 * unit, -0.1234 * unit), rel=1e-12, abs=0)
