"""Encodes a table's columns as one standardised matrix, alike in training and in prediction."""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from steadfit.cascade.data import dates
from steadfit.cascade.data.column_notes import column_notes
from steadfit.cascade.data.mixed import common_words, split_cells, without_plain_words
from steadfit.cascade.data.words import TextColumn, is_free_text
from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import (
    date_order,
    distinct_labels,
    is_identifier,
    kind_of,
    label,
    labels,
    numbers,
    refuse_if_ambiguous,
)
from steadfit.core.data.disclosure import LEAST_COUNT, coarse_range, stored_key, stored_label
from steadfit.core.data.origin import origin_of
from steadfit.core.data.spelling import merged_note, spelling_key, usual_spellings
from steadfit.core.findings import Finding
from steadfit.core.novelty import match_labels, outside, salt_of_labels

# Far inside single precision, so that sums of such values are finite too.
LARGEST = 1e30
#: An empty cell is unexpected if less than this share of its column was empty in training.
SELDOM_EMPTY = 1e-3
# Rare labels get a note once this share of a column's rows has one.
_MANY_RARE = 0.1
_NUMBER_TYPES = float, int, np.floating, np.integer, np.bool_
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
# A column with such a name is a measurement and no row ID, even if it counts 1, 2, 3...
_AXIS_NAME = re.compile(
    r"(?i)^[a-z]\d*$|(^|[\s_.-])(time|second|minute|hour|day|week|month|quarter|year|step|period"
    r"|cycle|age)s?($|[\s_.-])"
)


@dataclass(frozen=True)
class Standardiser:
    """Standardises as (x − centre) / scale. `of` fits the median and mean absolute deviation."""

    centre: float
    scale: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Standardiser":
        present = values[~np.isnan(values)]
        centre = float(np.median(present))
        return cls(centre, float(np.abs(present - centre).mean()) or 1.0)

    def apply(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((values - self.centre) / self.scale, -LARGEST, LARGEST)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * values


@dataclass(frozen=True)
class NumberColumn:
    """Encodes a column of numbers, or of times of day, by standardising it."""

    name: str
    standard: Standardiser
    span: list[float]
    time_of_day: bool = False
    #: The training rows' share of empty cells, and the median size of their values other than 0.
    empty: float = 0.0
    size: float | None = None

    @classmethod
    def of(cls, cells: pd.Series, values: np.ndarray, time_of_day: bool = False) -> "NumberColumn":
        """Learn the scale of a column's `values`."""
        span, empty = list(coarse_range(values[~np.isnan(values)])), float(cells.isna().mean())
        sizes = np.abs(values[np.abs(values) > 0])
        size = float(np.median(sizes)) if len(sizes) else 0.0
        return cls(str(cells.name), Standardiser.of(values), span, time_of_day, empty, size)

    @property
    def levels(self) -> list[int]:
        return [0]

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        return [self.standard.apply(dates.hours(column) if self.time_of_day else numbers(column))]

    def encode_one(self, cell: Any) -> list[float] | None:
        """Encode one filled cell quickly. Return None if it needs the table path's parsing."""
        if self.time_of_day:
            clock = _CLOCK.fullmatch(str(cell))
            cell = clock and sum(int(n or 0) / 60**k for k, n in enumerate(clock.groups()))
        elif isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell):
            cell = float(cell)
        if not isinstance(cell, _NUMBER_TYPES) or isinstance(cell, np.timedelta64):
            return None  # NumPy's durations pass for whole numbers, in a unit of their own.
        value = (float(cell) - self.standard.centre) / self.standard.scale
        return [value] if abs(value) <= LARGEST else None

    def is_beyond(self, encoded: Any) -> bool:
        """Return whether an encoded value lies outside the training range."""
        return bool(outside(self.standard.undo(encoded), self.span[0], self.span[1]))


@dataclass(frozen=True)
class CategoryColumn:
    """Encodes labels as codes, commonest first. Two more codes mean empty and unseen.

    A label that fewer than `LEAST_COUNT` training rows had is not stored, and counts as unseen.
    """

    name: str
    seen: list[str]
    empty: float = 0.0
    #: The share of the training rows whose label was too rare to store.
    rare: float = 0.0
    #: Pairs of another spelling that training had, and the label that it stands for.
    variants: Sequence[Sequence[str]] = ()
    #: If there is one, the labels are held only as digests.
    salt: str = field(default="", kw_only=True)

    @classmethod
    def of(cls, found: pd.Series, keep_case: bool = False) -> "CategoryColumn":
        """Learn the codes of a column of labels, whose spellings may differ."""
        counts = found.value_counts()
        if usual := usual_spellings(counts, keep_case):
            counts = counts.rename(usual).groupby(level=0).sum()
        common = counts[counts >= LEAST_COUNT].sort_index()
        variants = sorted([text, own] for text, own in usual.items() if own in common)
        seen = common.sort_values(ascending=False, kind="stable").index.tolist()
        rare = float((counts.sum() - common.sum()) / len(found))
        return cls(str(found.name), seen, float(found.isna().mean()), rare, variants)

    def sealed(self) -> "CategoryColumn":
        """Return the column with digests in place of its labels. It encodes just as before."""
        if self.salt:
            return self
        salt = salt_of_labels(self.seen)
        seen, *variants = (
            [stored_label(t, salt) for t in own] for own in (self.seen, *self.variants)
        )
        return replace(self, seen=seen, variants=variants, salt=salt)

    @property
    def levels(self) -> list[int]:
        return [len(self.seen) + 2]

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        own, distinct = distinct_labels(column)
        if any(text not in self.codes for text in distinct) and self._holds_dates:
            firsts = column.iloc[np.unique(own, return_index=True)[1]]
            distinct = match_labels(firsts, self.seen).dropna().tolist()
        return [np.array([*map(self._code_of, distinct), len(self.seen)])[own]]

    def encode_one(self, cell: Any) -> list[float] | None:
        if not isinstance(cell, (str, *_NUMBER_TYPES)) or cell != cell:
            return None
        text = label(cell)
        return [self._code_of(text)] if text in self.codes or not self._holds_dates else None

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each spelling of each label."""
        codes = {label: code for code, label in enumerate(self.seen)}
        return codes | {text: codes[usual] for text, usual in self.variants}

    def _code_of(self, text: str) -> int:
        if (stored := stored_label(text, self.salt) if self.salt else text) in self.codes:
            return self.codes[stored]
        return self._codes_by_key.get(stored_key(stored, self.salt), len(self.seen) + 1)

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        """The code of each spelling key that only one label has."""
        keys = [stored_key(stored, self.salt) for stored in self.seen]
        counts = Counter(keys)
        return {key: code for code, key in enumerate(keys) if counts[key] == 1}

    @cached_property
    def _holds_dates(self) -> bool:
        return (
            not self.salt and kind_of(pd.Series(self.seen, dtype="str", name=self.name)) == "date"
        )


@dataclass(frozen=True)
class DateColumn:
    """Encodes a date as elapsed time, calendar features (`parts`) and holiday flags (`special`)."""

    name: str
    standard: Standardiser
    parts: list[str]
    empty: float = 0.0
    #: The time zone of the training rows, and 'dmy' or 'mdy' if their spelling showed an order.
    zone: str | None = None
    order: str | None = None
    special: Sequence[int] = ()

    @property
    def levels(self) -> list[int]:
        return [0] * (1 + len(self.parts) + len(self.special))

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        elapsed = dates.days(column, self.zone, self.order)
        calendar = dates.calendar_parts(dates.timestamps(elapsed), self.parts, self.special)
        return [self.standard.apply(elapsed), *calendar]

    def encode_one(self, cell: Any) -> list[float] | None:
        if isinstance(cell, str) and _ISO_DATE.fullmatch(cell):
            with suppress(ValueError):
                cell = datetime.datetime.fromisoformat(cell)
        if not isinstance(cell, datetime.date):
            return None
        if (at := pd.Timestamp(cell)).tz:
            at = (at.tz_convert(self.zone) if self.zone else at).tz_localize(None)
        elapsed, parts = dates.encode_one_date(at, self.parts, self.special)
        return [(elapsed - self.standard.centre) / self.standard.scale, *parts]


@dataclass(frozen=True)
class MixedColumn:
    """Encodes numbers that have words among them as a number, and a category of the `words`."""

    name: str
    number: NumberColumn
    #: None if every word marks an empty cell.
    words: CategoryColumn | None
    known: list[str]
    empty: float = 0.0

    def sealed(self) -> "MixedColumn":
        """Return the column with digests in place of its words. It encodes just as before."""
        words = self.words and self.words.sealed()
        return replace(self, words=words, known=without_plain_words(self.known))

    @property
    def levels(self) -> list[int]:
        return [0, *(self.words.levels if self.words else ())]

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        values, words = split_cells(column, self.known)
        codes = self.words.encode(words) if self.words else ()
        return [self.number.standard.apply(values), *codes]

    def encode_one(self, cell: Any) -> list[float] | None:
        if isinstance(cell, str) and (word := self._encoded_words.get(spelling_key(cell))):
            return word
        number = self.number.encode_one(cell)
        return [*number, len(self.words.seen)] if number and self.words else number

    @cached_property
    def _encoded_words(self) -> dict[str, list[float]]:
        encoded = self.encode(pd.Series(self.known, dtype=object, name=self.name))
        return dict(zip(self.known, np.transpose(encoded).tolist(), strict=True))


Column = NumberColumn | CategoryColumn | DateColumn | MixedColumn | TextColumn


@dataclass(frozen=True)
class Encoding:
    """Turns a table's columns into the matrix that the nodes learn from."""

    columns: list[Column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def levels(self) -> np.ndarray:
        """Each feature's number of category codes, which is 0 for a numeric feature."""
        return np.array([count for column in self.columns for count in column.levels], dtype=int)

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """The positions in the matrix of each of the table's columns."""
        ends = np.cumsum([len(column.levels) for column in self.columns])
        return {
            column.name: np.arange(end - len(column.levels), end)
            for column, end in zip(self.columns, ends, strict=True)
        }

    @cached_property
    def empty_row(self) -> dict[str, list[float]]:
        """The encoding of an empty cell in each column."""
        (row,) = self.matrix(pd.DataFrame(np.nan, [0], self.names))
        return {name: row[places].tolist() for name, places in self.places.items()}

    @property
    def categories(self) -> list[str]:
        return [column.name for column in self.columns if isinstance(column, CategoryColumn)]

    @property
    def worded(self) -> list[TextColumn | MixedColumn]:
        """The columns of free text, or of words among numbers, which no export can read."""
        return [own for own in self.columns if isinstance(own, TextColumn | MixedColumn)]

    def sealed(self) -> "Encoding":
        """Return the encoding with digests in place of its labels and words, for saving."""
        texts = CategoryColumn | MixedColumn | TextColumn
        return Encoding([own.sealed() if isinstance(own, texts) else own for own in self.columns])

    def with_usual_spellings(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the table with the labels that share a code spelt alike."""
        merged = [own for own in self.columns if isinstance(own, CategoryColumn) and own.variants]
        usual: dict[str, Any] = {own.name: own.variants for own in merged}
        return frame.assign(**{n: labels(frame[n]).replace(dict(own)) for n, own in usual.items()})

    def names_at(self, features: Sequence[int]) -> list[str]:
        """Return the names of the columns that these features of the matrix belong to."""
        return [name for name, own in self.places.items() if np.isin(own, features).any()]

    def only(self, names: Collection[str]) -> "Encoding":
        """Return the encoding of the columns that have these names."""
        return Encoding([column for column in self.columns if column.name in names])

    def measures(self, time: str | None) -> list[NumberColumn]:
        """Return the numeric columns that are neither the `time` nor a time of day."""
        numeric = [column for column in self.columns if isinstance(column, NumberColumn)]
        return [column for column in numeric if not column.time_of_day and column.name != time]

    def without_words(self, frame: pd.DataFrame) -> tuple["Encoding", pd.DataFrame]:
        """Return the encoding and the table with only the numbers of each `MixedColumn`."""
        if not (mixed := {own.name: own for own in self.columns if isinstance(own, MixedColumn)}):
            return self, frame
        table = frame.copy(deep=False)
        for name, column in mixed.items():
            table[name] = split_cells(frame[name], column.known)[0]
        if origin := origin_of(frame):  # The reader refused those words.
            others = {name: why for name, why in origin.refusals.items() if name not in mixed}
            replace(origin, refusals=others).attach(table)
        return Encoding(
            [mixed[c.name].number if c.name in mixed else c for c in self.columns]
        ), table

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """Encode the table as a float32 matrix (rows, features). An empty number is NaN."""
        X = np.empty((len(self.levels), len(frame)), dtype=np.float32)
        for column in self.columns:
            encoded = column.encode(frame[column.name])
            for place, values in zip(self.places[column.name], encoded, strict=True):
                X[place] = values
        return np.ascontiguousarray(X.T)


def learn_encoding(
    frame: pd.DataFrame, y: np.ndarray, categorical: Collection[str], time: str | None
) -> tuple[Encoding, list[Finding]]:
    """Return the encoding of the informative columns, and notes on those that were left out."""
    columns: list[Column] = []
    noted: dict[str | None, list[str]] = defaultdict(list)
    merges = []
    for name, cells in frame.items():
        column = _learn_column(cells, y, name in categorical)
        if column is None:
            noted["constant_column"].append(name)
        elif name != time and _is_row_identifier(cells, column, alone=frame.shape[1] == 1):
            noted["identifier_column"].append(name)
        else:
            columns.append(column)
            noted[_note_code(cells, column)].append(name)
            if isinstance(column, CategoryColumn) and column.variants:
                merges.append(merged_note(name, column.variants[0]))
    return Encoding(columns), [*column_notes(noted), *merges]


def _note_code(cells: pd.Series, column: Column) -> str | None:
    match column:
        case DateColumn() if types.is_string_dtype(cells.dropna()):
            return "text_as_dates"
        case TextColumn():
            return "free_text"
        case MixedColumn(words=CategoryColumn()):
            return "numbers_and_words"
        case CategoryColumn() if column.rare >= _MANY_RARE:
            return "rare_labels"
    return None


def _learn_column(cells: pd.Series, y: np.ndarray, categorical: bool) -> Column | None:
    """Return how to encode one column, or None if its rows are all alike."""
    name = str(cells.name)
    kind = "text" if categorical else kind_of(cells)
    if kind == "empty":
        return None
    empty = float(cells.isna().mean())
    if kind == "number" and (known := common_words(cells)) is not None:
        values, words = split_cells(cells, known)
        category = CategoryColumn.of(words) if words.notna().any() else None
        return MixedColumn(name, NumberColumn.of(cells, values), category, known, empty)
    if not categorical:
        refuse_if_ambiguous(cells)
    if not categorical and dates.is_date(cells):
        elapsed = dates.days(cells, zone := dates.zone_of(cells))
        if not _varies(elapsed):
            return None
        parts, special = dates.recurring_parts(elapsed), dates.special_days(elapsed, y)
        order = date_order(cells)
        return DateColumn(name, Standardiser.of(elapsed), parts, empty, zone, order, special)
    time_of_day = not categorical and dates.is_time_of_day(cells)
    if kind == "text" and not time_of_day:
        found = labels(cells)
        if not categorical and is_free_text(found.value_counts(sort=False)):
            return TextColumn(name, empty)
        return CategoryColumn.of(found, categorical) if found.nunique(dropna=False) > 1 else None
    values = dates.hours(cells) if time_of_day else numbers(cells)
    return NumberColumn.of(cells, values, time_of_day) if _varies(values) else None


def _varies(values: np.ndarray) -> bool:
    empty = np.isnan(values)
    return not empty.all() and bool(empty.any() or values.min() < values.max())


def _is_row_identifier(cells: pd.Series, column: Column, alone: bool) -> bool:
    if isinstance(column, CategoryColumn):
        return column.rare == 1
    if not isinstance(column, NumberColumn) or column.time_of_day:
        return False
    return not (alone or _AXIS_NAME.search(column.name)) and is_identifier(cells)
