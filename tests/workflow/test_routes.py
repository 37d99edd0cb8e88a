"""The same rows give the same model by Python, the command and the app, with their defaults."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadfit
from steadfit.app.actions import formula, training
from steadfit.app.actions.context import Context
from steadfit.app.uploads import UploadStore

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::steadfit.FitWarning")]

EXAMPLES = Path(__file__).parents[2] / "examples"
RATE = "rate = Vm*conc/(K + conc)"


def example(name, rows=None):
    return lambda rng: pd.read_csv(EXAMPLES / name).iloc[:rows]


def related_columns(rng):
    x = rng.uniform(0, 5, 120)
    z = x + rng.normal(0, 0.2, 120)
    return pd.DataFrame({"x": x, "z": z, "y": 3 * np.exp(-x / 2) + z + rng.normal(0, 0.05, 120)})


def two_runs(rng):
    t = np.tile(np.arange(10.0), 2)
    amount = np.repeat([4.0, 7.0], 10) * np.exp(-0.4 * t) + rng.normal(0, 0.03, 20)
    return pd.DataFrame({"run": np.repeat(["a", "b"], 10), "t": t, "A": amount})


def two_values(values):
    def make(rng):
        table = related_columns(rng)
        return table.assign(y=np.take(values, (table.x + rng.normal(0, 1, 120) > 2.5).astype(int)))

    return make


def with_ids(rng):
    birds = pd.read_csv(EXAMPLES / "birds.csv").select_dtypes("number").sample(150, random_state=0)
    return birds.assign(id=np.arange(1001, 1151))


# For each table: its rows, the class that Python users name, and the formula, groups or target.
CASES = {
    "one curve": (example("assay.csv"), "FormulaRegressor", RATE, None),
    "two related columns": (related_columns, "FormulaRegressor", "y = a*exp(-x/tau) + b*z", None),
    "groups": (example("assay.csv"), "GroupFits", RATE, "well"),
    "rate equations by group": (two_runs, "GroupFits", "dA/dt = -k*A", "run"),
    "prices": (example("houses.csv", 90), "CascadeRegressor", "price", None),
    "words": (two_values(["no", "yes"]), "CascadeClassifier", "y", None),
    "booleans": (two_values([False, True]), "CascadeClassifier", "y", None),
    "zeros and ones": (two_values([0, 1]), "CascadeClassifier", "y", None),
    "measurements": (example("birds.csv"), "Mixture", None, None),
    "categories and counts": (example("customers.csv", 200), "Mixture", None, None),
    "a numeric ID": (with_ids, "Mixture", None, None),
    "a numeric ID among Gaussians": (with_ids, "GaussianMixture", None, None),
}


def by_python(estimator, what, by):
    table, kind = steadfit.read_table("table.csv"), getattr(steadfit, estimator)
    if estimator.startswith("Cascade"):
        return kind().fit(table, what)
    arguments = ["auto"] if estimator == "GaussianMixture" else filter(None, [what, by])
    return kind(*arguments).fit(table)


def command_line(estimator, what, by):
    if estimator.startswith("Cascade"):
        return ["cascade", "table.csv", "--target", what]
    if estimator.endswith("Mixture"):
        return ["cluster", "table.csv", *["--family", "gaussian"] * (estimator != "Mixture")]
    return ["formula", "table.csv", what, *["--by", by] * bool(by)]


def by_app(estimator, what, by):
    """Return the model that the page offers to download, and its results for the new rows."""
    context = Context(UploadStore(Path.cwd()), Path("job"))
    source, other = (
        {"table": context.uploads.add(Path(name).read_bytes()), "name": name}
        for name in ("table.csv", "new.csv")
    )
    actions, request = training.ACTIONS, {"job": "cluster", "settings": {"dropped": []}}
    if estimator.startswith("Cascade"):
        request = {"job": "predict", "settings": {"target": what, "dropped": []}}
    elif estimator == "GaussianMixture":
        request["settings"]["families"] = "gaussian"
    elif estimator != "Mixture":
        actions, request = formula.ACTIONS, {"settings": {"text": what, "by": by, "parameters": {}}}
    request["source"] = source
    actions["apply"](request | {"other": other, "format": "csv"}, context)
    actions["model"](request, context)
    return steadfit.load("job/file.steadfit"), Path("job/file.csv").read_text()


def numbers_of(model):
    """The summary without the seconds that a fit took."""
    summary = json.loads(json.dumps(model.summary()))
    return json.loads(json.dumps(summary), object_hook=lambda one: one | {"seconds": None})


@pytest.mark.parametrize("case", CASES)
def test_every_route_gives_the_same_model(case, steadfit_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, *asked = CASES[case]
    rng = np.random.default_rng(0)
    (table := make(rng)).to_csv("table.csv", index=False)
    # Shuffling each column by itself makes rows that are unusual only in combination.
    table.apply(lambda column: rng.permutation(column)).head(40).to_csv("new.csv", index=False)

    python = by_python(*asked)
    expected = python.predict_table(steadfit.read_table("new.csv"))
    assert steadfit_command(*command_line(*asked), "--save", "model")[0] == 0
    command = steadfit.load("model"), steadfit_command("predict", "model", "new.csv")[1]
    for model, written in (command, by_app(*asked)):
        assert type(model) is type(python)
        assert numbers_of(model) == numbers_of(python)
        results = pd.read_csv(io.StringIO(written), float_precision="round_trip")[expected.columns]
        pd.testing.assert_frame_equal(
            results, pd.read_csv(io.StringIO(expected.to_csv(index=False))), rtol=1e-12
        )
    if case == "two related columns":
        assert expected["unfamiliar_reason"].str.contains("in combination").sum() > 10
    if case == "rate equations by group":
        assert python.table["k"].nunique() == 1
    if "ID" in case:
        assert "id" not in python.used_columns
