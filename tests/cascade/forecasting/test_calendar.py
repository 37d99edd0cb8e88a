"""The grid of a column of times, against the ranges that pandas makes."""

import numpy as np
import pandas as pd
import pytest

from steadfit.cascade.forecasting.calendar import find_calendar
from steadfit.cascade.forecasting.calendar_features import calendar_features


def dates(freq, n=120, start="2021-01-04", **more):
    return pd.Series(pd.date_range(start, periods=n, freq=freq, unit="us", **more))


GRIDS = {
    "seconds": (dates("10s"), (8640, 60480, 3155760)),
    "hours": (dates("h"), (24, 168, 8766)),
    "summer time": (dates("h", start="2021-03-24", tz="Europe/Berlin"), (24, 168, 8766)),
    "winter time": (dates("30min", start="2021-10-30", tz="Europe/Berlin"), (48, 336, 17532)),
    "local days": (dates("D", 100, tz="Europe/Berlin"), (7, 365.25)),
    "opening hours": (dates("bh", 600, tz="Europe/Berlin"), (8, 40, 2087.142857)),
    "days": (dates("D"), (7, 365.25)),
    "business days": (dates("B", start="2021-01-06"), (5, 260.892857)),
    "weeks": (dates("W"), (52.178571,)),
    "four weeks": (dates("28D"), (13.044643,)),
    "months": (dates("MS"), (12,)),
    "month ends": (dates("ME"), (12,)),
    "last business days": (dates("BME"), (12,)),
    "the 15th": (dates("MS") + pd.Timedelta(days=14), (12,)),
    "quarters": (dates("QE"), (4,)),
    "years": (dates("YS", start="1900"), ()),
    "counts": (pd.Series(np.arange(120)), ()),
    "censuses": (pd.Series(np.arange(1500, 2100, 5)), ()),
}


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_with_gaps_and_repeats_is_continued(name):
    times, seasons = GRIDS[name]
    past = np.random.default_rng(0).permutation(len(times) - 24)
    seen = np.concatenate([[0], past[len(past) // 10 :], past[-5:]])
    calendar = find_calendar(times[seen])
    assert calendar.seasons == seasons
    np.testing.assert_array_equal(calendar.steps(times), np.arange(len(times)))
    assert calendar.times(np.arange(len(times))).tolist() == times.tolist()


@pytest.mark.parametrize("decimals", [2, 3, 12])
def test_rounded_decimal_years_are_months(decimals):
    years = 1990 + np.arange(1, 100) / 12
    calendar = find_calendar(pd.Series(years[:60].round(decimals)))
    assert (calendar.seasons, calendar.step_name) == ((12,), "month")
    np.testing.assert_allclose(calendar.times(np.arange(99)), years, rtol=1e-12)


def test_times_that_are_slightly_off_keep_their_steps():
    late = pd.to_timedelta(np.random.default_rng(0).integers(0, 40, 120), unit="s")
    weeks = dates("W")
    weeks[[0, 50]] -= pd.Timedelta(days=1)
    for times in (dates("h") + late, weeks):
        np.testing.assert_array_equal(find_calendar(times).steps(times), np.arange(120))


def test_random_times_lie_on_no_grid():
    moments = np.random.default_rng(0).uniform(0, 1e8, 200)
    assert find_calendar(pd.Series(moments)) is None
    assert find_calendar(pd.Series(pd.to_datetime(moments, unit="s"))) is None
    assert find_calendar(pd.Series([3.0, 3.0, np.nan])) is None


@pytest.mark.parametrize(
    ("feature", "value", "expected"),
    [
        ("nth weekday", 1143, ["2021-11-25", "2022-11-24", "2023-11-23"]),
        ("nth last weekday", 510, ["2021-05-31", "2022-05-30", "2023-05-29"]),
        ("days from Easter", -2, ["2021-04-02", "2022-04-15", "2023-04-07"]),
        ("date in year", 1225, ["2021-12-25", "2022-12-25", "2023-12-25"]),
    ],
)
def test_a_holiday_is_one_value_of_a_feature(feature, value, expected):
    times = dates("D", 1090)
    features = calendar_features(find_calendar(times), np.arange(len(times)))
    assert times[features[feature] == value].astype(str).tolist() == expected
