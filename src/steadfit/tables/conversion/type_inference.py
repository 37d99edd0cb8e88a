"""Type inference: whether a column of text holds numbers, dates, booleans or labels.

Arrow converts a clean column in one call. Any other is inferred from its distinct texts.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.arrow import contains, matches
from steadfit.core.data.dates import MONTH_NAME, ParsedDates
from steadfit.core.data.distinct import Distinct
from steadfit.tables.conversion.columns import (
    BooleanColumn,
    CleanColumn,
    DateColumn,
    EmptyColumn,
    InferredColumn,
    NumberColumn,
    TextColumn,
    mask_missing,
)
from steadfit.tables.conversion.numbers import normalise_numerals

# Cells tried before a whole column is, as a conversion that fails is slow.
_TRIAL_CELLS = 200
# Cells that must all be words for a column to be taken as labels without a look at the rest.
_TRIAL_TEXTS = 500
# Every number and date has a digit before any letter, or the name of a month.
_MAY_BE_VALUE = rf"(?is)\PL*\pN.*|.*(?:{MONTH_NAME}).*\d.*"


def infer_column(
    cells: pa.ChunkedArray, markers: tuple[str, ...], earlier: type[InferredColumn] | None
) -> InferredColumn:
    """Infer a column's type from its cells, given its type in the `earlier` blocks of the file.

    A direct cast by Arrow is tried first, then numbers, dates and booleans in looser spellings, and
    last text. Once a block has values, later blocks cannot change the column to or from text.
    """
    if earlier is TextColumn:
        return TextColumn.of(cells, markers)
    if clean := _cast_clean_column(cells, markers, coded=earlier is None):
        return clean
    if earlier is None and len(cells) > _TRIAL_TEXTS and _only_words(cells, markers):
        return TextColumn.of(cells, markers)
    distinct = Distinct.of(cells, markers)
    filled = distinct.drop_na_words()
    if not len(filled.texts):
        return EmptyColumn(len(cells))
    if earlier is None and _are_codes(filled):
        return TextColumn.of(cells, markers)
    for candidate in (NumberColumn(filled), DateColumn(filled), BooleanColumn(filled)):
        if candidate.is_plausible():
            return candidate
    if earlier is None:
        return TextColumn.of(cells, markers)
    return DateColumn(filled) if earlier is DateColumn else NumberColumn(filled)


def _only_words(cells: pa.ChunkedArray, markers: tuple[str, ...]) -> bool:
    """Return whether a sample of the column is varied words, with no number or date."""
    step = len(cells) // _TRIAL_TEXTS
    picked = [chunk.take(np.arange(0, len(chunk), step)) for chunk in cells.chunks]
    sample = Distinct.of(pa.chunked_array(picked), markers).drop_na_words()
    if len(sample.texts) < 2 or BooleanColumn(sample).is_plausible():
        return False
    if not matches(sample.texts, _MAY_BE_VALUE).any():
        return True
    found = normalise_numerals(sample.texts)
    return not (found.numeric().any() or ParsedDates(sample).has_date_form.any())


def _are_codes(filled: Distinct) -> bool:
    """Return whether digits are codes to keep as text, such as 007 or too long for a number."""
    # Empty cells make a column floats, which hold fewer digits than integers do.
    too_long = 16 if (filled.codes < 0).any() else 19
    coded = matches(filled.texts, rf"0\d{{2,}}|\d{{{too_long},}}").any()
    return bool(coded and not matches(filled.texts, r"[-+].*\d|\d*[.,]\d+").any())


def _cast_clean_column(
    cells: pa.ChunkedArray, markers: tuple[str, ...], coded: bool
) -> CleanColumn | None:
    """Cast text directly to integers, floats or timestamps by Arrow, or return None if it fails.

    With `coded`, also return None if the digits may be codes, such as 007, that must stay text.
    """
    trial = mask_missing(cells[:_TRIAL_CELLS], markers)
    filled = mask_missing(cells, markers) if trial.null_count or markers else cells
    if trial.null_count == len(trial):
        trial = filled.drop_null()[:_TRIAL_CELLS]
    has_point = contains(trial, b".")
    for dtype in (pa.int64(), pa.float64(), pa.timestamp("us"))[has_point:]:
        if not len(trial) or _try_cast(trial, dtype) is None:
            continue
        values = _try_cast(filled, dtype)
        if values is None and filled is cells:
            filled = mask_missing(cells, markers)
            values = _try_cast(filled, dtype)
        if values is not None:
            digits = coded and not has_point and dtype != pa.timestamp("us")
            if digits and _may_be_codes(filled, trial, values):
                return None
            return CleanColumn(cells, np.require(values.to_numpy(), requirements="W"))
    return None


def _may_be_codes(cells: pa.ChunkedArray, trial: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    if values.type != pa.int64():
        return bool(matches(trial, r"\d{19,}").any())
    length = pc.binary_length(cells)
    zeros = pc.any(pc.and_(pc.starts_with(cells, "0"), pc.greater(length, 2))).as_py()
    return bool(zeros or (values.null_count and pc.max(length).as_py() > 15))


def _try_cast(cells: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None
