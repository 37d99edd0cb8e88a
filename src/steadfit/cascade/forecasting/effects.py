"""The linear effects of holidays, of the make-up of a month, and of the table's other columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from steadfit.cascade.forecasting.calendar import Calendar
from steadfit.cascade.forecasting.calendar_features import calendar_features
from steadfit.cascade.forecasting.panel import (
    Observations,
    centred,
    known_mean,
    or_typical,
    shrunk,
)

# A holiday is one value of one of these calendar features. The first wins a tie.
_RULES = ("date in year", "nth weekday", "nth last weekday", "days from Easter")
# It lies so many mean deviations from like days, in this share of its years and at least two.
_STANDS_OUT, _OF_ITS_YEARS, _MOST_HOLIDAYS = 3.5, 0.75, 30
_RIDGE = 1e-3
# A value under this share of its column's centre may be a zero that the encoding has rounded.
_ZERO = 1e-5
# A term of the calendar counts as so many rows without effect, as a gap may hide its only change.
_CALENDAR_RIDGE = 0.05


@dataclass(frozen=True)
class Effects:
    """Holds each series' coefficients, for the calendar's terms and then for the other columns."""

    calendar: Calendar
    #: Pairs of a calendar feature's name and its value on a holiday.
    holidays: Sequence[Sequence[str | float]]
    coefficients: np.ndarray
    #: For each column that acts by its logarithm: its place, its encoded zero, and the least
    #: share of its centre that it counts as.
    logged: Sequence[Sequence[float]] = ()

    by_series: ClassVar = ("coefficients",)

    @classmethod
    def of(
        cls,
        rows: Observations,
        values: np.ndarray,
        calendar: Calendar,
        period: int,
        zeros: Sequence[float],
    ) -> Self:
        """Regress seasonal differences on those of the terms, which no level or season can bias.

        Each series' coefficients are shrunk toward those of all series together. `zeros` has
        the value that stands for 0 in each of the first other columns, which are standardised.
        """
        logged = _find_logged(rows, values.shape, period, zeros)
        effects = cls(calendar, _find_holidays(values, calendar, period), np.empty(0), logged)
        table = np.column_stack([effects._terms(rows), rows.y])
        own = np.zeros((len(values), table.shape[1] - 1))
        series, table = _whitened(rows, table, values.shape, period)
        if not (own.size and len(table)):
            return replace(effects, coefficients=own)
        counts = np.bincount(series, minlength=len(values))
        parts = np.split(table, np.cumsum(counts)[:-1])
        deviations = (part - part.sum(axis=0) / max(len(part), 1) for part in parts)
        grams = np.array([part.T @ part for part in deviations])
        of_calendar = np.arange(rows.X.shape[1], own.shape[1])
        grams[:, of_calendar, of_calendar] += _CALENDAR_RIDGE
        grams /= or_typical(grams[:, -1, -1] / np.maximum(counts, 1))[:, None, None]
        pooled = shrunk(*_least_squares(grams.sum(axis=0)[None], counts.sum(keepdims=True)))
        return replace(effects, coefficients=shrunk(*_least_squares(grams, counts, pooled), pooled))

    def at(self, rows: Observations) -> np.ndarray:
        return np.asarray((self._terms(rows) * self.coefficients[rows.series]).sum(axis=1))

    def _terms(self, rows: Observations) -> np.ndarray:
        terms = [np.nan_to_num(rows.X).astype(float)]
        for place, zero, floor in self.logged:
            terms[0][:, int(place)] = _logs(terms[0][:, int(place)], zero, floor)
        if self.holidays:
            features = calendar_features(self.calendar, rows.steps)
            terms += [features[str(name)] == value for name, value in self.holidays]
        elif self.calendar.step_name == "month" and self.calendar.has_dates:
            terms += _month_terms(self.calendar, rows.steps)
        return np.column_stack(terms)


def _logs(column: np.ndarray, zero: float, floor: float) -> np.ndarray:
    return np.asarray(np.log(np.maximum(1 - column / zero, floor)))


def _find_logged(
    rows: Observations, shape: tuple[int, ...], period: int, zeros: Sequence[float]
) -> list[list[float]]:
    """Return the positive columns whose logarithms explain the target's changes better than they
    do, as when a small firm and a large one answer alike to a tenth more output."""
    X = np.nan_to_num(rows.X).astype(float)
    least = {k: (1 - X[:, k] / zero).min() for k, zero in enumerate(zeros) if zero < 0}
    # The floor is rounded down, so that a model's file holds no row's value.
    positive = [(k, zeros[k], 2 ** np.floor(np.log2(v))) for k, v in least.items() if v > _ZERO]
    if not positive:
        return []
    logs = [_logs(X[:, k], zero, floor) for k, zero, floor in positive]
    table = _whitened(rows, np.column_stack([X, *logs, rows.y]), shape, period)[1]
    table -= table.sum(axis=0) / max(len(table), 1)
    gram, chosen = table.T @ table, np.arange(X.shape[1])

    def unexplained(terms: np.ndarray) -> float:
        fitted = np.linalg.lstsq(gram[np.ix_(terms, terms)], gram[terms, -1])[0]
        return float(gram[-1, -1] - fitted @ gram[terms, -1])

    for place, (k, *_) in enumerate(positive, X.shape[1]):
        chosen = min(chosen, np.where(chosen == k, place, chosen), key=unexplained)
    return [[*map(float, own)] for own in positive if chosen[own[0]] != own[0]]


def _month_terms(calendar: Calendar, steps: np.ndarray) -> list[np.ndarray]:
    """Return whether a month has Easter, its length, and its numbers of Saturdays and Sundays."""
    distinct, places = np.unique(steps, return_inverse=True)
    features = calendar_features(calendar, distinct)
    months = calendar.times(distinct).dt.tz_localize(None).to_numpy().astype("M8[M]")
    ends = months.astype("M8[D]"), (months + 1).astype("M8[D]")
    weekend = [np.busday_count(*ends, weekmask=day) - 4 for day in ("Sat", "Sun")]
    return [own[places] for own in (features["has Easter"], features["days"] - 30, *weekend)]


def _whitened(
    rows: Observations, table: np.ndarray, shape: tuple[int, ...], period: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return series numbers in order, and quasi-differences of the rows' seasonal differences."""
    places = np.full(shape, -1)
    places[rows.series, rows.steps] = np.arange(len(table))
    padded = np.pad(places, ((0, 0), (period + 1, 0)), constant_values=-1)
    lagged = [padded[:, period + 1 - lag :][:, : shape[1]] for lag in (0, period, 1, period + 1)]
    known = np.minimum.reduce(lagged) >= 0
    now, season_ago, before, both = (table[own[known]] for own in lagged)
    changes, earlier = now - season_ago, before - both
    share = 0.0
    if period > 1 and len(changes) > 2:  # Their autocorrelation is that of the target's signs.
        signs = (np.sign(own[:, -1] - np.median(own[:, -1])) for own in (changes, earlier))
        share = np.sin(np.pi / 2 * np.mean(np.multiply(*signs)))
    return np.nonzero(known)[0], changes - share * earlier


def _least_squares(
    grams: np.ndarray, counts: np.ndarray, prior: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients and their variances, from Gram matrices that end with the target.

    A term that does not vary keeps its `prior`.
    """
    squares, products = grams[:, :-1, :-1], grams[:, :-1, -1]
    sizes = np.einsum("sii->si", squares)
    ridge = _RIDGE * np.where(sizes > 1e-9, sizes, 1.0)
    inverse = np.linalg.inv(squares + ridge[:, None] * np.eye(sizes.shape[1]))
    fitted = np.einsum("sij,sj->si", inverse, products + ridge * (0 if prior is None else prior))
    left = grams[:, -1, -1] - np.einsum("si,si->s", fitted, products)
    freedom = counts - 1 - sizes.shape[1]
    variance = np.maximum(left, 0) / np.where(freedom > sizes.shape[1], freedom, np.nan)
    return fitted, variance[:, None] * np.einsum("sii->si", inverse)


def _find_holidays(values: np.ndarray, calendar: Calendar, period: int) -> list[list[str | float]]:
    """Return the yearly days on which the series stand out from those of the seasons around."""
    if not calendar.has_dates or len(calendar.seasons) < 2:
        return []
    steps = np.arange(values.shape[1])
    if len(steps) <= calendar.seasons[-1]:
        return []
    changes = centred(values) / or_typical(known_mean(np.abs(centred(values))))[:, None]
    common = pd.Series(known_mean(changes, axis=0))
    usual = pd.concat([common.shift(k * period) for k in (-2, -1, 0, 1, 2)], axis=1).median(axis=1)
    days = pd.DataFrame(calendar_features(calendar, steps))[list(_RULES)]
    days["excess"] = (common - usual).where(common.notna())
    days = days.groupby(calendar.times(steps).dt.date).mean().dropna()
    limit, holidays = _STANDS_OUT * days.excess.abs().mean(), []
    for _ in range(_MOST_HOLIDAYS):
        far = np.sign(days.excess) * (days.excess.abs() > limit)
        votes = pd.concat({rule: far.groupby(days[rule]).agg(["sum", "mean"]) for rule in _RULES})
        votes = votes.abs().query(f"sum >= 2 and mean >= {_OF_ITS_YEARS}")
        if votes.empty:
            break
        rule, value = (votes["sum"] * votes["mean"]).idxmax()
        holidays.append([rule, float(value)])
        days = days[days[rule] != value]
    return holidays
