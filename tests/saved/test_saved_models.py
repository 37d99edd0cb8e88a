"""Models that a release saved must open, whole, in every later one. Never rewrite these files."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

from steadfit import load

SAMPLES = sorted(Path(__file__).parent.glob("format-*/*.steadfit"))
PICKLES = sorted(Path(__file__).parent.glob("format-*/pickles/*.pickle"))

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_opens_and_predicts_as_it_did(path, tmp_path):
    recorded = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    rows, expected = (pd.DataFrame(recorded[key]) for key in ("rows", "results"))
    load(path).save(tmp_path / "again")
    for model in (load(path), load(tmp_path / "again")):
        assert type(model).__name__ == recorded["class"]
        assert [finding.code for finding in model.findings_] == recorded["findings"]
        assert model.summary().title in str(model.summary())
        # Another processor rounds its vector sums differently, and kernel nodes work in float32.
        results = model.predict_table(rows)[expected.columns]
        pd.testing.assert_frame_equal(results, expected, check_dtype=False, rtol=1e-4, atol=1e-9)


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_pickle_opens_and_predicts_as_it_did(path):
    recorded = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    rows, expected = (pd.DataFrame(recorded[key]) for key in ("rows", "results"))
    opened = pickle.loads(path.read_bytes())
    for result in (opened, pickle.loads(pickle.dumps(opened))):
        assert type(result).__name__ == recorded["class"]
        assert [finding.code for finding in result.summary().findings] == recorded["findings"]
        # A comparison holds its recommended model, and a discovery its best formula.
        model = getattr(result, "model", None) or getattr(result, "best", result)
        results = model.predict_table(rows)[expected.columns]
        pd.testing.assert_frame_equal(results, expected, check_dtype=False, rtol=1e-4, atol=1e-9)
