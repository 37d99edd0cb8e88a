"""Correlated noise: a first-order autoregression, AR(1), for even or uneven steps."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from steadfit.core.compute.compiling import kernel
from steadfit.core.data.cells import as_dates, kind_of, numbers
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch

_WHOLE = 1e-6  # A gap this near a whole number of usual steps counts as whole.
_WIDENING_BY_DOF = 2.4  # The square of t's 97.5% point is about 1 + this / dof times the normal's.
_FAR = 30.0  # Beyond so many standard deviations, the normal tail is near underflow.


class Lags(NamedTuple):
    """Each row's predecessor in its series."""

    order: Array  # (n,): the rows, with each series in turn from its first row to its last.
    lag: Array  # (n,): how many rows earlier it lies in the batch. It is 0 for the first.
    steps: Array  # (n,): how far before it is, in the group's usual steps, or inf.
    by_time: Array  # (groups,): whether the order is that of the times, or else of the rows.

    @classmethod
    def of(cls, batch: Batch, given: Array) -> Self:
        """Order each series by the `given` times or, if they repeat, by the table's own order."""
        times, rows = given, np.arange(batch.n_rows)
        series = np.zeros(batch.n_rows) if batch.responses is None else batch.responses
        for _ in range(2):
            order = np.lexsort([times, series, batch.row_groups])
            follows = np.append(False, np.diff(series[order]) == 0)
            follows[batch.edges[:-1]] = False
            gaps = np.where(follows, np.diff(times[order], prepend=0), np.inf)
            if not (tied := batch.group_max(gaps == 0)).any():
                break
            times = np.where(batch.per_row(tied), rows, times)
        by_time = ~batch.group_max(times != given)
        middle = batch.edges[:-1] + np.maximum(batch.group_sum(follows) - 1, 0) // 2
        lag, steps = np.empty(batch.n_rows, np.intp), np.empty(batch.n_rows)
        lag[order] = follows * (order - np.roll(order, 1))
        median_gap = batch.per_row(gaps[batch.order_by(gaps)][middle])
        steps[order] = np.where(follows, gaps / median_gap, np.inf)
        return cls(order, lag, steps, by_time)

    @property
    def earlier(self) -> Array:
        """Return the position of each row's predecessor. A first row is its own."""
        return np.arange(len(self.lag)) - self.lag

    @property
    def is_uneven(self) -> Array:
        """Return a mask of the steps that are not whole, over which a negative ρ is not real."""
        return np.abs(self.steps - np.rint(self.steps)) > _WHOLE

    def coefficients(self, correlation: Any) -> Array:
        """Return each row's correlation with its predecessor: ρ ** steps, for ρ = `correlation`."""
        sizes = np.exp(self.steps * np.log(np.abs(correlation)))
        if np.count_nonzero(alternates := correlation < 0):
            return np.where(alternates & (np.rint(self.steps) % 2 == 1), -sizes, sizes)
        return sizes


class Innovations(NamedTuple):
    """What each residual adds to those before it, in units of the drifting noise's own size."""

    coefficients: Array
    residuals: Array
    variances: Array
    #: The Kalman gain: the share of the innovation that is taken to be drift.
    gains: Array
    #: The residuals times the inverse of their covariance matrix.
    smoothed: Array

    @classmethod
    def of(cls, lags: Lags, correlation: Any, z: Array, extra: Any, sides: Array | None) -> Self:
        """Filter residuals `z` (..., n), which hold independent noise of variance `extra`."""
        phi = lags.coefficients(correlation)
        shape = np.broadcast_shapes(phi.shape, z.shape, np.shape(extra))
        given, found = np.empty((3, *shape)), np.empty((4, *shape))
        given[0], given[1], given[2] = phi, z, extra
        sides = np.zeros(shape[-1]) if sides is None else sides.copy()
        flat = given.reshape(3, -1, shape[-1]), found.reshape(4, -1, shape[-1])
        _kalman_filter(lags.order, sides, *flat)
        return cls(given[0], *found)

    def whiten(self, rows: Batch, lags: Lags, fitted: Array, scale: Any) -> Batch:
        """Return the rows filtered so that their noise is independent, as Prais and Winsten did.

        Least squares on these rows is generalised least squares. `fitted` is the curve at which the
        innovations were found.
        """
        weight = rows.weighted(np.ones(rows.n_rows))
        ar_coefficient = self.coefficients * weight[lags.earlier] / weight
        ma_coefficient = ar_coefficient * (1 - self.gains[lags.earlier])
        rows = replace(
            rows,
            weight=weight / np.sqrt(self.variances),
            lag=lags.lag,
            ar_coefficient=ar_coefficient,
            ma_coefficient=ma_coefficient if (self.gains < 1).any() else None,
        )
        return replace(rows, y=rows.filtered(fitted) + self.residuals * scale / weight)


@kernel
def _kalman_filter(order: Array, sides: Array, given: Array, found: Array) -> None:
    """Write to `found` (4, m, n) the `Innovations` of m sets of coefficients, z and `extra`.

    A censored row leaves a state that is not normal, and the normal one of the same mean and
    variance takes its place. That is assumed-density filtering, and is the only approximation.
    """
    for k in range(given.shape[1]):
        mean = variance = later = 0.0
        for i in order:
            phi = given[0, k, i]
            mean = phi * mean if phi != 0 else 0.0
            variance = 1 - phi * phi * (1 - variance) if phi != 0 else 1.0
            total, innovation = variance + given[2, k, i], given[1, k, i] - mean
            score, curvature = innovation / total, 1.0
            if sides[i] != 0:
                margin = -sides[i] * innovation / np.sqrt(total)
                hazard = -margin - 1 / margin  # The inverse Mills ratio, far into the tail.
                if margin > -_FAR:
                    density = math.exp(-margin * margin / 2) * math.sqrt(2 / math.pi)
                    hazard = density / math.erfc(-margin / math.sqrt(2))
                    curvature = hazard * (hazard + margin)
                score = sides[i] * hazard / np.sqrt(total)
            gain = curvature * variance / total
            found[0, k, i], found[1, k, i] = innovation, total
            found[2, k, i], found[3, k, i] = gain, score
            mean, variance = mean + variance * score, variance * (1 - gain)
        for i in order[::-1]:
            found[3, k, i] -= found[2, k, i] * later
            later = given[0, k, i] * (found[3, k, i] + later) if given[0, k, i] != 0 else 0.0


@dataclass(frozen=True)
class Autoregression:
    """Noise that drifts, so that rows which are k median gaps apart have correlation ρ ** k."""

    #: The column that orders the rows. Without one, the formula's only column does.
    along: str | None = None
    #: Which of a row's auxiliary values is its time.
    position: int = 0
    #: How many of the last columns are treatments. Each level is a series of its own.
    n_treatments: int = 0

    def read(self, frame: pd.DataFrame, x: Array) -> Array:
        """Return each row's time. Times that are all the same stand for the table's order."""
        if not self.along:
            return x[:, 0] if x.shape[1] == 1 + self.n_treatments else np.zeros(len(x))
        own = frame[self.along]
        return numbers(as_dates(own) - as_dates(own).min() if kind_of(own) == "date" else own)

    def lags(self, batch: Batch) -> Lags:
        return batch.cached(
            Lags, lambda: Lags.of(self._by_level(batch), batch.auxiliary[self.position])
        )

    def _by_level(self, batch: Batch) -> Batch:
        if not self.n_treatments:
            return batch
        keys = [
            *batch.x[-self.n_treatments :],
            *([] if batch.responses is None else [batch.responses]),
        ]
        return replace(batch, responses=np.unique(keys, axis=1, return_inverse=True)[1].ravel())


def effective_dof(correlation: Array, residual_dof: Array, n_parameters: Array | int) -> Array:
    """Return the degrees of freedom of the errors, reduced as ρ is uncertain and biased low.

    The standard error of a slow trend grows as √((1 + ρ)/(1 − ρ)), so uncertainty in ρ makes it
    uncertain, which Satterthwaite's approximation allows for. Each fitted parameter also absorbs
    some drift and so shrinks the error. `absorbed` widens a 95% interval to make up for that.
    """
    correlation = np.maximum(correlation, 0)
    absorbed = (1 + correlation) * (n_parameters + 1) / _WIDENING_BY_DOF
    return residual_dof * (1 - correlation) / (3 + correlation + absorbed)
