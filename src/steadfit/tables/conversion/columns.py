"""The types of column that are inferred from text, and how each one parses its cells."""

import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.arrow import TEXT, contains, matches
from steadfit.core.data.dates import ParsedDates, compact_dates, is_date_name
from steadfit.core.data.distinct import (
    MISSING_ANYWHERE,
    PADDING,
    Distinct,
    are_measurements,
    which_is_not,
)
from steadfit.core.data.origin import Locator
from steadfit.core.errors import SteadfitError
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import folded, quoted
from steadfit.tables.conversion.numbers import DecimalMark, Numerals, normalise_numerals

# A column with more labels than this holds names or notes, in which similar ones are no surprise.
_COMPARED_LABELS = 1000
_COMPARED_ROWS = 50_000
_ASCII_PADDING = "".join(filter(str.isascii, PADDING))
# A spreadsheet's numbers for the years 1970 to 2050.
_SERIAL_DAYS = (25569, 55153)
# What stands in place of a measurement that could not be made.
_CENSORED = r"(?i)[<>≤≥]=? ?(?:[-+]?[.,]?\d.*|lo[dq])|n\.?d\.?|bdl|lo[dq]|err(?:or)?|#[a-z/0]+[!?]"


@dataclass(frozen=True)
class Conventions:
    """The decimal mark, date order and missing-value markers, which hold for a whole file."""

    decimal: DecimalMark
    date_order: str | None
    markers: tuple[str, ...]


@dataclass(frozen=True)
class ParsedColumn:
    """A column's values, any error to raise if a fit uses the column, and the findings about it."""

    values: Any
    refusal: SteadfitError | None = None
    findings: tuple[Finding, ...] = ()


class InferredColumn(ABC):
    """A column of known type, which `read` parses once the file's `Conventions` are settled."""

    @abstractmethod
    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn: ...


@dataclass(frozen=True)
class EmptyColumn(InferredColumn):
    length: int

    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn:
        return ParsedColumn(np.full(self.length, np.nan))


@dataclass(frozen=True)
class CleanColumn(InferredColumn):
    """Numbers or dates in a form that Arrow converts directly, such as 1.5 or 2024-01-31."""

    #: The texts, or at least enough of them to show the decimal mark.
    cells: pa.ChunkedArray
    values: np.ndarray

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind != "M"

    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn:
        if not self.is_numeric:
            return ParsedColumn(self.values)
        decimal = conventions.decimal
        if self.values.dtype.kind == "f" and (decimal.mark == "," or "." in decimal.ambiguous):
            distinct = Distinct.of(self.cells, conventions.markers).drop_na_words()
            return NumberColumn(distinct).read(name, conventions, locator)
        values = _without_markers(self.values, conventions)
        return _parse_numeric_dates(name, values) or ParsedColumn(values)


@dataclass(frozen=True)
class NumberColumn(InferredColumn):
    distinct: Distinct

    @cached_property
    def numerals(self) -> Numerals:
        return normalise_numerals(self.distinct.texts)

    def is_plausible(self) -> bool:
        numeric = self.numerals.numeric()
        censored = matches(self.distinct.texts, _CENSORED)
        varied = are_measurements(numeric)
        return bool(numeric.any() and (varied or self.distinct.share(numeric | censored) >= 0.5))

    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn:
        distinct, mark = self.distinct, conventions.decimal.mark
        if refusal := self._decimal_mark_error(name, conventions.decimal, locator):
            return ParsedColumn(distinct.labels(), refusal)
        values = _without_markers(self.numerals.values(mark), conventions)
        stray = ~self.numerals.valid(mark)
        if not stray.any():
            return ParsedColumn(distinct.decode(values, np.nan), None, self._format_notes(name))
        mixed = np.where(stray, distinct.texts.to_numpy(False), values.astype(object))
        # `cells.numbers` refuses a stray word itself, unless the column would pass for labels.
        if distinct.share(stray) >= 0.5 or self.numerals.affix:
            refusal = distinct.error(stray, name, locator, which_is_not("a number like the others"))
        return ParsedColumn(distinct.decode(mixed, np.nan), refusal)

    def _decimal_mark_error(
        self, name: str, decimal: DecimalMark, locator: Locator
    ) -> SteadfitError | None:
        """Return the error for a number whose decimal mark is not the file's, or is ambiguous."""
        if (foreign := self.numerals.only_with(decimal.other)).any():
            rest = (
                f", but the file's decimal mark is taken to be '{decimal.mark}'. Write every "
                "number with one mark, or name it with " + setting("decimal") + "."
            )
            return self.distinct.error(foreign, name, locator, rest)
        if not decimal.ambiguous or self.numerals.only_with(decimal.mark).any():
            return None
        if (ambiguous := self.numerals.ambiguous(decimal.ambiguous)).any():
            rest = (
                ", which is ambiguous: the mark may stand before decimals or before thousands. "
                "Name the decimal mark with " + setting("decimal") + ", as ',' or '.'."
            )
            return self.distinct.error(ambiguous, name, locator, rest)
        return None

    def _format_notes(self, name: str) -> tuple[Finding, ...]:
        remarks = []
        if affix := self.numerals.affix:
            remarks.append("5% is read as 0.05" if affix == "%" else f"{quoted(affix)} is left off")
        if self.numerals.accounting:
            remarks.append("a number written as (5) or 5- is read as -5")
        return tuple(
            note("number_spelling", f"In column {quoted(name)}, {s}.", columns=[name])
            for s in remarks
        )


@dataclass(frozen=True)
class DateColumn(InferredColumn):
    distinct: Distinct

    @cached_property
    def dates(self) -> ParsedDates:
        return ParsedDates(self.distinct)

    def is_plausible(self) -> bool:
        return self.dates.is_plausible()

    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn:
        try:
            return ParsedColumn(self.dates.read(name, conventions.date_order, locator))
        except SteadfitError as refusal:
            return ParsedColumn(self.distinct.labels(), refusal)


@dataclass(frozen=True)
class BooleanColumn(InferredColumn):
    distinct: Distinct

    def is_plausible(self) -> bool:
        return bool(matches(self.distinct.texts, "(?i:true|false)").all())

    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn:
        values = self.distinct.decode(matches(self.distinct.texts, "(?i:true)"), False)
        empty = self.distinct.codes < 0
        return ParsedColumn(pd.arrays.BooleanArray(values, empty) if empty.any() else values)


@dataclass(frozen=True)
class TextColumn(InferredColumn):
    texts: pa.ChunkedArray

    @classmethod
    def of(cls, cells: pa.ChunkedArray, markers: tuple[str, ...]) -> "TextColumn":
        # With few distinct labels, checking just those is far quicker than checking every cell.
        if len(cells) > _COMPARED_ROWS and _has_low_cardinality(cells):
            distinct = pa.chunked_array([cells.unique()])
            if _normalise_labels(distinct, markers).equals(distinct):
                return cls(cells)
        return cls(_normalise_labels(cells, markers))

    def read(self, name: str, conventions: Conventions, locator: Locator) -> ParsedColumn:
        similar = _similar_label_findings(name, self.texts[:_COMPARED_ROWS])
        return ParsedColumn(pd.array(self.texts, dtype=TEXT), None, similar)


def _has_low_cardinality(cells: pa.ChunkedArray) -> bool:
    return len(cells[: 2 * _COMPARED_LABELS].unique().drop_null()) <= _COMPARED_LABELS


def _normalise_labels(cells: pa.ChunkedArray, markers: tuple[str, ...]) -> pa.ChunkedArray:
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = _compose_accents(pc.utf8_trim(cells, PADDING))
    elif contains(cells, _ASCII_PADDING.encode()):
        cells = pc.ascii_trim(cells, _ASCII_PADDING)
    return mask_missing(cells, markers)


def _compose_accents(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells in Unicode's form NFC. Before version 26, PyArrow's own NFC decomposes."""
    distinct = cells.unique()
    composed = [unicodedata.normalize("NFC", text) for text in distinct.to_pylist()]
    respelt = pa.array(composed, cells.type)
    return cells if respelt.equals(distinct) else pc.take(respelt, pc.index_in(cells, distinct))


def mask_missing(cells: pa.ChunkedArray, markers: tuple[str, ...]) -> pa.ChunkedArray:
    """Replace missing-value texts with null: the usual ones, such as NA, and the `markers`."""
    markers = MISSING_ANYWHERE + markers
    longest = max(len(marker.encode()) for marker in markers)
    if len(cells) > _COMPARED_ROWS and (pc.min(pc.binary_length(cells)).as_py() or 0) > longest:
        return cells
    is_empty = pc.is_in(cells, pa.array(markers, cells.type))
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells


def _parse_numeric_dates(name: str, values: np.ndarray) -> ParsedColumn | None:
    """Parse numbers like 20240131 as dates if the column's name suggests dates, or return None.

    Spreadsheet serial dates, such as 45322, stay numbers and get a note.
    """
    if not is_date_name(name):
        return None
    if (days := compact_dates(values)) is not None:
        return ParsedColumn(days)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if _SERIAL_DAYS[0] <= low and high <= _SERIAL_DAYS[1]:
        message = (
            f"Column {quoted(name)} seems to hold a spreadsheet's day numbers, such as {low:.0f}, "
            "and is read as numbers. Format it as dates before saving, if it should be dates."
        )
        return ParsedColumn(values, None, (note("date_numbers", message, columns=[name]),))
    return None


def marker_values(markers: tuple[str, ...], mark: str = ".") -> np.ndarray:
    """Return the numeric missing-value markers as floats, so that -200 also matches -200.0.

    A marker may have either decimal mark, but 9,999 is in thousands if the file's `mark` is ".".
    """
    texts = pd.Series(markers, dtype=object)
    if mark == ".":
        texts = texts.str.replace(r"^(-?[1-9]\d{0,2}),(\d{3})$", r"\1\2", regex=True)
    return np.asarray(pd.to_numeric(texts.str.replace(",", "."), errors="coerce").dropna(), float)


def _without_markers(values: np.ndarray, conventions: Conventions) -> np.ndarray:
    if not conventions.markers:
        return values
    marked = np.isin(values, marker_values(conventions.markers, conventions.decimal.mark))
    return np.where(marked, np.nan, values) if marked.any() else values


def _similar_label_findings(name: str, cells: pa.ChunkedArray) -> tuple[Finding, ...]:
    """Return a note if two labels differ only in letter case, Unicode form or a final full stop."""
    if not _has_low_cardinality(cells) or len(few := cells.unique().drop_null()) > _COMPARED_LABELS:
        return ()
    seen: dict[str, str] = {}
    for label in few.to_pylist():
        twin = seen.setdefault(folded(label).casefold().rstrip("."), label)
        if twin != label:
            message = (
                f"Column {quoted(name)} has both {quoted(twin)} and {quoted(label)}, which count "
                "as different labels. Spell them alike if they are the same."
            )
            return (note("similar_labels", message, columns=[name]),)
    return ()
