import csv
import datetime
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from python_calamine import load_workbook

from steadfit.core.errors import SteadfitError
from steadfit.tables import ReadOptions, check_output, open_file, open_writer
from steadfit.tables.writing import workbook

OWN = b"id,month,day,x,y\n007,01,31/01/2020,1.50,-200\n120,12,01/02/2020,-2e3,NA\n"
HOSTILE = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "{=1}", "<script>", "http://a.b"]


def write(path, *parts):
    with open_writer(path) as writer:
        for part in parts:
            writer.write(pd.DataFrame(part))
    return path


def echo(path, content=OWN):
    return write(path, open_file(io.BytesIO(content), ReadOptions(missing=-200)).cells(path))


def sheet_rows(path):
    return load_workbook(path).get_sheet_by_index(0).to_python()


def test_csv_cells_go_out_as_they_came_in(tmp_path):
    assert echo(tmp_path / "t.csv").read_bytes() == OWN


def test_decimal_commas_go_out_as_points_with_their_digits(tmp_path):
    written = echo(tmp_path / "t.csv", b"x;s\n1.234,50;a,b\nn.d.;c\n-0,10;d\n").read_text()
    assert written == 'x,s\n1234.50,"a,b"\nn.d.,c\n-0.10,d\n'


def test_a_workbook_gets_numbers_and_dates_but_keeps_codes_and_markers(tmp_path):
    assert sheet_rows(echo(tmp_path / "t.xlsx"))[1:] == [
        ["007", "01", datetime.date(2020, 1, 31), 1.5, -200],
        ["120", "12", datetime.date(2020, 2, 1), -2000, ""],
    ]


def test_parquet_gets_numbers_and_dates_but_keeps_codes_and_markers(tmp_path):
    first = pq.read_table(echo(tmp_path / "t.parquet")).to_pylist()[0]
    assert list(first.values()) == ["007", "01", datetime.datetime(2020, 1, 31), 1.5, -200]


def test_a_dash_is_standard_output(capsys):
    check_output("-")
    echo("-")
    assert capsys.readouterr().out == OWN.decode()


def test_floats_are_written_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=70_000) * np.logspace(-300, 300, 70_000)
    path = write(tmp_path / "t.tsv", {"x": values[:10], "y": 1}, {"x": values[10:], "y": 2})
    back = pd.read_csv(path, sep="\t", dtype=str)
    np.testing.assert_array_equal(list(map(float, back["x"])), values)


def test_csv_defuses_formulas_and_leaves_numbers_alone(tmp_path):
    harmless = ["-1.50", "+5", "-1e-3", "-", "-5%", "a=b", "-inf"]
    path = write(tmp_path / "t.csv", {"=name": HOSTILE + harmless, "x": -1.5})
    header, *rows = csv.reader(io.StringIO(path.read_text()))
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == [f"'{t}" for t in HOSTILE[:6]] + HOSTILE[6:] + harmless
    assert {row[1] for row in rows} == {"-1.5"}


def test_a_workbook_holds_text_as_text(tmp_path):
    texts = [*HOSTILE, "<r><t>a</t></r>", "<r><</r>", "\x1b[31m"]
    path = write(tmp_path / "t.xlsx", {"=name": texts})
    assert [row[0] for row in sheet_rows(path)] == ["=name", *texts]
    with zipfile.ZipFile(path) as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet
    assert b"<hyperlink" not in sheet


def test_parquet_types_widen_for_later_parts(tmp_path):
    first = {"x": [1], "s": [np.nan], "m": [5], "b": [True]}
    second = {"x": [2.5], "s": ["a"], "m": pd.Series([6.5, "oops"])[1:].tolist(), "b": [np.nan]}
    path = write(tmp_path / "t.parquet", first, second)
    expected = {"x": [1, 2.5], "s": [None, "a"], "m": ["5", "oops"], "b": [True, None]}
    assert pq.read_table(path).to_pydict() == expected
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet"])
def test_an_interrupted_write_leaves_the_earlier_file_whole(tmp_path, name):
    earlier = write(tmp_path / name, {"x": [1]}).read_bytes()
    with pytest.raises(KeyboardInterrupt), open_writer(tmp_path / name) as writer:
        writer.write(pd.DataFrame({"x": [2]}))
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_more_rows_than_a_sheet_holds_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    with pytest.raises(SteadfitError, match="at most 2 rows"):
        write(tmp_path / "t.xlsx", {"x": [1, 2]}, {"x": [3]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "message"), [("t.doc", r"\.csv"), ("no/t.csv", "folder")])
def test_a_bad_path_is_refused_beforehand(tmp_path, name, message):
    with pytest.raises(SteadfitError, match=message):
        check_output(tmp_path / name)
