"""A curve that may be following nothing but noise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from steadfit.core.findings import warning
from steadfit.core.types import Array
from steadfit.formula.checks.evidence import Evidence, Flag, flagged
from steadfit.formula.curves.curve import Curve
from steadfit.formula.inference.replicates import f_test
from steadfit.formula.inference.uncertainty import lengths
from steadfit.formula.search.structure import structure_of
from steadfit.formula.solvers.least_squares import covariance_roots
from steadfit.formula.solvers.residuals import Residuals

# A curve that leaves this share of the variance is doubted, unless chance is this unlikely to do
# as well. One whose place or frequency was searched for is doubted sooner.
_WEAK, _SURE = 0.5, 0.001
_WEAK_AFTER_SEARCH, _SURE_AFTER_SEARCH = 0.05, 0.02
# The different curves that a search can try for each row, by the role of a parameter.
_TRIES_A_ROW = {"position": 3, "frequency": 20, "modulation": 20}
_CLEAR_LEVEL = 20  # In variances: a constant this far from zero is itself a signal.
_REGULAR = 3  # How much the errors may grow on the way to a constant, if it is no special case.


def signal_flags(evidence: Evidence) -> Iterator[Flag]:
    curve, here = evidence.spec.curve, evidence.residuals
    if curve.is_linear or not curve.columns or evidence.random.any():
        return
    n_rows, (cost, _, constant_cost, _) = here.problem.batch.sizes, here.tamed_squares
    spare = n_rows - (evidence.fits.quality.n_rows - evidence.fits.quality.spare)
    left = cost / spare / (constant_cost / (n_rows - 1))
    weak = ((left > _WEAK_AFTER_SEARCH) & (spare > 0)) | (
        constant_cost <= here.working.rounding_cost
    )
    if not np.count_nonzero(weak):
        return
    weak &= (n_rows > 2) & ~evidence.cut_off
    chance = f_test(constant_cost - cost, np.maximum(n_rows - spare - 1, 1), cost, spare).p
    tries = _tries(curve, n_rows)
    sure = np.where(left > _WEAK, _SURE, np.where(tries > 1, _SURE_AFTER_SEARCH, np.inf))
    weak &= ~(chance * tries < sure) | (constant_cost <= here.working.rounding_cost)
    if len(groups := np.flatnonzero(weak)):
        weak[groups] = ~_is_a_sound_constant(here.take(groups))
    message = (
        "The curve fits hardly better than a constant, so its parameters may describe only noise. "
        "Look at the readings (`report.write_page`), and measure more rows or with less noise."
    )
    yield from flagged(weak, warning("no_signal", message))


def _tries(curve: Curve, n_rows: Array) -> Array:
    structure = structure_of(curve)
    kinds = {role.name: role.kind for role in (*structure.roles, *structure.frequencies)}
    tries = np.ones(len(n_rows))
    for name, kind in kinds.items():
        if kind in _TRIES_A_ROW and name not in structure.periods:
            tries *= _TRIES_A_ROW[kind] * n_rows
        elif kind == "unknown":
            tries *= np.sqrt(n_rows)
    return tries


def _is_a_sound_constant(here: Residuals) -> Array:
    """Whether the formula gives a constant with every parameter determined, as a·exp(0·x) does.

    A flat curve is then an answer like any other, and its errors hold.
    """
    working, (cost, mean, _, _) = here.working, here.squares
    batch, everything = working.batch, np.ones(here.params.shape, bool)
    flat = working.on(replace(batch, y=batch.per_row(mean))).solve(here.params, curvature=True)
    (fit, _), (level, inflation) = (
        covariance_roots(curvature, everything)
        for curvature in (here.bowl.curvature, flat.curvature)
    )
    regular = (lengths(level) < _REGULAR * lengths(fit)).all(axis=1) & (inflation < np.inf)
    height = batch.per_group(batch.weighted(batch.per_row(mean)) ** 2)
    reached = flat.cost <= 1e-6 * cost + working.rounding_cost
    return regular & reached & (height > _CLEAR_LEVEL * cost / batch.sizes)
