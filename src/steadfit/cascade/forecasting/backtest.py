"""Forecasts of the table's own rows from rolling origins, each by nodes that saw nothing later."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.forecasting.ensemble import Ensemble
from steadfit.cascade.forecasting.panel import Observations

# The origins lie in the later half of the steps. There are as many as give so many forecasts.
_FORECASTS, _LEAST_ORIGINS, _MOST_ORIGINS = 100_000, 6, 36
# They leave less than this share of a season in a row without an origin.
_MISSED_SHARE = 1 / 6
# The nodes are fitted at so many of them, and are only brought up to date at the others.
_REFITS, _REFITS_IF_SMALL, _SMALL_ROWS = 3, 9, 600


class Rival(NamedTuple):
    """Holds the cascade's predictions of every row by each fold, and the last step that it saw."""

    ends: np.ndarray
    predictions: np.ndarray

    def at(self, origin: int, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.predictions[np.searchsorted(self.ends, origin, "right") - 1, rows])


@dataclass(frozen=True)
class Backtest:
    """Holds one entry for each forecast of a row from an origin."""

    rows: np.ndarray
    series: np.ndarray
    origins: np.ndarray
    ahead: np.ndarray
    #: On the series' scale: the target, each node's forecast, and the SD that was expected.
    actual: np.ndarray
    nodes: np.ndarray
    spreads: np.ndarray
    #: That scale, as `Ensemble.scales` gives it.
    scales: np.ndarray

    @classmethod
    def of(
        cls,
        rows: Observations,
        reach: int,
        fit: Callable[[Observations], Ensemble],
        rival: Rival | None,
        resources: Resources,
        period: int = 1,
    ) -> Self:
        origins = choose_origins(rows, reach, rival, period)
        refits = _REFITS_IF_SMALL if len(rows.y) < _SMALL_ROWS else _REFITS
        runs = np.array_split(origins, min(refits, len(origins)))
        parts = resources.workers.map(partial(_run, rows, reach, fit, rival), runs)
        return cls(*map(np.concatenate, zip(*(own for run in parts for own in run), strict=True)))

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(*(getattr(self, own.name)[chosen] for own in fields(self)))

    def stretches(self, reach: int) -> np.ndarray:
        """Return how many forecasts at each horizon fit among the origins without overlapping."""
        count = len(np.unique(self.origins))
        return np.asarray(np.minimum(1 + np.ptp(self.origins) / np.arange(1, reach + 1), count))

    def means(self, values: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the means of some columns as (origins, horizons, columns), and their weights.

        Nearby horizons count too, by a kernel in their logarithm.
        """
        logs = np.log(np.arange(1, reach + 1))
        distinct, origins = np.unique(self.origins, return_inverse=True)
        cells, size = origins * reach + self.ahead - 1, len(distinct) * reach
        totals = np.array([np.bincount(cells, own, size) for own in (None, *values.T)])
        smooth = totals.reshape(len(totals), -1, reach) @ np.exp(-((logs - logs[:, None]) ** 2))
        means = np.moveaxis(smooth[1:] / smooth[0], 0, 2)
        return means, np.broadcast_to(smooth[0, ..., None], means.shape)


def choose_origins(rows: Observations, reach: int, rival: Rival | None, period: int) -> np.ndarray:
    """Return the steps to forecast from. The last is the one before the table's last."""
    steps = np.unique(rows.steps)
    count = np.clip(_FORECASTS * len(steps) // (len(rows.y) * reach), _LEAST_ORIGINS, _MOST_ORIGINS)
    if len(rows.y) < _SMALL_ROWS:  # Few rows compare the horizons only if each is tested on all.
        count = len(steps)
    first = max(len(steps) // 2 - 1, len(steps) - 2 - count * (reach + 1))
    first = max(first, np.searchsorted(steps, rival.ends[0])) if rival else first
    origins = np.unique(steps[np.rint(np.linspace(first, len(steps) - 2, count)).astype(int)])
    return _around_season(origins, steps[(steps >= origins[0]) & (steps <= origins[-1])], period)


def _around_season(origins: np.ndarray, free: np.ndarray, period: int) -> np.ndarray:
    """Return the origins, moved among the `free` steps if they miss a part of the season.

    Each horizon would otherwise be tested on months of its own.
    """
    phases = np.unique(origins % period)
    if np.diff(phases, append=phases[0] + period).max() - 1 < _MISSED_SHARE * period:
        return origins
    phases = origins[-1] + np.arange(len(origins)) * period // len(origins)
    wanted, origins = np.bincount(phases % period, minlength=period), origins.copy()
    for k in reversed(range(len(origins))):
        costs = np.abs(free - origins[k]) + period * (wanted[free % period] <= 0)
        origins[k], free = free[costs.argmin()], np.delete(free, costs.argmin())
        wanted[origins[k] % period] -= 1
    return np.unique(origins)


def _run(
    rows: Observations,
    reach: int,
    fit: Callable[[Observations], Ensemble],
    rival: Rival | None,
    origins: np.ndarray,
) -> list[tuple[np.ndarray, ...]]:
    """Fit the nodes at the first of the `origins`, and return their forecasts from each."""
    ensemble = fit(rows.take(rows.steps <= origins[0]))
    found: list[tuple[np.ndarray, ...]] = []
    for origin in map(int, origins):
        is_new = (ensemble.ahead(rows) > 0) & (rows.steps <= origin)
        ensemble = ensemble.advanced(rows.take(is_new))
        is_near = (ensemble.ahead(rows) <= reach) & (ensemble.latest[rows.series] >= 0)
        later = rows.take(chosen := np.flatnonzero(is_near & (rows.steps > origin)))
        scale = ensemble.scale
        nodes = ensemble.predict(later)
        if rival:
            nodes = np.column_stack([nodes, scale.apply(rival.at(origin, chosen), later.series)])
        where = chosen, later.series, np.full(len(chosen), origin), ensemble.ahead(later)
        actual, scales = scale.apply(later.y, later.series), ensemble.scales(later.series)
        found.append((*where, actual, nodes, ensemble.spread(later), scales))
    return found
