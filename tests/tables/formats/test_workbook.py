import pytest
import xlsxwriter

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table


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
