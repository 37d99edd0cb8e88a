import numpy as np
import pandas as pd
import pytest

from steadfit.core.data.cells import kind_of, numbers, refuse_if_ambiguous
from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError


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
def test_values_that_look_like_markers(codes, read, values, suspect):
    table = read("y\n" + "".join(f"{value}\n" for value in values))
    assert codes(table) == ["missing_marker"] * suspect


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
def test_notes(codes, read, text, code):
    assert codes(read(text)) == [code]


@pytest.mark.parametrize(
    ("late", "expected"), [(" b ", "b"), ("NA", "?"), ("e\u0301", "\xe9"), ("c", "c")]
)
def test_a_late_label_among_many_repeats_is_tidied(read, late, expected):
    table = read("site,y\n" + "a,1\nb,2\n" * 30_000 + f"{late},3\n")
    assert table["site"].fillna("?").iloc[-1] == expected


@pytest.mark.parametrize(
    ("text", "marker", "empty"),
    [
        ("x,y\n1,1\n1000,2\n2.5,3\n", "1,000", [False, True, False]),
        ("x;y\n1;1\n1000;2\n2,5;3\n", "1,000", [True, False, False]),
        ("x,y\n1,1\n1000,2\n2.5,3\n", "2,5", [False, False, True]),
    ],
)
def test_a_comma_in_a_marker_means_what_it_would_in_the_file(read, text, marker, empty):
    assert read(text, missing=marker)["x"].isna().tolist() == empty
