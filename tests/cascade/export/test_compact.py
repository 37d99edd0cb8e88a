"""A compact model beside its cascade, ONNX Runtime and a C compiler."""

import ctypes
import re
import subprocess

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from steadfit import SteadfitError, load
from steadfit.cascade.data.features import FEW_CATEGORIES
from steadfit.cascade.serving import distillation
from steadfit.cascade.training import dependence

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::steadfit.FitWarning")]
SITES = ['a "*/ b', "Zürich??/", "t1", *"defghijklmnopqrs"]  # So many that means are cross-fitted.
KINDS = {
    "trend": {"time": "day"},
    "growth": {"time": "t2"},
    "counts": {"loss": "poisson", "exposure": "t2", "monotone": {"x": 1}},
    "relative": {"loss": "relative"},
    "cases": {"cv": None},
    "two": 2,
    "three": 3,
}


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "t2": rng.uniform(1, 2, n),
            "day": pd.Timestamp("1999-06-01") + pd.to_timedelta(rng.integers(30_000, size=n), "h"),
            "site": rng.choice(SITES, n),
        }
    )
    at = X.day.dt
    y = X.x + (X.site < "g") + at.day_of_week / 4 + at.hour / 20 + at.month / 9 + at.day / 30
    X.loc[::9, "x"], X.loc[::11, "site"] = np.nan, None
    return X, np.exp((y + rng.normal(0, 0.2, n)) / 3)


@pytest.fixture(scope="module", params=KINDS)
def small(request, fit, classify, tmp_path_factory):
    (X, y), kind = table(150, 0), KINDS[request.param]
    if isinstance(kind, int):
        model = classify(X, pd.qcut(y, kind, labels=False), recipe="linear", cv=2)
    elif "cv" in kind:  # New sites and later days each have a student of their own.
        y += (X.day - X.day.min()).dt.days / 200 + 3 * X.site.isin(SITES[::2])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dependence, "_KEY_NAME", re.compile("site"))
            model = fit(X, y, recipe="linear")
        assert model.fitted.case_columns == ["day", "site"]
    elif kind.get("time") == "t2":
        X, y = X.assign(t2=2000 + 8 * X.t2), y * np.exp(4 * X.t2)
        model = fit(X, y, recipe="linear", cv=2, **kind)
        assert model.fitted.trend.multiplies and len(model.fitted.encoding.places["t2"]) == 3
    else:
        growth = (X.day - X.day.min()).dt.days / 50 * ("time" in kind)
        model = fit(X, y + growth, recipe="linear", cv=2, **kind)
        assert (model.fitted.trend is not None) == ("time" in kind)
    assert model.fitted.encoding.levels.max() - 2 > FEW_CATEGORIES
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distillation, "_TREES", 60)
        patch.setattr(distillation, "_LEAST_ROUNDS", 20)
        model.compact().save(path := tmp_path_factory.mktemp("compact") / "model")
    return path


@pytest.fixture
def rows_and_answers(small):
    X, model = table(400, 1)[0], load(small)
    if len(model.fitted.encoding.places.get("t2", ())) > 1:  # It is a time in decimal years.
        X["t2"] = 2000 + 9 * X.t2.mask(X.index % 17 == 0)
    X.loc[::5, "site"], X.loc[::13, "day"] = "new", pd.NaT
    X.loc[1:4, "day"] = pd.to_datetime(["2000-02-29", "2000-03-01", "1900-03-01", "2100-12-31"])
    expected = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    days = (X.day - pd.Timestamp(0)).dt.total_seconds() / 86_400
    return X.assign(day=days, site=X.site.fillna("")), expected


def test_onnx_runtime_gives_the_same(small, rows_and_answers, steadfit_command, tmp_path):
    X, expected = rows_and_answers
    assert steadfit_command("export", small, "--to", "onnx", "--out", tmp_path / "m.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, {name: X[name].to_numpy() for name in X})
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_c_file_gives_the_same(small, rows_and_answers, steadfit_command, tmp_path):
    (X, expected), source = rows_and_answers, steadfit_command("export", small, "--to", "c")[1]
    strict = "-std=c99", "-Wall", "-Wno-unused-variable", "-Werror", "-pedantic"
    build = ["cc", *strict, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "m.so", "-lm"]
    subprocess.run(build, input=source.encode(), check=True)
    predict, found = ctypes.CDLL(str(tmp_path / "m.so")).steadfit_predict, np.zeros_like(expected)
    order = sorted(["x", "t2", "day"], key=lambda name: source.index(f']: "{name}"'))
    for numbers, site, out in zip(X[order].to_numpy(), X.site, found.reshape(400, -1), strict=True):
        predict(numbers.copy().ctypes, (ctypes.c_char_p * 1)(site.encode() or None), out.ctypes)
    assert found == pytest.approx(expected, rel=1e-5)


def test_a_compact_model_says_what_it_gave_up(model, mixed_table, rmse, steadfit_command, tmp_path):
    small, (X, y) = model.compact(), mixed_table(3_000, seed=1)
    given_up = rmse(y, small.predict(X)) / rmse(y, model.predict(X)) - 1
    assert given_up < 0.08
    summary = small.summary()
    stated, rmses = (
        summary["compact"]["given_up"],
        (summary["scores"], summary["baselines"]["cascade"]),
    )
    assert stated == pytest.approx(rmses[0]["rmse"] / rmses[1]["rmse"] - 1)
    assert stated == pytest.approx(given_up, abs=80**-0.5)  # It rests on one fold, of 80 rows.
    lower, upper = small.predict_interval(X).T
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.04)
    model.save(tmp_path / "whole")
    assert "--compact" in steadfit_command("export", tmp_path / "whole", "--to", "c")[2]
    with pytest.raises(SteadfitError, match="before it is saved"):
        load(tmp_path / "whole").compact()
