"""The app's actions on the tables and the results of a cascade."""

import numpy as np
import pandas as pd
import pytest

from steadfit.app.actions import tables, training
from steadfit.app.actions.context import Context
from steadfit.app.uploads import UploadStore


@pytest.fixture
def context(tmp_path):
    return Context(UploadStore(tmp_path), tmp_path / "job")


def source_of(context, table):
    content = table.to_csv(index=False).encode()
    return {"table": context.uploads.add(content), "name": "t.csv", "reading": {}}


@pytest.mark.parametrize(
    ("words", "is_problem"),
    [(["other"] * 3, False), (["15+", "<5"], False), (["BLQ"] * 3, True), (["15+", "l2"], True)],
)
def test_words_that_a_cascade_takes_are_no_problem(context, words, is_problem):
    source = source_of(context, pd.DataFrame({"x": [*range(40), *words], "y": 1}))
    column = tables.describe({"source": source}, context)["columns"][0]
    assert (column["problem"] is not None) is is_problem


def test_a_worker_that_has_only_the_file_gives_the_same_results(context):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    request = {
        "job": "predict",
        "source": source_of(context, pd.DataFrame({"x": x, "y": x + noise / 10})),
        "settings": {"target": "y", "dropped": [], "effort": "fast"},
        "format": "csv",
    }
    written = []
    for _ in range(2):
        training.ACTIONS["results"](request, context)
        written.append(context.file("csv").read_text())
        training._latest.clear()
    assert written[0] == written[1]


def test_a_horizon_gives_a_forecast_and_its_script(context):
    table = pd.MultiIndex.from_product([["a", "b"], [1, 2], range(2000, 2012)]).to_frame(False)
    table = table.set_axis(["shop", "line", "year"], axis=1).assign(y=np.arange(48.0))
    settings = {"target": "y", "dropped": [], "recipe": "linear", "time": "year", "horizon": "2"}
    request = {"job": "predict", "source": source_of(context, table), "format": "csv"}
    request["settings"] = settings | {"group": "shop, line"}
    training.ACTIONS["results"](request, context)
    assert pd.read_csv(context.file("csv")).year.tolist() == [2012, 2013] * 4
    script = training.train(request, context)["script"]
    assert "--horizon 2" in script["command"] and "model.forecast(2)" in script["python"]
