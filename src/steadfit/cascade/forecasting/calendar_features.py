"""Where a step falls in the calendar, as columns from which trees learn seasons and holidays."""

import numpy as np
import pandas as pd

from steadfit.cascade.forecasting.calendar import Calendar

# Carnival is 47 days before Easter, and Corpus Christi 60 after it. Further days are all alike.
_EASTER_REACH = 63
# A season of a year has more steps than this only if a step is a week or shorter.
_MOST_LONG_STEPS = 50


def calendar_features(calendar: Calendar, steps: np.ndarray) -> dict[str, np.ndarray]:
    """Return columns of numbers by name. Their names depend on the calendar alone.

    A fixed holiday is one value of "date in year". A moving one is one value of "days from Easter",
    "nth weekday" (1143 for November's fourth Thursday) or "nth last weekday" (510 for May's last
    Monday).
    """
    distinct, places = np.unique(steps, return_inverse=True)
    if calendar.has_dates:
        features = _date_features(calendar, pd.DatetimeIndex(calendar.times(distinct)))
    else:
        features = {"phase": distinct % calendar.seasons[0]} if calendar.seasons else {}
    return {name: np.asarray(values, dtype=float)[places] for name, values in features.items()}


def _date_features(calendar: Calendar, at: pd.DatetimeIndex) -> dict[str, np.ndarray]:
    if not calendar.seasons:
        return {}
    at = at.tz_localize(None)
    easters = {year: pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in at.year.unique()}
    sunday = pd.DatetimeIndex([easters[year] for year in at.year])
    features = {"month": at.month}
    if calendar.unit == "month":
        since = (sunday.month - at.month) % 12
        return features | {"days": at.days_in_month, "has Easter": since < calendar.stride}
    features["date in year"] = 100 * at.month + at.day
    if calendar.seasons[-1] > _MOST_LONG_STEPS:
        from_easter = (at.normalize() - sunday).days
        features["days from Easter"] = np.clip(from_easter, -_EASTER_REACH, _EASTER_REACH)
        features["day"] = at.day
    if len(calendar.seasons) > 1:
        nth, nth_last = (at.day + 6) // 7, (at.days_in_month - at.day) // 7 + 1
        features["weekday"] = at.day_of_week
        features["nth weekday"] = 100 * at.month + 10 * nth + at.day_of_week
        features["nth last weekday"] = 100 * at.month + 10 * nth_last + at.day_of_week
    if len(calendar.seasons) > 2:
        features["hour"] = at.hour + at.minute / 60
    return features
