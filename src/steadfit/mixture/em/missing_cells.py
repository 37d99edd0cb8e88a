"""The compiled E-step for missing values: empty cells are marginalised, not filled in.

With P a component's precision, M a row's empty cells and O the others, the empty cells have the
conditional mean -inv(P_MM) P_MO d_O about the component's mean, and the covariance inv(P_MM). The
density of the observed cells is the full density at that mean, divided by the conditional density
at its peak. So only a matrix the size of M is factored (Ghahramani and Jordan, 1994).
"""

import math
from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inner, kernel
from steadfit.core.types import Array
from steadfit.mixture.em.packed import Packed, Sums, inlined

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@inner
def _scratch(d: int) -> tuple[Array, ...]:
    """Allocate the work arrays for conditioning one row of d columns on its observed cells."""
    return np.empty(d), np.empty(d, np.intp), np.empty(d), np.empty((d + 1, d))


@inlined
def _standardise(x: Array, row: int, model: Packed, u: Array, empty: Array) -> int:
    """Fill `u` with the standardised row, list its empty cells, and return their number."""
    count = 0
    for j in range(len(u)):
        u[j] = (np.float64(x[row, model.columns[j]]) - model.shift[j]) * model.scale[j]
        if np.isnan(u[j]):
            empty[count] = j
            count += 1
    return count


@inlined
def _gauss_jordan_inverse(precisions: Array, c: int, empty: Array, m: int, out: Array) -> float:
    """Put inv(P_MM) in `out` by Gauss-Jordan sweeps, and return log det P_MM."""
    for a in range(m):
        for b in range(m):
            out[a, b] = precisions[c, empty[a], empty[b]]
    log_det = 0.0
    for p in range(m):
        pivot = max(out[p, p], 1e-15 * precisions[c, empty[p], empty[p]])
        log_det += math.log(pivot)
        out[p, p] = 1.0
        for b in range(m):
            out[p, b] /= pivot
        for a in range(m):
            if a != p:
                ratio, out[a, p] = out[a, p], 0.0
                for b in range(m):
                    out[a, b] -= ratio * out[p, b]
    return log_det


@inlined
def _condition_on_observed(
    model: Packed, precisions: Array, c: int, m: int, scratch: tuple[Array, ...]
) -> tuple[float, float]:
    """Condition component c on the observed cells of a row that has m empty cells.

    `scratch` gets the row's expected deviation from the mean, and the empty cells' conditional
    covariance. Return the log joint density and the squared distance of the observed cells.
    """
    u, empty, deviation, covariance = scratch
    d = len(u)
    for j in range(d):
        deviation[j] = 0.0 if np.isnan(u[j]) else u[j] - model.means[c, j]
    distance = log_det = 0.0
    if model.factors.shape[1] == 1:
        for a in range(m):
            covariance[a, a] = 1 / model.factors[c, 0, empty[a]] ** 2
            log_det -= math.log(covariance[a, a])
        for j in range(d):
            distance += (model.factors[c, 0, j] * deviation[j]) ** 2
    else:
        log_det = _gauss_jordan_inverse(precisions, c, empty, m, covariance)
        for a in range(m):  # The last row of `covariance` is spare, and takes P_MO d_O.
            covariance[d, a] = 0.0
            for j in range(d):
                covariance[d, a] += precisions[c, empty[a], j] * deviation[j]
        for a in range(m):
            for b in range(m):
                deviation[empty[a]] -= covariance[a, b] * covariance[d, b]
        for i in range(d):
            z = 0.0
            for j in range(i + 1):
                z += model.factors[c, i, j] * deviation[j]
            distance += z * z
    distance = distance if distance < model.largest else model.largest
    return model.constants[c] + m * _LOG_ROOT_TWO_PI - 0.5 * (log_det + distance), distance


@kernel
def log_joints(
    x: Array, packed: tuple[Any, ...], precisions: Array, joints: Array, distances: Array
) -> None:
    """Fill in the log joint densities and squared distances (n, k) of the rows' observed cells."""
    model = Packed(*packed)
    k, d = model.offsets.shape
    scratch = _scratch(d)
    for row in range(len(x)):
        m = _standardise(x, row, model, scratch[0], scratch[1])
        for c in range(k):
            joint, distance = _condition_on_observed(model, precisions, c, m, scratch)
            joints[row, c], distances[row, c] = joint, distance


@kernel
def add_moments(
    x: Array, resp: Array, t_weights: Array, packed: tuple[Any, ...], precisions: Array, sums: Sums
) -> None:
    """Add the expected moments of incomplete rows to `sums`, weighted by `resp` (n, k).

    An empty cell adds its conditional mean and covariance. A Student's t component downweights its
    far rows by the factors `t_weights` (n, k).
    """
    model = Packed(*packed)
    _, _, masses, first, second = sums
    k, d = model.offsets.shape
    u, empty, deviation, covariance = scratch = _scratch(d)
    dense, correlated = second.shape[1] > 1, model.factors.shape[1] > 1
    for row in range(len(x)):
        m = _standardise(x, row, model, u, empty)
        for c in range(k):
            share = resp[row, c]
            if share == 0:
                continue
            _condition_on_observed(model, precisions, c, m, scratch)
            masses[c] += share * t_weights[row, c]
            for i in range(d):
                weighted = share * t_weights[row, c] * deviation[i]
                first[c, i] += weighted
                for j in range(0 if dense else i, i + 1):
                    second[c, i if dense else 0, j] += weighted * deviation[j]
            for a in range(m):
                for b in range(0 if dense and correlated else a, a + 1):
                    second[c, empty[a] if dense else 0, empty[b]] += share * covariance[a, b]
