"""One fit, from prepared rows to parameters, errors and quality.

The search runs on a small sample, its best fits are compared on a larger one, and the winner is
refined on every row.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.core.compute.threads import Threads
from steadfit.core.data.chunks import Arrays, MemoryRows, Rows
from steadfit.core.data.origin import place
from steadfit.core.errors import SteadfitError
from steadfit.core.text import counted, number, quoted
from steadfit.core.types import Array
from steadfit.formula.inference.goodness import Quality, add_up, quality_of, residual_variance
from steadfit.formula.inference.uncertainty import Uncertainty
from steadfit.formula.noise.losses import Loss
from steadfit.formula.search.samples import Samples
from steadfit.formula.search.strategy import Route, find_route
from steadfit.formula.solvers.descent import descend
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.streamed_lm import Objective, Point, refine
from steadfit.formula.specification import Specification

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
    route: Route


@np.errstate(all="ignore")
def fit_rows(
    spec: Specification, rows: Rows, head: pd.DataFrame, seed: int, threads: Threads
) -> Outcome:
    """`head` is the start of the table, which says where a row came from."""
    # A function that can only be called may need all its rows at once, as a convolution does.
    whole = spec.curve.expression is None and isinstance(rows, MemoryRows)
    samples = Samples.of(rows, seed, whole)
    spec = replace(spec, curve=spec.curve.informed_by(samples.small[0].T, spec.start))
    small, sample = samples.problems(spec.curve, threads)
    if spec.solver.name == "lm":
        route = find_route(spec, small, sample, seed)
    else:
        descent = descend(Objective(rows, spec.curve, spec.loss), spec)
        route = Route(descent.params, np.empty((0, len(spec.start))), descent=descent)
    loss = spec.loss.rescaled(sample.batch, sample.fitted(route.params), len(route.params))
    point, route = _on_every_row(Objective(rows, spec.curve, loss), samples, route, spec.start)
    if point.cost == np.inf:
        raise _undefined(spec, samples.large, route.params, head)
    inert = inert_parameters(point, sample)
    uncertainty = Uncertainty.at(point, inert | point.at_bound)
    totals = add_up(rows, spec, loss, point.params, float(sample.batch.y.mean()))
    size = {"n_rows": rows.n_rows, "rank": uncertainty.rank}
    if not spec.variance_known:
        variance = residual_variance(totals, loss, **size)
        # Residuals of exactly zero show only that the noise is below rounding.
        variance = max(variance, point.rounding / rows.n_rows) or np.nan
        uncertainty = uncertainty.estimated(variance, rows.n_rows - uncertainty.rank)
    quality = quality_of(totals, spec, loss, sample.batch, point.params, cost=point.cost, **size)
    fit = Fit(point.params, uncertainty, quality, samples.ranges)
    return Outcome(fit, spec, point, sample, loss, inert, route)


def _on_every_row(
    objective: Objective, samples: Samples, route: Route, start: Array
) -> tuple[Point, Route]:
    """Refine the samples' fit on the whole table."""
    if route.descent or route.ran_out:
        return objective.at(route.params), route
    is_sampled = objective.rows.n_rows > len(samples.large[0])
    on_sample = replace(objective, rows=MemoryRows(samples.small))
    quick = replace(
        objective, by_products=is_sampled and on_sample.at(route.params).well_conditioned
    )
    point, finished = refine(quick, route.params, _FINAL_STEPS)
    # The start may know of a feature that is too narrow for any sample to show.
    if is_sampled and np.isfinite(start).all() and quick.at(start).cost < point.cost:
        point, finished = refine(objective, start, _FINAL_STEPS)
        route = route._replace(start_failed=False)
    return point, route._replace(ran_out=not finished)


@np.errstate(all="ignore")
def inert_parameters(point: Point, sample: Problem) -> Array:
    """Parameters whose column of the Jacobian is zero, or is only rounding error."""
    inert = np.abs(point.factor).max(axis=0, initial=0) <= np.finfo(float).tiny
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
    f = spec.curve.values(params, x.T)
    defined = np.isfinite(f)
    bad = np.flatnonzero(~(defined & np.isfinite(spec.loss.cost(y, f, weight))))
    fault, where = "is not finite", ""
    if len(bad):
        cells = zip(spec.curve.columns, x[bad[0]], strict=True)
        values = "".join(f", {name} = {number(value)}" for name, value in cells)
        where = f" (first at {place(head, labels[bad[0]])}{values})"
        if defined[bad[0]]:
            fault = f"does not give a finite cost under loss={quoted(spec.loss.name)}"
    when, advice = "at the start", "Give another `start=`, or let solver='lm' search"
    if spec.solver.search and spec.solver.name == "lm":
        when = "for any parameters tried"
        advice = "Look for a logarithm, root or division that the data does not allow"
    return SteadfitError(
        f"The formula {fault} on every row {when}{where}. {advice}, or leave out such rows "
        "(`DataFrame.query`)."
    )


def require_enough_rows(spec: Specification, n_rows: int) -> None:
    needed = len(spec.curve.parameters)
    if n_rows < needed:
        raise SteadfitError(
            f"The formula has {counted(needed, 'parameter')} to fit, but the table has only "
            f"{counted(n_rows, 'usable row')}. Give more rows, or fix some with `fixed=`."
        )
