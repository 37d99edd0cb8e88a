import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from steadfit.core.data.cells import labels
from steadfit.core.data.inputs import open_table
from steadfit.tables import filter_rows, open_file, read_table
from steadfit.tables.formats import parquet


@pytest.fixture
def stored(tmp_path):
    def store(column, **options):
        pq.write_table(pa.table({"x": column}), tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    return store


def test_a_decimal_is_the_float_that_its_digits_spell(stored):
    path = stored(pa.array([Decimal(n) / 100 for n in range(1000)], pa.decimal128(9, 2)))
    for table in (read_table(path), open_table(ds.dataset(path)).head):
        assert table["x"].tolist() == [n / 100 for n in range(1000)]
        assert filter_rows(table, "x <= 1.15").sum() == 116


@pytest.mark.parametrize("kind", [pa.int64(), pa.decimal128(38, 0)], ids=str)
@pytest.mark.parametrize("first", [2**60, -(2**60)])
@pytest.mark.parametrize("gap", [[], [None]])
def test_long_whole_numbers_stay_apart(stored, kind, first, gap):
    table = read_table(stored(pa.array([first, first + 1, *gap], kind)))
    assert labels(table["x"])[:2].tolist() == [str(first), str(first + 1)]
    for test in (f"x = {first + 1}", f"x > {first}", f"x not in ({first}, 5)"):
        assert filter_rows(table, test).nonzero()[0].tolist() == [1]


def test_int96_reaches_the_year_9999(stored):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    path = stored(pa.array(days), use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path)["x"].tolist() == days


def test_a_named_range_index_is_a_column_however_the_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "PART_CELLS", 6)
    monkeypatch.setattr(parquet, "PIECE_CELLS", 6)
    table = pd.DataFrame({"y": range(10)}, index=pd.RangeIndex(1990, 2010, 2, name="year"))
    table.to_parquet(tmp_path / "t.parquet", row_group_size=4)
    file = open_file(tmp_path / "t.parquet")
    for found in (file.frame(), pd.concat(file.parts()), pd.concat(r() for r in file.readers())):
        assert found.to_dict("list") == table.reset_index().to_dict("list")
