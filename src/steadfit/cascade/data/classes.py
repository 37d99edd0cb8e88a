"""A target of classes: telling one, and numbering its labels."""

from itertools import chain

import numpy as np
import pandas as pd
from pandas.api import types

from steadfit.core.data.cells import distinct_labels, kind_of, labels, numbers, refuse_if_ambiguous
from steadfit.core.data.sources import Table
from steadfit.core.errors import SteadfitError
from steadfit.core.novelty import match_labels
from steadfit.core.text import quoted

# Boosting grows a tree for each class in every round.
MAX_CLASSES = 100
# So many rows nearly always show a third value, which saves reading the rest.
_FIRST_LOOK = 1_000


def holds_classes(column: pd.Series) -> bool:
    """Return whether a target can only be classified, as it is text that is no number."""
    if kind_of(column) not in ("text", "boolean"):
        return False
    try:
        numbers(column)
    except SteadfitError:
        return True
    return False


def has_two_values(table: Table, name: str) -> bool:
    """Return whether a column has just two distinct values, in the whole table."""
    seen: set[str] = set()
    for part in chain([table.head[:_FIRST_LOOK]], table.parts()):
        seen.update(filter(str.strip, distinct_labels(part[name])[1]))
        if len(seen) > 2:
            return False
    return len(seen) == 2


def is_labelled(column: pd.Series) -> np.ndarray:
    return np.asarray(labels(column).str.strip().fillna("") != "")


def codes_among(column: pd.Series, classes: np.ndarray) -> np.ndarray:
    """Return each row's position among the known classes, or −1."""
    names = labels(pd.Series(classes)).tolist()
    return np.asarray(pd.Index(names, dtype="str").get_indexer(match_labels(column, names)))


def class_codes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class as a number, and the classes in order. No cell may be empty."""
    refuse_if_ambiguous(column)
    name = quoted(column.name)
    values = pd.Series(np.asarray(column, dtype=object)).infer_objects()
    fractional = values.dtype.kind in "fc" and (numbers(column) % 1).any()
    if values.dtype.kind not in "biuf" and types.infer_dtype(values) != "string":
        values = labels(values)
    classes, codes = np.unique(values.to_numpy(), return_inverse=True)
    if fractional and len(classes) > 2:
        fault = f"Unknown label type: {name} is continuous, and not a set of classes"
        raise SteadfitError(f"{fault}. Predict it as a number.", columns=[column.name])
    if len(classes) < 2:
        fault = f"{name} has only one class, {quoted(str(classes[0]))}"
        raise SteadfitError(f"{fault}, so there is nothing to tell apart.", columns=[column.name])
    if len(classes) > MAX_CLASSES:
        fault = f"{name} has {len(classes):,} different values, and the limit is {MAX_CLASSES}"
        advice = "Merge the rare ones, or choose another target."
        raise SteadfitError(f"{fault} classes. {advice}", columns=[column.name])
    return codes.astype(float), classes
