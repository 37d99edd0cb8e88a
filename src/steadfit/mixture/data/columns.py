"""A table's columns of numbers, categories and ratings, each read as floats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from steadfit.core.data.cells import is_coded, is_identifier, kind_of, labels, numbers
from steadfit.core.data.disclosure import LEAST_COUNT, observation_counts
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.text import listed, quoted
from steadfit.core.types import Array

#: The most levels of a category. Rarer ones count as empty.
MOST_LEVELS = 50
#: Text is a category if no more than this share of the rows have such rare levels.
MOST_UNKNOWN = 0.2
#: Why a column is not clustered on, if the user said so.
ONLY_DESCRIBES = "only describes"
#: Why a category is not clustered on, even if it is given a family.
NO_COMMON_LEVEL = f"no level has {LEAST_COUNT} rows"
_ROWS_A_LEVEL, _COLUMNS_NAMED = 4, 20


@dataclass(frozen=True)
class ColumnReader:
    """Converts a column to floats: numbers stay as they are, and categories become level codes."""

    name: str
    levels: tuple[str, ...] | None = None
    #: Whether the levels rise, as those of an ordered pandas category do.
    ordered: bool = False

    @classmethod
    def of(cls, column: pd.Series, weights: Array) -> "ColumnReader":
        """Return the reader for a column. An unordered category keeps only its commonest levels,
        and none of a few rows, which may be a person's name."""
        name = str(column.name)
        # A few codes with a word among them, such as 4, 6, 8 and "rotary", are a category too.
        if not (kind_of(column) in ("text", "boolean") or is_coded(column)):
            return cls(name)
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            return cls(name, tuple(labels(pd.Series(column.dtype.categories))), ordered=True)
        found = labels(column)
        is_common = pd.Series(observation_counts(weights)).groupby(found.array).sum() >= LEAST_COUNT
        counts = found.value_counts().sort_index()[is_common | (kind_of(column) == "boolean")]
        return cls(name, tuple(sorted(counts.nlargest(MOST_LEVELS).index)))

    def read(self, column: pd.Series) -> Array:
        """Return floats, with NaN for an empty cell and for text that is not one of the levels."""
        if self.levels is None:
            return numbers(column)
        codes, texts = pd.factorize(labels(column))
        # A spreadsheet may turn True into TRUE, and a user types "north" for "North".
        loose = {_fold_level(level): position for position, level in enumerate(self.levels)}
        exact = {level: position for position, level in enumerate(self.levels)}
        found = [exact.get(text, loose.get(_fold_level(text), np.nan)) for text in texts]
        return np.array([*found, np.nan], float)[codes]

    def value(self, read: float) -> str | float | None:
        """Return the number or level that a float from `read` stands for, or None for NaN."""
        if np.isnan(read):
            return None
        return float(read) if self.levels is None else self.levels[int(read)]


def _fold_level(text: str) -> str:
    return text.strip().casefold()


def read_columns(readers: Sequence[ColumnReader], table: pd.DataFrame) -> Array:
    values = np.empty((len(table), len(readers)))
    for position, reader in enumerate(readers):
        values[:, position] = reader.read(table[reader.name])
    return values


def choose_readers(
    table: pd.DataFrame, families: Mapping[str, str], weights: Array
) -> tuple[list[ColumnReader], dict[str, str]]:
    """Return readers for the usable columns, and the reason why each other column is set aside."""
    reasons = {}
    for name in table.columns:
        reason = ONLY_DESCRIBES if families.get(name) == "describe" else why_unusable(table[name])
        if reason and (name not in families or reason in (ONLY_DESCRIBES, "date", "empty")):
            reasons[name] = reason
        elif rarity := _why_too_rare(table[name], weights, name in families):
            reasons[name] = rarity
    if len(reasons) == table.shape[1]:
        # Rows that are all alike are one group, and that is an answer.
        reasons = {name: reason for name, reason in reasons.items() if reason != "constant"}
    if len(reasons) == table.shape[1]:
        raise SteadfitError(
            "Clusters need measurements or categories, but the table has only "
            f"{list_with_reasons(reasons)}. To use an ID as a measurement, give it a family ("
            + (setting("families") + ")."),
            columns=reasons,
        )
    usable = [name for name in table.columns if name not in reasons]
    return [ColumnReader.of(table[name], weights) for name in usable], reasons


def _why_too_rare(column: pd.Series, weights: Array, requested: bool) -> str | None:
    """Return a reason to set a category aside, if too few of its rows have a level that is kept."""
    if not (levels := ColumnReader.of(column, weights).levels):
        return None if levels is None else NO_COMMON_LEVEL
    kept = labels(column).dropna().isin(levels).mean()
    return (
        None
        if requested or kept >= 1 - MOST_UNKNOWN
        else f"many levels of under {LEAST_COUNT} rows"
    )


def list_with_reasons(reasons: Mapping[str, str]) -> str:
    """Return words such as "'ring' (ID) and 'day' (date)" for columns that were not used."""
    return listed(
        (f"{quoted(name)} ({why})" for name, why in reasons.items()), _COLUMNS_NAMED, False
    )


def why_unusable(column: pd.Series) -> str | None:
    """Return why a column cannot be clustered on, such as "date" or "ID", or None if it can."""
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
