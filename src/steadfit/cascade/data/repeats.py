"""Which rows repeat each other, wholly or as one subject's rows do.

A mean of such rows is one person's own value, so a stored summary must count them once.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

#: What stays the same within a subject is stored only as a mean of so many subjects.
GROUP_SUBJECTS = 4
# A row with this many copies, and this share of the table, is a kind of row and no person's.
_COMMON_ROWS, _COMMON_SHARE = 30, 0.02
# A column is fixed if it differs within a subject at most this often, beside between subjects.
_SELDOM = 0.1
_COMPARED_ROWS = 2_000
# A category names the subjects if it has this many labels for each one that has any.
_OWN_LABELS = 0.9


@dataclass(frozen=True)
class Repeats:
    """Numbers the rows so that copies are equal, and numbers their subjects, if they have any."""

    rows: np.ndarray
    subjects: np.ndarray
    #: Whether each feature stays the same within a subject.
    fixed: np.ndarray
    #: The features that encode the subject's own label.
    label: list[int]
    #: The fixed features that are further labels of each subject, such as its e-mail address.
    aliases: list[int]

    @classmethod
    def of(
        cls, X: np.ndarray, subjects: np.ndarray | None, label: Iterable[int] = (), levels: Any = 0
    ) -> Self:
        """Find the repeats in a matrix, whose features have `levels` codes each, or 0.

        The features of the subject's own `label` are not `fixed`, as the model must still tell
        known subjects apart.
        """
        rows = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(X), index=False))[0]
        common = np.bincount(rows)[rows] >= max(_COMMON_ROWS, _COMMON_SHARE * len(X))
        fixed, label = np.zeros(X.shape[1], dtype=bool), list(label)
        aliases: list[int] = []
        if subjects is not None:
            _, first, own = np.unique(subjects, return_index=True, return_inverse=True)
            later = np.flatnonzero(rows[first[own]] != rows)
            later = np.random.default_rng(0).permutation(later)[:_COMPARED_ROWS]
            cells, firsts = (np.nan_to_num(X[at], nan=np.inf) for at in (later, first[own[later]]))
            between = (cells != np.roll(firsts, 1, axis=0)).sum(axis=0)
            fixed = (cells != firsts).sum(axis=0) < _SELDOM * between
            fixed[label] = False
            coded = np.flatnonzero(fixed & (levels > 0)).tolist()
            aliases = [at for at in coded if _names_subjects(X[first, at], levels[at] - 2)]
            if aliases and not label:
                label = [aliases.pop(0)]
                fixed[label] = False
        numbers = np.where(common, -1 - np.arange(len(X)), rows)
        return cls(numbers, rows if subjects is None else subjects, fixed, label, aliases)

    @property
    def owners(self) -> np.ndarray:
        """Each row's subject if subjects keep any column, and otherwise its number among copies."""
        return self.subjects if self.fixed.any() else self.rows

    @property
    def traits(self) -> list[int]:
        """The features that describe a subject, and stay the same in its rows."""
        return np.setdiff1d(np.flatnonzero(self.fixed), self.aliases).tolist()

    def take(self, rows: Any) -> Self:
        return replace(self, rows=self.rows[rows], subjects=self.subjects[rows])

    def distinct(self) -> np.ndarray:
        """Return the positions of the rows that are no copy of an earlier one."""
        return np.sort(np.unique(self.rows, return_index=True)[1])


def _names_subjects(codes: np.ndarray, n_labels: int) -> bool:
    """Return whether nearly every subject has a label of its own. `codes` has one a subject."""
    return bool(n_labels >= _OWN_LABELS * np.count_nonzero(codes < n_labels))
