"""Orthogonal distance regression, for errors in the columns as well as in the readings.

Each row is projected onto the point of the curve that is nearest in units of its own noise. The
curve is linearised there, so the row's distance is a residual with an effective variance.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.data.cells import numbers
from steadfit.core.data.origin import cell_at, place
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Trial
from steadfit.formula.noise.adaptive import Adaptive, root_between

_STEP = 1e-3  # The half-width of the central difference for a slope, in the column's sigmas.
_SETTLED, _MOST_STEPS = 1e-9, 40
_SCALE_RANGE = 10.0  # The log scale is sought at most this far below the residuals' own size.


class _Feet(NamedTuple):
    """The points of the curve nearest to the rows."""

    shifts: Array  # (columns, n)
    fitted: Array
    slopes: Array  # (columns, n)


@dataclass(frozen=True)
class ErrorsInX(Adaptive):
    """The loss that sums each row's squared distance to the curve, in units of its errors.

    A row's auxiliary values are each column's standard deviation, which is 0 for an exact column.
    The noise parameter multiplies the readings' noise, and is 1 if sigma gives that noise.
    """

    moves_rows = True
    title = setting("x_sigma")

    #: For each of the formula's columns: the name of its column of sigmas, or one number.
    sigmas: tuple[str | float, ...] = ()
    is_known: bool = False

    @property
    def columns(self) -> list[str]:
        return [name for name in self.sigmas if isinstance(name, str)]

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        aside = np.empty(x.shape)
        for position, sigma in enumerate(self.sigmas):
            aside[:, position] = numbers(frame[sigma]) if isinstance(sigma, str) else sigma
            if (bad := aside[:, position] < 0).any():
                label = frame.index[bad.argmax()]
                raise SteadfitError(
                    self.title + f" is negative at {place(frame, label)}. Correct it.",
                    cell=cell_at(frame, label, sigma if isinstance(sigma, str) else None),
                )
        return numbers(frame[observed]), aside

    def estimated(self, trial: Trial, weighted: Batch) -> Array:
        """Return the readings' noise: what the errors in x do not explain, to first order."""
        if self.is_known:
            return np.ones((len(weighted), 1))
        slopes = _at(trial, np.zeros(weighted.x.shape)).slopes
        carried = weighted.weighted(np.hypot.reduce(slopes * weighted.aside, axis=0)) ** 2
        squares = trial.misses**2
        share = 1 - trial.params.shape[1] / weighted.per_row(weighted.sizes)
        spare = np.maximum(self.total(weighted, share), 1)
        size = np.sqrt(self.total(weighted, squares) / spare) + 1e-300

        def score(logarithm: Array) -> Array:
            own = weighted.per_row(size * np.exp(logarithm)) ** 2
            return -np.log(self.total(weighted, squares / (own + carried)) / spare)

        lowest = np.full(len(size), -_SCALE_RANGE)
        return (size * np.exp(root_between(score, lowest, 0 * lowest)))[:, None]

    def _feet(self, trial: Trial) -> tuple[_Feet, Array, Array]:
        """Return the projections, the residuals from the tangents there, and their variances.

        All rows take Gauss–Newton steps at once, and a step is halved while it does not help.
        """
        batch = trial.batch
        own = (batch.per_row(self.found[:, 0]) / batch.weighted(1.0)) ** 2
        sigmas = np.where(batch.aside > 0, batch.aside, np.inf)

        def distance(feet: _Feet) -> Array:
            return (batch.y - feet.fitted) ** 2 / own + ((feet.shifts / sigmas) ** 2).sum(axis=0)

        feet, trust = _at(trial, np.zeros(batch.x.shape)), np.ones(batch.n_rows)
        for count in range(_MOST_STEPS + 1):
            misses = batch.y - feet.fitted + (feet.slopes * feet.shifts).sum(axis=0)
            variances = own + ((feet.slopes * batch.aside) ** 2).sum(axis=0)
            step = trust * (batch.aside**2 * feet.slopes * misses / variances - feet.shifts)
            if count == _MOST_STEPS or not (np.abs(step / sigmas) > _SETTLED).any():
                break
            tried = _at(trial, feet.shifts + step)
            better = distance(tried) <= distance(feet) * (1 + 1e-12)
            feet = _Feet._make(map(partial(np.where, better), tried, feet))
            trust = np.where(better, trust, trust / 2)
        return feet, misses, variances

    def working(self, trial: Trial) -> Batch:
        feet, misses, variances = self._feet(trial)
        return trial.batch.shifted(feet.shifts, feet.fitted + misses, variances**-0.5)

    def cost(self, trial: Trial) -> Array:
        _, misses, variances = self._feet(trial)
        return misses**2 / variances

    def noise(self, variance: Array) -> Array:
        return np.sqrt(variance) * self.found[:, 0]


def _at(trial: Trial, shifts: Array) -> _Feet:
    """Return the curve and its slope along each column, at the rows moved by `shifts`."""
    batch = trial.batch

    def values(more: Array | float) -> Array:
        return trial.curve.values(trial.params, replace(batch, x=batch.x + shifts + more))

    slopes, fitted = np.zeros(shifts.shape), values(0)
    for position in np.flatnonzero(batch.aside.any(axis=1)):
        step = _STEP * batch.aside[position]
        more = np.outer(np.arange(len(shifts)) == position, step)
        above, below = values(more), values(-more)
        # At the edge of the formula's domain only one side is there.
        rise = np.where(np.isnan(below), 2 * (above - fitted), above - below)
        slopes[position] = np.nan_to_num(rise / (2 * step), posinf=0, neginf=0)
    return _Feet(shifts, fitted, slopes)
