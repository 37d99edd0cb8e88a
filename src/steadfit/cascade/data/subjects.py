"""Encodes the column that names each row's subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.cascade.data.encoding import CategoryColumn, Encoding
from steadfit.core.compute.caching import cached_property


@dataclass(frozen=True)
class SubjectColumn(CategoryColumn):
    """Encodes a subject as its code, and as its place among the subjects in order of their labels.

    A category's mean target tells only a subject's level. Its place lets a node single it out, and
    so learn a curve of its own.
    """

    #: The standardised place of each label that was seen.
    places: Sequence[float] = ()

    @classmethod
    def like(cls, column: CategoryColumn) -> Self:
        """Return the encoding of a category column that holds subjects."""
        numbers = pd.to_numeric(pd.Series(column.seen), errors="coerce")
        ranks = np.lexsort([column.seen, numbers]).argsort()
        places = (4 * (ranks + 0.5) / len(ranks) - 2).tolist()
        return cls(column.name, column.seen, column.empty, column.rare, column.variants, places)

    @property
    def levels(self) -> list[int]:
        return [*super().levels, 0]

    @cached_property
    def place_of_code(self) -> np.ndarray:
        """Each code's place, which is the middle for an empty or unseen label."""
        return np.array([*self.places, 0.0, 0.0])

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        (codes,) = super().encode(column)
        return [codes, self.place_of_code[codes]]

    def encode_one(self, cell: Any) -> list[float] | None:
        code = super().encode_one(cell)
        return code and [*code, self.place_of_code[int(code[0])]]


def with_subject(encoding: Encoding, name: str | None) -> Encoding:
    """Return the encoding with the category column of this name taken for subjects."""
    return Encoding(
        [
            SubjectColumn.like(own) if isinstance(own, CategoryColumn) and own.name == name else own
            for own in encoding.columns
        ]
    )
