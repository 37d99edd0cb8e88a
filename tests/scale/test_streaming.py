import json

import pandas as pd
import pyarrow.dataset as ds
import pytest

from steadfit.core.data.sources import StreamedTable
from steadfit.tables import reader
from steadfit.tables.formats import parquet

FORMULA = "y = top*exp(-a/tau)"
CLUSTER = ["cluster", "-k", 3, "--drop", "y"]

pytestmark = pytest.mark.slow


def stream_everything(monkeypatch):
    monkeypatch.setattr(reader, "LARGE_TEXT", 0)
    monkeypatch.setattr(reader, "LARGE_CELLS", 0)
    monkeypatch.setattr(parquet, "PART_CELLS", 9000)


def test_a_dataset_fits_and_predicts_as_in_memory(parquet_folder, assert_fits_as_in_memory):
    assert_fits_as_in_memory(ds.dataset(parquet_folder))


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize(
    "fit", [["formula", FORMULA], CLUSTER, [*CLUSTER, "--family", "gaussian"]], ids=str
)
def test_a_command_gives_the_same_files_whether_it_streams_or_not(
    steadfit_command, sorted_table, parquet_folder, tmp_path, monkeypatch, form, fit
):
    source = parquet_folder
    if form == "csv":
        sorted_table.to_csv(source := tmp_path / "table.csv", index=False)

    def results():
        out, again, model = (tmp_path / name for name in ("o.parquet", "p.csv", "model"))
        where = ("--where", "b > -1")
        status, printed, _ = steadfit_command(
            fit[0], source, *fit[1:], *where, "--out", out, "--save", model, "--json"
        )
        assert status == 0
        assert steadfit_command("predict", model, source, "--out", again)[0] == 0
        return json.loads(printed).get("params"), pd.read_parquet(out), pd.read_csv(again)

    whole = results()
    stream_everything(monkeypatch)
    monkeypatch.setattr(StreamedTable, "collect", None)  # nothing may load the whole table
    streamed = results()
    assert len(streamed[1]) == (sorted_table["b"] > -1).sum()
    assert streamed[0] == (whole[0] and pytest.approx(whole[0], rel=1e-9))
    for ours, expected in zip(streamed[1:], whole[1:], strict=True):
        pd.testing.assert_frame_equal(ours, expected, rtol=1e-7, atol=1e-9)


def test_a_fault_in_a_late_part_is_named_and_leaves_no_output(
    steadfit_command, sorted_table, tmp_path, monkeypatch
):
    stream_everything(monkeypatch)
    (folder := tmp_path / "parts").mkdir()
    sorted_table[:5000].to_parquet(folder / "0.parquet")
    assert steadfit_command("formula", folder, FORMULA, "--save", tmp_path / "model")[0] == 0
    sorted_table[:10].assign(a=float("inf")).to_parquet(folder / "1.parquet")
    status, _, err = steadfit_command(
        "predict", tmp_path / "model", folder, "--out", tmp_path / "o.csv"
    )
    assert status == 2 and "'a' has an infinite value at row 5001" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "parts"]
