"""Blends the nodes' forecasts, and calibrates their intervals, by the tests at each horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from steadfit.cascade.forecasting.backtest import Backtest
from steadfit.cascade.forecasting.panel import Observations, known_mean, or_typical
from steadfit.cascade.forecasting.scales import in_units, toward_mean
from steadfit.cascade.forecasting.seasons import SeasonalProfile

# A node's weight is its error, relative to the best node's, to this negative power.
_SHARPNESS = 16.0
# The intervals follow the smoothings' own account as if by so many more independent forecasts.
_TRUST = 8.0
# Errors count as at most so many times the typical one, so that no wild row sets a weight or width.
_LARGEST_ERROR = 10.0
# Errors have the tails of Student's t with so many degrees of freedom, whose mean size is this.
_TAILS, _T_MEAN_SIZE = 5, 0.949
_NORMAL_MEAN_SIZE = np.sqrt(2 / np.pi)
# Errors are noisier than values, so their pattern is learned only from so many seasons.
_LEAST_TESTED_SEASONS = 4


@dataclass(frozen=True)
class Blend:
    """Holds for each horizon the nodes' weights, and the factor that calibrates the spread.

    Beyond the last horizon, both stay as they are there.
    """

    weights: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, tests: Backtest, reach: int) -> Self:
        forecasts = in_units(toward_mean(tests.nodes, tests.scales), tests.scales)
        errors = np.abs(forecasts - in_units(tests.actual[:, None], tests.scales))
        errors = errors / tests.scales[:, :1] + np.finfo(float).eps
        usual = pd.Series(np.median(errors, axis=1)).groupby(tests.series).transform("mean")
        errors = np.minimum(errors / usual.to_numpy()[:, None], _LARGEST_ERROR)
        weights = _weights(tests, errors, reach)
        blend = cls(weights / weights.sum(axis=1, keepdims=True), np.ones(reach))
        predicted = (tests.nodes * blend.shares(tests.ahead)).sum(axis=1)
        return replace(blend, factors=_factors(tests, np.abs(predicted - tests.actual), reach))

    def shares(self, ahead: np.ndarray) -> np.ndarray:
        """Return each row's weights, as (rows, nodes)."""
        return np.asarray(self.weights[np.minimum(ahead, len(self.weights)) - 1])

    def forecasts(
        self, nodes: np.ndarray, ahead: np.ndarray, spreads: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        """Return each row's forecast, its error's mean size and its scale, for `quantiles`."""
        sizes = _NORMAL_MEAN_SIZE * spreads * self.factors[np.minimum(ahead, len(self.factors)) - 1]
        return np.column_stack([(nodes * self.shares(ahead)).sum(axis=1), sizes, scales])


def quantiles(forecasts: np.ndarray, levels: np.ndarray | None = None) -> np.ndarray:
    """Return forecasts in the target's units (n,), or each followed by its quantiles."""
    centres, sizes, scales = forecasts[:, :1], forecasts[:, 1:2], forecasts[:, 2:]
    bounds = [] if levels is None else stats.t.ppf(levels, _TAILS) / _T_MEAN_SIZE
    values = in_units(np.hstack([toward_mean(centres, scales), centres + sizes * bounds]), scales)
    return values[:, 0] if levels is None else values


def seasonal_widths(
    tests: Backtest, rows: Observations, n_series: int, lengths: Sequence[float]
) -> list[SeasonalProfile]:
    """Return the seasonal patterns of the errors' square roots, which are close to normal."""
    roots = np.sqrt(np.abs(np.median(tests.nodes, axis=1) - tests.actual) / tests.spreads)
    tested, profiles = rows.take(tests.rows), []
    roots /= or_typical(known_mean(tested.with_target(roots).panel(n_series)))[tests.series]
    roots = np.minimum(roots, np.sqrt(_LARGEST_ERROR))
    for length in lengths:
        if len(np.unique(tested.steps)) >= _LEAST_TESTED_SEASONS * length:
            profiles.append(SeasonalProfile.of(tested.with_target(roots).panel(n_series), length))
            roots = roots - profiles[-1].at(tested.series, tested.steps)
    return profiles


def _weights(tests: Backtest, errors: np.ndarray, reach: int) -> np.ndarray:
    """Return weights that are equal for nodes within one standard error of the best.

    A plain mean is known to beat weights that are fitted to few origins (Smith and Wallis, 2009).
    """
    losses, mass = tests.means(errors, reach)
    mean = partial(np.average, axis=0, weights=mass)
    best = np.take_along_axis(losses, mean(losses).argmin(axis=1)[None, :, None], axis=2)
    gaps = (losses - best) / mean(losses).min(axis=1, keepdims=True)
    freedom = np.maximum(tests.stretches(reach) - 1, 0.5)[:, None]
    doubts = np.sqrt(mean((gaps - mean(gaps)) ** 2) / freedom)
    return np.asarray((1 + np.maximum(mean(gaps) - doubts, 0)) ** -_SHARPNESS)


def _factors(tests: Backtest, errors: np.ndarray, reach: int) -> np.ndarray:
    """Return how much larger the errors were than expected, with one standard error added."""
    scores = errors / tests.spreads / _NORMAL_MEAN_SIZE
    scores = np.minimum(scores, _LARGEST_ERROR * max(np.median(scores), 0.5))
    sizes, mass = (own[..., 0] for own in tests.means(scores[:, None], reach))
    mean, stretches = np.average(sizes, 0, mass), tests.stretches(reach)
    mean += np.sqrt(np.average((sizes - mean) ** 2, 0, mass) / np.maximum(stretches - 1, 0.5))
    evidence = stretches * np.sqrt(len(np.unique(tests.series)))  # Series share their surprises.
    return np.asarray((evidence * mean + _TRUST) / (evidence + _TRUST))
