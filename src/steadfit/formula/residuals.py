"""Findings about what a fit leaves over: a pattern, or noise that grows with the curve."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from steadfit.core.findings import Finding, note, warning
from steadfit.core.text import quoted
from steadfit.formula.curve import Batch
from steadfit.formula.expression import Array
from steadfit.formula.fitting import Outcome
from steadfit.formula.losses import Robust
from steadfit.formula.patterns import growth_score, serial_scores, smooth_chance

_FALSE_ALARM = 0.003  # Of each test, so that together they rarely ring in vain.
_SLIGHT = 0.005  # Of the data's spread: residuals below this matter little, whatever their shape.
_EXACT = 1e-9  # Of the data's size: residuals below this are rounding error.
_EXAMINED_ROWS = 4096  # More would find patterns too faint to matter.
_MOST_SMOOTH_TESTS = 20  # Each costs a decomposition of the Jacobian.


def residual_findings(outcome: Outcome) -> Iterator[Finding]:
    curve, loss, batch = outcome.spec.curve, outcome.loss, outcome.sample.batch
    rows = slice(None, None, -(-len(batch.y) // _EXAMINED_ROWS))
    derivatives = curve.derivatives(outcome.fit.params, batch.x)[:, rows]
    x, y, f = batch.x[:, rows], batch.y[rows], derivatives[0]
    miss = np.std(y - f)
    if outcome.fit.quality.dof < 3 or not miss > _EXACT * np.abs(y).max():
        return
    weights = loss.weights(y, f, batch.weighted(np.ones(len(batch.y)))[rows])
    residuals = (y - f) * weights
    uneven = not loss.sets_variance and special.ndtr(-growth_score(f, residuals)) < _FALSE_ALARM
    if isinstance(loss, Robust):
        residuals = np.clip(residuals, -2 * loss.scale, 2 * loss.scale)
    if loss.sets_variance:  # Nearly empty bins are far from normal.
        x, residuals, derivatives, weights = (
            values[..., f > 1] for values in (x, residuals, derivatives, weights)
        )
    jacobian = None if uneven or len(x) > _MOST_SMOOTH_TESTS else derivatives[1:] * weights
    # Signs keep the test honest where the noise is uneven.
    chances = [_chance(along, np.sign(residuals) if uneven else residuals, jacobian) for along in x]
    if chances and min(chances) < _FALSE_ALARM / len(chances):
        along = f"The residuals follow a pattern along {quoted(curve.columns[np.argmin(chances)])}"
        if miss < _SLIGHT * np.std(y):
            yield note(
                "slight_pattern",
                f"{along}, though they are only {miss / np.std(y):.2%} of the data's spread. The "
                "formula is close but not exact, so take the errors as lower limits.",
            )
        else:
            yield warning(
                "residual_pattern",
                f"{along}: the formula misses part of the shape, or neighbouring rows share their "
                "noise, and the errors are too small. Look at the residuals (--report), and add "
                "what is missing.",
            )
    elif uneven:
        yield note(
            "uneven_noise",
            "The residuals grow with the curve. For truer errors and bands, use loss='relative' or "
            "'poisson' (--loss), or give sigma= (--sigma).",
        )


def _chance(along: Array, residuals: Array, jacobian: Array | None) -> float:
    """How likely noise is to look as orderly as this along a column."""
    if len(along) < 3 or np.ptp(along) == 0:
        return 1.0
    serial = special.ndtr(-serial_scores(Batch.of(along[None], residuals, None), residuals)[0])
    return min(serial, 1.0 if jacobian is None else smooth_chance(along, residuals, jacobian))
