"""Inverse prediction (calibration): the x at which a fitted curve gives a measured y.

The interval holds the values of x whose prediction band holds y, so it carries both the curve's
error and the new reading's. For a straight line this is Fieller's interval.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import WHERE
from steadfit.core.novelty import outside
from steadfit.core.text import counted
from steadfit.core.types import Array
from steadfit.formula.inference.bands import Prediction
from steadfit.formula.inference.fits import Fits
from steadfit.formula.specification import Specification

#: Gives the curve and the ends of its prediction band, shape (3, n), for n curves, sigmas and x.
Band = Callable[[Array, Array, Array], Array]
#: Each reading's group or curve, sigma and y.
Readings = tuple[Array, Array, Array]

NEVER = "the curve never reaches this value"
TWICE = "the curve reaches this value more than once"
BEYOND = "the result is outside the range of the standards"
OPEN = "the interval is open at one end"
BOUND = "the reading is only a limit, and so is the result"
EMPTY = "the cell is empty"
NEW_GROUP = "its group is new, and gets the population's curve"
_BLANK_SIDE = ", on the side of the blank"
_OR_CHECK, _OR_ADD = " the sample, or check the reading.", " the sample, or add standards there."
# Each flag's severity, code and advice. Any other flag says why a reading has no curve.
_FINDINGS = {
    NEVER: (warning, "never_reached", "Dilute" + _OR_CHECK),
    NEVER + _BLANK_SIDE: (warning, "never_reached", "Concentrate" + _OR_CHECK),
    TWICE: (warning, "reached_twice", "Fit only one side of the turn (" + WHERE + ")."),
    BEYOND: (warning, "beyond_standards", "Dilute" + _OR_ADD),
    BEYOND + _BLANK_SIDE: (warning, "beyond_standards", "Concentrate" + _OR_ADD),
    OPEN: (warning, "open_interval", "Measure where the curve is steeper."),
    BOUND: (note, "censored_readings", "Measure within range to get a value."),
    EMPTY: (note, "empty_readings", "Fill it to get a result."),
}
_NEW = warning, "new_group", "Check the group's name, or fit that group's standards too."
_NO_CURVE = warning, "no_curve", "Fit that group's standards first."

_ROWS_AT_ONCE = 1024  # Each is compared with a whole grid.
# The grid that is scanned, in shares of the data's range: evenly inside it, ever closer to its
# ends, and out to a million ranges beyond them.
_DOUBLINGS = 2.0 ** np.arange(-40, 21)
_INSIDE = np.r_[np.linspace(0, 1, 513)[1:-1], _DOUBLINGS[:31]]
_TOWARDS_ZERO = np.r_[0, _DOUBLINGS[:40]]
_RESOLVED = 1e-3  # A root misses by more than this share of a cell's change only at a jump or pole.


def invert(
    spec: Specification,
    fits: Fits,
    readings: Readings,
    sides: Array,
    lacking: Array,
    level: float,
    codes: Array,
) -> tuple[Array, Array]:
    """Read x off the fitted curve for each measured y (inverse prediction, or calibration).

    A grid brackets each x, which a root finder then refines. Return x and its interval, shape (3,
    n), and a text for each reading that says what is wrong, or "". `sides` marks censored readings,
    whose result has only one end: −1 for an upper limit, and 1 for a lower limit. `lacking` says
    why a reading has no curve, or is "". `codes` (n, treatments) has each reading's levels.
    """
    groups, _, y = readings
    at = spec.curve.columns.index(spec.equation.variables[0])
    kinds, which = np.unique(np.c_[groups, np.nan_to_num(codes)], axis=0, return_inverse=True)
    readings = which.ravel(), *readings[1:]

    def predict(curves: Array, x: Array) -> Prediction:
        own = kinds[curves].T
        return Prediction(spec, fits, own[0].astype(np.intp), np.insert(own[1:], at, x, axis=0))

    def band(curves: Array, sigmas: Array, x: Array) -> Array:
        prediction = predict(curves, x)
        ends = prediction.prediction_band(level, sigmas)
        if spec.loss.name == "binomial":  # With no trials it is a probability, which has no noise.
            ends = np.where(np.isnan(sigmas)[:, None], prediction.confidence_band(level), ends)
        return np.vstack([prediction.values(), ends.T])

    found = np.full((3, len(y)), np.nan)
    flags = np.where(np.isnan(y) | np.isnan(codes).any(axis=1), EMPTY, lacking).astype(object)
    rows = np.flatnonzero(flags == "")
    rows = rows[np.argsort(groups[rows], kind="stable")]
    with np.errstate(all="ignore"):
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[first : first + _ROWS_AT_ONCE]
            ranges, own = fits.ranges[groups[part], at], (values[part] for values in readings)
            found[:, part], flags[part] = _Scan.of(band, ranges, *own).results()
    ends = fits.ranges[groups, at].T
    low, high = (predict(readings[0], end).values() for end in ends)
    sides = sides * np.nan_to_num(np.sign(high - low))  # A falling curve reverses a limit.
    found[0, sides != 0], found[1, sides < 0], found[2, sides > 0] = np.nan, -np.inf, np.inf
    return found, np.where(sides != 0, BOUND, flags)


@dataclass(frozen=True)
class _Scan:
    """The curve and its prediction band on a grid of x, to bracket where each meets a reading."""

    band: Band
    readings: Readings
    ranges: Array  # (n, 2)
    x: Array  # (n, k), rising
    values: Array  # (3, n, k), with NaN where the curve is not followed

    @classmethod
    def of(cls, band: Band, ranges: Array, curves: Array, sigmas: Array, y: Array) -> Self:
        kinds = np.c_[curves, np.nan_to_num(sigmas)]
        _, distinct, which = np.unique(kinds, return_index=True, return_inverse=True, axis=0)
        low, high = ranges[distinct].T[..., None]
        span, nearest = high - low, np.clip(0, low, high)
        beyond = [low - span * _DOUBLINGS, high + span * _DOUBLINGS, nearest * _TOWARDS_ZERO]
        x = np.sort(np.hstack([low, high, low + span * _INSIDE, *beyond]))
        each = np.repeat(distinct, x.shape[1])
        values = band(curves[each], sigmas[each], x.ravel()).reshape(3, *x.shape)
        # Beyond the standards a curve is followed until it turns, jumps or ends.
        below = _is_monotonic(values[0, :, ::-1], x[:, ::-1] <= low)[:, ::-1]
        values[:, ~(below & _is_monotonic(values[0], x >= high))] = np.nan
        return cls(band, (curves, sigmas, y), ranges, x[which], values[:, which])

    def results(self) -> tuple[Array, Array]:
        """Return x and its interval, shape (3, n), and each reading's flag."""
        rows, (low, high) = np.arange(len(self.x)), self.ranges.T
        gaps = self.values[0] - self.readings[2][:, None]
        crosses = np.diff(gaps > 0) & np.isfinite(np.diff(gaps))
        among = crosses & (self.x[:, :-1] >= low[:, None]) & (self.x[:, 1:] <= high[:, None])
        crosses = np.where(among.any(axis=1, keepdims=True), among, crosses)
        count, cell = crosses.sum(axis=1), crosses.argmax(axis=1)
        ends = self.x[rows, cell], self.x[rows, cell + 1]
        root = self._root(ends, of_band=False)
        met = np.abs(root.f_x) <= _RESOLVED * np.abs(gaps[rows, cell + 1] - gaps[rows, cell])
        x = np.where((count == 1) & met, root.x, np.nan)
        lower, upper = self._bound(x, -1), self._bound(x, 1)
        # Which end of the standards a reading is nearer tells a weak sample from a strong one.
        weak, strong = (np.abs(self._gap(end, *self.readings)) for end in (low, high))
        faults = {
            TWICE: count > 1,
            NEVER + _BLANK_SIDE: np.isnan(x) & (weak < strong),
            NEVER: np.isnan(x),
            BEYOND + _BLANK_SIDE: outside(x, low, high) & (x < low),
            BEYOND: outside(x, low, high),
            OPEN: np.isinf(lower) | np.isinf(upper),
        }
        return np.array([x, lower, upper]), np.select([*faults.values()], [*faults], "")

    def _bound(self, x: Array, side: int) -> Array:
        """Return x's confidence limit on one `side`: where y first leaves the prediction band."""
        rows, grid, (_, low, high) = np.arange(len(x)), self.x[:, ::side], self.values[..., ::side]
        y, ahead = self.readings[2][:, None], side * grid > side * x[:, None]
        outside_band = ahead & ((y < low) | (y > high))
        first = outside_band.argmax(axis=1)
        inner = np.where(ahead[rows, first - 1] & (first > 0), grid[rows, first - 1], x)
        ends = (inner, grid[rows, first])[::side]
        root = self._root(ends, of_band=True)
        # If y never leaves the band, the interval is unbounded, or ends at zero with the curve.
        last = np.where(np.isnan(self.values[0]), -np.inf, side * self.x).max(axis=1)
        unbounded = np.where(last == 0, 0.0, side * np.inf)
        exact = self._gap(x, *self.readings, of_band=True) >= 0  # The band has no width.
        bound = np.where(outside_band.any(axis=1), np.where(exact, x, root.x), unbounded)
        return np.where(np.isnan(x) | np.isnan(low).all(axis=1), np.nan, bound)

    def _root(self, ends: Any, of_band: bool) -> Any:
        from scipy.optimize.elementwise import find_root  # slow to import, and seldom needed

        return find_root(partial(self._gap, of_band=of_band), ends, args=self.readings)

    def _gap(
        self, x: Array, curves: Array, sigmas: Array, y: Array, of_band: bool = False
    ) -> Array:
        """Return how far the curve is above y or, with `of_band`, how far y is outside the band."""
        curve, low, high = self.band(curves.astype(np.intp), sigmas, x)
        return np.maximum(low - y, y - high) if of_band else curve - y


def _is_monotonic(curve: Array, beyond: Array) -> Array:
    """Return a mask of the grid points at which a curve (groups, k) is safe to extrapolate.

    `beyond` marks the points outside the fitted range. There the mask is True until the curve first
    turns or stops being finite.
    """
    steps = np.diff(curve) * beyond[:, :-1]
    noise = 1e-12 * np.abs(curve[:, 1:])
    rose, fell = (np.logical_or.accumulate(sign * steps > noise, axis=1) for sign in (1, -1))
    ended = np.logical_or.accumulate(beyond[:, :-1] & ~np.isfinite(curve[:, 1:]), axis=1)
    return np.pad(~(rose & fell) & ~ended, [(0, 0), (1, 0)], constant_values=True)


def inversion_findings(
    counts: Mapping[str, int], n_rows: int, flags: pd.Series | None = None
) -> list[Finding]:
    """Return a finding for each problem in inverse prediction, such as a y that is never reached.

    `counts` says how many readings have each problem. Given `flags`, which holds each reading's
    problem, a finding also lists its rows.
    """
    findings = []
    for flag, count in counts.items():
        make, code, advice = _FINDINGS.get(flag, _NEW if NEW_GROUP in flag else _NO_CURVE)
        message = f"For {count:,} of {counted(n_rows, 'reading')}, {flag}. " + advice
        rows = () if flags is None else flags.index[flags == flag]
        findings.append(make(code, message, rows=rows))
    return findings
