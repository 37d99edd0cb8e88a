import pandas as pd
import pytest

from steadfit.core.data.origin import place, reading_findings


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
        (",c1,c2\n0,1.5,2\n", {"c1_2": [0], "c1": [1.5], "c2": [2]}),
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


def test_lines_are_counted_across_blank_lines_comments_and_broken_cells(read):
    table = read('x,note\n1,a\n\n2,"b\nc"\n# pause\n3,d\n')
    assert [place(table, label) for label in table.index] == ["line 2", "line 4", "line 7"]


def test_labelled_totals_are_left_out_and_bare_ones_are_a_warning(codes, read):
    rows = "x,y\n1,10\n2,30\n3,20\n4,50\n"
    labelled, bare = read(rows + "Total,110\n"), read(rows + ",110\n")
    assert (len(labelled), codes(labelled)) == (4, ["totals_row"])
    assert (len(bare), [f.severity for f in reading_findings(bare, ["y"])]) == (5, ["warning"])
    assert codes(read(rows + "5,111\n")) == []


def test_a_label_that_other_rows_share_is_not_a_total(read):
    assert len(read("kind,y\nTotal,1\nFree,2\nTotal,3\n")) == 3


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
