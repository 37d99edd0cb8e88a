"""Predictions with their confidence and prediction bands, in the target's units."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from steadfit.core.compute.caching import cached_property
from steadfit.core.novelty import outside
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.inference.fits import Fits
from steadfit.formula.inference.goodness import curve_sizes
from steadfit.formula.language.processes import columns_in, process_nodes
from steadfit.formula.noise.values import NoiseValues
from steadfit.formula.solvers.records import map_fields
from steadfit.formula.specification import Specification

_CELLS_AT_ONCE = 2**21  # The Jacobian is built in parts of this size, which bounds the memory.


@dataclass(frozen=True)
class Prediction:
    """The fitted curves at n new rows."""

    spec: Specification
    fits: Fits
    #: Each row's group, or −1 for none.
    groups: Array
    x: Array  # (columns, n)

    def values(self) -> Array:
        return self._values

    def unsolved(self) -> Array:
        """Return which rows get no prediction, despite a fitted group and no empty input."""
        has_curve = (self.groups >= 0) & self.fits.fitted[self.groups]
        return has_curve & ~self._is_empty & ~np.isfinite(self._values)

    @cached_property
    def _values(self) -> Array:
        fitted = np.full(len(self.groups), np.nan)
        for rows, row_groups, batch in self._batches(len(self.groups)):
            fitted[rows] = self.spec.curve.values(self.fits.params[row_groups], batch)
        return self.spec.in_target_units(self._blank_empty(fitted), self.x)

    @np.errstate(all="ignore")
    def confidence_band(self, level: float) -> Array:
        """Return the confidence band (n, 2): the fitted curve ± t times its delta-method error."""
        fitted, error, _ = self._curve_and_error
        half_width = self._of_rows(self.fits.uncertainty.quantile(level)) * error
        return self._in_target_units(
            self.spec.loss.distribution.confidence_band(fitted, half_width)
        )

    @np.errstate(all="ignore")
    def prediction_band(self, level: float, sigmas: Any) -> Array:
        """Return the prediction band (n, 2): the interval in which a new reading should fall.

        It combines the curve's error with the noise. A NaN in `sigmas` stands for the usual sigma
        of the fitted rows.
        """
        spec, quality, (fitted, error, _) = self.spec, self.fits.quality, self._curve_and_error
        if spec.equation.transformed:
            sigmas = sigmas * spec.stretch(spec.in_target_units(fitted, self.x), self.x)
        sigmas = np.where(np.isnan(sigmas), 1 / self._of_rows(quality.usual_weight), sigmas)
        noise = (self._of_rows(quality.noise) * sigmas) ** 2
        if np.count_nonzero(self.fits.noise.power > 0):
            sizes = curve_sizes(spec, fitted, self.x, self._of_rows(quality.curve_unit))
            noise = noise * map_fields(self._of_rows, self.fits.noise).relative_variance(sizes)
        quantile = self._of_rows(self.fits.uncertainty.quantile(level))
        loss, values = spec.loss, NoiseValues.of(self._of_rows(quality.nuisance))
        if loss.counts:
            return loss.counts.band(fitted, error**2, noise, values, quantile)
        sd = np.sqrt(noise) * loss.variance.relative_sd(fitted, values)
        # A skewed distribution reaches further on one side of its median.
        low, median, high = (
            sd * loss.distribution.at(values).quantile(side * quantile) for side in (-1, 0, 1)
        )
        below, above = (np.hypot(quantile * error, end - median) for end in (low, high))
        return self._in_target_units((fitted + median)[:, None] + np.column_stack([-below, above]))

    @np.errstate(all="ignore")
    def life_quantile(self, share: float, level: float) -> Array:
        """Return the life by which this `share` has failed, and its interval, shape (3, n)."""
        fitted, error, with_scale = self._curve_and_error
        quality, z = self.fits.quality, self.spec.loss.distribution.quantile(special.ndtri(share))
        z = z / self._of_rows(quality.usual_weight)
        error = self.fits.with_scale_error(error, with_scale, z, self.groups)
        factors = self.fits.life_factors([error, with_scale, z], self.groups, level)
        life = np.exp(fitted + z * self._of_rows(quality.noise))
        return np.vstack([life, life * factors])

    def beyond_range(self) -> dict[str, Array]:
        """Return for each column the rows outside the range that their group was fitted on."""
        rows = outside(self.x, *self._of_rows(self.fits.ranges).T) & (self.groups >= 0)
        return dict(zip(self.spec.curve.columns, rows, strict=True))

    def _of_rows(self, values: Array) -> Array:
        return values if len(values) == 1 else values[self.groups]

    @cached_property
    def _curve_and_error(self) -> tuple[Array, Array, Array]:
        """The curve, its error and, for life data, its covariance with the log of the scale."""
        curve, root = self.spec.curve, self.fits.uncertainty.root
        fitted, error, with_scale = np.full((3, len(self.groups)), np.nan)
        cells = (root[0].size if len(root) > 1 else len(root[0])) + 1
        length = _CELLS_AT_ONCE // cells if curve.pointwise else len(error)
        for rows, row_groups, batch in self._batches(length):
            derivatives = curve.derivatives(self.fits.params[row_groups], batch)
            if len(row_groups) == 1:
                parts = derivatives[1:].T @ root[row_groups[0]]
            else:
                parts = np.einsum("pn,npk->nk", derivatives[1:], root[self.groups[rows]])
            fitted[rows], error[rows] = derivatives[0], lengths(parts)
            if self.spec.loss.is_life:
                covariances = self.fits.scale_covariance[self.groups[rows], :-1]
                with_scale[rows] = np.vecdot(derivatives[1:].T, covariances)
        # Where no parameter has an error, the band is unknown, and not of zero width.
        unknown = ~np.any(root, axis=(1, 2)) & (len(root[0]) > 0)
        error = np.where(self._of_rows(unknown), np.nan, error)
        return self._blank_empty(fitted), error, with_scale

    def _batches(self, length: int) -> Iterator[tuple[Array | slice, Array, Batch]]:
        """Yield the rows that have a curve, `length` at a time, with their groups and batch."""
        groups, length = self.groups, max(length, 1)
        if len(self.fits) == 1 and self.spec.curve.pointwise and not groups.any():
            for first in range(0, len(groups), length):
                part = slice(first, first + length)
                yield part, groups[:1], Batch.at(self.x[:, part])
            return
        is_empty = self._is_empty
        if self.spec.equation.processes:  # A row that gets no prediction may still give a dose.
            read = columns_in(*process_nodes(self.spec.equation.processes))
            is_empty = np.any(np.isnan(self.x[np.isin(self.spec.curve.columns, read)]), axis=0)
        rows = np.flatnonzero((groups >= 0) & self.fits.fitted[groups] & ~is_empty)
        rows = rows[np.argsort(groups[rows], kind="stable")]
        for run in filter(len, np.split(rows, range(length, len(rows), length))):
            starts = np.flatnonzero(np.diff(groups[run], prepend=-1))
            yield run, groups[run[starts]], Batch.at(self.x[:, run], np.append(starts, len(run)))

    @cached_property
    def _is_empty(self) -> Array:
        return np.any(np.isnan(self.x), axis=0)

    def _blank_empty(self, values: Array) -> Array:
        """Return the values with NaN in rows that have an empty input.

        A comparison in the formula, such as x > 0, would otherwise turn the NaN into a number.
        """
        return np.where(self._is_empty, np.nan, values)

    def _in_target_units(self, ends: Array) -> Array:
        if not self.spec.equation.transformed:
            return ends
        converted, fitted = partial(self.spec.in_target_units, x=self.x), self._curve_and_error[0]
        centre, first, second = map(converted, (fitted, *ends.T))
        rising = converted(fitted + 1e-6 * (ends[:, 1] - fitted)) >= centre
        lower, upper = np.where(rising, first, second), np.where(rising, second, first)
        # An end that crossed a pole, as a band of 1/y through zero does, is no limit at all.
        known = ~np.isnan(ends).any(axis=1) & ~np.isnan(centre)
        lower = np.where(known & ~(lower <= centre), -np.inf, lower)
        return np.column_stack([lower, np.where(known & ~(upper >= centre), np.inf, upper)])
