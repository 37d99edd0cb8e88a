"""Work that a release saved must open, whole, in every later one. Never rewrite these files."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from steadfit import load
from steadfit.app.actions import formula, training
from steadfit.app.actions.context import Context
from steadfit.app.uploads import UploadStore

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::steadfit.FitWarning")]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("work-*/*.steadwork")), ids=lambda p: p.parent.name
)
def test_saved_work_gives_the_fit_that_it_gave(path, tmp_path):
    context = Context(UploadStore(tmp_path), tmp_path / "job")
    state = context.uploads.unpack_work(path.read_bytes())
    request = {"source": state["source"], "settings": state["formula"], "format": "csv"}
    formula.parameters(request, context)
    expected = pd.DataFrame(json.loads(path.with_suffix(".json").read_text(encoding="utf-8")))
    found = pd.read_csv(tmp_path / "job/file.csv")[expected.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)

    request = {"source": state["source"], "job": "predict", "settings": state["predict"]}
    training.ACTIONS["results"](request | {"format": "csv"}, context)
    assert {*pd.read_csv(tmp_path / "job/file.csv")["prediction"]} <= {"a", "b"}


def test_zeros_and_ones_stay_numbers_in_work_of_format_1(tmp_path):
    context = Context(UploadStore(tmp_path), tmp_path / "job")
    table = "x,y\n" + "".join(f"{n % 23},{int(n % 23 + n % 5 > 13)}\n" for n in range(60))
    source = {"table": context.uploads.add(table.encode()), "name": "t.csv", "reading": {}}
    state = {"source": source, "predict": {"target": "y", "dropped": [], "effort": "fast"}}
    with zipfile.ZipFile(tmp_path / "work", "w") as work:
        work.writestr("work.json", json.dumps({"format": 1, "state": state}))
    settings = context.uploads.unpack_work((tmp_path / "work").read_bytes())["predict"]
    training.ACTIONS["model"]({"source": source, "job": "predict", "settings": settings}, context)
    assert type(load(tmp_path / "job/file.steadfit")).__name__ == "CascadeRegressor"
