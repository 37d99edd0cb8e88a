"""Telling a table's experiments apart, so that a filter can keep the doses of those that it picks.

In `id == 2 and evid == 0`, the first column picks an experiment and the second picks readings. The
table shows which is which: only the first changes where the time starts again. If it never does, as
when subjects follow each other on one clock, only the column's name can tell.
"""

import re

import numpy as np
import pandas as pd

from steadfit.core.types import Array

_EXPERIMENTS = "subject|subj|patient|participant|person|individual|animal|experiment|run"
_EXPERIMENT_NAME = re.compile(rf"(?i)id|u?({_EXPERIMENTS})[\s_.-]?(id|no|nr|number)?")
# A flag on a few replicates, or on shuffled rows, meets the tests below in up to half of the rows.
_CLEAR_SHARE = 0.75
# A part that lacks its first dose has about as many readings before its next one as after it.
_BASELINE_SHARE = 0.4


def experiment_labels(
    time: Array,
    has_reading: Array,
    has_dose: Array,
    has_input: Array,
    by: pd.DataFrame,
    candidates: pd.DataFrame,
) -> Array:
    """Return a code for each cell of `by` and `candidates` that names an experiment, or else −1.

    Only rows that are alike in `has_dose` and `has_input`, both (columns, rows), are compared, so
    the doses may be listed apart from the readings. The column that explains most restarts comes
    first, and the next looks within it.
    """
    labels = [np.zeros(len(time), np.intp), *(by[name].factorize()[0] for name in by)]
    gives_dose = np.asarray(has_dose.any(axis=0))
    # A row that is dropped by mistake may lose a dose, while an input is interpolated across it.
    needed = _CLEAR_SHARE if gives_dose.any() else 0

    def restarting(codes: Array) -> Array:
        """Return the codes of the rows that share a time with another code, or go back in time."""
        rows, kinds = pd.DataFrame({"time": time, "code": codes}), [*labels, *has_dose, *has_input]
        is_shared = rows.groupby([*kinds, time, has_reading])["code"].transform("nunique") > 1
        if is_shared.mean() < needed:
            is_shared &= gives_dose
        last = rows.groupby(kinds).shift()
        falls, is_same = last["time"] > time, last["code"] == codes
        is_in_order = (is_same & ~falls).sum() >= needed * is_same.sum()
        restarts = falls & ~is_same & is_in_order
        if gives_dose.any():  # The time also goes back in a table that is sorted by a flag.
            restarts &= _runs_side_by_side(time, has_reading, gives_dose, labels, codes)
        return np.concatenate([codes[is_shared | restarts], last["code"][restarts]])

    def named(name: str, codes: Array) -> Array:
        """Return the codes that last for a time, in a column that is named for experiments."""
        times = pd.Series(time).groupby(codes).nunique()
        return times.index[(times > 1) & bool(_EXPERIMENT_NAME.fullmatch(name))].to_numpy()

    columns = [(str(name), candidates[name].factorize()[0]) for name in candidates]
    # Of two columns that explain as much, the one that changes less often comes first.
    columns.sort(key=lambda own: (-len(restarting(own[1])), np.count_nonzero(np.diff(own[1]))))
    for name, codes in columns:
        is_label = np.isin(codes, np.append(restarting(codes), named(name, codes)))
        labels.append(np.where(is_label, codes, -1))
    return np.column_stack(labels)


def _runs_side_by_side(
    time: Array, has_reading: Array, gives_dose: Array, labels: list[Array], codes: Array
) -> Array:
    """Return the rows whose `labels` hold two codes that each begin with a dose, and overlap.

    A flag instead divides the doses of one experiment, so that one part begins with readings, or
    begins after the other has ended. Baseline readings are few beside those of the first dose.
    """
    parent = pd.Series(time).groupby(labels).ngroup().to_numpy()
    rows = pd.DataFrame({"parent": parent, "end": time})
    keys, doses = [parent, codes], rows["end"].where(gives_dose)
    rows["first"] = first = doses.groupby(keys).transform("min")
    second = doses.where(doses > first).groupby(keys).transform("min").fillna(np.inf)
    rows["before"] = has_reading & (time < first)
    rows["after"] = has_reading & (time >= first) & (time < second)
    own = rows.groupby(keys).agg(
        {"parent": "min", "first": "min", "end": "max", "before": "sum", "after": "sum"}
    )
    own = own[own["before"] <= _BASELINE_SHARE * own["after"]].sort_values("first")
    overlaps = own["first"] < own.groupby("parent")["end"].shift()
    return np.isin(parent, own["parent"][overlaps])


def shares_labels(labels: Array, chosen: Array) -> Array:
    """Return which rows agree with some `chosen` row in all the labels that they have."""
    shares = np.zeros(len(labels), bool)
    for known in np.unique(labels >= 0, axis=0):
        keys = pd.MultiIndex.from_arrays(labels.T[known])
        shares |= ((labels >= 0) == known).all(axis=1) & keys.isin(keys[chosen])
    return shares
