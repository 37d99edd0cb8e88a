"""The compiled parts of the E-step, which computes each row's membership probabilities.

Rows are standardised and transposed, so that SIMD vectors run along the rows however few the
columns are. A *strip* is a few vectors of rows, and `at` is its offset in the scratch arrays.
"""

from typing import Any

import numpy as np

from steadfit.core.compute.compiling import optimise_for_size, spliced
from steadfit.core.compute.simd import (
    VECTOR_BYTES,
    filled,
    if_less,
    lanes_in,
    lanes_less,
    pair_down,
    prefetch,
    store,
    strip,
    vector_down,
)
from steadfit.core.compute.simd_math import log, quick_exp
from steadfit.core.types import Array
from steadfit.mixture.em.packed import Packed, inlined

_CACHE_LINE = 64


@inlined
def standardise_rows(
    x: Array, start: int, count: int, padded: int, model: Packed, by_column: Array
) -> None:
    """Standardise `count` rows into `by_column`, with zeros after them up to `padded`."""
    optimise_for_size()
    columns, shift, scale = model.columns, model.shift, model.scale
    lanes, d, j = lanes_in(by_column), len(columns), 0
    whole = count & -lanes
    while j < d:
        if j + 1 < d and columns[j + 1] == columns[j] + 1:
            source, shifts, scales = columns[j], (shift[j], shift[j + 1]), (scale[j], scale[j + 1])
            for i in range(0, whole, lanes):
                left, right = pair_down(x, start + i, source)
                store(by_column, j, i, (left - shifts[0]) * scales[0])
                store(by_column, j + 1, i, (right - shifts[1]) * scales[1])
            j += 2
        else:
            source, own_shift, own_scale = columns[j], shift[j], scale[j]
            for i in range(0, whole, lanes):
                store(by_column, j, i, (vector_down(x, start + i, source) - own_shift) * own_scale)
            j += 1
    for i in range(whole, padded):
        for j in range(d):
            by_column[j, i] = (x[start + i, columns[j]] - shift[j]) * scale[j] if i < count else 0.0


@spliced
def prefetch_rows(x: Array, start: int, count: int) -> None:
    """Prefetch `count` rows into the cache, while earlier rows are being worked on."""
    for cell in range(0, count * x.shape[1], _CACHE_LINE * lanes_in(x) // VECTOR_BYTES):
        prefetch(x, start, cell)


@inlined  # Compiled apart from `log_joints`, so that its loop is still unrolled.
def _diagonal_mahalanobis(by_column: Array, at: int, model: Packed, out: Array) -> None:
    """Write a strip's squared Mahalanobis distances from components of diagonal covariance."""
    k, d = model.offsets.shape
    for c in range(k):
        total = filled(strip(by_column, 0, 0), model.quantisation_terms[c])
        for j in range(d):
            z = strip(by_column, j, at) * model.factors[c, 0, j] + model.offsets[c, j]
            total += z * z
        store(out, c, at, total)


@spliced
def _full_mahalanobis(by_column: Array, at: int, model: Packed, out: Array) -> None:
    """Write squared Mahalanobis distances by a triangular product, two of its rows at a time."""
    k, d = model.offsets.shape
    like, factors, offsets = strip(by_column, 0, 0), model.factors, model.offsets
    for c in range(k):
        total = filled(like, model.quantisation_terms[c])
        if d & 1:
            z = strip(by_column, 0, at) * factors[c, 0, 0] + offsets[c, 0]
            total += z * z
        for i in range(d & 1, d, 2):
            upper, lower = np.uintp(i), np.uintp(i + 1)
            z0 = filled(like, offsets[c, upper])
            z1 = strip(by_column, lower, at) * factors[c, lower, lower] + offsets[c, lower]
            for j in range(lower):
                u = strip(by_column, j, at)
                z0 += u * factors[c, upper, j]
                z1 += u * factors[c, lower, j]
            total = total + z0 * z0 + z1 * z1
        store(out, c, at, total)


@inlined
def log_joints(
    by_column: Array,
    at: int,
    model: Packed,
    extra_logs: Array,
    row: int,
    distances: Array,
    joint: Array,
) -> tuple[Any, Any]:
    """Fill `joint` with log(weight·density) for each component and each row of a strip.

    Return each row's greatest log joint and least squared distance, which is NaN if the row has an
    empty cell. `row` is the strip's offset in `extra_logs`.
    """
    optimise_for_size()
    if model.factors.shape[1] == 1:
        _diagonal_mahalanobis(by_column, at, model, distances)
    else:
        _full_mahalanobis(by_column, at, model, distances)
    nearest = filled(strip(joint, 0, 0), np.inf)
    best = filled(nearest, -np.inf)
    for c in range(len(joint)):
        distance = strip(distances, c, at)
        distance = if_less(model.largest, distance, model.largest, distance)
        nearest = if_less(nearest, distance, nearest, distance)
        if model.dof < np.inf:
            distance = (model.dof + len(model.columns)) * log(distance * (1 / model.dof) + 1.0)
        value = model.constants[c] - 0.5 * distance
        if len(extra_logs):
            value += strip(extra_logs, c, row)
        best = if_less(best, value, value, best)
        store(joint, c, at, value)
    return best, nearest


@inlined
def best_components(joint: Array, at: int, best: Any) -> Any:
    """Return each row's label: the first component whose log joint is the `best`."""
    label = filled(best, 0.0)
    for c in range(len(joint) - 1, -1, -1):
        label = if_less(strip(joint, c, at), best, label, c)
    return label


@inlined
def soft_assign(
    joint: Array, at: int, best: Any, log_smallest: float, skips: bool
) -> tuple[Any, Any]:
    """Exponentiate the log joint densities in place, less each row's greatest (log-sum-exp).

    Working in the log domain up to here prevents underflow. The results are odds against the row's
    likeliest component. Return Σ odds, which normalises them to posterior probabilities, and Σ
    odds·log odds, for the entropy. With `skips`, a component negligible in every row is skipped.
    """
    total = odds_log_odds = zero = filled(best, 0.0)
    for c in range(len(joint)):
        gap, odds = strip(joint, c, at) - best, zero
        if not skips or lanes_less(log_smallest, gap):
            gap = if_less(log_smallest, gap, gap, log_smallest)
            odds = if_less(log_smallest, gap, quick_exp(gap), 0.0)
            total, odds_log_odds = total + odds, odds_log_odds + odds * gap
        store(joint, c, at, odds)
    return total, odds_log_odds


@spliced
def hard_assign(joint: Array, at: int, best: Any) -> tuple[Any, Any]:
    """Set `joint` to 1 for each row's likeliest component and to 0 for the others.

    Return Σ odds and Σ odds·log odds as `soft_assign` does. Here they are 1 and 0.
    """
    label = best_components(joint, at, best)
    for c in range(len(joint)):
        store(joint, c, at, if_less((label - c) * (label - c), 0.5, 1.0, 0.0))
    return filled(best, 1.0), filled(best, 0.0)
