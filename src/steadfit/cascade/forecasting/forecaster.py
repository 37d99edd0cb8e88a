"""A fitted forecast of a table's series: what it predicts from, and how it takes in new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.cascade.budget import Resources
from steadfit.cascade.forecasting.backtest import Backtest, Rival
from steadfit.cascade.forecasting.blend import Blend, seasonal_widths
from steadfit.cascade.forecasting.ensemble import Ensemble, season_lengths
from steadfit.cascade.forecasting.panel import Observations, lengths_of, slid
from steadfit.cascade.forecasting.scales import in_units
from steadfit.cascade.forecasting.series import SeriesLayout

# Forecasts are tested two seasons ahead, or four short ones, or so many steps if there is none.
_SHORT_SEASON, _STEPS_WITHOUT_SEASON = 12, 10
# Those of a long table are tested further: this part of its span ahead, up to so many steps.
_SPAN_PARTS, _MOST_FAR_STEPS = 10, 500
# Trees learn nothing from fewer rows that a line does not.
_ROWS_FOR_TREES = 600
# The nodes know no weights, so a row under this share of its series' usual weight is a gap.
_LEAST_WEIGHT = 0.01
# The last step is unfinished if it has under this share of its forecast, and falls short by this
# many times the usual error, and by this many times any shortfall before.
_FINISHED_SHARE, _SHORTFALL, _BEYOND_EARLIER = 0.85, 5.0, 1.5
#: A value that is so many times what was to be expected is a slip of a digit.
TOWERING = 5.0


@dataclass(frozen=True)
class Forecaster:
    """Forecasts each known series beyond its latest step. The cascade predicts all other rows."""

    layout: SeriesLayout
    ensemble: Ensemble
    blend: Blend
    #: Each series' values up to its latest step, with NaN in the gaps.
    recent: np.ndarray

    @property
    def names(self) -> list[str]:
        """The nodes' names. The cascade is one of them if there are other columns to learn from."""
        return [*self.ensemble.names, "cascade"][: self.blend.weights.shape[1]]

    @property
    def latest(self) -> np.ndarray:
        """The last step at which each series has a value."""
        return self.ensemble.latest

    @property
    def reach(self) -> int:
        """How many steps ahead the forecasts were tested."""
        return len(self.blend.factors)

    def history(self) -> pd.DataFrame:
        """Return the recent values, with the columns `series` (a number), `step` and `value`."""
        series, places = np.nonzero(~np.isnan(self.recent))
        steps = self.latest[series] + 1 - self.recent.shape[1] + places
        return pd.DataFrame({"series": series, "step": steps, "value": self.recent[series, places]})

    def forecasts(
        self, frame: pd.DataFrame, X: np.ndarray, cascade: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the rows' forecasts as `quantiles` takes them, with NaN for a row that has none.

        `cascade` gives the cascade's predictions of the rows at some positions.
        """
        rows, ensemble = self.layout.observations(frame, X, np.empty(len(X))), self.ensemble
        later = rows.take(chosen := np.flatnonzero((rows.series >= 0) & (ensemble.ahead(rows) > 0)))
        nodes = ensemble.predict(later)
        if "cascade" in self.names:
            nodes = np.column_stack([nodes, ensemble.scale.apply(cascade(chosen), later.series)])
        given = ensemble.ahead(later), ensemble.spread(later), ensemble.scales(later.series)
        found = self.blend.forecasts(nodes, *given)
        every = np.full((len(X), found.shape[1]), np.nan)
        every[chosen] = found
        return every

    def coming_levels(self) -> np.ndarray:
        """Return each series' mean forecast within the reach, if other columns are typical."""
        horizons = np.unique(np.linspace(1, self.reach, _SHORT_SEASON).astype(int))
        series, ahead = (own.ravel() for own in np.meshgrid(range(len(self.recent)), horizons))
        X = np.zeros((len(series), len(self.layout.terms)))
        nodes = self.ensemble.predict(Observations(series, self.latest[series] + ahead, X, ahead))
        weights = self.blend.shares(ahead)[:, : nodes.shape[1]]
        centres = np.average(nodes, axis=1, weights=weights, keepdims=True)
        values = in_units(centres, self.ensemble.scales(series))
        return np.asarray(values.reshape(len(horizons), -1).mean(axis=0))

    def updated(self, frame: pd.DataFrame, X: np.ndarray, y: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the forecaster after new rows, and a mask of those that would revise its past.

        A row counts only if it follows the latest of its series.
        """
        layout = self.layout.with_series_of(frame)
        count, rows = layout.n_series - len(self.recent), layout.observations(frame, X, y)
        ensemble = self.ensemble.with_new_series(count)
        recent = np.pad(self.recent, ((0, count), (0, 0)), constant_values=np.nan)
        ahead = ensemble.ahead(rows)
        values = (later := rows.take(ahead > 0)).since(ensemble.latest)
        held = recent[rows.series, np.clip(ahead, 1 - recent.shape[1], 0) - 1]
        given = pd.Series(y).groupby([rows.series, rows.steps]).transform("mean")
        revises = (ahead <= 0) & (ahead > -recent.shape[1]) & ~np.isclose(given, held, atol=0)
        recent = slid(recent, values, lengths_of(values))
        return type(self)(layout, ensemble.advanced(later), self.blend, recent), revises


class TrainedForecaster(NamedTuple):
    """Holds a forecaster, the table's rows, their tests, and the rows of any unfinished step."""

    forecaster: Forecaster
    rows: Observations
    tests: Backtest
    unfinished: np.ndarray
    #: The steps in the shortest season, which is 1 if there is none.
    period: int


def train_forecaster(
    layout: SeriesLayout,
    table: Observations,
    weights: np.ndarray,
    rival: Rival | None,
    seed: int,
    resources: Resources,
    predicts_mean: bool = True,
) -> TrainedForecaster | None:
    """Test the nodes from rolling origins, blend them, and fit them to all rows.

    Return None if no series goes on after an origin, so that nothing could be tested.
    """
    usual = pd.Series(weights).groupby(table.series).transform("median")
    rows = table.take(kept := np.flatnonzero(weights >= _LEAST_WEIGHT * usual))
    rival = rival and Rival(rival.ends, rival.predictions[:, kept])
    lengths = season_lengths(layout.calendar, values := rows.panel(layout.n_series))
    period = round(lengths[0]) if lengths else 1
    reach = period * (4 if period < _SHORT_SEASON else 2) if lengths else _STEPS_WITHOUT_SEASON
    reach = min(reach, max(values.shape[1] // 4, 2))
    has_trees = len(rows.y) >= _ROWS_FOR_TREES and not resources.budget.expired()
    fit = partial(
        Ensemble.of,
        n_series=layout.n_series,
        calendar=layout.calendar,
        reach=reach,
        seed=seed if has_trees else None,
        predicts_mean=predicts_mean,
        zeros=layout.zeros,
    )
    reach = max(reach, min(values.shape[1] // _SPAN_PARTS, _MOST_FAR_STEPS))
    tests = Backtest.of(rows, reach, fit, rival, resources, period)
    if not len(tests.rows):
        return None
    unfinished = (rows.steps == rows.steps.max()) & (_falls_short(tests, rows) | _towers(values))
    unfinished &= np.bincount(rows.series[~unfinished], minlength=len(values))[rows.series] > 0
    tests, finished = tests.take(~unfinished[tests.rows]), rows.take(~unfinished)
    ensemble = replace(fit(finished), widths=seasonal_widths(tests, rows, layout.n_series, lengths))
    tests = replace(tests, spreads=tests.spreads * ensemble.width(rows.take(tests.rows)))
    empty = np.full(ensemble.recent.shape, np.nan)
    recent = slid(empty, finished.panel(layout.n_series), ensemble.latest + 1)
    forecaster = Forecaster(layout, ensemble, Blend.of(tests, reach), recent)
    tests = replace(tests, rows=kept[tests.rows])
    return TrainedForecaster(forecaster, table, tests, kept[unfinished], period)


def _towers(values: np.ndarray) -> bool:
    """Return whether the last step's total is many times any before, as a slip of a digit is.

    A series that begins at that step has nothing to tower over.
    """
    *earlier, last = np.nansum(np.abs(values[~np.isnan(values[:, :-1]).all(axis=1)]), axis=0)
    return bool(last > TOWERING * max(earlier) > 0)


def _falls_short(tests: Backtest, rows: Observations) -> bool:
    """Return whether the last step's total is far below its forecast, as no other step's is."""
    tests = tests.take(tests.ahead == 1)
    forecasts = in_units(np.median(tests.nodes, axis=1, keepdims=True), tests.scales)[:, 0]
    pairs = pd.DataFrame({"actual": rows.y[tests.rows], "forecast": forecasts})
    totals = pairs.groupby(rows.steps[tests.rows]).sum()
    if rows.y.min() < 0 or len(totals) < 3 or totals.index[-1] < rows.steps.max():
        return False
    *earlier, last = (1 - totals.actual / totals.forecast.where(totals.forecast > 0)).fillna(0)
    usual = max(_SHORTFALL * np.median(np.abs(earlier)), _BEYOND_EARLIER * max(earlier))
    return bool(last > max(1 - _FINISHED_SHARE, usual))
