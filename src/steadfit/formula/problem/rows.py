"""A table's usable rows, sorted into groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.core.types import Array
from steadfit.formula.curves.batch import Batch
from steadfit.formula.search.samples import SAMPLE_ROWS
from steadfit.formula.specification import Specification


class GroupedRows(NamedTuple):
    """The rows of the groups that can be fitted. Their labels are their positions in the table."""

    batch: Batch
    groups: Array  # The numbers of the batch's groups among all.
    sizes: Array  # The usable rows of every group, fitted or not.

    @classmethod
    def of(
        cls, spec: Specification, frame: pd.DataFrame, codes: Array, count: int, needed: int
    ) -> "GroupedRows":
        """`codes` gives each row's group among `count`, or −1. A group must have `needed` rows."""
        if codes.min() < 0:
            keyed = np.flatnonzero(codes >= 0)
            rows = spec.prepare(frame.take(keyed), by_position=True)
            rows = rows._replace(label=keyed[rows.label])
        else:
            rows = spec.prepare(frame, by_position=True)
        is_whole = len(rows.y) == len(codes) and not spec.responses
        owners = codes if is_whole else codes[rows.label]
        # Rows mostly come in runs of one group.
        runs = np.append(0, np.flatnonzero(owners[1:] != owners[:-1]) + 1)[: len(owners)]
        sizes = np.bincount(owners[runs], np.diff(runs, append=len(owners)), count).astype(np.intp)
        in_order = (np.diff(owners[runs]) > 0).all()
        groups = np.flatnonzero(sizes >= needed)
        if not in_order or sizes[groups].sum() < len(owners):
            order = np.flatnonzero(sizes[owners] >= needed)
            # NumPy sorts integers of up to 16 bits in linear time.
            rows = rows.take(
                order[owners[order].astype(np.min_scalar_type(count)).argsort(kind="stable")]
            )
        # The fit keeps the rows, so they must not be a view of the user's table.
        batch = rows._replace(x=rows.x.copy("F"), y=rows.y.copy()).batch(
            np.append(0, sizes[groups].cumsum())
        )
        if not spec.curve.pointwise and len(groups):
            numbers = np.full(count + 1, -1)
            numbers[groups] = np.arange(len(groups))
            batch = batch.within(spec.grid(frame), numbers[codes])
        return cls(batch, groups, sizes)

    def take(self, chosen: Array) -> "GroupedRows":
        return GroupedRows(self.batch.take(chosen), self.groups[chosen], self.sizes)

    def slabs(self, length: int) -> list[Array]:
        """Runs of the batch's groups, of about `length` rows at most.

        They divide the rows by a power of two, so that most numbers of workers finish together.
        The first and the last are halves, so that one thread is in the solver while another is in
        Python. A group too large to be its own sample stands alone.
        """
        batch = self.batch
        count = 1 << ((batch.n_rows - 1) // length).bit_length()
        begins = np.diff((batch.edges[:-1] * count / batch.n_rows + 0.5 * (count > 2)) // 1) > 0
        begins |= (batch.sizes[1:] > SAMPLE_ROWS) | (batch.sizes[:-1] > SAMPLE_ROWS)
        return np.split(np.arange(len(batch)), np.flatnonzero(begins) + 1)
