"""Find what kind of column a run of texts is.

Arrow converts a clean column in one call. Any other is studied through its distinct texts.
"""

import pyarrow as pa
import pyarrow.compute as pc

from steadfit.tables.columns import Clean, Column, Empty, Labels, Numbers, Times, Truths
from steadfit.tables.dates import dates
from steadfit.tables.distinct import Distinct
from steadfit.tables.numbers import numerals
from steadfit.tables.spelling import MISSING_ANYWHERE, matches

# Cells tried before a whole column is, as a conversion that fails is slow.
_TRIAL_CELLS = 200
# Distinct texts that must all be words for a column to be taken as labels without further study.
_TRIAL_TEXTS = 1000


def study(cells: pa.ChunkedArray, markers: tuple[str, ...], earlier: type[Column] | None) -> Column:
    """Find a column's kind. Labels in an `earlier` part of the file stay labels."""
    if earlier is not Labels and (clean := _clean(cells, markers, coded=earlier is None)):
        return clean
    distinct = Distinct.of(cells, markers)
    if earlier is Labels:
        return Labels(distinct)
    if len(distinct.texts) > _TRIAL_TEXTS and not _has_values(distinct.texts[:_TRIAL_TEXTS]):
        return Labels(distinct)
    filled = distinct.among_values()
    if not len(filled.texts):
        return Empty(len(cells))
    if earlier is None and _are_codes(filled):
        return Labels(distinct)
    for candidate in (Numbers(filled), Times(filled), Truths(filled)):
        if candidate.is_plausible():
            return candidate
    return Times(filled) if earlier is Times else Numbers(filled) if earlier else Labels(distinct)


def _has_values(texts: pa.Array) -> bool:
    found = numerals(texts)
    return bool((found.valid(".") | found.valid(",")).any() or dates(texts).year.any())


def _are_codes(filled: Distinct) -> bool:
    """Whether digits would lose something as numbers: zeros in front, or their last places."""
    # Empty cells make a column floats, which hold fewer digits than integers do.
    too_long = 16 if (filled.codes < 0).any() else 19
    coded = matches(filled.texts, rf"0\d{{2,}}|\d{{{too_long},}}").any()
    return bool(coded and not matches(filled.texts, r"[-+].*\d|\d*[.,]\d+").any())


def _clean(cells: pa.ChunkedArray, markers: tuple[str, ...], coded: bool) -> Clean | None:
    empty = pa.array(MISSING_ANYWHERE + markers)
    trial = _emptied(cells[:_TRIAL_CELLS], empty)
    filled = _emptied(cells, empty) if trial.null_count or markers else cells
    if trial.null_count == len(trial):
        trial = filled.drop_null()[:_TRIAL_CELLS]
    for dtype in (pa.int64(), pa.float64(), pa.timestamp("us")):
        if not len(trial) or _cast(trial, dtype) is None:
            continue
        values = _cast(filled, dtype)
        if values is None and filled is cells:
            filled = _emptied(cells, empty)
            values = _cast(filled, dtype)
        if values is not None:
            lossy = dtype != pa.timestamp("us") and coded and _may_be_codes(filled, trial, values)
            return None if lossy else Clean(filled.fill_null(""), values.to_numpy())
    return None


def _may_be_codes(cells: pa.ChunkedArray, trial: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    if values.type != pa.int64():
        return bool(matches(trial, r"\d{19,}").any())
    length = pc.binary_length(cells)
    zeros = pc.any(pc.and_(pc.starts_with(cells, "0"), pc.greater(length, 2))).as_py()
    return bool(zeros or (values.null_count and pc.max(length).as_py() > 15))


def _emptied(cells: pa.ChunkedArray, empty: pa.Array) -> pa.ChunkedArray:
    is_empty = pc.is_in(cells, empty)
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells


def _cast(cells: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None
