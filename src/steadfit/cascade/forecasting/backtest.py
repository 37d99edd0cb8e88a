"""Forecasts from rolling origins, and the blend and the intervals that are judged by them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.cascade.budget import Resources
from steadfit.cascade.forecasting.ensemble import Ensemble
from steadfit.cascade.forecasting.panel import Observations
from steadfit.cascade.forecasting.scales import in_units

# The origins lie in the later half of the steps. There are as many as give so many forecasts.
_FORECASTS, _LEAST_ORIGINS, _MOST_ORIGINS = 100_000, 6, 36
# The nodes are fitted at so many of them, and are only brought up to date at the others.
_REFITS = 3
# A node's weight is its error to this negative power, once there is ample evidence. It is half of
# that with so many independent forecasts, and with none the weights are equal.
_SHARPNESS, _HALF_EVIDENCE = 8.0, 10.0
# The intervals follow the smoothings' own account as if by so many more independent forecasts.
_TRUST = 2.0
# Errors have the tails of Student's t with so many degrees of freedom.
_TAILS = 5
_NORMAL_MEAN_ERROR = np.sqrt(2 / np.pi)
_T_MEAN_ERROR = 0.949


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
    #: That scale's size, shift and power.
    scales: np.ndarray

    @classmethod
    def of(
        cls,
        rows: Observations,
        reach: int,
        fit: Callable[[Observations], Ensemble],
        rival: Rival | None,
        resources: Resources,
    ) -> Self:
        origins = choose_origins(rows, reach, rival)
        runs = np.array_split(origins, min(_REFITS, len(origins)))
        parts = resources.workers.map(partial(_run, rows, reach, fit, rival), runs)
        return cls(*map(np.concatenate, zip(*(own for run in parts for own in run), strict=True)))

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(*(getattr(self, own.name)[chosen] for own in fields(self)))

    def evidence(self, reach: int) -> np.ndarray:
        """Return about how many independent forecasts there are at each horizon."""
        horizons, n_series = np.arange(1, reach + 1), len(np.unique(self.series))
        spans = np.minimum(1 + np.ptp(self.origins) / horizons, len(np.unique(self.origins)))
        return np.asarray(spans * np.sqrt(n_series))  # Series share many of their surprises.

    def mean_by_horizon(self, values: np.ndarray, reach: int) -> np.ndarray:
        """Return the mean of some columns near each horizon, by a kernel in its logarithm."""
        logs = np.log(np.arange(1, reach + 1))
        kernel = np.exp(-((logs - logs[:, None]) ** 2))
        totals = [np.bincount(self.ahead - 1, own, reach) for own in (None, *values.T)]
        counts, *sums = totals @ kernel
        return np.transpose(sums / counts)


def choose_origins(rows: Observations, reach: int, rival: Rival | None) -> np.ndarray:
    """Return the steps to forecast from. The last is the one before the table's last."""
    steps = np.unique(rows.steps)
    count = np.clip(_FORECASTS * len(steps) // (len(rows.y) * reach), _LEAST_ORIGINS, _MOST_ORIGINS)
    first = max(len(steps) // 2 - 1, len(steps) - 2 - count * (reach + 1))
    first = max(first, np.searchsorted(steps, rival.ends[0])) if rival else first
    return np.unique(steps[np.rint(np.linspace(first, len(steps) - 2, count)).astype(int)])


def _run(
    rows: Observations,
    reach: int,
    fit: Callable[[Observations], Ensemble],
    rival: Rival | None,
    origins: np.ndarray,
) -> list[tuple[np.ndarray, ...]]:
    """Fit the nodes at the first of the `origins`, and return their forecasts from each."""
    ensemble, found = fit(rows.take(rows.steps <= origins[0])), []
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
        actual, scales = scale.apply(later.y, later.series), scale.of_rows(later.series)
        found.append((*where, actual, nodes, ensemble.spread(later), scales))
    return found


@dataclass(frozen=True)
class Blend:
    """Holds for each horizon the nodes' weights, and the factor that calibrates the spread.

    Beyond the last horizon, both stay as they are there.
    """

    weights: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, tests: Backtest, reach: int) -> Self:
        """Weigh the nodes by their errors. Few origins leave the weights nearly equal, as a plain
        mean is known to beat weights that are fitted to little (Smith and Wallis, 2009)."""
        errors = np.abs(tests.nodes - tests.actual[:, None])
        errors = np.minimum(errors, np.quantile(errors, 0.999)) + np.finfo(np.float32).eps
        usual = pd.Series(np.median(errors, axis=1)).groupby(tests.series).transform("mean")
        losses = tests.mean_by_horizon(errors / usual.to_numpy()[:, None], reach)
        evidence = tests.evidence(reach)
        sharpness = _SHARPNESS * evidence / (evidence + _HALF_EVIDENCE)
        weights = (losses.min(axis=1, keepdims=True) / losses) ** sharpness[:, None]
        blend = cls(weights / weights.sum(axis=1, keepdims=True), np.ones(reach))
        scores = np.abs(blend.combine(tests.nodes, tests.ahead) - tests.actual) / tests.spreads
        scores = np.minimum(scores, np.quantile(scores, 0.98))
        sizes = tests.mean_by_horizon(scores[:, None], reach)[:, 0] / _NORMAL_MEAN_ERROR
        return cls(blend.weights, (evidence * sizes + _TRUST) / (evidence + _TRUST))

    def combine(self, nodes: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        return np.asarray((nodes * self.weights[self._places(ahead)]).sum(axis=1))

    def forecasts(
        self, nodes: np.ndarray, ahead: np.ndarray, spreads: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        """Return each row's forecast, its error's size and its scale, for `quantiles`."""
        sizes = _NORMAL_MEAN_ERROR * spreads * self.factors[self._places(ahead)]
        return np.column_stack([self.combine(nodes, ahead), sizes, scales])

    def _places(self, ahead: np.ndarray) -> np.ndarray:
        return np.clip(ahead, 1, len(self.factors)) - 1


def quantiles(forecasts: np.ndarray, levels: np.ndarray | None = None) -> np.ndarray:
    """Return forecasts in the target's units (n,), or each followed by its quantiles."""
    centres, sizes, scales = forecasts[:, :1], forecasts[:, 1:2], forecasts[:, 2:]
    if levels is None:
        return in_units(centres, scales)[:, 0]
    return in_units(centres + sizes * stats.t.ppf([0.5, *levels], _TAILS) / _T_MEAN_ERROR, scales)
