"""On a regular grid, many frequencies pass through the same points. Only the lowest is wanted."""

from dataclasses import dataclass

import numpy as np

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.language.expression import evaluate
from steadfit.formula.search.roles import FACTOR, Role
from steadfit.formula.search.structure import Structure
from steadfit.formula.solvers.least_squares import LeastSquares

_GRID_TOLERANCE = 0.02  # Times this near to a grid, in steps, alias as if they were on it.


@dataclass(frozen=True)
class Wave:
    """A frequency parameter. Its methods take parameters of shape (m, p), for m `groups`."""

    role: Role
    names: tuple[str, ...]
    #: For each group, the angular frequency of its sampling. NaN where that sets no limit.
    sampling: Array

    def turns(self, params: Array, groups: Array) -> Array:
        """The cycles from one row to the next. More than a half is an alias."""
        factor = evaluate(self.role.factor, dict(zip(self.names, params.T, strict=True)), {})
        return np.abs(factor) ** self.role.degree / self.sampling[groups]

    def fold(self, period: float, params: Array, groups: Array) -> list[int]:
        """Lower the frequency in place, if the formula repeats itself every `period` turns."""
        turns = self.turns(params, groups)
        lowest = np.abs(turns - np.rint(turns / period) * period) * self.sampling[groups]
        values = dict(zip(self.names, params.T, strict=True))
        values[FACTOR.name] = np.where(turns > period / 2, lowest, np.nan) ** (1 / self.role.degree)
        index = self.names.index(self.role.name)
        params[:, index] = evaluate(self.role.solved, values, {})
        return [index]


def waves_of(problem: LeastSquares, structure: Structure, start: Array) -> list[Wave]:
    """`start` is (p,) or (groups, p). One above the limit says that undersampling is meant."""
    batch, curve, waves = problem.batch, problem.curve, []
    for role in structure.frequencies:
        origin = dict.fromkeys(role.carrier.parameters, 0.0)
        times = evaluate(role.carrier, origin, dict(zip(curve.columns, batch.x, strict=True)))
        wave = Wave(role, curve.parameters, 2 * np.pi / _grid_steps(batch, times))
        wave.sampling[wave.turns(start, np.arange(len(batch))) > 0.5] = np.nan
        waves.append(wave)
    return waves


def _grid_steps(batch: Batch, times: Array) -> Array:
    """The step of the regular grid that all of a group's times lie on, or NaN if there is none."""
    times, (first, end) = times[batch.order_by(times)], batch.spans.T
    times = times - batch.per_row(times[first])
    gaps = np.diff(times, prepend=0.0)
    gaps[first] = 0
    least = -batch.largest(np.where(gaps > 0, -gaps, -np.inf))
    step = times[end - 1] / batch.per_group(np.rint(gaps / batch.per_row(least)))
    steps = times / batch.per_row(step)
    on_grid = batch.largest(np.abs(steps - np.rint(steps))) < _GRID_TOLERANCE
    return np.where(on_grid & (batch.per_group(gaps > 0) > 1), step, np.nan)
