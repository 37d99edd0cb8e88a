"""Whether one fit's model is a special case of another's, however the two are written.

It is if the larger curve can be fitted exactly to the smaller one, on made-up rows and for more
than one value of the smaller one's parameters. So a saved model, which has no rows, can be judged.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from steadfit.core.errors import SteadfitError
from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.grouped_result import GroupedFit
from steadfit.formula.inference.covariance import lengths
from steadfit.formula.result import FormulaFit
from steadfit.formula.search.multistart import THOROUGH, search
from steadfit.formula.solvers.least_squares import LeastSquares

_ROWS, _ROWS_PER_PARAMETER = 30, 6
_EXACT = 1e-9  # A curve that misses by a smaller share of its size is the same curve.
_MOVE = 0.2  # The other values of the parameters differ from the fitted ones by up to this share.


class Restrictions(NamedTuple):
    """The contrasts (k, p) of a larger fit that a smaller one holds, and how far they are off."""

    contrasts: Array
    gaps: Array


def restrictions(smaller: FormulaFit, larger: FormulaFit) -> Restrictions | None:
    """Return what turns the larger fit's curves into the smaller's, or None if nothing does."""
    sides = [[one.left for one in fit.spec.equation.each] for fit in (smaller, larger)]
    if sides[0] != sides[1] or not {*smaller.by} <= {*larger.by}:
        return None
    if not {*smaller.spec.curve.columns} <= {*larger.spec.curve.columns, *larger.by}:
        return None
    first, second = _spans(smaller), _spans(larger)
    if any(first[name] != second[name] for name in first.keys() & second.keys()):
        return None  # A column was changed between the fits, and kept its name.
    try:
        with np.errstate(all="ignore"):
            return _restrictions(smaller, larger)
    except SteadfitError:  # A convolution, say, refuses made-up rows.
        return None


def _restrictions(smaller: FormulaFit, larger: FormulaFit) -> Restrictions | None:
    small, large, rng = smaller.spec.curve, larger.spec.curve, np.random.default_rng(0)
    fitted, held = (fit.fits.params[fit.fits.fitted.argmax()] for fit in (smaller, larger))
    errors = np.nan_to_num(smaller.fits.uncertainty.stderr[smaller.fits.fitted.argmax()])
    sizes = np.where(errors > 0, np.minimum(np.abs(fitted), 10 * errors), np.abs(fitted))
    named = [
        dict(zip(small.parameters, fitted, strict=True)).get(n, np.nan) for n in large.parameters
    ]
    starts = [np.where(np.isnan(named), held, named), held]
    moved = fitted + ~small.given * sizes * rng.uniform(-_MOVE, _MOVE, len(fitted))
    # The second pass stands for another group, which must do with the first one's shared values.
    passes, found = [(0, moved), (1, np.where(_varies(smaller), fitted, moved)), (0, fitted)], None
    for group, params in passes:
        params, frame = np.clip(params, small.lower, small.upper), _made_up(smaller, larger, group)
        derivatives = small.derivatives(params[None], _batch(smaller, frame))
        kept = np.asarray(np.isfinite(derivatives).all(axis=0))
        rows = replace(_batch(larger, frame), y=np.nan_to_num(derivatives[0])).reweighted(kept)
        problem = LeastSquares(large, rows)
        found = _exact_fit(problem, starts, ~_varies(larger) & (group > 0))
        if found is None or kept.mean() < 0.5:
            return None
        starts = [found]
    assert found is not None
    slopes = np.nan_to_num(large.derivatives(found[None], rows)[1:, kept])
    scale = np.where(lengths(slopes) > 0, lengths(slopes), 1)
    free = np.linalg.lstsq(slopes.T / scale, derivatives[1:, kept].T)[0]
    free /= np.where(lengths(free.T) > 0, lengths(free.T), 1)
    parted = _varies(larger) & ~large.among(small.named(_varies(smaller)))
    contrasts = np.vstack([linalg.null_space(free.T, 1e-6).T * scale, np.eye(len(scale))[parted]])
    return Restrictions(contrasts, contrasts @ (held - found))


def _exact_fit(problem: LeastSquares, starts: list[Array], held: Array) -> Array | None:
    """Return the parameters that fit the rows exactly, or None if none are found."""
    curve, groups = problem.curve, np.zeros(len(starts), np.intp)
    limit = max(_EXACT, 100 * curve.accuracy) ** 2 * np.sum(problem.batch.y**2)
    found = problem.solve(np.array(starts), groups, held=held, tolerance=0)
    if not (found.cost.min() <= limit or held.any() or curve.has_history):
        found = problem.solve(search(problem, 0, THOROUGH, starts[0]).params[:, 0], tolerance=0)
    return found.params[found.cost.argmin()] if found.cost.min() <= limit else None


def _made_up(smaller: FormulaFit, larger: FormulaFit, group: int) -> pd.DataFrame:
    """Return random rows of one group, within the fitted ranges and with every level."""
    count = _ROWS + _ROWS_PER_PARAMETER * len(larger.spec.start)
    rng, columns = np.random.default_rng(group), {}
    for fit in (smaller, larger):
        ranges = fit.fits.ranges[fit.fits.fitted]
        for name, (lows, highs) in zip(
            fit.spec.curve.columns, ranges.transpose(1, 2, 0), strict=True
        ):
            shares = rng.permutation(np.linspace(0, 1, count) ** 3)  # Doses crowd towards zero.
            columns[name] = lows.min() + shares * (highs.max() - lows.min())
    for one in (*smaller.spec.equation.treatments, *larger.spec.equation.treatments):
        columns[one.column] = rng.permutation(np.resize(one.levels, count))
    if isinstance(larger, GroupedFit):
        key = larger.keys.frame[larger.fits.fitted].iloc[-group]
        columns |= {name: np.full(count, value) for name, value in key.items()}
    return pd.DataFrame(columns, range(count))


def _batch(fit: FormulaFit, frame: pd.DataFrame) -> Batch:
    """Return the rows as a batch, once for each response."""
    count = len(fit.spec.each)
    rows = Batch.at(np.tile(fit.spec.inputs(frame).T, count))
    return replace(rows, responses=np.arange(count * 1.0).repeat(len(frame)) if count > 1 else None)


def _spans(fit: FormulaFit) -> dict[str, set[float | str]]:
    """Return each treatment's levels, and each other column's least and greatest fitted value."""
    ranges = fit.fits.ranges[fit.fits.fitted].transpose(1, 2, 0)
    pairs = zip(fit.spec.curve.columns, ranges, strict=True)
    variables = () if fit.spec.equation.processes else fit.spec.equation.variables
    spans = {name: {low.min(), high.max()} for name, (low, high) in pairs if name in variables}
    return spans | {one.column: {*one.levels} for one in fit.spec.equation.treatments}


def _varies(fit: FormulaFit) -> Array:
    """Return a mask (p,) of the parameters that differ from group to group."""
    return ~fit.roles.shared if isinstance(fit, GroupedFit) else fit.spec.curve.among(())
