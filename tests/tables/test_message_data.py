"""The reader's errors and findings say as data which cell and which settings they are about."""

import io
import json

import pandas as pd
import pytest

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import reading_findings
from steadfit.core.errors import SteadfitError
from steadfit.tables import read_table, to_long
from steadfit.tables.formats.source import as_source
from steadfit.tables.formats.workbook import sheet_names

MARKED = "Title\nx,y\n1,2.5\n2,-999\n\n3,2.75\n4,3.5\n5,-999\n6,4.25\n"


@pytest.mark.parametrize(
    ("text", "cell", "settings"),
    [
        ("Title\nx,y\n1,2\n\n2,n.d.\n3,4\n4,5\n", (1, "y", 5), {"missing"}),
        ("x,y\n1,2\n2,inf\n3,4\n", (1, "y", 3), set()),
        ("x;y\n1;7\n2;1,234\n3;4\n", (1, "y", 3), {"decimal"}),
        ("x,y\n1,01/01/2020\n2,03/04/2020\n", (1, "y", 3), {"date_order"}),
        ("x,y\n1,2020-01-01\n2,soon\n3,2020-01-03\n4,2020-01-04\n", (1, "y", 3), {"missing"}),
        ("x,y\n1,2\n3,4,5\n6,7\n", (None, None, 3), {"separator", "header", "rows"}),
        ("x y z\n1 2 3\n4 5\n6 7 8\n9 1 2\n", (None, None, 3), {"rows"}),
        ('x,y\n1,"a\n2,b\n3,c\n', (None, None, 2), set()),
    ],
)
def test_a_refusal_carries_its_cell_and_settings(read, use_every_column, text, cell, settings):
    with pytest.raises(SteadfitError) as caught:
        use_every_column(read(text))
    assert caught.value.cell == cell
    assert set(caught.value.settings) == settings


def test_a_marker_is_reported_with_its_rows_and_a_setting_that_cures_it(read, codes):
    (finding,) = reading_findings(read(MARKED), ["y"])
    assert (finding.columns, finding.rows, finding.cell) == (("y",), (1, 4), (1, "y", 4))
    assert finding.settings == {"missing": -999}
    assert codes(read(MARKED, **finding.settings)) == []


def test_a_marker_in_parquet_is_reported_with_its_rows(read):
    (finding,) = reading_findings(read_table(io.BytesIO(read(MARKED).to_parquet())), ["y"])
    assert (finding.rows, finding.cell) == ((1, 4), (1, "y", 2))


def test_a_stacked_tables_finding_keeps_its_line_and_no_stale_label(read):
    (finding,) = reading_findings(to_long(read(MARKED), ["x"], "sample", "value"), ["value"])
    assert (finding.rows, finding.cell) == ((), (None, "y", 4))


def test_a_table_stored_with_a_refusal_as_text_is_still_refused():
    table = pd.DataFrame({"y": ["1,234"]})
    stored = {"source": "a.csv", "findings": [], "refusals": {"y": "It is ambiguous."}}
    table.attrs["steadfit"] = json.dumps(stored)
    with pytest.raises(SteadfitError, match="It is ambiguous"):
        numbers(table["y"])


def test_hidden_sheets_are_not_listed(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="xlsxwriter") as book:
        for name in ("first", "hidden", "last"):
            pd.DataFrame({"x": [1, 2, 3]}).to_excel(book, sheet_name=name)
        book.sheets["hidden"].hide()
    assert sheet_names(as_source(tmp_path / "book.xlsx")) == ["first", "last"]
