"""The compiled sums of weighted moments, which are taken about each component's current mean.

Where there are few moments, SIMD vectors run along the rows. Where there are many, vectors run
along the columns, and each component sums only the rows listed as having some responsibility.
"""

from typing import Any

import numpy as np

from steadfit.core.compute.compiling import kernel, optimise_for_size, spliced
from steadfit.core.compute.simd import (
    STRIP_VECTORS,
    add_into,
    filled,
    first_lane,
    fold,
    lane_sum,
    lanes_in,
    lanes_less,
    load_like,
    store,
    strip,
    vector,
    vector_down,
)
from steadfit.core.types import Array
from steadfit.mixture.em.packed import SCATTER_TILE, Sums, borrowing, inlined

#: Each component's rows in the block: their positions, their responsibilities and their number.
Lists = tuple[Array, Array, Array]
# Keeps an empty component's mean finite, as a share of all the weight.
_LEAST_SHARE = 1e-30
#: A sum of squares is trusted to this many roundings. Adding as much keeps a scatter positive.
ROUNDINGS = 64


@spliced
def _column_moments(
    values: Array, mean: float, resp: Array, rows: int, buffer: Array, i: int
) -> tuple[Any, Any]:
    """Return the weighted sums of column i's deviations from `mean`, and of their squares.

    For cross products, row i of `buffer` keeps the deviations, and its last row the weighted ones.
    """
    first = second = filled(strip(values, 0, 0), 0.0)
    for at in range(0, rows, STRIP_VECTORS * lanes_in(values)):
        deviation = strip(values, i, at) - mean
        weighted = strip(resp, 0, at) * deviation
        first, second = first + weighted, second + weighted * deviation
        if len(buffer) and (i == 0 or i < len(values) - 1):
            store(buffer, i, at, deviation)
        if len(buffer) and i > 0:
            store(buffer, len(values), at, weighted)
    return fold(first), fold(second)


@spliced
def add_along_rows(
    values: Array, odds: Array, weights: Array, rows: int, means: Array, buffer: Array, terms: Array
) -> None:
    """Add the moments of some rows to `terms`. A responsibility is the `odds` times the weight.

    A component's terms are its summed responsibility and each column's first and second moments.
    `buffer` is scratch space of d + 1 rows for full covariances, and is empty for diagonal ones.
    """
    d, term, width = len(values), 0, STRIP_VECTORS * lanes_in(values)
    for c in range(len(odds)):
        mass, resp = filled(strip(odds, 0, 0), 0.0), odds[c : c + 1]
        for at in range(0, rows, width):
            own_resp = strip(resp, 0, at) * strip(weights, 0, at)
            store(resp, 0, at, own_resp)
            mass += own_resp
        add_into(terms, term, 0, fold(mass))
        term += 1
        for i in range(d):
            first, second = _column_moments(values, means[c, i], resp, rows, buffer, i)
            add_into(terms, term, 0, first)
            add_into(terms, term + 1, 0, second)
            term += 2
            for j in range(i if len(buffer) else 0):
                product = filled(mass, 0.0)
                for at in range(0, rows, width):
                    product += strip(buffer, d, at) * strip(buffer, j, at)
                add_into(terms, term, 0, fold(product))
                term += 1


@borrowing
def term_total(terms: Array, term: int) -> float:
    optimise_for_size()
    total = 0.0
    for lane in range(terms.shape[1]):
        total += terms[term, lane]
    return total


@spliced
def collect_terms(terms: Array, d: int, dense: bool, sums: Sums) -> None:
    """Total the SIMD lanes of each term from `add_along_rows`, and add the totals to `sums`."""
    _, _, masses, first, second = sums
    term = 0
    for c in range(len(masses)):
        masses[c] += term_total(terms, term)
        term += 1
        for i in range(d):
            first[c, i] += term_total(terms, term)
            second[c, i if dense else 0, i] += term_total(terms, term + 1)
            term += 2
            for j in range(i if dense else 0):
                second[c, i, j] += term_total(terms, term)
                term += 1


@spliced
def list_members(
    by_column: Array, odds: Array, weights: Array, count: int, at: int, by_row: Array, lists: Lists
) -> None:
    """Copy a strip's rows to `by_row[at:]`, and list the rows with a share in each component."""
    members, resp, sizes = lists
    for j in range(0, by_row.shape[1], lanes_in(by_row)):
        for i in range(count):
            store(by_row, at + i, j, vector_down(by_column, j, i))
    weight = strip(weights, 0, 0)
    for c in range(len(odds)):
        left, size = lanes_less(0.0, strip(odds, c, 0) * weight), np.uintp(sizes[c])
        while left:
            lane = np.uintp(first_lane(left))
            members[c, size] = np.uintp(at) + lane
            resp[c, size] = odds[c, lane] * weights[0, lane]
            left, size = left & (left - 1), size + np.uintp(1)
        sizes[c] = size


@spliced
def _add_diagonal_moments(
    by_row: Array, members: Array, resp: Array, means: Array, c: int, first: Array, second: Array
) -> None:
    """Add component c's first and diagonal second moments over its `members`, the listed rows."""
    lanes, width = lanes_in(by_row), by_row.shape[1]
    in_strips = width - width % (lanes * STRIP_VECTORS)
    for j in range(0, in_strips, lanes * STRIP_VECTORS):
        _add_squares(by_row, members, resp, strip(means, c, j), first[c : c + 1], second, j)
    for j in range(in_strips, width, lanes):
        _add_squares(by_row, members, resp, vector(means, c, j), first[c : c + 1], second, j)


@inlined
def _add_squares(
    by_row: Array, members: Array, resp: Array, mean: Any, first: Array, second: Array, j: int
) -> None:
    """Add the listed rows' weighted deviations and squares, for a SIMD block of columns at j."""
    total = squares = filled(mean, 0.0)
    for n in range(len(members)):
        deviation = load_like(by_row, members[n], j, mean) - mean
        weighted = deviation * resp[n]
        total += weighted
        squares += weighted * deviation
    add_into(first, 0, j, total)
    add_into(second, 0, j, squares)


@spliced
def _add_full_moments(
    by_row: Array,
    members: Array,
    resp: Array,
    means: Array,
    c: int,
    first: Array,
    second: Array,
    deviations: Array,
) -> None:
    """Add component c's first moments and lower-triangular scatter over its listed rows."""
    lanes, width = lanes_in(by_row), by_row.shape[1]
    for j in range(0, width, lanes):
        mean = vector(means, c, j)
        total = filled(mean, 0.0)
        for n in range(len(members)):
            deviation = vector(by_row, members[n], j) - mean
            store(deviations, n, j, deviation)
            total += deviation * resp[n]
        add_into(first, c, j, total)
    for j in range(0, width, lanes):
        for i in range(j - j % SCATTER_TILE, len(second), SCATTER_TILE):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = filled(vector(means, c, 0), 0.0)
            for n in range(len(members)):
                weighted, row, at = vector(deviations, n, j) * resp[n], deviations[n], np.uintp(i)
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


@borrowing
def add_listed_moments(
    by_row: Array, lists: Lists, means: Array, deviations: Array, sums: Sums
) -> None:
    """Add each component's moments over the rows from `list_members`, and empty the lists."""
    optimise_for_size()
    members, resp, sizes = lists
    _, _, masses, first, second = sums
    lanes = lanes_in(resp)
    for c in range(len(sizes)):
        if sizes[c] == 0:
            continue
        mass = filled(vector(resp, c, 0), 0.0)
        store(resp, c, sizes[c], mass)
        for n in range(0, sizes[c], lanes):
            mass += vector(resp, c, n)
        masses[c] += lane_sum(mass)
        rows, own_resp = members[c, : sizes[c]], resp[c, : sizes[c]]
        if second.shape[1] == 1:
            _add_diagonal_moments(by_row, rows, own_resp, means, c, first, second[c])
        else:
            _add_full_moments(by_row, rows, own_resp, means, c, first, second[c], deviations)
        sizes[c] = 0


@kernel
def centre_moments(
    sums: tuple[Array, Array, Array, Array],
    rounding: float,
    quantisation: Array,
    out: tuple[Array, ...],
) -> None:
    """Turn the E-step's sums into each component's count, new mean and scatter about that mean.

    `sums` holds the counts, masses, and first and second moments about the old means, which `out`
    must hold on entry. `out` receives the results, with the scatter as (k, 1 or d, d). Every row
    adds the rounding variance `quantisation` (d,).
    """
    optimise_for_size()
    (counts, masses, first, second), (new_counts, means, scatter) = sums, out
    (k, height, d), total = scatter.shape, 0.0
    for c in range(k):
        total += counts[c]
    least = _LEAST_SHARE * (total if total != 0 else 1.0)
    for c in range(k):
        count, mass = counts[c] + least, masses[c] + least
        new_counts[c] = count
        # Dividing by the mass, not the count, speeds up EM for t (Kent, Tyler and Vardi, 1994).
        for i in range(d):
            step, row = first[c, i] / mass, i if height > 1 else 0
            means[c, i] += step
            squares = second[c, row, i] - first[c, i] * step + rounding * second[c, row, i]
            scatter[c, row, i] = squares * (count / mass) + count * quantisation[i]
            for j in range(row):
                product = (second[c, i, j] - first[c, j] * step) * (count / mass)
                scatter[c, i, j] = scatter[c, j, i] = product
