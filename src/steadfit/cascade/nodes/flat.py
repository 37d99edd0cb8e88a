"""Small trees, flattened so that a block of rows passes through them in vector registers.

Each cell becomes one byte: its rank among the thresholds of its column. Each row holds a label of
one byte for its place in the tree. A left child keeps its parent's label, and the right child of a
tree's kth split is labelled k. A split is then two comparisons and a choice, with no branch and no
look-up, as in QuickScorer (Lucchese et al., 2015).
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numba import types

from steadfit.cascade.data.features import read_only
from steadfit.core.compute.compiling import CallSite, kernel, primitive
from steadfit.core.compute.simd import (
    STRIP_VECTORS,
    VECTOR_BYTES,
    filled,
    if_less,
    lanes_type,
    store,
    strip,
)

#: What a byte can count: the splits of a tree, and the thresholds of a column.
MOST_SPLITS = 255
_BLOCK_ROWS = VECTOR_BYTES * STRIP_VECTORS
_TREES_TOGETHER = 4  # Their leaves are added in one pass over the totals.
_SIGN = 128  # Processors compare bytes as signed numbers.


class FlatTrees(NamedTuple):
    """Holds trees laid out for SIMD prediction, with each threshold replaced by a one-byte rank.

    A *table* is a row of `bins`: up to 255 sorted thresholds of one column, from splits that all
    send empty cells to the same side.
    """

    columns: np.ndarray
    empty_ranks: np.ndarray
    counts: np.ndarray
    bins: np.ndarray  # (tables, 255), filled up with infinity
    #: For each split its table, and then its threshold's rank and its own label.
    split_tables: np.ndarray
    split_bytes: np.ndarray
    #: Where each tree's splits start. Tree t's leaves start t places further on, in label order.
    starts: np.ndarray
    leaves: np.ndarray

    @classmethod
    def of(
        cls,
        roots: np.ndarray,
        feature: np.ndarray,
        value: np.ndarray,
        children: np.ndarray,
        missing_left: np.ndarray,
    ) -> Self:
        """Flatten a `Forest`'s arrays, in which a parent comes before its children."""
        nodes = np.arange(len(value))
        tree, is_split = np.searchsorted(roots, nodes, "right") - 1, children.any(axis=1)
        splits = nodes[is_split]
        n_trees = -(-len(roots) // _TREES_TOGETHER) * _TREES_TOGETHER
        starts = np.searchsorted(tree[splits], np.arange(n_trees + 1))
        labels, label_source = np.zeros(len(nodes), dtype=int), nodes.copy()
        labels[splits + children[splits, 1]] = np.arange(len(splits)) - starts[tree[splits]] + 1
        label_source[splits + children[splits, 0]] = splits
        for _ in range(MOST_SPLITS.bit_length()):
            label_source = label_source[label_source]
        labels = labels[label_source]
        leaves = np.zeros(len(splits) + n_trees)
        leaves[(starts[tree] + tree + labels)[~is_split]] = value[~is_split]

        kinds = 2 * feature[splits].astype(int) + missing_left[splits]
        table, rank, kinds, bins = _bin_thresholds(kinds, value[splits])
        return cls(
            kinds // 2,
            np.where(kinds % 2, 0, MOST_SPLITS),
            (bins < np.inf).sum(axis=1),
            bins,
            table.astype(np.uint32),
            np.column_stack([rank - _SIGN, labels[splits]]).astype(np.int8),
            starts,
            leaves,
        )

    def predict(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros(-(-len(X) // _BLOCK_ROWS) * _BLOCK_ROWS)
        _add_flat_trees(X, *self, total)
        return total[: len(X)]


def _bin_thresholds(kinds: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sort the splits' thresholds into tables of bin edges, so that a byte can stand for each.

    Return each split's table and rank in it, then each table's kind and thresholds. A kind is 2 ×
    the split's column, plus 1 if empty cells go left.
    """
    values, order = np.unique(thresholds, return_inverse=True)
    distinct, own = np.unique(kinds * len(values) + order, return_inverse=True)
    kinds, order = np.divmod(distinct, max(len(values), 1))
    rank = (np.arange(len(kinds)) - np.searchsorted(kinds, kinds)) % MOST_SPLITS
    table = np.cumsum(rank == 0) - 1
    bins = np.full(((rank == 0).sum(), MOST_SPLITS), np.inf, dtype=np.float32)
    bins[table, rank] = values[order]
    return table[own], rank[own], kinds[rank == 0], bins


@primitive(
    lanes_type,
    lambda at, ranks, label, limit, right: np.where((at == label) & (ranks > limit), right, at),
)
def _take_split(site: CallSite, at: Any, ranks: Any, label: Any, threshold: Any, right: Any) -> Any:
    """Apply a split to a vector of rows: those at node `label` and over `threshold` go `right`."""
    here = site.builder.icmp_signed("==", at, label)
    turns = site.builder.and_(here, site.builder.icmp_signed(">", ranks, threshold))
    return site.builder.select(turns, right, at)


@kernel(eager=True)
def _add_flat_trees(
    X: Annotated[np.ndarray, read_only(types.float32, 2)],
    columns: Annotated[np.ndarray, read_only(types.int64, 1)],
    empty_ranks: Annotated[np.ndarray, read_only(types.int64, 1)],
    counts: Annotated[np.ndarray, read_only(types.int64, 1)],
    bins: Annotated[np.ndarray, read_only(types.float32, 2)],
    split_tables: Annotated[np.ndarray, read_only(types.uint32, 1)],
    split_bytes: Annotated[np.ndarray, read_only(types.int8, 2)],
    starts: Annotated[np.ndarray, read_only(types.int64, 1)],
    leaves: Annotated[np.ndarray, read_only(types.float64, 1)],
    total: Annotated[np.ndarray, types.float64[::1]],
) -> None:
    """Add the trees' summed predictions for X to `total`, binning a block of rows at a time."""
    index = np.uint64  # Numba then leaves out its test for a negative index.
    ranks = np.zeros((len(columns), _BLOCK_ROWS), np.int8)
    places = np.zeros((_TREES_TOGETHER, _BLOCK_ROWS), np.int8)
    cells, below = np.zeros((1, _BLOCK_ROWS), np.float32), np.zeros((1, _BLOCK_ROWS), np.float32)
    like = strip(places, 0, 0)
    for block in range(0, len(X), _BLOCK_ROWS):
        for table in range(len(columns)):
            for row in range(min(_BLOCK_ROWS, len(X) - block)):
                cells[0, row] = X[index(block + row), index(columns[table])]
            # Counting in vectors is faster than a binary search, which loads lane by lane.
            for start in range(0, _BLOCK_ROWS, _BLOCK_ROWS // cells.itemsize):
                some = strip(cells, 0, start)
                count = filled(some, 0)
                for edge in range(counts[table]):
                    count = if_less(bins[table, index(edge)], some, count + 1, count)
                store(below, 0, start, count)
            for row in range(_BLOCK_ROWS):
                empty = cells[0, row] != cells[0, row]
                ranks[table, row] = np.int32(below[0, row]) + empty * empty_ranks[table] - _SIGN

        for first in range(0, len(starts) - 1, _TREES_TOGETHER):
            for tree in range(first, first + _TREES_TOGETHER):
                at = filled(like, 0)
                for split in range(starts[tree], starts[tree + 1]):
                    at = _take_split(
                        at,
                        strip(ranks, split_tables[index(split)], 0),
                        filled(like, split_bytes[index(split), 1]),
                        filled(like, split_bytes[index(split), 0]),
                        filled(like, split - starts[tree] + 1),
                    )
                store(places, tree - first, 0, at)
            a, b = starts[first] + first, starts[first + 1] + first + 1
            c, d = starts[first + 2] + first + 2, starts[first + 3] + first + 3
            for row in range(_BLOCK_ROWS):
                total[index(block + row)] = (
                    total[index(block + row)]
                    + leaves[index(a + np.uint8(places[0, row]))]
                    + leaves[index(b + np.uint8(places[1, row]))]
                    + leaves[index(c + np.uint8(places[2, row]))]
                    + leaves[index(d + np.uint8(places[3, row]))]
                )
