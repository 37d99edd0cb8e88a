import json

import numpy as np
import pandas as pd
import pytest

from steadfit import load


@pytest.fixture
def sales(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2024-01-01", periods=200),
            "shop": rng.integers(100, 108, 200),
            "size": rng.uniform(1, 10, 200),
            "share": rng.uniform(1, 2, 200),
        }
    )
    table["sales"] = 3 * table["size"] + 4 * (table.shop % 2) + rng.normal(0, 0.5, 200)
    table.to_csv(tmp_path / "sales.csv", index=False)
    return tmp_path / "sales.csv"


@pytest.fixture
def cascade(steadfit_command, sales):
    return lambda *flags: steadfit_command("cascade", sales, "--effort", "fast", *flags)


@pytest.mark.slow
def test_train_save_and_predict(cascade, steadfit_command, sales, tmp_path):
    model, first, second = (tmp_path / name for name in ("m.steadfit", "a.csv", "b.csv"))
    status, out, _ = cascade("--target", "SALES", "--save", model, "--out", first, "--strict")
    assert status == 0
    assert out.startswith("Predicts sales with a typical error of") and "Importance" in out
    verbose = steadfit_command("show", model, "--verbose")[1]
    assert [(word in out, word in verbose) for word in ("Theil", "input layer")] == [
        (False, True)
    ] * 2
    assert steadfit_command("predict", model, sales, "--out", second)[0] == 0
    written = pd.read_csv(first)
    again = pd.read_csv(second)
    assert written.columns.equals(again.columns)
    # The first file has the held-out predictions, which are further off.
    assert (written.sales - written.prediction).std() > (again.sales - again.prediction).std()
    assert np.corrcoef(written.sales, written.prediction)[0, 1] > 0.98


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        (
            "--group shop --folds 3 --sample 150 --allow-negative --seed 4 --jobs 1",
            {"group": "shop", "cv": 3, "sample": 150, "allow_negative": True, "random_state": 4},
        ),
        ("--group shop,date --folds 2", {"group": ["shop", "date"]}),
        (
            "--time date --categorical shop --time-limit 600",
            {"time": "date", "categorical": ["shop"], "time_limit": 600},
        ),
        (
            "--recipe paper --nodes 3 --subspace 2 --epsilon 0.5 --max-layers 2 --folds 2",
            {"recipe": "paper", "n_nodes": 3, "subspace": 2, "epsilon": 0.5, "max_layers": 2},
        ),
    ],
)
def test_flags_reach_the_model(cascade, tmp_path, flags, settings):
    assert cascade("--target", "sales", "--save", tmp_path / "m", *flags.split())[0] == 0
    assert settings.items() <= load(tmp_path / "m").get_params().items()


def test_weights_and_dropped_columns_are_no_inputs(cascade):
    _, out, _ = cascade("--target", "sales", "--weights", "share", "--drop", "date", "--json")
    assert json.loads(out)["columns"] == ["shop", "size"]


def test_a_formula_names_the_target_and_keeps_its_columns(cascade):
    _, out, _ = cascade("--formula", "sales = a*size + b", "--columns", "shop", "--json")
    summary = json.loads(out)
    assert summary["params"]["a"] == pytest.approx(3, abs=0.2)
    assert next(iter(summary["importance"])) == "shop"


def test_strict_fails_on_no_signal(cascade):
    status, out, _ = cascade("--target", "share", "--strict")
    assert status == 1
    assert "[no_signal]" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--target"),
        (["--target", "sale"], "Did you mean 'sales'"),
        (["--target", "date"], "holds dates"),
        (["--target", "sales", "--where", "size > 9.9"], "too few rows"),
        (["--target", "sales", "--columns", "sales"], "no column to predict it from"),
        (["--target", "sales", "--level", "90"], "--level"),
        (["--target", "sales", "--formula", "share = a*size"], "--formula predicts 'share'"),
        (["--formula", "sales = a*(size"], "formula"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cascade, flags, message):
    status, out, err = cascade(*flags)
    assert (status, out) == (2, "")
    assert message in " ".join(err.split())
