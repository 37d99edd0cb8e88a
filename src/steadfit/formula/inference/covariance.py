"""The parameters' errors in every group at once.

A well-conditioned group needs only its sums of products. Any other is handed to the calculation
of a single fit, which works from the Jacobian itself and tells what the data cannot determine.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadfit.core.data.chunks import MemoryRows
from steadfit.core.types import Array
from steadfit.formula.fitting import inert_parameters
from steadfit.formula.groups.kernels import inverse_roots
from steadfit.formula.groups.shared import schur_complements
from steadfit.formula.inference.uncertainty import Uncertainty
from steadfit.formula.noise.losses import SQUARED
from steadfit.formula.solvers.least_squares import Problem
from steadfit.formula.solvers.streamed_lm import Objective, refine

_LEAST_EIGENVALUE = 1e-13  # Of a scaled sum of products. A smaller one is rounding error.
_MOST_INFLATION = 1e7  # Of a variance by correlation. Beyond it, products lose digits that matter.
_POLISHING_STEPS = 5


class Errors(NamedTuple):
    """For weighted residuals of variance 1, each group's covariance is root·rootᵀ."""

    params: Array  # (groups, p), polished where the products were not exact enough
    root: Array  # (groups, p, p)
    rank: Array  # (groups,)
    confounded: Array  # (groups, p)
    inert: Array  # (groups, p)
    at_bound: Array  # (groups, p)


def errors_at(working: Problem, params: Array, shared: Array, polish: Array) -> Errors:
    """`polish` marks the groups whose parameters may still be moved."""
    curve, (count, size) = working.curve, params.shape
    everything = np.ones(size, bool)
    curvature = working.solve(
        params, np.arange(count), project=False, held=everything, max_steps=1, curvature=True
    ).curvature
    defined = np.isfinite(curvature).all(axis=(1, 2))
    curvature[~defined] = 0
    at_bound = (params <= curve.lower) | (params >= curve.upper)
    others = _from_other_groups(curvature, shared, ~at_bound)
    curvature = np.add(curvature, others, order="C")
    diagonal = np.diagonal(curvature, axis1=1, axis2=2)
    inert = ~(diagonal > np.finfo(float).tiny)
    faint = ~curve.linear & (diagonal * params**2 < working.rounding_cost[:, None])
    free, root, inflation = ~(inert | at_bound), np.zeros(curvature.shape), np.empty(count)
    inverse_roots(curvature, np.ascontiguousarray(free), root, inflation)
    errors = Errors(params.copy(), root, free.sum(axis=1), np.zeros_like(inert), inert, at_bound)
    for group in np.flatnonzero(defined & ((inflation > _MOST_INFLATION) | faint.any(axis=1))):
        alone = working.take(np.array([group]))
        exact = _exact(alone, params[group], others[group], _POLISHING_STEPS * polish[group])
        for field, value in zip(errors, exact, strict=True):
            field[group] = value
    return errors


def _from_other_groups(curvature: Array, shared: Array, free: Array) -> Array:
    """What the rest say of the shared parameters. It makes a group's covariance the joint one."""
    others = np.zeros_like(curvature)
    if shared.any():
        reduced, _ = schur_complements(curvature, shared, free)
        positions = np.flatnonzero(shared)
        others[:, positions[:, None], positions] = reduced.sum(axis=0) - reduced
    return others


def _exact(alone: Problem, params: Array, others: Array, steps: int) -> Errors:
    batch, size = alone.batch, len(params)
    rows = MemoryRows((batch.x.T, batch.y, batch.weighted(np.ones_like(batch.y)), batch.y))
    point, _ = refine(Objective(rows, alone.curve, SQUARED), params, steps)
    informed = np.diag(others) > 0
    inert = inert_parameters(point, alone) & ~informed
    if informed.any():
        scale = np.sqrt(np.where(informed, np.diag(others), 1))
        values, vectors = np.linalg.eigh(others / scale / scale[:, None])
        prior = (
            np.sqrt(np.where(values > _LEAST_EIGENVALUE, values, 0))[:, None] * vectors.T * scale
        )
        point = replace(point, factor=np.vstack([point.factor, prior * informed]))
    found = Uncertainty.at(point, inert | point.at_bound)
    root = np.pad(found.root, [(0, 0), (0, size - found.rank)])
    return Errors(point.params, root, np.array(found.rank), found.confounded, inert, point.at_bound)
