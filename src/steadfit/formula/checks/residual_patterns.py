"""Findings about what a fit leaves over: a pattern, or noise that grows with the curve."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import quoted
from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch
from steadfit.formula.fitting import Outcome
from steadfit.formula.noise.losses import Robust
from steadfit.formula.patterns import serial_scores, smooth_chance

_FALSE_ALARM = 0.003  # Of each test, so that together they rarely ring in vain.
_SLIGHT = 0.005  # Of the data's spread: residuals below this matter little, whatever their shape.
_EXACT = 1e-9  # Of the data's size: residuals below this are rounding error.
_EXAMINED_ROWS = 4096  # More would find patterns too faint to matter.
# Ways for noise to grow, as (floor + curve / its peak) ** power. The first is not at all.
_GROWTHS = ((1, 0), (1e-3, 0.5), (0.1, 1), (1e-3, 1), (1e-9, 1))
_FAINT = 0.02  # Of the largest noise. In a tail below this, the curve is no guide to the noise.
_CLEARLY_UNEVEN = 20  # High, as neighbouring differences count the same evidence twice.


class _Evened(NamedTuple):
    """What a fit would leave over, to first order, were its rows weighted for one kind of noise."""

    residuals: Array
    basis: Array  # Orthonormal rows that span the weighted Jacobian.


def residual_findings(outcome: Outcome) -> Iterator[Finding]:
    curve, loss, batch = outcome.spec.curve, outcome.loss, outcome.sample.batch
    derivatives = curve.derivatives(outcome.fit.params, batch.x)
    rows = np.arange(0, len(batch.y), -(-len(batch.y) // _EXAMINED_ROWS))
    if loss.sets_variance:  # Nearly empty bins are far from normal.
        rows = rows[derivatives[0, rows] > 1]
    if len(rows) < len(derivatives) + 2:
        return
    x, y, f = batch.x[:, rows], batch.y[rows], derivatives[0, rows]
    miss = np.std(y - f)
    if not miss > _EXACT * np.abs(y).max():
        return
    weights = loss.weights(y, f, batch.weighted(np.ones(len(batch.y)))[rows])
    residuals, jacobian = (y - f) * weights, derivatives[1:, rows] * weights
    if isinstance(loss, Robust):
        residuals = np.clip(residuals, -2 * loss.scale, 2 * loss.scale)
    # Uneven noise looks like a pattern, so each test is made under the likeliest kind of noise.
    noise, evidence = np.ones_like(f), 0.0
    if not loss.sets_variance:
        noise, evidence = _likeliest_noise(x[0] if len(x) == 1 else f, f, residuals)
    kept = noise > _FAINT * noise.max()
    evened = _evened(residuals[kept], jacobian[:, kept], noise[kept])
    chances = [_chance(along, evened) for along in x[:, kept]]
    if chances and min(chances) < _FALSE_ALARM / len(chances):
        yield _pattern(curve.columns[np.argmin(chances)], miss / np.std(y))
    elif evidence > _CLEARLY_UNEVEN:
        yield note(
            "uneven_noise",
            "The residuals grow with the curve. For truer errors and bands, use loss='relative' or "
            "'poisson' (--loss), or give `sigma=`.",
        )


def _likeliest_noise(along: Array, f: Array, residuals: Array) -> tuple[Array, float]:
    """Each row's relative noise, and twice its gain in log-likelihood over even noise.

    It is judged by second differences, which a smooth misfit hardly touches.
    """
    order, size = np.argsort(along, kind="stable"), np.abs(f) / (np.abs(f).max() or 1.0)
    roughness = np.diff(residuals[order] / np.abs(residuals).max(), 2) ** 2
    noises = [(floor + size) ** power for floor, power in _GROWTHS]
    variances = np.array([np.convolve(noise[order] ** 2, [1, 4, 1], "valid") for noise in noises])
    deviances = np.sum(np.log(variances * (roughness / variances).mean(axis=1)[:, None]), axis=1)
    return noises[deviances.argmin()], deviances[0] - deviances.min()


def _evened(residuals: Array, jacobian: Array, noise: Array) -> _Evened:
    scaled = jacobian / noise
    sizes = np.abs(scaled).max(axis=1, keepdims=True)
    _, values, directions = np.linalg.svd(scaled / np.where(sizes > 0, sizes, 1), False)
    basis = directions[values > 1e-13 * values.max(initial=0)]
    left = residuals / np.abs(residuals).max() / noise
    return _Evened(left - basis @ left @ basis, basis)


def _chance(along: Array, evened: _Evened) -> float:
    """How likely noise is to look as orderly as this along a column."""
    if len(along) < len(evened.basis) + 3 or np.ptp(along) == 0:
        return 1.0
    residuals = evened.residuals
    serial = special.ndtr(-serial_scores(Batch.of(along[None], residuals, None), residuals)[0])
    return min(serial, smooth_chance(along, residuals, evened.basis))


def _pattern(column: str, share: float) -> Finding:
    along = f"The residuals follow a pattern along {quoted(column)}"
    if share < _SLIGHT:
        return note(
            "slight_pattern",
            f"{along}, though they are only {share:.2%} of the data's spread. The formula is close "
            "but not exact, so take the errors as lower limits.",
        )
    return warning(
        "residual_pattern",
        f"{along}: the formula misses part of the shape, or neighbouring rows share their noise, "
        "and the errors are too small. Look at the residuals (`report.write_page`), and add what is missing.",
    )
