"""The fast path for a large file gives what the general reader gives, whatever the file holds."""

import io

import pandas as pd
import pytest

from steadfit.core.data.origin import origin_of
from steadfit.tables import ReadOptions, open_file, read_table, reader
from steadfit.tables.formats import fast_csv, text
from steadfit.tables.formats.source import as_source

ROWS = "".join(f"s{n % 7},{n},{n / 7!r},2020-01-{n % 28 + 1:02},{n % 5}.25\n" for n in range(60))
CLEAN = {
    "plain": ROWS,
    "empty cells": "s1,,NA,,\n" + ROWS,
    "blank lines": "\n" + ROWS + "\n\n",
    "quotes": '"a, ""b""",1,2.5,2020-01-01,\n' + ROWS,
    "padding": " s1 ,1,2.5,2020-01-01,3\n" + ROWS,
    "marker": "s1,1,-999,2020-01-01,3\n" + ROWS,
}
UNCLEAN = {
    "stray word": "s1,1,n.d.,2020-01-01,3\n" + ROWS,
    "truth value": "s1,1,True,2020-01-01,3\n" + ROWS,
    "thousands": 's1,"1,200",2,2020-01-01,3\n' + ROWS,
    "long code": "s1,12345678901234567891,2,2020-01-01,3\n" + ROWS,
    "short row": "s1,1,2\n" + ROWS,
    "empty row": "NA,NA,NA,NA,NA\n" + ROWS,
    "two lines": '"a\nb",1,2,2020-01-01,3\n' + ROWS,
    "comment": "# s1,1,2,2020-01-01,3\n" + ROWS,
    "totals": "Total,1,2,,3\n",
    "note": "End of data,,,,\n",
}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("case", [*CLEAN, *UNCLEAN])
@pytest.mark.slow
def test_agrees_with_the_general_reader(tmp_path, monkeypatch, case, end):
    monkeypatch.setattr(text, "FAST_PATH_BYTES", 0)
    monkeypatch.setattr(text, "_HEAD_SIZE", 1000)
    content = ("Title\nsite,n,x,day,y\n" + ROWS + (CLEAN | UNCLEAN)[case]).replace("\n", end)
    path = tmp_path / "t.csv"
    path.write_bytes(content.encode())
    grid = text.TextGrid(as_source(path), ReadOptions(), reader.LARGE_TEXT)
    assert (fast_csv.read_clean_csv(path, grid, grid.regular_head()) is not None) == (case in CLEAN)
    table, general = open_file(path).frame(), read_table(io.BytesIO(content.encode()))
    pd.testing.assert_frame_equal(table, general, check_exact=True, check_dtype=False)
    assert vars(origin_of(table)) == vars(origin_of(general)) | {"source": str(path)}
    for either in (table, general):
        either.loc[0, "y"] = 1.0
