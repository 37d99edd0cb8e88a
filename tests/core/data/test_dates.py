"""A column means the same in a DataFrame as in a file, whatever type pandas holds it in."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from steadfit import SteadfitError, read_table
from steadfit.core.data.cells import as_dates, date_order, is_identifier, kind_of, labels, numbers

DAYS = pd.Series(pd.date_range("2018-01-01", periods=30, freq="MS"), name="date")
TEXT_TYPES = [object, "string", pd.ArrowDtype(pa.string()), pd.ArrowDtype(pa.large_string())]


def arrow(values, kind):
    return pd.Series(pa.array(values, kind), dtype=pd.ArrowDtype(kind), name="date")


def through_a_file(column):
    return read_table(io.BytesIO(column.to_frame().assign(y=1).to_csv(index=False).encode()))


@pytest.mark.parametrize("dtype", TEXT_TYPES, ids=str)
@pytest.mark.parametrize("spelling", ["%b-%Y", "%Y-%m-%d", "%Y-%m", "%d.%m.%Y", "%B %d, %Y"])
def test_date_text_is_dates_by_either_route(spelling, dtype):
    text = DAYS.dt.strftime(spelling).astype(dtype)
    for column in (text, through_a_file(text)["date"]):
        assert kind_of(column) == "date" and not is_identifier(column)
        assert as_dates(column).tolist() == DAYS.tolist()
    assert labels(text).tolist() == text.tolist()  # for a model that took the column as text


@pytest.mark.parametrize(
    "column",
    [
        arrow(DAYS.dt.date, pa.date32()),
        arrow(DAYS.dt.date, pa.date64()),
        arrow(DAYS, pa.timestamp("ms")),
        DAYS.dt.date,
        DAYS.dt.to_period("M"),
        DAYS.dt.strftime("%Y%m%d").astype(int),
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_type_of_date(column):
    assert kind_of(column) == "date" and not is_identifier(column)
    assert as_dates(column).tolist() == DAYS.tolist()


def test_text_with_a_zone_is_the_same_instants_by_either_route():
    local = DAYS.dt.tz_localize("America/New_York")
    for column in (local, local.astype(str), through_a_file(local)["date"]):
        assert as_dates(column).tolist() == local.tolist()


def test_an_order_in_doubt_is_refused_until_it_is_given():
    column = pd.Series(["03/04/2020", None, "05/04/2020"], name="day")
    with pytest.raises(SteadfitError, match=r"'03/04/2020' at row 0.*ambiguous"):
        as_dates(column)
    order = date_order(pd.Series(["04/25/2020"]))
    assert as_dates(column, order).dt.month.fillna(0).tolist() == [3, 0, 5]


def test_a_stray_word_among_dates_is_named():
    column = pd.Series(["Mar-2018", "Apr-2018", "soon"], name="month")
    with pytest.raises(SteadfitError, match="'soon' at row 2, which is not a date"):
        as_dates(column)


@pytest.mark.parametrize("texts", [["north", "south"], ["A1", "B2"], ["1.2.3", "1.10.4"], ["May"]])
def test_other_text_stays_text(texts):
    assert kind_of(pd.Series(texts)) == "text"


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (arrow([60, None, 90], pa.duration("s")), [60, np.nan, 90]),
        (arrow([60, None, 90], pa.time32("s")), [60, np.nan, 90]),
        (arrow([Decimal("1.15"), None], pa.decimal128(9, 2)), [1.15, np.nan]),
        (arrow([3, None], pa.int8()), [3, np.nan]),
        (pd.Series([datetime.timedelta(minutes=1), None], dtype=object), [60, np.nan]),
        (pd.Series(["0:01:00", None, "26:00:00.5", "-0:00:30"]), [60, np.nan, 93600.5, -30]),
    ],
)
def test_every_type_of_number(column, expected):
    assert kind_of(column) == "number"
    np.testing.assert_array_equal(numbers(column), expected)
