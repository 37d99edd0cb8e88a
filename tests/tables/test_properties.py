"""Random tables in random dialects, against the values that were written."""

import contextlib
import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfit.core.data.origin import origin_of
from steadfit.core.errors import SteadfitError
from steadfit.tables import ReadOptions, open_file, open_writer, read_table

pytestmark = pytest.mark.slow

WORDS = st.text("abcXYZéß温 ,;|'\"\n", max_size=8).map(lambda text: f"q{text}z")
CELLS = {
    "integer": st.integers(-(10**9), 10**9),
    "float": st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False),
    "word": WORDS,
    "date": st.dates(pd.Timestamp("1900-01-01").date(), pd.Timestamp("2200-01-01").date()),
}


@st.composite
def tables(draw):
    """Columns by name. The first is never empty, and the rest may have gaps."""
    rows = draw(st.integers(2, 12))
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
    columns = {"key": draw(st.lists(CELLS["integer"], min_size=rows, max_size=rows))}
    for position, kind in enumerate(kinds):
        cells = st.one_of(CELLS[kind], CELLS[kind], st.none())
        columns[f"{kind}_{position}"] = draw(st.lists(cells, min_size=rows, max_size=rows))
    return columns


def saved(columns, separator=",", decimal=".", end="\n", quoting=csv.QUOTE_MINIMAL, above=""):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow(repr(c).replace(".", decimal) if type(c) is float else c for c in row)
    return io.BytesIO((above + text.getvalue()).replace("\n", end).encode())


def assert_holds(table, columns):
    assert list(table.columns) == list(columns)
    for name, cells in columns.items():
        if name not in origin_of(table).refusals:
            found = [None if pd.isna(cell) else cell for cell in table[name]]
            assert [c.date() if isinstance(c, pd.Timestamp) else c for c in found] == cells


@settings(max_examples=60)
@given(
    tables(),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "Results\n\n", "# one, two; three\n"]),
)
def test_a_column_is_read_as_written_or_refused(columns, separator, decimal, end, quoting, above):
    assert_holds(read_table(saved(columns, separator, decimal, end, quoting, above)), columns)
    settled = read_table(saved(columns, separator, decimal, end, quoting, above), decimal=decimal)
    assert not origin_of(settled).refusals
    assert_holds(settled, columns)


@given(tables(), st.sampled_from(["t.csv", "t.tsv.gz", "t.parquet"]))
def test_what_is_written_reads_back(tmp_path_factory, columns, name):
    path = tmp_path_factory.mktemp("out") / name
    with open_writer(path) as writer:
        writer.write(open_file(saved(columns)).cells(path))
    assert_holds(read_table(path), columns)


@settings(max_examples=120)
@given(
    st.text('0123456789,,;;\t  \n\n\n"".-#/:eé%(x\0', max_size=60),
    st.sampled_from([None, 1, False]),
)
def test_any_text_gives_a_table_or_a_message(text, header):
    with contextlib.suppress(SteadfitError):
        file = open_file(io.BytesIO(text.encode()), ReadOptions(header=header))
        table = file.frame()
        assert table.columns.is_unique
        assert np.array_equal(table.index, np.arange(len(table)))
        assert file.cells("t.csv").shape == file.cells("t.xlsx").shape == table.shape
