"""Labels of periods, against those that pandas writes."""

import pandas as pd
import pytest

from steadfit import SteadfitError
from steadfit.cascade.data.periods import Spelling
from steadfit.core.data.cells import as_dates


def written(pattern):
    return lambda at: at.strftime(pattern)


SPELLINGS = {
    "202201": ("MS", lambda at: 100 * at.year + at.month),
    "'202201'": ("MS", written("%Y%m")),
    "20220131": ("ME", lambda at: int(at.strftime("%Y%m%d"))),
    "980131": ("W-MON", lambda at: int(at.strftime("%y%m%d"))),
    "202207, a week": ("W-MON", lambda at: int(at.strftime("%G%V"))),
    "2010-Q1": ("QS", lambda at: f"{at.year}-Q{at.quarter}"),
    "2010Q1": ("QS", lambda at: str(at.to_period("Q"))),
    "2010 Q1": ("QS", lambda at: f"{at.year} Q{at.quarter}"),
    "Q1 2010": ("QS", lambda at: f"Q{at.quarter} {at.year}"),
    "1Q10": ("QS", lambda at: f"{at.quarter}Q{at:%y}"),
    "2010-H2": ("6MS", lambda at: f"{at.year}-H{1 + (at.month > 6)}"),
    "2010M01": ("MS", written("%YM%m")),
    "2005 Jan": ("MS", written("%Y %b")),
    "2005 January": ("MS", written("%Y %B")),
    "Jan-05": ("MS", written("%b-%y")),
    "JAN05": ("MS", lambda at: at.strftime("%b%y").upper()),
    "2024-W07": ("W-MON", written("%G-W%V")),
    "2024-01": ("MS", written("%Y-%m")),
    "31/01/2024": ("D", written("%d/%m/%Y")),
    "1/31/2024": ("D", lambda at: f"{at.month}/{at.day}/{at.year}"),
    "01/02/2024, a month": ("MS", written("%d/%m/%Y")),
    "2/1/2024, a month": ("MS", lambda at: f"{at.month}/1/{at.year}"),
    "2024-01-31 18:00": ("h", written("%Y-%m-%d %H:%M")),
    "Period": ("QS", lambda at: at.to_period("Q")),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_later_times_are_read_and_written_as_the_earlier_were(name):
    freq, write = SPELLINGS[name]
    times = pd.Series(pd.date_range("1998-01-01", periods=110, freq=freq))
    cells = pd.Series([write(at) for at in times], name="when")
    spelling = Spelling.of(cells[:40])
    assert as_dates(spelling.read(cells)).tolist() == times.tolist()
    pd.testing.assert_series_equal(spelling.write(times), cells, check_names=False)


def test_years_of_two_digits_stay_together():
    times = pd.Series(pd.date_range("1949-01-01", "1985-12-01", freq="MS"))
    cells = times.dt.strftime("%b-%y")
    assert Spelling.of(cells).read(cells).tolist() == times.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        range(200001, 200101),
        range(1990, 2020),
        pd.date_range("2020-01-01", periods=90).strftime("%b-%d"),
        ["north", "south"],
    ],
)
def test_other_cells_are_no_periods(cells):
    assert not Spelling.of(pd.Series(cells)).has_labels


def test_a_stray_cell_is_named():
    with pytest.raises(SteadfitError, match=r"'2010-Q5' at row 2, which is not a period"):
        Spelling.of(pd.Series(["2010-Q1", "2010Q2", "2010-Q5"], name="quarter"))
