"""Telling a table's experiments apart, so that a filter can keep the doses of those that it picks.

In `id == 2 and evid == 0`, the first column picks an experiment and the second picks readings. The
table shows which is which: only the first changes where the time starts again.
"""

import numpy as np
import pandas as pd

from steadfit.core.types import Array


def experiment_labels(
    time: Array, has_reading: Array, kinds: Array, by: pd.DataFrame, candidates: pd.DataFrame
) -> Array:
    """Return a code for each cell of `by` and `candidates` that names an experiment, or else −1.

    Only rows of equal `kinds` (rows, k) are compared, so the doses may be listed apart from the
    readings. The column that explains most restarts comes first, and the next looks within it.
    """
    labels = [np.zeros(len(time), np.intp), *(by[name].factorize()[0] for name in by)]

    def restarting(codes: Array) -> Array:
        rows = pd.DataFrame({"time": time, "has_reading": has_reading, "code": codes})
        last = rows.groupby([*labels, *kinds.T]).shift()
        is_repeat = (last["time"] == time) & (last["has_reading"] == has_reading)
        restarts = ((last["time"] > time) | is_repeat) & (last["code"] != codes)
        return np.append(codes[restarts], last["code"][restarts])

    columns = [candidates[name].factorize()[0] for name in candidates]
    columns.sort(key=lambda own: np.count_nonzero(np.diff(own)))  # A tie goes to the steadier one.
    for codes in sorted(columns, key=lambda own: -len(restarting(own))):
        labels.append(np.where(np.isin(codes, restarting(codes)), codes, -1))
    return np.column_stack(labels)


def shares_labels(labels: Array, chosen: Array) -> Array:
    """Return which rows agree with some `chosen` row in all the labels that they have."""
    shares = np.zeros(len(labels), bool)
    for known in np.unique(labels >= 0, axis=0):
        keys = pd.MultiIndex.from_arrays(labels.T[known])
        shares |= ((labels >= 0) == known).all(axis=1) & keys.isin(keys[chosen])
    return shares
