import zipfile

import pytest
import xlsxwriter

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import origin_of, reading_findings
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


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_an_open_document_sheet_is_read(tmp_path):
    heading = "<table:table-cell office:value-type='string'><text:p>x</text:p></table:table-cell>"
    values = [
        f"<table:table-cell office:value-type='float' office:value='{n}'/>" for n in (1, 2, 4)
    ]
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in [heading, *values])
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<table:table table:name='Data'>{rows}</table:table>")
    assert read_table(tmp_path / "book.ods").to_dict("list") == {"x": [1, 2, 4]}


def test_a_cell_in_the_far_corner_is_refused_before_the_sheet_is_loaded(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD1048576", 1)
    with pytest.raises(SteadfitError, match="stray cells"):
        read_table(tmp_path / "book.xlsx")


def test_error_cells_are_counted_in_their_own_sheet_and_column(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("Other").write_formula("C3", "=1/0", None, "#NUM!")
        sheet = book.add_worksheet("Data")
        sheet.write_column("B1", ["x", 1, 2, 3, 4, 5])
        sheet.write_column("C1", ["y", 1, 2])
        for row, error in enumerate(["#DIV/0!", "#N/A", "#REF!"], 3):
            sheet.write_formula(row, 2, "=1/0", None, error)
    table = read_table(tmp_path / "book.xlsx")
    assert table["y"].isna().sum() == 3 and not reading_findings(table, ["x"])
    (finding,) = reading_findings(table, ["y"])
    assert "2 error cells" in finding.message and "'#DIV/0!' at row 4" in finding.message


@pytest.mark.parametrize("formats", [["h:mm:ss"], ["[h]:mm:ss"], ["h:mm:ss", "[h]:mm:ss"]])
def test_elapsed_time_is_seconds_past_24_hours_too(tmp_path, formats):
    hours = [0, 0.5, 23, 24, 25.25, 49, 24 * 70]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Time", "A1"])
        for row, hour in enumerate(hours, 1):
            style = book.add_format({"num_format": formats[row % len(formats)]})
            sheet.write_number(row, 0, hour / 24, style)
            sheet.write_number(row, 1, row / 10)
    assert numbers(read_table(tmp_path / "book.xlsx")["Time"]).tolist() == [3600 * h for h in hours]
