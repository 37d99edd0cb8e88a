"""Columns that have answers in words, such as 15+ or other, among their numbers."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.core.data.arrow import TEXT
from steadfit.core.data.cells import numbers
from steadfit.core.data.disclosure import LEAST_COUNT
from steadfit.core.data.distinct import MISSING_AMONG_VALUES, MISSING_ANYWHERE
from steadfit.core.data.origin import origin_of
from steadfit.core.data.spelling import spelling_key

_EMPTY = {spelling_key(text) for text in (*MISSING_ANYWHERE, *MISSING_AMONG_VALUES)}
# A dash after a number is that of a range, and no minus sign.
_NUMBER = re.compile(r"(?:(?<!\w)(?<!\w )-)?\d*\.?\d+(?:,\d+)*(?:e[-+]?\d+)?")
# A comma before three digits may be that of thousands or of decimals.
_AMBIGUOUS = re.compile(r"(?<!\b0),\d{3}\b")
# With each number written as 0, these state a bound, and are no slip even in a single cell.
_BOUND = re.compile(
    r"([<>≤≥]=?|under|over|(less|more) than|at least|up to) ?0|0 ?(\+|or (more|less|over))"
)
# A text with none of these, such as 1,200, is a number that is badly written.
_WORD_OR_RANGE = re.compile(r"[^\W\d]|[<>≤≥+]|^0 ?[-–] ?0$|^[^0]+$")


def common_words(column: pd.Series) -> list[str] | None:
    """Return the words that many cells of a column of numbers hold.

    Return None unless there is such a word, or a bound. A rare word is more likely a slip.
    """
    if column.dtype.kind != "O":
        return None
    counts = _other_cells(column).value_counts()
    common = counts.index[counts >= LEAST_COUNT]
    words = [text for text in common if _WORD_OR_RANGE.search(_NUMBER.sub("0", text))]
    return words if words or any(map(_is_bound, counts.index)) else None


def without_plain_words(known: Collection[str]) -> list[str]:
    """Return the known texts with one word in place of all without a number, which does as well."""
    return sorted({text if _NUMBER.search(text) else "word" for text in known})


def split_cells(column: pd.Series, known: Collection[str]) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's number and its word, either of which may be empty. 15+ gives both.

    A text that is neither `known` nor a bound is refused, unless it is a plain word in a column
    that is known to have some.
    """
    keys = _other_cells(column)
    has_words = not all(map(_NUMBER.search, known))
    stated = {
        text: _stated_number(text)
        for text in keys.dropna().unique()
        if text in known
        or text in _EMPTY
        or _is_bound(text)
        or (has_words and not _NUMBER.search(text))
    }
    worded = keys.isin(stated).to_numpy()
    rest, origin = column.astype(object).mask(worded), origin_of(column)
    if origin and not any(isinstance(cell, str) for cell in rest.unique()):
        rest = replace(origin, refusals={}).attach(rest)  # The reader refused only the words.
    values = np.where(worded, keys.map(stated).to_numpy(float, na_value=np.nan), numbers(rest))
    return values, keys.where(worded & ~keys.isin(_EMPTY).to_numpy())


def _other_cells(column: pd.Series) -> pd.Series:
    """Return the spelling key of each text that is no number, with all other cells empty."""
    codes, distinct = pd.factorize(column.astype(object))
    unparsed = pd.isna(pd.to_numeric(distinct, errors="coerce"))
    keys = [
        spelling_key(cell) if is_other and isinstance(cell, str) else None
        for cell, is_other in zip(distinct, unparsed, strict=True)
    ]
    return pd.Series(pd.array(keys, TEXT).take(codes, allow_fill=True), name=column.name)


def _is_bound(text: str) -> bool:
    return bool(_BOUND.fullmatch(_NUMBER.sub("0", text)))


def _stated_number(text: str) -> float:
    """Return the number in a bound, or the middle of a range."""
    found = [one.replace(",", ".") for one in _NUMBER.findall(text)]
    if not 1 <= len(found) <= 2 or _AMBIGUOUS.search(text):
        return np.nan
    return float(pd.to_numeric(found, errors="coerce").mean())
