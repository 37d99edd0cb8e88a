"""Work that a release saved must open, whole, in every later one. Never rewrite these files."""

import json
from pathlib import Path

import pandas as pd
import pytest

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
