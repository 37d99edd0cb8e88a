"""A table's usable rows, sorted into groups."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.types import Array
from steadfit.formula.curves.curve import Batch
from steadfit.formula.specification import Specification


class GroupedRows(NamedTuple):
    """The rows of the groups that can be fitted."""

    batch: Batch
    groups: Array  # The numbers of the batch's groups among all.
    positions: Array  # Of the batch's rows in the table.
    sizes: Array  # The usable rows of every group, fitted or not.

    @classmethod
    def of(
        cls, spec: Specification, frame: pd.DataFrame, codes: Array, count: int, needed: int
    ) -> "GroupedRows":
        """`codes` gives each row's group among `count`, or −1. A group must have `needed` rows."""
        positions = np.arange(len(frame))
        if (codes < 0).any():
            positions, frame, codes = positions[codes >= 0], frame[codes >= 0], codes[codes >= 0]
        if not (frame.index.dtype.kind == "i" and frame.index.is_unique):
            frame = frame.reset_index(drop=True)
        x, y, weight, labels = spec.prepare(frame)
        if len(y) < len(frame):
            kept = frame.index.get_indexer(labels)
            positions, codes = positions[kept], codes[kept]
        sizes = np.bincount(codes, minlength=count)
        groups = np.flatnonzero(sizes >= needed)
        if (codes[1:] < codes[:-1]).any() or sizes[groups].sum() < len(codes):
            order = np.flatnonzero(sizes[codes] >= needed)
            # NumPy sorts integers of up to 16 bits in linear time.
            order = order[np.argsort(codes[order].astype(np.min_scalar_type(count)), kind="stable")]
            x, y, weight, positions = x[order], y[order], weight[order], positions[order]
        edges = np.r_[0, np.cumsum(sizes[groups])]
        return cls(Batch.of(x.T, y, weight, edges), groups, positions, sizes)

    def take(self, chosen: Array) -> "GroupedRows":
        positions = self.positions[self.batch.rows_of(chosen)]
        return GroupedRows(self.batch.take(chosen), self.groups[chosen], positions, self.sizes)

    def among_all(self, mask: Array) -> Array:
        """A mask of the batch's groups, as a mask of every group."""
        whole = np.zeros(len(self.sizes), bool)
        whole[self.groups] = mask
        return whole

    def slabs(self, length: int) -> list[Batch]:
        """Runs of whole groups, of equal size and about `length` rows at most.

        Their number is a power of two, so that the usual numbers of workers finish together.
        """
        batch, slabs, n_rows = self.batch, [], len(self.positions)
        count = 1 << ((n_rows - 1) // length).bit_length()
        cuts = np.flatnonzero(np.diff(batch.edges[:-1] * count // n_rows, prepend=-1))
        for first, end in pairwise([*cuts, len(self.groups)]):
            edges = batch.edges[first : end + 1]
            rows = slice(edges[0], edges[-1])
            weight = None if batch.weight is None else batch.weight[rows]
            slabs.append(Batch.of(batch.x[:, rows], batch.y[rows], weight, edges - edges[0]))
        return slabs
