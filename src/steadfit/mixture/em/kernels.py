"""The compiled passes over complete rows: EM's moments, k-means' sums, and prediction.

Each takes a few *strips* (a few SIMD vectors of rows) at a time, so its memory use is constant.
Helpers are `spliced` (inlined by Numba), as LLVM would optimise each again in every caller.
"""

from typing import Any

import numpy as np

from steadfit.core.compute.compiling import inner, kernel, optimise_for_size, spliced
from steadfit.core.compute.simd import (
    STRIP_VECTORS,
    VECTOR_BYTES,
    add_into,
    filled,
    fold,
    if_less,
    lane_sum,
    lanes_in,
    lanes_less,
    store,
    strip,
)
from steadfit.core.compute.simd_math import log
from steadfit.core.types import Array
from steadfit.mixture.em import scoring, summing
from steadfit.mixture.em.packed import (
    BLOCK_ROWS,
    ENTROPY,
    INCOMPLETE,
    LOG_LIKELIHOOD,
    SCATTER_TILE,
    Packed,
    Sums,
)

# Up to this many moments (per component, or in all), summing every row beats listing members.
_FEW_TERMS, _FEW_TERMS_IN_ALL = 10, 150
_RUN_BYTES = 1024  # With this much of each column at a time, all stays in the first cache.
# The rows of the scratch array that holds each row's results.
_WEIGHT, _POSITION, _LOG_DENSITY, _LABEL, _NEAREST = range(5)
_LOGS = INCOMPLETE + 1  # One more total: of the logs of the rows' summed odds.


@inner
def _aligned_zeros(rows: int, columns: int, like: Array) -> Array:
    """Return zeros that start on a vector's boundary, where loads are twice as fast."""
    buffer = np.zeros(rows * columns + VECTOR_BYTES, like.dtype)
    start = (VECTOR_BYTES - np.intp(buffer.ctypes.data) % VECTOR_BYTES) // like.itemsize
    return buffer[start : start + rows * columns].reshape(rows, columns)


@spliced
def _row_weights(weights: Array, row: int, count: int, at: int, results: Array) -> Any:
    """Return a strip's row weights: 1 if none are given, and 0 beyond its `count` rows."""
    present = if_less(strip(results, _POSITION, 0), count, 1.0, 0.0)
    if len(weights) == 0:
        return present
    store(results, _WEIGHT, at, present)
    for i in range(count):
        results[_WEIGHT, np.uintp(at + i)] = weights[np.uintp(row + i)]
    return strip(results, _WEIGHT, at)


@spliced
def _apply_student_t_weights(
    odds: Array, distances: Array, at: int, weight: Any, model: Packed, counts: Array
) -> None:
    """Add the responsibilities to `counts`, then scale them by (ν + d) / (ν + squared distance).

    This is the weight by which EM for Student's t discounts far rows.
    """
    for c in range(len(odds)):
        counts[c] += lane_sum(strip(odds, c, at) * weight)
        t_weight = (model.dof + len(model.columns)) / (model.dof + strip(distances, c, at))
        store(odds, c, at, strip(odds, c, at) * if_less(0.0, t_weight, t_weight, 0.0))  # not NaN


@spliced
def _responsibilities(
    x: Array,
    weights: Array,
    start: int,
    count: int,
    model: Packed,
    rules: tuple[Array, float, bool, bool],
    scratch: tuple[Array, Array, Array, Array, Array],
    counts: Array,
) -> None:
    """Compute `count` rows' membership probabilities, and add up their likelihood and entropy.

    By Bayes' rule, a component's probability is its weight times its density, over the row's total.
    To save a pass, probabilities are left unnormalised in `joint`. Multiplying by the row's
    `results[_WEIGHT]` normalises them and applies the row's weight.
    """
    extra_logs, limit, hard, skips = rules
    by_column, distances, joint, results, totals = scratch
    width = STRIP_VECTORS * lanes_in(joint)
    scoring.standardise_rows(x, start, count, (count + width - 1) & -width, model, by_column)
    # Rows of equal weight need only one logarithm, of the product of their summed odds.
    product = filled(strip(joint, 0, 0), 1.0)
    every_lane = lanes_less(0.0, product)
    for at in range(0, count, width):
        row, own = start + at, width if at + width < count else count - at
        scoring.prefetch_rows(x, row + count, width)
        best, nearest = scoring.log_joints(by_column, at, model, extra_logs, row, distances, joint)
        if hard:
            total, odds_log_odds = scoring.hard_assign(joint, at, best)
        else:
            total, odds_log_odds = scoring.soft_assign(joint, at, best, model.log_smallest, skips)
        weight = _row_weights(weights, row, own, at, results)
        if lanes_less(nearest, limit) & lanes_less(0.0, weight) != every_lane:
            add_into(totals, INCOMPLETE, 0, fold(if_less(nearest, np.inf, 0.0, weight)))
            weight = if_less(nearest, limit, weight, 0.0)
            # A row that is skipped may hold NaN, and must still add nothing.
            best, total = if_less(0.0, weight, best, 0.0), if_less(0.0, weight, total, 1.0)
            for j in range(len(by_column)):
                store(by_column, j, at, if_less(0.0, weight, strip(by_column, j, at), 0.0))
        if len(weights):
            add_into(totals, _LOGS, 0, fold(weight * log(total)))
        else:
            product = product * total
        add_into(totals, LOG_LIKELIHOOD, 0, fold(weight * best))
        weight = weight / total
        add_into(totals, ENTROPY, 0, fold(weight * odds_log_odds))
        store(results, _WEIGHT, at, weight)
        for c in range(len(extra_logs)):
            store(extra_logs, c, row, strip(joint, c, at) * weight)
        if model.dof < np.inf:
            _apply_student_t_weights(joint, distances, at, weight, model, counts)
    if len(weights) == 0:
        add_into(totals, _LOGS, 0, fold(log(product)))


@kernel
def fused_e_step(
    x: Array,
    weights: Array,
    packed: tuple[Any, ...],
    extra_logs: Array,
    limit: float,
    hard: bool,
    sums: Sums,
) -> None:
    """Run the E-step on the rows of x (n, columns), and add their moments to `sums` as it goes.

    It computes each row's probability of belonging to each component (its responsibilities), and at
    once adds the row to each component's moments with that weight, so no (n, k) array is needed.
    Rows with an empty cell, or whose squared distance from every component is `limit` or more, are
    skipped. With `hard`, each row goes wholly to its likeliest component.

    `extra_logs` (k or 0, n in whole strips) holds the log densities of the non-Gaussian columns.
    They are replaced by the rows' responsibilities.
    """
    optimise_for_size()
    model = Packed(*packed)
    (k, d), padded, like = model.offsets.shape, model.means.shape[1], model.shift
    lanes, dense = lanes_in(like), sums[4].shape[1] > 1
    width, n_terms = lanes * STRIP_VECTORS, 1 + d + (d * (d + 1) // 2 if dense else d)
    listed = n_terms > _FEW_TERMS and k * n_terms > _FEW_TERMS_IN_ALL
    run = width if listed else _RUN_BYTES // like.itemsize
    length = run if listed else run + lanes  # Padding keeps rows out of each other's cache sets.
    # `list_members` reads whole vectors down this, so spare rows of zeros lie beyond its end.
    by_column, joint = _aligned_zeros(padded, length, like)[:d], _aligned_zeros(k, length, like)
    distances = _aligned_zeros(k, length, like) if model.dof < np.inf else joint
    results = _aligned_zeros(_POSITION + 1, length, like)
    totals = _aligned_zeros(_LOGS + 1, lanes, sums[0])
    terms = _aligned_zeros(0 if listed else k * n_terms, lanes, sums[0])
    buffer = _aligned_zeros((d + 1) * (dense and not listed), length, like)
    block = BLOCK_ROWS * listed
    by_row = _aligned_zeros(block, padded, like)
    # The deviations are read a tile at a time, and a tile can be wider than a vector.
    deviations = _aligned_zeros(block, padded + -padded % SCATTER_TILE, like)
    members, sizes = np.empty((k, block), np.intp), np.zeros(k, np.intp)
    lists = members, _aligned_zeros(k, block + lanes, like), sizes
    for i in range(width):
        results[_POSITION, i] = i
    rules = extra_logs, limit, hard, listed
    scratch = by_column, distances, joint, results, totals
    row_weights = results[_WEIGHT:]
    for start in range(0, len(x), run):
        count, at = run if start + run < len(x) else len(x) - start, start % BLOCK_ROWS
        _responsibilities(x, weights, start, count, model, rules, scratch, sums[1])
        if not listed:
            summing.add_along_rows(by_column, joint, row_weights, count, model.means, buffer, terms)
            continue
        summing.list_members(by_column, joint, row_weights, count, at, by_row, lists)
        if at + width == BLOCK_ROWS or start + width >= len(x):
            summing.add_listed_moments(by_row, lists, model.means, deviations, sums)
    if not listed:
        summing.collect_terms(terms, d, dense, sums)
    logs = summing.term_total(totals, _LOGS)
    sums[0][LOG_LIKELIHOOD] += summing.term_total(totals, LOG_LIKELIHOOD) + logs
    sums[0][ENTROPY] += logs - summing.term_total(totals, ENTROPY)
    sums[0][INCOMPLETE] += summing.term_total(totals, INCOMPLETE)


@kernel
def score_rows(
    x: Array, packed: tuple[Any, ...], extra_logs: Array, normalise: bool, out: tuple[Array, ...]
) -> None:
    """Write each row's log density, best component and least squared distance to `out`.

    The distance is NaN for a row with an empty cell. If `out` has room for them, it also gets the
    responsibilities or, unless `normalise`, the log joint densities.
    """
    model = Packed(*packed)
    (k, d), like = model.offsets.shape, model.shift
    width = STRIP_VECTORS * lanes_in(like)
    by_column = _aligned_zeros(d, width, like)
    joint, results = _aligned_zeros(k, width, like), _aligned_zeros(_NEAREST + 1, width, like)
    log_density, labels, nearest, by_component = out
    for start in range(0, len(x), width):
        count = width if start + width < len(x) else len(x) - start
        scoring.standardise_rows(x, start, count, width, model, by_column)
        scoring.prefetch_rows(x, start + 2 * width, width)
        best, least = scoring.log_joints(by_column, 0, model, extra_logs, start, joint, joint)
        store(results, _NEAREST, 0, least)
        store(results, _LABEL, 0, scoring.best_components(joint, 0, best))
        if len(by_component) and not normalise:
            _write_strip(joint, start, count, by_component)
        total, _ = scoring.soft_assign(joint, 0, best, model.log_smallest, True)
        store(results, _LOG_DENSITY, 0, best + log(total))
        if len(by_component) and normalise:
            inverse = 1.0 / total
            for c in range(k):
                store(joint, c, 0, strip(joint, c, 0) * inverse)
            _write_strip(joint, start, count, by_component)
        for i in range(count):
            row = np.uintp(start + i)
            log_density[row], nearest[row] = results[_LOG_DENSITY, i], results[_NEAREST, i]
            labels[row] = results[_LABEL, i]


@spliced
def _write_strip(by_component: Array, start: int, count: int, out: Array) -> None:
    for i in range(count):
        for c in range(len(by_component)):
            out[np.uintp(start + i), c] = by_component[c, i]
