"""A column of any type, read from Parquet and written as `--out` does, keeps its values."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfit.core.data.cells import as_dates, labels, numbers
from steadfit.tables import open_file, open_writer, read_table

EARLY, LATE = datetime.datetime(1899, 12, 30), datetime.datetime(2200, 1, 1)
EDGES = [datetime.datetime(1900, 1, 1), datetime.datetime(1900, 2, 28, 12), LATE]
MOMENTS = st.datetimes(EARLY, LATE) | st.sampled_from(EDGES)
INSTANTS = st.datetimes(datetime.datetime(1980, 1, 1), datetime.datetime(2037, 1, 1))
SPAN = datetime.timedelta(days=500)
DURATIONS = st.timedeltas(-SPAN, SPAN) | st.just(datetime.timedelta(minutes=1))
WORDS = st.text('abZé温 ,;"', max_size=5).map(lambda text: f"q{text}z")
DECIMALS = st.decimals(-(10**6), 10**6, places=2) | st.just(Decimal("1.15"))


def as_numbers(found, cells):
    def number(cell):
        if isinstance(cell, datetime.time):
            cell = pd.Timedelta(str(cell))
        return cell.total_seconds() if isinstance(cell, datetime.timedelta) else float(cell)

    np.testing.assert_allclose(numbers(found), list(map(number, cells)), rtol=1e-15)


def as_decimals(found, cells):
    assert numbers(found).tolist() == list(map(float, cells))


def as_singles(found, cells):
    assert numbers(found, np.float32).tolist() == list(map(float, cells))


def as_times(found, cells):
    times = (cell.to_timestamp() if isinstance(cell, pd.Period) else cell for cell in cells)
    assert as_dates(found).tolist() == list(map(pd.Timestamp, times))


def as_text(found, cells):
    assert labels(found).tolist() == list(map(str, cells))


def as_bytes(found, cells):
    as_text(found.map(str), cells)


def whole(name):
    limits = np.iinfo(name)
    return pa.type_for_alias(name), st.integers(limits.min, limits.max), as_text


def period(frequency):
    return f"period[{frequency}]", INSTANTS.map(lambda at: pd.Period(at, frequency))


TYPES = [
    *(whole(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    (pa.bool_(), st.booleans(), as_text),
    (pa.float16(), st.integers(-999, 999).map(lambda n: np.float16(n / 8)), as_singles),
    (pa.float32(), st.floats(-(2.0**99), 2.0**99, width=32), as_singles),
    (pa.float64(), st.floats(-1e300, 1e300), as_numbers),
    (pa.decimal128(12, 2), DECIMALS, as_decimals),
    (pa.decimal256(50, 2), DECIMALS, as_decimals),
    (pa.decimal128(38, 0), st.integers(2**60, 2**60 + 9).map(Decimal), as_text),
    (pa.date32(), MOMENTS.map(datetime.datetime.date), as_times),
    (pa.date64(), MOMENTS.map(datetime.datetime.date), as_times),
    *((pa.timestamp(unit), MOMENTS, as_times) for unit in ("s", "ms", "us", "ns")),
    *((pa.timestamp("s", zone), INSTANTS, as_times) for zone in ("Asia/Tokyo", "UTC", "-03:30")),
    (pa.timestamp("us", "America/New_York"), INSTANTS, as_times),
    *((pa.duration(unit), DURATIONS, as_numbers) for unit in ("s", "ms", "us", "ns")),
    (pa.time32("s"), st.times(), as_numbers),
    (pa.time64("us"), st.times(), as_numbers),
    (pa.string(), WORDS, as_text),
    (pa.large_string(), WORDS, as_text),
    (pa.dictionary(pa.int8(), pa.string()), WORDS, as_text),
    (pa.binary(), st.just(b"\xff\x01"), as_bytes),
    ("category", WORDS, as_text),
    ("string", WORDS, as_text),
    ("boolean", st.booleans(), as_text),
    ("Int64", st.integers(2**60, 2**60 + 9), as_text),
    ("Float64", st.floats(-1e9, 1e9), as_numbers),
    (*period("M"), as_times),
    (*period("D"), as_times),
    (*period("Q"), as_text),
    ("interval[float64]", st.integers(0, 9).map(lambda n: pd.Interval(n + 0.5, 10.0)), as_text),
]


def written(column, path):
    source = io.BytesIO()
    pq.write_table(pa.table({"row": range(len(column)), "cell": column}), source)
    with open_writer(path) as writer:
        writer.write(open_file(io.BytesIO(source.getvalue())).cells(path))
    return read_table(path)["cell"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "cells", "check"), TYPES, ids=[str(row[0]) for row in TYPES])
@settings(max_examples=5)
@given(data=st.data())
def test_every_type_comes_back_from_every_format(tmp_path_factory, kind, cells, check, data):
    values = data.draw(st.lists(cells, min_size=3, max_size=4))
    gap = data.draw(st.sampled_from([[None], []]))
    if isinstance(kind, str):
        column = pa.array(pd.Series(gap + values, dtype=kind))
    else:
        column = pa.array(gap + values, kind)
        values = column.drop_null().to_pylist()  # at the type's own precision
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        found = written(column, tmp_path_factory.getbasetemp() / name)
        assert found.isna().tolist() == [True] * len(gap) + [False] * len(values)
        check(found[len(gap) :], values)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([60_000_000], pa.duration("us")), "0:01:00"),
        (pa.array([-90_500], pa.duration("ms")), "-0:01:30.5"),
        (pa.array(pd.array(["2024-01"], "period[M]")), "2024-01"),
        (
            pa.array([pd.Timestamp("2024-01-02 09:00", tz="Asia/Tokyo")]),
            "2024-01-02 09:00:00+09:00",
        ),
        (pa.array([[1, 2]]), '"[1, 2]"'),
        (pa.array([{"a": 1}]), "{'a': 1}"),
        (pa.array([None]), ""),
    ],
)
def test_cells_are_written_as_a_reader_would_spell_them(tmp_path, column, text):
    written(column, tmp_path / "t.xlsx")
    written(column, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == f"row,cell\n0,{text}\n"


def test_the_first_day_of_1900_stays_a_date_in_a_workbook(tmp_path):
    days = [datetime.date(1900, 1, 1), datetime.date(2024, 1, 1)]
    as_times(written(pa.array(days), tmp_path / "t.xlsx"), days)
