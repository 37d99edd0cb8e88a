"""A table read in parts is the table read whole."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

from steadfit.core.data.arrow import TEXT
from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import place, reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.tables import ReadOptions, open_file, read_table, reader
from steadfit.tables.formats import parquet, text


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 500)
    monkeypatch.setattr(parquet, "PART_CELLS", 120)


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"{number:03}" for number in range(300)],
            "x": random.normal(size=300).round(4),
            "note": random.choice(["a", 'say "b"', "c\nd"], 300),
            "day": pd.date_range("2020-01-13", periods=300, unit="us"),
        }
    ).astype({"id": TEXT, "note": TEXT})


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
@pytest.mark.slow
def test_parts_join_to_the_whole(tmp_path, table, name):
    if name == "t.parquet":
        table.to_parquet(tmp_path / name)
    else:
        table.to_csv(tmp_path / name, index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    file = open_file(tmp_path / name)
    pairs = list(file.parts_with_cells("out.csv"))
    assert max(len(part) for part, _ in pairs) < 50
    pd.testing.assert_frame_equal(file.frame(), table)
    pd.testing.assert_frame_equal(pd.concat(file.parts()), table)
    pd.testing.assert_frame_equal(pd.concat(cells for _, cells in pairs), file.cells("out.csv"))


def test_readers_for_workers_cover_the_table(tmp_path, table, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_CELLS", 400)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=70)
    parts = [read() for read in pickle.loads(pickle.dumps(open_file(tmp_path).readers()))]
    assert list(map(len, parts)) == [140, 140, 20]
    pd.testing.assert_frame_equal(pd.concat(parts), table)


def test_the_first_part_settles_the_decimal_mark_and_the_last_has_the_totals(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x;y\n1;0,5\n" + "2;1,234\n" * 200 + "Total;247,3\n" + "\n" * 900
    )
    parts = list(open_file(tmp_path / "t.csv").parts())
    assert list(pd.concat(parts)["y"]) == [0.5] + [1.234] * 200
    assert [finding.code for finding in reading_findings(parts[-1], [])] == ["totals_row"]


def test_a_late_stray_word_is_refused_with_its_line(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "1,2.5\n" * 200 + "\n" + "1,oops\n" * 200)
    with pytest.raises(SteadfitError, match=r"'oops' at line 203\b"):
        [numbers(part["y"]) for part in open_file(tmp_path / "t.csv").parts()]


def test_a_block_of_rows_may_span_parts(tmp_path):
    (tmp_path / "t.csv").write_text("line,y\n" + "".join(f"{n},0.5\n" for n in range(2, 400)))
    parts = list(open_file(tmp_path / "t.csv", ReadOptions(rows="100:300")).parts())
    assert list(pd.concat(parts)["line"]) == list(range(100, 301))
    assert place(parts[-1], 200) == "line 300"


def test_size_decides_what_is_large(tmp_path, table, monkeypatch):
    table.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.gz").write_bytes(gzip.compress(table.to_csv().encode()))
    assert not any(open_file(path).is_large for path in tmp_path.iterdir())
    monkeypatch.setattr(reader, "LARGE_TEXT", 1000)
    monkeypatch.setattr(reader, "LARGE_CELLS", 1000)
    assert all(open_file(path).is_large for path in tmp_path.iterdir())


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        pd.DataFrame({"x": [number], "y": [0.5]}).to_parquet(tmp_path / f"part-{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


def test_a_folder_is_read_in_the_order_of_its_numbers_with_types_widened(folder):
    pd.DataFrame({"y": [2], "x": [11.5]}, index=[70]).to_parquet(folder / "part-12.parquet")
    assert read_table(folder).to_dict("list") == {"x": [*range(12), 11.5], "y": [0.5] * 12 + [2]}


def test_partition_folders_become_columns(tmp_path):
    table = pd.DataFrame({"x": [1, 2, 3], "site": ["a b", "a b", "c"], "year": [2020, 2021, 2021]})
    table.to_parquet(tmp_path, partition_cols=["site", "year"])
    pd.testing.assert_frame_equal(read_table(tmp_path), table.astype({"site": TEXT}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "damaged"),
        (
            lambda path: path.write_bytes(b"PAR1" + b"\xff" * 60 + path.read_bytes()[64:]),
            "damaged",
        ),
        (lambda path: path.write_bytes(b""), "damaged"),
        (pd.DataFrame({"x": [1], "z": [2.0]}).to_parquet, "other columns.*'y' and 'z'"),
        (pd.DataFrame({"x": [1], "y": ["a"]}).to_parquet, "other columns.*'y' is"),
    ],
)
def test_a_bad_part_is_named(folder, spoil, message):
    spoil(folder / "part-7.parquet")
    with pytest.raises(SteadfitError, match=rf"part-7\.parquet.*{message}"):
        list(open_file(folder).parts())


def test_markers_are_emptied_in_parquet_but_go_out_again(tmp_path):
    pd.DataFrame({"x": [1, -200], "s": ["n.d.", "a"]}).to_parquet(tmp_path / "t.parquet")
    file = open_file(tmp_path / "t.parquet", ReadOptions(missing=["-200", "n.d."]))
    assert file.frame().isna().to_numpy().tolist() == [[False, True], [True, False]]
    assert file.cells("out.csv").to_dict("list") == {"x": [1, -200], "s": ["n.d.", "a"]}
