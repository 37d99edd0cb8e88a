"""A linear autoregression of each series' changes, which borrows its coefficients from the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from steadfit.cascade.forecasting.panel import known_mean, or_typical

_LEAST_LAGS, _MOST_LAGS = 4, 24
# The ridge penalty, in observations: toward zero, and at most toward the other series' fit.
_RIDGE, _POOLED_RIDGE = 15.0, 100.0
# A series returns to its mean only if its Dickey–Fuller statistic is below this 5% point.
_STATIONARY = -2.9
# Coefficients whose sum is nearer 1 than this would extend a passing slope for ever.
_MOST_PERSISTENCE = 0.97


@dataclass(frozen=True)
class Autoregression:
    """Holds each series' coefficients: of its changes at the `lags`, a constant, and its level."""

    lags: np.ndarray
    coefficients: np.ndarray

    by_series: ClassVar = ("coefficients",)

    @classmethod
    def of(cls, filled: np.ndarray, is_known: np.ndarray, periods: Sequence[int]) -> Self:
        """Fit each series by ridge regression toward the fit of all other series."""
        near = range(1, min(max(*periods, _LEAST_LAGS, 0), _MOST_LAGS) + 1)
        far = [lag for m in periods for lag in (m, m + 1, 2 * m)]
        lags, changes = np.unique([*near, *far]), np.diff(filled)
        is_known = is_known[:, 1:] & is_known[:, :-1]
        sizes = or_typical(np.sqrt(known_mean(np.where(is_known, changes**2, np.nan))))
        means = np.nan_to_num(known_mean(np.where(is_known, filled[:, 1:], np.nan)))
        padded = np.pad(changes, ((0, 0), (lags[-1], 0))) / sizes[:, None]
        levels = (filled - means[:, None]) / sizes[:, None]
        grams = np.array([_gram(*own, lags) for own in zip(padded, levels, is_known, strict=True)])
        fitted = _ridge(grams, is_known.sum(axis=1))
        fitted[:, -2] = sizes * fitted[:, -2] - means * fitted[:, -1]
        persistence = fitted[:, :-2].sum(axis=1, keepdims=True)
        fitted[:, :-2] /= np.maximum(persistence / _MOST_PERSISTENCE, 1)
        return cls(lags, fitted)

    def as_walks(self, chosen: np.ndarray) -> Self:
        """Return the model in which the masked series neither return to a mean nor drift."""
        coefficients = self.coefficients.copy()
        coefficients[chosen, -2:] = 0
        return replace(self, coefficients=coefficients)

    def predict(self, recent: np.ndarray, series: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        chosen, places = np.unique(series, return_inverse=True)
        width, own = recent.shape[1], self.coefficients[chosen].T
        path = np.pad(recent[chosen].T, ((0, ahead.max(initial=0)), (0, 0)))
        for t in range(width, len(path)):
            changes = path[t - self.lags] - path[t - self.lags - 1]
            path[t] = (1 + own[-1]) * path[t - 1] + own[-2] + (own[:-2] * changes).sum(axis=0)
        return np.asarray(path[width - 1 + ahead, places])


def _gram(
    padded: np.ndarray, levels: np.ndarray, known: np.ndarray, lags: np.ndarray
) -> np.ndarray:
    """Return one series' Gram matrix of the lagged changes, 1, the level, and the change itself."""
    steps = np.flatnonzero(known)
    at = steps + lags[-1]
    terms = padded[at[:, None] - lags], np.ones(len(at)), levels[steps], padded[at]
    table = np.column_stack(terms)
    return np.asarray(table.T @ table)


def _ridge(grams: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each series' coefficients. The level's is 0 unless the series is stationary."""
    squares, products, eye = grams[:, :-1, :-1], grams[:, :-1, -1:], np.eye(grams.shape[1] - 1)
    shared = np.s_[:, :-2]  # The drift and the level are a series' own.
    others = (squares.sum(axis=0) - squares + _RIDGE * eye)[shared][..., :-2]
    prior = np.zeros_like(products)
    prior[shared] = np.linalg.solve(others, (products.sum(axis=0) - products)[shared])
    ridge = np.full(products.shape, _RIDGE)
    ridge[shared] = np.clip(counts.sum() - counts, _RIDGE, _POOLED_RIDGE)[:, None, None]
    ridge[:, -2] = _RIDGE / 5
    squares, products = squares + ridge * eye, products + ridge * prior
    inverse = np.linalg.inv(squares)
    fitted = (inverse @ products)[..., 0]
    left = np.abs(grams[:, -1, -1] - (fitted * grams[:, :-1, -1]).sum(axis=1))
    is_walk = fitted[:, -1] >= _STATIONARY * np.sqrt(inverse[:, -1, -1] * left / (counts + 1))
    is_walk |= counts < _RIDGE
    fitted[is_walk, -1] = 0
    without_level = np.linalg.solve(squares[is_walk, :-1, :-1], products[is_walk, :-1])
    fitted[is_walk, :-1] = without_level[..., 0]
    return np.asarray(fitted)
