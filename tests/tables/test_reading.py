"""What the reader makes of headers, columns and bad files, and what it says about them."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from steadfit.core.data.cells import kind_of, numbers, refuse_if_ambiguous
from steadfit.core.data.origin import origin_of, place, reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table


def codes(table):
    return [finding.code for finding in reading_findings(table, table.columns)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", {"c1": [1, 3], "c2": [2, 4]}),
        ("1,5;2,5\n3,5;4\n", {"c1": [1.5, 3.5], "c2": [2.5, 4]}),
        ("1,5 2,5\n3,5 4,5\n", {"c1": [1.5, 3.5], "c2": [2.5, 4.5]}),
        ("A title\n1.5,2\n3,4\n", {"c1": [1.5, 3], "c2": [2, 4]}),
        ("5.1,setosa\n4.9,virginica\n", {"c1": [5.1, 4.9], "c2": ["setosa", "virginica"]}),
        ("a,1\nb,2\nc,3\n", {"c1": ["a", "b", "c"], "c2": [1, 2, 3]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("x\n1\n2\n", {"x": [1, 2]}),
        ("x,y\n1,2\n", {"x": [1], "y": [2]}),
        ("town\nNew York\nLos Angeles\n", {"town": ["New York", "Los Angeles"]}),
        ("a,b\nx,y\nz,w\n", {"a": ["x", "z"], "b": ["y", "w"]}),
        ("dose,1,2\n0.1,5,6\n1,7,8\n", {"dose": [0.1, 1], "1": [5, 7], "2": [6, 8]}),
        (
            "land,2019,2020,2021\nA,5,9,7\nB,1,1,3\n",
            {"land": ["A", "B"], "2019": [5, 1], "2020": [9, 1], "2021": [7, 3]},
        ),
        (",x\n0,1.5\n1,2.5\n", {"c1": [0, 1], "x": [1.5, 2.5]}),
        ('"x" "y"\n"1" 5 6\n"2" 7 8\n', {"c1": [1, 2], "x": [5, 7], "y": [6, 8]}),
        ("x,x,x_2\n1,2,3\n", {"x": [1], "x_3": [2], "x_2": [3]}),
        ("#,# of cells\n1,2\n", {"#": [1], "# of cells": [2]}),
        ("# of cells,y\n1,2\n3,4\n", {"# of cells": [1, 3], "y": [2, 4]}),
        ('"mass\n(kg)",y\n1,2\n', {"mass (kg)": [1], "y": [2]}),
        ("m,s\n1,2\n3,4\n", {"m": [1, 3], "s": [2, 4]}),
        ("t,v\ns,m/s\n1,2\n3,4\n", {"t": [1, 3], "v": [2, 4]}),
        ("t,v\n-,-\n1,2\n3,4\n", {"t": [1, 3], "v": [2, 4]}),
        (
            "Operator,Bob\nGain,10\nnm,abs\n400,0.1\n401,0.2\n",
            {"nm": [400, 401], "abs": [0.1, 0.2]},
        ),
        ("Rows,2\n\nname,y\na,1\nb,2\n", {"name": ["a", "b"], "y": [1, 2]}),
        (
            "".join(f"Setting {n}: on\n" for n in range(40)) + "x;y\n1;2\n3;4\n5;6\n7;8\n",
            {"x": [1, 3, 5, 7], "y": [2, 4, 6, 8]},
        ),
        (
            ",A,,B,\nx,1,2,1,2\n0,5,6,7,8\n",
            {"x": [0], "A 1": [5], "A 2": [6], "B 1": [7], "B 2": [8]},
        ),
        (
            "town       mean age\nNew York       36.5\nOslo           35.0\nLa Paz         27.5\n",
            {"town": ["New York", "Oslo", "La Paz"], "mean age": [36.5, 35, 27.5]},
        ),
        ("x,1\n1,2\n3,4\n", {"x": [1, 3], "1": [2, 4]}),
        ("x,y\nmg/mL,widgets\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("t (s)   U (mV)\n0.5   1\n1.5   2\n", {"t (s)": [0.5, 1.5], "U (mV)": [1, 2]}),
        ("at   y\nNew York   1\nOslo   2\n", {"at": ["New York", "Oslo"], "y": [1, 2]}),
        ("x\t\ty\n1\t\t2\n300000000\t4\n5\t\t6\n", {"x": [1, 300000000, 5], "y": [2, 4, 6]}),
        ("id,Jan 2020\na,1\nb,3\n", {"id": ["a", "b"], "Jan 2020": [1, 3]}),
        ("x,y\n1,2\n3,4\n5,6\n\nNote: dry, sieved\n", {"x": [1, 3, 5], "y": [2, 4, 6]}),
        ("id,tags\n1,a;b\n2,c;d\n", {"id": [1, 2], "tags": ["a;b", "c;d"]}),
        ("who;x\nLee, J;1,5\nRay, K;2,5\n", {"who": ["Lee, J", "Ray, K"], "x": [1.5, 2.5]}),
        ('size,x\n5" pipe,1\n6" pipe,2\n', {"size": ['5" pipe', '6" pipe'], "x": [1, 2]}),
        ('n,x\n"a\n# b",1\nc,2\n', {"n": ["a\n# b", "c"], "x": [1, 2]}),
        ("id,x\n#1,5\n#2,6\n", {"id": ["#1", "#2"], "x": [5, 6]}),
        ("id,x\n007,5\n120,6\n", {"id": ["007", "120"], "x": [5, 6]}),
        ("id,x\n12345678901234567890,5\n", {"id": ["12345678901234567890"], "x": [5]}),
        ("hour,x\n00,5\n01,6\n", {"hour": [0, 1], "x": [5, 6]}),
        ("drug,x\nNone,5\nNa,6\nK,7\n", {"drug": ["None", "Na", "K"], "x": [5, 6, 7]}),
        ("ok,x\nTRUE,5\nfalse,6\n", {"ok": [True, False], "x": [5, 6]}),
        ("x,y\n1.234,2.500\n", {"x": [1.234], "y": [2.5]}),
        ("x;y\n1,234;2,5\n", {"x": [1.234], "y": [2.5]}),
        ("x;y\n1,234;2.5\n", {"x": [1234], "y": [2.5]}),
        ("x;y\n1.234;2,5\n", {"x": [1234], "y": [2.5]}),
        ("date,y\n20240131,1\n", {"date": [pd.Timestamp("2024-01-31")], "y": [1]}),
        ("t,y\n13/04/2020 1:30 pm,1\n", {"t": [pd.Timestamp("2020-04-13 13:30")], "y": [1]}),
        ("month,y\n2020-04,1\n", {"month": [pd.Timestamp("2020-04-01")], "y": [1]}),
        ("at,y\n10.00.00,1\n10.10.00,2\n", {"at": ["10.00.00", "10.10.00"], "y": [1, 2]}),
    ],
)
def test_small_tables(read, text, expected):
    assert read(text).to_dict("list") == expected


@pytest.mark.parametrize(
    "word", ["<0.05", "n.d.", "oops", "about 5", "5 kg", "1.2.3", "10²", "#REF!"]
)
@pytest.mark.parametrize("row", [0, 2, 4])
@pytest.mark.parametrize("first", [["a", "b", "c", "d", "e"], ["1", "2", "3", "4", "5"]])
def test_a_stray_word_is_refused_with_its_line(read, word, row, first):
    cells = [word if index == row else f"{index}.5" for index in range(5)]
    table = read(
        "Title\n\nx,y\n" + "".join(f"{x},{y}\n" for x, y in zip(first, cells, strict=True))
    )
    assert kind_of(table["y"]) == "number"
    with pytest.raises(SteadfitError, match=rf"'y' has '{word}' at line {row + 4}\b"):
        numbers(table["y"])


@pytest.mark.parametrize("word", ["<0.05", "n.d.", "#DIV/0!"])
def test_mostly_censored_values_do_not_become_labels(read, word):
    table = read(f"x,y\n1,0.3\n2,{word}\n3,{word}\n4,{word}\n")
    with pytest.raises(SteadfitError, match=f"'{word}' at line 3"):
        refuse_if_ambiguous(table["y"])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", '"3,5"'], "'3,5' at line 4.*decimal="),
        (["5%", "6%", "7"], "'7' at line 4"),
        (["5 kg", "6 kg", "7 g"], "'7 g' at line 4"),
        (["2020-01-01", "2020-01-02", "soon"], "'soon' at line 4, which is not a date"),
        (["2020-01-01", "2020-01-02", "2020-02-30"], "'2020-02-30' at line 4"),
        (["13/01/2020", "14/01/2020", "01/15/2020"], "'01/15/2020' at line 4.*date_order="),
    ],
)
def test_a_cell_unlike_the_others_is_refused_only_in_its_own_column(read, cells, message):
    table = read("x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(cells)))
    assert list(numbers(table["x"])) == [0, 1, 2]
    with pytest.raises(SteadfitError, match=message):
        numbers(table["y"])


def test_one_column_settles_the_date_order_of_another(read):
    table = read("a,b\n03/04/2020,04/25/2020\n")
    assert table["a"][0] == pd.Timestamp("2020-03-04")
    assert "month before day" in origin_of(table).account


def test_lines_are_counted_across_blank_lines_comments_and_broken_cells(read):
    table = read('x,note\n1,a\n\n2,"b\nc"\n# pause\n3,d\n')
    assert [place(table, label) for label in table.index] == ["line 2", "line 4", "line 7"]


def test_the_account_says_how_the_file_was_read(read):
    table = read("Trial\nx;y\ns;m\n1,5;-200\n# pause\n2,5;3\n", missing=[-200])
    assert origin_of(table).account == (
        "text separated by semicolons, decimal commas, header on line 2, units on line 3, "
        "'-200' as empty, remarks on line 5 skipped, 2 rows of 2 columns"
    )


@pytest.mark.parametrize("cell", ["-200", "-200,0", "-2e2"])
def test_a_numeric_marker_matches_any_spelling_of_it(read, cell):
    table = read(f"x;y\n1;{cell}\n2;3,5\n", missing=-200)
    np.testing.assert_array_equal(table["y"], [np.nan, 3.5])


@pytest.mark.parametrize(
    ("values", "suspect"),
    [
        ([-999, 1, 2, 3, 4], True),
        ([-200, -200, 600, 610, 615, 2000], True),
        ([-200, -200, -1.5, 10, 40], True),
        ([1, 2, 3, 4, 9999], True),
        ([-1, -1, 20, 21, 22, 23], True),
        ([-200, -200, -100, 0, 100, 200], False),
        ([-100, -100, 0, 100, 200], False),
        ([-1, -1, 0, 0.1, 0.2, 0.3], False),
        ([-1, -1, 1, 1], False),
        ([0.1, 1, 10, 100, 1000], False),
        ([10, 50, 80, 99], False),
    ],
)
def test_values_that_look_like_markers(read, values, suspect):
    table = read("y\n" + "".join(f"{value}\n" for value in values))
    assert codes(table) == ["missing_marker"] * suspect


def test_labelled_totals_are_left_out_and_bare_ones_are_a_warning(read):
    rows = "x,y\n1,10\n2,30\n3,20\n4,50\n"
    labelled, bare = read(rows + "Total,110\n"), read(rows + ",110\n")
    assert (len(labelled), codes(labelled)) == (4, ["totals_row"])
    assert (len(bare), [f.severity for f in reading_findings(bare, ["y"])]) == (5, ["warning"])
    assert codes(read(rows + "5,111\n")) == []


def test_a_label_that_other_rows_share_is_not_a_total(read):
    assert len(read("kind,y\nTotal,1\nFree,2\nTotal,3\n")) == 3


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "short_rows"),
        ("x,x\n1,2\n", "repeated_name"),
        ("site,y\nNorth,1\nnorth,2\n", "similar_labels"),
        ("x,y\n1,5%\n2,6%\n", "number_spelling"),
        ("x,y\n1,(5)\n2,6\n", "number_spelling"),
        ("date,y\n45322,1\n45323,2\n", "date_numbers"),
    ],
)
def test_notes(read, text, code):
    assert codes(read(text)) == [code]


INSTRUMENT = (
    "Reader 3\n\nt,a\ns,mV\n1,10\n2,20\n3,30\n\nBlanks\nwell;b;c\nA1;4,5;6\nA2;7,5;8\nDone\n"
)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"rows": "3:7"}, {"t": [1, 2, 3], "a": [10, 20, 30]}),
        ({"rows": "6:7"}, {"t": [2, 3], "a": [20, 30]}),
        ({"rows": ":6", "header": 3}, {"t": [1, 2], "a": [10, 20]}),
        ({"rows": "7:7", "header": 4}, {"s": [3], "mV": [30]}),
        ({"rows": "5:6", "header": False}, {"c1": [1, 2], "c2": [10, 20]}),
        ({"rows": "10:"}, {"well": ["A1", "A2"], "b": [4.5, 7.5], "c": [6, 8]}),
        ({"header": 10, "separator": ";"}, {"well": ["A1", "A2"], "b": [4.5, 7.5], "c": [6, 8]}),
    ],
)
def test_blocks_of_an_instruments_file(read, keywords, expected):
    assert read(INSTRUMENT, **keywords).to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n# nothing\n", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "Line 3 has 3 cells"),
        ("x,y\n1,2,5\n2,3,5\n", {}, "Line 2 has 3 cells"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n9 1 2\n", {}, "Line 3 has 2 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', {}, "Line 2 has a quotation mark"),
        ('x,y\n1,"a\n2,b\n3,"c\n4,d\n', {}, "Line 2 has a quotation mark"),
        ("x,y\n1,2\n", {"rows": "9:12"}, "rows="),
        ("x,y\n1,2\n", {"rows": "5:2"}, "rows="),
        ("\nx,y\n1,2\n", {"header": 1}, "header="),
        ("x,y\n1,2\n", {"header": 0}, "header="),
        ("x,y\n1,2\n", {"separator": "::"}, "separator="),
        ("x,y\n1,2\n", {"decimal": ";"}, "decimal="),
        ("x,y\n1,2\n", {"date_order": "dym"}, "date_order="),
        ("x,y\n1,2\n", {"encoding": "zip"}, "encoding="),
        ("x,y\n1,2\n", {"sheet": "Data"}, "not a workbook"),
        pytest.param("x" * (1 << 22), {}, "limit", id="long line"),
        pytest.param("1," * 30_000, {}, "limit", id="many columns"),
    ],
)
def test_refusals(read, text, keywords, message):
    with pytest.raises(SteadfitError, match=message):
        read(text, **keywords)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"x,y\n" + b"1,2\n" * 1000, mtime=0)[:-10], "damaged gzip"),
        (b"PK\x03\x04 not really", "not a workbook"),
        (b"PAR1 not really", "not a Parquet file"),
        (b"\x89PNG\r\n\x1a\n", "encoding="),
    ],
)
def test_damaged_files(content, message):
    with pytest.raises(SteadfitError, match=message):
        read_table(io.BytesIO(content))


def test_sources(tmp_path, monkeypatch):
    (tmp_path / "t.CSV").write_bytes(b"x\n1\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"x\n1\n"))))
    for source in (tmp_path / "t.CSV", str(tmp_path / "t.CSV"), "-"):
        assert read_table(source).to_dict("list") == {"x": [1]}
    with pytest.raises(SteadfitError, match="does not exist"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(SteadfitError, match="binary mode"):
        read_table(io.StringIO("x\n1\n"))


def test_sheets_by_name_and_number(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("First").write_column(0, 0, ["x", 1, 2, 3])
        book.add_worksheet("Second").write_column(1, 0, ["y", 4, 5, "oops"])
    assert (
        origin_of(read_table(path)).account
        == "sheet 'First' (1 of 2), header on row 1, 3 rows of 1 column"
    )
    for sheet in ("second", 2, "2"):
        with pytest.raises(SteadfitError, match="'oops' at row 5"):
            numbers(read_table(path, sheet=sheet)["y"])
    with pytest.raises(SteadfitError, match="'First' and 'Second'"):
        read_table(path, sheet="Third")


def test_a_cell_in_the_far_corner_is_refused_before_the_sheet_is_loaded(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD1048576", 1)
    with pytest.raises(SteadfitError, match="stray cells"):
        read_table(tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("AirQualityUCI.csv", {"sep": ";", "decimal": ",", "na_values": [-200]}),
        ("PRSA_data_2010.1.1-2014.12.31.csv", {}),
        ("hour.csv", {}),
        ("housing.data", {"sep": r"\s+", "names": [f"c{n}" for n in range(1, 15)]}),
        ("winequality-red.csv", {"sep": ";"}),
        ("winequality-white.csv", {"sep": ";"}),
    ],
)
def test_published_files_agree_with_pandas_told_everything(reference_data, name, keywords):
    path = reference_data / "uci" / "original" / name
    expected = pd.read_csv(path, **keywords).dropna(how="all").dropna(how="all", axis=1)
    table = read_table(path, missing=keywords.get("na_values", ()))
    assert list(table.columns) == list(expected.columns)
    assert (codes(table), origin_of(table).refusals) == ([], {})
    for column in expected.select_dtypes("number"):
        np.testing.assert_allclose(numbers(table[column]), expected[column], rtol=1e-14)
