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
from steadfit.formula.curves.curve import Evaluation
from steadfit.formula.noise.adaptive import AdaptiveLoss, regula_falsi

_STEP = 1e-3  # The half-width of the central difference for a slope, in the column's sigmas.
_TOLERANCE, _MOST_STEPS = 1e-9, 40
_SCALE_RANGE = 10.0  # The log scale is sought at most this far below the residuals' own size.


class _Projections(NamedTuple):
    """The points of the curve nearest to the rows."""

    shifts: Array  # (columns, n)
    fitted: Array
    slopes: Array  # (columns, n)


@dataclass(frozen=True)
class OrthogonalDistance(AdaptiveLoss):
    """Orthogonal distance regression (errors-in-variables, or weighted total least squares).

    The loss sums each row's squared distance to the curve, in units of its errors in x and y. For a
    straight line with constant errors this is Deming regression. A row's auxiliary values are each
    column's standard deviation, which is 0 for an exact column. The noise parameter multiplies the
    readings' noise, and is 1 if sigma gives that noise.
    """

    shifts_x = True
    title = setting("x_sigma")

    #: For each of the formula's columns: the name of its column of sigmas, or one number.
    sigmas: tuple[str | float, ...] = ()
    is_known: bool = False

    @property
    def columns(self) -> list[str]:
        return [name for name in self.sigmas if isinstance(name, str)]

    def read(self, frame: pd.DataFrame, observed: str, x: Array) -> tuple[Array, Array]:
        auxiliary = np.empty(x.shape)
        for position, sigma in enumerate(self.sigmas):
            auxiliary[:, position] = numbers(frame[sigma]) if isinstance(sigma, str) else sigma
            if (bad := auxiliary[:, position] < 0).any():
                label = frame.index[bad.argmax()]
                raise SteadfitError(
                    self.title + f" is negative at {place(frame, label)}. Correct it.",
                    cell=cell_at(frame, label, sigma if isinstance(sigma, str) else None),
                )
        return numbers(frame[observed]), auxiliary

    def estimate_noise(self, trial: Evaluation, weighted: Batch) -> Array:
        """Return the scale of the noise in y: the scatter that errors in x leave unexplained."""
        if self.is_known:
            return np.ones((len(weighted), 1))
        slopes = _linearise(trial, np.zeros(weighted.x.shape)).slopes
        from_x = weighted.weighted(np.hypot.reduce(slopes * weighted.auxiliary, axis=0)) ** 2
        squares = trial.residuals**2
        share = 1 - trial.params.shape[1] / weighted.per_row(weighted.sizes)
        residual_dof = np.maximum(self.total(weighted, share), 1)
        size = np.sqrt(self.total(weighted, squares) / residual_dof) + 1e-300

        def score(logarithm: Array) -> Array:
            own = weighted.per_row(size * np.exp(logarithm)) ** 2
            return -np.log(self.total(weighted, squares / (own + from_x)) / residual_dof)

        lowest = np.full(len(size), -_SCALE_RANGE)
        return (size * np.exp(regula_falsi(score, lowest, 0 * lowest)))[:, None]

    def _project(self, trial: Evaluation) -> tuple[_Projections, Array, Array]:
        """Project each row onto the curve, by finding the shift in x that minimises its distance.

        All rows take Gauss–Newton steps at once, and a step that does not help is halved. Return
        the projections, the residuals from the tangents there, and those residuals' effective
        variances.
        """
        batch = trial.batch
        own = (batch.per_row(self.nuisance[:, 0]) / batch.weighted(1.0)) ** 2
        sigmas = np.where(batch.auxiliary > 0, batch.auxiliary, np.inf)

        def distance(points: _Projections) -> Array:
            in_x = ((points.shifts / sigmas) ** 2).sum(axis=0)
            return (batch.y - points.fitted) ** 2 / own + in_x

        points, step_size = _linearise(trial, np.zeros(batch.x.shape)), np.ones(batch.n_rows)
        for count in range(_MOST_STEPS + 1):
            residuals = batch.y - points.fitted + (points.slopes * points.shifts).sum(axis=0)
            variances = own + ((points.slopes * batch.auxiliary) ** 2).sum(axis=0)
            target = batch.auxiliary**2 * points.slopes * residuals / variances
            step = step_size * (target - points.shifts)
            if count == _MOST_STEPS or not (np.abs(step / sigmas) > _TOLERANCE).any():
                break
            tried = _linearise(trial, points.shifts + step)
            better = distance(tried) <= distance(points) * (1 + 1e-12)
            points = _Projections._make(map(partial(np.where, better), tried, points))
            step_size = np.where(better, step_size, step_size / 2)
        return points, residuals, variances

    def working(self, trial: Evaluation) -> Batch:
        points, residuals, variances = self._project(trial)
        return trial.batch.shifted(points.shifts, points.fitted + residuals, variances**-0.5)

    def cost(self, trial: Evaluation) -> Array:
        _, residuals, variances = self._project(trial)
        return residuals**2 / variances

    def noise_sd(self, variance: Array) -> Array:
        return np.sqrt(variance) * self.nuisance[:, 0]


def _linearise(trial: Evaluation, shifts: Array) -> _Projections:
    """Return the curve and its slope along each column, at the rows moved by `shifts`."""
    batch = trial.batch

    def values(more: Array | float) -> Array:
        return trial.curve.values(trial.params, replace(batch, x=batch.x + shifts + more))

    slopes, fitted = np.zeros(shifts.shape), values(0)
    for position in np.flatnonzero(batch.auxiliary.any(axis=1)):
        step = _STEP * batch.auxiliary[position]
        more = np.outer(np.arange(len(shifts)) == position, step)
        above, below = values(more), values(-more)
        # At the edge of the formula's domain the difference is one-sided.
        rise = np.where(np.isnan(below), 2 * (above - fitted), above - below)
        slopes[position] = np.nan_to_num(rise / (2 * step), posinf=0, neginf=0)
    return _Projections(shifts, fitted, slopes)
