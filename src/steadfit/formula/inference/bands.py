"""Predictions and their bands, in the target's units. x has shape (columns, n)."""

from typing import Any

import numpy as np

from steadfit.core.familiar import RANGE_MARGIN
from steadfit.core.findings import Finding, warning
from steadfit.core.text import counted, number, quoted
from steadfit.core.types import Array
from steadfit.formula.fitting import Fit
from steadfit.formula.specification import Specification

_CELLS_AT_ONCE = 2**21  # Of the Jacobian, so that a band's memory does not grow with the table.


def predictions(spec: Specification, fit: Fit, x: Array) -> Array:
    return spec.in_target_units(blanked(spec.curve.values(fit.params, x), x), x)


def confidence_band(spec: Specification, fit: Fit, x: Array, level: float) -> Array:
    """Where the true curve lies, shape (n, 2)."""
    return curve_band(spec, x, *_curve_and_error(spec, fit, x), fit.uncertainty.quantile(level))


def curve_band(spec: Specification, x: Array, f: Array, error: Array, quantile: Any) -> Array:
    with np.errstate(all="ignore"):
        reach = quantile * error
        return _in_target_units(spec, x, f, np.column_stack([f - reach, f + reach]))


def prediction_band(spec: Specification, fit: Fit, x: Array, level: float, sigmas: Any) -> Array:
    """Where a new reading will lie, shape (n, 2). A NaN in `sigmas` stands for the usual one."""
    f, error = _curve_and_error(spec, fit, x)
    quantile, quality = fit.uncertainty.quantile(level), fit.quality
    return reading_band(spec, x, f, error, quantile, quality.noise, quality.usual_weight, sigmas)


def reading_band(
    spec: Specification,
    x: Array,
    f: Array,
    error: Array,
    quantile: Any,
    noise: Any,
    usual_weight: Any,
    sigmas: Any,
) -> Array:
    """The last four are each one number, or one for each row."""
    with np.errstate(all="ignore"):
        if spec.equation.transformed:
            sigmas = sigmas * spec.stretch(spec.in_target_units(f, x), x)
        noise = noise * np.where(np.isnan(sigmas), 1 / usual_weight, sigmas)
        ends = spec.loss.band(f, error**2, noise**2, quantile)
        return _in_target_units(spec, x, f, ends)


def extrapolation(spec: Specification, fit: Fit, x: Array) -> list[Finding]:
    """A warning for each column that goes beyond the range that was fitted."""
    findings = []
    for name, values, (low, high) in zip(spec.curve.columns, x, fit.ranges, strict=True):
        margin = RANGE_MARGIN * (high - low)
        if count := int(np.sum((values < low - margin) | (values > high + margin))):
            message = (
                f"{quoted(name)} is outside the range that was fitted ({number(low)} to "
                f"{number(high)}) in {counted(count, 'row')}. The prediction there holds only if "
                "the formula does."
            )
            findings.append(warning("extrapolation", message))
    return findings


def _curve_and_error(spec: Specification, fit: Fit, x: Array) -> tuple[Array, Array]:
    f, error = np.empty((2, x.shape[1]))
    length = _CELLS_AT_ONCE // (len(fit.params) + 1) if spec.curve.expression else max(len(f), 1)
    for first in range(0, len(f), length):
        rows = slice(first, first + length)
        derivatives = spec.curve.derivatives(fit.params, x[:, rows])
        f[rows], error[rows] = derivatives[0], fit.uncertainty.spread(derivatives[1:])
    return blanked(f, x), error


def blanked(values: Array, x: Array) -> Array:
    """NaN for a row with an empty cell, which a comparison would otherwise hide."""
    return np.where(np.isnan(x).any(axis=0), np.nan, values)


def _in_target_units(spec: Specification, x: Array, f: Array, ends: Array) -> Array:
    if not spec.equation.transformed:
        return ends
    centre, first, second = (spec.in_target_units(values, x) for values in (f, *ends.T))
    rising = spec.in_target_units(f + 1e-6 * (ends[:, 1] - f), x) >= centre
    lower, upper = np.where(rising, first, second), np.where(rising, second, first)
    # An end that crossed a pole, as a band of 1/y through zero does, is no limit at all.
    known = ~np.isnan(ends).any(axis=1) & ~np.isnan(centre)
    lower = np.where(known & ~(lower <= centre), -np.inf, lower)
    return np.column_stack([lower, np.where(known & ~(upper >= centre), np.inf, upper)])
