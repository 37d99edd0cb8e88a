import io
import json
import pickle
import subprocess
import sys
import zipfile
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

from steadfit import CascadeRegressor, SteadfitError, load


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"effort": "best", "cv": KFold(2)},
        {"recipe": "paper", "max_layers": 2, "cv": 2},
        {"time": "date", "categorical": pd.Index(["on"])},
    ],
)
def test_a_loaded_model_is_the_same_model(fit, mixed_table, tmp_path, settings):
    X, y = mixed_table(150)
    X["date"] = pd.date_range("2024-01-01", periods=150)
    X.loc[::7, ["b", "site"]] = None
    model = fit(X, np.exp(y / 3) + np.arange(150) / 20, **settings)
    model.save(tmp_path / "model.steadfit")
    loaded = load(tmp_path / "model.steadfit")
    assert type(loaded) is CascadeRegressor
    pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X), check_exact=True)
    assert loaded.held_out_.empty
    pd.testing.assert_frame_equal(loaded.explain(X[:3]), model.explain(X[:3]), check_exact=True)
    assert loaded.summary() == model.summary()
    assert loaded.summary().text() == model.summary().text()


@pytest.mark.slow
def test_a_saved_model_predicts_without_the_boosters(model, mixed_table, tmp_path):
    model.save(tmp_path / "model.steadfit")
    code = (
        "import sys, steadfit; steadfit.load(sys.argv[1]).predict([[0, 0, 0, 'west', True]]);"
        "sys.exit('lightgbm' in sys.modules or 'xgboost' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.steadfit"], check=True)


def first_forest(tree):
    if isinstance(tree, dict) and tree.get("piece") == "forest":
        return tree
    branches = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return next(filter(None, map(first_forest, branches)), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("children", lambda steps: steps + 10**6),
        ("children", lambda steps: -steps),
        ("roots", lambda roots: roots + 10**6),
        ("feature", lambda columns: columns + 1_000),
        ("feature", lambda columns: columns - 1_000),
        ("feature", lambda columns: columns.astype(np.int8)),
        ("missing_left", lambda flags: flags[:-1]),
    ],
)
def test_a_damaged_tree_is_refused_before_compiled_code_runs(model, tmp_path, field, damage):
    model.save(path := tmp_path / "model.steadfit")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = first_forest(json.loads(members["steadfit.json"]))[field]["$array"]
    np.save(buffer := io.BytesIO(), damage(np.load(io.BytesIO(members[name]))))
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in {**members, name: buffer.getvalue()}.items():
            archive.writestr(member, content)
    with pytest.raises(SteadfitError, match="damaged"):
        load(path)


def test_a_pickle_also_keeps_foreign_nodes_and_only_a_deep_copy_keeps_the_rows(fit, mixed_table):
    X, y = mixed_table(60)
    model = fit(X, y, cv=2, nodes=[LinearRegression()])
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.predict(X) == model.predict(X)).all()
    assert not hasattr(copy, "oof_prediction_")
    assert (deepcopy(model).oof_prediction_ == model.oof_prediction_).all()
