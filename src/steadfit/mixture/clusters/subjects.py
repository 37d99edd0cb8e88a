"""Pseudoreplication: clusters that are only the repeated rows of a few states or patients."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from steadfit.core.types import Array

_FEWEST_SUBJECTS = 10
# A subject's rows keep together if this share of them are in its commonest cluster.
_TOGETHER = 0.9
# A cluster is a few subjects if this many make up that same share of it.
_FEW = 3


class RepeatedSubjects(NamedTuple):
    column: str
    n_subjects: int
    #: Whether each cluster is made of a few subjects.
    clusters: Array


def repeated_subjects(table: pd.DataFrame, labels: Array) -> RepeatedSubjects | None:
    """Return the column, if there is one, whose subjects each keep to a cluster and fill some."""
    found = []
    for name in table.columns:
        codes, subjects = pd.factorize(table[name])
        if not _FEWEST_SUBJECTS <= len(subjects) <= np.count_nonzero(codes >= 0) / 2:
            continue
        # Numbers name subjects only if each one's rows come in a run, as no measurement's do.
        if is_numeric_dtype(table[name]) and np.count_nonzero(np.diff(codes)) > 2 * len(subjects):
            continue
        counts = np.zeros((labels.max() + 1, len(subjects)))
        np.add.at(counts, (labels[codes >= 0], codes[codes >= 0]), 1)
        few = np.sort(counts)[:, -_FEW:].sum(axis=1) > _TOGETHER * counts.sum(axis=1)
        few &= counts.sum(axis=1) > _FEW
        if few.any() and counts.max(axis=0).sum() > _TOGETHER * counts.sum():
            found.append(RepeatedSubjects(str(name), len(subjects), few))
    return max(found, key=lambda one: one.n_subjects, default=None)
