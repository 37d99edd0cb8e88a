"""Find what kind of column a run of texts is.

Arrow converts a clean column in one call. Any other is studied through its distinct texts.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.dates import MONTH_NAME, Dates
from steadfit.core.data.distinct import Distinct
from steadfit.tables.conversion.columns import (
    Clean,
    Column,
    Empty,
    Labels,
    Numbers,
    Times,
    Truths,
    emptied,
)
from steadfit.tables.conversion.numbers import numerals
from steadfit.tables.layout.spelling import contains, matches

# Cells tried before a whole column is, as a conversion that fails is slow.
_TRIAL_CELLS = 200
# Cells that must all be words for a column to be taken as labels without further study.
_TRIAL_TEXTS = 500
# Every number and date has a digit before any letter, or the name of a month.
_MAY_BE_VALUE = rf"(?is)\PL*\pN.*|.*(?:{MONTH_NAME}).*\d.*"


def study(cells: pa.ChunkedArray, markers: tuple[str, ...], earlier: type[Column] | None) -> Column:
    """Find a column's kind. Labels in an `earlier` part of the file stay labels."""
    if earlier is Labels:
        return Labels.of(cells, markers)
    if clean := _clean(cells, markers, coded=earlier is None):
        return clean
    if earlier is None and len(cells) > _TRIAL_TEXTS and _only_words(cells, markers):
        return Labels.of(cells, markers)
    distinct = Distinct.of(cells, markers)
    filled = distinct.among_values()
    if not len(filled.texts):
        return Empty(len(cells))
    if earlier is None and _are_codes(filled):
        return Labels.of(cells, markers)
    for candidate in (Numbers(filled), Times(filled), Truths(filled)):
        if candidate.is_plausible():
            return candidate
    if earlier is None:
        return Labels.of(cells, markers)
    return Times(filled) if earlier is Times else Numbers(filled)


def _only_words(cells: pa.ChunkedArray, markers: tuple[str, ...]) -> bool:
    """Whether cells from all along the column are varied words, with no number or date."""
    step = len(cells) // _TRIAL_TEXTS
    picked = [chunk.take(np.arange(0, len(chunk), step)) for chunk in cells.chunks]
    sample = Distinct.of(pa.chunked_array(picked), markers).among_values()
    if len(sample.texts) < 2 or Truths(sample).is_plausible():
        return False
    if not matches(sample.texts, _MAY_BE_VALUE).any():
        return True
    found = numerals(sample.texts)
    return not ((found.valid(".") | found.valid(",")).any() or Dates(sample).spelt_so.any())


def _are_codes(filled: Distinct) -> bool:
    """Whether digits would lose something as numbers: zeros in front, or their last places."""
    # Empty cells make a column floats, which hold fewer digits than integers do.
    too_long = 16 if (filled.codes < 0).any() else 19
    coded = matches(filled.texts, rf"0\d{{2,}}|\d{{{too_long},}}").any()
    return bool(coded and not matches(filled.texts, r"[-+].*\d|\d*[.,]\d+").any())


def _clean(cells: pa.ChunkedArray, markers: tuple[str, ...], coded: bool) -> Clean | None:
    trial = emptied(cells[:_TRIAL_CELLS], markers)
    filled = emptied(cells, markers) if trial.null_count or markers else cells
    if trial.null_count == len(trial):
        trial = filled.drop_null()[:_TRIAL_CELLS]
    has_point = contains(trial, b".")
    for dtype in (pa.int64(), pa.float64(), pa.timestamp("us"))[has_point:]:
        if not len(trial) or _cast(trial, dtype) is None:
            continue
        values = _cast(filled, dtype)
        if values is None and filled is cells:
            filled = emptied(cells, markers)
            values = _cast(filled, dtype)
        if values is not None:
            digits = coded and not has_point and dtype != pa.timestamp("us")
            lossy = digits and _may_be_codes(filled, trial, values)
            return None if lossy else Clean(cells, np.require(values.to_numpy(), requirements="W"))
    return None


def _may_be_codes(cells: pa.ChunkedArray, trial: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    if values.type != pa.int64():
        return bool(matches(trial, r"\d{19,}").any())
    length = pc.binary_length(cells)
    zeros = pc.any(pc.and_(pc.starts_with(cells, "0"), pc.greater(length, 2))).as_py()
    return bool(zeros or (values.null_count and pc.max(length).as_py() > 15))


def _cast(cells: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None
