"""The nodes that know the present, fitted to the rows up to one origin and kept up to date."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from steadfit.cascade.forecasting.autoregression import Autoregression
from steadfit.cascade.forecasting.calendar import Calendar
from steadfit.cascade.forecasting.effects import Effects
from steadfit.cascade.forecasting.lag_trees import LagTrees
from steadfit.cascade.forecasting.panel import Observations, known_mean, lengths_of, slid, typical
from steadfit.cascade.forecasting.scales import BoxCox
from steadfit.cascade.forecasting.seasons import LEAST_SEASONS, SeasonalProfile, find_period
from steadfit.cascade.forecasting.shared_trend import LEAST_SERIES, with_shared_growth
from steadfit.cascade.forecasting.smoothing import Smoothing, find_drifts

# Each form of smoothing has a share of the series' drift, and perhaps a damped trend. Half of the
# drift and no trend is the Theta method (Hyndman and Billah, 2003).
_FORMS = {"damped trend": (0.0, True), "theta": (0.5, False), "drift": (1.0, True)}
# A form of smoothing whose one-step errors exceed the best's by more than this factor keeps only
# this power of their ratio of its own forecast.
_AS_GOOD, _YIELDING = 1.05, 10.0
_THETA = list(_FORMS).index("theta")
_LEAST_RECENT = 12
# The calmest part of a season keeps this share of the usual interval.
_LEAST_WIDTH = 0.1
# A spike is so many mean steps high. In more than this share of the steps, spikes are the signal.
_SPIKE, _MOST_SPIKES = 6.0, 0.03


@dataclass(frozen=True)
class Ensemble:
    """Holds the nodes, which forecast what is left of each series, on its own scale, once its
    steady part is taken off: its seasonal profiles, its holidays and the other columns' effects."""

    scale: BoxCox
    effects: Effects
    profiles: Sequence[SeasonalProfile]
    smoothings: Sequence[Smoothing]
    autoregression: Autoregression
    trees: LagTrees | None
    shares_trend: bool
    predicts_mean: bool
    #: The learned nodes forecast so many steps. Beyond those they move as the smoothings do.
    reach: int
    #: What is left of the latest steps, with gaps forecast, and each series' latest step, or −1.
    recent: np.ndarray
    latest: np.ndarray
    #: What each season adds to the square root of the errors' relative size.
    widths: Sequence[SeasonalProfile] = ()

    by_series: ClassVar = ("recent", "latest")

    @classmethod
    def of(
        cls,
        rows: Observations,
        n_series: int,
        calendar: Calendar,
        reach: int,
        seed: int | None,
        predicts_mean: bool = True,
        zeros: Sequence[float] = (),
    ) -> Self:
        """Fit every node to rows whose steps start at 0. Without a `seed` there are no trees."""
        values = rows.panel(n_series)
        lengths = season_lengths(calendar, values)
        # A year is no whole number of days, and so is left to its profile.
        periods = [
            round(m) for k, m in enumerate(lengths) if 2 * m < values.shape[1] and not (k and m % 1)
        ]
        period, week = min(periods or [1]), max(periods[:2] or [1])
        scale, effects, left = _without_effects(rows, n_series, calendar, period, week, zeros)
        if (spikes := _spikes(rows.with_target(left).panel(n_series), period)).any():
            rows = rows.take(~spikes[rows.series, rows.steps])
            scale, effects, left = _without_effects(rows, n_series, calendar, period, week, zeros)
        profiles = []
        for length in lengths:
            profiles.append(SeasonalProfile.of(rows.with_target(left).panel(n_series), length))
            left = left - profiles[-1].at(rows.series, rows.steps)
        adjusted = rows.with_target(left).panel(n_series)
        drifts = find_drifts(adjusted)
        forms = [Smoothing.of(adjusted, periods, k * drifts, trend) for k, trend in _FORMS.values()]
        smoothings, filled = _advanced(forms, adjusted, np.full(n_series, -1), jumps=False)
        filled, ends = _backfilled(filled), lengths_of(values)
        given = (
            rows.with_target(left),
            scale.apply(rows.y, rows.series) - left,
            filled,
            periods,
            reach,
        )
        width = max(3 * period, 2 * week + 2, _LEAST_RECENT)
        return cls(
            scale,
            effects,
            profiles,
            smoothings,
            Autoregression.of(np.nan_to_num(filled), ~np.isnan(adjusted), periods),
            None if seed is None else LagTrees.of(*given, seed),
            n_series >= LEAST_SERIES,
            predicts_mean,
            reach,
            _backfilled(slid(np.full((n_series, width), np.nan), filled, ends)),
            ends - 1,
        )

    @property
    def names(self) -> list[str]:
        optional = {"lag trees": self.trees, "shared trend": self.shares_trend}
        return [*_FORMS, "autoregression", *(name for name, has in optional.items() if has)]

    def advanced(self, rows: Observations) -> Self:
        """Return the ensemble after rows that follow their series' latest. It learns no rate."""
        values, is_new = rows.since(self.latest), self.latest < 0
        scale, ends = self.scale.with_first_values(values, is_new), lengths_of(values)
        left = rows.with_target(scale.apply(rows.y, rows.series) - self.steady(rows))
        smoothings, filled = _advanced(self.smoothings, left.since(self.latest), self.latest, True)
        recent, latest = _backfilled(slid(self.recent, filled, ends)), self.latest + ends
        lost_mean = (smoothings[0].jumped & (self.autoregression.coefficients[:, -1] < 0)) | is_new
        moved = replace(self, scale=scale, smoothings=smoothings, recent=recent, latest=latest)
        return replace(moved, autoregression=self.autoregression.as_walks(lost_mean))

    def with_new_series(self, count: int) -> Self:
        """Return the ensemble with more series, which have typical rates and no level as yet."""
        wider, old = _with_typical_series(self, count), len(self.latest)
        wider.latest[old:], wider.recent[old:] = -1, np.nan
        for own in wider.smoothings:
            own.states[old:], own.states[old:, 0] = 0, np.nan
        return wider

    def ahead(self, rows: Observations) -> np.ndarray:
        """Return how many steps each row lies after its series' latest."""
        return np.asarray(rows.steps - self.latest[rows.series])

    def steady(self, rows: Observations) -> np.ndarray:
        seasons = (own.at(rows.series, rows.steps) for own in self.profiles)
        return np.asarray(sum(seasons, self.effects.at(rows)))

    def predict(self, rows: Observations) -> np.ndarray:
        """Return each node's forecasts of later rows, as (rows, nodes), on the series' scales."""
        series, ahead, steady = rows.series, self.ahead(rows), self.steady(rows)
        period = min(self.smoothings[0].periods[0], self.reach)
        near = np.minimum(ahead, self.reach - (self.reach - ahead) % period)
        smooth, at_near = (
            [own.predict(series, rows.steps - ahead + h, h) for own in self.smoothings]
            for h in (ahead, near)
        )
        onward = np.mean(smooth, axis=0) - np.mean(at_near, axis=0)
        learned = [self.autoregression.predict(self.recent, series, near)]
        if self.trees:
            learned.append(self.trees.predict(self.recent, rows, near, steady))
        nodes = [*self._yielding(smooth, series), *(own + onward for own in learned)]
        if self.shares_trend:
            flat = smooth[_THETA] - ahead * self.smoothings[_THETA].drifts[series]
            given = self.recent, self.scale.powers, self.smoothings[0].periods[0]
            smooth[_THETA] = with_shared_growth(*given, series, ahead, flat)
            nodes.append(self._yielding(smooth, series)[_THETA])
        return np.column_stack(nodes) + steady[:, None]

    def scales(self, series: np.ndarray) -> np.ndarray:
        """Return each row's size, shift and power, and the variance by which a mean is raised."""
        noise = np.min([own.noise for own in self.smoothings], axis=0) * self.predicts_mean
        scale = self.scale
        return np.asarray(np.column_stack([scale.sizes, scale.shifts, scale.powers, noise])[series])

    def spread(self, rows: Observations) -> np.ndarray:
        """Return the SD that the smoothings expect of each later row's error."""
        ahead = self.ahead(rows)
        spreads = [own.spread(rows.series, ahead) for own in self.smoothings]
        return np.asarray(self._yielding(spreads, rows.series).mean(axis=0) * self.width(rows))

    def width(self, rows: Observations) -> np.ndarray:
        """Return the factor by which errors are larger at each row's place in the seasons."""
        roots = sum((own.at(rows.series, rows.steps) for own in self.widths), np.ones(len(rows.y)))
        return np.asarray(np.maximum(roots, np.sqrt(_LEAST_WIDTH)) ** 2)

    def _yielding(self, values: list[np.ndarray], series: np.ndarray) -> np.ndarray:
        """Return the forms' values, where one that fits a series clearly worse takes the best's."""
        errors, every = np.array([own.errors[series] for own in self.smoothings]), np.array(values)
        best = every[errors.argmin(axis=0), np.arange(len(series))]
        kept = np.minimum(_AS_GOOD * errors.min(axis=0) / errors, 1) ** _YIELDING
        return np.asarray(best + kept * (every - best))


def season_lengths(calendar: Calendar, values: np.ndarray) -> list[float]:
    """Return the seasons that the series have been through, shortest first."""
    lengths = find_period(values) if calendar.unit == "number" else []
    lengths = [*calendar.seasons] if calendar.unit != "number" else lengths
    return [length for length in lengths if LEAST_SEASONS * length <= values.shape[1]]


def _without_effects(
    rows: Observations,
    n_series: int,
    calendar: Calendar,
    period: int,
    week: int,
    zeros: Sequence[float],
) -> tuple[BoxCox, Effects, np.ndarray]:
    """Return the series' scales and effects, and what those leave of each row."""
    scale = BoxCox.of(rows.panel(n_series), period)
    scaled = rows.with_target(scale.apply(rows.y, rows.series))
    effects = Effects.of(scaled, scaled.panel(n_series), calendar, week, zeros)
    return scale, effects, scaled.y - effects.at(rows)


def _spikes(values: np.ndarray, period: int) -> np.ndarray:
    """Return a mask of the rare values that tower over the steps and the seasons on each side."""
    padded = np.pad(values, ((0, 0), (period, period)), constant_values=np.nan)
    lags = -1, 1, -period, period
    gaps = [values - padded[:, period + lag :][:, : values.shape[1]] for lag in lags]
    heights = np.maximum(np.fmin.reduce(gaps), -np.fmax.reduce(gaps))
    limits = _SPIKE * known_mean(np.abs(gaps[0]))[:, None]
    found = (heights > limits) & ~np.isnan(gaps[0] + gaps[1])
    return np.asarray(found & (found.mean(axis=1, keepdims=True) <= _MOST_SPIKES))


def _advanced(
    smoothings: Sequence[Smoothing], values: np.ndarray, latest: np.ndarray, jumps: bool
) -> tuple[list[Smoothing], np.ndarray]:
    """Return the smoothings after some values, and the values with the first one's in the gaps."""
    pairs = [own.advanced(values, latest, jumps) for own in smoothings]
    return [own for own, _ in pairs], pairs[0][1]


def _backfilled(values: np.ndarray) -> np.ndarray:
    """Return the series with each one's first value in the steps before it."""
    return np.asarray(pd.DataFrame(values.T).bfill().to_numpy().T)


def _with_typical_series(part: Any, count: int) -> Any:
    """Return a copy of a part, in which each array that it names `by_series` has more rows."""
    if isinstance(part, list):
        return [_with_typical_series(own, count) for own in part]
    if not (is_dataclass(part) and (names := getattr(part, "by_series", ()))):
        return part
    changed = {
        own.name: _with_typical_series(getattr(part, own.name), count) for own in fields(part)
    }
    for name in names:
        own = changed[name]
        changed[name] = np.concatenate([own, *[[typical(own)]] * count]).astype(own.dtype)
    return replace(part, **changed)  # type: ignore[type-var]
