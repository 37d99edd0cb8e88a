"""Armadillo's files, the exported JSON, and the C program in the manual."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfit import GaussianMixture, SteadfitError

FORMS = ["full", "tied", "diag", "spherical"]
MANUAL = Path(__file__).parents[2] / "docs" / "export-mixture.md"


@pytest.fixture(scope="module")
def table(blobs):
    values = blobs(gap=5)[0] * [1, 0.5, 2, 1] + [0, 1e4, -50, 3]
    return pd.DataFrame(values, columns=["z", 'a "b"', "µ", "x"])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    (source,) = re.findall(r"```c\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    (folder / "assign.c").write_text(source, encoding="utf-8")
    command = ["cc", "-Wall", "-Werror", "assign.c", "-o", "assign", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "assign"


@pytest.mark.parametrize(
    ("form", "density"), [("diag", -5.955656362015), ("full", -6.417492278034)]
)
def test_armadillos_files_are_read_and_written_back(reference_data, tmp_path, form, density):
    original = reference_data / "armadillo" / f"{form}.gmm"
    model = GaussianMixture.from_armadillo(original)
    assert model.covariance_type_ == form
    assert_array_equal(model.means_, [[0, 1, 2], [5, -2, 7]])
    assert model.score_samples([[1, 0, 3]]) == pytest.approx(density, abs=1e-11)
    model.to_armadillo(tmp_path / "copy.gmm")
    assert (tmp_path / "copy.gmm").read_bytes() == original.read_bytes()


@pytest.mark.filterwarnings("ignore::steadfit.FitWarning")
@pytest.mark.parametrize("form", FORMS)
def test_each_export_reproduces_the_probabilities(table, program, tmp_path, form):
    model = GaussianMixture(3, covariance_type=form).fit(table)
    expected, path = model.predict_proba(table), tmp_path / "model.gmm"

    document = json.loads(model.to_json())
    assert (document.pop("format"), document.pop("version")) == ("steadfit-mixture", 1)
    assert document["columns"] == list(table)
    assert_array_equal(GaussianMixture.from_parameters(**document).predict_proba(table), expected)

    model.to_armadillo(path)
    assert_allclose(GaussianMixture.from_armadillo(path).predict_proba(table), expected, atol=1e-12)

    rows = table.to_csv(sep=" ", header=False, index=False)
    printed = subprocess.check_output([program, path], input=rows, text=True)
    assert_allclose(np.loadtxt(printed.splitlines()), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: b"x,y\n1,2\n",
        lambda content: content[:-3],
        lambda content: content[:-8] + np.float64(-1).tobytes(),
        lambda content: re.sub(rb"008\n\d", b"008\n99999999999999999999", content, count=1),
        lambda content: re.sub(rb"008\n\d", b"008\n-1", content, count=1),
    ],
)
def test_a_damaged_file_is_refused(table, tmp_path, form, spoil):
    path = tmp_path / "model.gmm"
    GaussianMixture(covariance_type=form).fit(table).to_armadillo(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(SteadfitError, match="not a whole model"):
        GaussianMixture.from_armadillo(path)
