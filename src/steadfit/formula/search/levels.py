"""Starts for a formula with treatments, from searches of the plain formula at each level.

Random draws would have to get every level right at once. But once the common parameters are held,
the levels are separate small problems, which the search solves side by side as it does groups.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.curves.curve import Curve
from steadfit.formula.search.equivalents import Equivalents
from steadfit.formula.solvers.least_squares import LeastSquares, Solutions
from steadfit.formula.solvers.records import replace_groups

_PASSES = 3  # Each may move a level to another minimum, which then moves the common values.
_STEPS, _TOLERANCE, _PROGRESS = 40, 1e-8, 1e-4  # These are the multistart's, enough to rank fits.


def level_starts(
    problem: LeastSquares, search: Callable[[LeastSquares, Array], Array], hint: Array
) -> Array:
    """Return a local minimum (groups, p) for each group, or its `hint` if none is finite.

    `search` gives the best parameters of a problem's groups from their hints.
    """
    curve, batch = problem.curve, problem.batch
    assert curve.plain is not None
    plain, held = curve.plain
    hint = np.full((len(batch), len(curve.parameters)), hint)
    cells, rows = batch.split([curve.columns.index(one.column) for one in curve.treatments])
    owners = batch.row_groups[rows[cells.edges[:-1]]]
    places = _places(curve, plain, cells)
    is_known = places >= 0

    def of_cells(params: Array) -> Array:
        return np.where(is_known, params[owners[:, None], places], np.nan)

    def fit(own: Curve, rows: Batch, hints: Array) -> list[Array]:
        """Return the best parameters, and then those with two like terms exchanged."""
        part = LeastSquares(own, rows, problem.threads, problem.deadline)
        found, equivalents = search(part, hints), Equivalents(part, hints)
        found = equivalents.canonicalise(found, cost := part.measure(found).cost)
        others = () if own is held else equivalents.alternatives(found, cost)
        return [found, *(replace_groups(at, found, new) for _, at, new in others if len(at))]

    def joined(found: Array) -> Solutions:
        """Return the minimum nearest the medians of the cells' values."""
        slots = (owners[:, None] * hint.shape[1] + places)[is_known]
        medians = pd.Series(found[is_known]).groupby(slots).quantile(0.5, interpolation="lower")
        start = np.nan_to_num(hint, nan=1.0)
        start.flat[medians.index] = medians.to_numpy()
        return problem.solve(start, max_steps=_STEPS, tolerance=_TOLERANCE, explores=True)

    cells, hints = replace(cells, starts=None), of_cells(hint)
    starts = fit(plain, cells, hints) + [hints] * bool(np.isfinite(hints[:, ~plain.linear]).all())
    if not plain.has_history:  # Rate equations cannot pool experiments that differ in their inputs.
        first = np.diff(owners, prepend=-1) > 0
        starts += [own[owners] for own in fit(plain, replace(batch, starts=None), hints[first])[:1]]
    fits = list(map(joined, starts))
    for _ in range(_PASSES * held.given.any()):
        best = _best(fits)
        start = np.nan_to_num(of_cells(best.params), nan=1.0)
        fits.append(joined(*fit(held, replace(cells, starts=start), start)))
        if not (fits[-1].cost < best.cost * (1 - _PROGRESS)).any():
            break
    best = _best(fits)
    return np.where(np.isfinite(best.cost)[:, None], best.params, hint)


def _best(fits: list[Solutions]) -> Solutions:
    """Return each group's fit of least cost, or an earlier one that is as good."""
    costs, params = np.array([one.cost for one in fits]), np.array([one.params for one in fits])
    chosen = (costs <= costs.min(axis=0) * (1 + _PROGRESS)).argmax(axis=0), range(costs.shape[1])
    return fits[0]._replace(params=params[chosen], cost=costs[chosen])


def _places(curve: Curve, plain: Curve, cells: Batch) -> Array:
    """Return the position in `curve` of each cell's plain parameters, or −1 if it is not free."""
    names = np.tile(np.array(plain.parameters, object), (len(cells), 1))
    for one in curve.treatments:
        levels = one.decode(cells.x[curve.columns.index(one.column), cells.edges[:-1]])
        for name in set(one.parameters) & set(plain.parameters):
            names[:, plain.parameters.index(name)] = [f"{name}[{level}]" for level in levels]
    return pd.Index(curve.parameters).get_indexer(names.ravel()).reshape(names.shape)
