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
from steadfit.formula.curves.curve import Evaluation

_STEP = 1e-3  # The half-width of the central difference for a slope, in the column's sigmas.
_TOLERANCE, _MOST_STEPS = 1e-9, 40


class Tangents(NamedTuple):
    """The curve's tangents at points that are shifted from the rows."""

    shifts: Array  # (columns, n)
    fitted: Array
    #: Each row's residual from its tangent, and the variance that the errors in x give that.
    residuals: Array
    variances: Array
    #: The shifts (columns, n) that are likeliest for a residual of 1 in units of its variance.
    directions: Array


@dataclass(frozen=True)
class ErrorsInX:
    """Errors in variables, or weighted total least squares. For a line it is Deming regression.

    A row's last auxiliary values are each column's standard deviation, which is 0 if it is exact.
    """

    #: For each of the formula's columns: the name of its column of sigmas, or one number.
    sigmas: tuple[str | float, ...]

    def read(self, frame: pd.DataFrame) -> Array:
        """Return each row's standard deviation in each of the formula's columns, (n, columns)."""
        found = np.empty((len(frame), len(self.sigmas)))
        for position, sigma in enumerate(self.sigmas):
            found[:, position] = numbers(frame[sigma]) if isinstance(sigma, str) else sigma
            if (bad := found[:, position] < 0).any():
                label = frame.index[bad.argmax()]
                raise SteadfitError(
                    setting("x_sigma") + f" is negative at {place(frame, label)}. Correct it.",
                    cell=cell_at(frame, label, sigma if isinstance(sigma, str) else None),
                )
        return found

    def project(self, trial: Evaluation, variances: Array) -> Tangents:
        """Return the tangents at the points nearest to the rows, whose y has these `variances`.

        All rows take Gauss–Newton steps at once, and a step that does not help is halved.
        """
        batch, sigmas = trial.batch, trial.batch.auxiliary[-len(self.sigmas) :]
        sigmas = np.where(sigmas > 0, sigmas, np.inf)

        def distance(points: Tangents) -> Array:
            in_x = ((points.shifts / sigmas) ** 2).sum(axis=0)
            return (batch.y - points.fitted) ** 2 / variances + in_x

        points, step_size = self.tangents(trial, np.zeros(batch.x.shape)), np.ones(batch.n_rows)
        for _ in range(_MOST_STEPS):
            target = points.directions * points.residuals / (variances + points.variances)
            step = step_size * (target - points.shifts)
            if not (np.abs(step / sigmas) > _TOLERANCE).any():
                break
            tried = self.tangents(trial, points.shifts + step)
            better = distance(tried) <= distance(points) * (1 + 1e-12)
            points = Tangents._make(map(partial(np.where, better), tried, points))
            step_size = np.where(better, step_size, step_size / 2)
        return points

    def tangents(self, trial: Evaluation, shifts: Array) -> Tangents:
        """Return the tangents at the rows moved by `shifts`, with slopes by central differences."""
        batch, sigmas = trial.batch, trial.batch.auxiliary[-len(self.sigmas) :]

        def values(more: Array | float) -> Array:
            return trial.curve.values(trial.params, replace(batch, x=batch.x + shifts + more))

        slopes, fitted = np.zeros(shifts.shape), values(0)
        for position in np.flatnonzero(sigmas.any(axis=1)):
            step = _STEP * sigmas[position]
            more = np.outer(np.arange(len(shifts)) == position, step)
            above, below = values(more), values(-more)
            # At the edge of the formula's domain the difference is one-sided.
            rise = np.where(np.isnan(below), 2 * (above - fitted), above - below)
            slopes[position] = np.nan_to_num(rise / (2 * step), posinf=0, neginf=0)
        residuals, spreads = batch.y - fitted + (slopes * shifts).sum(axis=0), slopes * sigmas
        return Tangents(shifts, fitted, residuals, (spreads**2).sum(axis=0), spreads * sigmas)
