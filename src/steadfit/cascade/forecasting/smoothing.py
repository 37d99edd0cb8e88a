"""Exponential smoothing of each series: a level, a damped trend, two seasons and a transient.

This is the additive innovations model of Hyndman et al. (2008), with Taylor's (2003) second season
and autocorrelated errors. Gaps are skipped by the filter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from steadfit.cascade.forecasting.panel import (
    centred,
    differences,
    known_mean,
    lengths_of,
    or_typical,
    typical,
)
from steadfit.core.archive import checked_array
from steadfit.core.compute.compiling import inner, kernel

# The columns of the rates, and the first columns of a state, after which its seasons follow.
_ALPHA, _BETA, _PHI, _RHO, _GAMMA, _SECOND_GAMMA, _DRIFT = range(7)
_LEVEL, _TREND, _TRANSIENT, _ERROR, _JUMPED, _SEASONS = range(6)
# The search moves in a unit cube. These give each rate's range, its start, and what it costs in
# deviance to take it to the top, which keeps a short series from using what it cannot show.
_LOWEST = np.array([0.0, 0.0, 0.8, 0.0, 0.0, 0.0])
_HIGHEST = np.array([1.0, 0.6, 0.98, 0.98, 0.7, 0.7])
_START = np.array([0.6, 0.2, 0.8, 0.3, 0.3, 0.3])
_COSTS = np.array([0.0, 3.0, 0.0, 6.0, 2.0, 2.0])
_ALPHA_PRIOR = 4.0
_FIRST_STEP, _LAST_STEP = 0.2, 0.01
# After the fit, two errors in a row of so many SDs, and of one sign, are a jump in the level.
_JUMP = 4.0
# In a slope, the last step counts e to this power times as much as the first.
_RECENCY = 4.0
# The usual variance of a slope about a line is so many times too small if the series is a walk.
_CAUTION = 6.0
# Errors are taken to be at least this share of a series' size, so that none has zero variance.
_LEAST_ERROR = 1e-12
_LEAST_GAIN = 1e-6


@dataclass(frozen=True)
class Smoothing:
    """Holds each series' rates, its state after its latest value, and its one-step error's SD."""

    periods: Sequence[int]
    rates: np.ndarray
    states: np.ndarray
    errors: np.ndarray

    by_series: ClassVar = ("rates", "states", "errors")

    def __post_init__(self) -> None:
        """Refuse a damaged file's arrays, as the kernels check no bounds."""
        count = len(checked_array(self.rates, (None, _DRIFT + 1)))
        checked_array(self.states, (count, _SEASONS + sum(self.periods)))
        if len(self.periods) != 2 or min(self.periods) < 1:
            raise ValueError("a season has no steps")

    @classmethod
    def of(cls, values: np.ndarray, periods: Sequence[int], drifts: Any, trend: bool) -> Self:
        """Fit the rates by penalised likelihood, and return the states before the first step.

        The level moves by the `drifts` at each step, and with `trend` by a damped trend as well.
        """
        periods = [*periods, 1, 1][:2]
        is_free = np.array([True, trend, trend, True, periods[0] > 1, periods[1] > 1])
        rates, errors = np.zeros((len(values), _DRIFT + 1)), np.zeros(len(values))
        rates[:, _DRIFT] = drifts
        states = np.zeros((len(values), _SEASONS + sum(periods)))
        states[:, _LEVEL] = np.nan
        _fit(values, rates, states, *periods, is_free, errors)
        counts = np.maximum((~np.isnan(values)).sum(axis=1) - 1 - is_free.sum() / 2, 0)
        usual = typical(np.where(counts > 0, errors, np.nan) / np.maximum(counts, 1))
        errors = np.sqrt((errors * (counts > 0) + 2 * usual) / (counts + 2))
        return cls(periods, rates, states, np.maximum(errors, _LEAST_ERROR))

    @property
    def drifts(self) -> np.ndarray:
        return self.rates[:, _DRIFT]

    @property
    def noise(self) -> np.ndarray:
        """The variance of the part of each series' errors that does not stay in its level."""
        return np.asarray((1 - self.rates[:, _ALPHA]) * self.errors**2)

    @property
    def jumped(self) -> np.ndarray:
        """A mask of the series whose level has jumped since the fit."""
        return np.asarray(self.states[:, _JUMPED] > 0)

    def advanced(
        self, values: np.ndarray, latest: np.ndarray, jumps: bool = False
    ) -> tuple[Self, np.ndarray]:
        """Return the states after the values that follow the steps `latest`, and those values
        with their gaps forecast. Rates that suit a steady past need `jumps` to follow a break."""
        states, filled = self.states.copy(), values.copy()
        limits = checked_array(self.errors, (len(states),)) * (_JUMP if jumps else np.inf)
        spans = np.column_stack(
            [latest + 1, lengths_of(checked_array(filled, (len(states), None)))]
        )
        _advance(filled, self.rates, states, *self.periods, spans, limits)
        return replace(self, states=states), filled

    def predict(self, series: np.ndarray, steps: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        rates, states, start = self.rates[series].T, self.states, _SEASONS
        total = states[series, _LEVEL] + ahead * rates[_DRIFT]
        total += _damped(rates[_PHI], ahead) * states[series, _TREND]
        total += rates[_RHO] ** ahead * states[series, _TRANSIENT]
        for period in self.periods:
            total += states[series, start + steps % period]
            start += period
        return np.asarray(total)

    def spread(self, series: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """Return the SD of the model's errors, with the trend's sum taken at its middle."""
        alpha, beta, phi, rho, *gammas, _ = self.rates[series].T
        lasting, passing = alpha + beta * _damped(phi, 0.55 * ahead), 1 - alpha
        variance = 1 + (ahead - 1) * lasting**2 + 2 * alpha * passing * _damped(rho, ahead - 1)
        variance += passing**2 * _damped(rho**2, ahead - 1)
        for gamma, period in zip(gammas, self.periods, strict=True):
            variance += gamma * (gamma + 2 * lasting) * ((ahead - 1) // period)
        return np.asarray(self.errors[series] * np.sqrt(variance))


def _damped(rate: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the sum of the rate's powers from 1 to `steps`."""
    return np.asarray(rate * (1 - rate**steps) / (1 - rate))


def find_drifts(values: np.ndarray) -> np.ndarray:
    """Return each series' slope, shrunk toward the slope that all series share."""
    shared = np.nan_to_num(known_mean(np.diff(values), axis=0)).cumsum()[None]
    (common,), (variance,) = _slopes(shared) if len(values) > 2 else np.zeros((2, 1))
    prior = _weighed(common, variance)
    slopes, variances = _slopes(values)
    return np.asarray(prior + _weighed(slopes - prior, variances))


def _weighed(slopes: Any, variances: Any) -> Any:
    """Shrink slopes gently, as the form of smoothing that has no drift already hedges them."""
    return np.nan_to_num(slopes**3 / (slopes**2 + variances + _LEAST_ERROR**2))


def _slopes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return slopes in which later steps count more, and their variances."""
    steps = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    weights = np.exp(_RECENCY * np.arange(values.shape[1]) / values.shape[1])
    steps -= known_mean(steps, 1, weights)[:, None]
    spreads = known_mean(steps**2, 1, weights)
    slopes = known_mean(steps * values, 1, weights) / np.where(spreads > 0, spreads, np.nan)
    lag, counts = max(values.shape[1] // 10, 1), (~np.isnan(values)).sum(axis=1)
    walks = known_mean(centred(differences(values, lag)) ** 2) / lag
    residuals = values - known_mean(values, 1, weights)[:, None] - slopes[:, None] * steps
    squares, changes = known_mean(residuals**2), known_mean(np.diff(residuals) ** 2)
    # Residuals that are hardly autocorrelated fix a slope far better than a random walk does.
    alike = np.maximum(4 * squares / or_typical(changes) - 1, 1)
    about_line = _CAUTION * squares * alike / np.maximum(spreads, 1)
    return slopes, np.where(counts > 2 * lag, np.fmin(walks, about_line), np.nan) / counts.clip(1)


@inner
def _filter(values: Any, rates: Any, state: Any, m: int, n: int, start: int, limit: float) -> float:
    """Run one series' state through its values, and return the sum of squared one-step errors.

    Unless the `limit` for a jump is NaN, as it is in a search, gaps are filled with forecasts.
    """
    alpha, beta, phi, rho = rates[_ALPHA], rates[_BETA], rates[_PHI], rates[_RHO]
    level, trend, transient = state[_LEVEL], state[_TREND], state[_TRANSIENT]
    first, second, total = _SEASONS + start % m, _SEASONS + m + start % n, 0.0
    for t in range(len(values)):
        trend, transient = phi * trend, rho * transient
        level += trend + rates[_DRIFT]
        predicted = level + transient + state[first] + state[second]
        if np.isnan(values[t]):
            if not np.isnan(limit):
                values[t] = predicted
        elif np.isnan(level):
            level = _first_level(values[t:], alpha, rates[_DRIFT])
        else:
            error = values[t] - predicted
            total += error * error
            if min(abs(error), abs(state[_ERROR])) > limit and error * state[_ERROR] > 0:
                level, transient, error, state[_JUMPED] = level + transient + error, 0.0, 0.0, 1.0
            state[_ERROR] = error
            level, trend = level + alpha * error, trend + beta * error
            transient += (1 - alpha) * error
            state[first] += rates[_GAMMA] * error
            state[second] += rates[_SECOND_GAMMA] * error
        first = first + 1 if first + 1 < _SEASONS + m else _SEASONS
        second = second + 1 if second + 1 < _SEASONS + m + n else _SEASONS + m
    state[_LEVEL], state[_TREND], state[_TRANSIENT] = level, trend, transient
    return total


@inner
def _first_level(values: Any, alpha: float, drift: float) -> float:
    """Return the level at a series' first value, by smoothing backward."""
    total, mass, weight = 0.0, 0.0, 1.0
    for t in range(len(values)):
        if not np.isnan(values[t]):
            total, mass = total + weight * (values[t] - t * drift), mass + weight
            weight *= 1 - alpha
            if weight < _LAST_STEP:
                break
    return total / mass


@inner
def _deviance(point: Any, values: Any, rates: Any, state: Any, m: int, n: int) -> Any:
    """Set the `rates` from a point of the unit cube. Return their penalty and sum of squares."""
    penalty = _ALPHA_PRIOR * (point[_ALPHA] - _START[_ALPHA]) ** 2
    for k in range(len(point)):
        share = point[k] if k in (_PHI, _RHO) else point[k] ** 2  # Small rates need fine steps.
        rates[k] = _LOWEST[k] + (_HIGHEST[k] - _LOWEST[k]) * share
        penalty += _COSTS[k] * point[k]
    rates[_BETA] *= rates[_ALPHA]  # These bounds keep the filter stable.
    for k in (_GAMMA, _SECOND_GAMMA):
        rates[k] *= 1 - rates[_ALPHA]
    for k in range(len(state)):
        state[k] = np.nan if k == _LEVEL else 0.0
    return penalty, _filter(values, rates, state, m, n, 0, np.nan)


@kernel
def _fit(values: Any, rates: Any, states: Any, m: int, n: int, is_free: Any, sums: Any) -> None:
    """Write each series' rates, which a compass search finds, and its sum of squared errors."""
    point, state = np.empty(len(_START)), np.empty(states.shape[1])
    for s in range(len(values)):
        count = 0
        for value in values[s]:
            count += not np.isnan(value)
        for k in range(len(point)):
            point[k] = _START[k] * is_free[k]
        least, step = np.inf, _FIRST_STEP
        while step > _LAST_STEP:
            before = least
            for move in range(2 * len(point)):
                k, kept = move // 2, point[move // 2]
                point[k] = min(max(kept + is_free[k] * step * (1 - 2 * (move % 2)), 0.0), 1.0)
                if point[k] != kept:
                    penalty, total = _deviance(point, values[s], rates[s], state, m, n)
                    deviance = penalty + (count - 1) * np.log(total + _LEAST_ERROR**2)
                    if deviance < least - _LEAST_GAIN:
                        least, kept = deviance, point[k]
                point[k] = kept
            step /= 1 if least < before else 2
        sums[s] = _deviance(point, values[s], rates[s], state, m, n)[1]


@kernel
def _advance(values: Any, rates: Any, states: Any, m: int, n: int, spans: Any, limits: Any) -> None:
    """Filter each series, whose span is the step of its first value and its number of values."""
    for s in range(len(values)):
        _filter(values[s, : spans[s, 1]], rates[s], states[s], m, n, spans[s, 0], limits[s])
