"""The compiled passes over complete rows: EM's moments, k-means' sums, and prediction.

Rows are taken a *strip* at a time: a few vectors' worth, standardised and transposed, so that
distances and probabilities are computed along the rows whatever the number of columns.

Moments are taken about each component's own mean. A few are summed along the rows too. Many are
summed a *block* of strips at a time, along the columns, and only over the rows that belong to the
component by more than a rounding error. Nothing here grows with the number of rows.

The whole call chain is in this file because Numba's cache watches only the caller's file.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from steadfit.core.compute.compiling import cached
from steadfit.core.compute.simd import (
    STRIP_VECTORS,
    VECTOR_BYTES,
    add_into,
    append_positive,
    exp,
    filled,
    fold,
    if_less,
    lane_sum,
    load_like,
    log,
    store,
    strip,
    vector,
    vector_down,
)
from steadfit.core.types import Array

#: Totals (3,), counts (k,), masses (k,), first moments (k, padded d), and second moments
#: (k, 1 or d in whole tiles, padded d). A mass is a weight of rows. A t discounts its far rows in
#: that, and so keeps counts as well.
Sums = tuple[Array, Array, Array, Array, Array]
#: Log densities (n,), labels (n,), least squared distances (n,), and (n or 0, k) by component.
Outputs = tuple[Array, Array, Array, Array]
#: For each component, the positions in the block of its rows, their shares, and how many they are.
Lists = tuple[Array, Array, Array]
LOG_LIKELIHOOD, ENTROPY, INCOMPLETE = range(3)  # The totals. The last is those rows' weight.

# Functions that only kernels call need no reference counts and no wrappers, which compile slowly.
_INNER = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inner = njit(**_INNER)
kernel = cached(njit, nogil=True, error_model="numpy")

BLOCK_ROWS = 256  # A block's rows and memberships stay in the first two levels of cache.
SCATTER_TILE = 8  # Sums held in registers while a block's outer products are added.
# With no more moments than these, for one component or for all, listing rows does not pay.
_FEW_TERMS, _FEW_TERMS_IN_ALL = 10, 150

# The rows of the scratch array that holds a strip's results.
_BEST, _LABEL, _NEAREST, _TOTAL, _ENTROPY, _WEIGHT, _POSITION = range(7)


class Packed(NamedTuple):
    """A mixture laid out for the kernels, in the float type of the data.

    A row x becomes u = (x[columns] - shift) * scale. Its squared distance from component c is
    |F u + offsets[c]|², where F is lower triangular, or diagonal. Kernels take it as a plain tuple,
    which Numba recognises much faster.
    """

    columns: Array  # (d,)
    shift: Array  # (d,)
    scale: Array  # (d,)
    means: Array  # (k, d padded to whole vectors)
    factors: Array  # (k, d, d), or (k, 1, d) for diagonals
    offsets: Array  # (k, d)
    constants: Array  # (k,): the log of the weight times the density at the mean
    blurs: Array  # (k,): added to every squared distance
    tail: float  # The degrees of freedom of Student's t, or infinity for Gaussians.
    largest: float  # Squared distances are held below this, so that they never overflow.
    log_smallest: float  # A probability whose log is below this is zero.


@njit
def _aligned(rows: int, columns: int, like: Array) -> Array:
    """Zeros that start on a vector's boundary, where loads are twice as fast."""
    buffer = np.zeros(rows * columns + VECTOR_BYTES, like.dtype)
    start = (VECTOR_BYTES - np.intp(buffer.ctypes.data) % VECTOR_BYTES) // like.itemsize
    return buffer[start : start + rows * columns].reshape(rows, columns)


@inner
def _read_strip(
    x: Array, start: int, count: int, model: Packed, by_column: Array, by_row: Array
) -> None:
    """Standardise `count` rows into `by_column`, and into `by_row` unless that has no room."""
    d, width = by_column.shape
    lanes = width // STRIP_VECTORS
    whole = count - count % lanes
    for j in range(d):
        source, shift, scale = model.columns[j], model.shift[j], model.scale[j]
        for i in range(0, whole, lanes):
            store(by_column, j, i, (vector_down(x, start + i, source) - shift) * scale)
        for i in range(whole, width):
            by_column[j, i] = (x[start + i, source] - shift) * scale if i < count else 0.0
    for i in range(count if len(by_row) else 0):
        for j in range(0, by_row.shape[1], lanes):
            store(by_row, i, j, vector_down(by_column, j, i))


@inner
def _diagonal_distances(by_column: Array, model: Packed, out: Array) -> None:
    """Squared distances, two components at a time so that each load serves both."""
    k, d = model.offsets.shape
    zero = filled(strip(by_column, 0, 0), 0.0)
    for a in range(0, k, 2):
        b = np.uintp(min(a + 1, k - 1))
        factors_a, offsets_a = model.factors[a, 0], model.offsets[a]
        factors_b, offsets_b = model.factors[b, 0], model.offsets[b]
        sum_a = sum_b = zero
        for j in range(d):
            u = strip(by_column, j, 0)
            z_a = u * factors_a[j] + offsets_a[j]
            z_b = u * factors_b[j] + offsets_b[j]
            sum_a += z_a * z_a
            sum_b += z_b * z_b
        store(out, a, 0, sum_a)
        store(out, b, 0, sum_b)


@inner
def _full_distances(by_column: Array, model: Packed, out: Array) -> None:
    """Squared distances by a triangular matrix product, in tiles of four of its rows."""
    k, d = model.offsets.shape
    zero = filled(strip(by_column, 0, 0), 0.0)
    for c in range(k):
        factor, offset = model.factors[c], model.offsets[c]
        total = zero
        for i in range(d % 4):
            z = filled(zero, offset[i])
            for j in range(i + 1):
                z += strip(by_column, j, 0) * factor[i, j]
            total += z * z
        for i in range(d % 4, d, 4):
            f0, f1, f2, f3 = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
            z0, z1 = filled(zero, offset[i]), filled(zero, offset[i + 1])
            z2, z3 = filled(zero, offset[i + 2]), filled(zero, offset[i + 3])
            for j in range(i + 4):
                u = strip(by_column, j, 0)
                z0 += u * f0[j]
                z1 += u * f1[j]
                z2 += u * f2[j]
                z3 += u * f3[j]
            total = total + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
        store(out, c, 0, total)


@inner
def _log_joint(
    by_column: Array,
    model: Packed,
    others: Array,
    start: int,
    distances: Array,
    joint: Array,
    results: Array,
) -> None:
    """Fill `joint` with log(weight * density), and note each row's best and nearest component.

    The nearest distance of a row with an empty cell is NaN.
    """
    if model.factors.shape[1] == 1:
        _diagonal_distances(by_column, model, distances)
    else:
        _full_distances(by_column, model, distances)
    nearest = filled(strip(joint, 0, 0), np.inf)
    best, label = filled(nearest, -np.inf), filled(nearest, 0.0)
    for c in range(len(joint)):
        distance = strip(distances, c, 0) + model.blurs[c]
        distance = if_less(model.largest, distance, model.largest, distance)
        nearest = if_less(nearest, distance, nearest, distance)
        if model.tail < np.inf:
            distance = (model.tail + len(by_column)) * log(distance * (1 / model.tail) + 1.0)
        value = model.constants[c] - 0.5 * distance
        if len(others):
            value += strip(others, c, start)
        label = if_less(best, value, c, label)
        best = if_less(best, value, value, best)
        store(joint, c, 0, value)
    store(results, _BEST, 0, best)
    store(results, _LABEL, 0, label)
    store(results, _NEAREST, 0, nearest)


@inner
def _soften(joint: Array, results: Array, log_smallest: float) -> None:
    """Turn `joint` into odds against the best component, and the best into the log density."""
    best = strip(results, _BEST, 0)
    total = surprise = filled(best, 0.0)
    for c in range(len(joint)):
        gap = strip(joint, c, 0) - best
        gap = if_less(log_smallest, gap, gap, log_smallest)
        odds = if_less(log_smallest, gap, exp(gap), 0.0)
        total += odds
        surprise += odds * gap
        store(joint, c, 0, odds)
    log_total = log(total)
    store(results, _TOTAL, 0, total)
    store(results, _BEST, 0, best + log_total)
    store(results, _ENTROPY, 0, log_total - surprise / total)


@inner
def _harden(joint: Array, results: Array) -> None:
    """Give each row wholly to its best component, as k-means does."""
    label = strip(results, _LABEL, 0)
    for c in range(len(joint)):
        store(joint, c, 0, if_less((label - c) * (label - c), 0.5, 1.0, 0.0))
    store(results, _TOTAL, 0, filled(label, 1.0))


@inner
def _discount_tails(
    odds: Array, distances: Array, results: Array, model: Packed, counts: Array
) -> None:
    """Count each t component's rows, then weaken the pull of the far ones on its moments."""
    weight = strip(results, _WEIGHT, 0)
    for c in range(len(odds)):
        counts[c] += lane_sum(strip(odds, c, 0) * weight)
        room = model.tail + model.blurs[c]
        pull = (model.tail + len(model.columns)) / (room + strip(distances, c, 0))
        store(odds, c, 0, strip(odds, c, 0) * if_less(0.0, pull, pull, 0.0))  # not NaN


@inner
def _list_members(odds: Array, results: Array, at: int, lists: Lists) -> None:
    """Append to each component's list the strip's rows that belong to it, with their shares."""
    members, shares, sizes = lists
    lanes = odds.shape[1] // STRIP_VECTORS
    for c in range(len(odds)):
        size = sizes[c]
        for part in range(STRIP_VECTORS):
            share = vector(odds, c, part * lanes) * vector(results, _WEIGHT, part * lanes)
            append_positive(members, c, size, vector(results, _POSITION, part * lanes) + at, share)
            size += append_positive(shares, c, size, share, share)
        sizes[c] = size


@njit(fastmath={"reassoc"}, **_INNER)
def _total(values: Array) -> float:
    total = 0.0
    for n in range(len(values)):
        total += values[n]
    return total


@inner
def _add_diagonal_moments(
    by_row: Array, members: Array, shares: Array, means: Array, c: int, first: Array, second: Array
) -> float:
    """Add the members' weighted deviations from c's mean and their squares. Return the weight."""
    lanes, width = VECTOR_BYTES // by_row.itemsize, by_row.shape[1]
    in_strips = width - width % (lanes * STRIP_VECTORS)
    for j in range(0, in_strips, lanes * STRIP_VECTORS):
        _add_squares(by_row, members, shares, strip(means, c, j), first[c : c + 1], second, j)
    for j in range(in_strips, width, lanes):
        _add_squares(by_row, members, shares, vector(means, c, j), first[c : c + 1], second, j)
    return _total(shares)


@inner
def _add_squares(
    by_row: Array, members: Array, shares: Array, mean: Any, first: Array, second: Array, j: int
) -> None:
    """For as many columns from j as `mean` has lanes."""
    total = squares = filled(mean, 0.0)
    for n in range(len(members)):
        deviation = load_like(by_row, np.intp(members[n]), j, mean) - mean
        weighted = deviation * shares[n]
        total += weighted
        squares += weighted * deviation
    add_into(first, 0, j, total)
    add_into(second, 0, j, squares)


@inner
def _add_full_moments(
    by_row: Array,
    members: Array,
    shares: Array,
    means: Array,
    c: int,
    first: Array,
    second: Array,
    deviations: Array,
) -> float:
    """The same, with the lower triangle of the outer products in place of the squares."""
    lanes, width = VECTOR_BYTES // by_row.itemsize, by_row.shape[1]
    for j in range(0, width, lanes):
        mean = vector(means, c, j)
        total = filled(mean, 0.0)
        for n in range(len(members)):
            deviation = vector(by_row, np.intp(members[n]), j) - mean
            store(deviations, n, j, deviation)
            total += deviation * shares[n]
        add_into(first, c, j, total)
    for j in range(0, width, lanes):
        for i in range(j - j % SCATTER_TILE, len(second), SCATTER_TILE):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = filled(vector(means, c, 0), 0.0)
            for n in range(len(members)):
                weighted, row, at = vector(deviations, n, j) * shares[n], deviations[n], np.uintp(i)
                s0 += weighted * row[at]
                s1 += weighted * row[at + np.uintp(1)]
                s2 += weighted * row[at + np.uintp(2)]
                s3 += weighted * row[at + np.uintp(3)]
                s4 += weighted * row[at + np.uintp(4)]
                s5 += weighted * row[at + np.uintp(5)]
                s6 += weighted * row[at + np.uintp(6)]
                s7 += weighted * row[at + np.uintp(7)]
            add_into(second, i, j, s0)
            add_into(second, i + 1, j, s1)
            add_into(second, i + 2, j, s2)
            add_into(second, i + 3, j, s3)
            add_into(second, i + 4, j, s4)
            add_into(second, i + 5, j, s5)
            add_into(second, i + 6, j, s6)
            add_into(second, i + 7, j, s7)
    return _total(shares)


@inner
def _read_weights(weights: Array, start: int, count: int, results: Array) -> None:
    """A strip's row weights: 1 if there are none, and 0 beyond the last row."""
    store(results, _WEIGHT, 0, if_less(strip(results, _POSITION, 0), count, 1.0, 0.0))
    if len(weights):
        for i in range(count):
            results[_WEIGHT, i] = weights[np.uintp(start + i)]


@inner
def _tally(results: Array, limit: float, totals: Array) -> None:
    """Add a strip to the totals, and turn its weights into the factor from odds to shares."""
    nearest, weight = strip(results, _NEAREST, 0), strip(results, _WEIGHT, 0)
    for total, term in ((LOG_LIKELIHOOD, _BEST), (ENTROPY, _ENTROPY)):
        totals[total] += lane_sum(if_less(nearest, limit, weight * strip(results, term, 0), 0.0))
    totals[INCOMPLETE] += lane_sum(if_less(nearest, np.inf, 0.0, weight))
    store(results, _WEIGHT, 0, if_less(nearest, limit, weight / strip(results, _TOTAL, 0), 0.0))


@inner
def _add_listed_moments(
    by_row: Array, lists: Lists, means: Array, deviations: Array, sums: Sums
) -> None:
    """Add each component's moments over its listed rows, and empty the lists."""
    members, shares, sizes = lists
    _, _, masses, first, second = sums
    for c in range(len(sizes)):
        if sizes[c] == 0:
            continue
        rows, share = members[c, : sizes[c]], shares[c, : sizes[c]]
        if second.shape[1] == 1:
            masses[c] += _add_diagonal_moments(by_row, rows, share, means, c, first, second[c])
        else:
            masses[c] += _add_full_moments(
                by_row, rows, share, means, c, first, second[c], deviations
            )
        sizes[c] = 0


@inner
def _add_strip_moments(
    by_column: Array, odds: Array, results: Array, means: Array, dense: bool, terms: Array
) -> None:
    """Add a strip's moments to `terms` along its rows, which needs no lists and wastes no lanes.

    A component's terms are its mass and, column by column, the first and second moments.
    """
    weight, d, term = strip(results, _WEIGHT, 0), len(by_column), 0
    for j in range(d):  # A row that has no share may hold NaN, and must still add nothing.
        store(by_column, j, 0, if_less(0.0, weight, strip(by_column, j, 0), 0.0))
    for c in range(len(odds)):
        share = strip(odds, c, 0) * weight
        add_into(terms, term, 0, fold(share))
        term += 1
        for i in range(d):
            deviation = strip(by_column, i, 0) - means[c, i]
            weighted = share * deviation
            add_into(terms, term, 0, fold(weighted))
            add_into(terms, term + 1, 0, fold(weighted * deviation))
            term += 2
            for j in range(i if dense else 0):
                add_into(terms, term, 0, fold(weighted * (strip(by_column, j, 0) - means[c, j])))
                term += 1


@inner
def _collect_terms(terms: Array, d: int, dense: bool, sums: Sums) -> None:
    _, _, masses, first, second = sums
    term = 0
    for c in range(len(masses)):
        masses[c] += _total(terms[term])
        term += 1
        for i in range(d):
            first[c, i] += _total(terms[term])
            second[c, i if dense else 0, i] += _total(terms[term + 1])
            term += 2
            for j in range(i if dense else 0):
                second[c, i, j] += _total(terms[term])
                term += 1


@kernel
def accumulate(
    x: Array,
    weights: Array,
    packed: tuple[Any, ...],
    others: Array,
    limit: float,
    hard: bool,
    sums: Sums,
) -> None:
    """One fused E-step and sum of moments over the rows of x (n, columns), added to `sums`.

    Rows with an empty cell, or whose squared distance from every component is `limit` or more,
    are passed over. With `hard`, each row goes wholly to its best component.

    `others` (k or 0, n in whole strips) holds the log densities of the rows' tallied columns. They
    are replaced by the rows' shares in each component.
    """
    model = Packed(*packed)
    (k, d), padded, like = model.offsets.shape, model.means.shape[1], model.shift
    lanes, dense = VECTOR_BYTES // like.itemsize, sums[4].shape[1] > 1
    width, n_terms = lanes * STRIP_VECTORS, 1 + d + (d * (d + 1) // 2 if dense else d)
    listed = n_terms > _FEW_TERMS and k * n_terms > _FEW_TERMS_IN_ALL
    # `_read_strip` reads whole vectors down this, so spare rows of zeros lie beyond its end.
    by_column, joint = _aligned(padded, width, like)[:d], _aligned(k, width, like)
    distances = _aligned(k, width, like) if model.tail < np.inf else joint
    results = _aligned(_POSITION + 1, width, like)
    terms = _aligned(0 if listed else k * n_terms, lanes, sums[0])
    by_row = _aligned(BLOCK_ROWS * listed, padded, like)
    deviations = _aligned(BLOCK_ROWS * listed, padded, like)
    room = (BLOCK_ROWS + width) * listed
    lists = _aligned(k, room, like), _aligned(k, room, like), np.zeros(k, np.intp)
    for i in range(width):
        results[_POSITION, i] = i
    for start in range(0, len(x), width):
        count, at = min(width, len(x) - start), start % BLOCK_ROWS
        _read_strip(x, start, count, model, by_column, by_row[at:])
        _read_weights(weights, start, count, results)
        _log_joint(by_column, model, others, start, distances, joint, results)
        if hard:
            _harden(joint, results)
        else:
            _soften(joint, results, model.log_smallest)
        _tally(results, limit, sums[0])
        for c in range(len(others)):
            weight = strip(results, _WEIGHT, 0)
            store(others, c, start, if_less(0.0, weight, strip(joint, c, 0) * weight, 0.0))
        if model.tail < np.inf:
            _discount_tails(joint, distances, results, model, sums[1])
        if not listed:
            _add_strip_moments(by_column, joint, results, model.means, dense, terms)
            continue
        _list_members(joint, results, at, lists)
        if at + width == BLOCK_ROWS or start + width >= len(x):
            _add_listed_moments(by_row, lists, model.means, deviations, sums)
    if not listed:
        _collect_terms(terms, d, dense, sums)


@kernel
def evaluate(
    x: Array, packed: tuple[Any, ...], others: Array, normalise: bool, out: Outputs
) -> None:
    """Each row's log density, best component and least squared distance, which is NaN for a row
    with an empty cell.

    If `out` has room for them, also its probabilities or, unless `normalise`, its log joints.
    """
    model = Packed(*packed)
    log_density, labels, nearest, by_component = out
    (k, d), like = model.offsets.shape, model.shift
    width = VECTOR_BYTES * STRIP_VECTORS // like.itemsize
    by_column = _aligned(d, width, like)
    joint, results = _aligned(k, width, like), _aligned(_POSITION + 1, width, like)
    for start in range(0, len(x), width):
        count = min(width, len(x) - start)
        _read_strip(x, start, count, model, by_column, by_column[:0])
        _log_joint(by_column, model, others, start, joint, joint, results)
        if len(by_component) and not normalise:
            _write_strip(joint, count, by_component[start:])
        _soften(joint, results, model.log_smallest)
        if len(by_component) and normalise:
            inverse = 1.0 / strip(results, _TOTAL, 0)
            for c in range(k):
                store(joint, c, 0, strip(joint, c, 0) * inverse)
            _write_strip(joint, count, by_component[start:])
        for i in range(count):
            row = np.uintp(start + i)
            log_density[row], nearest[row] = results[_BEST, i], results[_NEAREST, i]
            labels[row] = results[_LABEL, i]


@inner
def _write_strip(by_component: Array, count: int, out: Array) -> None:
    for i in range(count):
        for c in range(len(by_component)):
            out[i, c] = by_component[c, i]
