import pandas as pd
import pytest
import xlsxwriter

from steadfit.core.data.origin import place, reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table, to_long


def test_agrees_with_melt_and_keeps_each_rows_line(read):
    wide = read("Plate 1\nDose,plate,A,B\n0.1,p,1,2.5\n\n1,q,3,\n")
    long = to_long(wide, ["dose"], "sample", "y")
    expected = wide.melt(["Dose", "plate"], var_name="sample", value_name="y")
    pd.testing.assert_frame_equal(long, expected)
    assert [place(long, label) for label in long.index] == ["line 3", "line 5"] * 2


def test_a_repeated_heading_gives_replicates(read):
    long = to_long(read("x,A,A,B,C\n1,2,3,4,\n"), ["x"], "sample", "y")
    assert long.to_dict("list") == {"x": [1, 1, 1], "sample": ["A", "A", "B"], "y": [2, 3, 4]}
    assert [finding.code for finding in reading_findings(long, long)] == ["empty_sample"]


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_merged_heading_gives_replicates(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "plate.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "x")
        sheet.merge_range("B1:D1", "A")
        sheet.merge_range("E1:G1", "B")
        sheet.write_row("A2", [1, 2, 3, 4, 5, 6, 8])
        sheet.write_row("A3", [2, 2, 3, 4, 5, 6, 8])
    long = to_long(read_table(tmp_path / "plate.xlsx"), ["x"], "sample", "y")
    assert list(long["sample"]) == ["A"] * 6 + ["B"] * 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,A,B\n1,2,3\n2,3,4\n3,4,OVER\n", "'B' has 'OVER' at line 4"),
        ('x,A,B\n1,2,"1,234"\n', "decimal="),
        ("x,A\n1,a\n", "no column of numbers"),
        ("x,sample,A\n1,a,2\n", "exists already"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(SteadfitError, match=message):
        to_long(read(text), ["x"], "sample", "y")


def test_a_time_of_day_is_no_sample(read):
    long = to_long(read("dose,at,A\n1,9:00:00,5\n2,9:30:00,6\n"), ["dose"], "sample", "value")
    assert long["at"].tolist() == ["9:00:00", "9:30:00"] and long["value"].tolist() == [5, 6]
