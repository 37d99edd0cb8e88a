"""One fit, from prepared rows to parameters, errors and quality.

The search runs on a small sample, its best fits are compared on a larger one, and the winner is
refined on every row. A table of ordinary size is its own sample.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.chunks import Arrays, MemoryRows, Rows, concatenated, sample_indices
from steadfit.core.errors import SteadfitError
from steadfit.core.origin import place
from steadfit.core.parallel import Threads
from steadfit.core.text import counted, number, quoted
from steadfit.formula.curve import Batch, Curve
from steadfit.formula.descent import Descent, descend
from steadfit.formula.expression import Array
from steadfit.formula.levenberg import Status
from steadfit.formula.losses import SQUARED, Loss
from steadfit.formula.problem import Problem
from steadfit.formula.quality import Quality, add_up, quality_of, residual_variance
from steadfit.formula.refine import Objective, Point, refine
from steadfit.formula.solving import (
    STEP_LIMIT,
    Fits,
    choose,
    from_search,
    from_start,
    improves,
    reweight,
    total_cost,
    working_problem,
)
from steadfit.formula.specification import Specification
from steadfit.formula.symmetry import arrange
from steadfit.formula.uncertainty import Uncertainty

_SEARCH_ROWS = 2048  # Enough to show a curve's shape, and few enough to try thousands of starts.
SAMPLE_ROWS = 32_768  # For what is not a sum: rival fits, a robust scale, percentiles, profiles.
_CONTENDER = 1.5  # A fit that costs more than this times the best on the small sample is dropped.
_FINAL_STEPS = 100


@dataclass(frozen=True)
class Fit:
    """What a model keeps of its fit."""

    params: Array
    uncertainty: Uncertainty
    quality: Quality
    ranges: Array  # (columns, 2): the least and greatest value of each


@dataclass(frozen=True)
class Outcome:
    """A fit, with the evidence that its findings are drawn from."""

    fit: Fit
    spec: Specification
    point: Point
    #: The sample, with the rows' own weights, and the loss with its scale set.
    sample: Problem
    loss: Loss
    #: Parameters that the curve's slope does not depend on.
    inert: Array
    route: "Route"


class Route(NamedTuple):
    """How the parameters were reached."""

    params: Array
    #: Other minima, shape (k, p).
    others: Array
    ran_out: bool = False
    start_failed: bool = False
    descent: Descent | None = None

    @property
    def finished(self) -> bool:
        """Whether the solver stopped of its own accord, so that the fit can be judged."""
        return not self.ran_out and (self.descent is None or self.descent.stop == "converged")


def fit_rows(
    spec: Specification, rows: Rows, head: pd.DataFrame, seed: int, threads: Threads
) -> Outcome:
    """`head` is the start of the table, which says where a row came from."""
    # A function that can only be called may need all its rows at once, as a convolution does.
    whole = spec.curve.expression is None and isinstance(rows, MemoryRows)
    chunk = rows.sample(rows.n_rows if whole else SAMPLE_ROWS, seed)
    extremes = rows.sum(_extreme_rows, _merge_extremes)
    spec = replace(spec, curve=spec.curve.informed_by(chunk[0].T, spec.start))
    curve, is_sample = spec.curve, len(chunk[1]) < rows.n_rows
    sample = _problem(curve, concatenated([chunk, extremes]) if is_sample else chunk, threads)
    if spec.solver.name == "lm":
        small = sample
        if rows.n_rows > _SEARCH_ROWS and not whole:
            kept = sample_indices(len(chunk[1]), _SEARCH_ROWS, seed)
            small = _problem(
                curve, concatenated([tuple(a[kept] for a in chunk), extremes]), threads
            )
        route = _solve(spec, small, sample, seed)
    else:
        descent = descend(Objective(rows, curve, spec.loss), spec)
        route = Route(descent.params, np.empty((0, len(spec.start))), descent=descent)
    with np.errstate(all="ignore"):
        loss = spec.loss.rescaled(sample.batch, sample.fitted(route.params), len(route.params))
    by_products = (
        is_sample and Objective(MemoryRows(chunk), curve, loss).at(route.params).well_conditioned
    )
    objective = Objective(rows, curve, loss, by_products)
    if route.descent or route.ran_out:
        point = objective.at(route.params)
    else:
        point, finished = refine(objective, route.params, _FINAL_STEPS)
        route = route._replace(ran_out=not finished)
    if point.cost == np.inf:
        raise _undefined(spec, concatenated([chunk, extremes]), route.params, head)
    inert = inert_parameters(point, sample)
    uncertainty = Uncertainty.at(point, inert | point.at_bound)
    totals = add_up(rows, spec, loss, point.params, float(chunk[1].mean()))
    size = {"n_rows": rows.n_rows, "rank": uncertainty.rank}
    if not spec.variance_known:
        variance = residual_variance(totals, loss, **size)
        uncertainty = uncertainty.estimated(variance, rows.n_rows - uncertainty.rank)
    quality = quality_of(totals, spec, loss, sample.batch, point.params, cost=point.cost, **size)
    ranges = np.array([(values.min(), values.max()) for values in extremes[0].T]).reshape(-1, 2)
    fit = Fit(point.params, uncertainty, quality, ranges)
    return Outcome(fit, spec, point, sample, loss, inert, route)


def _problem(curve: Curve, chunk: Arrays, threads: Threads) -> Problem:
    x, y, weight, _ = chunk
    # The user's own function is not known to be safe on several threads.
    return Problem(curve, Batch.of(x.T, y, weight), threads if curve.expression else None)


def _extreme_rows(*chunk: Array) -> Arrays:
    """The rows where a column is least or greatest. A start must be defined there too."""
    x = chunk[0]
    rows = np.unique([x.argmin(axis=0), x.argmax(axis=0)]) if len(x) else np.empty(0, np.intp)
    return tuple(array[rows] for array in chunk)


def _merge_extremes(first: Arrays, second: Arrays) -> Arrays:
    return _extreme_rows(*concatenated([first, second]))


def _solve(spec: Specification, small: Problem, sample: Problem, seed: int) -> Route:
    """Try the user's start, search, and keep the better."""
    curve, loss, start, solver = spec.curve, spec.loss, spec.start, spec.solver
    if curve.linear.all() and loss == SQUARED:
        return Route(np.clip(0.0, curve.lower, curve.upper), np.empty((0, len(start))))
    given = np.isfinite(start[~curve.linear])
    fits = own = None
    if not solver.search or (given.all() and np.isfinite(start).any()):
        fits = own = _promoted(
            from_start(small, loss, start, solver.max_steps or STEP_LIMIT), small, sample, spec
        )
    start_failed = False
    if solver.search:
        fits = _promoted(from_search(small, loss, seed, hint=start), small, sample, spec)
        if own is not None:
            better = improves(sample, loss, fits.params, own.params)
            fits, start_failed = choose(better, fits, own), bool(better[0])
    assert fits is not None
    working = working_problem(sample, loss, fits.params)
    params = arrange(
        working, fits.params, total_cost(working, SQUARED, working.fitted(fits.params)), start
    )
    others = fits.others[0][np.isfinite(fits.others[0]).all(axis=1)]
    ran_out = solver.max_steps is not None and fits.status[0] == Status.STEP_LIMIT
    return Route(params[0], others, ran_out, start_failed)


def _promoted(fits: Fits, small: Problem, sample: Problem, spec: Specification) -> Fits:
    """The best of the small sample's fits, as the larger sample judges them."""
    if small is sample or fits.status[0] == Status.INVALID:
        return fits
    starts = np.vstack([fits.params, fits.others[0]])
    costs = (
        working_problem(small, spec.loss, fits.params)
        .solve(starts, project=False, max_steps=0)
        .cost
    )
    starts = starts[costs <= _CONTENDER * costs[0]]
    working = working_problem(sample, spec.loss, fits.params)
    solved = working.solve(starts, max_steps=min(spec.solver.max_steps or STEP_LIMIT, _FINAL_STEPS))
    order = solved.cost.argsort()
    best = Fits(solved.params[order[:1]], solved.status[order[:1]], solved.params[None, order[1:]])
    return reweight(sample, spec.loss, best)


def inert_parameters(point: Point, sample: Problem) -> Array:
    """Parameters whose column of the Jacobian is zero, or is only rounding error."""
    inert = ~(np.abs(point.factor) > np.finfo(float).tiny).any(axis=0)
    faint = (point.scale * point.params) ** 2 < 100 * point.rounding
    fitted = sample.fitted(point.params)
    for index in np.flatnonzero(faint & ~inert & ~point.curve.linear):
        # A parameter that is nearly zero also looks faint, so try a real change.
        moved = point.params.copy()
        moved[index] += max(abs(moved[index]), 1.0) / 2
        inert[index] = np.allclose(sample.fitted(moved), fitted, 1e-13, 0)
    return inert


def _undefined(
    spec: Specification, chunk: Arrays, params: Array, head: pd.DataFrame
) -> SteadfitError:
    """The refusal of a formula that is not finite, naming a row where it is not."""
    x, y, weight, labels = chunk
    with np.errstate(all="ignore"):
        f = spec.curve.values(params, x.T)
        bad = ~np.isfinite(f) | ~np.isfinite(spec.loss.cost(y, f, weight))
    searched = spec.solver.search and spec.solver.name == "lm"
    where = ""
    if bad.any():
        first = bad.argmax()
        cells = zip(spec.curve.columns, x[first], strict=True)
        values = "".join(f", {name} = {number(value)}" for name, value in cells)
        where = f" (first at {place(head, labels[first])}{values})"
    advice = "Check it for a logarithm, root or division that the data does not allow"
    if not searched:
        advice = "Give another start= (--start), or let solver='lm' search for one"
    kind = (
        "finite" if spec.loss == SQUARED else f"finite, as loss={quoted(spec.loss.name)} needs it,"
    )
    return SteadfitError(
        f"The formula is not {kind} on every row {'for any parameters tried' if searched else 'at the start'}"
        f"{where}. {advice}, or leave out such rows (--where)."
    )


def require_enough_rows(spec: Specification, n_rows: int) -> None:
    needed = len(spec.curve.parameters)
    if n_rows < needed:
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit, but the table has only "
            f"{counted(n_rows, 'usable row')}. Give more rows, or fix some with fixed= (--fixed)."
        )
