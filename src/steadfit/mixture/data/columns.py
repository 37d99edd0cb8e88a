"""A table's columns of numbers, categories and ratings, each read as floats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from steadfit.core.data.cells import is_coded, is_identifier, kind_of, labels, numbers
from steadfit.core.types import Array

#: The most levels of a category. Rarer ones count as empty.
MOST_LEVELS = 50
#: Text is a category if no more than this share of the rows have such rare levels.
MOST_UNKNOWN = 0.2
_ROWS_A_LEVEL = 4


@dataclass(frozen=True)
class ColumnReader:
    """Reads numbers as they are, and text as the position of its level."""

    name: str
    levels: tuple[str, ...] | None = None
    #: Whether the levels rise, as those of an ordered pandas category do.
    ordered: bool = False

    @classmethod
    def of(cls, column: pd.Series) -> "ColumnReader":
        name = str(column.name)
        if not _is_category(column):
            return cls(name)
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            return cls(name, tuple(labels(pd.Series(column.dtype.categories))), ordered=True)
        counts = labels(column).value_counts().sort_index()
        return cls(name, tuple(sorted(counts.nlargest(MOST_LEVELS).index)))

    def read(self, column: pd.Series) -> Array:
        """NaN for an empty cell, and for text that is not one of the levels."""
        if self.levels is None:
            return numbers(column)
        codes, texts = pd.factorize(labels(column))
        # A spreadsheet may turn True into TRUE, and a user types "north" for "North".
        loose = {_fold_level(level): position for position, level in enumerate(self.levels)}
        exact = {level: position for position, level in enumerate(self.levels)}
        found = [exact.get(text, loose.get(_fold_level(text), np.nan)) for text in texts]
        return np.array([*found, np.nan], float)[codes]

    def value(self, read: float) -> str | float | None:
        """The inverse of `read`, for one cell."""
        if np.isnan(read):
            return None
        return float(read) if self.levels is None else self.levels[int(read)]


def _is_category(column: pd.Series) -> bool:
    """Text is, and so are a few codes with a word among them, such as 4, 6, 8 and "rotary"."""
    return kind_of(column) in ("text", "boolean") or is_coded(column)


def _fold_level(text: str) -> str:
    return text.strip().casefold()


def read_columns(readers: Sequence[ColumnReader], frame: pd.DataFrame) -> Array:
    values = np.empty((len(frame), len(readers)))
    for position, reader in enumerate(readers):
        values[:, position] = reader.read(frame[reader.name])
    return values


def why_unusable(column: pd.Series) -> str | None:
    """What a column holds, if that is neither measurements nor categories."""
    kind = kind_of(column)
    if kind in ("date", "empty"):
        return kind
    if is_identifier(column):
        return "ID"
    counts = column.value_counts()
    counts = counts[counts > 0]
    if len(counts) == 1:
        return "constant"
    if kind == "text" and len(counts) > 2:
        common = counts.head(min(MOST_LEVELS, max(counts.sum() // _ROWS_A_LEVEL, 2)))
        if common.sum() < (1 - MOST_UNKNOWN) * counts.sum():
            return "too many different values"
    return None
